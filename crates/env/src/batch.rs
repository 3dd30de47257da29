//! Several instances of an environment, stepped together.

use serde::{Deserialize, Serialize};

use crate::{EnvError, Environment, InfoTally, Key, Names, Slot, Space};

/// All that a learner needs to know of an environment before it starts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Spaces {
    pub observation: Space,
    pub action: Space,
    /// Whether the environment says which actions are legal.
    pub masked: bool,
}

impl Spaces {
    pub fn validate(&self) -> Result<(), EnvError> {
        self.observation.validate("observation").and_then(|()| self.action.validate("action")).map_err(EnvError::new)
    }

    /// Says how `other` differs, if a policy for these spaces could not act in it. Bounds on observations do not
    /// matter, since they are never used.
    pub fn mismatch(&self, other: &Self) -> Option<String> {
        let layout = |space: &Space| {
            let unbounded = |slot| if let Slot::Number { .. } = slot { None } else { Some(slot) };
            space.slots().into_iter().map(unbounded).collect::<Vec<_>>()
        };
        let alike = |(own, other): (Slot, Slot)| match (own, other) {
            (Slot::Number { low, high, .. }, Slot::Number { low: other_low, high: other_high, .. }) => {
                [low as f32, high as f32] == [other_low as f32, other_high as f32]
            }
            _ => own == other,
        };
        let (actions, other_actions) = (self.action.slots(), other.action.slots());
        if layout(&self.observation) != layout(&other.observation) {
            Some(format!("its observations are {}, not {}", other.observation, self.observation))
        } else if actions.len() != other_actions.len() || !actions.into_iter().zip(other_actions).all(alike) {
            Some(format!("its actions are {}, not {}", other.action, self.action))
        } else {
            None
        }
    }

    /// Where the flat observation has an entry that is named as a mask and is as long as one.
    pub fn observed_mask(&self) -> Option<std::ops::Range<usize>> {
        let Space::Dict { entries } = &self.observation else { return None };
        let len = self.action.choice_counts().iter().sum::<u64>() as usize;
        let mut start = 0;
        for (key, space) in entries {
            let is_named = matches!(key, Key::Text(name) if ["action_mask", "action_masks"].contains(&name.as_str()));
            if is_named && len > 0 && space.flat_len() == len {
                return Some(start..start + len);
            }
            start += space.flat_len();
        }
        None
    }

    /// The length of an action mask, or 0 if the environment gives none.
    pub fn mask_len(&self) -> usize {
        if self.masked { self.action.choice_counts().iter().sum::<u64>() as usize } else { 0 }
    }
}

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
    /// The instances whose step or reset has just failed, and why. That costs them their episode and no more.
    #[serde(skip)]
    pub faults: Vec<(usize, EnvError)>,
    observation_len: usize,
    mask_len: usize,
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
            faults: Vec::new(),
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
                frame.infos.len(),
                per_instance,
                frame.observation_len,
                frame.mask_len,
            )
        };
        sizes(self) == sizes(other)
    }
}

/// Instances that step together. None restarts by itself, so an episode's last step leaves its final observation.
pub trait BatchEnv {
    fn spaces(&self) -> &Spaces;

    fn instances(&self) -> usize;

    /// Starts an episode in every instance.
    fn reset_all(&mut self, seeds: &[u64], frame: &mut Frame) -> Result<(), EnvError>;

    /// Starts an episode in one instance. `false` means that its first observation comes with the next step,
    /// whose action it ignores.
    fn reset(&mut self, instance: usize, seed: u64, frame: &mut Frame) -> Result<bool, EnvError>;

    fn step(&mut self, actions: &[f64], frame: &mut Frame) -> Result<(), EnvError>;

    fn snapshot(&self) -> Option<Vec<Vec<f64>>> {
        None
    }

    fn restore(&mut self, _snapshots: &[Vec<f64>]) -> bool {
        false
    }

    /// What reward formulas may call its numbers.
    fn names(&self) -> Names {
        Names::default()
    }

    /// The levels that it can play, each with the share of the episodes that it gets unless one is chosen.
    fn level_shares(&self) -> Vec<f64> {
        Vec::new()
    }

    /// How many different episodes it has, if that many consecutive seeds play each once, as with recorded data.
    fn distinct_episodes(&self) -> Option<usize> {
        None
    }

    /// From now on it keeps tallies of every numeric entry of info.
    fn tally_info(&mut self) {}

    /// Those of the instance's episode so far.
    fn info_tallies(&self, _instance: usize) -> Vec<InfoTally> {
        Vec::new()
    }

    /// Picks the level of an instance's next episode.
    fn choose_level(&mut self, _instance: usize, _level: usize) {}

    /// Gives an instance's next episode these arguments for the constructor and options for the reset, both as JSON.
    fn vary(&mut self, _instance: usize, _args: &str, _options: &str) -> Result<(), EnvError> {
        Err(EnvError::new("this environment takes no variations; leave them out of the task file"))
    }
}

/// A batch of native environments.
pub struct Batch<E> {
    instances: Vec<E>,
    spaces: Spaces,
    action_len: usize,
}

impl<E: Environment> Batch<E> {
    pub fn new(count: usize, make: impl Fn() -> E) -> Result<Self, EnvError> {
        let instances: Vec<E> = (0..count.max(1)).map(|_| make()).collect();
        let first = &instances[0];
        let masked = first.action_mask().is_some();
        let spaces = Spaces { observation: first.observation_space(), action: first.action_space(), masked };
        spaces.validate()?;
        Ok(Self { action_len: spaces.action.flat_len(), instances, spaces })
    }

    fn copy_mask(&self, instance: usize, frame: &mut Frame) -> Result<(), EnvError> {
        let (mask, target) = (self.instances[instance].action_mask().unwrap_or_default(), frame.mask_mut(instance));
        if mask.len() != target.len() {
            let (got, needed) = (mask.len(), target.len());
            return Err(EnvError::new(format!(
                "the action mask has {got} entries where {needed} were expected; always give one for each choice"
            )));
        }
        target.copy_from_slice(mask);
        Ok(())
    }
}

impl<E: Environment> BatchEnv for Batch<E> {
    fn spaces(&self) -> &Spaces {
        &self.spaces
    }

    fn instances(&self) -> usize {
        self.instances.len()
    }

    fn reset_all(&mut self, seeds: &[u64], frame: &mut Frame) -> Result<(), EnvError> {
        seeds.iter().enumerate().try_for_each(|(instance, &seed)| self.reset(instance, seed, frame).map(drop))
    }

    fn reset(&mut self, instance: usize, seed: u64, frame: &mut Frame) -> Result<bool, EnvError> {
        if let Err(fault) = self.instances[instance].reset(seed, frame.observation_mut(instance)) {
            frame.faults.push((instance, fault));
            return Ok(true);
        }
        self.copy_mask(instance, frame).map(|()| true)
    }

    fn step(&mut self, actions: &[f64], frame: &mut Frame) -> Result<(), EnvError> {
        for (instance, action) in actions.chunks_exact(self.action_len).enumerate() {
            let step = match self.instances[instance].step(action, frame.observation_mut(instance)) {
                Ok(step) => step,
                Err(fault) => {
                    frame.faults.push((instance, fault));
                    continue;
                }
            };
            frame.rewards[instance] = step.reward;
            frame.terminated[instance] = step.terminated;
            frame.truncated[instance] = step.truncated;
            if self.spaces.masked {
                self.copy_mask(instance, frame)?;
            }
        }
        Ok(())
    }

    fn snapshot(&self) -> Option<Vec<Vec<f64>>> {
        self.instances.iter().map(E::snapshot).collect()
    }

    fn restore(&mut self, snapshots: &[Vec<f64>]) -> bool {
        snapshots.len() == self.instances.len()
            && self.instances.iter_mut().zip(snapshots).all(|(instance, snapshot)| instance.restore(snapshot))
    }
}
