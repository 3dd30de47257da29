//! The worker's side of one instance's process.

use std::io::BufReader;
use std::process::{Child, ChildStdin, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use rlsmith_engine::executor::protocol::{await_greeting, receive, send};
use rlsmith_engine::executor::watch_for_leaks;
use rlsmith_env::EnvError;

use super::{Order, Reply, own_program};
use crate::{Description, Origin};

/// Loading may read a large scene or wait for a licence.
const LOADING_SECS: f64 = 600.0;
const CLOSING: Duration = Duration::from_secs(1);

pub(super) struct Process {
    child: Child,
    /// Closing it tells the process to close its instance and exit.
    orders: Option<ChildStdin>,
    replies: mpsc::Receiver<Reply>,
}

impl Process {
    /// It stays in the worker's process group, and so ends with the worker.
    pub fn spawn(origin: &Origin) -> Result<Self, EnvError> {
        let launcher = own_program().ok_or_else(|| {
            EnvError::new("each instance of this simulator needs a process of its own; use the `rlsmith` command")
        })?;
        let mut child = (launcher.command().arg("simulator").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn())
            .map_err(|error| EnvError::new(format!("cannot start a process for the simulator: {error}")))?;
        watch_for_leaks(child.id());
        let (sender, replies) = mpsc::channel();
        let output = child.stdout.take();
        // A thread does the reading, since a pipe has no time-out on every system.
        std::thread::spawn(move || -> Option<()> {
            let mut output = BufReader::new(output?);
            await_greeting(&mut output)?;
            loop {
                sender.send(receive(&mut output)?).ok()?;
            }
        });
        let mut process = Self { orders: child.stdin.take(), child, replies };
        process.send(&Order::Load(origin.clone()));
        Ok(process)
    }

    pub fn await_loading(&mut self) -> Result<Description, EnvError> {
        match self.receive(Instant::now(), LOADING_SECS)? {
            Reply::Loaded(description) => Ok(*description),
            Reply::Failed(problem) | Reply::Refused(problem) => Err(EnvError::new(problem)),
            Reply::Done(..) => Err(EnvError::new("the simulator's process answered out of turn")),
        }
    }

    /// If the process is gone, the reply will say so.
    pub fn send(&mut self, order: &Order) {
        if let Some(orders) = &mut self.orders {
            _ = send(orders, order);
        }
    }

    /// After an error the process is of no more use.
    pub fn receive(&mut self, sent: Instant, allowed_secs: f64) -> Result<Reply, EnvError> {
        let allowed = Duration::try_from_secs_f64(allowed_secs).unwrap_or(Duration::MAX);
        self.replies.recv_timeout(allowed.saturating_sub(sent.elapsed())).map_err(|error| {
            EnvError::new(if error == RecvTimeoutError::Timeout {
                _ = self.child.kill();
                format!(
                    "the simulator froze: it gave no answer for {allowed_secs:.1} s. If it is only slow, raise \
                     --step-timeout"
                )
            } else {
                format!("the simulator's process ended with {}", self.end())
            })
        })
    }

    fn end(&mut self) -> String {
        self.orders = None;
        let started = Instant::now();
        while matches!(self.child.try_wait(), Ok(None)) && started.elapsed() < CLOSING {
            std::thread::sleep(Duration::from_micros(200));
        }
        _ = self.child.kill();
        self.child.wait().map_or_else(|error| error.to_string(), |status| status.to_string())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.end();
    }
}
