//! What a trial of a learner records beside the engine's own fields.

use rlsmith_engine::{Candidate, Detail};
use rlsmith_env::Failures;
use rlsmith_learn::{Algorithm, Config};
use rlsmith_search::Term;
use serde::{Deserialize, Serialize};

pub(crate) type Trial = rlsmith_engine::Trial<TrialDetail>;
pub(crate) type Run<'a> = rlsmith_engine::Run<'a, TrialDetail>;
pub(crate) type StoredRun = rlsmith_engine::StoredRun<TrialDetail>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TrialDetail {
    /// For a population, the settings of the member that gave the best policy.
    pub(crate) evolved: Option<Config>,
    #[serde(skip_serializing_if = "Composition::is_empty")]
    pub(crate) composition: Composition,
    /// Of the poorer episodes in the latest validation, for a reward designer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) ending: Option<Ending>,
    /// For each limit, the best policy's mean figure in validation.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) figures: Vec<f64>,
    /// In training and validation.
    #[serde(rename = "failed_episodes", skip_serializing_if = "has_none")]
    pub(crate) failures: Failures,
}

fn has_none(failures: &Failures) -> bool {
    failures.count == 0
}

impl Detail for TrialDetail {
    fn absorb(&mut self, segment: &Self, is_best: bool) {
        self.failures.add(&segment.failures);
        if is_best {
            self.evolved = segment.evolved.clone();
            self.figures = segment.figures.clone();
        }
        if segment.ending.is_some() {
            self.ending = segment.ending.clone();
        }
    }
}

/// How a trial's reward formula came about.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Composition {
    /// The meta-policy's choices.
    pub terms: Vec<Term>,
    /// Which of a language model's candidates it is.
    pub candidate: Option<usize>,
    /// The values of the user's `tune(...)`.
    pub weights: Vec<f64>,
}

impl Composition {
    fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn is_designed(&self) -> bool {
        !self.terms.is_empty() || self.candidate.is_some()
    }
}

/// How an episode ended, or some on average.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Ending {
    /// The share that the task itself ended.
    pub terminated: f64,
    pub steps: f64,
    /// The last observation, and then the task's entries of info.
    pub state: Vec<f64>,
}

pub(crate) fn candidate_of(config: &Config) -> Candidate {
    Candidate { algorithm: config.algorithm().to_string(), values: config.values().clone() }
}

pub(crate) fn config_of(candidate: &Candidate) -> Result<Config, String> {
    Config::new(Algorithm::parse(&candidate.algorithm)?).with(&candidate.values)
}

/// `None` for the environment's own reward.
pub(crate) fn formula_of(trial: &Trial) -> Option<&str> {
    trial.candidate.values.get("reward")?.as_str().filter(|text| !text.is_empty())
}
