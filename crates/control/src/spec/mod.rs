//! How to build an environment, as flags and a task file say.

mod baseline;
mod file;

use std::path::PathBuf;

use rlsmith_base::{Error, Role};
use rlsmith_env::formula::{Aggregate, Limit};
use rlsmith_logs::LogsSpec;
use rlsmith_native::Kind;
use rlsmith_native::fmu::Wiring;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub use self::baseline::Baseline;
use crate::task::{MAX_RANGES, Task};

const DEFAULT_STEP_TIMEOUT_SECS: f64 = 60.0;
const MAX_LIMITS: usize = 16;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct EnvSpec {
    /// A Gymnasium id, `FILE_OR_MODULE:NAME`, or a label for an environment that was passed as an object.
    /// Empty if there are only logs.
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
    #[serde(skip_serializing_if = "Option::is_none")]
    pub baseline: Option<Baseline>,
    /// As the user wrote it. It replaces `baseline` once the task file has been read.
    #[serde(skip_serializing)]
    pub who: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub limits: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub logs: Option<LogsSpec>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fmu: Option<Wiring>,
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

    /// Whether it names a shared library or an FMU.
    pub fn compiled_kind(&self) -> Option<Kind> {
        Kind::of(&self.name).filter(|_| !self.is_object)
    }

    pub(crate) fn has_python_baseline(&self) -> bool {
        matches!(self.baseline, Some(Baseline::Named(_) | Baseline::Object(_)))
    }

    pub fn args_for(&self, role: Role) -> Map<String, Value> {
        let layers = [&self.args, &self.validation_args, &self.test_args];
        layers[..=role as usize].iter().flat_map(|layer| (*layer).clone()).collect()
    }

    /// Whether a training episode's return is what validation would make of it.
    pub(crate) fn trains_as_scored(&self) -> bool {
        self.metric.is_none()
            && self.limits.is_empty()
            && self.validation_args.is_empty()
            && self.task.variations.is_empty()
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

    pub(crate) fn parsed_limits(&self) -> Vec<Limit> {
        self.limits.iter().filter_map(|text| Limit::parse(text).ok()).collect()
    }

    /// The keys of info that the limits need.
    pub(crate) fn limited_keys(&self) -> Vec<String> {
        let keys = |limit: Limit| limit.aggregate.formula.info_keys().map(String::from).collect::<Vec<_>>();
        self.parsed_limits().into_iter().flat_map(keys).collect()
    }

    /// Whether it has anything that a run of format 1 cannot hold.
    pub fn needs_format_2(&self) -> bool {
        let has_extras = self.baseline.is_some() || self.logs.is_some() || !self.limits.is_empty();
        let is_written = self.task.variations.iter().any(|variation| variation.written_by.is_some());
        has_extras || is_written || !self.task.vary.is_empty() || self.compiled_kind().is_some()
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
        if self.limits.len() > MAX_LIMITS || self.task.vary.len() > MAX_RANGES {
            return Err(Error::Input(format!(
                "give at most {MAX_LIMITS} limits, and vary at most {MAX_RANGES} arguments"
            )));
        }
        self.limits.iter().try_for_each(|text| Limit::parse(text).map(drop)).map_err(Error::Input)?;
        self.metric.as_deref().map_or(Ok(()), check_metric).map_err(Error::Input)
    }

    fn check_file(&self) -> Result<(), String> {
        let (name, file) = (&self.name, self.folder.join(&self.name));
        let ending = file.extension().unwrap_or_default().to_string_lossy().to_lowercase();
        let is_file = !self.is_object && file.is_file();
        match (self.compiled_kind(), ending.as_str()) {
            (Some(_), _) if !is_file => Err(format!("there is no file {}; check the path", file.display())),
            (Some(Kind::Fmu), _) if self.fmu.is_none() => Err(format!(
                "an FMU needs a task file that names its inputs, outputs and reward; `rlsmith check {name}` prints \
                 one to start from"
            )),
            (_, "c" | "cc" | "cpp" | "cxx") if is_file => Err(format!(
                "{name} is source code; build it against the header that `rlsmith header` prints, as in `cc -O2 \
                 -shared -fPIC {name} -o plant.so -lm`, and name the library"
            )),
            (_, "mo" | "slx" | "mdl") if is_file => {
                Err(format!("{name} is a model's source; export it as a co-simulation FMU, and name that"))
            }
            _ => Ok(()),
        }
    }

    /// Reads the task file, if the name is one, and has the environment report what these settings' formula asks for.
    pub fn resolved(mut self, settings: &Map<String, Value>) -> Result<Self, Error> {
        if !self.is_object && self.name.to_lowercase().ends_with(".toml") {
            self = file::read(self)?;
        }
        self.check_file().map_err(Error::Input)?;
        if let Some(who) = self.who.take() {
            self.baseline = Baseline::find(&who, &std::env::current_dir().unwrap_or_default()).map_err(Error::Input)?;
        }
        if self.logs.as_ref().is_some_and(|logs| logs.file.as_os_str().is_empty()) {
            return Err(Error::Input("the logs' file is not named; add `file` under [logs], or give --logs".into()));
        }
        for limit in self.parsed_limits() {
            self.task.report_keys_of(&limit.aggregate.formula);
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
