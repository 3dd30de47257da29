//! Proximal policy optimisation (Schulman et al., 2017), for any mix of discrete and continuous actions.
//!
//! As in Stable-Baselines3, actor and critic are separate networks whose gradients are clipped together.
//! Departures: rewards are scaled when the rollout ends, with all that is known by then; and a last batch under a
//! quarter full is skipped.

mod loss;
mod rollout;

use rand::seq::SliceRandom;
use rlsmith_nn::{Init, Matrix, Network, Scratch};
use rlsmith_policy::internal::{Head, sampled_choice};

use self::loss::{Minibatch, PolicyLoss};
use self::rollout::{Next, Rollout};
use crate::LearnError;
use crate::archive::Archive;
use crate::collector::{Collector, Situation, Transition};
use crate::curiosity::Curiosity;
use crate::exploration::{ColouredNoise, StateDependentNoise};
use crate::learner::{Agent, Context};
use crate::trainable::{Descent, Trainable, clipping_scale};

const ADAM_EPSILON: f32 = 1e-5;

pub(crate) struct Ppo {
    actor: Trainable,
    critic: Trainable,
    log_std: Vec<f32>,
    log_std_descent: Descent,
    coloured: ColouredNoise,
    state_dependent: Option<StateDependentNoise>,
    curiosity: Option<Curiosity>,
    rollout: Rollout,
    order: Vec<usize>,
    inputs: Matrix,
    minibatch: Minibatch,
    loss: PolicyLoss,
    actor_scratch: Scratch,
    critic_scratch: Scratch,
    features: Vec<f32>,
}

impl Ppo {
    pub fn new(context: &mut Context) -> Self {
        let (settings, inputs, reals) = (context.settings.clone(), context.input_len(), context.actions.reals.len());
        let batch_size = settings.batch_size.min(settings.n_steps * settings.n_envs);
        let mut build = |shape, output_gain| {
            let init = if settings.ortho_init { Init::Orthogonal { output_gain } } else { Init::Uniform };
            Trainable::new(shape, init, batch_size, ADAM_EPSILON, &mut context.rng)
        };
        let actor = build(settings.actor_shape(inputs, reals + context.actions.score_len()), 0.01);
        let critic = build(settings.critic_shape(inputs), 1.0);
        let rollout = Rollout::new(context);
        Self {
            log_std: vec![settings.log_std_init; reals],
            log_std_descent: Descent::new(reals, ADAM_EPSILON),
            coloured: ColouredNoise::new(context),
            state_dependent: StateDependentNoise::new(
                context,
                actor.network.shape().latent(),
                batch_size,
                ADAM_EPSILON,
            ),
            curiosity: Curiosity::new(context, batch_size),
            order: Vec::with_capacity(rollout.entries.capacity()),
            inputs: Matrix::zeros(inputs, batch_size),
            minibatch: Minibatch::new(&context.actions, context.mask_len, batch_size),
            loss: PolicyLoss::new(&context.actions, batch_size),
            actor_scratch: Scratch::new(actor.network.shape()),
            critic_scratch: Scratch::new(critic.network.shape()),
            features: vec![0.0; inputs],
            actor,
            critic,
            rollout,
        }
    }

    fn value_of(&mut self, stack: &[f64], context: &Context) -> f32 {
        context.normaliser.encoder.encode(stack, &mut self.features);
        self.critic.network.forward_one(&self.features, &mut self.critic_scratch)[0]
    }

    /// Fills in each entry's training reward, value and advantage.
    fn appraise(&mut self, context: &mut Context) {
        let training_reward = context.normaliser.reward_map();
        self.order.clear();
        self.order.extend(0..self.rollout.entries.len());
        if self.curiosity.is_some() {
            // The predictor learns as it goes, so in order of time it would find the earliest steps the most novel.
            self.order.shuffle(&mut context.rng);
        }
        for picks in self.order.chunks(self.inputs.columns()) {
            self.rollout.gather_features(picks, &mut self.inputs);
            let values = self.critic.forward(&self.inputs).row(0);
            let bonuses = self.curiosity.as_mut().map(|curiosity| curiosity.visit(&self.inputs));
            for (column, &pick) in picks.iter().enumerate() {
                let (entry, bonus) = (&mut self.rollout.entries[pick], bonuses.map_or(0.0, |bonuses| bonuses[column]));
                entry.value = values[column];
                entry.reward = training_reward(entry.reward) + context.settings.rnd_coef * bonus;
            }
        }
        self.rollout.estimate_advantages(context.settings.gamma, context.settings.gae_lambda);
    }

    fn update(&mut self, context: &mut Context) -> Result<(), LearnError> {
        let batch_size = self.inputs.columns();
        for _ in 0..context.settings.n_epochs {
            self.order.shuffle(&mut context.rng);
            for first in (0..self.order.len()).step_by(batch_size) {
                let picks = &self.order[first..self.order.len().min(first + batch_size)];
                if 4 * picks.len() < batch_size {
                    break;
                }
                self.rollout.gather_features(picks, &mut self.inputs);
                self.rollout.gather(picks, &mut self.minibatch);
                if context.settings.normalize_advantage {
                    self.minibatch.standardise_advantages();
                }
                let divergence = self.actor_gradient(context);
                if context.settings.target_kl.is_some_and(|target| divergence > 1.5 * target) {
                    return Ok(());
                }
                self.critic_gradient(context);
                self.descend(context)?;
            }
        }
        Ok(())
    }

    /// Returns an estimate of how far the policy has moved from the one that collected the rollout.
    fn actor_gradient(&mut self, context: &Context) -> f32 {
        self.actor.forward(&self.inputs);
        match &mut self.state_dependent {
            Some(noise) => noise.forward(self.actor.pass.latent(&self.inputs), &mut self.loss.log_std),
            None => {
                self.log_std.iter().enumerate().for_each(|(row, &log_std)| self.loss.log_std.row_mut(row).fill(log_std))
            }
        }
        let (outputs, gradient) = self.actor.pass.output_and_gradient();
        let (clip_range, ent_coef) =
            (context.settings.clip_range.at(context.progress()), context.settings.ent_coef.start);
        let divergence =
            self.loss.differentiate(&context.actions, &self.minibatch, outputs, clip_range, ent_coef, gradient);
        match &mut self.state_dependent {
            // The latent gets no gradient from the noise, which keeps the actor from shrinking it to be certain.
            Some(noise) => noise.backward(self.actor.pass.latent(&self.inputs), &self.loss.log_std_gradient),
            None => {
                let totals = self.log_std_descent.gradient.iter_mut().enumerate();
                totals.for_each(|(row, total)| *total = self.loss.log_std_gradient.row(row).iter().sum());
            }
        }
        self.actor.backward(&self.inputs, None);
        divergence
    }

    fn critic_gradient(&mut self, context: &Context) {
        self.critic.forward(&self.inputs);
        let (values, gradient) = self.critic.pass.output_and_gradient();
        let reach = context.settings.clip_range_vf.map_or(f32::INFINITY, |schedule| schedule.at(context.progress()));
        loss::value_gradient(&self.minibatch, values.row(0), reach, context.settings.vf_coef, gradient.row_mut(0));
        self.critic.backward(&self.inputs, None);
    }

    fn descend(&mut self, context: &Context) -> Result<(), LearnError> {
        let spread = self.state_dependent.as_ref().map_or(&self.log_std_descent, |noise| &noise.descent);
        let gradients = [&self.actor.descent, &self.critic.descent, spread].map(|descent| &descent.gradient[..]);
        let (scale, rate) = (clipping_scale(&gradients, context.settings.max_grad_norm)?, context.learning_rate());
        self.actor.step(rate, scale);
        self.critic.step(rate, scale);
        match &mut self.state_dependent {
            Some(noise) => noise.step(rate, scale),
            None => self.log_std_descent.step(&mut self.log_std, rate, scale),
        }
        Ok(())
    }
}

impl Agent for Ppo {
    fn decide(&mut self, situation: Situation, context: &mut Context, decision: &mut [f32]) {
        let (outputs, latent) = self.actor.network.forward_one_with_latent(situation.features, &mut self.actor_scratch);
        let reals = self.log_std.len();
        let mut log_probability = 0.0;
        if let Some(noise) = &mut self.state_dependent {
            noise.tick(situation.instance, context.settings.n_steps as u64, context);
            for action in 0..reals {
                let (noise, log_std) = noise.noise(&situation, latent, action);
                decision[action] = outputs[action] + noise;
                log_probability += loss::normal_log_density(noise * (-log_std).exp(), log_std);
            }
        } else if reals > 0 {
            let draws = self.coloured.draw(&situation, context.settings.noise_correlation, &mut context.rng);
            for (action, (&draw, &log_std)) in draws.iter().zip(&self.log_std).enumerate() {
                decision[action] = outputs[action] + draw * log_std.exp();
                log_probability += loss::normal_log_density(draw, log_std);
            }
        }
        for (choice, picked) in context.actions.choices.iter().zip(&mut decision[reals..]) {
            let (index, own) = sampled_choice(choice, |entry| outputs[reals + entry], situation.mask, &mut context.rng);
            *picked = index as f32;
            log_probability += own;
        }
        self.rollout.open(&situation, log_probability);
    }

    fn observe(&mut self, transition: Transition, context: &mut Context) {
        let next = match (transition.terminated, transition.truncated) {
            (true, _) => Next::Worth(0.0),
            (_, true) => Next::Worth(self.value_of(transition.next_stack, context)),
            _ => Next::Follows,
        };
        self.rollout.close(&transition, next);
    }

    fn learn(&mut self, collector: &Collector, context: &mut Context) -> Result<(), LearnError> {
        if self.rollout.entries.len() < context.settings.n_steps * context.settings.n_envs {
            return Ok(());
        }
        self.abandon_episodes(collector, context);
        self.appraise(context);
        self.update(context)?;
        self.rollout.clear();
        Ok(())
    }

    fn abandon_episodes(&mut self, collector: &Collector, context: &Context) {
        for instance in 0..context.settings.n_envs {
            if self.rollout.is_unfinished(instance) {
                let value = self.value_of(collector.stack(instance), context);
                self.rollout.bootstrap(instance, value);
            }
        }
    }

    fn value(&mut self, features: &[f32], _: &[bool], _: &Context) -> f32 {
        self.critic.network.forward_one(features, &mut self.critic_scratch)[0]
    }

    fn actor(&self) -> (&Network, Head) {
        let head = if self.state_dependent.is_some() {
            Head::Greedy
        } else {
            Head::Gaussian { log_std: self.log_std.clone() }
        };
        (&self.actor.network, head)
    }

    fn persist(&mut self, archive: &mut Archive, _: &mut Context) -> Result<(), LearnError> {
        self.actor.persist("actor", archive)?;
        self.critic.persist("critic", archive)?;
        self.log_std_descent.persist("log_std", &mut self.log_std, archive)?;
        self.coloured.persist("noise", archive)?;
        self.state_dependent.iter_mut().try_for_each(|noise| noise.persist(archive))?;
        self.curiosity.iter_mut().try_for_each(|curiosity| curiosity.persist(archive))?;
        self.rollout.persist(archive)
    }
}
