//! The default strategy on simulated learning curves.

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use rlsmith_search::*;

fn race(sampler: Sampler, lengths: Lengths, seed: u64) -> Race {
    let domain = Domain::Range { low: 0.0, high: 1.0, log: false, integer: false };
    let start = |x: f64| Point { family: 0, values: [("x".to_owned(), x.into())].into_iter().collect() };
    let families = vec![Family { dimensions: vec![Dimension { name: "x".into(), domain }] }];
    Race {
        families,
        portfolio: vec![start(0.2), start(0.4)],
        sampler,
        lengths,
        baseline: 0.0,
        seed,
        model: Model::default(),
    }
}

fn x(trial: &Trial) -> f64 {
    trial.point.values["x"].as_f64().unwrap()
}

fn new_trial(point: Point, origin: Origin) -> Trial {
    Trial {
        point,
        origin,
        state: State::Idle,
        cost: 0.0,
        score: None,
        error: 0.0,
        curve: Vec::new(),
        practice: Vec::new(),
        extendable: true,
        segments: 0,
    }
}

/// Spends `total` with one worker. `score(x, trial number, cost)` is the learning curve.
fn simulate(race: &Race, total: f64, score: impl Fn(f64, usize, f64) -> f64) -> Vec<Trial> {
    simulate_with_practice(race, total, score, |_, _| None)
}

/// `practice(x, cost)` is the curve of the training episodes.
fn simulate_with_practice(
    race: &Race,
    total: f64,
    score: impl Fn(f64, usize, f64) -> f64,
    practice: impl Fn(f64, f64) -> Option<f64>,
) -> Vec<Trial> {
    let (mut trials, mut spent) = (Vec::<Trial>::new(), 0.0);
    loop {
        let (index, cost) =
            match race.next(&trials, Budget { used: spent / total, reach: total - spent, may_start: true }) {
                Proposal::Nothing => return trials,
                Proposal::Extend { trial, cost } => (trial, cost),
                Proposal::Start { point, origin, cost } => {
                    trials.push(new_trial(point, origin));
                    (trials.len() - 1, cost)
                }
            };
        spent += cost;
        assert!(spent <= total + 1e-9);
        let trial = &mut trials[index];
        for _ in 0..5 {
            trial.cost += cost / 5.0;
            trial.curve.push((trial.cost, score(x(trial), index, trial.cost)));
            trial.practice.extend(practice(x(trial), trial.cost).map(|score| (trial.cost, score)));
        }
        trial.score = trial.best_by(trial.cost);
        // The engine keeps only a few checkpoints.
        let kept = race.worth_keeping(&trials, 6);
        trials.iter_mut().enumerate().for_each(|(index, trial)| trial.extendable &= kept.contains(&index));
    }
}

const ADAPTIVE: Lengths = Lengths::Adaptive { first: 3.0, shortest: 1.0, longest: 10.0 };

#[test]
fn an_easy_task_gets_many_short_trials_and_a_hard_one_few_long_ones() {
    let easy = simulate(&race(Sampler::Model, ADAPTIVE, 0), 100.0, |x, _, cost| (1.0 + x) * cost.min(0.5));
    let hard = simulate(&race(Sampler::Model, ADAPTIVE, 0), 100.0, |x, _, cost| (1.0 + x) * cost);
    let longest = |trials: &[Trial]| trials.iter().map(|trial| trial.cost).fold(0.0, f64::max);
    assert!(easy.len() > 50 && longest(&easy) < 10.0, "{} trials, the longest {}", easy.len(), longest(&easy));
    assert!(hard.len() < 6 && longest(&hard) > 80.0, "{} trials, the longest {}", hard.len(), longest(&hard));
    assert!(easy.iter().any(|trial| x(trial) > 0.9));
}

#[test]
fn with_nothing_to_sample_a_second_worker_runs_another_seed() {
    let mut race = race(Sampler::None, Lengths::Fixed(Some(Pruning { at: 0.3, keep: 0.5 })), 0);
    race.portfolio.truncate(1);
    let mut trials = simulate(&race, 1.0, |_, _, _| 0.0);
    (trials[0].state, trials[0].score) = (State::Running, None);
    let second = race.next(&trials, Budget { used: 0.1, reach: 9.0, may_start: true });
    assert_eq!(second, Proposal::Start { point: trials[0].point.clone(), origin: Origin::Repeat { of: 0 }, cost: 1.0 });
}

#[test]
fn trials_lengthen_while_nothing_is_learned() {
    let trials = simulate(&race(Sampler::Model, ADAPTIVE, 0), 300.0, |_, _, cost| f64::from(cost > 5.0));
    assert!(trials.iter().any(|trial| trial.score == Some(1.0)));
}

#[test]
fn racing_sees_through_lucky_seeds() {
    // Above 0.5 the mean is worse, and the luck is far wider.
    let quality = |x: f64| if x < 0.5 { 1.0 } else { 0.6 };
    let picked = |sampler, seed: u64| {
        let luck = |trial: usize| Xoshiro256PlusPlus::seed_from_u64(seed * 1000 + trial as u64).random_range(-1.0..1.0);
        let score = |x, trial, _| quality(x) + luck(trial) * if x < 0.5 { 0.05 } else { 0.6 };
        let race = race(sampler, Lengths::Fixed(None), seed);
        let trials = simulate(&race, 48.0, score);
        quality(x(&trials[race.recommend(&trials).unwrap()]))
    };
    let mean = |sampler| (0..30).map(|seed| picked(sampler, seed)).sum::<f64>() / 30.0;
    assert!(
        mean(Sampler::Model) > mean(Sampler::Random) + 0.1,
        "{} against {}",
        mean(Sampler::Model),
        mean(Sampler::Random)
    );
}

#[test]
fn pruning_stops_laggards_but_never_ties() {
    let race = race(Sampler::Random, Lengths::Fixed(Some(Pruning { at: 0.3, keep: 0.5 })), 0);
    let pruned = |trials: Vec<Trial>| trials.iter().filter(|trial| trial.cost < 0.9).count();
    assert!(pruned(simulate(&race, 20.0, |x, _, cost| x * cost)) > 8);
    assert_eq!(pruned(simulate(&race, 20.0, |_, _, _| 0.0)), 0);
}

#[test]
fn without_a_sampler_only_the_portfolio_is_run() {
    let trials = simulate(&race(Sampler::None, ADAPTIVE, 0), 50.0, |x, _, _| x);
    assert!(trials.len() > 4 && trials.iter().all(|trial| [0.2, 0.4].contains(&x(trial))));
}

fn of_eight_starts(seed: u64) -> Race {
    let mut race = race(Sampler::Model, Lengths::Adaptive { first: 5.0, shortest: 2.0, longest: 16.0 }, seed);
    let start = |index: u32| Point {
        family: 0,
        values: [("x".to_owned(), (f64::from(index) / 8.0).into())].into_iter().collect(),
    };
    race.portfolio = (0..8).map(start).collect();
    race
}

#[test]
fn a_long_climb_gets_most_of_the_budget_despite_lucky_validations() {
    // The third start is the best, and a validation is off by up to three times what a first trial has learned.
    let truth = |x: f64, cost: f64| if x == 0.25 { 1.5 } else { 1.0 } * cost.sqrt();
    let longest = |seed: u64, sees_practice: bool| {
        let luck = |trial: usize, cost: f64| {
            let mut rng = Xoshiro256PlusPlus::seed_from_u64((seed * 100 + trial as u64) ^ cost.to_bits());
            rng.random_range(-7.0..7.0)
        };
        let score = |x, trial, cost| truth(x, cost) + luck(trial, cost);
        let practice = |x, cost| sees_practice.then(|| truth(x, cost));
        let trials = simulate_with_practice(&of_eight_starts(seed), 100.0, score, practice);
        trials.iter().map(|trial| truth(x(trial), trial.cost)).fold(0.0, f64::max)
    };
    let [with, without] = [true, false].map(|sees| (0..40).map(|seed| longest(seed, sees)).sum::<f64>() / 40.0);
    // Half of the budget would take an ordinary start to 7.1.
    assert!(with > 7.1 && with > without + 1.0, "{with} against {without}");
}

#[test]
fn the_first_choice_keeps_its_checkpoint_for_a_second_look() {
    // It learns nothing in its first stretch, and then the most. Short stretches leave room for seven others meanwhile.
    let curve = |x: f64, cost: f64| if x == 0.0 { 4.0 * (cost - 2.0).max(0.0).sqrt() } else { cost.sqrt() };
    let race = Race { lengths: Lengths::Adaptive { first: 2.0, shortest: 1.0, longest: 16.0 }, ..of_eight_starts(0) };
    let trials = simulate_with_practice(&race, 100.0, |x, _, cost| curve(x, cost), |x, cost| Some(curve(x, cost)));
    assert!(trials.len() >= 8 && trials[0].cost > 50.0, "{}", trials[0].cost);
}

#[test]
fn once_the_climb_ends_the_rest_of_the_portfolio_and_sampling_go_on() {
    let curve = |x: f64, cost: f64| (1.0 + x) * cost.min(1.0);
    let trials =
        simulate_with_practice(&of_eight_starts(0), 100.0, |x, _, cost| curve(x, cost), |x, cost| Some(curve(x, cost)));
    assert!(trials.iter().any(|trial| trial.origin == Origin::Portfolio { index: 7 }));
    assert!(trials.iter().filter(|trial| trial.origin == Origin::Sampled).count() > 5);
}

#[test]
fn sampling_finds_the_two_settings_that_matter_among_eight_through_noise() {
    let miss = |trial: &Trial| (x(trial) - 0.8).hypot(trial.point.values["y"].as_f64().unwrap() - 0.2);
    let late_misses = |seed: u64| {
        let mut race = race(Sampler::Model, Lengths::Fixed(None), seed);
        let usual = race.families[0].dimensions[0].clone();
        let more = ["y", "a", "b", "c", "d", "e", "f"].map(|name| Dimension { name: name.into(), ..usual.clone() });
        race.portfolio.iter_mut().for_each(|start| start.values.extend(more.clone().map(|own| (own.name, 0.7.into()))));
        race.families[0].dimensions.extend(more);
        let rng = &mut Xoshiro256PlusPlus::seed_from_u64(seed);
        let mut trials = Vec::new();
        for _ in 0..40 {
            let budget = Budget { used: 0.1, reach: 1.0, may_start: true };
            let Proposal::Start { point, origin, cost } = race.next(&trials, budget) else { panic!("it has budget") };
            let mut trial = Trial { cost, ..new_trial(point, origin) };
            trial.score = Some(1.0 - miss(&trial) + rng.random_range(-0.1..0.1));
            trials.push(trial);
        }
        trials[30..].iter().map(miss).sum::<f64>() / 10.0
    };
    // The starts miss by 0.64 and more, and uniform draws by 0.54 on average.
    let mean = (0..8).map(late_misses).sum::<f64>() / 8.0;
    assert!(mean < 0.2, "{mean}");
}

#[test]
fn a_leader_whose_score_is_mostly_noise_is_trained_on() {
    let race = of_eight_starts(0);
    let next = |error: f64| {
        let trial = |index: usize| {
            let score = if index == 3 { 1.0 } else { 0.1 };
            let own = new_trial(race.portfolio[index].clone(), Origin::Portfolio { index });
            Trial { cost: 5.0, score: Some(score), error, curve: vec![(1.0, score), (5.0, score)], ..own }
        };
        race.next(&(0..8).map(trial).collect::<Vec<_>>(), Budget { used: 0.4, reach: 60.0, may_start: true })
    };
    assert_eq!(next(0.25), Proposal::Extend { trial: 3, cost: 5.0 });
    assert!(matches!(next(0.02), Proposal::Start { origin: Origin::Sampled, .. }));
}
