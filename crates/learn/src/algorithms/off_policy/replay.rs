//! The replay buffer. It keeps raw observations and rewards, and each transition links to the next of its episode,
//! so normalisation, the discount and the number of rewards in a target all apply at the time of sampling.

use bytemuck::{Pod, Zeroable};
use rand::RngExt;
use rlsmith_nn::Matrix;
use rlsmith_policy::internal::Encoder;

use super::frames::Frames;
use crate::archive::Archive;
use crate::context::Context;
use crate::error::LearnError;
use crate::transition::Transition;

/// Nothing follows, or nothing yet; the value of the next state stands in.
const OPEN: u32 = u32::MAX;
const TERMINATED: u32 = u32::MAX - 1;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Entry {
    reward: f32,
    /// The row that follows in the episode, `OPEN` or `TERMINATED`. It is newer, so it outlives this one.
    successor: u32,
}

pub(crate) struct Replay {
    capacity: usize,
    added: u64,
    /// Those of them that never happened.
    imagined: u64,
    entries: Vec<Entry>,
    /// Each row's stack, then its next stack, unless there are `frames`.
    stacks: Vec<f64>,
    frames: Option<Frames>,
    decisions: Vec<f32>,
    next_masks: Vec<bool>,
    costs: Vec<f32>,
    /// For each instance, the number of the transition that awaits its successor.
    unfinished: Vec<Option<u64>>,
}

/// A batch of transitions. A target is `rewards + discounts * value(next_inputs)`.
pub(crate) struct Sample {
    pub inputs: Matrix,
    pub decisions: Matrix,
    pub rewards: Vec<f32>,
    pub discounts: Vec<f32>,
    pub next_inputs: Matrix,
    next_masks: Vec<bool>,
    starts: Vec<usize>,
    next_starts: Vec<usize>,
    /// Room for a stack and for the batch's inputs, where they come from `frames`.
    unpacked: (Vec<f64>, Vec<f32>),
}

impl Sample {
    pub fn new(context: &Context) -> Self {
        let size = context.settings.batch_size;
        Self {
            inputs: Matrix::zeros(context.input_len(), size),
            decisions: Matrix::zeros(context.actions.decision_len(), size),
            rewards: vec![0.0; size],
            discounts: vec![0.0; size],
            next_inputs: Matrix::zeros(context.input_len(), size),
            next_masks: vec![true; size * context.mask_len],
            starts: vec![0; size],
            next_starts: vec![0; size],
            unpacked: Default::default(),
        }
    }

    /// Empty if everything is legal. A final state that allows nothing counts as allowing everything.
    pub fn next_mask(&self, column: usize) -> &[bool] {
        let len = self.next_masks.len() / self.rewards.len();
        Some(&self.next_masks[column * len..][..len]).filter(|mask| mask.contains(&true)).unwrap_or_default()
    }
}

/// Writes a row of a ring that is still growing or already full.
#[inline]
pub(super) fn put<T: Copy>(ring: &mut Vec<T>, row: usize, values: &[T]) {
    match ring.get_mut(row * values.len()..(row + 1) * values.len()) {
        Some(old) => old.copy_from_slice(values),
        None => ring.extend_from_slice(values),
    }
}

impl Replay {
    pub fn new(context: &Context) -> Self {
        let capacity = context.settings.buffer_size;
        let unfinished = vec![None; context.settings.n_envs];
        Self {
            capacity,
            added: 0,
            imagined: 0,
            entries: vec![],
            stacks: vec![],
            frames: Frames::new(&context.normaliser.encoder),
            decisions: vec![],
            next_masks: vec![],
            costs: vec![],
            unfinished,
        }
    }

    /// How many real transitions there have been.
    pub fn added(&self) -> u64 {
        self.added - self.imagined
    }

    /// It must stand alone, between two of its instance's episodes.
    pub fn add_imagined(&mut self, transition: &Transition) {
        self.add(transition);
        self.imagined += 1;
    }

    pub fn add(&mut self, transition: &Transition) {
        let capacity = self.capacity as u64;
        let row = (self.added % capacity) as usize;
        let ended = transition.terminated || transition.truncated;
        let previous = std::mem::replace(&mut self.unfinished[transition.instance], (!ended).then_some(self.added));
        let previous = previous.filter(|own| self.added - own < capacity).map(|own| (own % capacity) as usize);
        if let Some(previous) = previous {
            self.entries[previous].successor = row as u32;
        }
        if let Some(frames) = &mut self.frames {
            if let Some(old) = self.entries.get(row).filter(|old| old.successor < TERMINATED) {
                frames.detach(row, old.successor as usize);
            }
            frames.put(row, previous, transition);
        } else {
            put(&mut self.stacks, 2 * row, transition.stack);
            put(&mut self.stacks, 2 * row + 1, transition.next_stack);
        }
        let successor = if transition.terminated { TERMINATED } else { OPEN };
        put(&mut self.entries, row, &[Entry { reward: transition.reward, successor }]);
        put(&mut self.decisions, row, transition.decision);
        put(&mut self.next_masks, row, transition.next_mask);
        put(&mut self.costs, row, transition.costs);
        self.added += 1;
    }

    pub fn abandon_episodes(&mut self) {
        self.unfinished.fill(None);
    }

    /// Fills `sample` with transitions drawn uniformly, each run on for up to `n_steps` rewards.
    pub fn draw(&self, n_steps: usize, context: &mut Context, sample: &mut Sample) {
        let encoder = &context.normaliser.encoder;
        let training_reward = context.normaliser.reward_map();
        let raw_len = encoder.raw_len();
        let decision_len = sample.decisions.rows();
        let mask_len = context.mask_len;
        let limits = context.lagrangian.len();
        let (scale, _) = context.normaliser.reward_scale_and_clip();
        sample.starts.fill_with(|| context.rng.random_range(0..self.entries.len() as u32) as usize);
        for column in 0..sample.rewards.len() {
            let first = sample.starts[column];
            let mut last = first;
            let mut reward = 0.0;
            let mut discount = 1.0;
            for remaining in (0..n_steps).rev() {
                let entry = self.entries[last];
                let mut own = training_reward(entry.reward);
                if limits > 0 {
                    own = context.lagrangian.charge(own, scale, &self.costs[last * limits..][..limits]);
                }
                reward += discount * own;
                discount *= if entry.successor == TERMINATED { 0.0 } else { context.settings.gamma };
                if remaining == 0 || entry.successor >= TERMINATED {
                    break;
                }
                last = entry.successor as usize;
            }
            sample.rewards[column] = reward;
            sample.discounts[column] = discount;
            sample.starts[column] = 2 * first * raw_len;
            sample.next_starts[column] = (2 * last + 1) * raw_len;
            sample.decisions.set_column(column, 0, &self.decisions[first * decision_len..][..decision_len]);
            if mask_len > 0 {
                put(&mut sample.next_masks, column, &self.next_masks[last * mask_len..][..mask_len]);
            }
        }
        let Sample { starts, next_starts, unpacked, inputs, next_inputs, .. } = sample;
        let Some(perception) = &mut context.perception else {
            self.encode(encoder, starts, unpacked, inputs);
            return self.encode(encoder, next_starts, unpacked, next_inputs);
        };
        self.encode(encoder, next_starts, unpacked, &mut perception.batch_of(starts.len()).inputs);
        perception.forward_target(next_inputs);
        self.encode(encoder, starts, unpacked, &mut perception.batch.inputs);
        perception.forward(inputs);
    }

    /// The stack at `start`, which is where `stacks` would have it.
    fn stack<'a>(&'a self, encoder: &Encoder, start: usize, room: &'a mut Vec<f64>) -> &'a [f64] {
        let Some(frames) = &self.frames else { return &self.stacks[start..] };
        room.resize(encoder.raw_len(), 0.0);
        frames.read(start / room.len() / 2, start / room.len() % 2 == 1, room);
        room
    }

    fn encode(
        &self,
        encoder: &Encoder,
        starts: &[usize],
        (stack, rows): &mut (Vec<f64>, Vec<f32>),
        inputs: &mut Matrix,
    ) {
        if self.frames.is_none() {
            return encoder.encode_batch(&self.stacks, starts, inputs);
        }
        let width = encoder.width();
        rows.resize(starts.len() * width, 0.0);
        for (&start, row) in starts.iter().zip(rows.chunks_mut(width)) {
            encoder.encode(self.stack(encoder, start, stack), row);
        }
        inputs.set_columns(0, width, |column| &rows[column * width..]);
    }

    /// The network's inputs for up to `count` states, spread over the latest `span` transitions.
    pub fn recent_features(&self, context: &Context, span: usize, count: usize) -> Vec<f32> {
        let encoder = &context.normaliser.encoder;
        let span = span.min(self.entries.len());
        let mut features = vec![0.0; span.min(count) * encoder.width()];
        for (index, own) in features.chunks_mut(encoder.width()).enumerate() {
            let row = (self.added - 1 - (index * span / span.min(count)) as u64) % self.capacity as u64;
            encoder.encode(self.stack(encoder, 2 * row as usize * encoder.raw_len(), &mut Vec::new()), own);
        }
        features
    }

    pub fn persist(&mut self, archive: &mut Archive) -> Result<(), LearnError> {
        archive.value("replay.added", &mut self.added)?;
        archive.value("replay.unfinished", &mut self.unfinished)?;
        archive.list("replay.entries", &mut self.entries)?;
        archive.list("replay.stacks", &mut self.stacks)?;
        // A checkpoint of format 1 has images in `stacks` too, and goes on that way.
        self.frames.take_if(|_| !archive.may_have("replay.reached"));
        self.frames.iter_mut().try_for_each(|frames| frames.persist(archive))?;
        archive.value_if_any("replay.imagined", &mut self.imagined)?;
        archive.list("replay.decisions", &mut self.decisions)?;
        archive.list_if_any("replay.costs", &mut self.costs)?;
        archive.flags("replay.next_masks", &mut self.next_masks)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use rlsmith_env::{Space, Spaces};
    use serde_json::json;

    use super::*;
    use crate::{Algorithm, Config};

    #[test]
    fn images_are_kept_once_and_read_back_as_whole_stacks_after_the_ring_wraps() {
        let image =
            json!({"kind": "box", "shape": [8, 8], "low": vec![0; 64], "high": vec![255; 64], "dtype": "uint8"});
        let observation = Space::tuple([Space::continuous(&[0.0], &[1.0]), serde_json::from_value(image).unwrap()]);
        let values = json!({"n_envs": 2, "buffer_size": 7, "frame_stack": 3, "clock": 9});
        let config = Config::new(Algorithm::parse("dqn").unwrap()).with(values.as_object().unwrap()).unwrap();
        let mut context = Context::new(config.settings(), Spaces::new(observation, Space::discrete(2)), 0, 1).unwrap();
        let encoder = context.normaliser.encoder.clone();
        let mut replays = [Replay::new(&context), Replay { frames: None, ..Replay::new(&context) }];
        let mut observe = || {
            (0..65)
                .map(|at| if at == 0 { context.rng.random() } else { context.rng.random::<u8>().into() })
                .collect::<Vec<f64>>()
        };
        let mut stacks = [vec![0.0; encoder.raw_len()], vec![0.0; encoder.raw_len()]];
        for step in 0..60 {
            let instance = usize::from(step % 3 == 0);
            if step < 2 {
                encoder.start_stack(&mut stacks[instance], &observe());
            }
            let stack = &stacks[instance].clone();
            encoder.push_frame(&mut stacks[instance], &observe(), &[], 0.0);
            let (next_stack, truncated) = (&stacks[instance], step % 11 == 10);
            let (decision, costs, next_mask, terminated) = (&[0.0][..], &[][..], &[][..], false);
            let transition = Transition {
                instance,
                stack,
                decision,
                reward: 0.0,
                costs,
                next_stack,
                next_mask,
                terminated,
                truncated,
            };
            replays.iter_mut().for_each(|replay| replay.add(&transition));
            if truncated {
                encoder.start_stack(&mut stacks[instance], &observe());
            }
            assert!(replays[0].stacks.is_empty());
            for (number, expected) in replays[1].stacks.chunks(encoder.raw_len()).enumerate() {
                assert_eq!(replays[0].stack(&encoder, number * expected.len(), &mut Vec::new()), expected);
            }
        }
    }

    #[test]
    fn targets_add_rewards_within_one_episode_of_one_instance_after_the_ring_wraps() {
        let spaces = Spaces::new(Space::continuous(&[0.0], &[99.0]), Space::discrete(2));
        let values =
            json!({"n_envs": 2, "n_steps": 2, "gamma": 0.5, "buffer_size": 6, "norm_obs": false, "norm_reward": false});
        let config = Config::new(Algorithm::parse("dqn").unwrap()).with(values.as_object().unwrap()).unwrap();
        let mut context = Context::new(config.settings(), spaces, 0, 1).unwrap();
        let mut replay = Replay::new(&context);
        let mut sample = Sample::new(&context);
        // Each state pays its own number. Instance 0 terminates from state 2, and instance 1 is truncated from 11.
        for (instance, state) in [(0, 0.0), (1, 10.0), (0, 1.0), (1, 11.0), (0, 2.0), (1, 20.0), (0, 4.0)] {
            let stack = &[state];
            let next_stack = &[state + 1.0];
            let terminated = state == 2.0;
            let truncated = state == 11.0;
            let decision = &[0.0];
            let reward = state as f32;
            let next_mask = &[];
            replay.add(&Transition {
                instance,
                stack,
                decision,
                reward,
                costs: &[],
                next_stack,
                next_mask,
                terminated,
                truncated,
            });
        }
        replay.draw(context.settings.n_steps, &mut context, &mut sample);
        let target = |at| {
            (sample.inputs[(0, at)] as u8, [sample.rewards[at], sample.discounts[at], sample.next_inputs[(0, at)]])
        };
        let expected = [
            (1, [2.0, 0.0, 3.0]),
            (2, [2.0, 0.0, 3.0]),
            (4, [4.0, 0.5, 5.0]),
            (10, [15.5, 0.25, 12.0]),
            (11, [11.0, 0.5, 12.0]),
            (20, [20.0, 0.5, 21.0]),
        ];
        assert_eq!((0..64).map(target).collect::<BTreeMap<_, _>>(), expected.into());
    }
}
