//! A minimal gated recurrent unit (minGRU; Feng et al., 2024) over a dense layer.
//!
//! `state += z * (candidate - state)`, where neither the gate z nor the candidate depends on the state. So a batch of
//! consecutive steps takes two matrix products and a scan. The candidate is a tanh, and the gate `(1 + tanh) / 2`.

use crate::dense::{self, Live};
use crate::matrix::Rows;
use crate::{Activation, Init, Matrix, Rng};

/// The first unit's gate starts half open, and the last one's bias is this, which keeps things for a hundred steps.
const SLOWEST_GATE: f32 = -2.3;

/// Parameters: a dense layer from the inputs to `units`, and one from there to the gates and then the candidates.
#[derive(Clone, Copy, Debug)]
pub(super) struct Recurrence {
    pub inputs: usize,
    pub units: usize,
}

#[derive(Clone, Debug)]
pub(super) struct RecurrentPass {
    /// For each column, whether it is the step after the column before.
    pub follows: Vec<bool>,
    /// The state before each column's step. Only those that follow nothing need be given.
    pub before: Matrix,
    embedded: Matrix,
    on_embedded: Matrix,
    gates: Matrix,
    on_gates: Matrix,
    /// Every row of the inputs, the embedding and the gates.
    rows: [Rows; 3],
}

impl Recurrence {
    fn embedding_len(self) -> usize {
        (self.inputs + 1) * self.units
    }

    pub fn parameter_count(self) -> usize {
        self.embedding_len() + (self.units + 1) * 2 * self.units
    }

    pub fn initialise(self, parameters: &mut [f32], rng: &mut Rng) {
        let (embedding, gates) = parameters.split_at_mut(self.embedding_len());
        let init = Init::Orthogonal { output_gain: 1.0 };
        init.fill(embedding, self.inputs, self.units, false, rng);
        init.fill(gates, self.units, 2 * self.units, true, rng);
        for (unit, bias) in gates[2 * self.units * self.units..][..self.units].iter_mut().enumerate() {
            *bias = SLOWEST_GATE * unit as f32 / self.units as f32;
        }
    }

    pub fn pass(self, samples: usize) -> RecurrentPass {
        let [before, embedded, on_embedded] = [(); 3].map(|()| Matrix::zeros(self.units, samples));
        let [gates, on_gates] = [(); 2].map(|()| Matrix::zeros(2 * self.units, samples));
        let rows = [self.inputs, self.units, 2 * self.units].map(Rows::all);
        RecurrentPass { follows: vec![false; samples], before, embedded, on_embedded, gates, on_gates, rows }
    }

    /// `scratch` holds three numbers for each unit.
    pub fn step(self, parameters: &[f32], input: &[f32], scratch: &mut [f32], state: &mut [f32]) {
        let (embedding, gating) = parameters.split_at(self.embedding_len());
        let (embedded, gates) = scratch.split_at_mut(self.units);
        dense::forward_one(embedding, input, Activation::Tanh, embedded);
        dense::forward_one(gating, embedded, Activation::Tanh, gates);
        for ((state, gate), candidate) in state.iter_mut().zip(&*gates).zip(&gates[self.units..]) {
            *state += (0.5 + 0.5 * gate) * (candidate - *state);
        }
    }

    /// Writes the states to the last rows of `output`.
    pub fn forward(self, parameters: &[f32], input: &Matrix, pass: &mut RecurrentPass, output: &mut Matrix) {
        let (embedding, gating) = parameters.split_at(self.embedding_len());
        let [inputs, units, gates] = &pass.rows;
        dense::forward(embedding, input, Live { inputs, outputs: units }, Activation::Tanh, &mut pass.embedded);
        let live = Live { inputs: units, outputs: gates };
        dense::forward(gating, &pass.embedded, live, Activation::Tanh, &mut pass.gates);
        for unit in 0..self.units {
            let steps = pass.gates.row(unit).iter().zip(pass.gates.row(self.units + unit)).zip(&pass.follows);
            let states = pass.before.row_mut(unit).iter_mut().zip(output.row_mut(self.inputs + unit));
            let mut state = 0.0;
            for (((gate, candidate), &follows), (before, after)) in steps.zip(states) {
                *before = if follows { state } else { *before };
                let share = 0.5 + 0.5 * gate;
                state = *before * (1.0 - share) + share * candidate;
                *after = state;
            }
        }
    }

    /// The last rows of `on_output` are the states'. `on_input` gets the gradient of the last inputs, if it has rows.
    pub fn backward(
        self,
        parameters: &[f32],
        input: &Matrix,
        pass: &mut RecurrentPass,
        on_output: &Matrix,
        on_input: &mut Matrix,
        result: &mut [f32],
    ) {
        let (embedding, gating) = parameters.split_at(self.embedding_len());
        let (on_embedding, on_gating) = result.split_at_mut(self.embedding_len());
        let [inputs, units, gates] = &pass.rows;
        let live = Live { inputs: units, outputs: gates };
        for unit in 0..self.units {
            let (gates, candidates) = (pass.gates.row(unit), pass.gates.row(self.units + unit));
            // The gates' row first holds each state's whole gradient, with what later steps carry back to it.
            let direct = on_output.row(on_output.rows() - self.units + unit);
            let mut carried = 0.0;
            for (((total, direct), gate), &follows) in
                pass.on_gates.row_mut(unit).iter_mut().zip(direct).zip(gates).zip(&pass.follows).rev()
            {
                *total = direct + carried;
                carried = *total * (0.5 - 0.5 * gate) * f32::from(follows);
            }
            let (on_gates, on_candidates) = pass.on_gates.two_rows_mut(unit, self.units + unit);
            let steps = gates.iter().zip(candidates).zip(pass.before.row(unit));
            for ((on_gate, on_candidate), ((gate, candidate), before)) in
                on_gates.iter_mut().zip(on_candidates).zip(steps)
            {
                *on_candidate = *on_gate * (0.5 + 0.5 * gate) * (1.0 - candidate * candidate);
                *on_gate *= (candidate - before) * 0.5 * (1.0 - gate * gate);
            }
        }
        dense::backward_parameters(&pass.on_gates, &pass.embedded, live, on_gating);
        dense::backward_input(gating, &pass.on_gates, &pass.embedded, live, Activation::Tanh, &mut pass.on_embedded);
        let live = Live { inputs, outputs: units };
        dense::backward_parameters(&pass.on_embedded, input, live, on_embedding);
        if on_input.rows() > 0 {
            dense::backward_input(embedding, &pass.on_embedded, input, live, Activation::Identity, on_input);
        }
    }
}
