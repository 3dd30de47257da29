//! The search: the strategy says what to train next, until the budget ends or nothing works.

use rlsmith_base::text::counted;
use rlsmith_base::{Cause, Error, Failure};
use rlsmith_search::{Origin, Proposal};

use super::question::Settling;
use super::{Driver, Next, Stage};
use crate::problem::{Draft, NewTrial, Problem, Start};
use crate::supervisor::Supervisor;
use crate::trial::{RunningSegment, Trial, TrialStatus};

/// Failures in a row after which the environment, or else the fixed settings, are taken never to work.
const HOPELESS_ENVIRONMENT: usize = 5;
const HOPELESS_SETTINGS: usize = 30;
/// Where every failure is held against the settings, only failures with no success before them end the search.
const HOPELESS_FROM_THE_START: usize = 8;

struct Searching;

impl<P: Problem> Stage<P> for Searching {
    fn next(&mut self, driver: &mut Driver<P>, supervisor: &mut Supervisor) -> Result<Next, Error> {
        if driver.is_hopeless() { Ok(Next::Nothing) } else { driver.propose(supervisor) }
    }

    fn deadline(&self, driver: &Driver<P>, supervisor: &Supervisor) -> Option<f64> {
        let run = &driver.run;
        let now = supervisor.now();
        let has_artifacts = run.plan.has_artifacts();
        if run.has_reached_target() || (has_artifacts && driver.is_hopeless()) {
            return Some(now);
        }
        // Segments with an artifact to save time themselves. The deadline is then for those that are stuck.
        let grace = if has_artifacts { 0.02 * run.budget.limits.secs? } else { 0.0 };
        Some(run.end_secs(supervisor)?.max(now) + grace)
    }
}

impl<P: Problem> Driver<'_, P> {
    pub fn search(&mut self, supervisor: &mut Supervisor) -> Result<(), Error> {
        supervisor.status.phase = if self.run.plan.single_training.is_some() { "training" } else { "searching" };
        if let Some(question) = self.problem.begin(&self.run, supervisor)? {
            self.ask(question, supervisor);
            self.drive(&mut Settling, supervisor)?;
        }
        self.drive(&mut Searching, supervisor)?;
        self.report_failures(supervisor)
    }

    fn is_hopeless(&self) -> bool {
        let failures = &self.failures_in_a_row;
        if !self.run.plan.has_artifacts() {
            // A trainer that cannot even start does not fail for its settings.
            let cannot_start = failures.iter().any(|failure| failure.cause == Cause::Settings);
            return (cannot_start || failures.len() >= HOPELESS_FROM_THE_START)
                && self.run.trials().iter().all(|own| own.best.is_none());
        }
        let of_environment = failures.iter().filter(|failure| failure.blames_environment()).count();
        of_environment >= HOPELESS_ENVIRONMENT.max(self.run.budget.workers + 1) || failures.len() >= HOPELESS_SETTINGS
    }

    /// An error if failures have left nothing to choose from, and a warning if they ended the search.
    fn report_failures(&self, supervisor: &mut Supervisor) -> Result<(), Error> {
        let run = &self.run;
        let of_all = |failure: &Failure| {
            format!("none of {} succeeded. In the last, {}", counted(run.trials().len(), "trial"), failure.message)
        };
        if !run.plan.has_artifacts() {
            return match run.searched().flat_map(Trial::faults).next_back() {
                Some(last) if run.leader().is_none() => Err(Error::Environment(if last.cause == Cause::Settings {
                    last.message.clone()
                } else {
                    of_all(last)
                })),
                _ => Ok(()),
            };
        }
        let Some(last) = self.failures_in_a_row.last() else { return Ok(()) };
        if run.leader().is_none() || run.plan.single_training.is_some() {
            let message = if run.trials().len() == 1 { last.message.clone() } else { of_all(last) };
            return Err(Failure::new(last.cause, message).into());
        }
        let ran_out = run.secs_left(supervisor) == Some(0.0) && self.failures_in_a_row.len() >= HOPELESS_ENVIRONMENT;
        if self.is_hopeless() || ran_out {
            supervisor.warn(format!("the search ended early, because trial after trial failed: {}", last.message));
        }
        Ok(())
    }

    /// Asks the strategy for work, and gives a trial the segment that does it.
    fn propose(&mut self, supervisor: &mut Supervisor) -> Result<Next, Error> {
        let budget = self.run.remaining(supervisor);
        let proposal =
            self.run.consult(|trial| self.problem.point(trial), |strategy, trials| strategy.next(trials, budget));
        let (id, cost) = match proposal {
            Proposal::Nothing => return Ok(Next::Nothing),
            Proposal::Extend { trial, cost } => (trial, cost),
            Proposal::Start { point, origin, cost } => {
                let waited_secs = self.question.as_ref().map(|question| supervisor.now() - question.asked_at);
                match self.problem.candidate(Start { point, origin, cost, waited_secs }, &self.run, supervisor)? {
                    Draft::Ready(new) => (self.add_trial(new, origin)?, cost),
                    Draft::Ask(question) => {
                        self.ask(question, supervisor);
                        return Ok(Next::Wait);
                    }
                    Draft::Wait => return Ok(Next::Wait),
                }
            }
        };
        let plan = self.problem.segment(&self.run.trials()[id], cost, &self.run, supervisor);
        self.run.history.edit(id).status =
            TrialStatus::Running(Box::new(RunningSegment { plan, ..Default::default() }));
        Ok(Next::Trial(id))
    }

    pub fn add_trial(&mut self, new: NewTrial<P::Detail>, origin: Origin) -> Result<usize, Error> {
        let id = self.run.trials().len();
        let mut trial = Trial::new(id, new.candidate, new.seed, origin, new.planned_steps);
        trial.detail = new.detail;
        if let Origin::Offspring { of, .. } = origin {
            let parent = &self.run.trials()[of];
            trial.inherited_steps = parent.inherited_steps + parent.train_steps;
            trial.segments = parent.segments;
            if let Some(checkpoint) = &parent.checkpoint {
                trial.checkpoint = Some(self.run.store.copy_checkpoint(checkpoint, id)?);
            }
        }
        self.run.history.push(trial);
        Ok(id)
    }
}
