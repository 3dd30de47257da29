//! What a worker does for a simulator: probe it, record it, train on it and play it.

mod disturbance;
mod dynamics;
mod experiments;
mod head_start;
mod measures;
mod play;
mod player;
mod probe;
mod replay;
mod segment;
mod trace;

use std::sync::Arc;

use rlsmith_base::{Cause, Failure, Role};
use rlsmith_engine::{self as engine, Message, Monitor, ProcessPlan, Runner, Snapshots, Workers, platform};
use rlsmith_env::Spaces;
use rlsmith_logs::SharedLogs;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub(crate) use self::disturbance::Disturbance;
pub(crate) use self::dynamics::Dynamics;
pub(crate) use self::experiments::Excess;
pub(crate) use self::measures::{EpisodeRecord, Measures, Played};
pub(crate) use self::play::{Evaluation, Keeping, play};
pub(crate) use self::player::Actor;
pub(crate) use self::probe::{ENDLESS_STEPS, Probe, Probed};
pub(crate) use self::replay::{Replay, Replayed, Window};
pub(crate) use self::segment::Segment;
pub(crate) use self::trace::{Retracing, Trace, Tracing};
use crate::sources::{Environments, Handling, Provider, Source, logs_of, source_of};
use crate::spec::EnvSpec;

#[derive(Serialize, Deserialize)]
pub enum Job {
    /// Gives [`Probed`].
    Probe(Probe),
    /// Only builds the environment, and gives its spaces.
    Open(Handling),
    /// Gives a list of [`Trace`].
    Trace(Tracing),
    /// Gives a list of [`Trace`].
    Retrace(Retracing),
    /// Gives the engine's `SegmentResult`.
    Segment(Box<Segment>),
    /// Gives [`Played`].
    Evaluate(Evaluation),
    /// The same, but an environment that fails gives no scores and the failure.
    Attempt(Evaluation),
    /// Reads the logs, and gives their notes if they fit these spaces.
    ReadLogs(Spaces),
    /// Gives the engine's `Scores`, with [`Replayed`].
    Replay(Replay),
    /// Another job, with these arguments of the environment, as JSON. They stay until they are replaced.
    With(String, Box<Job>),
}

impl Job {
    pub(crate) fn with(self, arguments: Map<String, Value>) -> Self {
        Self::With(Value::from(arguments).to_string(), Box::new(self))
    }

    pub(crate) fn message(&self) -> Message {
        Message::new(self)
    }
}

#[derive(Serialize, Deserialize)]
struct WorkerSetup {
    env: EnvSpec,
    max_instances: Option<usize>,
}

struct EnvRunner {
    source: Box<dyn Source>,
    logs: Option<SharedLogs>,
}

impl Runner for EnvRunner {
    fn run(&mut self, job: engine::Job, monitor: &Monitor, snapshots: Snapshots) -> Result<Message, Failure> {
        let source = self.source.as_mut();
        let unusable = |problem| Failure::new(Cause::Settings, problem);
        let logs = || self.logs.as_ref().map(SharedLogs::get).transpose().map_err(unusable);
        Ok(match job.message.read()? {
            Job::Probe(probe) => Message::new(&probe.run(source, &job.files, monitor)?),
            Job::With(arguments, inner) => {
                source.build_with(&arguments);
                self.run(engine::Job { message: inner.message(), ..job }, monitor, snapshots)?
            }
            Job::Open(handling) => {
                source.handle(handling);
                Message::new(source.open(Role::Training, 1)?.spaces())
            }
            Job::Trace(tracing) => Message::new(&tracing.run(source, monitor)?),
            Job::Retrace(retracing) => Message::new(&retracing.run(source, monitor)?),
            Job::Segment(segment) => Message::new(&segment.run(source, logs()?, &job.files, monitor, snapshots)?),
            Job::Evaluate(evaluation) => Message::new(&evaluation.run(source, monitor)?),
            Job::Attempt(evaluation) => Message::new(&match evaluation.run(source, monitor) {
                Err(Failure { cause: Cause::Environment, message }) => Measures::of_failure(message),
                played => played?,
            }),
            Job::ReadLogs(spaces) => {
                let notes = logs()?.map(|logs| logs.check_against(&spaces).map(|()| &logs.notes));
                Message::new(&notes.transpose().map_err(unusable)?.cloned().unwrap_or_default())
            }
            Job::Replay(replay) => Message::new(&replay.run(source, monitor)?),
        })
    }
}

impl WorkerSetup {
    fn runner(&self, provider: &dyn Provider, logs: Option<SharedLogs>, monitor: Arc<Monitor>) -> Box<dyn Runner> {
        Box::new(EnvRunner { source: source_of(provider, &self.env, self.max_instances, monitor), logs })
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
    let logs = logs_of(provider.as_ref(), env);
    Workers {
        jobs,
        make_runner: Arc::new(move |monitor| setup.runner(provider.as_ref(), logs.clone(), monitor)),
        process,
    }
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
    let setup: WorkerSetup = setup.read()?;
    // A simulator's own relative paths start where the run did. That folder may be gone, and they may have none.
    _ = std::env::set_current_dir(&setup.env.folder);
    Ok(setup.runner(provider, logs_of(provider, &setup.env), monitor))
}
