//! Which trials have earned more training.
//!
//! As in asynchronous successive halving (Li et al., 2020), a trial goes on if it is among the best third at its
//! cost, and its cost then doubles. Here it must also still be rising, so easy tasks end up with many short trials
//! and hard ones with a few long ones.

use crate::trial::{best_few, ranked};
use crate::{State, Trial};

/// A gain below this share of a trial's lead over the baseline is no gain.
const FLAT: f64 = 0.004;
/// A gain above this share of the lead, in the latter half of training, means that much is left to learn.
const STEEP: f64 = 0.1;
/// A gain below this share of the scores' scale is not worth telling the user of.
const NOTICEABLE: f64 = 0.03;
/// A trial that has come this near to its best has shown what it can do.
const NEARLY: f64 = 0.98;
/// The same for its training episodes, which exploration holds back.
const MOSTLY: f64 = 0.8;
/// A trial is held against no more others than this, which bounds the time that a proposal takes.
const MOST_RIVALS: usize = 300;

/// How many standard errors a score may be behind and still be preferred, if it comes from `ratio` times the training.
/// More training seldom does harm, and the best of many short trials is mostly the luckiest.
pub fn credit_for_training(ratio: f64) -> f64 {
    if ratio > 1.0 { (0.5 * ratio.log2()).min(1.5) } else { 0.0 }
}

#[derive(Clone, Copy)]
pub(crate) struct Standings<'a> {
    pub trials: &'a [Trial],
    /// The score of not learning at all.
    pub baseline: f64,
    /// The trial with the best score; of equals, the earliest.
    pub leader: Option<usize>,
}

impl<'a> Standings<'a> {
    pub fn new(trials: &'a [Trial], baseline: f64) -> Self {
        Self { trials, baseline, leader: best_few(trials.iter().map(|trial| trial.score), 1).pop() }
    }

    /// Every trial, or in a long history an even sample of them and the leader.
    fn rivals(&self) -> impl Iterator<Item = (usize, &Trial)> {
        let stride = self.trials.len().div_ceil(MOST_RIVALS).max(1);
        let sample = (0..self.trials.len()).step_by(stride).chain(self.leader.filter(|leader| leader % stride != 0));
        sample.map(|index| (index, &self.trials[index]))
    }

    fn lead_by(&self, trial: &Trial, cost: f64) -> f64 {
        trial.best_by(cost).map_or(0.0, |best| best - self.baseline)
    }

    /// What a trial gained after the first `share` of its cost, relative to its lead.
    pub fn gain_since(&self, trial: &Trial, share: f64) -> f64 {
        let lead = self.lead_by(trial, trial.cost);
        (lead - self.lead_by(trial, share * trial.cost)) / lead.abs().max(f64::MIN_POSITIVE)
    }

    pub fn is_steep(&self, trial: &Trial) -> bool {
        self.gain_since(trial, 0.5) > STEEP
    }

    /// What a trial spent to come near its best; `None` if it learned nothing.
    pub fn cost_to_learn(&self, trial: &Trial) -> Option<f64> {
        let lead = self.lead_by(trial, trial.cost);
        let first_near = |curve: &[(f64, f64)], lead: f64| {
            curve.iter().find(|point| lead > 0.0 && point.1 - self.baseline >= lead).map(|point| point.0)
        };
        // One lucky validation would make a slow task look quick.
        let practised = trial.practice.iter().map(|point| point.1 - self.baseline).fold(0.0, f64::max);
        let by_practice = first_near(&trial.practice, MOSTLY * practised).unwrap_or(0.0);
        first_near(&trial.curve, NEARLY * lead).map(|cost| cost.max(by_practice))
    }

    /// The trials that had done better than this one by the time they had spent as much.
    fn betters(&self, index: usize) -> impl Iterator<Item = &Trial> {
        let cost = self.trials[index].cost;
        let own = self.trials[index].best_by(cost).unwrap_or(f64::MIN);
        let is_better = move |&(other, trial): &(usize, &Trial)| {
            other != index && trial.scores_by(cost).any(|score| score > own || (score == own && other < index))
        };
        self.rivals().filter(is_better).map(|(_, trial)| trial)
    }

    /// Whether a trial has earned a doubling. `trial_length` is what new trials get.
    fn has_earned_more(&self, index: usize, trial_length: f64) -> bool {
        let trial = &self.trials[index];
        if self.gain_since(trial, 0.25) <= FLAT {
            return false;
        }
        let betters: Vec<&Trial> = self.betters(index).collect();
        if betters.is_empty() || self.leader == Some(index) {
            // The best at its cost is given longer to show a gain, since learning often pauses on a plateau.
            return true;
        }
        let peers = self.rivals().filter(|(_, other)| other.cost >= 0.7 * trial.cost).count();
        let in_best_third = betters.len() < peers / 3;
        // Algorithms start at different paces, so each one's best gets a second look if it is not far behind.
        let best_lead = betters.iter().map(|other| self.lead_by(other, trial.cost)).fold(0.0, f64::max);
        let is_slow_starter = betters.iter().all(|other| other.point.family != trial.point.family)
            && self.is_steep(trial)
            && trial.cost < 3.0 * trial_length
            && self.lead_by(trial, trial.cost) > 0.3 * best_lead;
        (in_best_third && self.gain_since(trial, 0.5) > FLAT) || is_slow_starter
    }

    /// The trials that could go on now, best first.
    pub fn waiting(&self) -> Vec<usize> {
        ranked(self.trials.iter().map(|trial| trial.score.filter(|_| trial.state == State::Idle && trial.extendable)))
    }

    pub fn most_deserving(&self, trial_length: f64) -> Option<usize> {
        self.waiting().into_iter().find(|&index| self.has_earned_more(index, trial_length))
    }

    /// The trial that is likeliest the best, if it waits and its score is so noisy that a steep rise could hide in it.
    /// Other settings or seeds could then not be told from it, and more training is what is left to buy.
    pub fn too_noisy_to_judge(&self) -> Option<usize> {
        let leader = &self.trials[self.leader?];
        let credited =
            |trial: &Trial| Some(trial.score? + credit_for_training(trial.cost / leader.cost) * leader.error);
        let favourite = best_few(self.trials.iter().map(credited), 1).pop()?;
        let trial = &self.trials[favourite];
        let lead = trial.score? - self.baseline;
        let is_noisy = lead > 0.0 && trial.error > STEEP * lead;
        (is_noisy && trial.state == State::Idle && trial.extendable).then_some(favourite)
    }

    /// Up to `count` waiting trials whose checkpoints are the likeliest to be wanted.
    pub fn worth_keeping(&self, trial_length: f64, count: usize) -> Vec<usize> {
        let mut waiting = self.waiting();
        let favourites = [self.leader, self.too_noisy_to_judge()];
        waiting.sort_by_cached_key(|&index| {
            (
                !favourites.contains(&Some(index)),
                !self.has_earned_more(index, trial_length),
                self.gain_since(&self.trials[index], 0.25) <= FLAT,
            )
        });
        waiting.truncate(count);
        waiting
    }
}

/// Whether the latter half of a trial's training still brought a gain that is large beside its lead over `baseline`,
/// and is not small on the scale of the scores.
pub fn was_still_rising(trials: &[Trial], index: usize, baseline: f64) -> bool {
    let trial = &trials[index];
    let (Some(halfway), Some(best)) = (trial.best_by(0.5 * trial.cost), trial.best_by(trial.cost)) else {
        return false;
    };
    let lead = best - baseline;
    let lowest = trials.iter().flat_map(|trial| &trial.curve).map(|point| point.1).fold(best, f64::min);
    // A score that dwarfs every difference has an offset, and its size says nothing.
    let size = if best.abs() < 100.0 * lead { best.abs() } else { 0.0 };
    lead > 0.0 && best - halfway > (STEEP * lead).max(NOTICEABLE * size.max(best - lowest))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Origin, Point};

    fn trial(scores: [f64; 2]) -> Trial {
        Trial {
            point: Point { family: 0, values: serde_json::Map::new() },
            origin: Origin::Sampled,
            state: State::Idle,
            cost: 1.0,
            score: Some(scores[1]),
            curve: vec![(0.4, scores[0]), (1.0, scores[1])],
            practice: Vec::new(),
            error: 0.0,
            extendable: true,
            segments: 1,
        }
    }

    #[test]
    fn a_small_move_is_not_called_rising() {
        assert!(was_still_rising(&[trial([200.0, 400.0])], 0, 20.0));
        assert!(was_still_rising(&[trial([1e8 + 7.0, 1e8 + 9.0])], 0, 1e8 + 5.0));
        assert!(!was_still_rising(&[trial([-11.32, -11.13])], 0, -12.0));
        assert!(!was_still_rising(&[trial([0.68, 0.87]), trial([-30.0, -20.0])], 0, 0.0));
        assert!(!was_still_rising(&[trial([-20.0, -15.0])], 0, -10.0));
    }
}
