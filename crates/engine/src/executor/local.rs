//! Workers on this machine. Each has a thread, which runs its jobs or passes them to a process.

use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

use rlsmith_base::Error;

use super::process::{Shutdown, WorkerProcess};
use super::{Event, Executor, Workers};
use crate::job::{Job, Monitor, Runner, execute};
use crate::platform::cores;

const STOPPING_SECS: f64 = 0.7;

enum Place {
    /// A thread that runs the user's code itself cannot be killed if that is stuck, and so is never waited for.
    Thread { jobs: mpsc::Sender<Job>, to_join: Option<JoinHandle<()>> },
    /// With the working folder to return to, since the user's code may change it.
    Inline(Box<dyn Runner>, Option<PathBuf>),
}

struct Worker {
    place: Place,
    monitor: Arc<Monitor>,
    shutdown: Arc<Shutdown>,
}

pub(crate) struct LocalExecutor {
    workers: Vec<Worker>,
    sender: mpsc::Sender<(usize, Event)>,
    events: mpsc::Receiver<(usize, Event)>,
}

impl LocalExecutor {
    /// Worker processes' output goes to files in `logs`, if that is given.
    pub fn new(workers: &Workers, logs: Option<&Path>) -> Result<Self, Error> {
        let (sender, events) = mpsc::channel();
        let mut executor = Self { workers: Vec::new(), sender, events };
        for _ in 0..workers.jobs.unwrap_or_else(cores).max(1) {
            executor.add_worker(workers.clone(), logs)?;
        }
        Ok(executor)
    }

    fn add_worker(&mut self, workers: Workers, logs: Option<&Path>) -> Result<(), Error> {
        let monitor = Arc::<Monitor>::default();
        let shutdown = Arc::<Shutdown>::default();
        let has_process = workers.process.is_some();
        if has_process && workers.jobs == Some(0) {
            let folder = std::env::current_dir().ok();
            let place = Place::Inline((workers.make_runner)(monitor.clone()), folder);
            self.workers.push(Worker { place, monitor, shutdown });
            return Ok(());
        }
        let index = self.workers.len();
        let log = logs.map(|folder| folder.join(format!("worker-{index}.log")));
        let (jobs, queue) = mpsc::channel();
        let events = self.sender.clone();
        let own_monitor = monitor.clone();
        let own_shutdown = shutdown.clone();
        let work = move || {
            let mut runner = match workers.process {
                Some(plan) => Box::new(WorkerProcess::new(plan, log, own_shutdown)),
                None => (workers.make_runner)(own_monitor.clone()),
            };
            for job in queue {
                let mut send_snapshot = |snapshot| _ = events.send((index, Event::Snapshot(snapshot)));
                let result = execute(runner.as_mut(), job, &own_monitor, Some(&mut send_snapshot));
                _ = events.send((index, Event::Done(result)));
            }
        };
        let thread = std::thread::Builder::new()
            .name(format!("worker-{index}"))
            .spawn(work)
            .map_err(|error| Error::Failed(format!("cannot start a worker: {error}; lower --jobs")))?;
        let place = Place::Thread { jobs, to_join: has_process.then_some(thread) };
        self.workers.push(Worker { place, monitor, shutdown });
        Ok(())
    }
}

impl Executor for LocalExecutor {
    fn width(&self) -> usize {
        self.workers.len()
    }

    fn submit(&mut self, index: usize, job: Job) {
        let worker = &mut self.workers[index];
        worker.monitor.reset();
        worker.shutdown.kills_job.store(false, Relaxed);
        match &mut worker.place {
            Place::Thread { jobs, .. } => _ = jobs.send(job),
            Place::Inline(runner, _) => {
                let result = execute(runner.as_mut(), job, &worker.monitor, None);
                _ = self.sender.send((index, Event::Done(result)));
            }
        }
    }

    fn next_event(&mut self, timeout: Duration) -> Option<(usize, Event)> {
        self.events.recv_timeout(timeout).ok()
    }

    fn env_steps(&self, worker: usize) -> u64 {
        self.workers[worker].monitor.env_steps()
    }

    fn stopping_secs(&self) -> f64 {
        STOPPING_SECS
    }

    fn stop_jobs(&mut self) {
        for worker in &self.workers {
            worker.monitor.stop();
        }
    }

    fn kill_jobs(&mut self) {
        for worker in &self.workers {
            worker.shutdown.kills_job.store(true, Relaxed);
        }
    }

    fn hurry(&mut self) {
        for worker in &self.workers {
            worker.shutdown.is_hurried.store(true, Relaxed);
        }
    }
}

impl Drop for LocalExecutor {
    fn drop(&mut self) {
        self.stop_jobs();
        self.kill_jobs();
        // Every queue is closed before any thread is waited for, so that workers close side by side.
        let mut threads = Vec::new();
        for worker in self.workers.drain(..) {
            match worker.place {
                Place::Thread { to_join, .. } => threads.extend(to_join),
                Place::Inline(runner, folder) => {
                    drop(runner);
                    _ = folder.map(std::env::set_current_dir);
                }
            }
        }
        for thread in threads {
            _ = thread.join();
        }
    }
}
