//! A policy on flat arrays. `rlsmith.Policy` puts the environment's own types around it.

use std::path::PathBuf;

use numpy::{PyReadonlyArray1, PyReadwriteArray1};
use pyo3::prelude::*;
use rlsmith::internal::policy::Workspace;

use crate::convert::{bad_input, raise};

#[pyclass]
pub struct Policy {
    inner: rlsmith::Policy,
    /// For batches, whose episodes' states the caller keeps.
    workspace: Workspace,
}

impl From<rlsmith::Policy> for Policy {
    fn from(inner: rlsmith::Policy) -> Self {
        Self { workspace: inner.model().workspace(0), inner }
    }
}

#[pymethods]
impl Policy {
    #[new]
    fn from_bytes(file: &[u8]) -> PyResult<Self> {
        rlsmith::Policy::from_bytes(file).map(Self::from).map_err(raise)
    }

    #[staticmethod]
    fn load(path: PathBuf) -> PyResult<Self> {
        rlsmith::Policy::load(path).map(Self::from).map_err(raise)
    }

    fn save(&self, path: PathBuf) -> PyResult<()> {
        self.inner.save(path).map_err(raise)
    }

    fn to_bytes(&self) -> Vec<u8> {
        self.inner.to_bytes()
    }

    fn spaces(&self) -> PyResult<String> {
        crate::convert::to_json(&self.inner.model().spaces)
    }

    fn samples(&self) -> bool {
        self.inner.samples()
    }

    fn needs_mask(&self) -> bool {
        self.inner.needs_mask()
    }

    fn uses_reward(&self) -> bool {
        self.inner.uses_reward()
    }

    fn reward(&mut self, reward: f64) {
        self.inner.reward(reward);
    }

    fn state_len(&self) -> usize {
        self.inner.model().state_len()
    }

    fn seed(&mut self, seed: u64) {
        self.inner.seed(seed);
        self.workspace = self.inner.model().workspace(seed);
    }

    fn reset(&mut self) {
        self.inner.reset();
    }

    fn act(
        &mut self,
        observation: PyReadonlyArray1<f64>,
        mask: Option<PyReadonlyArray1<bool>>,
        sample: bool,
        mut action: PyReadwriteArray1<f64>,
    ) -> PyResult<()> {
        let mask = mask.as_ref().map(PyReadonlyArray1::as_slice).transpose()?;
        action
            .as_slice_mut()?
            .copy_from_slice(self.inner.act_with(observation.as_slice()?, mask, sample).map_err(raise)?);
        Ok(())
    }

    /// Each array holds one row for each episode, and `states` is updated in place.
    fn act_batch(
        &mut self,
        observations: PyReadonlyArray1<f64>,
        masks: Option<PyReadonlyArray1<bool>>,
        rewards: Vec<f64>,
        sample: bool,
        mut states: PyReadwriteArray1<f64>,
        mut actions: PyReadwriteArray1<f64>,
    ) -> PyResult<()> {
        let model = self.inner.model();
        let masks = masks.as_ref().map(PyReadonlyArray1::as_slice).transpose()?;
        let mut memory = model.memory();
        let state_len = model.state_len();
        let mask_len = model.actions.score_len();
        let observations = observations.as_slice()?.chunks(model.encoder.observation_len());
        let states = states.as_slice_mut()?;
        for (row, (observation, action)) in
            observations.zip(actions.as_slice_mut()?.chunks_mut(model.actions.decision_len())).enumerate()
        {
            let observed = self.inner.mask_in(observation);
            let mask = masks.map(|masks| &masks[row * mask_len..][..mask_len]).or(observed.as_deref());
            let state = &mut states[row * state_len..][..state_len];
            model.check_input(observation, mask).map_err(raise)?;
            if !model.read_state(state, &mut memory) {
                return Err(bad_input(
                    "the state is not one that this policy returned; pass back the last one, or None",
                ));
            }
            memory.reward = rewards.get(row).copied().filter(|reward| reward.is_finite()).unwrap_or(f64::NAN);
            model.act(observation, mask.unwrap_or_default(), sample, &mut memory, &mut self.workspace, action);
            memory.write_state(state);
        }
        Ok(())
    }
}
