//! Soft actor-critic (Haarnoja et al., 2018), with the entropy weight tuned towards a target.
//!
//! Departure with `use_sde`: updates draw each sample's noise separately, which has the same expectation as one draw
//! for the batch and less variance; and the mean is not clipped.

mod distil;
mod draws;
mod experts;
pub(super) mod tqc;

use rlsmith_nn::{Init, Matrix, Network, Rng, Scratch, Shape};
use rlsmith_policy::internal::{Head, LOG_STD_RANGE, MAX_TREE_DEPTH};

use self::distil::{Student, UPDATES_BETWEEN_DISTILLATIONS, distil};
use self::draws::Draws;
use self::experts::Mixture;
use super::off_policy::{self, Anchor, Critics, OffPolicyAlgorithm, Replay, Sample};
use super::{Built, Config, Cost, Definition, Sizes};
use crate::archive::Archive;
use crate::context::Context;
use crate::error::LearnError;
use crate::exploration::{ColouredNoise, StateDependentNoise};
use crate::settings::{groups, settings};
use crate::trainable::{ADAM_EPSILON, Optimiser, Trainable};
use crate::transition::Situation;

/// One linear layer needs far larger weights than a deep network does, and so larger steps to reach them.
const EXPERTS_RATE_FACTOR: f32 = 5.0;

pub(super) static DEFINITION: Definition = Definition {
    name: "sac",
    settings: SETTINGS,
    groups: &[groups::NETWORKS, groups::GOALS, groups::MODELS, groups::AGENTS],
    has_replay: true,
    is_optional: false,
    unmet_need: off_policy::needs_bounded_reals,
    cost: |_, sizes| cost_with(sizes, 1, 0.0),
    fit_to_length: off_policy::fit_to_length,
    build,
};

settings! {
    struct SacSettings;

    learning_rate = Scheduled(1.0), "0.001", Log(1e-4, 5e-3);
    gamma = Number(0.0, 1.0), "0.99", NearOne(0.9, 0.9999);
    batch_size = Integer(1, MILLION), "128", Ordered("[64, 128, 256]");
    n_envs = Integer(1, 65_536), "1", Fixed;
    n_steps = Integer(1, 20), "1", Ordered("[1, 2, 3, 5]");

    net_arch = Widths, "[64, 64]", Ordered("[[32, 32], [64, 64], [128, 128], [256, 256]]");
    critic_net_arch = Optional(&Widths), "null", Fixed;
    activation_fn = ACTIVATIONS, "\"relu\"", Fixed;
    layer_norm = Flag, "false", Unordered("[false, true]");

    /// With `experts`, the policy is a few linear rules and a small tree that picks among them (SMOSE). `net_arch` is
    /// then the critics' alone.
    policy: built String = Word(&["network", "experts"]), "\"network\"", Fixed;
    /// How many linear rules `policy=experts` has.
    n_experts: built usize = Integer(1, 64), "6", Fixed;
    /// The most questions that its tree asks before it picks a rule.
    tree_depth: live usize = Integer(0, MAX_TREE_DEPTH as i64), "4", Fixed;

    norm_obs = Flag, "true", Unordered("[true, false]");
    norm_reward = Flag, "true", Unordered("[true, false]");
    frame_stack = Integer(1, 64), "1", Ordered("[1, 2, 4, 8]");
    clock = Integer(0, MILLION), "0", Fixed;
    action_repeat = Integer(1, 1000), "1", Ordered("[1, 2, 4, 8]");

    reward = Formula, "\"\"", Fixed;
    curriculum = CURRICULA, "\"none\"", Unordered(r#"["none", "learnability", "replay"]"#);

    rnd_coef = Number(0.0, 1000.0), "0.0", Ordered("[0.0, 0.003, 0.03, 0.3]");
    noise_correlation = Number(0.0, 1.0), "0.0", Ordered("[0.0, 0.5, 0.8, 0.95]"), if has_reals;
    use_sde = Flag, "false", Fixed, if has_reals;
    sde_sample_freq = Integer(-1, MILLION), "8", Fixed, if has_reals;
    log_std_init = Number(-20.0, 2.0), "-3.0", Fixed, if has_reals;
    ent_coef = Tunable, "\"auto_0.1\"", Ordered(r#"["auto_0.003", "auto_0.02", "auto_0.1", "auto"]"#);
    target_entropy = Optional(&Number(-1e6, 1e6)), "null", Fixed;

    buffer_size = Integer(1, 1000 * MILLION), "1000000", Fixed;
    learning_starts = Integer(0, 1000 * MILLION), "500", Fixed;
    train_freq = Integer(1, MILLION), "1", Ordered("[1, 2, 4, 8]");
    train_freq_unit = UNITS, "\"step\"", Fixed;
    gradient_steps = Integer(-1, MILLION), "1", Fixed;
    tau = Number(0.0, 1.0), "0.01", Log(0.003, 0.05);
    target_update_interval = Integer(1, 1000 * MILLION), "1", Fixed;

    population = Integer(1, 256), "1", Fixed;
    frozen = EVOLVING, "[]", Fixed;

    head_start = HEAD_STARTS, "\"auto\"", Unordered(r#"["auto", "clone", "replay", "none"]"#);
    anchor_updates = Integer(0, 1000 * MILLION), "3000", Ordered("[0, 1000, 3000, 10000, 30000]");

    lagrange_rate = Number(0.0, 1.0), "0.05", Log(0.01, 0.3);
    limit_margin = Number(0.0, 10.0), "0.25", Ordered("[0.0, 0.25, 0.5, 1.0]");
}

impl SacSettings {
    fn has_experts(&self) -> bool {
        self.policy == "experts"
    }
}

fn cost_with(sizes: &Sizes, outputs: usize, loss_flops: f64) -> Cost {
    let settings = &sizes.settings;
    let actor = Cost::of_network(&settings.actor_shape(sizes.inputs, 2 * sizes.reals), settings.batch_size);
    let critic =
        Cost::of_network(&Shape { outputs, ..settings.critic_shape(sizes.inputs + sizes.reals) }, settings.batch_size);
    let update =
        Cost { flops: 4.0 * actor.flops + 12.0 * critic.flops + loss_flops, bytes: actor.bytes + 2.0 * critic.bytes };
    off_policy::cost(sizes, actor.flops, update)
}

fn build(config: &Config, context: &mut Context) -> Built {
    let settings = &context.settings;
    if config.typed::<SacSettings>().has_experts()
        && (settings.use_sde || settings.population > 1 || settings.model_steps > 0)
    {
        let problem = "policy=experts cannot go with use_sde or a population or a learned model; leave one out";
        return Err(LearnError::Input(problem.into()));
    }
    let is_seen_whole = context.perception.is_none() && context.normaliser.encoder.view().is_none();
    if config.typed::<SacSettings>().has_experts() && !(is_seen_whole && context.spaces.agents.is_none()) {
        return Err(LearnError::Input(
            "policy=experts writes rules on one agent's whole observation; use flat encoders, and shrink or leave out nothing"
                .into(),
        ));
    }
    off_policy::build::<Sac>(config, context)
}

#[derive(Clone)]
struct Sac {
    own: SacSettings,
    actor: Trainable,
    mixture: Option<Mixture>,
    student: Option<Student>,
    critics: Critics,
    log_alpha: [f32; 1],
    alpha_optimiser: Optimiser,
    coloured: ColouredNoise,
    state_dependent: Option<StateDependentNoise>,
    updates: u64,
    draws: Draws,
    scratch: Scratch,
}

impl Sac {
    fn draw_actions(&mut self, inputs: &Matrix, trains_actor: bool, rng: &mut Rng) {
        self.actor.forward(inputs);
        let mut outputs = self.actor.pass.output();
        let log_std = &mut self.draws.log_std;
        if let Some(mixture) = &mut self.mixture {
            mixture.forward(outputs, trains_actor.then_some(rng));
            outputs = &mixture.mixed;
        }
        match &mut self.state_dependent {
            Some(noise) => noise.forward(self.actor.pass.latent(inputs), log_std),
            None => {
                let reals = log_std.rows();
                for row in 0..reals {
                    for (to, from) in log_std.row_mut(row).iter_mut().zip(outputs.row(reals + row)) {
                        *to = from.clamp(LOG_STD_RANGE.0, LOG_STD_RANGE.1);
                    }
                }
            }
        }
        self.draws.draw(outputs, rng);
    }

    fn update_critics(&mut self, sample: &Sample, alpha: f32, context: &mut Context) -> Result<(), LearnError> {
        self.draw_actions(&sample.next_inputs, false, &mut context.rng);
        let Draws { actions, log_probabilities, .. } = &self.draws;
        let log_probabilities = &log_probabilities[..actions.columns()];
        self.critics.fit(sample, actions, |column| alpha * log_probabilities[column], context)
    }

    /// Descends mean(alpha * log_probability - value).
    fn update_actor(&mut self, sample: &Sample, alpha: f32, anchor: &mut Anchor, context: &mut Context) {
        self.draw_actions(&sample.inputs, true, &mut context.rng);
        let on_actions = self.critics.action_gradient(&sample.inputs, &self.draws.actions, true);
        anchor.pull_actions(&sample.inputs, &self.draws.actions, on_actions, context);
        let (outputs, gradient) = match &mut self.mixture {
            Some(mixture) => (&mixture.mixed, &mut mixture.mixed_gradient),
            None => self.actor.pass.output_and_gradient(),
        };
        self.draws.backward(on_actions, alpha / context.settings.batch_size as f32, gradient);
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
            if let Some(mixture) = &self.mixture {
                mixture.backward(self.actor.pass.output_and_gradient().1);
            }
            self.actor.backward(&sample.inputs, None);
        }
        self.actor.step(context.learning_rate() * if self.mixture.is_some() { EXPERTS_RATE_FACTOR } else { 1.0 }, 1.0);
    }

    fn update_alpha(&mut self, context: &Context) {
        let target = context.settings.target_entropy.unwrap_or(-(context.actions.reals.len() as f32));
        let entropy = -self.draws.log_probabilities.iter().sum::<f32>() / context.settings.batch_size as f32;
        self.alpha_optimiser.gradient[0] = entropy - target;
        self.alpha_optimiser.step(&mut self.log_alpha, context.learning_rate(), 1.0);
    }
}

impl OffPolicyAlgorithm for Sac {
    fn new(config: &Config, context: &mut Context) -> Self {
        let own: SacSettings = config.typed();
        let settings = &context.settings;
        let reals = context.actions.reals.len();
        let size = context.settings.batch_size;
        let mixture = own.has_experts().then(|| Mixture::new(own.n_experts, reals, size));
        let shape = match &mixture {
            Some(mixture) => mixture.shape(context.input_len()),
            None => settings.actor_shape(context.input_len(), if settings.use_sde { reals } else { 2 * reals }),
        };
        let mut sac = Self {
            own,
            mixture,
            student: None,
            log_alpha: [settings.ent_coef.start.max(1e-9).ln()],
            alpha_optimiser: Optimiser::new(1, ADAM_EPSILON),
            coloured: ColouredNoise::new(context),
            state_dependent: StateDependentNoise::new(context, shape.latent(), size, ADAM_EPSILON),
            updates: 0,
            draws: Draws::new(reals, size),
            scratch: Scratch::new(&shape),
            actor: Trainable::new(shape, Init::Uniform, size, ADAM_EPSILON, &mut context.rng),
            critics: tqc::critics(config, context),
        };
        sac.student = sac.mixture.as_ref().and_then(|mixture| Student::new(mixture, &sac.actor.network, context));
        sac
    }

    fn reconfigure(&mut self, config: &Config) {
        self.own = config.typed();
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
            let means =
                self.student.as_mut().and_then(|student| student.means(&situation, draws.len())).unwrap_or(outputs);
            for (action, value) in decision.iter_mut().enumerate() {
                let log_std = outputs[draws.len() + action].clamp(LOG_STD_RANGE.0, LOG_STD_RANGE.1);
                *value = (means[action] + log_std.exp() * draws[action]).tanh();
            }
        }
    }

    fn update(&mut self, sample: &Sample, anchor: &mut Anchor, context: &mut Context) -> Result<(), LearnError> {
        let entropy = context.settings.ent_coef;
        let alpha = if entropy.tuned { self.log_alpha[0].exp() } else { entropy.start };
        self.update_critics(sample, alpha, context)?;
        self.update_actor(sample, alpha, anchor, context);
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

    fn actor_mut(&mut self) -> Option<&mut Network> {
        self.mixture.is_none().then_some(&mut self.actor.network)
    }

    fn before_update(&mut self, replay: &Replay, context: &Context) {
        if let (Some(mixture), Some(student)) = (&self.mixture, &mut self.student)
            && self.updates.is_multiple_of(UPDATES_BETWEEN_DISTILLATIONS)
            && let Some(rules) =
                distil(mixture, &self.actor.network, &self.critics, replay, self.own.tree_depth, context)
        {
            student.replace(rules);
        }
    }

    fn distilled(&self, replay: &Replay, context: &Context) -> Option<(Network, Head)> {
        let (laws, tree) =
            distil(self.mixture.as_ref()?, &self.actor.network, &self.critics, replay, self.own.tree_depth, context)?;
        Some((laws, Head::Rules { tree }))
    }

    fn persist(&mut self, archive: &mut Archive) -> Result<(), LearnError> {
        archive.value("updates", &mut self.updates)?;
        self.actor.persist("actor", archive)?;
        self.alpha_optimiser.persist("log_alpha", &mut self.log_alpha, archive)?;
        self.coloured.persist("noise", archive)?;
        if let Some(noise) = &mut self.state_dependent {
            noise.persist(archive)?;
        }
        if let Some(student) = &mut self.student {
            student.persist(archive)?;
        }
        self.critics.persist(archive)
    }
}
