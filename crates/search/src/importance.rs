//! Which settings mattered, from the trials that a search happened to run.
//!
//! The ranks of the scores are fitted with a sum of steps, each on one setting, chosen greedily. A setting that only
//! travels with one that matters, as happens in a search that breeds from good trials, finds nothing left to explain.

use serde_json::Value;

/// With fewer scored trials, nothing can be told from chance.
pub const FEWEST_TRIALS: usize = 12;
const MOST_STEPS: usize = 60;
/// A step needs this many trials on each side.
const SMALLEST_SIDE: usize = 3;

/// Trials in an order along which a step may be placed, and the places where the setting's value changes.
struct Axis {
    setting: usize,
    order: Vec<usize>,
    cuts: Vec<usize>,
}

impl Axis {
    fn new(setting: usize, keys: &[f64]) -> Self {
        let mut order: Vec<usize> = (0..keys.len()).collect();
        order.sort_by(|&a, &b| keys[a].total_cmp(&keys[b]));
        let places = SMALLEST_SIDE..=keys.len() - SMALLEST_SIDE;
        Self { setting, cuts: places.filter(|&at| keys[order[at - 1]] != keys[order[at]]).collect(), order }
    }

    /// Numbers have one order. Other values are each set against the rest.
    fn all_of(setting: usize, values: &[&Value]) -> Vec<Self> {
        if values.iter().all(|value| value.is_number() || value.is_null()) {
            let keys: Vec<f64> = values.iter().map(|value| value.as_f64().unwrap_or(f64::MIN)).collect();
            return vec![Self::new(setting, &keys)];
        }
        let mut distinct: Vec<&Value> = Vec::new();
        for value in values {
            if distinct.len() < 32 && !distinct.contains(value) {
                distinct.push(value);
            }
        }
        let keys = |own: &Value| values.iter().map(|&value| f64::from(value == own)).collect::<Vec<_>>();
        distinct.into_iter().map(|own| Self::new(setting, &keys(own))).collect()
    }

    /// The fall in squared error from the best step, and its place. The residuals sum to zero.
    fn best_step(&self, residuals: &[f64]) -> Option<(f64, usize)> {
        let (mut below, mut summed, count) = (0.0, 0, residuals.len() as f64);
        let gains = self.cuts.iter().map(|&cut| {
            below += self.order[summed..cut].iter().map(|&trial| residuals[trial]).sum::<f64>();
            summed = cut;
            (below * below * count / (cut as f64 * (count - cut as f64)), cut)
        });
        gains.max_by(|a, b| a.0.total_cmp(&b.0))
    }
}

/// Ranks around zero, with equal scores sharing theirs.
pub(crate) fn centred_ranks(scores: &[f64]) -> Vec<f64> {
    let mut sorted = scores.to_vec();
    sorted.sort_by(f64::total_cmp);
    let rank =
        |score: &f64| sorted.partition_point(|other| other < score) + sorted.partition_point(|other| other <= score);
    scores.iter().map(|score| (rank(score) as f64 - scores.len() as f64) / 2.0).collect()
}

/// For each setting, the share of the variation in rank that it explains. `settings` has a value for each score.
pub fn importance(settings: &[Vec<&Value>], scores: &[f64]) -> Vec<f64> {
    let mut shares = vec![0.0; settings.len()];
    if scores.len() < FEWEST_TRIALS {
        return shares;
    }
    let axes: Vec<Axis> = settings.iter().enumerate().flat_map(|(index, values)| Axis::all_of(index, values)).collect();
    let mut residuals = centred_ranks(scores);
    let total: f64 = residuals.iter().map(|residual| residual * residual).sum();
    // About the most that the best of this many steps gains from noise alone, in units of its variance.
    let by_chance = 2.0 * (20.0 * axes.iter().map(|axis| axis.cuts.len().min(8)).sum::<usize>().max(1) as f64).ln();
    let mut left = total;
    for _ in 0..MOST_STEPS {
        let steps = axes.iter().filter_map(|axis| Some((axis.best_step(&residuals)?, axis)));
        let Some(((gain, cut), axis)) = steps.max_by(|a, b| a.0.0.total_cmp(&b.0.0)) else { break };
        if gain <= by_chance * (left - gain) / (scores.len() - 2) as f64 || gain <= 1e-3 * total {
            break;
        }
        for side in [&axis.order[..cut], &axis.order[cut..]] {
            let mean = side.iter().map(|&trial| residuals[trial]).sum::<f64>() / side.len() as f64;
            side.iter().for_each(|&trial| residuals[trial] -= mean);
        }
        shares[axis.setting] += gain / total;
        left -= gain;
    }
    shares
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};
    use serde_json::json;

    use super::*;
    use crate::Rng;

    /// Sixty trials of ten numbers and a word, in which the second number follows the first.
    fn shares(seed: u64, score: impl Fn(&[Value], &mut Rng) -> f64) -> Vec<f64> {
        let rng = &mut Rng::seed_from_u64(seed);
        let mut trial = || {
            let mut numbers: Vec<f64> = (0..10).map(|_| rng.random()).collect();
            numbers[1] += numbers[0];
            let mut values: Vec<Value> = numbers.into_iter().map(Value::from).collect();
            values.push(json!(["a", "b", "c"][rng.random_range(0..3)]));
            (score(&values, rng), values)
        };
        let (scores, rows): (Vec<f64>, Vec<Vec<Value>>) = (0..60).map(|_| trial()).unzip();
        importance(&(0..11).map(|at| rows.iter().map(|row| &row[at]).collect()).collect::<Vec<_>>(), &scores)
    }

    #[test]
    fn the_one_setting_that_matters_comes_first_whatever_its_shape() {
        type Effect = fn(&Value) -> f64;
        let effects: [(usize, Effect); 3] = [
            (0, |value| value.as_f64().unwrap()),
            (4, |value| -(2.0 * value.as_f64().unwrap() - 1.0).abs()),
            (10, |value| f64::from(value == "b")),
        ];
        for seed in 0..20 {
            for (setting, effect) in effects {
                let shares = shares(seed, |values, rng| effect(&values[setting]) + 0.3 * rng.random::<f64>());
                let rest = shares.iter().sum::<f64>() - shares[setting];
                assert!(shares[setting] > 0.3 && rest < 0.4 * shares[setting], "{seed}: {shares:?}");
            }
        }
    }

    #[test]
    fn noise_is_seldom_put_down_to_a_setting() {
        let claims = (0..100).filter(|&seed| shares(seed, |_, rng| rng.random()).iter().any(|&share| share > 0.0));
        assert!(claims.count() <= 10);
        assert_eq!(shares(0, |_, _| 1.0), [0.0; 11]);
    }
}
