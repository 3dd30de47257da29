use crate::repeats::best_by_mean;
use crate::trial::{Budget, Proposal, Trial};

/// Each answer is a pure function of the trials so far.
pub trait Strategy {
    fn next(&self, trials: &[Trial], budget: Budget) -> Proposal;

    /// The trials whose checkpoints may yet be wanted: about `count`, or as many as the strategy cannot do without.
    fn worth_keeping(&self, trials: &[Trial], count: usize) -> Vec<usize>;

    /// The trial whose settings are likeliest to do best when trained again.
    fn recommend(&self, trials: &[Trial]) -> Option<usize> {
        best_by_mean(trials)
    }
}

/// The seed of the draws that propose trial `number`.
pub(crate) fn stream(seed: u64, number: usize) -> u64 {
    seed ^ (number as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}
