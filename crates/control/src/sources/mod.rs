//! Where environments come from: native code in this process, or a provider such as the Python package.

mod compiled;
mod controller;
mod game_batch;
mod native;
mod task_batch;

use std::path::PathBuf;
use std::sync::Arc;

use rlsmith_base::{Error, Role, did_you_mean};
use rlsmith_engine::{Launcher, Monitor};
use rlsmith_env::{BatchEnv, Controller, EnvError, Spaces, classic};
use rlsmith_logs::{MinariReader, SharedLogs};
use serde::{Deserialize, Serialize};

use self::compiled::{Compiled, NoPython};
use self::native::{Native, Ported};
pub(crate) use self::task_batch::with_task;
use crate::spec::EnvSpec;

/// What a source has found out about its environment, beside its spaces.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Facts {
    /// The time limit that it declares.
    pub step_limit: Option<u64>,
    /// For a vector environment, the size of its batch.
    pub fixed_instances: Option<usize>,
    /// The file that defines it.
    pub file: Option<PathBuf>,
    /// Entries that its steps' info has had.
    pub info_keys: Vec<String>,
    /// Habits that were worked around, each with its fix.
    pub notes: Vec<String>,
    /// Whether each instance needs a process of its own.
    pub is_isolated: bool,
    /// Whether it says how long its lists can be.
    pub sets_max_items: bool,
    /// Whether its instances can be given processes of their own, where they step side by side.
    pub can_isolate: bool,
    /// Whether a step runs no Python.
    pub is_compiled: bool,
}

/// What the check found that every later worker must know before it builds anything.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Handling {
    pub isolates: bool,
    /// A learner that began without the mask in the observation must go on without it.
    pub ignores_observed_mask: bool,
    /// Likewise one that began without the observation's lists.
    pub leaves_lists_out: bool,
    /// How many episodes an evaluation plays side by side, if more than one.
    #[serde(default)]
    pub at_once: usize,
}

impl Handling {
    /// For a learner that began in these spaces.
    pub(crate) fn for_spaces(spaces: &Spaces) -> Self {
        Self { ignores_observed_mask: !spaces.masked, leaves_lists_out: spaces.leave_lists_out(), ..Self::default() }
    }
}

/// Opens batches of one environment, within one worker.
pub trait Source {
    /// A vector environment has its own number of instances, whatever is asked for.
    fn open(&mut self, role: Role, instances: usize) -> Result<Box<dyn BatchEnv>, EnvError>;

    fn facts(&mut self) -> Facts {
        Facts::default()
    }

    /// A variation's arguments, as JSON, for the instances of the next batch. The constructor may need them.
    fn build_with(&mut self, _args: &str) {}

    /// Only while no batch is open.
    fn handle(&mut self, _handling: Handling) {}

    /// Resets a second instance beside the open batch's, if there can be two that might get in each other's way.
    fn disturb(&mut self, _role: Role, _seed: u64) -> Result<(), EnvError> {
        Ok(())
    }

    /// The environment's baseline, for a batch.
    fn controller(&mut self, _spaces: &Spaces, _instances: usize) -> Result<Box<dyn Controller>, EnvError> {
        Err(EnvError::new("a baseline in Python needs the Python package; use its `rlsmith` command"))
    }
}

pub trait Provider: Send + Sync {
    /// `max_instances` caps how many instances the source may keep alive.
    fn source(&self, env: &EnvSpec, max_instances: Option<usize>, monitor: Arc<Monitor>) -> Box<dyn Source>;

    fn minari(&self) -> Option<MinariReader> {
        None
    }
}

/// The provider's source, or beside a built-in port only its baseline, with the task around it.
pub(crate) fn source_of(
    provider: &dyn Provider,
    env: &EnvSpec,
    max_instances: Option<usize>,
    monitor: Arc<Monitor>,
) -> Box<dyn Source> {
    if env.compiled_kind().is_some() {
        return with_task(Box::new(Compiled::new(provider, env, max_instances, monitor)), env);
    }
    let source = provider.source(env, max_instances, monitor);
    with_task(if runs_on_port(env) { Box::new(Ported { id: env.name.clone(), helper: source }) } else { source }, env)
}

pub(crate) fn logs_of(provider: &dyn Provider, env: &EnvSpec) -> Option<SharedLogs> {
    Some(SharedLogs::new(env.logs.clone()?, provider.minari()))
}

fn has_port(env: &EnvSpec) -> bool {
    !env.is_object && classic::IDS.contains(&env.name.as_str())
}

fn runs_on_port(env: &EnvSpec) -> bool {
    let needs_gymnasium = env.bare_metric().is_some()
        || !env.task.info.is_empty()
        || env.task.has_variations()
        || !env.args_for(Role::Test).is_empty();
    has_port(env) && !env.no_native && !needs_gymnasium
}

/// A provider, with the interpreter whose processes its environments need. Without one they are safe in threads.
#[derive(Clone)]
pub struct Environments {
    pub provider: Arc<dyn Provider>,
    pub launcher: Option<Launcher>,
}

impl Environments {
    /// What a worker of the plain program serves.
    pub fn without_python() -> Self {
        Self { provider: Arc::new(NoPython), launcher: rlsmith_native::own_program().cloned() }
    }

    /// `open` makes a batch with a number of instances.
    pub fn native(open: impl Fn(usize) -> Result<Box<dyn BatchEnv>, EnvError> + Send + Sync + 'static) -> Self {
        Self { provider: Arc::new(Native(Arc::new(open))), launcher: None }
    }

    /// The native task if there is one, and otherwise `python`.
    pub fn for_spec(env: &EnvSpec, python: Option<Self>) -> Result<Self, Error> {
        if env.name.is_empty() {
            return Err(Error::Input(format!(
                "{} names no simulator, and only `rlsmith fit` and `rlsmith check` work from logs alone; add `env` to it",
                env.label()
            )));
        }
        if env.compiled_kind().is_some() {
            return Ok(python.unwrap_or_else(Self::without_python));
        }
        let needs_helper = env.has_python_baseline() || env.logs.as_ref().is_some_and(|logs| logs.file.is_dir());
        if runs_on_port(env) && !(needs_helper && python.is_some()) {
            let id = env.name.clone();
            return Ok(Self::native(move |instances| classic::open(&id, instances)));
        }
        python.ok_or_else(|| {
            let problem = if has_port(env) {
                "with arguments, info, variations or --no-native is run by Gymnasium".to_owned()
            } else {
                format!("is not a native task{}", did_you_mean(&env.name, classic::IDS))
            };
            Error::Input(format!(
                "`{}` {problem}. This program runs shared libraries, FMUs and {}. For Gymnasium environments install the Python package, \
                 with `pip install .` in rlsmith's source folder, and use its `rlsmith` command",
                env.name,
                classic::IDS.join(", ")
            ))
        })
    }
}
