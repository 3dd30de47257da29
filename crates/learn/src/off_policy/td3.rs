//! Twin delayed deep deterministic policy gradient (Fujimoto et al., 2018).

use rand::RngExt;
use rand_distr::StandardNormal;
use rlsmith_nn::{Init, Matrix, Network, Scratch, slice};
use rlsmith_policy::internal::Head;

use super::critics::Critics;
use super::{Rule, Sample};
use crate::LearnError;
use crate::archive::Archive;
use crate::collector::Situation;
use crate::exploration::ColouredNoise;
use crate::learner::Context;
use crate::trainable::{ADAM_EPSILON, Trainable};

#[derive(Clone)]
pub(crate) struct Td3 {
    actor: Trainable,
    target: Network,
    critics: Critics,
    noise: ColouredNoise,
    updates: u64,
    actions: Matrix,
    next_values: Vec<f32>,
    scratch: Scratch,
}

fn squash(outputs: &Matrix, actions: &mut Matrix) {
    actions.copy_rows(0, outputs);
    (0..actions.rows()).for_each(|row| slice::tanh(actions.row_mut(row)));
}

impl Td3 {
    fn update_critics(&mut self, sample: &Sample, context: &mut Context) -> Result<(), LearnError> {
        squash(self.target.forward(&sample.next_inputs, &mut self.actor.pass), &mut self.actions);
        let (deviation, limit) = (context.settings.target_policy_noise, context.settings.target_noise_clip);
        for row in 0..self.actions.rows() {
            for action in self.actions.row_mut(row) {
                let smoothing = (deviation * context.rng.sample::<f32, _>(StandardNormal)).clamp(-limit, limit);
                *action = (*action + smoothing).clamp(-1.0, 1.0);
            }
        }
        self.critics.target_values(&sample.next_inputs, &self.actions, &mut self.next_values);
        self.critics.fit(sample, &self.next_values, context.learning_rate())
    }

    fn update_actor(&mut self, sample: &Sample, context: &Context) {
        squash(self.actor.forward(&sample.inputs), &mut self.actions);
        let on_actions = self.critics.action_gradient(&sample.inputs, &self.actions, false);
        let (_, gradient) = self.actor.pass.output_and_gradient();
        for row in 0..gradient.rows() {
            let terms = on_actions.row(row).iter().zip(self.actions.row(row));
            gradient
                .row_mut(row)
                .iter_mut()
                .zip(terms)
                .for_each(|(to, (from, action))| *to = from * (1.0 - action * action));
        }
        self.actor.backward(&sample.inputs, None);
        self.actor.step(context.learning_rate(), 1.0);
    }
}

impl Rule for Td3 {
    fn new(context: &mut Context) -> Self {
        let (reals, size) = (context.actions.reals.len(), context.settings.batch_size);
        let shape = context.settings.actor_shape(context.input_len(), reals);
        let scratch = Scratch::new(&shape);
        let actor = Trainable::new(shape, Init::Uniform, size, ADAM_EPSILON, &mut context.rng);
        Self {
            target: actor.network.clone(),
            actor,
            critics: Critics::new(context),
            noise: ColouredNoise::new(context),
            updates: 0,
            actions: Matrix::zeros(reals, size),
            next_values: vec![0.0; size],
            scratch,
        }
    }

    fn inherit(&mut self, parent: &Self) {
        self.actor.network.inherit(&parent.actor.network);
        self.target = self.actor.network.clone();
        self.critics.inherit(&parent.critics);
    }

    fn explore(&mut self, situation: Situation, context: &mut Context, decision: &mut [f32]) {
        let outputs = self.actor.network.forward_one(situation.features, &mut self.scratch);
        let draws = self.noise.draw(&situation, context.settings.noise_correlation, &mut context.rng);
        for ((value, output), draw) in decision.iter_mut().zip(outputs).zip(draws) {
            *value = (output.tanh() + context.settings.noise_std * draw).clamp(-1.0, 1.0);
        }
    }

    fn update(&mut self, sample: &Sample, context: &mut Context) -> Result<(), LearnError> {
        self.update_critics(sample, context)?;
        self.updates += 1;
        if self.updates.is_multiple_of(context.settings.policy_delay) {
            self.update_actor(sample, context);
            self.critics.update_targets(context.settings.tau);
            slice::blend(self.target.parameters_mut(), self.actor.network.parameters(), context.settings.tau);
        }
        Ok(())
    }

    fn value(&mut self, features: &[f32], _: &[bool], _: &Context) -> f32 {
        self.critics.value_one(features, self.actor.network.forward_one(features, &mut self.scratch))
    }

    fn actor(&self) -> (&Network, Head) {
        (&self.actor.network, Head::SquashedGreedy)
    }

    fn persist(&mut self, archive: &mut Archive) -> Result<(), LearnError> {
        archive.value("updates", &mut self.updates)?;
        archive.array("actor.target", self.target.parameters_mut())?;
        self.actor.persist("actor", archive)?;
        self.noise.persist("noise", archive)?;
        self.critics.persist(archive)
    }
}
