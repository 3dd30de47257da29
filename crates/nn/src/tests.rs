//! Every SIMD path that this CPU can run, against a plain `f64` reference.

use pulp::Arch;
use rand::{RngExt, SeedableRng};

use crate::{Activation, Adam, Backward, Init, LayerKind, Matrix, Network, Pass, Rng, Scratch, Shape, slice};

pub(crate) fn on_every_path(test: impl Fn()) {
    let paths = [Arch::Scalar, Arch::new()];
    #[cfg(target_arch = "x86_64")]
    let paths = paths.into_iter().chain(pulp::x86::V3::try_new().map(Arch::V3));
    for path in paths {
        crate::simd::FORCED.set(Some(path));
        test();
    }
}

/// The output of every layer for one sample.
fn reference(shape: &Shape, parameters: &[f64], input: &[f64]) -> Vec<Vec<f64>> {
    let mut values = vec![input.to_vec()];
    for layer in shape.layers() {
        let (own, x) = (&parameters[layer.parameters.clone()], values.last().unwrap());
        let mean = x.iter().sum::<f64>() / x.len() as f64;
        let variance = x.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / x.len() as f64;
        let output = (0..layer.outputs).map(|row| {
            let bias = own[own.len() - layer.outputs + row];
            let sum = match layer.kind {
                LayerKind::Dense => x.iter().zip(&own[row * layer.inputs..]).map(|(x, w)| x * w).sum::<f64>() + bias,
                LayerKind::Norm => (x[row] - mean) / (variance + 1e-5).sqrt() * own[row] + bias,
            };
            match layer.activation {
                Activation::Identity => sum,
                Activation::Relu => sum.max(0.0),
                Activation::Tanh => sum.tanh(),
                Activation::Elu if sum > 0.0 => sum,
                Activation::Elu => sum.exp_m1(),
            }
        });
        values.push(output.collect());
    }
    values
}

fn random_matrix(rows: usize, columns: usize, rng: &mut Rng) -> Matrix {
    let mut matrix = Matrix::zeros(rows, columns);
    (0..rows).for_each(|row| matrix.row_mut(row).fill_with(|| rng.random_range(-1.0..1.0)));
    matrix
}

fn column(matrix: &Matrix, column: usize) -> Vec<f64> {
    (0..matrix.rows()).map(|row| matrix[(row, column)].into()).collect()
}

fn cases() -> Vec<(Shape, usize)> {
    let shape = |inputs, hidden: &[usize], outputs, activation, layer_norm| Shape {
        inputs,
        hidden: hidden.to_vec(),
        outputs,
        activation,
        layer_norm,
    };
    vec![
        (shape(4, &[64, 64], 2, Activation::Tanh, false), 64),
        (shape(3, &[13, 7], 1, Activation::Relu, false), 37),
        (shape(1, &[9], 5, Activation::Elu, false), 1),
        (shape(2, &[17, 10], 3, Activation::Tanh, true), 19),
        (shape(19, &[], 11, Activation::Relu, false), 8),
        (shape(6, &[258, 259], 2, Activation::Elu, false), 32),
        (shape(5, &[8], 2, Activation::Relu, true), 300),
        (shape(3, &[130, 106], 2, Activation::Tanh, false), 64),
        (shape(3, &[200, 28], 2, Activation::Relu, false), 64),
        // Many of these units are zero for every sample.
        (shape(1, &[40, 35, 33], 2, Activation::Relu, false), 16),
        // Whole blocks, where single zeros are skipped too.
        (shape(6, &[64, 64], 2, Activation::Relu, false), 75),
        (shape(1, &[128, 64, 128], 2, Activation::Relu, false), 33),
        (shape(5, &[128, 64], 1, Activation::Relu, true), 270),
        // Critics: one output after ReLUs, with short groups, silent units and several blocks of them.
        (shape(4, &[64, 64], 1, Activation::Relu, false), 183),
        (shape(1, &[9, 31, 203], 1, Activation::Relu, false), 64),
    ]
}

#[test]
fn forward_passes_match_the_reference() {
    on_every_path(|| {
        let rng = &mut Rng::seed_from_u64(1);
        for (shape, samples) in cases() {
            let network = Network::new(shape.clone(), Init::Uniform, rng);
            let parameters: Vec<f64> = network.parameters().iter().map(|&p| p.into()).collect();
            let (input, mut pass) = (random_matrix(shape.inputs, samples, rng), Pass::new(&shape, samples));
            let output = network.forward(&input, &mut pass);
            for sample in 0..samples {
                let expected = reference(&shape, &parameters, &column(&input, sample)).pop().unwrap();
                let one: Vec<f32> = column(&input, sample).iter().map(|&x| x as f32).collect();
                let single = network.forward_one(&one, &mut Scratch::new(&shape)).to_vec();
                for (row, expected) in expected.iter().enumerate() {
                    assert!((f64::from(output[(row, sample)]) - expected).abs() < 2e-5, "{shape:?}");
                    assert!((f64::from(single[row]) - expected).abs() < 2e-5, "{shape:?}");
                }
            }
        }
    });
}

#[test]
fn backward_passes_match_finite_differences() {
    on_every_path(|| {
        let rng = &mut Rng::seed_from_u64(2);
        for (shape, samples) in cases() {
            let network = Network::new(shape.clone(), Init::Uniform, rng);
            let (input, mut pass) = (random_matrix(shape.inputs, samples, rng), Pass::new(&shape, samples));
            let on_output = random_matrix(shape.outputs, samples, rng);
            let mut on_latent = random_matrix(shape.hidden.last().copied().unwrap_or(0), samples, rng);
            let is_critic = shape.outputs == 1 && samples > 40;
            if is_critic {
                on_latent.fill(0.0);
            }
            network.forward(&input, &mut pass);
            *pass.output_and_gradient().1 = on_output.clone();
            let mut gradient = vec![f32::NAN; shape.parameter_count()];
            let mut last_input = Matrix::zeros(1, samples);
            let wanted = Backward {
                parameters: Some(&mut gradient),
                trailing_inputs: Some(&mut last_input),
                latent: Some(&on_latent).filter(|_| !is_critic),
            };
            network.backward(&input, &mut pass, wanted);
            if is_critic {
                let (mut pass, mut alone) = (Pass::new(&shape, samples), Matrix::zeros(1, samples));
                network.forward(&input, &mut pass);
                *pass.output_and_gradient().1 = on_output.clone();
                network.backward(
                    &input,
                    &mut pass,
                    Backward { trailing_inputs: Some(&mut alone), ..Backward::default() },
                );
                assert_eq!(alone.row(0), last_input.row(0));
            }

            let sample_loss = |parameters: &[f64], x: &[f64], sample| {
                let values = reference(&shape, parameters, x);
                let weighted =
                    |values: &[f64], by| values.iter().zip(column(by, sample)).map(|(a, b)| a * b).sum::<f64>();
                weighted(&values[values.len() - 1], &on_output) + weighted(&values[values.len() - 2], &on_latent)
            };
            let parameters: Vec<f64> = network.parameters().iter().map(|&p| p.into()).collect();
            let nudged = |values: &[f64], index: usize, by: f64| {
                let mut values = values.to_vec();
                values[index] += by;
                values
            };
            let ends = shape.layers().into_iter().flat_map(|layer| [layer.parameters.start, layer.parameters.end - 1]);
            for index in ends.chain((0..parameters.len()).step_by(parameters.len() / 40 + 1)) {
                let loss = |by| {
                    let parameters = nudged(&parameters, index, by);
                    (0..samples).map(|sample| sample_loss(&parameters, &column(&input, sample), sample)).sum::<f64>()
                };
                let expected = (loss(1e-7) - loss(-1e-7)) / 2e-7;
                assert!((f64::from(gradient[index]) - expected).abs() < 1e-3, "{shape:?}, parameter {index}");
            }
            for sample in 0..samples {
                let loss =
                    |by| sample_loss(&parameters, &nudged(&column(&input, sample), shape.inputs - 1, by), sample);
                let expected = (loss(1e-7) - loss(-1e-7)) / 2e-7;
                assert!((f64::from(last_input[(0, sample)]) - expected).abs() < 1e-4, "{shape:?}, sample {sample}");
            }
        }
    });
}

#[test]
fn tanh_and_exp_are_accurate() {
    on_every_path(|| {
        let points: Vec<f32> = (-50_001..=50_001).map(|index| index as f32 * 1e-3).collect();
        let (mut tanh, mut exp) = (points.clone(), points.clone());
        slice::tanh(&mut tanh);
        slice::exp(&mut exp);
        for (index, &x) in points.iter().enumerate() {
            assert!((f64::from(tanh[index]) - f64::from(x).tanh()).abs() < 5e-7, "tanh({x})");
            assert!((f64::from(exp[index]) / f64::from(x).exp() - 1.0).abs() < 5e-7, "exp({x})");
        }
    });
}

#[test]
fn the_logarithm_is_accurate_and_passes_a_nan_on() {
    on_every_path(|| {
        let points: Vec<f32> = (-20_001..=20_001).map(|index| (index as f32 * 1e-3).exp()).collect();
        let mut logs = [&points[..], &[f32::NAN]].concat();
        slice::ln(&mut logs);
        for (&x, &log) in points.iter().zip(&logs) {
            let expected = f64::from(x).ln();
            assert!((f64::from(log) - expected).abs() <= 3e-7 * expected.abs(), "ln({x})");
        }
        assert!(logs[points.len()].is_nan());
    });
}

#[test]
fn adam_takes_the_steps_computed_by_hand() {
    on_every_path(|| {
        let (mut parameters, mut adam) = ([1.0; 11], Adam::new(11, 1e-8));
        adam.step(&mut parameters, &[4.0; 11], 0.1, 0.5);
        assert!(parameters.iter().all(|p| (p - 0.9).abs() < 1e-5), "{parameters:?}");
        // m = 0.08 / 0.19 and v = 0.004996 / 0.001999, so the step is 0.1 * 0.421053 / 1.580902.
        adam.step(&mut parameters, &[-1.0; 11], 0.1, 1.0);
        assert!(parameters.iter().all(|p| (p - 0.873_366).abs() < 1e-5), "{parameters:?}");
    });
}

#[test]
fn the_moments_of_a_dead_unit_never_become_denormal() {
    on_every_path(|| {
        let (mut parameters, mut adam) = ([1.0; 9], Adam::new(9, 1e-8));
        adam.step(&mut parameters, &[1e-14; 9], 0.1, 1.0);
        for _ in 0..20_000 {
            adam.step(&mut parameters, &[0.0; 9], 0.1, 1.0);
            assert!(!adam.first_moment.iter().chain(&*adam.second_moment).any(|moment| moment.is_subnormal()));
        }
    });
}

#[test]
fn blending_and_norms_cover_the_tail() {
    on_every_path(|| {
        let mut target = [1.0; 43];
        slice::blend(&mut target, &[5.0; 43], 0.25);
        assert_eq!(target, [2.0; 43]);
        assert_eq!(slice::squared_norm(&target), 172.0);
        assert_eq!(slice::sum(&target), 86.0);
    });
}

#[test]
fn orthogonal_rows_have_the_gain_as_their_length() {
    let shape = Shape { inputs: 9, hidden: vec![], outputs: 3, activation: Activation::Tanh, layer_norm: false };
    let network = Network::new(shape, Init::Orthogonal { output_gain: 2.0 }, &mut Rng::seed_from_u64(3));
    let rows: Vec<_> = network.parameters()[..27].chunks(9).collect();
    for (a, b, expected) in [(0, 0, 4.0), (2, 2, 4.0), (0, 1, 0.0), (1, 2, 0.0)] {
        let product: f32 = rows[a].iter().zip(rows[b]).map(|(a, b)| a * b).sum();
        assert!((product - expected).abs() < 1e-4);
    }
}

#[test]
fn a_grown_network_computes_what_its_parent_did() {
    let rng = &mut Rng::seed_from_u64(4);
    let shape = |hidden: &[usize]| Shape {
        inputs: 3,
        hidden: hidden.to_vec(),
        outputs: 2,
        activation: Activation::Relu,
        layer_norm: false,
    };
    let output =
        |network: &Network| network.forward_one(&[0.3, -0.8, 0.5], &mut Scratch::new(network.shape())).to_vec();
    let parent = Network::new(shape(&[8, 6]), Init::Uniform, rng);
    for hidden in [&[24, 6][..], &[8, 22], &[8, 6, 6]] {
        let mut child = Network::new(shape(hidden), Init::Uniform, rng);
        child.inherit(&parent);
        assert!(output(&child).iter().zip(output(&parent)).all(|(a, b)| (a - b).abs() < 1e-6), "{hidden:?}");
    }
}
