//! One offline training.
//!
//! Departures, so that one range of settings suits any rewards: IQL's advantages are measured in their own deviation,
//! and TD3+BC scales the critic's pull by its own size in place of the values'.

use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;
use rlsmith_logs::Logs;
use rlsmith_nn::{Init, Matrix, Rng, slice};
use rlsmith_policy::internal::{ActionMap, Design, Head, Model, greedy_choice};

use super::critic::Critic;
use super::data::{Batch, Data, Part};
use super::settings::{Method, OfflineSettings};
use crate::error::LearnError;
use crate::imitation;
use crate::trainable::{ADAM_EPSILON, Trainable};

const LARGEST_WEIGHT: f32 = 100.0;
/// TD3's noise on the target's actions, in deviations of the logged ones.
const TARGET_NOISE: f32 = 0.2;
const POLICY_DELAY: u64 = 2;

pub struct OfflineLearner<'a> {
    method: Method,
    settings: OfflineSettings,
    logs: &'a Logs,
    data: &'a Data,
    actor: Trainable,
    critic: Critic,
    /// IQL's value of a state.
    state_value: Trainable,
    batch: Batch,
    decisions: Matrix,
    pull: Matrix,
    values: Vec<f32>,
    weights: Vec<f32>,
    rng: Rng,
    updates: u64,
    planned_updates: u64,
}

/// The decisions that an actor's outputs stand for.
pub(super) fn greedy(actions: &ActionMap, outputs: &Matrix, decisions: &mut Matrix) {
    let reals = actions.reals.len();
    for (row, real) in actions.reals.iter().enumerate() {
        let bound = if real.spans_bounds { 1.0 } else { f32::MAX };
        for (decision, output) in decisions.row_mut(row).iter_mut().zip(outputs.row(row)) {
            *decision = output.clamp(-bound, bound);
        }
    }
    for (choice, row) in actions.choices.iter().zip(reals..) {
        for (column, decision) in decisions.row_mut(row).iter_mut().enumerate() {
            *decision = greedy_choice(choice, |entry| outputs[(reals + entry, column)], &[]) as f32;
        }
    }
}

fn root_mean_square(values: &[f32]) -> f32 {
    (slice::squared_norm(values) / values.len() as f32).sqrt().max(1e-20)
}

impl<'a> OfflineLearner<'a> {
    /// The learning rate falls to zero over `planned_updates`.
    pub fn new(
        method: Method,
        settings: OfflineSettings,
        logs: &'a Logs,
        data: &'a Data,
        seed: u64,
        planned_updates: u64,
    ) -> Self {
        let mut rng = Rng::seed_from_u64(seed);
        let size = settings.shared.batch_size;
        let outputs = data.actions.reals.len() + data.actions.score_len();
        let shape = |outputs| settings.shared.actor_shape(data.encoder.width(), outputs);
        Self {
            actor: Trainable::new(shape(outputs), Init::Uniform, size, ADAM_EPSILON, &mut rng),
            critic: Critic::new(shape(1), &data.actions, size, &mut rng),
            state_value: Trainable::new(shape(1), Init::Uniform, size, ADAM_EPSILON, &mut rng),
            batch: data.batch(size),
            decisions: Matrix::zeros(data.actions.decision_len(), size),
            pull: Matrix::zeros(outputs, size),
            values: vec![0.0; size],
            weights: vec![1.0; size],
            method,
            settings,
            logs,
            data,
            rng,
            updates: 0,
            planned_updates,
        }
    }

    pub fn updates(&self) -> u64 {
        self.updates
    }

    pub fn update(&mut self) -> Result<(), LearnError> {
        let left = 1.0 - self.updates as f32 / self.planned_updates.max(1) as f32;
        let rate = self.settings.shared.learning_rate.at(0.0) * (2.0 * left).clamp(0.0, 1.0);
        self.updates += 1;
        self.data.draw(self.logs, self.data.only(Part::Training), &mut self.rng, &mut self.batch);
        match self.method {
            Method::Bc => {}
            Method::Iql => self.fit_state_value(rate),
            Method::Td3Bc => self.value_own_next_actions(),
        }
        if self.method != Method::Bc {
            self.critic.fit(&self.batch, &self.values, self.settings.shared.gamma, rate, self.settings.shared.tau)?;
        }
        if self.method != Method::Td3Bc || self.updates.is_multiple_of(POLICY_DELAY) {
            self.fit_actor(rate);
        }
        Ok(())
    }

    /// Leaves the weights for cloning, and the values of the next states.
    fn fit_state_value(&mut self, rate: f32) {
        let batch = &self.batch;
        let advantages = &mut self.weights;
        self.critic.target_values(&batch.inputs, &batch.decisions, advantages);
        self.state_value.forward(&batch.inputs);
        let (values, gradient) = self.state_value.pass.output_and_gradient();
        let share = 1.0 / advantages.len() as f32;
        for ((advantage, value), to) in advantages.iter_mut().zip(values.row(0)).zip(gradient.row_mut(0)) {
            *advantage -= value;
            *to = -share * *advantage * (self.settings.expectile - f32::from(*advantage < 0.0)).abs();
        }
        self.state_value.backward(&batch.inputs, None);
        self.state_value.step(rate, 1.0);
        self.values.copy_from_slice(self.state_value.forward(&batch.next_inputs).row(0));
        let sharpness = self.settings.inverse_temperature / root_mean_square(advantages);
        for advantage in advantages {
            *advantage = (sharpness * *advantage).exp().min(LARGEST_WEIGHT);
        }
    }

    fn value_own_next_actions(&mut self) {
        let actions = &self.data.actions;
        greedy(actions, self.actor.forward(&self.batch.next_inputs), &mut self.decisions);
        for (row, (real, deviation)) in actions.reals.iter().zip(&self.data.deviations).enumerate() {
            let bound = if real.spans_bounds { 1.0 } else { f32::MAX };
            for decision in self.decisions.row_mut(row) {
                let noise = self.rng.sample::<f32, _>(StandardNormal).clamp(-2.5, 2.5);
                *decision = (*decision + TARGET_NOISE * deviation * noise).clamp(-bound, bound);
            }
        }
        self.critic.target_values(&self.batch.next_inputs, &self.decisions, &mut self.values);
    }

    fn fit_actor(&mut self, rate: f32) {
        let actions = &self.data.actions;
        self.actor.forward(&self.batch.inputs);
        let (outputs, gradient) = self.actor.pass.output_and_gradient();
        imitation::differentiate(actions, &Head::Greedy, outputs, &self.batch.decisions, &self.weights, gradient);
        if self.method == Method::Td3Bc {
            greedy(actions, outputs, &mut self.decisions);
            self.critic.policy_gradient(&self.batch.inputs, &self.decisions, outputs, &mut self.pull);
            for row in 0..self.pull.rows() {
                let real = actions.reals.get(row);
                let scale = self.data.deviations.get(row).unwrap_or(&0.5) * self.settings.reach;
                let weight = scale / root_mean_square(self.pull.row(row)) / self.weights.len() as f32;
                for ((to, pull), output) in
                    gradient.row_mut(row).iter_mut().zip(self.pull.row(row)).zip(outputs.row(row))
                {
                    let pulls_past_bound = real.is_some_and(|real| real.spans_bounds) && output * pull.signum() > 1.0;
                    *to -= if pulls_past_bound { 0.0 } else { weight * pull };
                }
            }
        }
        self.actor.backward(&self.batch.inputs, None);
        self.actor.step(rate, 1.0);
    }

    pub fn policy(&self) -> Result<Model, LearnError> {
        if !slice::squared_norm(self.actor.network.parameters()).is_finite() {
            return Err(LearnError::Diverged("weights"));
        }
        Ok(Model {
            spaces: self.logs.spaces.clone(),
            encoder: self.data.encoder.clone(),
            design: Design::default(),
            extractor: None,
            network: self.actor.network.clone(),
            other_networks: Vec::new(),
            head: Head::Greedy,
            scale_wide_actions: true,
            actions: self.data.actions.clone(),
            action_repeat: 1,
            samples: false,
            has_inferred_spaces: self.logs.has_inferred_spaces,
        })
    }
}
