//! Looks for the lowest score in the unit cube, by the cross-entropy method (Rubinstein, 1999) from many starts.

use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;
use rlsmith_nn::Rng;
use rlsmith_search::Halton;

const ELITE: usize = 4;
const FIRST_SPREAD: f64 = 0.25;
const LAST_SPREAD: f64 = 0.01;
/// A descent ends after this many generations without a lower score.
const PATIENCE: usize = 3;
const MOST_GENERATIONS: usize = 25;

#[derive(Clone)]
pub(super) struct Case {
    pub point: Vec<f64>,
    pub score: f64,
}

pub(super) struct Search {
    dimensions: usize,
    halton: Halton,
    rng: Rng,
    descents: usize,
}

impl Search {
    pub fn new(dimensions: usize, seed: u64) -> Self {
        Self { dimensions, halton: Halton::new(dimensions, seed), rng: Rng::seed_from_u64(!seed), descents: 0 }
    }

    /// Samples the cube, more densely each time, and descends from the lowest point. `play` leaves out what it
    /// could not score, and everything once time is up.
    pub fn descend<E>(
        &mut self,
        mut play: impl FnMut(Vec<Vec<f64>>) -> Result<Vec<Case>, E>,
    ) -> Result<Option<Case>, E> {
        let population = 8 + self.dimensions;
        let mut points = self.halton.take((2 * population) << (self.descents / 2).min(4));
        // A plant often fails where all is at its worst together, in a corner too small to be drawn by chance.
        let corners: Vec<Vec<f64>> = match 1usize.checked_shl(self.dimensions as u32) {
            Some(count) if count <= 2 * population => {
                (0..count).map(|bits| (0..self.dimensions).map(|axis| (bits >> axis & 1) as f64).collect()).collect()
            }
            _ => points.iter().step_by(2).map(|point| point.iter().map(|share| share.round()).collect()).collect(),
        };
        points.extend(corners.into_iter().filter(|_| self.descents.is_multiple_of(2)));
        let mut cases = play(points)?;
        self.descents += 1;
        let Some(mut lowest) = cases.iter().min_by(|a, b| a.score.total_cmp(&b.score)).cloned() else {
            return Ok(None);
        };
        // A level landscape shows no way down.
        if cases.iter().all(|case| case.score == lowest.score) {
            return Ok(Some(lowest));
        }
        let mut centre = lowest.point.clone();
        let mut spread = vec![FIRST_SPREAD; self.dimensions];
        let mut stalled = 0;
        for _ in 0..MOST_GENERATIONS {
            let mut draw = |(centre, spread): (&f64, &f64)| {
                (centre + spread * self.rng.sample::<f64, _>(StandardNormal)).clamp(0.0, 1.0)
            };
            cases = play((0..population).map(|_| centre.iter().zip(&spread).map(&mut draw).collect()).collect())?;
            stalled = if cases.iter().any(|case| case.score < lowest.score) { 0 } else { stalled + 1 };
            cases.insert(0, lowest);
            cases.sort_by(|a, b| a.score.total_cmp(&b.score));
            lowest = cases[0].clone();
            if stalled == PATIENCE || cases.len() < ELITE || spread.iter().all(|&spread| spread < LAST_SPREAD) {
                break;
            }
            for (axis, (centre, spread)) in centre.iter_mut().zip(&mut spread).enumerate() {
                let elite = || cases.iter().zip([0.4, 0.3, 0.2, 0.1]).map(|(case, weight)| (case.point[axis], weight));
                // Measured from the old centre, the spread stays wide while there is far to go.
                let variance: f64 = elite().map(|(value, weight)| weight * (value - *centre).powi(2)).sum();
                *spread = (0.4 * *spread * *spread + 0.6 * variance).sqrt();
                *centre = elite().map(|(value, weight)| weight * value).sum();
            }
        }
        Ok(Some(lowest))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_in_a_corner_is_found_though_the_slope_leads_elsewhere() {
        let case = |point: Vec<f64>| {
            let total: f64 = point.iter().sum();
            Case { score: if total > 3.9 { -1.0 } else { total }, point }
        };
        let lowest = Search::new(4, 0).descend(|points| Ok::<_, ()>(points.into_iter().map(case).collect()));
        assert_eq!(lowest.unwrap().unwrap().score, -1.0);
    }

    #[test]
    fn a_thousandth_of_the_cube_is_found_in_a_fifth_of_the_tries_that_uniform_draws_need() {
        let tries = |seed: u64| {
            let centre = Halton::new(4, seed + 100).take(1)[0].iter().map(|own| 0.1 + 0.8 * own).collect::<Vec<_>>();
            let mut search = Search::new(4, seed);
            let mut tries = 0;
            let mut play = |points: Vec<Vec<f64>>| {
                let case = |point: Vec<f64>| {
                    tries += 1;
                    let offsets = || point.iter().zip(&centre).map(|(own, centre)| own - centre);
                    let score = offsets().map(|offset| offset * offset).sum::<f64>().tanh();
                    if offsets().all(|offset| offset.abs() < 0.0889) { Err(tries) } else { Ok(Case { point, score }) }
                };
                points.into_iter().map(case).collect::<Result<Vec<_>, usize>>()
            };
            std::iter::repeat_with(|| search.descend(&mut play)).find_map(Result::err).unwrap()
        };
        let all: Vec<usize> = (0..100).map(tries).collect();
        assert!(all.iter().filter(|&&tries| tries <= 200).count() >= 97, "{all:?}");
    }
}
