//! What a problem tells the engine once it is prepared.

use rlsmith_search::statistics::Estimate;
use rlsmith_search::{Lengths, Strategy};

use crate::budget::{Budget, Cost};
use crate::trial::Best;

/// The most of a limit that a test on episodes may take, its baseline included, and their fewest episodes each.
pub const TEST_SHARE: f64 = 0.15;
pub const FEWEST_TEST_EPISODES: usize = 5;
pub(crate) const MOST_TEST_EPISODES: usize = 1000;
/// While training still pays, a test gets this share, or more as far as this many episodes need it.
const BRIEF_TEST: (f64, f64) = (0.06, 30.0);
/// The share of a limit for choosing among the finalists' artifacts.
pub(crate) const CHOOSING_SHARE: f64 = 0.04;
/// The most of a budget that is ever kept back from the search.
pub(crate) const MOST_RESERVED: f64 = 0.5;

pub struct Plan {
    pub strategy: Box<dyn Strategy>,
    /// With fixed lengths a cost is a share of a trial's planned steps, and otherwise a share of the limits.
    pub lengths: Lengths,
    pub product: Product,
    /// Set, to its steps, if the run is one training with nothing to choose.
    pub single_training: Option<u64>,
}

/// What the user gets, which decides what a trial is worth and how the winner is tested.
#[derive(Clone, Copy)]
pub enum Product {
    /// Something that a trial leaves, such as a policy. It is tested on unseen episodes, beside a baseline. A trial
    /// that is cut short still counts with the best that it reached, and after a crash it goes on from a snapshot.
    Artifact(EpisodeCosts),
    /// An artifact that changes something that the user has, such as a model. Both are tested on the same rows of
    /// data, and the original competes to the end. Its trials are treated as those of any artifact.
    Change(RowCosts),
    /// An artifact that there is nothing to test on. The best-validated wins, and one job, for which this much time is
    /// kept back, estimates it and the baseline afresh. Its trials are treated as those of any artifact.
    Estimated { reserved_secs: f64 },
    /// The settings themselves. They are tested by training them again on unseen seeds. Only a whole training
    /// counts, and a crash is held against the settings, since they are all that differs.
    /// `runs_each` is how many trials' time each of those takes.
    Settings { test_seeds: u64, runs_each: f64 },
}

/// What scoring an artifact costs, as far as is known before there is one.
#[derive(Clone, Copy)]
pub struct EpisodeCosts {
    /// A first estimate of the baseline's score.
    pub baseline: Estimate,
    /// The length of the baseline's episodes.
    pub episode_steps: f64,
    pub step_secs: f64,
    /// This many episodes are played at once, so fewer cost no less.
    pub batch: usize,
    /// Stands in for a limit where only trials are counted, unless the search has taken more.
    pub nominal_steps: f64,
    /// An episode of what the user has today, if the winner is to be compared with that too.
    pub incumbent: Option<Cost>,
    /// Whether the search may go by the returns of training episodes, as scores of the same task.
    pub follows_training: bool,
}

/// The rows that choose and test a change, which are fixed before the search.
#[derive(Clone, Copy)]
pub struct RowCosts {
    /// The original's validation score.
    pub baseline: f64,
    /// The validation rows that choose among the finalists.
    pub first_choosing_row: usize,
    pub choosing_rows: usize,
    pub test_rows: usize,
    /// For the original, on one worker.
    pub row_secs: f64,
    /// What the problem's review of the test takes.
    pub review_secs: f64,
}

impl Plan {
    pub(crate) fn has_artifacts(&self) -> bool {
        !matches!(self.product, Product::Settings { .. })
    }
}

impl RowCosts {
    pub(crate) const FINALISTS: usize = 2;

    /// One worker's time for choosing among changes like `leader`, and for testing one.
    pub fn secs(&self, leader: Option<Best>) -> f64 {
        let own = leader.map_or(self.row_secs, |best| best.step_secs);
        let choosing = self.choosing_rows as f64 * (Self::FINALISTS as f64 * own + self.row_secs);
        1.15 * (choosing + self.test_rows as f64 * (own + self.row_secs) + self.review_secs)
    }
}

impl EpisodeCosts {
    /// `episodes` rounded down to whole batches, and at least one.
    pub fn in_batches(&self, episodes: usize) -> usize {
        (episodes / self.batch).max(1) * self.batch
    }

    /// An episode of this artifact, or of the baseline.
    pub(crate) fn of(&self, best: Option<Best>) -> Cost {
        let steps = best.map(|best| best.episode_steps).filter(|&steps| steps > 0.0).unwrap_or(self.episode_steps);
        let step_secs = best.map_or(0.0, |best| best.step_secs).max(self.step_secs);
        Cost { steps, secs: steps * step_secs }
    }

    /// A test episode of this cost, with the incumbent's on the same seed.
    pub(crate) fn with_incumbent(&self, own: Cost) -> Cost {
        self.incumbent.map_or(own, |other| Cost { steps: own.steps + other.steps, secs: own.secs + other.secs })
    }

    /// The share of the limits to keep back for choosing an artifact and testing it.
    pub fn reserved_share(&self, budget: &Budget, leader: Option<Best>, is_climbing: bool) -> f64 {
        let own = self.of(leader);
        let baseline = self.of(None);
        let paired = self.with_incumbent(own);
        let pair = budget.share(paired.steps + baseline.steps, paired.secs + baseline.secs);
        let side_by_side = if budget.limits.secs.is_some() { budget.workers } else { 1 };
        let fewest = FEWEST_TEST_EPISODES.max(side_by_side).next_multiple_of(self.batch) as f64 * pair;
        // A comparison with what the user has needs all the episodes that it can get.
        let is_brief = is_climbing && self.incumbent.is_none();
        let most = if is_brief { (BRIEF_TEST.1 * pair).clamp(BRIEF_TEST.0, TEST_SHARE) } else { TEST_SHARE };
        let test = (1.5 * MOST_TEST_EPISODES as f64 * pair).min(most).max(fewest);
        let episode = budget.share(own.steps, own.secs);
        let choosing = if CHOOSING_SHARE / episode >= 12.0 { CHOOSING_SHARE.min(2e5 * episode) } else { 0.0 };
        (test + choosing).min(MOST_RESERVED)
    }
}
