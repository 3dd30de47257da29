use bytemuck::{Pod, Zeroable};

/// Floats in a cache line, which is also the widest vector.
const LINE: usize = 16;

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C, align(64))]
struct Line([f32; LINE]);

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
