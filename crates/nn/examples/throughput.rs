//! Prints the speed of forward and backward passes, in GFLOP/s, for the shapes that the learners use most.

use std::hint::black_box;
use std::time::Instant;

use rand::{RngExt, SeedableRng};
use rlsmith_nn::{Activation, Backward, Init, Matrix, Network, Pass, Rng, Scratch, Shape};

fn gigaflops(flops: usize, mut work: impl FnMut()) -> f64 {
    let repeats = 1_000_000_000 / flops;
    let timed = |_| {
        let start = Instant::now();
        (0..repeats).for_each(|_| work());
        (flops * repeats) as f64 / start.elapsed().as_secs_f64() / 1e9
    };
    (0..7).map(timed).fold(0.0, f64::max)
}

fn main() {
    println!("path: {}", rlsmith_nn::instruction_set());
    let (relu, tanh) = (Activation::Relu, Activation::Tanh);
    for (width, samples, activation) in
        [(64, 256, tanh), (64, 256, relu), (64, 64, relu), (64, 8, tanh), (256, 256, relu)]
    {
        let shape = Shape { inputs: 4, hidden: vec![width, width], outputs: 2, activation, layer_norm: false };
        let network = Network::new(shape.clone(), Init::Uniform, &mut Rng::seed_from_u64(0));
        let (mut input, mut pass) = (Matrix::zeros(4, samples), Pass::new(&shape, samples));
        let (mut gradient, mut scratch) = (vec![0.0; shape.parameter_count()], Scratch::new(&shape));
        // Equal samples would leave half of the ReLUs at zero, and those are skipped.
        let rng = &mut Rng::seed_from_u64(1);
        (0..4).for_each(|row| input.row_mut(row).fill_with(|| rng.random_range(-2.0..2.0)));
        pass.output_and_gradient().1.fill(0.1);
        let flops = 2 * (6 + width) * width;
        let forward = gigaflops(flops * samples, || _ = network.forward(&input, &mut pass));
        let to_input = gigaflops(flops * samples, || network.backward(&input, &mut pass, Backward::default()));
        let backward = gigaflops(2 * flops * samples, || {
            network.backward(&input, &mut pass, Backward { parameters: Some(&mut gradient), ..Backward::default() });
        });
        let single = gigaflops(flops, || _ = black_box(network.forward_one(&[0.5; 4], &mut scratch)));
        println!(
            "4-{width}-{width}-2 {activation:?}, batch {samples}: forward {forward:.0}, backward to the input \
             {to_input:.0}, whole backward {backward:.0}, one sample {single:.0}"
        );
    }
}
