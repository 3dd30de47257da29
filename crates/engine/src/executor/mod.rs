//! Runs jobs side by side: in threads, in worker processes, in the caller's own thread for debugging, or on a
//! cluster. No executor looks inside a job.

mod cluster;
mod cluster_worker;
mod leaks;
mod local;
mod process;
pub mod protocol;
mod worker;

use std::ffi::OsString;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use rlsmith_base::{Error, Failure};
use serde_json::Value;

use self::cluster::ClusterExecutor;
pub use self::cluster::{Arrival, Cluster, PackedJob, PackedOutput};
pub use self::cluster_worker::ClusterWorker;
pub use self::leaks::watch_for_leaks;
pub(crate) use self::local::LocalExecutor;
pub use self::process::AFTER_CRASH;
pub use self::worker::serve;
use crate::job::{Job, Message, Monitor, Runner};
pub use crate::job::{from_bytes, to_bytes};

/// How to start a process in the caller's own interpreter.
#[derive(Clone)]
pub struct Launcher {
    pub program: OsString,
    pub arguments: Vec<OsString>,
    pub variables: Vec<(OsString, OsString)>,
    /// The caller's objects, which a name cannot carry.
    pub payload: Vec<u8>,
}

impl Launcher {
    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        command.args(&self.arguments).envs(self.variables.iter().cloned());
        command
    }
}

/// A worker process, which calls [`serve`].
#[derive(Clone)]
pub struct ProcessPlan {
    pub launcher: Launcher,
    /// What it builds its runner from.
    pub setup: Message,
    /// How long the user's code may be silent.
    pub timeout_secs: f64,
}

type MakeRunner = dyn Fn(Arc<Monitor>) -> Box<dyn Runner> + Send + Sync;

/// What runs a problem's jobs.
#[derive(Clone)]
pub struct Workers {
    /// `None` for every core or a whole cluster. With 0, what would get a process runs in the caller's thread.
    pub jobs: Option<usize>,
    /// Builds a runner in this process.
    pub make_runner: Arc<MakeRunner>,
    /// Set if the jobs run code that might take a process down.
    pub process: Option<ProcessPlan>,
}

/// What a run's jobs are done with, and where.
pub struct Backends {
    pub workers: Workers,
    pub cluster: Option<Arc<dyn Cluster>>,
}

impl Backends {
    pub(crate) fn start(&self, request: &Value, logs: &Path) -> Result<Box<dyn Executor>, Error> {
        Ok(match &self.cluster {
            Some(cluster) => Box::new(ClusterExecutor::open(cluster.clone(), request, self.workers.jobs)?),
            None => Box::new(LocalExecutor::new(&self.workers, Some(logs))?),
        })
    }
}

pub(crate) enum Event {
    Snapshot(Message),
    Done(Result<Message, Failure>),
}

/// Workers are numbered from 0. Each job ends with exactly one [`Event::Done`], unless its worker is stuck for good.
pub(crate) trait Executor {
    /// How many jobs may run at once.
    fn width(&self) -> usize;

    /// How many jobs may be out at once, running or queued.
    fn capacity(&self) -> usize {
        self.width()
    }

    fn has_workers(&self) -> bool {
        true
    }

    /// `None` if the jobs share this machine's.
    fn memory_per_job(&self) -> Option<u64> {
        None
    }

    fn submit(&mut self, worker: usize, job: Job);

    fn next_event(&mut self, timeout: Duration) -> Option<(usize, Event)>;

    /// The steps that a worker's latest job has taken.
    fn env_steps(&self, worker: usize) -> u64;

    /// How long jobs get to return after being asked to stop.
    fn stopping_secs(&self) -> f64;

    /// Asks every job to return soon with what it has.
    fn stop_jobs(&mut self);

    /// Gives up on the jobs that are still running.
    fn kill_jobs(&mut self);

    /// Gives the user's code less time to close when the executor is dropped.
    fn hurry(&mut self) {}
}
