//! Layer normalisation (Ba, Kiros and Hinton, 2016) followed by an activation.
//!
//! Parameters are the gains, then the biases. `moments` holds each sample's mean in row 0 and inverse deviation in
//! row 1; the backward pass uses rows 2 and 3 as scratch.

use pulp::Simd;

use crate::simd::{Vector, dot, kernel, lanewise, sum};
use crate::{Activation, Matrix};

pub(crate) const MOMENT_ROWS: usize = 4;
pub(crate) const EPSILON: f32 = 1e-5;

fn rows_of(moments: &mut Matrix) -> [&mut [f32]; MOMENT_ROWS] {
    let stride = moments.stride();
    let mut rows = moments.padded_mut().chunks_mut(stride);
    std::array::from_fn(|_| rows.next().unwrap_or_default())
}

kernel! {
    pub(crate) fn forward<'a>(
        simd, parameters: &'a [f32], input: &'a Matrix, activation: Activation, moments: &'a mut Matrix, output: &'a mut Matrix,
    ) {
        assert!(input.rows() == output.rows() && [output.columns(), moments.columns()] == [input.columns(); 2]);
        let vectors = input.columns().div_ceil(S::F32_LANES);
        for first in (0..vectors / 4).map(|span| 4 * span) {
            forward_span::<S, 4>(simd, parameters, input, activation, moments, output, first);
        }
        for first in vectors / 4 * 4..vectors {
            forward_span::<S, 1>(simd, parameters, input, activation, moments, output, first);
        }
    }
}

/// So many vectors of samples from vector `first` on, whose moments stay in registers.
#[inline(always)]
#[allow(clippy::needless_range_loop)]
fn forward_span<S: Simd, const VECTORS: usize>(
    simd: S,
    parameters: &[f32],
    input: &Matrix,
    activation: Activation,
    moments: &mut Matrix,
    output: &mut Matrix,
    first: usize,
) {
    let (width, step) = (input.rows(), input.stride() / S::F32_LANES);
    let rows = || S::as_simd_f32s(input.padded()).0.chunks_exact(step).map(|row| &row[first..][..VECTORS]);
    let share = Vector::splat(simd, 1.0 / width as f32);
    let (mut mean, mut spread) = ([share.constant(0.0); VECTORS], [share.constant(0.0); VECTORS]);
    for x in rows() {
        for v in 0..VECTORS {
            mean[v] = Vector(simd, x[v]).mul_add(share, mean[v]);
        }
    }
    for x in rows() {
        for v in 0..VECTORS {
            let gap = Vector(simd, x[v]) - mean[v];
            spread[v] = gap.mul_add(gap, spread[v]);
        }
    }
    let moments = S::as_mut_simd_f32s(moments.padded_mut()).0;
    for v in 0..VECTORS {
        spread[v] = share.constant(1.0) / spread[v].mul_add(share, share.constant(EPSILON)).sqrt();
        (moments[first + v], moments[step + first + v]) = (mean[v].1, spread[v].1);
    }
    let targets = S::as_mut_simd_f32s(output.padded_mut()).0.chunks_exact_mut(step);
    for ((x, y), (&gain, &bias)) in rows().zip(targets).zip(parameters.iter().zip(&parameters[width..])) {
        let y = &mut y[first..][..VECTORS];
        for v in 0..VECTORS {
            let z = (Vector(simd, x[v]) - mean[v]) * spread[v];
            y[v] = activation.apply(z.mul_add(share.constant(gain), share.constant(bias))).1;
        }
    }
}

kernel! {
    /// With z the standardised input and h = gain * gradient, the input's gradient is
    /// (h - mean(h) - z * mean(h * z)) / deviation. An empty `parameter_gradient` is skipped.
    pub(crate) fn backward<'a>(
        simd, parameters: &'a [f32], gradient: &'a Matrix, input: &'a Matrix, moments: &'a mut Matrix,
        parameter_gradient: &'a mut [f32], input_gradient: &'a mut Matrix,
    ) {
        let (width, samples) = (input.rows(), input.columns());
        let share = Vector::splat(simd, 1.0 / width as f32);
        let [mean, spread, shift, tilt] = rows_of(moments);
        shift.fill(0.0);
        tilt.fill(0.0);
        for row in 0..width {
            let gain = share * share.constant(parameters[row]);
            let (x, g, z) = (input.row(row), gradient.row(row), input_gradient.row_mut(row));
            lanewise!(simd, mut [z, shift, tilt], [x, g, mean, spread], samples, {
                z = (x - mean) * spread;
                shift = g.mul_add(gain, shift);
                tilt = (g * gain).mul_add(z, tilt);
            });
            if !parameter_gradient.is_empty() {
                parameter_gradient[row] = dot(simd, g, z);
                parameter_gradient[width + row] = sum(simd, g);
            }
        }
        for (row, &gain) in parameters[..width].iter().enumerate() {
            let (gain, g, z) = (share.constant(gain), gradient.row(row), input_gradient.row_mut(row));
            lanewise!(simd, mut [z], [g, shift, tilt, spread], samples, { z = (g * gain - shift - z * tilt) * spread; });
        }
    }
}

kernel! {
    pub(crate) fn forward_one<'a>(simd, parameters: &'a [f32], input: &'a [f32], activation: Activation, output: &'a mut [f32]) {
        let width = input.len();
        let mean = Vector::splat(simd, sum(simd, input) / width as f32);
        lanewise!(simd, mut [output], [input], width, { output = input - mean; });
        let spread = mean.constant(1.0 / (dot(simd, output, output) / width as f32 + EPSILON).sqrt());
        let (gain, bias) = parameters.split_at(width);
        lanewise!(simd, mut [output], [gain, bias], width, {
            output = activation.apply((output * spread).mul_add(gain, bias));
        });
    }
}
