//! Estimates of a distribution's quantiles, one row for each.

use crate::Matrix;
use crate::simd::{Vector, kernel, lanewise};

kernel! {
    /// Moves each column's lowest `kept` values into its first rows, in any order.
    pub fn keep_lowest<'a>(simd, values: &'a mut Matrix, kept: usize) {
        let (stride, columns) = (values.stride(), values.columns());
        for last in (kept..values.rows()).rev() {
            let (earlier, highest) = values.padded_mut().split_at_mut(last * stride);
            for other in earlier.chunks_mut(stride) {
                lanewise!(simd, mut [other, highest], [], columns, {
                    let excess = other - highest;
                    (other, highest) = (excess.if_positive(highest, other), excess.if_positive(other, highest));
                });
            }
        }
    }
}

kernel! {
    /// The gradient of the mean quantile Huber loss (Dabney et al., 2018) of evenly spaced `quantiles`, against the
    /// first `kept` rows of `targets`.
    pub fn huber_gradient<'a>(simd, quantiles: &'a Matrix, targets: &'a Matrix, kept: usize, gradient: &'a mut Matrix) {
        let (count, columns) = (quantiles.rows(), quantiles.columns());
        let share = 1.0 / (count * kept * columns) as f32;
        gradient.fill(0.0);
        for row in 0..count {
            let level = (row as f32 + 0.5) / count as f32;
            let (below, above) = (Vector::splat(simd, level * share), Vector::splat(simd, (1.0 - level) * share));
            let (total, quantile) = (gradient.row_mut(row), quantiles.row(row));
            for other in 0..kept {
                let target = targets.row(other);
                lanewise!(simd, mut [total], [quantile, target], columns, {
                    let error = (quantile - target).at_least(-1.0).at_most(1.0);
                    total = error.mul_add(error.if_positive(above, below), total);
                });
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tests::on_every_path;

    /// Enough copies of one column to fill a vector and leave a tail.
    fn copies(column: &[f32]) -> Matrix {
        let mut matrix = Matrix::zeros(column.len(), 20);
        (0..20).for_each(|at| matrix.set_column(at, 0, column));
        matrix
    }

    #[test]
    fn the_highest_are_dropped_and_the_rest_pull_as_by_hand() {
        on_every_path(|| {
            let mut targets = copies(&[9.0, 0.5, 7.0, -3.0]);
            keep_lowest(&mut targets, 2);
            let mut gradient = copies(&[9.0; 2]);
            huber_gradient(&copies(&[0.0, 1.0]), &targets, 2, &mut gradient);
            // The first quantile, of level 1/4, errs by -0.5 and 3; the second, of level 3/4, by 0.5 and 4.
            for (row, expected) in [-0.5 * 0.25 + 0.75, 0.5 * 0.25 + 0.25].into_iter().enumerate() {
                assert!(gradient.row(row).iter().all(|own| (own * 80.0 - expected).abs() < 1e-6), "{gradient:?}");
            }
        });
    }
}
