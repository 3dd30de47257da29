//! A feature extractor in an ONNX graph. A convolution is a gather of its patches and a matrix product.

use rlsmith_nn::extractor::{ABSENT, Branch, Extractor, HALF_FULL, Pooling};

use super::activated;
use super::graph::{Element, Graph};

pub(super) struct Extracted {
    pub features: String,
    /// The next recurrent state, in float64.
    pub hidden: Option<String>,
    /// For a pointer: the items' outputs, their flags, the length of a query and the number of choices.
    keys: Option<(String, String, usize, usize)>,
}

/// For each episode, a column with a 1 for each item that is there.
fn flags(graph: &mut Graph, branch: &Branch, inputs: &str) -> String {
    let firsts = graph.patches(inputs, &branch.layers[0].origins, &[0]);
    let is_flagged = branch.pooling == Pooling::Items { is_flagged: true };
    let is_there = graph.with_float("Greater", &firsts, if is_flagged { 0.0 } else { f32::NEG_INFINITY });
    graph.cast(&is_there, Element::Float)
}

/// `outputs` has a row for each patch.
fn pooled(graph: &mut Graph, branch: &Branch, inputs: &str, outputs: &str) -> Vec<String> {
    match branch.pooling {
        Pooling::None => vec![graph.op("Flatten", &[outputs])],
        Pooling::Points { height, width } => {
            let chances = graph.op_with("Softmax", &[outputs], &[("axis", 1)]);
            let along = |axis: usize| {
                let places: Vec<f32> =
                    (0..height * width).map(|patch| Pooling::place(patch, height, width)[axis]).collect();
                let places = graph.floats(&[places.len(), 1], &places);
                let weighted = graph.op("Mul", &[&chances, &places]);
                graph.sum_along(&weighted, 1)
            };
            [0, 1].map(along).into()
        }
        Pooling::Items { .. } => {
            let flags = flags(graph, branch, inputs);
            let there = graph.op("Mul", &[outputs, &flags]);
            let [sums, count] = [&there, &flags].map(|own| graph.sum_along(own, 1));
            let divisor = graph.with_float("Max", &count, 1.0);
            let (twice, larger) = (graph.with_float("Mul", &count, 2.0), graph.with_float("Add", &count, HALF_FULL));
            vec![
                graph.largest_along(&there, 1),
                graph.op("Div", &[&sums, &divisor]),
                graph.op("Div", &[&twice, &larger]),
            ]
        }
    }
}

fn tanh_layer(graph: &mut Graph, input: &str, parameters: &[f32], outputs: usize) -> String {
    let (weights, biases) = parameters.split_at(parameters.len() - outputs);
    let (weights, biases) =
        (graph.floats(&[outputs, weights.len() / outputs], weights), graph.floats(&[outputs], biases));
    let sums = graph.op_with("Gemm", &[input, &weights, &biases], &[("transB", 1)]);
    graph.op("Tanh", &[&sums])
}

fn next_state(graph: &mut Graph, extractor: &Extractor, features: &str, state: &str) -> String {
    let (layout, units) = (extractor.layout(), extractor.layout().memory);
    let (embedding, gating) =
        extractor.parameters()[layout.branch_parameters()..].split_at((layout.features() + 1) * units);
    let embedded = tanh_layer(graph, features, embedding, units);
    let both = tanh_layer(graph, &embedded, gating, 2 * units);
    let [gates, candidates] = [0..units, units..2 * units].map(|columns| graph.columns(&both, columns));
    let gates = graph.with_float("Add", &gates, 1.0);
    let gates = graph.with_float("Mul", &gates, 0.5);
    let state = graph.cast(state, Element::Float);
    let change = graph.op("Sub", &[&candidates, &state]);
    let change = graph.op("Mul", &[&gates, &change]);
    graph.op("Add", &[&state, &change])
}

pub(super) fn extract(graph: &mut Graph, extractor: &Extractor, inputs: &str, hidden: Option<&str>) -> Extracted {
    let layout = extractor.layout();
    let mut parts = Vec::from_iter((!layout.plain.is_empty()).then(|| graph.columns(inputs, layout.plain.clone())));
    let mut keys = None;
    for (number, branch) in layout.branches.iter().enumerate() {
        let mut value = inputs.to_owned();
        for (index, layer) in branch.layers.iter().enumerate() {
            let own = &extractor.parameters()[layout.parameters_of(number, index)];
            let (weights, biases) = own.split_at(own.len() - layer.filters);
            let weights = graph.floats(&[layer.taps.len(), layer.filters], weights);
            let biases = graph.floats(&[layer.filters], biases);
            value = graph.op("Flatten", &[&value]);
            value = graph.patches(&value, &layer.origins, &layer.taps);
            value = graph.op("MatMul", &[&value, &weights]);
            value = graph.op("Add", &[&value, &biases]);
            value = activated(graph, value, layer.activation);
        }
        parts.extend(pooled(graph, branch, inputs, &value));
        if let Some(pointer) = layout.pointer.filter(|pointer| pointer.branch == number) {
            keys = Some((value, flags(graph, branch, inputs), branch.last().filters, pointer.choices));
        }
    }
    let features = graph.side_by_side(&parts);
    let Some(state) = hidden else { return Extracted { features, hidden: None, keys } };
    let state = next_state(graph, extractor, &features, state);
    let hidden = Some(graph.cast(&state, Element::Double));
    Extracted { features: graph.side_by_side(&[features, state]), hidden, keys }
}

impl Extracted {
    /// The network's `outputs`, unless they are a pointer's query.
    pub fn scores(&self, graph: &mut Graph, outputs: String) -> String {
        let Some((keys, flags, query_len, choices)) = &self.keys else { return outputs };
        let query = graph.patches(&outputs, &[0], &Vec::from_iter(0..*query_len));
        let products = graph.op("Mul", &[keys, &query]);
        let [scores, flags] = [&products, flags].map(|own| graph.sum_along(own, 2));
        let (is_there, absent) = (graph.cast(&flags, Element::Bool), graph.floats(&[], &[ABSENT]));
        let scores = graph.op("Where", &[&is_there, &scores, &absent]);
        graph.columns(&scores, 0..*choices)
    }
}
