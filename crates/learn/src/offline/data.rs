//! Logs split into parts, and batches drawn from them.

use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use rlsmith_logs::Logs;
use rlsmith_nn::{Matrix, Rng};
use rlsmith_policy::internal::{ActionMap, Encoder};

use crate::normaliser::Normaliser;
use crate::settings::Settings;

/// Logs with fewer episodes are cut into about `PIECES`, so that some can be held out.
const FEWEST_EPISODES: usize = 30;
const PIECES: usize = 100;
const FEWEST_STEPS: usize = 100;

#[derive(Clone, Copy, PartialEq)]
pub enum Part {
    /// Eight tenths of the episodes.
    Training,
    /// A tenth, on which policies are compared.
    Validation,
    /// A tenth, for the winner's estimate.
    Final,
}

#[derive(Clone, Copy)]
pub(super) struct Step {
    index: u32,
    observation: u32,
    is_last: bool,
    terminated: bool,
}

pub struct Data {
    /// Each part's after the one before, with where each ends.
    steps: Vec<Step>,
    ends: [usize; 3],
    /// For each part, the places of its episodes' first steps.
    starts: [Vec<usize>; 3],
    pub(super) encoder: Encoder,
    pub(super) actions: ActionMap,
    /// Of each continuous part of the decisions.
    pub(super) deviations: Vec<f32>,
    /// The root mean square of the rewards.
    pub(super) reward_size: f64,
    /// For estimates. It looks about a quarter of an episode ahead.
    pub discount: f64,
}

pub(super) struct Batch {
    pub inputs: Matrix,
    pub next_inputs: Matrix,
    pub decisions: Matrix,
    /// What the logs did next; at an episode's end, the same again.
    pub next_decisions: Matrix,
    /// In units of `reward_size`.
    pub rewards: Vec<f32>,
    /// 0 after a termination, and otherwise 1.
    pub continues: Vec<f32>,
    raw: Vec<f64>,
    starts: Vec<usize>,
    next_starts: Vec<usize>,
}

impl Data {
    pub fn new(logs: &Logs, seed: u64) -> Result<Self, String> {
        if logs.len() < FEWEST_STEPS {
            return Err(format!(
                "the logs have {} steps, and it takes {FEWEST_STEPS} to learn from some and check on others; log more",
                logs.len()
            ));
        }
        let longest = if logs.episodes().len() < FEWEST_EPISODES { logs.len().div_ceil(PIECES) } else { usize::MAX };
        let mut pieces = Vec::new();
        for episode in logs.episodes() {
            let firsts = episode.steps.clone().step_by(longest);
            pieces.extend(firsts.map(|first| (episode, first..episode.steps.end.min(first.saturating_add(longest)))));
        }
        pieces.shuffle(&mut Rng::seed_from_u64(seed));
        let held_out = pieces.len() / 10;
        let mean_length = logs.len() as f64 / logs.episodes().len() as f64;
        let mut data = Self {
            steps: Vec::with_capacity(logs.len()),
            ends: [0; 3],
            starts: Default::default(),
            encoder: Encoder::new(&logs.spaces.observation, 1),
            actions: ActionMap::new(&logs.spaces.action, true),
            deviations: Vec::new(),
            reward_size: 1.0,
            discount: if mean_length < 2.0 {
                0.98
            } else {
                (100.0 - (400.0 / mean_length).clamp(1.0, 5.0).round()) / 100.0
            },
        };
        for (place, (episode, steps)) in pieces.iter().enumerate() {
            let part = 2 - ((pieces.len() - 1 - place) / held_out).min(2);
            data.starts[part].push(data.steps.len());
            data.steps.extend(steps.clone().map(|index| Step {
                index: index as u32,
                observation: (episode.first_observation + index - episode.steps.start) as u32,
                is_last: index + 1 == episode.steps.end,
                terminated: index + 1 == episode.steps.end && episode.terminated,
            }));
            data.ends[part] = data.steps.len();
        }
        data.measure(logs);
        Ok(data)
    }

    fn measure(&mut self, logs: &Logs) {
        let settings = Settings { frame_stack: 1, action_repeat: 1, norm_obs: true, ..Settings::default() };
        let mut normaliser = Normaliser::new(&logs.spaces.observation, &settings);
        let mut observation = vec![0.0; logs.observation_len()];
        let mut decision = vec![0.0; self.actions.decision_len()];
        let mut moments = vec![[0.0; 2]; self.actions.reals.len()];
        let mut squares = 0.0;
        let share = 1.0 / self.ends[0] as f64;
        for step in &self.steps[..self.ends[0]] {
            logs.observation(step.observation as usize, &mut observation);
            normaliser.add_observation(&observation);
            self.actions.encode(logs.action(step.index as usize), &mut decision);
            for ([mean, square], &value) in moments.iter_mut().zip(&decision) {
                *mean += share * f64::from(value);
                *square += share * f64::from(value).powi(2);
            }
            squares += share * logs.reward(step.index as usize).powi(2);
        }
        normaliser.refresh();
        self.encoder = normaliser.encoder;
        self.deviations = moments.iter().map(|[mean, square]| (square - mean * mean).max(0.0).sqrt() as f32).collect();
        self.reward_size = if squares > 0.0 { squares.sqrt() } else { 1.0 };
    }

    /// The places of the steps of this part, and of those before it.
    pub(super) fn up_to(&self, part: Part) -> std::ops::Range<usize> {
        0..self.ends[part as usize]
    }

    pub(super) fn only(&self, part: Part) -> std::ops::Range<usize> {
        (part as usize).checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[part as usize]
    }

    pub(super) fn starts(&self, part: Part) -> &[usize] {
        &self.starts[part as usize]
    }

    /// The places of each of the part's episodes, or of the pieces that they were cut into.
    pub(super) fn pieces(&self, part: Part) -> impl Iterator<Item = std::ops::Range<usize>> {
        let ends = self.starts(part)[1..].iter().copied().chain([self.ends[part as usize]]);
        self.starts(part).iter().zip(ends).map(|(&start, end)| start..end)
    }

    pub(super) fn terminates(&self, piece: &std::ops::Range<usize>) -> bool {
        self.steps[piece.end - 1].terminated
    }

    pub(super) fn reward(&self, logs: &Logs, place: usize) -> f64 {
        logs.reward(self.steps[place].index as usize)
    }

    pub(super) fn batch(&self, size: usize) -> Batch {
        let len = self.encoder.raw_len();
        let [inputs, next_inputs] = [(); 2].map(|()| Matrix::zeros(self.encoder.width(), size));
        let [decisions, next_decisions] = [(); 2].map(|()| Matrix::zeros(self.actions.decision_len(), size));
        Batch {
            inputs,
            next_inputs,
            decisions,
            next_decisions,
            rewards: vec![0.0; size],
            continues: vec![0.0; size],
            raw: vec![0.0; 2 * size * len],
            starts: (0..size).map(|column| 2 * column * len).collect(),
            next_starts: (0..size).map(|column| (2 * column + 1) * len).collect(),
        }
    }

    pub(super) fn draw(&self, logs: &Logs, places: std::ops::Range<usize>, rng: &mut Rng, batch: &mut Batch) {
        self.gather(logs, std::iter::repeat_with(|| rng.random_range(places.clone())), batch);
    }

    /// Fills as many columns as there are places.
    pub(super) fn gather(&self, logs: &Logs, places: impl Iterator<Item = usize>, batch: &mut Batch) {
        let len = self.encoder.raw_len();
        let mut decision = vec![0.0; batch.decisions.rows()];
        for ((column, raw), place) in batch.raw.chunks_exact_mut(2 * len).enumerate().zip(places) {
            let step = self.steps[place];
            let index = step.index as usize;
            logs.observation(step.observation as usize, &mut raw[..len]);
            logs.observation(step.observation as usize + 1, &mut raw[len..]);
            self.actions.encode(logs.action(index), &mut decision);
            batch.decisions.set_column(column, 0, &decision);
            self.actions.encode(logs.action(index + usize::from(!step.is_last)), &mut decision);
            batch.next_decisions.set_column(column, 0, &decision);
            batch.rewards[column] = (logs.reward(index) / self.reward_size) as f32;
            batch.continues[column] = f32::from(!step.terminated);
        }
        self.encoder.encode_batch(&batch.raw, &batch.starts, &mut batch.inputs);
        self.encoder.encode_batch(&batch.raw, &batch.next_starts, &mut batch.next_inputs);
    }
}
