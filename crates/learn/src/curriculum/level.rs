//! How the learner has been doing on one level, and whether there is anything to be learned from it.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::LAMBDA;

/// The episodes over which the advantage is averaged, and over which signs of learning are looked for.
const RECENT: usize = 32;
const WINDOW: usize = 200;
/// Standard errors at which a sign begins to count, and counts in full.
const DOUBTFUL: f64 = 2.5;
const CERTAIN: f64 = 4.0;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Outcome {
    /// The mean absolute advantage.
    pub advantage: f64,
    /// The mean value over the episode's second half.
    pub value: f64,
    pub reward: f64,
}

impl Outcome {
    /// Advantages are generalised estimates: A(t) = r(t) + γ V(t+1) - V(t) + γ λ A(t+1).
    pub fn of(values: &[f32], rewards: &[f32], final_value: f32, gamma: f32, reward: f64) -> Self {
        let mut ahead = final_value;
        let mut total = 0.0;
        for (value, reward) in values.iter().zip(rewards).rev() {
            let advantage = reward + gamma * ahead - value;
            ahead = value + LAMBDA * advantage;
            total += advantage.abs();
        }
        let late = &values[values.len() / 2..];
        Self {
            advantage: f64::from(total) / values.len() as f64,
            value: f64::from(late.iter().sum::<f32>()) / late.len() as f64,
            reward,
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Level {
    pub share: f64,
    pub visits: u64,
    pub advantage: f64,
    /// From 0 to 1: how sure it is that the advantage is more than noise.
    #[serde(rename = "credit")]
    pub confidence: f64,
    outcomes: VecDeque<Outcome>,
}

/// How many standard errors the correlation of the pairs is above zero.
fn significance(pairs: impl ExactSizeIterator<Item = (f64, f64)> + Clone) -> f64 {
    let count = pairs.len() as f64;
    let (mean_x, mean_y) =
        pairs.clone().fold((0.0, 0.0), |(mean_x, mean_y), (x, y)| (mean_x + x / count, mean_y + y / count));
    let products = pairs.map(|(x, y)| (x - mean_x, y - mean_y)).map(|(x, y)| [x * y, x * x, y * y]);
    let [both, xs, ys] = products.fold([0.0; 3], |sums, own| std::array::from_fn(|at| sums[at] + own[at]));
    if xs > 0.0 && ys > 1e-12 * count * mean_y * mean_y { count.sqrt() * both / (xs * ys).sqrt() } else { 0.0 }
}

impl Level {
    pub fn new(share: f64) -> Self {
        Self { share, visits: 0, advantage: 0.0, confidence: 0.0, outcomes: VecDeque::new() }
    }

    pub fn weighted_advantage(&self) -> f64 {
        self.confidence * self.advantage
    }

    /// There are two signs of something to learn, and noise shows neither: returns are rising, or the learner can
    /// tell good episodes from bad ones while they are played.
    pub fn add(&mut self, outcome: Outcome) {
        self.outcomes.truncate(WINDOW - 1);
        self.outcomes.push_front(outcome);
        let recent = self.outcomes.iter().take(RECENT);
        self.advantage = recent.clone().map(|outcome| outcome.advantage).sum::<f64>() / recent.len() as f64;
        let rising =
            significance(self.outcomes.iter().enumerate().map(|(age, outcome)| (-(age as f64), outcome.reward)));
        let foreseen = significance(self.outcomes.iter().map(|outcome| (outcome.value, outcome.reward)));
        self.confidence = ((rising.max(foreseen) - DOUBTFUL) / (CERTAIN - DOUBTFUL)).clamp(0.0, 1.0);
    }
}
