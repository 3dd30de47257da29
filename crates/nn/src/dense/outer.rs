//! The gradient of a dense layer's parameters.

use pulp::Simd;

use super::reduce::{is_roomy, sum_each};
use super::{Live, RESIDENT_FLOATS};
use crate::Matrix;
use crate::simd::{Vector, kernel};

kernel! {
    /// Overwrites `result` with the gradient of the weights (`gradient · inputᵀ`) and of the biases.
    pub(crate) fn backward_parameters<'a>(simd, gradient: &'a Matrix, input: &'a Matrix, live: Live<'a>, result: &'a mut [f32]) {
        let (inputs, outputs) = (input.rows(), gradient.rows());
        assert!(result.len() == (inputs + 1) * outputs && input.columns() == gradient.columns());
        let (rows, columns) = (live.outputs.within(outputs), live.inputs.within(inputs));
        if rows.len() < outputs || columns.len() < inputs {
            result.fill(0.0);
        }
        let (weights, biases) = result.split_at_mut(inputs * outputs);
        let outer = Outer { simd, gradient, input };
        #[cfg(target_arch = "x86_64")]
        let is_done = super::sparse::outer_product(gradient, rows, input, columns.len(), weights)
            || super::packed_outer::outer_product(gradient, rows, input, columns.len(), weights);
        #[cfg(target_arch = "x86_64")]
        let columns = if is_done { &[] } else { columns };
        let mut biases = Some(biases);
        // The rows are summed while the first columns have them in the cache, even if no column is left.
        let chunk = (RESIDENT_FLOATS / input.stride()).max(12) / 4 * 4;
        for first in (0..columns.len().max(1)).step_by(chunk) {
            let (columns, mut biases) = (&columns[first..columns.len().min(first + chunk)], biases.take());
            let rest = if is_roomy::<S>() { outer.panels::<4>(weights, &mut biases, rows, columns) } else { rows };
            let rest = outer.panels::<3>(weights, &mut biases, rest, columns);
            let rest = outer.panels::<2>(weights, &mut biases, rest, columns);
            outer.panels::<1>(weights, &mut biases, rest, columns);
        }
    }
}

/// The dot products of rows of `gradient` with rows of `input`, which has the same stride.
#[derive(Clone, Copy)]
struct Outer<'a, S> {
    simd: S,
    gradient: &'a Matrix,
    input: &'a Matrix,
}

#[allow(clippy::needless_range_loop)]
impl<S: Simd> Outer<'_, S> {
    /// Fills as many panels of `ROWS` rows as there are, and returns the rows that are left.
    #[inline(always)]
    fn panels<'r, const ROWS: usize>(
        self,
        result: &mut [f32],
        biases: &mut Option<&mut [f32]>,
        rows: &'r [usize],
        columns: &[usize],
    ) -> &'r [usize] {
        let (panels, rest) = rows.as_chunks::<ROWS>();
        let (fours, last) = columns.as_chunks::<4>();
        for &rows in panels {
            for &columns in fours {
                self.tile(result, rows, columns);
            }
            match *last {
                [a, b, c] => self.tile(result, rows, [a, b, c, c]),
                [a, b] => self.tile(result, rows, [a, b]),
                [a] => self.tile(result, rows, [a]),
                _ => {}
            }
            if let Some(biases) = biases {
                // A short panel repeats its last row.
                let totals = self.totals(std::array::from_fn(|r| rows[r.min(ROWS - 1)]));
                for r in 0..ROWS {
                    biases[rows[r]] = totals[r];
                }
            }
        }
        rest
    }

    #[inline(always)]
    fn tile<const ROWS: usize, const COLUMNS: usize>(
        self,
        result: &mut [f32],
        rows: [usize; ROWS],
        columns: [usize; COLUMNS],
    ) {
        let (simd, stride) = (self.simd, self.input.stride());
        let mut sums = [[Vector::splat(simd, 0.0); COLUMNS]; ROWS];
        // SAFETY: `within` keeps the rows within both matrices, and so within `result`. Whole vectors fit the padded rows.
        unsafe {
            let (left, right) = (self.gradient.padded().as_ptr(), self.input.padded().as_ptr());
            for vector in 0..self.input.columns().div_ceil(S::F32_LANES) {
                let mut operands = [sums[0][0]; ROWS];
                for r in 0..ROWS {
                    operands[r] = Vector::read(simd, left.add(rows[r] * stride + vector * S::F32_LANES));
                }
                for c in 0..COLUMNS {
                    let value = Vector::read(simd, right.add(columns[c] * stride + vector * S::F32_LANES));
                    for r in 0..ROWS {
                        sums[r][c] = operands[r].mul_add(value, sums[r][c]);
                    }
                }
            }
            let sums = sum_each(&sums);
            let is_unbroken =
                columns[COLUMNS - 1] - columns[0] == COLUMNS - 1 && columns[COLUMNS - 1] != columns[COLUMNS.max(2) - 2];
            for r in 0..ROWS {
                let target = result.as_mut_ptr().add(rows[r] * self.input.rows());
                if is_unbroken {
                    target.add(columns[0]).cast::<[f32; COLUMNS]>().write(sums[r]);
                } else {
                    for c in 0..COLUMNS {
                        target.add(columns[c]).write(sums[r][c]);
                    }
                }
            }
        }
    }

    /// The sum of each of these rows of the gradient.
    #[inline(always)]
    fn totals(self, rows: [usize; 4]) -> [f32; 4] {
        let mut sums = [Vector::splat(self.simd, 0.0); 4];
        for vector in 0..self.gradient.columns().div_ceil(S::F32_LANES) {
            for r in 0..4 {
                let offset = rows[r] * self.gradient.stride() + vector * S::F32_LANES;
                // SAFETY: as in `tile`.
                sums[r] = sums[r] + unsafe { Vector::read(self.simd, self.gradient.padded().as_ptr().add(offset)) };
            }
        }
        sum_each(&[sums])[0]
    }
}
