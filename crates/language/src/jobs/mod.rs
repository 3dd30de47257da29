//! What a worker does for a language task. Workers are threads, which share one copy of the model.

mod audit;
mod probe;
mod score;
mod segment;
mod write;

use std::sync::{Arc, Mutex, PoisonError};

use rayon::ThreadPool;
use rlsmith_base::Failure;
use rlsmith_chat::Backend;
use rlsmith_engine::{self as engine, Launcher, Message, Monitor, Runner, Snapshots, Workers, platform};
use serde::{Deserialize, Serialize};

pub use self::audit::Audited;
pub use self::probe::TaskCheck;
pub(crate) use self::score::{Measures, Scoring, Shown, Subject};
pub(crate) use self::segment::{KEPT_BY_TRAINING, KEPT_FOR_TEST, Segment};
pub use self::write::Written;
use crate::checker::Checker;
use crate::context::{Context, unusable};
use crate::dialogue::World;
use crate::generator::pool;
use crate::task::Task;
use crate::trl::Trl;
use crate::workspace::{Home, Workspace};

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
    /// Has a model write rows for at most this long, and gives a [`Written`].
    Write(Option<f64>),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Job {
    pub threads: usize,
    pub home: Home,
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
    has_all_gpus: bool,
    workspace: Mutex<Option<Arc<Workspace>>>,
    /// Those that no runner has. A cluster makes a runner for each job, and a checker may be slow to start.
    idle_helpers: Mutex<Vec<Helpers>>,
}

/// What runs the user's code for one job at a time.
struct Helpers {
    checker: Checker,
    second_checker: Option<Checker>,
    world: World,
    /// The checkers know rows by their numbers, which change when rows are written.
    home: Home,
}

impl Shared {
    fn workspace(&self, home: &Home, world: &mut World, monitor: &Monitor) -> Result<Arc<Workspace>, Failure> {
        let tools = world.start(monitor)?;
        let mut loaded = self.workspace.lock().unwrap_or_else(PoisonError::into_inner);
        let trl = || Trl::new(&self.task.source, self.task.chat, self.has_all_gpus, self.launcher.clone());
        let workspace = match loaded.take().filter(|own| own.home == *home) {
            Some(workspace) => workspace,
            None => Workspace::load(&self.task, self.seed, tools, home, trl).map_err(unusable)?.into(),
        };
        Ok(loaded.insert(workspace).clone())
    }

    fn helpers(&self, home: &Home, monitor: &Monitor) -> Result<Helpers, Failure> {
        let task = &self.task;
        let mut world = World::of(task, self.launcher.clone());
        let workspace = self.workspace(home, &mut world, monitor)?;
        let checker =
            |parts| Checker::new(parts, task, &workspace.data, self.launcher.as_ref(), &workspace.ledger, monitor);
        let second_checker = task.second_parts().map_err(unusable)?.map(checker).transpose()?;
        Ok(Helpers { checker: checker(task.parts().map_err(unusable)?)?, second_checker, world, home: home.clone() })
    }
}

struct TaskRunner {
    shared: Arc<Shared>,
    pool: Option<ThreadPool>,
}

impl Runner for TaskRunner {
    fn run(&mut self, job: engine::Job, monitor: &Monitor, snapshots: Snapshots) -> Result<Message, Failure> {
        let Job { threads, home, work } = job.message.read()?;
        let kept = self.pool.take().filter(|pool| pool.current_num_threads() == threads);
        let pool = &*self.pool.insert(kept.map_or_else(|| pool(threads), Ok).map_err(unusable)?);
        let shared = &self.shared;
        let idle = || shared.idle_helpers.lock().unwrap_or_else(PoisonError::into_inner);
        let kept = idle().pop().filter(|own| own.home == home);
        let mut helpers = kept.map_or_else(|| pool.install(|| shared.helpers(&home, monitor)), Ok)?;
        let Helpers { checker, second_checker, world, .. } = &mut helpers;
        let workspace = shared.workspace(&home, world, monitor)?;
        workspace.ledger.keep_back(0.0);
        if let Some(trl) = workspace.speaker.trl() {
            // Loading the model must not pass for the time of a reply or a step.
            let mut session = trl.take();
            session.ask::<u32>(&serde_json::json!({"do": "checksum"}), monitor)?;
            trl.give_back(session);
        }
        for checker in second_checker.iter_mut().chain([&mut *checker]) {
            (checker.checks, checker.threads) = (Default::default(), threads);
        }

        let is_stopped = || monitor.is_stopped();
        let decoder = workspace.speaker.decoder(&is_stopped);
        let mut context = Context { workspace: &workspace, decoder, checker, world, monitor };
        let second = second_checker.as_mut();
        let output = match work {
            Work::Probe => {
                pool.install(|| probe::run(&shared.task, &mut context, second)).map(|check| Message::new(&check))
            }
            Work::Write(secs) => pool
                .install(|| write::run(&shared.task, shared.seed, secs, &mut context))
                .map(|done| Message::new(&done)),
            Work::Segment(segment) => {
                segment.run(&mut context, pool, &job.files, snapshots).map(|done| Message::new(&done))
            }
            Work::Score(scoring) => {
                pool.install(|| scoring.run(&mut context, second)).map(|scores| Message::new(&scores))
            }
        };
        drop(context);
        idle().push(helpers);
        output
    }
}

/// `is_search` says whether there may be several trials to run at once. `launcher` starts the user's Python.
pub fn workers(task: &Task, seed: u64, launcher: Option<Launcher>, jobs: Option<usize>, is_search: bool) -> Workers {
    let (task, has_all_gpus) = (task.clone(), jobs == Some(1));
    let at_once = match task.source.backend {
        _ if !is_search => 1,
        Backend::Trl => platform::gpus().clamp(1, jobs.unwrap_or(usize::MAX).max(1)),
        Backend::Native => cores(jobs).div_ceil(MOST_THREADS),
    };
    let shared =
        Shared { task, seed, launcher, has_all_gpus, workspace: Mutex::default(), idle_helpers: Mutex::default() };
    let shared = Arc::new(shared);
    Workers {
        jobs: Some(at_once),
        make_runner: Arc::new(move |_| Box::new(TaskRunner { shared: shared.clone(), pool: None })),
        process: None,
    }
}
