//! What a worker does for a language task. Workers are threads, which share one copy of the model.

mod probe;
mod score;
mod segment;

use std::sync::{Arc, Mutex, PoisonError};

use rayon::ThreadPool;
use rlsmith_base::Failure;
use rlsmith_engine::{self as engine, Launcher, Message, Monitor, Runner, Snapshots, Workers, platform};
use rlsmith_transformer::Decoder;
use serde::{Deserialize, Serialize};

pub use self::probe::TaskCheck;
pub(crate) use self::score::{Measures, Scoring, Subject};
pub(crate) use self::segment::Segment;
use crate::checker::Checker;
use crate::generator::pool;
use crate::methods::{Context, unusable};
use crate::task::Task;
use crate::workspace::Workspace;

/// A small model's batches cannot keep more busy, so further cores run further trials.
const MOST_THREADS: usize = 8;

#[derive(Serialize, Deserialize)]
pub(crate) enum Work {
    /// Gives a [`TaskCheck`].
    Probe,
    /// Gives the engine's `SegmentResult`.
    Segment(Box<Segment>),
    /// Gives the engine's `Scores`.
    Score(Scoring),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Job {
    pub threads: usize,
    pub work: Work,
}

/// `--jobs` counts cores here.
pub(crate) fn cores(jobs: Option<usize>) -> usize {
    jobs.unwrap_or_else(platform::cores).max(1)
}

struct Shared {
    task: Task,
    seed: u64,
    launcher: Option<Launcher>,
    workspace: Mutex<Option<Arc<Workspace>>>,
    /// Those that no runner has. A cluster makes a runner for each job, and a checker may be slow to start.
    idle_checkers: Mutex<Vec<Checker>>,
}

impl Shared {
    fn workspace(&self) -> Result<Arc<Workspace>, Failure> {
        let mut loaded = self.workspace.lock().unwrap_or_else(PoisonError::into_inner);
        let workspace = match loaded.take() {
            Some(workspace) => workspace,
            None => Workspace::load(&self.task, self.seed).map_err(unusable)?.into(),
        };
        Ok(loaded.insert(workspace).clone())
    }
}

struct TaskRunner {
    shared: Arc<Shared>,
    pool: Option<ThreadPool>,
}

impl Runner for TaskRunner {
    fn run(&mut self, job: engine::Job, monitor: &Monitor, snapshots: Snapshots) -> Result<Message, Failure> {
        let Job { threads, work } = job.message.read()?;
        let kept = self.pool.take().filter(|pool| pool.current_num_threads() == threads);
        let pool = &*self.pool.insert(kept.map_or_else(|| pool(threads), Ok).map_err(unusable)?);
        let shared = &self.shared;
        let workspace = pool.install(|| shared.workspace())?;
        let idle = || shared.idle_checkers.lock().unwrap_or_else(PoisonError::into_inner);
        let mut checker = idle().pop().unwrap_or_else(|| Checker::new(&shared.task, shared.launcher.clone()));
        checker.checks = Default::default();

        let is_stopped = || monitor.is_stopped();
        let decoder = Decoder::new(&workspace.model, &workspace.chat.end_tokens, &is_stopped);
        let context = &mut Context { workspace: &workspace, decoder, checker: &mut checker, monitor };
        let output = match work {
            Work::Probe => pool.install(|| probe::run(&shared.task, context)).map(|check| Message::new(&check)),
            Work::Segment(segment) => segment.run(context, pool, &job.files, snapshots).map(|done| Message::new(&done)),
            Work::Score(scoring) => pool.install(|| scoring.run(context)).map(|scores| Message::new(&scores)),
        };
        idle().push(checker);
        output
    }
}

/// `is_search` says whether there may be several trials to run at once. `launcher` starts Python checkers.
pub fn workers(task: &Task, seed: u64, launcher: Option<Launcher>, jobs: Option<usize>, is_search: bool) -> Workers {
    let shared =
        Shared { task: task.clone(), seed, launcher, workspace: Mutex::default(), idle_checkers: Mutex::default() };
    let shared = Arc::new(shared);
    Workers {
        jobs: Some(if is_search { cores(jobs).div_ceil(MOST_THREADS) } else { 1 }),
        make_runner: Arc::new(move |_| Box::new(TaskRunner { shared: shared.clone(), pool: None })),
        process: None,
    }
}
