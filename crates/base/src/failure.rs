use serde::{Deserialize, Serialize};

use crate::Error;

/// Why a piece of work gave no result.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub cause: Cause,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    /// The environment raised an error or gave a bad value.
    Environment,
    /// The worker died.
    Crash,
    /// The environment stopped answering.
    Freeze,
    Diverged,
    /// The settings or their checkpoint could not be used.
    Settings,
    Storage,
    /// The cluster cannot run jobs. This ends the run, and is never stored.
    Cluster,
    /// It was told to stop and had nothing to show yet.
    Stopped,
}

impl Failure {
    pub fn new(cause: Cause, message: impl ToString) -> Self {
        Self { cause, message: message.to_string() }
    }

    /// Whether the same work might well succeed in a fresh worker.
    pub fn is_transient(&self) -> bool {
        matches!(self.cause, Cause::Crash | Cause::Freeze)
    }

    /// Whether no other job would fare better.
    pub fn ends_run(&self) -> bool {
        matches!(self.cause, Cause::Storage | Cause::Cluster)
    }

    pub fn is_stop(&self) -> bool {
        self.cause == Cause::Stopped
    }

    pub fn blames_environment(&self) -> bool {
        self.is_transient() || self.cause == Cause::Environment
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        match failure.cause {
            Cause::Environment | Cause::Crash | Cause::Freeze => Self::Environment(failure.message),
            Cause::Settings | Cause::Diverged => Self::Input(failure.message),
            Cause::Storage => Self::Failed(format!(
                "{}. What was finished is kept; make room, then go on with `rlsmith resume`",
                failure.message
            )),
            Cause::Cluster => {
                Self::Failed(format!("{}. What was finished is kept; go on with `rlsmith resume`", failure.message))
            }
            Cause::Stopped => Self::Interrupted { run: None },
        }
    }
}
