//! From the outputs of a branch's last layer to its features.

use super::convolution::Patches;
use crate::{Matrix, slice};

/// A list of this many items has a fullness of one.
pub const HALF_FULL: f32 = 8.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pooling {
    /// The outputs are the features.
    None,
    /// Each filter's expected column, and then each one's expected row, under a softmax over the patches (Finn et al.,
    /// 2016). Both run from -1 to 1.
    Points { height: usize, width: usize },
    /// Each filter's largest output over the items that are there, then each one's mean, and then how full the list is:
    /// `2 n / (n + HALF_FULL)`. If `is_flagged`, an item's first input says whether it is there.
    Items { is_flagged: bool },
}

/// A batch's rows, or a single sample's values.
pub(super) struct Rows<T> {
    values: T,
    stride: usize,
    columns: usize,
}

impl<'a> From<&'a Matrix> for Rows<&'a [f32]> {
    fn from(matrix: &'a Matrix) -> Self {
        Self { stride: matrix.stride(), columns: matrix.columns(), values: matrix.padded() }
    }
}

impl<'a> From<&'a mut Matrix> for Rows<&'a mut [f32]> {
    fn from(matrix: &'a mut Matrix) -> Self {
        Self { stride: matrix.stride(), columns: matrix.columns(), values: matrix.padded_mut() }
    }
}

impl<T: AsRef<[f32]>> Rows<T> {
    pub fn of_one(values: T) -> Self {
        Self { values, stride: 1, columns: 1 }
    }

    #[inline]
    pub fn row(&self, row: usize) -> &[f32] {
        &self.values.as_ref()[row * self.stride..][..self.columns]
    }
}

impl Rows<&mut [f32]> {
    #[inline]
    fn row_mut(&mut self, row: usize) -> &mut [f32] {
        &mut self.values[row * self.stride..][..self.columns]
    }

    pub fn starting_at(self, row: usize) -> Self {
        Self { values: &mut self.values[row * self.stride..], ..self }
    }
}

#[inline]
fn combine(target: &mut [f32], source: &[f32], rule: impl Fn(f32, f32) -> f32) {
    target.iter_mut().zip(source).for_each(|(to, &from)| *to = rule(*to, from));
}

#[inline]
fn larger(a: f32, b: f32) -> f32 {
    if b > a { b } else { a }
}

/// Whether each of a list's first items is there, for each sample.
#[derive(Clone, Debug, Default)]
pub(super) struct Presence {
    flags: Vec<f32>,
    counts: Vec<f32>,
}

impl Presence {
    /// Returns how many items, from the first, cover all that are there.
    pub fn read(&mut self, origins: &[usize], is_flagged: bool, input: &Rows<&[f32]>) -> usize {
        self.flags.clear();
        self.counts.clear();
        self.counts.resize(input.columns, 0.0);
        let is_used = |&origin: &usize| !is_flagged || input.row(origin).iter().any(|&flag| flag > 0.0);
        let reach = origins.iter().rposition(is_used).map_or(0, |last| last + 1);
        for (item, &origin) in origins[..reach].iter().enumerate() {
            self.flags.extend(input.row(origin).iter().map(|&flag| f32::from(!is_flagged || flag > 0.0)));
            combine(&mut self.counts, &self.flags[item * input.columns..], |count, flag| count + flag);
        }
        reach
    }

    pub fn of(&self, item: usize) -> &[f32] {
        &self.flags[item * self.counts.len()..][..self.counts.len()]
    }
}

impl Pooling {
    pub fn features(self, patches: usize, filters: usize) -> usize {
        match self {
            Self::None => patches * filters,
            Self::Points { .. } => 2 * filters,
            Self::Items { .. } => 2 * filters + 1,
        }
    }

    /// A patch's column and row, from -1 to 1.
    pub fn place(patch: usize, height: usize, width: usize) -> [f32; 2] {
        [(patch % width, width), (patch / width, height)].map(|(at, side)| (2 * at + 1) as f32 / side as f32 - 1.0)
    }

    /// For points the outputs become their probabilities, and for items those of absent ones become zero.
    pub(super) fn forward(
        self,
        Patches { layer, count }: Patches,
        presence: &Presence,
        mut outputs: Rows<&mut [f32]>,
        mut features: Rows<&mut [f32]>,
    ) {
        let filters = layer.filters;
        let rows = || (0..count).flat_map(|patch| (0..filters).map(move |filter| (patch * filters + filter, filter)));
        match self {
            Self::None => (0..count * filters).for_each(|row| features.row_mut(row).copy_from_slice(outputs.row(row))),
            Self::Points { height, width } => {
                // The features first hold each filter's largest output and its total.
                for filter in 0..filters {
                    features.row_mut(filter).fill(f32::MIN);
                    features.row_mut(filters + filter).fill(0.0);
                }
                rows().for_each(|(row, filter)| combine(features.row_mut(filter), outputs.row(row), larger));
                rows().for_each(|(row, filter)| combine(outputs.row_mut(row), features.row(filter), |x, top| x - top));
                slice::exp(outputs.values);
                rows().for_each(|(row, own)| combine(features.row_mut(filters + own), outputs.row(row), |a, b| a + b));
                rows().for_each(|(row, own)| combine(outputs.row_mut(row), features.row(filters + own), |a, b| a / b));
                (0..2 * filters).for_each(|row| features.row_mut(row).fill(0.0));
                for patch in 0..count {
                    for (axis, at) in Self::place(patch, height, width).into_iter().enumerate() {
                        for filter in 0..filters {
                            let chances = outputs.row(patch * filters + filter);
                            combine(features.row_mut(axis * filters + filter), chances, |sum, own| sum + own * at);
                        }
                    }
                }
            }
            Self::Items { .. } => {
                (0..2 * filters).for_each(|row| features.row_mut(row).fill(0.0));
                for (row, filter) in rows() {
                    combine(outputs.row_mut(row), presence.of(row / filters), |output, flag| output * flag);
                    combine(features.row_mut(filter), outputs.row(row), larger);
                    combine(features.row_mut(filters + filter), outputs.row(row), |sum, own| sum + own);
                }
                for row in filters..2 * filters {
                    combine(features.row_mut(row), &presence.counts, |sum, count| sum / larger(count, 1.0));
                }
                combine(features.row_mut(2 * filters), &presence.counts, |_, count| 2.0 * count / (count + HALF_FULL));
            }
        }
    }

    /// Adds to the gradient of the outputs. That of the features is used up.
    pub(super) fn backward(
        self,
        Patches { layer, count }: Patches,
        presence: &Presence,
        outputs: &Matrix,
        features: Rows<&mut [f32]>,
        mut on_features: Rows<&mut [f32]>,
        gradient: &mut Matrix,
    ) {
        let filters = layer.filters;
        for row in 0..count * filters {
            let (patch, filter) = (row / filters, row % filters);
            let (outputs, gradient) = (outputs.row(row), gradient.row_mut(row));
            match self {
                Self::None => combine(gradient, on_features.row(row), |sum, own| sum + own),
                Self::Points { height, width } => {
                    for (axis, at) in Self::place(patch, height, width).into_iter().enumerate() {
                        let own = axis * filters + filter;
                        let terms = outputs.iter().zip(features.row(own)).zip(on_features.row(own));
                        for (sum, ((chance, expected), pull)) in gradient.iter_mut().zip(terms) {
                            *sum += chance * (at - expected) * pull;
                        }
                    }
                }
                Self::Items { .. } => {
                    let means = on_features.row(filters + filter).iter().zip(&presence.counts);
                    for (sum, (pull, &count)) in gradient.iter_mut().zip(means) {
                        *sum += pull / larger(count, 1.0);
                    }
                    // Of equal items only the first is the largest.
                    let terms = outputs.iter().zip(features.row(filter)).zip(on_features.row_mut(filter));
                    for (sum, ((output, top), pull)) in gradient.iter_mut().zip(terms) {
                        let taken = if output == top { *pull } else { 0.0 };
                        *sum += taken;
                        *pull -= taken;
                    }
                }
            }
        }
    }
}
