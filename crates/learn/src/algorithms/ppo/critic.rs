//! PPO's critic. A central one reads the global state before the actor's features (MAPPO; Yu et al., 2022).

use rlsmith_nn::{Matrix, Scratch};

use crate::algorithms::rollout::Rollout;
use crate::context::Context;
use crate::trainable::Trainable;

pub(super) struct Critic {
    pub network: Trainable,
    state_len: usize,
    /// For a central critic, its own inputs.
    inputs: Option<Matrix>,
    one_input: Vec<f32>,
    scratch: Scratch,
}

impl Critic {
    pub fn new(network: Trainable, state_len: usize) -> Self {
        let shape = network.network.shape();
        let inputs = (state_len > 0).then(|| Matrix::zeros(shape.inputs, network.pass.output().columns()));
        Self { state_len, inputs, one_input: vec![0.0; shape.inputs], scratch: Scratch::new(shape), network }
    }

    /// The values of the picks, whose `features` the actor reads.
    pub fn forward(&mut self, rollout: &Rollout, picks: &[usize], features: &Matrix) -> &[f32] {
        if let Some(inputs) = &mut self.inputs {
            rollout.gather_global_states(picks, self.state_len, inputs);
            inputs.copy_rows(self.state_len, features);
        }
        self.network.forward(self.inputs.as_ref().unwrap_or(features)).row(0)
    }

    pub fn backward(&mut self, features: &Matrix, context: &mut Context) {
        self.network.backward_into(self.inputs.as_ref().unwrap_or(features), 0, &mut context.perception);
    }

    /// Of the stack of an instance's latest decision if `is_decided`, or else of the one after.
    pub fn value_of(&mut self, instance: usize, stack: &[f64], is_decided: bool, context: &mut Context) -> f32 {
        let (state, features) = self.one_input.split_at_mut(self.state_len);
        state.copy_from_slice(context.global_state(instance));
        context.glance(instance, stack, is_decided, features);
        self.network.network.forward_one(&self.one_input, &mut self.scratch)[0]
    }

    pub fn value(&mut self, features: &[f32]) -> f32 {
        self.one_input[self.state_len..].copy_from_slice(features);
        self.network.network.forward_one(&self.one_input, &mut self.scratch)[0]
    }
}
