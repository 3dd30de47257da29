//! A trainer's process. A function's may be kept for further trials, which then need not import anything.

use std::ffi::OsString;
use std::io::{PipeReader, Write};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use rlsmith_base::{Cause, Failure};
use rlsmith_engine::OutputLog;
use rlsmith_engine::platform::{ProcessGroup, THREAD_VARIABLES};

use super::POLL;
use super::scores::{Line, ScoreReader};

/// How long a pruned function has to stop, before its process is given up.
const STOPPING: Duration = Duration::from_secs(1);

pub(super) struct Process {
    pub group: ProcessGroup,
    output: Arc<PipeReader>,
    /// To its input, if it takes more than one trial.
    orders: Option<mpsc::Sender<Vec<u8>>>,
    is_idle: Arc<AtomicBool>,
}

/// Bytes after their length, as `_trial.py` reads them.
fn framed(bytes: &[u8]) -> Vec<u8> {
    [format!("{}\n", bytes.len()).as_bytes(), bytes].concat()
}

impl Process {
    pub fn spawn(mut command: Command, input: Vec<u8>, is_kept: bool) -> Result<Self, Failure> {
        let program = command.get_program().display().to_string();
        let failed = |error| {
            Failure::new(Cause::Settings, format!("cannot start `{program}`: {error}; check the study's command"))
        };
        let (output, writer) = std::io::pipe().map_err(failed)?;
        command
            .envs(THREAD_VARIABLES.map(|name| (name, std::env::var_os(name).unwrap_or("1".into()))))
            .env("PYTHONUNBUFFERED", "1")
            .stdin(Stdio::piped())
            .stdout(writer.try_clone().map_err(failed)?)
            .stderr(writer);
        let mut group = ProcessGroup::spawn(command).map_err(failed)?;
        group.end_with_this_process();
        let (orders, queue) = mpsc::channel();
        _ = orders.send(if is_kept { framed(&input) } else { input });
        if let Some(mut stdin) = group.take_stdin() {
            std::thread::spawn(move || queue.iter().try_for_each(|bytes| stdin.write_all(&bytes)));
        }
        Ok(Self { group, output: Arc::new(output), orders: is_kept.then_some(orders), is_idle: Arc::default() })
    }

    /// Starts another trial, which these variables describe. `None` if it has died meanwhile.
    pub fn again(mut self, variables: &[(&str, OsString)]) -> Option<Self> {
        let words: Vec<_> =
            variables.iter().flat_map(|(name, value)| [name.as_bytes(), value.as_encoded_bytes()]).collect();
        // The last trial's reader keeps the old flag, and so stays ended.
        self.is_idle = Arc::default();
        self.orders.as_ref()?.send(framed(&words.join(&0))).ok()?;
        self.group.exit_status().is_none().then_some(self)
    }

    /// Reads the output of the trial that has just been started.
    pub fn follow(&self, lines: mpsc::Sender<Line>, log: PathBuf) -> OutputLog {
        let is_idle = self.orders.is_some().then(|| self.is_idle.clone());
        OutputLog::follow(
            ScoreReader { output: Shared(self.output.clone()), line: Vec::new(), lines, is_idle },
            Some(log),
        )
    }

    /// Whether its trial is over, and it waits for another.
    pub fn is_idle(&self) -> bool {
        self.is_idle.load(Ordering::SeqCst)
    }

    /// Ends its trial, and itself too unless it can take another.
    pub fn stopped(mut self) -> Option<Self> {
        let started = Instant::now();
        if self.orders.is_some() && self.group.interrupt() {
            while !self.is_idle() && self.group.exit_status().is_none() && started.elapsed() < STOPPING {
                std::thread::sleep(POLL);
            }
        }
        self.is_idle().then_some(self)
    }
}

struct Shared(Arc<PipeReader>);

impl std::io::Read for Shared {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        (&*self.0).read(buffer)
    }
}
