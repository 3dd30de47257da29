//! Random play that measures an environment and looks for trouble.

use std::path::Path;
use std::time::Instant;

use rlsmith_base::{Cause, Failure, Role, Seeds};
use rlsmith_engine::{JobFiles, Monitor};
use rlsmith_env::{Episodes, Frame, Spaces, Status};
use serde::{Deserialize, Serialize};

use super::play::Player;
use crate::sources::{Facts, Source};

/// Steps that are played twice to see whether a seed repeats them.
const REPLAYED_STEPS: usize = 20;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Probe {
    pub seeds: Seeds,
    /// Once an episode has ended, play stops at this many episodes, steps or seconds.
    pub episodes: usize,
    pub steps: u64,
    pub secs: Option<f64>,
    /// How long to wait for the first episode to end.
    pub patience_steps: u64,
    pub patience_secs: Option<f64>,
    pub episode_cap: Option<u64>,
    /// Whose variations are played, so that random play's score can be held against validation scores.
    pub role: Role,
    /// Roles with variations or arguments of their own. Their environments are built to compare spaces.
    pub other_roles: Vec<Role>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Probed {
    pub spaces: Spaces,
    pub facts: Facts,
    pub steps: u64,
    /// With resets, and without building the environment.
    pub secs: f64,
    pub build_secs: f64,
    /// Of the episodes that ended.
    pub lengths: Vec<u64>,
    pub returns: Vec<f64>,
    pub metrics: Vec<f64>,
    /// The length, return and metric of the longest episode that was still under way.
    pub unfinished: (u64, f64, Option<f64>),
    pub reward_range: (f64, f64),
    pub repeatable: bool,
    pub observations_vary: bool,
    /// The first value seen outside its space: its place in the flat observation, and the value.
    pub out_of_bounds: Option<(usize, f64)>,
}

impl Probe {
    pub(super) fn run(self, source: &mut dyn Source, files: &JobFiles, monitor: &Monitor) -> Result<Probed, Failure> {
        let opened = Instant::now();
        let mut episodes = Episodes::new(source.open(self.role, 1)?, self.episode_cap.unwrap_or(u64::MAX));
        let build_secs = opened.elapsed().as_secs_f64();
        let spaces = episodes.spaces().clone();
        let instances = episodes.instances();
        let slots = spaces.observation.slots();
        let mut player = Player::new(None, &episodes);
        episodes.start(self.seeds)?;
        let start = episodes.frame().clone();
        let mut opening = Vec::new();
        let mut probed = Probed {
            spaces,
            facts: source.facts(),
            steps: 0,
            secs: 0.0,
            build_secs,
            lengths: vec![],
            returns: vec![],
            metrics: vec![],
            unfinished: (0, 0.0, None),
            reward_range: (f64::MAX, f64::MIN),
            repeatable: true,
            observations_vary: false,
            out_of_bounds: None,
        };
        let mut started = Instant::now();
        for turn in 0.. {
            monitor.go_on()?;
            player.choose(&episodes);
            episodes.step(&player.actions)?;
            monitor.set_env_steps(episodes.steps());
            if probed.lengths.is_empty() && turn < REPLAYED_STEPS {
                opening.push((player.actions.clone(), episodes.frame().clone()));
            }
            for instance in 0..instances {
                probed.note(&episodes, instance, start.observation(0), &slots);
                if matches!(episodes.status(instance), Status::Ended { .. }) {
                    episodes.restart(instance)?;
                }
            }
            if turn == 0 {
                // The first step often compiles or loads something, and says nothing of the pace.
                started = Instant::now();
                continue;
            }
            probed.secs = started.elapsed().as_secs_f64() * (turn + 1) as f64 / turn as f64;
            let (steps, secs) = match probed.lengths.len() {
                0 => (self.patience_steps * instances as u64, self.patience_secs),
                ended if ended >= self.episodes => break,
                _ => (self.steps, self.secs),
            };
            if episodes.steps() >= steps || secs.is_some_and(|secs| probed.secs >= secs) {
                break;
            }
        }
        let secs = probed.secs;
        let steps = episodes.steps();
        episodes.start(self.seeds)?;
        probed.repeatable = looks_alike(episodes.frame(), &start);
        for (actions, frame) in opening {
            // The recorded actions might be illegal in an episode that has gone another way.
            if !probed.repeatable
                || (0..instances).any(|instance| matches!(episodes.status(instance), Status::Ended { .. }))
            {
                break;
            }
            episodes.step(&actions)?;
            probed.repeatable = looks_alike(episodes.frame(), &frame) && episodes.frame().rewards == frame.rewards;
        }
        probed.steps = episodes.steps();
        monitor.set_env_steps(probed.steps);
        probed.secs = secs * probed.steps as f64 / steps.max(1) as f64;
        drop(episodes);
        for role in self.other_roles {
            let mut other = Episodes::new(source.open(role, 1)?, u64::MAX);
            // A variation that cannot start is better found now than in the test, when the budget is spent.
            for level in 0..other.batch().level_shares().len() {
                monitor.go_on()?;
                other.choose_level(0, level);
                other.start(self.seeds)?;
            }
            if let Some(mismatch) = probed.spaces.mismatch(other.spaces()) {
                let message = format!("the held-out arguments give an environment that does not fit: {mismatch}");
                return Err(Failure::new(Cause::Environment, message));
            }
        }
        probed.facts = source.facts();
        // The driver watches its own file, and not a cluster worker's copy.
        if let Some((file, mirror)) = probed.facts.file.as_mut().zip(files.mirror.as_ref())
            && let Ok(original) = file.strip_prefix(mirror)
        {
            *file = Path::new("/").join(original);
        }
        Ok(probed)
    }
}

fn looks_alike(one: &Frame, other: &Frame) -> bool {
    one.observations == other.observations && one.masks == other.masks
}

impl Probed {
    fn note(&mut self, episodes: &Episodes, instance: usize, first: &[f64], slots: &[rlsmith_env::Slot]) {
        let observation = episodes.frame().observation(instance);
        let reward = episodes.frame().rewards[instance];
        self.observations_vary |= observation != first;
        if self.out_of_bounds.is_none() {
            let outside = slots.iter().zip(observation).position(|(slot, &value)| !slot.contains(value));
            self.out_of_bounds = outside.map(|index| (index, observation[index]));
        }
        let length = episodes.length(instance);
        let total = episodes.total_reward(instance);
        if length > 0 {
            self.reward_range = (self.reward_range.0.min(reward), self.reward_range.1.max(reward));
        }
        if matches!(episodes.status(instance), Status::Ended { .. }) {
            self.lengths.push(length);
            self.returns.push(total);
            self.metrics.extend(episodes.metric(instance));
        } else if length > self.unfinished.0 {
            self.unfinished = (length, total, episodes.metric(instance));
        }
    }
}

/// Records episodes of random play. Two environments with the same spaces get the same actions.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Tracing {
    pub seeds: Seeds,
    pub episodes: usize,
    pub episode_cap: u64,
    /// No episode is begun after this many steps.
    pub steps: u64,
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

impl Tracing {
    pub(super) fn run(self, source: &mut dyn Source, monitor: &Monitor) -> Result<Vec<Trace>, Failure> {
        let mut episodes = Episodes::new(source.open(self.seeds.role(), 1)?, self.episode_cap);
        let mut player = Player::new(None, &episodes);
        let action_len = episodes.spaces().action.flat_len();
        let mut traces = Vec::new();
        let mut steps = 0;
        while traces.len() < self.episodes && steps < self.steps {
            // Only the first instance is recorded, from a reset of its own, so that a vector environment compares too.
            episodes.start(self.seeds.skip(traces.len() as u64))?;
            let mut trace = Trace {
                seed: episodes.seed(0),
                observations: vec![episodes.frame().observation(0).to_vec()],
                infos: vec![episodes.frame().info(0).to_vec()],
                ..Trace::default()
            };
            trace.terminated = loop {
                monitor.go_on()?;
                player.choose(&episodes);
                episodes.step(&player.actions)?;
                trace.actions.push(player.actions[..action_len].to_vec());
                trace.observations.push(episodes.frame().observation(0).to_vec());
                trace.rewards.push(episodes.frame().rewards[0]);
                trace.infos.push(episodes.frame().info(0).to_vec());
                monitor.set_env_steps(episodes.steps());
                if let Status::Ended { terminated } = episodes.status(0) {
                    break terminated;
                }
                for instance in 1..episodes.instances() {
                    if matches!(episodes.status(instance), Status::Ended { .. }) {
                        episodes.restart(instance)?;
                    }
                }
            };
            steps += trace.rewards.len() as u64;
            traces.push(trace);
        }
        Ok(traces)
    }
}
