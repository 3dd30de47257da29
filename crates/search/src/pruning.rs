//! Stopping trials that are behind, whether they wait at a checkpoint or are stopped as they run.

use serde::{Deserialize, Serialize};

use crate::trial::{State, Trial};

/// A trial that cannot be taken up again is only stopped on the evidence of this many others.
const FEWEST_RIVALS: usize = 5;

/// Stops a trial at `at` of its length unless it is among the best `keep` of the trials so far.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pruning {
    pub at: f64,
    pub keep: f64,
}

impl Pruning {
    /// Chosen on recorded learning curves.
    pub const USUAL: Self = Self { at: 0.3, keep: 0.5 };

    /// The lowest of `scores` that is kept in a field of this size. Ties pass, since equal scores say nothing.
    fn lowest_kept(self, mut scores: Vec<f64>, field: usize) -> Option<f64> {
        let kept = ((self.keep * field as f64).ceil() as usize).min(scores.len());
        Some(*scores.select_nth_unstable_by(kept.checked_sub(1)?, |a, b| b.total_cmp(a)).1)
    }

    /// The score that a new trial must reach by the point of pruning, given what its rivals had reached by then.
    pub fn cutoff(self, rivals: Vec<f64>) -> Option<f64> {
        if rivals.len() < FEWEST_RIVALS {
            return None;
        }
        let field = rivals.len() + 1;
        self.lowest_kept(rivals, field)
    }

    /// The trials that wait at the point of pruning and pass it.
    pub(crate) fn survivors(self, trials: &[Trial]) -> impl Iterator<Item = usize> {
        let scores: Vec<f64> = trials.iter().filter_map(|trial| trial.best_by(self.at)).collect();
        let field = scores.len();
        let lowest = self.lowest_kept(scores, field);
        (0..trials.len()).filter(move |&index| {
            let trial = &trials[index];
            let is_waiting = trial.state == State::Idle && trial.extendable && trial.cost < 0.99;
            is_waiting && lowest.is_some() && trial.best_by(self.at) >= lowest
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_trial_must_reach_the_median_of_enough_rivals() {
        let cutoff = |rivals: &[f64]| Pruning::USUAL.cutoff(rivals.to_vec());
        assert_eq!(cutoff(&[4.0, 1.0, 3.0, 2.0]), None);
        assert_eq!(cutoff(&[4.0, 1.0, 5.0, 3.0, 2.0]), Some(3.0));
        assert_eq!(cutoff(&[4.0, 1.0, 5.0, 3.0, 2.0, 6.0]), Some(3.0));
    }
}
