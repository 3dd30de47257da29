//! SEARL (Franke et al., 2021): a population that shares one replay buffer and evolves settings and architecture.
//!
//! In each generation every member plays whole episodes, which give both its fitness and the buffer's only data.
//! Tournaments then pick the next generation, which is mutated and trained.
//!
//! Departures: the fittest member is kept unmutated; a grown network computes what it did before; optimisers and
//! targets carry over unless the architecture changes; there is no mutation of weights or activations;
//! and members make twice as many updates, since it is meant for simulators that cost more than arithmetic does.

use rand::RngExt;
use rand::seq::IndexedRandom;
use rlsmith_nn::Network;
use rlsmith_policy::internal::Head;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Experience, OffPolicyAlgorithm};
use crate::algorithms::{Agent, Config};
use crate::archive::Archive;
use crate::context::Context;
use crate::error::LearnError;
use crate::settings::Settings;
use crate::transition::{InstanceState, Situation, Transition};

/// A member's turn ends with the first episode to end after this many decisions.
const TURN_DECISIONS: u64 = 200;
/// Each member's updates, for each transition that the whole population has just collected.
pub(super) const UPDATES_PER_TRANSITION: f64 = 1.0;
/// Training is done in slices, so that the caller can stop between them.
const UPDATES_PER_SLICE: u64 = 16;
const TOURNAMENT: usize = 3;
const MAX_LAYERS: usize = 3;
const MAX_WIDTH: usize = 256;

#[derive(Clone)]
struct Member<A> {
    algorithm: A,
    config: Config,
    settings: Settings,
}

#[derive(Default, Serialize, Deserialize)]
struct Generation {
    /// The mean return of each member that has had its turn.
    fitness: Vec<f64>,
    turn_decisions: u64,
    turn_episodes: u64,
    turn_reward: f64,
    collected: u64,
    /// Updates that each member has yet to make.
    #[serde(rename = "owed")]
    pending_updates: u64,
}

pub(super) struct Population<A> {
    /// The first is the last generation's fittest.
    members: Vec<Member<A>>,
    experience: Experience,
    generation: Generation,
}

impl<A: OffPolicyAlgorithm> Member<A> {
    fn new(config: Config, context: &mut Context) -> Self {
        let mut settings = config.settings();
        std::mem::swap(&mut settings, &mut context.settings);
        let algorithm = A::new(&config, context);
        std::mem::swap(&mut settings, &mut context.settings);
        Self { algorithm, config, settings }
    }

    /// Runs `work` with this member's shared settings in force.
    fn with_settings<T>(&mut self, context: &mut Context, work: impl FnOnce(&mut A, &mut Context) -> T) -> T {
        std::mem::swap(&mut self.settings, &mut context.settings);
        let result = work(&mut self.algorithm, context);
        std::mem::swap(&mut self.settings, &mut context.settings);
        result
    }

    fn mutated(&self, context: &mut Context) -> Self {
        let rng = &mut context.rng;
        let mut config = self.config.clone();
        let mut widths = self.settings.net_arch.clone();
        let factor = if rng.random() { 0.8 } else { 1.25 };
        let scaled = |name: &'static str, high: f64| {
            config.values().get(name).and_then(Value::as_f64).map(|value| (name, json!((value * factor).min(high))))
        };
        let change = match rng.random_range(0..5) {
            0 => scaled("learning_rate", 5e-3),
            1 => scaled(A::MUTATED_SETTING, 1.0),
            2 if !widths.is_empty() => {
                let layer = rng.random_range(0..widths.len());
                if widths.len() < MAX_LAYERS && rng.random_bool(0.2) {
                    widths.push(widths[widths.len() - 1]);
                } else {
                    let added = [16, 32].choose(rng).unwrap_or(&16);
                    widths[layer] = (widths[layer] + added).min(MAX_WIDTH).max(widths[layer]);
                }
                Some(("net_arch", json!(widths)))
            }
            _ => None,
        };
        let is_open = |(name, _): &(&str, Value)| !self.settings.frozen.iter().any(|frozen| frozen == name);
        if change.filter(is_open).is_none_or(|(name, value)| config.set(name, &value).is_err()) {
            return self.clone();
        }
        let settings = config.settings();
        if settings.net_arch == self.settings.net_arch {
            let mut algorithm = self.algorithm.clone();
            algorithm.reconfigure(&config);
            return Self { algorithm, config, settings };
        }
        let mut grown = Self::new(config, context);
        grown.algorithm.inherit(&self.algorithm);
        grown
    }
}

impl<A: OffPolicyAlgorithm> Population<A> {
    pub fn new(config: &Config, context: &mut Context) -> Self {
        let members = (0..context.settings.population).map(|_| Member::new(config.clone(), context)).collect();
        Self { members, experience: Experience::new(context), generation: Generation::default() }
    }

    fn breed(&mut self, context: &mut Context) {
        let Generation { fitness, collected, .. } = std::mem::take(&mut self.generation);
        let fitter = |a: &usize, b: &usize| fitness[*a].total_cmp(&fitness[*b]);
        let mut next = vec![self.members[(0..fitness.len()).max_by(fitter).unwrap_or(0)].clone()];
        while next.len() < self.members.len() {
            let winner =
                (0..TOURNAMENT).map(|_| context.rng.random_range(0..fitness.len())).max_by(fitter).unwrap_or(0);
            next.push(self.members[winner].mutated(context));
        }
        self.members = next;
        self.generation.pending_updates = (UPDATES_PER_TRANSITION * collected as f64) as u64;
    }
}

impl<A: OffPolicyAlgorithm> Agent for Population<A> {
    fn decide(&mut self, situation: Situation, context: &mut Context, decision: &mut [f32]) {
        if !self.experience.warms_up(&situation, context, decision) {
            self.members[self.generation.fitness.len()]
                .with_settings(context, |algorithm, context| algorithm.explore(situation, context, decision));
        }
    }

    fn observe(&mut self, transition: Transition, _: &mut Context) {
        self.experience.replay.add(&transition);
        let generation = &mut self.generation;
        generation.collected += 1;
        generation.turn_decisions += 1;
        generation.turn_reward += f64::from(transition.reward);
        if transition.terminated || transition.truncated {
            generation.turn_episodes += 1;
            if generation.turn_decisions >= TURN_DECISIONS {
                generation.fitness.push(generation.turn_reward / generation.turn_episodes as f64);
                generation.turn_decisions = 0;
                generation.turn_episodes = 0;
                generation.turn_reward = 0.0;
            }
        }
    }

    fn imagine(&mut self, transition: Transition) {
        self.experience.replay.add_imagined(&transition);
    }

    fn is_busy(&self) -> bool {
        self.generation.pending_updates > 0
    }

    fn learn(&mut self, _: &[InstanceState], context: &mut Context) -> Result<(), LearnError> {
        if self.generation.fitness.len() == self.members.len() {
            self.breed(context);
        }
        let slice = self.generation.pending_updates.min(UPDATES_PER_SLICE);
        for member in &mut self.members {
            for done in 0..slice {
                // Targets that follow a count of transitions follow the updates here, at the usual four to one.
                let count = 4 * (self.generation.pending_updates - done);
                member.with_settings(context, |algorithm, context| {
                    for count in count - 3..=count {
                        algorithm.count_transition(count, context);
                    }
                    self.experience.train(algorithm, context)
                })?;
            }
        }
        self.generation.pending_updates -= slice;
        Ok(())
    }

    fn abandon_episodes(&mut self, _: &[InstanceState], _: &mut Context) {
        self.experience.replay.abandon_episodes();
        self.generation.turn_decisions = 0;
        self.generation.turn_episodes = 0;
        self.generation.turn_reward = 0.0;
    }

    fn actor(&self) -> (&Network, Head) {
        self.members[0].algorithm.actor()
    }

    fn value(&mut self, features: &[f32], mask: &[bool], context: &Context) -> f32 {
        self.members[0].algorithm.value(features, mask, context)
    }

    fn evolved(&self) -> Option<&Config> {
        Some(&self.members[0].config)
    }

    fn persist(&mut self, archive: &mut Archive, context: &mut Context) -> Result<(), LearnError> {
        archive.value("generation", &mut self.generation)?;
        for (index, member) in self.members.iter_mut().enumerate() {
            archive.within(&format!("member{index}."), |archive| {
                let mut config = member.config.clone();
                archive.value("config", &mut config)?;
                if config != member.config {
                    *member = Member::new(config, context);
                }
                member.algorithm.persist(archive)
            })?;
        }
        self.experience.persist(archive)
    }
}
