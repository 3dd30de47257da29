//! Runs jobs side by side: in threads for native environments, in worker processes for others, in the caller's
//! own thread for debugging, or on a cluster.

pub mod cluster;
mod log;
mod process;
mod protocol;
mod station;
mod worker;

use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

use rlsmith_base::{Cause, Error, Failure};

use self::cluster::{Arrival, Cluster, Parcel};
use self::process::Remote;
use self::protocol::Setup;
use crate::request::{EnvSpec, Request};
use crate::source::{Provider, Source};
use crate::task::with_task;
use crate::work::{Job, Monitor, Output, Report, execute};

pub use station::Station;
pub use worker::serve;

pub(crate) use self::log::Log;

/// How long jobs get to return after being asked to stop, here and with a network in between.
const STOPPING_SECS: f64 = 0.7;
const CLUSTER_STOPPING_SECS: f64 = 3.0;

pub(crate) fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

pub(crate) enum Event {
    Snapshot(Box<Report>),
    Done(Result<Output, Failure>),
}

/// How firmly a lane's worker process is to be ended.
#[derive(Default)]
struct Dismissal(AtomicU8);

impl Dismissal {
    const KILL_JOB: u8 = 1;
    const HURRY: u8 = 2;

    fn has(&self, flag: u8) -> bool {
        self.0.load(Relaxed) & flag != 0
    }
}

enum Runner {
    Thread(mpsc::Sender<Job>, Option<JoinHandle<()>>),
    Inline(Box<dyn Source>),
    /// With the folder that its job's files are for.
    Cluster(Option<PathBuf>),
}

struct Lane {
    runner: Runner,
    monitor: Arc<Monitor>,
    dismissal: Arc<Dismissal>,
    busy: bool,
}

pub(crate) struct Pool {
    lanes: Vec<Lane>,
    width: usize,
    sender: mpsc::Sender<(usize, Event)>,
    events: mpsc::Receiver<(usize, Event)>,
    /// How many instances each lane may keep alive.
    pub max_instances: Option<usize>,
    /// With the most jobs that may be on it at once.
    cluster: Option<(Arc<dyn Cluster>, usize)>,
}

impl Pool {
    /// `jobs` is `None` for every core. Workers' output goes to files in `logs`, if that is given.
    pub fn new(
        provider: &Arc<dyn Provider>,
        env: &EnvSpec,
        jobs: Option<usize>,
        logs: Option<&Path>,
    ) -> Result<Self, Error> {
        let wanted = jobs.unwrap_or_else(cores);
        let count = wanted.min(env.max_envs.unwrap_or(usize::MAX)).max(1);
        let (sender, events) = mpsc::channel();
        let mut pool = Self {
            lanes: Vec::new(),
            width: count,
            sender,
            events,
            max_instances: env.max_envs.map(|most| most / count),
            cluster: None,
        };
        let is_foreign = provider.worker().is_some();
        for index in 0..count {
            let (monitor, dismissal) = (Arc::<Monitor>::default(), Arc::<Dismissal>::default());
            let setup = Setup { env: env.clone(), max_instances: pool.max_instances, payload: Vec::new() };
            let runner = if wanted == 0 && is_foreign {
                Runner::Inline(with_task(provider.source(env, pool.max_instances, monitor.clone()), &env.task))
            } else {
                let (jobs, queue) = mpsc::channel();
                let (provider, events, monitor, dismissal) =
                    (provider.clone(), pool.sender.clone(), monitor.clone(), dismissal.clone());
                let log = logs.map(|folder| folder.join(format!("worker-{index}.log")));
                let work = move || {
                    let mut snapshot = |report| _ = events.send((index, Event::Snapshot(Box::new(report))));
                    let done = |result| _ = events.send((index, Event::Done(result)));
                    if is_foreign {
                        let mut remote = Remote::new(provider, setup, log, dismissal);
                        queue.iter().for_each(|job| done(remote.run(job, &monitor, &mut snapshot)));
                    } else {
                        let mut source = with_task(
                            provider.source(&setup.env, setup.max_instances, monitor.clone()),
                            &setup.env.task,
                        );
                        queue.iter().for_each(|job| done(execute(job, source.as_mut(), &monitor, &mut snapshot)));
                    }
                };
                let thread = std::thread::Builder::new().name(format!("worker-{index}")).spawn(work);
                let thread =
                    thread.map_err(|error| Error::Failed(format!("cannot start a worker: {error}; lower --jobs")))?;
                // A native environment that is stuck cannot be killed, so its thread is never waited for.
                Runner::Thread(jobs, is_foreign.then_some(thread))
            };
            pool.lanes.push(Lane { runner, monitor, dismissal, busy: false });
        }
        Ok(pool)
    }

    /// Its lanes follow the cluster's workers as they join and leave, up to the request's `jobs`.
    pub fn on_cluster(cluster: Arc<dyn Cluster>, request: &Request, jobs: Option<usize>) -> Result<Self, Error> {
        if request.env.max_envs.is_some() || jobs == Some(0) {
            return Err(Error::Input(
                "--max-envs and --jobs 0 cannot be kept on a cluster; leave them or --cluster out".into(),
            ));
        }
        let ((sender, events), most) = (mpsc::channel(), jobs.unwrap_or(usize::MAX));
        let mut pool = Self {
            lanes: Vec::new(),
            width: 0,
            sender,
            events,
            max_instances: None,
            cluster: Some((cluster.clone(), most)),
        };
        cluster.open(request)?;
        pool.follow_cluster();
        Ok(pool)
    }

    fn follow_cluster(&mut self) {
        let lane =
            || Lane { runner: Runner::Cluster(None), monitor: Arc::default(), dismissal: Arc::default(), busy: false };
        // With no worker left, one job waits for the next to join.
        self.cluster.iter().for_each(|(cluster, most)| self.width = cluster.workers().clamp(1, *most));
        self.lanes.resize_with(self.lanes.len().max(self.width), lane);
    }

    pub fn is_cluster(&self) -> bool {
        self.cluster.is_some()
    }

    pub fn stopping_secs(&self) -> f64 {
        if self.is_cluster() { CLUSTER_STOPPING_SECS } else { STOPPING_SECS }
    }

    /// How many jobs may run at once.
    pub fn len(&self) -> usize {
        self.width
    }

    pub fn idle_lane(&self) -> Option<usize> {
        self.lanes
            .iter()
            .position(|lane| !lane.busy)
            .filter(|_| self.lanes.iter().filter(|lane| lane.busy).count() < self.width)
    }

    pub fn is_busy(&self) -> bool {
        self.lanes.iter().any(|lane| lane.busy)
    }

    pub fn submit(&mut self, index: usize, job: Job) {
        let lane = &mut self.lanes[index];
        lane.busy = true;
        lane.monitor.reset();
        lane.dismissal.0.store(0, Relaxed);
        match &mut lane.runner {
            Runner::Thread(jobs, _) => _ = jobs.send(job),
            Runner::Cluster(home) => {
                *home = job.home().map(Path::to_owned);
                match (Parcel::pack(job), &self.cluster) {
                    (Ok(parcel), Some((cluster, _))) => cluster.submit(index, parcel),
                    (packed, _) => packed
                        .err()
                        .into_iter()
                        .for_each(|failure| _ = self.sender.send((index, Event::Done(Err(failure))))),
                }
            }
            Runner::Inline(source) => {
                // Nobody could store a snapshot meanwhile, so its checkpoint is only in the way.
                let mut discard = |report: Report| _ = report.progress.checkpoint.map(std::fs::remove_file);
                _ = self.sender.send((index, Event::Done(execute(job, source.as_mut(), &lane.monitor, &mut discard))));
            }
        }
    }

    pub fn next_event(&mut self, timeout: Duration) -> Option<(usize, Event)> {
        self.follow_cluster();
        let (lane, event) = match &self.cluster {
            Some((cluster, _)) => self
                .events
                .try_recv()
                .ok()
                .or_else(|| cluster.next(timeout).map(|(lane, arrival)| (lane, self.receive(lane, arrival))))?,
            None => self.events.recv_timeout(timeout).ok()?,
        };
        self.lanes[lane].busy &= !matches!(event, Event::Done(_));
        Some((lane, event))
    }

    fn receive(&self, lane: usize, arrival: Arrival) -> Event {
        let Lane { runner, monitor, .. } = &self.lanes[lane];
        Event::Done(match arrival {
            Arrival::Delivered(delivery) => {
                monitor.set_env_steps(delivery.env_steps);
                delivery.unpack(if let Runner::Cluster(home) = runner { home.as_deref() } else { None })
            }
            Arrival::Lost(message) => Err(Failure::new(Cause::Crash, message)),
            Arrival::Abandoned => Err(Failure::new(Cause::Stopped, "the worker did not finish in time")),
            Arrival::Broken(message) => Err(Failure::new(Cause::Cluster, message)),
        })
    }

    /// The steps that a lane's latest job has taken.
    pub fn env_steps(&self, lane: usize) -> u64 {
        self.lanes[lane].monitor.env_steps()
    }

    /// Asks every job to return soon with what it has.
    pub fn stop_jobs(&self) {
        self.lanes.iter().for_each(|lane| lane.monitor.stop());
        self.cluster.iter().for_each(|(cluster, _)| cluster.stop_jobs());
    }

    /// Kills the worker processes that are still busy.
    pub fn kill_jobs(&self) {
        self.cluster.iter().for_each(|(cluster, _)| cluster.abandon_jobs());
        self.lanes
            .iter()
            .filter(|lane| lane.busy)
            .for_each(|lane| _ = lane.dismissal.0.fetch_or(Dismissal::KILL_JOB, Relaxed));
    }

    /// Gives environments less time to close when the pool is dropped.
    pub fn hurry(&self) {
        self.lanes.iter().for_each(|lane| _ = lane.dismissal.0.fetch_or(Dismissal::HURRY, Relaxed));
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.stop_jobs();
        self.cluster.iter().for_each(|(cluster, _)| cluster.close());
        self.lanes.iter().for_each(|lane| _ = lane.dismissal.0.fetch_or(Dismissal::KILL_JOB, Relaxed));
        // Every queue is closed before any thread is waited for, so that workers close side by side.
        let thread = |lane: Lane| if let Runner::Thread(_, thread) = lane.runner { thread } else { None };
        let threads: Vec<_> = self.lanes.drain(..).filter_map(thread).collect();
        threads.into_iter().for_each(|thread| _ = thread.join());
    }
}
