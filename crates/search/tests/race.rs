//! The default strategy on simulated learning curves.

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use rlsmith_search::*;

fn race(sampler: Sampler, lengths: Lengths, seed: u64) -> Race {
    let domain = Domain::Range { low: 0.0, high: 1.0, log: false, integer: false };
    let start = |x: f64| Point { family: 0, values: [("x".to_owned(), x.into())].into_iter().collect() };
    let families = vec![Family { dimensions: vec![Dimension { name: "x".into(), domain }] }];
    Race { families, portfolio: vec![start(0.2), start(0.4)], sampler, lengths, baseline: 0.0, seed }
}

fn x(trial: &Trial) -> f64 {
    trial.point.values["x"].as_f64().unwrap()
}

/// Spends `total` with one worker. `score(x, trial number, cost)` is the learning curve.
fn simulate(race: &Race, total: f64, score: impl Fn(f64, usize, f64) -> f64) -> Vec<Trial> {
    let (mut trials, mut spent) = (Vec::<Trial>::new(), 0.0);
    loop {
        let (index, cost) =
            match race.next(&trials, Budget { used: spent / total, reach: total - spent, may_start: true }) {
                Proposal::Nothing => return trials,
                Proposal::Extend { trial, cost } => (trial, cost),
                Proposal::Start { point, origin, cost } => {
                    trials.push(Trial {
                        point,
                        origin,
                        state: State::Idle,
                        cost: 0.0,
                        score: None,
                        curve: vec![],
                        extendable: true,
                        segments: 0,
                    });
                    (trials.len() - 1, cost)
                }
            };
        spent += cost;
        assert!(spent <= total + 1e-9);
        let trial = &mut trials[index];
        for _ in 0..5 {
            trial.cost += cost / 5.0;
            trial.curve.push((trial.cost, score(x(trial), index, trial.cost)));
        }
        trial.score = trial.best_by(trial.cost);
    }
}

const ADAPTIVE: Lengths = Lengths::Adaptive { first: 3.0, shortest: 1.0, longest: 10.0 };

#[test]
fn an_easy_task_gets_many_short_trials_and_a_hard_one_few_long_ones() {
    let easy = simulate(&race(Sampler::Tpe, ADAPTIVE, 0), 100.0, |x, _, cost| (1.0 + x) * cost.min(0.5));
    let hard = simulate(&race(Sampler::Tpe, ADAPTIVE, 0), 100.0, |x, _, cost| (1.0 + x) * cost);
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
    let trials = simulate(&race(Sampler::Tpe, ADAPTIVE, 0), 300.0, |_, _, cost| f64::from(cost > 5.0));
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
        mean(Sampler::Tpe) > mean(Sampler::Random) + 0.1,
        "{} against {}",
        mean(Sampler::Tpe),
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
