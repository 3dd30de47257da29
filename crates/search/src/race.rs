//! The default strategy: a portfolio first, then sampled settings on one seed each, then a race of the finalists on
//! more seeds. Along the way, trials that are ahead and still rising are trained for longer. While the best is climbing
//! fast, that comes before everything else.

use rand::SeedableRng;
use rand::seq::IndexedRandom;
use serde::{Deserialize, Serialize};

use crate::climbing::Climb;
use crate::lengthening::Standings;
use crate::repeats::{groups_of, mean_score};
use crate::strategy::{Strategy, stream};
use crate::trial::{best_few, ranked};
use crate::{Budget, Family, Lengths, Model, Origin, Point, Proposal, Pruning, Rng, State, Trial, moves, sampling};

/// The portfolio is cut short once this share of the budget is used.
const PORTFOLIO_SHARE: f64 = 0.4;
/// While the best trial is climbing, it is cut short at the first of these, or for an untried algorithm at the second.
const CLIMBING_PORTFOLIO_SHARES: [f64; 2] = [0.22, 0.28];
/// As many starts as fit in the usual share.
const USUAL_STARTS: usize = 8;
/// Trials before the model is trusted.
const WARM_UP: usize = 10;
/// This bounds the time that a proposal takes.
const MOST_FINALISTS: usize = 500;
/// The share of the budget after which finalists are raced.
const RACE_FROM: f64 = 2.0 / 3.0;
/// The most of what is spent that may go to lengthening, unless the trial in question is rising steeply.
const LENGTHENING_SHARE: f64 = 0.5;
const ROUNDING: f64 = 1e-9;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Sampler {
    /// Where the model expects most.
    Model,
    /// Uniform draws, and no race: the baseline to beat.
    Random,
    /// The portfolio alone, repeated on more seeds.
    None,
}

#[derive(Clone, Debug)]
pub struct Race {
    pub families: Vec<Family>,
    /// Where to start, the most promising first. It must not be empty.
    pub portfolio: Vec<Point>,
    pub sampler: Sampler,
    pub lengths: Lengths,
    /// The score of not learning at all.
    pub baseline: f64,
    pub seed: u64,
    pub model: Model,
}

impl Strategy for Race {
    fn next(&self, trials: &[Trial], budget: Budget) -> Proposal {
        match self.lengths {
            Lengths::Fixed(pruning) => self.next_of_fixed_length(trials, budget, pruning),
            Lengths::Adaptive { first, shortest, .. } => self.next_of_adaptive_length(trials, budget, first, shortest),
        }
    }

    fn worth_keeping(&self, trials: &[Trial], count: usize) -> Vec<usize> {
        match self.lengths {
            Lengths::Fixed(pruning) => {
                pruning.map_or(vec![], |pruning| pruning.survivors(trials).take(count).collect())
            }
            Lengths::Adaptive { first, .. } => {
                let climb = Climb::of(trials, self.baseline);
                let mut kept: Vec<usize> = climb.map_or(Vec::new(), |climb| climb.worth_keeping(first));
                let mut others = self.standings(trials).worth_keeping(self.trial_length(trials).max(first), count);
                others.retain(|other| !kept.contains(other));
                kept.extend(others);
                kept.truncate(count);
                kept
            }
        }
    }
}

impl Race {
    fn standings<'a>(&self, trials: &'a [Trial]) -> Standings<'a> {
        Standings::new(trials, self.baseline)
    }

    fn next_of_fixed_length(&self, trials: &[Trial], budget: Budget, pruning: Option<Pruning>) -> Proposal {
        let unfinished = pruning.and_then(|pruning| pruning.survivors(trials).next());
        if let Some(trial) = unfinished.filter(|&trial| 1.0 - trials[trial].cost <= budget.reach + ROUNDING) {
            return Proposal::Extend { trial, cost: 1.0 - trials[trial].cost };
        }
        if !budget.may_start || budget.reach + ROUNDING < 1.0 {
            return Proposal::Nothing;
        }
        if let Some(start) = self.start_from_portfolio(trials, budget, 1.0, false) {
            return start;
        }
        match self.finalist(trials, budget, |trial| trial.cost > 0.99) {
            Some(of) => Proposal::Start { point: trials[of].point.clone(), origin: Origin::Repeat { of }, cost: 1.0 },
            None => self.start_sampled(trials, 1.0, pruning.map_or(1.0, |pruning| pruning.at)),
        }
    }

    fn next_of_adaptive_length(&self, trials: &[Trial], budget: Budget, first: f64, shortest: f64) -> Proposal {
        if !budget.may_start || (budget.reach < 0.25 * shortest && !trials.is_empty()) {
            return Proposal::Nothing;
        }
        // A remainder too small for a piece of work of its own goes to this one.
        let fitted = |cost: f64| if budget.reach < 1.3 * cost { budget.reach } else { cost };
        let affordable = budget.reach >= 0.7 * first || trials.is_empty();
        let climb = Climb::of(trials, self.baseline);
        let start = self.start_from_portfolio(trials, budget, fitted(first), climb.is_some());
        if let Some(start) = start.filter(|_| affordable) {
            return start;
        }
        if let Some((trial, cost)) = climb.and_then(|climb| climb.next(first, budget.used)) {
            return Proposal::Extend { trial, cost: fitted(cost) };
        }
        let standings = self.standings(trials);
        let length = self.trial_length(trials);
        let extend = |trial: usize| Proposal::Extend { trial, cost: fitted(trials[trial].cost) };
        let spent: f64 = trials.iter().map(|trial| trial.cost).sum();
        // Trials that level off early shorten the new ones, but must not cost slower starters their second look.
        if let Some(trial) = standings.most_deserving(length.max(first)) {
            let beyond: f64 = trials.iter().map(|trial| (trial.cost - length).max(0.0)).sum();
            if beyond < LENGTHENING_SHARE * spent || standings.is_steep(&trials[trial]) {
                return extend(trial);
            }
        }
        if let Some(trial) = standings.too_noisy_to_judge().filter(|&own| trials[own].cost < LENGTHENING_SHARE * spent)
        {
            return extend(trial);
        }
        let needs = |trial: &Trial| standings.cost_to_learn(trial).map_or(length, |cost| length.max(1.3 * cost));
        if let Some(of) = self.finalist(trials, budget, |_| true).filter(|&of| needs(&trials[of]) <= budget.reach) {
            let cost = fitted(needs(&trials[of]));
            return Proposal::Start { point: trials[of].point.clone(), origin: Origin::Repeat { of }, cost };
        }
        // A new trial is worth starting only while it could still catch up with the leader.
        let catching_up = standings.leader.map_or(length, |leader| needs(&trials[leader]));
        if budget.reach < catching_up {
            if let Some(&trial) = standings.worth_keeping(length, 1).first() {
                return extend(trial);
            }
            if budget.reach < 0.5 * length {
                return Proposal::Nothing;
            }
        }
        self.start_sampled(trials, length, fitted(length))
    }

    /// What a new trial gets: about what the best trials needed, or ever more while nothing has been learned.
    fn trial_length(&self, trials: &[Trial]) -> f64 {
        let Lengths::Adaptive { first, shortest, longest } = self.lengths else { return 1.0 };
        let standings = self.standings(trials);
        let best = best_few(trials.iter().map(|trial| trial.score), 3).into_iter();
        let mut needs: Vec<f64> = best.filter_map(|index| standings.cost_to_learn(&trials[index])).collect();
        needs.sort_by(f64::total_cmp);
        let length =
            needs.get(needs.len() / 2).copied().unwrap_or(first * 2f64.powi((trials.len() / 12).min(30) as i32));
        length.min(longest).max(shortest)
    }

    fn start_from_portfolio(&self, trials: &[Trial], budget: Budget, cost: f64, is_climbing: bool) -> Option<Proposal> {
        let is_untried = |&index: &usize| {
            let tries = trials.iter().filter(|trial| trial.origin == Origin::Portfolio { index });
            tries.enumerate().all(|(earlier, trial)| earlier == 0 && trial.state == State::Lost)
        };
        let is_open = |&index: &usize| match self.sampler {
            Sampler::Model if trials.len() < 2 => true,
            Sampler::Model if is_climbing => {
                let is_new = trials.iter().all(|trial| trial.point.family != self.portfolio[index].family);
                budget.used < CLIMBING_PORTFOLIO_SHARES[usize::from(is_new)]
            }
            // The starts that a climb put off get their turn when it ends.
            Sampler::Model if trials.len() < USUAL_STARTS && trials.iter().any(|trial| !trial.practice.is_empty()) => {
                budget.used < RACE_FROM
            }
            Sampler::Model => budget.used < PORTFOLIO_SHARE,
            Sampler::Random => false,
            Sampler::None => true,
        };
        let index = (0..self.portfolio.len()).filter(is_open).find(is_untried)?;
        Some(Proposal::Start { point: self.portfolio[index].clone(), origin: Origin::Portfolio { index }, cost })
    }

    /// The settings that should get another seed: each of the best quarter a second, the better half of those two
    /// more, and after that the best two in turn.
    fn finalist(&self, trials: &[Trial], budget: Budget, qualifies: impl Fn(&Trial) -> bool) -> Option<usize> {
        if self.sampler == Sampler::Random || (self.sampler == Sampler::Model && budget.used < RACE_FROM) {
            return None;
        }
        // Where every trial has scored the same, another seed would tell less than other settings might.
        let mut scores = trials.iter().filter_map(|trial| trial.score);
        if self.sampler == Sampler::Model
            && scores.next().is_some_and(|first| first <= self.baseline && scores.all(|score| score == first))
        {
            return None;
        }
        let scores = trials.iter().map(|trial| trial.score.filter(|_| !trial.is_repeat() && qualifies(trial)));
        let mut finalists = best_few(scores, MOST_FINALISTS);
        let spent: f64 = trials.iter().filter(|trial| !trial.is_repeat()).map(|trial| trial.cost).sum();
        let typical = finalists.first().map_or(1.0, |&best| trials[best].cost);
        finalists.truncate(((spent / typical / 4.0).round() as usize).max(2));
        let mut groups: Vec<(usize, Vec<usize>)> =
            finalists.iter().copied().zip(groups_of(trials, &finalists)).collect();
        if let Some((root, _)) = groups.iter().find(|(_, seeds)| seeds.len() < 2) {
            return Some(*root);
        }
        let mean = |seeds: &[usize]| mean_score(trials, seeds).unwrap_or(f64::MIN);
        let order = ranked(groups.iter().map(|group| Some(mean(&group.1))));
        groups = order.into_iter().map(|place| std::mem::take(&mut groups[place])).collect();
        let short = groups[..groups.len().div_ceil(2)].iter().find(|(_, seeds)| seeds.len() < 4);
        short.or_else(|| groups.iter().take(2).min_by_key(|(_, seeds)| seeds.len())).map(|(root, _)| *root)
    }

    /// Trials are compared by what they had reached at `length`.
    fn start_sampled(&self, trials: &[Trial], length: f64, cost: f64) -> Proposal {
        let rng = &mut Rng::seed_from_u64(stream(self.seed, trials.len()));
        let Some(start) = self.portfolio.choose(rng) else { return Proposal::Nothing };
        let began_there = |trial: &Trial| {
            trial.state != State::Lost
                && matches!(trial.origin, Origin::Portfolio { index } if self.portfolio.get(index) == Some(start))
        };
        if let Some(of) = (self.sampler == Sampler::None).then(|| trials.iter().position(began_there)).flatten() {
            // It is one more seed of the same settings, and so is never pruned.
            let cost = if let Lengths::Fixed(_) = self.lengths { length } else { cost };
            return Proposal::Start { point: trials[of].point.clone(), origin: Origin::Repeat { of }, cost };
        }
        let seen = sampling::readings(trials, self.lengths, length);
        let scores = || seen.iter().filter_map(|own| own.last.or(own.early));
        let has_signal =
            scores().any(|score| score > self.baseline) && scores().any(|score| Some(score) != scores().next());
        let dimensions = self.families[start.family].dimensions.len() as f64;
        let boldness = sampling::boldness(trials);
        let point = match self.sampler {
            Sampler::None => start.clone(),
            Sampler::Random => moves::uniform(&self.families, start, rng),
            // Where only one start is known, the warm-up is what first surveys the space.
            Sampler::Model if seen.len() < WARM_UP && self.portfolio.len() == 1 || !has_signal => {
                moves::neighbour(&self.families, start, boldness * dimensions / 2.0, boldness * 0.35, rng)
            }
            Sampler::Model => {
                sampling::promising(&self.model, &self.families, &seen, boldness, rng).unwrap_or_else(|| start.clone())
            }
        };
        Proposal::Start { point, origin: Origin::Sampled, cost }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_starter_goes_on_although_others_levelled_off_at_once() {
        let point = |family| Point { family, values: Default::default() };
        let trial = |index: usize, scores: [f64; 2]| Trial {
            point: point(index),
            origin: Origin::Portfolio { index },
            state: State::Idle,
            cost: 0.06,
            score: Some(scores[1]),
            curve: vec![(0.01, scores[0]), (0.06, scores[1])],
            practice: Vec::new(),
            error: 0.0,
            extendable: true,
            segments: 1,
        };
        let race = Race {
            families: vec![Family { dimensions: Vec::new() }; 3],
            portfolio: (0..3).map(point).collect(),
            sampler: Sampler::Model,
            lengths: Lengths::Adaptive { first: 0.06, shortest: 0.015, longest: 0.2 },
            baseline: 0.0,
            seed: 0,
            model: Model::default(),
        };
        let trials = [trial(0, [100.0, 100.0]), trial(1, [99.0, 99.0]), trial(2, [10.0, 60.0])];
        let next = race.next(&trials, Budget { used: 0.2, reach: 0.8, may_start: true });
        assert!(matches!(next, Proposal::Extend { trial: 2, .. }), "{next:?}");
    }
}
