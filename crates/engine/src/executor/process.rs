//! The driver's side of a worker process: starts it, notices when it dies or freezes, and replaces it.

use std::io::BufReader;
use std::path::PathBuf;
use std::process::{ExitStatus, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use rlsmith_base::{Cause, Failure};

use super::ProcessPlan;
use super::protocol::{self, CLOSING_SECS, Opening, Order, Reply};
use crate::job::{Job, Message, Monitor, Runner, Snapshots};
use crate::output_log::OutputLog;
use crate::platform::ProcessGroup;

const POLL: Duration = Duration::from_millis(20);
/// What a process that is not even heard from gets beyond the time-out, since interpreters start slowly.
const SILENCE_SECS: f64 = 30.0;
const HURRIED_CLOSING_SECS: f64 = 0.5;
/// Set for a worker that replaces one that crashed or froze, so that it can take more care.
pub const AFTER_CRASH: &str = "RLSMITH_AFTER_CRASH";

/// How firmly a worker process is to be ended.
#[derive(Default)]
pub(super) struct Shutdown {
    pub kills_job: AtomicBool,
    pub is_hurried: AtomicBool,
}

struct Process {
    group: ProcessGroup,
    /// Dropping this closes the worker's input, which tells it to close its environments and exit.
    orders: Option<mpsc::Sender<Order>>,
    replies: mpsc::Receiver<Reply>,
    log: OutputLog,
}

pub(super) struct WorkerProcess {
    plan: ProcessPlan,
    log_path: Option<PathBuf>,
    shutdown: Arc<Shutdown>,
    process: Option<Process>,
    has_crashed: bool,
}

impl WorkerProcess {
    /// Starts the process at once, so that its imports overlap with other work.
    pub fn new(plan: ProcessPlan, log_path: Option<PathBuf>, shutdown: Arc<Shutdown>) -> Self {
        let process = Process::spawn(&plan, log_path.clone(), false).ok();
        Self { plan, log_path, shutdown, process, has_crashed: false }
    }
}

impl Runner for WorkerProcess {
    fn run(&mut self, job: Job, monitor: &Monitor, snapshots: Snapshots) -> Result<Message, Failure> {
        self.supervise(job, monitor, snapshots).inspect_err(|failure| self.has_crashed |= failure.is_transient())
    }
}

impl WorkerProcess {
    fn supervise(&mut self, job: Job, monitor: &Monitor, mut snapshots: Snapshots) -> Result<Message, Failure> {
        let mut process = match self.process.take() {
            Some(process) => process,
            None => Process::spawn(&self.plan, self.log_path.clone(), self.has_crashed)
                .map_err(|error| Failure::new(Cause::Crash, format!("cannot start a worker process: {error}")))?,
        };
        process.order(Order::Run { job, sends_snapshots: snapshots.is_some() });
        let mut last_heard = Instant::now();
        let mut was_told_to_stop = false;
        loop {
            match process.replies.recv_timeout(POLL) {
                Ok(Reply::Steps(steps)) => monitor.set_env_steps(steps),
                Ok(Reply::Snapshot(snapshot)) => {
                    if let Some(send) = &mut snapshots {
                        send(snapshot);
                    }
                }
                Ok(Reply::Frozen(secs)) => return Err(process.freeze(secs)),
                Ok(Reply::Done { result, is_leaking }) => {
                    if is_leaking {
                        process.close(CLOSING_SECS);
                    } else {
                        self.process = Some(process);
                    }
                    return result;
                }
                Err(mpsc::RecvTimeoutError::Disconnected) => return Err(process.death()),
                Err(mpsc::RecvTimeoutError::Timeout) => {
                    // A child of the worker may hold the pipe open after the worker has died.
                    if process.group.exit_status().is_some() {
                        return Err(process.death());
                    }
                    if monitor.is_stopped() && !was_told_to_stop {
                        was_told_to_stop = true;
                        process.order(Order::Stop);
                    }
                    if self.shutdown.kills_job.load(Relaxed) {
                        process.close(HURRIED_CLOSING_SECS);
                        return Err(Failure::new(Cause::Stopped, "the worker did not finish in time"));
                    }
                    let silent_secs = last_heard.elapsed().as_secs_f64();
                    if silent_secs > self.plan.timeout_secs + SILENCE_SECS {
                        return Err(process.freeze(silent_secs));
                    }
                    continue;
                }
            }
            last_heard = Instant::now();
        }
    }
}

impl Drop for WorkerProcess {
    fn drop(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.close(if self.shutdown.is_hurried.load(Relaxed) { HURRIED_CLOSING_SECS } else { CLOSING_SECS });
        }
    }
}

impl Process {
    fn spawn(plan: &ProcessPlan, log_path: Option<PathBuf>, has_crashed: bool) -> std::io::Result<Self> {
        let (errors, error_writer) = std::io::pipe()?;
        let mut command = plan.launcher.command();
        command.envs(has_crashed.then_some((AFTER_CRASH, "1")));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(error_writer);
        let mut group = ProcessGroup::spawn(command)?;
        let mut input = group.take_stdin().ok_or(std::io::ErrorKind::BrokenPipe)?;
        let output = group.take_stdout().ok_or(std::io::ErrorKind::BrokenPipe)?;

        // Threads do the blocking reads and writes, so that a stuck worker never holds up its supervision.
        let opening = Opening {
            setup: plan.setup.clone(),
            timeout_secs: plan.timeout_secs,
            payload: plan.launcher.payload.clone(),
        };
        let (orders, queue) = mpsc::channel();
        std::thread::spawn(move || {
            protocol::send(&mut input, &opening)?;
            queue.iter().try_for_each(|order: Order| protocol::send(&mut input, &order))
        });
        let (sender, replies) = mpsc::channel();
        std::thread::spawn(move || -> Option<()> {
            let mut output = BufReader::new(output);
            protocol::await_greeting(&mut output)?;
            loop {
                sender.send(protocol::receive(&mut output)?).ok()?;
            }
        });
        Ok(Self { group, orders: Some(orders), replies, log: OutputLog::follow(errors, log_path) })
    }

    fn order(&self, order: Order) {
        if let Some(orders) = &self.orders {
            _ = orders.send(order);
        }
    }

    /// Lets the worker exit for up to `patience_secs`, then kills it and all that it started.
    fn close(&mut self, patience_secs: f64) -> Option<ExitStatus> {
        self.orders = None;
        let started = Instant::now();
        while self.group.exit_status().is_none() && started.elapsed().as_secs_f64() < patience_secs {
            std::thread::sleep(Duration::from_millis(2));
        }
        self.group.kill()
    }

    fn death(&mut self) -> Failure {
        let status = self.close(1.0).map_or("for an unknown reason".into(), |status| format!("with {status}"));
        Failure::new(Cause::Crash, format!("the environment's process ended {status}{}", self.log.ending()))
    }

    fn freeze(&mut self, silent_secs: f64) -> Failure {
        self.close(0.0);
        let message = format!(
            "the environment froze: it gave no answer for {silent_secs:.1} s. If it is only slow, raise --step-timeout{}",
            self.log.ending()
        );
        Failure::new(Cause::Freeze, message)
    }
}
