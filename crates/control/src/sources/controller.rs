//! A saved policy as the baseline.

use std::path::Path;

use rlsmith_env::{Controller, EnvError, Spaces};
use rlsmith_policy::Policy;

/// One for each instance.
pub(super) struct Policies(Vec<Policy>);

impl Policies {
    pub fn load(file: &Path, spaces: &Spaces, instances: usize) -> Result<Self, EnvError> {
        let policy =
            Policy::load(file).map_err(|error| EnvError::new(format!("the baseline cannot be read: {error}")))?;
        match policy.model().mismatch(spaces) {
            Some(mismatch) => Err(EnvError::new(format!("the baseline does not fit this environment: {mismatch}"))),
            None => Ok(Self(vec![policy; instances])),
        }
    }
}

impl Controller for Policies {
    /// It draws as it would if it were the policy that is tested.
    fn begin(&mut self, instance: usize, seed: u64) -> Result<(), EnvError> {
        self.0[instance].reset();
        self.0[instance].seed(!seed);
        Ok(())
    }

    fn reward(&mut self, instance: usize, reward: f64) {
        self.0[instance].reward(reward);
    }

    fn act(&mut self, instance: usize, observation: &[f64], mask: &[bool], action: &mut [f64]) -> Result<(), EnvError> {
        let chosen = self.0[instance].act(observation, Some(mask).filter(|mask| !mask.is_empty()));
        action.copy_from_slice(chosen.map_err(|error| EnvError::new(format!("the baseline cannot act: {error}")))?);
        Ok(())
    }
}
