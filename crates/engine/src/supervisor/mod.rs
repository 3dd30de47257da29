//! The one waiting loop. It keeps deadlines, shows progress and notices interruptions, for every kind of work.

mod scoring;
mod single;

use std::collections::BTreeSet;
use std::time::Duration;

use rlsmith_base::{Error, interrupted};

use crate::clock::Clock;
use crate::executor::{Event, Executor, LocalExecutor, Workers};
use crate::job::Job;
use crate::observer::{Observer, Status};

/// Before the user is told that a cluster has no worker.
const PATIENCE_SECS: f64 = 10.0;
const POLL: Duration = Duration::from_millis(50);
/// Crashes or freezes in a row, after which a job is taken to fail every time.
const MAX_TRANSIENT_FAILURES: usize = 4;
/// The trials' records keep the failures beyond these.
const MAX_WARNINGS: usize = 30;

/// What the loop waits on behalf of.
pub(crate) trait Workload {
    /// Starts what can be started. `has_news` is false if only time has passed.
    fn advance(&mut self, supervisor: &mut Supervisor, has_news: bool) -> Result<(), Error>;

    /// An event may also come from a job that an earlier workload gave up on.
    fn handle(&mut self, supervisor: &mut Supervisor, worker: usize, event: Event) -> Result<(), Error>;

    /// Whether anything is still to be waited for.
    fn is_waiting(&self) -> bool;

    /// Jobs that run past this are stopped, then killed, and at last left behind.
    fn deadline(&self) -> Option<f64>;
}

pub struct Supervisor<'a> {
    executor: Box<dyn Executor>,
    busy: BTreeSet<usize>,
    most_jobs: usize,
    pub(crate) is_on_cluster: bool,
    pub observer: &'a mut dyn Observer,
    pub status: Status,
    pub(crate) clock: Clock,
    /// When the budget ends, if it does at a time.
    pub budget_secs: Option<f64>,
    /// Steps taken outside trials.
    pub env_steps: u64,
    /// Those that the result will hold.
    pub warnings: Vec<String>,
    interrupted_at: Option<f64>,
}

impl<'a> Supervisor<'a> {
    /// For jobs on this machine that are no part of a run.
    pub fn local(workers: &Workers, observer: &'a mut dyn Observer) -> Result<Self, Error> {
        Ok(Self::new(Box::new(LocalExecutor::new(workers, None)?), Clock::start(), observer))
    }

    pub(crate) fn new(executor: Box<dyn Executor>, clock: Clock, observer: &'a mut dyn Observer) -> Self {
        Self {
            executor,
            busy: BTreeSet::new(),
            most_jobs: usize::MAX,
            is_on_cluster: false,
            observer,
            status: Status::default(),
            clock,
            budget_secs: None,
            env_steps: 0,
            warnings: Vec::new(),
            interrupted_at: None,
        }
    }

    /// How many jobs may run at once.
    pub fn width(&self) -> usize {
        self.executor.width().min(self.most_jobs)
    }

    /// The most that each job should use.
    pub fn memory_per_job(&self) -> u64 {
        self.executor.memory_per_job().unwrap_or_else(|| crate::platform::total_bytes() / self.width() as u64)
    }

    /// However long a batch system's queue is. The budget starts afterwards.
    pub(crate) fn await_workers(&mut self) -> Result<(), Error> {
        if self.executor.has_workers() {
            return Ok(());
        }
        let (since, mut has_said) = (self.now(), false);
        self.status.phase = "waiting for a cluster worker";
        while !self.executor.has_workers() {
            if let Some((_, Event::Done(Err(failure)))) = self.executor.next_event(POLL) {
                return Err(Error::Input(failure.message));
            }
            if self.now() - since > PATIENCE_SECS && !std::mem::replace(&mut has_said, true) {
                self.observer
                    .warning("the cluster has no worker yet; if none is on its way, start one with `dask worker`");
            }
            self.show_status_and_heed_interruption();
            if self.is_interrupted() {
                return Err(interrupted(None));
            }
        }
        self.clock.go_back_to(since);
        Ok(())
    }

    /// Whether it runs one job on each core of this machine.
    pub fn has_every_core(&self) -> bool {
        !self.is_on_cluster && self.width() == crate::platform::cores()
    }

    /// For jobs that each keep several cores busy.
    pub fn narrow_to(&mut self, jobs: usize) {
        self.most_jobs = jobs.max(1);
    }

    pub fn now(&self) -> f64 {
        self.clock.secs()
    }

    pub(crate) fn secs_left(&self) -> Option<f64> {
        self.budget_secs.map(|limit| (limit - self.now()).max(0.0))
    }

    pub(crate) fn is_past(&self, deadline: Option<f64>) -> bool {
        deadline.is_some_and(|deadline| deadline <= self.now())
    }

    pub(crate) fn is_interrupted(&self) -> bool {
        self.interrupted_at.is_some()
    }

    /// Shows a warning and keeps it for the result, once.
    pub fn warn(&mut self, warning: String) {
        if self.warnings.len() < MAX_WARNINGS && !self.warnings.contains(&warning) {
            self.observer.warning(&warning);
            self.warnings.push(warning);
        }
    }

    pub(crate) fn idle_worker(&self) -> Option<usize> {
        if self.busy.len() >= self.executor.capacity().min(self.most_jobs) {
            return None;
        }
        (0..).find(|worker| !self.busy.contains(worker))
    }

    pub(crate) fn submit(&mut self, worker: usize, job: Job) {
        if job.files.owns_folder {
            // A job that starts again must not find its own half-written files.
            _ = std::fs::remove_dir_all(&job.files.folder);
        }
        self.busy.insert(worker);
        self.executor.submit(worker, job);
    }

    /// The steps that a worker's latest job has taken.
    pub(crate) fn steps_of(&self, worker: usize) -> u64 {
        self.executor.env_steps(worker)
    }

    /// Returns once the workload waits for nothing, or its jobs have been left behind. After an interruption, jobs get
    /// a moment to save themselves.
    pub(crate) fn wait(&mut self, workload: &mut dyn Workload) -> Result<(), Error> {
        let mut has_news = true;
        loop {
            if !self.is_interrupted() {
                workload.advance(self, has_news)?;
                self.show_status_and_heed_interruption();
            }
            match self.interrupted_at {
                Some(at) if self.busy.is_empty() || self.now() - at > self.executor.stopping_secs() => {
                    return Err(interrupted(None));
                }
                None if !workload.is_waiting() => return Ok(()),
                _ => {}
            }
            let width = self.width();
            let event = self.executor.next_event(POLL);
            // A worker that has joined a cluster is news too.
            has_news = event.is_some() || self.width() != width;
            let has_ended = matches!(event, Some((_, Event::Done(_))));
            if let Some((worker, event)) = event {
                self.pass_on(workload, worker, event)?;
            }
            if !has_ended && !self.is_interrupted() && !self.enforce(workload.deadline()) {
                return Ok(());
            }
        }
    }

    fn show_status_and_heed_interruption(&mut self) {
        self.status.secs_left = self.secs_left();
        self.observer.status(&self.status);
        if self.observer.interrupted() {
            self.interrupted_at = Some(self.now());
            self.executor.hurry();
            self.executor.stop_jobs();
        }
    }

    fn pass_on(&mut self, workload: &mut dyn Workload, worker: usize, event: Event) -> Result<(), Error> {
        if let Event::Done(result) = &event {
            self.busy.remove(&worker);
            // A failure now may be the interruption's own doing, so it is not held against the job.
            if result.is_err() && self.is_interrupted() {
                return Ok(());
            }
        }
        workload.handle(self, worker, event)
    }

    /// Stops, then kills, jobs that run past `deadline`. False once there is no point in waiting for them.
    fn enforce(&mut self, deadline: Option<f64>) -> bool {
        let Some(late_secs) = deadline.map(|deadline| self.now() - deadline).filter(|&late| late >= 0.0) else {
            return true;
        };
        let stopping_secs = self.executor.stopping_secs();
        self.executor.stop_jobs();
        if late_secs > stopping_secs {
            self.executor.kill_jobs();
        }
        late_secs < 3.0 * stopping_secs
    }
}
