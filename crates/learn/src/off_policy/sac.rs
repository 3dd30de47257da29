//! Soft actor-critic (Haarnoja et al., 2018), with the entropy weight tuned towards a target.
//!
//! Departure with `use_sde`: updates draw each sample's noise separately, which has the same expectation as one draw
//! for the batch and less variance; and the mean is not clipped.

use rand::RngExt;
use rand_distr::StandardNormal;
use rlsmith_nn::{Init, Matrix, Network, Rng, Scratch, slice};
use rlsmith_policy::internal::{Head, LOG_STD_RANGE};

use super::critics::Critics;
use super::distil::{Draft, UPDATES_BETWEEN_DRAFTS, distil};
use super::experts::Mixture;
use super::{Replay, Rule, Sample};
use crate::LearnError;
use crate::archive::Archive;
use crate::collector::Situation;
use crate::exploration::{ColouredNoise, StateDependentNoise};
use crate::learner::Context;
use crate::trainable::{ADAM_EPSILON, Descent, Trainable};

/// Keeps the logarithm of tanh's slope finite.
const SLOPE_FLOOR: f32 = 1e-6;
/// One linear layer needs far larger weights than a deep network does, and so larger steps to reach them.
const EXPERTS_PACE: f32 = 5.0;

/// A batch of actions tanh(mean + deviation * draw), kept so that gradients can flow back through them.
#[derive(Clone)]
struct Draws {
    log_std: Matrix,
    /// deviation * draw
    offsets: Matrix,
    actions: Matrix,
    log_probabilities: Vec<f32>,
    log_std_gradient: Matrix,
}

impl Draws {
    fn new(reals: usize, size: usize) -> Self {
        let matrix = || Matrix::zeros(reals, size);
        Self {
            log_std: matrix(),
            offsets: matrix(),
            actions: matrix(),
            log_probabilities: vec![0.0; size],
            log_std_gradient: matrix(),
        }
    }

    /// Draws around the first rows of `means`, with the deviations in `log_std`.
    fn draw(&mut self, means: &Matrix, rng: &mut Rng) {
        let half_log_tau = 0.5 * std::f32::consts::TAU.ln();
        self.log_probabilities.fill(0.0);
        self.offsets.copy_rows(0, &self.log_std);
        for row in 0..self.actions.rows() {
            let (offsets, actions) = (self.offsets.row_mut(row), self.actions.row_mut(row));
            let (means, log_stds) = (means.row(row), self.log_std.row(row));
            slice::exp(offsets);
            for (column, log_probability) in self.log_probabilities.iter_mut().enumerate() {
                let draw: f32 = rng.sample(StandardNormal);
                offsets[column] *= draw;
                actions[column] = means[column] + offsets[column];
                *log_probability -= 0.5 * draw * draw + log_stds[column] + half_log_tau;
            }
            slice::tanh(actions);
            let terms = self.log_probabilities.iter_mut().zip(&*actions);
            terms.for_each(|(log_probability, action)| *log_probability -= (1.0 - action * action + SLOPE_FLOOR).ln());
        }
    }

    /// The gradient of `weight * Σ log_probability`, plus a loss whose gradient is `on_actions`.
    fn backward(&mut self, on_actions: &Matrix, weight: f32, on_means: &mut Matrix) {
        for row in 0..self.actions.rows() {
            let (on_means, on_log_stds) = (on_means.row_mut(row), self.log_std_gradient.row_mut(row));
            let (on_actions, offsets) = (on_actions.row(row), self.offsets.row(row));
            for (column, action) in self.actions.row(row).iter().enumerate() {
                let slope = 1.0 - action * action;
                on_means[column] = slope * (on_actions[column] + weight * 2.0 * action / (slope + SLOPE_FLOOR));
                on_log_stds[column] = on_means[column] * offsets[column] - weight;
            }
        }
    }
}

#[derive(Clone)]
pub(crate) struct Sac {
    actor: Trainable,
    mixture: Option<Mixture>,
    draft: Option<Draft>,
    critics: Critics,
    log_alpha: [f32; 1],
    alpha_descent: Descent,
    coloured: ColouredNoise,
    state_dependent: Option<StateDependentNoise>,
    updates: u64,
    draws: Draws,
    next_values: Vec<f32>,
    scratch: Scratch,
}

impl Sac {
    fn draw_actions(&mut self, inputs: &Matrix, trains_actor: bool, rng: &mut Rng) {
        self.actor.forward(inputs);
        let (mut outputs, log_std) = (self.actor.pass.output(), &mut self.draws.log_std);
        if let Some(mixture) = &mut self.mixture {
            mixture.forward(outputs, trains_actor.then_some(rng));
            outputs = &mixture.mixed;
        }
        match &mut self.state_dependent {
            Some(noise) => noise.forward(self.actor.pass.latent(inputs), log_std),
            None => {
                let reals = log_std.rows();
                for row in 0..reals {
                    let pairs = log_std.row_mut(row).iter_mut().zip(outputs.row(reals + row));
                    pairs.for_each(|(to, from)| *to = from.clamp(LOG_STD_RANGE.0, LOG_STD_RANGE.1));
                }
            }
        }
        self.draws.draw(outputs, rng);
    }

    fn update_critics(&mut self, sample: &Sample, alpha: f32, context: &mut Context) -> Result<(), LearnError> {
        self.draw_actions(&sample.next_inputs, false, &mut context.rng);
        self.critics.target_values(&sample.next_inputs, &self.draws.actions, &mut self.next_values);
        let terms = self.next_values.iter_mut().zip(&self.draws.log_probabilities);
        terms.for_each(|(value, log_probability)| *value -= alpha * log_probability);
        self.critics.fit(sample, &self.next_values, context.learning_rate())
    }

    /// Descends mean(alpha * log_probability - value).
    fn update_actor(&mut self, sample: &Sample, alpha: f32, context: &mut Context) {
        self.draw_actions(&sample.inputs, true, &mut context.rng);
        let on_actions = self.critics.action_gradient(&sample.inputs, &self.draws.actions, true);
        let (outputs, gradient) = match &mut self.mixture {
            Some(mixture) => (&mixture.mixed, &mut mixture.mixed_gradient),
            None => self.actor.pass.output_and_gradient(),
        };
        self.draws.backward(on_actions, alpha / self.next_values.len() as f32, gradient);
        let on_log_std = &self.draws.log_std_gradient;
        if let Some(noise) = &mut self.state_dependent {
            noise.backward(self.actor.pass.latent(&sample.inputs), on_log_std);
            self.actor.backward(&sample.inputs, Some(&noise.latent_gradient));
            noise.step(context.learning_rate(), 1.0);
        } else {
            let reals = on_log_std.rows();
            for row in 0..reals {
                let terms = on_log_std.row(row).iter().zip(outputs.row(reals + row));
                for (to, (&from, output)) in gradient.row_mut(reals + row).iter_mut().zip(terms) {
                    *to = if (LOG_STD_RANGE.0..=LOG_STD_RANGE.1).contains(output) { from } else { 0.0 };
                }
            }
            self.mixture.iter().for_each(|mixture| mixture.backward(self.actor.pass.output_and_gradient().1));
            self.actor.backward(&sample.inputs, None);
        }
        self.actor.step(context.learning_rate() * if self.mixture.is_some() { EXPERTS_PACE } else { 1.0 }, 1.0);
    }

    fn update_alpha(&mut self, context: &Context) {
        let target = context.settings.target_entropy.unwrap_or(-(context.actions.reals.len() as f32));
        let entropy = -self.draws.log_probabilities.iter().sum::<f32>() / self.next_values.len() as f32;
        self.alpha_descent.gradient[0] = entropy - target;
        self.alpha_descent.step(&mut self.log_alpha, context.learning_rate(), 1.0);
    }
}

impl Rule for Sac {
    fn new(context: &mut Context) -> Self {
        let (settings, reals, size) = (&context.settings, context.actions.reals.len(), context.settings.batch_size);
        let mixture = settings.has_experts().then(|| Mixture::new(settings.n_experts, reals, size));
        let shape = match &mixture {
            Some(mixture) => mixture.shape(context.input_len()),
            None => settings.actor_shape(context.input_len(), if settings.use_sde { reals } else { 2 * reals }),
        };
        let mut sac = Self {
            mixture,
            draft: None,
            log_alpha: [settings.ent_coef.start.max(1e-9).ln()],
            alpha_descent: Descent::new(1, ADAM_EPSILON),
            coloured: ColouredNoise::new(context),
            state_dependent: StateDependentNoise::new(context, shape.latent(), size, ADAM_EPSILON),
            updates: 0,
            draws: Draws::new(reals, size),
            next_values: vec![0.0; size],
            scratch: Scratch::new(&shape),
            actor: Trainable::new(shape, Init::Uniform, size, ADAM_EPSILON, &mut context.rng),
            critics: Critics::new(context),
        };
        sac.draft = sac.mixture.as_ref().and_then(|mixture| Draft::new(mixture, &sac.actor.network, context));
        sac
    }

    fn inherit(&mut self, parent: &Self) {
        self.actor.network.inherit(&parent.actor.network);
        self.critics.inherit(&parent.critics);
        self.log_alpha = parent.log_alpha;
    }

    fn explore(&mut self, situation: Situation, context: &mut Context, decision: &mut [f32]) {
        let (outputs, latent) = self.actor.network.forward_one_with_latent(situation.features, &mut self.scratch);
        let outputs = self.mixture.as_mut().map_or(outputs, |mixture| mixture.mix_one(outputs));
        if let Some(noise) = &mut self.state_dependent {
            noise.tick(situation.instance, context.settings.train_freq, context);
            for (action, value) in decision.iter_mut().enumerate() {
                *value = (outputs[action] + noise.noise(&situation, latent, action).0).tanh();
            }
        } else {
            let draws = self.coloured.draw(&situation, context.settings.noise_correlation, &mut context.rng);
            let means = self.draft.as_mut().and_then(|draft| draft.means(&situation, draws.len())).unwrap_or(outputs);
            for (action, value) in decision.iter_mut().enumerate() {
                let log_std = outputs[draws.len() + action].clamp(LOG_STD_RANGE.0, LOG_STD_RANGE.1);
                *value = (means[action] + log_std.exp() * draws[action]).tanh();
            }
        }
    }

    fn update(&mut self, sample: &Sample, context: &mut Context) -> Result<(), LearnError> {
        let entropy = context.settings.ent_coef;
        let alpha = if entropy.tuned { self.log_alpha[0].exp() } else { entropy.start };
        self.update_critics(sample, alpha, context)?;
        self.update_actor(sample, alpha, context);
        if entropy.tuned {
            self.update_alpha(context);
        }
        self.updates += 1;
        if self.updates.is_multiple_of(context.settings.target_update_interval) {
            self.critics.update_targets(context.settings.tau);
        }
        Ok(())
    }

    fn value(&mut self, features: &[f32], _: &[bool], _: &Context) -> f32 {
        let outputs = self.actor.network.forward_one(features, &mut self.scratch);
        self.critics.value_one(features, self.mixture.as_mut().map_or(outputs, |mixture| mixture.mix_one(outputs)))
    }

    fn actor(&self) -> (&Network, Head) {
        (
            &self.actor.network,
            if self.state_dependent.is_some() { Head::SquashedGreedy } else { Head::SquashedGaussian },
        )
    }

    fn review(&mut self, replay: &Replay, context: &Context) {
        if let (Some(mixture), Some(draft)) = (&self.mixture, &mut self.draft)
            && self.updates.is_multiple_of(UPDATES_BETWEEN_DRAFTS)
            && let Some(rules) = distil(mixture, &self.actor.network, &self.critics, replay, context)
        {
            draft.replace(rules);
        }
    }

    fn distilled(&self, replay: &Replay, context: &Context) -> Option<(Network, Head)> {
        let (laws, tree) = distil(self.mixture.as_ref()?, &self.actor.network, &self.critics, replay, context)?;
        Some((laws, Head::Rules { tree }))
    }

    fn persist(&mut self, archive: &mut Archive) -> Result<(), LearnError> {
        archive.value("updates", &mut self.updates)?;
        self.actor.persist("actor", archive)?;
        self.alpha_descent.persist("log_alpha", &mut self.log_alpha, archive)?;
        self.coloured.persist("noise", archive)?;
        self.state_dependent.iter_mut().try_for_each(|noise| noise.persist(archive))?;
        self.draft.iter_mut().try_for_each(|draft| draft.persist(archive))?;
        self.critics.persist(archive)
    }
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;

    use super::*;

    #[test]
    fn a_squashed_draw_has_the_density_and_gradients_of_its_formula() {
        let (mut draws, mut means, mut on_actions) = (Draws::new(1, 1), Matrix::zeros(1, 1), Matrix::zeros(1, 1));
        (means[(0, 0)], draws.log_std[(0, 0)], on_actions[(0, 0)]) = (0.4, -0.7, 1.5);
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
