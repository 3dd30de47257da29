//! Replays of a few steps, which show what a seed, a second instance and the size of an action do to an episode.

use std::time::Instant;

use rlsmith_base::{Failure, Role, Seeds};
use rlsmith_engine::Monitor;
use rlsmith_env::{EnvError, Episodes, Frame, Status};
use rlsmith_policy::internal::ActionMap;
use serde::{Deserialize, Serialize};

use super::player::{Actor, Player};
use crate::sources::Source;

/// Enough that instances that share a world are very unlikely to get through them all unharmed.
const DISTURBANCES: u64 = 8;
const OTHER_SEEDS: u64 = 12;
const MOST_TRIED_ACTIONS: usize = 8;
/// An action's range is too wide if this share of it does all that the whole does.
const NARROW: f64 = 1.0 / 8.0;

/// The first steps of random play.
pub(super) struct Opening {
    pub seeds: Seeds,
    pub start: Frame,
    pub steps: Vec<(Vec<f64>, Frame)>,
}

fn has_ended(episodes: &Episodes) -> bool {
    (0..episodes.instances()).any(|instance| matches!(episodes.status(instance), Status::Ended { .. }))
}

fn looks_alike(one: &Frame, other: &Frame) -> bool {
    one.observations == other.observations && one.masks == other.masks
}

impl Opening {
    /// Whether its actions bring the same again from `seeds`, if `between` is called before each. A failure says nothing.
    fn replays(
        &self,
        episodes: &mut Episodes,
        seeds: Seeds,
        mut between: impl FnMut() -> Result<(), EnvError>,
    ) -> Result<bool, EnvError> {
        episodes.start(seeds)?;
        let mut is_alike = looks_alike(episodes.frame(), &self.start);
        for (actions, frame) in &self.steps {
            // The recorded actions might be illegal in an episode that has gone another way.
            if !is_alike || has_ended(episodes) {
                break;
            }
            between()?;
            let failed = episodes.failures().count;
            episodes.step(actions)?;
            is_alike = episodes.failures().count > failed
                || (looks_alike(episodes.frame(), frame) && episodes.frame().rewards == frame.rewards);
        }
        Ok(is_alike)
    }

    pub fn repeats(&self, episodes: &mut Episodes) -> Result<bool, EnvError> {
        self.replays(episodes, self.seeds, || Ok(()))
    }

    /// Whether it repeats while a second instance is reset now and then. An error may be that instance's.
    pub fn repeats_in_company(
        &self,
        episodes: &mut Episodes,
        source: &mut dyn Source,
        role: Role,
        secs: Option<f64>,
    ) -> Result<bool, EnvError> {
        // The first builds the instance, so it is not timed.
        source.disturb(role, self.seeds.skip(1000).draw())?;
        let started = Instant::now();
        let is_due = |done: u64| {
            done == 0 || (done < DISTURBANCES && secs.is_none_or(|secs| started.elapsed().as_secs_f64() < secs))
        };
        let mut done = 0;
        for _ in 0..DISTURBANCES {
            let disturb = || {
                if !is_due(done) {
                    return Ok(());
                }
                done += 1;
                source.disturb(role, self.seeds.skip(1000 + done).draw())
            };
            if !self.replays(episodes, self.seeds, disturb)? {
                return Ok(false);
            }
            if !is_due(done) {
                break;
            }
        }
        Ok(true)
    }

    /// Whether other seeds bring the same too, as far as `most_steps` can tell.
    pub fn ignores_seeds(&self, episodes: &mut Episodes, most_steps: u64) -> Result<bool, EnvError> {
        let last = episodes.steps() + most_steps;
        for other in (1..=OTHER_SEEDS).map(|number| self.seeds.skip(number * 101)) {
            if !self.replays(episodes, other, || Ok(()))? {
                return Ok(false);
            }
            if episodes.steps() >= last {
                break;
            }
        }
        Ok(true)
    }
}

/// A continuous action whose range is far wider than is of use.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Excess {
    /// The action in this slot has no more effect beyond this distance from its range's middle.
    Clipped { slot: usize, useful: f64 },
    /// Random play fares far better on a hundredth of all ranges than on a tenth.
    Ruinous,
}

/// The observations, the length and the return of up to `steps` steps, with random actions that `change` has altered.
fn try_out(
    episodes: &mut Episodes,
    seeds: Seeds,
    steps: u64,
    change: impl Fn(&mut [f64]),
) -> Result<(Vec<f64>, f64, f64), EnvError> {
    let mut player = Player::new(Actor::Random, episodes);
    let len = player.actions.len() / episodes.instances();
    let mut observations = Vec::new();
    episodes.start(seeds)?;
    while episodes.length(0) < steps && !has_ended(episodes) {
        player.choose(episodes)?;
        player.actions.chunks_mut(len).for_each(&change);
        episodes.step(&player.actions)?;
        observations.extend(episodes.frame().observation(0));
    }
    Ok((observations, episodes.length(0) as f64, episodes.total_reward(0)))
}

/// Only for an environment whose seeds repeat their episodes. Each part is given up after `secs`.
pub(super) fn excess_range(
    episodes: &mut Episodes,
    seeds: Seeds,
    secs: f64,
    monitor: &Monitor,
) -> Result<Option<Excess>, Failure> {
    let mut reals = ActionMap::new(&episodes.spaces().action, true).reals;
    reals.retain(|real| real.spans_bounds && real.scale > 0.0 && !real.integer);
    let started = Instant::now();
    for real in reals.iter().take(MOST_TRIED_ACTIONS).take_while(|_| started.elapsed().as_secs_f64() < secs) {
        monitor.go_on()?;
        let mut effect = |share: f64| {
            let mut both = Vec::new();
            for side in [share, -share] {
                let set = |action: &mut [f64]| {
                    reals.iter().for_each(|other| action[other.slot] = other.centre);
                    action[real.slot] += side * real.scale;
                };
                both.push(try_out(episodes, seeds, 3, set)?.0);
            }
            Ok::<_, EnvError>(both)
        };
        let whole = effect(1.0)?;
        let mut share = NARROW;
        while share > 1e-7 && effect(share)? == whole {
            share /= 2.0;
        }
        // One that acts by its sign alone, or not at all, has no range to speak of.
        if (1e-7..NARROW).contains(&share) {
            return Ok(Some(Excess::Clipped { slot: real.slot, useful: 2.0 * share * real.scale }));
        }
    }
    if reals.iter().all(|real| real.scale < 5.0) {
        return Ok(None);
    }
    let started = Instant::now();
    let mut totals = [[0.0; 2]; 3];
    for episode in (0..5).take_while(|_| started.elapsed().as_secs_f64() < secs) {
        for (share, [steps, reward]) in [1.0, 0.1, 0.01].into_iter().zip(&mut totals) {
            monitor.go_on()?;
            let shrink = |action: &mut [f64]| {
                for real in &reals {
                    action[real.slot] = real.centre + share * (action[real.slot] - real.centre);
                }
            };
            let (_, length, total) = try_out(episodes, seeds.skip(episode), 100, shrink)?;
            *steps += length;
            *reward += total;
        }
    }
    let [whole, tenth, hundredth] = totals;
    let is_ruinous =
        hundredth[0] > 3.0 * tenth[0] || (tenth[1] < 3.0 * hundredth[1] && whole[1] < -100.0 * hundredth[1].abs());
    Ok(is_ruinous.then_some(Excess::Ruinous))
}

/// Each step's place in its episode, its actions and its reward.
#[derive(Default)]
pub(super) struct Timeline(Vec<(u64, Vec<usize>, f64)>);

impl Timeline {
    const MOST_STEPS: usize = 5000;
    const PERIODS: usize = 6;
    const CLASSES: usize = 4;

    pub fn add(&mut self, step: u64, map: &ActionMap, action: &[f64], reward: f64) {
        if self.0.len() < Self::MOST_STEPS {
            let halves = map.reals.iter().map(|real| usize::from(action[real.slot] > real.centre));
            let picks = map.choices.iter().map(|own| (action[own.slot] - own.start as f64) as usize % Self::CLASSES);
            self.0.push((step, halves.chain(picks).take(MOST_TRIED_ACTIONS).collect(), reward));
        }
    }

    /// Whether what an action earns depends on when it is taken: the interaction in a two-way analysis of variance.
    pub fn shows_that_timing_matters(&self) -> bool {
        let span = self.0.iter().map(|step| step.0 + 1).max().unwrap_or(0);
        let parts = self.0.first().map_or(0, |step| step.1.len());
        // Ranks, so that a few huge rewards, such as those of crashes, cannot pass for a pattern.
        let mut sorted: Vec<f64> = self.0.iter().map(|step| step.2).collect();
        sorted.sort_by(f64::total_cmp);
        let rank = |own: f64| {
            (sorted.partition_point(|&other| other < own) + sorted.partition_point(|&other| other <= own)) as f64
        };
        let ranks: Vec<f64> = self.0.iter().map(|step| rank(step.2)).collect();
        (0..parts).any(|part| {
            let cell = |(step, classes, _): &(u64, Vec<usize>, f64)| {
                [(step * Self::PERIODS as u64 / span) as usize, classes[part]]
            };
            let mut residuals = ranks.clone();
            // Takes the means of some groups out, and returns the sum of squares that they explained.
            let mut sweep = |group: &dyn Fn([usize; 2]) -> usize| {
                let mut sums = [(0.0, 0.0); Self::PERIODS * Self::CLASSES];
                for (step, residual) in self.0.iter().zip(&residuals) {
                    sums[group(cell(step))].0 += residual;
                    sums[group(cell(step))].1 += 1.0;
                }
                for (step, residual) in self.0.iter().zip(&mut residuals) {
                    let (sum, count) = sums[group(cell(step))];
                    *residual -= sum / count;
                }
                sums.iter().filter(|own| own.1 > 0.0).map(|(sum, count)| sum * sum / count).sum::<f64>()
            };
            let mut main_effects = 0.0;
            for side in [0, 1, 0, 1] {
                main_effects += sweep(&|cell| cell[side]);
            }
            let interaction = sweep(&|[period, class]| period * Self::CLASSES + class);
            let variance = residuals.iter().map(|residual| residual * residual).sum::<f64>() / residuals.len() as f64;
            // Four times the most degrees of freedom, since rewards are far from normal.
            interaction > 60.0 * variance + 1e-4 * main_effects
        })
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};
    use rlsmith_env::Space;

    use super::*;

    #[test]
    fn timing_matters_only_where_the_best_action_changes_with_it() {
        let map = ActionMap::new(&Space::discrete(3), true);
        let matters = |reward: fn(u64, u64) -> f64| {
            let rng = &mut rlsmith_nn::Rng::seed_from_u64(0);
            let mut timeline = Timeline::default();
            for step in (0..600).map(|step| step % 50) {
                let action = rng.random_range(0..3);
                timeline.add(step, &map, &[action as f64], reward(step, action) + rng.random::<f64>());
            }
            timeline.shows_that_timing_matters()
        };
        assert!(matters(|step, action| f64::from(action == step / 17)));
        assert!(!matters(|step, action| step as f64 / 50.0 + action as f64));
    }
}
