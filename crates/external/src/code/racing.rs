//! Decides between running a program again and asking for a new one, so that luck is not kept as progress.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::rc::Rc;

use rlsmith_search::statistics::{deviation, mean};
use rlsmith_search::{Budget, Origin, Point, Proposal, State, Strategy, Trial};

use super::detail::first_of;

/// The runs that a program gets before it may lead, and the most that it gets in the final race.
const CONFIRMING_RUNS: usize = 3;
const MOST_RUNS: usize = 20;
/// The share of the search after which there are no new programs, as long as the race is open.
const RACING_FROM: f64 = 0.75;

pub(super) struct Racing {
    /// The problem sets it once it has nothing new to offer.
    pub is_exhausted: Rc<Cell<bool>>,
}

struct Entrant {
    first: usize,
    /// With those under way.
    runs: usize,
    mean: f64,
    error: f64,
}

/// The programs that have a score and no failure, the original first. One deviation, as a share of the score where
/// that fits better, is pooled over all, since each has few runs.
fn entrants(trials: &[Trial]) -> Vec<Entrant> {
    let mut runs: BTreeMap<usize, Vec<&Trial>> = BTreeMap::new();
    for (id, trial) in trials.iter().enumerate().filter(|own| own.1.state != State::Lost) {
        runs.entry(first_of(id, trial.origin)).or_default().push(trial);
    }
    runs.retain(|&first, own| first == 0 || own.iter().all(|trial| trial.state != State::Failed));
    let scores = |own: &[&Trial]| own.iter().filter_map(|trial| trial.score).collect::<Vec<f64>>();
    let repeated: Vec<Vec<f64>> = runs.values().map(|own| scores(own)).filter(|own| own.len() > 1).collect();
    let freedom: f64 = repeated.iter().map(|own| own.len() as f64 - 1.0).sum();
    let pooled = |scale: &dyn Fn(f64) -> f64| {
        let squares = repeated.iter().map(|own| (own.len() as f64 - 1.0) * (deviation(own) / scale(mean(own))).powi(2));
        (squares.sum::<f64>() / freedom.max(1.0)).sqrt()
    };
    let (absolute, relative) = (pooled(&|_| 1.0), pooled(&f64::abs));
    let entrant = |(&first, own): (&usize, &Vec<&Trial>)| {
        let scores = Some(scores(own)).filter(|scores| !scores.is_empty())?;
        // A timer's noise grows with the time, so the larger of the two is taken. `max` passes over what is not a number.
        let spread = absolute.max(if relative < 0.5 { relative * mean(&scores).abs() } else { 0.0 });
        Some(Entrant { first, runs: own.len(), mean: mean(&scores), error: spread / (scores.len() as f64).sqrt() })
    };
    runs.iter().filter_map(entrant).collect()
}

impl Strategy for Racing {
    fn next(&self, trials: &[Trial], budget: Budget) -> Proposal {
        let start = |origin| Proposal::Start { point: Point::default(), origin, cost: 1.0 };
        let entrants = entrants(trials);
        let Some(leader) = entrants.iter().rev().max_by(|a, b| a.mean.total_cmp(&b.mean)) else {
            // Nothing can be compared before the original has a score.
            return if trials.is_empty() { start(Origin::Portfolio { index: 0 }) } else { Proposal::Nothing };
        };
        if !budget.may_start {
            return Proposal::Nothing;
        }
        let is_close =
            |own: &&Entrant| own.first == leader.first || leader.mean - own.mean < 2.0 * own.error.hypot(leader.error);
        let contenders: Vec<&Entrant> = entrants.iter().filter(is_close).collect();
        let is_racing = (budget.used >= RACING_FROM || self.is_exhausted.get()) && contenders.len() > 1;
        let unconfirmed = [&entrants[0], leader].into_iter().find(|own| own.runs < CONFIRMING_RUNS);
        let raced = contenders.into_iter().filter(|own| is_racing && own.runs < MOST_RUNS);
        match unconfirmed.or(raced.min_by(|a, b| a.runs.cmp(&b.runs).then(b.mean.total_cmp(&a.mean)))) {
            Some(entrant) => start(Origin::Repeat { of: entrant.first }),
            None if self.is_exhausted.get() => Proposal::Nothing,
            None => start(Origin::Sampled),
        }
    }

    fn worth_keeping(&self, _: &[Trial], _: usize) -> Vec<usize> {
        Vec::new()
    }

    /// The original stays unless another is ahead of it by a standard error.
    fn recommend(&self, trials: &[Trial]) -> Option<usize> {
        let entrants = entrants(trials);
        let original = entrants.first()?;
        let ahead = entrants.iter().filter(|own| own.mean - original.mean > own.error.hypot(original.error));
        Some(ahead.rev().max_by(|a, b| (a.mean - a.error).total_cmp(&(b.mean - b.error))).unwrap_or(original).first)
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::Xoshiro256PlusPlus;
    use rand::{RngExt, SeedableRng};

    use super::*;

    /// The true speed of the winner among `speeds`, where each run is off by up to a fifth. 0 stands for a failure.
    fn winner(speeds: &[f64], seed: u64) -> f64 {
        let rng = &mut Xoshiro256PlusPlus::seed_from_u64(seed);
        let racing = Racing { is_exhausted: Rc::default() };
        let (mut trials, mut truths, mut waiting) = (Vec::new(), Vec::new(), speeds.iter());
        let budget = |count: usize| Budget { used: count as f64 / 60.0, reach: 1.0, may_start: count < 60 };
        while let Proposal::Start { point, origin, .. } = racing.next(&trials, budget(trials.len())) {
            let repeated = if let Origin::Repeat { of } = origin { Some(truths[of]) } else { None };
            let Some(truth) = repeated.or_else(|| waiting.next().copied()) else {
                racing.is_exhausted.set(true);
                continue;
            };
            let score = (truth > 0.0).then(|| truth * rng.random_range(0.8..1.2));
            let state = if score.is_some() { State::Idle } else { State::Failed };
            trials.push(Trial {
                point,
                origin,
                state,
                cost: 1.0,
                score,
                curve: Vec::new(),
                practice: Vec::new(),
                error: 0.0,
                extendable: false,
                segments: 1,
            });
            truths.push(truth);
        }
        truths[racing.recommend(&trials).unwrap()]
    }

    #[test]
    fn the_truly_best_wins_though_single_runs_mislead() {
        let speeds = [1.0, 1.0, 1.5, 0.0, 1.5, 1.75, 1.0, 1.5, 0.0, 1.5];
        assert!((0..200).filter(|&seed| winner(&speeds, seed) == 1.75).count() >= 190);
    }
}
