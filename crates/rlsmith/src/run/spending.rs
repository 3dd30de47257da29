//! What a run has spent, and what is left for its search.

use rlsmith_search::{Budget, Lengths};

use super::driver::Driver;
use crate::request::Goal;
use crate::trial::Trial;

impl Driver<'_> {
    pub fn env_steps(&self) -> u64 {
        self.crew.env_steps + self.trials.iter().map(|trial| trial.env_steps).sum::<u64>()
    }

    /// The share of the limits that the search may use.
    fn search_share(&self) -> f64 {
        1.0 - self.plan.closing_share(self.leader().and_then(|trial| trial.best))
    }

    /// When the search must end, on the run's clock. The margin is for closing environments and files.
    pub fn end_secs(&self) -> Option<f64> {
        self.plan.limits.secs.map(|limit| limit * self.search_share() - (0.02 * limit).min(1.0))
    }

    /// The steps that are neither spent nor promised to a segment.
    pub fn steps_left(&self) -> Option<u64> {
        let promised: u64 = self.trials.iter().filter_map(|trial| trial.stint.as_ref()?.allowance.env_steps).sum();
        self.plan
            .limits
            .env_steps
            .map(|limit| ((limit as f64 * self.search_share()) as u64).saturating_sub(self.env_steps() + promised))
    }

    pub fn has_reached_target(&self) -> bool {
        self.plan.limits.target.is_some_and(|target| self.leader().and_then(Trial::score) >= Some(target))
    }

    pub fn budget(&self) -> Budget {
        let (limits, plan) = (&self.plan.limits, &self.plan);
        let (secs_left, steps_left) =
            (self.end_secs().map(|end| (end - self.clock.secs()).max(0.0)), self.steps_left());
        let used = [
            secs_left.map(|left| 1.0 - left / (left + self.clock.secs())),
            steps_left
                .zip(limits.env_steps)
                .map(|(left, limit)| 1.0 - left as f64 / (limit as f64 * self.search_share())),
            limits.trials.map(|limit| self.trials.len() as f64 / limit as f64),
        ];
        let reach = match plan.lengths {
            Lengths::Adaptive { .. } => {
                [secs_left.map(|left| plan.share(0.0, left)), steps_left.map(|left| plan.share(left as f64, 0.0))]
            }
            // A trial is started if one like the cheapest so far could finish.
            Lengths::Fixed(_) => {
                let whole = || self.trials.iter().filter(|trial| trial.train_steps >= trial.planned_steps);
                let (secs, steps) = (
                    whole().map(|trial| trial.secs).min_by(f64::total_cmp),
                    whole().map(|trial| trial.env_steps).min(),
                );
                let steps = steps.or(self.trials.first().map(|trial| trial.planned_steps));
                [
                    secs_left.filter(|_| !self.trials.is_empty()).map(|left| left / secs.unwrap_or(0.0).max(0.05)),
                    steps_left.zip(steps).map(|(left, steps)| left as f64 / steps.max(1) as f64),
                ]
            }
        };
        Budget {
            used: used.into_iter().flatten().fold(0.0, f64::max),
            reach: reach.into_iter().flatten().fold(f64::INFINITY, f64::min),
            may_start: limits.trials.is_none_or(|limit| (self.trials.len() as u64) < limit),
        }
    }

    pub fn update_status(&mut self, has_news: bool) {
        if has_news {
            self.crew.status.trials =
                self.trials.iter().filter(|trial| trial.stint.is_none() || trial.best.is_some()).count();
            self.crew.status.best =
                self.leader().and_then(|trial| Some((trial.score()?, trial.config.algorithm().name())));
        }
        let running = self.lanes.keys().map(|&lane| self.crew.pool.env_steps(lane));
        let (steps, limits) = ((self.env_steps() + running.sum::<u64>()) as f64, &self.plan.limits);
        let step_limit =
            if let Goal::Train(training) = &self.plan.request.goal { Some(training.steps) } else { limits.env_steps };
        let shares = [
            limits.secs.map(|limit| self.clock.secs() / limit),
            step_limit.map(|limit| steps / limit as f64),
            limits.trials.map(|limit| self.crew.status.trials as f64 / limit as f64),
        ];
        self.crew.status.done = shares.into_iter().flatten().fold(0.0, f64::max).min(1.0);
    }
}
