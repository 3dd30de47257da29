//! The three products of a dense layer, with bias and activation fused in.
//!
//! Weights are `[outputs][inputs]`, followed by the biases. The kernels keep a tile of results in registers and
//! read their operands in place: at the sizes that reinforcement learning uses, packing costs more than it saves.

use pulp::Simd;

use crate::simd::{Vector, dot, kernel, lanewise};
use crate::{Activation, Matrix};

/// Beyond this many weights a layer crowds the second-level cache, and `gemm`'s blocking pays. Smaller layers stay
/// away from it, because it makes a small allocation in every call.
const WIDE_LAYER: usize = 256 * 256;
/// `gemm` allocates a packing buffer for longer batches.
const GEMM_COLUMNS: usize = 512;
/// Floats that can stay in the first-level cache while another operand streams past.
const RESIDENT_FLOATS: usize = 4608;

/// `output = activation(weights · input + biases)`
pub(crate) fn forward(parameters: &[f32], input: &Matrix, activation: Activation, output: &mut Matrix) {
    let (inputs, outputs) = (input.rows(), output.rows());
    assert!(parameters.len() == (inputs + 1) * outputs && input.columns() == output.columns());
    let (weights, biases) = parameters.split_at(inputs * outputs);
    if weights.len() > WIDE_LAYER && input.columns().is_multiple_of(32) {
        wide_product(weights, input, output);
        add_bias_and_activate(biases, activation, output);
    } else {
        forward_product(
            Weights { values: weights, row_step: inputs, depth_step: 1 },
            biases,
            input,
            activation,
            output,
        );
    }
}

/// `input_gradient = (weightsᵀ · gradient) * activation'(input)`, for the last `input_gradient.rows()` inputs.
pub(crate) fn backward_input(
    parameters: &[f32],
    gradient: &Matrix,
    input: &Matrix,
    input_activation: Activation,
    input_gradient: &mut Matrix,
) {
    let (inputs, outputs) = (input.rows(), gradient.rows());
    assert!(parameters.len() == (inputs + 1) * outputs && input_gradient.rows() <= inputs);
    assert!(input.columns() == gradient.columns() && input.columns() == input_gradient.columns());
    let skipped = inputs - input_gradient.rows();
    let weights = Weights { values: &parameters[skipped..], row_step: 1, depth_step: inputs };
    backward_product(weights, gradient, &input.padded()[skipped * input.stride()..], input_activation, input_gradient);
}

/// The left operand of a product: entry (row, depth) is `values[row * row_step + depth * depth_step]`.
#[derive(Clone, Copy)]
struct Weights<'a> {
    values: &'a [f32],
    row_step: usize,
    depth_step: usize,
}

/// What happens to a tile of sums before it is stored.
trait Finish: Copy {
    fn start(self, row: usize) -> f32;

    /// # Safety
    /// `offset` must be that of a whole vector within the result matrix.
    unsafe fn finish<S: Simd>(self, activation: Activation, sum: Vector<S>, offset: usize) -> Vector<S>;
}

#[derive(Clone, Copy)]
struct Biases<'a>(&'a [f32]);

impl Finish for Biases<'_> {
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

impl<S: Simd, F: Finish> Product<'_, S, F> {
    #[inline(always)]
    fn run(self, result: &mut Matrix) {
        let (rows, vectors) = (result.rows(), result.columns().div_ceil(S::F32_LANES));
        let result = result.padded_mut();
        let block = (RESIDENT_FLOATS / (self.right.rows() * S::F32_LANES).max(1)).max(8) / 4 * 4;
        for first in (0..vectors).step_by(block) {
            let span = (first, vectors.min(first + block));
            let mut row = 0;
            // Eight or more independent sums keep both multiply-add units busy, so shorter tiles are wider.
            if vectors == 1 {
                row = self.panels::<8, 1>(result, row, rows, span);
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
            let mut vector = first;
            while vector + VECTORS <= end {
                self.tile::<ROWS, VECTORS>(result, row, vector * S::F32_LANES);
                vector += VECTORS;
            }
            while VECTORS > 1 && vector < end {
                self.tile::<ROWS, 1>(result, row, vector * S::F32_LANES);
                vector += 1;
            }
            row += ROWS;
        }
        row
    }

    #[inline(always)]
    #[allow(clippy::needless_range_loop)]
    fn tile<const ROWS: usize, const VECTORS: usize>(self, result: &mut [f32], row: usize, column: usize) {
        let (simd, stride, weights) = (self.simd, self.right.stride(), self.weights);
        let mut sums = [[Vector::splat(simd, 0.0); VECTORS]; ROWS];
        for r in 0..ROWS {
            sums[r] = [Vector::splat(simd, self.finish.start(row + r)); VECTORS];
        }
        // SAFETY: the tile's rows lie within the result and its vectors within the padded columns. `right` has the
        // result's stride, and `weights` has an entry for each result row and each row of `right`.
        unsafe {
            let mut left = weights.values.as_ptr().add(row * weights.row_step);
            let mut right = self.right.padded().as_ptr().add(column);
            for _ in 0..self.right.rows() {
                let mut operands = [sums[0][0]; VECTORS];
                for v in 0..VECTORS {
                    operands[v] = Vector::read(simd, right.add(v * S::F32_LANES));
                }
                for r in 0..ROWS {
                    let weight = Vector::splat(simd, *left.add(r * weights.row_step));
                    for v in 0..VECTORS {
                        sums[r][v] = weight.mul_add(operands[v], sums[r][v]);
                    }
                }
                left = left.wrapping_add(weights.depth_step);
                right = right.wrapping_add(stride);
            }
            macro_rules! store {
                ($activation:expr) => {
                    for r in 0..ROWS {
                        for v in 0..VECTORS {
                            let offset = (row + r) * stride + column + v * S::F32_LANES;
                            self.finish.finish($activation, sums[r][v], offset).write(result.as_mut_ptr().add(offset));
                        }
                    }
                };
            }
            match self.activation {
                Activation::Identity => store!(Activation::Identity),
                Activation::Relu => store!(Activation::Relu),
                Activation::Tanh => store!(Activation::Tanh),
                Activation::Elu => store!(Activation::Elu),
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

kernel! {
    /// Overwrites `result` with the gradient of the weights (`gradient · inputᵀ`) and of the biases.
    pub(crate) fn backward_parameters<'a>(simd, gradient: &'a Matrix, input: &'a Matrix, result: &'a mut [f32]) {
        let (inputs, outputs) = (input.rows(), gradient.rows());
        assert!(result.len() == (inputs + 1) * outputs && input.columns() == gradient.columns());
        let (weights, biases) = result.split_at_mut(inputs * outputs);
        let outer = Outer { simd, gradient, input };
        let block = (RESIDENT_FLOATS / input.stride()).max(12) / 4 * 4;
        for first in (0..inputs).step_by(block) {
            let span = (first, inputs.min(first + block));
            let mut row = outer.panels::<3>(weights, 0, span);
            row = outer.panels::<2>(weights, row, span);
            outer.panels::<1>(weights, row, span);
        }
        for (row, bias) in biases.iter_mut().enumerate() {
            let padded = &gradient.padded()[row * gradient.stride()..][..gradient.columns().next_multiple_of(S::F32_LANES)];
            let (pairs, rest) = S::as_simd_f32s(padded).0.as_chunks::<2>();
            let mut sums = [Vector::splat(simd, 0.0); 2];
            for pair in pairs {
                sums = [sums[0] + Vector(simd, pair[0]), sums[1] + Vector(simd, pair[1])];
            }
            for &last in rest {
                sums[0] = sums[0] + Vector(simd, last);
            }
            *bias = (sums[0] + sums[1]).sum();
        }
    }
}

/// The dot products of every row of `gradient` with every row of `input`, which has the same stride.
#[derive(Clone, Copy)]
struct Outer<'a, S> {
    simd: S,
    gradient: &'a Matrix,
    input: &'a Matrix,
}

impl<S: Simd> Outer<'_, S> {
    #[inline(always)]
    fn panels<const ROWS: usize>(self, result: &mut [f32], mut row: usize, (first, end): (usize, usize)) -> usize {
        while row + ROWS <= self.gradient.rows() {
            let mut column = first;
            while column + 4 <= end {
                self.tile::<ROWS, 4>(result, row, column);
                column += 4;
            }
            match end - column {
                3 => self.tile::<ROWS, 3>(result, row, column),
                2 => self.tile::<ROWS, 2>(result, row, column),
                1 => self.tile::<ROWS, 1>(result, row, column),
                _ => {}
            }
            row += ROWS;
        }
        row
    }

    #[inline(always)]
    #[allow(clippy::needless_range_loop)]
    fn tile<const ROWS: usize, const COLUMNS: usize>(self, result: &mut [f32], row: usize, column: usize) {
        let (simd, stride) = (self.simd, self.input.stride());
        let mut sums = [[Vector::splat(simd, 0.0); COLUMNS]; ROWS];
        // SAFETY: `panels` keeps the rows within both matrices, and whole vectors fit the padded rows.
        unsafe {
            let mut left = self.gradient.padded().as_ptr().add(row * stride);
            let mut right = self.input.padded().as_ptr().add(column * stride);
            for _ in 0..self.input.columns().div_ceil(S::F32_LANES) {
                let mut operands = [sums[0][0]; ROWS];
                for r in 0..ROWS {
                    operands[r] = Vector::read(simd, left.add(r * stride));
                }
                for c in 0..COLUMNS {
                    let value = Vector::read(simd, right.add(c * stride));
                    for r in 0..ROWS {
                        sums[r][c] = operands[r].mul_add(value, sums[r][c]);
                    }
                }
                left = left.add(S::F32_LANES);
                right = right.add(S::F32_LANES);
            }
        }
        for r in 0..ROWS {
            let target = &mut result[(row + r) * self.input.rows() + column..][..COLUMNS];
            store_sums(&sums[r], target);
        }
    }
}

/// Stores the sum of each vector's lanes.
#[inline(always)]
fn store_sums<S: Simd, const N: usize>(vectors: &[Vector<S>; N], target: &mut [f32]) {
    #[cfg(target_arch = "x86_64")]
    if N == 4 && S::F32_LANES == 8 {
        use std::arch::x86_64::*;
        // SAFETY: the only eight-lane path on x86-64 is AVX2, whose vectors are `__m256`.
        let sums: [f32; 4] = unsafe {
            let [a, b, c, d]: [__m256; 4] = [
                std::mem::transmute_copy(&vectors[0].1),
                std::mem::transmute_copy(&vectors[1 % N].1),
                std::mem::transmute_copy(&vectors[2 % N].1),
                std::mem::transmute_copy(&vectors[3 % N].1),
            ];
            // Transposing while adding takes half the shuffles of four separate reductions.
            let ab = _mm256_add_ps(_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b));
            let cd = _mm256_add_ps(_mm256_unpacklo_ps(c, d), _mm256_unpackhi_ps(c, d));
            let all = _mm256_add_ps(_mm256_shuffle_ps::<0x44>(ab, cd), _mm256_shuffle_ps::<0xee>(ab, cd));
            std::mem::transmute(_mm_add_ps(_mm256_castps256_ps128(all), _mm256_extractf128_ps::<1>(all)))
        };
        target.copy_from_slice(&sums);
        return;
    }
    for (target, vector) in target.iter_mut().zip(vectors) {
        *target = vector.sum();
    }
}

kernel! {
    /// `forward` for a single sample. Here the lanes run across inputs, since there is no batch to fill them.
    pub(crate) fn forward_one<'a>(simd, parameters: &'a [f32], input: &'a [f32], activation: Activation, output: &'a mut [f32]) {
        let inputs = input.len();
        assert!(parameters.len() == (inputs + 1) * output.len());
        let (weights, biases) = parameters.split_at(inputs * output.len());
        match inputs {
            1 => thin_rows::<1>(weights, input, output),
            2 => thin_rows::<2>(weights, input, output),
            3 => thin_rows::<3>(weights, input, output),
            4 => thin_rows::<4>(weights, input, output),
            _ => long_rows(simd, weights, input, output),
        }
        lanewise!(simd, mut [output], [biases], output.len(), { output = activation.apply(output + biases); });
    }
}

/// With the length known, the compiler vectorises this across outputs.
#[inline(always)]
fn thin_rows<const INPUTS: usize>(weights: &[f32], input: &[f32], output: &mut [f32]) {
    let input = &input[..INPUTS];
    for (output, row) in output.iter_mut().zip(weights.as_chunks::<INPUTS>().0) {
        let mut sum = row[0] * input[0];
        for index in 1..INPUTS {
            sum += row[index] * input[index];
        }
        *output = sum;
    }
}

#[inline(always)]
fn long_rows<S: Simd>(simd: S, weights: &[f32], input: &[f32], output: &mut [f32]) {
    let inputs = input.len();
    let (whole, tail) = S::as_simd_f32s(input);
    // Zero beyond the input's end, so the last vector of a row may run on into the next row.
    let tail = (!tail.is_empty()).then_some(Vector(simd, simd.partial_load_f32s(tail)));
    let mut row = 0;
    while row + 4 <= output.len() && (row + 3) * inputs + inputs.next_multiple_of(S::F32_LANES) <= weights.len() {
        let mut sums = [Vector::splat(simd, 0.0); 4];
        // SAFETY: the loop's condition keeps the last vector of the fourth row within `weights`.
        unsafe {
            let mut at = weights.as_ptr().add(row * inputs);
            for &values in whole {
                for (offset, sum) in sums.iter_mut().enumerate() {
                    *sum = Vector::read(simd, at.add(offset * inputs)).mul_add(Vector(simd, values), *sum);
                }
                at = at.add(S::F32_LANES);
            }
            if let Some(values) = tail {
                for (offset, sum) in sums.iter_mut().enumerate() {
                    *sum = Vector::read(simd, at.add(offset * inputs)).mul_add(values, *sum);
                }
            }
        }
        store_sums(&sums, &mut output[row..row + 4]);
        row += 4;
    }
    for (row, output) in output.iter_mut().enumerate().skip(row) {
        *output = dot(simd, &weights[row * inputs..][..inputs], input);
    }
}
