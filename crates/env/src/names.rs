use serde::{Deserialize, Serialize};

/// What a formula may call the numbers of a step.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Names {
    /// One for each number of the flat observation, or none.
    pub observation: Vec<String>,
    /// Keys of the step's info. Each is `info.KEY`, and also `KEY` where nothing else has that name.
    pub info: Vec<String>,
}
