//! The one driver: keeps the workers busy with trials, and records what comes back.

mod question;
mod records;
mod search;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use rlsmith_base::{Cause, Error, Failure};

use self::question::OpenQuestion;
use crate::executor::Event;
use crate::job::{Job, JobFiles};
use crate::problem::{Assignment, Problem};
use crate::run::Run;
use crate::store::ArtifactKey;
use crate::supervisor::{Supervisor, Workload};
use crate::trial::SegmentResult;

/// While nothing happens, the time that has been spent is stored this often.
const COMMIT_SECS: f64 = 1.0;

pub(crate) struct Driver<'a, P: Problem> {
    pub problem: P,
    pub run: Run<'a, P::Detail>,
    /// The trial on each worker.
    running: BTreeMap<usize, usize>,
    /// Trials with a segment under way that no worker has.
    paused: BTreeSet<usize>,
    question: Option<OpenQuestion>,
    /// In this session, so that code that has been mended gets a new chance.
    failures_in_a_row: Vec<Failure>,
    /// Checkpoints to remove after the next commit.
    obsolete: Vec<PathBuf>,
    /// The artifact in the run's own file, with its steps.
    published: Option<(ArtifactKey, u64)>,
}

pub(crate) enum Next {
    /// This trial has been given a segment.
    Trial(usize),
    /// There will be more once the open question is answered.
    Wait,
    Nothing,
}

/// Where a stage of the run gets its trials: from the strategy, or from the test.
pub(crate) trait Stage<P: Problem> {
    fn next(&mut self, driver: &mut Driver<P>, supervisor: &mut Supervisor) -> Result<Next, Error>;

    /// From then on nothing starts, and what runs is stopped.
    fn deadline(&self, driver: &Driver<P>, supervisor: &Supervisor) -> Option<f64>;

    /// Whether paused trials go on in this stage. Those that do are ended with it.
    fn has_trials(&self) -> bool {
        true
    }
}

/// A stage as the supervisor sees it.
struct Trials<'a, 'b, P: Problem> {
    driver: &'a mut Driver<'b, P>,
    stage: &'a mut dyn Stage<P>,
    deadline: Option<f64>,
    is_over: bool,
    awaits_answer: bool,
    committed_at: f64,
}

impl<'a, P: Problem> Driver<'a, P> {
    pub fn new(problem: P, run: Run<'a, P::Detail>) -> Self {
        Self {
            problem,
            paused: run.trials().iter().filter(|trial| trial.is_running()).map(|trial| trial.id).collect(),
            run,
            running: BTreeMap::new(),
            question: None,
            failures_in_a_row: Vec::new(),
            obsolete: Vec::new(),
            published: None,
        }
    }

    /// Runs a stage's trials to their end. If it is interrupted, they stay as they are stored.
    pub fn drive(&mut self, stage: &mut dyn Stage<P>, supervisor: &mut Supervisor) -> Result<(), Error> {
        let committed_at = supervisor.now();
        let mut trials =
            Trials { driver: self, stage, deadline: None, is_over: false, awaits_answer: false, committed_at };
        let waited = supervisor.wait(&mut trials);
        if let Err(Error::Interrupted { .. }) = waited {
            self.commit(supervisor)?;
        }
        waited?;
        self.give_up_question(supervisor)?;
        if stage.has_trials() {
            self.paused.extend(std::mem::take(&mut self.running).into_values());
            for id in std::mem::take(&mut self.paused) {
                self.cut_short(id, supervisor);
            }
        }
        self.commit(supervisor)
    }

    /// The job for a trial's segment.
    fn job(&self, id: usize, supervisor: &Supervisor) -> Result<Job, Failure> {
        let store = &self.run.store;
        let trial = &self.run.trials()[id];
        let segment = trial.running().cloned().unwrap_or_default();
        let mut assignment = Assignment { plan: segment.plan, so_far: SegmentResult::default() };
        let files = if self.run.plan.has_artifacts() {
            let existing = |name: &Option<PathBuf>| Some(store.checkpoint(name.as_ref()?)).filter(|path| path.exists());
            let snapshot = existing(&segment.progress.checkpoint);
            // Without the checkpoint of its snapshot, the segment starts again.
            if snapshot.is_some() || segment.progress.checkpoint.is_none() {
                assignment.so_far.progress = segment.progress;
                assignment.so_far.artifact = store.artifacts.get(ArtifactKey::under_way(id)).to_vec();
            }
            let checkpoint = snapshot.or_else(|| existing(&trial.checkpoint));
            JobFiles { checkpoint, folder: store.checkpoints(), ..JobFiles::default() }
        } else {
            JobFiles { folder: store.trial_folder(id), owns_folder: true, ..JobFiles::default() }
        };
        if let Some(secs) = &mut assignment.plan.allowance.secs
            && let Some(left) = self.run.secs_left(supervisor)
        {
            *secs = secs.min(assignment.so_far.progress.secs + left);
        }
        Ok(Job { message: self.problem.train(trial, assignment, &self.run)?, files })
    }

    fn submit(&mut self, id: usize, worker: usize, supervisor: &mut Supervisor) -> Result<(), Error> {
        match self.job(id, supervisor) {
            Ok(job) => {
                // Stored first, so that a crash now cannot make the strategy choose differently.
                self.commit(supervisor)?;
                self.running.insert(worker, id);
                supervisor.submit(worker, job);
            }
            Err(failure) => {
                self.fail(id, failure, 0, supervisor);
                self.pause_if_unfinished(id);
            }
        }
        Ok(())
    }

    fn pause_if_unfinished(&mut self, id: usize) {
        if self.run.trials()[id].is_running() {
            self.paused.insert(id);
        }
    }

    fn handle_result(&mut self, id: usize, result: SegmentResult<P::Detail>, steps: u64, supervisor: &mut Supervisor) {
        let steps_before = self.run.trials()[id].running().map_or(0, |segment| segment.progress.env_steps);
        let is_stuck = result.progress.env_steps == steps_before && steps > steps_before;
        let is_pruned = result.is_pruned;
        let has_ended = result.progress.finished || is_pruned;
        self.note_progress(id, result);
        if has_ended {
            self.failures_in_a_row.clear();
            self.end_segment(id, is_pruned, supervisor);
        } else if is_stuck && !supervisor.is_interrupted() {
            let message = "it was stopped while validating, by the budget or by a leak in the environment";
            self.fail(id, Failure::new(Cause::Stopped, message), steps, supervisor);
        }
    }

    fn update_status(&self, supervisor: &mut Supervisor, has_news: bool) {
        let run = &self.run;
        if has_news {
            let has_result = run.trials().iter().filter(|trial| !trial.is_running() || trial.best.is_some());
            supervisor.status.trials = has_result.count();
            supervisor.status.best =
                run.leader().and_then(|trial| Some((trial.score()?, trial.candidate.algorithm.clone())));
        }
        let limits = &run.budget.limits;
        let steps = || run.env_steps(supervisor) + self.running.keys().map(|&at| supervisor.steps_of(at)).sum::<u64>();
        let shares = [
            limits.secs.map(|limit| supervisor.now() / limit),
            run.plan.single_training.or(limits.env_steps).map(|limit| steps() as f64 / limit as f64),
            limits.trials.map(|limit| supervisor.status.trials as f64 / limit as f64),
        ];
        supervisor.status.done = shares.into_iter().flatten().fold(0.0, f64::max).min(1.0);
    }
}

impl<P: Problem> Trials<'_, '_, P> {
    /// A deadline that has once passed stays.
    fn review_deadline(&mut self, supervisor: &Supervisor) {
        if !self.is_over {
            self.deadline = self.stage.deadline(self.driver, supervisor);
            self.is_over = supervisor.is_past(self.deadline);
        }
    }

    fn fill_workers(&mut self, supervisor: &mut Supervisor) -> Result<(), Error> {
        while let Some(worker) = supervisor.idle_worker() {
            let paused = if self.stage.has_trials() { self.driver.paused.pop_first() } else { None };
            let next = match paused {
                Some(id) => Next::Trial(id),
                None => self.stage.next(self.driver, supervisor)?,
            };
            let Next::Trial(id) = next else {
                self.awaits_answer = matches!(next, Next::Wait);
                break;
            };
            self.driver.submit(id, worker, supervisor)?;
        }
        Ok(())
    }
}

impl<P: Problem> Workload for Trials<'_, '_, P> {
    fn advance(&mut self, supervisor: &mut Supervisor, has_news: bool) -> Result<(), Error> {
        let has_news = self.driver.collect_answer(supervisor)? || has_news;
        self.is_over |= supervisor.is_past(self.deadline);
        // How long an answer has been awaited may decide what starts, so time alone is news then.
        if std::mem::take(&mut self.awaits_answer) || has_news {
            self.review_deadline(supervisor);
            if !self.is_over {
                self.fill_workers(supervisor)?;
                self.review_deadline(supervisor);
            }
        }
        if has_news || supervisor.now() - self.committed_at >= COMMIT_SECS {
            self.driver.commit(supervisor)?;
            self.committed_at = supervisor.now();
        }
        self.driver.update_status(supervisor, has_news);
        Ok(())
    }

    fn handle(&mut self, supervisor: &mut Supervisor, worker: usize, event: Event) -> Result<(), Error> {
        let driver = &mut *self.driver;
        let Some(&id) = driver.running.get(&worker) else { return Ok(()) };
        let result = match event {
            Event::Snapshot(snapshot) => {
                if driver.run.plan.has_artifacts() {
                    driver.failures_in_a_row.clear();
                }
                driver.note_progress(id, snapshot.read()?);
                return Ok(());
            }
            Event::Done(result) => result.and_then(|output| output.read()),
        };
        let steps = supervisor.steps_of(worker);
        match result {
            Ok(result) => driver.handle_result(id, result, steps, supervisor),
            Err(failure) if failure.ends_run() => return Err(failure.into()),
            Err(failure) => driver.fail(id, failure, steps, supervisor),
        }
        driver.running.remove(&worker);
        driver.pause_if_unfinished(id);
        Ok(())
    }

    fn is_waiting(&self) -> bool {
        !self.driver.running.is_empty() || self.awaits_answer
    }

    fn deadline(&self) -> Option<f64> {
        self.deadline
    }
}
