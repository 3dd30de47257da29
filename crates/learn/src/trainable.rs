use rlsmith_nn::{Adam, Aligned, Backward, Init, Matrix, Network, Pass, Rng, Shape, slice};

use crate::archive::Archive;
use crate::error::LearnError;
use crate::settings::Settings;

/// PyTorch's default.
pub(crate) const ADAM_EPSILON: f32 = 1e-8;

impl Settings {
    pub(crate) fn actor_shape(&self, inputs: usize, outputs: usize) -> Shape {
        Shape {
            inputs,
            hidden: self.net_arch.clone(),
            outputs,
            activation: self.activation_fn,
            layer_norm: self.layer_norm,
        }
    }

    pub(crate) fn critic_shape(&self, inputs: usize) -> Shape {
        let actor = self.actor_shape(inputs, 1);
        Shape { hidden: self.critic_net_arch.clone().unwrap_or(actor.hidden), ..actor }
    }
}

/// Adam, with the gradient that it follows.
#[derive(Clone)]
pub(crate) struct Optimiser {
    pub gradient: Aligned,
    adam: Adam,
}

impl Optimiser {
    pub fn new(len: usize, epsilon: f32) -> Self {
        Self { gradient: Aligned::zeros(len), adam: Adam::new(len, epsilon) }
    }

    pub fn step(&mut self, parameters: &mut [f32], learning_rate: f32, gradient_scale: f32) {
        self.adam.step(parameters, &self.gradient, learning_rate, gradient_scale);
    }

    pub fn persist(&mut self, name: &str, parameters: &mut [f32], archive: &mut Archive) -> Result<(), LearnError> {
        archive.array(name, parameters)?;
        archive.array(&format!("{name}.first_moment"), &mut self.adam.first_moment)?;
        archive.array(&format!("{name}.second_moment"), &mut self.adam.second_moment)?;
        archive.value(&format!("{name}.steps"), &mut self.adam.steps)
    }
}

/// A network with all that training it on batches of one size takes.
#[derive(Clone)]
pub(crate) struct Trainable {
    pub network: Network,
    pub pass: Pass,
    pub optimiser: Optimiser,
    on_inputs: Option<Matrix>,
}

impl Trainable {
    pub fn new(shape: Shape, init: Init, batch_size: usize, epsilon: f32, rng: &mut Rng) -> Self {
        let pass = Pass::new(&shape, batch_size);
        let optimiser = Optimiser::new(shape.parameter_count(), epsilon);
        Self { network: Network::new(shape, init, rng), pass, optimiser, on_inputs: None }
    }

    pub fn forward(&mut self, input: &Matrix) -> &Matrix {
        self.network.forward(input, &mut self.pass)
    }

    pub fn backward(&mut self, input: &Matrix, latent: Option<&Matrix>) {
        let wanted = Backward { parameters: Some(&mut self.optimiser.gradient), trailing_inputs: None, latent };
        self.network.backward(input, &mut self.pass, wanted);
    }

    /// Also returns the gradient of the last `rows` inputs.
    pub fn backward_with_inputs(&mut self, input: &Matrix, rows: usize) -> &Matrix {
        let on_inputs = self.on_inputs.get_or_insert_with(|| Matrix::zeros(rows, input.columns()));
        let parameters = Some(&mut self.optimiser.gradient[..]);
        self.network.backward(
            input,
            &mut self.pass,
            Backward { parameters, trailing_inputs: Some(on_inputs), latent: None },
        );
        on_inputs
    }

    pub fn step(&mut self, learning_rate: f32, gradient_scale: f32) {
        self.optimiser.step(self.network.parameters_mut(), learning_rate, gradient_scale);
    }

    pub fn persist(&mut self, name: &str, archive: &mut Archive) -> Result<(), LearnError> {
        self.optimiser.persist(name, self.network.parameters_mut(), archive)
    }
}

/// The factor that brings the gradients' joint length down to `max_norm`.
pub(crate) fn clipping_scale(gradients: &[&[f32]], max_norm: f32) -> Result<f32, LearnError> {
    let norm = gradients.iter().map(|gradient| slice::squared_norm(gradient)).sum::<f32>().sqrt();
    if norm.is_finite() { Ok((max_norm / (norm + 1e-6)).min(1.0)) } else { Err(LearnError::Diverged("gradient")) }
}
