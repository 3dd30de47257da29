//! What a task file says of an environment beside how to build it: the goal, names for what it shows, and
//! its variations.

mod range;
mod variations;

use rlsmith_base::Role;
use rlsmith_env::formula::Formula;
use rlsmith_env::{Names, Spaces};
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::range::ArgumentRange;
pub(crate) use self::range::MAX_RANGES;
pub(crate) use self::variations::{Level, MAX_VARIATIONS, Parameter, Values, Variation};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Quantity {
    pub name: String,
    pub about: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Task {
    /// As the user gave it; empty if there was none.
    pub file: String,
    pub goal: String,
    /// One for each number of the flat observation, or none.
    pub observation: Vec<Quantity>,
    pub info: Vec<Quantity>,
    pub variations: Vec<Variation>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub vary: Vec<ArgumentRange>,
}

impl Task {
    pub fn names(&self) -> Names {
        let names = |quantities: &[Quantity]| quantities.iter().map(|quantity| quantity.name.clone()).collect();
        Names { observation: names(&self.observation), info: names(&self.info) }
    }

    /// Has the environment report the entries that a formula names as `info.KEY`.
    pub(crate) fn report_for(&mut self, text: &Value) {
        if let Some(formula) = text.as_str().and_then(|text| Formula::parse(text).ok()) {
            self.report_keys_of(&formula);
        }
    }

    pub(crate) fn report_keys_of(&mut self, formula: &Formula) {
        for key in formula.info_keys() {
            if self.info.iter().all(|entry| entry.name != key) {
                self.info.push(Quantity { name: key.into(), about: String::new() });
            }
        }
    }

    /// An argument that a flag gives is no longer varied.
    pub fn pin(&mut self, argument: &str) {
        self.vary.retain(|range| range.name != argument);
        for variation in self.variations.iter_mut() {
            variation.parameters.retain(|own| !own.is_argument || own.name != argument);
        }
    }

    /// It takes the place of whatever varied that argument before.
    pub fn add_range(&mut self, range: ArgumentRange) {
        self.pin(&range.name);
        self.vary.push(range);
    }

    pub(crate) fn varies(&self, argument: &str) -> bool {
        let mut parameters = self.variations.iter().flat_map(|variation| &variation.parameters);
        parameters.any(|own| own.is_argument && own.name == argument)
            || self.vary.iter().any(|own| own.name == argument)
    }

    pub fn has_variations(&self) -> bool {
        !self.variations.is_empty() || !self.vary.is_empty()
    }

    pub(crate) fn levels(&self, role: Role) -> Vec<Level> {
        variations::levels(&self.variations, role)
    }

    pub(crate) fn variation_names(&self, role: Role) -> Vec<&str> {
        variations::played_in(&self.variations, role).into_iter().map(|variation| variation.name.as_str()).collect()
    }

    /// Whether a curriculum would have anything to choose among.
    pub(crate) fn has_levels(&self) -> bool {
        self.levels(Role::Training).len() > 1
    }

    pub(crate) fn check_against(&self, spaces: &Spaces) -> Result<(), String> {
        match (self.observation.len(), spaces.observation.flat_len()) {
            (named, len) if named > 0 && named != len => Err(format!(
                "{} names {named} numbers under [observation], but {} has {len}; name each in order, and give a \
                 run of them a `size`",
                self.file, spaces.observation
            )),
            _ => Ok(()),
        }
    }

    /// Random play may never earn an entry that only success reports, so this is no error.
    pub(crate) fn unseen_info(&self, seen_keys: &[String]) -> impl Iterator<Item = String> {
        self.info.iter().filter(|entry| !seen_keys.contains(&entry.name)).map(|Quantity { name, .. }| {
            let nearest = rlsmith_base::did_you_mean(name, seen_keys.iter().map(String::as_str));
            format!("no step of random play had `{name}` in its info{nearest}; it counts as 0 wherever it is left out")
        })
    }
}
