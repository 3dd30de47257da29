//! The network that predicts a step, whether from logs or from a replay buffer.

use rlsmith_nn::{Activation, Matrix, Shape};
use rlsmith_policy::internal::ActionMap;

/// From features and a decision to the features' change, the reward, and the logit of termination.
pub(crate) fn shape(features: usize, decision_inputs: usize) -> Shape {
    let hidden = vec![if features > 8 { 128 } else { 64 }; 2];
    Shape {
        inputs: features + decision_inputs,
        hidden,
        outputs: features + 2,
        activation: Activation::Elu,
        layer_norm: false,
    }
}

/// A choice goes in as one of as many inputs.
pub(crate) fn set_inputs(actions: &ActionMap, features: &Matrix, decisions: &Matrix, inputs: &mut Matrix) {
    inputs.fill(0.0);
    inputs.copy_rows(0, features);
    let reals = actions.reals.len();
    for row in 0..reals {
        inputs.row_mut(features.rows() + row).copy_from_slice(decisions.row(row));
    }
    for (choice, row) in actions.choices.iter().zip(reals..) {
        for (column, &index) in decisions.row(row).iter().enumerate() {
            inputs[(features.rows() + reals + choice.entries.start + index as usize, column)] = 1.0;
        }
    }
}

pub(crate) fn sigmoid(logit: f32) -> f32 {
    1.0 / (1.0 + (-logit).exp())
}
