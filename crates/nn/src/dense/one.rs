//! A dense layer for a single sample. Here the lanes run across inputs, since there is no batch to fill them.

use pulp::Simd;

use super::reduce::{is_roomy, sum_each};
use crate::Activation;
use crate::simd::{Vector, dot, kernel, lanewise};

kernel! {
    pub(crate) fn forward_one<'a>(simd, parameters: &'a [f32], input: &'a [f32], activation: Activation, output: &'a mut [f32]) {
        let inputs = input.len();
        assert!(parameters.len() == (inputs + 1) * output.len());
        let (weights, biases) = parameters.split_at(inputs * output.len());
        match inputs {
            1 => thin_rows::<1>(weights, input, output),
            2 => thin_rows::<2>(weights, input, output),
            3 => thin_rows::<3>(weights, input, output),
            4 => thin_rows::<4>(weights, input, output),
            // The default width. With it known, the rows' addresses are constants.
            64 => long_rows(simd, weights, &input[..64], output),
            _ => long_rows(simd, weights, input, output),
        }
        // A last layer seldom fills a vector, and part of one is slow to load and store.
        if activation == Activation::Identity {
            return output.iter_mut().zip(biases).for_each(|(output, bias)| *output += bias);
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
    let first = if is_roomy::<S>() { groups::<S, 4>(simd, weights, input, output, 0) } else { 0 };
    let first = groups::<S, 1>(simd, weights, input, output, first);
    for (row, output) in output.iter_mut().enumerate().skip(first) {
        *output = dot(simd, &weights[row * input.len()..][..input.len()], input);
    }
}

/// Fills as many groups of `4 * FOURS` outputs as fit from `row` on, and returns the first row left.
#[inline(always)]
fn groups<S: Simd, const FOURS: usize>(
    simd: S,
    weights: &[f32],
    input: &[f32],
    output: &mut [f32],
    mut row: usize,
) -> usize {
    let (inputs, rows) = (input.len(), 4 * FOURS);
    let (whole, tail) = S::as_simd_f32s(input);
    // Zero beyond the input's end, so the last vector of a row may run on into the next row.
    let tail = if tail.is_empty() { None } else { Some(simd.partial_load_f32s(tail)) };
    while row + rows <= output.len()
        && (row + rows - 1) * inputs + inputs.next_multiple_of(S::F32_LANES) <= weights.len()
    {
        let mut sums = [[Vector::splat(simd, 0.0); 4]; FOURS];
        macro_rules! add {
            ($vector:expr, $values:expr) => {
                for (offset, sum) in sums.as_flattened_mut().iter_mut().enumerate() {
                    let at = (row + offset) * inputs + $vector * S::F32_LANES;
                    // SAFETY: the loop's condition keeps the last vector of the last row within `weights`.
                    *sum = unsafe { Vector::read(simd, weights.as_ptr().add(at)) }.mul_add(Vector(simd, $values), *sum);
                }
            };
        }
        for (vector, &values) in whole.iter().enumerate() {
            add!(vector, values);
        }
        if let Some(values) = tail {
            add!(whole.len(), values);
        }
        output[row..row + rows].copy_from_slice(sum_each(&sums).as_flattened());
        row += rows;
    }
    row
}
