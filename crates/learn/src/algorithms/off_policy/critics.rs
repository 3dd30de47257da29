//! Two action-value networks and their targets. Taking the lower of two estimates offsets the optimism that an
//! actor would otherwise exploit (Fujimoto et al., 2018). Critics that estimate quantiles of the return drop
//! their highest few instead (Kuznetsov et al., 2020).

use rlsmith_nn::{Backward, Init, Matrix, Network, Pass, Scratch, Shape, quantiles, slice};

use super::Sample;
use crate::archive::Archive;
use crate::context::Context;
use crate::error::LearnError;
use crate::trainable::{ADAM_EPSILON, Trainable, clipping_scale};

const MOST_EXTRACTOR_GRADIENT: f32 = 10.0;

#[derive(Clone)]
pub(crate) struct Critics {
    online: [Trainable; 2],
    targets: [Network; 2],
    /// Observations above actions.
    inputs: Matrix,
    /// Both targets' outputs, of which the first `kept` rows are learned from.
    next_values: Matrix,
    kept: usize,
    action_gradients: [Matrix; 2],
    one_input: Vec<f32>,
    scratch: Scratch,
}

impl Critics {
    pub fn new(context: &mut Context) -> Self {
        Self::of_quantiles(1, 1, context)
    }

    /// Each critic estimates `quantiles`, and a target is the lowest `kept` of both. One quantile stands for the mean.
    pub fn of_quantiles(quantiles: usize, kept: usize, context: &mut Context) -> Self {
        let reals = context.actions.reals.len();
        let size = context.settings.batch_size;
        let shape = Shape { outputs: quantiles, ..context.settings.critic_shape(context.input_len() + reals) };
        let online =
            [(); 2].map(|()| Trainable::new(shape.clone(), Init::Uniform, size, ADAM_EPSILON, &mut context.rng));
        Self {
            targets: online.each_ref().map(|critic| critic.network.clone()),
            online,
            one_input: vec![0.0; shape.inputs],
            scratch: Scratch::new(&shape),
            inputs: Matrix::zeros(shape.inputs, size),
            next_values: Matrix::zeros(2 * quantiles, size),
            kept,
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

    fn compute_targets(&mut self, sample: &Sample, next_actions: &Matrix, penalty: impl Fn(usize) -> f32) {
        self.set_inputs(&sample.next_inputs, next_actions);
        // Both use one pass, which then stays in the cache.
        for (index, target) in self.targets.iter().enumerate() {
            let values = target.forward(&self.inputs, &mut self.online[0].pass);
            self.next_values.copy_rows(index * values.rows(), values);
        }
        quantiles::keep_lowest(&mut self.next_values, self.kept);
        for row in 0..self.kept {
            let terms = self.next_values.row_mut(row).iter_mut().zip(&sample.rewards).zip(&sample.discounts);
            for (column, ((value, reward), discount)) in terms.enumerate() {
                *value = reward + discount * (*value - penalty(column));
            }
        }
    }

    /// One step of each critic towards `rewards + discounts * (next value - penalty)`: on half the mean squared error,
    /// or on the quantile Huber loss.
    pub fn fit(
        &mut self,
        sample: &Sample,
        next_actions: &Matrix,
        penalty: impl Fn(usize) -> f32,
        context: &mut Context,
    ) -> Result<(), LearnError> {
        self.compute_targets(sample, next_actions, penalty);
        self.set_inputs(&sample.inputs, &sample.decisions);
        let share = 1.0 / self.inputs.columns() as f32;
        for critic in &mut self.online {
            critic.forward(&self.inputs);
            let (values, gradient) = critic.pass.output_and_gradient();
            if values.rows() > 1 {
                quantiles::huber_gradient(values, &self.next_values, self.kept, gradient);
            } else {
                for ((to, value), target) in
                    gradient.row_mut(0).iter_mut().zip(values.row(0)).zip(self.next_values.row(0))
                {
                    *to = (value - target) * share;
                }
            }
            if !slice::squared_norm(gradient.row(0)).is_finite() {
                return Err(LearnError::Diverged("value estimates"));
            }
            critic.backward_into(&self.inputs, sample.decisions.rows(), &mut context.perception);
            critic.step(context.learning_rate(), 1.0);
        }
        // Only the critics train an extractor, since an actor's gradient does it harm (Yarats et al., 2021).
        let scale = clipping_scale(&[context.extractor_gradient()], MOST_EXTRACTOR_GRADIENT)?;
        context.step_extractor(scale);
        Ok(())
    }

    /// The gradient of minus the mean value with respect to the actions: of the first critic's value, or if `both` of
    /// the lower one's. With quantiles it is that of their mean.
    pub fn action_gradient(&mut self, observations: &Matrix, actions: &Matrix, both: bool) -> &mut Matrix {
        self.set_inputs(observations, actions);
        let on_value = -1.0 / actions.columns() as f32;
        let [first, second] = &mut self.online;
        first.forward(&self.inputs);
        let (values, gradient) = first.pass.output_and_gradient();
        gradient.fill(on_value);
        if both && values.rows() > 1 {
            second.forward(&self.inputs);
            let on_quantile = on_value / (2 * values.rows()) as f32;
            gradient.fill(on_quantile);
            second.pass.output_and_gradient().1.fill(on_quantile);
        } else if both {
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
        let values = self.online[0].network.forward_one(&self.one_input, &mut self.scratch);
        values.iter().sum::<f32>() / values.len() as f32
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
