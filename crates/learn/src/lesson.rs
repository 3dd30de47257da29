//! A head start from a controller or from logs: their play is replayed and imitated, and a controller labels the
//! states that the clone gets into (DAgger; Ross, Gordon and Bagnell, 2011).

use rand::RngExt;
use rand_distr::StandardNormal;
use rlsmith_env::{Controller, Episodes, Status};
use rlsmith_logs::Logs;
use rlsmith_nn::{Backward, Matrix, Network, Pass, Scratch};
use rlsmith_policy::internal::{Head, Input, greedy_choice};

use crate::algorithms::Agent;
use crate::archive::Archive;
use crate::context::Context;
use crate::error::LearnError;
use crate::imitation;
use crate::learner::Learner;
use crate::trainable::{ADAM_EPSILON, Optimiser};
use crate::transition::{InstanceState, Situation, Transition};

const BATCH_SIZE: usize = 128;
const LEARNING_RATE: f32 = 4e-3;
/// Noise on the actions shows how to recover from a mistake, and shows critics what other actions do.
const ACTION_NOISE: f32 = 0.15;
const RANDOM_CHOICES: f32 = 0.05;
/// In deviations of each observation.
const LARGEST_JITTER: f64 = 0.6;
/// Labels that a controller must give again, out of their order, to be taken for having no state.
const REPEATED_LABELS: usize = 40;
/// A head start takes up to this many numbers from logs.
const MOST_LOGGED_NUMBERS: usize = 10_000_000;
/// Afterwards the observations so far weigh as this many, since a shift of the inputs would change the clone.
const SETTLED_COUNT: f64 = 50_000.0;

/// What a learner has been shown: stacks, each with the decision that was right there.
#[derive(Default)]
pub struct Lesson {
    stacks: Vec<f64>,
    decisions: Vec<f32>,
    len: usize,
    /// The number of the first label that the controller gave.
    first_taught: usize,
    /// For each instance, the controller's decision on the latest step, and at the start of the held decision.
    latest: Vec<Vec<f32>>,
    held: Vec<Vec<f32>>,
    is_imitated: bool,
}

/// Stands in for the agent while the controller has a say.
struct Pupil<'a> {
    agent: &'a mut dyn Agent,
    lesson: &'a mut Lesson,
    controller_share: f32,
}

impl Agent for Pupil<'_> {
    fn decide(&mut self, situation: Situation, context: &mut Context, decision: &mut [f32]) {
        let label = &self.lesson.latest[situation.instance];
        self.lesson.held[situation.instance].clone_from(label);
        decision.copy_from_slice(label);
        let reals = context.actions.reals.len();
        if self.lesson.is_imitated && context.rng.random::<f32>() >= self.controller_share {
            let (network, head) = self.agent.actor();
            let mut scratch = Scratch::new(network.shape());
            let outputs = network.forward_one(situation.features, &mut scratch);
            for (value, output) in decision.iter_mut().zip(&outputs[..reals]) {
                *value = if head.is_squashed() { output.tanh() } else { *output };
            }
            for (value, choice) in decision[reals..].iter_mut().zip(&context.actions.choices) {
                *value = greedy_choice(choice, |entry| outputs[reals + entry], situation.mask) as f32;
            }
        }
        for (value, real) in decision.iter_mut().zip(&context.actions.reals) {
            let bound = if real.spans_bounds { 1.0 } else { f32::MAX };
            *value = (*value + ACTION_NOISE * context.rng.sample::<f32, _>(StandardNormal)).clamp(-bound, bound);
        }
        let is_illegal = !context.actions.allows(decision, situation.mask);
        if is_illegal || (reals < decision.len() && context.rng.random::<f32>() < RANDOM_CHOICES) {
            context.actions.random_decision(situation.mask, &mut context.rng, decision);
        }
    }

    fn observe(&mut self, transition: Transition, _: &mut Context) {
        let label = std::mem::take(&mut self.lesson.held[transition.instance]);
        self.lesson.add(transition.stack, &label);
        self.agent.remember(transition);
    }

    fn learn(&mut self, _: &[InstanceState], _: &mut Context) -> Result<(), LearnError> {
        Ok(())
    }

    fn abandon_episodes(&mut self, _: &[InstanceState], _: &mut Context) {}

    fn actor(&self) -> (&Network, Head) {
        self.agent.actor()
    }

    fn value(&mut self, features: &[f32], mask: &[bool], context: &Context) -> f32 {
        self.agent.value(features, mask, context)
    }

    fn persist(&mut self, _: &mut Archive, _: &mut Context) -> Result<(), LearnError> {
        Ok(())
    }
}

impl Lesson {
    fn add(&mut self, stack: &[f64], decision: &[f32]) {
        self.stacks.extend_from_slice(stack);
        self.decisions.extend_from_slice(decision);
        self.len += 1;
    }

    /// Takes an even sample of the logs' episodes, before any step. Their transitions are replayed only if they have
    /// all that training needs: the training reward, and no masks or costs, which logs lack.
    pub fn read(&mut self, learner: &mut Learner, logs: &Logs) {
        let context = &mut learner.context;
        let encoder = context.normaliser.encoder.clone();
        let replays = logs.has_rewards()
            && context.settings.reward.is_empty()
            && context.mask_len + context.lagrangian.len() == 0
            && context.settings.action_repeat == 1;
        let mut observation = vec![0.0; logs.observation_len()];
        let mut stack = vec![0.0; encoder.raw_len()];
        let mut next_stack = stack.clone();
        let mut decision = vec![0.0; context.actions.decision_len()];
        let most = MOST_LOGGED_NUMBERS / stack.len();
        for episode in logs.episodes().iter().step_by(logs.len().div_ceil(most).max(1)) {
            logs.observation(episode.first_observation, &mut observation);
            encoder.start_stack(&mut stack, &observation);
            let mut discounted = 0.0;
            let steps = episode.steps.len().min(most);
            for step in (0..steps).step_by(context.settings.action_repeat) {
                context.normaliser.add_newest(&stack);
                context.actions.encode(logs.action(episode.steps.start + step), &mut decision);
                self.add(&stack, &decision);
                let next = (step + context.settings.action_repeat).min(steps);
                logs.observation(episode.first_observation + next, &mut observation);
                next_stack.copy_from_slice(&stack);
                encoder.push_frame(&mut next_stack, &observation, &decision, f64::NAN);
                if replays {
                    let reward = logs.reward(episode.steps.start + step);
                    discounted = discounted * f64::from(context.settings.gamma) + reward;
                    context.normaliser.add_return(discounted);
                    let terminated = episode.terminated && next == episode.steps.len();
                    learner.agent.remember(Transition {
                        instance: 0,
                        stack: &stack,
                        decision: &decision,
                        reward: reward as f32,
                        costs: &[],
                        next_stack: &next_stack,
                        next_mask: &[],
                        terminated,
                        truncated: next == steps && !terminated,
                    });
                }
                std::mem::swap(&mut stack, &mut next_stack);
            }
        }
        context.normaliser.refresh();
        self.first_taught = self.len;
    }

    /// Steps each instance of the attached batch once, with the controller's label. It acts too, in `controller_share`
    /// of the decisions and until there is a clone.
    pub fn step(
        &mut self,
        learner: &mut Learner,
        episodes: &mut Episodes,
        controller: &mut dyn Controller,
        controller_share: f32,
    ) -> Result<(), LearnError> {
        let actions = &learner.context.actions;
        let mut action = vec![0.0; actions.decision_len()];
        self.latest.resize(episodes.instances(), vec![0.0; action.len()]);
        self.held.resize(episodes.instances(), Vec::new());
        for (instance, label) in self.latest.iter_mut().enumerate() {
            match episodes.status(instance) {
                Status::Waiting => continue,
                Status::Started => controller.begin(instance, episodes.seed(instance))?,
                _ => {}
            }
            let frame = episodes.frame();
            controller.act(instance, frame.observation(instance), frame.mask(instance), &mut action)?;
            actions.encode(&action, label);
        }
        let mut pupil = Pupil { agent: learner.agent.as_mut(), lesson: self, controller_share };
        learner.collector.step(episodes, &mut pupil, &mut learner.context).map(drop)
    }

    /// Has a controller that keeps no state label up to `count` observations near those seen, which takes no step of
    /// the environment. It may fail on one that could never occur, and that is no error.
    pub fn label_nearby(
        &mut self,
        learner: &mut Learner,
        controller: &mut dyn Controller,
        count: usize,
        goes_on: &dyn Fn() -> bool,
    ) {
        let context = &mut learner.context;
        let encoder = &context.normaliser.encoder;
        let (len, raw_len) = (encoder.inputs().len(), encoder.raw_len());
        let seen = self.first_taught..self.len;
        if seen.is_empty() || context.mask_len > 0 || encoder.frames() > 1 || encoder.view().is_some() {
            return;
        }
        let mut action = vec![0.0; context.actions.decision_len()];
        let mut label = vec![0.0; action.len()];
        let slots = context.spaces.observation.slots();
        for number in (0..REPEATED_LABELS + count).take_while(|_| goes_on()) {
            let [one, other] = [(); 2].map(|()| context.rng.random_range(seen.clone()));
            // Going on from earlier labels too reaches states that a few episodes did not.
            let pick = context.rng.random_range(seen.start..if number % 2 == 0 { seen.end } else { self.len });
            let mut stack = self.stacks[pick * raw_len..][..raw_len].to_vec();
            let is_new = number >= REPEATED_LABELS;
            // Moving along the difference of two observations keeps the linear relations among their entries.
            let reach = context.rng.random_range(0.0..LARGEST_JITTER);
            for index in (0..len).filter(|&index| is_new && encoder.inputs()[index] == Input::Number) {
                let moved =
                    stack[index] + reach * (self.stacks[one * raw_len + index] - self.stacks[other * raw_len + index]);
                if slots[index].contains(moved) {
                    stack[index] = moved;
                }
            }
            if controller.act(0, &stack[..len], &[], &mut action).is_err() {
                return;
            }
            context.actions.encode(&action, &mut label);
            let earlier = &self.decisions[pick * label.len()..];
            if is_new {
                self.add(&stack, &label);
            } else if label.iter().zip(earlier).any(|(now, earlier)| (now - earlier).abs() > 1e-5) {
                return;
            }
        }
    }

    /// Trains the actor on all the labels so far, if it can be taught.
    pub fn imitate(&mut self, learner: &mut Learner, updates: usize, goes_on: &dyn Fn() -> bool) {
        let head = learner.agent.actor().1;
        let context = &mut learner.context;
        // Single labels teach no memory, and a pointer's outputs are not scores.
        let is_teachable = context
            .perception
            .as_ref()
            .is_none_or(|own| own.design.memory == 0 && own.extractor.layout().pointer.is_none());
        let Some(actor) = learner.agent.actor_mut().filter(|_| self.len > 0 && is_teachable) else { return };
        let encoder = &context.normaliser.encoder;
        let mut pass = Pass::new(actor.shape(), BATCH_SIZE);
        let mut optimiser = Optimiser::new(actor.parameters().len(), ADAM_EPSILON);
        let mut inputs = Matrix::zeros(actor.shape().inputs, BATCH_SIZE);
        let mut on_inputs = context.perception.as_ref().map(|own| Matrix::zeros(own.learned(), BATCH_SIZE));
        let mut decisions = Matrix::zeros(context.actions.decision_len(), BATCH_SIZE);
        let mut starts = [0; BATCH_SIZE];
        for update in (0..updates).take_while(|_| goes_on()) {
            for (column, start) in starts.iter_mut().enumerate() {
                // The controller's few labels would be lost among the logs' many.
                let is_taught = column % 4 > 0 && self.first_taught < self.len;
                let pick = context.rng.random_range(if is_taught { self.first_taught } else { 0 }..self.len);
                *start = pick * encoder.raw_len();
                decisions.set_column(column, 0, &self.decisions[pick * decisions.rows()..][..decisions.rows()]);
            }
            match &mut context.perception {
                Some(perception) => {
                    encoder.encode_batch(&self.stacks, &starts, &mut perception.batch_of(BATCH_SIZE).inputs);
                    perception.forward(&mut inputs);
                }
                None => encoder.encode_batch(&self.stacks, &starts, &mut inputs),
            }
            actor.forward(&inputs, &mut pass);
            let (outputs, gradient) = pass.output_and_gradient();
            imitation::differentiate(&context.actions, &head, outputs, &decisions, &[1.0; BATCH_SIZE], gradient);
            let parameters = Some(&mut optimiser.gradient[..]);
            actor.backward(
                &inputs,
                &mut pass,
                Backward { parameters, trailing_inputs: on_inputs.as_mut(), latent: None },
            );
            let rate = LEARNING_RATE * (1.0 - update as f32 / updates as f32);
            optimiser.step(actor.parameters_mut(), rate, 1.0);
            if let Some((perception, on_inputs)) = context.perception.as_mut().zip(on_inputs.as_ref()) {
                perception.add_gradient(on_inputs);
                perception.backward(rate);
                perception.step(rate, 1.0);
            }
            self.is_imitated = true;
        }
    }

    /// From here the learner goes on by itself, once it has been attached anew.
    pub fn end(self, learner: &mut Learner) {
        if self.is_imitated {
            learner.context.normaliser.settle(SETTLED_COUNT);
        }
        learner.agent.end_head_start(self.is_imitated, &mut learner.context);
    }
}
