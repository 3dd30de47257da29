//! Keeps the trials' records, artifacts and checkpoints in step with what the workers report.

use std::collections::HashSet;

use rlsmith_base::{Cause, Error, Failure};

use super::Driver;
use crate::observer::TrialUpdate;
use crate::problem::Problem;
use crate::report::tensorboard;
use crate::store::{ArtifactKey, Usage};
use crate::supervisor::Supervisor;
use crate::trial::{Best, Merit, Progress, SegmentResult, TrialStatus};

/// These bound a run's size on disk, however many trials it has.
const KEPT_ARTIFACTS: usize = 8;
const KEPT_CHECKPOINTS: usize = 6;
const KEPT_FAILURES: usize = 10;
/// With no snapshot between them, after which a segment is given up.
const MAX_TRANSIENT_FAILURES: usize = 3;

impl<P: Problem> Driver<'_, P> {
    pub(super) fn note_progress(&mut self, id: usize, result: SegmentResult<P::Detail>) {
        let trial = self.run.history.edit(id);
        let own_checkpoint = trial.checkpoint.clone();
        let Some(segment) = trial.running_mut() else { return };
        segment.transient_failures = 0;
        let earlier = std::mem::replace(&mut segment.progress, result.progress).checkpoint;
        if earlier != segment.progress.checkpoint && earlier != own_checkpoint {
            self.obsolete.extend(earlier);
        }
        self.run.store.artifacts.set(ArtifactKey::under_way(id), result.artifact);
    }

    /// A trial with an artifact goes on from its last snapshot after a transient failure. Any other failure ends it,
    /// and it keeps what it had reached. A trial of settings ends with nothing.
    pub(super) fn fail(&mut self, id: usize, failure: Failure, steps_taken: u64, supervisor: &mut Supervisor) {
        let has_artifacts = self.run.plan.has_artifacts();
        let trial = self.run.history.edit(id);
        trial.failures.drain(..trial.failures.len().saturating_sub(KEPT_FAILURES - 1));
        trial.failures.push(failure.clone());
        let TrialStatus::Running(segment) = &mut trial.status else { return };
        // Steps since the last snapshot are lost, but they were taken.
        let lost = steps_taken.saturating_sub(segment.progress.env_steps);
        trial.env_steps += lost;
        if let Some(steps) = &mut segment.plan.allowance.env_steps {
            *steps = steps.saturating_sub(lost);
        }
        segment.transient_failures += 1;
        if has_artifacts && failure.is_transient() && segment.transient_failures < MAX_TRANSIENT_FAILURES {
            supervisor.warn(format!("trial {id} goes on in a new worker, because {}", failure.message));
        } else {
            self.obsolete.extend(segment.progress.checkpoint.take());
            if !has_artifacts {
                segment.progress = Progress::default();
            }
            self.end_segment(id, false, supervisor);
            // A trial with nothing to show is reported as failed. This one would otherwise pass for finished.
            if self.run.trials()[id].best.is_some() && !failure.is_stop() && self.run.plan.single_training.is_none() {
                let cause = &failure.message;
                supervisor.warn(format!("trial {id} ended early and keeps the best that it reached, because {cause}"));
            }
        }
        if !failure.is_stop() {
            self.failures_in_a_row.push(failure);
        }
    }

    /// Ends a trial that is still under way when its stage is over.
    pub(super) fn cut_short(&mut self, id: usize, supervisor: &mut Supervisor) {
        if self.run.plan.has_artifacts() {
            self.end_segment(id, false, supervisor);
        } else {
            self.fail(id, Failure::new(Cause::Stopped, "the budget ended first"), 0, supervisor);
        }
    }

    /// Adds what a trial's segment has done to its record.
    pub(super) fn end_segment(&mut self, id: usize, is_pruned: bool, supervisor: &mut Supervisor) {
        let direction = self.run.direction;
        let trial = self.run.history.edit(id);
        let Some(segment) = trial.running_mut().map(std::mem::take) else { return };
        let artifact = self.run.store.artifacts.take(ArtifactKey::under_way(id));
        let merit_before = Merit::of(direction, trial.best);
        if trial.absorb(&segment.progress, direction) {
            if Merit::of(direction, trial.best) > merit_before {
                trial.scored_secs = Some(supervisor.clock.total_secs());
            }
            self.run.store.artifacts.set(ArtifactKey::best(id), artifact);
        }
        trial.status = match trial.best {
            None => TrialStatus::Failed,
            Some(_) if is_pruned => TrialStatus::Pruned,
            Some(_) => TrialStatus::Finished,
        };
        if trial.has_failed() && trial.failures.is_empty() {
            trial.failures.push(Failure::new(Cause::Stopped, "the search ended before it had a policy"));
        }
        let latest = segment.progress.checkpoint;
        let earlier = std::mem::replace(&mut trial.checkpoint, latest.clone().filter(|_| segment.plan.may_go_on));
        for checkpoint in [earlier, latest] {
            if checkpoint != trial.checkpoint {
                self.obsolete.extend(checkpoint);
            }
        }
        self.drop_outclassed();
        let is_leader = self.run.leader().is_some_and(|leader| leader.id == id);
        supervisor.observer.trial(&TrialUpdate::of(&self.run.trials()[id], is_leader));
    }

    /// Lets go of the artifacts and checkpoints that will not be wanted.
    fn drop_outclassed(&mut self) {
        let run = &mut self.run;
        let behind: Vec<usize> = run.contenders().iter().skip(KEPT_ARTIFACTS).map(|trial| trial.id).collect();
        for id in behind {
            run.store.artifacts.take(ArtifactKey::best(id));
        }
        let count = KEPT_CHECKPOINTS.max(run.budget.workers);
        let kept =
            run.consult(|trial| self.problem.point(trial), |strategy, trials| strategy.worth_keeping(trials, count));
        let kept: HashSet<usize> = kept.into_iter().collect();
        let waiting = run.trials().iter().filter(|trial| trial.checkpoint.is_some() && !trial.is_running());
        let unwanted: Vec<usize> = waiting.map(|trial| trial.id).filter(|id| !kept.contains(id)).collect();
        for id in unwanted {
            self.obsolete.extend(run.history.edit(id).checkpoint.take());
        }
    }

    pub fn commit(&mut self, supervisor: &Supervisor) -> Result<(), Error> {
        let store = &mut self.run.store;
        let changed = self.run.history.take_unsaved();
        store.commit(&changed, Usage { wall_secs: supervisor.clock.total_secs(), env_steps: supervisor.env_steps })?;
        if self.run.options.tensorboard {
            for trial in changed {
                tensorboard::write(&store.absolute, trial)?;
            }
        }
        for name in self.obsolete.drain(..) {
            _ = std::fs::remove_file(store.checkpoint(&name));
        }
        self.publish_best()
    }

    /// Keeps the best artifact so far in the run's own file, so that it is usable whenever the run stops.
    fn publish_best(&mut self) -> Result<(), Error> {
        let run = &self.run;
        let best_of = |key: ArtifactKey| {
            let trial = run.trials().get(key.trial)?;
            let best = if key.under_way { trial.running()?.progress.best } else { trial.best };
            Some((key, best?))
        };
        let merit = |best: Best| Merit::of(run.direction, Some(best));
        let leading =
            run.store.artifacts.keys().rev().filter_map(best_of).max_by(|a, b| merit(a.1).total_cmp(&merit(b.1)));
        if let Some((key, best)) = leading
            && self.published != Some((key, best.train_steps))
        {
            run.store.publish(P::ARTIFACT_FILE, run.store.artifacts.get(key))?;
            self.published = Some((key, best.train_steps));
        }
        Ok(())
    }
}
