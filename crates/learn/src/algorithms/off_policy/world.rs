//! A learned model of the simulator: an ensemble, with short rollouts from real states (MBPO; Janner et al., 2019).
//!
//! Departures: it predicts the networks' own inputs and training rewards, so stacked frames, clocks and limits come
//! along. Rollouts are made afresh for each update, so none is stale. The noise is that of its errors so far, the same
//! in every state.

use rand::RngExt;
use rand_distr::StandardNormal;
use rlsmith_env::{Slot, Spaces};
use rlsmith_nn::{Init, Matrix, Network, Pass};
use rlsmith_policy::internal::greedy_choice;

use super::{Replay, Sample};
use crate::archive::Archive;
use crate::context::Context;
use crate::error::LearnError;
use crate::predictor::{set_inputs, shape, sigmoid};
use crate::trainable::{ADAM_EPSILON, Trainable};

const MEMBERS: usize = 5;
const MOST_OBSERVED: usize = 128;
const LEARNING_RATE: f32 = 2e-3;
/// Of all members together, before anything is imagined.
const FIRST_UPDATES: u64 = 1000;
/// The weight of a batch in the running sizes of targets and errors.
const TRACKING: f32 = 0.01;
/// An imagined decision's deviation from the likeliest, or its chance of being a random one.
const EXPLORATION: f32 = 0.3;

/// Whether a search should try a model: it predicts real numbers, and no mask.
pub fn can_model(spaces: &Spaces) -> bool {
    let slots = spaces.observation.slots();
    spaces.agents.is_none()
        && !spaces.masked
        && slots.len() <= MOST_OBSERVED
        && slots.iter().all(|slot| matches!(slot, Slot::Number { .. }))
}

/// What has been seen of each feature and of the reward.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Extent {
    /// Of the change, or of the reward itself.
    mean_square: f32,
    /// As a share of that.
    squared_error: f32,
    low: f32,
    high: f32,
}

impl Extent {
    fn scale(&self) -> f32 {
        self.mean_square.sqrt().max(1e-6)
    }
}

pub(super) struct World {
    members: Vec<Trainable>,
    extents: Vec<Extent>,
    updates: u64,
    real: Sample,
    inputs: Matrix,
    decisions: Matrix,
    /// The actor's, once its shape is known.
    pass: Option<Pass>,
    /// Of the latest imagined step.
    rewards: Vec<f32>,
    continues: Vec<f32>,
    /// Of the batch, where an imagined transition goes.
    columns: Vec<usize>,
}

impl World {
    pub fn new(context: &mut Context) -> Result<Option<Self>, LearnError> {
        if context.settings.model_steps == 0 {
            return Ok(None);
        }
        if context.perception.is_some()
            || context.mask_len > 0
            || context.spaces.agents.is_some()
            || context.settings.population > 1
        {
            return Err(LearnError::Input(
                "a learned model cannot go with masks, several agents, a population, or encoders for images and \
                 lists; set model_steps=0"
                    .into(),
            ));
        }
        let (features, size) = (context.input_len(), context.settings.batch_size);
        let shape = shape(features, context.actions.reals.len() + context.actions.score_len());
        let member = |_| Trainable::new(shape.clone(), Init::Uniform, size, ADAM_EPSILON, &mut context.rng);
        Ok(Some(Self {
            members: (0..MEMBERS).map(member).collect(),
            extents: vec![Extent { mean_square: 0.0, squared_error: 1.0, low: f32::MAX, high: f32::MIN }; features + 1],
            updates: 0,
            real: Sample::new(context),
            inputs: Matrix::zeros(shape.inputs, size),
            decisions: Matrix::zeros(context.actions.decision_len(), size),
            pass: None,
            rewards: vec![0.0; size],
            continues: vec![0.0; size],
            columns: Vec::with_capacity(size),
        }))
    }

    /// One update of the next member, on real steps of its own.
    fn fit(&mut self, replay: &Replay, context: &mut Context) {
        replay.draw(1, context, &mut self.real);
        let (real, size, features) = (&self.real, self.rewards.len(), self.extents.len() - 1);
        let member = &mut self.members[self.updates as usize % MEMBERS];
        self.updates += 1;
        let weight = TRACKING.max(1.0 / self.updates as f32);
        set_inputs(&context.actions, &real.inputs, &real.decisions, &mut self.inputs);
        member.forward(&self.inputs);
        let (outputs, gradient) = member.pass.output_and_gradient();
        let goes_on = |column: usize| f32::from(real.discounts[column] > 0.0 || context.settings.gamma == 0.0);
        for (row, extent) in self.extents.iter_mut().enumerate() {
            let reached = if row < features { real.next_inputs.row(row) } else { &real.rewards };
            // What follows a termination may be anything.
            let counts = |column| if row < features { goes_on(column) } else { 1.0 };
            let target =
                |column: usize| reached[column] - if row < features { real.inputs[(row, column)] } else { 0.0 };
            let square = (0..size).map(|column| counts(column) * target(column).powi(2)).sum::<f32>() / size as f32;
            extent.mean_square += weight * (square - extent.mean_square);
            let (scale, mut squared_error) = (extent.scale(), 0.0);
            for column in 0..size {
                let error = (counts(column) * (outputs[(row, column)] - target(column) / scale)).clamp(-3.0, 3.0);
                gradient[(row, column)] = error / size as f32;
                squared_error += error * error / size as f32;
                (extent.low, extent.high) = (extent.low.min(reached[column]), extent.high.max(reached[column]));
            }
            extent.squared_error += weight * (squared_error - extent.squared_error);
        }
        for column in 0..size {
            gradient[(features + 1, column)] =
                (sigmoid(outputs[(features + 1, column)]) + goes_on(column) - 1.0) / size as f32;
        }
        member.backward(&self.inputs, None);
        member.step(LEARNING_RATE, 1.0);
    }

    /// Decides in the states of `real.inputs`. Actors with replay squash their real outputs, or score each choice.
    fn decide(&mut self, actor: &Network, exploration: f32, context: &mut Context) {
        let pass = self.pass.get_or_insert_with(|| Pass::new(actor.shape(), self.rewards.len()));
        let outputs = actor.forward(&self.real.inputs, pass);
        let rng = &mut context.rng;
        for row in 0..context.actions.reals.len() {
            for (decision, output) in self.decisions.row_mut(row).iter_mut().zip(outputs.row(row)) {
                *decision = (output.tanh() + exploration * rng.sample::<f32, _>(StandardNormal)).clamp(-1.0, 1.0);
            }
        }
        for (row, choice) in context.actions.choices.iter().enumerate() {
            for (column, decision) in self.decisions.row_mut(row).iter_mut().enumerate() {
                *decision = match rng.random::<f32>() < exploration {
                    true => rng.random_range(0..choice.entries.len() as u32) as f32,
                    false => greedy_choice(choice, |entry| outputs[(entry, column)], &[]) as f32,
                };
            }
        }
    }

    /// Moves `real.inputs` on by a step of a random member. It keeps to the values that have really been seen.
    fn advance(&mut self, context: &mut Context) {
        set_inputs(&context.actions, &self.real.inputs, &self.decisions, &mut self.inputs);
        let outputs = self.members[context.rng.random_range(0..MEMBERS as u32) as usize].forward(&self.inputs);
        let features = self.extents.len() - 1;
        self.rewards.fill(0.0);
        for (row, extent) in self.extents.iter().enumerate() {
            let (scale, noise) = (extent.scale(), if row < features { extent.squared_error.sqrt() } else { 0.0 });
            let values = if row < features { self.real.inputs.row_mut(row) } else { &mut self.rewards };
            for (value, output) in values.iter_mut().zip(outputs.row(row)) {
                let change = scale * (output + noise * context.rng.sample::<f32, _>(StandardNormal));
                *value = (*value + change).max(extent.low).min(extent.high);
            }
        }
        self.continues.iter_mut().zip(outputs.row(features + 1)).for_each(|(own, &logit)| *own = 1.0 - sigmoid(logit));
    }

    /// Learns a little, and puts imagined transitions in the place of most of `sample`'s.
    pub fn imagine(&mut self, actor: &Network, replay: &Replay, context: &mut Context, sample: &mut Sample) {
        self.fit(replay, context);
        while self.updates < FIRST_UPDATES {
            self.fit(replay, context);
        }
        let size = self.rewards.len();
        let mut columns = std::mem::take(&mut self.columns);
        columns.clear();
        columns.extend(0..(context.settings.model_share * size as f32) as usize);
        for _ in 0..context.rng.random_range(0..context.settings.model_steps as u32) {
            self.decide(actor, EXPLORATION, context);
            self.advance(context);
            // Where the episode has ended on the way, the real transition stays.
            columns.retain(|&column| self.continues[column] > 0.5);
        }
        let copy = |from: &Matrix, to: &mut Matrix| {
            for row in 0..from.rows() {
                let (from, to) = (from.row(row), to.row_mut(row));
                columns.iter().for_each(|&column| to[column] = from[column]);
            }
        };
        self.decide(actor, EXPLORATION, context);
        copy(&self.real.inputs, &mut sample.inputs);
        copy(&self.decisions, &mut sample.decisions);
        columns.iter().for_each(|&column| (sample.rewards[column], sample.discounts[column]) = (0.0, 1.0));
        for step in 0..context.settings.n_steps {
            if step > 0 {
                self.decide(actor, 0.0, context);
            }
            self.advance(context);
            for &column in &columns {
                sample.rewards[column] += sample.discounts[column] * self.rewards[column];
                sample.discounts[column] *= context.settings.gamma * self.continues[column];
            }
        }
        copy(&self.real.inputs, &mut sample.next_inputs);
        self.columns = columns;
    }

    pub fn persist(&mut self, archive: &mut Archive) -> Result<(), LearnError> {
        archive.value("world.updates", &mut self.updates)?;
        archive.array("world.extents", &mut self.extents)?;
        self.members
            .iter_mut()
            .enumerate()
            .try_for_each(|(index, member)| member.persist(&format!("world.{index}"), archive))
    }
}
