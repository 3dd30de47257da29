//! A replay buffer's observations, where they hold images: each frame is kept once, in its own type.
//!
//! A row holds the frame that its transition reached. Its stack is found by going back through the rows before it, and
//! a row with none before it has its whole stack kept apart.

use std::collections::BTreeMap;
use std::ops::Range;

use rlsmith_policy::internal::Encoder;

use crate::archive::Archive;
use crate::error::LearnError;
use crate::transition::Transition;

const NO_ROW: u32 = u32::MAX;

/// The runs of a frame's values, each with the bytes that one of them takes. `None` if it has no image.
fn runs(encoder: &Encoder) -> Option<Vec<(Range<usize>, usize)>> {
    let (mut runs, mut end) = (Vec::new(), 0);
    for part in encoder.parts().iter().filter(|part| part.image().is_some()) {
        let bytes = match part.dtype.as_str() {
            "uint8" | "bool" => 1,
            "float32" | "float16" | "int8" | "int16" | "uint16" => 4,
            _ => 8,
        };
        runs.extend([(end..part.slots.start, 8), (part.slots.clone(), bytes)]);
        end = part.slots.end;
    }
    runs.push((end..encoder.inputs().len(), 8));
    Some(runs).filter(|runs| runs.len() > 1)
}

fn frame_bytes(runs: &[(Range<usize>, usize)]) -> usize {
    runs.iter().map(|(slots, bytes)| slots.len() * bytes).sum()
}

/// What a transition's observations take, if one in ten starts an episode.
pub(crate) fn replayed_bytes(encoder: &Encoder, is_relabelled: bool) -> f64 {
    let frames = if is_relabelled { 1.0 + encoder.frames() as f64 } else { 1.1 };
    runs(encoder).map_or(16.0 * encoder.raw_len() as f64, |runs| frames * frame_bytes(&runs) as f64)
}

pub(super) struct Frames {
    runs: Vec<(Range<usize>, usize)>,
    frame_bytes: usize,
    frame_len: usize,
    depth: usize,
    reached: Vec<u8>,
    previous: Vec<u32>,
    /// Of each row's stack, if there is a clock.
    clocks: Vec<f64>,
    /// Oldest first, without the repeats of the oldest.
    starts: BTreeMap<u32, Vec<u8>>,
}

impl Frames {
    /// `None` if there is no image.
    pub fn new(encoder: &Encoder) -> Option<Self> {
        let runs = runs(encoder)?;
        let (frame_bytes, frame_len, depth) = (frame_bytes(&runs), encoder.inputs().len(), encoder.frames());
        let (reached, previous, clocks, starts) = Default::default();
        Some(Self { runs, frame_bytes, frame_len, depth, reached, previous, clocks, starts })
    }

    fn pack(&self, frame: &[f64], bytes: &mut Vec<u8>) {
        for (slots, size) in &self.runs {
            let values = frame[slots.clone()].iter();
            match size {
                1 => bytes.extend(values.map(|&value| value as u8)),
                4 => bytes.extend(values.flat_map(|&value| (value as f32).to_le_bytes())),
                _ => bytes.extend(values.flat_map(|value| value.to_le_bytes())),
            }
        }
    }

    fn unpack(&self, mut bytes: &[u8], frame: &mut [f64]) {
        for (slots, size) in &self.runs {
            let values = frame[slots.clone()].iter_mut();
            match size {
                1 => values.zip(bytes).for_each(|(value, &own)| *value = own.into()),
                4 => values.zip(bytes.as_chunks().0).for_each(|(value, &own)| *value = f32::from_le_bytes(own).into()),
                _ => values.zip(bytes.as_chunks().0).for_each(|(value, &own)| *value = f64::from_le_bytes(own)),
            }
            bytes = &bytes[slots.len() * size..];
        }
    }

    /// The frames up to the one that a row reached, newest first, as far back as they go.
    fn history(&self, row: usize) -> impl Iterator<Item = &[u8]> {
        let earlier = |&row: &usize| Some(self.previous[row]).filter(|&own| own != NO_ROW).map(|own| own as usize);
        std::iter::successors(Some(row), earlier).flat_map(|row| {
            let start = if self.previous[row] == NO_ROW { self.starts.get(&(row as u32)) } else { None };
            let start = start.map_or(&[][..], Vec::as_slice).chunks(self.frame_bytes).rev();
            [&self.reached[row * self.frame_bytes..][..self.frame_bytes]].into_iter().chain(start)
        })
    }

    /// Call it before a row is written over, with the row that follows it.
    pub fn detach(&mut self, row: usize, successor: usize) {
        let mut frames: Vec<&[u8]> = self.history(row).take(self.depth).collect();
        frames.reverse();
        self.starts.insert(successor as u32, frames.concat());
        self.previous[successor] = NO_ROW;
    }

    pub fn put(&mut self, row: usize, previous: Option<usize>, transition: &Transition) {
        let (stack, clock) = transition.stack.split_at(self.depth * self.frame_len);
        self.starts.remove(&(row as u32));
        if previous.is_none() {
            let frames: Vec<&[f64]> = stack.chunks(self.frame_len).collect();
            let repeats = frames.iter().take_while(|&frame| *frame == frames[0]).count().max(1) - 1;
            let mut bytes = Vec::with_capacity((self.depth - repeats) * self.frame_bytes);
            frames[repeats..].iter().for_each(|frame| self.pack(frame, &mut bytes));
            self.starts.insert(row as u32, bytes);
        }
        let mut bytes = Vec::with_capacity(self.frame_bytes);
        self.pack(&transition.next_stack[stack.len() - self.frame_len..], &mut bytes);
        super::replay::put(&mut self.reached, row, &bytes);
        super::replay::put(&mut self.previous, row, &[previous.map_or(NO_ROW, |row| row as u32)]);
        super::replay::put(&mut self.clocks, row, clock);
    }

    /// Writes a row's stack, or the one that it reached.
    pub fn read(&self, row: usize, is_next: bool, stack: &mut [f64]) {
        let (frames, clock) = stack.split_at_mut(self.depth * self.frame_len);
        let mut history = self.history(row).skip(usize::from(!is_next));
        let mut bytes = &[][..];
        for frame in frames.chunks_mut(self.frame_len).rev() {
            bytes = history.next().unwrap_or(bytes);
            self.unpack(bytes, frame);
        }
        clock.iter_mut().for_each(|decisions| *decisions = self.clocks[row] + f64::from(is_next));
    }

    pub fn persist(&mut self, archive: &mut Archive) -> Result<(), LearnError> {
        archive.list("replay.reached", &mut self.reached)?;
        archive.list("replay.previous", &mut self.previous)?;
        archive.list("replay.clocks", &mut self.clocks)?;
        let mut sizes: Vec<[u32; 2]> = self.starts.iter().map(|(&row, bytes)| [row, bytes.len() as u32]).collect();
        let mut all: Vec<u8> = self.starts.values().flatten().copied().collect();
        archive.list("replay.start_sizes", &mut sizes)?;
        archive.list("replay.starts", &mut all)?;
        let mut bytes = all.into_iter();
        self.starts = sizes.iter().map(|&[row, len]| (row, bytes.by_ref().take(len as usize).collect())).collect();
        Ok(())
    }
}
