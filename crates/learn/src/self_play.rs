//! Opponents from a learner's own past, so that it does not forget how to beat what it has moved on from.

use std::sync::Arc;

use rand::RngExt;
use rlsmith_env::Frame;
use rlsmith_nn::Rng;
use rlsmith_policy::Policy;
use rlsmith_policy::internal::{Memory, Model, Workspace};

use crate::archive::Archive;
use crate::error::LearnError;

const MOST_SNAPSHOTS: usize = 16;
const FIRST_GAP: u64 = 1000;

/// Snapshots that are spread evenly over the training so far.
pub(crate) struct Pool {
    snapshots: Vec<Arc<Model>>,
    /// In steps.
    gap: u64,
}

/// Plays the other sides of one game.
pub(crate) struct Opponent {
    model: Arc<Model>,
    memories: Vec<Memory>,
    workspace: Workspace,
    /// The chance of a random move. It leads to the positions that a weak or a cunning player would, and in which good
    /// play must follow.
    noise: f32,
}

impl Pool {
    pub fn new() -> Self {
        Self { snapshots: Vec::new(), gap: FIRST_GAP }
    }

    pub fn is_due(&self, steps: u64) -> bool {
        steps >= self.snapshots.len() as u64 * self.gap
    }

    pub fn add(&mut self, model: Model) {
        self.snapshots.push(model.into());
        if self.snapshots.len() > MOST_SNAPSHOTS {
            self.snapshots = self.snapshots.iter().step_by(2).cloned().collect();
            self.gap *= 2;
        }
    }

    pub fn draw(&self, rng: &mut Rng) -> Option<Opponent> {
        let model = self.snapshots.get(rng.random_range(0..self.snapshots.len().max(1)))?.clone();
        let memories = vec![model.memory(); model.spaces.agent_count()];
        Some(Opponent { memories, workspace: model.workspace(rng.random()), noise: rng.random(), model })
    }

    pub fn persist(&mut self, archive: &mut Archive) -> Result<(), LearnError> {
        let mut files: Vec<_> =
            self.snapshots.iter().map(|own| Policy::from_model((**own).clone()).to_bytes()).collect();
        let mut sizes = (files.len(), self.gap);
        archive.value("pool", &mut sizes)?;
        files.resize(sizes.0, Vec::new());
        self.gap = sizes.1;
        self.snapshots.clear();
        for (number, file) in files.iter_mut().enumerate() {
            archive.list(&format!("pool.snapshot{number}"), file)?;
            let policy = Policy::from_bytes(file).map_err(|error| LearnError::Input(error.to_string()))?;
            self.snapshots.push(policy.model().clone().into());
        }
        Ok(())
    }
}

impl Opponent {
    pub fn act(&mut self, frame: &Frame, instance: usize, reward: f64, action: &mut [f64]) {
        let (observation, mask) = (frame.observation(instance), frame.mask(instance));
        let memory = &mut self.memories[self.model.agent(observation)];
        memory.reward = reward;
        self.model.act(observation, mask, true, memory, &mut self.workspace, action);
        if self.workspace.rng.random::<f32>() < self.noise {
            self.model.actions.random_decision(mask, &mut self.workspace.rng, &mut memory.decision);
            self.model.actions.decode(&memory.decision, action);
        }
    }
}
