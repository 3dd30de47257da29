//! Random settings: anywhere, or near given ones.

use rand::RngExt;
use rand_distr::StandardNormal;

use crate::{Domain, Family, Point, Rng};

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
