//! What a worker does for a simulator: probe it, record it, train on it and play it.

mod disturbance;
mod experiments;
mod measures;
mod play;
mod player;
mod probe;
mod segment;
mod trace;

use std::sync::Arc;

use rlsmith_base::{Failure, Role};
use rlsmith_engine::{self as engine, Message, Monitor, ProcessPlan, Runner, Snapshots, Workers, platform};
use serde::{Deserialize, Serialize};

pub(crate) use self::disturbance::Disturbance;
pub(crate) use self::experiments::Excess;
pub(crate) use self::measures::{EpisodeRecord, Measures, Played};
pub(crate) use self::play::{Evaluation, Keeping, play};
pub(crate) use self::probe::{ENDLESS_STEPS, Probe, Probed};
pub(crate) use self::segment::Segment;
pub(crate) use self::trace::{Trace, Tracing};
use crate::sources::{Environments, Handling, Provider, Source, with_task};
use crate::spec::EnvSpec;

#[derive(Serialize, Deserialize)]
pub enum Job {
    /// Gives [`Probed`].
    Probe(Probe),
    /// Only builds the environment, and gives its spaces.
    Open(Handling),
    /// Gives a list of [`Trace`].
    Trace(Tracing),
    /// Gives the engine's `SegmentResult`.
    Segment(Box<Segment>),
    /// Gives [`Played`].
    Evaluate(Evaluation),
}

impl Job {
    pub(crate) fn message(&self) -> Message {
        Message::new(self)
    }
}

#[derive(Serialize, Deserialize)]
struct WorkerSetup {
    env: EnvSpec,
    max_instances: Option<usize>,
}

struct EnvRunner(Box<dyn Source>);

impl Runner for EnvRunner {
    fn run(&mut self, job: engine::Job, monitor: &Monitor, snapshots: Snapshots) -> Result<Message, Failure> {
        let source = self.0.as_mut();
        Ok(match job.message.read()? {
            Job::Probe(probe) => Message::new(&probe.run(source, &job.files, monitor)?),
            Job::Open(handling) => {
                source.handle(handling);
                Message::new(source.open(Role::Training, 1)?.spaces())
            }
            Job::Trace(tracing) => Message::new(&tracing.run(source, monitor)?),
            Job::Segment(segment) => Message::new(&segment.run(source, &job.files, monitor, snapshots)?),
            Job::Evaluate(evaluation) => Message::new(&evaluation.run(source, monitor)?),
        })
    }
}

impl WorkerSetup {
    fn runner(&self, provider: &dyn Provider, monitor: Arc<Monitor>) -> Box<dyn Runner> {
        Box::new(EnvRunner(with_task(provider.source(&self.env, self.max_instances, monitor), &self.env)))
    }
}

/// `jobs` is as the user gave it. With `--max-envs` there are no more workers than instances, and each gets its share.
pub fn workers(env: &EnvSpec, environments: &Environments, mut jobs: Option<usize>) -> Workers {
    if let Some(most) = env.max_envs {
        jobs = Some(jobs.unwrap_or_else(platform::cores).min(most));
    }
    let setup = WorkerSetup { env: env.clone(), max_instances: env.instances_for_each(jobs.unwrap_or(1)) };
    let process = environments.launcher.clone().map(|launcher| ProcessPlan {
        launcher,
        setup: Message::new(&setup),
        timeout_secs: env.step_timeout_secs(),
    });
    let provider = environments.provider.clone();
    Workers { jobs, make_runner: Arc::new(move |monitor| setup.runner(provider.as_ref(), monitor)), process }
}

/// For work that needs no more than one worker, and still honours `--jobs 0`.
pub(crate) fn at_most_one(jobs: Option<usize>) -> Option<usize> {
    Some(jobs.unwrap_or(1).min(1))
}

/// The runner of a worker process, from the setup that [`workers`] made for it.
pub fn runner_in_worker(
    setup: &Message,
    provider: &dyn Provider,
    monitor: Arc<Monitor>,
) -> Result<Box<dyn Runner>, Failure> {
    Ok(setup.read::<WorkerSetup>()?.runner(provider, monitor))
}
