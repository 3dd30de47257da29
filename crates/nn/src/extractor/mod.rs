//! A feature extractor: what comes before the dense networks when there are images or lists to read, or things to
//! remember.

mod convolution;
mod layout;
mod pooling;
mod recurrence;
#[cfg(test)]
mod tests;

use std::sync::Arc;

pub use self::convolution::Convolution;
use self::convolution::Patches;
pub use self::layout::{Branch, Layout, Pointer};
pub use self::pooling::{HALF_FULL, Pooling};
use self::pooling::{Presence, Rows};
use self::recurrence::RecurrentPass;
use crate::matrix::Aligned;
use crate::{Init, Matrix, Rng};

/// The score of an item that is not there.
pub const ABSENT: f32 = -1e4;

#[derive(Clone, Debug)]
pub struct Extractor {
    layout: Arc<Layout>,
    parameters: Aligned,
}

/// What a branch's layers gave in a pass.
#[derive(Clone, Debug)]
struct Trace<T> {
    outputs: Vec<T>,
    presence: Presence,
    /// For a list, how many items were looked at.
    reach: usize,
}

/// The working memory for batches of one size.
#[derive(Clone, Debug)]
pub struct ExtractorPass {
    traces: Vec<Trace<Matrix>>,
    gradients: Vec<Vec<Matrix>>,
    features: Matrix,
    /// Of the branches' features.
    on_features: Matrix,
    /// With the features and the states.
    recurrent: Option<(RecurrentPass, Matrix)>,
}

/// The working memory for single samples.
#[derive(Clone, Debug)]
pub struct ExtractorScratch {
    traces: Vec<Trace<Vec<f32>>>,
    output: Vec<f32>,
    recurrent: Vec<f32>,
}

impl<T> Trace<T> {
    fn new(branch: &Branch, output: impl Fn(usize) -> T) -> Self {
        let outputs = branch.layers.iter().map(|layer| output(layer.outputs())).collect();
        Self { outputs, presence: Presence::default(), reach: usize::MAX }
    }

    fn look(&mut self, branch: &Branch, input: &Rows<&[f32]>) {
        if let Pooling::Items { is_flagged } = branch.pooling {
            self.reach = self.presence.read(&branch.layers[0].origins, is_flagged, input);
        }
    }

    fn patches<'a>(&self, layer: &'a Convolution) -> Patches<'a> {
        Patches { layer, count: self.reach.min(layer.origins.len()) }
    }
}

impl ExtractorPass {
    pub fn new(layout: &Layout, samples: usize) -> Self {
        let matrix = |rows| Matrix::zeros(rows, samples);
        let traces: Vec<_> = layout.branches.iter().map(|branch| Trace::new(branch, matrix)).collect();
        Self {
            gradients: traces.iter().map(|trace| trace.outputs.clone()).collect(),
            traces,
            features: matrix(layout.features()),
            on_features: matrix(layout.features() - layout.plain.len()),
            recurrent: layout.recurrence().map(|own| (own.pass(samples), matrix(layout.outputs()))),
        }
    }

    /// Says what a column's step starts from: this state, or with `None` what the column before it left.
    pub fn start_from(&mut self, column: usize, state: Option<&[f32]>) {
        if let Some((pass, _)) = &mut self.recurrent {
            pass.follows[column] = state.is_none();
            pass.before.set_column(column, 0, state.unwrap_or_default());
        }
    }

    pub fn output(&self) -> &Matrix {
        self.recurrent.as_ref().map_or(&self.features, |(_, output)| output)
    }
}

impl ExtractorScratch {
    pub fn new(layout: &Layout) -> Self {
        let traces = layout.branches.iter().map(|branch| Trace::new(branch, |len| vec![0.0; len])).collect();
        Self { traces, output: vec![0.0; layout.outputs()], recurrent: vec![0.0; 3 * layout.memory] }
    }
}

impl Extractor {
    pub fn new(layout: Layout, rng: &mut Rng) -> Self {
        let mut parameters = vec![0.0; layout.parameter_count()];
        let mut rest = &mut parameters[..];
        for layer in layout.layers() {
            let own;
            (own, rest) = rest.split_at_mut(layer.parameter_count());
            Init::Orthogonal { output_gain: 1.0 }.fill(own, layer.filters, layer.taps.len(), false, rng);
        }
        layout.recurrence().inspect(|recurrence| recurrence.initialise(rest, rng));
        Self { layout: layout.into(), parameters: Aligned::new(&parameters) }
    }

    /// `None` if the number of parameters does not suit the layout.
    pub fn from_parameters(layout: Layout, parameters: &[f32]) -> Option<Self> {
        (parameters.len() == layout.parameter_count())
            .then(|| Self { layout: layout.into(), parameters: Aligned::new(parameters) })
    }

    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    pub fn parameters(&self) -> &[f32] {
        &self.parameters
    }

    pub fn parameters_mut(&mut self) -> &mut [f32] {
        &mut self.parameters
    }

    /// `state` is the recurrent one, which takes its step.
    pub fn forward_one<'a>(&self, input: &[f32], state: &mut [f32], scratch: &'a mut ExtractorScratch) -> &'a [f32] {
        let layout = self.layout();
        scratch.output.iter_mut().zip(&layout.plain).for_each(|(to, &from)| *to = input[from]);
        for (number, (branch, trace)) in layout.branches.iter().zip(&mut scratch.traces).enumerate() {
            trace.look(branch, &Rows::of_one(input));
            for (index, layer) in branch.layers.iter().enumerate() {
                let (patches, own) = (trace.patches(layer), &self.parameters[layout.parameters_of(number, index)]);
                let (earlier, rest) = trace.outputs.split_at_mut(index);
                convolution::forward_one(patches, own, earlier.last().map_or(input, Vec::as_slice), &mut rest[0]);
            }
            let patches = trace.patches(branch.last());
            let outputs = Rows::of_one(&mut trace.outputs[branch.layers.len() - 1][..]);
            let features = Rows::of_one(&mut scratch.output[layout.features_of(number)]);
            branch.pooling.forward(patches, &trace.presence, outputs, features);
        }
        if let Some(recurrence) = layout.recurrence() {
            let (features, states) = scratch.output.split_at_mut(recurrence.inputs);
            recurrence.step(&self.parameters[layout.branch_parameters()..], features, &mut scratch.recurrent, state);
            states.copy_from_slice(state);
        }
        &scratch.output
    }

    pub fn forward<'a>(&self, input: &Matrix, pass: &'a mut ExtractorPass) -> &'a Matrix {
        let layout = self.layout();
        for (row, &from) in layout.plain.iter().enumerate() {
            pass.features.row_mut(row).copy_from_slice(input.row(from));
        }
        for (number, (branch, trace)) in layout.branches.iter().zip(&mut pass.traces).enumerate() {
            trace.look(branch, &input.into());
            for (index, layer) in branch.layers.iter().enumerate() {
                let (patches, own) = (trace.patches(layer), &self.parameters[layout.parameters_of(number, index)]);
                let (earlier, rest) = trace.outputs.split_at_mut(index);
                convolution::forward(patches, own, earlier.last().unwrap_or(input), &mut rest[0]);
            }
            let patches = trace.patches(branch.last());
            let outputs = Rows::from(&mut trace.outputs[branch.layers.len() - 1]);
            let features = Rows::from(&mut pass.features).starting_at(layout.features_of(number).start);
            branch.pooling.forward(patches, &trace.presence, outputs, features);
        }
        if let (Some(recurrence), Some((own, output))) = (layout.recurrence(), &mut pass.recurrent) {
            output.copy_rows(0, &pass.features);
            recurrence.forward(&self.parameters[layout.branch_parameters()..], &pass.features, own, output);
        }
        pass.output()
    }

    /// Follows a forward pass over `input`. `on_learned` is the gradient of the [learned](Layout::learned) outputs.
    /// With a pointer, [`point_backward`](Self::point_backward) must come first.
    pub fn backward(&self, input: &Matrix, pass: &mut ExtractorPass, on_learned: &Matrix, result: &mut [f32]) {
        let layout = self.layout();
        pass.on_features.fill(0.0);
        if let (Some(recurrence), Some((own, _))) = (layout.recurrence(), &mut pass.recurrent) {
            let first = layout.branch_parameters();
            let (parameters, result) = (&self.parameters[first..], &mut result[first..]);
            recurrence.backward(parameters, &pass.features, own, on_learned, &mut pass.on_features, result);
        }
        pass.on_features.add_rows(0, on_learned);
        for (number, branch) in layout.branches.iter().enumerate() {
            let (trace, gradients) = (&pass.traces[number], &mut pass.gradients[number]);
            let (last, first_row) = (branch.layers.len() - 1, layout.features_of(number).start);
            let clear = |gradient: &mut Matrix, layer: &Convolution| {
                let len = trace.patches(layer).count * layer.filters * gradient.stride();
                gradient.padded_mut()[..len].fill(0.0);
            };
            if layout.pointer.is_none_or(|pointer| pointer.branch != number) {
                clear(&mut gradients[last], branch.last());
            }
            branch.pooling.backward(
                trace.patches(branch.last()),
                &trace.presence,
                &trace.outputs[last],
                Rows::from(&mut pass.features).starting_at(first_row),
                Rows::from(&mut pass.on_features).starting_at(first_row - layout.plain.len()),
                &mut gradients[last],
            );
            for (index, layer) in branch.layers.iter().enumerate().rev() {
                let (patches, own) = (trace.patches(layer), layout.parameters_of(number, index));
                let (earlier, rest) = gradients.split_at_mut(index);
                convolution::deactivate(patches, &trace.outputs[index], &mut rest[0]);
                let source = trace.outputs[..index].last().unwrap_or(input);
                convolution::backward_parameters(patches, &rest[0], source, &mut result[own.clone()]);
                if let Some(below) = earlier.last_mut() {
                    clear(below, &branch.layers[index - 1]);
                    convolution::backward_input(patches, &self.parameters[own], &rest[0], below);
                }
            }
        }
    }

    /// The scores of the items of the latest sample.
    pub fn point_one(&self, query: &[f32], scratch: &ExtractorScratch, scores: &mut [f32]) {
        let Some(pointer) = self.layout.pointer else { return };
        let trace = &scratch.traces[pointer.branch];
        let keys = trace.outputs[trace.outputs.len() - 1].chunks(query.len());
        for (item, (score, key)) in scores.iter_mut().zip(keys).enumerate() {
            let is_there = item < trace.reach && trace.presence.of(item)[0] > 0.0;
            *score = if is_there { key.iter().zip(query).map(|(a, b)| a * b).sum() } else { ABSENT };
        }
    }

    /// The scores of the items of the latest batch.
    pub fn point(&self, queries: &Matrix, pass: &ExtractorPass, scores: &mut Matrix) {
        let Some(pointer) = self.layout.pointer else { return };
        let trace = &pass.traces[pointer.branch];
        let keys = &trace.outputs[trace.outputs.len() - 1];
        scores.fill(ABSENT);
        for item in 0..pointer.choices.min(trace.reach) {
            let scores = scores.row_mut(item);
            scores.iter_mut().zip(trace.presence.of(item)).for_each(|(score, flag)| *score *= 1.0 - flag);
            for row in 0..queries.rows() {
                add_products(scores, queries.row(row), keys.row(item * queries.rows() + row));
            }
        }
    }

    /// Overwrites `on_queries`, and keeps the items' gradient for [`backward`](Self::backward).
    pub fn point_backward(
        &self,
        queries: &Matrix,
        on_scores: &Matrix,
        pass: &mut ExtractorPass,
        on_queries: &mut Matrix,
    ) {
        let Some(pointer) = self.layout.pointer else { return };
        let trace = &pass.traces[pointer.branch];
        let last = trace.outputs.len() - 1;
        let on_keys = &mut pass.gradients[pointer.branch][last];
        on_queries.fill(0.0);
        for key in 0..trace.reach * queries.rows() {
            let (item, row) = (key / queries.rows(), key % queries.rows());
            on_keys.row_mut(key).fill(0.0);
            if item < pointer.choices {
                add_products(on_queries.row_mut(row), on_scores.row(item), trace.outputs[last].row(key));
                add_products(on_keys.row_mut(key), on_scores.row(item), queries.row(row));
            }
        }
    }
}

#[inline]
fn add_products(totals: &mut [f32], left: &[f32], right: &[f32]) {
    totals.iter_mut().zip(left.iter().zip(right)).for_each(|(total, (left, right))| *total += left * right);
}
