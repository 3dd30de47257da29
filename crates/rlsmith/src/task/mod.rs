//! What a task file says of an environment beside how to build it: the goal, and names for what it shows.

mod batch;
mod file;

use rlsmith_env::Spaces;
use rlsmith_env::formula::{Formula, Names};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub(crate) use self::batch::with_task;
use crate::request::EnvSpec;
use crate::source::Facts;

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
}

impl Task {
    pub fn names(&self) -> Names {
        let names = |quantities: &[Quantity]| quantities.iter().map(|quantity| quantity.name.clone()).collect();
        Names { observation: names(&self.observation), info: names(&self.info) }
    }

    pub(crate) fn check_against(&self, spaces: &Spaces) -> Result<(), String> {
        match (self.observation.len(), spaces.observation.flat_len()) {
            (named, len) if named > 0 && named != len => Err(format!(
                "{} names {named} numbers under [observation], but {} has {len}; name each in order, and give a run of them a `size`",
                self.file, spaces.observation
            )),
            _ => Ok(()),
        }
    }

    /// Random play may never earn an entry that only success reports, so this is no error.
    pub(crate) fn unseen_info(&self, facts: &Facts) -> impl Iterator<Item = String> {
        self.info.iter().filter(|entry| !facts.info_keys.contains(&entry.name)).map(|Quantity { name, .. }| {
            let nearest = rlsmith_env::did_you_mean(name, facts.info_keys.iter().map(String::as_str));
            format!("no step of random play had `{name}` in its info{nearest}; it counts as 0 wherever it is left out")
        })
    }
}

impl EnvSpec {
    /// Reads the task file, if the name is one, and has the environment report what these settings' formula asks for.
    pub fn resolved(mut self, settings: &Map<String, Value>) -> Result<Self, crate::Error> {
        if !self.is_object && self.name.to_lowercase().ends_with(".toml") {
            self = file::read(self)?;
        }
        let formula = settings.get("reward").and_then(Value::as_str).and_then(|text| Formula::parse(text).ok());
        for key in formula.iter().flat_map(Formula::info_keys) {
            if self.task.info.iter().all(|entry| entry.name != key) {
                self.task.info.push(Quantity { name: key.into(), about: String::new() });
            }
        }
        Ok(self)
    }
}
