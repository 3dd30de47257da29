//! A loss that keeps an image's features informative while rewards say little: a small grey copy of the latest frame
//! must be redrawn from them (Finn et al., 2016).

use std::ops::Range;

use rlsmith_env::{Image, Part};
use rlsmith_nn::{Activation, Init, Matrix, Rng, Shape};
use rlsmith_policy::internal::Encoder;

use crate::trainable::{ADAM_EPSILON, Trainable};

/// The copy's longest side.
const SIDE: usize = 16;

pub(super) struct Decoder {
    pub network: Trainable,
    /// The extractor's outputs that it reads.
    rows: Range<usize>,
    /// For each pixel of the copy, the inputs that it is the mean of.
    pixels: Vec<Vec<usize>>,
    features: Matrix,
}

fn pixels(image: Image, start: usize) -> Vec<Vec<usize>> {
    let factor = image.side().div_ceil(SIDE);
    let width = image.width.div_ceil(factor);
    let mut pixels = vec![Vec::new(); image.height.div_ceil(factor) * width];
    for at in 0..image.size() {
        let (row, column) = (at / image.depth / image.width % image.height, at / image.depth % image.width);
        pixels[row / factor * width + column / factor].push(start + at);
    }
    pixels
}

impl Decoder {
    /// `None` if the part is no image.
    pub fn new(encoder: &Encoder, part: &Part, rows: Range<usize>, samples: usize, rng: &mut Rng) -> Option<Self> {
        let pixels = pixels(part.image()?, encoder.input_at(encoder.frames() - 1, part.slots.start));
        let (inputs, outputs) = (rows.len(), pixels.len());
        let shape = Shape { inputs, hidden: vec![64], outputs, activation: Activation::Relu, layer_norm: false };
        let network = Trainable::new(shape, Init::Uniform, samples, ADAM_EPSILON, rng);
        Some(Self { network, rows, pixels, features: Matrix::zeros(inputs, samples) })
    }

    /// Differentiates `weight` times half the mean squared error. Returns the gradient of its features, and their first row.
    pub fn backward(&mut self, inputs: &Matrix, outputs: &Matrix, weight: f32) -> (usize, &Matrix) {
        for (to, from) in self.rows.clone().enumerate() {
            self.features.row_mut(to).copy_from_slice(outputs.row(from));
        }
        self.network.forward(&self.features);
        let (drawn, gradient) = self.network.pass.output_and_gradient();
        let share = weight / (drawn.rows() * drawn.columns()) as f32;
        for (row, sources) in self.pixels.iter().enumerate() {
            let errors = gradient.row_mut(row);
            errors.iter_mut().zip(drawn.row(row)).for_each(|(error, drawn)| *error = share * drawn);
            let each = share / sources.len() as f32;
            for &source in sources {
                errors.iter_mut().zip(inputs.row(source)).for_each(|(error, seen)| *error -= each * seen);
            }
        }
        (self.rows.start, self.network.backward_with_inputs(&self.features, self.rows.len()))
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};
    use rlsmith_env::{Form, Space};

    use super::*;

    #[test]
    fn the_features_gradient_is_that_of_the_squared_error_of_the_grey_copy() {
        let rng = &mut Rng::seed_from_u64(0);
        let image = Image { planes: 1, height: 2, width: 18, depth: 3 };
        let encoder = Encoder::new(&Space::continuous(&[0.0; 108], &[1.0; 108]), 1);
        let (name, dtype) = Default::default();
        let part = Part { name, slots: 0..108, form: Form::Image(image), dtype, is_indexed: false };
        let mut decoder = Decoder::new(&encoder, &part, 1..3, 1, rng).unwrap();
        assert_eq!(decoder.pixels[1], [6, 7, 8, 9, 10, 11, 60, 61, 62, 63, 64, 65]);
        let [mut inputs, mut outputs] = [108, 3].map(|rows| Matrix::zeros(rows, 1));
        inputs.set_column(0, 0, &[(); 108].map(|()| rng.random()));
        let mut loss_and_slope = |feature: f32| {
            outputs.set_column(0, 0, &[9.0, 0.3, feature]);
            let slope = decoder.backward(&inputs, &outputs, 2.0).1[(1, 0)];
            let grey = |pixel: usize| decoder.pixels[pixel].iter().map(|&at| inputs[(at, 0)]).sum::<f32>() / 12.0;
            let drawn = decoder.network.pass.output();
            ((0..9).map(|pixel| (drawn[(pixel, 0)] - grey(pixel)).powi(2)).sum::<f32>() / 9.0, slope)
        };
        let [(below, _), (_, slope), (above, _)] = [0.499, 0.5, 0.501].map(&mut loss_and_slope);
        assert!(slope.abs() > 1e-3 && ((above - below) / 0.002 - slope).abs() < 2e-4, "{slope}");
    }
}
