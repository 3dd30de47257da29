//! Deep Q-learning (Mnih et al., 2015) with the Huber loss, double targets (van Hasselt et al., 2016) and n-step
//! returns. Masks limit both exploration and the action that a target is taken from.

use rand::RngExt;
use rlsmith_env::Spaces;
use rlsmith_nn::{Init, Network, Scratch, slice};
use rlsmith_policy::internal::{ActionMap, Head, greedy_choice};

use super::off_policy::{self, Anchor, OffPolicyAlgorithm, Sample, keeps_exploring};
use super::{Adjustments, Config, Cost, Definition, Sizes};
use crate::archive::Archive;
use crate::context::Context;
use crate::error::LearnError;
use crate::settings::{Settings, groups, settings};
use crate::trainable::{ADAM_EPSILON, Trainable};
use crate::transition::Situation;

pub(super) static DEFINITION: Definition = Definition {
    name: "dqn",
    settings: SETTINGS,
    groups: &[groups::NETWORKS, groups::GOALS, groups::MODELS, groups::AGENTS],
    has_replay: true,
    is_optional: false,
    unmet_need: needs_one_choice,
    cost,
    fit_to_length,
    build: off_policy::build::<Dqn>,
};

settings! {
    struct DqnSettings;

    learning_rate = Scheduled(1.0), "0.001", Log(1e-4, 5e-3);
    gamma = Number(0.0, 1.0), "0.99", NearOne(0.9, 0.9999);
    batch_size = Integer(1, MILLION), "64", Ordered("[32, 64, 128, 256]");
    n_envs = Integer(1, 65_536), "1", Fixed;
    n_steps = Integer(1, 20), "3", Ordered("[1, 2, 3, 5, 8]");

    net_arch = Widths, "[64, 64]", Ordered("[[32, 32], [64, 64], [128, 128], [256, 256]]");
    activation_fn = ACTIVATIONS, "\"relu\"", Fixed;
    layer_norm = Flag, "false", Unordered("[false, true]");

    norm_obs = Flag, "true", Unordered("[true, false]");
    norm_reward = Flag, "true", Unordered("[true, false]");
    frame_stack = Integer(1, 64), "1", Ordered("[1, 2, 4, 8]");
    clock = Integer(0, MILLION), "0", Fixed;
    action_repeat = Integer(1, 1000), "1", Ordered("[1, 2, 4, 8]");

    reward = Formula, "\"\"", Fixed;
    curriculum = CURRICULA, "\"none\"", Unordered(r#"["none", "learnability", "replay"]"#);

    rnd_coef = Number(0.0, 1000.0), "0.0", Ordered("[0.0, 0.003, 0.03, 0.3]");
    noise_correlation = Number(0.0, 1.0), "0.0", Ordered("[0.0, 0.5, 0.8, 0.95]");

    max_grad_norm = Number(1e-6, 1e9), "10.0", Fixed;

    buffer_size = Integer(1, 1000 * MILLION), "100000", Ordered("[10000, 30000, 100000, 1000000]");
    learning_starts = Integer(0, 1000 * MILLION), "500", Fixed;
    train_freq = Integer(1, MILLION), "4", Ordered("[1, 2, 4, 8, 16]");
    train_freq_unit = UNITS, "\"step\"", Fixed;
    gradient_steps = Integer(-1, MILLION), "1", Fixed;
    tau = Number(0.0, 1.0), "1.0", Fixed;
    target_update_interval = Integer(1, 1000 * MILLION), "500", Ordered("[50, 125, 250, 500, 1000, 2500]");

    population = Integer(1, 256), "1", Fixed;
    frozen = EVOLVING, "[]", Fixed;

    head_start = HEAD_STARTS, "\"auto\"", Unordered(r#"["auto", "clone", "replay", "none"]"#);
    anchor_updates = Integer(0, 1000 * MILLION), "3000", Ordered("[0, 1000, 3000, 10000, 30000]");

    lagrange_rate = Number(0.0, 1.0), "0.05", Log(0.01, 0.3);
    limit_margin = Number(0.0, 10.0), "0.25", Ordered("[0.0, 0.25, 0.5, 1.0]");

    /// Picks the next action with the trained network and values it with the target (double Q-learning).
    double_q: live bool = Flag, "true", Fixed;
    exploration_initial_eps = Number(0.0, 1.0), "1.0", Fixed;
    exploration_final_eps = Number(0.0, 1.0), "0.05", Log(0.01, 0.2);
    exploration_fraction = Number(0.0, 1.0), "0.2", Linear(0.05, 0.5);
}

pub(super) fn needs_one_choice(spaces: &Spaces) -> Option<&'static str> {
    let actions = ActionMap::new(&spaces.action, true);
    (!actions.reals.is_empty() || actions.choices.len() != 1).then_some("a single discrete action")
}

fn cost(config: &Config, sizes: &Sizes) -> Cost {
    let network = Cost::of_network(&sizes.settings.actor_shape(sizes.inputs, sizes.outputs), sizes.settings.batch_size);
    let passes = if config.typed::<DqnSettings>().double_q { 5.0 } else { 4.0 };
    off_policy::cost(sizes, network.flops, Cost { flops: passes * network.flops, bytes: network.bytes })
}

fn fit_to_length(settings: &Settings, decisions: u64, n_envs: usize) -> Adjustments {
    let mut adjusted = off_policy::fit_to_length(settings, decisions, n_envs);
    adjusted.push(("target_update_interval", settings.target_update_interval.min((decisions / 30).max(20))));
    adjusted
}

#[derive(Clone)]
struct Dqn {
    own: DqnSettings,
    online: Trainable,
    target: Network,
    /// Whether each instance's last decision was random.
    exploring: Vec<bool>,
    next_actions: Vec<usize>,
    targets: Vec<f32>,
    scratch: Scratch,
}

impl Dqn {
    /// The chance of starting a run of random decisions that makes their share `epsilon` of all decisions.
    fn starting_chance(context: &Context) -> f32 {
        let correlation = context.settings.noise_correlation;
        let epsilon = context.epsilon();
        epsilon * (1.0 - correlation) / (1.0 - epsilon * correlation).max(1e-9)
    }

    fn compute_targets(&mut self, sample: &Sample, context: &Context) {
        let chooser = if self.own.double_q { &self.online.network } else { &self.target };
        let values = chooser.forward(&sample.next_inputs, &mut self.online.pass);
        for (column, action) in self.next_actions.iter_mut().enumerate() {
            let mask = if context.mask_len > 0 { sample.next_mask(column) } else { &[] };
            *action = greedy_choice(&context.actions.choices[0], |entry| values[(entry, column)], mask);
        }
        if self.own.double_q {
            self.target.forward(&sample.next_inputs, &mut self.online.pass);
        }
        let values = self.online.pass.output();
        for (column, target) in self.targets.iter_mut().enumerate() {
            *target = sample.rewards[column] + sample.discounts[column] * values[(self.next_actions[column], column)];
        }
    }
}

impl OffPolicyAlgorithm for Dqn {
    fn new(config: &Config, context: &mut Context) -> Self {
        let shape = context.settings.actor_shape(context.input_len(), context.actions.score_len());
        let size = context.settings.batch_size;
        let scratch = Scratch::new(&shape);
        let online = Trainable::new(shape, Init::Uniform, size, ADAM_EPSILON, &mut context.rng);
        let exploring = vec![false; context.settings.n_envs];
        Self {
            own: config.typed(),
            target: online.network.clone(),
            online,
            exploring,
            next_actions: vec![0; size],
            targets: vec![0.0; size],
            scratch,
        }
    }

    fn reconfigure(&mut self, config: &Config) {
        self.own = config.typed();
    }

    fn inherit(&mut self, parent: &Self) {
        self.online.network.inherit(&parent.online.network);
        self.target = self.online.network.clone();
    }

    fn explore(&mut self, situation: Situation, context: &mut Context, decision: &mut [f32]) {
        if self.exploring[situation.instance] && keeps_exploring(&situation, context, decision) {
            return;
        }
        let explores = context.rng.random::<f32>() < Self::starting_chance(context);
        self.exploring[situation.instance] = explores;
        if explores {
            context.actions.random_decision(situation.mask, &mut context.rng, decision);
        } else {
            let values = self.online.network.forward_one(situation.features, &mut self.scratch);
            decision[0] = greedy_choice(&context.actions.choices[0], |entry| values[entry], situation.mask) as f32;
        }
    }

    fn count_transition(&mut self, transitions: u64, context: &Context) {
        if transitions.is_multiple_of(context.settings.target_update_interval) {
            slice::blend(self.target.parameters_mut(), self.online.network.parameters(), context.settings.tau);
        }
    }

    fn update(&mut self, sample: &Sample, anchor: &mut Anchor, context: &mut Context) -> Result<(), LearnError> {
        self.compute_targets(sample, context);
        self.online.forward(&sample.inputs);
        let (values, gradient) = self.online.pass.output_and_gradient();
        let share = 1.0 / self.targets.len() as f32;
        gradient.fill(0.0);
        for (column, (&action, target)) in sample.decisions.row(0).iter().zip(&self.targets).enumerate() {
            let at = (action as usize, column);
            gradient[at] = (values[at] - target).clamp(-1.0, 1.0) * share;
        }
        anchor.pull_values(&sample.inputs, values, gradient, context);
        self.online.backward_into(&sample.inputs, 0, &mut context.perception);
        context.step_together(&mut self.online)
    }

    fn value(&mut self, features: &[f32], mask: &[bool], context: &Context) -> f32 {
        let values = self.online.network.forward_one(features, &mut self.scratch);
        values[greedy_choice(&context.actions.choices[0], |entry| values[entry], mask)]
    }

    fn actor(&self) -> (&Network, Head) {
        (&self.online.network, Head::Greedy)
    }

    fn actor_mut(&mut self) -> Option<&mut Network> {
        Some(&mut self.online.network)
    }

    /// Logits are far larger than the differences between values, which it would take long to unlearn.
    fn take_up_clone(&mut self) {
        let shape = self.online.network.shape();
        let last_layer = shape.parameter_count() - (shape.latent() + 1) * shape.outputs;
        for parameter in &mut self.online.network.parameters_mut()[last_layer..] {
            *parameter *= 0.05;
        }
        self.target = self.online.network.clone();
    }

    fn persist(&mut self, archive: &mut Archive) -> Result<(), LearnError> {
        archive.flags("exploring", &mut self.exploring)?;
        archive.array("target", self.target.parameters_mut())?;
        self.online.persist("online", archive)
    }
}
