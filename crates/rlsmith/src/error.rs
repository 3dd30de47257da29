use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An option, setting or file cannot be used as given.
    #[error("{0}")]
    Input(String),
    /// The environment could not be built, or misbehaved.
    #[error("{0}")]
    Environment(String),
    /// The work could not be finished, for example because the disk is full.
    #[error("{0}")]
    Failed(String),
    /// Stopped on request. A run that had begun can be resumed from its folder.
    #[error("interrupted{}", run.as_ref().map_or(String::new(), |run| format!("; `rlsmith resume {}` goes on from here", crate::text::quoted(&run.to_string_lossy()))))]
    #[non_exhaustive]
    Interrupted { run: Option<PathBuf> },
}

impl Error {
    pub(crate) fn unwritable(path: &Path, cause: impl std::fmt::Display) -> Self {
        Self::Failed(format!(
            "cannot write {}: {cause}. What was finished is kept; make room, then go on with `rlsmith resume`",
            path.display()
        ))
    }
}

/// For other crates, which cannot build this variant themselves.
pub fn interruption() -> Error {
    Error::Interrupted { run: None }
}

impl From<rlsmith_policy::PolicyError> for Error {
    fn from(error: rlsmith_policy::PolicyError) -> Self {
        Self::Input(error.to_string())
    }
}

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
    pub fn is_mishap(&self) -> bool {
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
        self.is_mishap() || self.cause == Cause::Environment
    }
}

impl From<rlsmith_env::EnvError> for Failure {
    fn from(error: rlsmith_env::EnvError) -> Self {
        Self::new(Cause::Environment, error)
    }
}

impl From<rlsmith_learn::LearnError> for Failure {
    fn from(error: rlsmith_learn::LearnError) -> Self {
        use rlsmith_learn::LearnError;
        let cause = match error {
            LearnError::Environment(_) => Cause::Environment,
            LearnError::Diverged(_) => Cause::Diverged,
            LearnError::Io(_) => Cause::Storage,
            LearnError::Input(_) => Cause::Settings,
        };
        Self::new(cause, error)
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
