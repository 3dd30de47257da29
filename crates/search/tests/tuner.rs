//! The strategy for settings, on simulated trainers.

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use rlsmith_search::*;

fn tuner(domains: Vec<Domain>, seed: u64) -> (Tuner, Family) {
    let dimensions: Vec<_> =
        (0..).zip(domains).map(|(at, domain)| Dimension { name: format!("{at}"), domain }).collect();
    let values = dimensions.iter().map(|own| (own.name.clone(), own.domain.value(0.5))).collect();
    let family = Family { dimensions };
    (Tuner::new(family.clone(), Point { family: 0, values }, seed), family)
}

fn ranges(count: usize) -> Vec<Domain> {
    vec![Domain::Range { low: 0.0, high: 1.0, log: false, integer: false }; count]
}

/// The trials, and the place of the pick. `score` also gets a seed's luck, from -1 to 1, and gives `None` to fail.
fn study(
    domains: Vec<Domain>,
    count: usize,
    seed: u64,
    score: impl Fn(&[f64], f64) -> Option<f64>,
) -> (Vec<Trial>, Vec<f64>) {
    let (tuner, family) = tuner(domains, seed);
    let rng = &mut Xoshiro256PlusPlus::seed_from_u64(seed);
    let mut trials = Vec::new();
    for number in 0..count {
        let budget = Budget { used: number as f64 / count as f64, reach: 1.0, may_start: true };
        let Proposal::Start { point, origin, cost } = tuner.next(&trials, budget) else { panic!("it has budget left") };
        let score = score(&family.units(&point), rng.random_range(-1.0..1.0));
        let state = if score.is_some() { State::Idle } else { State::Failed };
        trials.push(Trial {
            point,
            origin,
            state,
            cost,
            score,
            curve: vec![],
            practice: Vec::new(),
            error: 0.0,
            extendable: false,
            segments: 1,
        });
    }
    let pick = family.units(&trials[tuner.recommend(&trials).unwrap()].point);
    (trials, pick)
}

#[test]
fn it_finds_the_two_settings_that_matter_among_eight_through_noise() {
    let miss = |place: &[f64]| (place[1] - 0.8).hypot(place[5] - 0.2);
    let misses = (0..10).map(|seed| miss(&study(ranges(8), 48, seed, |place, luck| Some(0.1 * luck - miss(place))).1));
    assert!(misses.sum::<f64>() / 10.0 < 0.1);
}

#[test]
fn it_sees_through_lucky_seeds() {
    // Above 0.5 the mean is worse, and the luck is far wider.
    let lucky = |place: &[f64], luck: f64| Some(if place[0] < 0.5 { 1.0 + 0.05 * luck } else { 0.6 + 0.6 * luck });
    assert!((0..20).filter(|&seed| study(ranges(1), 48, seed, lucky).1[0] < 0.5).count() >= 18);
}

#[test]
fn it_keeps_away_from_settings_that_fail() {
    for seed in 0..5 {
        let (trials, pick) =
            study(ranges(2), 48, seed, |place, luck| (place[0] < 0.5).then_some(place[1] + 0.1 * luck));
        assert!(pick[0] < 0.5 && trials[16..].iter().filter(|trial| trial.state == State::Failed).count() < 8);
    }
}

#[test]
fn without_noise_it_soon_stops_racing_and_picks_the_best_that_it_saw() {
    let (trials, pick) = study(ranges(2), 60, 0, |place, _| Some(1e9 - (place[0] - 0.3).abs()));
    assert_eq!(trials.iter().filter(|trial| matches!(trial.origin, Origin::Repeat { .. })).count(), 4);
    assert!((pick[0] - 0.3).abs() < 0.01);
}

#[test]
fn a_small_space_is_repeated_and_equal_scores_are_no_trouble() {
    let choices = || vec![Domain::Unordered(["a", "b", "c"].map(Into::into).into())];
    let (trials, pick) = study(choices(), 30, 0, |place, luck| Some(place[0] + 0.1 * luck));
    assert!(pick[0] > 0.7 && trials.iter().filter(|trial| trial.origin == Origin::Sampled).count() == 2);
    assert_eq!(
        study(ranges(3), 30, 0, |_, _| Some(0.0)).0.iter().filter(|own| own.origin == Origin::Sampled).count(),
        29
    );
    assert!(study(vec![], 5, 0, |_, luck| Some(luck)).1.is_empty());
}
