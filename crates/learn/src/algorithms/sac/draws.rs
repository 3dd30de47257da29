//! Draws from a squashed normal distribution, with their densities and gradients.

use rand::RngExt;
use rand_distr::StandardNormal;
use rlsmith_nn::{Matrix, Rng, slice};

/// Keeps the logarithm of tanh's slope finite.
const SLOPE_FLOOR: f32 = 1e-6;

/// A batch of actions tanh(mean + deviation * draw), kept so that gradients can flow back through them.
#[derive(Clone)]
pub(super) struct Draws {
    pub log_std: Matrix,
    /// deviation * draw
    offsets: Matrix,
    pub actions: Matrix,
    pub log_probabilities: Vec<f32>,
    pub log_std_gradient: Matrix,
    slopes: Vec<f32>,
}

impl Draws {
    pub fn new(reals: usize, size: usize) -> Self {
        let matrix = || Matrix::zeros(reals, size);
        Self {
            log_std: matrix(),
            offsets: matrix(),
            actions: matrix(),
            log_probabilities: vec![0.0; size],
            log_std_gradient: matrix(),
            slopes: vec![0.0; size],
        }
    }

    /// Draws around the first rows of `means`, with the deviations in `log_std`.
    pub fn draw(&mut self, means: &Matrix, rng: &mut Rng) {
        let half_log_tau = 0.5 * std::f32::consts::TAU.ln();
        self.log_probabilities.fill(0.0);
        self.offsets.copy_rows(0, &self.log_std);
        for row in 0..self.actions.rows() {
            let offsets = self.offsets.row_mut(row);
            let actions = self.actions.row_mut(row);
            let means = means.row(row);
            let log_stds = self.log_std.row(row);
            slice::exp(offsets);
            for (column, log_probability) in self.log_probabilities.iter_mut().enumerate() {
                let draw: f32 = rng.sample(StandardNormal);
                offsets[column] *= draw;
                actions[column] = means[column] + offsets[column];
                *log_probability -= 0.5 * draw * draw + log_stds[column] + half_log_tau;
            }
            slice::tanh(actions);
            for (slope, action) in self.slopes.iter_mut().zip(&*actions) {
                *slope = 1.0 - action * action + SLOPE_FLOOR;
            }
            slice::ln(&mut self.slopes);
            for (log_probability, log_slope) in self.log_probabilities.iter_mut().zip(&self.slopes) {
                *log_probability -= log_slope;
            }
        }
    }

    /// The gradient of `weight * Σ log_probability`, plus a loss whose gradient is `on_actions`.
    pub fn backward(&mut self, on_actions: &Matrix, weight: f32, on_means: &mut Matrix) {
        for row in 0..self.actions.rows() {
            let on_means = on_means.row_mut(row);
            let on_log_stds = self.log_std_gradient.row_mut(row);
            let on_actions = on_actions.row(row);
            let offsets = self.offsets.row(row);
            for (column, action) in self.actions.row(row).iter().enumerate() {
                let slope = 1.0 - action * action;
                on_means[column] = slope * (on_actions[column] + weight * 2.0 * action / (slope + SLOPE_FLOOR));
                on_log_stds[column] = on_means[column] * offsets[column] - weight;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;

    use super::*;

    #[test]
    fn a_squashed_draw_has_the_density_and_gradients_of_its_formula() {
        let mut draws = Draws::new(1, 1);
        let mut means = Matrix::zeros(1, 1);
        let mut on_actions = Matrix::zeros(1, 1);
        means[(0, 0)] = 0.4;
        draws.log_std[(0, 0)] = -0.7;
        on_actions[(0, 0)] = 1.5;
        draws.draw(&means, &mut Rng::seed_from_u64(5));
        let draw = f64::from(draws.offsets[(0, 0)]) / (-0.7f64).exp();
        let action = |mean: f64, log_std: f64| (mean + log_std.exp() * draw).tanh();
        let log_density = |mean: f64, log_std: f64| {
            let normal = (-0.5 * draw * draw).exp() / (log_std.exp() * std::f64::consts::TAU.sqrt());
            (normal / (1.0 - action(mean, log_std).powi(2))).ln()
        };
        assert!((f64::from(draws.log_probabilities[0]) - log_density(0.4, -0.7)).abs() < 1e-4);

        draws.backward(&on_actions, 0.2, &mut means);
        let loss = |mean, log_std| 1.5 * action(mean, log_std) + 0.2 * log_density(mean, log_std);
        let on_mean = (loss(0.4 + 1e-6, -0.7) - loss(0.4 - 1e-6, -0.7)) / 2e-6;
        let on_log_std = (loss(0.4, -0.7 + 1e-6) - loss(0.4, -0.7 - 1e-6)) / 2e-6;
        assert!((f64::from(means[(0, 0)]) - on_mean).abs() < 1e-4);
        assert!((f64::from(draws.log_std_gradient[(0, 0)]) - on_log_std).abs() < 1e-4);
    }
}
