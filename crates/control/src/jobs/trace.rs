//! Whole episodes, step by step.

use rlsmith_base::{Failure, Seeds};
use rlsmith_engine::Monitor;
use rlsmith_env::{Episodes, Status};
use rlsmith_native::START_OPTION;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::player::{Actor, Player};
use crate::sources::{Handling, Source};

/// Records episodes of random play. Two environments with the same spaces get the same actions.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Tracing {
    pub seeds: Seeds,
    pub episodes: usize,
    pub episode_cap: u64,
    /// No episode is begun after this many steps.
    pub steps: u64,
    pub handling: Handling,
}

/// Plays the actions of another environment's traces, and asks to start from their first observations.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Retracing {
    pub seeds: Seeds,
    pub episode_cap: u64,
    pub originals: Vec<Trace>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Trace {
    pub seed: u64,
    /// One more than there are steps.
    pub observations: Vec<Vec<f64>>,
    /// The task's entries of info, beside each observation.
    pub infos: Vec<Vec<f64>>,
    pub actions: Vec<Vec<f64>>,
    pub rewards: Vec<f64>,
    pub terminated: bool,
}

impl Trace {
    /// Of an episode that has just started.
    pub(super) fn begin(episodes: &Episodes, instance: usize) -> Self {
        Self {
            seed: episodes.seed(instance),
            observations: vec![episodes.frame().observation(instance).to_vec()],
            infos: vec![episodes.frame().info(instance).to_vec()],
            ..Self::default()
        }
    }

    /// Adds the step that has just been taken with the batch's `actions`, unless it failed.
    pub(super) fn extend(&mut self, episodes: &Episodes, instance: usize, actions: &[f64]) {
        if episodes.has_failed(instance) {
            return;
        }
        let frame = episodes.frame();
        let len = actions.len() / episodes.instances();
        self.actions.push(actions[instance * len..][..len].to_vec());
        self.observations.push(frame.observation(instance).to_vec());
        self.rewards.push(frame.rewards[instance]);
        self.infos.push(frame.info(instance).to_vec());
        self.terminated = episodes.status(instance) == Status::Ended { terminated: true };
    }
}

impl Retracing {
    pub(super) fn run(self, source: &mut dyn Source, monitor: &Monitor) -> Result<Vec<Trace>, Failure> {
        let mut episodes = Episodes::new(source.open(self.seeds.role(), 1)?, self.episode_cap);
        let mut traces = Vec::new();
        for (number, original) in (0..).zip(&self.originals) {
            episodes.batch_mut().vary(0, "{}", &json!({START_OPTION: original.observations[0]}).to_string())?;
            episodes.start(self.seeds.skip(number))?;
            let mut trace = Trace::begin(&episodes, 0);
            for action in &original.actions {
                monitor.go_on()?;
                episodes.step(action)?;
                trace.extend(&episodes, 0, action);
                if let Status::Ended { .. } = episodes.status(0) {
                    break;
                }
            }
            traces.push(Trace { seed: original.seed, ..trace });
        }
        Ok(traces)
    }
}

impl Tracing {
    pub(super) fn run(self, source: &mut dyn Source, monitor: &Monitor) -> Result<Vec<Trace>, Failure> {
        source.handle(self.handling);
        let mut episodes = Episodes::new(source.open(self.seeds.role(), 1)?, self.episode_cap);
        let mut player = Player::new(Actor::Random, &episodes);
        let mut traces = Vec::new();
        let mut steps = 0;
        for number in 0..self.episodes as u64 {
            if steps >= self.steps {
                break;
            }
            // Only the first instance is recorded, from a reset of its own, so that a vector environment compares too.
            episodes.start(self.seeds.skip(number))?;
            let mut trace = Trace::begin(&episodes, 0);
            loop {
                monitor.go_on()?;
                player.choose(&episodes)?;
                episodes.step(&player.actions)?;
                trace.extend(&episodes, 0, &player.actions);
                monitor.set_env_steps(episodes.steps());
                if let Status::Ended { .. } = episodes.status(0) {
                    break;
                }
                for instance in 1..episodes.instances() {
                    if matches!(episodes.status(instance), Status::Ended { .. }) {
                        episodes.restart(instance)?;
                    }
                }
            }
            steps += episodes.length(0);
            traces.extend(Some(trace).filter(|trace| !trace.rewards.is_empty()));
        }
        Ok(traces)
    }
}
