use rand::SeedableRng;
use rlsmith_env::Spaces;
use rlsmith_nn::Rng;
use rlsmith_policy::internal::ActionMap;

use crate::error::LearnError;
use crate::lagrangian::Lagrangian;
use crate::normaliser::Normaliser;
use crate::perception::Perception;
use crate::settings::Settings;
use crate::trainable::{Trainable, clipping_scale};

/// What every algorithm works with.
pub(crate) struct Context {
    /// With several agents, each one's part in each instance counts here as an instance.
    pub settings: Settings,
    pub spaces: Spaces,
    pub actions: ActionMap,
    pub scales_wide_actions: bool,
    pub mask_len: usize,
    pub normaliser: Normaliser,
    pub perception: Option<Perception>,
    /// For a central critic, each instance's latest global state, scaled. Otherwise empty.
    pub global_states: Vec<f32>,
    pub lagrangian: Lagrangian,
    pub rng: Rng,
    /// Steps of the environment so far.
    pub steps: u64,
    /// The steps over which schedules run.
    pub planned_steps: u64,
}

impl Context {
    pub fn new(mut settings: Settings, spaces: Spaces, seed: u64, planned_steps: u64) -> Result<Self, LearnError> {
        settings.n_envs *= spaces.agent_count();
        let mut rng = Rng::seed_from_u64(seed);
        let (encoder, design) = settings.design(&spaces).map_err(LearnError::Input)?;
        let state_len = spaces.agents.as_ref().filter(|_| settings.central_critic).map_or(0, |agents| agents.state_len);
        let read: Vec<_> = design.readers.iter().map(|(part, _)| encoder.parts()[*part].clone()).collect();
        Ok(Self {
            actions: ActionMap::new(&spaces.action, true),
            scales_wide_actions: true,
            mask_len: spaces.mask_len(),
            perception: Perception::new(design, &encoder, &settings, &mut rng).map_err(LearnError::Input)?,
            normaliser: Normaliser::around(encoder, &read, &settings),
            global_states: vec![0.0; settings.n_envs * state_len],
            lagrangian: Lagrangian::default(),
            rng,
            steps: 0,
            planned_steps,
            settings,
            spaces,
        })
    }

    /// Leaves actions with a very wide range in their own units.
    pub fn leave_wide_actions_unscaled(&mut self) {
        self.actions = ActionMap::new(&self.spaces.action, false);
        self.scales_wide_actions = false;
    }

    /// The share of the planned training that is done.
    pub fn progress(&self) -> f32 {
        (self.steps as f32 / self.planned_steps.max(1) as f32).min(1.0)
    }

    pub fn learning_rate(&self) -> f32 {
        self.settings.learning_rate.at(self.progress())
    }

    /// The share of decisions that an ε-greedy learner should now make at random.
    pub fn epsilon(&self) -> f32 {
        let Settings { exploration_initial_eps: first, exploration_final_eps: last, .. } = self.settings;
        first + (self.progress() / self.settings.exploration_fraction.max(1e-9)).min(1.0) * (last - first)
    }

    /// The number of features that the networks read.
    pub fn input_len(&self) -> usize {
        self.perception.as_ref().map_or(self.normaliser.encoder.width(), |own| own.extractor.layout().outputs())
    }

    pub fn global_state(&self, instance: usize) -> &[f32] {
        let len = self.global_states.len() / self.settings.n_envs;
        &self.global_states[instance * len..][..len]
    }

    /// Writes the features on which an instance is about to decide.
    #[inline]
    pub fn perceive(&mut self, instance: usize, stack: &[f64], starts_episode: bool, features: &mut [f32]) {
        let Some(perception) = &mut self.perception else { return self.normaliser.encoder.encode(stack, features) };
        self.normaliser.encoder.encode(stack, &mut perception.input);
        features.copy_from_slice(perception.advance(instance, starts_episode));
    }

    /// Writes the features of an instance's stack, and leaves its memory as it is. The stack is that of its latest
    /// decision if `is_decided`, and otherwise the one after.
    pub fn glance(&mut self, instance: usize, stack: &[f64], is_decided: bool, features: &mut [f32]) {
        let Some(perception) = &mut self.perception else { return self.normaliser.encoder.encode(stack, features) };
        self.normaliser.encoder.encode(stack, &mut perception.input);
        features.copy_from_slice(perception.glance(instance, is_decided));
    }

    /// Ends a backward pass. Empty if there is no extractor.
    pub fn extractor_gradient(&mut self) -> &[f32] {
        let rate = self.learning_rate();
        let Some(perception) = &mut self.perception else { return &[] };
        perception.backward(rate);
        &perception.optimiser.gradient
    }

    /// Steps a network and any extractor that it has passed its gradient to, with their gradients clipped together.
    pub fn step_together(&mut self, network: &mut Trainable) -> Result<(), LearnError> {
        let most = self.settings.max_grad_norm;
        let scale = clipping_scale(&[&network.optimiser.gradient, self.extractor_gradient()], most)?;
        network.step(self.learning_rate(), scale);
        self.step_extractor(scale);
        Ok(())
    }

    pub fn step_extractor(&mut self, gradient_scale: f32) {
        let rate = self.learning_rate();
        if let Some(perception) = &mut self.perception {
            perception.step(rate, gradient_scale);
        }
    }
}
