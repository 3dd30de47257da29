//! What a layer computes for a batch of tokens, and the tape that keeps it for the backward pass.

use ndarray::{Array2, ArrayView2};
use rayon::prelude::*;
use rlsmith_nn::tokens::{rms_norm, swiglu};

use crate::config::{Config, Projection};

const FIELDS: usize = 14;
/// Fewer rows than this are not worth handing to another thread.
const FEWEST_ROWS: usize = 4;

/// Whatever is cheap to compute again, such as the norms, is left out.
pub(super) struct Activations {
    pub input: Array2<f32>,
    /// These two are before their norm and rotation.
    pub queries: Array2<f32>,
    pub keys: Array2<f32>,
    pub attended: Array2<f32>,
    /// The residual stream between attention and the feed-forward network.
    pub middle: Array2<f32>,
    pub gate: Array2<f32>,
    pub up: Array2<f32>,
    pub low_rank: [Array2<f32>; 7],
}

impl Activations {
    pub fn new(config: &Config, rows: usize, rank: usize) -> Self {
        let after = |projection| Array2::zeros((rows, config.shape(projection).0));
        Self {
            input: after(Projection::Down),
            queries: after(Projection::Query),
            keys: after(Projection::Key),
            attended: after(Projection::Query),
            middle: after(Projection::Output),
            gate: after(Projection::Gate),
            up: after(Projection::Up),
            low_rank: Projection::ALL.map(|_| Array2::zeros((rows, rank))),
        }
    }

    /// The two widest are far apart, so that threads share the copying evenly.
    fn fields(&mut self) -> [&mut Array2<f32>; FIELDS] {
        let Self { input, queries, keys, attended, middle, gate, up, low_rank: [q, k, v, o, g, u, d] } = self;
        [gate, input, queries, keys, q, k, v, up, attended, middle, o, g, u, d]
    }
}

/// One layer's activations for every node so far.
#[derive(Default)]
pub(super) struct Tape([Vec<f32>; FIELDS]);

impl Tape {
    /// Keeps its memory, which is slow to get from the system anew.
    pub fn clear(&mut self) {
        for field in &mut self.0 {
            field.clear();
        }
    }

    pub fn append(&mut self, activations: &mut Activations) {
        let pairs = self.0.par_iter_mut().zip(activations.fields());
        pairs.for_each(|(stored, field)| stored.extend_from_slice(flat(field)));
    }

    pub fn gather(&self, nodes: &[u32], activations: &mut Activations) {
        self.0.par_iter().zip(activations.fields()).for_each(|(stored, field)| gather(stored, nodes, field));
    }
}

pub(super) fn gather(stored: &[f32], nodes: &[u32], target: &mut Array2<f32>) {
    let width = target.ncols();
    for_rows(target, |index, row| row.copy_from_slice(&stored[nodes[index] as usize * width..][..width]));
}

pub(super) fn flat(matrix: &Array2<f32>) -> &[f32] {
    matrix.as_slice().expect("matrices are stored by rows")
}

pub(super) fn row(matrix: &Array2<f32>, index: usize) -> &[f32] {
    &flat(matrix)[index * matrix.ncols()..][..matrix.ncols()]
}

pub(super) fn as_rows(values: &[f32], width: usize) -> ArrayView2<'_, f32> {
    ArrayView2::from_shape((values.len() / width, width), values).expect("whole rows")
}

pub(super) fn rows_mut(matrix: &mut Array2<f32>) -> impl IndexedParallelIterator<Item = &mut [f32]> {
    let width = matrix.ncols();
    matrix.as_slice_mut().expect("matrices are stored by rows").par_chunks_mut(width)
}

pub(super) fn for_rows(matrix: &mut Array2<f32>, work: impl Fn(usize, &mut [f32]) + Sync) {
    rows_mut(matrix).enumerate().with_min_len(FEWEST_ROWS).for_each(|(index, row)| work(index, row));
}

pub(super) fn normalise(input: &Array2<f32>, gains: &[f32], config: &Config, output: &mut Array2<f32>) {
    for_rows(output, |index, output| rms_norm(row(input, index), gains, config.epsilon, output));
}

pub(super) fn apply_gate(activations: &Activations, output: &mut Array2<f32>) {
    for_rows(output, |index, output| swiglu(row(&activations.gate, index), row(&activations.up, index), output));
}
