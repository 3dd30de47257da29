//! The race for settings, where only a whole training counts and none can be taken up again.
//!
//! It surveys the space, and then follows a surrogate: first to new settings with a high upper bound, most of which are
//! pruned, and at last to the seeds that are likeliest to change its pick (the knowledge gradient; Frazier et al., 2008).

use rand::SeedableRng;
use rand::seq::IndexedRandom;
use statrs::distribution::{Continuous, ContinuousCDF, Normal};

use crate::evidence::modelled;
use crate::model::Forecast;
use crate::repeats::{best_by_mean, root_of, seeds_of};
use crate::statistics::mean;
use crate::strategy::{Strategy, stream};
use crate::trial::best_few;
use crate::{Budget, Family, Halton, Model, Origin, Point, Proposal, Pruning, Reading, Rng, State, Trial, moves};

/// The survey ends after this many trials, or this share of the budget.
const SURVEY: (usize, f64) = (24, 0.35);
/// The share of the budget after which finalists are raced.
const RACE_FROM: f64 = 0.8;
const CONFIRM_FROM: f64 = 0.87;
const CONFIRMING_SEEDS: usize = 4;
const CANDIDATES: usize = 100;
const LEADERS: usize = 5;
/// One more seed seldom changes the pick by itself, so each is valued as the first of this many.
const SEEDS_AHEAD: f64 = 3.0;
/// Evaluations are noisy, so a final score is the mean of those from this share of the training on.
const FINAL_FROM: f64 = 0.69;

pub struct Tuner {
    family: Family,
    /// The first trial's.
    start: Point,
    seed: u64,
    model: Model,
}

/// The first trial of some settings, with the mean and the deviation that are predicted for them.
type Standing = (usize, (f64, f64));

fn reading(trial: &Trial) -> Reading<'_> {
    let mean_between = |from: f64, to: f64| {
        let scores: Vec<f64> =
            trial.curve.iter().filter(|point| (from..=to).contains(&point.0)).map(|point| point.1).collect();
        (!scores.is_empty()).then(|| mean(&scores))
    };
    let at = Tuner::PRUNING.at;
    let reached = trial.curve.iter().map(|point| point.0).find(|&share| share > 0.99 * at);
    let early = reached.filter(|&share| share < FINAL_FROM).and_then(|share| mean_between(0.55 * at, share));
    Reading::of(trial, early, trial.score.map(|last| mean_between(FINAL_FROM, f64::MAX).unwrap_or(last)))
}

fn readings(trials: &[Trial]) -> Vec<Reading<'_>> {
    trials.iter().map(reading).collect()
}

/// Of the settings that qualify, best first.
fn standings(trials: &[Trial], forecast: &Forecast, qualifies: fn(&Trial) -> bool) -> Vec<Standing> {
    let numbers = modelled(&readings(trials)).into_iter().filter(|&own| qualifies(&trials[own]));
    let roots: std::collections::BTreeSet<usize> = numbers.map(|own| root_of(trials, own)).collect();
    let mut standings: Vec<_> = roots.into_iter().map(|own| (own, forecast.predict(&trials[own].point))).collect();
    standings.sort_by(|a, b| b.1.0.total_cmp(&a.1.0));
    standings
}

fn repeat(trials: &[Trial], trial: usize) -> Proposal {
    let of = root_of(trials, trial);
    Proposal::Start { point: trials[of].point.clone(), origin: Origin::Repeat { of }, cost: 1.0 }
}

/// Whether enough settings have scored exactly the same again, and none has scored otherwise.
fn is_noiseless(trials: &[Trial]) -> bool {
    let repeats = (0..trials.len()).filter(|&number| trials[number].is_repeat());
    let ended = repeats.filter(|&own| matches!(trials[own].state, State::Idle | State::Failed));
    let pairs = ended.map(|own| [own, root_of(trials, own)]).filter(|pair| trials[pair[1]].cost > 0.99);
    let pairs: Vec<_> = pairs.map(|[own, first]| (trials[own].score, trials[first].score)).collect();
    pairs.len() >= 4 && pairs.iter().all(|pair| pair.0 == pair.1)
}

impl Tuner {
    /// Chosen on recorded learning curves; see docs/tune.md.
    pub const PRUNING: Pruning = Pruning { at: 0.5, keep: 0.1 };

    pub fn new(family: Family, start: Point, seed: u64) -> Self {
        Self { family, start, seed, model: Model::default() }
    }

    fn surveyed(&self, number: usize) -> Point {
        let mut halton = Halton::new(self.family.dimensions.len(), self.seed);
        halton.skip(number);
        let mut point = self.start.clone();
        for (dimension, unit) in self.family.dimensions.iter().zip(halton.take(1).concat()) {
            point.values.insert(dimension.name.clone(), dimension.domain.value(unit));
        }
        point
    }

    /// Half of the candidates are anywhere, and half near a leader. One that is new comes first.
    fn promising(&self, trials: &[Trial]) -> Option<Point> {
        let forecast = self.model.forecast(&self.family, &readings(trials))?;
        let rng = &mut Rng::seed_from_u64(stream(self.seed, trials.len()));
        let families = std::slice::from_ref(&self.family);
        let standings = standings(trials, &forecast, |trial| trial.state == State::Idle);
        let changes = (self.family.dimensions.len() as f64 / 2.0).max(1.0);
        let candidate = |number: usize| match standings[..standings.len().min(LEADERS)].choose(rng) {
            Some(&(leader, _)) if number % 2 == 1 => {
                let step = if number % 8 == 1 { 0.04 } else { 0.2 };
                moves::neighbour(families, &trials[leader].point, changes, step, rng)
            }
            _ => moves::uniform(families, &self.start, rng),
        };
        let mut candidates = forecast.by_promise((0..CANDIDATES).map(candidate));
        let is_new = |own: &Point| trials.iter().all(|trial| trial.point != *own);
        Some(candidates.swap_remove(candidates.iter().position(is_new).unwrap_or(0)))
    }

    fn finalist(&self, trials: &[Trial], used: f64) -> Option<usize> {
        let forecast = self.model.forecast_for_race(&self.family, &readings(trials))?;
        let standings = standings(trials, &forecast, |trial| trial.state == State::Idle);
        // The model has one level of noise, but some settings are far noisier, and two lucky seeds would pass for skill.
        if used >= CONFIRM_FROM && seeds_of(trials, standings.first()?.0).len() < CONFIRMING_SEEDS {
            return Some(standings[0].0);
        }
        let normal = Normal::standard();
        let worth = |(place, &(_, (mean, deviation))): (usize, &Standing)| {
            let rival = standings.get(usize::from(place == 0)).map_or(mean, |rival| rival.1.0);
            let shift = (deviation * deviation / deviation.hypot(forecast.noise() / SEEDS_AHEAD.sqrt())).max(1e-9);
            let z = -(mean - rival).abs() / shift;
            Some(shift * (z * normal.cdf(z) + normal.pdf(z)))
        };
        Some(standings[best_few(standings.iter().enumerate().map(worth), 1).pop()?].0)
    }
}

impl Strategy for Tuner {
    fn next(&self, trials: &[Trial], budget: Budget) -> Proposal {
        let has_tried =
            |point: &Point| trials.iter().position(|trial| trial.state != State::Lost && trial.point == *point);
        if !budget.may_start {
            return Proposal::Nothing;
        } else if trials.iter().all(|trial| trial.state == State::Lost) {
            return Proposal::Start { point: self.start.clone(), origin: Origin::Portfolio { index: 0 }, cost: 1.0 };
        }
        let is_racing = budget.used >= RACE_FROM && !is_noiseless(trials);
        if is_racing && let Some(finalist) = self.finalist(trials, budget.used) {
            return repeat(trials, finalist);
        }
        let has_surveyed = trials.len() >= SURVEY.0 || budget.used >= SURVEY.1;
        let promising = has_surveyed.then(|| self.promising(trials));
        let point = promising.flatten().unwrap_or_else(|| self.surveyed(trials.len()));
        has_tried(&point)
            .map_or(Proposal::Start { point, origin: Origin::Sampled, cost: 1.0 }, |trial| repeat(trials, trial))
    }

    fn worth_keeping(&self, _: &[Trial], _: usize) -> Vec<usize> {
        Vec::new()
    }

    fn recommend(&self, trials: &[Trial]) -> Option<usize> {
        if is_noiseless(trials) {
            return Some(root_of(trials, best_few(trials.iter().map(|trial| trial.score), 1).pop()?));
        }
        let likeliest = |forecast: Forecast| {
            let standings = standings(trials, &forecast, |trial| trial.score.is_some());
            let is_raced = |own: &&(usize, _)| {
                seeds_of(trials, own.0).iter().filter(|&&seed| trials[seed].score.is_some()).count() > 1
            };
            Some(standings.iter().take(LEADERS).find(is_raced).or(standings.first())?.0)
        };
        self.model
            .forecast_for_race(&self.family, &readings(trials))
            .and_then(likeliest)
            .or_else(|| best_by_mean(trials))
    }
}
