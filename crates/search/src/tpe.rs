//! A tree-structured Parzen estimator (Bergstra et al., 2011): propose where good trials are dense and the others
//! are not.
//!
//! Departure: a candidate changes only some of a good trial's settings. With twenty settings and a few dozen trials,
//! changing all at once mostly destroys what made the trial good.

use rand::RngExt;
use rand::seq::IndexedRandom;
use rand_distr::StandardNormal;

use crate::{Domain, Family, Point, Rng};

const CANDIDATES: usize = 24;
const GOOD_SHARE: f64 = 0.15;
const MOST_GOOD: usize = 25;
/// Only the latest of the other trials are modelled, which bounds the time that a proposal takes.
const MOST_BAD: usize = 200;
/// A candidate is new if it is none of this many of the latest trials.
const MOST_COMPARED: usize = 1000;
/// The kernels' deviation, as a share of a dimension's range.
const BANDWIDTH: f64 = 0.2;
/// How much of a categorical kernel lies on the choices not observed.
const LEAK: f64 = 0.3;

/// A trial's point and score. Running and failed trials have none and count as bad, which spreads parallel work.
pub(crate) type Observation<'a> = (&'a Point, Option<f64>);

pub(crate) fn uniform(families: &[Family], base: &Point, rng: &mut Rng) -> Point {
    let mut point = base.clone();
    for dimension in &families[base.family].dimensions {
        point.values.insert(dimension.name.clone(), dimension.domain.value(rng.random()));
    }
    point
}

/// `parent` with about `changes` of its settings moved by about `step` of their range.
pub(crate) fn neighbour(families: &[Family], parent: &Point, changes: f64, step: f64, rng: &mut Rng) -> Point {
    let family = &families[parent.family];
    let units = family.units(parent);
    let mut point = parent.clone();
    // Discrete settings can land where they were; a few more tries make a repeat unlikely.
    for _ in 0..20 {
        for (dimension, &unit) in family.dimensions.iter().zip(&units) {
            if rng.random::<f64>() * (units.len() as f64) < changes {
                let moved = match &dimension.domain {
                    Domain::Unordered(_) => rng.random(),
                    _ => reflect(unit + step * rng.sample::<f64, _>(StandardNormal)),
                };
                point.values.insert(dimension.name.clone(), dimension.domain.value(moved));
            }
        }
        if point != *parent {
            break;
        }
    }
    point
}

fn reflect(unit: f64) -> f64 {
    1.0 - (1.0 - unit.rem_euclid(2.0)).abs()
}

/// `None` until some trial has a score. `boldness`, from 1, widens the moves.
pub(crate) fn propose(
    families: &[Family],
    observations: &[Observation],
    boldness: f64,
    rng: &mut Rng,
) -> Option<Point> {
    let order = crate::trial::ranked(observations.iter().map(|observation| observation.1));
    let good_count = |scored: usize| ((GOOD_SHARE * scored as f64).ceil() as usize).min(MOST_GOOD);
    // Families are drawn as they occur among the good trials, and now and then regardless, to let one catch up.
    let pool = if rng.random::<f64>() < 0.1 { &order[..] } else { &order[..good_count(order.len())] };
    let family = observations[*pool.choose(rng)?].0.family;

    let mut good: Vec<usize> = order.into_iter().filter(|&index| observations[index].0.family == family).collect();
    good.truncate(good_count(good.len()));
    let bad =
        (0..observations.len()).rev().filter(|index| observations[*index].0.family == family && !good.contains(index));
    let units = |index: usize| families[family].units(observations[index].0);
    let bad: Vec<_> = bad.take(MOST_BAD).map(units).collect();
    let good_units: Vec<_> = good.iter().copied().map(units).collect();

    let changes = (families[family].dimensions.len() as f64 / 3.0).max(2.0);
    let candidates = (0..CANDIDATES).map(|_| {
        let parent = observations[good[rng.random_range(0..good.len())]].0;
        let point = neighbour(families, parent, boldness * changes, boldness * BANDWIDTH, rng);
        let place = families[family].units(&point);
        let merit =
            density(&families[family], &good_units, &place).ln() - density(&families[family], &bad, &place).ln();
        (point, merit)
    });
    let is_new =
        |point: &Point| observations.iter().rev().take(MOST_COMPARED).all(|observation| observation.0 != point);
    let mut candidates: Vec<_> = candidates.collect();
    candidates.sort_by(|a, b| b.1.total_cmp(&a.1));
    let best_new = candidates.iter().position(|candidate| is_new(&candidate.0)).unwrap_or(0);
    Some(candidates.swap_remove(best_new).0)
}

/// A mixture of one product kernel for each centre and a uniform prior, relative to the uniform density.
fn density(family: &Family, centres: &[Vec<f64>], place: &[f64]) -> f64 {
    let kernel = |centre: &Vec<f64>| -> f64 {
        let factors = family.dimensions.iter().zip(centre).zip(place).map(|((dimension, centre), at)| match &dimension
            .domain
        {
            Domain::Unordered(choices) => LEAK + if centre == at { (1.0 - LEAK) * choices.len() as f64 } else { 0.0 },
            _ => (-0.5 * ((at - centre) / BANDWIDTH).powi(2)).exp() / (BANDWIDTH * std::f64::consts::TAU.sqrt()),
        });
        factors.product()
    };
    (1.0 + centres.iter().map(kernel).sum::<f64>()) / (1 + centres.len()) as f64
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;

    use super::*;
    use crate::Dimension;

    #[test]
    fn it_gets_much_nearer_an_optimum_than_random_search() {
        let domain = Domain::Range { low: 0.0, high: 1.0, log: false, integer: false };
        let dimensions = (0..6).map(|index| Dimension { name: index.to_string(), domain: domain.clone() }).collect();
        let families = [Family { dimensions }];
        let miss = |point: &Point| families[0].units(point).iter().map(|unit| (unit - 0.8).powi(2)).sum::<f64>();
        let closest = |seed, modelled: bool| {
            let (rng, base) = (&mut Rng::seed_from_u64(seed), Point { family: 0, values: Default::default() });
            let mut points: Vec<Point> = Vec::new();
            for trial in 0..60 {
                let seen: Vec<_> = points.iter().map(|point| (point, Some(-miss(point)))).collect();
                let next = if modelled && trial >= 10 {
                    propose(&families, &seen, 1.0, rng).unwrap()
                } else {
                    uniform(&families, &base, rng)
                };
                points.push(next);
            }
            points.iter().map(miss).fold(f64::MAX, f64::min)
        };
        let total = |modelled| (0..10).map(|seed| closest(seed, modelled)).sum::<f64>();
        assert!(total(true) < 0.4 * total(false), "{} against {}", total(true), total(false));
    }
}
