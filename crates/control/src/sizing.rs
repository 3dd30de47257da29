//! Turns limits and the environment's pace into the sizes of trials and validations.
//!
//! With a limit on time or steps, a cost is a share of the whole. With trials of a fixed length, a cost is a share of
//! that length. Without a time budget nothing here depends on a measured time.

use rlsmith_engine::{Allowance, Budget, Cost, EpisodeCosts, Setup, Validation};
use rlsmith_learn::{Config, flops_per_step};
use rlsmith_search::{Lengths, Pruning};

use crate::check::EnvCheck;
use crate::detail::Trial;
use crate::request::{Goal, Request, Strategy};

/// The share of a first trial that goes to validating it.
const VALIDATION_SHARE: f64 = 0.15;
/// How many first trials would fit one after another in the whole budget.
const FIRST_TRIALS_IN_A_ROW: f64 = 20.0;
/// The same in a contest. Play against fixed opponents stops improving long before self-play does, so the curves cannot
/// say how long a trial needs.
const CONTEST_TRIALS_IN_A_ROW: f64 = 4.0;
const MOST_CONTEST_EPISODES: usize = 1024;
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
const LONG_TRIAL_SECS: f64 = 1.0;
/// How many turns each member of a population gets, of a budget and of a fixed length.
const TURNS: f64 = 16.0;
pub(crate) const TURNS_OF_FIXED_LENGTH: usize = 10;

pub(crate) struct Sizing {
    pub budget: Budget,
    pub check: EnvCheck,
    pub costs: EpisodeCosts,
    pub lengths: Lengths,
    /// How many instances a worker may keep alive.
    pub max_instances: Option<usize>,
    /// For a strategy that trains a population in turns, how many trials are alive at once.
    pub members: Option<usize>,
    /// Whether the run is one training, which validates nothing.
    pub is_training: bool,
    is_native: bool,
    /// Set if every trial trains for this many steps.
    fixed_steps: Option<u64>,
}

impl Sizing {
    pub fn new(request: &Request, check: EnvCheck, setup: &Setup, workers: usize) -> Self {
        let limits = &setup.budget.limits;
        let (fixed_steps, is_race, members) = match &request.goal {
            Goal::Fit(search) => (search.trial_steps, search.strategy == Strategy::Race, search.members()),
            Goal::Train(training) => (Some(training.steps), false, None),
        };
        // Where trials are what is counted, stopping one early would buy nothing.
        let pruning = (is_race && limits.trials.is_none()).then_some(Pruning::USUAL);
        let nominal_step_secs = if setup.is_native { NATIVE_STEP_SECS } else { FOREIGN_STEP_SECS };
        let costs = EpisodeCosts {
            baseline: check.random,
            episode_steps: check.mean_episode_steps,
            step_secs: if limits.secs.is_some() { check.step_secs / check.at_once() as f64 } else { nominal_step_secs },
            batch: check.facts.fixed_instances.unwrap_or(check.at_once()).max(1),
            nominal_steps: if setup.is_native { 3e6 } else { 2e4 },
            incumbent: check
                .baseline
                .map(|own| Cost { steps: own.episode_steps, secs: own.episode_steps * own.step_secs }),
            follows_training: false,
        };
        let mut sizing = Self {
            budget: Budget { workers: workers.min(setup.budget.workers), ..setup.budget.clone() },
            check,
            costs,
            lengths: Lengths::Fixed(pruning),
            max_instances: request.env.instances_for_each(setup.budget.workers),
            members,
            is_training: matches!(request.goal, Goal::Train(_)),
            is_native: setup.is_native,
            fixed_steps,
        };
        if fixed_steps.is_none() && limits.bound_work() {
            sizing.lengths = sizing.adaptive_lengths();
        }
        let is_comparable = request.env.trains_as_scored() && !sizing.check.spaces.is_contest() && members.is_none();
        sizing.costs.follows_training = is_comparable && sizing.has_long_trials();
        sizing
    }

    /// The fewest from which a trial may learn something.
    fn useful_steps(&self) -> f64 {
        let EpisodeCosts { episode_steps, batch, .. } = self.costs;
        (20.0 * episode_steps).clamp(2000.0, 10_000.0).max(5.0 * batch as f64 * episode_steps)
    }

    /// The cost of a step that is learned from quickly.
    fn step_cost(&self) -> f64 {
        self.budget.share(1.0, self.costs.step_secs + LEARNING_SECS)
    }

    /// The most that one worker can be given. Steps can all go to one, but are better split.
    fn serial_share(&self) -> f64 {
        if self.budget.limits.secs.is_some() { 1.0 / self.budget.workers as f64 } else { 0.5 }
    }

    /// Whether the steps suffice for no more than a few trials in a row.
    pub fn is_tight(&self) -> bool {
        self.fixed_steps.is_none()
            && self.steps_are_scarce()
            && self.useful_steps() * self.step_cost() > 0.5 * self.serial_share()
    }

    /// How many updates, each of this many seconds, a step is worth waiting for. Up to `most` where time is no limit.
    pub fn updates_per_step(&self, update_secs: f64, most: u64) -> u64 {
        let affordable = match self.budget.limits.secs {
            None => f64::MAX,
            Some(_) => self.step_cost() / self.budget.share(0.0, update_secs),
        };
        (affordable as u64).min(most)
    }

    fn adaptive_lengths(&self) -> Lengths {
        let Self { budget, costs, .. } = self;
        let (step, serial) = (self.step_cost(), self.serial_share());
        let floor = (self.useful_steps() * step).max(budget.share(0.0, 0.25)).min(0.4 * serial);
        if let Some(members) = self.members {
            // SEARL is one trial, whose turn has room for a generation of its own members.
            let sharing = if members > 1 { members as f64 } else { 6.0 };
            let turn = (0.85 / (TURNS * sharing)).min(serial / TURNS).max(floor / 2.0);
            return Lengths::Adaptive { first: turn, shortest: turn, longest: turn };
        }
        if self.check.spaces.is_contest() {
            let length = (serial / CONTEST_TRIALS_IN_A_ROW).max(floor);
            return Lengths::Adaptive { first: length, shortest: length, longest: length };
        }
        if self.is_tight() {
            // One trial that learns something is worth more than several that do not.
            let whole = 1.0 - costs.reserved_share(budget, None, false);
            let first =
                (self.useful_steps() * step).min(if budget.limits.secs.is_some() { whole * serial } else { whole });
            return Lengths::Adaptive { first, shortest: first / 2.0, longest: first };
        }
        let first = (serial / FIRST_TRIALS_IN_A_ROW).min(2e6 * step).max(floor);
        Lengths::Adaptive { first, shortest: floor.max(first / 3.0), longest: first.max(serial / 6.0) }
    }

    /// Whether there are too few instances for validation to have its own.
    pub fn takes_turns(&self) -> bool {
        self.max_instances.is_some_and(|most| most < 2 * self.check.at_once())
    }

    /// 0 without a time budget.
    pub fn first_trial_secs(&self) -> f64 {
        let Lengths::Adaptive { first, .. } = self.lengths else { return 0.0 };
        self.budget.limits.secs.map_or(0.0, |secs| first * secs * self.budget.workers as f64)
    }

    /// In shorter ones nearly every start is climbing, and it is the choice among them that pays.
    pub fn has_long_trials(&self) -> bool {
        self.first_trial_secs() >= LONG_TRIAL_SECS
    }

    /// Whether the environment's steps, more than the learner's arithmetic, are what runs out.
    pub fn steps_are_scarce(&self) -> bool {
        self.steps_are_dear() || self.members == Some(1) || self.fixed_steps.is_some_and(|steps| steps <= 30_000)
    }

    /// Whether a step is slow, or uses up much of a limit on steps. Short trials alone do not make it so.
    pub fn steps_are_dear(&self) -> bool {
        let budget = &self.budget;
        let by_steps = budget.limits.env_steps.is_some() && budget.share(1.0, 0.0) > budget.share(0.0, SLOW_STEP_SECS);
        by_steps || self.costs.step_secs > SLOW_STEP_SECS
    }

    /// The steps that a new trial of this cost is expected to train for.
    pub fn planned_steps(&self, config: &Config, cost: f64) -> u64 {
        if let Some(steps) = self.fixed_steps {
            return steps;
        }
        let secs = self.costs.step_secs + flops_per_step(config, &self.check.spaces) / FLOPS_PER_SEC;
        let turns = if self.members.is_some() { TURNS / 2.0 } else { 1.0 };
        let steps = match self.lengths {
            Lengths::Fixed(_) => COUNTED_TRIAL_SECS / secs,
            Lengths::Adaptive { .. } => (1.0 - VALIDATION_SHARE) * turns * cost / self.budget.share(1.0, secs),
        };
        (steps as u64).max(1)
    }

    /// What a trial may spend for `cost`, with this much left for the search.
    pub fn allowance(&self, trial: &Trial, cost: f64, steps_left: Option<u64>, secs_left: Option<f64>) -> Allowance {
        let limits = &self.budget.limits;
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
                train_steps: (self.members.is_none() && has_schedule(trial)).then_some(trial.planned_steps),
                env_steps: limits.env_steps.map(|limit| (cost * limit as f64) as u64),
                secs: limits.secs.map(|limit| cost * limit * self.budget.workers as f64),
            },
        }
    }

    /// Whether a trial can be trained further after a segment of this cost.
    pub fn may_go_on(&self, trial: &Trial, cost: f64) -> bool {
        match self.lengths {
            _ if self.members.is_some() => true,
            Lengths::Fixed(_) => trial.train_steps as f64 / trial.planned_steps.max(1) as f64 + cost < 0.99,
            Lengths::Adaptive { .. } => !has_schedule(trial),
        }
    }

    /// Episode counts follow `episode_steps`, which only grows, so that trials of one cost share their episodes.
    pub fn validation(&self, cost: f64, episode_steps: f64) -> Validation {
        let episode_steps = episode_steps.max(1.0);
        let none = Validation { points: 20, episodes: 0, confirming_episodes: 0, episode_steps: episode_steps as u64 };
        if self.is_training {
            return none;
        }
        let costs = &self.costs;
        let acting_secs = costs.step_secs + ACTING_SECS;
        let (first, steps) = match self.lengths {
            Lengths::Adaptive { first, .. } => (first, VALIDATION_SHARE * first / self.budget.share(1.0, acting_secs)),
            Lengths::Fixed(_) => {
                let usual = self.fixed_steps.map_or(COUNTED_TRIAL_SECS / acting_secs, |steps| steps as f64);
                let is_free = self.is_native && self.budget.limits.env_steps.is_none();
                (1.0, (VALIDATION_SHARE * usual).max(if is_free { usual.min(50_000.0) } else { 0.0 }))
            }
        };
        // Whole powers of two keep the counts the same while lengths drift.
        let affordable = 1 << (steps / episode_steps).clamp(4.0, 8192.0).log2().round() as usize;
        if self.members.is_some() || self.check.spaces.is_contest() {
            // Members are compared by their latest policies, and in self-play the latest has the fewest flaws. So one
            // good look at the end serves best.
            let episodes = costs.in_batches(((affordable as f64 * (cost / first).min(1.0)) as usize).max(3));
            let most = if self.members.is_some() { usize::MAX } else { MOST_CONTEST_EPISODES };
            return Validation { points: 1, episodes: episodes.min(most), ..none };
        }
        if self.is_tight() && steps < 6.0 * episode_steps * costs.batch as f64 {
            // A second look would cost training more than it tells.
            return Validation {
                points: 1,
                episodes: costs.in_batches((steps / episode_steps).clamp(2.0, 4.0) as usize),
                ..none
            };
        }
        let mut episodes = costs.in_batches(if affordable < 16 { 3 } else { (affordable / 16).max(2) });
        let confirming_episodes = if affordable < 16 { 0 } else { affordable / 2 / costs.batch * costs.batch };
        let mut points = ((affordable - confirming_episodes) / episodes) as f64 * cost / first;
        if confirming_episodes == 0 {
            // With nothing to confirm it, the best of many brief looks would only be the luckiest.
            let thoroughness = (cost / first).sqrt().round().max(1.0);
            episodes *= thoroughness as usize;
            points /= thoroughness.powf(1.5);
        }
        Validation { points: (points as usize).clamp(2, 16), episodes, confirming_episodes, ..none }
    }
}

/// A schedule that falls to zero needs the length known in advance.
fn has_schedule(trial: &Trial) -> bool {
    trial.candidate.values.values().any(|value| value.as_str().is_some_and(|text| text.starts_with("lin_")))
}
