//! What the user asked for. The command line, Python and Rust all fill in these, and a run stores them.

use std::path::PathBuf;

use rlsmith_base::{Error, Role};
use rlsmith_learn::settings::Setting;
use rlsmith_learn::{Algorithm, Config};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::design::Design;
use crate::study::Study;
use crate::task::Task;

pub const DEFAULT_BUDGET_SECS: f64 = 300.0;
const DEFAULT_STEP_TIMEOUT_SECS: f64 = 60.0;
const DEFAULT_POPULATION: u64 = 8;
const MAX_JOBS: usize = 4096;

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
    /// `info.KEY` to score on in place of the return.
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

    pub fn step_timeout_secs(&self) -> f64 {
        self.step_timeout_secs.unwrap_or(DEFAULT_STEP_TIMEOUT_SECS)
    }

    pub fn validate(&self) -> Result<(), Error> {
        if self.max_envs == Some(0) {
            return Err(Error::Input("--max-envs is 0; allow at least 1".into()));
        }
        match self.metric.as_deref().filter(|metric| metric.strip_prefix("info.").is_none_or(str::is_empty)) {
            Some(metric) => Err(Error::Input(format!(
                "the metric is `{metric}`; name an entry of the step's info, as in info.is_success"
            ))),
            None => Ok(()),
        }
    }
}

/// The first limit reached ends the search.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Limits {
    pub secs: Option<f64>,
    pub env_steps: Option<u64>,
    pub trials: Option<u64>,
    pub target: Option<f64>,
}

impl Limits {
    /// Checks them and a trial's length, and fills in the default budget.
    fn settle(&mut self, length: Option<u64>) -> Result<(), Error> {
        let Self { secs, env_steps, trials, target } = self;
        if secs.is_some_and(|secs| !(secs > 0.0 && secs <= 1e9)) || [*env_steps, *trials, length].contains(&Some(0)) {
            return Err(Error::Input("a limit is zero or out of range; give each a positive value".into()));
        }
        if target.is_some_and(|target| !target.is_finite()) {
            return Err(Error::Input("the target is not a finite number; give the score at which to stop".into()));
        }
        if secs.is_none() && env_steps.is_none() && trials.is_none() {
            *secs = Some(DEFAULT_BUDGET_SECS);
        }
        Ok(())
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Strategy {
    #[default]
    Race,
    Random,
    Pbt,
    Searl,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Search {
    pub limits: Limits,
    /// Gives every trial this length, in place of lengths that follow the learning curves.
    pub trial_steps: Option<u64>,
    /// Empty for all that suit the spaces.
    pub algorithms: Vec<Algorithm>,
    pub strategy: Strategy,
    pub no_tune: bool,
    /// Settings that are fixed.
    pub settings: Map<String, Value>,
    /// Search ranges in place of the declared ones, as a `--space` file has them.
    pub space: Map<String, Value>,
    /// An earlier run's best settings, to try first.
    pub starts: Vec<Config>,
    pub population: Option<u64>,
    pub design: Option<Design>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Training {
    pub config: Config,
    pub steps: u64,
    #[serde(default)]
    pub schedule: Vec<Change>,
}

/// Settings that take over once a learner has trained for `at_steps`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Change {
    pub at_steps: u64,
    pub settings: Map<String, Value>,
}

impl Change {
    /// `config` with the changes that are due by `steps`.
    pub(crate) fn apply(schedule: &[Self], config: &Config, steps: u64) -> Result<Config, String> {
        schedule
            .iter()
            .filter(|change| change.at_steps <= steps)
            .try_fold(config.clone(), |config, change| config.with(&change.settings))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Goal {
    Fit(Search),
    Train(Training),
    Tune(Study),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Request {
    pub env: EnvSpec,
    pub goal: Goal,
    pub seed: u64,
    /// `None` for every core, and 0 for the caller's own process.
    pub jobs: Option<usize>,
    #[serde(default)]
    pub extras: Extras,
}

/// What a run writes down beside its results.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Extras {
    pub tensorboard: bool,
    /// The owner's own fields of the Reward Report.
    pub about: Map<String, Value>,
}

impl Request {
    /// With its task file read.
    pub fn resolved(mut self) -> Result<Self, Error> {
        let settings = match &self.goal {
            Goal::Fit(search) => &search.settings,
            Goal::Train(training) => training.config.values(),
            Goal::Tune(_) => return Ok(self),
        };
        self.env = self.env.resolved(settings)?;
        if let Goal::Fit(search) = &self.goal {
            let ranges =
                search.space.get("reward").map(|given| given.as_array().cloned().unwrap_or(vec![given.clone()]));
            let formulas = search.starts.iter().map(|start| &start.values()["reward"]).chain(ranges.iter().flatten());
            formulas.for_each(|formula| self.env.task.report_for(formula));
        }
        Ok(self)
    }

    pub fn limits(&self) -> Limits {
        match &self.goal {
            Goal::Fit(Search { limits, .. }) | Goal::Tune(Study { limits, .. }) => limits.clone(),
            Goal::Train(_) => Limits { trials: Some(1), ..Limits::default() },
        }
    }

    /// Checks all that can be checked without the environment, and fills in the default budget.
    pub fn validated(mut self) -> Result<Self, Error> {
        self.env.validate()?;
        crate::report::check_about(&self.extras.about).map_err(Error::Input)?;
        if let Some(jobs) = self.jobs.filter(|&jobs| jobs > MAX_JOBS) {
            return Err(Error::Input(format!("--jobs is {jobs}; use at most {MAX_JOBS}")));
        }
        if let Goal::Fit(search) = &mut self.goal {
            search.limits.settle(search.trial_steps)?;
            search.validate().map_err(Error::Input)?;
        }
        if let Goal::Tune(study) = &mut self.goal {
            study.limits.settle(study.length)?;
            study.validate(self.env.is_object).map_err(Error::Input)?;
        }
        if let Goal::Train(Training { config, schedule, .. }) = &self.goal {
            Change::apply(schedule, config, u64::MAX).map_err(Error::Input)?;
            let mut names = schedule.iter().flat_map(|change| change.settings.keys());
            if let Some(name) = names.find(|name| Setting::find(name).is_ok_and(|setting| !setting.live)) {
                return Err(Error::Input(format!(
                    "`{name}` cannot change once training has begun; take it out of the schedule"
                )));
            }
        }
        Ok(self)
    }
}

impl Search {
    pub(crate) fn allowed(&self) -> Vec<Algorithm> {
        let is_allowed = |algorithm: &Algorithm| {
            (self.algorithms.is_empty() || self.algorithms.contains(algorithm))
                && (self.strategy, *algorithm) != (Strategy::Searl, Algorithm::Ppo)
                && (!self.wants_experts() || *algorithm == Algorithm::Sac)
        };
        Algorithm::ALL.into_iter().filter(is_allowed).collect()
    }

    pub(crate) fn wants_experts(&self) -> bool {
        self.settings.get("policy").and_then(Value::as_str).is_some_and(|policy| policy.eq_ignore_ascii_case("experts"))
    }

    pub(crate) fn population(&self) -> u64 {
        self.population.unwrap_or(DEFAULT_POPULATION)
    }

    fn validate(&self) -> Result<(), String> {
        let has_population = matches!(self.strategy, Strategy::Pbt | Strategy::Searl);
        if self.wants_experts() && (self.allowed().is_empty() || self.strategy == Strategy::Searl) {
            Err("policy=experts is a form of sac with one learner; leave out --algo and --strategy searl".into())
        } else if self.allowed().is_empty() {
            Err("searl shares a replay buffer, which ppo does not have; choose dqn, sac or td3".into())
        } else if self.population.is_some() && !has_population {
            Err("--population is for --strategy pbt or searl; add one, or leave it out".into())
        } else if !(2..=256).contains(&self.population()) {
            Err(format!("--population is {}; use from 2 to 256", self.population()))
        } else if self.no_tune && (has_population || !self.space.is_empty()) {
            Err("--no-tune searches no settings, so it cannot go with --space, pbt or searl; leave one out".into())
        } else if self.design.is_some()
            && (has_population || self.settings.contains_key("reward") || self.space.contains_key("reward"))
        {
            Err("--design-reward cannot go with --reward, pbt or searl; leave one out".into())
        } else {
            self.design.iter().try_for_each(Design::validate)?;
            crate::config_file::domains(&self.space, Algorithm::Ppo)
                .map_err(|problem| format!("in the search space, {problem}"))?;
            self.bases(&self.allowed()).map(drop)
        }
    }

    /// Each algorithm's defaults with the fixed settings that it has. An algorithm that cannot take one of the values
    /// is left out, and a setting that none can take is an error.
    pub(crate) fn bases(&self, algorithms: &[Algorithm]) -> Result<Vec<Config>, String> {
        let mut bases: Vec<Config> = algorithms.iter().map(|&algorithm| Config::new(algorithm)).collect();
        for (name, value) in &self.settings {
            let has = |base: &Config| base.values().contains_key(name);
            if let Some(mut sample) = bases.iter().find(|base| has(base)).or(bases.first()).cloned() {
                bases.retain_mut(|base| !has(base) || base.set(name, value).is_ok());
                if !bases.iter().any(has) {
                    sample.set(name, value)?;
                }
            }
        }
        Ok(bases)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_fixed_setting_goes_to_the_algorithms_that_can_take_it() {
        let bases = |settings: Value| {
            let search = Search { settings: settings.as_object().unwrap().clone(), ..Search::default() };
            let bases = search.bases(&[Algorithm::Ppo, Algorithm::Dqn])?;
            Ok::<_, String>(
                bases.iter().map(|base| (base.algorithm(), Value::from(base.changes()))).collect::<Vec<_>>(),
            )
        };
        assert_eq!(
            bases(json!({"n_epochs": 3})),
            Ok(vec![(Algorithm::Ppo, json!({"n_epochs": 3})), (Algorithm::Dqn, json!({}))])
        );
        assert_eq!(bases(json!({"n_steps": 2048})), Ok(vec![(Algorithm::Ppo, json!({"n_steps": 2048}))]));
        assert!(bases(json!({"tau": 7})).unwrap_err().contains("from 0 to 1"));
        assert!(bases(json!({"policy_delay": 2})).unwrap_err().contains("of td3"));
    }
}
