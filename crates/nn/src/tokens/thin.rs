//! Products with one thin side, for low-rank adapters and attention. Nothing is packed.

use ndarray::{ArrayView2, ArrayViewMut2};
use pulp::Simd;

use super::row_stride;
use crate::simd::{Vector, kernel};

/// Which rows of a matrix take part, such as the keys that a token may attend to.
#[derive(Clone, Copy)]
pub enum Picks<'a> {
    All,
    Only(&'a [u32]),
}

/// Picked rows, all checked to lie within their matrix.
#[derive(Clone, Copy)]
struct Rows<'a> {
    start: *const f32,
    stride: usize,
    count: usize,
    picks: Picks<'a>,
}

impl<'a> Rows<'a> {
    #[inline(always)]
    fn new(start: *const f32, shape: &[usize], strides: &[isize], picks: Picks<'a>) -> Self {
        let count = match picks {
            Picks::All => shape[0],
            Picks::Only(picks) => {
                assert!(picks.iter().copied().max().is_none_or(|last| (last as usize) < shape[0]));
                picks.len()
            }
        };
        Self { start, stride: row_stride(shape, strides), count, picks }
    }

    #[inline(always)]
    fn of(matrix: &ArrayView2<f32>, picks: Picks<'a>) -> Self {
        Self::new(matrix.as_ptr(), matrix.shape(), matrix.strides(), picks)
    }

    /// Past the end it gives the last row, so that a tile may overhang.
    #[inline(always)]
    fn at(&self, index: usize) -> *const f32 {
        let index = index.min(self.count - 1);
        let row = if let Picks::Only(picks) = self.picks { picks[index] as usize } else { index };
        self.start.wrapping_add(row * self.stride)
    }
}

kernel! {
    /// `output[i][j] = scale * left[i] · right[j]`, over the picked rows of `right`.
    pub fn dots<'a>(
        simd, left: ArrayView2<'a, f32>, right: ArrayView2<'a, f32>, picks: Picks<'a>, scale: f32,
        output: ArrayViewMut2<'a, f32>,
    ) {
        let mut output = output;
        let width = left.ncols();
        assert_eq!(right.ncols(), width);
        let left = Rows::of(&left, Picks::All);
        let right = Rows::of(&right, picks);
        assert_eq!(output.dim(), (left.count, right.count));
        let whole = width - width % S::F32_LANES;
        for first_row in (0..left.count).step_by(3) {
            let lefts = [left.at(first_row), left.at(first_row + 1), left.at(first_row + 2)];
            for first in (0..right.count).step_by(4) {
                let rights = [right.at(first), right.at(first + 1), right.at(first + 2), right.at(first + 3)];
                let mut sums = [[Vector::splat(simd, 0.0); 4]; 3];
                for at in (0..whole).step_by(S::F32_LANES) {
                    for column in 0..4 {
                        // SAFETY: every row has `width` floats.
                        let other = unsafe { Vector::read(simd, rights[column].add(at)) };
                        for row in 0..3 {
                            // SAFETY: as above.
                            let own = unsafe { Vector::read(simd, lefts[row].add(at)) };
                            sums[row][column] = own.mul_add(other, sums[row][column]);
                        }
                    }
                }
                let mut totals = [[0.0; 4]; 3];
                for row in 0..3 {
                    for column in 0..4 {
                        totals[row][column] = sums[row][column].sum();
                    }
                }
                for row in 0..(left.count - first_row).min(3) {
                    for column in 0..(right.count - first).min(4) {
                        let mut total = totals[row][column];
                        for at in whole..width {
                            // SAFETY: as above.
                            total += unsafe { *lefts[row].add(at) * *rights[column].add(at) };
                        }
                        output[(first_row + row, first + column)] = scale * total;
                    }
                }
            }
        }
    }
}

kernel! {
    /// `output[i] += Σ weights[i][j] * rows[j]`, over the picked rows of each. `weights` may be a transposed view.
    pub fn combine<'a>(
        simd, weights: ArrayView2<'a, f32>, rows: ArrayView2<'a, f32>, picks: Picks<'a>,
        output: ArrayViewMut2<'a, f32>, output_picks: Picks<'a>,
    ) {
        let mut output = output;
        let width = rows.ncols();
        assert_eq!(output.ncols(), width);
        let sources = Rows::of(&rows, picks);
        let targets = Rows::new(output.as_mut_ptr(), output.shape(), output.strides(), output_picks);
        assert_eq!(weights.dim(), (targets.count, sources.count));
        let product = Combination { simd, weights, sources, targets };
        let mut first = 0;
        while first < targets.count {
            // SAFETY: the shapes were checked above, and `targets` comes from a mutable view.
            first += unsafe {
                match targets.count - first {
                    1 => product.rows::<1>(first, width),
                    2 => product.rows::<2>(first, width),
                    3 => product.rows::<3>(first, width),
                    _ => product.rows::<4>(first, width),
                }
            };
        }
    }
}

struct Combination<'a, S> {
    simd: S,
    weights: ArrayView2<'a, f32>,
    sources: Rows<'a>,
    targets: Rows<'a>,
}

impl<S: Simd> Combination<'_, S> {
    /// # Safety
    /// There must be `ROWS` targets from `first` on, and all rows must have `width` floats.
    #[inline(always)]
    unsafe fn rows<const ROWS: usize>(&self, first: usize, width: usize) -> usize {
        let mut at = 0;
        // SAFETY: each tile ends within `width`.
        unsafe {
            while S::F32_LANES == 16 && at + 4 * S::F32_LANES <= width {
                at += self.tile::<ROWS, 4>(first, at);
            }
            while at + 2 * S::F32_LANES <= width {
                at += self.tile::<ROWS, 2>(first, at);
            }
            for at in at..width {
                for row in first..first + ROWS {
                    for source in 0..self.sources.count {
                        let term = self.weights[(row, source)] * *self.sources.at(source).add(at);
                        *self.targets.at(row).cast_mut().add(at) += term;
                    }
                }
            }
        }
        ROWS
    }

    /// # Safety
    /// As for `rows`, with `VECTORS` whole vectors from `at` on.
    #[inline(always)]
    unsafe fn tile<const ROWS: usize, const VECTORS: usize>(&self, first: usize, at: usize) -> usize {
        let simd = self.simd;
        let mut sums = [[Vector::splat(simd, 0.0); VECTORS]; ROWS];
        // SAFETY: the caller guarantees every index.
        unsafe {
            for source in 0..self.sources.count {
                let start = self.sources.at(source).add(at);
                for (row, sums) in sums.iter_mut().enumerate() {
                    let weight = Vector::splat(simd, *self.weights.uget((first + row, source)));
                    for (part, sum) in sums.iter_mut().enumerate() {
                        *sum = weight.mul_add(Vector::read(simd, start.add(part * S::F32_LANES)), *sum);
                    }
                }
            }
            for (row, sums) in sums.iter().enumerate() {
                let start = self.targets.at(first + row).cast_mut().add(at);
                for (part, &sum) in sums.iter().enumerate() {
                    let target = start.add(part * S::F32_LANES);
                    (Vector::read(simd, target) + sum).write(target);
                }
            }
        }
        VECTORS * S::F32_LANES
    }
}
