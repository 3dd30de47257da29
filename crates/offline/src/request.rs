//! What the user asked of logs.

use rlsmith_base::Error;
use rlsmith_engine::Limits;
use rlsmith_learn::offline::{Method, OfflineSettings};
use rlsmith_logs::LogsSpec;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Request {
    /// The task file, or else the logs' file.
    pub name: String,
    pub logs: LogsSpec,
    pub limits: Limits,
    /// In updates.
    pub trial_steps: Option<u64>,
    /// Empty for all.
    pub methods: Vec<Method>,
    pub settings: Map<String, Value>,
    pub no_tune: bool,
}

impl Request {
    /// Checks all that can be checked without the logs, and fills in the default budget.
    pub fn settle(&mut self) -> Result<(), Error> {
        self.limits.settle(self.trial_steps)?;
        OfflineSettings::new(&self.settings).map(drop).map_err(Error::Input)
    }
}
