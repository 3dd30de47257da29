//! Vectorised operations on whole slices.

use crate::simd::{self, Vector, dot, kernel, lanewise};

kernel! {
    /// Replaces each value by its hyperbolic tangent, to within 5e-7.
    pub fn tanh<'a>(simd, values: &'a mut [f32]) {
        lanewise!(simd, mut [values], [], values.len(), { values = values.tanh(); });
    }
}

kernel! {
    /// Replaces each value by its exponential. Arguments beyond ±60 are taken as ±60.
    pub fn exp<'a>(simd, values: &'a mut [f32]) {
        lanewise!(simd, mut [values], [], values.len(), { values = values.exp(); });
    }
}

kernel! {
    /// Replaces each value, which must be positive and not denormal, by its natural logarithm. NaN stays NaN.
    pub fn ln<'a>(simd, values: &'a mut [f32]) {
        lanewise!(simd, mut [values], [], values.len(), { values = values.ln(); });
    }
}

kernel! {
    pub fn sum<'a>(simd, values: &'a [f32]) -> f32 {
        simd::sum(simd, values)
    }
}

kernel! {
    /// Moves `target` a share `tau` of the way to `source` (Polyak averaging).
    pub fn blend<'a>(simd, target: &'a mut [f32], source: &'a [f32], tau: f32) {
        let tau = Vector::splat(simd, tau);
        lanewise!(simd, mut [target], [source], target.len(), {
            target = (source - target).mul_add(tau, target).flush_below(1e-30);
        });
    }
}

kernel! {
    /// The sum of squares. It is finite only if every value is.
    pub fn squared_norm<'a>(simd, values: &'a [f32]) -> f32 {
        dot(simd, values, values)
    }
}
