//! Deep Q-learning (Mnih et al., 2015) with the Huber loss, double targets (van Hasselt et al., 2016) and n-step
//! returns. Masks limit both exploration and the action that a target is taken from.

use rand::RngExt;
use rlsmith_nn::{Init, Network, Scratch, slice};
use rlsmith_policy::internal::{Head, greedy_choice};

use super::{Rule, Sample};
use crate::LearnError;
use crate::archive::Archive;
use crate::collector::Situation;
use crate::learner::Context;
use crate::trainable::{ADAM_EPSILON, Trainable, clipping_scale};

#[derive(Clone)]
pub(crate) struct Dqn {
    online: Trainable,
    target: Network,
    /// Whether each instance's last decision was random.
    exploring: Vec<bool>,
    next_actions: Vec<usize>,
    targets: Vec<f32>,
    scratch: Scratch,
}

/// Whether to take the last random decision again. Runs of one action reach states that dithering does not
/// (Dabney, Ostrovski and Barreto, 2021).
pub(super) fn keeps_exploring(situation: &Situation, context: &mut Context, decision: &[f32]) -> bool {
    let chance = context.settings.noise_correlation;
    chance > 0.0
        && !situation.starts_episode
        && context.actions.allows(decision, situation.mask)
        && context.rng.random::<f32>() < chance
}

impl Dqn {
    fn compute_targets(&mut self, sample: &Sample, context: &Context) {
        let chooser = if context.settings.double_q { &self.online.network } else { &self.target };
        let values = chooser.forward(&sample.next_inputs, &mut self.online.pass);
        for (column, action) in self.next_actions.iter_mut().enumerate() {
            let mask = if context.mask_len > 0 { sample.next_mask(column) } else { &[] };
            *action = greedy_choice(&context.actions.choices[0], |entry| values[(entry, column)], mask);
        }
        if context.settings.double_q {
            self.target.forward(&sample.next_inputs, &mut self.online.pass);
        }
        let values = self.online.pass.output();
        for (column, target) in self.targets.iter_mut().enumerate() {
            *target = sample.rewards[column] + sample.discounts[column] * values[(self.next_actions[column], column)];
        }
    }
}

/// The chance of starting a run of random decisions that makes their share `epsilon` of all decisions.
fn starting_chance(context: &Context) -> f32 {
    let settings = &context.settings;
    let fallen = (context.progress() / settings.exploration_fraction.max(1e-9)).min(1.0);
    let epsilon =
        settings.exploration_initial_eps + fallen * (settings.exploration_final_eps - settings.exploration_initial_eps);
    epsilon * (1.0 - settings.noise_correlation) / (1.0 - epsilon * settings.noise_correlation).max(1e-9)
}

impl Rule for Dqn {
    fn new(context: &mut Context) -> Self {
        let (shape, size) = (
            context.settings.actor_shape(context.input_len(), context.actions.score_len()),
            context.settings.batch_size,
        );
        let scratch = Scratch::new(&shape);
        let online = Trainable::new(shape, Init::Uniform, size, ADAM_EPSILON, &mut context.rng);
        let exploring = vec![false; context.settings.n_envs];
        Self {
            target: online.network.clone(),
            online,
            exploring,
            next_actions: vec![0; size],
            targets: vec![0.0; size],
            scratch,
        }
    }

    fn inherit(&mut self, parent: &Self) {
        self.online.network.inherit(&parent.online.network);
        self.target = self.online.network.clone();
    }

    fn explore(&mut self, situation: Situation, context: &mut Context, decision: &mut [f32]) {
        let exploring = &mut self.exploring[situation.instance];
        if *exploring && keeps_exploring(&situation, context, decision) {
            return;
        }
        *exploring = context.rng.random::<f32>() < starting_chance(context);
        if *exploring {
            context.actions.random_decision(situation.mask, &mut context.rng, decision);
        } else {
            let values = self.online.network.forward_one(situation.features, &mut self.scratch);
            decision[0] = greedy_choice(&context.actions.choices[0], |entry| values[entry], situation.mask) as f32;
        }
    }

    fn count_transition(&mut self, transitions: u64, context: &Context) {
        if transitions.is_multiple_of(context.settings.target_update_interval) {
            slice::blend(self.target.parameters_mut(), self.online.network.parameters(), context.settings.tau);
        }
    }

    fn update(&mut self, sample: &Sample, context: &mut Context) -> Result<(), LearnError> {
        self.compute_targets(sample, context);
        self.online.forward(&sample.inputs);
        let (values, gradient) = self.online.pass.output_and_gradient();
        let share = 1.0 / self.targets.len() as f32;
        gradient.fill(0.0);
        for (column, (&action, target)) in sample.decisions.row(0).iter().zip(&self.targets).enumerate() {
            let at = (action as usize, column);
            gradient[at] = (values[at] - target).clamp(-1.0, 1.0) * share;
        }
        self.online.backward(&sample.inputs, None);
        let scale = clipping_scale(&[&self.online.descent.gradient], context.settings.max_grad_norm)?;
        self.online.step(context.learning_rate(), scale);
        Ok(())
    }

    fn value(&mut self, features: &[f32], mask: &[bool], context: &Context) -> f32 {
        let values = self.online.network.forward_one(features, &mut self.scratch);
        values[greedy_choice(&context.actions.choices[0], |entry| values[entry], mask)]
    }

    fn actor(&self) -> (&Network, Head) {
        (&self.online.network, Head::Greedy)
    }

    fn persist(&mut self, archive: &mut Archive) -> Result<(), LearnError> {
        archive.flags("exploring", &mut self.exploring)?;
        archive.array("target", self.target.parameters_mut())?;
        self.online.persist("online", archive)
    }
}
