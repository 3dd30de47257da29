//! Twin delayed deep deterministic policy gradient (Fujimoto et al., 2018).

use rand::RngExt;
use rand_distr::StandardNormal;
use rlsmith_nn::{Init, Matrix, Network, Scratch, slice};
use rlsmith_policy::internal::Head;

use super::off_policy::{self, Anchor, Critics, OffPolicyAlgorithm, Sample};
use super::{Config, Cost, Definition, Sizes};
use crate::archive::Archive;
use crate::context::Context;
use crate::error::LearnError;
use crate::exploration::ColouredNoise;
use crate::settings::{groups, settings};
use crate::trainable::{ADAM_EPSILON, Trainable};
use crate::transition::Situation;

pub(super) static DEFINITION: Definition = Definition {
    name: "td3",
    settings: SETTINGS,
    groups: &[groups::NETWORKS, groups::GOALS, groups::MODELS, groups::AGENTS],
    has_replay: true,
    is_optional: false,
    unmet_need: off_policy::needs_bounded_reals,
    cost,
    fit_to_length: off_policy::fit_to_length,
    build: off_policy::build::<Td3>,
};

settings! {
    struct Td3Settings;

    learning_rate = Scheduled(1.0), "0.001", Log(1e-4, 5e-3);
    gamma = Number(0.0, 1.0), "0.99", NearOne(0.9, 0.9999);
    batch_size = Integer(1, MILLION), "128", Ordered("[64, 128, 256]");
    n_envs = Integer(1, 65_536), "1", Fixed;
    n_steps = Integer(1, 20), "1", Ordered("[1, 2, 3, 5]");

    net_arch = Widths, "[64, 64]", Ordered("[[32, 32], [64, 64], [128, 128], [256, 256]]");
    critic_net_arch = Optional(&Widths), "null", Fixed;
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
    noise_correlation = Number(0.0, 1.0), "0.0", Ordered("[0.0, 0.5, 0.8, 0.95]"), if has_reals;

    buffer_size = Integer(1, 1000 * MILLION), "1000000", Fixed;
    learning_starts = Integer(0, 1000 * MILLION), "500", Fixed;
    train_freq = Integer(1, MILLION), "1", Ordered("[1, 2, 4, 8]");
    train_freq_unit = UNITS, "\"step\"", Fixed;
    gradient_steps = Integer(-1, MILLION), "1", Fixed;
    tau = Number(0.0, 1.0), "0.01", Log(0.003, 0.05);

    population = Integer(1, 256), "1", Fixed;
    frozen = EVOLVING, "[]", Fixed;

    head_start = HEAD_STARTS, "\"auto\"", Unordered(r#"["auto", "clone", "replay", "none"]"#);
    anchor_updates = Integer(0, 1000 * MILLION), "3000", Ordered("[0, 1000, 3000, 10000, 30000]");

    lagrange_rate = Number(0.0, 1.0), "0.05", Log(0.01, 0.3);
    limit_margin = Number(0.0, 10.0), "0.25", Ordered("[0.0, 0.25, 0.5, 1.0]");

    /// The deviation of the noise added to actions, which run from -1 to 1.
    noise_std: live f32 = Number(0.0, 10.0), "0.2", Log(0.05, 0.6);
    /// Critic updates for each update of the actor and the targets.
    policy_delay: live u64 = Integer(1, 1000), "2", Fixed;
    /// The deviation of the noise that smooths target actions.
    target_policy_noise: live f32 = Number(0.0, 10.0), "0.2", Fixed;
    /// The limit on that noise.
    target_noise_clip: live f32 = Number(0.0, 10.0), "0.5", Fixed;
}

fn cost(config: &Config, sizes: &Sizes) -> Cost {
    let settings = &sizes.settings;
    let actor = Cost::of_network(&settings.actor_shape(sizes.inputs, sizes.outputs), settings.batch_size);
    let critic = Cost::of_network(&settings.critic_shape(sizes.inputs + sizes.reals), settings.batch_size);
    let delay = config.typed::<Td3Settings>().policy_delay as f64;
    let flops = actor.flops + 8.0 * critic.flops + (3.0 * actor.flops + 2.0 * critic.flops) / delay;
    off_policy::cost(sizes, actor.flops, Cost { flops, bytes: actor.bytes + 2.0 * critic.bytes })
}

#[derive(Clone)]
struct Td3 {
    own: Td3Settings,
    actor: Trainable,
    target: Network,
    critics: Critics,
    noise: ColouredNoise,
    updates: u64,
    actions: Matrix,
    scratch: Scratch,
}

fn squash(outputs: &Matrix, actions: &mut Matrix) {
    actions.copy_rows(0, outputs);
    for row in 0..actions.rows() {
        slice::tanh(actions.row_mut(row));
    }
}

impl Td3 {
    fn update_critics(&mut self, sample: &Sample, context: &mut Context) -> Result<(), LearnError> {
        squash(self.target.forward(&sample.next_inputs, &mut self.actor.pass), &mut self.actions);
        let deviation = self.own.target_policy_noise;
        let limit = self.own.target_noise_clip;
        for row in 0..self.actions.rows() {
            for action in self.actions.row_mut(row) {
                let smoothing = (deviation * context.rng.sample::<f32, _>(StandardNormal)).clamp(-limit, limit);
                *action = (*action + smoothing).clamp(-1.0, 1.0);
            }
        }
        self.critics.fit(sample, &self.actions, |_| 0.0, context)
    }

    fn update_actor(&mut self, sample: &Sample, anchor: &mut Anchor, context: &Context) {
        squash(self.actor.forward(&sample.inputs), &mut self.actions);
        let on_actions = self.critics.action_gradient(&sample.inputs, &self.actions, false);
        anchor.pull_actions(&sample.inputs, &self.actions, on_actions, context);
        let (_, gradient) = self.actor.pass.output_and_gradient();
        for row in 0..gradient.rows() {
            let terms = on_actions.row(row).iter().zip(self.actions.row(row));
            for (to, (from, action)) in gradient.row_mut(row).iter_mut().zip(terms) {
                *to = from * (1.0 - action * action);
            }
        }
        self.actor.backward(&sample.inputs, None);
        self.actor.step(context.learning_rate(), 1.0);
    }
}

impl OffPolicyAlgorithm for Td3 {
    const MUTATED_SETTING: &str = "noise_std";

    fn new(config: &Config, context: &mut Context) -> Self {
        let reals = context.actions.reals.len();
        let size = context.settings.batch_size;
        let shape = context.settings.actor_shape(context.input_len(), reals);
        let scratch = Scratch::new(&shape);
        let actor = Trainable::new(shape, Init::Uniform, size, ADAM_EPSILON, &mut context.rng);
        Self {
            own: config.typed(),
            target: actor.network.clone(),
            actor,
            critics: Critics::new(context),
            noise: ColouredNoise::new(context),
            updates: 0,
            actions: Matrix::zeros(reals, size),
            scratch,
        }
    }

    fn reconfigure(&mut self, config: &Config) {
        self.own = config.typed();
    }

    fn inherit(&mut self, parent: &Self) {
        self.actor.network.inherit(&parent.actor.network);
        self.target = self.actor.network.clone();
        self.critics.inherit(&parent.critics);
    }

    fn explore(&mut self, situation: Situation, context: &mut Context, decision: &mut [f32]) {
        let outputs = self.actor.network.forward_one(situation.features, &mut self.scratch);
        let draws = self.noise.draw(&situation, context.settings.noise_correlation, &mut context.rng);
        for ((value, output), draw) in decision.iter_mut().zip(outputs).zip(draws) {
            *value = (output.tanh() + self.own.noise_std * draw).clamp(-1.0, 1.0);
        }
    }

    fn update(&mut self, sample: &Sample, anchor: &mut Anchor, context: &mut Context) -> Result<(), LearnError> {
        self.update_critics(sample, context)?;
        self.updates += 1;
        if self.updates.is_multiple_of(self.own.policy_delay) {
            self.update_actor(sample, anchor, context);
            self.critics.update_targets(context.settings.tau);
            slice::blend(self.target.parameters_mut(), self.actor.network.parameters(), context.settings.tau);
        }
        Ok(())
    }

    fn value(&mut self, features: &[f32], _: &[bool], _: &Context) -> f32 {
        self.critics.value_one(features, self.actor.network.forward_one(features, &mut self.scratch))
    }

    fn actor(&self) -> (&Network, Head) {
        (&self.actor.network, Head::SquashedGreedy)
    }

    fn actor_mut(&mut self) -> Option<&mut Network> {
        Some(&mut self.actor.network)
    }

    fn take_up_clone(&mut self) {
        self.target = self.actor.network.clone();
    }

    fn persist(&mut self, archive: &mut Archive) -> Result<(), LearnError> {
        archive.value("updates", &mut self.updates)?;
        archive.array("actor.target", self.target.parameters_mut())?;
        self.actor.persist("actor", archive)?;
        self.noise.persist("noise", archive)?;
        self.critics.persist(archive)
    }
}
