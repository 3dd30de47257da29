//! Jobs on other machines. A job travels with the file that it needs, and its files travel back, so no file system
//! is shared and only the driver writes the run. Whoever implements [`Cluster`] does the carrying.

use std::collections::{HashMap, VecDeque};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rlsmith_base::files::write_atomically;
use rlsmith_base::{Cause, Error, Failure};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use serde_json::Value;

use super::{Event, Executor};
use crate::job::{Job, Message};

const STOPPING_SECS: f64 = 3.0;

pub enum Arrival {
    Delivered(PackedOutput),
    /// What a job that is still out has reached.
    Snapshot(PackedOutput),
    /// This job is gone, as when its worker died after a snapshot.
    Lost(String),
    /// It was given up on.
    Abandoned,
    /// No job can run.
    Broken(String),
}

pub trait Cluster: Send + Sync {
    /// Connects, and refuses a cluster that could not run this request.
    fn open(&self, request: &Value) -> Result<(), Error>;

    /// How many jobs it can run at once, as far as is known now. 0 until the first worker has joined.
    fn workers(&self) -> usize;

    /// What a job may use on the smallest of its workers.
    fn memory_per_job(&self) -> Option<u64>;

    /// Has a [`ClusterWorker`](super::ClusterWorker) run the job once, on another worker if the first dies
    /// before it has sent a snapshot.
    fn submit(&self, ticket: usize, job: PackedJob);

    fn next(&self, timeout: Duration) -> Option<(usize, Arrival)>;

    /// Asks the jobs that are out to return soon.
    fn stop_jobs(&self);

    /// Makes the jobs that are out arrive at once, with nothing.
    fn abandon_jobs(&self);

    fn close(&self);
}

#[derive(Serialize, Deserialize)]
pub struct PackedJob {
    pub message: Message,
    pub checkpoint: Option<ByteBuf>,
    pub owns_folder: bool,
}

#[derive(Serialize, Deserialize)]
pub struct PackedOutput {
    pub result: Result<Message, Failure>,
    pub env_steps: u64,
    /// What the job left, by its path within the job's folder.
    pub files: Vec<(PathBuf, ByteBuf)>,
}

impl PackedJob {
    fn pack(Job { message, files }: Job) -> Result<Self, Failure> {
        let read = |path: PathBuf| {
            std::fs::read(&path)
                .map_err(|error| Failure::new(Cause::Settings, format!("cannot read {}: {error}", path.display())))
        };
        let checkpoint = files.checkpoint.map(read).transpose()?.map(ByteBuf::from);
        Ok(Self { message, checkpoint, owns_folder: files.owns_folder })
    }
}

impl PackedOutput {
    /// Writes its files into `folder`, and none outside it. A job that was given no folder leaves none.
    fn unpack(self, folder: &Path) -> Result<Message, Failure> {
        for (name, bytes) in &self.files {
            if folder.as_os_str().is_empty() || !name.components().all(|part| matches!(part, Component::Normal(_))) {
                continue;
            }
            let path = folder.join(name);
            std::fs::create_dir_all(path.parent().unwrap_or(folder))
                .and_then(|()| write_atomically(&path, bytes))
                .map_err(|error| Failure::new(Cause::Storage, format!("cannot write {}: {error}", path.display())))?;
        }
        self.result
    }
}

/// The latest job with some ticket.
#[derive(Default)]
struct Ticket {
    folder: PathBuf,
    env_steps: u64,
}

pub(super) struct ClusterExecutor {
    cluster: Arc<dyn Cluster>,
    most_jobs: usize,
    /// It follows the cluster's workers as they join and leave.
    workers: usize,
    tickets: HashMap<usize, Ticket>,
    unsent: VecDeque<(usize, Failure)>,
}

impl ClusterExecutor {
    pub fn open(cluster: Arc<dyn Cluster>, request: &Value, jobs: Option<usize>) -> Result<Self, Error> {
        let most_jobs = jobs.unwrap_or(usize::MAX).max(1);
        // Built first, so that a cluster that is refused is closed too.
        let mut executor = Self { cluster, most_jobs, workers: 0, tickets: HashMap::new(), unsent: VecDeque::new() };
        executor.cluster.open(request)?;
        executor.count_workers();
        Ok(executor)
    }

    fn count_workers(&mut self) {
        self.workers = self.cluster.workers();
    }
}

impl Executor for ClusterExecutor {
    fn width(&self) -> usize {
        // With no worker left, one job waits for the next to join.
        self.workers.clamp(1, self.most_jobs)
    }

    /// An adaptive cluster grows only for tasks that wait.
    fn capacity(&self) -> usize {
        (self.width() + self.width().div_ceil(2)).min(self.most_jobs)
    }

    fn has_workers(&self) -> bool {
        self.workers > 0
    }

    fn memory_per_job(&self) -> Option<u64> {
        self.cluster.memory_per_job()
    }

    fn submit(&mut self, worker: usize, job: Job) {
        self.tickets.insert(worker, Ticket { folder: job.files.folder.clone(), env_steps: 0 });
        match PackedJob::pack(job) {
            Ok(packed) => self.cluster.submit(worker, packed),
            Err(failure) => self.unsent.push_back((worker, failure)),
        }
    }

    fn next_event(&mut self, timeout: Duration) -> Option<(usize, Event)> {
        self.count_workers();
        if let Some((worker, failure)) = self.unsent.pop_front() {
            return Some((worker, Event::Done(Err(failure))));
        }
        let (worker, arrival) = self.cluster.next(timeout)?;
        let mut unpack = |output: PackedOutput| {
            let ticket = self.tickets.entry(worker).or_default();
            ticket.env_steps = output.env_steps;
            output.unpack(&ticket.folder)
        };
        let result = match arrival {
            // If it cannot be written, the job's end will say so.
            Arrival::Snapshot(output) => return Some((worker, Event::Snapshot(unpack(output).ok()?))),
            Arrival::Delivered(output) => unpack(output),
            Arrival::Lost(message) => Err(Failure::new(Cause::Crash, message)),
            Arrival::Abandoned => Err(Failure::new(Cause::Stopped, "the worker did not finish in time")),
            Arrival::Broken(message) => Err(Failure::new(Cause::Cluster, message)),
        };
        Some((worker, Event::Done(result)))
    }

    fn env_steps(&self, worker: usize) -> u64 {
        self.tickets.get(&worker).map_or(0, |ticket| ticket.env_steps)
    }

    fn stopping_secs(&self) -> f64 {
        STOPPING_SECS
    }

    fn stop_jobs(&mut self) {
        self.cluster.stop_jobs();
    }

    fn kill_jobs(&mut self) {
        self.cluster.abandon_jobs();
    }
}

impl Drop for ClusterExecutor {
    fn drop(&mut self) {
        self.cluster.stop_jobs();
        self.cluster.close();
    }
}
