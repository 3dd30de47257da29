//! Two action-value networks and their targets. Taking the lower of two estimates offsets the optimism that an
//! actor would otherwise exploit (Fujimoto et al., 2018).

use rlsmith_nn::{Backward, Init, Matrix, Network, Pass, Scratch, slice};

use super::Sample;
use crate::archive::Archive;
use crate::context::Context;
use crate::error::LearnError;
use crate::trainable::{ADAM_EPSILON, Trainable};

#[derive(Clone)]
pub(crate) struct Critics {
    online: [Trainable; 2],
    targets: [Network; 2],
    /// Observations above actions.
    inputs: Matrix,
    action_gradients: [Matrix; 2],
    one_input: Vec<f32>,
    scratch: Scratch,
}

impl Critics {
    pub fn new(context: &mut Context) -> Self {
        let reals = context.actions.reals.len();
        let size = context.settings.batch_size;
        let shape = context.settings.critic_shape(context.input_len() + reals);
        let online =
            [(); 2].map(|()| Trainable::new(shape.clone(), Init::Uniform, size, ADAM_EPSILON, &mut context.rng));
        Self {
            targets: online.each_ref().map(|critic| critic.network.clone()),
            online,
            one_input: vec![0.0; shape.inputs],
            scratch: Scratch::new(&shape),
            inputs: Matrix::zeros(shape.inputs, size),
            action_gradients: [(); 2].map(|()| Matrix::zeros(reals, size)),
        }
    }

    pub fn inherit(&mut self, parent: &Self) {
        for (own, parent) in self.online.iter_mut().zip(&parent.online) {
            own.network.inherit(&parent.network);
        }
        self.targets = self.online.each_ref().map(|critic| critic.network.clone());
    }

    fn set_inputs(&mut self, observations: &Matrix, actions: &Matrix) {
        self.inputs.copy_rows(0, observations);
        self.inputs.copy_rows(observations.rows(), actions);
    }

    /// The lower of the two targets' values.
    pub fn target_values(&mut self, observations: &Matrix, actions: &Matrix, values: &mut [f32]) {
        self.set_inputs(observations, actions);
        // Both use one pass, which then stays in the cache.
        let pass = &mut self.online[0].pass;
        values.copy_from_slice(self.targets[0].forward(&self.inputs, pass).row(0));
        let others = self.targets[1].forward(&self.inputs, pass).row(0);
        for (value, &other) in values.iter_mut().zip(others) {
            *value = if other < *value { other } else { *value };
        }
    }

    /// One step of each critic on half the mean squared error from `rewards + discounts * next_values`.
    pub fn fit(&mut self, sample: &Sample, next_values: &[f32], learning_rate: f32) -> Result<(), LearnError> {
        self.set_inputs(&sample.inputs, &sample.decisions);
        let share = 1.0 / next_values.len() as f32;
        for critic in &mut self.online {
            critic.forward(&self.inputs);
            let (values, gradient) = critic.pass.output_and_gradient();
            let targets = sample.rewards.iter().zip(&sample.discounts).zip(next_values);
            for ((to, value), ((reward, discount), next)) in
                gradient.row_mut(0).iter_mut().zip(values.row(0)).zip(targets)
            {
                *to = (value - reward - discount * next) * share;
            }
            if !slice::squared_norm(gradient.row(0)).is_finite() {
                return Err(LearnError::Diverged("value estimates"));
            }
            critic.backward(&self.inputs, None);
            critic.step(learning_rate, 1.0);
        }
        Ok(())
    }

    /// The gradient of minus the mean value with respect to the actions: of the lower critic's value if `both`, and
    /// otherwise of the first's.
    pub fn action_gradient(&mut self, observations: &Matrix, actions: &Matrix, both: bool) -> &mut Matrix {
        self.set_inputs(observations, actions);
        let on_value = -1.0 / actions.columns() as f32;
        let [first, second] = &mut self.online;
        first.forward(&self.inputs);
        let (values, gradient) = first.pass.output_and_gradient();
        gradient.fill(on_value);
        if both {
            second.forward(&self.inputs);
            let (others, other_gradient) = second.pass.output_and_gradient();
            let pairs = gradient.row_mut(0).iter_mut().zip(other_gradient.row_mut(0));
            for ((own, other), (value, other_value)) in pairs.zip(values.row(0).iter().zip(others.row(0))) {
                let first_is_lower = value <= other_value;
                *own = if first_is_lower { on_value } else { 0.0 };
                *other = if first_is_lower { 0.0 } else { on_value };
            }
        }
        for (critic, result) in
            self.online.iter_mut().zip(&mut self.action_gradients).take(if both { 2 } else { 1 }).rev()
        {
            let wanted = Backward { trailing_inputs: Some(result), ..Backward::default() };
            critic.network.backward(&self.inputs, &mut critic.pass, wanted);
        }
        let [total, other] = &mut self.action_gradients;
        if both {
            for row in 0..total.rows() {
                for (total, other) in total.row_mut(row).iter_mut().zip(other.row(row)) {
                    *total += other;
                }
            }
        }
        total
    }

    /// The first critic's value of one state, with the action that an actor's first `outputs` give through tanh.
    pub fn value_one(&mut self, features: &[f32], outputs: &[f32]) -> f32 {
        let values = features.iter().copied().chain(outputs.iter().map(|output| output.tanh()));
        for (input, value) in self.one_input.iter_mut().zip(values) {
            *input = value;
        }
        self.online[0].network.forward_one(&self.one_input, &mut self.scratch)[0]
    }

    /// A function that appends the two critics' mean value for each of `count` columns of observations above actions.
    pub fn evaluator(&self, count: usize) -> impl FnMut(&Matrix, &mut Vec<f32>) {
        let mut passes = self.online.each_ref().map(|critic| Pass::new(critic.network.shape(), count));
        move |pairs, values| {
            let [first, second] = &mut passes;
            let first = self.online[0].network.forward(pairs, first);
            let second = self.online[1].network.forward(pairs, second);
            values.extend(first.row(0).iter().zip(second.row(0)).map(|(first, second)| first.midpoint(*second)));
        }
    }

    pub fn update_targets(&mut self, tau: f32) {
        for (target, critic) in self.targets.iter_mut().zip(&self.online) {
            slice::blend(target.parameters_mut(), critic.network.parameters(), tau);
        }
    }

    pub fn persist(&mut self, archive: &mut Archive) -> Result<(), LearnError> {
        for (index, (critic, target)) in self.online.iter_mut().zip(&mut self.targets).enumerate() {
            critic.persist(&format!("critic{index}"), archive)?;
            archive.array(&format!("critic{index}.target"), target.parameters_mut())?;
        }
        Ok(())
    }
}
