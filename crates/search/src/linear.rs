//! Small symmetric systems of equations.

pub fn dot(a: &[f64], b: &[f64]) -> f64 {
    // Several sums at once let it be vectorised.
    let len = a.len().min(b.len());
    let ((a, a_rest), (b, b_rest)) = (a[..len].as_chunks::<8>(), b[..len].as_chunks::<8>());
    let mut sums = [0.0; 8];
    for (a, b) in a.iter().zip(b) {
        (0..8).for_each(|lane| sums[lane] += a[lane] * b[lane]);
    }
    sums.iter().sum::<f64>() + a_rest.iter().zip(b_rest).map(|(a, b)| a * b).sum::<f64>()
}

/// The lower factor of a positive definite matrix, row by row.
#[derive(Clone, Default)]
pub struct Cholesky(Vec<Vec<f64>>);

impl Cholesky {
    /// `entry` is asked for the lower triangle. A pivot that rounding has made negative is taken as tiny.
    pub fn new(size: usize, entry: impl Fn(usize, usize) -> f64) -> Self {
        let mut factor = Self(Vec::with_capacity(size));
        for row in 0..size {
            let mut values = factor.forward((0..row).map(|column| entry(row, column)).collect());
            let diagonal = entry(row, row);
            values.push((diagonal - dot(&values, &values)).max(1e-14 * diagonal).max(1e-300).sqrt());
            factor.0.push(values);
        }
        factor
    }

    /// Solves with the lower factor alone.
    pub fn forward(&self, mut values: Vec<f64>) -> Vec<f64> {
        for (index, row) in self.0.iter().enumerate() {
            values[index] = (values[index] - dot(&row[..index], &values[..index])) / row[index];
        }
        values
    }

    pub fn solve(&self, values: Vec<f64>) -> Vec<f64> {
        let mut values = self.forward(values);
        for (index, row) in self.0.iter().enumerate().rev() {
            values[index] /= row[index];
            let (earlier, own) = values.split_at_mut(index);
            earlier.iter_mut().zip(row).for_each(|(value, entry)| *value -= entry * own[0]);
        }
        values
    }

    pub fn inverse(&self) -> Vec<Vec<f64>> {
        let size = self.0.len();
        (0..size).map(|row| self.solve((0..size).map(|column| f64::from(column == row)).collect())).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_system_is_solved_as_by_hand() {
        let matrix = [[4.0, 2.0, 0.0], [2.0, 10.0, 6.0], [0.0, 6.0, 5.0]];
        let factor = Cholesky::new(3, |row, column| matrix[row][column]);
        assert_eq!(factor.0, [vec![2.0], vec![1.0, 3.0], vec![0.0, 2.0, 1.0]]);
        assert_eq!(factor.solve(vec![8.0, 40.0, 27.0]), [1.0, 2.0, 3.0]);
        assert!((factor.inverse()[0][0] - 14.0 / 36.0).abs() < 1e-15);
    }
}
