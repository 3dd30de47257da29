//! SAC's actor as a top-1 mixture of linear experts with load balancing (SMOSE; Vincze et al., 2025).
//!
//! The actor is one linear layer. Its outputs are the router's logits, and then each expert's means and log
//! deviations. The chosen expert's means are scaled by its probability, which is what gives the router a gradient.
//!
//! Departure: log deviations are not scaled, so that an unsure router does not force a wide policy.

use rand::RngExt;
use rand_distr::StandardNormal;
use rlsmith_nn::{Activation, Matrix, Rng, Shape};

/// The weight of the loss that keeps every expert in use.
const BALANCE: f32 = 0.01;
/// The logistic function of this times x is within 0.01 of the normal distribution function.
const NORMAL_SLOPE: f32 = 1.702;

#[derive(Clone)]
pub(super) struct Mixture {
    pub experts: usize,
    reals: usize,
    chosen: Vec<usize>,
    probabilities: Matrix,
    /// The chance that noise would have made each expert the chosen one.
    loads: Matrix,
    /// What a plain actor would put out: means above log deviations.
    pub mixed: Matrix,
    pub mixed_gradient: Matrix,
    mixed_one: Vec<f32>,
}

/// The index of the largest logit, and its probability.
pub(super) fn top(logits: &[f32]) -> (usize, f32) {
    let best = (0..logits.len()).fold(0, |best, index| if logits[index] > logits[best] { index } else { best });
    (best, 1.0 / logits.iter().map(|logit| (logit - logits[best]).exp()).sum::<f32>())
}

/// The gradient of the squared coefficient of variation of the rows' sums, with respect to each sum.
fn imbalance_gradient(rows: &Matrix, gradient: &mut [f32]) {
    for (row, sum) in gradient.iter_mut().enumerate() {
        *sum = rows.row(row).iter().sum();
    }
    let count = gradient.len() as f32;
    let mean = gradient.iter().sum::<f32>() / count + 1e-9;
    let variance = gradient.iter().map(|sum| (sum - mean).powi(2)).sum::<f32>() / count;
    for sum in gradient.iter_mut() {
        *sum = 2.0 * (*sum - mean - variance / mean) / (count * mean * mean);
    }
}

impl Mixture {
    pub fn new(experts: usize, reals: usize, size: usize) -> Self {
        let by_expert = Matrix::zeros(experts, size);
        let mixed = Matrix::zeros(2 * reals, size);
        Self {
            experts,
            reals,
            chosen: vec![0; size],
            probabilities: by_expert.clone(),
            loads: by_expert,
            mixed_gradient: mixed.clone(),
            mixed,
            mixed_one: vec![0.0; 2 * reals],
        }
    }

    pub fn shape(&self, inputs: usize) -> Shape {
        let outputs = self.first_row(self.experts);
        Shape { inputs, hidden: vec![], outputs, activation: Activation::Identity, layer_norm: false }
    }

    /// Where an expert's outputs start.
    pub fn first_row(&self, expert: usize) -> usize {
        self.experts + 2 * self.reals * expert
    }

    fn noise_deviation(&self) -> f32 {
        1.0 / self.experts as f32
    }

    pub fn mix_one(&mut self, outputs: &[f32]) -> &[f32] {
        let (expert, probability) = top(&outputs[..self.experts]);
        let own = &outputs[self.first_row(expert)..][..2 * self.reals];
        self.mixed_one.copy_from_slice(own);
        for mean in &mut self.mixed_one[..self.reals] {
            *mean *= probability;
        }
        &self.mixed_one
    }

    /// Fills `mixed`. With a generator, the router's logits get noise.
    pub fn forward(&mut self, outputs: &Matrix, mut rng: Option<&mut Rng>) {
        let mut logits = [0.0; 64];
        let deviation = self.noise_deviation();
        let logits = &mut logits[..self.experts];
        for column in 0..self.chosen.len() {
            for (expert, logit) in logits.iter_mut().enumerate() {
                let noise: f32 = rng.as_mut().map_or(0.0, |rng| rng.sample(StandardNormal));
                *logit = outputs[(expert, column)] + deviation * noise;
            }
            let (best, probability) = top(logits);
            self.chosen[column] = best;
            for expert in (0..self.experts).filter(|_| rng.is_some()) {
                self.probabilities[(expert, column)] = probability * (logits[expert] - logits[best]).exp();
                let margin = NORMAL_SLOPE * (logits[best] - outputs[(expert, column)]) / deviation;
                self.loads[(expert, column)] = 1.0 / (1.0 + margin.min(30.0).exp());
            }
            for row in 0..2 * self.reals {
                let scale = if row < self.reals { probability } else { 1.0 };
                self.mixed[(row, column)] = scale * outputs[(self.first_row(best) + row, column)];
            }
        }
    }

    /// After a noisy forward pass: from `mixed_gradient`, plus the balancing loss, to the gradient of the outputs.
    pub fn backward(&self, gradient: &mut Matrix) {
        let [mut on_importance, mut on_load, mut on_probability] = [[0.0; 64]; 3];
        imbalance_gradient(&self.probabilities, &mut on_importance[..self.experts]);
        imbalance_gradient(&self.loads, &mut on_load[..self.experts]);
        gradient.fill(0.0);
        for (column, &best) in self.chosen.iter().enumerate() {
            let probability = |expert: usize| self.probabilities[(expert, column)];
            for expert in 0..self.experts {
                on_probability[expert] = 0.5 * BALANCE * on_importance[expert];
            }
            for row in 0..2 * self.reals {
                let on_mixed = self.mixed_gradient[(row, column)];
                let is_mean = row < self.reals;
                gradient[(self.first_row(best) + row, column)] =
                    on_mixed * if is_mean { probability(best) } else { 1.0 };
                if is_mean {
                    on_probability[best] += on_mixed * self.mixed[(row, column)] / probability(best);
                }
            }
            let expected: f32 = (0..self.experts).map(|expert| probability(expert) * on_probability[expert]).sum();
            for expert in 0..self.experts {
                let load = self.loads[(expert, column)];
                let through_load =
                    0.5 * BALANCE * on_load[expert] * load * (1.0 - load) * NORMAL_SLOPE / self.noise_deviation();
                gradient[(expert, column)] += probability(expert) * (on_probability[expert] - expected) + through_load;
                gradient[(best, column)] -= through_load;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;

    use super::*;

    #[test]
    fn the_gradient_of_the_mixture_and_its_balancing_loss_matches_finite_differences() {
        let mut mixture = Mixture::new(3, 1, 4);
        let rng = &mut Rng::seed_from_u64(1);
        let mut outputs = Matrix::zeros(9, 4);
        for row in 0..9 {
            outputs.row_mut(row).fill_with(|| rng.random_range(-0.5..0.5));
        }
        for row in 0..2 {
            mixture.mixed_gradient.row_mut(row).fill_with(|| rng.random_range(-0.01..0.01));
        }
        let mut loss = |outputs: &Matrix| {
            mixture.forward(outputs, Some(&mut Rng::seed_from_u64(2)));
            let imbalance = |rows: &Matrix| {
                let sums = [0, 1, 2].map(|row| rows.row(row).iter().sum::<f32>());
                let mean = sums.iter().sum::<f32>() / 3.0;
                sums.iter().map(|sum| (sum / mean - 1.0).powi(2)).sum::<f32>() / 3.0
            };
            let own = (0..8).map(|at| mixture.mixed[(at / 4, at % 4)] * mixture.mixed_gradient[(at / 4, at % 4)]);
            let total =
                own.sum::<f32>() + 0.5 * BALANCE * (imbalance(&mixture.probabilities) + imbalance(&mixture.loads));
            let mut gradient = Matrix::zeros(9, 4);
            mixture.backward(&mut gradient);
            (total, gradient)
        };
        let gradient = loss(&outputs).1;
        for at in (0..36).map(|at| (at / 4, at % 4)) {
            let mut moved = |by: f32| {
                let mut outputs = outputs.clone();
                outputs[at] += by;
                loss(&outputs).0
            };
            let measured = (moved(1e-3) - moved(-1e-3)) / 2e-3;
            assert!((gradient[at] - measured).abs() < 1e-5, "{at:?}: {} against {measured}", gradient[at]);
        }
    }
}
