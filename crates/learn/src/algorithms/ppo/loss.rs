//! PPO's losses, differentiated by hand. Matrices have a row per feature and a column per sample.

use rlsmith_nn::{Matrix, slice};
use rlsmith_policy::internal::ActionMap;

use crate::algorithms::rollout::Minibatch;

/// The log density of a normal draw that lies `deviations` from its mean, without the constant that ratios cancel.
#[inline]
pub(super) fn normal_log_density(deviations: f32, log_std: f32) -> f32 {
    -0.5 * deviations * deviations - log_std
}

/// The gradient of `weight * mean((value - return)²)`, where a value counts as at most `clip_range` from its old one.
pub(super) fn value_gradient(batch: &Minibatch, values: &[f32], clip_range: f32, weight: f32, gradient: &mut [f32]) {
    let scale = 2.0 * weight / batch.len as f32;
    let (used, unused) = gradient.split_at_mut(batch.len);
    for (((to, value), old), target) in used.iter_mut().zip(values).zip(&batch.values).zip(&batch.returns) {
        *to = if (value - old).abs() > clip_range { 0.0 } else { scale * (value - target) };
    }
    unused.fill(0.0);
}

/// `-mean(min(r A, clip(r) A)) - ent_coef * mean(entropy)`, with r the ratio of new to old probability.
pub(super) struct PolicyLoss {
    /// The caller fills this in for each continuous action and sample.
    pub log_std: Matrix,
    pub log_std_gradient: Matrix,
    /// Per output: for a mean, the decision's distance from it in deviations; for a logit, its log probability.
    terms: Matrix,
    /// Per output: for a mean, one over the deviation; for a logit, its probability.
    factors: Matrix,
    log_ratios: Vec<f32>,
    /// The loss's gradient with respect to each sample's log probability.
    coefficients: Vec<f32>,
    per_sample: Vec<f32>,
}

/// Far enough below any logit to have no probability, and still finite when multiplied by zero.
const ILLEGAL: f32 = -1e9;

impl PolicyLoss {
    pub fn new(actions: &ActionMap, size: usize) -> Self {
        let reals = actions.reals.len();
        let outputs = actions.reals.len() + actions.score_len();
        Self {
            log_std: Matrix::zeros(reals, size),
            log_std_gradient: Matrix::zeros(reals, size),
            terms: Matrix::zeros(outputs, size),
            factors: Matrix::zeros(outputs, size),
            log_ratios: vec![0.0; size],
            coefficients: vec![0.0; size],
            per_sample: vec![0.0; size],
        }
    }

    /// Fills `gradient` and `log_std_gradient`. Returns mean(r - 1 - ln r), which estimates the KL divergence.
    pub fn differentiate(
        &mut self,
        actions: &ActionMap,
        batch: &Minibatch,
        outputs: &Matrix,
        clip_range: f32,
        ent_coef: f32,
        gradient: &mut Matrix,
    ) -> f32 {
        let len = batch.len;
        let reals = actions.reals.len();
        for (ratio, old) in self.log_ratios.iter_mut().zip(&batch.log_probabilities) {
            *ratio = -old;
        }
        for row in 0..reals {
            self.add_normal(row, batch, outputs);
        }
        for (part, choice) in actions.choices.iter().enumerate() {
            self.log_softmax(reals, choice.entries.clone(), batch, outputs);
            for (index, entry) in choice.entries.clone().enumerate() {
                let terms = self.terms.row(reals + entry).iter().zip(batch.decisions.row(reals + part));
                for (log_ratio, (&log, &picked)) in self.log_ratios.iter_mut().zip(terms) {
                    *log_ratio += if picked == index as f32 { log } else { 0.0 };
                }
            }
        }

        let share = 1.0 / len as f32;
        self.coefficients.copy_from_slice(&self.log_ratios);
        slice::exp(&mut self.coefficients);
        for ((divergence, ratio), log_ratio) in self.per_sample.iter_mut().zip(&self.coefficients).zip(&self.log_ratios)
        {
            *divergence = ratio - 1.0 - log_ratio;
        }
        let divergence = slice::sum(&self.per_sample[..len]);
        for (coefficient, &advantage) in self.coefficients[..len].iter_mut().zip(&batch.advantages) {
            let ratio = *coefficient;
            let clipped = (ratio - 1.0) * advantage.signum() > clip_range;
            *coefficient = if clipped { 0.0 } else { -advantage * ratio * share };
        }

        let bonus = ent_coef * share;
        for row in 0..reals {
            let distances = self.terms.row(row);
            let inverses = self.factors.row(row);
            let to_mean = gradient.row_mut(row);
            let to_log_std = self.log_std_gradient.row_mut(row);
            for (column, &coefficient) in self.coefficients[..len].iter().enumerate() {
                to_mean[column] = coefficient * distances[column] * inverses[column];
                to_log_std[column] = coefficient * (distances[column] * distances[column] - 1.0) - bonus;
            }
            to_log_std[len..].fill(0.0);
        }
        for (part, choice) in actions.choices.iter().enumerate() {
            let rows = reals + choice.entries.start..reals + choice.entries.end;
            let entropies = &mut self.per_sample[..len];
            entropies.fill(0.0);
            for row in rows.clone() {
                let terms = self.factors.row(row).iter().zip(self.terms.row(row));
                for (entropy, (probability, log)) in entropies.iter_mut().zip(terms) {
                    *entropy -= probability * log;
                }
            }
            let picked = &batch.decisions.row(reals + part)[..len];
            let coefficients = &self.coefficients[..len];
            for (index, row) in rows.enumerate() {
                let probabilities = &self.factors.row(row)[..len];
                let logs = &self.terms.row(row)[..len];
                for (column, to) in gradient.row_mut(row)[..len].iter_mut().enumerate() {
                    let probability = probabilities[column];
                    let chosen = f32::from(picked[column] == index as f32);
                    *to = coefficients[column] * (chosen - probability)
                        + bonus * probability * (logs[column] + entropies[column]);
                }
            }
        }
        for row in 0..gradient.rows() {
            gradient.row_mut(row)[len..].fill(0.0);
        }
        divergence * share
    }

    fn add_normal(&mut self, row: usize, batch: &Minibatch, outputs: &Matrix) {
        let log_stds = self.log_std.row(row);
        let inverses = self.factors.row_mut(row);
        for (inverse, log_std) in inverses.iter_mut().zip(log_stds) {
            *inverse = -log_std;
        }
        slice::exp(inverses);
        let decisions = batch.decisions.row(row);
        let means = outputs.row(row);
        for (column, distance) in self.terms.row_mut(row).iter_mut().enumerate() {
            *distance = (decisions[column] - means[column]) * inverses[column];
            self.log_ratios[column] += normal_log_density(*distance, log_stds[column]);
        }
    }

    fn log_softmax(&mut self, reals: usize, entries: std::ops::Range<usize>, batch: &Minibatch, outputs: &Matrix) {
        let rows = reals + entries.start..reals + entries.end;
        let tops = &mut self.per_sample;
        let totals = &mut self.coefficients;
        tops.fill(ILLEGAL);
        for row in rows.clone() {
            let logits = self.terms.row_mut(row);
            logits.copy_from_slice(outputs.row(row));
            if batch.legal.rows() > 0 {
                let legal = batch.legal.row(row - reals);
                for (logit, &legal) in logits.iter_mut().zip(legal) {
                    *logit = if legal > 0.0 { *logit } else { ILLEGAL };
                }
            }
            for (top, &logit) in tops.iter_mut().zip(&*logits) {
                *top = if logit > *top { logit } else { *top };
            }
        }
        totals.fill(0.0);
        for row in rows.clone() {
            let logits = self.terms.row_mut(row);
            let weights = self.factors.row_mut(row);
            for (logit, top) in logits.iter_mut().zip(&*tops) {
                *logit -= top;
            }
            weights.copy_from_slice(logits);
            slice::exp(weights);
            for (total, weight) in totals.iter_mut().zip(&*weights) {
                *total += weight;
            }
        }
        let log_totals = tops;
        log_totals.copy_from_slice(totals);
        slice::ln(log_totals);
        for row in rows {
            for (logit, log_total) in self.terms.row_mut(row).iter_mut().zip(&*log_totals) {
                *logit -= log_total;
            }
            for (weight, total) in self.factors.row_mut(row).iter_mut().zip(&*totals) {
                *weight /= total;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};
    use rlsmith_env::Space;
    use rlsmith_nn::Rng;

    use super::*;

    /// One sample's loss from its mean, three logits and log deviation, written out plainly.
    fn plain_loss(x: [f64; 5], batch: &Minibatch, column: usize) -> f64 {
        let legal = (0..3).filter(|&entry| batch.legal[(entry, column)] > 0.0).map(|entry| x[1 + entry]);
        let log_total = legal.clone().map(f64::exp).sum::<f64>().ln();
        let entropy = x[4] - legal.map(|logit| (logit - log_total).exp() * (logit - log_total)).sum::<f64>();
        let distance = (f64::from(batch.decisions[(0, column)]) - x[0]) / x[4].exp();
        let log_probability =
            -0.5 * distance * distance - x[4] + x[1 + batch.decisions[(1, column)] as usize] - log_total;
        let ratio = (log_probability - f64::from(batch.log_probabilities[column])).exp();
        let advantage = f64::from(batch.advantages[column]);
        -(ratio * advantage).min(ratio.clamp(0.8, 1.2) * advantage) - 0.3 * entropy
    }

    #[test]
    fn the_policy_gradient_matches_finite_differences() {
        let actions = ActionMap::new(&Space::tuple([Space::continuous(&[-1.0], &[1.0]), Space::discrete(3)]), true);
        let mut batch = Minibatch::new(&actions, 3, 50);
        let mut loss = PolicyLoss::new(&actions, 50);
        let mut outputs = Matrix::zeros(4, 50);
        let mut gradient = Matrix::zeros(4, 50);
        let mut rng = Rng::seed_from_u64(0);
        let mut draw = || rng.random_range(-1.0..1.0f32);
        batch.len = 48;
        gradient.fill(9.0);
        for column in 0..50 {
            outputs.set_column(column, 0, &[draw(), draw(), draw(), draw()]);
            loss.log_std[(0, column)] = 0.3 * draw();
            batch.decisions.set_column(column, 0, &[draw(), (column % 2) as f32]);
            batch.legal.set_column(column, 0, &[1.0, 1.0, (column % 3 == 0).into()]);
            batch.log_probabilities[column] = draw() - 1.2;
            batch.advantages[column] = draw();
        }
        loss.differentiate(&actions, &batch, &outputs, 0.2, 0.3, &mut gradient);
        assert!(
            (10..40).contains(&loss.coefficients[..48].iter().filter(|&&coefficient| coefficient == 0.0).count()),
            "some are clipped"
        );
        for (column, row) in (0..50).flat_map(|column| (0..5).map(move |row| (column, row))) {
            let nudged = |by: f64| {
                let mut x = std::array::from_fn(|row| {
                    f64::from(if row < 4 { outputs[(row, column)] } else { loss.log_std[(0, column)] })
                });
                x[row] += by;
                plain_loss(x, &batch, column) / 48.0
            };
            let expected = if column < 48 { (nudged(1e-6) - nudged(-1e-6)) / 2e-6 } else { 0.0 };
            let found = if row < 4 { gradient[(row, column)] } else { loss.log_std_gradient[(0, column)] };
            assert!(
                (f64::from(found) - expected).abs() < 1e-6,
                "row {row}, column {column}: {found} against {expected}"
            );
        }
    }

    #[test]
    fn a_value_beyond_its_clip_range_gets_no_gradient() {
        let mut batch = Minibatch::new(&ActionMap::new(&Space::discrete(2), true), 0, 3);
        batch.len = 2;
        batch.values = vec![1.0; 3];
        batch.returns = vec![4.0; 3];
        let mut gradient = [9.0; 3];
        value_gradient(&batch, &[1.5, 2.5, 1.0], 1.0, 0.5, &mut gradient);
        assert_eq!(gradient, [-1.25, 0.0, 0.0]);
    }
}
