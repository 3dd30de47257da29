//! Means with their uncertainty.

use serde::{Deserialize, Serialize};
use statrs::distribution::{ContinuousCDF, StudentsT};

const NORMAL_95: f64 = 1.959_963_984_540_054;

/// A mean over episodes, with a 95% confidence interval.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Estimate {
    pub mean: f64,
    pub ci_low: f64,
    pub ci_high: f64,
    pub episodes: usize,
}

pub fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len().max(1) as f64
}

pub fn median(mut values: Vec<f64>) -> Option<f64> {
    values.sort_by(f64::total_cmp);
    let upper = values.get(values.len() / 2)?;
    Some((values[(values.len() - 1) / 2] + upper) / 2.0)
}

/// The sample standard deviation; 0 for fewer than two values.
pub fn deviation(values: &[f64]) -> f64 {
    let mean = mean(values);
    (values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / (values.len().max(2) - 1) as f64).sqrt()
}

impl Estimate {
    /// Student's interval, or Wilson's where every score is 0 or 1, since twenty successes in a row do not prove a
    /// rate of one.
    ///
    /// Returns are often skewed by rare failures, which Student's interval covers too seldom on that side. It is
    /// widened there by the first term of the Cornish-Fisher expansion (Johnson, 1978).
    pub fn of(scores: &[f64]) -> Self {
        let (mean, count) = (mean(scores), scores.len().max(1) as f64);
        let (ci_low, ci_high) = if scores.iter().all(|&score| score == 0.0 || score == 1.0) {
            let pull = NORMAL_95 * NORMAL_95 / count;
            let spread = (pull * mean * (1.0 - mean) + pull * pull / 4.0).sqrt();
            let bound = |offset: f64| (mean + pull / 2.0 + offset) / (1.0 + pull);
            (bound(-spread).clamp(0.0, mean), bound(spread).clamp(mean, 1.0))
        } else {
            let critical = StudentsT::new(0.0, 1.0, (count - 1.0).max(1.0)).map_or(NORMAL_95, |t| t.inverse_cdf(0.975));
            let deviation = deviation(scores);
            let cubes = scores.iter().map(|score| ((score - mean) / deviation.max(f64::MIN_POSITIVE)).powi(3));
            let shift = cubes.sum::<f64>() / count * (2.0 * NORMAL_95 * NORMAL_95 + 1.0) / (6.0 * count.sqrt());
            let error = deviation / count.sqrt();
            (mean - (critical - shift.min(0.0)) * error, mean + (critical + shift.max(0.0)) * error)
        };
        Self { mean, ci_low, ci_high, episodes: scores.len() }
    }

    /// The mean of `after - before`, pair by pair.
    ///
    /// A few wins and no loss would give far too narrow an interval. So it is that of the pairs together with half a
    /// win, half a loss and one tie, which for scores of 0 and 1 is Agresti and Min's (2005).
    pub fn of_gain(after: &[f64], before: &[f64]) -> Self {
        let gains: Vec<f64> = after.iter().zip(before).map(|(after, before)| after - before).collect();
        let is_binary = after.iter().chain(before).all(|&score| score == 0.0 || score == 1.0);
        let largest = gains.iter().map(|gain| gain.abs()).fold(f64::from(is_binary), f64::max);
        let count = gains.len() as f64 + 2.0;
        let centre = gains.iter().sum::<f64>() / count;
        let squares = gains.iter().map(|gain| gain * gain).sum::<f64>() + largest * largest;
        let error = ((squares / count - centre * centre).max(0.0) / count).sqrt();
        let critical = StudentsT::new(0.0, 1.0, count - 1.0).map_or(NORMAL_95, |t| t.inverse_cdf(0.975));
        let mean = mean(&gains);
        let ci_low = (centre - critical * error).max(if is_binary { -1.0 } else { f64::MIN }).min(mean);
        let ci_high = (centre + critical * error).min(if is_binary { 1.0 } else { f64::MAX }).max(mean);
        Self { mean, ci_low, ci_high, episodes: gains.len() }
    }

    /// About the standard error, by the side of the interval that is wider.
    pub fn error(&self) -> f64 {
        (self.mean - self.ci_low).max(self.ci_high - self.mean) / NORMAL_95
    }

    /// Of an episode that is always the same.
    pub fn exact(score: f64) -> Self {
        Self { mean: score, ci_low: score, ci_high: score, episodes: 1 }
    }

    /// [`of`](Self::of), knowing that another episode of the same policy scored `seen`. `None` unless that is a loss
    /// of a kind that `scores` lack. Its interval is as wide as if that episode were among them.
    pub fn allowing_for(scores: &[f64], seen: f64) -> Option<Self> {
        let own = Self::of(scores);
        let lowest = scores.iter().copied().fold(f64::INFINITY, f64::min);
        let highest = scores.iter().copied().fold(f64::NEG_INFINITY, f64::max);
        let ci_low = Self::of(&[scores, &[seen]].concat()).ci_low;
        let is_far_below = lowest - seen > (3.0 * (highest - lowest)).max(0.25 * own.mean.abs());
        (is_far_below && own.mean - ci_low > 1.5 * (own.mean - own.ci_low)).then_some(Self { ci_low, ..own })
    }

    /// The highest rate of failures that all of its episodes would escape one time in twenty.
    pub fn missable_rate(&self) -> f64 {
        1.0 - 0.05f64.powf(1.0 / self.episodes.max(1) as f64)
    }

    /// The mean and the ends of the interval, with enough digits to tell them apart.
    pub fn in_digits(&self) -> [String; 3] {
        rlsmith_base::text::scores([self.mean, self.ci_low, self.ci_high])
    }

    /// Whether this mean is above the other by more than chance would explain.
    pub fn clearly_above(&self, other: &Self) -> bool {
        self.mean - other.mean > (self.mean - self.ci_low).hypot(other.ci_high - other.mean)
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};
    use rand_distr::{Exp1, StandardNormal};

    use super::*;
    use crate::Rng;

    #[test]
    fn intervals_match_the_tables() {
        // Deviation 1.5811, and t(0.975, 4) = 2.7764.
        let student = Estimate::of(&[1.0, 2.0, 3.0, 4.0, 5.0]);
        assert!((student.ci_low - 1.0368).abs() < 1e-3 && (student.ci_high - 4.9632).abs() < 1e-3);
        // Ten successes in ten: the lower bound is 10 / (10 + 1.96²).
        let wilson = Estimate::of(&[1.0; 10]);
        assert!((wilson.ci_low - 0.7225).abs() < 1e-3 && wilson.ci_high == 1.0);
        assert_eq!(Estimate::of(&[500.0; 5]).ci_low, 500.0);
        // The rule of three.
        assert!((Estimate::of(&[0.0; 1000]).missable_rate() - 0.003).abs() < 1e-5);
    }

    #[test]
    fn a_paired_gain_matches_a_hand_computed_interval() {
        // Six wins, a loss and eleven ties: 5/20 ± t(0.975, 19) · sqrt((8/20 - 1/16) / 20), with t = 2.093.
        let after = [&[1.0; 6][..], &[0.0; 12]].concat();
        let before = [&[0.0; 17][..], &[1.0]].concat();
        let gain = Estimate::of_gain(&after, &before);
        assert!((gain.mean - 5.0 / 18.0).abs() < 1e-12 && gain.episodes == 18);
        assert!((gain.ci_low + 0.0219).abs() < 1e-3 && (gain.ci_high - 0.5219).abs() < 1e-3);
    }

    #[test]
    fn chance_alone_is_seldom_taken_for_a_gain() {
        let rng = &mut Rng::seed_from_u64(0);
        for (count, rate) in [(10, 0.5), (50, 0.03), (200, 0.5), (200, 0.99)] {
            let mut scores = || (0..count).map(|_| f64::from(rng.random_bool(rate))).collect::<Vec<_>>();
            let claims = (0..4000).filter(|_| Estimate::of_gain(&scores(), &scores()).ci_low > 0.0).count();
            assert!(claims <= 120, "{count} rows at {rate}: {claims}");
        }
    }

    #[test]
    fn a_loss_that_validation_saw_keeps_a_small_test_honest() {
        let rng = &mut Rng::seed_from_u64(0);
        let mut covered = [0, 0];
        for _ in 0..1000 {
            let mut play =
                |count| (0..count).map(|_| if rng.random_bool(0.02) { -990.0 } else { 10.0 }).collect::<Vec<_>>();
            let seen = play(200).into_iter().fold(f64::MAX, f64::min);
            let test = play(30);
            let plain = Estimate::of(&test);
            for (covered, own) in covered.iter_mut().zip([plain, Estimate::allowing_for(&test, seen).unwrap_or(plain)])
            {
                *covered += usize::from((own.ci_low..=own.ci_high).contains(&-10.0));
            }
        }
        assert!(covered[0] < 550 && covered[1] > 950, "{covered:?}");
        assert_eq!(Estimate::allowing_for(&[8.0, 10.0, 12.0], 5.0), None);
    }

    #[test]
    fn intervals_cover_the_true_mean_about_95_times_in_100() {
        let rng = &mut Rng::seed_from_u64(0);
        type Draw = fn(&mut Rng) -> f64;
        let cases: [(usize, f64, Draw); 4] = [
            (5, 3.0, |rng| 3.0 + rng.sample::<f64, _>(StandardNormal)),
            (30, -1.0, |rng| -rng.sample::<f64, _>(Exp1)),
            (40, 0.9, |rng| f64::from(rng.random_bool(0.9))),
            (200, 230.0, |rng| if rng.random_bool(0.05) { -150.0 } else { rng.random_range(200.0..300.0) }),
        ];
        for (count, truth, draw) in cases {
            let covers = |_: &usize| {
                let estimate = Estimate::of(&(0..count).map(|_| draw(rng)).collect::<Vec<_>>());
                (estimate.ci_low..=estimate.ci_high).contains(&truth)
            };
            let rate = (0..4000).filter(covers).count() as f64 / 4000.0;
            assert!((0.93..0.975).contains(&rate), "{count} episodes with mean {truth}: {rate}");
        }
    }
}
