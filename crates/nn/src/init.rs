use rand::RngExt;
use rand_distr::StandardNormal;

use crate::Rng;

/// How a dense layer's weights start.
#[derive(Clone, Copy, Debug)]
pub enum Init {
    /// Weights and biases uniform in ±1/√inputs, which is PyTorch's default.
    Uniform,
    /// Orthogonal weights (Saxe et al., 2014) with gain √2, or `output_gain` in the last layer; zero biases.
    Orthogonal { output_gain: f32 },
}

impl Init {
    pub(crate) fn fill(self, parameters: &mut [f32], inputs: usize, outputs: usize, is_last: bool, rng: &mut Rng) {
        let Self::Orthogonal { output_gain } = self else {
            let bound = 1.0 / (inputs.max(1) as f32).sqrt();
            parameters.fill_with(|| rng.random_range(-bound..bound));
            return;
        };
        let gain = if is_last { output_gain } else { std::f32::consts::SQRT_2 };
        let length = inputs.max(outputs);
        let basis = orthonormal(inputs.min(outputs), length, rng);
        parameters.fill(0.0);
        for (index, weight) in parameters[..inputs * outputs].iter_mut().enumerate() {
            let (row, column) = (index / inputs, index % inputs);
            *weight =
                gain * if outputs <= inputs { basis[row * length + column] } else { basis[column * length + row] };
        }
    }
}

/// `count` random orthonormal vectors, by modified Gram-Schmidt.
fn orthonormal(count: usize, length: usize, rng: &mut Rng) -> Vec<f32> {
    let mut basis: Vec<f32> = (0..count * length).map(|_| rng.sample(StandardNormal)).collect();
    for index in 0..count {
        let (earlier, rest) = basis.split_at_mut(index * length);
        let vector = &mut rest[..length];
        for other in earlier.chunks(length) {
            let overlap: f32 = other.iter().zip(&*vector).map(|(a, b)| a * b).sum();
            vector.iter_mut().zip(other).for_each(|(value, other)| *value -= overlap * other);
        }
        let norm = crate::slice::squared_norm(vector).sqrt().max(1e-12);
        vector.iter_mut().for_each(|value| *value /= norm);
    }
    basis
}
