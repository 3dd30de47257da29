//! Random play that measures an environment and looks for trouble.

use std::path::Path;
use std::time::Instant;

use rlsmith_base::{Cause, Failure, Role, Seeds};
use rlsmith_engine::{JobFiles, Monitor, platform};
use rlsmith_env::{Episodes, Failures, Form, InfoTally, Part, Spaces, Status};
use rlsmith_policy::internal::ActionMap;
use serde::{Deserialize, Serialize};

use super::dynamics::{Dynamics, Steps};
use super::experiments::{Excess, Opening, Timeline, excess_range};
use super::player::{Actor, Player};
use crate::sources::{Facts, Handling, Source};

/// Steps that are played twice to see whether a seed repeats them.
const REPLAYED_STEPS: usize = 20;
/// An episode must outlast this many steps before it is taken never to end.
pub(crate) const ENDLESS_STEPS: u64 = 1000;
/// About what a step to another process and back takes.
const ISOLATION_SECS: f64 = 1e-4;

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
    /// Whether to find out if two instances can be alive in one process, as training needs.
    pub tries_company: bool,
    pub tries_action_ranges: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Probed {
    pub spaces: Spaces,
    pub facts: Facts,
    pub steps: u64,
    /// With resets, and without building the environment.
    pub secs: f64,
    pub build_secs: f64,
    /// The share of that time in which the worker and its children were computing.
    pub busy_share: f64,
    /// Of the episodes that ended without failing.
    pub lengths: Vec<u64>,
    pub returns: Vec<f64>,
    pub metrics: Vec<f64>,
    /// The length and return of the longest episode that was still under way.
    pub unfinished: (u64, f64),
    pub reward_range: (f64, f64),
    pub terminated: usize,
    pub failures: Failures,
    /// Of each of those episodes.
    pub info: Vec<Vec<InfoTally>>,
    pub repeatable: bool,
    pub ignores_seeds: bool,
    pub timing_matters: bool,
    pub dynamics: Dynamics,
    /// Whether it says what other goals would have paid.
    pub has_goals: bool,
    pub excess: Option<Excess>,
    pub distinct_episodes: Option<usize>,
    pub observations_vary: bool,
    /// The last place of a list that was seen to fill it, in the flat observation.
    pub full_list: Option<usize>,
    /// The first value seen outside its space: its place in the flat observation, and the value.
    pub out_of_bounds: Option<(usize, f64)>,
}

impl Probe {
    pub(super) fn run(self, source: &mut dyn Source, files: &JobFiles, monitor: &Monitor) -> Result<Probed, Failure> {
        let opened = Instant::now();
        let mut episodes = self.open(source)?;
        let mut probed = Probed::new(&episodes, opened.elapsed().as_secs_f64());
        let (started, busy_before) = (Instant::now(), platform::busy_secs());
        let opening = self.play(&mut episodes, &mut probed, monitor)?;
        if let Some((before, after)) = busy_before.zip(platform::busy_secs()) {
            probed.busy_share = (after - before) / started.elapsed().as_secs_f64();
        }
        let step_secs = probed.secs / episodes.steps().max(1) as f64;

        let in_company =
            self.tries_company.then(|| opening.repeats_in_company(&mut episodes, source, self.role, self.secs));
        probed.repeatable = in_company == Some(Ok(true)) || opening.repeats(&mut episodes)?;
        if matches!(in_company, Some(Err(_))) || (in_company == Some(Ok(false)) && probed.repeatable) {
            probed.steps = episodes.steps();
            drop(episodes);
            source.handle(Handling { isolates: true, ..Handling::default() });
            episodes = self.open(source)?;
            self.refuse_if_still_shared(&opening, &mut episodes, source, probed.repeatable)?;
            // Each step now crosses to another process.
            probed.secs = ISOLATION_SECS;
        } else {
            probed.secs = 0.0;
        }
        // In a contest the opponents bring the variety.
        probed.ignores_seeds =
            probed.repeatable && !probed.spaces.is_contest() && opening.ignores_seeds(&mut episodes, self.steps / 4)?;
        if self.tries_action_ranges && probed.repeatable && probed.spaces.agents.is_none() {
            probed.excess = excess_range(&mut episodes, self.seeds, self.secs.unwrap_or(f64::MAX), monitor)
                .or_else(|failure| if failure.is_stop() { Err(failure) } else { Ok(None) })?;
        }
        probed.steps += episodes.steps();
        probed.secs = (probed.secs + step_secs) * probed.steps as f64;
        monitor.set_env_steps(probed.steps);
        drop(episodes);

        self.try_other_roles(source, &probed.spaces, monitor)?;
        probed.facts = source.facts();
        // The driver watches its own file, and not a cluster worker's copy.
        if let Some((file, mirror)) = probed.facts.file.as_mut().zip(files.mirror.as_ref())
            && let Ok(original) = file.strip_prefix(mirror)
        {
            *file = Path::new("/").join(original);
        }
        Ok(probed)
    }

    fn open(&self, source: &mut dyn Source) -> Result<Episodes, Failure> {
        Ok(Episodes::new(source.open(self.role, 1)?, self.episode_cap.unwrap_or(u64::MAX)))
    }

    fn play(&self, episodes: &mut Episodes, probed: &mut Probed, monitor: &Monitor) -> Result<Opening, Failure> {
        let instances = episodes.instances();
        let slots = probed.spaces.observation.slots();
        let map = ActionMap::new(&probed.spaces.action, true);
        let mut player = Player::new(Actor::Random, episodes);
        let (mut timeline, mut steps, mut seen) = (Timeline::default(), Steps::default(), Vec::new());
        let last_place = |part: Part| match part.form {
            Form::List { item_len, is_flagged: true, .. } => Some(part.slots.end - item_len),
            _ => None,
        };
        let last_places: Vec<usize> = probed.spaces.parts().into_iter().filter_map(last_place).collect();
        episodes.tally_info();
        episodes.start(self.seeds)?;
        let mut opening = Opening { seeds: self.seeds, start: episodes.frame().clone(), steps: Vec::new() };
        let mut started = Instant::now();
        for turn in 0.. {
            monitor.go_on()?;
            player.choose(episodes)?;
            episodes.frame().observation(0).clone_into(&mut seen);
            probed.full_list = probed.full_list.or(last_places.iter().copied().find(|&flag| seen[flag] > 0.0));
            episodes.step(&player.actions)?;
            if let length @ 1.. = episodes.length(0) {
                steps.add(&seen, &player.actions[..map.decision_len()], episodes.frame().rewards[0], length == 1);
            }
            monitor.set_env_steps(episodes.steps());
            if probed.lengths.is_empty() && episodes.failures().count == 0 && turn < REPLAYED_STEPS {
                opening.steps.push((player.actions.clone(), episodes.frame().clone()));
            }
            for (instance, action) in player.actions.chunks(map.decision_len()).enumerate() {
                if !episodes.has_failed(instance) {
                    probed.note(episodes, instance, opening.start.observation(0), &slots);
                    if let Some(step) = episodes.length(instance).checked_sub(1) {
                        timeline.add(step, &map, action, episodes.frame().rewards[instance]);
                    }
                }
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
                0 => (self.patience_steps * instances as u64, self.patience_secs(turn as u64)),
                ended if ended >= self.episodes => break,
                _ => (self.steps, self.secs),
            };
            if episodes.steps() >= steps || secs.is_some_and(|secs| probed.secs >= secs) {
                break;
            }
        }
        probed.failures = episodes.failures().clone();
        probed.timing_matters = probed.spaces.agents.is_none() && timeline.shows_that_timing_matters();
        probed.dynamics = steps.dynamics(&probed.spaces);
        if let Some(goals) = probed.spaces.goals() {
            let [achieved, desired] = goals.map(|slots| &seen[slots]);
            probed.has_goals = episodes.batch_mut().goal_rewards(achieved, desired)?.is_some();
        }
        Ok(opening)
    }

    /// An episode that has had few steps may just be slow, so it is given longer to end.
    fn patience_secs(&self, steps: u64) -> Option<f64> {
        self.patience_secs.map(|secs| if steps < ENDLESS_STEPS { 4.0 * secs } else { secs })
    }

    fn refuse_if_still_shared(
        &self,
        opening: &Opening,
        episodes: &mut Episodes,
        source: &mut dyn Source,
        is_repeatable: bool,
    ) -> Result<(), Failure> {
        let problem = match opening.repeats_in_company(episodes, source, self.role, self.secs) {
            Ok(false) if is_repeatable && opening.repeats(episodes)? => "they change each other's episodes".into(),
            Ok(_) => return Ok(()),
            Err(error) => error.to_string(),
        };
        let message = format!(
            "two instances of the environment cannot be alive at once, even in separate processes; allow only one \
             with --max-envs 1. With two, {problem}"
        );
        Err(Failure::new(Cause::Environment, message))
    }

    fn try_other_roles(&self, source: &mut dyn Source, spaces: &Spaces, monitor: &Monitor) -> Result<(), Failure> {
        for &role in &self.other_roles {
            let mut other = Episodes::new(source.open(role, 1)?, u64::MAX);
            // A variation that cannot start is better found now than in the test, when the budget is spent.
            for level in 0..other.batch().level_shares().len() {
                for attempt in 0.. {
                    monitor.go_on()?;
                    let failed = other.failures().count;
                    other.choose_level(0, level);
                    other.start(self.seeds.skip(attempt))?;
                    if other.failures().count == failed {
                        break;
                    } else if attempt == 2 {
                        return Err(Failure::new(
                            Cause::Environment,
                            other.failures().first.clone().unwrap_or_default(),
                        ));
                    }
                }
            }
            if let Some(mismatch) = spaces.mismatch(other.spaces()) {
                let message = format!("the held-out arguments give an environment that does not fit: {mismatch}");
                return Err(Failure::new(Cause::Environment, message));
            }
        }
        Ok(())
    }
}

impl Probed {
    fn new(episodes: &Episodes, build_secs: f64) -> Self {
        Self {
            spaces: episodes.spaces().clone(),
            facts: Facts::default(),
            steps: 0,
            secs: 0.0,
            build_secs,
            busy_share: 1.0,
            lengths: vec![],
            returns: vec![],
            metrics: vec![],
            unfinished: (0, 0.0),
            reward_range: (f64::MAX, f64::MIN),
            terminated: 0,
            failures: Failures::default(),
            info: vec![],
            repeatable: true,
            ignores_seeds: false,
            timing_matters: false,
            dynamics: Dynamics::default(),
            has_goals: false,
            excess: None,
            distinct_episodes: episodes.batch().distinct_episodes(),
            observations_vary: false,
            full_list: None,
            out_of_bounds: None,
        }
    }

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
            self.terminated += usize::from(episodes.frame().terminated[instance]);
            self.info.push(episodes.batch().info_tallies(instance));
        } else if length > self.unfinished.0 {
            self.unfinished = (length, total);
        }
    }
}
