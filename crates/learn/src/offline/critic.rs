//! Two action-value networks and their targets, for any actions.
//!
//! A network takes the observation and the continuous parts of a decision. It has an output for each value of each
//! discrete part, and a decision is worth the mean of those that it picks.

use rlsmith_nn::{Backward, Init, Matrix, Network, Rng, Shape, slice};
use rlsmith_policy::internal::ActionMap;

use super::data::Batch;
use crate::error::LearnError;
use crate::imitation::softmax;
use crate::trainable::{ADAM_EPSILON, Trainable};

pub(super) struct Critic {
    online: [Trainable; 2],
    targets: [Network; 2],
    actions: ActionMap,
    inputs: Matrix,
    on_reals: Matrix,
}

/// The outputs that a column's decision picks.
fn picked<'a>(actions: &'a ActionMap, decisions: &'a Matrix, column: usize) -> impl Iterator<Item = usize> + 'a {
    let choices = actions.choices.iter().zip(actions.reals.len()..);
    let picks = choices.map(move |(choice, row)| choice.entries.start + decisions[(row, column)] as usize);
    picks.chain(actions.choices.is_empty().then_some(0))
}

fn share(actions: &ActionMap) -> f32 {
    1.0 / actions.choices.len().max(1) as f32
}

fn value(actions: &ActionMap, outputs: &Matrix, decisions: &Matrix, column: usize) -> f32 {
    share(actions) * picked(actions, decisions, column).map(|row| outputs[(row, column)]).sum::<f32>()
}

impl Critic {
    /// `shape` is that of a network from observations.
    pub fn new(shape: Shape, actions: &ActionMap, size: usize, rng: &mut Rng) -> Self {
        let shape = Shape { inputs: shape.inputs + actions.reals.len(), outputs: actions.score_len().max(1), ..shape };
        let online = [(); 2].map(|()| Trainable::new(shape.clone(), Init::Uniform, size, ADAM_EPSILON, rng));
        Self {
            targets: online.each_ref().map(|critic| critic.network.clone()),
            online,
            inputs: Matrix::zeros(shape.inputs, size),
            on_reals: Matrix::zeros(actions.reals.len(), size),
            actions: actions.clone(),
        }
    }

    fn set_inputs(&mut self, observations: &Matrix, decisions: &Matrix) {
        self.inputs.copy_rows(0, observations);
        for row in 0..self.actions.reals.len() {
            self.inputs.row_mut(observations.rows() + row).copy_from_slice(decisions.row(row));
        }
    }

    /// The lower of the two targets' values.
    pub fn target_values(&mut self, observations: &Matrix, decisions: &Matrix, values: &mut [f32]) {
        self.set_inputs(observations, decisions);
        values.fill(f32::MAX);
        for target in &self.targets {
            let outputs = target.forward(&self.inputs, &mut self.online[0].pass);
            for (column, lowest) in values.iter_mut().enumerate() {
                *lowest = lowest.min(value(&self.actions, outputs, decisions, column));
            }
        }
    }

    /// One step towards the batch's rewards and `next_values`. Values are kept as a mean reward for each step, which
    /// is about as large whatever the discount.
    pub fn fit(
        &mut self,
        batch: &Batch,
        next_values: &[f32],
        gamma: f32,
        rate: f32,
        tau: f32,
    ) -> Result<(), LearnError> {
        self.set_inputs(&batch.inputs, &batch.decisions);
        let weight = share(&self.actions) / next_values.len() as f32;
        for (critic, target) in self.online.iter_mut().zip(&mut self.targets) {
            critic.forward(&self.inputs);
            let (outputs, gradient) = critic.pass.output_and_gradient();
            gradient.fill(0.0);
            let mut total = 0.0;
            for (column, next) in next_values.iter().enumerate() {
                let wanted = reward_weight(gamma) * batch.rewards[column] + gamma * batch.continues[column] * next;
                let error = value(&self.actions, outputs, &batch.decisions, column) - wanted;
                total += error;
                for row in picked(&self.actions, &batch.decisions, column) {
                    gradient[(row, column)] = weight * error;
                }
            }
            if !total.is_finite() {
                return Err(LearnError::Diverged("value estimates"));
            }
            critic.backward(&self.inputs, None);
            critic.step(rate, 1.0);
            slice::blend(target.parameters_mut(), critic.network.parameters(), tau);
        }
        Ok(())
    }

    /// The gradient of the first network's value of each column, with respect to the continuous parts of `decisions`
    /// and then the logits among an actor's `outputs`. Choices are drawn by those logits.
    pub fn policy_gradient(
        &mut self,
        observations: &Matrix,
        decisions: &Matrix,
        outputs: &Matrix,
        result: &mut Matrix,
    ) {
        self.set_inputs(observations, decisions);
        let critic = &mut self.online[0];
        critic.forward(&self.inputs);
        let (values, on_values) = critic.pass.output_and_gradient();
        let reals = self.actions.reals.len();
        let share = share(&self.actions);
        on_values.fill(1.0);
        for choice in &self.actions.choices {
            for column in 0..values.columns() {
                let logits = reals + choice.entries.start..reals + choice.entries.end;
                let chances = || choice.entries.clone().zip(softmax(outputs, logits.clone(), column));
                let expected: f32 = chances().map(|(entry, chance)| chance * values[(entry, column)]).sum();
                for (entry, chance) in chances() {
                    on_values[(entry, column)] = share * chance;
                    result[(reals + entry, column)] = share * chance * (values[(entry, column)] - expected);
                }
            }
        }
        if reals > 0 {
            let wanted = Backward { trailing_inputs: Some(&mut self.on_reals), ..Backward::default() };
            critic.network.backward(&self.inputs, &mut critic.pass, wanted);
            result.copy_rows(0, &self.on_reals);
        }
    }
}

/// What a reward counts for in a value.
pub(super) fn reward_weight(gamma: f32) -> f32 {
    (4.0 * (1.0 - gamma)).min(1.0)
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;
    use rlsmith_env::Space;
    use rlsmith_nn::{Activation, Scratch};

    use super::*;

    #[test]
    fn the_policy_gradient_is_that_of_the_expected_value() {
        let actions = ActionMap::new(&Space::tuple([Space::continuous(&[-1.0], &[1.0]), Space::discrete(2)]), true);
        let shape = Shape { inputs: 1, hidden: vec![8], outputs: 1, activation: Activation::Tanh, layer_norm: false };
        let mut critic = Critic::new(shape, &actions, 1, &mut Rng::seed_from_u64(3));
        let at = [0.3, 0.8, -0.4];
        let [mut observations, mut outputs, mut result] = [1, 3, 3].map(|rows| Matrix::zeros(rows, 1));
        observations[(0, 0)] = 0.7;
        outputs.set_column(0, 0, &at);
        critic.policy_gradient(&observations, &outputs, &outputs, &mut result);
        let network = &critic.online[0].network;
        let expected_value = |[real, first, second]: [f32; 3]| {
            let values = network.forward_one(&[0.7, real], &mut Scratch::new(network.shape())).to_vec();
            (first.exp() * values[0] + second.exp() * values[1]) / (first.exp() + second.exp())
        };
        for index in 0..3 {
            let [above, below] = [0.01, -0.01].map(|step| {
                let mut moved = at;
                moved[index] += step;
                expected_value(moved)
            });
            let slope = (above - below) / 0.02;
            assert!(slope.abs() > 1e-3 && (result[(index, 0)] - slope).abs() < 1e-4, "{index}: {slope}");
        }
    }
}
