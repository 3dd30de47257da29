//! Work as data: a job goes in and an output comes out, the same in a thread or in another process.

mod attempt;
mod disturbance;
mod play;
mod probe;
mod segment;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64};

use rlsmith_base::{Cause, Failure};
use serde::{Deserialize, Serialize};

use crate::source::Source;

pub use attempt::{Attempt, Cutoff};
pub use disturbance::{Disturbance, Spread};
pub use play::{Ending, Evaluation, Played, Player, play};
pub use probe::{Probe, Probed, Trace, Tracing};
pub use segment::{Allowance, Best, CurvePoint, Progress, Report, Segment, Validation};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Job {
    Probe(Probe),
    Trace(Tracing),
    Segment(Box<Segment>),
    Evaluate(Evaluation),
    Attempt(Box<Attempt>),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Output {
    Probed(Box<Probed>),
    Traced(Vec<Trace>),
    Trained(Box<Report>),
    Played(Played),
}

/// What the environment is doing, which decides how long it may be silent.
#[derive(Clone, Copy, PartialEq)]
pub enum Activity {
    Outside,
    Stepping,
    Building,
}

/// Shared between a job and whoever watches it.
#[derive(Debug, Default)]
pub struct Monitor {
    stop: AtomicBool,
    env_steps: AtomicU64,
    activity: AtomicU8,
    beats: AtomicU64,
}

impl Monitor {
    pub(crate) fn reset(&self) {
        self.stop.store(false, Relaxed);
        self.set_env_steps(0);
    }

    /// Asks the job to return soon, with what it has.
    pub fn stop(&self) {
        self.stop.store(true, Relaxed);
    }

    #[inline]
    pub(crate) fn is_stopped(&self) -> bool {
        self.stop.load(Relaxed)
    }

    pub(crate) fn go_on(&self) -> Result<(), Failure> {
        if self.is_stopped() { Err(Failure::new(Cause::Stopped, "stopped")) } else { Ok(()) }
    }

    /// The steps that the job has taken, which still count if it fails.
    pub(crate) fn env_steps(&self) -> u64 {
        self.env_steps.load(Relaxed)
    }

    #[inline]
    pub(crate) fn set_env_steps(&self, steps: u64) {
        self.env_steps.store(steps, Relaxed);
    }

    /// Only the job's own thread counts, so this needs no locked instruction.
    #[inline]
    pub(crate) fn add_env_steps(&self, steps: u64) {
        self.set_env_steps(self.env_steps() + steps);
    }

    /// A sign of life from the environment.
    #[inline]
    pub fn beat(&self, activity: Activity) {
        self.activity.store(activity as u8, Relaxed);
        self.beats.store(self.beats.load(Relaxed) + 1, Relaxed);
    }

    pub(crate) fn pulse(&self) -> (Activity, u64) {
        let activities = [Activity::Outside, Activity::Stepping, Activity::Building];
        (activities[self.activity.load(Relaxed) as usize], self.beats.load(Relaxed))
    }
}

/// `snapshot` is given a long segment's state now and then, so that a crash loses little.
pub(crate) fn execute(
    job: Job,
    source: &mut dyn Source,
    monitor: &Monitor,
    snapshot: &mut dyn FnMut(Report),
) -> Result<Output, Failure> {
    let work = std::panic::AssertUnwindSafe(|| match job {
        Job::Probe(probe) => probe.run(source, monitor).map(|probed| Output::Probed(Box::new(probed))),
        Job::Trace(tracing) => tracing.run(source, monitor).map(Output::Traced),
        Job::Segment(segment) => segment.run(source, monitor, snapshot).map(|report| Output::Trained(Box::new(report))),
        Job::Attempt(attempt) => attempt.run(source, monitor, snapshot).map(|report| Output::Trained(Box::new(report))),
        Job::Evaluate(evaluation) => evaluation.run(source, monitor).map(Output::Played),
    });
    // An environment written in Rust crashes by panicking.
    std::panic::catch_unwind(work).unwrap_or_else(|panic| {
        let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(Failure::new(Cause::Crash, format!("the worker panicked: {}", message.unwrap_or("no message"))))
    })
}
