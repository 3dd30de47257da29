//! Runs a program that a model wrote, within limits and out of reach of the user's files, keys and network.

mod bubblewrap;

use std::io::{Read, Write};
use std::path::{Component, Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use rlsmith_base::{Cause, Failure};
use serde::{Deserialize, Serialize};

use crate::job::Monitor;
use crate::platform::ProcessGroup;

/// How often the memory and the processes are counted.
const COUNTING: Duration = Duration::from_millis(25);

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Isolation {
    #[default]
    Bubblewrap,
    /// The user's opting out. Only time and output are limited then.
    None,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sandbox {
    pub isolation: Isolation,
    pub secs: f64,
    /// Of all its processes together.
    pub memory_bytes: u64,
    pub disk_bytes: u64,
    /// Threads count too.
    pub processes: u64,
    /// For each of its two streams.
    pub output_bytes: u64,
    /// Folders that it may read beside the system's. Their `bin` comes first on its PATH.
    pub readable: Vec<PathBuf>,
}

impl Default for Sandbox {
    fn default() -> Self {
        Self {
            isolation: Isolation::Bubblewrap,
            secs: 10.0,
            memory_bytes: 1 << 30,
            disk_bytes: 64 << 20,
            processes: 64,
            output_bytes: 1 << 20,
            readable: Vec::new(),
        }
    }
}

pub struct Program<'a> {
    /// For `sh`.
    pub command: &'a str,
    /// What its scratch folder starts with. It can run them, but not change them.
    pub files: &'a [(String, Vec<u8>)],
    pub input: &'a [u8],
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    Exited(i32),
    /// It was killed at the limit on this.
    Exceeded(&'static str),
}

#[derive(Debug)]
pub struct Ran {
    pub ending: Ending,
    pub output: Vec<u8>,
    pub errors: Vec<u8>,
    pub secs: f64,
}

impl Ran {
    pub fn has_succeeded(&self) -> bool {
        self.ending == Ending::Exited(0)
    }

    /// What went wrong, with the end of what it printed.
    pub fn complaint(&self) -> String {
        let printed = String::from_utf8_lossy(if self.errors.is_empty() { &self.output } else { &self.errors });
        let printed = printed.trim();
        let end = &printed[printed.ceil_char_boundary(printed.len().saturating_sub(600))..];
        match self.ending {
            Ending::Exceeded(what) => format!("It was stopped at the limit on {what}."),
            Ending::Exited(status) => format!("It ended with status {status}.\n{end}").trim_end().into(),
        }
    }
}

/// Whether a file of this name would lie inside the scratch folder.
pub fn is_inside(name: &str) -> bool {
    !name.is_empty() && Path::new(name).components().all(|part| matches!(part, Component::Normal(_)))
}

/// Reads one byte past `most`, and then closes the stream.
fn collect(stream: impl Read + Send + 'static, most: u64) -> mpsc::Receiver<Vec<u8>> {
    let (sender, receiver) = mpsc::channel();
    std::thread::spawn(move || {
        let mut bytes = Vec::new();
        _ = stream.take(most + 1).read_to_end(&mut bytes);
        sender.send(bytes)
    });
    receiver
}

impl Sandbox {
    /// Refuses a machine on which nothing can be run so.
    pub fn verify(&self) -> Result<(), String> {
        let program = Program { command: "(true) && true", files: &[], input: &[] };
        let patient = Self { secs: 60.0, ..self.clone() };
        let cause = match patient.run(&program, &Monitor::default()) {
            Ok(ran) if ran.has_succeeded() => return Ok(()),
            Ok(ran) => ran.complaint().replace('\n', " "),
            Err(failure) => failure.message,
        };
        Err(format!(
            "code that a model wrote is run only in a sandbox, and none can be made here ({cause}). Install \
             bubblewrap 0.8 or later and allow user namespaces; or, on a machine that you can afford to lose, set \
             sandbox = \"none\""
        ))
    }

    /// The error is never the program's doing.
    pub fn run(&self, program: &Program, monitor: &Monitor) -> Result<Ran, Failure> {
        let ran = self.supervise(program, monitor);
        monitor.go_on()?;
        ran.map_err(|error| Failure::new(Cause::Settings, format!("a program cannot be started: {error}")))
    }

    fn search_path(&self, usual: &str) -> String {
        self.readable.iter().map(|folder| format!("{}/bin:", folder.display())).collect::<String>() + usual
    }

    fn unconfined(&self, program: &Program, folder: &Path) -> Command {
        let mut command = Command::new("sh");
        command.args(["-c", program.command]).current_dir(folder).env_clear().env("HOME", folder);
        command.env("PATH", self.search_path(&std::env::var("PATH").unwrap_or_default()));
        command
    }

    fn supervise(&self, program: &Program, monitor: &Monitor) -> std::io::Result<Ran> {
        let folder = tempfile::Builder::new().prefix("rlsmith-").tempdir()?;
        for (name, bytes) in program.files {
            let path = folder.path().join(name);
            let parent = path.parent().filter(|_| is_inside(name)).ok_or(std::io::ErrorKind::InvalidFilename)?;
            std::fs::create_dir_all(parent)?;
            std::fs::write(&path, bytes)?;
            #[cfg(unix)]
            std::fs::set_permissions(&path, std::os::unix::fs::PermissionsExt::from_mode(0o755))?;
        }
        let is_confined = self.isolation == Isolation::Bubblewrap;
        let mut command = match is_confined {
            true => bubblewrap::command(self, program, folder.path())?,
            false => self.unconfined(program, folder.path()),
        };
        let (errors, error_writer) = std::io::pipe()?;
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(error_writer);
        let started = Instant::now();
        let mut group = ProcessGroup::spawn(command)?;
        if !is_confined {
            group.end_with_this_process();
        }
        let mut input = group.take_stdin().ok_or(std::io::ErrorKind::BrokenPipe)?;
        let given = program.input.to_vec();
        std::thread::spawn(move || input.write_all(&given));
        let output = collect(group.take_stdout().ok_or(std::io::ErrorKind::BrokenPipe)?, self.output_bytes);
        let errors = collect(errors, self.output_bytes);

        let mut counted = started;
        let ending = loop {
            if let Some(status) = group.exit_status() {
                break Ending::Exited(status.code().unwrap_or(128));
            }
            if started.elapsed().as_secs_f64() > self.secs || monitor.is_stopped() {
                break Ending::Exceeded("time");
            }
            if is_confined && counted.elapsed() >= COUNTING {
                counted = Instant::now();
                if let Some(what) = bubblewrap::exceeded(self, group.id()) {
                    break Ending::Exceeded(what);
                }
            }
            // Its time is then right to about a fiftieth.
            std::thread::sleep((started.elapsed() / 50).clamp(Duration::from_micros(300), COUNTING));
        };
        let secs = started.elapsed().as_secs_f64();
        group.kill();
        // The streams end once its last process is gone. Outside a sandbox, one may have left the group.
        let [output, errors] = [output, errors].map(|own| own.recv_timeout(Duration::from_secs(5)).unwrap_or_default());
        let is_too_long = output.len().max(errors.len()) as u64 > self.output_bytes;
        Ok(Ran { ending: if is_too_long { Ending::Exceeded("output") } else { ending }, output, errors, secs })
    }
}
