use rlsmith_env::formula::Formula;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::separate::Separate;
use super::{Algorithm, Built, uses_of};
use crate::context::Context;
use crate::settings::{Kind, Setting, Settings};

/// An algorithm with a checked value for each of its settings.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Unchecked")]
pub struct Config {
    algorithm: Algorithm,
    values: Map<String, Value>,
}

#[derive(Deserialize)]
struct Unchecked {
    algorithm: Algorithm,
    values: Map<String, Value>,
}

impl TryFrom<Unchecked> for Config {
    type Error = String;

    fn try_from(unchecked: Unchecked) -> Result<Self, String> {
        Self::new(unchecked.algorithm).with(&unchecked.values)
    }
}

impl Config {
    /// The algorithm at its defaults.
    pub fn new(algorithm: Algorithm) -> Self {
        let default = |setting: &Setting| {
            let value = serde_json::from_str(setting.default).expect("a test parses every default");
            (setting.name.to_owned(), value)
        };
        Self { algorithm, values: algorithm.settings().map(default).collect() }
    }

    pub fn algorithm(&self) -> Algorithm {
        self.algorithm
    }

    pub fn values(&self) -> &Map<String, Value> {
        &self.values
    }

    pub fn set(&mut self, name: &str, value: &Value) -> Result<(), String> {
        let algorithm = self.algorithm;
        let Some(setting) = algorithm.setting(name) else {
            let owners: Vec<_> = uses_of(name)?.iter().map(|(owner, _)| owner.name()).collect();
            return Err(format!("`{name}` is a setting of {}, not of {algorithm}; leave it out", owners.join(" and ")));
        };
        let Some(checked) = setting.kind.check(value) else {
            if setting.kind == Kind::Formula
                && let Some(text) = value.as_str()
                && let Err(mistake) = Formula::parse(text.trim())
            {
                return Err(format!("in the reward formula, {mistake}"));
            }
            let is_alike_in_all = uses_of(name)?.iter().all(|(_, other)| other.kind == setting.kind);
            let scope = if is_alike_in_all { String::new() } else { format!("for {algorithm} ") };
            return Err(format!("`{name}` is {value}; {scope}use {}", setting.kind));
        };
        self.values.insert(name.to_owned(), checked);
        Ok(())
    }

    pub fn with(mut self, values: &Map<String, Value>) -> Result<Self, String> {
        for (name, value) in values {
            self.set(name, value)?;
        }
        Ok(self)
    }

    /// The settings that differ from the algorithm's defaults.
    pub fn changes(&self) -> Map<String, Value> {
        let defaults = Self::new(self.algorithm).values;
        self.values.clone().into_iter().filter(|(name, value)| defaults[name] != *value).collect()
    }

    /// The values of the settings that algorithms share.
    pub fn settings(&self) -> Settings {
        self.typed()
    }

    /// The values that `T` has fields for.
    pub(super) fn typed<T: DeserializeOwned>(&self) -> T {
        T::deserialize(&self.values).expect("`set` admits only values of the declared types")
    }

    /// The values that make it update often enough in a training of `steps`, which runs on `n_envs` instances in place
    /// of the number that is set.
    pub fn fitted_to(&self, steps: u64, n_envs: usize) -> Vec<(&'static str, u64)> {
        let settings = self.settings();
        (self.algorithm.definition().fit_to_length)(&settings, steps / settings.action_repeat as u64, n_envs)
    }

    pub(crate) fn build(&self, context: &mut Context) -> Built {
        let build = self.algorithm.definition().build;
        if context.settings.separate_policies && context.spaces.agent_count() > 1 {
            let agents = (0..context.spaces.agent_count()).map(|_| build(self, context));
            return Ok(Box::new(Separate(agents.collect::<Result<_, _>>()?)));
        }
        build(self, context)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::settings::Entropy;

    #[test]
    fn mistakes_name_the_setting_and_the_remedy() {
        let error = |name, value| Config::new(Algorithm::parse("dqn").unwrap()).set(name, &value).unwrap_err();
        assert_eq!(error("gamma", json!(1.5)), "`gamma` is 1.5; use a number from 0 to 1");
        assert!(error("learnig_rate", json!(0.1)).contains("did you mean `learning_rate`?"));
        assert!(error("lr", json!(0.1)).contains("did you mean `learning_rate`?"));
        assert!(error("n_epochs", json!(3)).contains("of ppo and pqn, not of dqn"));
        assert!(error("net_arch", json!([64, 0])).contains("widths"));
        assert!(error("n_steps", json!(2048)).contains("for dqn use"));
    }

    #[test]
    fn loosely_typed_values_are_normalised() {
        let given = json!({"buffer_size": 1e5, "learning_rate": "1e-3", "ent_coef": "auto_0.1", "gamma": 1});
        let config = Config::new(Algorithm::parse("sac").unwrap()).with(given.as_object().unwrap()).unwrap();
        assert_eq!((&config.values["buffer_size"], &config.values["gamma"]), (&json!(100_000), &json!(1.0)));
        let settings = config.settings();
        assert_eq!((settings.learning_rate.at(0.5), settings.ent_coef), (0.001, Entropy { start: 0.1, tuned: true }));
    }
}
