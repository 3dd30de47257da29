//! One trial of an outside trainer: a process of its own, which is given its settings and prints its scores.

use std::io::{Read, Write};
use std::path::{Component, Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use rlsmith_search::statistics::Estimate;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Best, CurvePoint, Monitor, Progress, Report};
use crate::error::{Cause, Failure};
use crate::executor::Log;
use crate::source::Source;
use crate::study::{Placeholders, expand};

const POLL: Duration = Duration::from_millis(5);
const SNAPSHOT: Duration = Duration::from_secs(5);
const MARK: &str = "rlsmith score=";
const MAX_LINE: usize = 4096;
/// Beyond this, the curve keeps every second report, then every fourth, and so on.
const MOST_POINTS: usize = 200;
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

/// A score with its step, or a line that should have been one.
type Line = Result<(f64, Option<u64>), String>;

fn parse_line(line: &str) -> Option<Line> {
    let (_, rest) = line.rsplit_once(MARK)?;
    let mut words = rest.split_whitespace();
    // What is no number at all may be a traceback's quotation of the code that prints scores.
    let score: Option<f64> = words.next().and_then(|score| score.parse().ok());
    let score = (score.is_some() || line.starts_with(MARK)).then_some(score)?.filter(|score| score.abs() < 1e100);
    let step = match words.next().and_then(|word| word.strip_prefix("step=")) {
        Some(step) => step.parse::<f64>().ok().filter(|step| (0.0..1e18).contains(step)).map(|step| Some(step as u64)),
        None => Some(None),
    };
    Some(score.zip(step).ok_or_else(|| format!("{MARK}{}", rest.trim())))
}

/// Passes output through, and sends on the scores in it.
struct Tap<R> {
    output: R,
    line: Vec<u8>,
    lines: mpsc::Sender<Line>,
}

impl<R: Read> Read for Tap<R> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        let len = self.output.read(buffer)?;
        for &byte in buffer[..len].iter().chain(b"\n".iter().filter(|_| len == 0)) {
            if byte == b'\n' || byte == b'\r' {
                parse_line(&String::from_utf8_lossy(&self.line)).map(|line| self.lines.send(line));
                self.line.clear();
            } else {
                self.line.drain(..if self.line.len() >= MAX_LINE { MAX_LINE / 2 } else { 0 });
                self.line.push(byte);
            }
        }
        Ok(len)
    }
}

/// Kills the trainer, and all that it started, however the trial ends.
struct Group {
    trainer: Child,
    /// Does so if this process is killed outright: it waits for the end of an input that only this process holds.
    watcher: Option<Child>,
}

impl Group {
    fn spawn(command: &mut Command) -> std::io::Result<Self> {
        #[cfg(unix)]
        std::os::unix::process::CommandExt::process_group(command, 0);
        let (trainer, mut watcher) = (command.spawn()?, Command::new("sh"));
        watcher
            .args(["-c", "read -r nothing; kill -s KILL 0"])
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        #[cfg(unix)]
        std::os::unix::process::CommandExt::process_group(&mut watcher, trainer.id() as i32);
        Ok(Self { trainer, watcher: cfg!(unix).then(|| watcher.spawn().ok()).flatten() })
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        #[cfg(unix)]
        // SAFETY: sending a signal touches no memory, and the group is the one made for this trainer.
        unsafe {
            libc::killpg(self.trainer.id() as libc::pid_t, libc::SIGKILL)
        };
        for process in self.watcher.iter_mut().chain([&mut self.trainer]) {
            _ = process.kill();
            _ = process.wait();
        }
    }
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
                        crate::text::secs(self.timeout_secs)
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

/// Adds the score of report number `report`. The curve stays evenly spread, and always ends with the latest.
fn record(progress: &mut Progress, report: usize, score: f64, step: Option<u64>, secs: f64) {
    let stride = |reports: usize| reports.div_ceil(MOST_POINTS).next_power_of_two();
    if report > 0 && !(report - 1).is_multiple_of(stride(report)) {
        progress.curve.pop();
    }
    if stride(report + 1) > stride(report) {
        progress.curve = progress.curve.drain(..).step_by(2).collect();
    }
    let train_steps = step.unwrap_or(progress.train_steps);
    progress.curve.push(CurvePoint {
        train_steps,
        env_steps: train_steps,
        secs,
        validation: Some(score),
        ..CurvePoint::default()
    });
    (progress.train_steps, progress.env_steps, progress.secs) = (train_steps, train_steps, secs);
    progress.best = Some(Best {
        train_steps,
        score: Some(Estimate::of(&[score])),
        episode_steps: 0.0,
        longest_episode: 0,
        step_secs: 0.0,
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scores_are_found_among_progress_bars_and_in_an_unfinished_last_line() {
        let output = format!(
            "50%|##\rrlsmith score=-1.5 step=1e3\r\n{}rlsmith score=2\n    print('rlsmith score=%d')\nINFO rlsmith score=nan\nrlsmith score=3 step=9",
            "#".repeat(9000)
        );
        let (lines, found) = mpsc::channel();
        Tap { output: output.as_bytes(), line: vec![], lines }.read_to_end(&mut Vec::new()).unwrap();
        let expected = [Ok((-1.5, Some(1000))), Ok((2.0, None)), Err("rlsmith score=nan".into()), Ok((3.0, Some(9)))];
        assert_eq!(found.iter().collect::<Vec<_>>(), expected);
    }

    #[test]
    fn a_curve_of_many_reports_stays_evenly_spread() {
        let mut progress = Progress::default();
        (0..10_000).for_each(|report| record(&mut progress, report, 0.0, Some(report as u64), 0.0));
        let steps: Vec<u64> = progress.curve.iter().map(|point| point.train_steps).collect();
        assert_eq!(steps, (0..10_000).step_by(64).chain([9999]).collect::<Vec<_>>());
    }
}
