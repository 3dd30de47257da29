//! Keeps the trials' records, policies and checkpoints in step with what the workers report.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use rlsmith_base::{Cause, Error, Failure};

use super::driver::Driver;
use crate::crew::News;
use crate::report::tensorboard;
use crate::store::{PolicyKey, Tally};
use crate::trial::{Stint, Trial};
use crate::work::Report;

/// These bound a run's size on disk, however many trials it has.
const KEPT_POLICIES: usize = 8;
const KEPT_CHECKPOINTS: usize = 6;
const KEPT_FAILURES: usize = 10;
/// Mishaps with no snapshot between them, after which a segment is given up.
const MAX_MISHAPS: usize = 3;

impl Driver<'_> {
    /// Trials with a policy in the store, best first.
    pub fn ranking(&self) -> Vec<usize> {
        let kept = self.store.policies.keys().filter(|key| !key.under_way).map(|key| key.trial);
        let mut ranking: Vec<usize> = kept.filter(|&trial| trial < self.trials.len()).collect();
        let score = |trial: usize| self.trials[trial].score().unwrap_or(f64::MIN);
        ranking.sort_by(|&a, &b| score(b).total_cmp(&score(a)));
        ranking
    }

    pub fn leader(&self) -> Option<&Trial> {
        self.ranking().first().map(|&trial| &self.trials[trial])
    }

    /// Only a bare name is taken from a record, so that none can point outside the run.
    pub fn checkpoint_path(&self, name: &Path) -> PathBuf {
        self.store.checkpoints().join(name.file_name().unwrap_or_default())
    }

    /// Better now than halfway through the run, and before anything in the folder has been changed.
    pub fn refuse_damaged_checkpoints(&self) -> Result<(), Error> {
        let under_way = self
            .trials
            .iter()
            .filter_map(|trial| trial.stint.as_ref()?.progress.checkpoint.as_ref().or(trial.checkpoint.as_ref()));
        for path in under_way.map(|name| self.checkpoint_path(name)).filter(|path| path.is_file()) {
            let bytes = std::fs::read(&path).map_err(|error| error.to_string());
            let verdict =
                bytes.and_then(|bytes| rlsmith_learn::Learner::verify(&bytes).map_err(|error| error.to_string()));
            verdict.map_err(|error| {
                Error::Input(format!("{}: {error}. Without that file, its trial starts again", path.display()))
            })?;
        }
        Ok(())
    }

    /// Gives a trial its own link to its parent's checkpoint, which the parent is about to replace.
    pub fn inherit(&mut self, id: usize, parent: usize) -> Result<(), Error> {
        let (parent, name) = (&self.trials[parent], PathBuf::from(format!("trial-{id}-inherited.safetensors")));
        let (from, to) =
            (self.checkpoint_path(parent.checkpoint.as_deref().unwrap_or(&name)), self.checkpoint_path(&name));
        std::fs::hard_link(&from, &to)
            .or_else(|_| std::fs::copy(&from, &to).map(drop))
            .map_err(|error| rlsmith_base::unwritable(&to, error))?;
        let (steps, segments) = (parent.inherited_steps + parent.train_steps, parent.segments);
        let trial = &mut self.trials[id];
        (trial.checkpoint, trial.inherited_steps, trial.segments) = (Some(name), steps, segments);
        Ok(())
    }

    pub fn note_progress(&mut self, id: usize, Report { mut progress, policy }: Report) {
        progress.checkpoint = progress.checkpoint.and_then(|path| path.file_name().map(PathBuf::from));
        let trial = &mut self.trials[id];
        if let Some(stint) = &mut trial.stint {
            stint.mishaps = 0;
            let earlier = std::mem::replace(&mut stint.progress, progress).checkpoint;
            self.obsolete.extend(
                earlier.filter(|name| ![&stint.progress.checkpoint, &trial.checkpoint].contains(&&Some(name.clone()))),
            );
        }
        self.store.set_policy(PolicyKey { trial: id, under_way: true }, Some(policy).filter(|file| !file.is_empty()));
        self.touch(id);
    }

    /// After a mishap the segment is tried again from its last snapshot. Any other failure ends the trial, which keeps
    /// what it had reached.
    pub fn fail(&mut self, id: usize, failure: Failure, steps_taken: u64) {
        self.touch(id);
        let trial = &mut self.trials[id];
        trial.failures.drain(..trial.failures.len().saturating_sub(KEPT_FAILURES - 1));
        trial.failures.push(failure.clone());
        let Some(stint) = &mut trial.stint else { return };
        // Steps since the last snapshot are lost, but they were taken.
        let lost = steps_taken.saturating_sub(stint.progress.env_steps);
        trial.env_steps += lost;
        stint.allowance.env_steps = stint.allowance.env_steps.map(|steps| steps.saturating_sub(lost));
        stint.mishaps += 1;
        if failure.is_transient() && stint.mishaps < MAX_MISHAPS {
            self.warn(format!("trial {id} goes on in a new worker, because {}", failure.message));
        } else {
            self.obsolete.extend(stint.progress.checkpoint.take());
            self.end_stint(id);
            // A trial with nothing to show is reported as failed. This one would otherwise pass for finished.
            if self.trials[id].best.is_some() && !failure.is_stop() && !self.plan.is_training() {
                self.warn(format!("trial {id} ended early and keeps its best policy, because {}", failure.message));
            }
        }
        if !failure.is_stop() {
            self.failures_in_a_row.push(failure);
        }
    }

    /// Adds what a trial's stint has done to its record, and lets go of policies and checkpoints that are outclassed.
    pub fn end_stint(&mut self, id: usize) {
        let trial = &mut self.trials[id];
        let Some(Stint { progress, may_go_on, .. }) = trial.stint.take() else { return };
        let policy = self.store.policies.get(&PolicyKey { trial: id, under_way: true }).cloned();
        let score_before = trial.score();
        if trial.absorb(&progress) {
            if trial.score() > score_before {
                trial.scored_secs = Some(self.clock.total_secs());
            }
            self.store.set_policy(PolicyKey { trial: id, under_way: false }, policy);
        } else if trial.has_failed() && trial.failures.is_empty() {
            trial.failures.push(Failure::new(Cause::Stopped, "the search ended before it had a policy"));
        }
        self.store.set_policy(PolicyKey { trial: id, under_way: true }, None);
        let earlier = std::mem::replace(&mut trial.checkpoint, progress.checkpoint.clone().filter(|_| may_go_on));
        self.obsolete.extend(
            [earlier, progress.checkpoint].into_iter().flatten().filter(|name| Some(name) != trial.checkpoint.as_ref()),
        );
        self.touch(id);

        let ranking = self.ranking();
        ranking
            .iter()
            .skip(KEPT_POLICIES)
            .for_each(|&trial| self.store.set_policy(PolicyKey { trial, under_way: false }, None));
        self.refresh_history();
        let kept: HashSet<usize> =
            self.strategist.worth_keeping(&self.history, KEPT_CHECKPOINTS.max(self.plan.workers)).into_iter().collect();
        for trial in self
            .trials
            .iter_mut()
            .filter(|trial| trial.stint.is_none() && trial.checkpoint.is_some() && !kept.contains(&trial.id))
        {
            self.obsolete.extend(trial.checkpoint.take());
            self.changed.insert(trial.id);
            self.stale.insert(trial.id);
        }
        self.crew.observer.trial(&News::of(&self.trials[id], ranking.first() == Some(&id)));
    }

    pub fn commit(&mut self) -> Result<(), Error> {
        let tally = Tally { wall_secs: self.clock.total_secs(), env_steps: self.crew.env_steps };
        let changed = std::mem::take(&mut self.changed);
        self.store.commit(changed.iter().map(|&id| &self.trials[id]), tally)?;
        if self.plan.request.extras.tensorboard {
            changed.iter().try_for_each(|&id| tensorboard::write(&self.store.folder, &self.trials[id]))?;
        }
        std::mem::take(&mut self.obsolete).iter().for_each(|name| _ = std::fs::remove_file(self.checkpoint_path(name)));
        self.publish_best()
    }

    /// Keeps the best policy so far in the run's policy file, so that it is usable whenever the run stops.
    fn publish_best(&mut self) -> Result<(), Error> {
        let best_of = |&key: &PolicyKey| {
            let trial = self.trials.get(key.trial)?;
            Some((key, if key.under_way { trial.stint.as_ref()?.progress.best? } else { trial.best? }))
        };
        let score = |best: &crate::work::Best| best.score.map_or(f64::MIN, |score| score.mean);
        let best =
            self.store.policies.keys().rev().filter_map(best_of).max_by(|a, b| score(&a.1).total_cmp(&score(&b.1)));
        if let Some((key, best)) = best.filter(|(key, best)| self.published != Some((*key, best.train_steps))) {
            self.store.write_policy(&self.store.policies[&key])?;
            self.published = Some((key, best.train_steps));
        }
        Ok(())
    }
}
