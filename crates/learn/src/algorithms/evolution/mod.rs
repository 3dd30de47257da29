//! Evolution strategies: whole episodes are played with the weights moved at random, and the weights follow the moves
//! that did best. With no critic and no discount, they suit rewards that come too late for the others, where steps are
//! cheap.

pub(super) mod ars;
pub(super) mod cmaes;

use rand::RngExt;
use rand_distr::StandardNormal;
use rlsmith_nn::{Init, Network, Scratch};
use rlsmith_policy::internal::{Head, greedy_choice};
use serde::{Deserialize, Serialize};

use super::{Agent, Built, Config};
use crate::archive::Archive;
use crate::context::Context;
use crate::error::LearnError;
use crate::transition::{InstanceState, Situation, Transition};

/// A delta is a standard normal draw for each weight.
trait Strategy: Send + 'static {
    const EPISODES_PER_DELTA: usize;

    fn new(config: &Config, weights: usize) -> Self;

    /// For each update. Every instance needs an episode to play.
    fn deltas(&self, instances: usize) -> usize;

    fn perturb(&self, episode: usize, delta: &[f32], delta_std: f32, weights: &mut [f32]);

    fn update(&mut self, returns: &[f32], deltas: &[f32], context: &Context, weights: &mut [f32]);

    fn persist(&mut self, _archive: &mut Archive) -> Result<(), LearnError> {
        Ok(())
    }
}

/// The episodes of one update.
#[derive(Serialize, Deserialize)]
struct Round {
    unplayed: Vec<usize>,
    returns: Vec<Option<f32>>,
    /// For each instance, its episode and that one's return so far. One without plays the weights as they are.
    playing: Vec<Option<(usize, f32)>>,
}

impl Round {
    fn new(episodes: usize, instances: usize) -> Self {
        Self { unplayed: (0..episodes).collect(), returns: vec![None; episodes], playing: vec![None; instances] }
    }
}

struct Evolution<S> {
    strategy: S,
    actor: Network,
    /// One after another; empty until the round's first episode.
    deltas: Vec<f32>,
    round: Round,
    /// For each instance.
    moved: Vec<Network>,
    scratch: Scratch,
}

fn build<S: Strategy>(config: &Config, context: &mut Context) -> Built {
    let outputs = context.actions.reals.len() + context.actions.score_len();
    let shape = context.settings.actor_shape(context.input_len(), outputs);
    let scratch = Scratch::new(&shape);
    let strategy = S::new(config, shape.parameter_count());
    let last_layer = shape.layers().pop().map_or(0..0, |layer| layer.parameters);
    let mut actor = Network::new(shape, Init::Uniform, &mut context.rng);
    actor.parameters_mut()[last_layer].fill(0.0);
    let n_envs = context.settings.n_envs;
    let round = Round::new(S::EPISODES_PER_DELTA * strategy.deltas(n_envs), n_envs);
    Ok(Box::new(Evolution { strategy, moved: vec![actor.clone(); n_envs], actor, deltas: Vec::new(), round, scratch }))
}

impl<S: Strategy> Evolution<S> {
    fn begin_episode(&mut self, instance: usize, context: &mut Context) {
        let weights = self.moved[instance].parameters_mut();
        let len = self.round.returns.len() / S::EPISODES_PER_DELTA * weights.len();
        self.deltas.resize_with(len, || context.rng.sample(StandardNormal));
        self.round.playing[instance] = self.round.unplayed.pop().map(|episode| (episode, 0.0));
        weights.copy_from_slice(self.actor.parameters());
        if let Some((episode, _)) = self.round.playing[instance] {
            let delta = &self.deltas[episode / S::EPISODES_PER_DELTA * weights.len()..][..weights.len()];
            self.strategy.perturb(episode, delta, context.settings.delta_std, weights);
        }
    }
}

impl<S: Strategy> Agent for Evolution<S> {
    fn decide(&mut self, situation: Situation, context: &mut Context, decision: &mut [f32]) {
        if situation.starts_episode {
            self.begin_episode(situation.instance, context);
        }
        let outputs = self.moved[situation.instance].forward_one(situation.features, &mut self.scratch);
        let reals = context.actions.reals.len();
        decision[..reals].copy_from_slice(&outputs[..reals]);
        for (picked, choice) in decision[reals..].iter_mut().zip(&context.actions.choices) {
            *picked = greedy_choice(choice, |entry| outputs[reals + entry], situation.mask) as f32;
        }
    }

    fn observe(&mut self, transition: Transition, context: &mut Context) {
        let playing = &mut self.round.playing[transition.instance];
        if let Some((_, total)) = playing {
            *total += context.lagrangian.charge_if_any(transition.reward, transition.costs);
        }
        if let Some((episode, total)) = playing.take_if(|_| transition.terminated || transition.truncated) {
            self.round.returns[episode] = Some(total);
        }
    }

    fn learn(&mut self, _: &[InstanceState], context: &mut Context) -> Result<(), LearnError> {
        if self.round.returns.iter().any(Option::is_none) {
            return Ok(());
        }
        let returns: Vec<f32> = self.round.returns.iter().flatten().copied().collect();
        self.strategy.update(&returns, &self.deltas, context, self.actor.parameters_mut());
        self.deltas.clear();
        self.round = Round::new(returns.len(), self.moved.len());
        let is_finite = self.actor.parameters().iter().all(|weight| weight.is_finite());
        if is_finite { Ok(()) } else { Err(LearnError::Diverged("weights")) }
    }

    fn abandon_episodes(&mut self, _: &[InstanceState], _: &mut Context) {
        self.round.unplayed.extend(self.round.playing.iter_mut().filter_map(Option::take).map(|own| own.0));
    }

    fn actor(&self) -> (&Network, Head) {
        (&self.actor, Head::Greedy)
    }

    /// It has no critic.
    fn value(&mut self, _: &[f32], _: &[bool], _: &Context) -> f32 {
        0.0
    }

    fn persist(&mut self, archive: &mut Archive, _: &mut Context) -> Result<(), LearnError> {
        archive.array("actor", self.actor.parameters_mut())?;
        archive.list("deltas", &mut self.deltas)?;
        archive.value("round", &mut self.round)?;
        for (instance, own) in self.moved.iter_mut().enumerate() {
            archive.array(&format!("moved_{instance}"), own.parameters_mut())?;
        }
        self.strategy.persist(archive)
    }
}
