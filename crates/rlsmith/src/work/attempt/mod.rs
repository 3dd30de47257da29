//! One trial of an outside trainer: a process of its own, which is given its settings and prints its scores.

mod group;
mod scores;

use std::io::Write;
use std::path::{Component, Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use rlsmith_base::{Cause, Failure};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use self::group::Group;
use self::scores::{Line, MARK, Tap, record};
use super::{Monitor, Progress, Report};
use crate::executor::Log;
use crate::source::Source;
use crate::study::{Placeholders, expand};

const POLL: Duration = Duration::from_millis(5);
const SNAPSHOT: Duration = Duration::from_secs(5);
const THREAD_VARIABLES: [&str; 4] =
    ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"];

/// A trial whose best score is worse than `score` when it first reaches `step` is stopped there.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Cutoff {
    pub step: u64,
    pub score: f64,
    /// 1 if higher is better, and -1 if lower is.
    pub sign: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Attempt {
    /// With its placeholders. Empty for the caller's function.
    pub command: Vec<String>,
    pub working_folder: PathBuf,
    pub folder: PathBuf,
    pub settings: Map<String, Value>,
    pub seed: u64,
    pub length: Option<u64>,
    pub timeout_secs: f64,
    pub cutoff: Option<Cutoff>,
}

impl Attempt {
    /// For a cluster's worker, where the driver's files lie under `mirror`.
    pub(crate) fn relocate(&mut self, folder: &Path, mirror: &Path) {
        let mirrored = |path: &Path| {
            path.components().fold(mirror.to_owned(), |mirrored, part| match part {
                Component::Normal(name) => mirrored.join(name),
                Component::ParentDir if mirrored != mirror => mirrored.parent().unwrap_or(mirror).into(),
                _ => mirrored,
            })
        };
        (self.folder, self.working_folder) = (folder.into(), mirrored(&self.working_folder));
        for word in self.command.iter_mut().filter(|word| word.starts_with('/')) {
            *word = Some(mirrored(Path::new(word)))
                .filter(|sent| sent.is_file())
                .map_or(word.clone(), |sent| sent.to_string_lossy().into());
        }
    }

    fn spawn(&self, source: &dyn Source, lines: mpsc::Sender<Line>) -> Result<(Group, Log), Failure> {
        let file = self.folder.join("settings.json");
        let unwritable =
            |error| Failure::new(Cause::Storage, format!("cannot write in {}: {error}", self.folder.display()));
        // A trial that was interrupted starts afresh, and must not find its own half-written files.
        _ = std::fs::remove_dir_all(&self.folder);
        std::fs::create_dir_all(&self.folder)
            .and_then(|()| std::fs::write(&file, format!("{:#}\n", Value::from(self.settings.clone()))))
            .map_err(unwritable)?;
        let given = Placeholders {
            settings: &self.settings,
            seed: self.seed,
            length: self.length,
            folder: &self.folder,
            settings_file: &file,
        };
        let words = expand(&self.command, &given);
        let (mut command, input) = match words.split_first() {
            Some((program, arguments)) => {
                let mut command = Command::new(if program.contains('/') {
                    self.working_folder.join(program)
                } else {
                    program.into()
                });
                command.args(arguments);
                (command, Vec::new())
            }
            None => source.function().ok_or_else(|| Failure::new(Cause::Settings, "there is no function to run"))?,
        };
        let (output, writer) = std::io::pipe().map_err(unwritable)?;
        command
            .current_dir(&self.working_folder)
            .envs(THREAD_VARIABLES.map(|name| (name, std::env::var_os(name).unwrap_or("1".into()))))
            .envs([("PYTHONUNBUFFERED", "1".into()), ("RLSMITH_SEED", self.seed.to_string())])
            .envs([("RLSMITH_FOLDER", &self.folder), ("RLSMITH_SETTINGS", &file)])
            .env("RLSMITH_LENGTH", self.length.map_or(String::new(), |length| length.to_string()))
            .stdin(Stdio::piped())
            .stdout(writer.try_clone().map_err(unwritable)?)
            .stderr(writer);
        let mut group = Group::spawn(&mut command).map_err(|error| {
            Failure::new(
                Cause::Settings,
                format!("cannot start `{}`: {error}; check the study's command", command.get_program().display()),
            )
        })?;
        group.trainer.stdin.take().map(|mut stdin| std::thread::spawn(move || stdin.write_all(&input)));
        Ok((group, Log::follow(Tap { output, line: Vec::new(), lines }, Some(self.folder.join("output.log")))))
    }

    /// Its score is the last that it printed. One that is cut off for being behind comes back unfinished.
    pub(super) fn run(
        mut self,
        source: &dyn Source,
        monitor: &Monitor,
        snapshot: &mut dyn FnMut(Report),
    ) -> Result<Report, Failure> {
        let ((sender, lines), started) = (mpsc::channel(), Instant::now());
        let (mut group, log) = self.spawn(source, sender)?;
        let (mut progress, mut last_snapshot, mut ended) = (Progress::default(), started, None::<(_, Instant)>);
        let mut reports = 0;
        let fault = loop {
            progress.secs = started.elapsed().as_secs_f64();
            match lines.recv_timeout(POLL) {
                Ok(Ok((score, step))) => {
                    record(&mut progress, reports, score, step, started.elapsed().as_secs_f64());
                    reports += 1;
                }
                Ok(Err(line)) => {
                    break Some((
                        Cause::Environment,
                        format!("the trainer printed `{line}`, which is no finite score"),
                    ));
                }
                Err(mpsc::RecvTimeoutError::Disconnected) if ended.is_none() => std::thread::sleep(POLL / 5),
                // What it started and left running may hold its output open.
                Err(mpsc::RecvTimeoutError::Timeout) if ended.is_none_or(|(_, at)| at.elapsed() < 40 * POLL) => {}
                Err(_) => break None,
            }
            let is_last = self.length.is_some_and(|length| progress.train_steps >= length);
            if let Some(cutoff) = self.cutoff.take_if(|cutoff| progress.train_steps >= cutoff.step).filter(|_| !is_last)
                && progress
                    .curve
                    .iter()
                    .filter_map(|point| point.validation)
                    .all(|score| cutoff.sign * score < cutoff.sign * cutoff.score)
            {
                return Ok(Report { progress, policy: Vec::new() });
            }
            ended = ended.or_else(|| Some((group.trainer.try_wait().ok()??, Instant::now())));
            if ended.is_none() {
                monitor.go_on()?;
            }
            if progress.secs > self.timeout_secs {
                break Some((
                    Cause::Freeze,
                    format!(
                        "the trainer was stopped after {}; if it is only slow, raise trial_timeout",
                        rlsmith_base::text::secs(self.timeout_secs)
                    ),
                ));
            } else if last_snapshot.elapsed() > SNAPSHOT {
                last_snapshot = Instant::now();
                snapshot(Report { progress: progress.clone(), policy: Vec::new() });
            }
        };
        drop(group);
        let (cause, problem) = match (fault, ended) {
            (Some(fault), _) => fault,
            (None, Some((status, _))) if !status.success() => {
                (Cause::Crash, format!("the trainer ended with {status}"))
            }
            _ if progress.best.is_none() => (
                Cause::Environment,
                format!("the trainer gave no score; print a line like `{MARK}1.5`, or from a function return it"),
            ),
            _ => return Ok(Report { progress: Progress { finished: true, ..progress }, policy: Vec::new() }),
        };
        let ending = Some(log.last_words())
            .filter(|words| !words.is_empty())
            .map_or(String::new(), |words| format!(". Its output ended:{words}"));
        Err(Failure::new(cause, problem + &ending))
    }
}
