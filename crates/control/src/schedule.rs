//! Settings that change as a learner trains.

use rlsmith_learn::Config;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// Settings that take over once a learner has trained for `at_steps`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Change {
    pub at_steps: u64,
    pub settings: Map<String, Value>,
}

/// `config` with the changes that are due by `steps`.
pub(crate) fn apply(schedule: &[Change], config: &Config, steps: u64) -> Result<Config, String> {
    let mut config = config.clone();
    for change in schedule.iter().filter(|change| change.at_steps <= steps) {
        config = config.with(&change.settings)?;
    }
    Ok(config)
}
