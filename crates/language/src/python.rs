//! A Python checker in a process of its own, so that a hang or a crash ends neither the run nor a trial.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use rlsmith_engine::platform::ProcessGroup;
use rlsmith_engine::{Launcher, Monitor, OutputLog};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::task::Task;

const POLL: Duration = Duration::from_millis(20);
/// Its imports may load a model.
const STARTING_SECS: f64 = 600.0;

pub(super) enum Fault {
    /// The function's own exception. Its process lives on.
    Raised(String),
    Died(String),
    TimedOut,
    Stopped,
}

/// One line of `python/rlsmith/_checker.py`'s.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Answer {
    Scores(Vec<Option<f64>>),
    Error(String),
}

pub(super) struct CheckerProcess {
    group: ProcessGroup,
    questions: mpsc::Sender<Vec<u8>>,
    answers: mpsc::Receiver<Answer>,
    log: OutputLog,
}

impl CheckerProcess {
    pub fn start(launcher: &Launcher, task: &Task, monitor: &Monitor) -> Result<Self, Fault> {
        let mut process =
            Self::spawn(launcher).map_err(|error| Fault::Died(format!("cannot start Python: {error}")))?;
        let opening = json!({"check": task.check, "folder": task.folder, "payload": launcher.payload.len()});
        _ = process.questions.send([format!("{opening}\n").as_bytes(), &launcher.payload].concat());
        process.await_answer(STARTING_SECS, monitor)?;
        Ok(process)
    }

    fn spawn(launcher: &Launcher) -> std::io::Result<Self> {
        let (errors, error_writer) = std::io::pipe()?;
        let mut command = launcher.command();
        command.arg("checker").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(error_writer);
        let mut group = ProcessGroup::spawn(command)?;
        group.end_with_this_process();
        let mut input = group.take_stdin().ok_or(std::io::ErrorKind::BrokenPipe)?;
        let output = group.take_stdout().ok_or(std::io::ErrorKind::BrokenPipe)?;
        // Threads do the blocking reads and writes, so that the time-out always holds.
        let (questions, queue) = mpsc::channel::<Vec<u8>>();
        std::thread::spawn(move || queue.iter().try_for_each(|bytes| input.write_all(&bytes)));
        let (sender, answers) = mpsc::channel();
        std::thread::spawn(move || {
            let lines = BufReader::new(output).split(b'\n').map_while(Result::ok);
            // The interpreter may print something as it starts.
            lines.filter_map(|line| serde_json::from_slice(&line).ok()).try_for_each(|answer| sender.send(answer))
        });
        Ok(Self { group, questions, answers, log: OutputLog::follow(errors, None) })
    }

    pub fn ask(&mut self, samples: &[Value], secs: f64, monitor: &Monitor) -> Result<Vec<Option<f64>>, Fault> {
        _ = self.questions.send(format!("{}\n", json!(samples)).into_bytes());
        self.await_answer(secs, monitor)
    }

    fn await_answer(&mut self, secs: f64, monitor: &Monitor) -> Result<Vec<Option<f64>>, Fault> {
        let started = Instant::now();
        loop {
            match self.answers.recv_timeout(POLL) {
                Ok(Answer::Scores(scores)) => return Ok(scores),
                Ok(Answer::Error(message)) => return Err(Fault::Raised(message)),
                Err(RecvTimeoutError::Timeout) if monitor.is_stopped() => return Err(Fault::Stopped),
                Err(RecvTimeoutError::Timeout) if started.elapsed().as_secs_f64() > secs => {
                    return Err(Fault::TimedOut);
                }
                Err(RecvTimeoutError::Timeout) if self.group.exit_status().is_none() => {}
                Err(_) => {
                    let status = self.group.kill().map_or(String::new(), |status| format!(" with {status}"));
                    return Err(Fault::Died(format!("its process ended{status}{}", self.log.ending())));
                }
            }
        }
    }
}
