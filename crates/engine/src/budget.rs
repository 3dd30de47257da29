//! A run's limits, and the share of them that a piece of work takes.

use rlsmith_base::Error;
use serde::{Deserialize, Serialize};

const DEFAULT_BUDGET_SECS: f64 = 300.0;

/// The first limit reached ends the search.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Limits {
    pub secs: Option<f64>,
    pub env_steps: Option<u64>,
    pub trials: Option<u64>,
    pub target: Option<f64>,
}

impl Limits {
    /// Checks them and a trial's length, and fills in the default budget.
    pub fn settle(&mut self, length: Option<u64>) -> Result<(), Error> {
        let Self { secs, env_steps, trials, target } = self;
        if secs.is_some_and(|secs| !(secs > 0.0 && secs <= 1e9)) || [*env_steps, *trials, length].contains(&Some(0)) {
            return Err(Error::Input("a limit is zero or out of range; give each a positive value".into()));
        }
        if target.is_some_and(|target| !target.is_finite()) {
            return Err(Error::Input("the target is not a finite number; give the score at which to stop".into()));
        }
        if secs.is_none() && env_steps.is_none() && trials.is_none() {
            *secs = Some(DEFAULT_BUDGET_SECS);
        }
        Ok(())
    }

    /// Whether time or steps are limited, and not only the number of trials.
    pub fn bound_work(&self) -> bool {
        self.secs.is_some() || self.env_steps.is_some()
    }
}

/// A piece of work on one worker.
#[derive(Clone, Copy, Debug)]
pub struct Cost {
    pub steps: f64,
    pub secs: f64,
}

#[derive(Clone, Debug)]
pub struct Budget {
    pub limits: Limits,
    /// As many as there were when the session began.
    pub workers: usize,
}

impl Budget {
    /// The share of the limits that this much work takes: of whichever limit it uses more of.
    pub fn share(&self, env_steps: f64, secs: f64) -> f64 {
        let of_time = self.limits.secs.map_or(0.0, |limit| secs / (limit * self.workers as f64));
        let of_steps = self.limits.env_steps.map_or(0.0, |limit| env_steps / limit as f64);
        of_time.max(of_steps)
    }

    /// How many pieces of this cost fit in `share` of the limits. With no limit on time or steps, the share is one
    /// of `nominal_steps`.
    pub fn count_in(&self, share: f64, cost: Cost, nominal_steps: f64) -> f64 {
        if self.limits.bound_work() {
            share / self.share(cost.steps, cost.secs)
        } else {
            share * nominal_steps / cost.steps
        }
    }
}
