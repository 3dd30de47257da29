//! Functions of one token's features, with their derivatives.

use pulp::Simd;

use crate::simd::{Vector, dot, kernel, lanewise, sum};

/// Smaller probabilities count as zero, which keeps their products clear of denormals.
const NEGLIGIBLE: f32 = 1e-20;

kernel! {
    /// `output = gains * input / sqrt(mean(input²) + epsilon)`
    pub fn rms_norm<'a>(simd, input: &'a [f32], gains: &'a [f32], epsilon: f32, output: &'a mut [f32]) {
        let scale = Vector::splat(simd, inverse_rms(simd, input, epsilon));
        lanewise!(simd, mut [output], [input, gains], input.len(), { output = input * scale * gains; });
    }
}

#[inline(always)]
fn inverse_rms<S: Simd>(simd: S, input: &[f32], epsilon: f32) -> f32 {
    1.0 / (dot(simd, input, input) / input.len() as f32 + epsilon).sqrt()
}

kernel! {
    /// Turns the gradient of [`rms_norm`]'s output into that of its input.
    pub fn rms_norm_backward<'a>(simd, input: &'a [f32], gains: &'a [f32], epsilon: f32, gradient: &'a mut [f32]) {
        lanewise!(simd, mut [gradient], [gains], input.len(), { gradient = gradient * gains; });
        let scale = inverse_rms(simd, input, epsilon);
        let along = Vector::splat(simd, dot(simd, gradient, input) * scale * scale / input.len() as f32);
        let scale = along.constant(scale);
        lanewise!(simd, mut [gradient], [input], input.len(), { gradient = (gradient - input * along) * scale; });
    }
}

#[inline(always)]
fn sigmoid<S: Simd>(x: Vector<S>) -> Vector<S> {
    x.constant(1.0) / (x.constant(1.0) + (x.constant(0.0) - x.at_least(-40.0)).exp())
}

kernel! {
    /// `output = gate * sigmoid(gate) * up`
    pub fn swiglu<'a>(simd, gate: &'a [f32], up: &'a [f32], output: &'a mut [f32]) {
        lanewise!(simd, mut [output], [gate, up], gate.len(), { output = gate * sigmoid(gate) * up; });
    }
}

kernel! {
    /// Turns the gradient of [`swiglu`]'s output into that of `gate`, and writes that of `up`.
    pub fn swiglu_backward<'a>(simd, gate: &'a [f32], up: &'a [f32], gradient: &'a mut [f32], of_up: &'a mut [f32]) {
        let one = Vector::splat(simd, 1.0);
        lanewise!(simd, mut [gradient, of_up], [gate, up], gate.len(), {
            let open = sigmoid(gate);
            of_up = gradient * gate * open;
            gradient = gradient * up * open * gate.mul_add(one - open, one);
        });
    }
}

kernel! {
    /// Replaces `values` by the softmax of `scale * values`, and returns the logarithm of its denominator.
    pub fn softmax<'a>(simd, values: &'a mut [f32], scale: f32) -> f32 {
        let (vectors, tail) = S::as_simd_f32s(values);
        let mut highest = simd.splat_f32s(f32::MIN);
        for &vector in vectors {
            highest = simd.max_f32s(highest, vector);
        }
        let highest = tail.iter().copied().fold(simd.reduce_max_f32s(highest), f32::max);
        let shift = Vector::splat(simd, highest);
        let factor = shift.constant(scale);
        lanewise!(simd, mut [values], [], values.len(), {
            values = ((values - shift) * factor).exp().flush_below(NEGLIGIBLE);
        });
        // In blocks, since one running sum would lose a large vocabulary's many small terms.
        let mut denominator = 0.0;
        for block in values.chunks(512) {
            denominator += f64::from(sum(simd, block));
        }
        let share = shift.constant(1.0 / denominator as f32);
        lanewise!(simd, mut [values], [], values.len(), { values = values * share; });
        highest * scale + denominator.ln() as f32
    }
}
