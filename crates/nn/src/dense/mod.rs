//! The three products of a dense layer, with bias and activation fused in.
//!
//! Weights are `[outputs][inputs]`, followed by the biases. The kernels keep a tile of results in registers and
//! read their operands in place: at the sizes that reinforcement learning uses, packing costs more than it saves.
//!
//! They work through lists of rows, since many ReLU units are zero for a whole batch and add nothing to any sum.
//! Where most of the other entries are zero too, the `sparse` kernels take over, or in a critic the `gated` one.

#[cfg(target_arch = "x86_64")]
mod gated;
mod one;
mod outer;
#[cfg(target_arch = "x86_64")]
mod packed_outer;
mod product;
mod reduce;
#[cfg(target_arch = "x86_64")]
mod sparse;
#[cfg(target_arch = "x86_64")]
mod transpose;

#[cfg(target_arch = "x86_64")]
pub(crate) use self::gated::Gate;
pub(crate) use self::one::forward_one;
pub(crate) use self::outer::backward_parameters;
use self::product::{Weights, backward_product, forward_product};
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
    if sparse::product(left, input, product::Biases(biases), activation, output) {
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
    if sparse::product(weights, gradient, product::Through(activations), input_activation, input_gradient) {
        return;
    }
    backward_product(weights, gradient, activations, input_activation, input_gradient);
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

/// Only AVX-512 has gates.
#[cfg(not(target_arch = "x86_64"))]
#[derive(Clone, Copy)]
pub(crate) struct Gate<'a>(&'a std::convert::Infallible);

#[cfg(not(target_arch = "x86_64"))]
impl Gate<'_> {
    pub fn new(_: &Matrix, _: &[f32], _: &Matrix) -> Option<Self> {
        None
    }

    pub fn backward_input(self, _: &[f32], _: &Matrix, _: Live, _: &mut Matrix) {
        match *self.0 {}
    }
}
