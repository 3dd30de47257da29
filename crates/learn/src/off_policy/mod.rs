//! What DQN, SAC and TD3 share: a replay buffer, a random warm-up, and rounds of updates.

mod critics;
mod distil;
mod dqn;
mod experts;
mod population;
mod replay;
mod sac;
mod td3;

use rlsmith_nn::Network;
use rlsmith_policy::internal::Head;

pub(crate) use self::dqn::Dqn;
pub(crate) use self::population::UPDATES_PER_TRANSITION;
use self::replay::{Replay, Sample};
pub(crate) use self::sac::Sac;
pub(crate) use self::td3::Td3;
use crate::LearnError;
use crate::archive::Archive;
use crate::collector::{Collector, Situation, Transition};
use crate::curiosity::Curiosity;
use crate::exploration::ColouredNoise;
use crate::learner::{Agent, Context};

/// An algorithm that learns from replayed transitions, whoever collected them.
pub(crate) trait Rule: Clone + Send {
    fn new(context: &mut Context) -> Self;

    /// Takes over the weights of a parent whose networks are no larger.
    fn inherit(&mut self, parent: &Self);

    fn explore(&mut self, situation: Situation, context: &mut Context, decision: &mut [f32]);

    /// Called for each new transition, with their count so far.
    fn count_transition(&mut self, _transitions: u64, _context: &Context) {}

    fn update(&mut self, sample: &Sample, context: &mut Context) -> Result<(), LearnError>;

    fn actor(&self) -> (&Network, Head);

    /// What a state is worth if the likeliest action is taken in it.
    fn value(&mut self, features: &[f32], mask: &[bool], context: &Context) -> f32;

    /// Called before each update.
    fn review(&mut self, _replay: &Replay, _context: &Context) {}

    /// What is deployed in place of the actor, if that differs.
    fn distilled(&self, _replay: &Replay, _context: &Context) -> Option<(Network, Head)> {
        None
    }

    fn persist(&mut self, archive: &mut Archive) -> Result<(), LearnError>;
}

/// The replay buffer, with what fills it at first and what draws lessons from it.
struct Experience {
    replay: Replay,
    sample: Sample,
    curiosity: Option<Curiosity>,
    warm_up_noise: ColouredNoise,
}

impl Experience {
    fn new(context: &mut Context) -> Self {
        let curiosity = Curiosity::new(context, context.settings.batch_size);
        Self {
            replay: Replay::new(context),
            sample: Sample::new(context),
            curiosity,
            warm_up_noise: ColouredNoise::new(context),
        }
    }

    /// Decides at random, and says so, while learning has not begun.
    #[inline]
    fn warms_up(&mut self, situation: &Situation, context: &mut Context, decision: &mut [f32]) -> bool {
        let correlation = context.settings.noise_correlation;
        if self.replay.added() >= context.settings.learning_starts {
            return false;
        } else if correlation > 0.0 && context.actions.choices.is_empty() {
            let draws = self.warm_up_noise.draw(situation, correlation, &mut context.rng);
            // tanh(0.85 x) is close to the map from a unit normal to the uniform distribution on [-1, 1].
            decision.iter_mut().zip(draws).for_each(|(value, draw)| *value = (0.85 * draw).tanh());
        } else if !dqn::keeps_exploring(situation, context, decision) {
            context.actions.random_decision(situation.mask, &mut context.rng, decision);
        }
        true
    }

    /// One update of `rule` on a fresh sample.
    fn teach(&mut self, rule: &mut impl Rule, context: &mut Context) -> Result<(), LearnError> {
        rule.review(&self.replay, context);
        self.replay.draw(context, &mut self.sample);
        if let Some(curiosity) = &mut self.curiosity {
            let rewards = self.sample.rewards.iter_mut().zip(curiosity.visit(&self.sample.next_inputs));
            rewards.for_each(|(reward, bonus)| *reward += context.settings.rnd_coef * bonus);
        }
        rule.update(&self.sample, context)
    }

    fn persist(&mut self, archive: &mut Archive) -> Result<(), LearnError> {
        self.warm_up_noise.persist("warm_up_noise", archive)?;
        self.curiosity.iter_mut().try_for_each(|curiosity| curiosity.persist(archive))?;
        self.replay.persist(archive)
    }
}

/// The agent for this rule: a single one, or a population.
pub(crate) fn agent<R: Rule + 'static>(config: &crate::Config, context: &mut Context) -> Box<dyn Agent> {
    if context.settings.population > 1 {
        return Box::new(population::Population::<R>::new(config, context));
    }
    let counts_episodes = context.settings.train_freq_unit == "episode";
    Box::new(Single { rule: R::new(context), experience: Experience::new(context), fresh: [0; 2], counts_episodes })
}

struct Single<R> {
    rule: R,
    experience: Experience,
    /// Transitions and episodes since the last round of updates.
    fresh: [u64; 2],
    counts_episodes: bool,
}

impl<R: Rule> Agent for Single<R> {
    fn decide(&mut self, situation: Situation, context: &mut Context, decision: &mut [f32]) {
        if !self.experience.warms_up(&situation, context, decision) {
            self.rule.explore(situation, context, decision);
        }
    }

    fn observe(&mut self, transition: Transition, context: &mut Context) {
        self.experience.replay.add(&transition);
        self.fresh = [self.fresh[0] + 1, self.fresh[1] + u64::from(transition.terminated || transition.truncated)];
        self.rule.count_transition(self.experience.replay.added(), context);
    }

    fn learn(&mut self, _: &Collector, context: &mut Context) -> Result<(), LearnError> {
        let settings = &context.settings;
        if self.fresh[usize::from(self.counts_episodes)] < settings.train_freq * settings.n_envs as u64 {
            return Ok(());
        }
        let [fresh, _] = std::mem::take(&mut self.fresh);
        if self.experience.replay.added() <= settings.learning_starts {
            return Ok(());
        }
        (0..u64::try_from(settings.gradient_steps).unwrap_or(fresh))
            .try_for_each(|_| self.experience.teach(&mut self.rule, context))
    }

    fn abandon_episodes(&mut self, _: &Collector, _: &Context) {
        self.experience.replay.abandon_episodes();
    }

    fn actor(&self) -> (&Network, Head) {
        self.rule.actor()
    }

    fn value(&mut self, features: &[f32], mask: &[bool], context: &Context) -> f32 {
        self.rule.value(features, mask, context)
    }

    fn distilled(&self, context: &Context) -> Option<(Network, Head)> {
        self.rule.distilled(&self.experience.replay, context)
    }

    fn persist(&mut self, archive: &mut Archive, _: &mut Context) -> Result<(), LearnError> {
        archive.value("fresh", &mut self.fresh)?;
        self.experience.persist(archive)?;
        self.rule.persist(archive)
    }
}
