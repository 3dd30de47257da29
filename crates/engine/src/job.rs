//! Work as data: a message goes in and a message comes out, the same in a thread, a process or a cluster.

use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, Ordering::Relaxed};

use rlsmith_base::{Cause, Failure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

/// Both ends are the same build, and nothing here is stored.
pub fn to_bytes(value: &impl Serialize) -> Result<Vec<u8>, String> {
    rmp_serde::to_vec_named(value).map_err(|error| error.to_string())
}

pub fn from_bytes<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, String> {
    rmp_serde::from_slice(bytes)
        .map_err(|error| format!("a message could not be read ({error}); install the same build of rlsmith everywhere"))
}

/// A value that only its problem understands. One that could not be encoded fails when it is read.
#[derive(Clone, Serialize, Deserialize)]
pub struct Message(Result<ByteBuf, String>);

impl Message {
    pub fn new(value: &impl Serialize) -> Self {
        Self(to_bytes(value).map(ByteBuf::from))
    }

    pub fn read<T: DeserializeOwned>(&self) -> Result<T, Failure> {
        let bytes = self.0.as_ref().map_err(|problem| Failure::new(Cause::Settings, problem))?;
        from_bytes(bytes).map_err(|problem| Failure::new(Cause::Cluster, problem))
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Job {
    pub message: Message,
    pub files: JobFiles,
}

impl From<Message> for Job {
    fn from(message: Message) -> Self {
        Self { message, files: JobFiles::default() }
    }
}

/// The files that a job reads and leaves. On a cluster these paths are the worker's own, and the files travel.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct JobFiles {
    /// The one to go on from.
    pub checkpoint: Option<PathBuf>,
    /// Where it may write.
    pub folder: PathBuf,
    /// Whether that folder is the job's alone. It is then removed before each start.
    pub owns_folder: bool,
    /// On a cluster's worker, the folder under which the user's files lie at their own paths.
    pub mirror: Option<PathBuf>,
}

/// Takes a long job's state now and then, so that a crash loses little. `None` where nobody could store it.
pub type Snapshots<'a> = Option<&'a mut dyn FnMut(Message)>;

/// A problem's side of a worker. It lives as long as the worker does, so it may keep what is slow to build.
pub trait Runner {
    fn run(&mut self, job: Job, monitor: &Monitor, snapshots: Snapshots) -> Result<Message, Failure>;
}

/// Runs a job in this thread. A user's code in Rust crashes by panicking.
pub(crate) fn execute(
    runner: &mut dyn Runner,
    job: Job,
    monitor: &Monitor,
    snapshots: Snapshots,
) -> Result<Message, Failure> {
    let work = std::panic::AssertUnwindSafe(|| runner.run(job, monitor, snapshots));
    std::panic::catch_unwind(work).unwrap_or_else(|panic| {
        let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(Failure::new(Cause::Crash, format!("the worker panicked: {}", message.unwrap_or("no message"))))
    })
}

/// What the user's code is doing, which decides how long it may be silent.
#[derive(Clone, Copy, PartialEq)]
pub enum Activity {
    Outside,
    Stepping,
    Building,
}

type MemoryEstimate = Box<dyn Fn(u64) -> f64 + Send>;

/// Shared between a job and whoever watches it.
#[derive(Default)]
pub struct Monitor {
    stop: AtomicBool,
    env_steps: AtomicU64,
    activity: AtomicU8,
    beats: AtomicU64,
    /// The bits of a number of seconds, or 0.
    silence: AtomicU64,
    memory: Mutex<Option<MemoryEstimate>>,
}

impl Monitor {
    pub(crate) fn reset(&self) {
        self.stop.store(false, Relaxed);
        self.set_env_steps(0);
    }

    /// Asks the job to return soon, with what it has.
    pub(crate) fn stop(&self) {
        self.stop.store(true, Relaxed);
    }

    #[inline]
    pub fn is_stopped(&self) -> bool {
        self.stop.load(Relaxed)
    }

    pub fn go_on(&self) -> Result<(), Failure> {
        if self.is_stopped() { Err(Failure::new(Cause::Stopped, "stopped")) } else { Ok(()) }
    }

    /// The steps that the job has taken, which still count if it fails.
    #[inline]
    pub(crate) fn env_steps(&self) -> u64 {
        self.env_steps.load(Relaxed)
    }

    #[inline]
    pub fn set_env_steps(&self, steps: u64) {
        self.env_steps.store(steps, Relaxed);
    }

    /// Only the job's own thread counts, so this needs no locked instruction.
    #[inline]
    pub fn add_env_steps(&self, steps: u64) {
        self.set_env_steps(self.env_steps() + steps);
    }

    /// A sign of life from the user's code.
    #[inline]
    pub fn beat(&self, activity: Activity) {
        self.activity.store(activity as u8, Relaxed);
        self.beats.store(self.beats.load(Relaxed) + 1, Relaxed);
    }

    /// In place of the worker's time-out, for code whose pace is known.
    pub fn allow_silence(&self, secs: f64) {
        self.silence.store(secs.to_bits(), Relaxed);
    }

    pub(crate) fn allowed_silence_secs(&self) -> Option<f64> {
        Some(f64::from_bits(self.silence.load(Relaxed))).filter(|&secs| secs > 0.0)
    }

    pub(crate) fn pulse(&self) -> (Activity, u64) {
        let activities = [Activity::Outside, Activity::Stepping, Activity::Building];
        (activities[self.activity.load(Relaxed) as usize], self.beats.load(Relaxed))
    }

    /// Says how many bytes the job may hold after a number of steps, so that they are not taken for a leak.
    pub fn expect_memory(&self, bytes_after: impl Fn(u64) -> f64 + Send + 'static) {
        if let Ok(mut memory) = self.memory.lock() {
            *memory = Some(Box::new(bytes_after));
        }
    }

    pub(crate) fn expected_bytes(&self) -> u64 {
        let Ok(memory) = self.memory.lock() else { return 0 };
        memory.as_ref().map_or(0, |bytes_after| bytes_after(self.env_steps()) as u64)
    }
}
