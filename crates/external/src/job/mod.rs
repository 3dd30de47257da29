//! One trial of an outside trainer: a process, which is given its settings and prints its scores.

mod process;
pub(crate) mod scores;

use std::path::{Component, Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use rlsmith_base::{Cause, Failure, text};
use rlsmith_engine::{
    Direction, Job, Launcher, Message, Monitor, OutputLog, Progress, Runner, SegmentResult, Snapshots, Workers,
};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use self::process::Process;
use self::scores::{Line, MARK, record};
use crate::command::{Placeholders, SETTINGS_FILE, expand};

const POLL: Duration = Duration::from_millis(5);
const SNAPSHOT: Duration = Duration::from_secs(5);
/// How long output is still read after the trainer has ended. What it left running may hold that open.
const LINGERING: Duration = Duration::from_millis(200);

/// A trial that has not reached `merit` when it first gets to `step` is stopped there.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Cutoff {
    pub step: u64,
    /// A score times the direction's sign.
    pub merit: f64,
    pub direction: Direction,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct CommandJob {
    /// With its placeholders. Empty for the caller's function.
    pub command: Vec<String>,
    pub working_folder: PathBuf,
    pub settings: Map<String, Value>,
    pub seed: u64,
    pub length: Option<u64>,
    pub timeout_secs: f64,
    pub cutoff: Option<Cutoff>,
    /// Whether the function's process may go on to another trial.
    pub reuses: bool,
}

/// Each trial is a process anyway, so a worker is only a thread that watches it. `interpreter` runs a Python
/// caller's function.
pub fn workers(interpreter: Option<Launcher>, jobs: Option<usize>) -> Workers {
    Workers {
        jobs,
        make_runner: Arc::new(move |_| Box::new(CommandRunner { interpreter: interpreter.clone(), idle: None })),
        process: None,
    }
}

struct CommandRunner {
    interpreter: Option<Launcher>,
    /// A function's process that waits for another trial.
    idle: Option<Process>,
}

impl Runner for CommandRunner {
    fn run(&mut self, job: Job, monitor: &Monitor, snapshots: Snapshots) -> Result<Message, Failure> {
        let mut command_job: CommandJob = job.message.read()?;
        if let Some(mirror) = &job.files.mirror {
            command_job.relocate(mirror);
        }
        Ok(Message::new(&command_job.run(&job.files.folder, self, monitor, snapshots)?))
    }
}

/// Where a path of the driver's lies on a cluster's worker. It never leads out of the mirror.
fn mirrored(path: &Path, mirror: &Path) -> PathBuf {
    let mut mirrored = mirror.to_owned();
    for part in path.components() {
        match part {
            Component::Normal(name) => mirrored.push(name),
            Component::ParentDir if mirrored != mirror => _ = mirrored.pop(),
            _ => {}
        }
    }
    mirrored
}

impl Cutoff {
    fn is_missed_by(&self, progress: &Progress<()>) -> bool {
        let mut scores = progress.curve.iter().filter_map(|point| point.validation);
        scores.all(|score| self.direction.sign() * score < self.merit)
    }
}

impl CommandJob {
    fn relocate(&mut self, mirror: &Path) {
        self.working_folder = mirrored(&self.working_folder, mirror);
        for word in self.command.iter_mut().filter(|word| word.starts_with('/')) {
            let sent = mirrored(Path::new(word), mirror);
            if sent.is_file() {
                *word = sent.to_string_lossy().into();
            }
        }
    }

    /// With the bytes for its input.
    fn command(&self, given: &Placeholders, interpreter: Option<&Launcher>) -> Result<(Command, Vec<u8>), Failure> {
        if let Some((program, arguments)) = expand(&self.command, given).split_first() {
            let program = if program.contains('/') { self.working_folder.join(program) } else { program.into() };
            let mut command = Command::new(program);
            command.args(arguments);
            return Ok((command, Vec::new()));
        }
        let interpreter = interpreter.ok_or_else(|| Failure::new(Cause::Settings, "there is no function to run"))?;
        let mut command = interpreter.command();
        command.arg(if self.reuses { "trials" } else { "trial" });
        Ok((command, interpreter.payload.clone()))
    }

    fn start(
        &self,
        folder: &Path,
        runner: &mut CommandRunner,
        lines: mpsc::Sender<Line>,
    ) -> Result<(Process, OutputLog), Failure> {
        let unwritable = |error| Failure::new(Cause::Storage, format!("cannot write in {}: {error}", folder.display()));
        let settings_file = &folder.join(SETTINGS_FILE);
        std::fs::create_dir_all(folder).map_err(unwritable)?;
        std::fs::write(settings_file, format!("{:#}\n", Value::from(self.settings.clone()))).map_err(unwritable)?;
        let given =
            Placeholders { settings: &self.settings, seed: self.seed, length: self.length, folder, settings_file };
        let variables = [
            ("RLSMITH_SEED", self.seed.to_string().into()),
            ("RLSMITH_FOLDER", folder.into()),
            ("RLSMITH_SETTINGS", settings_file.into()),
            ("RLSMITH_LENGTH", self.length.map_or(String::new(), |length| length.to_string()).into()),
        ];
        let process = match runner.idle.take().and_then(|idle| idle.again(&variables)) {
            Some(process) => process,
            None => {
                let (mut command, input) = self.command(&given, runner.interpreter.as_ref())?;
                command.current_dir(&self.working_folder).envs(variables);
                Process::spawn(command, input, self.reuses)?
            }
        };
        let log = process.follow(lines, folder.join("output.log"));
        Ok((process, log))
    }

    /// Its score is the last that it printed.
    fn run(
        mut self,
        folder: &Path,
        runner: &mut CommandRunner,
        monitor: &Monitor,
        mut snapshots: Snapshots,
    ) -> Result<SegmentResult<()>, Failure> {
        let started = Instant::now();
        let (sender, lines) = mpsc::channel();
        let (mut process, log) = self.start(folder, runner, sender)?;
        let mut result = SegmentResult::default();
        let mut reports = 0;
        let mut last_snapshot = started;
        let mut ended: Option<(ExitStatus, Instant)> = None;
        let fault = loop {
            let progress = &mut result.progress;
            progress.secs = started.elapsed().as_secs_f64();
            match lines.recv_timeout(POLL) {
                Ok(Ok((score, step))) => {
                    record(progress, reports, score, step, started.elapsed().as_secs_f64());
                    reports += 1;
                }
                Ok(Err(line)) => {
                    break Some((
                        Cause::Environment,
                        format!("the trainer printed `{line}`, which is no finite score"),
                    ));
                }
                Err(mpsc::RecvTimeoutError::Disconnected) if process.is_idle() => break None,
                Err(mpsc::RecvTimeoutError::Disconnected) if ended.is_none() => std::thread::sleep(POLL / 5),
                Err(mpsc::RecvTimeoutError::Timeout) if ended.is_none_or(|(_, at)| at.elapsed() < LINGERING) => {}
                Err(_) => break None,
            }
            let is_last = self.length.is_some_and(|length| progress.train_steps >= length);
            if let Some(cutoff) = self.cutoff.take_if(|cutoff| progress.train_steps >= cutoff.step)
                && !is_last
                && cutoff.is_missed_by(progress)
            {
                runner.idle = process.stopped();
                return Ok(SegmentResult { is_pruned: true, ..result });
            }
            if ended.is_none() {
                ended = process.group.exit_status().map(|status| (status, Instant::now()));
            }
            if ended.is_none() {
                monitor.go_on()?;
            }
            if progress.secs > self.timeout_secs {
                let limit = text::secs(self.timeout_secs);
                let message = format!("the trainer was stopped after {limit}; if it is only slow, raise trial_timeout");
                break Some((Cause::Freeze, message));
            }
            if let Some(send) = &mut snapshots
                && last_snapshot.elapsed() > SNAPSHOT
            {
                last_snapshot = Instant::now();
                send(Message::new(&result));
            }
        };
        runner.idle = Some(process).filter(|process| fault.is_none() && process.is_idle());
        let (cause, problem) = match (fault, ended) {
            (Some(fault), _) => fault,
            (None, Some((status, _))) if !status.success() => {
                (Cause::Crash, format!("the trainer ended with {status}"))
            }
            _ if result.progress.best.is_none() => (
                Cause::Environment,
                format!("the trainer gave no score; print a line like `{MARK}1.5`, or from a function return it"),
            ),
            _ => {
                result.progress.finished = true;
                return Ok(result);
            }
        };
        let ending = log.ending();
        match missing_module(&ending).filter(|_| cause == Cause::Crash) {
            Some(name) => Err(Failure::new(
                Cause::Settings,
                format!(
                    "the trainer needs the Python module {name}; install it for the Python that runs the trials{ending}"
                ),
            )),
            None => Err(Failure::new(cause, problem + &ending)),
        }
    }
}

/// If that is what a Python program's last words say.
fn missing_module(output: &str) -> Option<&str> {
    let last = output.lines().rev().find(|line| line.contains("Error") || line.contains("No module named"))?;
    last.split_once("No module named ")?.1.split_whitespace().next()
}
