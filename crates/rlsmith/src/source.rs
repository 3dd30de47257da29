//! Where environments come from: native code in this process, or a provider such as the Python package.

use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;

use rlsmith_base::{Error, Role, did_you_mean};
use rlsmith_env::{BatchEnv, EnvError, classic};
use serde::{Deserialize, Serialize};

use crate::executor::cluster::Cluster;
use crate::request::{EnvSpec, Goal, Request};
use crate::work::Monitor;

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
}

/// Opens batches of one environment, within one worker.
pub trait Source {
    /// A vector environment has its own number of instances, whatever is asked for.
    fn open(&mut self, role: Role, instances: usize) -> Result<Box<dyn BatchEnv>, EnvError>;

    fn facts(&mut self) -> Facts {
        Facts::default()
    }

    /// Starts a process that runs one trial of the caller's function, and gives the bytes for its input.
    fn function(&self) -> Option<(Command, Vec<u8>)> {
        None
    }

    /// A variation's arguments, as JSON, for the instances of the next batch. The constructor may need them.
    fn build_with(&mut self, _args: &str) {}
}

pub trait Provider: Send + Sync {
    /// `max_instances` caps how many instances the source may keep alive.
    fn source(&self, env: &EnvSpec, max_instances: Option<usize>, monitor: Arc<Monitor>) -> Box<dyn Source>;

    /// Starts a process that calls [`serve`](crate::internal::serve), and gives the bytes that it needs to find the
    /// environment. `None` means that the environment is safe in threads of this process.
    fn worker(&self) -> Option<(Command, Vec<u8>)> {
        None
    }

    /// Whether it was handed the environment itself, and needs no name to find it.
    fn has_object(&self) -> bool {
        false
    }

    /// The cluster at this address, or without one the cluster that it was handed.
    fn cluster(&self, _address: Option<&str>) -> Option<Arc<dyn Cluster>> {
        None
    }
}

/// Environments written in Rust: a function from a number of instances to a batch.
pub(crate) struct Native<F>(pub Arc<F>);

impl<F: Fn(usize) -> Result<Box<dyn BatchEnv>, EnvError> + Send + Sync + 'static> Provider for Native<F> {
    fn source(&self, _: &EnvSpec, _: Option<usize>, _: Arc<Monitor>) -> Box<dyn Source> {
        Box::new(Self(self.0.clone()))
    }
}

impl<F: Fn(usize) -> Result<Box<dyn BatchEnv>, EnvError>> Source for Native<F> {
    fn open(&mut self, _: Role, instances: usize) -> Result<Box<dyn BatchEnv>, EnvError> {
        self.0(instances)
    }
}

/// The native task if there is one, and otherwise `python`.
pub fn provider_for(env: &EnvSpec, python: Option<Arc<dyn Provider>>) -> Result<Arc<dyn Provider>, Error> {
    let has_native_twin = !env.is_object && classic::IDS.contains(&env.name.as_str());
    let needs_gymnasium = env.metric.is_some()
        || !env.task.info.is_empty()
        || !env.task.variations.is_empty()
        || !env.args_for(Role::Test).is_empty();
    if has_native_twin && !env.no_native && !needs_gymnasium {
        let id = env.name.clone();
        return Ok(Arc::new(Native(Arc::new(move |instances| classic::open(&id, instances)))));
    }
    python.ok_or_else(|| {
        let problem = match has_native_twin {
            true => "with arguments, info, variations, a metric or --no-native is run by Gymnasium".to_owned(),
            false => format!("is not a native task{}", did_you_mean(&env.name, classic::IDS)),
        };
        Error::Input(format!(
            "`{}` {problem}. This program runs only {}. For Gymnasium environments install the Python package, \
             with `pip install .` in rlsmith's source folder, and use its `rlsmith` command",
            env.name,
            classic::IDS.join(", ")
        ))
    })
}

/// What a run's jobs are done with, and where.
pub struct Means {
    pub provider: Arc<dyn Provider>,
    pub cluster: Option<Arc<dyn Cluster>>,
}

impl Means {
    pub fn local(provider: Arc<dyn Provider>) -> Self {
        Self { provider, cluster: None }
    }

    pub fn for_request(
        request: &Request,
        python: Option<Arc<dyn Provider>>,
        address: Option<&str>,
    ) -> Result<Self, Error> {
        let cluster = python.as_ref().and_then(|python| python.cluster(address));
        if address.is_some() && cluster.is_none() {
            return Err(Error::Input(
                "--cluster needs the Python package; install it with `pip install \
                 '.[cluster]'` in rlsmith's source folder, and use its `rlsmith` command"
                    .into(),
            ));
        }
        let provider = match request.goal {
            Goal::Tune(_) => Arc::new(crate::study::Trainers(python)),
            _ => provider_for(&request.env, python)?,
        };
        Ok(Self { provider, cluster })
    }
}
