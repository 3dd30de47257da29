//! The driver's side of a worker process: starts it, notices when it dies or freezes, and replaces it.

use std::io::BufReader;
use std::path::PathBuf;
use std::process::{Child, ExitStatus, Stdio};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use rlsmith_base::{Cause, Failure};

use super::log::Log;
use super::protocol::{Order, Reply, Setup};
use super::worker::CLOSING_SECS;
use super::{Dismissal, protocol};
use crate::source::Provider;
use crate::work::{Job, Monitor, Output, Report};

const POLL: Duration = Duration::from_millis(20);
/// What a process that is not even heard from gets beyond the step time-out, since interpreters start slowly.
const SILENCE_SECS: f64 = 30.0;
const HURRIED_CLOSING_SECS: f64 = 0.5;

struct Process {
    child: Child,
    /// Dropping this closes the worker's input, which tells it to close its environments and exit.
    orders: Option<mpsc::Sender<Order>>,
    replies: mpsc::Receiver<Reply>,
    log: Log,
}

pub(super) struct Remote {
    provider: Arc<dyn Provider>,
    setup: Setup,
    log_path: Option<PathBuf>,
    dismissal: Arc<Dismissal>,
    process: Option<Process>,
}

impl Remote {
    /// Starts the process at once, so that its imports overlap with other work.
    pub fn new(
        provider: Arc<dyn Provider>,
        setup: Setup,
        log_path: Option<PathBuf>,
        dismissal: Arc<Dismissal>,
    ) -> Self {
        let mut remote = Self { provider, setup, log_path, dismissal, process: None };
        remote.process = remote.spawn().ok();
        remote
    }

    fn spawn(&self) -> std::io::Result<Process> {
        let (mut command, payload) = self.provider.worker().ok_or(std::io::ErrorKind::Unsupported)?;
        // In a group of its own, it does not get the terminal's Ctrl-C, and all that it starts can be killed with it.
        #[cfg(unix)]
        std::os::unix::process::CommandExt::process_group(&mut command, 0);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        let (Some(mut input), Some(output), Some(errors)) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            return Err(std::io::ErrorKind::BrokenPipe.into());
        };
        // Threads do the blocking reads and writes, so that a stuck worker never holds up its supervision.
        let (setup, (orders, queue), (sender, replies)) =
            (Setup { payload, ..self.setup.clone() }, mpsc::channel(), mpsc::channel());
        std::thread::spawn(move || {
            protocol::send(&mut input, &setup)?;
            queue.iter().try_for_each(|order: Order| protocol::send(&mut input, &order))
        });
        std::thread::spawn(move || -> Option<()> {
            let mut output = BufReader::new(output);
            protocol::await_greeting(&mut output)?;
            loop {
                sender.send(protocol::receive(&mut output)?).ok()?;
            }
        });
        Ok(Process { child, orders: Some(orders), replies, log: Log::follow(errors, self.log_path.clone()) })
    }

    pub fn run(&mut self, job: Job, monitor: &Monitor, snapshot: &mut dyn FnMut(Report)) -> Result<Output, Failure> {
        let spawned = self.process.take().map_or_else(|| self.spawn(), Ok);
        let mut process =
            spawned.map_err(|error| Failure::new(Cause::Crash, format!("cannot start a worker process: {error}")))?;
        process.order(Order::Run(job));
        let (mut last_heard, mut told_to_stop) = (Instant::now(), false);
        let silent_secs = loop {
            match process.replies.recv_timeout(POLL) {
                Ok(Reply::Steps(steps)) => monitor.set_env_steps(steps),
                Ok(Reply::Snapshot(report)) => snapshot(*report),
                Ok(Reply::Frozen(secs)) => break secs,
                Ok(Reply::Done { result, worn_out }) => {
                    if worn_out {
                        process.close(CLOSING_SECS);
                    } else {
                        self.process = Some(process);
                    }
                    return result;
                }
                Err(mpsc::RecvTimeoutError::Disconnected) => return Err(process.death()),
                // A child of the worker may hold the pipe open after the worker has died.
                Err(mpsc::RecvTimeoutError::Timeout) if matches!(process.child.try_wait(), Ok(Some(_))) => {
                    return Err(process.death());
                }
                Err(mpsc::RecvTimeoutError::Timeout) => {
                    if monitor.is_stopped() && !std::mem::replace(&mut told_to_stop, true) {
                        process.order(Order::Stop);
                    }
                    if self.dismissal.has(Dismissal::KILL_JOB) {
                        process.close(HURRIED_CLOSING_SECS);
                        return Err(Failure::new(Cause::Stopped, "the worker did not finish in time"));
                    }
                    match last_heard.elapsed().as_secs_f64() {
                        secs if secs > self.setup.env.step_timeout_secs() + SILENCE_SECS => break secs,
                        _ => continue,
                    }
                }
            }
            last_heard = Instant::now();
        };
        process.close(0.0);
        Err(Failure::new(
            Cause::Freeze,
            format!(
                "the environment froze: it gave no answer for {silent_secs:.1} s. If it is only slow, raise --step-timeout{}",
                process.ending()
            ),
        ))
    }
}

impl Drop for Remote {
    fn drop(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.close(if self.dismissal.has(Dismissal::HURRY) { HURRIED_CLOSING_SECS } else { CLOSING_SECS });
        }
    }
}

impl Process {
    fn order(&self, order: Order) {
        self.orders.iter().zip([order]).for_each(|(orders, order)| _ = orders.send(order));
    }

    /// Lets the worker exit for up to `patience_secs`, then kills it and all that it started.
    fn close(&mut self, patience_secs: f64) -> Option<ExitStatus> {
        self.orders = None;
        let started = Instant::now();
        while matches!(self.child.try_wait(), Ok(None)) && started.elapsed().as_secs_f64() < patience_secs {
            std::thread::sleep(Duration::from_millis(2));
        }
        #[cfg(unix)]
        // SAFETY: sending a signal touches no memory, and the group is the one made for this worker.
        unsafe {
            libc::killpg(self.child.id() as libc::pid_t, libc::SIGKILL)
        };
        _ = self.child.kill();
        self.child.wait().ok()
    }

    fn death(&mut self) -> Failure {
        let status = self.close(1.0).map_or("for an unknown reason".into(), |status| format!("with {status}"));
        Failure::new(Cause::Crash, format!("the environment's process ended {status}{}", self.ending()))
    }

    fn ending(&self) -> String {
        Some(self.log.last_words())
            .filter(|lines| !lines.is_empty())
            .map_or(String::new(), |lines| format!(". Its output ended:{lines}"))
    }
}
