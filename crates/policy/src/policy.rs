use std::path::Path;

use rlsmith_base::files::write_atomically;
use rlsmith_env::{Key, Space};

use crate::model::{Memory, Model, Workspace};
use crate::{PolicyError, file};

/// A trained policy, with all that it needs to act: normalisation, frame stacking, action repeat and scaling.
#[derive(Clone, Debug)]
pub struct Policy {
    model: Model,
    /// One for each agent.
    memories: Vec<Memory>,
    reward: Option<f64>,
    workspace: Workspace,
    action: Vec<f64>,
    /// Where the observation holds the mask, if the policy was trained on one.
    observed_mask: Option<(std::ops::Range<usize>, usize)>,
    has_warned: bool,
}

impl Policy {
    /// Reads a policy file, or the policy in a run's folder.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, PolicyError> {
        Self::from_bytes(&file::read(path.as_ref())?)
    }

    /// Reads the contents of a policy file, for example from `include_bytes!`.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, PolicyError> {
        file::decode(bytes).map(Self::from_model)
    }

    /// Writes a policy file, replacing any at `path` in one step.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<(), PolicyError> {
        let path = path.as_ref();
        write_atomically(path, &self.to_bytes()).map_err(|source| PolicyError::Io { path: path.into(), source })
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        file::encode(&self.model)
    }

    pub fn observation_space(&self) -> &Space {
        &self.model.spaces.observation
    }

    pub fn action_space(&self) -> &Space {
        &self.model.spaces.action
    }

    /// Whether [`act`](Self::act) draws its actions. The search picks that where it scores better than the likeliest.
    pub fn samples(&self) -> bool {
        self.model.samples
    }

    /// Seeds the draws of a policy that samples.
    pub fn seed(&mut self, seed: u64) {
        self.workspace = self.model.workspace(seed);
    }

    /// Forgets the episode so far. Call it at each episode's start.
    pub fn reset(&mut self) {
        self.memories.iter_mut().for_each(|memory| memory.started = false);
    }

    /// The names of its agents; empty if it has only one. An observation starts with the number of the one that acts.
    pub fn agents(&self) -> &[Key] {
        self.model.spaces.agents.as_ref().map_or(&[], |agents| &agents.names)
    }

    /// Whether it adapts to the rewards that it is told of by [`reward`](Self::reward), and so may score less without.
    pub fn uses_reward(&self) -> bool {
        self.model.sees_reward()
    }

    /// Tells it what the last step paid, for the next [`act`](Self::act). A policy that uses no reward ignores it.
    pub fn reward(&mut self, reward: f64) {
        self.reward = Some(reward);
    }

    /// The action for this step. Call it on every step; a policy that repeats actions holds them itself.
    ///
    /// A mask has one entry for each value of each discrete part of the action, true where it is legal. A
    /// policy that was trained with masks and is given none says so once, on standard error.
    pub fn act(&mut self, observation: &[f64], mask: Option<&[bool]>) -> Result<&[f64], PolicyError> {
        if mask.is_none() && self.needs_mask() && !std::mem::replace(&mut self.has_warned, true) {
            eprintln!("warning: this policy was trained with action masks, and without one may choose illegal actions");
        }
        self.act_with(observation, mask, self.model.samples)
    }

    /// [`act`](Self::act), drawing the action or taking the likeliest as `sample` says.
    #[doc(hidden)]
    pub fn act_with(
        &mut self,
        observation: &[f64],
        mask: Option<&[bool]>,
        sample: bool,
    ) -> Result<&[f64], PolicyError> {
        let observed = if mask.is_none() { self.mask_in(observation) } else { None };
        let mask = mask.or(observed.as_deref());
        self.model.check_input(observation, mask)?;
        let mask = mask.unwrap_or_default();
        let memory = &mut self.memories[self.model.agent(observation)];
        memory.reward = self.reward.take().filter(|reward| reward.is_finite()).unwrap_or(f64::NAN);
        self.model.act(observation, mask, sample, memory, &mut self.workspace, &mut self.action);
        Ok(&self.action)
    }

    /// Whether it was trained with a mask that its observations do not hold.
    #[doc(hidden)]
    pub fn needs_mask(&self) -> bool {
        self.model.spaces.masked && self.observed_mask.is_none()
    }

    #[doc(hidden)]
    pub fn mask_in(&self, observation: &[f64]) -> Option<Vec<bool>> {
        let (slots, step) = self.observed_mask.clone()?;
        Some(observation.get(slots)?.iter().step_by(step).map(|&value| value != 0.0).collect::<Vec<_>>())
            .filter(|mask| mask.contains(&true))
    }

    #[doc(hidden)]
    pub fn from_model(model: Model) -> Self {
        Self {
            memories: vec![model.memory(); model.spaces.agent_count()],
            reward: None,
            workspace: model.workspace(0),
            action: vec![0.0; model.actions.decision_len()],
            observed_mask: model.spaces.observed_mask().filter(|_| model.spaces.masked),
            has_warned: false,
            model,
        }
    }

    #[doc(hidden)]
    pub fn model(&self) -> &Model {
        &self.model
    }
}

impl Model {
    pub fn check_input(&self, observation: &[f64], mask: Option<&[bool]>) -> Result<(), PolicyError> {
        let refuse = |message| Err(PolicyError::Input(message));
        let (space, needed) = (&self.spaces.observation, self.encoder.observation_len());
        if observation.len() != needed {
            return refuse(format!("the observation has {} numbers, but {space} needs {needed}", observation.len()));
        }
        if let Some(index) = observation.iter().position(|value| !value.is_finite()) {
            return refuse(format!(
                "{} is {}; give a finite number",
                space.slot_name("observation", index),
                observation[index]
            ));
        }
        let agents = self.spaces.agent_count();
        if self.spaces.agents.is_some() && !(0.0..agents as f64).contains(&observation[0]) {
            return refuse(format!(
                "the observation starts with {}; give an agent's number, below {agents}",
                observation[0]
            ));
        }
        let Some(mask) = mask else { return Ok(()) };
        let needed = self.actions.score_len();
        if mask.len() != needed {
            return refuse(format!("the mask has {} entries, but {} needs {needed}", mask.len(), self.spaces.action));
        }
        match self.actions.choices.iter().find(|choice| choice.legal(mask).next().is_none()) {
            Some(choice) => refuse(format!(
                "the mask allows no value for {}; leave one legal",
                self.spaces.action.slot_name("action", choice.slot)
            )),
            None => Ok(()),
        }
    }
}
