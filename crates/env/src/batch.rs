//! Several instances of an environment, stepped together.

use crate::formula::Limit;
use crate::{EnvError, Environment, Frame, InfoTally, Names, Spaces};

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

    /// Those that its frames have readings of.
    fn limits(&self) -> &[Limit] {
        &[]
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

    /// With several agents, its turns hold the global state from the next episodes on. That may cost time.
    fn show_state(&mut self) {}

    /// What it would pay for each row of achieved goals, beside that row of desired ones. `None` if it cannot say.
    fn goal_rewards(&mut self, _achieved: &[f64], _desired: &[f64]) -> Result<Option<Vec<f64>>, EnvError> {
        Ok(None)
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
        let spaces = Spaces { masked, ..Spaces::new(first.observation_space(), first.action_space()) };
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
