//! Random network distillation (Burda et al., 2018): a predictor learns to copy a frozen random network, and its
//! error marks what has seldom been seen.
//!
//! Departure: the error is standardised and added to the reward, with no second value head. Centring it keeps the
//! bonus from paying an agent for never finishing.

use rlsmith_nn::{Activation, Init, Matrix, Network, Shape};

use crate::archive::Archive;
use crate::context::Context;
use crate::error::LearnError;
use crate::trainable::{ADAM_EPSILON, Trainable};

const LEARNING_RATE: f32 = 5e-4;
/// The weight of each batch in the error's running moments.
const FORGETTING: f32 = 0.05;

pub(crate) fn shape(inputs: usize) -> Shape {
    Shape { inputs, hidden: vec![32, 32], outputs: 8, activation: Activation::Relu, layer_norm: false }
}

#[derive(Clone)]
pub(crate) struct Curiosity {
    target: Network,
    predictor: Trainable,
    targets: Matrix,
    bonuses: Vec<f32>,
    /// The running mean and mean square of the error, once there are any.
    moments: Option<[f32; 2]>,
}

impl Curiosity {
    pub fn new(context: &mut Context, batch_size: usize) -> Option<Self> {
        let shape = shape(context.input_len());
        let init = Init::Orthogonal { output_gain: 1.0 };
        (context.settings.rnd_coef > 0.0).then(|| Self {
            targets: Matrix::zeros(shape.outputs, batch_size),
            target: Network::new(shape.clone(), init, &mut context.rng),
            predictor: Trainable::new(shape, init, batch_size, ADAM_EPSILON, &mut context.rng),
            bonuses: vec![0.0; batch_size],
            moments: None,
        })
    }

    /// The bonus of each sample, in deviations of the recent error. The predictor then learns from them.
    pub fn visit(&mut self, inputs: &Matrix) -> &[f32] {
        self.targets.copy_rows(0, self.target.forward(inputs, &mut self.predictor.pass));
        self.predictor.forward(inputs);
        let (predictions, gradient) = self.predictor.pass.output_and_gradient();
        let share = 1.0 / self.bonuses.len() as f32;
        self.bonuses.fill(0.0);
        for row in 0..predictions.rows() {
            let misses = predictions.row(row).iter().zip(self.targets.row(row)).map(|(guess, target)| guess - target);
            for ((miss, gradient), squared) in misses.zip(gradient.row_mut(row)).zip(&mut self.bonuses) {
                *gradient = miss * share;
                *squared += miss * miss;
            }
        }
        self.predictor.backward(inputs, None);
        self.predictor.step(LEARNING_RATE, 1.0);

        let mean_square = self.bonuses.iter().sum::<f32>() * share;
        for error in &mut self.bonuses {
            *error = error.sqrt();
        }
        let latest = [self.bonuses.iter().sum::<f32>() * share, mean_square];
        let moments = self.moments.get_or_insert(latest);
        for (moment, latest) in moments.iter_mut().zip(latest) {
            *moment += FORGETTING * (latest - *moment);
        }
        let deviation = (moments[1] - moments[0] * moments[0]).max(1e-6).sqrt();
        for error in &mut self.bonuses {
            *error = ((*error - moments[0]) / deviation).clamp(-5.0, 5.0);
        }
        &self.bonuses
    }

    pub fn persist(&mut self, archive: &mut Archive) -> Result<(), LearnError> {
        archive.array("curiosity.target", self.target.parameters_mut())?;
        archive.value("curiosity.moments", &mut self.moments)?;
        self.predictor.persist("curiosity.predictor", archive)
    }
}

#[cfg(test)]
mod tests {
    use rlsmith_env::{Space, Spaces};

    use super::*;
    use crate::{Algorithm, Config};

    #[test]
    fn an_unseen_state_earns_more_than_any_familiar_one() {
        let spaces = Spaces::new(Space::discrete(5), Space::discrete(2));
        let mut context = Context::new(Config::new(Algorithm::default()).settings(), spaces, 0, 1).unwrap();
        context.settings.rnd_coef = 1.0;
        let mut curiosity = Curiosity::new(&mut context, 4).unwrap();
        let mut states = Matrix::zeros(5, 4);
        for state in 0..4 {
            states[(state, state)] = 1.0;
        }
        for _ in 0..500 {
            curiosity.visit(&states);
        }
        states.set_column(0, 0, &[0.0, 0.0, 0.0, 0.0, 1.0]);
        let bonuses = curiosity.visit(&states);
        assert!(bonuses[1..].iter().all(|familiar| bonuses[0] > familiar + 2.0), "{bonuses:?}");
    }
}
