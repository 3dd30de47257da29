//! Parallelised Q-learning (Gallici et al., 2024): Q(λ) on fresh rollouts of many instances. Normalised layers keep it
//! stable, so it needs neither a replay buffer nor a target network.

use rand::RngExt;
use rand::seq::SliceRandom;
use rlsmith_nn::{Init, Matrix, Network, Scratch};
use rlsmith_policy::internal::{Head, greedy_choice};

use super::dqn::needs_one_choice;
use super::rollout::{Minibatch, Next, Rollout, fit_to_length};
use super::{Agent, Built, Config, Cost, Definition, Sizes};
use crate::archive::Archive;
use crate::context::Context;
use crate::error::LearnError;
use crate::settings::{groups, settings};
use crate::trainable::{ADAM_EPSILON, Trainable};
use crate::transition::{InstanceState, Situation, Transition};

pub(super) static DEFINITION: Definition = Definition {
    name: "pqn",
    settings: SETTINGS,
    groups: &[groups::NETWORKS, groups::AGENTS],
    has_replay: false,
    is_optional: true,
    unmet_need: needs_one_choice,
    cost,
    fit_to_length,
    build,
};

settings! {
    struct PqnSettings;

    learning_rate = Scheduled(1.0), "0.001", Log(1e-4, 5e-3);
    gamma = Number(0.0, 1.0), "0.99", NearOne(0.9, 0.9999);
    batch_size = Integer(1, MILLION), "128", Ordered("[64, 128, 256]");
    n_envs = Integer(1, 65_536), "16", Fixed;
    n_steps = Integer(1, MILLION), "32", Ordered("[8, 16, 32, 64, 128]");

    net_arch = Widths, "[64, 64]", Ordered("[[32, 32], [64, 64], [128, 128], [256, 256]]");
    activation_fn = ACTIVATIONS, "\"relu\"", Fixed;
    layer_norm = Flag, "true", Fixed;

    norm_obs = Flag, "true", Unordered("[true, false]");
    norm_reward = Flag, "true", Unordered("[true, false]");
    frame_stack = Integer(1, 64), "1", Ordered("[1, 2, 4, 8]");
    clock = Integer(0, MILLION), "0", Fixed;
    action_repeat = Integer(1, 1000), "1", Ordered("[1, 2, 4, 8]");

    reward = Formula, "\"\"", Fixed;
    curriculum = CURRICULA, "\"none\"", Unordered(r#"["none", "learnability", "replay"]"#);

    n_epochs = Integer(1, 1000), "2", Ordered("[1, 2, 4, 8]");
    /// Trades one-step targets (0) against whole returns (1).
    q_lambda: live f32 = Number(0.0, 1.0), "0.65", Linear(0.3, 0.95);
    max_grad_norm = Number(1e-6, 1e9), "10.0", Fixed;

    lagrange_rate = Number(0.0, 1.0), "0.05", Log(0.01, 0.3);
    limit_margin = Number(0.0, 10.0), "0.25", Ordered("[0.0, 0.25, 0.5, 1.0]");

    exploration_initial_eps = Number(0.0, 1.0), "1.0", Fixed;
    exploration_final_eps = Number(0.0, 1.0), "0.05", Log(0.01, 0.2);
    exploration_fraction = Number(0.0, 1.0), "0.2", Linear(0.05, 0.5);
}

fn cost(_: &Config, sizes: &Sizes) -> Cost {
    let settings = &sizes.settings;
    let rollout = settings.n_steps * settings.n_envs;
    let network =
        Cost::of_network(&settings.actor_shape(sizes.inputs, sizes.outputs), settings.batch_size.min(rollout));
    Cost {
        flops: (2.0 + 3.0 * settings.n_epochs as f64) * (network.flops + sizes.extractor.flops),
        bytes: network.bytes + rollout as f64 * (sizes.feature_bytes + sizes.extra_bytes),
    }
}

struct Pqn {
    own: PqnSettings,
    online: Trainable,
    rollout: Rollout,
    /// For each instance, what is legal in the state that its last transition reached.
    next_masks: Vec<bool>,
    order: Vec<usize>,
    inputs: Matrix,
    minibatch: Minibatch,
    features: Vec<f32>,
    scratch: Scratch,
}

fn build(config: &Config, context: &mut Context) -> Built {
    let settings = &context.settings;
    let shape = settings.actor_shape(context.input_len(), context.actions.score_len());
    let size = settings.batch_size.min(settings.n_steps * settings.n_envs);
    let rollout = Rollout::new(context);
    Ok(Box::new(Pqn {
        own: config.typed(),
        next_masks: vec![true; settings.n_envs * context.mask_len],
        order: Vec::with_capacity(rollout.entries.capacity()),
        inputs: Matrix::zeros(shape.inputs, size),
        minibatch: Minibatch::new(&context.actions, context.mask_len, size),
        features: vec![0.0; shape.inputs],
        scratch: Scratch::new(&shape),
        online: Trainable::new(shape, Init::Uniform, size, ADAM_EPSILON, &mut context.rng),
        rollout,
    }))
}

/// A final state that allows nothing counts as allowing everything.
fn best_value(value: impl Fn(usize) -> f32, mask: &[bool], context: &Context) -> f32 {
    value(greedy_choice(&context.actions.choices[0], &value, if mask.contains(&true) { mask } else { &[] }))
}

impl Pqn {
    /// Of the state that an instance's last transition reached.
    fn value_reached(&mut self, instance: usize, stack: &[f64], context: &mut Context) -> f32 {
        context.glance(instance, stack, false, &mut self.features);
        let values = self.online.network.forward_one(&self.features, &mut self.scratch);
        best_value(|entry| values[entry], &self.next_masks[instance * context.mask_len..][..context.mask_len], context)
    }

    /// With each state's greatest action value as its value, value plus generalised advantage is the Q(λ) return.
    fn compute_returns(&mut self, context: &mut Context) {
        let training_reward = context.normaliser.reward_map();
        self.order.clear();
        self.order.extend(0..self.rollout.entries.len());
        for picks in self.order.chunks(self.inputs.columns()) {
            self.rollout.gather_features(picks, &mut self.inputs, context);
            let values = self.online.forward(&self.inputs);
            for (column, &pick) in picks.iter().enumerate() {
                let value = best_value(|entry| values[(entry, column)], self.rollout.mask(pick), context);
                let entry = &mut self.rollout.entries[pick];
                (entry.value, entry.reward) = (value, training_reward(entry.reward));
            }
        }
        self.rollout.charge_costs(context);
        self.rollout.estimate_advantages(context.settings.gamma, self.own.q_lambda);
    }

    fn epoch(&mut self, context: &mut Context) -> Result<(), LearnError> {
        let size = self.inputs.columns();
        self.order.shuffle(&mut context.rng);
        for picks in self.order.chunks(size).filter(|picks| 4 * picks.len() >= size) {
            self.rollout.gather_features(picks, &mut self.inputs, context);
            self.rollout.gather(picks, &mut self.minibatch);
            self.online.forward(&self.inputs);
            let (values, gradient) = self.online.pass.output_and_gradient();
            gradient.fill(0.0);
            for (column, &action) in self.minibatch.decisions.row(0)[..picks.len()].iter().enumerate() {
                let at = (action as usize, column);
                gradient[at] = (values[at] - self.minibatch.returns[column]) / picks.len() as f32;
            }
            self.online.backward_into(&self.inputs, 0, &mut context.perception);
            context.step_together(&mut self.online)?;
        }
        Ok(())
    }
}

impl Agent for Pqn {
    fn decide(&mut self, situation: Situation, context: &mut Context, decision: &mut [f32]) {
        if context.rng.random::<f32>() < context.epsilon() {
            context.actions.random_decision(situation.mask, &mut context.rng, decision);
        } else {
            let values = self.online.network.forward_one(situation.features, &mut self.scratch);
            decision[0] = greedy_choice(&context.actions.choices[0], |entry| values[entry], situation.mask) as f32;
        }
        self.rollout.open(&situation, 0.0, context);
    }

    fn observe(&mut self, transition: Transition, context: &mut Context) {
        let instance = transition.instance;
        self.next_masks[instance * context.mask_len..][..context.mask_len].copy_from_slice(transition.next_mask);
        let next = match (transition.terminated, transition.truncated) {
            (true, _) => Next::Bootstrap(0.0),
            (_, true) => Next::Bootstrap(self.value_reached(instance, transition.next_stack, context)),
            _ => Next::Follows,
        };
        self.rollout.close(&transition, next);
    }

    fn learn(&mut self, instances: &[InstanceState], context: &mut Context) -> Result<(), LearnError> {
        if self.rollout.entries.len() < context.settings.n_steps * context.settings.n_envs {
            return Ok(());
        }
        self.abandon_episodes(instances, context);
        self.compute_returns(context);
        (0..context.settings.n_epochs).try_for_each(|_| self.epoch(context))?;
        self.rollout.clear();
        Ok(())
    }

    fn abandon_episodes(&mut self, instances: &[InstanceState], context: &mut Context) {
        for (instance, state) in instances.iter().enumerate() {
            if self.rollout.is_unfinished(instance) {
                let value = self.value_reached(instance, &state.stack, context);
                self.rollout.bootstrap(instance, value);
            }
        }
    }

    fn response_decisions(&self, context: &Context) -> u64 {
        (context.settings.n_steps * context.settings.n_envs) as u64
    }

    fn value(&mut self, features: &[f32], mask: &[bool], context: &Context) -> f32 {
        let values = self.online.network.forward_one(features, &mut self.scratch);
        best_value(|entry| values[entry], mask, context)
    }

    fn actor(&self) -> (&Network, Head) {
        (&self.online.network, Head::Greedy)
    }

    fn persist(&mut self, archive: &mut Archive, _: &mut Context) -> Result<(), LearnError> {
        self.online.persist("online", archive)?;
        archive.flags("next_masks", &mut self.next_masks)?;
        self.rollout.persist(archive)
    }
}
