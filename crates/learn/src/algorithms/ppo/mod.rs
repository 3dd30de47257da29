//! Proximal policy optimisation (Schulman et al., 2017), for any mix of discrete and continuous actions.
//!
//! As in Stable-Baselines3, actor and critic are separate networks whose gradients are clipped together. They
//! share any feature extractor.
//! Departures: rewards are scaled when the rollout ends, with all that is known by then; and a last batch under a
//! quarter full is skipped.

mod critic;
mod loss;

use rand::seq::SliceRandom;
use rlsmith_env::Spaces;
use rlsmith_nn::{Init, Matrix, Network, Scratch, slice};
use rlsmith_policy::internal::{ActionMap, Head, sampled_choice};

use self::critic::Critic;
use self::loss::PolicyLoss;
use super::rollout::{Minibatch, Next, Rollout, fit_to_length};
use super::{Agent, Built, Config, Cost, Definition, Sizes};
use crate::archive::Archive;
use crate::context::Context;
use crate::curiosity::Curiosity;
use crate::error::LearnError;
use crate::exploration::{ColouredNoise, StateDependentNoise};
use crate::perception::Perception;
use crate::settings::{Schedule, groups, settings};
use crate::trainable::{Optimiser, Trainable, clipping_scale};
use crate::transition::{InstanceState, Situation, Transition};

const ADAM_EPSILON: f32 = 1e-5;
/// After cloning, the critic has this many updates to itself, so that its first guesses do not undo the clone.
const CRITIC_WARM_UP: u32 = 3;
/// A clone explores more gently than a blank policy does.
const CLONE_LOG_STD_SHIFT: f32 = -1.0;

pub(super) static DEFINITION: Definition = Definition {
    name: "ppo",
    settings: SETTINGS,
    groups: &[groups::NETWORKS, groups::ROLLOUTS, groups::AGENTS],
    has_replay: false,
    is_optional: false,
    unmet_need: |_| None,
    cost,
    fit_to_length,
    build,
};

settings! {
    struct PpoSettings;

    learning_rate = Scheduled(1.0), "0.0007", Log(1e-4, 5e-3);
    gamma = Number(0.0, 1.0), "0.99", NearOne(0.9, 0.9999);
    batch_size = Integer(1, MILLION), "256", Ordered("[32, 64, 128, 256, 512]");
    n_envs = Integer(1, 65_536), "8", Fixed;
    n_steps = Integer(1, MILLION), "128", Ordered("[16, 32, 64, 128, 256, 512, 1024]");

    net_arch = Widths, "[64, 64]", Ordered("[[32, 32], [64, 64], [128, 128], [256, 256]]");
    critic_net_arch = Optional(&Widths), "null", Fixed;
    activation_fn = ACTIVATIONS, "\"tanh\"", Unordered(r#"["tanh", "relu"]"#);
    layer_norm = Flag, "false", Fixed;
    /// Starts from orthogonal weights.
    ortho_init: built bool = Flag, "true", Fixed;

    norm_obs = Flag, "true", Unordered("[true, false]");
    norm_reward = Flag, "true", Unordered("[true, false]");
    frame_stack = Integer(1, 64), "1", Ordered("[1, 2, 4, 8]");
    clock = Integer(0, MILLION), "0", Fixed;
    action_repeat = Integer(1, 1000), "1", Ordered("[1, 2, 4, 8]");
    /// Whether an action range that holds zero and is over 1,000 wide is meant. If not, such actions are learned in
    /// their own units, starting near zero.
    scale_wide_actions: built bool = Flag, "true", Unordered("[true, false]"), if has_wide_actions;

    reward = Formula, "\"\"", Fixed;
    curriculum = CURRICULA, "\"none\"", Unordered(r#"["none", "learnability", "replay"]"#);

    rnd_coef = Number(0.0, 1000.0), "0.0", Ordered("[0.0, 0.003, 0.03, 0.3]");
    noise_correlation = Number(0.0, 1.0), "0.0", Ordered("[0.0, 0.5, 0.8, 0.95]"), if has_reals;
    use_sde = Flag, "false", Unordered("[false, true]"), if has_reals;
    sde_sample_freq = Integer(-1, MILLION), "8", Fixed, if has_reals;
    log_std_init = Number(-20.0, 2.0), "-0.5", Linear(-2.0, 0.0), if has_reals;
    ent_coef = Number(0.0, 100.0), "0.0", Ordered("[0.0, 0.001, 0.003, 0.01, 0.03]");

    n_epochs = Integer(1, 1000), "8", Ordered("[2, 4, 8, 12, 20]");
    /// Trades bias (0) against variance (1) in advantages.
    gae_lambda: live f32 = Number(0.0, 1.0), "0.95", NearOne(0.7, 0.99);
    /// How far an update may move an action's probability ratio from 1.
    clip_range: live Schedule = Scheduled(10.0), "0.2", Linear(0.1, 0.4);
    /// How far an update may move a value estimate.
    clip_range_vf: live Option<Schedule> = Optional(&Scheduled(1e6)), "null", Fixed;
    /// Standardises the advantages of each batch.
    normalize_advantage: live bool = Flag, "true", Fixed;
    /// The weight of the critic's loss.
    vf_coef: live f32 = Number(0.0, 100.0), "0.5", Fixed;
    /// Ends an update early once the policy has moved 1.5 times this far.
    target_kl: live Option<f32> = Optional(&Number(0.0, 100.0)), "null", Fixed;
    /// With `memory`, the most consecutive decisions that a gradient is carried back through.
    sequence_length: live usize = Integer(1, MILLION), "64", Fixed;
    max_grad_norm = Number(1e-6, 1e9), "0.5", Fixed;

    head_start = HEAD_STARTS, "\"auto\"", Unordered(r#"["auto", "clone", "none"]"#);

    lagrange_rate = Number(0.0, 1.0), "0.05", Log(0.01, 0.3);
    limit_margin = Number(0.0, 10.0), "0.25", Ordered("[0.0, 0.25, 0.5, 1.0]");
}

fn has_wide_actions(spaces: &Spaces) -> bool {
    ActionMap::new(&spaces.action, true) != ActionMap::new(&spaces.action, false)
}

fn cost(_: &Config, sizes: &Sizes) -> Cost {
    let settings = &sizes.settings;
    let rollout = settings.n_steps * settings.n_envs;
    let batch_size = settings.batch_size.min(rollout);
    let actor = Cost::of_network(&settings.actor_shape(sizes.inputs, sizes.outputs), batch_size);
    let critic = Cost::of_network(&settings.critic_shape(sizes.inputs), batch_size);
    let passes = 3.0 * settings.n_epochs as f64;
    let learning = critic.flops + sizes.curiosity_flops() + passes * (actor.flops + critic.flops);
    Cost {
        flops: actor.flops + learning + (2.0 + passes) * sizes.extractor.flops,
        bytes: actor.bytes + critic.bytes + rollout as f64 * (sizes.feature_bytes + sizes.extra_bytes),
    }
}

fn build(config: &Config, context: &mut Context) -> Built {
    let own: PpoSettings = config.typed();
    if !own.scale_wide_actions {
        context.leave_wide_actions_unscaled();
    }
    Ok(Box::new(Ppo::new(own, context)))
}

struct Ppo {
    own: PpoSettings,
    actor: Trainable,
    critic: Critic,
    log_std: Vec<f32>,
    log_std_optimiser: Optimiser,
    coloured: ColouredNoise,
    state_dependent: Option<StateDependentNoise>,
    curiosity: Option<Curiosity>,
    rollout: Rollout,
    order: Vec<usize>,
    inputs: Matrix,
    minibatch: Minibatch,
    loss: PolicyLoss,
    actor_scratch: Scratch,
    /// With a pointer: the items' scores, and their gradient. The actor then gives a query.
    scores: Option<[Matrix; 2]>,
    one_scores: Vec<f32>,
    /// Updates in which the actor is still left as it is.
    warm_up: u32,
}

impl Ppo {
    fn new(own: PpoSettings, context: &mut Context) -> Self {
        let settings = context.settings.clone();
        let inputs = context.input_len();
        let reals = context.actions.reals.len();
        let batch_size = settings.batch_size.min(settings.n_steps * settings.n_envs);
        let query_len = context.perception.as_ref().and_then(|own| own.extractor.layout().query_len());
        let (scores, state_len) = (context.actions.score_len(), context.global_state(0).len());
        let mut build = |shape, output_gain| {
            let init = if own.ortho_init { Init::Orthogonal { output_gain } } else { Init::Uniform };
            Trainable::new(shape, init, batch_size, ADAM_EPSILON, &mut context.rng)
        };
        let actor = build(settings.actor_shape(inputs, query_len.unwrap_or(reals + scores)), 0.01);
        let critic = Critic::new(build(settings.critic_shape(state_len + inputs), 1.0), state_len);
        let rollout = Rollout::new(context);
        Self {
            own,
            log_std: vec![settings.log_std_init; reals],
            log_std_optimiser: Optimiser::new(reals, ADAM_EPSILON),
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
            scores: query_len.map(|_| [(); 2].map(|()| Matrix::zeros(scores, batch_size))),
            one_scores: vec![0.0; scores],
            warm_up: 0,
            actor,
            critic,
            rollout,
        }
    }

    /// Fills in each entry's training reward, value and advantage.
    fn compute_advantages(&mut self, context: &mut Context) {
        let training_reward = context.normaliser.reward_map();
        self.order.clear();
        self.order.extend(0..self.rollout.entries.len());
        if self.curiosity.is_some() {
            // The predictor learns as it goes, so in order of time it would find the earliest steps the most novel.
            self.order.shuffle(&mut context.rng);
        }
        for picks in self.order.chunks(self.inputs.columns()) {
            self.rollout.gather_features(picks, &mut self.inputs, context);
            let values = self.critic.forward(&self.rollout, picks, &self.inputs);
            let bonuses = self.curiosity.as_mut().map(|curiosity| curiosity.visit(&self.inputs));
            for (column, &pick) in picks.iter().enumerate() {
                let entry = &mut self.rollout.entries[pick];
                let bonus = bonuses.map_or(0.0, |bonuses| bonuses[column]);
                entry.value = values[column];
                entry.reward = training_reward(entry.reward) + context.settings.rnd_coef * bonus;
            }
        }
        self.rollout.charge_costs(context);
        self.rollout.estimate_advantages(context.settings.gamma, self.own.gae_lambda);
    }

    fn update(&mut self, context: &mut Context) -> Result<(), LearnError> {
        let batch_size = self.inputs.columns();
        for _ in 0..context.settings.n_epochs {
            if context.settings.memory > 0 {
                self.rollout.shuffle_runs(self.own.sequence_length, &mut context.rng, &mut self.order);
            } else {
                self.order.shuffle(&mut context.rng);
            }
            for first in (0..self.order.len()).step_by(batch_size) {
                let picks = &self.order[first..self.order.len().min(first + batch_size)];
                if 4 * picks.len() < batch_size {
                    break;
                }
                self.rollout.gather_features(picks, &mut self.inputs, context);
                self.critic.forward(&self.rollout, picks, &self.inputs);
                self.rollout.gather(picks, &mut self.minibatch);
                if self.own.normalize_advantage {
                    self.minibatch.standardise_advantages();
                }
                let divergence = self.actor_gradient(context);
                if self.own.target_kl.is_some_and(|target| divergence > 1.5 * target) {
                    return Ok(());
                }
                self.critic_gradient(context);
                self.apply_gradients(context)?;
            }
        }
        Ok(())
    }

    /// Returns an estimate of how far the policy has moved from the one that collected the rollout.
    fn actor_gradient(&mut self, context: &mut Context) -> f32 {
        self.actor.forward(&self.inputs);
        match &mut self.state_dependent {
            Some(noise) => noise.forward(self.actor.pass.latent(&self.inputs), &mut self.loss.log_std),
            None => {
                for (row, &log_std) in self.log_std.iter().enumerate() {
                    self.loss.log_std.row_mut(row).fill(log_std);
                }
            }
        }
        let (outputs, gradient) = self.actor.pass.output_and_gradient();
        let clip_range = self.own.clip_range.at(context.progress());
        let ent_coef = context.settings.ent_coef.start;
        let mut differentiate = |outputs: &Matrix, gradient: &mut Matrix| {
            self.loss.differentiate(&context.actions, &self.minibatch, outputs, clip_range, ent_coef, gradient)
        };
        let divergence = match self.scores.as_mut().zip(context.perception.as_mut()) {
            Some(([scores, on_scores], Perception { extractor, batch, .. })) => {
                extractor.point(outputs, &batch.pass, scores);
                let divergence = differentiate(scores, on_scores);
                extractor.point_backward(outputs, on_scores, &mut batch.pass, gradient);
                divergence
            }
            None => differentiate(outputs, gradient),
        };
        match &mut self.state_dependent {
            // The latent gets no gradient from the noise, which keeps the actor from shrinking it to be certain.
            Some(noise) => noise.backward(self.actor.pass.latent(&self.inputs), &self.loss.log_std_gradient),
            None => {
                for (row, total) in self.log_std_optimiser.gradient.iter_mut().enumerate() {
                    *total = slice::sum(self.loss.log_std_gradient.row(row));
                }
            }
        }
        self.actor.backward_into(&self.inputs, 0, &mut context.perception);
        divergence
    }

    fn critic_gradient(&mut self, context: &mut Context) {
        let (values, gradient) = self.critic.network.pass.output_and_gradient();
        let clip_range = self.own.clip_range_vf.map_or(f32::INFINITY, |schedule| schedule.at(context.progress()));
        loss::value_gradient(&self.minibatch, values.row(0), clip_range, self.own.vf_coef, gradient.row_mut(0));
        self.critic.backward(&self.inputs, context);
    }

    fn apply_gradients(&mut self, context: &mut Context) -> Result<(), LearnError> {
        let deviations = self.state_dependent.as_ref().map_or(&self.log_std_optimiser, |noise| &noise.optimiser);
        let (rate, most) = (context.learning_rate(), context.settings.max_grad_norm);
        let [actor, critic] = [&self.actor, &self.critic.network].map(|own| &own.optimiser.gradient[..]);
        let scale = clipping_scale(&[actor, critic, &deviations.gradient, context.extractor_gradient()], most)?;
        self.critic.network.step(rate, scale);
        if self.warm_up > 0 {
            return Ok(());
        }
        self.actor.step(rate, scale);
        context.step_extractor(scale);
        match &mut self.state_dependent {
            Some(noise) => noise.step(rate, scale),
            None => self.log_std_optimiser.step(&mut self.log_std, rate, scale),
        }
        Ok(())
    }
}

impl Agent for Ppo {
    fn decide(&mut self, situation: Situation, context: &mut Context, decision: &mut [f32]) {
        let (mut outputs, latent) =
            self.actor.network.forward_one_with_latent(situation.features, &mut self.actor_scratch);
        if let Some(perception) = context.perception.as_ref().filter(|_| self.scores.is_some()) {
            perception.extractor.point_one(outputs, &perception.scratch, &mut self.one_scores);
            outputs = &self.one_scores;
        }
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
        self.rollout.open(&situation, log_probability, context);
    }

    fn observe(&mut self, transition: Transition, context: &mut Context) {
        let next = match (transition.terminated, transition.truncated) {
            (true, _) => Next::Bootstrap(0.0),
            (_, true) => {
                Next::Bootstrap(self.critic.value_of(transition.instance, transition.next_stack, false, context))
            }
            _ => Next::Follows,
        };
        self.rollout.close(&transition, next);
    }

    fn learn(&mut self, instances: &[InstanceState], context: &mut Context) -> Result<(), LearnError> {
        if self.rollout.entries.len() < context.settings.n_steps * context.settings.n_envs {
            return Ok(());
        }
        self.abandon_episodes(instances, context);
        self.compute_advantages(context);
        self.update(context)?;
        self.rollout.clear();
        self.warm_up = self.warm_up.saturating_sub(1);
        Ok(())
    }

    fn abandon_episodes(&mut self, instances: &[InstanceState], context: &mut Context) {
        for (instance, state) in instances.iter().enumerate() {
            if self.rollout.is_unfinished(instance) {
                let value = self.critic.value_of(instance, &state.stack, state.holds > 0, context);
                self.rollout.bootstrap(instance, value);
            }
        }
    }

    fn actor_mut(&mut self) -> Option<&mut Network> {
        Some(&mut self.actor.network)
    }

    fn end_head_start(&mut self, is_clone: bool, _: &mut Context) {
        if is_clone {
            self.warm_up = CRITIC_WARM_UP;
            for log_std in &mut self.log_std {
                *log_std += CLONE_LOG_STD_SHIFT;
            }
        }
    }

    fn response_decisions(&self, context: &Context) -> u64 {
        (context.settings.n_steps * context.settings.n_envs) as u64
    }

    fn value(&mut self, features: &[f32], _: &[bool], _: &Context) -> f32 {
        self.critic.value(features)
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
        self.critic.network.persist("critic", archive)?;
        self.log_std_optimiser.persist("log_std", &mut self.log_std, archive)?;
        self.coloured.persist("noise", archive)?;
        if let Some(noise) = &mut self.state_dependent {
            noise.persist(archive)?;
        }
        if let Some(curiosity) = &mut self.curiosity {
            curiosity.persist(archive)?;
        }
        archive.value_if_any("warm_up", &mut self.warm_up)?;
        self.rollout.persist(archive)
    }
}
