//! New settings for a race: near those that the model thinks best, and where it expects most of them.
//!
//! A candidate changes only some of a good trial's settings. With twenty settings and a few dozen trials, changing all at
//! once mostly destroys what made the trial good.

use rand::RngExt;
use rand::seq::IndexedRandom;

use crate::evidence::modelled;
use crate::trial::{best_few, ranked};
use crate::{Family, Lengths, Model, Origin, Point, Reading, Rng, State, Trial, moves};

const CANDIDATES: usize = 40;
/// The trials that count as good.
const GOOD_SHARE: f64 = 0.15;
const MOST_GOOD: usize = 5;
/// A usual move, as a share of a setting's range.
const STEP: f64 = 0.2;
/// How often an algorithm is sampled regardless of its scores, to let one catch up.
const OUTSIDER_SHARE: f64 = 0.1;
/// The trials that are looked at to see whether sampling has begun to repeat itself.
const RECENT: usize = 30;
/// Settings are new if they are none of this many of the latest trials', which bounds the time that a proposal takes.
const REMEMBERED: usize = 300;

/// The trials, compared by what they had reached at `length`. One that was stopped well short of it has only an early score.
pub(crate) fn readings(trials: &[Trial], lengths: Lengths, length: f64) -> Vec<Reading<'_>> {
    let reading = |trial| match lengths {
        Lengths::Fixed(pruning) => {
            let early = pruning.and_then(|pruning| Trial::best_by(trial, pruning.at));
            Reading::of(trial, early, trial.score.filter(|_| trial.cost > 0.99))
        }
        Lengths::Adaptive { .. } => {
            let last = if trial.cost <= 1.5 * length { trial.score } else { trial.best_by(1.5 * length) };
            Reading::of(trial, trial.best_by(0.5 * length), last.filter(|_| trial.cost > 0.55 * length))
        }
    };
    trials.iter().filter(|trial| trial.state != State::Lost).map(reading).collect()
}

/// From 1. Where few configurations can be told apart, short moves land on ones that were tried already.
pub(crate) fn boldness(trials: &[Trial]) -> f64 {
    let is_wasted = |&index: &usize| {
        let earlier = &trials[index.saturating_sub(REMEMBERED)..index];
        trials[index].origin == Origin::Sampled && earlier.iter().any(|other| other.point == trials[index].point)
    };
    1.0 + (trials.len().saturating_sub(RECENT)..trials.len()).filter(is_wasted).count().min(3) as f64
}

fn good_count(trials: usize) -> usize {
    (GOOD_SHARE * trials as f64).ceil() as usize
}

/// Families are drawn as they occur among the good trials.
fn family_to_sample(readings: &[Reading], rng: &mut Rng) -> Option<usize> {
    let order = ranked(readings.iter().map(|own| own.last.or(own.early)));
    let count = good_count(order.len()).min(5 * MOST_GOOD);
    let pool = if rng.random::<f64>() < OUTSIDER_SHARE { &order[..] } else { &order[..count] };
    Some(readings[*pool.choose(rng)?].point.family)
}

/// `None` until some trial has a score.
pub(crate) fn promising(
    model: &Model,
    families: &[Family],
    readings: &[Reading],
    boldness: f64,
    rng: &mut Rng,
) -> Option<Point> {
    let family = family_to_sample(readings, rng)?;
    let own: Vec<Reading> = readings.iter().filter(|own| own.point.family == family).copied().collect();
    let forecast = model.forecast(&families[family], &own);
    let mut parents: Vec<&Reading> = modelled(&own).into_iter().map(|number| &own[number]).collect();
    if parents.is_empty() {
        parents.extend(&own);
    }
    let merit = |parent: &&Reading| {
        let score = parent.last.or(parent.early)?;
        Some(forecast.as_ref().map_or(score, |forecast| forecast.predict(parent.point).0))
    };
    let good = best_few(parents.iter().map(merit), good_count(parents.len()).min(MOST_GOOD));
    let changes = boldness * (families[family].dimensions.len() as f64 / 3.0).max(2.0);
    let near_good = |_| {
        let parent = parents[*good.choose(rng)?].point;
        Some(moves::neighbour(families, parent, changes, boldness * STEP, rng))
    };
    let mut candidates: Vec<Point> = (0..CANDIDATES).filter_map(near_good).collect();
    if let Some(forecast) = &forecast {
        candidates = forecast.by_promise(candidates);
    }
    let is_new = |point: &Point| own.iter().rev().take(REMEMBERED).all(|earlier| earlier.point != point);
    let place = candidates.iter().position(is_new).unwrap_or(0);
    candidates.into_iter().nth(place)
}
