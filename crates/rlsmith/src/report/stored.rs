//! A run as the report reads it.

use std::path::{Path, PathBuf};

use rlsmith_base::Error;
use rlsmith_search::statistics::Estimate;
use serde::Deserialize;

use crate::request::Goal;
use crate::store;
use crate::store::Manifest;
use crate::study::Study;
use crate::trial::{Trial, Values};

pub(super) type Record = Trial<Values>;

/// What the report needs of result.json.
#[derive(Deserialize)]
pub(super) struct Findings {
    pub test: Estimate,
    pub random: Option<Estimate>,
    pub learned: Option<bool>,
    #[serde(default)]
    pub still_rising: bool,
    pub seed_scores: Vec<f64>,
    pub warnings: Vec<String>,
    pub best_trial: usize,
    pub env_steps: u64,
    pub wall_secs: f64,
    #[serde(default)]
    pub samples: bool,
    pub retrain: Option<String>,
    pub rules: Option<String>,
}

pub(super) struct Run {
    pub folder: PathBuf,
    pub manifest: Manifest,
    pub trials: Vec<Record>,
    pub result: Option<Findings>,
}

impl Run {
    pub fn read(folder: &Path) -> Result<Self, Error> {
        // The result first: the trials of a run that finishes meanwhile are then never older than it.
        let (manifest, result) = (store::read_manifest(folder)?, store::read_result(folder)?);
        Ok(Self { folder: folder.into(), manifest, result, trials: store::read_trials_as(folder)? })
    }

    pub fn study(&self) -> Option<&Study> {
        if let Goal::Tune(study) = &self.manifest.request.goal { Some(study) } else { None }
    }

    /// Scores times this are better the higher they are.
    pub fn sign(&self) -> f64 {
        self.study().map_or(1.0, Study::sign)
    }

    pub fn metric(&self) -> &str {
        self.manifest.request.env.metric.as_deref().unwrap_or("return")
    }

    /// The winner, and then the other trials with a policy, best first.
    pub fn ranking(&self) -> Vec<&Record> {
        let winner = self.result.as_ref().map(|result| result.best_trial);
        let merit = |trial: &Record| match trial.score() {
            _ if Some(trial.id) == winner => Some(f64::MAX),
            _ if trial.test_round.is_some() || trial.is_pruned => None,
            score => trial.best.map(|_| score.map_or(f64::MIN, |score| self.sign() * score)),
        };
        let mut ranking: Vec<_> = self.trials.iter().filter_map(|trial| Some((merit(trial)?, trial))).collect();
        ranking.sort_by(|a, b| b.0.total_cmp(&a.0));
        ranking.into_iter().map(|(_, trial)| trial).collect()
    }

    pub fn leader(&self) -> Option<&Record> {
        self.ranking().first().copied()
    }

    /// From the test if there has been one, and otherwise from the first look at the environment.
    pub fn random(&self) -> Option<Estimate> {
        self.result.as_ref().and_then(|result| result.random).or(Some(self.manifest.checkup.as_ref()?.random))
    }

    /// Trials that gave nothing, other than by being cut short when the search ended.
    pub fn failed(&self) -> usize {
        let has_fault = |trial: &&Record| trial.failures.iter().any(|failure| !failure.is_stop());
        self.trials.iter().filter(|trial| trial.has_failed()).filter(has_fault).count()
    }

    pub fn shell_word(&self) -> String {
        rlsmith_base::text::quoted(&self.folder.to_string_lossy())
    }
}
