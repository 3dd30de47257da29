//! What logs can say of a policy: its value by fitted Q evaluation (Le, Voloshin and Yue, 2019), and how far it strays
//! from the actions that could back that value up.

use rand::SeedableRng;
use rlsmith_logs::Logs;
use rlsmith_nn::{Activation, Matrix, Network, Pass, Rng, Shape};
use rlsmith_policy::internal::greedy_choice;

use super::critic::{Critic, reward_weight};
use super::data::{Data, Part};
use super::learner::{OfflineLearner, greedy};
use super::settings::{Method, OfflineSettings};
use crate::error::LearnError;
use crate::imitation::softmax;

const BATCH_SIZE: usize = 128;
const LEARNING_RATE: f32 = 3e-3;
/// The targets catch up with the values this many times in each 1 / (1 - discount) steps that a reward is carried back.
const HORIZONS: f32 = 6.0;
const CLONING_UPDATES: u64 = 3000;
const MOST_STEPS_COMPARED: usize = 20_000;
/// An action is unlike the logged ones beyond this many of their deviations, or if it is rarer than this.
const FURTHEST: f32 = 3.0;
const RAREST: f32 = 0.02;

/// The discounted return of `actor`, or of the logged play, from the start of each episode of `part`. No later part
/// is looked at. `None` if `goes_on` said to stop.
pub fn fitted_values(
    actor: Option<&Network>,
    (logs, data): (&Logs, &Data),
    part: Part,
    updates: u64,
    seed: u64,
    goes_on: &dyn Fn() -> bool,
) -> Result<Option<Vec<f64>>, LearnError> {
    let rng = &mut Rng::seed_from_u64(seed);
    let inputs = data.encoder.width();
    let width = if inputs > 8 { 128 } else { 64 };
    let shape = Shape { inputs, hidden: vec![width; 2], outputs: 1, activation: Activation::Relu, layer_norm: false };
    let mut critic = Critic::new(shape, &data.actions, BATCH_SIZE, rng);
    let mut batch = data.batch(BATCH_SIZE);
    let mut acting = actor.map(|actor| (actor, Pass::new(actor.shape(), BATCH_SIZE)));
    let mut decide = |inputs: &Matrix, decisions: &mut Matrix| {
        if let Some((actor, pass)) = &mut acting {
            greedy(&data.actions, actor.forward(inputs, pass), decisions);
        }
    };
    let gamma = data.discount as f32;
    let tau = (HORIZONS / (1.0 - gamma) / updates as f32).min(1.0);
    let mut values = vec![0.0; BATCH_SIZE];
    for update in 0..updates {
        if !goes_on() {
            return Ok(None);
        }
        data.draw(logs, data.up_to(part), rng, &mut batch);
        decide(&batch.next_inputs, &mut batch.next_decisions);
        critic.target_values(&batch.next_inputs, &batch.next_decisions, &mut values);
        critic.fit(&batch, &values, gamma, LEARNING_RATE * (1.0 - update as f32 / updates as f32), tau)?;
    }
    let unit = data.reward_size / f64::from(reward_weight(gamma));
    let mut returns = Vec::new();
    for starts in data.starts(part).chunks(BATCH_SIZE) {
        data.gather(logs, starts.iter().copied(), &mut batch);
        decide(&batch.inputs, &mut batch.decisions);
        critic.target_values(&batch.inputs, &batch.decisions, &mut values);
        returns.extend(values[..starts.len()].iter().map(|&value| unit * f64::from(value)));
    }
    Ok(Some(returns))
}

/// A model of the logged actions: a clone, and how far held-out actions lie from it.
pub struct Support {
    clone: Network,
    spread: Vec<f32>,
}

/// Shows `visit` each sampled step's column in the outputs of the networks, and in the logged decisions.
fn compare<const N: usize>(
    networks: [&Network; N],
    (logs, data): (&Logs, &Data),
    part: Part,
    mut visit: impl FnMut([&Matrix; N], &Matrix, usize),
) -> f32 {
    let places: Vec<usize> = data.only(part).step_by(data.only(part).len().div_ceil(MOST_STEPS_COMPARED)).collect();
    let mut batch = data.batch(BATCH_SIZE);
    let mut passes = networks.map(|network| Pass::new(network.shape(), BATCH_SIZE));
    for places in places.chunks(BATCH_SIZE) {
        data.gather(logs, places.iter().copied(), &mut batch);
        for (network, pass) in networks.iter().zip(&mut passes) {
            network.forward(&batch.inputs, pass);
        }
        (0..places.len()).for_each(|column| visit(passes.each_ref().map(Pass::output), &batch.decisions, column));
    }
    places.len() as f32
}

fn clamped(data: &Data, outputs: &Matrix, row: usize, column: usize) -> f32 {
    let output = outputs[(row, column)];
    if data.actions.reals[row].spans_bounds { output.clamp(-1.0, 1.0) } else { output }
}

impl Support {
    pub fn fit(logs: &Logs, data: &Data) -> Result<Self, LearnError> {
        let settings = OfflineSettings::new(&serde_json::Map::new()).map_err(LearnError::Input)?;
        let mut learner = OfflineLearner::new(Method::Bc, settings, logs, data, 0, CLONING_UPDATES);
        (0..CLONING_UPDATES).try_for_each(|_| learner.update())?;
        let clone = learner.policy()?.network;
        let mut squares = vec![0.0; data.actions.reals.len()];
        let count = compare([&clone], (logs, data), Part::Validation, |[outputs], logged, column| {
            for (row, square) in squares.iter_mut().enumerate() {
                *square += (clamped(data, outputs, row, column) - logged[(row, column)]).powi(2);
            }
        });
        Ok(Self { clone, spread: squares.iter().map(|square| (square / count).sqrt()).collect() })
    }

    /// The share of the part's steps in which `actor` does something that the logs all but never do there.
    pub fn unsupported_share(&self, actor: &Network, (logs, data): (&Logs, &Data), part: Part) -> f64 {
        let reals = self.spread.len();
        let mut unsupported = 0.0;
        let count = compare([actor, &self.clone], (logs, data), part, |[own, usual], _, column| {
            let is_far = |row: usize| {
                let distance = (clamped(data, own, row, column) - clamped(data, usual, row, column)).abs();
                // Two good clones of a controller without noise differ a little too.
                distance > (FURTHEST * self.spread[row]).max(0.05 * data.deviations[row])
            };
            let is_rare = data.actions.choices.iter().any(|choice| {
                let picked = greedy_choice(choice, |entry| own[(reals + entry, column)], &[]);
                let logits = reals + choice.entries.start..reals + choice.entries.end;
                let rarest = RAREST.min(0.2 / choice.entries.len() as f32);
                softmax(usual, logits, column).nth(picked).is_some_and(|chance| chance < rarest)
            });
            unsupported += f32::from(is_rare || (0..reals).any(is_far));
        });
        f64::from(unsupported / count)
    }

    /// How closely `actor` follows the part's logged actions: 1 less the error, which for a continuous action is its
    /// mean square over the actions' variance, and for a choice the share that differs.
    pub fn agreement(actor: &Network, (logs, data): (&Logs, &Data), part: Part) -> f64 {
        let reals = data.actions.reals.len();
        let mut error = 0.0;
        let count = compare([actor], (logs, data), part, |[outputs], logged, column| {
            for (row, deviation) in data.deviations.iter().enumerate().filter(|(_, deviation)| **deviation > 1e-6) {
                error += ((clamped(data, outputs, row, column) - logged[(row, column)]) / deviation).powi(2);
            }
            for (choice, row) in data.actions.choices.iter().zip(reals..) {
                let picked = greedy_choice(choice, |entry| outputs[(reals + entry, column)], &[]);
                error += f32::from(picked != logged[(row, column)] as usize);
            }
        });
        1.0 - f64::from(error / count) / data.actions.decision_len() as f64
    }
}
