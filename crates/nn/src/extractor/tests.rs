//! Every SIMD path, against a plain `f64` reference.

use rand::{RngExt, SeedableRng};

use super::*;
use crate::Activation;
use crate::tests::on_every_path;

/// Over a square image with its channels last, which starts at input `start`.
fn windows(start: usize, side: usize, depth: usize, [filters, kernel, stride]: [usize; 3], last: bool) -> Convolution {
    let places = (side - kernel) / stride + 1;
    let origins = (0..places * places).map(|at| start + (at / places * side + at % places) * stride * depth).collect();
    let taps = (0..kernel).flat_map(|row| (0..kernel * depth).map(move |at| row * side * depth + at)).collect();
    Convolution { origins, taps, filters, activation: if last { Activation::Identity } else { Activation::Relu } }
}

fn items(start: usize, count: usize, len: usize, filters: usize) -> Convolution {
    let origins = (0..count).map(|item| start + item * len).collect();
    Convolution { origins, taps: (0..len).collect(), filters, activation: Activation::Relu }
}

/// Inputs 0 and 1 are plain, 2 to 99 are a 7 by 7 image of two channels, and the rest are five flagged items of three.
fn layouts() -> Vec<(Layout, usize)> {
    let flattened = Branch {
        layers: vec![
            windows(2, 7, 2, [16, 3, 1], false),
            windows(0, 5, 16, [13, 3, 2], false),
            Convolution { activation: Activation::Tanh, ..items(0, 1, 52, 67) },
        ],
        pooling: Pooling::None,
    };
    let points =
        Branch { layers: vec![windows(2, 7, 2, [5, 3, 2], true)], pooling: Pooling::Points { height: 3, width: 3 } };
    let list = |is_flagged| Branch {
        layers: vec![items(100, 5, 3, 9), items(0, 5, 9, 32)],
        pooling: Pooling::Items { is_flagged },
    };
    let layout = |branches, pointer, memory| Layout { inputs: 115, plain: vec![1, 0], branches, pointer, memory };
    vec![
        (layout(vec![flattened], None, 0), 37),
        (layout(vec![points.clone(), list(false)], None, 0), 3),
        (layout(vec![points, list(true)], Some(Pointer { branch: 1, choices: 4 }), 7), 19),
        (layout(vec![], None, 20), 70),
    ]
}

fn dense(parameters: &[f64], input: &[f64]) -> Vec<f64> {
    let outputs = parameters.len() / (input.len() + 1);
    let sum = |row: usize| input.iter().zip(&parameters[row * input.len()..]).map(|(x, w)| x * w).sum::<f64>();
    (0..outputs).map(|row| (sum(row) + parameters[outputs * input.len() + row]).tanh()).collect()
}

/// The outputs, and then the pointer's scores.
fn reference(layout: &Layout, parameters: &[f64], input: &[f64], query: &[f64], state: &mut [f64]) -> Vec<f64> {
    let mut outputs: Vec<f64> = layout.plain.iter().map(|&at| input[at]).collect();
    let mut scores = Vec::new();
    for (number, branch) in layout.branches.iter().enumerate() {
        let mut values = input.to_vec();
        for (index, layer) in branch.layers.iter().enumerate() {
            let weight =
                |tap, filter| parameters[layout.parameters_of(number, index).start + tap * layer.filters + filter];
            let output = |at: usize| {
                let (origin, filter) = (layer.origins[at / layer.filters], at % layer.filters);
                let products = layer.taps.iter().enumerate().map(|(tap, at)| weight(tap, filter) * values[origin + at]);
                let sum: f64 = products.sum::<f64>() + weight(layer.taps.len(), filter);
                match layer.activation {
                    Activation::Relu => sum.max(0.0),
                    Activation::Tanh => sum.tanh(),
                    _ => sum,
                }
            };
            values = (0..layer.outputs()).map(output).collect();
        }
        let filters = branch.last().filters;
        let of_filter = |filter| values.iter().copied().skip(filter).step_by(filters).enumerate();
        match branch.pooling {
            Pooling::None => outputs.extend(&values),
            Pooling::Points { .. } => outputs.extend((0..2 * filters).map(|at| {
                let place = |patch: usize| [-2.0, 0.0, 2.0][if at < filters { patch % 3 } else { patch / 3 }] / 3.0;
                let weighted: f64 = of_filter(at % filters).map(|(patch, value)| value.exp() * place(patch)).sum();
                weighted / of_filter(at % filters).map(|(_, value)| value.exp()).sum::<f64>()
            })),
            Pooling::Items { is_flagged } => {
                let is_there = |item: usize| !is_flagged || input[100 + 3 * item] > 0.0;
                let there = |filter| of_filter(filter).filter(|own| is_there(own.0)).map(|own| own.1);
                let count = there(0).count() as f64;
                outputs.extend((0..filters).map(|filter| there(filter).fold(0.0, f64::max)));
                outputs.extend((0..filters).map(|filter| there(filter).sum::<f64>() / count.max(1.0)));
                outputs.push(2.0 * count / (count + 8.0));
                let score = |item: usize| values[item * filters..].iter().zip(query).map(|(a, b)| a * b).sum();
                let choices = layout.pointer.map_or(0, |pointer| pointer.choices);
                scores.extend((0..choices).map(|item| if is_there(item) { score(item) } else { f64::from(ABSENT) }));
            }
        }
    }
    let (embedding, gating) = parameters[layout.branch_parameters()..].split_at((outputs.len() + 1) * layout.memory);
    let gates = dense(gating, &dense(embedding, &outputs));
    for (unit, state) in state.iter_mut().enumerate() {
        *state += (1.0 + gates[unit]) / 2.0 * (gates[layout.memory + unit] - *state);
    }
    [&outputs[..], state, &scores].concat()
}

fn random(rows: usize, columns: usize, rng: &mut Rng) -> Matrix {
    let mut matrix = Matrix::zeros(rows, columns);
    (0..rows).for_each(|row| matrix.row_mut(row).fill_with(|| rng.random_range(-1.0..1.0)));
    matrix
}

fn column<T: From<f32>>(matrix: &Matrix, column: usize) -> Vec<T> {
    (0..matrix.rows()).map(|row| matrix[(row, column)].into()).collect()
}

#[test]
fn passes_match_the_reference_and_its_finite_differences() {
    on_every_path(|| {
        let rng = &mut Rng::seed_from_u64(3);
        for (layout, samples) in layouts() {
            let mut extractor = Extractor::new(layout.clone(), rng);
            extractor.parameters_mut().iter_mut().for_each(|weight| *weight += rng.random_range(-0.1..0.1));
            let mut input = random(layout.inputs, samples, rng);
            for sample in 0..samples {
                // Lists of none to four items, of which the first two are equal.
                (0..5).for_each(|item| input[(100 + 3 * item, sample)] = f32::from(item < sample % 5));
                (101..103).for_each(|row| input[(row + 3, sample)] = input[(row, sample)]);
            }
            let choices = layout.pointer.map_or(0, |pointer| pointer.choices);
            let queries = random(layout.query_len().unwrap_or(0), samples, rng);
            let starts = random(layout.memory, samples, rng);
            let on_learned = random(layout.learned(), samples, rng);
            let on_scores = random(choices, samples, rng);
            let expected = |parameters: &[f64], queries: &Matrix| {
                let mut state = Vec::new();
                let step = |sample| {
                    if sample % 9 == 0 {
                        state = column(&starts, sample);
                    }
                    reference(&layout, parameters, &column(&input, sample), &column(queries, sample), &mut state)
                };
                (0..samples).map(step).collect::<Vec<_>>()
            };
            let parameters: Vec<f64> = extractor.parameters().iter().map(|&weight| weight.into()).collect();

            let (mut pass, mut scratch) = (ExtractorPass::new(&layout, samples), ExtractorScratch::new(&layout));
            for sample in 0..samples {
                pass.start_from(sample, Some(&column(&starts, sample)[..]).filter(|_| sample % 9 == 0));
            }
            extractor.forward(&input, &mut pass);
            let (mut scores, mut state) = (on_scores.clone(), Vec::new());
            extractor.point(&queries, &pass, &mut scores);
            for (sample, expected) in expected(&parameters, &queries).iter().enumerate() {
                if sample % 9 == 0 {
                    state = column(&starts, sample);
                }
                let mut single = extractor.forward_one(&column(&input, sample), &mut state, &mut scratch).to_vec();
                single.resize(expected.len(), 0.0);
                extractor.point_one(&column(&queries, sample), &scratch, &mut single[layout.outputs()..]);
                for found in [single, [column(pass.output(), sample), column(&scores, sample)].concat()] {
                    assert_eq!(found.len(), expected.len());
                    assert!(found.iter().zip(expected).all(|(&a, b)| (f64::from(a) - b).abs() < 5e-5), "{layout:?}");
                }
            }

            let (mut gradient, mut on_queries) = (vec![f32::NAN; parameters.len()], queries.clone());
            extractor.point_backward(&queries, &on_scores, &mut pass, &mut on_queries);
            extractor.backward(&input, &mut pass, &on_learned, &mut gradient);
            let loss = |parameters: &[f64], queries: &Matrix| -> f64 {
                let of_sample = |(sample, outputs): (usize, Vec<f64>)| {
                    let pulls = [column::<f64>(&on_learned, sample), column(&on_scores, sample)].concat();
                    outputs[layout.plain.len()..].iter().zip(pulls).map(|(a, b)| a * b).sum::<f64>()
                };
                expected(parameters, queries).into_iter().enumerate().map(of_sample).sum()
            };
            let layers = layout.branches.iter().enumerate();
            let mut ends: Vec<usize> = layers
                .flat_map(|(branch, own)| (0..own.layers.len()).map(move |layer| (branch, layer)))
                .map(|(branch, layer)| layout.parameters_of(branch, layer).end)
                .collect();
            ends.push(parameters.len());
            let picks = ends.iter().flat_map(|&end| [end - 1, end * 2 / 3]);
            for at in picks.chain((0..12).map(|_| rng.random_range(0..parameters.len()))) {
                let [up, down] = [1e-7, -1e-7].map(|step| {
                    let mut moved = parameters.clone();
                    moved[at] += step;
                    loss(&moved, &queries)
                });
                let slope = (up - down) / 2e-7;
                assert!((f64::from(gradient[at]) - slope).abs() < 2e-3 * (1.0 + slope.abs()), "{at} of {layout:?}");
            }
            for row in 0..queries.rows() {
                let mut moved = queries.clone();
                moved[(row, 3)] += 1.0;
                let slope = loss(&parameters, &moved) - loss(&parameters, &queries);
                assert!((f64::from(on_queries[(row, 3)]) - slope).abs() < 1e-4);
            }
        }
    });
}
