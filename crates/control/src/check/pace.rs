//! What a simulator's pace calls for: instances side by side, and advice on making it faster.

use std::time::Instant;

use rlsmith_engine::{Limits, Supervisor, platform};
use rlsmith_env::{BatchEnv, EnvError, Episodes, Frame, Spaces};
use rlsmith_learn::{Algorithm, Config, Learner, flops_per_step};
use serde::Serialize;

use super::EnvCheck;
use crate::jobs::Probed;
use crate::spec::EnvSpec;

/// From here on a step is long beside the way to another process and back.
pub(crate) const SLOW_STEP_SECS: f64 = 1e-3;
/// A simulator that computes for less than this share of its time is waiting for something else.
const WAITING_SHARE: f64 = 0.25;
/// More would each see too few episodes.
const MOST_SIDE_BY_SIDE: usize = 8;
/// The most of a time budget that a worker should spend building instances.
pub(crate) const BUILDING_SHARE: f64 = 0.15;
/// A simulator that takes less of the time is not worth making faster.
const NOTABLE_SHARE: f64 = 0.3;
/// The learner is timed over about this many operations, and not at all if two updates take ten times as many.
const TIMED_FLOPS: f64 = 3e9;

/// How many instances each worker can step at once to some gain, and the fewer workers that this leaves cores for.
pub(super) fn side_by_side(
    probed: &Probed,
    env: &EnvSpec,
    limits: &Limits,
    supervisor: &Supervisor,
) -> (usize, Option<usize>) {
    let (facts, workers) = (&probed.facts, supervisor.width());
    if probed.secs < SLOW_STEP_SECS * probed.steps as f64 || !facts.can_isolate || facts.fixed_instances.is_some() {
        return (1, None);
    }
    // Training and validation each have their own.
    let buildable = limits.secs.map_or(f64::MAX, |secs| BUILDING_SHARE * secs / (2.0 * probed.build_secs));
    let most =
        env.instances_for_each(workers).unwrap_or(usize::MAX).min(buildable as usize).clamp(1, MOST_SIDE_BY_SIDE);
    if probed.busy_share < WAITING_SHARE {
        return (most, None);
    }
    share_cores(platform::cores(), workers, most, supervisor.has_every_core() && is_timed(limits))
}

/// Where steps are slow, a few long trainings beat many short ones.
fn share_cores(cores: usize, workers: usize, most: usize, may_narrow: bool) -> (usize, Option<usize>) {
    let fewer = cores.div_ceil(most).max(2);
    if may_narrow && 2 * fewer <= workers {
        (cores / fewer, Some(fewer))
    } else {
        ((cores / workers.max(1)).clamp(1, most), None)
    }
}

/// Whether time alone is what runs out.
pub(super) fn is_timed(limits: &Limits) -> bool {
    limits.secs.is_some() && limits.env_steps.is_none()
}

/// An environment that costs nothing.
struct Idle(Spaces, usize);

impl BatchEnv for Idle {
    fn spaces(&self) -> &Spaces {
        &self.0
    }

    fn instances(&self) -> usize {
        self.1
    }

    fn reset_all(&mut self, _: &[u64], _: &mut Frame) -> Result<(), EnvError> {
        Ok(())
    }

    fn reset(&mut self, _: usize, _: u64, _: &mut Frame) -> Result<bool, EnvError> {
        Ok(true)
    }

    fn step(&mut self, _: &[f64], frame: &mut Frame) -> Result<(), EnvError> {
        frame.rewards.fill(1.0);
        Ok(())
    }
}

/// What PPO with its default settings spends on a step in these spaces.
fn learning_secs(spaces: &Spaces) -> Option<f64> {
    let config = Config::new(Algorithm::default());
    let (settings, flops) = (config.settings(), flops_per_step(&config, spaces));
    let rollout = (settings.n_envs * settings.n_steps) as f64;
    if spaces.agents.is_some() || 2.0 * rollout * flops > 10.0 * TIMED_FLOPS {
        return None;
    }
    let steps = (rollout * (TIMED_FLOPS / (rollout * flops)).clamp(2.0, 16.0).round()) as u64;
    let mut episodes = Episodes::new(Box::new(Idle(spaces.clone(), settings.n_envs)), 200);
    let mut learner = Learner::new(config, spaces.clone(), 0, steps).ok()?;
    learner.attach(&mut episodes).ok()?;
    let started = Instant::now();
    while learner.steps() < steps {
        learner.step(&mut episodes).ok()?;
    }
    Some(started.elapsed().as_secs_f64() / steps as f64)
}

#[derive(Debug, Serialize)]
pub struct Pace {
    /// Of the time of training with the default settings. `None` where that would take long to find out.
    pub simulator_share: Option<f64>,
    pub advice: Vec<String>,
}

impl Pace {
    pub fn of(check: &EnvCheck) -> Self {
        let share = learning_secs(&check.spaces).map(|learning| check.step_secs / (check.step_secs + learning));
        Self { simulator_share: share, advice: advice(check, share) }
    }
}

fn advice(check: &EnvCheck, share: Option<f64>) -> Vec<String> {
    let (facts, is_slow) = (&check.facts, check.step_secs >= SLOW_STEP_SECS);
    let mut advice = Vec::new();
    if let Some(share) = share.filter(|&share| share >= NOTABLE_SHARE && !facts.is_compiled && !is_slow) {
        advice.push(format!(
            "If its steps are arithmetic in Python, write them as numba functions (rlsmith.numba_env) or in C \
             (`rlsmith header`), or use the model's FMU. Training could get up to {:.1} times as fast",
            1.0 / (1.0 - share)
        ));
    }
    if facts.is_isolated && !is_slow {
        advice.push(
            "Each instance needs a process of its own, which costs time at every step. Keep all state in the instance"
                .into(),
        );
    }
    if check.side_by_side > 1 {
        let count = check.side_by_side;
        advice.push(format!(
            "Its steps are slow, so a training steps up to {count} instances at once, each in a process of its own"
        ));
    } else if is_slow && facts.fixed_instances.is_none() {
        advice.push(
            "Its steps are slow. With more cores, or a higher --max-envs, a training steps several instances at once"
                .into(),
        );
    }
    if is_slow && check.can_be_modelled() {
        advice.push("`fit` will also try training in a learned model of it, which needs fewer of its steps".into());
    }
    advice
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn busy_instances_get_a_core_each() {
        assert_eq!(share_cores(16, 16, 8, true), (8, Some(2)));
        assert_eq!(share_cores(64, 64, 8, true), (8, Some(8)));
        assert_eq!(share_cores(6, 6, 8, true), (3, Some(2)));
        assert_eq!(share_cores(2, 2, 8, true), (1, None));
        assert_eq!(share_cores(16, 16, 1, true), (1, None));
        // The user's own --jobs stays.
        assert_eq!(share_cores(16, 4, 8, false), (4, None));
        assert_eq!(share_cores(16, 1, 8, false), (8, None));
    }
}
