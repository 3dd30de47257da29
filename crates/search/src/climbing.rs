//! Spending a budget that is too short for any trial to level off.
//!
//! New settings and further seeds then only start the same climb again, so the search compares a few trials and gives
//! the rest to one. It goes by the training episodes too, since they are many and free, where validation has a handful.

use crate::statistics::mean;
use crate::trial::{best_few, ranked};
use crate::{Origin, State, Trial};

/// A trial is climbing if doubling its training adds this share of its lead over the baseline.
const CLIMBING: f64 = 0.05;
/// How many trials get a second stretch, beside one outsider.
const SECOND_LOOKS: usize = 2;
/// The runner-up gets a third stretch if it has this share of the favourite's lead.
const CLOSE: f64 = 0.85;
/// From this share of the budget on, nobody is compared any more.
const COMMIT_FROM: f64 = 0.55;

/// The mean cost and score of the points in each of two stretches before `cost`, the later last.
fn last_stretches(curve: &[(f64, f64)], cost: f64) -> Option<[(f64, f64); 2]> {
    let points = &curve[..curve.partition_point(|point| point.0 <= 1.1 * cost)];
    let end = points.last()?.0;
    let after = |share: f64| points.partition_point(|point| point.0 <= share * end);
    let middle = after(0.72).max(1).min(points.len() - 1);
    let start = after(0.4).min(middle.checked_sub(1)?);
    let centre = |range: std::ops::Range<usize>| {
        let scores: Vec<f64> = points[range.clone()].iter().map(|point| point.1).collect();
        // A point sums up the episodes since the one before.
        let from = range.start.checked_sub(1).map_or(0.0, |before| points[before].0);
        ((from + points[range.end - 1].0) / 2.0, mean(&scores))
    };
    Some([centre(start..middle), centre(middle..points.len())])
}

/// The score of the latest training episodes by `cost`, and what a doubling of the cost had been adding to it.
fn pace(practice: &[(f64, f64)], cost: f64) -> Option<(f64, f64)> {
    let [earlier, later] = last_stretches(practice, cost)?;
    Some((later.1, (later.1 - earlier.1) / (later.0 / earlier.0).log2())).filter(|pace| pace.1.is_finite())
}

/// Whether the scores of training episodes, each with the cost spent by then, are still rising fast.
pub fn is_climbing(practice: &[(f64, f64)], baseline: f64) -> bool {
    pace(practice, f64::INFINITY).is_some_and(|(level, gain)| gain > CLIMBING * (level - baseline).abs())
}

pub(crate) struct Climb<'a> {
    trials: &'a [Trial],
    baseline: f64,
    /// The portfolio's trials and the leader. Among many sampled ones, some would always seem to climb by chance.
    field: Vec<usize>,
}

impl<'a> Climb<'a> {
    /// `None` unless the trial that promises most is still climbing.
    pub fn of(trials: &'a [Trial], baseline: f64) -> Option<Self> {
        let leader = best_few(trials.iter().map(|trial| trial.score), 1).pop()?;
        let takes_part = |&index: &usize| {
            let trial = &trials[index];
            (index == leader || matches!(trial.origin, Origin::Portfolio { .. }))
                && matches!(trial.state, State::Idle | State::Running)
        };
        let climb = Self { trials, baseline, field: (0..trials.len()).filter(takes_part).collect() };
        let favourite = *climb.order_at(f64::INFINITY).first()?;
        (climb.climbs(favourite) && climb.promise(favourite, f64::INFINITY)? > 0.0).then_some(climb)
    }

    fn climbs(&self, index: usize) -> bool {
        is_climbing(&self.trials[index].practice, self.baseline)
    }

    /// The lead over the baseline that a trial seemed bound for after one more doubling, once it had spent `cost`.
    fn promise(&self, index: usize, cost: f64) -> Option<f64> {
        let trial = &self.trials[index];
        let cost = cost.min(trial.cost);
        let recent = trial.curve.iter().filter(|point| (0.6 * cost..=1.1 * cost).contains(&point.0));
        let recent: Vec<f64> = recent.map(|point| point.1).collect();
        let validated = if recent.is_empty() { trial.best_by(cost)? } else { mean(&recent) };
        let (practised, gain) = pace(&trial.practice, cost).unwrap_or((validated, 0.0));
        Some((validated + practised) / 2.0 + gain.max(0.0) - self.baseline)
    }

    fn order_at(&self, cost: f64) -> Vec<usize> {
        let promises = self.field.iter().map(|&index| self.promise(index, cost));
        ranked(promises).into_iter().map(|place| self.field[place]).collect()
    }

    fn can_go_on(&self, index: usize) -> bool {
        self.trials[index].state == State::Idle && self.trials[index].extendable
    }

    fn is_usual_choice(&self, index: usize) -> bool {
        self.trials[index].origin == Origin::Portfolio { index: 0 }
    }

    /// Whether a trial could go on, and has had no more than so many stretches of `first`.
    fn waits_after(&self, index: usize, stretches: f64, first: f64) -> bool {
        self.can_go_on(index) && self.trials[index].cost < (stretches + 0.5) * first
    }

    /// A trial that should get one more stretch of `first` before the favourite is settled on.
    fn contender(&self, first: f64) -> Option<usize> {
        let is_at = |index: usize, stretches: f64| {
            self.waits_after(index, stretches, first)
                && (self.climbs(index) || (stretches == 1.0 && self.is_usual_choice(index)))
        };
        let order = self.order_at(first);
        let (best, rest) = order.split_at(order.len().min(SECOND_LOOKS));
        let family = |index: usize| self.trials[index].point.family;
        // One stretch says little. So the portfolio's own first choice gets another, or else an algorithm of another pace.
        let is_unlike = |&&own: &&usize| self.climbs(own) && best.iter().all(|&other| family(other) != family(own));
        let outsider = rest.iter().find(|&&own| self.is_usual_choice(own)).or_else(|| rest.iter().find(is_unlike));
        best.iter().chain(outsider).copied().find(|&own| is_at(own, 1.0)).or_else(|| {
            let order = self.order_at(2.0 * first);
            let pair = order.get(..2)?;
            let lead = |place: usize| self.promise(pair[place], 2.0 * first);
            let is_close = lead(1)? >= CLOSE * lead(0)?;
            pair.iter().copied().find(|&own| is_close && is_at(own, 2.0))
        })
    }

    /// The trial to train on, and for how much. With several workers, the runners-up go on while the favourite runs.
    pub fn next(&self, first: f64, used: f64) -> Option<(usize, f64)> {
        if let Some(contender) = self.contender(first).filter(|_| used < COMMIT_FROM) {
            return Some((contender, first));
        }
        let waiting = self.order_at(f64::INFINITY).into_iter().find(|&own| self.can_go_on(own));
        waiting.filter(|&own| self.climbs(own)).map(|own| (own, self.trials[own].cost))
    }

    /// The trials whose checkpoints may be wanted, the likeliest first.
    pub fn worth_keeping(&self, first: f64) -> Vec<usize> {
        let is_owed = |own: usize| self.is_usual_choice(own) && self.waits_after(own, 1.0, first);
        let mut order = self.order_at(f64::INFINITY);
        order.retain(|&own| is_owed(own) || (self.can_go_on(own) && self.climbs(own)));
        order.sort_by_key(|&own| !is_owed(own));
        order
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pace_is_the_gain_between_the_middles_of_two_stretches() {
        // The stretches are 0 to 2 and 2 to 4, so their middles are log2(3) doublings apart.
        let (level, gain) = pace(&[(2.0, 10.0), (4.0, 16.0)], 4.0).unwrap();
        assert!(level == 16.0 && (gain - 6.0 / 3f64.log2()).abs() < 1e-12);
        // Here they are 4 to 6 and 6 to 10, and what came before or after does not count.
        let curve = [(4.0, -99.0), (6.0, 10.0), (8.0, 12.0), (10.0, 14.0), (20.0, 99.0)];
        let (level, gain) = pace(&curve, 10.0).unwrap();
        assert!(level == 13.0 && (gain - 3.0 / 1.6f64.log2()).abs() < 1e-12);
        assert_eq!((pace(&curve, 4.0), pace(&[], 1.0)), (None, None));
        assert!(is_climbing(&curve[..4], 0.0) && !is_climbing(&curve[..4], -100.0));
    }
}
