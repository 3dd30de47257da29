//! Layer normalisation (Ba, Kiros and Hinton, 2016) followed by an activation.
//!
//! Parameters are the gains, then the biases. `moments` holds each sample's mean in row 0 and inverse deviation in
//! row 1; the backward pass uses rows 2 and 3 as scratch.

use crate::simd::{Vector, dot, kernel, lanewise};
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
        let (width, samples) = (input.rows(), input.columns());
        let share = Vector::splat(simd, 1.0 / width as f32);
        moments.fill(0.0);
        let [mean, spread, ..] = rows_of(moments);
        for row in 0..width {
            let x = input.row(row);
            lanewise!(simd, mut [mean], [x], samples, { mean = x.mul_add(share, mean); });
        }
        for row in 0..width {
            let x = input.row(row);
            lanewise!(simd, mut [spread], [x, mean], samples, { spread = (x - mean).mul_add(x - mean, spread); });
        }
        lanewise!(simd, mut [spread], [], samples, {
            spread = share.constant(1.0) / spread.mul_add(share, share.constant(EPSILON)).sqrt();
        });
        for row in 0..width {
            let (gain, bias) = (share.constant(parameters[row]), share.constant(parameters[width + row]));
            let (x, y) = (input.row(row), output.row_mut(row));
            lanewise!(simd, mut [y], [x, mean, spread], samples, {
                y = activation.apply(((x - mean) * spread).mul_add(gain, bias));
            });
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
                parameter_gradient[width + row] = g.iter().sum();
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
        let mean = Vector::splat(simd, input.iter().sum::<f32>() / width as f32);
        lanewise!(simd, mut [output], [input], width, { output = input - mean; });
        let spread = mean.constant(1.0 / (dot(simd, output, output) / width as f32 + EPSILON).sqrt());
        let (gain, bias) = parameters.split_at(width);
        lanewise!(simd, mut [output], [gain, bias], width, {
            output = activation.apply((output * spread).mul_add(gain, bias));
        });
    }
}
