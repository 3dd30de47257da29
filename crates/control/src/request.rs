//! What the user asked of a simulator.

use rlsmith_base::Error;
use rlsmith_engine::{Limits, Workers};
use rlsmith_learn::offline::Method;
use rlsmith_learn::{Algorithm, Config, uses_of};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::jobs::{at_most_one, workers};
use crate::reward_design::{Design, LanguageModel};
use crate::schedule::{self, Change};
use crate::sources::Environments;
use crate::spec::EnvSpec;

const DEFAULT_POPULATION: u64 = 8;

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
    /// Those that were named of the methods for logs without a simulator.
    #[serde(skip_serializing)]
    pub offline_methods: Vec<Method>,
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
    /// From reading the settings' file.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
#[expect(clippy::large_enum_variant, reason = "a run has one")]
pub enum Goal {
    Fit(Search),
    Train(Training),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    pub env: EnvSpec,
    pub goal: Goal,
    /// The owner's own fields of the Reward Report.
    pub about: Map<String, Value>,
}

impl Request {
    /// With its task file read.
    pub fn resolved(mut self) -> Result<Self, Error> {
        let search = match &self.goal {
            Goal::Fit(search) => search,
            Goal::Train(training) => return Ok(Self { env: self.env.resolved(training.config.values())?, ..self }),
        };
        self.env = self.env.resolved(&search.settings)?;
        for start in &search.starts {
            self.env.task.report_for(&start.values()["reward"]);
        }
        if let Some(given) = search.space.get("reward") {
            for formula in given.as_array().map_or(std::slice::from_ref(given), Vec::as_slice) {
                self.env.task.report_for(formula);
            }
        }
        Ok(self)
    }

    /// Checks all that can be checked without the environment, and fills in the default budget.
    pub fn settle(&mut self) -> Result<(), Error> {
        self.env.validate()?;
        match &mut self.goal {
            Goal::Fit(search) => {
                search.limits.settle(search.trial_steps)?;
                search.validate().map_err(Error::Input)
            }
            Goal::Train(training) => training.validate().map_err(Error::Input),
        }
    }

    pub fn limits(&self) -> Limits {
        match &self.goal {
            Goal::Fit(search) => search.limits.clone(),
            Goal::Train(_) => Limits { trials: Some(1), ..Limits::default() },
        }
    }

    pub fn workers(&self, environments: &Environments, jobs: Option<usize>) -> Workers {
        workers(&self.env, environments, if self.training().is_some() { at_most_one(jobs) } else { jobs })
    }

    pub fn search_mut(&mut self) -> Option<&mut Search> {
        if let Goal::Fit(search) = &mut self.goal { Some(search) } else { None }
    }

    pub(crate) fn training(&self) -> Option<&Training> {
        if let Goal::Train(training) = &self.goal { Some(training) } else { None }
    }
}

impl Training {
    fn validate(&self) -> Result<(), String> {
        schedule::apply(&self.schedule, &self.config, u64::MAX)?;
        for name in self.schedule.iter().flat_map(|change| change.settings.keys()) {
            if uses_of(name)?.iter().any(|(_, setting)| !setting.live) {
                return Err(format!("`{name}` cannot change once training has begun; take it out of the schedule"));
            }
        }
        Ok(())
    }
}

impl Search {
    /// The one that designs the reward, if one does.
    pub fn language_model(&mut self) -> Option<&mut LanguageModel> {
        if let Some(Design::Llm(model)) = &mut self.design { Some(model) } else { None }
    }

    pub(crate) fn allowed(&self) -> Vec<Algorithm> {
        let is_allowed = |algorithm: &Algorithm| {
            (self.algorithms.is_empty() || self.algorithms.contains(algorithm))
                && (self.strategy != Strategy::Searl || algorithm.has_replay())
                && (!self.wants_experts() || algorithm.setting("policy").is_some())
        };
        Algorithm::all().filter(is_allowed).collect()
    }

    /// For a strategy that trains a population in turns, how many trials are alive at once.
    pub(crate) fn members(&self) -> Option<usize> {
        match self.strategy {
            Strategy::Pbt => Some(self.population() as usize),
            Strategy::Searl => Some(1),
            Strategy::Race | Strategy::Random => None,
        }
    }

    pub(crate) fn wants_experts(&self) -> bool {
        self.settings.get("policy").and_then(Value::as_str).is_some_and(|policy| policy.eq_ignore_ascii_case("experts"))
    }

    pub(crate) fn population(&self) -> u64 {
        self.population.unwrap_or(DEFAULT_POPULATION)
    }

    fn validate(&self) -> Result<(), String> {
        let has_population = self.members().is_some();
        if let Some(method) = self.offline_methods.first() {
            Err(format!("{} learns from logs without a simulator; leave out the environment, or --algo", method.name()))
        } else if self.wants_experts() && (self.allowed().is_empty() || self.strategy == Strategy::Searl) {
            Err("policy=experts is a form of sac with one learner; leave out --algo and --strategy searl".into())
        } else if self.allowed().is_empty() {
            Err("searl shares a replay buffer, which only some algorithms have; choose dqn, sac or td3".into())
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
            crate::space::domains(&self.space, Algorithm::default())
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
            let bases = search.bases(&["ppo", "dqn"].map(|name| Algorithm::parse(name).unwrap()))?;
            Ok::<_, String>(
                bases.iter().map(|base| (base.algorithm().name(), Value::from(base.changes()))).collect::<Vec<_>>(),
            )
        };
        assert_eq!(bases(json!({"n_epochs": 3})), Ok(vec![("ppo", json!({"n_epochs": 3})), ("dqn", json!({}))]));
        assert_eq!(bases(json!({"n_steps": 2048})), Ok(vec![("ppo", json!({"n_steps": 2048}))]));
        assert!(bases(json!({"tau": 7})).unwrap_err().contains("from 0 to 1"));
        assert!(bases(json!({"policy_delay": 2})).unwrap_err().contains("of td3"));
    }
}
