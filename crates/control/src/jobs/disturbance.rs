//! What the world does to a deployed policy: noisy sensors, and actions that arrive late.

use std::collections::VecDeque;

use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;
use rlsmith_nn::Rng;
use rlsmith_policy::internal::ActionMap;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Disturbance {
    /// The deviation of the noise on each entry of the observation, or empty.
    pub noise: Vec<f64>,
    /// The steps by which actions are late.
    pub delay: usize,
}

/// A disturbance at work on one instance.
#[derive(Clone)]
pub(super) struct Disturber {
    plan: Disturbance,
    rng: Rng,
    observation: Vec<f64>,
    in_transit: VecDeque<f64>,
}

impl Disturber {
    pub fn new(plan: &Disturbance) -> Option<Self> {
        let disturber =
            Self { plan: plan.clone(), rng: Rng::seed_from_u64(0), observation: vec![], in_transit: VecDeque::new() };
        (plan.delay > 0 || !plan.noise.is_empty()).then_some(disturber)
    }

    pub fn begin(&mut self, seed: u64) {
        self.rng = Rng::seed_from_u64(rlsmith_base::mix(seed, 1));
        self.in_transit.clear();
    }

    pub fn sense(&mut self, observation: &[f64]) -> &[f64] {
        observation.clone_into(&mut self.observation);
        let entries = self.observation.iter_mut().zip(&self.plan.noise);
        for (value, deviation) in entries {
            *value += deviation * self.rng.sample::<f64, _>(StandardNormal);
        }
        &self.observation
    }

    /// Swaps `action` for the one that arrives now. An episode's first action stands in for those before it, and a
    /// choice that has become illegal on the way gives way to the new one.
    pub fn delay(&mut self, action: &mut [f64], map: &ActionMap, mask: &[bool]) {
        for _ in 0..if self.in_transit.is_empty() { self.plan.delay + 1 } else { 1 } {
            self.in_transit.extend(&*action);
        }
        for (slot, late) in self.in_transit.drain(..action.len()).enumerate() {
            let choice = map.choices.iter().find(|choice| choice.slot == slot && !mask.is_empty());
            if choice.is_none_or(|choice| mask[choice.entries.start + (late - choice.start as f64) as usize]) {
                action[slot] = late;
            }
        }
    }
}

/// The mean and spread of each entry of some rows, in a form that can be added up.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Spread {
    pub count: f64,
    pub means: Vec<f64>,
    squares: Vec<f64>,
}

impl Spread {
    pub fn add(&mut self, row: &[f64]) {
        self.merge(1.0, row, std::iter::repeat(0.0));
    }

    pub fn absorb(&mut self, other: &Self) {
        self.merge(other.count, &other.means, other.squares.iter().copied());
    }

    /// Chan, Golub and LeVeque's update, which large offsets do not harm.
    fn merge(&mut self, count: f64, means: &[f64], squares: impl Iterator<Item = f64>) {
        let len = means.len().max(self.means.len());
        self.means.resize(len, 0.0);
        self.squares.resize(len, 0.0);
        let share = count / (self.count + count);
        for ((own_mean, own_squares), (mean, squares)) in
            self.means.iter_mut().zip(&mut self.squares).zip(means.iter().zip(squares))
        {
            let offset = mean - *own_mean;
            *own_mean += offset * share;
            *own_squares += squares + offset * offset * self.count * share;
        }
        self.count += count;
    }

    pub fn deviations(&self) -> Vec<f64> {
        self.squares.iter().map(|squares| (squares / self.count).sqrt()).collect()
    }
}

#[cfg(test)]
mod tests {
    use rlsmith_env::Space;

    use super::*;

    #[test]
    fn actions_arrive_late_unless_they_have_become_illegal() {
        let map = ActionMap::new(&Space::discrete(5), true);
        let plan = Disturbance { noise: vec![], delay: 2 };
        let mut disturber = Disturber::new(&plan).unwrap();
        let arrived = [(0, 9), (1, 9), (2, 9), (3, 9), (4, 2), (0, 9)].map(|(action, illegal)| {
            let mut action = [f64::from(action)];
            disturber.delay(&mut action, &map, &[0, 1, 2, 3, 4].map(|choice| choice != illegal));
            action[0]
        });
        assert_eq!(arrived, [0.0, 0.0, 0.0, 1.0, 4.0, 3.0]);
    }

    #[test]
    fn spreads_add_up_across_workers_far_from_zero() {
        let mut first = Spread::default();
        let mut second = Spread::default();
        for value in [2.0, 4.0, 4.0].iter() {
            first.add(&[1e9 + value]);
        }
        for value in [4.0, 5.0, 5.0, 7.0, 9.0].iter() {
            second.add(&[1e9 + value]);
        }
        first.absorb(&second);
        assert!((first.means[0] - 1e9 - 5.0).abs() < 1e-6 && (first.deviations()[0] - 2.0).abs() < 1e-6);
    }
}
