//! Levenberg and Marquardt's method for a few shared unknowns in the unit cube, beside some that each window has to
//! itself. Those are the window's true start: taken from noisy logs as it stands, it would bias the shared ones.

use rlsmith_search::linear::{Cholesky, dot};
use statrs::distribution::{ContinuousCDF, StudentsT};

const NUDGE: f64 = 3e-4;
/// The precision of a uniform draw from the unit interval, which is all that is known without logs.
const PRIOR: f64 = 12.0;
const COVERAGE: f64 = 0.997;
/// An unknown whose variance is this many times larger for the others' being unknown too is mixed up with them.
const MOST_INFLATION: f64 = 1000.0;

#[derive(Clone)]
pub(super) struct Guess {
    pub shared: Vec<f64>,
    /// For each window.
    pub own: Vec<Vec<f64>>,
}

/// For each guess and window.
pub(super) type Residuals = Vec<Vec<Vec<f64>>>;

pub(super) fn loss(residuals: &[Vec<f64>]) -> f64 {
    residuals.iter().map(|own| dot(own, own)).sum()
}

/// One window's residuals and slopes.
struct Block {
    residuals: Vec<f64>,
    shared: Vec<Vec<f64>>,
    own: Vec<Vec<f64>>,
}

/// The slopes at a guess.
pub(super) struct Linearised(Vec<Block>);

pub(super) struct Uncertainty {
    pub half_width: f64,
    /// The unknown that it is most mixed up with, if it cannot be told from the others.
    pub partner: Option<usize>,
}

impl Block {
    fn own_factor(&self, damping: f64) -> Cholesky {
        let entry = |row: usize, column: usize| dot(&self.own[row], &self.own[column]);
        // An observation may hold more numbers than the state, and the ridge settles what they leave open.
        let ridge = (0..self.own.len()).map(|row| entry(row, row)).sum::<f64>() * (1e-7 + 1e-2 * damping) + 1e-6;
        Cholesky::new(self.own.len(), |row, column| entry(row, column) + f64::from(row == column) * ridge)
    }

    /// The change of its own unknowns that best makes up for `values`.
    fn fit_own(&self, factor: &Cholesky, values: &[f64]) -> Vec<f64> {
        factor.solve(self.own.iter().map(|slope| -dot(slope, values)).collect())
    }

    /// The shared slopes, less what its own unknowns can make up for.
    fn projected(&self, factor: &Cholesky) -> Vec<Vec<f64>> {
        self.shared.iter().map(|slope| plus(slope, &self.own, &self.fit_own(factor, slope))).collect()
    }
}

fn plus(values: &[f64], slopes: &[Vec<f64>], changes: &[f64]) -> Vec<f64> {
    let mut sum = values.to_vec();
    for (slope, change) in slopes.iter().zip(changes) {
        sum.iter_mut().zip(slope).for_each(|(sum, slope)| *sum += change * slope);
    }
    sum
}

impl Linearised {
    /// `nudges` has the least change that each shared unknown notices. Windows do not affect each other, so one
    /// evaluation nudges the same unknown in all of them.
    pub fn at<E>(
        guess: &Guess,
        nudges: &[f64],
        evaluate: impl FnOnce(&[Guess]) -> Result<Residuals, E>,
    ) -> Result<Self, E> {
        let mut guesses = vec![guess.clone()];
        let mut sizes = Vec::new();
        for (index, least) in nudges.iter().enumerate() {
            sizes.push(least.max(NUDGE).copysign(0.5 - guess.shared[index]));
            guesses.push(guess.clone());
            guesses[index + 1].shared[index] += sizes[index];
        }
        for index in 0..guess.own[0].len() {
            let mut nudged = guess.clone();
            nudged.own.iter_mut().for_each(|own| own[index] += NUDGE);
            guesses.push(nudged);
            sizes.push(NUDGE);
        }
        let all = evaluate(&guesses)?;
        let block = |(window, residuals): (usize, &Vec<f64>)| {
            let slope = |(nudged, size): (&Vec<Vec<f64>>, &f64)| {
                nudged[window].iter().zip(residuals).map(|(after, before)| (after - before) / size).collect()
            };
            let mut shared: Vec<Vec<f64>> = all[1..].iter().zip(&sizes).map(slope).collect();
            Block { residuals: residuals.clone(), own: shared.split_off(nudges.len()), shared }
        };
        Ok(Self(all[0].iter().enumerate().map(block).collect()))
    }

    pub fn loss(&self) -> f64 {
        self.0.iter().map(|block| dot(&block.residuals, &block.residuals)).sum()
    }

    /// The information about the shared unknowns, and each window's gradient in them.
    fn normal_equations(&self, factors: &[Cholesky]) -> (Vec<Vec<f64>>, Vec<Vec<f64>>) {
        let size = self.0[0].shared.len();
        let mut information = vec![vec![0.0; size]; size];
        let mut gradients = Vec::new();
        for (block, factor) in self.0.iter().zip(factors) {
            let projected = block.projected(factor);
            for (row, slope) in information.iter_mut().zip(&projected) {
                row.iter_mut().zip(&block.shared).for_each(|(entry, other)| *entry += dot(slope, other));
            }
            gradients.push(projected.iter().map(|slope| dot(slope, &block.residuals)).collect());
        }
        (information, gradients)
    }

    pub fn step(&self, guess: &Guess, damping: f64) -> Guess {
        let factors: Vec<_> = self.0.iter().map(|block| block.own_factor(damping)).collect();
        let (information, gradients) = self.normal_equations(&factors);
        let size = information.len();
        let downhill: Vec<f64> = (0..size).map(|row| -gradients.iter().map(|own| own[row]).sum::<f64>()).collect();
        let is_held = |row: usize| guess.shared[row] == f64::from(downhill[row] > 0.0);
        let entry = |row: usize, column: usize| match information[row][column] {
            own if row == column => own * (1.0 + damping) + 1e-3 * PRIOR,
            _ if is_held(row) || is_held(column) => 0.0,
            own => own,
        };
        let change = Cholesky::new(size, entry).solve(downhill.clone());
        let shared: Vec<f64> =
            guess.shared.iter().zip(&change).map(|(own, change)| (own + change).clamp(0.0, 1.0)).collect();
        let change: Vec<f64> = shared.iter().zip(&guess.shared).map(|(after, before)| after - before).collect();
        let own = self.0.iter().zip(&factors).zip(&guess.own).map(|((block, factor), own)| {
            let left = plus(&block.residuals, &block.shared, &change);
            block.fit_own(factor, &left).iter().zip(own).map(|(change, own)| own + change).collect()
        });
        Guess { shared, own: own.collect() }
    }

    /// Errors within a window go together, so the variance is the sandwich estimate over windows, unless that of
    /// independent errors is larger.
    pub fn uncertainties(&self) -> Vec<Uncertainty> {
        let factors: Vec<_> = self.0.iter().map(|block| block.own_factor(0.0)).collect();
        let (information, gradients) = self.normal_equations(&factors);
        let (size, windows) = (information.len(), self.0.len() as f64);
        let freedom: f64 = self.0.iter().map(|block| (block.residuals.len() - block.own.len()) as f64).sum();
        let noise = (self.loss() / freedom.max(1.0)).max(1e-6);
        let inverse =
            Cholesky::new(size, |row, column| information[row][column] + f64::from(row == column) * PRIOR * noise)
                .inverse();
        let critical =
            StudentsT::new(0.0, 1.0, (windows - 1.0).max(4.0)).map_or(3.0, |t| t.inverse_cdf(0.5 + COVERAGE / 2.0));
        let uncertainty = |(index, row): (usize, &Vec<f64>)| {
            let sandwich =
                gradients.iter().map(|own| dot(row, own).powi(2)).sum::<f64>() * windows / (windows - 1.0).max(1.0);
            let correlation = |other: &usize| row[*other].powi(2) / inverse[*other][*other];
            let partner =
                (0..size).filter(|&other| other != index).max_by(|a, b| correlation(a).total_cmp(&correlation(b)));
            let half_width = critical * sandwich.max(noise * row[index]).sqrt();
            let most = if half_width < 0.4 { MOST_INFLATION } else { 4.0 };
            Uncertainty { half_width, partner: partner.filter(|_| row[index] * information[index][index] > most) }
        };
        inverse.iter().enumerate().map(uncertainty).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Lines `own + shared · t` through three points each, with an idle unknown and, if asked, a twin of the slope.
    fn fit(has_twin: bool) -> (Guess, Vec<Uncertainty>) {
        let lines = [[1.0, 1.301, 1.6], [-2.0, -1.701, -1.4]];
        let residuals = |guess: &Guess| {
            let slope = guess.shared[0] + f64::from(has_twin) * (guess.shared[2] - 0.5);
            let of_line = |(line, own): (&[f64; 3], &Vec<f64>)| {
                (0..3).map(|t| 1e3 * (own[0] + slope * t as f64 - line[t])).collect()
            };
            lines.iter().zip(&guess.own).map(of_line).collect()
        };
        let at = |guess: &Guess| {
            Linearised::at(guess, &[0.0; 3], |all| Ok::<_, ()>(all.iter().map(residuals).collect())).unwrap()
        };
        let guess = (0..3)
            .fold(Guess { shared: vec![0.5; 3], own: vec![vec![0.0]; 2] }, |guess, _| at(&guess).step(&guess, 0.0));
        let uncertainties = at(&guess).uncertainties();
        (guess, uncertainties)
    }

    #[test]
    fn a_shared_slope_and_its_range_match_hand_computed_ones() {
        let (guess, uncertainties) = fit(false);
        assert!((guess.shared[0] - 0.3).abs() < 1e-9 && (guess.own[0][0] - 1.000_333).abs() < 1e-6);
        // The noise's variance is (2 · 2/3) / 4, the information 2 · 2e6, and t(0.9985, 4) = 6.435.
        assert!((uncertainties[0].half_width / (1.0f64 / 3.0 / 4e6).sqrt() - 6.435).abs() < 0.01);
        assert!(uncertainties[0].partner.is_none() && uncertainties[1].partner.is_none());
        assert!(uncertainties[1].half_width > 1.0);
    }

    #[test]
    fn unknowns_that_only_count_as_a_sum_name_each_other() {
        let partners: Vec<_> = fit(true).1.iter().map(|own| own.partner).collect();
        assert_eq!(partners, [Some(2), None, Some(0)]);
    }
}
