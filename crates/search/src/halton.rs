//! Points that fill the unit cube evenly, however many are taken.

use rand::SeedableRng;
use rand::seq::SliceRandom;

use crate::Rng;

/// Halton's sequence, with each digit's values shuffled, without which high dimensions move in step.
pub struct Halton {
    /// For each dimension, a permutation of its base's digits for each place.
    digits: Vec<Vec<Vec<usize>>>,
    next: usize,
}

impl Halton {
    pub fn new(dimensions: usize, seed: u64) -> Self {
        let rng = &mut Rng::seed_from_u64(seed);
        let primes = (2usize..).filter(|number| (2..*number).all(|factor| number % factor != 0));
        let mut shuffled = |base: usize| {
            let mut values: Vec<usize> = (0..base).collect();
            values.shuffle(rng);
            values
        };
        let digits =
            primes.take(dimensions).map(|base| (0..=(1usize << 24).ilog(base)).map(|_| shuffled(base)).collect());
        Self { digits: digits.collect(), next: 0 }
    }

    pub fn skip(&mut self, count: usize) {
        self.next += count;
    }

    pub fn take(&mut self, count: usize) -> Vec<Vec<f64>> {
        let coordinate = |mut index: usize, places: &Vec<Vec<usize>>| {
            let (mut value, mut unit) = (0.0, 1.0);
            for digits in places {
                unit /= digits.len() as f64;
                value += unit * digits[index % digits.len()] as f64;
                index /= digits.len();
            }
            value
        };
        self.next += count;
        let point = |index| self.digits.iter().map(|places| coordinate(index, places)).collect();
        (self.next - count..self.next).map(point).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_cell_of_a_grid_gets_one_point() {
        let mut halton = Halton::new(3, 5);
        let points = [halton.take(7), halton.take(53)].concat();
        let cell = |point: &Vec<f64>| [0, 1, 2].map(|axis| (point[axis] * [4.0, 3.0, 5.0][axis]) as usize);
        assert_eq!(points.iter().map(cell).collect::<std::collections::HashSet<_>>().len(), 60);
    }
}
