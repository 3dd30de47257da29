//! A model of the plant that is fitted to logs, in which a policy can be played.
//!
//! Fitted Q evaluation looks one step ahead, and so can miss that a policy never quite catches an unstable plant. A
//! model shows that, but is used only where it predicts held-out logs well.

use std::ops::Range;

use rand::SeedableRng;
use rlsmith_logs::Logs;
use rlsmith_nn::{Init, Matrix, Network, Pass, Rng};

use super::data::{Batch, Data, Part};
use super::learner::greedy;
use crate::predictor::{set_inputs, shape, sigmoid};
use crate::trainable::{ADAM_EPSILON, Trainable};

const BATCH_SIZE: usize = 128;
const LEARNING_RATE: f32 = 5e-3;
const SAMPLED_BATCHES: usize = 100;
const MOST_EPISODES: usize = 512;
const MOST_STEPS: usize = 1000;
const CHECKED_STEPS: usize = 10;
/// The most squared error, as a share of that of guessing no change or the mean: of observations after
/// `CHECKED_STEPS`, of rewards, and of terminations.
const MOST_ERRORS: [f32; 3] = [0.05, 0.1, 0.5];

pub struct Dynamics {
    network: Network,
    /// Of each feature: the usual size of its change, and the range that the logs cover.
    scales: Vec<f32>,
    covered: Vec<(f32, f32)>,
    reward_range: (f32, f32),
}

fn widen((low, high): (f32, f32), values: &[f32]) -> (f32, f32) {
    values.iter().fold((low, high), |(low, high), &value| (low.min(value), high.max(value)))
}

/// A batch of episodes in the model.
struct Rollout<'a> {
    model: &'a Dynamics,
    data: &'a Data,
    features: Matrix,
    inputs: Matrix,
    pass: Pass,
}

impl Rollout<'_> {
    /// Returns the rewards, and the logits of termination.
    fn step(&mut self, decisions: &Matrix) -> (&[f32], &[f32]) {
        set_inputs(&self.data.actions, &self.features, decisions, &mut self.inputs);
        let outputs = self.model.network.forward(&self.inputs, &mut self.pass);
        for (row, scale) in self.model.scales.iter().enumerate() {
            self.features
                .row_mut(row)
                .iter_mut()
                .zip(outputs.row(row))
                .for_each(|(own, change)| *own += scale * change);
        }
        (outputs.row(self.features.rows()), outputs.row(self.features.rows() + 1))
    }
}

impl Dynamics {
    /// Fits to `part` and those before it. `None` if `goes_on` said to stop.
    pub fn fit(
        (logs, data): (&Logs, &Data),
        part: Part,
        updates: u64,
        seed: u64,
        goes_on: &dyn Fn() -> bool,
    ) -> Option<Self> {
        let rng = &mut Rng::seed_from_u64(seed);
        let width = data.encoder.width();
        let mut batch = data.batch(BATCH_SIZE);
        let mut scales = vec![0.0; width];
        for _ in 0..SAMPLED_BATCHES {
            data.draw(logs, data.up_to(part), rng, &mut batch);
            for (row, scale) in scales.iter_mut().enumerate() {
                let changes = batch.next_inputs.row(row).iter().zip(batch.inputs.row(row));
                *scale += changes.map(|(after, before)| (after - before).powi(2)).sum::<f32>();
            }
        }
        scales.iter_mut().for_each(|scale| *scale = (*scale / (SAMPLED_BATCHES * BATCH_SIZE) as f32).sqrt().max(1e-6));

        let shape = shape(width, data.actions.reals.len() + data.actions.score_len());
        let mut inputs = Matrix::zeros(shape.inputs, BATCH_SIZE);
        let mut model = Trainable::new(shape, Init::Uniform, BATCH_SIZE, ADAM_EPSILON, rng);
        let mut covered = vec![(f32::MAX, f32::MIN); width];
        let mut reward_range = (f32::MAX, f32::MIN);
        for update in 0..updates {
            goes_on().then_some(())?;
            data.draw(logs, data.up_to(part), rng, &mut batch);
            covered.iter_mut().enumerate().for_each(|(row, own)| *own = widen(*own, batch.inputs.row(row)));
            reward_range = widen(reward_range, &batch.rewards);
            set_inputs(&data.actions, &batch.inputs, &batch.decisions, &mut inputs);
            model.forward(&inputs);
            let (outputs, gradient) = model.pass.output_and_gradient();
            for column in 0..BATCH_SIZE {
                let output = |row: usize| outputs[(row, column)];
                let change =
                    |row: usize| (batch.next_inputs[(row, column)] - batch.inputs[(row, column)]) / scales[row];
                // What follows a termination may not have been logged.
                let of_features = (0..width).map(|row| batch.continues[column] * (output(row) - change(row)));
                let rest =
                    [output(width) - batch.rewards[column], sigmoid(output(width + 1)) + batch.continues[column] - 1.0];
                for (row, error) in of_features.chain(rest).enumerate() {
                    gradient[(row, column)] = error.clamp(-3.0, 3.0) / BATCH_SIZE as f32;
                }
            }
            model.backward(&inputs, None);
            model.step(LEARNING_RATE * (1.0 - update as f32 / updates as f32), 1.0);
        }
        Some(Self { network: model.network, scales, covered, reward_range })
    }

    fn rollout<'a>(&'a self, data: &'a Data, batch: &Batch) -> Rollout<'a> {
        let shape = self.network.shape();
        let (inputs, pass) = (Matrix::zeros(shape.inputs, BATCH_SIZE), Pass::new(shape, BATCH_SIZE));
        Rollout { model: self, data, features: batch.inputs.clone(), inputs, pass }
    }

    /// Whether it predicts the part's logs well, given their actions.
    pub fn is_accurate(&self, (logs, data): (&Logs, &Data), part: Part) -> bool {
        let pieces: Vec<Range<usize>> = data.pieces(part).collect();
        let steps = CHECKED_STEPS.min(data.only(part).len() / pieces.len());
        // Counted from each end, so that terminations are among them.
        let of_piece =
            |piece: &Range<usize>| (piece.start + steps..=piece.end).rev().step_by(steps).map(|end| end - steps);
        let firsts: Vec<usize> = pieces.iter().flat_map(of_piece).take(SAMPLED_BATCHES * BATCH_SIZE).collect();
        let mut batch = data.batch(BATCH_SIZE);
        let mut errors = [0.0; 3];
        let mut changes = 0.0;
        let mut logged: [Vec<f64>; 2] = Default::default();
        for firsts in firsts.chunks(BATCH_SIZE) {
            data.gather(logs, firsts.iter().copied(), &mut batch);
            let (start, mut rollout) = (batch.inputs.clone(), self.rollout(data, &batch));
            for step in 0..steps {
                data.gather(logs, firsts.iter().map(|first| first + step), &mut batch);
                let (rewards, logits) = rollout.step(&batch.decisions);
                for column in 0..firsts.len() {
                    errors[1] += (rewards[column] - batch.rewards[column]).powi(2);
                    errors[2] += (sigmoid(logits[column]) + batch.continues[column] - 1.0).powi(2);
                    logged[0].push(batch.rewards[column].into());
                    logged[1].push(batch.continues[column].into());
                }
            }
            for place in (0..start.rows()).flat_map(|row| (0..firsts.len()).map(move |column| (row, column))) {
                errors[0] += batch.continues[place.1] * (rollout.features[place] - batch.next_inputs[place]).powi(2);
                changes += batch.continues[place.1] * (start[place] - batch.next_inputs[place]).powi(2);
            }
        }
        let [of_rewards, of_ends] = logged.map(|values| {
            let mean = values.iter().sum::<f64>() / values.len() as f64;
            values.iter().map(|value| (value - mean).powi(2) + 1e-3).sum::<f64>() as f32
        });
        errors
            .iter()
            .zip([changes, of_rewards, of_ends])
            .zip(MOST_ERRORS)
            .all(|((error, plain), most)| *error <= most * plain)
    }

    /// The actor's plain return from the start of each of the parts' episodes, over as many steps as the logs have of
    /// it, or over the longest where it terminated. From where it leaves what the logs cover, it earns their least.
    pub fn returns(&self, actor: &Network, (logs, data): (&Logs, &Data), parts: &[Part]) -> Vec<f64> {
        let pieces: Vec<Range<usize>> = parts.iter().flat_map(|&part| data.pieces(part)).take(MOST_EPISODES).collect();
        let longest = pieces.iter().map(Range::len).max().unwrap_or(0);
        let mut batch = data.batch(BATCH_SIZE);
        let mut pass = Pass::new(actor.shape(), BATCH_SIZE);
        let (least, most) = self.reward_range;
        let mut returns = Vec::new();
        for pieces in pieces.chunks(BATCH_SIZE) {
            data.gather(logs, pieces.iter().map(|piece| piece.start), &mut batch);
            let mut rollout = self.rollout(data, &batch);
            let length = |piece: &Range<usize>| if data.terminates(piece) { longest } else { piece.len() };
            let lengths: Vec<usize> = pieces.iter().map(length).collect();
            let mut episodes = vec![(0.0, 1.0, false); pieces.len()];
            for step in 0..longest.min(MOST_STEPS) {
                greedy(&data.actions, actor.forward(&rollout.features, &mut pass), &mut batch.decisions);
                let (rewards, logits) = rollout.step(&batch.decisions);
                for (column, (total, survival, is_lost)) in
                    episodes.iter_mut().enumerate().filter(|own| step < lengths[own.0])
                {
                    *total += f64::from(
                        *survival * if *is_lost { least.min(0.0) } else { rewards[column].clamp(least, most) },
                    );
                    *survival *= if *is_lost { 1.0 } else { 1.0 - sigmoid(logits[column]) };
                }
                for (row, &(low, high)) in self.covered.iter().enumerate() {
                    let slack = 0.1 * (high - low) + 1e-3;
                    for (value, episode) in rollout.features.row_mut(row).iter_mut().zip(&mut episodes) {
                        episode.2 |= !(low - slack..=high + slack).contains(value);
                        *value = value.clamp(low, high);
                    }
                }
            }
            returns.extend(episodes.iter().map(|episode| episode.0 * data.reward_size));
        }
        returns
    }

    /// What the logs themselves earned over the steps that [`returns`](Self::returns) looks at.
    pub fn logged_returns((logs, data): (&Logs, &Data), part: Part) -> Vec<f64> {
        let total = |piece: Range<usize>| piece.take(MOST_STEPS).map(|place| data.reward(logs, place)).sum();
        data.pieces(part).take(MOST_EPISODES).map(total).collect()
    }
}
