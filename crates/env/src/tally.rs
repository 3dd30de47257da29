use serde::{Deserialize, Serialize};

/// One numeric entry of info, over an episode's steps.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct InfoTally {
    pub name: String,
    pub total: f64,
    pub last: f64,
    pub lowest: f64,
    /// Whether it was ever higher than at the step before, and ever lower.
    pub rose: bool,
    pub fell: bool,
}
