//! A network: a list of layers over one flat vector of parameters.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::dense::{Gate, Live};
use crate::matrix::{Aligned, Rows, find_live_rows};
use crate::simd::{Vector, kernel, lanewise};
use crate::{Activation, Init, Matrix, Rng, dense, layer_norm};

/// The architecture of a multi-layer perceptron. Its last layer is linear.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shape {
    pub inputs: usize,
    pub hidden: Vec<usize>,
    pub outputs: usize,
    pub activation: Activation,
    /// Whether each hidden layer is normalised before its activation.
    pub layer_norm: bool,
}

impl Shape {
    pub fn parameter_count(&self) -> usize {
        self.layers().last().map_or(0, |layer| layer.parameters.end)
    }

    /// The width of the last layer's input.
    pub fn latent(&self) -> usize {
        self.hidden.last().copied().unwrap_or(self.inputs)
    }

    pub fn layers(&self) -> Vec<Layer> {
        let mut layers: Vec<Layer> = Vec::new();
        let mut push = |kind, outputs, activation| {
            let (inputs, start) = layers.last().map_or((self.inputs, 0), |last| (last.outputs, last.parameters.end));
            let count = match kind {
                LayerKind::Dense => (inputs + 1) * outputs,
                LayerKind::Norm => 2 * outputs,
            };
            layers.push(Layer { kind, inputs, outputs, activation, parameters: start..start + count });
        };
        for &width in &self.hidden {
            if self.layer_norm {
                push(LayerKind::Dense, width, Activation::Identity);
                push(LayerKind::Norm, width, self.activation);
            } else {
                push(LayerKind::Dense, width, self.activation);
            }
        }
        push(LayerKind::Dense, self.outputs, Activation::Identity);
        layers
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LayerKind {
    /// Parameters: weights `[outputs][inputs]`, then biases.
    Dense,
    /// Parameters: gains, then biases.
    Norm,
}

/// One step of a network, with the activation that follows it.
#[derive(Clone, Debug)]
pub struct Layer {
    pub kind: LayerKind,
    pub inputs: usize,
    pub outputs: usize,
    pub activation: Activation,
    /// Where its parameters lie in the network's.
    pub parameters: Range<usize>,
}

#[derive(Clone, Debug)]
pub struct Network {
    shape: Shape,
    layers: Vec<Layer>,
    parameters: Aligned,
}

/// The working memory for batches of one size. Networks of one shape can take turns with it.
#[derive(Clone, Debug)]
pub struct Pass {
    outputs: Vec<Matrix>,
    /// Per layer, the loss's gradient with respect to its output before the activation.
    gradients: Vec<Matrix>,
    moments: Vec<Matrix>,
    /// Every row of the input, and then of each layer's output.
    all: Vec<Rows>,
    /// Those of them that are not known to be zero.
    live: Vec<Rows>,
}

impl Pass {
    pub fn new(shape: &Shape, samples: usize) -> Self {
        let layers = shape.layers();
        let outputs: Vec<_> = layers.iter().map(|layer| Matrix::zeros(layer.outputs, samples)).collect();
        let moment_rows = |layer: &Layer| if layer.kind == LayerKind::Norm { layer_norm::MOMENT_ROWS } else { 0 };
        let moments = layers.iter().map(|layer| Matrix::zeros(moment_rows(layer), samples)).collect();
        let widths = [shape.inputs].into_iter().chain(layers.iter().map(|layer| layer.outputs));
        let all: Vec<_> = widths.map(Rows::all).collect();
        Self { gradients: outputs.clone(), outputs, moments, live: all.clone(), all }
    }

    pub fn output(&self) -> &Matrix {
        &self.outputs[self.outputs.len() - 1]
    }

    /// The output, and the place for the loss's gradient with respect to it.
    pub fn output_and_gradient(&mut self) -> (&Matrix, &mut Matrix) {
        let last = self.outputs.len() - 1;
        (&self.outputs[last], &mut self.gradients[last])
    }

    /// What the last layer was given in the pass over `input`.
    pub fn latent<'a>(&'a self, input: &'a Matrix) -> &'a Matrix {
        self.outputs.len().checked_sub(2).map_or(input, |layer| &self.outputs[layer])
    }
}

/// The working memory for single samples.
#[derive(Clone, Debug)]
pub struct Scratch([Aligned; 2]);

impl Scratch {
    pub fn new(shape: &Shape) -> Self {
        let widest = shape.hidden.iter().fold(shape.outputs, |widest, &width| widest.max(width));
        Self([(); 2].map(|()| Aligned::zeros(widest)))
    }
}

/// What a backward pass produces, and what else it takes in.
#[derive(Default)]
pub struct Backward<'a> {
    /// Overwritten with the gradient of every parameter.
    pub parameters: Option<&'a mut [f32]>,
    /// Overwritten with the gradient of the last `rows()` inputs, such as a critic's action.
    pub trailing_inputs: Option<&'a mut Matrix>,
    /// The gradient of a part of the loss that reads [`Pass::latent`] directly.
    pub latent: Option<&'a Matrix>,
}

impl Network {
    pub fn new(shape: Shape, init: Init, rng: &mut Rng) -> Self {
        let layers = shape.layers();
        let mut parameters = vec![0.0; shape.parameter_count()];
        for (index, layer) in layers.iter().enumerate() {
            let own = &mut parameters[layer.parameters.clone()];
            match layer.kind {
                LayerKind::Dense => init.fill(own, layer.inputs, layer.outputs, index + 1 == layers.len(), rng),
                LayerKind::Norm => own[..layer.outputs].fill(1.0),
            }
        }
        Self { shape, layers, parameters: Aligned::new(&parameters) }
    }

    /// `None` if the number of parameters does not suit the shape.
    pub fn from_parameters(shape: Shape, parameters: Vec<f32>) -> Option<Self> {
        (parameters.len() == shape.parameter_count()).then(|| Self {
            layers: shape.layers(),
            shape,
            parameters: Aligned::new(&parameters),
        })
    }

    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    pub fn layers(&self) -> &[Layer] {
        &self.layers
    }

    pub fn parameters(&self) -> &[f32] {
        &self.parameters
    }

    pub fn parameters_mut(&mut self) -> &mut [f32] {
        &mut self.parameters
    }

    /// Takes over the weights of a network that is no wider and no deeper. New units start with no outgoing weight
    /// and new layers as the identity, so with ReLU and no normalisation the outputs stay as they were.
    pub fn inherit(&mut self, parent: &Self) {
        let (last, parent_last) = (self.layers.len() - 1, parent.layers.len() - 1);
        for (index, layer) in self.layers.iter().enumerate() {
            let own = &mut self.parameters[layer.parameters.clone()];
            let (weights, biases) = own.split_at_mut(own.len() - layer.outputs);
            let old = if index == last { parent.layers.last() } else { parent.layers[..parent_last].get(index) };
            let Some(old) = old else {
                if layer.kind == LayerKind::Dense {
                    weights
                        .iter_mut()
                        .enumerate()
                        .for_each(|(at, weight)| *weight = f32::from(at / layer.inputs == at % layer.inputs));
                    biases.fill(0.0);
                }
                continue;
            };
            let (old_weights, old_biases) =
                parent.parameters[old.parameters.clone()].split_at(old.parameters.len() - old.outputs);
            let (len, old_len) = (weights.len() / layer.outputs, old_weights.len() / old.outputs);
            for (row, old_row) in weights.chunks_mut(len).zip(old_weights.chunks(old_len)) {
                row.fill(0.0);
                row[..old_len].copy_from_slice(old_row);
            }
            biases[..old.outputs].copy_from_slice(old_biases);
        }
    }

    pub fn forward<'a>(&self, input: &Matrix, pass: &'a mut Pass) -> &'a Matrix {
        for (index, layer) in self.layers.iter().enumerate() {
            let (earlier, rest) = pass.outputs.split_at_mut(index);
            let (source, target) = (earlier.last().unwrap_or(input), &mut rest[0]);
            let own = &self.parameters[layer.parameters.clone()];
            match layer.kind {
                LayerKind::Dense => {
                    let live = Live { inputs: &pass.live[index], outputs: &pass.all[index + 1] };
                    dense::forward(own, source, live, layer.activation, target);
                    if layer.activation == Activation::Relu {
                        find_live_rows(target, &mut pass.live[index + 1]);
                    }
                }
                LayerKind::Norm => layer_norm::forward(own, source, layer.activation, &mut pass.moments[index], target),
            }
        }
        pass.output()
    }

    pub fn forward_one<'a>(&self, input: &[f32], scratch: &'a mut Scratch) -> &'a [f32] {
        self.forward_one_with_latent(input, scratch).0
    }

    /// The output for one sample, and the last hidden layer's (empty if there is none).
    pub fn forward_one_with_latent<'a>(&self, input: &[f32], scratch: &'a mut Scratch) -> (&'a [f32], &'a [f32]) {
        let [previous, next] = &mut scratch.0;
        let (mut previous, mut next) = (previous, next);
        for (index, layer) in self.layers.iter().enumerate() {
            let source = if index == 0 { input } else { &previous[..layer.inputs] };
            let (own, target) = (&self.parameters[layer.parameters.clone()], &mut next[..layer.outputs]);
            match layer.kind {
                LayerKind::Dense => dense::forward_one(own, source, layer.activation, target),
                LayerKind::Norm => layer_norm::forward_one(own, source, layer.activation, target),
            }
            std::mem::swap(&mut previous, &mut next);
        }
        (&previous[..self.shape.outputs], &next[..self.shape.hidden.last().copied().unwrap_or(0)])
    }

    /// Follows a forward pass over `input`, once the caller has filled [`Pass::output_and_gradient`].
    pub fn backward(&self, input: &Matrix, pass: &mut Pass, mut wanted: Backward) {
        let last = self.layers.len() - 1;
        let (hidden_gradients, output_gradient) = pass.gradients.split_at_mut(last);
        let gate = self.gate(&pass.outputs, &output_gradient[0]).filter(|_| wanted.latent.is_none());
        for (index, layer) in self.layers.iter().enumerate().rev() {
            let (earlier, rest) = hidden_gradients.split_at_mut(index);
            let gradient = rest.first().unwrap_or(&output_gradient[0]);
            let own = &self.parameters[layer.parameters.clone()];
            let own_gradient = wanted.parameters.as_deref_mut().map(|all| &mut all[layer.parameters.clone()]);
            let (source, activation, below) = match index.checked_sub(1) {
                Some(below) => (&pass.outputs[below], self.layers[below].activation, earlier.last_mut()),
                None => (input, Activation::Identity, wanted.trailing_inputs.take()),
            };
            match (layer.kind, below) {
                (LayerKind::Dense, below) => {
                    let live = Live { inputs: &pass.live[index], outputs: &pass.live[index + 1] };
                    // A gate does without the last hidden layer's gradient, which only that layer's parameters then need.
                    let is_spared = gate.is_some() && index == last && own_gradient.is_none();
                    if let Some(own_gradient) = own_gradient {
                        dense::backward_parameters(gradient, source, live, own_gradient);
                    }
                    match (below.filter(|_| !is_spared), gate.filter(|_| index + 1 == last)) {
                        (Some(below), Some(gate)) => gate.backward_input(own, source, live, below),
                        (Some(below), None) => {
                            dense::backward_input(own, gradient, source, live, activation, below);
                            if let (Some(extra), true) = (wanted.latent.take(), index > 0) {
                                add_through(below, extra, source, activation);
                            }
                        }
                        (None, _) => {}
                    }
                }
                (LayerKind::Norm, Some(below)) => {
                    let moments = &mut pass.moments[index];
                    layer_norm::backward(own, gradient, source, moments, own_gradient.unwrap_or_default(), below);
                }
                (LayerKind::Norm, None) => unreachable!("a normalisation always follows a dense layer"),
            }
        }
    }

    /// The quicker way back through the last hidden layer, where there is one.
    fn gate<'a>(&'a self, outputs: &'a [Matrix], gradient: &'a Matrix) -> Option<Gate<'a>> {
        let [.., _, _, last] = &self.layers[..] else { return None };
        let is_plain_relu = self.shape.activation == Activation::Relu && !self.shape.layer_norm;
        Gate::new(&outputs[outputs.len() - 2], &self.parameters[last.parameters.clone()], gradient)
            .filter(|_| is_plain_relu)
    }
}

kernel! {
    fn add_through<'a>(simd, total: &'a mut Matrix, extra: &'a Matrix, outputs: &'a Matrix, activation: Activation) {
        for row in 0..total.rows() {
            let (total, extra, output) = (total.row_mut(row), extra.row(row), outputs.row(row));
            lanewise!(simd, mut [total], [extra, output], total.len(), { total = total + activation.chain(extra, output); });
        }
    }
}
