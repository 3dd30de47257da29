//! The losses that learn from samples, as a weight for each token: the gradient is that of `-Σ weight · log p`.
//!
//! GRPO (Shao et al., 2024), DAPO (Yu et al., 2025), Dr. GRPO (Liu et al., 2025), GSPO (Zheng et al., 2025) and RLOO
//! (Ahmadian et al., 2024) differ only here.

use rlsmith_search::statistics::{deviation, mean};

use super::{Config, Method};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Variant {
    Grpo,
    Dapo,
    DrGrpo,
    Gspo,
    Rloo,
    /// Only the best replies of a group are learned from, and nothing is unlearned.
    Rejection,
}

#[derive(Clone, Copy)]
pub(super) struct Loss {
    pub variant: Variant,
    pub kl_coef: f32,
    pub max_tokens: usize,
}

pub(super) fn is_mixed(rewards: &[f64]) -> bool {
    rewards.iter().any(|&reward| reward != rewards[0])
}

impl Loss {
    pub fn new(config: &Config, max_tokens: usize) -> Self {
        let variant = match config.values.get("variant").and_then(|name| name.as_str()) {
            _ if config.method == Method::Rft => Variant::Rejection,
            Some("dapo") => Variant::Dapo,
            Some("dr_grpo") => Variant::DrGrpo,
            Some("gspo") => Variant::Gspo,
            Some("rloo") => Variant::Rloo,
            _ => Variant::Grpo,
        };
        Self { variant, kl_coef: config.number("kl_coef") as f32, max_tokens }
    }

    /// What advantages among these scores are divided by.
    pub fn spread(&self, scores: &[f64]) -> f64 {
        if matches!(self.variant, Variant::DrGrpo | Variant::Rloo) { 1.0 } else { deviation(scores) + 1e-4 }
    }

    /// For one group, whose replies have these lengths. A group of equal rewards teaches nothing.
    pub fn advantages(&self, rewards: &[f64], lengths: &[usize]) -> Vec<f64> {
        if !is_mixed(rewards) {
            return vec![0.0; rewards.len()];
        }
        let highest = rewards.iter().copied().fold(f64::MIN, f64::max);
        let mut rewards = rewards.to_vec();
        if self.variant == Variant::Dapo {
            // The paper's penalty over the last fifth of the length, but small enough that a right reply near a tight
            // limit still beats a wrong one.
            let range = highest - rewards.iter().copied().fold(f64::MAX, f64::min);
            for (reward, &length) in rewards.iter_mut().zip(lengths) {
                *reward -= 0.25 * range * (5.0 * length as f64 / self.max_tokens as f64 - 4.0).max(0.0);
            }
        }
        let count = rewards.len() as f64;
        let centre = mean(&rewards);
        let spread = self.spread(&rewards);
        let best = rewards.iter().filter(|&&reward| reward == highest).count() as f64;
        let advantage = |&reward: &f64| match self.variant {
            Variant::Grpo | Variant::Dapo | Variant::Gspo | Variant::DrGrpo => (reward - centre) / spread,
            Variant::Rloo => (reward - centre) * count / (count - 1.0),
            // Every prompt counts the same, however often it was solved.
            Variant::Rejection => f64::from(reward == highest) * count / best,
        };
        rewards.iter().map(advantage).collect()
    }

    /// The lists are logarithms of the probabilities of one reply's tokens: now, when it was sampled, and under the
    /// reference. The last is empty without a KL term. `episode_tokens` counts those of all the episode's replies.
    pub fn weights(
        &self,
        advantages: &[f32],
        episode_tokens: usize,
        now: &[f32],
        sampled: &[f32],
        reference: &[f32],
    ) -> Vec<f32> {
        let length = now.len() as f32;
        let (below, above) = match self.variant {
            Variant::Dapo => (0.2, 0.28),
            Variant::Gspo => (3e-4, 4e-4),
            _ => (0.2, 0.2),
        };
        let share = match self.variant {
            Variant::Grpo | Variant::Gspo | Variant::Rejection => 1.0 / episode_tokens as f32,
            Variant::DrGrpo => 1.0 / self.max_tokens as f32,
            Variant::Dapo | Variant::Rloo => 1.0,
        };
        let whole = now.iter().zip(sampled).map(|(now, sampled)| now - sampled).sum::<f32>() / length;
        let weight = |token: usize| {
            let advantage = advantages[token];
            let ratio = if self.variant == Variant::Gspo { whole } else { now[token] - sampled[token] }.min(10.0).exp();
            let is_clipped = if advantage > 0.0 { ratio > 1.0 + above } else { ratio < 1.0 - below };
            // The derivative of Schulman's estimator, exp(d) - d - 1.
            let pull = reference.get(token).map_or(0.0, |reference| (reference - now[token]).min(10.0).exp() - 1.0);
            share * (if is_clipped { 0.0 } else { advantage * ratio } + self.kl_coef * pull)
        };
        (0..now.len()).map(weight).collect()
    }

    /// What the sum over a step's replies is divided by.
    pub fn denominator(&self, replies: usize, tokens: usize) -> f32 {
        (if self.variant == Variant::Dapo { tokens } else { replies }).max(1) as f32
    }
}

#[cfg(test)]
mod tests {
    use super::Variant::*;
    use super::*;

    #[test]
    fn advantages_match_hand_computed_ones() {
        // The mean is 0.25, and the deviation 0.5.
        for (variant, best, rest) in
            [(Grpo, 1.5, -0.5), (DrGrpo, 0.75, -0.25), (Rloo, 1.0, -1.0 / 3.0), (Rejection, 4.0, 0.0)]
        {
            let loss = Loss { variant, kl_coef: 0.0, max_tokens: 10 };
            let found = loss.advantages(&[1.0, 0.0, 0.0, 0.0], &[10; 4]);
            assert!((found[0] - best).abs() < 1e-3 && (found[3] - rest).abs() < 1e-3, "{variant:?}: {found:?}");
            assert_eq!(loss.advantages(&[0.1; 3], &[1, 5, 10]), [0.0; 3]);
        }
        let dapo =
            Loss { variant: Dapo, kl_coef: 0.0, max_tokens: 10 }.advantages(&[1.0, 1.0, 0.0, 0.0], &[8, 10, 8, 10]);
        assert!(dapo.is_sorted_by(|a, b| a > b) && dapo[1] > 0.0);
    }

    /// The loss of one reply, as the papers write it.
    fn loss_of(variant: Variant, advantage: f64, now: &[f64], sampled: &[f64], reference: &[f64]) -> f64 {
        let (low, high) = match variant {
            Dapo => (0.8, 1.28),
            Gspo => (1.0 - 3e-4, 1.0 + 4e-4),
            _ => (0.8, 1.2),
        };
        let whole = mean(now) - mean(sampled);
        let terms = (0..now.len()).map(|token| {
            let ratio = if variant == Gspo { whole } else { now[token] - sampled[token] }.exp();
            let drift = reference[token] - now[token];
            -(ratio * advantage).min(ratio.clamp(low, high) * advantage) + 0.1 * (drift.exp() - drift - 1.0)
        });
        terms.sum::<f64>()
            / match variant {
                Grpo | Gspo => now.len() as f64,
                DrGrpo => 10.0,
                _ => 1.0,
            }
    }

    #[test]
    fn weights_are_the_losses_finite_differences() {
        let now = [-1.0, -0.5, -2.0, -0.1];
        let sampled = [-1.23, -0.2, -2.5, -0.1];
        let reference = [-0.8, -0.9, -2.0, -0.3];
        for variant in [Grpo, Dapo, DrGrpo, Gspo, Rloo] {
            for advantage in [1.5, -0.7] {
                let [a, b, c] = [now, sampled, reference].map(|values| values.map(|value| value as f32));
                let weights =
                    Loss { variant, kl_coef: 0.1, max_tokens: 10 }.weights(&[advantage as f32; 4], 4, &a, &b, &c);
                for token in 0..now.len() {
                    let [below, above] = [-1e-6, 1e-6].map(|step| {
                        let mut moved = now;
                        moved[token] += step;
                        loss_of(variant, advantage, &moved, &sampled, &reference)
                    });
                    let slope = (above - below) / 2e-6;
                    assert!((f64::from(weights[token]) + slope).abs() < 1e-5, "{variant:?} {advantage} {token}");
                }
            }
        }
    }
}
