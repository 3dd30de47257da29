use rlsmith_base::{Cause, Failure};
use rlsmith_env::EnvError;

#[derive(Debug, thiserror::Error)]
pub enum LearnError {
    #[error(transparent)]
    Environment(#[from] EnvError),
    #[error(
        "the learner diverged: its {0} stopped being finite, though the environment's numbers were sound; lower \
         learning_rate, or set norm_obs and norm_reward"
    )]
    Diverged(&'static str),
    #[error("cannot write a checkpoint: {0}")]
    Io(#[from] std::io::Error),
    /// The settings or the checkpoint cannot be used.
    #[error("{0}")]
    Input(String),
}

impl From<LearnError> for Failure {
    fn from(error: LearnError) -> Self {
        let cause = match error {
            LearnError::Environment(_) => Cause::Environment,
            LearnError::Diverged(_) => Cause::Diverged,
            LearnError::Io(_) => Cause::Storage,
            LearnError::Input(_) => Cause::Settings,
        };
        Self::new(cause, error)
    }
}
