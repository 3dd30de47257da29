//! The scale of an image or a list. Every pixel of a channel, and every item of a list, gets the same one, since the
//! same weights read them all.

use rlsmith_env::{Form, Part, Slot};
use rlsmith_policy::internal::Encoder;
use serde::{Deserialize, Serialize};

use crate::moments::Moments;

/// After the first few frames, only one in this many is looked at.
const STRIDE: u64 = 64;
/// A channel that is nearly always dark is scaled as if its deviation were this share of its range.
const LEAST_DEVIATION: f64 = 0.25;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct PooledMoments {
    frames: u64,
    /// For each channel or each value of an item, with its count.
    moments: Vec<(Moments, f64)>,
}

#[derive(Clone)]
pub(crate) struct Pooled {
    pub part: Part,
    pub statistics: PooledMoments,
}

impl Pooled {
    /// Until anything is added, an image is scaled by its bounds.
    pub fn new(part: Part, encoder: &mut Encoder) -> Self {
        for slot in part.slots.clone().filter(|_| part.image().is_some()) {
            encoder.scale[slot] = range(encoder.slots()[slot]).map_or(1.0, f64::recip);
        }
        let mut pooled = Self { part, statistics: PooledMoments::default() };
        pooled.statistics.moments.resize(pooled.group(pooled.part.slots.len() - 1) + 1, Default::default());
        pooled
    }

    fn group(&self, at: usize) -> usize {
        match self.part.form {
            Form::Image(image) => at / image.index(1, 0, 0) * image.depth + at % image.depth,
            Form::List { item_len, .. } => at % item_len,
            Form::Plain => at,
        }
    }

    pub fn add(&mut self, frame: &[f64], encoder: &mut Encoder) {
        self.statistics.frames += 1;
        if self.statistics.frames > STRIDE && !self.statistics.frames.is_multiple_of(STRIDE) {
            return;
        }
        let values = &frame[self.part.slots.clone()];
        for (at, &value) in values.iter().enumerate() {
            let group = self.group(at);
            if !matches!(self.part.form, Form::List { is_flagged: true, .. }) || values[at - group] > 0.0 {
                let (moments, count) = &mut self.statistics.moments[group];
                *count += 1.0;
                moments.add(value, count.recip());
            }
        }
        self.refresh(encoder);
    }

    pub fn refresh(&self, encoder: &mut Encoder) {
        let scales: Vec<_> = self.statistics.moments.iter().map(|(own, count)| own.inverse_deviation(*count)).collect();
        for (at, slot) in self.part.slots.clone().enumerate().filter(|_| self.statistics.frames > 0) {
            let group = self.group(at);
            let most = self.part.image().and(range(encoder.slots()[slot])).map(|range| 1.0 / (LEAST_DEVIATION * range));
            encoder.centre[slot] = self.statistics.moments[group].0.mean;
            encoder.scale[slot] = scales[group].into_iter().chain(most).reduce(f64::min).unwrap_or(1.0);
        }
    }
}

fn range(slot: Slot) -> Option<f64> {
    let Slot::Number { low, high, .. } = slot else { return None };
    Some(high - low).filter(|range| (1e-9..1e9).contains(range))
}
