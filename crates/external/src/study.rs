//! What the user asks of a study, and what it finds.

use std::path::PathBuf;

use rlsmith_base::Error;
use rlsmith_chat::Llm;
use rlsmith_engine::sandbox::Sandbox;
use rlsmith_engine::{Direction, Limits};
use rlsmith_search::ConditionalSpace;
use rlsmith_search::statistics::Estimate;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::command;

/// What a study's trials have in place of an algorithm's name.
pub const ALGORITHM: &str = "external";
const MAX_TEST_SEEDS: u64 = 1000;
/// The most of a budget that one trial gets unless the study says, and its time where there is no budget.
const TRIAL_SHARE: f64 = 0.25;
const UNBUDGETED_TRIAL_SECS: f64 = 3600.0;

#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    /// The study file as the user gave it, or the function's name.
    pub name: String,
    /// Where the trainer runs.
    pub folder: PathBuf,
    pub is_function: bool,
    pub study: Study,
}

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
    /// Whether a function's process runs one trial after another.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub reuse_workers: bool,
    pub test_seeds: u64,
    /// Set if the text of files is searched, in place of settings.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub editing: Option<Editing>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Editing {
    /// From the study's folder, as are the others that each copy has.
    pub edit: Vec<String>,
    pub others: Vec<String>,
    pub goal: String,
    pub sandbox: Sandbox,
    /// Without a model, only marked constants are searched.
    pub llm: Llm,
}

impl Default for Study {
    fn default() -> Self {
        Self {
            command: Vec::new(),
            files: Vec::new(),
            space: Map::new(),
            limits: Limits::default(),
            length: None,
            trial_timeout_secs: None,
            usual_timeout_secs: 0.0,
            minimize: false,
            prune: true,
            reuse_workers: false,
            test_seeds: 5,
            editing: None,
        }
    }
}

impl Request {
    /// Checks it, and fills in the default budget and time-out.
    pub fn settle(&mut self) -> Result<(), Error> {
        let study = &mut self.study;
        study.limits.settle(study.length)?;
        study.validate(self.is_function).map_err(Error::Input)?;
        // A short extension of a long study must not make its trials time out.
        let usual = study.limits.secs.map_or(UNBUDGETED_TRIAL_SECS, |limit| TRIAL_SHARE * limit);
        study.usual_timeout_secs = study.usual_timeout_secs.max(usual);
        Ok(())
    }
}

impl Study {
    pub(crate) fn direction(&self) -> Direction {
        if self.minimize { Direction::Minimise } else { Direction::Maximise }
    }

    /// The error comes with the name of the setting that is at fault.
    pub(crate) fn read_space(&self) -> Result<ConditionalSpace, (&str, String)> {
        ConditionalSpace::read(&self.space, command::can_name_a_setting)
    }

    pub(crate) fn check_word(&self, word: &str) -> Result<(), String> {
        command::check(word, &self.space, self.length.is_some())
    }

    fn validate(&self, is_function: bool) -> Result<(), String> {
        if !(2..=MAX_TEST_SEEDS).contains(&self.test_seeds) {
            return Err(format!("test_seeds is {}; an interval needs from 2 to {MAX_TEST_SEEDS}", self.test_seeds));
        }
        if self.command.is_empty() != is_function {
            return Err("a study needs a command; give it as a list of words".into());
        }
        match &self.editing {
            Some(editing) => editing.llm.validate()?,
            None => drop(self.read_space().map_err(|(_, problem)| problem)?),
        }
        self.command.iter().try_for_each(|word| self.check_word(word))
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
    #[serde(flatten)]
    pub edited: Option<Edited>,
}

/// What a search of code adds to that.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Edited {
    /// The original's score on the test's seeds, and the winner's less that.
    pub baseline: Estimate,
    pub gain: Estimate,
    /// "better", "worse" or "too close to tell".
    pub verdict: String,
    /// From the original to the files in `best/`.
    pub diff: String,
    pub lineage: Vec<Ancestor>,
    /// The different ones that were run.
    pub programs: usize,
    pub llm_tokens: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ancestor {
    pub trial: usize,
    pub change: String,
    /// The model's own words on it.
    pub critique: String,
    /// Its mean in the search.
    pub score: Option<f64>,
}

impl Edited {
    pub fn headline(&self) -> &'static str {
        match self.verdict.as_str() {
            "better" => "The edited program is better than the original",
            "worse" => "The edited program is worse on unseen seeds; keep the original",
            _ if self.diff.is_empty() => "Nothing that was tried beat the original, so it stays",
            _ => "It is too close to tell whether the edited program is better",
        }
    }
}
