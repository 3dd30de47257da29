//! Weights times a batch, in tiles whose lanes run across samples.

use pulp::Simd;

use super::RESIDENT_FLOATS;
use super::reduce::is_roomy;
use crate::simd::{Vector, kernel};
use crate::{Activation, Matrix};

const THIN_VECTORS: usize = 4;

/// The left operand of a product: entry (row, depth) is `values[row * row_step + depth * depth_step]`.
#[derive(Clone, Copy)]
pub(super) struct Weights<'a> {
    pub values: &'a [f32],
    pub rows: &'a [usize],
    pub row_step: usize,
    pub depths: &'a [usize],
    pub depth_step: usize,
}

/// What happens to a tile of sums before it is stored.
pub(super) trait Finish: Copy {
    /// Whether tanh and ELU take many instructions.
    const IS_COSTLY: bool;

    fn start(self, row: usize) -> f32;

    /// # Safety
    /// `offset` must be that of a whole vector within the result matrix.
    unsafe fn finish<S: Simd>(self, activation: Activation, sum: Vector<S>, offset: usize) -> Vector<S>;
}

#[derive(Clone, Copy)]
pub(super) struct Biases<'a>(pub &'a [f32]);

impl Finish for Biases<'_> {
    const IS_COSTLY: bool = true;

    #[inline(always)]
    fn start(self, row: usize) -> f32 {
        self.0[row]
    }

    #[inline(always)]
    unsafe fn finish<S: Simd>(self, activation: Activation, sum: Vector<S>, _: usize) -> Vector<S> {
        activation.apply(sum)
    }
}

/// The activations that a gradient is carried back through, laid out like the result.
#[derive(Clone, Copy)]
pub(super) struct Through<'a>(pub &'a [f32]);

impl Finish for Through<'_> {
    const IS_COSTLY: bool = false;

    #[inline(always)]
    fn start(self, _: usize) -> f32 {
        0.0
    }

    #[inline(always)]
    unsafe fn finish<S: Simd>(self, activation: Activation, sum: Vector<S>, offset: usize) -> Vector<S> {
        // SAFETY: `backward_input` checked that the activations have the result's shape.
        activation.chain(sum, unsafe { Vector::read(sum.0, self.0.as_ptr().add(offset)) })
    }
}

kernel! {
    pub(super) fn forward_product<'a>(
        simd, weights: Weights<'a>, biases: &'a [f32], input: &'a Matrix, activation: Activation, output: &'a mut Matrix,
    ) {
        Product { simd, weights, right: input, finish: Biases(biases), activation }.run(output);
    }
}

kernel! {
    pub(super) fn backward_product<'a>(
        simd, weights: Weights<'a>, gradient: &'a Matrix, inputs: &'a [f32], activation: Activation, result: &'a mut Matrix,
    ) {
        Product { simd, weights, right: gradient, finish: Through(inputs), activation }.run(result);
    }
}

/// `weights · right`. The callers check the shapes that its raw reads rely on.
#[derive(Clone, Copy)]
struct Product<'a, S, F> {
    simd: S,
    weights: Weights<'a>,
    right: &'a Matrix,
    finish: F,
    activation: Activation,
}

/// What the tiles of some rows share.
struct Panel<const ROWS: usize> {
    weights: [*const f32; ROWS],
    starts: [f32; ROWS],
    /// In the result.
    offsets: [usize; ROWS],
}

impl<const ROWS: usize> Panel<ROWS> {
    #[inline(always)]
    fn new<S, F: Finish>(product: &Product<S, F>, first: usize) -> Self {
        let Weights { values, rows, row_step, .. } = product.weights;
        let mut panel = Self { weights: [values.as_ptr(); ROWS], starts: [0.0; ROWS], offsets: [0; ROWS] };
        for (place, &row) in rows[first..first + ROWS].iter().enumerate() {
            panel.weights[place] = values.as_ptr().wrapping_add(row * row_step);
            panel.starts[place] = product.finish.start(row);
            panel.offsets[place] = row * product.right.stride();
        }
        panel
    }
}

impl<S: Simd, F: Finish> Product<'_, S, F> {
    #[inline(always)]
    fn run(self, result: &mut Matrix) {
        let (rows, vectors) = (self.weights.rows.len(), result.columns().div_ceil(S::F32_LANES));
        let result = result.padded_mut();
        if is_roomy::<S>() && vectors.is_multiple_of(THIN_VECTORS) {
            match *self.weights.depths {
                [a] => return self.thin([a], vectors, result),
                [a, b] => return self.thin([a, b], vectors, result),
                [a, b, c] => return self.thin([a, b, c], vectors, result),
                [a, b, c, d] => return self.thin([a, b, c, d], vectors, result),
                _ => {}
            }
        }
        // The largest tile takes the fewest instructions, which counts most on a core that is shared. It leaves less of
        // its stores and its activation to overlap, which short sums do not make up for.
        let is_large = is_roomy::<S>() && self.weights.depths.len() > 24;
        let fewest = if is_large { 4 } else { 8 };
        let block = (RESIDENT_FLOATS / (self.weights.depths.len() * S::F32_LANES).max(1)).max(fewest) / 4 * 4;
        for first in (0..vectors).step_by(block) {
            let span = (first, vectors.min(first + block));
            let mut row = 0;
            // Eight or more independent sums keep both multiply-add units busy, so shorter tiles are wider.
            if vectors == 1 {
                row = self.panels::<8, 1>(result, row, rows, span);
            }
            if is_large && (span.1 - span.0).is_multiple_of(4) {
                row = self.panels::<6, 4>(result, row, rows, span);
                row = self.panels::<4, 4>(result, row, rows, span);
            }
            row = self.panels::<6, 2>(result, row, rows, span);
            row = self.panels::<4, 2>(result, row, rows, span);
            row = self.panels::<2, 4>(result, row, rows, span);
            self.panels::<1, 4>(result, row, rows, span);
        }
    }

    /// Sums so short that a tile would spend more on starting and ending than on them.
    #[inline(always)]
    #[allow(clippy::needless_range_loop)]
    fn thin<const DEPTH: usize>(self, depths: [usize; DEPTH], vectors: usize, result: &mut [f32]) {
        let (simd, stride, weights) = (self.simd, self.right.stride(), self.weights);
        let steps = depths.map(|depth| depth * weights.depth_step);
        macro_rules! fill {
            ($activation:expr) => {
                for column in (0..vectors / THIN_VECTORS).map(|span| span * THIN_VECTORS * S::F32_LANES) {
                    // SAFETY: as in `tile`.
                    unsafe {
                        let at = |row: usize, v: usize| row * stride + column + v * S::F32_LANES;
                        let mut operands = [[Vector::splat(simd, 0.0); THIN_VECTORS]; DEPTH];
                        for d in 0..DEPTH {
                            for v in 0..THIN_VECTORS {
                                operands[d][v] = Vector::read(simd, self.right.padded().as_ptr().add(at(depths[d], v)));
                            }
                        }
                        for &row in weights.rows {
                            let mut sums = [Vector::splat(simd, self.finish.start(row)); THIN_VECTORS];
                            for d in 0..DEPTH {
                                let weight = *weights.values.as_ptr().add(row * weights.row_step + steps[d]);
                                for v in 0..THIN_VECTORS {
                                    sums[v] = Vector::splat(simd, weight).mul_add(operands[d][v], sums[v]);
                                }
                            }
                            for v in 0..THIN_VECTORS {
                                sums[v] = self.finish.finish($activation, sums[v], at(row, v));
                            }
                            for v in 0..THIN_VECTORS {
                                sums[v].write(result.as_mut_ptr().add(at(row, v)));
                            }
                        }
                    }
                }
            };
        }
        match self.activation {
            Activation::Identity => fill!(Activation::Identity),
            Activation::Relu => fill!(Activation::Relu),
            Activation::Tanh => fill!(Activation::Tanh),
            Activation::Elu => fill!(Activation::Elu),
        }
    }

    /// Fills as many panels of `ROWS` rows as fit from `row` on, and returns the first row left.
    #[inline(always)]
    fn panels<const ROWS: usize, const VECTORS: usize>(
        self,
        result: &mut [f32],
        mut row: usize,
        rows: usize,
        (first, end): (usize, usize),
    ) -> usize {
        while row + ROWS <= rows {
            let panel = Panel::<ROWS>::new(&self, row);
            let mut vector = first;
            while vector + VECTORS <= end {
                self.tile::<ROWS, VECTORS>(result, &panel, vector * S::F32_LANES);
                vector += VECTORS;
            }
            while VECTORS > 1 && vector < end {
                self.tile::<ROWS, 1>(result, &panel, vector * S::F32_LANES);
                vector += 1;
            }
            row += ROWS;
        }
        row
    }

    #[inline(always)]
    #[allow(clippy::needless_range_loop)]
    fn tile<const ROWS: usize, const VECTORS: usize>(self, result: &mut [f32], panel: &Panel<ROWS>, column: usize) {
        let (simd, stride, weights) = (self.simd, self.right.stride(), self.weights);
        let mut sums = [[Vector::splat(simd, 0.0); VECTORS]; ROWS];
        for r in 0..ROWS {
            sums[r] = [Vector::splat(simd, panel.starts[r]); VECTORS];
        }
        // SAFETY: the tile's rows lie within the result and its vectors within the padded columns. `right` has the
        // result's stride, and `weights` has an entry for each result row and each row of `right`.
        unsafe {
            let right = self.right.padded().as_ptr().add(column);
            for &depth in weights.depths {
                let mut operands = [sums[0][0]; VECTORS];
                for v in 0..VECTORS {
                    operands[v] = Vector::read(simd, right.add(depth * stride + v * S::F32_LANES));
                }
                for r in 0..ROWS {
                    let weight = Vector::splat(simd, *panel.weights[r].add(depth * weights.depth_step));
                    for v in 0..VECTORS {
                        sums[r][v] = weight.mul_add(operands[v], sums[r][v]);
                    }
                }
            }
            macro_rules! store {
                ($activation:expr, |$r:ident, $v:ident, $offset:ident| $sum:expr) => {
                    for $r in 0..ROWS {
                        for $v in 0..VECTORS {
                            let $offset = panel.offsets[$r] + column + $v * S::F32_LANES;
                            self.finish.finish($activation, $sum, $offset).write(result.as_mut_ptr().add($offset));
                        }
                    }
                };
            }
            // The compiler will not unroll a long function over a large tile, and would then keep the sums in memory.
            let is_deferred = F::IS_COSTLY && ROWS * VECTORS > 12;
            match self.activation {
                Activation::Relu => store!(Activation::Relu, |r, v, at| sums[r][v]),
                Activation::Tanh if !is_deferred => store!(Activation::Tanh, |r, v, at| sums[r][v]),
                Activation::Elu if !is_deferred => store!(Activation::Elu, |r, v, at| sums[r][v]),
                _ => store!(Activation::Identity, |r, v, at| sums[r][v]),
            }
            match self.activation {
                Activation::Tanh if is_deferred => {
                    store!(Activation::Tanh, |r, v, at| Vector::read(simd, result.as_ptr().add(at)));
                }
                Activation::Elu if is_deferred => {
                    store!(Activation::Elu, |r, v, at| Vector::read(simd, result.as_ptr().add(at)));
                }
                _ => {}
            }
        }
    }
}
