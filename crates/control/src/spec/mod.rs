//! How to build an environment, as flags and a task file say.

mod file;

use std::path::PathBuf;

use rlsmith_base::{Error, Role};
use rlsmith_env::formula::Aggregate;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::task::Task;

const DEFAULT_STEP_TIMEOUT_SECS: f64 = 60.0;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct EnvSpec {
    /// A Gymnasium id, `FILE_OR_MODULE:NAME`, or a label for an environment that was passed as an object.
    pub name: String,
    /// Whether it was passed as an object, and so cannot be found again by its name.
    pub is_object: bool,
    /// Where relative paths start from.
    pub folder: PathBuf,
    pub args: Map<String, Value>,
    /// Laid over `args` for validation and test.
    pub validation_args: Map<String, Value>,
    /// Laid over those for the test.
    pub test_args: Map<String, Value>,
    pub no_native: bool,
    /// What to score on in place of the return: `info.KEY` for its last value, or an aggregate.
    pub metric: Option<String>,
    pub max_episode_steps: Option<u64>,
    pub max_envs: Option<usize>,
    pub step_timeout_secs: Option<f64>,
    pub task: Task,
    /// Only ever set for an evaluation, and never stored.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub showing: Option<Showing>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Showing {
    Live,
    Video(PathBuf),
}

fn bare_key(metric: &str) -> Option<&str> {
    metric.strip_prefix("info.").filter(|key| !key.is_empty())
}

fn check_metric(metric: &str) -> Result<(), String> {
    if bare_key(metric).is_some() {
        return Ok(());
    }
    Aggregate::parse(metric).map(drop).map_err(|problem| {
        format!("the metric is `{metric}`; {problem}. An entry alone, as in info.is_success, means its last value")
    })
}

impl EnvSpec {
    pub fn named(name: impl Into<String>) -> Self {
        Self { name: name.into(), folder: std::env::current_dir().unwrap_or_default(), ..Self::default() }
    }

    /// What the user called it.
    pub fn label(&self) -> &str {
        if self.task.file.is_empty() { &self.name } else { &self.task.file }
    }

    pub fn args_for(&self, role: Role) -> Map<String, Value> {
        let layers = [&self.args, &self.validation_args, &self.test_args];
        layers[..=role as usize].iter().flat_map(|layer| (*layer).clone()).collect()
    }

    pub fn metric_name(&self) -> &str {
        self.metric.as_deref().unwrap_or("return")
    }

    /// The key of info, if the metric is no more than that.
    pub fn bare_metric(&self) -> Option<&str> {
        bare_key(self.metric.as_deref()?)
    }

    pub(crate) fn aggregate(&self) -> Option<Aggregate> {
        Aggregate::parse(self.metric.as_deref().filter(|metric| bare_key(metric).is_none())?).ok()
    }

    /// The keys of info that the metric needs.
    pub(crate) fn metric_keys(&self) -> Vec<String> {
        let of_aggregate = self.aggregate().map(|own| own.formula.info_keys().map(String::from).collect());
        of_aggregate.unwrap_or_else(|| Vec::from_iter(self.bare_metric().map(String::from)))
    }

    /// How many instances each of this many workers may keep alive.
    pub(crate) fn instances_for_each(&self, workers: usize) -> Option<usize> {
        Some(self.max_envs? / workers.max(1))
    }

    pub fn step_timeout_secs(&self) -> f64 {
        self.step_timeout_secs.unwrap_or(DEFAULT_STEP_TIMEOUT_SECS)
    }

    pub fn validate(&self) -> Result<(), Error> {
        if self.max_envs == Some(0) {
            return Err(Error::Input("--max-envs is 0; allow at least 1".into()));
        }
        self.metric.as_deref().map_or(Ok(()), check_metric).map_err(Error::Input)
    }

    /// Reads the task file, if the name is one, and has the environment report what these settings' formula asks for.
    pub fn resolved(mut self, settings: &Map<String, Value>) -> Result<Self, Error> {
        if !self.is_object && self.name.to_lowercase().ends_with(".toml") {
            self = file::read(self)?;
        }
        if let Some(formula) = settings.get("reward") {
            self.task.report_for(formula);
        }
        if let Some(metric) = self.aggregate() {
            self.task.report_keys_of(&metric.formula);
        }
        if settings.get("curriculum").and_then(Value::as_str).is_some_and(|method| !method.eq_ignore_ascii_case("none"))
            && !self.task.has_levels()
        {
            return Err(Error::Input(
                "a curriculum needs variations to choose among; list them in a task file, as [[variation]]".into(),
            ));
        }
        Ok(self)
    }
}
