//! What off-policy algorithms share: a replay buffer, a random warm-up, and rounds of updates.

mod anchor;
mod critics;
mod frames;
mod population;
mod replay;
mod world;

use rand::RngExt;
use rlsmith_env::Spaces;
use rlsmith_nn::Network;
use rlsmith_policy::internal::{ActionMap, Head};

pub(super) use self::anchor::Anchor;
pub(super) use self::critics::Critics;
pub(super) use self::frames::replayed_bytes;
use self::population::{Population, UPDATES_PER_TRANSITION};
pub(super) use self::replay::{Replay, Sample};
use self::world::World;
pub use self::world::can_model;
use super::{Adjustments, Agent, Built, Config, Cost, Sizes};
use crate::archive::Archive;
use crate::context::Context;
use crate::curiosity::Curiosity;
use crate::error::LearnError;
use crate::exploration::ColouredNoise;
use crate::predictor;
use crate::settings::Settings;
use crate::transition::{InstanceState, Situation, Transition};

/// An algorithm that learns from replayed transitions, whoever collected them.
pub(super) trait OffPolicyAlgorithm: Clone + Send + 'static {
    /// The setting that a population mutates besides `learning_rate` and `net_arch`.
    const MUTATED_SETTING: &str = "tau";

    fn new(config: &Config, context: &mut Context) -> Self;

    /// Takes up the values of its own settings from a configuration that differs only in live ones.
    fn reconfigure(&mut self, config: &Config);

    /// Takes over the weights of a parent whose networks are no larger.
    fn inherit(&mut self, parent: &Self);

    fn explore(&mut self, situation: Situation, context: &mut Context, decision: &mut [f32]);

    /// Called for each new transition, with their count so far.
    fn count_transition(&mut self, _transitions: u64, _context: &Context) {}

    fn update(&mut self, sample: &Sample, anchor: &mut Anchor, context: &mut Context) -> Result<(), LearnError>;

    fn actor(&self) -> (&Network, Head);

    /// `None` if it cannot be taught by imitation.
    fn actor_mut(&mut self) -> Option<&mut Network>;

    /// The actor has just been taught.
    fn take_up_clone(&mut self) {}

    /// What a state is worth if the likeliest action is taken in it.
    fn value(&mut self, features: &[f32], mask: &[bool], context: &Context) -> f32;

    /// Called before each update.
    fn before_update(&mut self, _replay: &Replay, _context: &Context) {}

    /// What is deployed in place of the actor, if that differs.
    fn distilled(&self, _replay: &Replay, _context: &Context) -> Option<(Network, Head)> {
        None
    }

    fn persist(&mut self, archive: &mut Archive) -> Result<(), LearnError>;
}

/// The agent for this algorithm: a single one, or a population.
pub(super) fn build<A: OffPolicyAlgorithm>(config: &Config, context: &mut Context) -> Built {
    let world = World::new(context)?;
    if context.settings.population > 1 {
        return Ok(Box::new(Population::<A>::new(config, context)));
    }
    Ok(Box::new(Single {
        algorithm: A::new(config, context),
        experience: Experience { world, ..Experience::new(context) },
        fresh: [0; 2],
        counts_episodes: context.settings.train_freq_unit == "episode",
    }))
}

/// For actors whose outputs go through tanh.
pub(super) fn needs_bounded_reals(spaces: &Spaces) -> Option<&'static str> {
    let actions = ActionMap::new(&spaces.action, true);
    if !actions.choices.is_empty() {
        Some("continuous actions")
    } else if actions.reals.iter().any(|real| !real.spans_bounds) {
        Some("actions with finite bounds")
    } else {
        None
    }
}

/// `decision_flops` are those of acting once, and `update` is the cost of learning from one replayed sample.
pub(super) fn cost(sizes: &Sizes, decision_flops: f64, update: Cost) -> Cost {
    let settings = &sizes.settings;
    let updates = if settings.population > 1 {
        UPDATES_PER_TRANSITION * settings.population as f64
    } else if settings.gradient_steps < 0 {
        1.0
    } else {
        settings.gradient_steps as f64 / (settings.train_freq as f64 * settings.n_envs as f64)
    };
    // A population holds two generations at once, whose networks grow.
    let copies = if settings.population > 1 { 8.0 * settings.population as f64 } else { 1.0 };
    let kept = sizes.decisions.saturating_mul(1 + settings.hindsight as u64).min(settings.buffer_size as u64) as f64;
    let member = Cost::of_network(&predictor::shape(sizes.inputs, sizes.reals), settings.batch_size).flops;
    let imagined_steps = settings.model_steps as f64 / 2.0 + settings.n_steps as f64;
    let imagining =
        if settings.model_steps > 0 { 3.0 * member + imagined_steps * (member + decision_flops) } else { 0.0 };
    let learning = update.flops + imagining + 4.0 * sizes.extractor.flops + sizes.curiosity_flops();
    Cost {
        flops: decision_flops + sizes.extractor.flops + updates * settings.batch_size as f64 * learning,
        bytes: copies * update.bytes + kept * (sizes.replayed_bytes + sizes.extra_bytes),
    }
}

/// Shortens the warm-up, and keeps the updates for each transition as they were when there are more instances.
pub(super) fn fit_to_length(settings: &Settings, decisions: u64, n_envs: usize) -> Adjustments {
    let mut adjusted = vec![("learning_starts", settings.learning_starts.min(decisions / 10))];
    if n_envs > settings.n_envs && settings.gradient_steps > 0 {
        adjusted.push(("gradient_steps", settings.gradient_steps as u64 * (n_envs / settings.n_envs) as u64));
    }
    adjusted
}

/// Whether to take the last random decision again. Runs of one action reach states that dithering does not
/// (Dabney, Ostrovski and Barreto, 2021).
pub(super) fn keeps_exploring(situation: &Situation, context: &mut Context, decision: &[f32]) -> bool {
    let chance = context.settings.noise_correlation;
    chance > 0.0
        && !situation.starts_episode
        && context.actions.allows(decision, situation.mask)
        && context.rng.random::<f32>() < chance
}

/// The replay buffer, with the random warm-up that fills it and the batch that is sampled from it.
struct Experience {
    replay: Replay,
    sample: Sample,
    curiosity: Option<Curiosity>,
    world: Option<World>,
    warm_up_noise: ColouredNoise,
    anchor: Anchor,
    /// Whether it has had a head start, which takes the warm-up's place.
    is_primed: bool,
}

impl Experience {
    fn new(context: &mut Context) -> Self {
        let curiosity = Curiosity::new(context, context.settings.batch_size);
        Self {
            replay: Replay::new(context),
            sample: Sample::new(context),
            curiosity,
            world: None,
            warm_up_noise: ColouredNoise::new(context),
            anchor: Anchor::default(),
            is_primed: false,
        }
    }

    /// Decides at random, and says so, while learning has not begun.
    #[inline]
    fn warms_up(&mut self, situation: &Situation, context: &mut Context, decision: &mut [f32]) -> bool {
        let correlation = context.settings.noise_correlation;
        if self.is_primed || self.replay.added() >= context.settings.learning_starts {
            return false;
        } else if correlation > 0.0 && context.actions.choices.is_empty() {
            let draws = self.warm_up_noise.draw(situation, correlation, &mut context.rng);
            // tanh(0.85 x) is close to the map from a unit normal to the uniform distribution on [-1, 1].
            for (value, draw) in decision.iter_mut().zip(draws) {
                *value = (0.85 * draw).tanh();
            }
        } else if !keeps_exploring(situation, context, decision) {
            context.actions.random_decision(situation.mask, &mut context.rng, decision);
        }
        true
    }

    /// One update of `algorithm` on a fresh sample.
    fn train(&mut self, algorithm: &mut impl OffPolicyAlgorithm, context: &mut Context) -> Result<(), LearnError> {
        algorithm.before_update(&self.replay, context);
        self.replay.draw(context.settings.n_steps, context, &mut self.sample);
        if let Some(world) = &mut self.world {
            world.imagine(algorithm.actor().0, &self.replay, context, &mut self.sample);
        }
        if let Some(curiosity) = &mut self.curiosity {
            let bonuses = curiosity.visit(&self.sample.next_inputs);
            for (reward, bonus) in self.sample.rewards.iter_mut().zip(bonuses) {
                *reward += context.settings.rnd_coef * bonus;
            }
        }
        algorithm.update(&self.sample, &mut self.anchor, context)
    }

    fn persist(&mut self, archive: &mut Archive) -> Result<(), LearnError> {
        self.warm_up_noise.persist("warm_up_noise", archive)?;
        if let Some(curiosity) = &mut self.curiosity {
            curiosity.persist(archive)?;
        }
        self.world.iter_mut().try_for_each(|world| world.persist(archive))?;
        self.replay.persist(archive)
    }
}

struct Single<A> {
    algorithm: A,
    experience: Experience,
    /// Transitions and episodes since the last round of updates.
    fresh: [u64; 2],
    counts_episodes: bool,
}

impl<A: OffPolicyAlgorithm> Agent for Single<A> {
    fn decide(&mut self, situation: Situation, context: &mut Context, decision: &mut [f32]) {
        if !self.experience.warms_up(&situation, context, decision) {
            self.algorithm.explore(situation, context, decision);
        }
    }

    fn observe(&mut self, transition: Transition, context: &mut Context) {
        self.experience.replay.add(&transition);
        self.fresh[0] += 1;
        self.fresh[1] += u64::from(transition.terminated || transition.truncated);
        self.algorithm.count_transition(self.experience.replay.added(), context);
    }

    fn learn(&mut self, _: &[InstanceState], context: &mut Context) -> Result<(), LearnError> {
        let settings = &context.settings;
        if self.fresh[usize::from(self.counts_episodes)] < settings.train_freq * settings.n_envs as u64 {
            return Ok(());
        }
        let [fresh, _] = std::mem::take(&mut self.fresh);
        let starts = if self.experience.is_primed { 0 } else { settings.learning_starts };
        if self.experience.replay.added() <= starts {
            return Ok(());
        }
        for _ in 0..u64::try_from(settings.gradient_steps).unwrap_or(fresh) {
            self.experience.train(&mut self.algorithm, context)?;
        }
        Ok(())
    }

    fn abandon_episodes(&mut self, _: &[InstanceState], _: &mut Context) {
        self.experience.replay.abandon_episodes();
    }

    fn actor(&self) -> (&Network, Head) {
        self.algorithm.actor()
    }

    fn actor_mut(&mut self) -> Option<&mut Network> {
        self.algorithm.actor_mut()
    }

    fn remember(&mut self, transition: Transition) {
        self.experience.replay.add(&transition);
    }

    fn imagine(&mut self, transition: Transition) {
        self.experience.replay.add_imagined(&transition);
    }

    fn end_head_start(&mut self, is_clone: bool, context: &mut Context) {
        self.experience.is_primed = is_clone || self.experience.replay.added() > 0;
        if is_clone {
            self.algorithm.take_up_clone();
            self.experience.anchor = Anchor::at(self.algorithm.actor().0, context);
        }
    }

    fn value(&mut self, features: &[f32], mask: &[bool], context: &Context) -> f32 {
        self.algorithm.value(features, mask, context)
    }

    fn distilled(&self, context: &Context) -> Option<(Network, Head)> {
        self.algorithm.distilled(&self.experience.replay, context)
    }

    fn persist(&mut self, archive: &mut Archive, context: &mut Context) -> Result<(), LearnError> {
        archive.value("fresh", &mut self.fresh)?;
        archive.value_if_any("is_primed", &mut self.experience.is_primed)?;
        self.experience.anchor.persist(self.algorithm.actor().0, context, archive)?;
        self.experience.persist(archive)?;
        self.algorithm.persist(archive)
    }
}
