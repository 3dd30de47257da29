//! The user's Python in a process of its own, so that a hang or a crash ends neither the run nor a trial.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::Stdio;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use rlsmith_base::{Cause, Failure};
use rlsmith_engine::platform::ProcessGroup;
use rlsmith_engine::{Launcher, Monitor, OutputLog};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

const POLL: Duration = Duration::from_millis(20);
/// Its imports may load a model.
const STARTING_SECS: f64 = 600.0;

/// Why a question got no answer.
pub enum Fault {
    /// The function's own exception. Its process lives on.
    Raised(String),
    Died(String),
    TimedOut,
}

/// One line of `python/rlsmith/_helper/__init__.py`'s.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Answer {
    Value(Value),
    Error(String),
}

/// It starts when it is first needed, and again after a crash or a hang.
pub struct Python {
    /// Such as "the checker checks.py:mine".
    label: String,
    opening: Value,
    launcher: Option<Launcher>,
    process: Option<Process>,
    description: Value,
}

struct Process {
    group: ProcessGroup,
    questions: mpsc::Sender<Vec<u8>>,
    answers: mpsc::Receiver<Answer>,
    log: OutputLog,
}

impl Fault {
    pub fn in_words(self, timeout_secs: f64) -> String {
        match self {
            Self::Raised(cause) | Self::Died(cause) => cause,
            Self::TimedOut => {
                format!("it gave no answer in {timeout_secs} s. If it is only slow, raise --step-timeout")
            }
        }
    }
}

impl Python {
    /// `role` is "checker", "tools" or "game", and `subject` says which.
    pub fn new(label: String, role: &str, subject: Value, folder: &Path, launcher: Option<Launcher>) -> Self {
        let payload = launcher.as_ref().map_or(0, |launcher| launcher.payload.len());
        let opening = json!({"role": role, "subject": subject, "folder": folder.to_string_lossy(), "payload": payload});
        Self { label, opening, launcher, process: None, description: Value::Null }
    }

    pub fn unusable(&self, cause: &str) -> Failure {
        Failure::new(Cause::Settings, format!("{} cannot be used: {cause}", self.label))
    }

    /// Returns what it said of itself.
    pub fn start(&mut self, monitor: &Monitor) -> Result<&Value, Failure> {
        if self.process.is_none() {
            let launcher = self.launcher.as_ref().ok_or_else(|| {
                self.unusable(
                    "it needs the Python package; install that with `pip install .`, and use its `rlsmith` command",
                )
            })?;
            let mut process =
                Process::spawn(launcher).map_err(|error| self.unusable(&format!("cannot start Python: {error}")))?;
            _ = process.questions.send([format!("{}\n", self.opening).as_bytes(), &launcher.payload].concat());
            self.description = process.await_answer(STARTING_SECS, monitor)?.map_err(|fault| match fault {
                Fault::Raised(cause) | Fault::Died(cause) => self.unusable(&cause),
                Fault::TimedOut => self.unusable("importing it took over ten minutes"),
            })?;
            self.process = Some(process);
        }
        Ok(&self.description)
    }

    /// The inner error is the user's code's, on this question.
    pub fn ask<T: DeserializeOwned>(
        &mut self,
        question: &Value,
        secs: f64,
        monitor: &Monitor,
    ) -> Result<Result<T, Fault>, Failure> {
        self.start(monitor)?;
        let mut process = self.process.take().expect("it has started");
        _ = process.questions.send(format!("{question}\n").into_bytes());
        let answer = process.await_answer(secs, monitor)?;
        if matches!(answer, Ok(_) | Err(Fault::Raised(_))) {
            self.process = Some(process);
        }
        Ok(answer.and_then(|value| T::deserialize(value).map_err(|error| Fault::Raised(error.to_string()))))
    }
}

impl Process {
    fn spawn(launcher: &Launcher) -> std::io::Result<Self> {
        let (errors, error_writer) = std::io::pipe()?;
        let mut command = launcher.command();
        command.arg("helper").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(error_writer);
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

    fn await_answer(&mut self, secs: f64, monitor: &Monitor) -> Result<Result<Value, Fault>, Failure> {
        let started = Instant::now();
        loop {
            return Ok(match self.answers.recv_timeout(POLL) {
                Ok(Answer::Value(value)) => Ok(value),
                Ok(Answer::Error(message)) => Err(Fault::Raised(message)),
                Err(RecvTimeoutError::Timeout) if started.elapsed().as_secs_f64() > secs => Err(Fault::TimedOut),
                Err(RecvTimeoutError::Timeout) if self.group.exit_status().is_none() => {
                    monitor.go_on()?;
                    continue;
                }
                Err(_) => {
                    let status = self.group.kill().map_or(String::new(), |status| format!(" with {status}"));
                    Err(Fault::Died(format!("its process ended{status}{}", self.log.ending())))
                }
            });
        }
    }
}
