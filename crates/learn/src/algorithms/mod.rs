//! The algorithms, and configurations of them.
//!
//! To add one, write a module that fills in a [`Definition`], and list it in [`REGISTRY`]. Nothing else names it.

mod agent;
mod config;
mod cost;
mod dqn;
mod evolution;
mod off_policy;
mod ppo;
mod pqn;
mod rollout;
mod sac;
mod separate;
mod tabular;
mod td3;
#[cfg(test)]
mod tests;

use std::sync::LazyLock;

use rlsmith_base::did_you_mean;
use rlsmith_env::Spaces;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

pub(crate) use self::agent::Agent;
pub use self::config::Config;
use self::cost::{Cost, Sizes};
pub use self::cost::{flops_per_step, memory_bytes};
pub use self::off_policy::can_model;
use crate::context::Context;
use crate::error::LearnError;
use crate::settings::{Setting, Settings, groups};

/// The first is the default, and must suit every space.
static REGISTRY: &[&Definition] = &[
    &ppo::DEFINITION,
    &dqn::DEFINITION,
    &sac::DEFINITION,
    &td3::DEFINITION,
    &evolution::ars::DEFINITION,
    &tabular::DEFINITION,
    &evolution::cmaes::DEFINITION,
    &pqn::DEFINITION,
    &sac::tqc::DEFINITION,
];

/// All that the rest of rlsmith knows of an algorithm.
struct Definition {
    name: &'static str,
    settings: &'static [Setting],
    /// Those of [`groups`](crate::settings::groups) that it takes.
    groups: &'static [&'static [Setting]],
    has_replay: bool,
    is_optional: bool,
    /// What it needs of the spaces, if they fall short.
    unmet_need: fn(&Spaces) -> Option<&'static str>,
    cost: fn(&Config, &Sizes) -> Cost,
    /// The values that make it update often enough in a training of this many decisions, on this many instances.
    fit_to_length: fn(&Settings, u64, usize) -> Adjustments,
    build: fn(&Config, &mut Context) -> Built,
}

type Adjustments = Vec<(&'static str, u64)>;
type Built = Result<Box<dyn Agent>, LearnError>;

/// One of the registered algorithms. It is shown and stored as its name.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Algorithm(usize);

static NAMES: LazyLock<Vec<&str>> = LazyLock::new(|| Algorithm::all().map(Algorithm::name).collect());

impl Algorithm {
    pub fn all() -> impl Iterator<Item = Self> + Clone {
        (0..REGISTRY.len()).map(Self)
    }

    pub fn parse(name: &str) -> Result<Self, String> {
        Self::all().find(|algorithm| algorithm.name().eq_ignore_ascii_case(name.trim())).ok_or_else(|| {
            let nearest = did_you_mean(name, NAMES.iter().copied());
            format!("there is no algorithm `{name}`{nearest}; the choices are {}", NAMES.join(", "))
        })
    }

    fn definition(self) -> &'static Definition {
        REGISTRY[self.0]
    }

    pub fn name(self) -> &'static str {
        self.definition().name
    }

    /// Whether it learns from a replay buffer.
    pub fn has_replay(self) -> bool {
        self.definition().has_replay
    }

    /// Whether a search leaves it out, unless it has earned a place in the portfolio or is asked for.
    pub fn is_optional(self) -> bool {
        self.definition().is_optional
    }

    pub fn settings(self) -> impl Iterator<Item = &'static Setting> + Clone {
        self.definition().settings.iter().chain(self.definition().groups.iter().copied().flatten())
    }

    pub fn setting(self, name: &str) -> Option<&'static Setting> {
        self.settings().find(|setting| setting.name == name)
    }

    /// Says why, if the algorithm cannot act in these spaces.
    pub fn suits(self, spaces: &Spaces) -> Result<(), String> {
        let is_alone = self.setting("separate_policies").is_none() && spaces.agents.is_some();
        let Some(need) = is_alone.then_some("a single agent").or((self.definition().unmet_need)(spaces)) else {
            return Ok(());
        };
        Err(format!(
            "{self} needs {need}, and the action space is {}, for observations {}; {} takes any",
            spaces.action,
            spaces.observation,
            Self::default()
        ))
    }
}

impl std::fmt::Display for Algorithm {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.pad(self.name())
    }
}

impl std::fmt::Debug for Algorithm {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.pad(self.name())
    }
}

impl Serialize for Algorithm {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

impl<'de> Deserialize<'de> for Algorithm {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let name = String::deserialize(deserializer)?;
        let found = Self::all().find(|algorithm| algorithm.name() == name);
        found.ok_or_else(|| serde::de::Error::unknown_variant(&name, &NAMES))
    }
}

/// The name of every setting, in an order that agrees with each algorithm's.
pub fn setting_names() -> Vec<&'static str> {
    let mut names = Vec::new();
    for algorithm in Algorithm::all() {
        // Going backwards puts a new name just before the one that follows it in its algorithm.
        let mut place = names.len();
        for setting in algorithm.definition().settings.iter().rev() {
            match names.iter().position(|&name| name == setting.name) {
                Some(known) => place = known,
                None => names.insert(place, setting.name),
            }
        }
    }
    for setting in
        [groups::NETWORKS, groups::ROLLOUTS, groups::GOALS, groups::MODELS, groups::AGENTS].into_iter().flatten()
    {
        names.push(setting.name);
    }
    names
}

/// Each algorithm that has this setting, and how. It is an error if none does.
pub fn uses_of(name: &str) -> Result<Vec<(Algorithm, &'static Setting)>, String> {
    let uses: Vec<_> = Algorithm::all().filter_map(|algorithm| Some((algorithm, algorithm.setting(name)?))).collect();
    if uses.is_empty() {
        let abbreviated = match name {
            "lr" => "learning_rate",
            "discount" => "gamma",
            other => other,
        };
        let nearest = did_you_mean(abbreviated, setting_names());
        return Err(format!("there is no setting `{name}`{nearest}; `rlsmith settings` lists them"));
    }
    Ok(uses)
}
