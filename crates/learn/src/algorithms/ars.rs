//! Augmented random search (Mania, Guy and Recht, 2018): whole episodes are played with the weights moved both ways
//! along random directions, and the weights follow those that did best. With no critic and no discount, it suits
//! tasks whose rewards come too late for the others, where steps are cheap.

use rand::RngExt;
use rand_distr::StandardNormal;
use rlsmith_nn::{Init, Network, Scratch};
use rlsmith_policy::internal::{Head, greedy_choice};
use serde::{Deserialize, Serialize};

use super::{Agent, Built, Config, Cost, Definition, Sizes};
use crate::archive::Archive;
use crate::context::Context;
use crate::error::LearnError;
use crate::settings::settings;
use crate::transition::{InstanceState, Situation, Transition};

pub(super) static DEFINITION: Definition = Definition {
    name: "ars",
    settings: SETTINGS,
    has_replay: false,
    needs_many_steps: true,
    unmet_need: |_| None,
    cost,
    fit_to_length: |_, _, _| Vec::new(),
    build,
};

settings! {
    struct ArsSettings;

    learning_rate = Scheduled(1.0), "0.02", Log(0.005, 0.1);
    gamma = Number(0.0, 1.0), "1.0", Fixed;
    n_envs = Integer(1, 65_536), "1", Fixed;

    net_arch = Widths, "[]", Ordered("[[], [8], [16]]");
    activation_fn = ACTIVATIONS, "\"tanh\"", Fixed;

    norm_obs = Flag, "true", Unordered("[true, false]");
    frame_stack = Integer(1, 64), "1", Ordered("[1, 2, 4]");
    clock = Integer(0, MILLION), "0", Fixed;
    action_repeat = Integer(1, 1000), "1", Ordered("[1, 2, 4]");

    reward = Formula, "\"\"", Fixed;
    curriculum = CURRICULA, "\"none\"", Fixed;

    lagrange_rate = Number(0.0, 1.0), "0.05", Log(0.01, 0.3);
    limit_margin = Number(0.0, 10.0), "0.25", Ordered("[0.0, 0.25, 0.5, 1.0]");

    /// The directions that are tried for each update, in two episodes each.
    n_delta: built usize = Integer(1, 10_000), "8", Ordered("[1, 2, 4, 8, 16, 32]");
    /// The share of the directions that an update follows.
    top_share: live f32 = Number(0.0, 1.0), "0.5", Ordered("[0.25, 0.5, 1.0]");
    /// How far the weights are moved along a direction.
    delta_std: live f32 = Number(1e-9, 100.0), "0.03", Log(0.01, 0.3);
}

/// Every instance needs an episode to play.
fn directions(own: &ArsSettings, n_envs: usize) -> usize {
    own.n_delta.max(n_envs.div_ceil(2))
}

fn cost(config: &Config, sizes: &Sizes) -> Cost {
    let weights = sizes.settings.actor_shape(sizes.inputs, sizes.outputs).parameter_count() as f64;
    let copies = 1 + sizes.settings.n_envs + directions(&config.typed(), sizes.settings.n_envs);
    Cost { flops: 2.0 * weights, bytes: 4.0 * weights * copies as f64 }
}

/// The episodes of one update. Episode `2 * i` adds direction `i`, and the next subtracts it.
#[derive(Serialize, Deserialize)]
struct Round {
    unplayed: Vec<usize>,
    returns: Vec<Option<f32>>,
    /// For each instance, its episode and that one's return so far. One without plays the weights as they are.
    playing: Vec<Option<(usize, f32)>>,
}

struct Ars {
    own: ArsSettings,
    actor: Network,
    /// One after another; empty until the round's first episode.
    deltas: Vec<f32>,
    round: Round,
    /// For each instance.
    moved: Vec<Network>,
    scratch: Scratch,
}

fn build(config: &Config, context: &mut Context) -> Built {
    let outputs = context.actions.reals.len() + context.actions.score_len();
    let shape = context.settings.actor_shape(context.input_len(), outputs);
    let scratch = Scratch::new(&shape);
    let last_layer = shape.layers().pop().map_or(0..0, |layer| layer.parameters);
    let mut actor = Network::new(shape, Init::Uniform, &mut context.rng);
    actor.parameters_mut()[last_layer].fill(0.0);
    let (own, n_envs) = (config.typed(), context.settings.n_envs);
    let round = Round::new(directions(&own, n_envs), n_envs);
    Ok(Box::new(Ars { own, moved: vec![actor.clone(); n_envs], actor, deltas: Vec::new(), round, scratch }))
}

impl Round {
    fn new(directions: usize, instances: usize) -> Self {
        Self {
            unplayed: (0..2 * directions).collect(),
            returns: vec![None; 2 * directions],
            playing: vec![None; instances],
        }
    }
}

/// How far to go along each direction, given its two returns.
fn step_sizes(returns: &[[f32; 2]], top_share: f32) -> Vec<(usize, f32)> {
    let mut order: Vec<usize> = (0..returns.len()).collect();
    order.sort_by(|&a, &b| returns[b][0].max(returns[b][1]).total_cmp(&returns[a][0].max(returns[a][1])));
    order.truncate(((top_share * returns.len() as f32).round() as usize).max(1));
    let kept = || order.iter().flat_map(|&direction| returns[direction]);
    let count = 2.0 * order.len() as f32;
    let mean = kept().sum::<f32>() / count;
    let deviation = (kept().map(|own| (own - mean).powi(2)).sum::<f32>() / count).sqrt();
    let size =
        |&direction: &usize| (direction, 2.0 * (returns[direction][0] - returns[direction][1]) / count / deviation);
    order.iter().filter(|_| deviation > 0.0).map(size).collect()
}

impl Ars {
    fn move_weights(&mut self, instance: usize) {
        let weights = self.moved[instance].parameters_mut();
        weights.copy_from_slice(self.actor.parameters());
        if let Some((episode, _)) = self.round.playing[instance] {
            let size = if episode % 2 == 0 { self.own.delta_std } else { -self.own.delta_std };
            let delta = &self.deltas[episode / 2 * weights.len()..];
            weights.iter_mut().zip(delta).for_each(|(weight, delta)| *weight += size * delta);
        }
    }
}

impl Agent for Ars {
    fn decide(&mut self, situation: Situation, context: &mut Context, decision: &mut [f32]) {
        if situation.starts_episode {
            let len = self.round.returns.len() / 2 * self.actor.parameters().len();
            self.deltas.resize_with(len, || context.rng.sample(StandardNormal));
            self.round.playing[situation.instance] = self.round.unplayed.pop().map(|episode| (episode, 0.0));
            self.move_weights(situation.instance);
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
        let weights = self.actor.parameters_mut();
        for (direction, size) in step_sizes(returns.as_chunks().0, self.own.top_share) {
            let delta = &self.deltas[direction * weights.len()..];
            weights.iter_mut().zip(delta).for_each(|(weight, delta)| *weight += context.learning_rate() * size * delta);
        }
        self.deltas.clear();
        self.round = Round::new(returns.len() / 2, self.moved.len());
        Ok(())
    }

    fn abandon_episodes(&mut self, _: &[InstanceState], _: &Context) {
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
        let mut moved = self.moved.iter_mut().enumerate();
        moved.try_for_each(|(instance, own)| archive.array(&format!("moved_{instance}"), own.parameters_mut()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_best_directions_are_followed_as_by_hand() {
        // The kept returns are 1, 7, 5 and 3, whose deviation is √5.
        let sizes = step_sizes(&[[5.0, 3.0], [2.0, 0.0], [1.0, 7.0], [4.0, 4.0]], 0.5);
        assert_eq!(sizes, [(2, -3.0 / 5f32.sqrt()), (0, 1.0 / 5f32.sqrt())]);
        assert!(step_sizes(&[[2.0, 2.0]], 1.0).is_empty());
    }
}
