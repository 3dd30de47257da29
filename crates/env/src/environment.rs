use rlsmith_base::{Cause, Failure};

use crate::Space;

/// A task to learn. Observations and actions are flat lists in the task's own units; see [`Space`].
pub trait Environment {
    fn observation_space(&self) -> Space;

    fn action_space(&self) -> Space;

    /// Starts an episode and writes its first observation. One seed should always give one episode.
    fn reset(&mut self, seed: u64, observation: &mut [f64]) -> Result<(), EnvError>;

    /// Takes an action and writes the next observation.
    fn step(&mut self, action: &[f64], observation: &mut [f64]) -> Result<Step, EnvError>;

    /// Which choices are legal now: one entry for each value of each discrete part of the action.
    /// An environment that has a mask returns one always, also before its first reset.
    fn action_mask(&self) -> Option<&[bool]> {
        None
    }

    /// The episode's whole state. With it, training continues from a checkpoint exactly as if it had not
    /// stopped; without it, the episodes that were under way start again.
    fn snapshot(&self) -> Option<Vec<f64>> {
        None
    }

    /// Returns to a [`snapshot`](Self::snapshot), and says whether it could.
    fn restore(&mut self, _snapshot: &[f64]) -> bool {
        false
    }
}

/// What followed an action.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Step {
    pub reward: f64,
    /// The task itself ended, so no further reward is possible.
    pub terminated: bool,
    /// The episode was cut off, as by a time limit. Learners still count the reward that would have followed.
    pub truncated: bool,
}

impl Step {
    pub fn new(reward: f64, terminated: bool, truncated: bool) -> Self {
        Self { reward, terminated, truncated }
    }
}

/// A fault of the environment, in words for its author.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct EnvError(String);

impl EnvError {
    pub fn new(message: impl Into<String>) -> Self {
        Self(message.into())
    }
}

impl From<EnvError> for Failure {
    fn from(error: EnvError) -> Self {
        Self::new(Cause::Environment, error)
    }
}
