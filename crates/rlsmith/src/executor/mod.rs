//! Runs jobs side by side: in threads for native environments, in worker processes for others, or in the caller's
//! own thread for debugging.

mod log;
mod process;
mod protocol;
mod worker;

use std::path::Path;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

pub use worker::serve;

use self::process::Remote;
use self::protocol::Setup;
use crate::Error;
use crate::error::Failure;
use crate::request::EnvSpec;
use crate::source::{Provider, Source};
use crate::task::with_task;
use crate::work::{Job, Monitor, Output, Report, execute};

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
}

struct Lane {
    runner: Runner,
    monitor: Arc<Monitor>,
    dismissal: Arc<Dismissal>,
    busy: bool,
}

pub(crate) struct Pool {
    lanes: Vec<Lane>,
    sender: mpsc::Sender<(usize, Event)>,
    events: mpsc::Receiver<(usize, Event)>,
    /// How many instances each lane may keep alive.
    pub max_instances: Option<usize>,
}

impl Pool {
    /// `jobs` is `None` for every core. Workers' output goes to files in `logs`, if that is given.
    pub fn new(
        provider: &Arc<dyn Provider>,
        env: &EnvSpec,
        jobs: Option<usize>,
        logs: Option<&Path>,
    ) -> Result<Self, Error> {
        let wanted = jobs.unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from));
        let count = wanted.min(env.max_envs.unwrap_or(usize::MAX)).max(1);
        let (sender, events) = mpsc::channel();
        let mut pool = Self { lanes: Vec::new(), sender, events, max_instances: env.max_envs.map(|most| most / count) };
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

    pub fn len(&self) -> usize {
        self.lanes.len()
    }

    pub fn idle_lane(&self) -> Option<usize> {
        self.lanes.iter().position(|lane| !lane.busy)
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
            Runner::Inline(source) => {
                // Nobody could store a snapshot meanwhile, so its checkpoint is only in the way.
                let mut discard = |report: Report| _ = report.progress.checkpoint.map(std::fs::remove_file);
                _ = self.sender.send((index, Event::Done(execute(job, source.as_mut(), &lane.monitor, &mut discard))));
            }
        }
    }

    pub fn next_event(&mut self, timeout: Duration) -> Option<(usize, Event)> {
        let (lane, event) = self.events.recv_timeout(timeout).ok()?;
        self.lanes[lane].busy &= !matches!(event, Event::Done(_));
        Some((lane, event))
    }

    /// The steps that a lane's latest job has taken.
    pub fn env_steps(&self, lane: usize) -> u64 {
        self.lanes[lane].monitor.env_steps()
    }

    /// Asks every job to return soon with what it has.
    pub fn stop_jobs(&self) {
        self.lanes.iter().for_each(|lane| lane.monitor.stop());
    }

    /// Kills the worker processes that are still busy.
    pub fn kill_jobs(&self) {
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
        self.lanes.iter().for_each(|lane| _ = lane.dismissal.0.fetch_or(Dismissal::KILL_JOB, Relaxed));
        // Every queue is closed before any thread is waited for, so that workers close side by side.
        let thread = |lane: Lane| if let Runner::Thread(_, thread) = lane.runner { thread } else { None };
        let threads: Vec<_> = self.lanes.drain(..).filter_map(thread).collect();
        threads.into_iter().for_each(|thread| _ = thread.join());
    }
}
