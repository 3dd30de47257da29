//! Logs in memory.

use std::ops::Range;

use rlsmith_env::Spaces;

/// An unbroken run of steps.
#[derive(Clone, Debug, PartialEq)]
pub struct Episode {
    pub steps: Range<usize>,
    /// Its observations follow on from this one, and are one more than its steps.
    pub first_observation: usize,
    pub terminated: bool,
    /// If it was logged from its reset on.
    pub seed: Option<u64>,
}

#[derive(Debug, PartialEq)]
pub struct Logs {
    pub spaces: Spaces,
    /// Whether the spaces are a guess from the values.
    pub has_inferred_spaces: bool,
    /// Of the observation's numbers, or none.
    pub names: Vec<String>,
    /// What was left out, and why.
    pub notes: Vec<String>,
    /// Observations are kept in single precision, as offsets from these, so that a large level costs no digits.
    pub(crate) origin: Vec<f64>,
    pub(crate) observations: Vec<f32>,
    pub(crate) actions: Vec<f64>,
    pub(crate) action_len: usize,
    /// Empty if there are none.
    pub(crate) rewards: Vec<f64>,
    pub(crate) episodes: Vec<Episode>,
}

impl Logs {
    /// The number of steps, which is never 0.
    #[expect(clippy::len_without_is_empty)]
    pub fn len(&self) -> usize {
        self.actions.len() / self.action_len
    }

    pub fn episodes(&self) -> &[Episode] {
        &self.episodes
    }

    pub fn observation_len(&self) -> usize {
        self.origin.len()
    }

    #[inline]
    pub fn observation(&self, index: usize, values: &mut [f64]) {
        let offsets = &self.observations[index * self.origin.len()..];
        for ((value, origin), &offset) in values.iter_mut().zip(&self.origin).zip(offsets) {
            *value = origin + f64::from(offset);
        }
    }

    #[inline]
    pub fn action(&self, step: usize) -> &[f64] {
        &self.actions[step * self.action_len..][..self.action_len]
    }

    pub fn has_rewards(&self) -> bool {
        !self.rewards.is_empty()
    }

    /// 0 if there are none.
    #[inline]
    pub fn reward(&self, step: usize) -> f64 {
        self.rewards.get(step).copied().unwrap_or(0.0)
    }

    /// The standard deviation of each number of the observation.
    pub fn deviations(&self) -> Vec<f64> {
        let len = self.origin.len();
        let count = (self.observations.len() / len) as f64;
        let deviation = |index: usize| {
            let values = || self.observations[index..].iter().step_by(len).map(|&value| f64::from(value));
            let mean = values().sum::<f64>() / count;
            (values().map(|value| (value - mean).powi(2)).sum::<f64>() / count).sqrt()
        };
        (0..len).map(deviation).collect()
    }

    /// Refuses logs that cannot be of an environment with these spaces.
    pub fn check_against(&self, spaces: &Spaces) -> Result<(), String> {
        let sizes = [
            ("an observation", self.observation_len(), &spaces.observation),
            ("an action", self.action_len, &spaces.action),
        ];
        if let Some((what, len, space)) = sizes.into_iter().find(|(_, len, space)| *len != space.flat_len()) {
            return Err(format!(
                "in the logs {what} has {len} numbers, but the environment's {space} has {}; give logs of this \
                 environment, and name their columns in its order",
                space.flat_len()
            ));
        }
        for (index, slot) in
            spaces.action.slots().into_iter().enumerate().filter(|own| own.1.as_action_choice().is_some())
        {
            let mut values = self.actions[index..].iter().step_by(self.action_len);
            if let Some(value) = values.find(|&&value| value.fract() != 0.0 || !slot.contains(value)) {
                return Err(format!(
                    "the logs have the action {value}, which is not one of the environment's {}; convert them to its own",
                    spaces.action
                ));
            }
        }
        Ok(())
    }
}
