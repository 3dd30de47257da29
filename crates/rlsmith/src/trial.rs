//! The record of one trial.

use std::path::PathBuf;

use rlsmith_base::Failure;
use rlsmith_learn::Config;
use rlsmith_search::{Origin, State, Term};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::work::{Allowance, Best, CurvePoint, Ending, Progress, Validation};

/// What a trial tries: a learner's [`Config`], or plain [`Values`].
pub trait Tried: Serialize + DeserializeOwned {
    fn algorithm_name(&self) -> &str;
    fn settings_map(&self) -> &Map<String, Value>;
}

/// Settings that nothing checks. A stored [`Config`] also reads as this, and much faster.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Values {
    pub algorithm: String,
    pub values: Map<String, Value>,
}

impl Tried for Config {
    fn algorithm_name(&self) -> &str {
        self.algorithm().name()
    }

    fn settings_map(&self) -> &Map<String, Value> {
        self.values()
    }
}

impl Tried for Values {
    fn algorithm_name(&self) -> &str {
        &self.algorithm
    }

    fn settings_map(&self) -> &Map<String, Value> {
        &self.values
    }
}

/// A segment that is under way, with all that is needed to take it up again.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stint {
    pub allowance: Allowance,
    pub validation: Validation,
    pub may_go_on: bool,
    pub progress: Progress,
    /// Crashes and freezes since its last snapshot.
    #[serde(default)]
    pub mishaps: usize,
}

/// How a trial's reward formula came about.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Composition {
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

/// Totals cover the segments that have ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trial<C = Config> {
    pub id: usize,
    pub config: C,
    pub seed: u64,
    pub origin: Origin,
    /// The steps over which its schedules run.
    pub planned_steps: u64,
    /// The steps that its learner had behind it when it was copied from its parent.
    pub inherited_steps: u64,
    /// Its ancestors' count too.
    pub segments: usize,
    pub train_steps: u64,
    pub env_steps: u64,
    pub secs: f64,
    pub train_secs: f64,
    /// The run's wall time at the end of the segment that brought its score.
    #[serde(default)]
    pub scored_secs: Option<f64>,
    pub curve: Vec<CurvePoint>,
    pub best: Option<Best>,
    /// For a population, the settings of the member that gave the best policy.
    pub evolved: Option<Config>,
    #[serde(default, skip_serializing_if = "Composition::is_empty")]
    pub composition: Composition,
    /// Of the poorer episodes in its latest validation, for a reward designer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ending: Option<Ending>,
    /// In a study, the round whose test it is part of. The search never sees such a trial.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub test_round: Option<u64>,
    /// In a study, whether it was stopped early for being behind.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_pruned: bool,
    /// A file in the run's checkpoints, if the trial can go on.
    pub checkpoint: Option<PathBuf>,
    pub failures: Vec<Failure>,
    pub stint: Option<Stint>,
}

impl<C: Tried> Trial<C> {
    pub(crate) fn new(id: usize, config: C, seed: u64, origin: Origin, planned_steps: u64) -> Self {
        Self {
            id,
            config,
            seed,
            origin,
            planned_steps,
            inherited_steps: 0,
            segments: 0,
            evolved: None,
            composition: Composition::default(),
            ending: None,
            test_round: None,
            is_pruned: false,
            train_steps: 0,
            env_steps: 0,
            secs: 0.0,
            train_secs: 0.0,
            scored_secs: None,
            curve: Vec::new(),
            best: None,
            checkpoint: None,
            failures: Vec::new(),
            stint: None,
        }
    }

    /// The validation score of its best policy.
    pub fn score(&self) -> Option<f64> {
        Some(self.best?.score?.mean)
    }

    /// `None` for the environment's own reward.
    pub fn formula(&self) -> Option<&str> {
        self.config.settings_map().get("reward")?.as_str().filter(|text| !text.is_empty())
    }

    pub fn has_failed(&self) -> bool {
        self.stint.is_none() && self.best.is_none()
    }

    /// Adds a segment's work to the totals. Says whether its policy is the trial's best.
    pub(crate) fn absorb(&mut self, progress: &Progress) -> bool {
        self.curve.extend(progress.curve.iter().map(|point| CurvePoint {
            train_steps: self.train_steps + point.train_steps,
            env_steps: self.env_steps + point.env_steps,
            secs: self.secs + point.secs,
            ..point.clone()
        }));
        (self.train_steps, self.env_steps) =
            (self.train_steps + progress.train_steps, self.env_steps + progress.env_steps);
        (self.secs, self.train_secs) = (self.secs + progress.secs, self.train_secs + progress.train_secs);
        let is_better = progress.best.is_some_and(|best| best.score.map(|score| score.mean) >= self.score());
        if is_better {
            (self.best, self.evolved) = (progress.best, progress.evolved.clone());
        }
        self.ending = progress.ending.clone().or(self.ending.take());
        self.segments += 1;
        is_better
    }

    /// Makes its totals cover the segment that is under way too, for showing it.
    pub(crate) fn include_stint(&mut self) {
        if let Some(progress) = self.stint.as_ref().map(|stint| stint.progress.clone()) {
            self.absorb(&progress);
        }
    }

    /// As a strategy sees it.
    pub(crate) fn state(&self) -> State {
        match self.failures.last() {
            _ if self.stint.is_some() => State::Running,
            _ if self.best.is_some() => State::Idle,
            Some(failure) if !failure.is_transient() && !failure.is_stop() => State::Failed,
            _ => State::Lost,
        }
    }

    pub fn status(&self) -> &'static str {
        match (&self.stint, self.best) {
            (Some(_), _) => "running",
            (None, Some(_)) if self.test_round.is_some() => "test",
            (None, Some(_)) if self.is_pruned => "pruned",
            (None, Some(_)) => "finished",
            (None, None) => "failed",
        }
    }

    /// The trial as programs are given it.
    pub fn to_json(&self) -> Value {
        json!({
            "trial": self.id,
            "algorithm": self.config.algorithm_name(),
            "status": self.status(),
            "score": self.score(),
            "seed": self.seed,
            "train_steps": self.train_steps,
            "env_steps": self.env_steps,
            "secs": self.secs,
            "config": self.config.settings_map(),
            "error": self.failures.last().map(|failure| &failure.message),
        })
    }
}
