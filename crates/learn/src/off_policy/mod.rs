//! What DQN, SAC and TD3 share: a replay buffer, a random warm-up, and rounds of updates.

mod critics;
mod dqn;
mod replay;
mod sac;
mod td3;

use rlsmith_nn::Network;
use rlsmith_policy::internal::Head;

pub(crate) use self::dqn::Dqn;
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
pub(crate) trait Rule: Send {
    fn explore(&mut self, situation: Situation, context: &mut Context, decision: &mut [f32]);

    /// Called for each new transition, with their count so far.
    fn count_transition(&mut self, _transitions: u64, _context: &Context) {}

    fn update(&mut self, sample: &Sample, context: &mut Context) -> Result<(), LearnError>;

    fn actor(&self) -> (&Network, Head);

    fn persist(&mut self, archive: &mut Archive) -> Result<(), LearnError>;
}

pub(crate) struct OffPolicy<R> {
    rule: R,
    replay: Replay,
    sample: Sample,
    curiosity: Option<Curiosity>,
    warm_up_noise: ColouredNoise,
    /// Transitions and episodes since the last round of updates.
    fresh: [u64; 2],
    counts_episodes: bool,
}

impl<R: Rule> OffPolicy<R> {
    pub fn new(rule: R, context: &mut Context) -> Self {
        let curiosity = Curiosity::new(context, context.settings.batch_size);
        let (replay, sample, warm_up_noise) = (Replay::new(context), Sample::new(context), ColouredNoise::new(context));
        Self {
            rule,
            replay,
            sample,
            curiosity,
            warm_up_noise,
            fresh: [0; 2],
            counts_episodes: context.settings.train_freq_unit == "episode",
        }
    }
}

impl<R: Rule> Agent for OffPolicy<R> {
    fn decide(&mut self, situation: Situation, context: &mut Context, decision: &mut [f32]) {
        let correlation = context.settings.noise_correlation;
        if self.replay.added() >= context.settings.learning_starts {
            self.rule.explore(situation, context, decision);
        } else if correlation > 0.0 && context.actions.choices.is_empty() {
            let draws = self.warm_up_noise.draw(&situation, correlation, &mut context.rng);
            // tanh(0.85 x) is close to the map from a unit normal to the uniform distribution on [-1, 1].
            decision.iter_mut().zip(draws).for_each(|(value, draw)| *value = (0.85 * draw).tanh());
        } else if !dqn::keeps_exploring(&situation, context, decision) {
            context.actions.random_decision(situation.mask, &mut context.rng, decision);
        }
    }

    fn observe(&mut self, transition: Transition, context: &mut Context) {
        self.replay.add(&transition);
        self.fresh = [self.fresh[0] + 1, self.fresh[1] + u64::from(transition.terminated || transition.truncated)];
        self.rule.count_transition(self.replay.added(), context);
    }

    fn learn(&mut self, _: &Collector, context: &mut Context) -> Result<(), LearnError> {
        let settings = &context.settings;
        if self.fresh[usize::from(self.counts_episodes)] < settings.train_freq * settings.n_envs as u64 {
            return Ok(());
        }
        let [fresh, _] = std::mem::take(&mut self.fresh);
        if self.replay.added() <= settings.learning_starts {
            return Ok(());
        }
        for _ in 0..u64::try_from(settings.gradient_steps).unwrap_or(fresh) {
            self.replay.draw(context, &mut self.sample);
            if let Some(curiosity) = &mut self.curiosity {
                let rewards = self.sample.rewards.iter_mut().zip(curiosity.visit(&self.sample.next_inputs));
                rewards.for_each(|(reward, bonus)| *reward += context.settings.rnd_coef * bonus);
            }
            self.rule.update(&self.sample, context)?;
        }
        Ok(())
    }

    fn abandon_episodes(&mut self, _: &Collector, _: &Context) {
        self.replay.abandon_episodes();
    }

    fn actor(&self) -> (&Network, Head) {
        self.rule.actor()
    }

    fn persist(&mut self, archive: &mut Archive) -> Result<(), LearnError> {
        archive.value("fresh", &mut self.fresh)?;
        self.warm_up_noise.persist("warm_up_noise", archive)?;
        self.curiosity.iter_mut().try_for_each(|curiosity| curiosity.persist(archive))?;
        self.replay.persist(archive)?;
        self.rule.persist(archive)
    }
}
