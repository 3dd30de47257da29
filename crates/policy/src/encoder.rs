//! From raw observations to a network's inputs.

use rlsmith_env::{Part, Slot, Space, Spaces};

use crate::view::{Seen, View, Viewing};

/// A discrete observation with more values than this is given to the network as a number, not one-hot.
const MAX_ONE_HOT: u64 = 4096;

/// How one raw value becomes inputs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Input {
    /// One input: `clamp((value - centre) * scale)`, computed in `f64` so that large offsets cost no precision.
    Number,
    /// One input: the value itself.
    Flag,
    /// `count` inputs, of which number `value - start` is 1. A value out of range leaves all at 0.
    OneHot { start: f64, count: usize },
}

impl Input {
    fn width(self) -> usize {
        if let Self::OneHot { count, .. } = self { count } else { 1 }
    }
}

/// Observations become frames, a stack holds the latest frames, and the network's inputs are made from the stack.
#[derive(Clone, Debug)]
pub struct Encoder {
    observation_len: usize,
    view: Option<View>,
    parts: Vec<Part>,
    slots: Vec<Slot>,
    /// One for each raw value of a frame.
    inputs: Vec<Input>,
    only_numbers: bool,
    frames: usize,
    frame_width: usize,
    /// One entry per raw value; only those of numbers are used.
    pub centre: Vec<f64>,
    pub scale: Vec<f64>,
    /// Scaled numbers are held within ± this.
    pub clip: f64,
    pub clock: Option<Clock>,
}

/// One more input, for the decisions that the episode has had. A stack then ends with their number.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Clock {
    /// From this many on, the input stays as it is, so that a longer episode brings nothing unseen.
    pub span: usize,
}

impl Clock {
    /// About unit variance over the span.
    pub const CLIP: f64 = 1.75;

    pub fn centre(self) -> f64 {
        self.span as f64 / 2.0
    }

    pub fn scale(self) -> f64 {
        Self::CLIP / self.centre()
    }

    fn input(self, decisions: f64) -> f32 {
        ((decisions - self.centre()) * self.scale()).clamp(-Self::CLIP, Self::CLIP) as f32
    }
}

impl Encoder {
    /// An encoder for the last `frames` observations that leaves numbers as they are.
    pub fn new(space: &Space, frames: usize) -> Self {
        Self::of(space, Seen { view: None, slots: space.slots(), parts: Vec::new() }, frames)
    }

    /// The same, for frames that are seen in this way.
    pub fn viewing(spaces: &Spaces, viewing: &Viewing, frames: usize) -> Result<Self, String> {
        Ok(Self::of(&spaces.observation, viewing.apply(spaces)?, frames))
    }

    fn of(space: &Space, Seen { view, slots, parts }: Seen, frames: usize) -> Self {
        let input = |slot| match slot {
            Slot::Choice { start, count } if count <= MAX_ONE_HOT => {
                Input::OneHot { start: start as f64, count: count as usize }
            }
            Slot::Flag => Input::Flag,
            _ => Input::Number,
        };
        let inputs: Vec<Input> = slots.iter().copied().map(input).collect();
        Self {
            observation_len: space.flat_len(),
            view,
            parts,
            slots,
            only_numbers: inputs.iter().all(|input| *input == Input::Number),
            frames,
            frame_width: inputs.iter().map(|input| input.width()).sum(),
            centre: vec![0.0; inputs.len()],
            scale: vec![1.0; inputs.len()],
            clip: f32::MAX.into(),
            clock: None,
            inputs,
        }
    }

    /// With a clock that spans this many decisions, or with none for 0.
    pub fn with_clock(self, span: usize) -> Self {
        Self { clock: (span > 0).then_some(Clock { span }), ..self }
    }

    pub fn inputs(&self) -> &[Input] {
        &self.inputs
    }

    pub fn observation_len(&self) -> usize {
        self.observation_len
    }

    /// `None` if a frame is the observation itself.
    pub fn view(&self) -> Option<&View> {
        self.view.as_ref()
    }

    /// Those of a frame.
    pub fn parts(&self) -> &[Part] {
        &self.parts
    }

    pub fn slots(&self) -> &[Slot] {
        &self.slots
    }

    /// The first of the network's inputs that a raw value becomes.
    pub fn input_at(&self, frame: usize, slot: usize) -> usize {
        frame * self.frame_width + self.inputs[..slot].iter().map(|input| input.width()).sum::<usize>()
    }

    pub fn frames(&self) -> usize {
        self.frames
    }

    /// The number of raw values in a stack's frames.
    pub fn frames_len(&self) -> usize {
        self.inputs.len() * self.frames
    }

    /// The number of raw values in a stack, with its clock.
    pub fn raw_len(&self) -> usize {
        self.frames_len() + usize::from(self.clock.is_some())
    }

    #[inline]
    pub fn newest_frame<'a>(&self, stack: &'a [f64]) -> &'a [f64] {
        &stack[self.frames_len() - self.inputs.len()..][..self.inputs.len()]
    }

    #[inline]
    fn write_frame(&self, observation: &[f64], frame: &mut [f64]) {
        match &self.view {
            Some(view) => view.write(observation, frame),
            None => frame.copy_from_slice(observation),
        }
    }

    /// An episode's first frame stands in for those before it.
    #[inline]
    pub fn start_stack(&self, stack: &mut [f64], observation: &[f64]) {
        let (frames, clock) = stack.split_at_mut(self.frames_len());
        let (first, rest) = frames.split_at_mut(self.inputs.len());
        self.write_frame(observation, first);
        rest.chunks_exact_mut(first.len()).for_each(|frame| frame.copy_from_slice(first));
        clock.fill(0.0);
    }

    /// `decision` led to the observation, and the step that gave it paid `reward`.
    #[inline]
    pub fn push_frame(&self, stack: &mut [f64], observation: &[f64], decision: &[f32], reward: f64) {
        let (frames, clock) = stack.split_at_mut(self.frames_len());
        let kept = frames.len() - self.inputs.len();
        if kept > 0 {
            frames.copy_within(self.inputs.len().., 0);
        }
        self.write_frame(observation, &mut frames[kept..]);
        if let Some(view) = &self.view {
            view.write_tail(decision, reward, frames);
        }
        if let [decisions] = clock {
            *decisions += 1.0;
        }
    }

    /// The number of network inputs.
    pub fn width(&self) -> usize {
        self.frame_width * self.frames + usize::from(self.clock.is_some())
    }

    /// Encodes a stack of raw frames, oldest first.
    #[inline]
    pub fn encode(&self, stack: &[f64], features: &mut [f32]) {
        let len = self.inputs.len();
        let (centre, scale) = (&self.centre[..len], &self.scale[..len]);
        if let Some(clock) = self.clock {
            features[self.width() - 1] = clock.input(stack[self.frames_len()]);
        }
        for frame in 0..self.frames {
            let (raw, features) = (&stack[frame * len..][..len], &mut features[frame * self.frame_width..]);
            let number = |index: usize| self.scaled(raw[index], centre[index], scale[index]);
            if self.only_numbers {
                features[..len].iter_mut().enumerate().for_each(|(index, feature)| *feature = number(index));
                continue;
            }
            let mut at = 0;
            for (index, input) in self.inputs.iter().enumerate() {
                match *input {
                    Input::Number => features[at] = number(index),
                    Input::Flag => features[at] = raw[index] as f32,
                    Input::OneHot { start, count } => {
                        features[at..at + count].fill(0.0);
                        if (0.0..count as f64).contains(&(raw[index] - start)) {
                            features[at + (raw[index] - start) as usize] = 1.0;
                        }
                        at += count - 1;
                    }
                }
                at += 1;
            }
        }
    }

    /// Encodes many stacks into the first rows of `batch`, a column each. `stack_start` gives a column's place in `raw`.
    pub fn encode_batch(&self, raw: &[f64], stack_starts: &[usize], batch: &mut rlsmith_nn::Matrix) {
        let mut row = 0;
        for offset in 0..self.frames_len() {
            let index = offset % self.inputs.len();
            let values = stack_starts.iter().map(|start| raw[start + offset]);
            match self.inputs[index] {
                Input::Number => {
                    let (centre, scale) = (self.centre[index], self.scale[index]);
                    batch
                        .row_mut(row)
                        .iter_mut()
                        .zip(values)
                        .for_each(|(to, value)| *to = self.scaled(value, centre, scale));
                }
                Input::Flag => batch.row_mut(row).iter_mut().zip(values).for_each(|(to, value)| *to = value as f32),
                Input::OneHot { start, count } => {
                    (row..row + count).for_each(|row| batch.row_mut(row).fill(0.0));
                    for (column, value) in values.enumerate() {
                        if (0.0..count as f64).contains(&(value - start)) {
                            batch[(row + (value - start) as usize, column)] = 1.0;
                        }
                    }
                    row += count - 1;
                }
            }
            row += 1;
        }
        if let Some(clock) = self.clock {
            for (to, start) in batch.row_mut(row).iter_mut().zip(stack_starts) {
                *to = clock.input(raw[start + self.frames_len()]);
            }
        }
    }

    #[inline]
    fn scaled(&self, value: f64, centre: f64, scale: f64) -> f32 {
        let scaled = (value - centre) * scale;
        // Not `clamp`, whose handling of NaN costs several instructions; observations are checked to be finite.
        let scaled = if scaled > self.clip { self.clip } else { scaled };
        (if scaled < -self.clip { -self.clip } else { scaled }) as f32
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_offsets_keep_their_small_differences_and_choices_are_one_hot() {
        let mut encoder = Encoder::new(&Space::tuple([Space::discrete(3), Space::continuous(&[0.0], &[2e9])]), 2);
        (encoder.centre[1], encoder.scale[1], encoder.clip) = (1e9, 0.5, 10.0);
        let encoder = encoder.with_clock(4);
        let mut stack = [9.0; 5];
        encoder.start_stack(&mut stack, &[2.0, 1e9 + 5.0]);
        encoder.push_frame(&mut stack, &[7.0, 0.0], &[], 0.0);
        let expected = [0.0, 0.0, 1.0, 2.5, 0.0, 0.0, 0.0, -10.0, -0.875];

        let mut features = [f32::NAN; 9];
        encoder.encode(&stack, &mut features);
        assert_eq!(features, expected);

        let mut batch = rlsmith_nn::Matrix::zeros(9, 1);
        batch.fill(f32::NAN);
        encoder.encode_batch(&stack, &[0], &mut batch);
        assert_eq!(std::array::from_fn(|row| batch[(row, 0)]), expected);
    }
}
