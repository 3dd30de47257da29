//! Exploration noise for continuous actions that lasts longer than one step.

use rand::RngExt;
use rand_distr::StandardNormal;
use rlsmith_nn::{Activation, Backward, Matrix, Network, Pass, Rng, Shape};

use crate::archive::Archive;
use crate::context::Context;
use crate::error::LearnError;
use crate::trainable::Optimiser;
use crate::transition::Situation;

/// Unit normal noise in which each draw keeps a share of the last: a first-order autoregression, which is white at
/// correlation 0 and redder towards 1.
#[derive(Clone)]
pub(crate) struct ColouredNoise {
    latest: Vec<f32>,
    len: usize,
}

impl ColouredNoise {
    pub fn new(context: &Context) -> Self {
        let len = context.actions.reals.len();
        Self { latest: vec![0.0; len * context.settings.n_envs], len }
    }

    #[inline]
    pub fn draw(&mut self, situation: &Situation, correlation: f32, rng: &mut Rng) -> &[f32] {
        let kept = if situation.starts_episode { 0.0 } else { correlation };
        let fresh = (1.0 - kept * kept).sqrt();
        let own = &mut self.latest[situation.instance * self.len..][..self.len];
        for noise in own.iter_mut() {
            *noise = kept * *noise + fresh * rng.sample::<f32, _>(StandardNormal);
        }
        own
    }

    pub fn persist(&mut self, name: &str, archive: &mut Archive) -> Result<(), LearnError> {
        archive.array(name, &mut self.latest)
    }
}

/// Generalised state-dependent exploration (Raffin, Kober and Stulp, 2021).
///
/// The noise on action a is Σ_k latent_k σ_ak ε_ak, with the draws ε kept for several decisions. Its variance,
/// Σ_k latent_k² σ_ak², is a linear layer on the squared latent, and is computed as one.
#[derive(Clone)]
pub(crate) struct StateDependentNoise {
    log_sigma: Vec<f32>,
    pub optimiser: Optimiser,
    variance: Network,
    variance_gradient: Vec<f32>,
    pass: Pass,
    squares: Matrix,
    /// The loss's gradient with respect to the latent, after [`backward`](Self::backward).
    pub latent_gradient: Matrix,
    /// σ ε for each instance, and the decisions left until it is drawn again.
    draws: Vec<f32>,
    lifetimes: Vec<u64>,
}

const VARIANCE_FLOOR: f32 = 1e-6;

impl StateDependentNoise {
    /// `None` unless the settings ask for it and there are continuous actions.
    pub fn new(context: &Context, latent: usize, batch_size: usize, epsilon: f32) -> Option<Self> {
        let settings = &context.settings;
        let outputs = context.actions.reals.len();
        if !settings.use_sde || outputs == 0 {
            return None;
        }
        let shape =
            Shape { inputs: latent, hidden: vec![], outputs, activation: Activation::Identity, layer_norm: false };
        let len = latent * outputs;
        let parameters = vec![VARIANCE_FLOOR; shape.parameter_count()];
        let mut noise = Self {
            log_sigma: vec![settings.log_std_init; len],
            optimiser: Optimiser::new(len, epsilon),
            variance_gradient: parameters.clone(),
            pass: Pass::new(&shape, batch_size),
            variance: Network::from_parameters(shape, parameters)?,
            squares: Matrix::zeros(latent, batch_size),
            latent_gradient: Matrix::zeros(latent, batch_size),
            draws: vec![0.0; len * settings.n_envs],
            lifetimes: vec![0; settings.n_envs],
        };
        noise.refresh();
        Some(noise)
    }

    fn refresh(&mut self) {
        for (weight, log_sigma) in self.variance.parameters_mut().iter_mut().zip(&self.log_sigma) {
            *weight = (2.0 * log_sigma).exp();
        }
    }

    /// Counts a decision, and draws anew when the last draw has served its time. `between_updates` is that time
    /// unless `sde_sample_freq` gives one.
    pub fn tick(&mut self, instance: usize, between_updates: u64, context: &mut Context) {
        if self.lifetimes[instance] == 0 {
            let frequency = context.settings.sde_sample_freq;
            self.lifetimes[instance] = if frequency > 0 { frequency as u64 } else { between_updates };
            let draws = self.draws[instance * self.log_sigma.len()..].iter_mut();
            for (draw, variance) in draws.zip(&self.variance.parameters()[..self.log_sigma.len()]) {
                *draw = variance.sqrt() * context.rng.sample::<f32, _>(StandardNormal);
            }
        }
        self.lifetimes[instance] -= 1;
    }

    /// The noise on one action, and the logarithm of its deviation. `latent` is empty without hidden layers.
    pub fn noise(&self, situation: &Situation, latent: &[f32], action: usize) -> (f32, f32) {
        let latent = if latent.is_empty() { situation.features } else { latent };
        let start = action * latent.len();
        let draws = &self.draws[situation.instance * self.log_sigma.len() + start..];
        let mut noise = 0.0;
        let mut variance = VARIANCE_FLOOR;
        for ((latent, draw), weight) in latent.iter().zip(draws).zip(&self.variance.parameters()[start..]) {
            noise += latent * draw;
            variance += latent * latent * weight;
        }
        (noise, 0.5 * variance.ln())
    }

    /// Fills in the log deviation of every action and sample.
    pub fn forward(&mut self, latent: &Matrix, log_std: &mut Matrix) {
        for row in 0..latent.rows() {
            for (square, value) in self.squares.row_mut(row).iter_mut().zip(latent.row(row)) {
                *square = value * value;
            }
        }
        let variance = self.variance.forward(&self.squares, &mut self.pass);
        for row in 0..variance.rows() {
            for (to, variance) in log_std.row_mut(row).iter_mut().zip(variance.row(row)) {
                *to = 0.5 * variance.ln();
            }
        }
    }

    pub fn backward(&mut self, latent: &Matrix, log_std_gradient: &Matrix) {
        let (variance, gradient) = self.pass.output_and_gradient();
        for row in 0..variance.rows() {
            let terms = log_std_gradient.row(row).iter().zip(variance.row(row));
            for (to, (from, variance)) in gradient.row_mut(row).iter_mut().zip(terms) {
                *to = 0.5 * from / variance;
            }
        }
        let parameters = Some(&mut self.variance_gradient[..]);
        let trailing_inputs = Some(&mut self.latent_gradient);
        self.variance.backward(&self.squares, &mut self.pass, Backward { parameters, trailing_inputs, latent: None });
        let terms = self.variance_gradient.iter().zip(self.variance.parameters());
        for (to, (from, weight)) in self.optimiser.gradient.iter_mut().zip(terms) {
            *to = 2.0 * weight * from;
        }
        for row in 0..latent.rows() {
            for (to, value) in self.latent_gradient.row_mut(row).iter_mut().zip(latent.row(row)) {
                *to *= 2.0 * value;
            }
        }
    }

    pub fn step(&mut self, learning_rate: f32, gradient_scale: f32) {
        self.optimiser.step(&mut self.log_sigma, learning_rate, gradient_scale);
        self.refresh();
    }

    pub fn persist(&mut self, archive: &mut Archive) -> Result<(), LearnError> {
        self.optimiser.persist("sde", &mut self.log_sigma, archive)?;
        archive.array("sde.draws", &mut self.draws)?;
        archive.array("sde.lifetimes", &mut self.lifetimes)?;
        self.refresh();
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use rlsmith_env::{Space, Spaces};

    use super::*;
    use crate::{Algorithm, Config};

    fn context() -> Context {
        let space = Space::continuous(&[-1.0], &[1.0]);
        let spaces = Spaces::new(space.clone(), space);
        let mut context = Context::new(Config::new(Algorithm::default()).settings(), spaces, 0, 1).unwrap();
        context.settings.use_sde = true;
        context.settings.log_std_init = 2f32.ln();
        context
    }

    const SITUATION: Situation = Situation { instance: 1, features: &[], mask: &[], starts_episode: false };

    #[test]
    fn coloured_noise_has_unit_variance_and_the_correlation_asked_for() {
        let mut context = context();
        let mut noise = ColouredNoise::new(&context);
        let draws: Vec<f32> = (0..100_000).map(|_| noise.draw(&SITUATION, 0.8, &mut context.rng)[0]).collect();
        let moment = |lag: usize| draws.iter().zip(&draws[lag..]).map(|(a, b)| a * b).sum::<f32>() / 1e5;
        assert!((moment(0) - 1.0).abs() < 0.03 && (moment(1) - 0.8).abs() < 0.03);
    }

    #[test]
    fn state_dependent_noise_is_kept_for_its_time_and_has_the_gradients_computed_by_hand() {
        let mut context = context();
        let mut noise = StateDependentNoise::new(&context, 2, 1, 1e-8).unwrap();
        let mut draw = || {
            noise.tick(1, 1, &mut context);
            noise.noise(&SITUATION, &[3.0, 4.0], 0)
        };
        let draws: Vec<_> = (0..9).map(|_| draw()).collect();
        assert!(draws[0] == draws[7] && draws[7].0 != draws[8].0 && (draws[0].1 - 10f32.ln()).abs() < 1e-6);

        // log_std = ln(4 * 9 + 4 * 16) / 2, so each log sigma's share is 36% and 64%.
        let mut latent = Matrix::zeros(2, 1);
        let mut log_std = Matrix::zeros(1, 1);
        latent.set_column(0, 0, &[3.0, 4.0]);
        noise.forward(&latent, &mut log_std);
        assert!((log_std[(0, 0)] - 10f32.ln()).abs() < 1e-6);
        log_std.fill(1.0);
        noise.backward(&latent, &log_std);
        let found = [
            noise.optimiser.gradient[0],
            noise.optimiser.gradient[1],
            noise.latent_gradient[(0, 0)],
            noise.latent_gradient[(1, 0)],
        ];
        assert!(found.iter().zip([0.36, 0.64, 0.12, 0.16]).all(|(a, b)| (a - b).abs() < 1e-6), "{found:?}");
    }
}
