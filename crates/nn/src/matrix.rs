use bytemuck::{Pod, Zeroable};

use crate::simd::kernel;

/// Floats in a cache line, which is also the widest vector.
const LINE: usize = 16;

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C, align(64))]
struct Line([f32; LINE]);

/// Floats that start at a cache line, so that no vector's load need straddle two.
#[derive(Clone, Debug)]
pub struct Aligned {
    lines: Vec<Line>,
    len: usize,
}

impl Aligned {
    pub fn zeros(len: usize) -> Self {
        Self { lines: vec![Line::zeroed(); len.div_ceil(LINE)], len }
    }

    pub fn new(values: &[f32]) -> Self {
        let mut aligned = Self::zeros(values.len());
        aligned.copy_from_slice(values);
        aligned
    }
}

impl std::ops::Deref for Aligned {
    type Target = [f32];

    #[inline]
    fn deref(&self) -> &[f32] {
        &bytemuck::cast_slice(&self.lines)[..self.len]
    }
}

impl std::ops::DerefMut for Aligned {
    #[inline]
    fn deref_mut(&mut self) -> &mut [f32] {
        &mut bytemuck::cast_slice_mut(&mut self.lines)[..self.len]
    }
}

/// Some of a matrix's rows, in rising order.
#[derive(Clone, Debug)]
pub(crate) struct Rows {
    numbers: Vec<usize>,
    len: usize,
}

impl Rows {
    pub fn all(rows: usize) -> Self {
        Self { numbers: (0..rows).collect(), len: rows }
    }

    /// Kernels rely on every number being below `rows`.
    #[inline]
    pub fn within(&self, rows: usize) -> &[usize] {
        assert_eq!(self.numbers.len(), rows);
        &self.numbers[..self.len]
    }
}

kernel! {
    /// Lists the rows that are not all zero. Most show that in their first samples.
    pub(crate) fn find_live_rows<'a>(simd, matrix: &'a Matrix, live: &'a mut Rows) {
        assert_eq!(live.numbers.len(), matrix.rows);
        let mut len = 0;
        for (row, values) in matrix.padded().chunks_exact(matrix.stride).enumerate() {
            live.numbers[len] = row;
            // A NaN counts as live, so that it is passed on and noticed.
            for &vector in S::as_simd_f32s(values).0 {
                let is_live = simd.not_m32s(simd.equal_f32s(vector, simd.splat_f32s(0.0)));
                if simd.first_true_m32s(is_live) < S::F32_LANES {
                    len += 1;
                    break;
                }
            }
        }
        live.len = len;
    }
}

/// A batch: one row per feature, one column per sample.
///
/// Rows are padded to whole cache lines, so kernels need no tail handling. Only kernels can write to the padding.
/// A gradient's padding is therefore zero, and padded samples add nothing to a parameter's gradient.
#[derive(Clone, Debug)]
pub struct Matrix {
    lines: Vec<Line>,
    rows: usize,
    columns: usize,
    stride: usize,
}

impl Matrix {
    pub fn zeros(rows: usize, columns: usize) -> Self {
        // An odd number of lines per row spreads a column over all cache sets.
        let lines_per_row = columns.div_ceil(LINE) | 1;
        Self { lines: vec![Line::zeroed(); rows * lines_per_row], rows, columns, stride: lines_per_row * LINE }
    }

    #[inline]
    pub fn rows(&self) -> usize {
        self.rows
    }

    #[inline]
    pub fn columns(&self) -> usize {
        self.columns
    }

    #[inline]
    pub fn row(&self, row: usize) -> &[f32] {
        &self.padded()[row * self.stride..][..self.columns]
    }

    #[inline]
    pub fn row_mut(&mut self, row: usize) -> &mut [f32] {
        let (start, columns) = (row * self.stride, self.columns);
        &mut self.padded_mut()[start..][..columns]
    }

    /// Writes one sample's features, from row `first_row` down.
    #[inline]
    pub fn set_column(&mut self, column: usize, first_row: usize, values: &[f32]) {
        assert!(column < self.columns && first_row + values.len() <= self.rows);
        let stride = self.stride;
        let data = self.padded_mut();
        for (row, &value) in values.iter().enumerate() {
            data[(first_row + row) * stride + column] = value;
        }
    }

    /// Copies all of `source` in, from row `first_row` down.
    pub fn copy_rows(&mut self, first_row: usize, source: &Self) {
        assert_eq!(self.columns, source.columns);
        (0..source.rows).for_each(|row| self.row_mut(first_row + row).copy_from_slice(source.row(row)));
    }

    /// Writes each column from a sample's features, a few samples at a time so that wide ones stay in the cache.
    pub fn set_columns<'a>(&mut self, first_row: usize, rows: usize, mut sample: impl FnMut(usize) -> &'a [f32]) {
        let stride = self.stride;
        for first in (0..self.columns).step_by(LINE) {
            let count = LINE.min(self.columns - first);
            let mut samples: [&[f32]; LINE] = [&[]; LINE];
            for (at, own) in samples.iter_mut().enumerate() {
                *own = &sample(first + at.min(count - 1))[..rows];
            }
            let lines = self.lines[(first_row * stride + first) / LINE..].iter_mut().step_by(stride / LINE);
            for (line, row) in lines.zip(0..rows) {
                line.0 = std::array::from_fn(|at| samples[at][row]);
                if count < LINE {
                    line.0[count..].fill(0.0);
                }
            }
        }
    }

    /// Adds as many rows of `source` as fit, from row `first_row` down.
    pub fn add_rows(&mut self, first_row: usize, source: &Self) {
        for row in 0..source.rows.min(self.rows - first_row) {
            self.row_mut(first_row + row).iter_mut().zip(source.row(row)).for_each(|(total, own)| *total += own);
        }
    }

    /// `first` must come before `second`.
    pub(crate) fn two_rows_mut(&mut self, first: usize, second: usize) -> (&mut [f32], &mut [f32]) {
        let (stride, columns) = (self.stride, self.columns);
        let (above, below) = self.padded_mut().split_at_mut(second * stride);
        (&mut above[first * stride..][..columns], &mut below[..columns])
    }

    pub fn fill(&mut self, value: f32) {
        (0..self.rows).for_each(|row| self.row_mut(row).fill(value));
    }

    #[inline]
    pub(crate) fn stride(&self) -> usize {
        self.stride
    }

    #[inline]
    pub(crate) fn padded(&self) -> &[f32] {
        bytemuck::cast_slice(&self.lines)
    }

    #[inline]
    pub(crate) fn padded_mut(&mut self) -> &mut [f32] {
        bytemuck::cast_slice_mut(&mut self.lines)
    }
}

impl std::ops::Index<(usize, usize)> for Matrix {
    type Output = f32;

    #[inline]
    fn index(&self, (row, column): (usize, usize)) -> &f32 {
        debug_assert!(column < self.columns);
        &self.padded()[row * self.stride + column]
    }
}

impl std::ops::IndexMut<(usize, usize)> for Matrix {
    #[inline]
    fn index_mut(&mut self, (row, column): (usize, usize)) -> &mut f32 {
        debug_assert!(column < self.columns);
        let at = row * self.stride + column;
        &mut self.padded_mut()[at]
    }
}
