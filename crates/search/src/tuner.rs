//! The race for settings, where only a whole training counts and none can be taken up again.
//!
//! It surveys the space, and then follows a surrogate: first to new settings with a high upper bound, most of which are
//! pruned, and at last to the seeds that are likeliest to change its pick (the knowledge gradient; Frazier et al., 2008).

use std::cell::RefCell;

use rand::SeedableRng;
use rand::seq::IndexedRandom;
use statrs::distribution::{Continuous, ContinuousCDF, Normal};

use crate::evidence::{modelled, observations};
use crate::repeats::{best_by_mean, root_of, seeds_of};
use crate::strategy::{Strategy, stream};
use crate::surrogate::{Hyperparameters, Observation, Stage, Surrogate};
use crate::trial::best_few;
use crate::{Budget, Domain, Family, Halton, Origin, Point, Proposal, Pruning, Rng, State, Trial, tpe};

/// The survey ends after this many trials, or this share of the budget.
const SURVEY: (usize, f64) = (16, 0.35);
/// The share of the budget after which finalists are raced.
const RACE_FROM: f64 = 0.7;
const CONFIRM_FROM: f64 = 0.8;
const CONFIRMING_SEEDS: usize = 4;
const CANDIDATES: usize = 60;
const LEADERS: usize = 5;
/// In deviations.
const OPTIMISM: f64 = 1.5;
/// One more seed seldom changes the pick by itself, so each is valued as the first of this many.
const SEEDS_AHEAD: f64 = 3.0;
/// Hyperparameters are fitted anew after this many trials.
const REFIT: usize = 10;

pub struct Tuner {
    family: Family,
    /// The first trial's.
    start: Point,
    is_unordered: Vec<bool>,
    seed: u64,
    /// The latest hyperparameters, with what they were fitted to. This only saves time.
    fitted: RefCell<Option<(Vec<Observation>, Hyperparameters)>>,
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
    pub const PRUNING: Pruning = Pruning { keep: 0.15, ..Pruning::USUAL };

    pub fn new(family: Family, start: Point, seed: u64) -> Self {
        let is_unordered = family.dimensions.iter().map(|own| matches!(own.domain, Domain::Unordered(_))).collect();
        Self { family, start, is_unordered, seed, fitted: RefCell::default() }
    }

    /// `None` while all scores are equal. A trial that is running is taken to score as expected, so that workers spread.
    fn consult<T>(
        &self,
        trials: &[Trial],
        is_racing: bool,
        question: impl FnOnce(&Surrogate) -> Option<T>,
    ) -> Option<T> {
        let mut seen = Some(observations(trials, &self.family, is_racing)).filter(|seen| !seen.is_empty())?;
        let earlier = observations(&trials[..trials.len() / REFIT * REFIT], &self.family, is_racing);
        let mut fitted = self.fitted.borrow_mut();
        fitted.take_if(|fitted| fitted.0 != earlier);
        let (_, hyperparameters) = fitted.get_or_insert_with(|| {
            let own = Hyperparameters::fit(&earlier, &self.is_unordered);
            (earlier, own)
        });
        let running: Vec<_> =
            (0..trials.len()).rev().filter(|&own| trials[own].state == State::Running).take(32).collect();
        if !running.is_empty() {
            let model = Surrogate::new(&seen, hyperparameters, &self.is_unordered);
            let expected = |trial: usize| {
                let place = self.family.units(&trials[trial].point);
                Observation { value: model.predict(&place).0, place, trial, stage: Stage::Final }
            };
            let expected: Vec<_> = running.into_iter().map(expected).collect();
            seen.extend(expected);
        }
        question(&Surrogate::new(&seen, hyperparameters, &self.is_unordered))
    }

    /// The first trial of each of the settings that qualify, with the prediction for them, best first.
    fn standings(
        &self,
        trials: &[Trial],
        model: &Surrogate,
        qualifies: fn(&Trial) -> bool,
    ) -> Vec<(usize, (f64, f64))> {
        let numbers = modelled(trials).into_iter().filter(|&own| qualifies(&trials[own]));
        let roots: std::collections::BTreeSet<usize> = numbers.map(|own| root_of(trials, own)).collect();
        let mut standings: Vec<_> =
            roots.into_iter().map(|own| (own, model.predict(&self.family.units(&trials[own].point)))).collect();
        standings.sort_by(|a, b| b.1.0.total_cmp(&a.1.0));
        standings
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
    fn promising(&self, trials: &[Trial], model: &Surrogate) -> Option<Point> {
        let rng = &mut Rng::seed_from_u64(stream(self.seed, trials.len()));
        let families = std::slice::from_ref(&self.family);
        let standings = self.standings(trials, model, |trial| trial.state == State::Idle);
        let changes = (self.family.dimensions.len() as f64 / 2.0).max(1.0);
        let candidate = |number: usize| {
            let point = match standings[..standings.len().min(LEADERS)].choose(rng) {
                Some(&(leader, _)) if number % 2 == 1 => tpe::neighbour(
                    families,
                    &trials[leader].point,
                    changes,
                    if number % 8 == 1 { 0.04 } else { 0.2 },
                    rng,
                ),
                _ => tpe::uniform(families, &self.start, rng),
            };
            let (mean, deviation) = model.predict(&self.family.units(&point));
            (mean + OPTIMISM * deviation, point)
        };
        let mut candidates: Vec<_> = (0..CANDIDATES).map(candidate).collect();
        candidates.sort_by(|a, b| b.0.total_cmp(&a.0));
        let is_new = |own: &(f64, Point)| trials.iter().all(|trial| trial.point != own.1);
        Some(candidates.swap_remove(candidates.iter().position(is_new).unwrap_or(0)).1)
    }

    fn finalist(&self, trials: &[Trial], model: &Surrogate, used: f64) -> Option<usize> {
        let standings = self.standings(trials, model, |trial| trial.state == State::Idle);
        // The model has one level of noise, but some settings are far noisier, and two lucky seeds would pass for skill.
        if used >= CONFIRM_FROM && seeds_of(trials, standings.first()?.0).len() < CONFIRMING_SEEDS {
            return Some(standings[0].0);
        }
        let normal = Normal::standard();
        let worth = |(place, &(_, (mean, deviation))): (usize, &(usize, (f64, f64)))| {
            let rival = standings.get(usize::from(place == 0)).map_or(mean, |rival| rival.1.0);
            let shift = (deviation * deviation / deviation.hypot(model.noise() / SEEDS_AHEAD.sqrt())).max(1e-9);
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
        if is_racing
            && let Some(finalist) = self.consult(trials, true, |model| self.finalist(trials, model, budget.used))
        {
            return repeat(trials, finalist);
        }
        let has_surveyed = trials.len() >= SURVEY.0 || budget.used >= SURVEY.1;
        let promising = has_surveyed.then(|| self.consult(trials, false, |model| self.promising(trials, model)));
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
        let likeliest = |model: &Surrogate| {
            let standings = self.standings(trials, model, |trial| trial.score.is_some());
            let is_raced = |own: &&(usize, _)| {
                seeds_of(trials, own.0).iter().filter(|&&seed| trials[seed].score.is_some()).count() > 1
            };
            Some(standings.iter().take(LEADERS).find(is_raced).or(standings.first())?.0)
        };
        self.consult(trials, true, likeliest).or_else(|| best_by_mean(trials))
    }
}
