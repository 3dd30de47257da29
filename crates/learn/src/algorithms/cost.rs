//! What a configuration will cost, known before anything is allocated.

use rlsmith_env::Spaces;
use rlsmith_nn::Shape;
use rlsmith_policy::internal::{ActionMap, Encoder};

use super::Config;
use crate::curiosity;
use crate::settings::Settings;

/// Arithmetic for one decision or sample, and memory held throughout.
pub(super) struct Cost {
    pub flops: f64,
    pub bytes: f64,
}

impl Cost {
    /// A network's forward pass, and what training it on batches of this size holds. A backward pass takes twice the
    /// arithmetic.
    pub fn of_network(shape: &Shape, batch_size: usize) -> Self {
        let weights = shape.parameter_count() as f64;
        let units = shape.inputs + shape.layers().iter().map(|layer| layer.outputs).sum::<usize>();
        // Weights, gradient, two moments and a target; then each layer's outputs and their gradients for a batch.
        let numbers = 5.0 * weights + 2.0 * units as f64 * (batch_size as f64 + 32.0);
        Self { flops: 2.0 * weights, bytes: 4.0 * numbers }
    }
}

/// What an algorithm's cost depends on.
pub(super) struct Sizes {
    pub settings: Settings,
    /// In the whole training.
    pub decisions: u64,
    pub inputs: usize,
    pub reals: usize,
    /// One for each continuous action, and for each option of a discrete one.
    pub outputs: usize,
    pub stack_bytes: f64,
    pub feature_bytes: f64,
    /// All that a transition holds besides observations.
    pub extra_bytes: f64,
}

impl Sizes {
    fn new(config: &Config, spaces: &Spaces, steps: u64) -> Self {
        let settings = config.settings();
        let encoder = Encoder::new(&spaces.observation, settings.frame_stack).with_clock(settings.clock);
        let actions = ActionMap::new(&spaces.action, true);
        Self {
            decisions: steps / settings.action_repeat as u64,
            inputs: encoder.width(),
            reals: actions.reals.len(),
            outputs: actions.reals.len() + actions.score_len(),
            stack_bytes: 8.0 * encoder.raw_len() as f64,
            feature_bytes: 4.0 * encoder.width() as f64,
            extra_bytes: 32.0 + 4.0 * actions.decision_len() as f64 + spaces.mask_len() as f64,
            settings,
        }
    }

    /// For one sample's bonus, if there is any.
    pub fn curiosity_flops(&self) -> f64 {
        if self.settings.rnd_coef > 0.0 { 4.0 * Cost::of_network(&curiosity::shape(self.inputs), 0).flops } else { 0.0 }
    }
}

/// The arithmetic of training for one step of the environment.
pub fn flops_per_step(config: &Config, spaces: &Spaces) -> f64 {
    let sizes = Sizes::new(config, spaces, 0);
    (config.algorithm().definition().cost)(config, &sizes).flops / sizes.settings.action_repeat as f64
}

/// A slight overestimate of the memory that training for `steps` holds.
pub fn memory_bytes(config: &Config, spaces: &Spaces, steps: u64) -> f64 {
    let sizes = Sizes::new(config, spaces, steps);
    let instance = 3.0 * sizes.stack_bytes + sizes.feature_bytes + sizes.extra_bytes;
    (config.algorithm().definition().cost)(config, &sizes).bytes + sizes.settings.n_envs as f64 * instance
}
