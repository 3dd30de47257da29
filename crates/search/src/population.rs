//! Population-based training (Jaderberg et al., 2017). Members train in turns; one that falls into the worst quarter
//! gives way to a copy of one from the best quarter, with perturbed settings.
//!
//! A copy is a new trial that starts from its parent's checkpoint, so a population may exceed the number of workers.

use rand::SeedableRng;
use rand::seq::IndexedRandom;

use crate::strategy::{Strategy, stream};
use crate::trial::ranked;
use crate::{Budget, Family, Origin, Point, Proposal, Rng, State, Trial, moves};

#[derive(Clone, Debug)]
pub struct Population {
    pub size: usize,
    pub families: Vec<Family>,
    /// The dimensions of each family that may change while a member trains.
    pub live: Vec<Family>,
    /// The first members. The rest are drawn near them.
    pub portfolio: Vec<Point>,
    /// The cost of a turn.
    pub turn: f64,
    /// How many turns a line of descent gets, if that is limited.
    pub turns: Option<usize>,
    pub seed: u64,
}

/// A trial's score at the end of its line's turn number `age`, if that turn was its own. Each turn adds one point.
fn score_at(trial: &Trial, age: usize) -> Option<f64> {
    trial.curve.iter().rev().nth(trial.segments.checked_sub(age)?).map(|point| point.1)
}

impl Population {
    /// The trials that have not been replaced.
    fn members(trials: &[Trial]) -> Vec<usize> {
        let replaced: std::collections::HashSet<usize> = trials
            .iter()
            .filter_map(
                |trial| if let Origin::Offspring { replaces, .. } = trial.origin { Some(replaces) } else { None },
            )
            .collect();
        (0..trials.len()).filter(|index| !replaced.contains(index)).collect()
    }
}

impl Strategy for Population {
    fn worth_keeping(&self, trials: &[Trial], _: usize) -> Vec<usize> {
        Self::members(trials)
    }

    fn next(&self, trials: &[Trial], budget: Budget) -> Proposal {
        if budget.reach < 0.5 * self.turn && !trials.is_empty() {
            return Proposal::Nothing;
        }
        let rng = &mut Rng::seed_from_u64(stream(self.seed, trials.len()));
        let members = Self::members(trials);
        let cost = self.turn.min(budget.reach);
        let is_alive = |&index: &usize| trials[index].extendable || trials[index].state == State::Running;
        if budget.may_start && (members.len() < self.size || !members.iter().any(is_alive) && self.turns.is_none()) {
            let index = members.len();
            let start = &self.portfolio[members.len() % self.portfolio.len()];
            let changes = self.families[start.family].dimensions.len() as f64 / 3.0;
            return if index < self.portfolio.len() {
                Proposal::Start { point: start.clone(), origin: Origin::Portfolio { index }, cost }
            } else {
                Proposal::Start {
                    point: moves::neighbour(&self.families, start, changes, 0.2, rng),
                    origin: Origin::Sampled,
                    cost,
                }
            };
        }

        let has_turns_left = |index: usize| self.turns.is_none_or(|turns| trials[index].segments < turns);
        let mut waiting: Vec<usize> = members
            .iter()
            .copied()
            .filter(|&index| trials[index].state != State::Running && has_turns_left(index))
            .collect();
        waiting.sort_by_key(|&index| trials[index].segments);
        for member in waiting {
            // Members are compared at one age, or the last to take its turn would always look the worst.
            let age = trials[member].segments;
            let score = |index: usize| score_at(&trials[index], age);
            let peers: Vec<f64> = (0..trials.len()).filter_map(score).collect();
            let worse = peers.iter().filter(|&&peer| Some(peer) <= score(member)).count();
            let is_behind = !trials[member].extendable || worse <= peers.len().div_ceil(4);
            let may_breed = |index: usize| trials[index].extendable && has_turns_left(index) && budget.may_start;
            let merit = |&index: &usize| {
                if trials[member].extendable {
                    score(index).filter(|&merit| may_breed(index) && Some(merit) > score(member))
                } else {
                    trials[index].curve.last().map(|point| point.1).filter(|_| may_breed(index))
                }
            };
            let best: Vec<usize> = ranked(members.iter().map(merit))
                .into_iter()
                .take(self.size.div_ceil(4))
                .map(|place| members[place])
                .collect();
            let parent = best.choose(rng).filter(|_| is_behind);
            if let Some(&of) = parent {
                let changes = self.live[trials[of].point.family].dimensions.len() as f64 / 2.0;
                let point = moves::neighbour(&self.live, &trials[of].point, changes, 0.1, rng);
                return Proposal::Start { point, origin: Origin::Offspring { of, replaces: member }, cost };
            }
            if trials[member].extendable {
                return Proposal::Extend { trial: member, cost };
            }
        }
        Proposal::Nothing
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Dimension, Domain};

    #[test]
    fn it_follows_a_moving_optimum_that_no_fixed_setting_could() {
        let domain = Domain::Range { low: 0.0, high: 1.0, log: false, integer: false };
        let families = vec![Family { dimensions: vec![Dimension { name: "x".into(), domain }] }];
        let portfolio = vec![Point { family: 0, values: [("x".to_owned(), 0.1.into())].into_iter().collect() }];
        let population =
            Population { size: 8, live: families.clone(), families, portfolio, turn: 1.0, turns: Some(40), seed: 0 };
        let mut trials: Vec<Trial> = Vec::new();
        loop {
            let index = match population.next(&trials, Budget { used: 0.0, reach: 9.0, may_start: true }) {
                Proposal::Nothing => break,
                Proposal::Extend { trial, .. } => trial,
                Proposal::Start { point, origin, .. } => {
                    let (score, segments) = if let Origin::Offspring { of, .. } = origin {
                        (trials[of].score, trials[of].segments)
                    } else {
                        (None, 0)
                    };
                    trials.push(Trial {
                        point,
                        origin,
                        state: State::Idle,
                        cost: 0.0,
                        score,
                        curve: vec![],
                        practice: Vec::new(),
                        error: 0.0,
                        extendable: true,
                        segments,
                    });
                    trials.len() - 1
                }
            };
            // A turn loses its distance from an optimum that crosses the range. The best fixed x loses 10 in all.
            let trial = &mut trials[index];
            let miss = (trial.point.values["x"].as_f64().unwrap() - trial.segments as f64 / 40.0).abs();
            trial.score = Some(trial.score.unwrap_or(0.0) - miss);
            trial.curve.extend(trial.score.map(|score| (0.0, score)));
            trial.segments += 1;
        }
        let members = Population::members(&trials);
        assert_eq!(members.iter().map(|&index| trials[index].segments).collect::<Vec<_>>(), [40; 8]);
        let best = members.iter().filter_map(|&index| trials[index].score).fold(f64::MIN, f64::max);
        assert!(best > -6.0, "{best}");
    }
}
