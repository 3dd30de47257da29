use rand::SeedableRng;
use rlsmith_env::Spaces;
use rlsmith_nn::Rng;
use rlsmith_policy::internal::ActionMap;

use crate::lagrangian::Lagrangian;
use crate::normaliser::Normaliser;
use crate::settings::Settings;

/// What every algorithm works with.
pub(crate) struct Context {
    pub settings: Settings,
    pub spaces: Spaces,
    pub actions: ActionMap,
    pub scales_wide_actions: bool,
    pub mask_len: usize,
    pub normaliser: Normaliser,
    pub lagrangian: Lagrangian,
    pub rng: Rng,
    /// Steps of the environment so far.
    pub steps: u64,
    /// The steps over which schedules run.
    pub planned_steps: u64,
}

impl Context {
    pub fn new(settings: Settings, spaces: Spaces, seed: u64, planned_steps: u64) -> Self {
        Self {
            actions: ActionMap::new(&spaces.action, true),
            scales_wide_actions: true,
            mask_len: spaces.mask_len(),
            normaliser: Normaliser::new(&spaces.observation, &settings),
            lagrangian: Lagrangian::default(),
            rng: Rng::seed_from_u64(seed),
            steps: 0,
            planned_steps,
            settings,
            spaces,
        }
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

    pub fn input_len(&self) -> usize {
        self.normaliser.encoder.width()
    }
}
