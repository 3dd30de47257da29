//! One projection with its adapter, forward and backward. Threads take panels of columns, so none shares a sum.

use ndarray::{Array2, ArrayView1, ArrayView2, ArrayViewMut2, Axis, s};
use rayon::prelude::*;
use rlsmith_nn::tokens::{PANEL, Picks, Store, combine, dots};

use crate::adapter::SCALE;
use crate::model::Weights;

/// Fewer rows than this are not worth handing to another thread.
const FEWEST_ROWS: usize = 6;

pub(crate) struct Linear<'a> {
    pub weights: &'a Weights,
    /// `A`, and the transpose of `B`.
    pub factors: Option<[ArrayView2<'a, f32>; 2]>,
}

fn columns<'a>(matrix: &'a ArrayView2<f32>, panel: usize) -> ArrayView2<'a, f32> {
    matrix.slice(s![.., panel * PANEL..matrix.ncols().min((panel + 1) * PANEL)])
}

/// `output = SCALE · input · factorᵀ`
fn to_low_rank(input: &Array2<f32>, factor: ArrayView2<f32>, output: &mut Array2<f32>) {
    let inputs = input.axis_chunks_iter(Axis(0), FEWEST_ROWS).into_par_iter();
    let outputs = output.axis_chunks_iter_mut(Axis(0), FEWEST_ROWS);
    inputs.zip(outputs).for_each(|(input, output)| dots(input, factor.view(), Picks::All, SCALE, output));
}

/// `output += weights · rows`
fn add_product(weights: ArrayView2<f32>, rows: ArrayView2<f32>, output: ArrayViewMut2<f32>) {
    combine(weights.view(), rows.view(), Picks::All, output.reborrow(), Picks::All);
}

impl Linear<'_> {
    /// `low_rank` receives the adapter's hidden values, which the backward pass needs.
    pub fn forward(&self, input: &Array2<f32>, low_rank: &mut Array2<f32>, output: &mut Array2<f32>, store: Store) {
        if let Some([a, _]) = self.factors {
            to_low_rank(input, a, low_rank);
        }
        let packed = self.weights.packed();
        let panels = output.axis_chunks_iter_mut(Axis(1), PANEL).into_par_iter().enumerate();
        panels.for_each(|(panel, mut output)| {
            packed.product(panel, input.view(), output.view_mut(), store);
            if let Some(biases) = &self.weights.biases {
                output += &ArrayView1::from(&biases[panel * PANEL..][..output.ncols()]);
            }
            if let Some([_, b]) = &self.factors {
                add_product(low_rank.view(), columns(b, panel), output);
            }
        });
    }

    /// From the output's `gradient`, stores the input's and adds to the factors'.
    pub fn backward(
        &self,
        [input, low_rank, gradient]: [&Array2<f32>; 3],
        of_input: &mut Array2<f32>,
        store: Store,
        [mut of_a, mut of_b]: [ArrayViewMut2<f32>; 2],
    ) {
        let [a, b] = self.factors.expect("only an adapter has gradients");
        let mut of_low_rank = Array2::zeros(low_rank.dim());
        to_low_rank(gradient, b, &mut of_low_rank);
        let wide_panels = of_b.axis_chunks_iter_mut(Axis(1), 2 * PANEL).into_par_iter();
        wide_panels
            .zip(gradient.axis_chunks_iter(Axis(1), 2 * PANEL))
            .for_each(|(of_b, gradient)| add_product(low_rank.t(), gradient, of_b));

        let packed = self.weights.packed();
        let panels = of_input.axis_chunks_iter_mut(Axis(1), PANEL).into_par_iter();
        let panels = panels.zip(of_a.axis_chunks_iter_mut(Axis(1), PANEL)).enumerate();
        panels.for_each_init(Vec::new, |scratch, (panel, (mut of_input, of_a))| {
            packed.transposed_product(panel, gradient.view(), of_input.view_mut(), store, scratch);
            add_product(of_low_rank.view(), columns(&a, panel), of_input);
            add_product(of_low_rank.t(), columns(&input.view(), panel), of_a);
        });
    }
}
