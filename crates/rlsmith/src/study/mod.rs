//! `rlsmith tune`: the same search, store and report, for a trainer that is not ours.

mod closing;
mod command;
mod driver;
mod file;
mod space;

use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;

use rlsmith_base::Role;
use rlsmith_env::{BatchEnv, EnvError};
use rlsmith_search::statistics::Estimate;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use self::space::Space;
use crate::request::{EnvSpec, Limits};
use crate::source::{Provider, Source};
use crate::work::Monitor;

pub(crate) use self::command::{Placeholders, expand};
pub(crate) use self::driver::work;
pub use self::file::read_study;

/// What a study's trials have in place of an algorithm's name.
pub(crate) const ALGORITHM: &str = "external";
const MAX_TEST_SEEDS: u64 = 1000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Study {
    /// With its placeholders. Empty for a Python function.
    pub command: Vec<String>,
    /// What the command needs, and is sent to a cluster. The first is watched for changes.
    pub files: Vec<PathBuf>,
    pub space: Map<String, Value>,
    pub limits: Limits,
    /// In the trainer's own unit, such as steps.
    pub length: Option<u64>,
    pub trial_timeout_secs: Option<f64>,
    /// The time-out where none is given, which follows the longest budget that the study has had.
    pub usual_timeout_secs: f64,
    pub minimize: bool,
    pub prune: bool,
    pub test_seeds: u64,
}

impl Default for Study {
    fn default() -> Self {
        let (command, files, space, limits) = Default::default();
        Self {
            command,
            files,
            space,
            limits,
            length: None,
            trial_timeout_secs: None,
            usual_timeout_secs: 0.0,
            minimize: false,
            prune: true,
            test_seeds: 5,
        }
    }
}

impl Study {
    /// Scores times this are maximised.
    pub(crate) fn sign(&self) -> f64 {
        if self.minimize { -1.0 } else { 1.0 }
    }

    pub(crate) fn validate(&self, has_function: bool) -> Result<(), String> {
        if !(2..=MAX_TEST_SEEDS).contains(&self.test_seeds) {
            return Err(format!("test_seeds is {}; an interval needs from 2 to {MAX_TEST_SEEDS}", self.test_seeds));
        } else if self.command.is_empty() != has_function {
            return Err("a study needs a command; give it as a list of words".into());
        }
        Space::read(&self.space).map_err(|(_, problem)| problem)?;
        self.command.iter().try_for_each(|word| command::check(word, self))
    }
}

/// What a study found. It serialises to the object that `--json` prints.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Tuned {
    pub run: PathBuf,
    pub study: String,
    pub algorithm: String,
    pub config: Map<String, Value>,
    /// Those of the search, without the test's.
    pub trials: usize,
    pub failed_trials: usize,
    pub best_trial: usize,
    /// The steps that all trials reported.
    pub env_steps: u64,
    pub wall_secs: f64,
    /// Over trainings on unseen seeds, each of which counts as one episode.
    pub test: Estimate,
    pub test_scores: Vec<f64>,
    /// The trials that gave those, whose folders hold what they saved.
    pub test_trials: Vec<usize>,
    /// What the winner scored in the search, on each of its seeds.
    pub seed_scores: Vec<f64>,
    pub warnings: Vec<String>,
    pub retrain: Option<String>,
}

/// Outside trainers as a provider: it has no environment, and may have a Python caller's function.
pub(crate) struct Trainers(pub Option<Arc<dyn Provider>>);

impl Provider for Trainers {
    fn source(&self, _: &EnvSpec, _: Option<usize>, _: Arc<Monitor>) -> Box<dyn Source> {
        Box::new(Self(self.0.clone()))
    }
}

impl Source for Trainers {
    fn open(&mut self, _: Role, _: usize) -> Result<Box<dyn BatchEnv>, EnvError> {
        Err(EnvError::new("a study has no environment"))
    }

    fn function(&self) -> Option<(Command, Vec<u8>)> {
        let (mut command, function) = self.0.as_ref()?.worker()?;
        command.arg("trial");
        Some((command, function))
    }
}
