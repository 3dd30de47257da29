//! Reward design within a search: random play is recorded for the critic, and new trials are given their formulas.

use rlsmith_base::{Error, Role, Seeds, mix};
use rlsmith_engine::{Cost, Question, Start, Supervisor};
use rlsmith_search::Origin;

use super::Control;
use crate::detail::{Composition, Run, Trial};
use crate::jobs::{Job, Tracing};
use crate::request::{Goal, Strategy};
use crate::reward_design::{Critic, Design, Designed, Designer};

const RECORDED_EPISODES: usize = 30;
const RECORDED_STEPS: f64 = 3000.0;
/// The most of a limit that the recording takes, beyond one episode.
const RECORDING_SHARE: f64 = 0.01;
/// A formula that comes this quickly is worth an idle worker.
const PATIENCE_SECS: f64 = 1.0;

pub(super) enum Redesign {
    /// Empty if the trial keeps the formula that it was proposed with.
    Done(Composition),
    Ask(Question),
    Wait,
}

impl Control {
    /// Refuses a formula that cannot work before any training, and likewise a language model that does not answer.
    pub(super) fn prepare_rewards(
        &mut self,
        run: &Run,
        supervisor: &mut Supervisor,
    ) -> Result<Option<Question>, Error> {
        let Goal::Fit(search) = &self.request.goal else { return Ok(None) };
        let is_new = run.trials().is_empty();
        let given = self.candidates.given_formula().filter(|_| is_new);
        let is_over = !is_new && run.secs_left(supervisor) == Some(0.0);
        if is_over || (search.design.is_none() && given.is_none()) {
            return Ok(None);
        }
        let critic = match self.critic(supervisor) {
            // What the run has reached must still get its test.
            Err(Error::Environment(message)) if !is_new => {
                supervisor.warn(format!("no more rewards are designed, because {message}"));
                return Ok(None);
            }
            critic => critic?,
        };
        if let Some(formula) = given {
            critic.rewards(&formula).map_err(|problem| Error::Input(format!("in the reward formula, {problem}")))?;
        }
        let Some(design) = &search.design else { return Ok(None) };
        let learns = search.strategy != Strategy::Random;
        let designer = self.designer.insert(Designer::new(
            design,
            critic,
            &self.request.env,
            learns,
            mix(self.seed, 2),
            run,
            supervisor,
        )?);
        // The reply is stored, so it serves the first designed trial.
        if is_new && matches!(design, Design::Llm(_)) {
            return Ok(designer.propose(run, supervisor)?.into_question());
        }
        Ok(None)
    }

    fn critic(&self, supervisor: &mut Supervisor) -> Result<Critic, Error> {
        let check = &self.sizing.check;
        let budget = &self.sizing.budget;
        let step = Cost { steps: 1.0, secs: check.step_secs * budget.workers as f64 };
        let steps = budget.count_in(RECORDING_SHARE, step, self.sizing.costs.nominal_steps.max(300_000.0));
        let tracing = Tracing {
            seeds: Seeds::new(Role::Training, mix(self.seed, 1)),
            episodes: RECORDED_EPISODES,
            episode_cap: check.episode_cap,
            steps: (steps / self.sizing.costs.batch as f64).clamp(1.0, RECORDED_STEPS) as u64,
            handling: check.handling(),
        };
        Ok(Critic {
            names: self.request.env.task.names(),
            spaces: check.spaces.clone(),
            traces: supervisor.complete(Job::Trace(tracing).message())?,
            random_score: check.random.mean,
        })
    }

    /// Gives a sampled trial a new formula. It takes the leader's settings, so that the formula alone makes the
    /// difference. Where settings are searched too, every third trial is left to do that, on its parent's formula.
    pub(super) fn redesign(
        &mut self,
        start: &mut Start,
        run: &Run,
        supervisor: &mut Supervisor,
    ) -> Result<Redesign, Error> {
        let unchanged = Redesign::Done(Composition::default());
        if start.origin != Origin::Sampled || (self.candidates.has_choices() && run.trials().len() % 3 == 2) {
            return Ok(unchanged);
        }
        if let Some(waited_secs) = start.waited_secs {
            let goes_on = waited_secs >= PATIENCE_SECS && self.can_spare_a_trial(run);
            return Ok(if goes_on { unchanged } else { Redesign::Wait });
        }
        let Some(designer) = &mut self.designer else { return Ok(unchanged) };
        let (formula, composition) = match designer.propose(run, supervisor)? {
            Designed::Formula(formula, composition) => (formula, composition),
            Designed::Ask(question) => return Ok(Redesign::Ask(question)),
            Designed::Nothing => return Ok(unchanged),
        };
        let random = &self.sizing.check.random;
        let has_learned =
            |trial: &&Trial| trial.best.and_then(|best| best.score).is_some_and(|score| score.clearly_above(random));
        if let Some(leader) = run.leader().filter(has_learned) {
            start.point = self.candidates.point(leader);
        }
        start.point.values["reward"] = formula.into();
        Ok(Redesign::Done(composition))
    }

    /// Whether a trial may go without a new formula, so that its worker does not idle. Time passes anyway, but trials
    /// and steps that are counted must be kept for formulas, and with one worker such a run must repeat.
    fn can_spare_a_trial(&self, run: &Run) -> bool {
        let budget = &self.sizing.budget;
        if budget.limits.trials.is_none() && budget.limits.env_steps.is_none() {
            return true;
        }
        let sampled = || run.trials().iter().filter(|trial| trial.origin == Origin::Sampled);
        let designed = sampled().filter(|trial| trial.detail.composition.is_designed()).count();
        budget.workers > 1 && 2 * designed >= sampled().count()
    }
}
