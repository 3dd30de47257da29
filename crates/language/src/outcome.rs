//! What a run of a language task found. It serialises to the object that `--json` prints.

use std::path::PathBuf;

use rlsmith_search::statistics::Estimate;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::adapted::Stage;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Outcome {
    pub run: PathBuf,
    pub task: String,
    pub model: String,
    /// The last method of `methods`, or "none" if the original stays.
    pub algorithm: String,
    pub config: Map<String, Value>,
    pub methods: Vec<Stage>,
    pub test: Estimate,
    pub baseline: Estimate,
    pub gain: Estimate,
    pub verdict: Verdict,
    pub learned: bool,
    pub constant: Constant,
    /// The shares of test replies that reached `max_tokens` without ending.
    pub cut_off: f64,
    pub baseline_cut_off: f64,
    /// Replies on which the checker raised, crashed or ran out of time.
    pub failed_checks: u64,
    /// A few test rows of each kind: won, lost, still wrong, and right both times.
    pub replies: Vec<Comparison>,
    pub wins: usize,
    pub losses: usize,
    pub still_rising: bool,
    pub seed_scores: Vec<f64>,
    pub trials: usize,
    pub failed_trials: usize,
    pub best_trial: usize,
    /// Updates behind the winner, over all its methods.
    pub train_steps: u64,
    /// Sampling and updates alone, for one training.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub train_secs: Option<f64>,
    /// Replies that were generated or trained on.
    pub env_steps: u64,
    pub wall_secs: f64,
    pub retrain: Option<String>,
    pub warnings: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Better,
    Worse,
    #[serde(rename = "too close to tell")]
    TooClose,
}

/// The best that was found of giving every prompt the same reply.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Constant {
    pub reply: String,
    pub score: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Comparison {
    pub prompt: String,
    pub before: String,
    pub after: String,
    pub score_before: f64,
    pub score_after: f64,
}

impl Outcome {
    pub fn headline(&self) -> &'static str {
        match self.verdict {
            Verdict::Better => "The model is better than before",
            Verdict::Worse => "The model is worse than before; keep the original",
            Verdict::TooClose if self.methods.is_empty() => {
                "Nothing that was tried beat the original model, so it stays"
            }
            Verdict::TooClose => "It is too close to tell whether the model is better",
        }
    }

    /// Whether it does no better than a reply that ignores the prompt.
    pub fn is_like_a_constant(&self) -> bool {
        self.test.ci_low <= self.constant.score
    }

    /// Its methods in words.
    pub fn chain(&self) -> String {
        let in_words = |stage: &Stage| match stage.updates {
            0 => format!("{} (solved examples)", stage.algorithm),
            updates => format!("{} ({})", stage.algorithm, rlsmith_base::text::counted(updates as usize, "update")),
        };
        if self.methods.is_empty() {
            "none".into()
        } else {
            self.methods.iter().map(in_words).collect::<Vec<_>>().join(", then ")
        }
    }
}
