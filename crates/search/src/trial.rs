//! What a strategy sees and says. Costs are in one unit of the caller's choosing, and scores are maximised.

use serde::{Deserialize, Serialize};

use crate::Point;

/// A trial that breaks a limit scores this or less, and the less the further it is from keeping it.
pub const INFEASIBLE: f64 = -1e30;

/// Why a trial was started.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Origin {
    /// Entry `index` of the starting configurations.
    Portfolio {
        index: usize,
    },
    Sampled,
    /// Trial `of` again, on another seed.
    Repeat {
        of: usize,
    },
    /// Goes on from the checkpoint of trial `of`, and takes the place of another in a population.
    Offspring {
        of: usize,
        replaces: usize,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum State {
    Running,
    Idle,
    /// Its settings failed, as when a learner diverges.
    Failed,
    /// It failed in a way that says nothing of its settings, as when a worker dies.
    Lost,
}

/// A trial's number is its place in the list.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Trial {
    pub point: Point,
    pub origin: Origin,
    pub state: State,
    /// Spent so far.
    pub cost: f64,
    /// The best estimate of what the trial has to offer.
    pub score: Option<f64>,
    /// About its standard error, from the spread of its episodes; 0 if that is not known.
    #[serde(default)]
    pub error: f64,
    /// Rougher scores along the way, each with the cost spent by then.
    pub curve: Vec<(f64, f64)>,
    /// Likewise the mean score of the training episodes since the point before. Empty if those are scored otherwise.
    #[serde(default)]
    pub practice: Vec<(f64, f64)>,
    /// Whether there is a checkpoint to go on from.
    pub extendable: bool,
    /// The stretches of training that it has had, its ancestors' included.
    pub segments: usize,
}

impl Trial {
    /// The scores on the curve up to `cost`. The margin forgives trials that overran a little.
    pub(crate) fn scores_by(&self, cost: f64) -> impl Iterator<Item = f64> {
        self.curve.iter().filter(move |point| point.0 <= 1.1 * cost).map(|point| point.1)
    }

    pub fn best_by(&self, cost: f64) -> Option<f64> {
        self.scores_by(cost).reduce(f64::max)
    }

    pub(crate) fn is_repeat(&self) -> bool {
        matches!(self.origin, Origin::Repeat { .. })
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Budget {
    /// The share of the search that is spent or promised to running trials.
    pub used: f64,
    /// The most that one more piece of work may cost.
    pub reach: f64,
    /// Whether another trial may be started.
    pub may_start: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Proposal {
    Start {
        point: Point,
        origin: Origin,
        cost: f64,
    },
    /// Train a trial for `cost` more.
    Extend {
        trial: usize,
        cost: f64,
    },
    /// Nothing is worth starting now. With nothing running either, the search is over.
    Nothing,
}

/// Numbers of the trials with a score, best first; the earlier of two equals leads.
pub(crate) fn ranked(scores: impl Iterator<Item = Option<f64>>) -> Vec<usize> {
    let mut scored: Vec<_> = scores.enumerate().filter_map(|(index, score)| Some((index, score?))).collect();
    scored.sort_by(|a, b| b.1.total_cmp(&a.1));
    scored.into_iter().map(|(index, _)| index).collect()
}

/// The first `count` of [`ranked`], without sorting the rest.
pub(crate) fn best_few(scores: impl Iterator<Item = Option<f64>>, count: usize) -> Vec<usize> {
    let mut best: Vec<(usize, f64)> = Vec::new();
    for (index, score) in scores.enumerate().filter_map(|(index, score)| Some((index, score?))) {
        if best.len() < count || best.last().is_some_and(|last| score > last.1) {
            best.insert(best.partition_point(|earlier| earlier.1 >= score), (index, score));
            best.truncate(count);
        }
    }
    best.into_iter().map(|(index, _)| index).collect()
}
