//! Adam (Kingma and Ba, 2015), with epsilon outside the bias correction as in PyTorch.

use crate::Aligned;
use crate::simd::{Vector, kernel, lanewise};

const BETA1: f32 = 0.9;
const BETA2: f32 = 0.999;
/// The moments of a dead unit decay for ever. Stopping them here keeps them clear of denormals, which
/// cost some CPUs a hundred cycles each.
const NEGLIGIBLE: f32 = 1e-30;

/// The optimiser's state for one flat vector of parameters.
#[derive(Clone, Debug)]
pub struct Adam {
    pub first_moment: Aligned,
    pub second_moment: Aligned,
    pub steps: u64,
    epsilon: f32,
}

impl Adam {
    pub fn new(len: usize, epsilon: f32) -> Self {
        Self { first_moment: Aligned::zeros(len), second_moment: Aligned::zeros(len), steps: 0, epsilon }
    }

    /// One descent step along `gradient * gradient_scale`; the scale is how callers clip by norm.
    pub fn step(&mut self, parameters: &mut [f32], gradient: &[f32], learning_rate: f32, gradient_scale: f32) {
        self.steps += 1;
        let steps = self.steps.min(1 << 20) as i32;
        let root_correction = (1.0 - f64::from(BETA2).powi(steps)).sqrt() as f32;
        let step_size = learning_rate * root_correction / (1.0 - f64::from(BETA1).powi(steps)) as f32;
        let constants = [step_size, self.epsilon * root_correction, gradient_scale];
        update(parameters, &mut self.first_moment, &mut self.second_moment, gradient, constants);
    }
}

kernel! {
    fn update<'a>(
        simd, parameters: &'a mut [f32], first: &'a mut [f32], second: &'a mut [f32], gradient: &'a [f32],
        constants: [f32; 3],
    ) {
        let step_size = Vector::splat(simd, constants[0]);
        let (epsilon, scale) = (step_size.constant(constants[1]), step_size.constant(constants[2]));
        lanewise!(simd, mut [parameters, first, second], [gradient], parameters.len(), {
            let scaled = gradient * scale;
            let size = scaled.abs().at_least(NEGLIGIBLE.sqrt());
            let mean = (scaled - first).mul_add(scale.constant(1.0 - BETA1), first);
            second = (size * size - second).mul_add(scale.constant(1.0 - BETA2), second);
            parameters = parameters - step_size * mean / (second.sqrt() + epsilon);
            first = mean.flush_below(NEGLIGIBLE);
        });
    }
}
