//! Settings: each is declared once, in `table`, and everything else derives from that.

mod kind;
mod table;

use rlsmith_base::did_you_mean;
use rlsmith_env::Spaces;
use rlsmith_env::formula::Formula;
use rlsmith_policy::internal::ActionMap;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub use kind::{Entropy, Kind, Schedule};
pub use table::{SETTINGS, Settings};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Algorithm {
    Ppo,
    Dqn,
    Sac,
    Td3,
}

impl Algorithm {
    pub const ALL: [Self; 4] = [Self::Ppo, Self::Dqn, Self::Sac, Self::Td3];

    pub fn name(self) -> &'static str {
        match self {
            Self::Ppo => "ppo",
            Self::Dqn => "dqn",
            Self::Sac => "sac",
            Self::Td3 => "td3",
        }
    }

    pub fn parse(name: &str) -> Result<Self, String> {
        let names = Self::ALL.map(Self::name);
        Self::ALL.into_iter().find(|algorithm| algorithm.name().eq_ignore_ascii_case(name.trim())).ok_or_else(|| {
            format!("there is no algorithm `{name}`{}; the choices are {}", did_you_mean(name, names), names.join(", "))
        })
    }

    /// Says why, if the algorithm cannot act in these spaces.
    pub fn suits(self, spaces: &Spaces) -> Result<(), String> {
        let actions = ActionMap::new(&spaces.action, true);
        let needs = match self {
            Self::Dqn if !actions.reals.is_empty() || actions.choices.len() != 1 => "a single discrete action",
            Self::Sac | Self::Td3 if !actions.choices.is_empty() => "continuous actions",
            Self::Sac | Self::Td3 if actions.reals.iter().any(|real| !real.spans_bounds) => {
                "actions with finite bounds"
            }
            _ => return Ok(()),
        };
        Err(format!("{self} needs {needs}, and the action space is {}; ppo takes any", spaces.action))
    }
}

impl std::fmt::Display for Algorithm {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.pad(self.name())
    }
}

#[derive(Debug)]
pub struct Setting {
    pub name: &'static str,
    pub help: &'static str,
    /// Whether it may change while a learner trains.
    pub live: bool,
    pub uses: &'static [Use],
}

/// A setting as some algorithms have it.
#[derive(Debug)]
pub struct Use {
    pub algorithms: &'static [Algorithm],
    pub kind: Kind,
    /// As JSON.
    pub default: &'static str,
    pub search: Range,
}

/// Where a search looks by default.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Range {
    Fixed,
    Linear(f64, f64),
    Log(f64, f64),
    /// Logarithmic in one minus the value, for discounts.
    NearOne(f64, f64),
    /// A JSON list whose neighbours behave alike.
    Ordered(&'static str),
    Unordered(&'static str),
}

impl Setting {
    pub fn find(name: &str) -> Result<&'static Self, String> {
        SETTINGS.iter().find(|setting| setting.name == name).ok_or_else(|| {
            let abbreviated = match name {
                "lr" => "learning_rate",
                "discount" => "gamma",
                other => other,
            };
            let nearest = did_you_mean(abbreviated, SETTINGS.iter().map(|setting| setting.name));
            format!("there is no setting `{name}`{nearest}; `rlsmith settings` lists them")
        })
    }

    pub fn use_in(&self, algorithm: Algorithm) -> Option<&'static Use> {
        self.uses.iter().find(|usage| usage.algorithms.contains(&algorithm))
    }

    /// Whether it changes anything for this algorithm in these spaces.
    pub fn matters(&self, algorithm: Algorithm, spaces: &Spaces) -> bool {
        let actions = ActionMap::new(&spaces.action, true);
        match self.name {
            "use_sde" | "sde_sample_freq" | "log_std_init" => !actions.reals.is_empty(),
            "noise_correlation" => !actions.reals.is_empty() || algorithm == Algorithm::Dqn,
            "scale_wide_actions" => actions != ActionMap::new(&spaces.action, false),
            _ => true,
        }
    }
}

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
            let value = serde_json::from_str(setting.use_in(algorithm)?.default).expect("a test parses every default");
            Some((setting.name.to_owned(), value))
        };
        Self { algorithm, values: SETTINGS.iter().filter_map(default).collect() }
    }

    pub fn algorithm(&self) -> Algorithm {
        self.algorithm
    }

    pub fn values(&self) -> &Map<String, Value> {
        &self.values
    }

    pub fn set(&mut self, name: &str, value: &Value) -> Result<(), String> {
        let setting = Setting::find(name)?;
        let Some(usage) = setting.use_in(self.algorithm) else {
            let owners: Vec<_> =
                setting.uses.iter().flat_map(|usage| usage.algorithms).map(|owner| owner.name()).collect();
            return Err(format!(
                "`{name}` is a setting of {}, not of {}; leave it out",
                owners.join(" and "),
                self.algorithm
            ));
        };
        let checked = usage.kind.check(value).ok_or_else(|| {
            if let (Kind::Formula, Some(Err(mistake))) =
                (usage.kind, value.as_str().map(|text| Formula::parse(text.trim())))
            {
                return format!("in the reward formula, {mistake}");
            }
            let scope = if setting.uses.iter().all(|other| other.kind == usage.kind) {
                String::new()
            } else {
                format!("for {} ", self.algorithm)
            };
            format!("`{name}` is {value}; {scope}use {}", usage.kind)
        })?;
        self.values.insert(name.to_owned(), checked);
        Ok(())
    }

    pub fn with(mut self, values: &Map<String, Value>) -> Result<Self, String> {
        values.iter().try_for_each(|(name, value)| self.set(name, value))?;
        Ok(self)
    }

    /// The settings that differ from the algorithm's defaults.
    pub fn changes(&self) -> Map<String, Value> {
        let defaults = Self::new(self.algorithm).values;
        self.values.clone().into_iter().filter(|(name, value)| defaults[name] != *value).collect()
    }

    pub fn settings(&self) -> Settings {
        serde_json::from_value(self.values.clone().into()).expect("`set` admits only values of the declared types")
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_default_and_search_range_is_valid() {
        for setting in SETTINGS {
            for usage in setting.uses {
                let default: Value = serde_json::from_str(usage.default).unwrap();
                assert_eq!(usage.kind.check(&default), Some(default.clone()), "{}", setting.name);
                let searched = match usage.search {
                    Range::Fixed => vec![],
                    Range::Linear(low, high) | Range::Log(low, high) | Range::NearOne(low, high) => {
                        vec![json!(low), json!(high)]
                    }
                    Range::Ordered(list) | Range::Unordered(list) => serde_json::from_str(list).unwrap(),
                };
                for value in searched {
                    let mut config = Config::new(usage.algorithms[0]);
                    config.set(setting.name, &value).unwrap();
                    assert!(config.settings().n_envs > 0);
                }
            }
        }
    }

    #[test]
    fn mistakes_name_the_setting_and_the_remedy() {
        let error = |name, value| Config::new(Algorithm::Dqn).set(name, &value).unwrap_err();
        assert_eq!(error("gamma", json!(1.5)), "`gamma` is 1.5; use a number from 0 to 1");
        assert!(error("learnig_rate", json!(0.1)).contains("did you mean `learning_rate`?"));
        assert!(error("lr", json!(0.1)).contains("did you mean `learning_rate`?"));
        assert!(error("n_epochs", json!(3)).contains("of ppo, not of dqn"));
        assert!(error("net_arch", json!([64, 0])).contains("widths"));
        assert!(error("n_steps", json!(2048)).contains("for dqn use"));
    }

    #[test]
    fn loosely_typed_values_are_normalised() {
        let given = json!({"buffer_size": 1e5, "learning_rate": "1e-3", "ent_coef": "auto_0.1", "gamma": 1});
        let config = Config::new(Algorithm::Sac).with(given.as_object().unwrap()).unwrap();
        assert_eq!((&config.values["buffer_size"], &config.values["gamma"]), (&json!(100_000), &json!(1.0)));
        let settings = config.settings();
        assert_eq!((settings.learning_rate.at(0.5), settings.ent_coef), (0.001, Entropy { start: 0.1, tuned: true }));
    }
}
