//! Turns limits and the environment's pace into the sizes of trials, validations and the test.
//!
//! With a limit on time or steps, a cost is a share of the whole: of whichever limit it uses more of. With trials of
//! a fixed length, a cost is a share of that length. Without a time budget nothing here depends on a measured time.

use rlsmith_learn::{Config, flops_per_step};
use rlsmith_search::{Lengths, Pruning};

use crate::check::{Checkup, FEWEST_TEST_EPISODES, TEST_SHARE};
use crate::executor::Pool;
use crate::request::{Goal, Limits, Request, Strategy};
use crate::trial::Trial;
use crate::work::{Allowance, Best, Validation};

pub(super) const MOST_TEST_EPISODES: usize = 1000;
/// The share of a limit for choosing among the finalists' policies.
pub(super) const CHOOSING_SHARE: f64 = 0.04;
/// The share of a first trial that goes to validating it.
const VALIDATION_SHARE: f64 = 0.15;
/// How many first trials would fit one after another in the whole budget.
const FIRST_TRIALS_IN_A_ROW: f64 = 20.0;
/// Rough paces. They size the first trials and plan schedules; what a trial really gets is measured.
const FLOPS_PER_SEC: f64 = 55e9;
const LEARNING_SECS: f64 = 8e-6;
const ACTING_SECS: f64 = 1e-6;
const NATIVE_STEP_SECS: f64 = 1e-7;
const FOREIGN_STEP_SECS: f64 = 3e-5;
/// From this cost of a step on, learning much from each matters more than learning quickly.
const SLOW_STEP_SECS: f64 = 4e-4;
/// The nominal time of a trial when only their number is limited.
const COUNTED_TRIAL_SECS: f64 = 3.0;
/// How many turns each member of a population gets, of a budget and of a fixed length.
const TURNS: f64 = 16.0;
pub(super) const TURNS_OF_FIXED_LENGTH: usize = 10;
/// Chosen on recorded learning curves; see docs/search.md.
const PRUNING: Pruning = Pruning { at: 0.3, keep: 0.5 };

pub(super) struct Plan {
    pub request: Request,
    pub limits: Limits,
    pub checkup: Checkup,
    pub workers: usize,
    /// A cluster's machines are taken to be like this one.
    pub workers_on_a_machine: usize,
    /// How many instances a worker may keep alive.
    pub max_instances: Option<usize>,
    pub is_native: bool,
    pub lengths: Lengths,
    /// Set if every trial trains for this many steps.
    fixed_steps: Option<u64>,
    step_secs: f64,
}

impl Plan {
    pub fn new(request: Request, checkup: Checkup, pool: &Pool, is_native: bool) -> Self {
        let limits = request.limits();
        let nominal = if is_native { NATIVE_STEP_SECS } else { FOREIGN_STEP_SECS };
        let (fixed_steps, pruning) = match &request.goal {
            // Where trials are what is counted, stopping one early would buy nothing.
            Goal::Fit(search) => (
                search.trial_steps,
                Some(PRUNING).filter(|_| limits.trials.is_none() && search.strategy == Strategy::Race),
            ),
            Goal::Train(training) => (Some(training.steps), None),
            Goal::Tune(_) => unreachable!("a study has a driver of its own"),
        };
        let mut plan = Self {
            step_secs: if limits.secs.is_some() { checkup.step_secs } else { nominal },
            workers: pool.len(),
            workers_on_a_machine: pool.len().min(if pool.is_cluster() { crate::executor::cores() } else { usize::MAX }),
            max_instances: pool.max_instances,
            lengths: Lengths::Fixed(pruning),
            request,
            limits,
            checkup,
            is_native,
            fixed_steps,
        };
        if fixed_steps.is_none() && (plan.limits.secs.is_some() || plan.limits.env_steps.is_some()) {
            plan.lengths = plan.adaptive_lengths();
        }
        plan
    }

    fn adaptive_lengths(&self) -> Lengths {
        let step = self.share(1.0, self.step_secs + LEARNING_SECS);
        // The most that one worker can be given. Steps can all go to one, but are better split.
        let serial = if self.limits.secs.is_some() { 1.0 / self.workers as f64 } else { 0.5 };
        let useful_steps = (20.0 * self.checkup.mean_episode_steps)
            .clamp(2000.0, 10_000.0)
            .max(5.0 * self.batch() as f64 * self.checkup.mean_episode_steps);
        let floor = (useful_steps * step).max(self.share(0.0, 0.25)).min(0.4 * serial);
        if let Some(members) = self.members() {
            // SEARL is one trial, whose turn has room for a generation of its own members.
            let sharing = if members > 1 { members as f64 } else { 6.0 };
            let turn = (0.85 / (TURNS * sharing)).min(serial / TURNS).max(floor / 2.0);
            return Lengths::Adaptive { first: turn, shortest: turn, longest: turn };
        }
        let first = (serial / FIRST_TRIALS_IN_A_ROW).min(2e6 * step).max(floor);
        Lengths::Adaptive { first, shortest: floor.max(first / 3.0), longest: first.max(serial / 6.0) }
    }

    /// For a strategy that trains a population in turns, how many trials are alive at once.
    pub fn members(&self) -> Option<usize> {
        match &self.request.goal {
            Goal::Fit(search) if search.strategy == Strategy::Pbt => Some(search.population() as usize),
            Goal::Fit(search) if search.strategy == Strategy::Searl => Some(1),
            _ => None,
        }
    }

    /// A vector environment plays this many episodes at once, so fewer cost no less.
    pub fn batch(&self) -> usize {
        self.checkup.facts.fixed_instances.unwrap_or(1).max(1)
    }

    /// `episodes` rounded down to whole batches, and at least one.
    pub fn in_batches(&self, episodes: usize) -> usize {
        (episodes / self.batch()).max(1) * self.batch()
    }

    pub fn is_training(&self) -> bool {
        matches!(self.request.goal, Goal::Train(_))
    }

    /// Whether the environment's steps, more than the learner's arithmetic, are what runs out.
    pub fn steps_are_scarce(&self) -> bool {
        let by_steps = self.limits.env_steps.is_some() && self.share(1.0, 0.0) > self.share(0.0, SLOW_STEP_SECS);
        by_steps
            || self.members() == Some(1)
            || self.step_secs > SLOW_STEP_SECS
            || self.fixed_steps.is_some_and(|steps| steps <= 30_000)
    }

    /// The share of the limits that this much work takes.
    pub fn share(&self, env_steps: f64, secs: f64) -> f64 {
        let of_time = self.limits.secs.map_or(0.0, |limit| secs / (limit * self.workers as f64));
        of_time.max(self.limits.env_steps.map_or(0.0, |limit| env_steps / limit as f64))
    }

    pub fn cost(&self, trial: &Trial, train_steps: u64, env_steps: u64, secs: f64) -> f64 {
        match self.lengths {
            Lengths::Fixed(_) => train_steps as f64 / trial.planned_steps.max(1) as f64,
            Lengths::Adaptive { .. } => self.share(env_steps as f64, secs),
        }
    }

    /// The steps that a new trial of this cost is expected to train for.
    pub fn planned_steps(&self, config: &Config, cost: f64) -> u64 {
        let secs = self.step_secs + flops_per_step(config, &self.checkup.spaces) / FLOPS_PER_SEC;
        let turns = if self.members().is_some() { TURNS / 2.0 } else { 1.0 };
        let steps = match self.lengths {
            Lengths::Fixed(_) => COUNTED_TRIAL_SECS / secs,
            Lengths::Adaptive { .. } => (1.0 - VALIDATION_SHARE) * turns * cost / self.share(1.0, secs),
        };
        self.fixed_steps.unwrap_or((steps as u64).max(1))
    }

    /// What a trial may spend for `cost`, with this much left for the search.
    pub fn allowance(&self, trial: &Trial, cost: f64, steps_left: Option<u64>, secs_left: Option<f64>) -> Allowance {
        match self.lengths {
            Lengths::Fixed(_) => {
                let train_steps = (cost * trial.planned_steps as f64).round() as u64;
                // Validation's share has a generous ceiling, so that parallel trials can each be promised their steps.
                Allowance {
                    train_steps: Some(train_steps),
                    env_steps: steps_left.map(|left| left.min(2 * train_steps + 5000)),
                    secs: secs_left,
                }
            }
            Lengths::Adaptive { .. } => Allowance {
                train_steps: (self.members().is_none() && has_schedule(&trial.config)).then_some(trial.planned_steps),
                env_steps: self.limits.env_steps.map(|limit| (cost * limit as f64) as u64),
                secs: self.limits.secs.map(|limit| cost * limit * self.workers as f64),
            },
        }
    }

    /// Whether a trial can be trained further after a segment of this cost.
    pub fn may_go_on(&self, trial: &Trial, cost: f64) -> bool {
        match self.lengths {
            _ if self.members().is_some() => true,
            Lengths::Fixed(_) => self.cost(trial, trial.train_steps, 0, 0.0) + cost < 0.99,
            Lengths::Adaptive { .. } => !has_schedule(&trial.config),
        }
    }

    /// Episode counts depend on `episode_steps` alone, which only grows, so that trials share their episodes.
    pub fn validation(&self, cost: f64, episode_steps: f64) -> Validation {
        let episode_steps = episode_steps.max(1.0);
        if self.is_training() {
            return Validation { points: 20, episodes: 0, confirming_episodes: 0, episode_steps: episode_steps as u64 };
        }
        let (first, steps) = match self.lengths {
            Lengths::Adaptive { first, .. } => {
                (first, VALIDATION_SHARE * first / self.share(1.0, self.step_secs + ACTING_SECS))
            }
            Lengths::Fixed(_) => {
                let usual =
                    self.fixed_steps.map_or(COUNTED_TRIAL_SECS / (self.step_secs + ACTING_SECS), |steps| steps as f64);
                let is_free = self.is_native && self.limits.env_steps.is_none();
                (1.0, (VALIDATION_SHARE * usual).max(if is_free { usual.min(50_000.0) } else { 0.0 }))
            }
        };
        // Whole powers of two keep the counts the same while lengths drift.
        let affordable = 1 << (steps / episode_steps).clamp(4.0, 8192.0).log2().round() as usize;
        let (episodes, confirming_episodes) =
            if affordable < 16 { (3, 0) } else { ((affordable / 16).max(2), affordable / 2) };
        let (episodes, confirming_episodes) =
            (self.in_batches(episodes), confirming_episodes / self.batch() * self.batch());
        if self.members().is_some() {
            // Members are compared by their latest policies, so one good look at the end of a turn serves best.
            let episodes = self.in_batches(((affordable as f64 * (cost / first).min(1.0)) as usize).max(3));
            return Validation { points: 1, episodes, confirming_episodes: 0, episode_steps: episode_steps as u64 };
        }
        let points = ((affordable - confirming_episodes) / episodes) as f64 * cost / first;
        Validation {
            points: (points as usize).clamp(2, 16),
            episodes,
            confirming_episodes,
            episode_steps: episode_steps as u64,
        }
    }

    /// The steps and seconds of an episode of this policy, or of random play.
    pub fn episode_cost(&self, best: Option<Best>) -> (f64, f64) {
        let steps =
            best.map(|best| best.episode_steps).filter(|&steps| steps > 0.0).unwrap_or(self.checkup.mean_episode_steps);
        (steps, steps * best.map_or(0.0, |best| best.step_secs).max(self.step_secs))
    }

    /// How many episodes of this cost fit in `share` of the limits. With no limit on time or steps, the share is
    /// one of the `spent` steps.
    pub fn episodes_in(&self, share: f64, (steps, secs): (f64, f64), spent: u64) -> f64 {
        match self.limits.secs.is_some() || self.limits.env_steps.is_some() {
            true => share / self.share(steps, secs),
            false => (share * spent as f64).max(share * if self.is_native { 3e6 } else { 2e4 }) / steps,
        }
    }

    /// The share of the limits to keep back for choosing a policy and testing it.
    pub fn closing_share(&self, leader: Option<Best>) -> f64 {
        let ((steps, secs), (random_steps, random_secs)) = (self.episode_cost(leader), self.episode_cost(None));
        let pair = self.share(steps + random_steps, secs + random_secs);
        let fewest = FEWEST_TEST_EPISODES.max(self.workers).next_multiple_of(self.batch()) as f64 * pair;
        let test = (1.5 * MOST_TEST_EPISODES as f64 * pair).min(TEST_SHARE).max(fewest);
        let choosing = Some(CHOOSING_SHARE).filter(|share| share / self.share(steps, secs) >= 12.0).unwrap_or(0.0);
        (test + choosing.min(2e5 * self.share(steps, secs))).min(0.5)
    }
}

/// A schedule that falls to zero needs the length known in advance.
fn has_schedule(config: &Config) -> bool {
    config.values().values().any(|value| value.as_str().is_some_and(|text| text.starts_with("lin_")))
}
