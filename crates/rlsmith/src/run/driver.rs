//! The outer loop: asks the strategy what to do, keeps the workers busy with it, and records what comes back.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Instant;

use rlsmith_base::{Cause, Error, Failure, Role, Seeds, mix};
use rlsmith_search as search;
use rlsmith_search::{Origin, Proposal};

use super::candidates::Candidates;
use super::plan::Plan;
use super::strategy::Strategist;
use crate::clock::Clock;
use crate::crew::{Crew, POLL};
use crate::design::{Design, Designer};
use crate::executor::Event;
use crate::memory;
use crate::request::{Goal, Search};
use crate::store::{PolicyKey, Store};
use crate::trial::{Composition, Stint, Trial};
use crate::work::{Job, Output, Progress, Report, Segment};

/// Failures in a row after which the environment, or else the fixed settings, are taken never to work.
const HOPELESS_ENVIRONMENT: usize = 5;
const HOPELESS_SETTINGS: usize = 30;
/// The trials' records keep the failures beyond these.
const MAX_WARNINGS: usize = 30;

pub(super) struct Driver<'a> {
    pub plan: Plan,
    pub strategist: Strategist,
    pub store: &'a mut Store,
    pub trials: &'a mut Vec<Trial>,
    pub crew: Crew<'a>,
    pub clock: Clock,
    pub warnings: Vec<String>,
    pub candidates: Candidates,
    pub designer: Option<Designer>,
    /// The trial in each lane.
    pub lanes: BTreeMap<usize, usize>,
    /// Trials with a stint that no lane is working on.
    pub paused: BTreeSet<usize>,
    /// The trials as the strategy sees them, and those that have changed since.
    pub history: Vec<search::Trial>,
    pub stale: BTreeSet<usize>,
    /// Trials that have changed since the last commit, and checkpoints to remove after it.
    pub changed: BTreeSet<usize>,
    pub obsolete: Vec<PathBuf>,
    pub failures_in_a_row: Vec<Failure>,
    /// The policy in the run's policy file.
    pub published: Option<(PolicyKey, u64)>,
}

impl<'a> Driver<'a> {
    pub fn new(
        plan: Plan,
        store: &'a mut Store,
        trials: &'a mut Vec<Trial>,
        crew: Crew<'a>,
        clock: Clock,
    ) -> Result<Self, Error> {
        let (candidates, crew) = (Candidates::new(&plan)?, Crew { batch: plan.batch(), ..crew });
        let strategist = Strategist::new(&plan, &candidates);
        let paused = trials.iter().filter(|trial| trial.stint.is_some()).map(|trial| trial.id).collect();
        let (stale, warnings) = ((0..trials.len()).collect(), plan.checkup.problems.clone());
        let (lanes, history, changed, obsolete, failures_in_a_row) = Default::default();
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
            paused,
            history,
            stale,
            changed,
            obsolete,
            failures_in_a_row,
            published: None,
            designer: None,
        };
        std::mem::take(&mut driver.candidates.warnings).into_iter().for_each(|warning| driver.warn(warning));
        Ok(driver)
    }

    pub fn warn(&mut self, warning: String) {
        if self.warnings.len() < MAX_WARNINGS && !self.warnings.contains(&warning) {
            self.crew.observer.warning(&warning);
            self.warnings.push(warning);
        }
    }

    pub fn touch(&mut self, trial: usize) {
        self.changed.insert(trial);
        self.stale.insert(trial);
    }

    pub fn refresh_history(&mut self) {
        let view = |trial: &Trial| search::Trial {
            point: self.candidates.point(trial),
            origin: trial.origin,
            state: trial.state(),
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
        for id in std::mem::take(&mut self.stale) {
            match self.history.get_mut(id) {
                Some(seen) => *seen = view(&self.trials[id]),
                None => self.history.push(view(&self.trials[id])),
            }
        }
    }

    pub fn search(&mut self) -> Result<(), Error> {
        self.crew.status.phase = if self.plan.is_training() { "training" } else { "searching" };
        self.refuse_damaged_checkpoints()?;
        self.prepare_rewards()?;
        let (mut deadline, mut is_over, mut has_news) = (None::<Instant>, false, true);
        let mut last_commit = Instant::now();
        loop {
            if has_news && !is_over {
                if self.has_reached_target() || self.is_hopeless() {
                    (deadline, is_over) = (Some(Instant::now()), true);
                } else {
                    match self.fill_lanes() {
                        Err(Error::Interrupted { .. }) => return self.interrupt(),
                        filled => filled?,
                    }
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
            let lanes = self.crew.pool.len();
            let event = self.crew.pool.next_event(POLL);
            // A worker that has joined a cluster is news too.
            has_news = event.is_some() || self.crew.pool.len() != lanes;
            event.map_or(Ok(()), |(lane, event)| self.handle(lane, event))?;
        }
        for trial in 0..self.trials.len() {
            self.end_stint(trial);
        }
        self.commit()?;
        match self.failures_in_a_row.pop() {
            Some(failure) if self.leader().is_none() || self.plan.is_training() => Err(match self.trials.len() {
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
        while self.crew.pool.is_busy() && asked.elapsed().as_secs_f64() < self.crew.pool.stopping_secs() {
            match self.crew.pool.next_event(POLL) {
                // A failure now may be the interruption's own doing, so it is not held against the trial.
                Some((lane, event @ (Event::Snapshot(_) | Event::Done(Ok(_))))) => self.handle(lane, event)?,
                _ => continue,
            }
        }
        self.commit()?;
        Err(rlsmith_base::interrupted(None))
    }

    fn fill_lanes(&mut self) -> Result<(), Error> {
        while let Some(lane) = self.crew.pool.idle_lane().filter(|_| !self.is_hopeless()) {
            let Some(trial) = self.paused.pop_first().map_or_else(|| self.propose(), |id| Ok(Some(id)))? else { break };
            if let Some(segment) = self.segment(trial) {
                // Stored first, so that a crash now cannot make the strategy choose differently.
                self.commit()?;
                self.lanes.insert(lane, trial);
                self.crew.pool.submit(lane, Job::Segment(Box::new(segment)));
            }
        }
        Ok(())
    }

    /// Asks the strategy for work, and returns the trial that is to do it.
    fn propose(&mut self) -> Result<Option<usize>, Error> {
        self.refresh_history();
        let (id, cost) = match self.strategist.next(&self.history, self.budget()) {
            Proposal::Nothing => return Ok(None),
            Proposal::Extend { trial, cost } => (trial, cost),
            Proposal::Start { mut point, origin, cost } => {
                let composition =
                    Composition { weights: self.candidates.weights(&point), ..self.redesign(&mut point, origin)? };
                let is_new = !matches!(origin, Origin::Repeat { .. } | Origin::Offspring { .. });
                let config = self.candidates.config(&point, &self.plan, cost, is_new).map_err(Error::Input)?;
                let (id, run_seed) = (self.trials.len(), self.plan.request.seed);
                let seed = if self.plan.is_training() { run_seed } else { mix(run_seed, id as u64) >> 33 };
                let planned_steps = match origin {
                    Origin::Repeat { of } | Origin::Offspring { of, .. } => self.trials[of].planned_steps,
                    _ => self.plan.planned_steps(&config, cost),
                };
                self.trials.push(Trial { composition, ..Trial::new(id, config, seed, origin, planned_steps) });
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
        self.trials[id].stint =
            Some(Stint { allowance, validation, may_go_on, progress: Progress::default(), mishaps: 0 });
        self.touch(id);
        Ok(Some(id))
    }

    /// The job for a trial's stint. If it would not fit in memory, the trial fails instead.
    fn segment(&mut self, id: usize) -> Option<Segment> {
        let (trial, plan) = (&self.trials[id], &self.plan);
        let Stint { mut allowance, validation, may_go_on, mut progress, .. } = trial.stint.clone()?;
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
            start_from: trial.checkpoint.as_ref().map(|name| self.checkpoint_path(name)).filter(|path| path.exists()),
            checkpoint_stem: self.store.checkpoints().join(format!("trial-{id}")),
            may_go_on,
            allowance,
            validation,
            seeds: Seeds::new(Role::Validation, plan.request.seed),
            episode_cap: plan.checkup.episode_cap,
            by_metric: plan.request.env.metric.is_some(),
            keeps_endings: matches!(&plan.request.goal, Goal::Fit(Search { design: Some(Design::Llm(_)), .. })),
            one_instance: plan.max_instances == Some(1),
            so_far: Report { progress, policy },
        })
    }

    fn handle(&mut self, lane: usize, event: Event) -> Result<(), Error> {
        let Some(&id) = self.lanes.get(&lane) else { return Ok(()) };
        let is_done = matches!(event, Event::Done(_));
        match event {
            Event::Snapshot(report) => {
                self.failures_in_a_row.clear();
                self.note_progress(id, *report);
            }
            Event::Done(Ok(Output::Trained(report))) => {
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
            Event::Done(Err(failure)) if failure.ends_run() => return Err(failure.into()),
            Event::Done(Err(failure)) => {
                self.fail(id, failure, self.crew.pool.env_steps(lane));
            }
        }
        if is_done {
            self.lanes.remove(&lane);
            self.paused.extend(self.trials[id].stint.is_some().then_some(id));
        }
        Ok(())
    }
}
