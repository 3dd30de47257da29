//! What the trials so far say of any settings. Every kind of task samples by this one model.

use std::cell::RefCell;
use std::collections::BTreeMap;

use crate::evidence::{Reading, observations};
use crate::surrogate::{Hyperparameters, Observation, Stage, Surrogate};
use crate::{Domain, Family, Point, State};

/// Hyperparameters are fitted anew after this many trials.
const REFIT: usize = 10;
/// In deviations.
const OPTIMISM: f64 = 1.5;
const MOST_RUNNING: usize = 32;

/// It holds each family's latest hyperparameters, with what they were fitted to. That only saves time.
#[derive(Clone, Debug, Default)]
pub struct Model(RefCell<BTreeMap<usize, (Vec<Observation>, Hyperparameters)>>);

pub struct Forecast<'a> {
    family: &'a Family,
    surrogate: Surrogate,
}

impl Model {
    /// For finding good settings. The readings are all of `family`. `None` while their scores are equal.
    pub fn forecast<'a>(&self, family: &'a Family, readings: &[Reading]) -> Option<Forecast<'a>> {
        self.fit(family, readings, false)
    }

    /// For telling good settings apart by their mean over seeds.
    pub(crate) fn forecast_for_race<'a>(&self, family: &'a Family, readings: &[Reading]) -> Option<Forecast<'a>> {
        self.fit(family, readings, true)
    }

    /// A trial that is running is taken to score as expected, so that workers spread.
    fn fit<'a>(&self, family: &'a Family, readings: &[Reading], is_racing: bool) -> Option<Forecast<'a>> {
        let mut seen = Some(observations(readings, family, is_racing)).filter(|seen| !seen.is_empty())?;
        let is_unordered: Vec<bool> =
            family.dimensions.iter().map(|own| matches!(own.domain, Domain::Unordered(_))).collect();
        let earlier = observations(&readings[..readings.len() / REFIT * REFIT], family, is_racing);
        let (mut fitted, key) = (self.0.borrow_mut(), readings[0].point.family);
        if fitted.get(&key).is_none_or(|known| known.0 != earlier) {
            let hyperparameters = Hyperparameters::fit(&earlier, &is_unordered);
            fitted.insert(key, (earlier, hyperparameters));
        }
        let surrogate_of = |seen: Vec<Observation>| Surrogate::new(seen, &fitted[&key].1, &is_unordered);
        let running = (0..readings.len()).rev().filter(|&own| readings[own].state == State::Running);
        let running: Vec<usize> = running.take(MOST_RUNNING).collect();
        if !running.is_empty() {
            let so_far = surrogate_of(seen.clone());
            seen.extend(running.into_iter().map(|trial| {
                let place = family.units(readings[trial].point);
                Observation { value: so_far.predict(&place).0, place, trial, stage: Stage::Final }
            }));
        }
        Some(Forecast { family, surrogate: surrogate_of(seen) })
    }
}

impl Forecast<'_> {
    /// The mean and the deviation of the standardised score that these settings would have over many seeds.
    pub(crate) fn predict(&self, point: &Point) -> (f64, f64) {
        self.surrogate.predict(&self.family.units(point))
    }

    /// The deviation of one seed's score about that.
    pub(crate) fn noise(&self) -> f64 {
        self.surrogate.noise()
    }

    /// The highest upper bound first.
    pub fn by_promise(&self, candidates: impl IntoIterator<Item = Point>) -> Vec<Point> {
        let with_bound = |point: Point| {
            let (mean, deviation) = self.predict(&point);
            (mean + OPTIMISM * deviation, point)
        };
        let mut candidates: Vec<_> = candidates.into_iter().map(with_bound).collect();
        candidates.sort_by(|a, b| b.0.total_cmp(&a.0));
        candidates.into_iter().map(|candidate| candidate.1).collect()
    }
}
