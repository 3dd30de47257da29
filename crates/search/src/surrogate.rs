//! A Gaussian process over settings, for scores that are noisy and may come from part of a training.
//!
//! A score is a smooth function of the settings, plus an effect of each one alone, plus a quirk of those very settings,
//! plus the luck of its seed. Early and final scores each have their own sizes of these, and are correlated.

use crate::linear::{Cholesky, dot};

const FITTING_STEPS: usize = 14;
/// Between the luck of one training's early and final scores.
const LUCK_CORRELATION: f64 = 0.2;
/// The variance of a setting's own effect for each unit of its weight, and the distance at which its likeness halves.
const EFFECT_VARIANCE: f64 = 0.06;
const EFFECT_WIDTH: f64 = 0.35;
/// The variance of each stage's unknown mean.
const MEAN_VARIANCE: f64 = 1.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Stage {
    Early,
    Final,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Observation {
    /// In the unit cube.
    pub place: Vec<f64>,
    pub trial: usize,
    pub stage: Stage,
    /// Standardised within its stage.
    pub value: f64,
}

/// Logarithms of: each stage's signal and noise deviations, the quirks' share, the odds of the stages' correlation,
/// and then each dimension's relevance, which is one over its length scale.
#[derive(Clone, Debug)]
pub(crate) struct Hyperparameters(Vec<f64>);

const SIGNAL: usize = 0;
const NOISE: usize = 2;
const QUIRK: usize = 4;
const CORRELATION: usize = 5;
const RELEVANCE: usize = 6;

/// The hyperparameters in their own units.
struct Kernel {
    is_unordered: Vec<bool>,
    signal: [f64; 2],
    noise: [f64; 2],
    quirk: f64,
    correlation: f64,
    weights: Vec<f64>,
}

impl Kernel {
    fn new(Hyperparameters(logs): &Hyperparameters, is_unordered: &[bool]) -> Self {
        Self {
            is_unordered: is_unordered.to_vec(),
            signal: [logs[SIGNAL].exp(), logs[SIGNAL + 1].exp()],
            noise: [logs[NOISE].exp(), logs[NOISE + 1].exp()],
            quirk: logs[QUIRK].exp(),
            correlation: 1.0 / (1.0 + (-logs[CORRELATION]).exp()),
            weights: logs[RELEVANCE..].iter().map(|log| (2.0 * log).exp()).collect(),
        }
    }

    /// For each dimension, the weighted squared distance and the covariance of its own effect.
    fn terms(&self, a: &[f64], b: &[f64]) -> impl Iterator<Item = (f64, f64)> {
        let gaps = a.iter().zip(b).zip(&self.is_unordered);
        let square = |((a, b), &is_unordered): ((&f64, &f64), &bool)| {
            if is_unordered { 0.25 * f64::from(a != b) } else { (a - b) * (a - b) }
        };
        let width = EFFECT_WIDTH * EFFECT_WIDTH;
        let terms =
            move |(square, weight): (f64, &f64)| (square * weight, EFFECT_VARIANCE * weight * width / (width + square));
        gaps.map(square).zip(&self.weights).map(terms)
    }

    /// Matérn's 5/2 with the settings' own effects, the quirk, and Matérn's slope in the weighted squared distance.
    fn likeness(&self, a: &[f64], b: &[f64]) -> (f64, f64, f64) {
        let (squares, effects) = self.terms(a, b).fold((0.0, 0.0), |sums, own| (sums.0 + own.0, sums.1 + own.1));
        let distance = f64::sqrt(5.0 * squares);
        let decay = (-distance).exp();
        let quirk = if distance == 0.0 { self.quirk } else { 0.0 };
        ((1.0 + distance + distance * distance / 3.0) * decay + effects, quirk, -5.0 / 6.0 * (1.0 + distance) * decay)
    }

    fn scale(&self, a: Stage, b: Stage) -> f64 {
        self.signal[a as usize] * self.signal[b as usize] * if a == b { 1.0 } else { self.correlation }
    }

    fn luck(&self, a: &Observation, b: &Observation) -> f64 {
        let share = if a.trial != b.trial {
            0.0
        } else if a.stage == b.stage {
            1.0
        } else {
            LUCK_CORRELATION
        };
        share * self.noise[a.stage as usize] * self.noise[b.stage as usize]
    }

    /// Without the luck of a seed.
    fn covariance(&self, place: &[f64], stage: Stage, other: &Observation) -> f64 {
        let (smooth, quirk, _) = self.likeness(place, &other.place);
        self.scale(stage, other.stage) * (smooth + quirk) + MEAN_VARIANCE * f64::from(stage == other.stage)
    }

    fn factor(&self, seen: &[Observation]) -> Cholesky {
        Cholesky::new(seen.len(), |a, b| {
            self.covariance(&seen[a].place, seen[a].stage, &seen[b]) + self.luck(&seen[a], &seen[b])
        })
    }

    /// Of the log of the marginal likelihood, in each hyperparameter.
    fn gradient(&self, seen: &[Observation]) -> Vec<f64> {
        let factor = self.factor(seen);
        let weights = factor.solve(seen.iter().map(|own| own.value).collect());
        let mut gradient = vec![0.0; RELEVANCE + self.weights.len()];
        for (row, (a, inverse)) in seen.iter().zip(factor.inverse()).enumerate() {
            for (column, b) in seen[..=row].iter().enumerate() {
                let pull = (weights[row] * weights[column] - inverse[column]) * if row == column { 0.5 } else { 1.0 };
                let (smooth, quirk, slope) = self.likeness(&a.place, &b.place);
                let scaled = pull * self.scale(a.stage, b.stage);
                for stage in [a.stage, b.stage] {
                    gradient[SIGNAL + stage as usize] += scaled * (smooth + quirk);
                    gradient[NOISE + stage as usize] += pull * self.luck(a, b);
                }
                gradient[QUIRK] += scaled * quirk;
                gradient[CORRELATION] +=
                    f64::from(a.stage != b.stage) * scaled * (smooth + quirk) * (1.0 - self.correlation);
                for (own, (square, effect)) in gradient[RELEVANCE..].iter_mut().zip(self.terms(&a.place, &b.place)) {
                    *own += 2.0 * scaled * (slope * square + effect);
                }
            }
        }
        gradient
    }
}

impl Hyperparameters {
    /// Each one's mean and deviation before any score is seen.
    fn priors(dimensions: usize) -> Vec<(f64, f64)> {
        let own = [(-0.3, 0.5), (-0.1, 0.5), (-0.7, 0.5), (-0.5, 0.5), (-1.5, 0.7), (1.2, 0.7)];
        let relevance = ((3.5 / (dimensions as f64).sqrt()).ln(), 0.9);
        own.into_iter().chain(std::iter::repeat_n(relevance, dimensions)).collect()
    }

    /// The likeliest, by a few steps of resilient propagation from the priors' means.
    pub fn fit(seen: &[Observation], is_unordered: &[bool]) -> Self {
        let priors = Self::priors(is_unordered.len());
        let mut fitted = Self(priors.iter().map(|prior| prior.0).collect());
        let mut steps = vec![0.0f64; priors.len()];
        for _ in 0..FITTING_STEPS {
            let gradient = Kernel::new(&fitted, is_unordered).gradient(seen);
            for (((log, step), slope), (mean, deviation)) in
                fitted.0.iter_mut().zip(&mut steps).zip(gradient).zip(&priors)
            {
                let slope = slope - (*log - mean) / (deviation * deviation);
                let size = if *step == 0.0 { 0.25 } else { step.abs() * if *step * slope > 0.0 { 1.1 } else { 0.5 } };
                *step = size.copysign(slope);
                *log += *step;
            }
        }
        fitted
    }
}

pub(crate) struct Surrogate {
    kernel: Kernel,
    seen: Vec<Observation>,
    factor: Cholesky,
    /// The values, solved with the factor.
    whitened: Vec<f64>,
}

impl Surrogate {
    pub fn new(seen: Vec<Observation>, hyperparameters: &Hyperparameters, is_unordered: &[bool]) -> Self {
        let kernel = Kernel::new(hyperparameters, is_unordered);
        let factor = kernel.factor(&seen);
        Self { whitened: factor.forward(seen.iter().map(|own| own.value).collect()), kernel, seen, factor }
    }

    /// The mean and the deviation of the final score that these settings would have over many seeds.
    pub fn predict(&self, place: &[f64]) -> (f64, f64) {
        let covariances = self.seen.iter().map(|other| self.kernel.covariance(place, Stage::Final, other));
        let projected = self.factor.forward(covariances.collect());
        let (smooth, quirk, _) = self.kernel.likeness(place, place);
        let prior = self.kernel.scale(Stage::Final, Stage::Final) * (smooth + quirk) + MEAN_VARIANCE;
        (dot(&projected, &self.whitened), (prior - dot(&projected, &projected)).max(0.0).sqrt())
    }

    /// The deviation of one final score about that.
    pub fn noise(&self) -> f64 {
        self.kernel.noise[Stage::Final as usize]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_gradient_is_that_of_the_likelihood() {
        let seen = [
            (0, [0.1, 0.25], Stage::Early, 0.5),
            (0, [0.1, 0.25], Stage::Final, 1.0),
            (1, [0.4, 0.75], Stage::Final, -1.0),
        ]
        .map(|(trial, place, stage, value)| Observation { place: place.into(), trial, stage, value });
        let is_unordered = [false, true];
        let likelihood = |logs: Vec<f64>| {
            let factor = Kernel::new(&Hyperparameters(logs), &is_unordered).factor(&seen);
            let whitened = factor.forward(seen.iter().map(|own| own.value).collect());
            // A unit vector comes out with one over its pivot.
            let log_pivot = |row: usize| -factor.forward((0..3).map(|own| f64::from(own == row)).collect())[row].ln();
            -0.5 * dot(&whitened, &whitened) - (0..3).map(log_pivot).sum::<f64>()
        };
        let logs = vec![0.1, -0.2, -0.6, -0.4, -1.0, 0.8, 0.5, 0.2];
        for (index, slope) in
            Kernel::new(&Hyperparameters(logs.clone()), &is_unordered).gradient(&seen).into_iter().enumerate()
        {
            let [above, below] = [1e-5, -1e-5].map(|step| {
                let mut moved = logs.clone();
                moved[index] += step;
                likelihood(moved)
            });
            assert!(slope.abs() > 1e-3 && (slope - (above - below) / 2e-5).abs() < 1e-6, "{index}: {slope}");
        }
    }
}
