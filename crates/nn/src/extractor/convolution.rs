//! Filters applied to many patches of an input: the windows of an image, or the items of a list.
//!
//! Weights are `[taps][filters]`, followed by the biases. Outputs are `[patches][filters]`. Patches are read in place,
//! since with a row for each feature every tap is a whole row of samples.

use pulp::Simd;

use crate::dense::{is_roomy, sum_each};
use crate::simd::{Vector, kernel, lanewise};
use crate::{Activation, Matrix};

/// Each weight's gradient is summed over at least this many vectors before its lanes are added up.
const VECTORS_IN_A_SUM: usize = 64;

#[derive(Clone, Debug)]
pub struct Convolution {
    /// The input at which each patch starts.
    pub origins: Vec<usize>,
    /// The inputs of a patch, counted from its origin.
    pub taps: Vec<usize>,
    pub filters: usize,
    pub activation: Activation,
}

impl Convolution {
    pub fn outputs(&self) -> usize {
        self.origins.len() * self.filters
    }

    pub fn parameter_count(&self) -> usize {
        (self.taps.len() + 1) * self.filters
    }

    /// The kernels' raw reads and writes rely on this.
    fn check(&self, parameters: usize, inputs: usize, outputs: usize) {
        let last = |places: &[usize]| places.iter().copied().max().unwrap_or(0);
        assert!(last(&self.origins) + last(&self.taps) < inputs);
        assert!(parameters == self.parameter_count() && outputs == self.outputs());
    }
}

/// The first patches of a layer. The others are left out of a pass, as the absent items of a list are.
#[derive(Clone, Copy)]
pub(super) struct Patches<'a> {
    pub layer: &'a Convolution,
    pub count: usize,
}

impl<'a> Patches<'a> {
    #[inline(always)]
    fn origins(self) -> &'a [usize] {
        &self.layer.origins[..self.count]
    }
}

/// Calls a tile's function for each group of `$count` things: groups as large as the registers allow, then ones.
macro_rules! in_groups {
    ($count:expr, |$first:ident| $tile:ident::<_, $vectors:literal>($($argument:expr),*)) => {{
        let mut $first = 0;
        while is_roomy::<S>() && $first + 8 <= $count {
            $tile::<S, 8, $vectors>($($argument),*);
            $first += 8;
        }
        while $first + 6 <= $count && $first + 8 != $count {
            $tile::<S, 6, $vectors>($($argument),*);
            $first += 6;
        }
        while $first + 4 <= $count {
            $tile::<S, 4, $vectors>($($argument),*);
            $first += 4;
        }
        while $first < $count {
            $tile::<S, 1, $vectors>($($argument),*);
            $first += 1;
        }
    }};
}

/// What the tiles of one patch, for a few vectors of samples, share.
#[derive(Clone, Copy)]
struct Site<'a, S> {
    simd: S,
    layer: &'a Convolution,
    parameters: &'a [f32],
    stride: usize,
    /// Of the patch's first row and these samples: on the side of the layer's inputs, and on that of its outputs.
    input: usize,
    output: usize,
}

impl<'a, S: Simd> Site<'a, S> {
    #[inline(always)]
    fn new(simd: S, layer: &'a Convolution, parameters: &'a [f32], stride: usize, patch: usize, vector: usize) -> Self {
        let column = vector * S::F32_LANES;
        let input = layer.origins[patch] * stride + column;
        Self { simd, layer, parameters, stride, input, output: patch * layer.filters * stride + column }
    }
}

kernel! {
    pub(super) fn forward<'a>(simd, patches: Patches<'a>, parameters: &'a [f32], input: &'a Matrix, output: &'a mut Matrix) {
        let layer = patches.layer;
        layer.check(parameters.len(), input.rows(), output.rows());
        assert_eq!(input.columns(), output.columns());
        let vectors = input.columns().div_ceil(S::F32_LANES);
        let (source, target) = (input.padded(), output.padded_mut());
        for patch in 0..patches.origins().len() {
            for vector in (0..vectors).step_by(2) {
                let site = Site::new(simd, layer, parameters, input.stride(), patch, vector);
                if vector + 1 < vectors {
                    in_groups!(layer.filters, |filter| forward_tile::<_, 2>(site, filter, source, target));
                } else {
                    in_groups!(layer.filters, |filter| forward_tile::<_, 1>(site, filter, source, target));
                }
            }
        }
        if !matches!(layer.activation, Activation::Relu | Activation::Identity) {
            let values = &mut target[..patches.count * layer.filters * input.stride()];
            lanewise!(simd, mut [values], [], values.len(), { values = layer.activation.apply(values); });
        }
    }
}

/// Only ReLU is applied here, since a longer function would push the sums out of the registers.
#[inline(always)]
#[allow(clippy::needless_range_loop)]
fn forward_tile<S: Simd, const FILTERS: usize, const VECTORS: usize>(
    Site { simd, layer, parameters, stride, input, output }: Site<S>,
    first: usize,
    source: &[f32],
    target: &mut [f32],
) {
    let biases = &parameters[layer.taps.len() * layer.filters + first..][..FILTERS];
    let mut sums = [[Vector::splat(simd, 0.0); VECTORS]; FILTERS];
    for f in 0..FILTERS {
        sums[f] = [Vector::splat(simd, biases[f]); VECTORS];
    }
    // SAFETY: `check` keeps every tap's row within the input and every filter's within the output, and whole vectors
    // fit the padded rows.
    unsafe {
        let mut weights = parameters.as_ptr().add(first);
        for &tap in &layer.taps {
            let mut operands = sums[0];
            for v in 0..VECTORS {
                operands[v] = Vector::read(simd, source.as_ptr().add(input + tap * stride + v * S::F32_LANES));
            }
            for f in 0..FILTERS {
                let weight = Vector::splat(simd, *weights.add(f));
                for v in 0..VECTORS {
                    sums[f][v] = weight.mul_add(operands[v], sums[f][v]);
                }
            }
            weights = weights.add(layer.filters);
        }
        let is_rectified = layer.activation == Activation::Relu;
        for f in 0..FILTERS {
            for v in 0..VECTORS {
                let sum = if is_rectified { sums[f][v].at_least(0.0) } else { sums[f][v] };
                sum.write(target.as_mut_ptr().add(output + (first + f) * stride + v * S::F32_LANES));
            }
        }
    }
}

kernel! {
    /// Adds to `result` the gradient of the layer's inputs.
    pub(super) fn backward_input<'a>(simd, patches: Patches<'a>, parameters: &'a [f32], gradient: &'a Matrix, result: &'a mut Matrix) {
        let layer = patches.layer;
        layer.check(parameters.len(), result.rows(), gradient.rows());
        assert_eq!(result.columns(), gradient.columns());
        let vectors = gradient.columns().div_ceil(S::F32_LANES);
        let (source, target) = (gradient.padded(), result.padded_mut());
        for patch in 0..patches.origins().len() {
            for vector in (0..vectors).step_by(2) {
                let site = Site::new(simd, layer, parameters, gradient.stride(), patch, vector);
                if vector + 1 < vectors {
                    in_groups!(layer.taps.len(), |tap| backward_tile::<_, 2>(site, tap, source, target));
                } else {
                    in_groups!(layer.taps.len(), |tap| backward_tile::<_, 1>(site, tap, source, target));
                }
            }
        }
    }
}

#[inline(always)]
#[allow(clippy::needless_range_loop)]
fn backward_tile<S: Simd, const TAPS: usize, const VECTORS: usize>(
    Site { simd, layer, parameters, stride, input, output }: Site<S>,
    first: usize,
    source: &[f32],
    target: &mut [f32],
) {
    let taps = &layer.taps[first..][..TAPS];
    let mut sums = [[Vector::splat(simd, 0.0); VECTORS]; TAPS];
    // SAFETY: as in `forward_tile`.
    unsafe {
        let weights = parameters.as_ptr().add(first * layer.filters);
        for filter in 0..layer.filters {
            let mut operands = sums[0];
            for v in 0..VECTORS {
                operands[v] = Vector::read(simd, source.as_ptr().add(output + filter * stride + v * S::F32_LANES));
            }
            for t in 0..TAPS {
                let weight = Vector::splat(simd, *weights.add(t * layer.filters + filter));
                for v in 0..VECTORS {
                    sums[t][v] = weight.mul_add(operands[v], sums[t][v]);
                }
            }
        }
        for t in 0..TAPS {
            for v in 0..VECTORS {
                let place = target.as_mut_ptr().add(input + taps[t] * stride + v * S::F32_LANES);
                (Vector::read(simd, place) + sums[t][v]).write(place);
            }
        }
    }
}

kernel! {
    /// Overwrites `result` with the gradient of the weights and biases.
    pub(super) fn backward_parameters<'a>(simd, patches: Patches<'a>, gradient: &'a Matrix, input: &'a Matrix, result: &'a mut [f32]) {
        let layer = patches.layer;
        layer.check(result.len(), input.rows(), gradient.rows());
        assert_eq!(input.columns(), gradient.columns());
        result.fill(0.0);
        let (weights, biases) = result.split_at_mut(layer.taps.len() * layer.filters);
        let vectors = input.columns().div_ceil(S::F32_LANES);
        let block = VECTORS_IN_A_SUM.div_ceil(vectors);
        for (number, origins) in patches.origins().chunks(block).enumerate() {
            let outer = Outer { simd, layer, origins, first_row: number * block * layer.filters, gradient, input };
            let mut tap = 0;
            while is_roomy::<S>() && tap + 4 <= layer.taps.len() {
                outer.panel::<4>(tap, weights);
                tap += 4;
            }
            while tap + 3 <= layer.taps.len() {
                outer.panel::<3>(tap, weights);
                tap += 3;
            }
            for tap in tap..layer.taps.len() {
                outer.panel::<1>(tap, weights);
            }
            for (filter, bias) in biases.iter_mut().enumerate() {
                let mut total = Vector::splat(simd, 0.0);
                for patch in 0..origins.len() {
                    let row = &gradient.padded()[(outer.first_row + patch * layer.filters + filter) * gradient.stride()..];
                    for &values in &S::as_simd_f32s(row).0[..vectors] {
                        total = total + Vector(simd, values);
                    }
                }
                *bias += total.sum();
            }
        }
    }
}

/// The products of some patches' inputs with their outputs' gradients.
#[derive(Clone, Copy)]
struct Outer<'a, S> {
    simd: S,
    layer: &'a Convolution,
    origins: &'a [usize],
    first_row: usize,
    gradient: &'a Matrix,
    input: &'a Matrix,
}

impl<S: Simd> Outer<'_, S> {
    #[inline(always)]
    fn panel<const TAPS: usize>(self, tap: usize, result: &mut [f32]) {
        let whole = self.layer.filters / 4 * 4;
        for filter in (0..whole).step_by(4) {
            self.tile::<TAPS, 4>(tap, filter, result);
        }
        for filter in whole..self.layer.filters {
            self.tile::<TAPS, 1>(tap, filter, result);
        }
    }

    #[inline(always)]
    #[allow(clippy::needless_range_loop)]
    fn tile<const TAPS: usize, const FILTERS: usize>(self, tap: usize, filter: usize, result: &mut [f32]) {
        let (simd, stride, filters) = (self.simd, self.input.stride(), self.layer.filters);
        let taps = &self.layer.taps[tap..][..TAPS];
        let mut sums = [[Vector::splat(simd, 0.0); FILTERS]; TAPS];
        for (patch, origin) in self.origins.iter().enumerate() {
            // SAFETY: as in `forward_tile`.
            unsafe {
                let input = self.input.padded().as_ptr().add(origin * stride);
                let gradient =
                    self.gradient.padded().as_ptr().add((self.first_row + patch * filters + filter) * stride);
                for vector in 0..self.input.columns().div_ceil(S::F32_LANES) {
                    let mut operands = [sums[0][0]; TAPS];
                    for t in 0..TAPS {
                        operands[t] = Vector::read(simd, input.add(taps[t] * stride + vector * S::F32_LANES));
                    }
                    for f in 0..FILTERS {
                        let value = Vector::read(simd, gradient.add(f * stride + vector * S::F32_LANES));
                        for t in 0..TAPS {
                            sums[t][f] = value.mul_add(operands[t], sums[t][f]);
                        }
                    }
                }
            }
        }
        let sums = sum_each(&sums);
        for t in 0..TAPS {
            let totals = &mut result[(tap + t) * filters + filter..][..FILTERS];
            for f in 0..FILTERS {
                totals[f] += sums[t][f];
            }
        }
    }
}

kernel! {
    /// Carries the gradient of a layer's first patches back through its activation.
    pub(super) fn deactivate<'a>(simd, patches: Patches<'a>, output: &'a Matrix, gradient: &'a mut Matrix) {
        let (activation, len) = (patches.layer.activation, patches.count * patches.layer.filters * output.stride());
        let (gradient, output) = (gradient.padded_mut(), output.padded());
        lanewise!(simd, mut [gradient], [output], len, { gradient = activation.chain(gradient, output); });
    }
}

kernel! {
    /// For a single sample the lanes run across filters.
    pub(super) fn forward_one<'a>(simd, patches: Patches<'a>, parameters: &'a [f32], input: &'a [f32], output: &'a mut [f32]) {
        let layer = patches.layer;
        layer.check(parameters.len(), input.len(), output.len());
        let vectors = layer.filters / S::F32_LANES;
        let (eights, rest) = patches.origins().as_chunks::<8>();
        for (number, origins) in eights.iter().enumerate() {
            for vector in 0..vectors {
                one_tile::<S, 8, 1>(simd, layer, parameters, input, origins, vector, &mut output[8 * number * layer.filters..]);
            }
        }
        for (number, &origin) in rest.iter().enumerate() {
            let output = &mut output[(8 * eights.len() + number) * layer.filters..];
            for vector in (0..vectors / 4 * 4).step_by(4) {
                one_tile::<S, 1, 4>(simd, layer, parameters, input, &[origin], vector, output);
            }
            for vector in vectors / 4 * 4..vectors {
                one_tile::<S, 1, 1>(simd, layer, parameters, input, &[origin], vector, output);
            }
        }
        for filter in vectors * S::F32_LANES..layer.filters {
            let weight = |tap: usize| parameters[tap * layer.filters + filter];
            for (patch, origin) in patches.origins().iter().enumerate() {
                let products = layer.taps.iter().enumerate().map(|(tap, place)| weight(tap) * input[origin + place]);
                output[patch * layer.filters + filter] = weight(layer.taps.len()) + products.sum::<f32>();
            }
        }
        lanewise!(simd, mut [output], [], patches.count * layer.filters, { output = layer.activation.apply(output); });
    }
}

/// `output` starts with the first of these patches.
#[inline(always)]
#[allow(clippy::needless_range_loop)]
fn one_tile<S: Simd, const PATCHES: usize, const VECTORS: usize>(
    simd: S,
    layer: &Convolution,
    parameters: &[f32],
    input: &[f32],
    origins: &[usize; PATCHES],
    vector: usize,
    output: &mut [f32],
) {
    let first = vector * S::F32_LANES;
    // SAFETY: `check` keeps the taps within the input, and these vectors lie within the filters.
    unsafe {
        let mut weights = parameters.as_ptr().add(first);
        let mut operands = [Vector::splat(simd, 0.0); VECTORS];
        for v in 0..VECTORS {
            operands[v] = Vector::read(simd, weights.add(layer.taps.len() * layer.filters + v * S::F32_LANES));
        }
        let mut sums = [operands; PATCHES];
        for &tap in &layer.taps {
            for v in 0..VECTORS {
                operands[v] = Vector::read(simd, weights.add(v * S::F32_LANES));
            }
            for p in 0..PATCHES {
                let value = Vector::splat(simd, *input.as_ptr().add(origins[p] + tap));
                for v in 0..VECTORS {
                    sums[p][v] = value.mul_add(operands[v], sums[p][v]);
                }
            }
            weights = weights.add(layer.filters);
        }
        for p in 0..PATCHES {
            for v in 0..VECTORS {
                sums[p][v].write(output.as_mut_ptr().add(p * layer.filters + first + v * S::F32_LANES));
            }
        }
    }
}
