//! What a run has spent, and what is left for its search once the test has been kept back.

use rlsmith_base::text;
use rlsmith_search::statistics::mean;
use rlsmith_search::{self as search, Lengths, Origin};

use super::{Run, practice};
use crate::plan::{MOST_RESERVED, Product};
use crate::supervisor::Supervisor;
use crate::trial::{Detail, Merit, Trial};

impl<D: Detail> Run<'_, D> {
    pub(crate) fn env_steps(&self, supervisor: &Supervisor) -> u64 {
        supervisor.env_steps + self.trials().iter().map(|trial| trial.env_steps).sum::<u64>()
    }

    /// How many trials there are, and the steps that they have trained for.
    pub(crate) fn work_done(&self) -> (usize, u64) {
        (self.trials().len(), self.trials().iter().map(|trial| trial.train_steps).sum())
    }

    /// A strategy may also have nothing left to try, so time is blamed only when it is short.
    pub(crate) fn idle_extension_warning(&self, supervisor: &Supervisor) -> String {
        let fact = "this extension trained nothing, and only tested the run again";
        let needed = self.training_secs();
        match self.secs_left(supervisor) {
            Some(left) if left < needed => {
                format!("{fact}: a trial needs about {} besides the test; give a larger --budget", text::secs(needed))
            }
            _ => fact.into(),
        }
    }

    /// The share of the limits that a test on episodes leaves for the search.
    fn search_share(&self) -> f64 {
        match self.plan.product {
            Product::Artifact(costs) => {
                let leader = self.leader();
                let practice = leader.map(|trial| practice(trial, &self.plan, &self.budget)).unwrap_or_default();
                let is_climbing = search::is_climbing(&practice, costs.baseline.mean);
                1.0 - costs.reserved_share(&self.budget, leader.and_then(|trial| trial.best), is_climbing)
            }
            Product::Change(rows) => {
                let secs = rows.secs(self.leader().and_then(|trial| trial.best));
                1.0 - self.budget.share(0.0, secs).min(MOST_RESERVED)
            }
            Product::Estimated { reserved_secs } => {
                1.0 - self.budget.share(0.0, reserved_secs * self.budget.workers as f64).min(MOST_RESERVED)
            }
            Product::Settings { .. } => 1.0,
        }
    }

    /// How long a whole training of the likely winner takes, with a margin; 0 until one has finished.
    fn training_secs(&self) -> f64 {
        let root = |trial: &Trial<D>| if let Origin::Repeat { of } = trial.origin { of } else { trial.id };
        let Some(leader) = self.leader().map(root) else { return 0.0 };
        let seeds = self.searched().filter(|trial| root(trial) == leader && trial.best.is_some());
        1.1 * mean(&seeds.map(|trial| trial.secs).collect::<Vec<_>>())
    }

    /// When the search must end, on the run's clock.
    pub(crate) fn end_secs(&self, supervisor: &Supervisor) -> Option<f64> {
        let limit = self.budget.limits.secs?;
        // For closing environments and files.
        let margin = (0.02 * limit).min(1.0);
        Some(match self.plan.product {
            Product::Artifact(_) | Product::Change(_) | Product::Estimated { .. } => {
                limit * self.search_share() - margin
            }
            Product::Settings { test_seeds, runs_each } => {
                let rounds = runs_each * test_seeds.div_ceil(supervisor.width() as u64) as f64;
                limit - (rounds * self.training_secs() + margin).min(MOST_RESERVED * limit)
            }
        })
    }

    /// Until the search must end.
    pub fn secs_left(&self, supervisor: &Supervisor) -> Option<f64> {
        self.end_secs(supervisor).map(|end| (end - supervisor.now()).max(0.0))
    }

    /// The search's steps that are neither spent nor promised to a segment.
    pub fn steps_left(&self, supervisor: &Supervisor) -> Option<u64> {
        let limit = self.budget.limits.env_steps?;
        let promised: u64 = self.trials().iter().filter_map(|trial| trial.running()?.plan.allowance.env_steps).sum();
        Some(((limit as f64 * self.search_share()) as u64).saturating_sub(self.env_steps(supervisor) + promised))
    }

    pub(crate) fn has_reached_target(&self) -> bool {
        let Some(target) = self.budget.limits.target else { return false };
        self.leader().is_some_and(|leader| self.merit(leader) >= Merit::new(self.direction, Some(target), 0.0))
    }

    /// The budget as a strategy sees it.
    pub(crate) fn remaining(&self, supervisor: &Supervisor) -> search::Budget {
        let limits = &self.budget.limits;
        let now = supervisor.now();
        let of_trials = limits.trials.map_or(0.0, |limit| self.searched().count() as f64 / limit as f64);
        if !self.plan.has_artifacts() {
            // A training that would not end in time is worth nothing.
            let of_time = self.end_secs(supervisor).map_or(0.0, |end| (now + self.training_secs()) / end);
            let used = of_time.max(of_trials);
            return search::Budget { used, reach: 1.0, may_start: used < 1.0 };
        }
        let secs_left = self.secs_left(supervisor);
        let steps_left = self.steps_left(supervisor);
        let of_time = secs_left.map_or(0.0, |left| 1.0 - left / (left + now));
        let of_steps = match steps_left.zip(limits.env_steps) {
            Some((left, limit)) => 1.0 - left as f64 / (limit as f64 * self.search_share()),
            None => 0.0,
        };
        search::Budget {
            used: of_trials.max(of_time).max(of_steps),
            reach: self.reach(secs_left, steps_left),
            may_start: of_trials < 1.0,
        }
    }

    /// The most that one more piece of work may cost.
    fn reach(&self, secs_left: Option<f64>, steps_left: Option<u64>) -> f64 {
        let reaches = match self.plan.lengths {
            Lengths::Adaptive { .. } => [
                secs_left.map(|left| self.budget.share(0.0, left)),
                steps_left.map(|left| self.budget.share(left as f64, 0.0)),
            ],
            // A trial is started if one like the cheapest so far could finish.
            Lengths::Fixed(_) => {
                let Some(first) = self.trials().first() else { return f64::INFINITY };
                let whole = || self.trials().iter().filter(|trial| trial.train_steps >= trial.planned_steps);
                let secs = || whole().map(|trial| trial.secs).min_by(f64::total_cmp).unwrap_or(0.0);
                let steps = || whole().map(|trial| trial.env_steps).min().unwrap_or(first.planned_steps);
                [
                    secs_left.map(|left| left / secs().max(0.05)),
                    steps_left.map(|left| left as f64 / steps().max(1) as f64),
                ]
            }
        };
        reaches.into_iter().flatten().fold(f64::INFINITY, f64::min)
    }
}
