//! One run of a program: the study's command, in a sandbox with a copy of its files.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rlsmith_base::text::command_line;
use rlsmith_base::{Cause, Failure};
use rlsmith_engine::sandbox::{Program, Sandbox};
use rlsmith_engine::{Best, CurvePoint, Job, Message, Monitor, Progress, Runner, SegmentResult, Snapshots, Workers};
use rlsmith_search::statistics::Estimate;
use serde::{Deserialize, Serialize};

use super::detail::Detail;
use crate::job::scores::{MARK, parse_line};

const MOST_FILES: usize = 500;
const MOST_BYTES: u64 = 64 << 20;
const MOST_REMARK_CHARS: usize = 1000;

/// The text of each file that may be edited.
pub(super) type Files = BTreeMap<String, String>;

#[derive(Serialize, Deserialize)]
pub(super) struct CodeJob {
    pub words: Vec<String>,
    pub folder: PathBuf,
    pub others: Vec<String>,
    pub sandbox: Sandbox,
    pub seed: u64,
    pub files: Files,
    /// In the test it is run too, in turn with the other, and first if the flag is set.
    pub original: Option<(Files, bool)>,
    /// Whether the original has shown that the evaluator prints a secret mark where its text has the usual one.
    pub has_secret_mark: bool,
}

/// Programs are often timed, so one runs at a time unless the user asks for more.
pub fn workers(jobs: Option<usize>) -> Workers {
    Workers { jobs: jobs.or(Some(1)), make_runner: Arc::new(|_| Box::new(CodeRunner)), process: None }
}

/// The files that are copied beside the edited ones: those that are `listed`, or else all that are not hidden or runs.
pub(crate) fn other_files(folder: &Path, listed: Option<&[PathBuf]>, edited: &[String]) -> Result<Vec<String>, String> {
    let is_wanted = |entry: &walkdir::DirEntry| {
        let name = entry.file_name().to_string_lossy();
        let is_made = ["runs", "target", "__pycache__"].contains(&&*name)
            || ["run.json", "pyvenv.cfg"].iter().any(|mark| entry.path().join(mark).exists());
        entry.depth() == 0 || !(name.starts_with('.') || is_made)
    };
    let (mut names, mut bytes) = (Vec::new(), 0);
    for root in listed.unwrap_or(&[folder.into()]) {
        let entries = walkdir::WalkDir::new(root).sort_by_file_name().into_iter().filter_entry(is_wanted).flatten();
        for entry in entries.filter(|entry| entry.path().is_file()) {
            let name = entry
                .path()
                .strip_prefix(folder)
                .ok()
                .and_then(Path::to_str)
                .filter(|name| rlsmith_engine::sandbox::is_inside(name));
            let name = name.ok_or_else(|| {
                format!("{} lies outside the study file's folder; move it there", entry.path().display())
            })?;
            if !names.iter().chain(edited).any(|known| known == name) {
                names.push(name.to_owned());
                bytes += entry.path().metadata().map_or(0, |own| own.len());
            }
            if names.len() > MOST_FILES || bytes > MOST_BYTES {
                return Err(format!(
                    "each copy would hold over {MOST_FILES} files or 64 MiB; list those that the command needs in `files`"
                ));
            }
        }
    }
    Ok(names)
}

struct CodeRunner;

impl Runner for CodeRunner {
    fn run(&mut self, job: Job, monitor: &Monitor, _: Snapshots) -> Result<Message, Failure> {
        let job: CodeJob = job.message.read()?;
        let started = std::time::Instant::now();
        let original = |is_first: bool| {
            let files = job.original.as_ref().filter(|own| own.1 == is_first);
            files.map(|own| job.score(&own.0, monitor).map(|found| found.0)).transpose()
        };
        let before = original(true)?;
        let (score, detail) = job.score(&job.files, monitor)?;
        let detail = Detail { original_score: before.or(original(false)?), ..detail };
        let secs = started.elapsed().as_secs_f64();
        let progress = Progress {
            secs,
            curve: vec![CurvePoint { secs, validation: Some(score), ..CurvePoint::default() }],
            best: Some(Best { score: Some(Estimate::of(&[score])), ..Best::default() }),
            finished: true,
            detail,
            ..Progress::default()
        };
        Ok(Message::new(&SegmentResult { progress, ..SegmentResult::default() }))
    }
}

impl CodeJob {
    /// The last that was printed, and what else the run showed. In the copy, the evaluator's own files have a secret
    /// mark in place of the usual one, so a line that the edited program prints is not taken for a score.
    fn score(&self, edited: &Files, monitor: &Monitor) -> Result<(f64, Detail), Failure> {
        let secret = format!("rlsmith-{:x} score=", RandomState::new().hash_one(self.seed));
        let mut files: Vec<(String, Vec<u8>)> =
            edited.iter().map(|(name, text)| (name.clone(), text.clone().into())).collect();
        for name in &self.others {
            let bytes = std::fs::read(self.folder.join(name))
                .map_err(|error| Failure::new(Cause::Settings, format!("cannot read {name}: {error}")))?;
            let bytes = String::from_utf8(bytes)
                .map_or_else(|binary| binary.into_bytes(), |text| text.replace(MARK, &secret).into());
            files.push((name.clone(), bytes));
        }
        let command = format!("RLSMITH_SEED={} {}", self.seed, command_line(&self.words));
        let ran = self.sandbox.run(&Program { command: &command, files: &files, input: &[] }, monitor)?;
        let refuse = |problem: String| Failure::new(Cause::Environment, problem.replace(&secret, MARK));
        if !ran.has_succeeded() {
            return Err(refuse(format!("the command failed. {}", ran.complaint())));
        }
        let printed = [&ran.errors, &ran.output].map(|bytes| String::from_utf8_lossy(bytes)).join("\n");
        let is_secret = self.has_secret_mark || printed.contains(&secret);
        let lines = printed.lines().filter(|line| !is_secret || line.contains(&secret));
        let scores: Vec<_> = lines
            .filter_map(|line| {
                parse_line(&line.replace(MARK, if is_secret { "" } else { MARK }).replace(&secret, MARK))
            })
            .collect();
        let errors = String::from_utf8_lossy(&ran.errors);
        let said: Vec<char> =
            errors.split_inclusive('\n').filter(|line| !line.contains(&secret)).flat_map(str::chars).collect();
        let remarks = String::from_iter(&said[said.len().saturating_sub(MOST_REMARK_CHARS)..]).trim().into();
        let detail = Detail { has_secret_mark: is_secret, remarks, ..Detail::default() };
        match scores.into_iter().collect::<Result<Vec<_>, _>>() {
            Ok(scores) => scores.last().map(|last| (last.0, detail)).ok_or_else(|| {
                refuse(format!("the command gave no score; it must print a line like `{MARK}1.5`. {}", ran.complaint()))
            }),
            Err(line) => Err(refuse(format!("the command printed `{line}`, which is no finite score"))),
        }
    }
}
