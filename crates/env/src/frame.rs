//! What a batch gives back.

use serde::{Deserialize, Serialize};

use crate::{EnvError, Spaces, Turn};

/// The latest output of each instance in a batch, one after another.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Frame {
    pub observations: Vec<f64>,
    pub masks: Vec<bool>,
    pub rewards: Vec<f64>,
    pub terminated: Vec<bool>,
    pub truncated: Vec<bool>,
    /// The score that the step reported beside its reward, if any.
    pub metrics: Vec<Option<f64>>,
    /// The entries of info that the task names; NaN for one that was left out.
    #[serde(default)]
    pub infos: Vec<f64>,
    /// With several agents, for each instance the numbers of its [`Turn`].
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub turns: Vec<f64>,
    /// The instances whose step or reset has just failed, and why. That costs them their episode and no more.
    #[serde(skip)]
    pub faults: Vec<(usize, EnvError)>,
    /// For each instance, one for each of the batch's limits. Empty until the first step.
    #[serde(skip)]
    pub readings: Vec<Reading>,
    observation_len: usize,
    mask_len: usize,
}

/// Where an episode stands with a limit.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reading {
    /// Of the episode so far.
    pub figure: f64,
    /// Of its latest step.
    pub cost: f64,
}

impl Frame {
    pub fn new(spaces: &Spaces, instances: usize) -> Self {
        let (observation_len, mask_len) = (spaces.observation.flat_len(), spaces.mask_len());
        Self {
            observations: vec![0.0; instances * observation_len],
            masks: vec![true; instances * mask_len],
            rewards: vec![0.0; instances],
            terminated: vec![false; instances],
            truncated: vec![false; instances],
            metrics: vec![None; instances],
            infos: Vec::new(),
            turns: vec![0.0; instances * spaces.agents.as_ref().map_or(0, |own| Turn::HEAD_LEN + own.state_len)],
            faults: Vec::new(),
            readings: Vec::new(),
            observation_len,
            mask_len,
        }
    }

    pub fn with_infos(self, len: usize) -> Self {
        Self { infos: vec![f64::NAN; len * self.rewards.len()], ..self }
    }

    #[inline]
    pub fn info(&self, instance: usize) -> &[f64] {
        let len = self.infos.len() / self.rewards.len();
        &self.infos[instance * len..][..len]
    }

    /// Where an instance's numbers lie in `turns`.
    #[inline]
    pub fn turn_slots(&self, instance: usize) -> std::ops::Range<usize> {
        let len = self.turns.len() / self.rewards.len();
        instance * len..(instance + 1) * len
    }

    /// `None` if there is only one agent.
    #[inline]
    pub fn turn(&self, instance: usize) -> Option<Turn<'_>> {
        if self.turns.is_empty() {
            return None;
        }
        let [reward, terminated, truncated, state @ ..] = &self.turns[self.turn_slots(instance)] else { return None };
        let agent = self.observation(instance)[0] as usize;
        Some(Turn { agent, reward: *reward, terminated: *terminated != 0.0, truncated: *truncated != 0.0, state })
    }

    #[inline]
    pub fn readings(&self, instance: usize) -> &[Reading] {
        let len = self.readings.len() / self.rewards.len();
        &self.readings[instance * len..][..len]
    }

    #[inline]
    pub fn observation(&self, instance: usize) -> &[f64] {
        &self.observations[instance * self.observation_len..][..self.observation_len]
    }

    #[inline]
    pub fn observation_mut(&mut self, instance: usize) -> &mut [f64] {
        &mut self.observations[instance * self.observation_len..][..self.observation_len]
    }

    /// Empty if the environment has no mask.
    #[inline]
    pub fn mask(&self, instance: usize) -> &[bool] {
        &self.masks[instance * self.mask_len..][..self.mask_len]
    }

    #[inline]
    pub fn mask_mut(&mut self, instance: usize) -> &mut [bool] {
        &mut self.masks[instance * self.mask_len..][..self.mask_len]
    }

    pub(crate) fn same_shape(&self, other: &Self) -> bool {
        let sizes = |frame: &Self| {
            let per_instance =
                [frame.rewards.len(), frame.terminated.len(), frame.truncated.len(), frame.metrics.len()];
            (
                frame.observations.len(),
                frame.masks.len(),
                frame.infos.len() + frame.turns.len(),
                per_instance,
                frame.observation_len,
                frame.mask_len,
            )
        };
        sizes(self) == sizes(other)
    }
}
