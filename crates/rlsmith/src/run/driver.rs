//! The outer loop: asks the strategy what to do, keeps the workers busy with it, and records what comes back.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Instant;

use rlsmith_env::{Role, Seeds, mix};
use rlsmith_search::{self as search, Budget, Lengths, Origin, Proposal, State};

use super::Clock;
use super::candidates::Candidates;
use super::plan::Plan;
use super::strategy::Strategist;
use crate::crew::{Crew, POLL, STOPPING_SECS};
use crate::error::{Cause, Failure};
use crate::executor::Event;
use crate::request::Goal;
use crate::store::{PolicyKey, Store, Tally};
use crate::trial::{Stint, Trial};
use crate::work::{Job, Output, Progress, Report, Segment};
use crate::{Error, memory};

/// These bound a run's size on disk, however many trials it has.
pub(super) const KEPT_POLICIES: usize = 8;
const KEPT_CHECKPOINTS: usize = 6;
/// Failures in a row after which the environment, or else the fixed settings, are taken never to work.
const HOPELESS_ENVIRONMENT: usize = 5;
const HOPELESS_SETTINGS: usize = 30;
/// Mishaps after which a segment is given up.
const MAX_MISHAPS: usize = 3;

pub(super) struct Driver<'a> {
    pub plan: Plan,
    strategist: Strategist,
    pub store: &'a mut Store,
    pub trials: &'a mut Vec<Trial>,
    pub crew: Crew<'a>,
    pub clock: Clock,
    pub warnings: Vec<String>,
    candidates: Candidates,
    /// The trial in each lane.
    lanes: Vec<Option<usize>>,
    /// Trials that have changed since the last commit, and checkpoints to remove after it.
    changed: BTreeSet<usize>,
    obsolete: Vec<PathBuf>,
    failures_in_a_row: Vec<Failure>,
    /// The policy in the run's policy file.
    published: Option<(PolicyKey, u64)>,
}

impl<'a> Driver<'a> {
    pub fn new(
        plan: Plan,
        store: &'a mut Store,
        trials: &'a mut Vec<Trial>,
        crew: Crew<'a>,
        clock: Clock,
    ) -> Result<Self, Error> {
        let candidates = Candidates::new(&plan)?;
        let strategist = Strategist::new(&plan, &candidates);
        let (lanes, warnings) = (vec![None; plan.workers], plan.checkup.problems.clone());
        let (changed, obsolete, failures_in_a_row) = Default::default();
        let mut driver = Self {
            plan,
            strategist,
            store,
            trials,
            crew,
            clock,
            warnings,
            candidates,
            lanes,
            changed,
            obsolete,
            failures_in_a_row,
            published: None,
        };
        std::mem::take(&mut driver.candidates.warnings).into_iter().for_each(|warning| driver.warn(warning));
        Ok(driver)
    }

    pub fn warn(&mut self, warning: String) {
        if !self.warnings.contains(&warning) {
            self.crew.observer.warning(&warning);
            self.warnings.push(warning);
        }
    }

    /// Trials with a policy in the store, best first.
    pub fn ranking(&self) -> Vec<usize> {
        let kept = self.store.policies.keys().filter(|key| !key.under_way).map(|key| key.trial);
        let mut ranking: Vec<usize> = kept.filter(|&trial| trial < self.trials.len()).collect();
        let score = |trial: usize| self.trials[trial].score().unwrap_or(f64::MIN);
        ranking.sort_by(|&a, &b| score(b).total_cmp(&score(a)));
        ranking
    }

    fn leader(&self) -> Option<&Trial> {
        self.ranking().first().map(|&trial| &self.trials[trial])
    }

    pub fn env_steps(&self) -> u64 {
        self.crew.env_steps + self.trials.iter().map(|trial| trial.env_steps).sum::<u64>()
    }

    /// The trials as the strategy sees them.
    pub fn history(&self) -> Vec<search::Trial> {
        let view = |trial: &Trial| search::Trial {
            point: self.candidates.point(&trial.config),
            origin: trial.origin,
            state: match trial.failures.last() {
                _ if trial.stint.is_some() => State::Running,
                _ if trial.best.is_some() => State::Idle,
                Some(failure) if !failure.is_mishap() && failure.cause != Cause::Stopped => State::Failed,
                _ => State::Lost,
            },
            cost: self.plan.cost(trial, trial.train_steps, trial.env_steps, trial.secs),
            score: trial.score(),
            curve: trial
                .curve
                .iter()
                .filter_map(|at| Some((self.plan.cost(trial, at.train_steps, at.env_steps, at.secs), at.validation?)))
                .collect(),
            extendable: trial.checkpoint.is_some(),
            segments: trial.segments,
        };
        self.trials.iter().map(view).collect()
    }

    /// The share of the limits that the search may use.
    fn search_share(&self) -> f64 {
        1.0 - self.plan.closing_share(self.leader().and_then(|trial| trial.best))
    }

    /// When the search must end, on the run's clock. The margin is for closing environments and files.
    fn end_secs(&self) -> Option<f64> {
        self.plan.limits.secs.map(|limit| limit * self.search_share() - (0.02 * limit).min(1.0))
    }

    /// The steps that are neither spent nor promised to a segment.
    fn steps_left(&self) -> Option<u64> {
        let promised: u64 = self.trials.iter().filter_map(|trial| trial.stint.as_ref()?.allowance.env_steps).sum();
        self.plan
            .limits
            .env_steps
            .map(|limit| ((limit as f64 * self.search_share()) as u64).saturating_sub(self.env_steps() + promised))
    }

    fn has_reached_target(&self) -> bool {
        self.plan.limits.target.is_some_and(|target| self.leader().and_then(Trial::score) >= Some(target))
    }

    fn budget(&self) -> Budget {
        let (limits, plan) = (&self.plan.limits, &self.plan);
        let (secs_left, steps_left) =
            (self.end_secs().map(|end| (end - self.clock.secs()).max(0.0)), self.steps_left());
        let used = [
            secs_left.map(|left| 1.0 - left / (left + self.clock.secs())),
            steps_left
                .zip(limits.env_steps)
                .map(|(left, limit)| 1.0 - left as f64 / (limit as f64 * self.search_share())),
            limits.trials.map(|limit| self.trials.len() as f64 / limit as f64),
        ];
        let reach = match plan.lengths {
            Lengths::Adaptive { .. } => {
                [secs_left.map(|left| plan.share(0.0, left)), steps_left.map(|left| plan.share(left as f64, 0.0))]
            }
            // A trial is started if one like the cheapest so far could finish.
            Lengths::Fixed(_) => {
                let whole = || self.trials.iter().filter(|trial| trial.train_steps >= trial.planned_steps);
                let (secs, steps) = (
                    whole().map(|trial| trial.secs).min_by(f64::total_cmp),
                    whole().map(|trial| trial.env_steps).min(),
                );
                let steps = steps.or(self.trials.first().map(|trial| trial.planned_steps));
                [
                    secs_left.filter(|_| !self.trials.is_empty()).map(|left| left / secs.unwrap_or(0.0).max(0.05)),
                    steps_left.zip(steps).map(|(left, steps)| left as f64 / steps.max(1) as f64),
                ]
            }
        };
        Budget {
            used: used.into_iter().flatten().fold(0.0, f64::max),
            reach: reach.into_iter().flatten().fold(f64::INFINITY, f64::min),
            may_start: limits.trials.is_none_or(|limit| (self.trials.len() as u64) < limit),
        }
    }

    pub fn search(&mut self) -> Result<(), Error> {
        self.crew.status.phase = if self.plan.is_training() { "training" } else { "searching" };
        self.refuse_damaged_checkpoints()?;
        let (mut deadline, mut is_over, mut has_news) = (None::<Instant>, false, true);
        let mut last_commit = Instant::now();
        loop {
            if has_news && !is_over {
                if self.has_reached_target() || self.is_hopeless() {
                    (deadline, is_over) = (Some(Instant::now()), true);
                } else {
                    self.fill_lanes()?;
                    // Segments time themselves. This is for those that cannot, because their environment is stuck.
                    let grace = self.plan.limits.secs.map_or(0.0, |limit| 0.02 * limit);
                    deadline = self.end_secs().map(|end| self.clock.at(end.max(self.clock.secs()) + grace));
                }
            }
            if has_news || last_commit.elapsed().as_secs() >= 1 {
                self.commit()?;
                last_commit = Instant::now();
            }
            self.update_status(has_news);
            if self.crew.report() {
                return self.interrupt();
            }
            if !self.crew.pool.is_busy() || deadline.is_some_and(|deadline| !self.crew.enforce(deadline)) {
                break;
            }
            is_over |= deadline.is_some_and(|deadline| deadline <= Instant::now());
            let event = self.crew.pool.next_event(POLL);
            has_news = event.is_some();
            event.map_or(Ok(()), |(lane, event)| self.handle(lane, event))?;
        }
        for trial in 0..self.trials.len() {
            self.end_stint(trial);
        }
        self.commit()?;
        match self.failures_in_a_row.pop() {
            Some(failure) if self.leader().is_none() => Err(match self.trials.len() {
                1 => failure.into(),
                trials => Failure {
                    message: format!("none of {trials} trials succeeded. In the last, {}", failure.message),
                    ..failure
                }
                .into(),
            }),
            Some(failure)
                if self.is_hopeless() || is_over && self.failures_in_a_row.len() >= HOPELESS_ENVIRONMENT - 1 =>
            {
                self.warn(format!("the search ended early, because trial after trial failed: {}", failure.message));
                Ok(())
            }
            _ => Ok(()),
        }
    }

    /// Better now than halfway through the run, and before anything in the folder has been changed.
    fn refuse_damaged_checkpoints(&self) -> Result<(), Error> {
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

    fn is_hopeless(&self) -> bool {
        let of_environment = self.failures_in_a_row.iter().filter(|failure| failure.blames_environment()).count();
        of_environment >= HOPELESS_ENVIRONMENT.max(self.plan.workers + 1)
            || self.failures_in_a_row.len() >= HOPELESS_SETTINGS
    }

    /// Gives running segments a moment to save themselves.
    fn interrupt(&mut self) -> Result<(), Error> {
        self.crew.pool.hurry();
        self.crew.pool.stop_jobs();
        let asked = Instant::now();
        while self.crew.pool.is_busy() && asked.elapsed().as_secs_f64() < STOPPING_SECS {
            match self.crew.pool.next_event(POLL) {
                // A failure now may be the interruption's own doing, so it is not held against the trial.
                Some((lane, event @ (Event::Snapshot(_) | Event::Done(Ok(_))))) => self.handle(lane, event)?,
                _ => continue,
            }
        }
        self.commit()?;
        Err(Error::Interrupted { run: None })
    }

    fn fill_lanes(&mut self) -> Result<(), Error> {
        while let Some(lane) = self.crew.pool.idle_lane().filter(|_| !self.is_hopeless()) {
            let is_paused = |trial: &&Trial| trial.stint.is_some() && !self.lanes.contains(&Some(trial.id));
            let Some(trial) = self
                .trials
                .iter()
                .find(is_paused)
                .map(|trial| trial.id)
                .map_or_else(|| self.propose(), |id| Ok(Some(id)))?
            else {
                break;
            };
            if let Some(segment) = self.segment(trial) {
                // Stored first, so that a crash now cannot make the strategy choose differently.
                self.commit()?;
                self.lanes[lane] = Some(trial);
                self.crew.pool.submit(lane, Job::Segment(Box::new(segment)));
            }
        }
        Ok(())
    }

    /// Asks the strategy for work, and returns the trial that is to do it.
    fn propose(&mut self) -> Result<Option<usize>, Error> {
        let (id, cost) = match self.strategist.next(&self.history(), self.budget()) {
            Proposal::Nothing => return Ok(None),
            Proposal::Extend { trial, cost } => (trial, cost),
            Proposal::Start { point, origin, cost } => {
                let is_new = !matches!(origin, Origin::Repeat { .. } | Origin::Offspring { .. });
                let config = self.candidates.config(&point, &self.plan, cost, is_new).map_err(Error::Input)?;
                let (id, run_seed) = (self.trials.len(), self.plan.request.seed);
                let seed = if self.plan.is_training() { run_seed } else { mix(run_seed, id as u64) >> 33 };
                let planned_steps = match origin {
                    Origin::Repeat { of } | Origin::Offspring { of, .. } => self.trials[of].planned_steps,
                    _ => self.plan.planned_steps(&config, cost),
                };
                self.trials.push(Trial::new(id, config, seed, origin, planned_steps));
                if let Origin::Offspring { of, .. } = origin {
                    self.inherit(id, of)?;
                }
                (id, cost)
            }
        };
        let lengths = self.trials.iter().filter_map(|trial| Some(trial.best?.episode_steps));
        let validation = self.plan.validation(cost, lengths.fold(self.plan.checkup.mean_episode_steps, f64::max));
        let (trial, secs_left) = (&self.trials[id], self.end_secs().map(|end| (end - self.clock.secs()).max(0.0)));
        let allowance = self.plan.allowance(trial, cost, self.steps_left(), secs_left);
        let may_go_on = self.plan.may_go_on(trial, cost);
        self.trials[id].stint = Some(Stint { allowance, validation, may_go_on, progress: Progress::default() });
        self.changed.insert(id);
        Ok(Some(id))
    }

    /// Gives a trial its own link to its parent's checkpoint, which the parent is about to replace.
    fn inherit(&mut self, id: usize, parent: usize) -> Result<(), Error> {
        let (parent, name) = (&self.trials[parent], PathBuf::from(format!("trial-{id}-inherited.safetensors")));
        let (from, to) =
            (self.checkpoint_path(parent.checkpoint.as_deref().unwrap_or(&name)), self.checkpoint_path(&name));
        std::fs::hard_link(&from, &to)
            .or_else(|_| std::fs::copy(&from, &to).map(drop))
            .map_err(|error| Error::unwritable(&to, error))?;
        let (steps, segments) = (parent.inherited_steps + parent.train_steps, parent.segments);
        let trial = &mut self.trials[id];
        (trial.checkpoint, trial.inherited_steps, trial.segments) = (Some(name), steps, segments);
        Ok(())
    }

    /// Only a bare name is taken from a record, so that none can point outside the run.
    fn checkpoint_path(&self, name: &Path) -> PathBuf {
        self.store.checkpoints().join(name.file_name().unwrap_or_default())
    }

    /// The job for a trial's stint. If it would not fit in memory, the trial fails instead.
    fn segment(&mut self, id: usize) -> Option<Segment> {
        let (trial, plan) = (&self.trials[id], &self.plan);
        let Stint { mut allowance, validation, may_go_on, mut progress } = trial.stint.clone()?;
        let steps = trial.train_steps + allowance.train_steps.unwrap_or(trial.train_steps.max(trial.planned_steps));
        if let Err(message) =
            memory::check_fit(&trial.config, &plan.checkup.spaces, steps, self.candidates.memory_per_job)
        {
            self.fail(id, Failure::new(Cause::Settings, message), 0);
            return None;
        }
        progress.checkpoint = progress.checkpoint.map(|name| self.checkpoint_path(&name));
        let mut policy =
            self.store.policies.get(&PolicyKey { trial: id, under_way: true }).cloned().unwrap_or_default();
        if progress.checkpoint.as_ref().is_some_and(|path| !path.exists()) {
            (progress, policy) = Default::default();
        }
        if let Some((secs, end)) = allowance.secs.as_mut().zip(self.end_secs()) {
            *secs = secs.min(progress.secs + (end - self.clock.secs()).max(0.0));
        }
        Some(Segment {
            config: trial.config.clone(),
            schedule: if let Goal::Train(training) = &plan.request.goal {
                training.schedule.clone()
            } else {
                Vec::new()
            },
            branches: matches!(trial.origin, Origin::Offspring { .. }) && trial.train_steps == 0,
            spaces: plan.checkup.spaces.clone(),
            seed: trial.seed,
            planned_steps: trial.planned_steps,
            start_from: trial.checkpoint.as_ref().map(|name| self.checkpoint_path(name)),
            checkpoint_stem: self.store.checkpoints().join(format!("trial-{id}")),
            may_go_on,
            allowance,
            validation,
            seeds: Seeds::new(Role::Validation, plan.request.seed),
            episode_cap: plan.checkup.episode_cap,
            by_metric: plan.request.env.metric.is_some(),
            one_instance: plan.max_instances == Some(1),
            so_far: Report { progress, policy },
        })
    }

    fn handle(&mut self, lane: usize, event: Event) -> Result<(), Error> {
        let Some(id) = self.lanes[lane] else { return Ok(()) };
        match event {
            Event::Snapshot(report) => self.note_progress(id, *report),
            Event::Done(Ok(Output::Trained(report))) => {
                self.lanes[lane] = None;
                let before = self.trials[id].stint.as_ref().map(|stint| stint.progress.env_steps);
                let (is_finished, is_stuck) = (report.progress.finished, Some(report.progress.env_steps) == before);
                self.note_progress(id, *report);
                if is_finished {
                    self.failures_in_a_row.clear();
                    self.end_stint(id);
                } else if is_stuck && Some(self.crew.pool.env_steps(lane)) > before && !self.crew.observer.interrupted()
                {
                    self.fail(
                        id,
                        Failure::new(
                            Cause::Stopped,
                            "it was stopped while validating, by the budget or by a leak in the environment",
                        ),
                        self.crew.pool.env_steps(lane),
                    );
                }
            }
            Event::Done(Ok(_)) => unreachable!("a segment gives its own output"),
            Event::Done(Err(failure)) if failure.cause == Cause::Storage => return Err(failure.into()),
            Event::Done(Err(failure)) => {
                self.lanes[lane] = None;
                self.fail(id, failure, self.crew.pool.env_steps(lane));
            }
        }
        Ok(())
    }

    fn note_progress(&mut self, id: usize, Report { mut progress, policy }: Report) {
        progress.checkpoint = progress.checkpoint.and_then(|path| path.file_name().map(PathBuf::from));
        let trial = &mut self.trials[id];
        if let Some(stint) = &mut trial.stint {
            let earlier = std::mem::replace(&mut stint.progress, progress).checkpoint;
            self.obsolete.extend(
                earlier.filter(|name| ![&stint.progress.checkpoint, &trial.checkpoint].contains(&&Some(name.clone()))),
            );
        }
        self.store.set_policy(PolicyKey { trial: id, under_way: true }, Some(policy).filter(|file| !file.is_empty()));
        self.changed.insert(id);
    }

    /// After a mishap the segment is tried again from its last snapshot. Any other failure ends the trial, which keeps
    /// what it had reached.
    fn fail(&mut self, id: usize, failure: Failure, steps_taken: u64) {
        let trial = &mut self.trials[id];
        trial.failures.push(failure.clone());
        self.changed.insert(id);
        let Some(stint) = &mut trial.stint else { return };
        // Steps since the last snapshot are lost, but they were taken.
        let lost = steps_taken.saturating_sub(stint.progress.env_steps);
        trial.env_steps += lost;
        stint.allowance.env_steps = stint.allowance.env_steps.map(|steps| steps.saturating_sub(lost));
        if failure.is_mishap() && trial.failures.len() < MAX_MISHAPS {
            self.warn(format!("trial {id} goes on in a new worker, because {}", failure.message));
        } else {
            self.obsolete.extend(stint.progress.checkpoint.take());
            self.end_stint(id);
        }
        if failure.cause != Cause::Stopped {
            self.failures_in_a_row.push(failure);
        }
    }

    /// Adds what a trial's stint has done to its record, and lets go of policies and checkpoints that are outclassed.
    fn end_stint(&mut self, id: usize) {
        let trial = &mut self.trials[id];
        let Some(Stint { progress, may_go_on, .. }) = trial.stint.take() else { return };
        let policy = self.store.policies.get(&PolicyKey { trial: id, under_way: true }).cloned();
        if trial.absorb(&progress) {
            self.store.set_policy(PolicyKey { trial: id, under_way: false }, policy);
        } else if trial.has_failed() && trial.failures.is_empty() {
            trial.failures.push(Failure::new(Cause::Stopped, "the search ended before it had a policy"));
        }
        self.store.set_policy(PolicyKey { trial: id, under_way: true }, None);
        let earlier = std::mem::replace(&mut trial.checkpoint, progress.checkpoint.clone().filter(|_| may_go_on));
        self.obsolete.extend(
            [earlier, progress.checkpoint].into_iter().flatten().filter(|name| Some(name) != trial.checkpoint.as_ref()),
        );
        self.changed.insert(id);

        let ranking = self.ranking();
        ranking
            .iter()
            .skip(KEPT_POLICIES)
            .for_each(|&trial| self.store.set_policy(PolicyKey { trial, under_way: false }, None));
        let kept = self.strategist.worth_keeping(&self.history(), KEPT_CHECKPOINTS.max(self.plan.workers));
        for trial in self
            .trials
            .iter_mut()
            .filter(|trial| trial.stint.is_none() && trial.checkpoint.is_some() && !kept.contains(&trial.id))
        {
            self.obsolete.extend(trial.checkpoint.take());
            self.changed.insert(trial.id);
        }
        self.crew.observer.trial(&self.trials[id], ranking.first() == Some(&id));
    }

    pub fn commit(&mut self) -> Result<(), Error> {
        let tally = Tally { wall_secs: self.clock.secs(), env_steps: self.crew.env_steps };
        self.store.commit(std::mem::take(&mut self.changed).into_iter().map(|id| &self.trials[id]), tally)?;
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

    fn update_status(&mut self, has_news: bool) {
        if has_news {
            self.crew.status.trials =
                self.trials.iter().filter(|trial| trial.stint.is_none() || trial.best.is_some()).count();
            self.crew.status.best =
                self.leader().and_then(|trial| Some((trial.score()?, trial.config.algorithm().name())));
        }
        let running =
            (0..self.lanes.len()).filter(|&lane| self.lanes[lane].is_some()).map(|lane| self.crew.pool.env_steps(lane));
        let (steps, limits) = ((self.env_steps() + running.sum::<u64>()) as f64, &self.plan.limits);
        let step_limit =
            if let Goal::Train(training) = &self.plan.request.goal { Some(training.steps) } else { limits.env_steps };
        let shares = [
            limits.secs.map(|limit| self.clock.secs() / limit),
            step_limit.map(|limit| steps / limit as f64),
            limits.trials.map(|limit| self.crew.status.trials as f64 / limit as f64),
        ];
        self.crew.status.done = shares.into_iter().flatten().fold(0.0, f64::max).min(1.0);
    }
}
