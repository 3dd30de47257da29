use std::path::PathBuf;

use rlsmith_base::text::{percent, score};
use rlsmith_search::statistics::Estimate;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::jobs::Estimator;

/// What a run on logs found. It serialises to the object that `--json` prints, which has no `test`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Outcome {
    pub run: PathBuf,
    pub logs: String,
    /// Always true.
    pub untested: bool,
    pub algorithm: String,
    pub config: Map<String, Value>,
    pub trials: usize,
    pub best_trial: usize,
    /// The winner's updates.
    pub train_steps: u64,
    /// Always 0.
    pub env_steps: u64,
    pub wall_secs: f64,
    #[serde(flatten)]
    pub worth: Worth,
    pub seed_scores: Vec<f64>,
    pub warnings: Vec<String>,
}

/// On logs that played no part in training or choosing the policy.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Worth {
    Estimated {
        /// The policy's return, discounted by `discount`.
        estimated_value: Estimate,
        /// That of the logged play, from the same starts.
        logged_value: Estimate,
        estimator: Estimator,
        discount: f64,
        /// The share of steps in which the policy does what the logs all but never do.
        unsupported_share: f64,
    },
    /// Where there are no rewards. 1 is a perfect copy of the logged actions.
    Cloned { agreement: Estimate },
}

impl Outcome {
    pub fn headline(&self) -> &'static str {
        match &self.worth {
            Worth::Cloned { .. } => "The policy copies the logs, and has not been tested",
            Worth::Estimated { estimated_value, logged_value, .. } if estimated_value.mean > logged_value.mean => {
                "The policy is estimated to beat the logged play, but has not been tested"
            }
            Worth::Estimated { .. } => "The policy is not estimated to beat the logged play, and has not been tested",
        }
    }

    /// Each with its label and a note.
    pub fn figures(&self) -> Vec<(&'static str, String, String)> {
        match self.worth {
            Worth::Cloned { agreement } => {
                vec![(
                    "Agreement",
                    format!("{:.3}", agreement.mean),
                    "with held-out actions; 1 is a perfect copy".into(),
                )]
            }
            Worth::Estimated { estimated_value, logged_value, estimator, discount, unsupported_share } => {
                let how = match estimator {
                    Estimator::Model => "the return in a model of the plant".into(),
                    Estimator::FittedQ => format!("the return discounted by {discount}, by fitted Q evaluation"),
                };
                let [own, logged] = [estimated_value.mean, logged_value.mean].map(score);
                vec![
                    ("Estimated value", own, format!("{how}, from {} held-out starts", estimated_value.episodes)),
                    ("Logged play", logged, "from the same starts".into()),
                    ("New actions", percent(unsupported_share), "of its actions are unlike those logged there".into()),
                ]
            }
        }
    }
}
