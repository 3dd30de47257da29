//! The three products of a dense layer, with bias and activation fused in.
//!
//! Weights are `[outputs][inputs]`, followed by the biases. The kernels keep a tile of results in registers and
//! read their operands in place: at the sizes that reinforcement learning uses, packing costs more than it saves.
//!
//! They work through lists of rows, since many ReLU units are zero for a whole batch and add nothing to any sum.
//! Where most of the other entries are zero too, the `sparse` kernels take over.

mod one;
mod outer;
mod reduce;
#[cfg(target_arch = "x86_64")]
mod sparse;

use pulp::Simd;

pub(crate) use self::one::forward_one;
pub(crate) use self::outer::backward_parameters;
pub(crate) use self::reduce::{is_roomy, sum_each};
use crate::matrix::Rows;
use crate::simd::{Vector, kernel, lanewise};
use crate::{Activation, Matrix};

/// Beyond this many weights a layer crowds the second-level cache, and `gemm`'s blocking pays. Smaller layers stay
/// away from it, because it makes a small allocation in every call.
const WIDE_LAYER: usize = 256 * 256;
/// `gemm` allocates a packing buffer for longer batches.
const GEMM_COLUMNS: usize = 512;
/// Floats that can stay in the first-level cache while another operand streams past.
const RESIDENT_FLOATS: usize = 4608;

/// The rows of a layer's input and output that count. The others are taken to be zero.
#[derive(Clone, Copy)]
pub(crate) struct Live<'a> {
    pub inputs: &'a Rows,
    pub outputs: &'a Rows,
}

/// `output = activation(weights · input + biases)`
pub(crate) fn forward(parameters: &[f32], input: &Matrix, live: Live, activation: Activation, output: &mut Matrix) {
    let (inputs, outputs) = (input.rows(), output.rows());
    assert!(parameters.len() == (inputs + 1) * outputs && input.columns() == output.columns());
    let (weights, biases) = parameters.split_at(inputs * outputs);
    let (rows, depths) = (live.outputs.within(outputs), live.inputs.within(inputs));
    let left = Weights { values: weights, rows, row_step: inputs, depths, depth_step: 1 };
    #[cfg(target_arch = "x86_64")]
    if sparse::product(left, input, Biases(biases), activation, output) {
        return;
    }
    if weights.len() > WIDE_LAYER && input.columns().is_multiple_of(32) {
        wide_product(weights, input, output);
        add_bias_and_activate(biases, activation, output);
    } else {
        forward_product(left, biases, input, activation, output);
    }
}

/// `input_gradient = (weightsᵀ · gradient) * activation'(input)`, for the last `input_gradient.rows()` inputs.
/// Rows that are not live may be left as they were.
pub(crate) fn backward_input(
    parameters: &[f32],
    gradient: &Matrix,
    input: &Matrix,
    live: Live,
    input_activation: Activation,
    input_gradient: &mut Matrix,
) {
    let (inputs, outputs) = (input.rows(), gradient.rows());
    assert!(parameters.len() == (inputs + 1) * outputs && input_gradient.rows() <= inputs);
    assert!(input.columns() == gradient.columns() && input.columns() == input_gradient.columns());
    let skipped = inputs - input_gradient.rows();
    let all = live.inputs.within(inputs);
    let rows = &all[..all.partition_point(|&row| row < input_gradient.rows())];
    assert!(skipped == 0 || all.len() == inputs);
    let weights = Weights {
        values: &parameters[skipped..],
        rows,
        row_step: 1,
        depths: live.outputs.within(outputs),
        depth_step: inputs,
    };
    let activations = &input.padded()[skipped * input.stride()..];
    #[cfg(target_arch = "x86_64")]
    if sparse::product(weights, gradient, Through(activations), input_activation, input_gradient) {
        return;
    }
    backward_product(weights, gradient, activations, input_activation, input_gradient);
}

/// The left operand of a product: entry (row, depth) is `values[row * row_step + depth * depth_step]`.
#[derive(Clone, Copy)]
struct Weights<'a> {
    values: &'a [f32],
    rows: &'a [usize],
    row_step: usize,
    depths: &'a [usize],
    depth_step: usize,
}

/// What happens to a tile of sums before it is stored.
trait Finish: Copy {
    /// Whether tanh and ELU take many instructions.
    const IS_COSTLY: bool;

    fn start(self, row: usize) -> f32;

    /// # Safety
    /// `offset` must be that of a whole vector within the result matrix.
    unsafe fn finish<S: Simd>(self, activation: Activation, sum: Vector<S>, offset: usize) -> Vector<S>;
}

#[derive(Clone, Copy)]
struct Biases<'a>(&'a [f32]);

impl Finish for Biases<'_> {
    const IS_COSTLY: bool = true;

    #[inline(always)]
    fn start(self, row: usize) -> f32 {
        self.0[row]
    }

    #[inline(always)]
    unsafe fn finish<S: Simd>(self, activation: Activation, sum: Vector<S>, _: usize) -> Vector<S> {
        activation.apply(sum)
    }
}

/// The activations that a gradient is carried back through, laid out like the result.
#[derive(Clone, Copy)]
struct Through<'a>(&'a [f32]);

impl Finish for Through<'_> {
    const IS_COSTLY: bool = false;

    #[inline(always)]
    fn start(self, _: usize) -> f32 {
        0.0
    }

    #[inline(always)]
    unsafe fn finish<S: Simd>(self, activation: Activation, sum: Vector<S>, offset: usize) -> Vector<S> {
        // SAFETY: `backward_input` checked that the activations have the result's shape.
        activation.chain(sum, unsafe { Vector::read(sum.0, self.0.as_ptr().add(offset)) })
    }
}

kernel! {
    fn forward_product<'a>(
        simd, weights: Weights<'a>, biases: &'a [f32], input: &'a Matrix, activation: Activation, output: &'a mut Matrix,
    ) {
        Product { simd, weights, right: input, finish: Biases(biases), activation }.run(output);
    }
}

kernel! {
    fn backward_product<'a>(
        simd, weights: Weights<'a>, gradient: &'a Matrix, inputs: &'a [f32], activation: Activation, result: &'a mut Matrix,
    ) {
        Product { simd, weights, right: gradient, finish: Through(inputs), activation }.run(result);
    }
}

/// `weights · right`. The public functions above check the shapes that its raw reads rely on.
#[derive(Clone, Copy)]
struct Product<'a, S, F> {
    simd: S,
    weights: Weights<'a>,
    right: &'a Matrix,
    finish: F,
    activation: Activation,
}

/// What the tiles of some rows share.
struct Panel<const ROWS: usize> {
    weights: [*const f32; ROWS],
    starts: [f32; ROWS],
    /// In the result.
    offsets: [usize; ROWS],
}

impl<const ROWS: usize> Panel<ROWS> {
    #[inline(always)]
    fn new<S, F: Finish>(product: &Product<S, F>, first: usize) -> Self {
        let Weights { values, rows, row_step, .. } = product.weights;
        let mut panel = Self { weights: [values.as_ptr(); ROWS], starts: [0.0; ROWS], offsets: [0; ROWS] };
        for (place, &row) in rows[first..first + ROWS].iter().enumerate() {
            panel.weights[place] = values.as_ptr().wrapping_add(row * row_step);
            panel.starts[place] = product.finish.start(row);
            panel.offsets[place] = row * product.right.stride();
        }
        panel
    }
}

impl<S: Simd, F: Finish> Product<'_, S, F> {
    #[inline(always)]
    fn run(self, result: &mut Matrix) {
        let (rows, vectors) = (self.weights.rows.len(), result.columns().div_ceil(S::F32_LANES));
        let result = result.padded_mut();
        // The largest tile leaves less of its stores and its activation to overlap, which only long sums make up for.
        let is_large = is_roomy::<S>() && self.weights.depths.len() > 96;
        let fewest = if is_large { 4 } else { 8 };
        let block = (RESIDENT_FLOATS / (self.weights.depths.len() * S::F32_LANES).max(1)).max(fewest) / 4 * 4;
        for first in (0..vectors).step_by(block) {
            let span = (first, vectors.min(first + block));
            let mut row = 0;
            // Eight or more independent sums keep both multiply-add units busy, so shorter tiles are wider.
            if vectors == 1 {
                row = self.panels::<8, 1>(result, row, rows, span);
            }
            if is_large && (span.1 - span.0).is_multiple_of(4) {
                row = self.panels::<6, 4>(result, row, rows, span);
                row = self.panels::<4, 4>(result, row, rows, span);
            }
            row = self.panels::<6, 2>(result, row, rows, span);
            row = self.panels::<4, 2>(result, row, rows, span);
            row = self.panels::<2, 4>(result, row, rows, span);
            self.panels::<1, 4>(result, row, rows, span);
        }
    }

    /// Fills as many panels of `ROWS` rows as fit from `row` on, and returns the first row left.
    #[inline(always)]
    fn panels<const ROWS: usize, const VECTORS: usize>(
        self,
        result: &mut [f32],
        mut row: usize,
        rows: usize,
        (first, end): (usize, usize),
    ) -> usize {
        while row + ROWS <= rows {
            let panel = Panel::<ROWS>::new(&self, row);
            let mut vector = first;
            while vector + VECTORS <= end {
                self.tile::<ROWS, VECTORS>(result, &panel, vector * S::F32_LANES);
                vector += VECTORS;
            }
            while VECTORS > 1 && vector < end {
                self.tile::<ROWS, 1>(result, &panel, vector * S::F32_LANES);
                vector += 1;
            }
            row += ROWS;
        }
        row
    }

    #[inline(always)]
    #[allow(clippy::needless_range_loop)]
    fn tile<const ROWS: usize, const VECTORS: usize>(self, result: &mut [f32], panel: &Panel<ROWS>, column: usize) {
        let (simd, stride, weights) = (self.simd, self.right.stride(), self.weights);
        let mut sums = [[Vector::splat(simd, 0.0); VECTORS]; ROWS];
        for r in 0..ROWS {
            sums[r] = [Vector::splat(simd, panel.starts[r]); VECTORS];
        }
        // SAFETY: the tile's rows lie within the result and its vectors within the padded columns. `right` has the
        // result's stride, and `weights` has an entry for each result row and each row of `right`.
        unsafe {
            let right = self.right.padded().as_ptr().add(column);
            for &depth in weights.depths {
                let mut operands = [sums[0][0]; VECTORS];
                for v in 0..VECTORS {
                    operands[v] = Vector::read(simd, right.add(depth * stride + v * S::F32_LANES));
                }
                for r in 0..ROWS {
                    let weight = Vector::splat(simd, *panel.weights[r].add(depth * weights.depth_step));
                    for v in 0..VECTORS {
                        sums[r][v] = weight.mul_add(operands[v], sums[r][v]);
                    }
                }
            }
            macro_rules! store {
                ($activation:expr, |$r:ident, $v:ident, $offset:ident| $sum:expr) => {
                    for $r in 0..ROWS {
                        for $v in 0..VECTORS {
                            let $offset = panel.offsets[$r] + column + $v * S::F32_LANES;
                            self.finish.finish($activation, $sum, $offset).write(result.as_mut_ptr().add($offset));
                        }
                    }
                };
            }
            // The compiler will not unroll a long function over a large tile, and would then keep the sums in memory.
            let is_deferred = F::IS_COSTLY && ROWS * VECTORS > 12;
            match self.activation {
                Activation::Relu => store!(Activation::Relu, |r, v, at| sums[r][v]),
                Activation::Tanh if !is_deferred => store!(Activation::Tanh, |r, v, at| sums[r][v]),
                Activation::Elu if !is_deferred => store!(Activation::Elu, |r, v, at| sums[r][v]),
                _ => store!(Activation::Identity, |r, v, at| sums[r][v]),
            }
            match self.activation {
                Activation::Tanh if is_deferred => {
                    store!(Activation::Tanh, |r, v, at| Vector::read(simd, result.as_ptr().add(at)));
                }
                Activation::Elu if is_deferred => {
                    store!(Activation::Elu, |r, v, at| Vector::read(simd, result.as_ptr().add(at)));
                }
                _ => {}
            }
        }
    }
}

fn wide_product(weights: &[f32], input: &Matrix, output: &mut Matrix) {
    let (inputs, outputs, stride) = (input.rows(), output.rows(), input.stride() as isize);
    for first in (0..input.columns()).step_by(GEMM_COLUMNS) {
        let samples = GEMM_COLUMNS.min(input.columns() - first);
        let (target, source) = (output.padded_mut()[first..].as_mut_ptr(), input.padded()[first..].as_ptr());
        // SAFETY: `forward` checked the three shapes, and the strides are those of the matrices.
        #[rustfmt::skip]
        unsafe {
            gemm::gemm(
                samples, outputs, inputs,
                target, stride, 1, false,
                source, stride, 1,
                weights.as_ptr(), inputs as isize, 1,
                0.0, 1.0, false, false, false, gemm::Parallelism::None,
            );
        };
    }
}

kernel! {
    fn add_bias_and_activate<'a>(simd, biases: &'a [f32], activation: Activation, output: &'a mut Matrix) {
        for (row, &bias) in biases.iter().enumerate() {
            let (values, bias) = (output.row_mut(row), Vector::splat(simd, bias));
            lanewise!(simd, mut [values], [], values.len(), { values = activation.apply(values + bias); });
        }
    }
}
