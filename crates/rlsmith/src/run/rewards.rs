//! The driver's part in reward design: it records random play for the critic, and gives new trials their formulas.

use rlsmith_base::{Error, Role, Seeds, mix};
use rlsmith_search::{Origin, Point};

use super::driver::Driver;
use crate::design::{Critic, Design, Designer, Desk};
use crate::request::{Goal, Strategy};
use crate::trial::{Composition, Trial};
use crate::work::{Job, Output, Tracing};

const RECORDED_EPISODES: usize = 30;
const RECORDED_STEPS: f64 = 3000.0;
/// The most of a limit that the recording takes, beyond one episode.
const RECORDING_SHARE: f64 = 0.01;

impl Driver<'_> {
    /// Refuses a formula that cannot work, or a language model that does not answer, before any training.
    pub fn prepare_rewards(&mut self) -> Result<(), Error> {
        let request = self.plan.request.clone();
        let Goal::Fit(search) = &request.goal else { return Ok(()) };
        let given = self.candidates.given_formula().filter(|_| self.trials.is_empty());
        let is_over = !self.trials.is_empty() && self.end_secs().is_some_and(|end| end <= self.clock.secs());
        if is_over || (search.design.is_none() && given.is_none()) {
            return Ok(());
        }
        let checkup = &self.plan.checkup;
        let steps =
            self.plan.episodes_in(RECORDING_SHARE, (1.0, checkup.step_secs * self.plan.workers as f64), 300_000);
        let tracing = Tracing {
            seeds: Seeds::new(Role::Training, mix(request.seed, 1)),
            episodes: RECORDED_EPISODES,
            episode_cap: checkup.episode_cap,
            steps: (steps / self.plan.batch() as f64).clamp(1.0, RECORDED_STEPS) as u64,
        };
        let traces = match self.crew.complete(&Job::Trace(tracing), self.crew.ends) {
            Ok(Output::Traced(traces)) => traces,
            Ok(_) => unreachable!("tracing gives its own output"),
            // What the run has reached must still get its test.
            Err(Error::Environment(message)) if !self.trials.is_empty() => {
                self.warn(format!("no more rewards are designed, because {message}"));
                return Ok(());
            }
            Err(error) => return Err(error),
        };
        let critic = Critic {
            names: request.env.task.names(),
            spaces: checkup.spaces.clone(),
            traces,
            random_score: checkup.random.mean,
        };
        if let Some(Err(problem)) = given.map(|formula| critic.rewards(&formula)) {
            return Err(Error::Input(format!("in the reward formula, {problem}")));
        }
        let Some(design) = &search.design else { return Ok(()) };
        let (env, learns) = (&request.env, search.strategy != Strategy::Random);
        self.designer =
            Some(Designer::new(design, critic, &env.task, env.metric.as_deref(), learns, mix(request.seed, 2))?);
        if self.trials.is_empty() && matches!(design, Design::Llm(_)) {
            // The reply is stored, so it serves the first designed trial.
            self.design()?;
        }
        Ok(())
    }

    fn design(&mut self) -> Result<Option<(String, Composition)>, Error> {
        let deadline = self.end_secs().map(|end| self.clock.at(end));
        let Some(designer) = &mut self.designer else { return Ok(None) };
        let mut desk =
            Desk { trials: self.trials, store: self.store, crew: &mut self.crew, deadline, warnings: Vec::new() };
        let designed = designer.propose(&mut desk);
        desk.warnings.into_iter().for_each(|warning| self.warn(warning));
        designed
    }

    /// Gives a sampled trial a new formula. It takes the leader's settings, so that the formula alone makes the
    /// difference. Where settings are searched too, every third trial is left to do that, on its parent's formula.
    pub fn redesign(&mut self, point: &mut Point, origin: Origin) -> Result<Composition, Error> {
        let searches_settings = self.candidates.families.iter().any(|family| !family.dimensions.is_empty());
        if origin != Origin::Sampled || (searches_settings && self.trials.len() % 3 == 2) {
            return Ok(Composition::default());
        }
        let Some((formula, composition)) = self.design()? else { return Ok(Composition::default()) };
        let has_learned = |trial: &&Trial| {
            trial.best.and_then(|best| best.score).is_some_and(|score| score.clearly_above(&self.plan.checkup.random))
        };
        if let Some(leader) = self.leader().filter(has_learned) {
            *point = self.candidates.point(leader);
        }
        point.values["reward"] = formula.into();
        Ok(composition)
    }
}
