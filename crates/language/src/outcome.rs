//! What a run of a language task found. It serialises to the object that `--json` prints.

use std::path::PathBuf;

use rlsmith_search::statistics::Estimate;
use rlsmith_transformer::Message;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::adapted::Stage;
use crate::jobs::Written;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Outcome {
    pub run: PathBuf,
    pub task: String,
    pub model: String,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_served: bool,
    /// The last method of `methods`, or "none" if the original stays.
    pub algorithm: String,
    pub config: Map<String, Value>,
    pub methods: Vec<Stage>,
    pub test: Estimate,
    pub baseline: Estimate,
    pub gain: Estimate,
    pub verdict: Verdict,
    pub learned: bool,
    /// Pairs alone cannot score one.
    pub constant: Option<Constant>,
    /// Each of several checkers apart, and each of several sources.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub checks: Vec<Change>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sources: Vec<Change>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub second_check: Option<Change>,
    /// The winner's mean for a test row, where there are tools.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tool_calls: Option<f64>,
    /// The messages that go before each row's, if the winner's are not the task's own.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub prompt: Vec<Message>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub written: Option<Written>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub llm_tokens: Option<u64>,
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

/// One measure on the test, after and before.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Change {
    pub name: String,
    pub test: Estimate,
    pub baseline: Estimate,
    pub gain: Estimate,
}

impl Change {
    /// From pairs of a score after and before. An interval needs two.
    pub(crate) fn of(name: &str, pairs: impl Iterator<Item = (f64, f64)>) -> Option<Self> {
        let (after, before): (Vec<f64>, Vec<f64>) = pairs.unzip();
        (after.len() > 1).then(|| Self {
            name: name.into(),
            test: Estimate::of(&after),
            baseline: Estimate::of(&before),
            gain: Estimate::of_gain(&after, &before),
        })
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Comparison {
    pub prompt: String,
    pub before: String,
    pub after: String,
    pub score_before: f64,
    pub score_after: f64,
    /// All that followed the prompt, where that was more than one reply.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub transcript_before: Vec<Message>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub transcript_after: Vec<Message>,
    /// The checker's, on the reply after.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub feedback: String,
}

impl Outcome {
    pub fn headline(&self) -> &'static str {
        match self.verdict {
            Verdict::Better if self.is_gamed() => {
                "The model scores better, but the second checker does not bear that out"
            }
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
        self.constant.as_ref().is_some_and(|constant| self.test.ci_low <= constant.score)
    }

    /// Whether it gained on the checker that it was trained on, and not on the one that it never saw.
    pub fn is_gamed(&self) -> bool {
        let is_share = |estimate: &Estimate| (0.0..=1.0).contains(&estimate.mean);
        let lags = |second: &Change| {
            let is_alike = [&self.test, &self.baseline, &second.test, &second.baseline].into_iter().all(is_share);
            second.gain.ci_low <= 0.0 || (is_alike && second.gain.ci_high < self.gain.mean / 2.0)
        };
        self.learned && self.second_check.as_ref().is_some_and(lags)
    }

    /// All that is reported apart, each with its label.
    pub fn changes(&self) -> Vec<(String, &Change)> {
        let checks = self.checks.iter().map(|own| (format!("checker {}", own.name), own));
        let sources = self.sources.iter().map(|own| (format!("source {}", own.name), own));
        checks.chain(sources).chain(self.second_check.iter().map(|own| ("second checker".into(), own))).collect()
    }

    /// Its methods in words.
    pub fn chain(&self) -> String {
        let in_words = |stage: &Stage| match stage.updates {
            0 => format!("{} (solved examples)", stage.algorithm),
            edits if stage.algorithm == "prompt" => {
                format!("prompt ({} tried)", rlsmith_base::text::counted(edits as usize, "edit"))
            }
            updates => format!("{} ({})", stage.algorithm, rlsmith_base::text::counted(updates as usize, "update")),
        };
        if self.methods.is_empty() {
            "none".into()
        } else {
            self.methods.iter().map(in_words).collect::<Vec<_>>().join(", then ")
        }
    }
}
