//! What a configuration will cost, known before anything is allocated.

use rlsmith_env::Spaces;
use rlsmith_nn::Shape;
use rlsmith_nn::extractor::{Layout, Pooling};
use rlsmith_policy::internal::{ActionMap, Design, Encoder};

use super::Config;
use super::off_policy::replayed_bytes;
use crate::curiosity;
use crate::settings::Settings;

/// The share of a list's places that are taken to hold items.
const USUAL_FULLNESS: f64 = 0.15;
/// Moving an input into a batch takes as long as this much arithmetic.
const GATHERING_FLOPS: f64 = 20.0;

/// Arithmetic for one decision or sample, and memory held throughout.
#[derive(Default)]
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

    /// The same for a feature extractor.
    fn of_extractor(layout: &Layout, batch_size: usize) -> Self {
        let mut products = (layout.parameter_count() - layout.branch_parameters()) as f64;
        for branch in &layout.branches {
            let share = if branch.pooling == (Pooling::Items { is_flagged: true }) { USUAL_FULLNESS } else { 1.0 };
            products += branch.layers.iter().map(|own| share * (own.outputs() * own.taps.len()) as f64).sum::<f64>();
        }
        let units = layout.inputs + layout.layers().map(|layer| layer.outputs()).sum::<usize>() + 5 * layout.memory;
        let numbers = 5.0 * layout.parameter_count() as f64 + 2.0 * units as f64 * (batch_size as f64 + 32.0);
        Self { flops: 2.0 * products + GATHERING_FLOPS * layout.inputs as f64, bytes: 4.0 * numbers }
    }
}

/// What an algorithm's cost depends on.
pub(super) struct Sizes {
    pub settings: Settings,
    /// In the whole training.
    pub decisions: u64,
    /// Of the networks, which come after any extractor.
    pub inputs: usize,
    pub extractor: Cost,
    pub reals: usize,
    /// One for each continuous action, and for each option of a discrete one.
    pub outputs: usize,
    pub stack_bytes: f64,
    /// Of a transition's observations in a replay buffer.
    pub replayed_bytes: f64,
    pub feature_bytes: f64,
    /// All that a transition holds besides observations.
    pub extra_bytes: f64,
}

impl Sizes {
    fn new(config: &Config, spaces: &Spaces, steps: u64) -> Self {
        let mut settings = config.settings();
        settings.n_envs *= spaces.agent_count();
        // Settings that do not fit the spaces are refused when the learner is built.
        let unseen = |_| (Encoder::new(&spaces.observation, 1), Design::default());
        let (encoder, design) = settings.design(spaces).unwrap_or_else(unseen);
        let layout = design.layout(&encoder).ok().flatten();
        let actions = ActionMap::new(&spaces.action, true);
        Self {
            decisions: steps / settings.action_repeat as u64,
            inputs: layout.as_ref().map_or(encoder.width(), Layout::outputs),
            extractor: layout.map(|layout| Cost::of_extractor(&layout, settings.batch_size)).unwrap_or_default(),
            replayed_bytes: replayed_bytes(&encoder, settings.hindsight > 0),
            reals: actions.reals.len(),
            outputs: actions.reals.len() + actions.score_len(),
            stack_bytes: 8.0 * encoder.raw_len() as f64,
            feature_bytes: 4.0 * (encoder.width() + settings.memory) as f64,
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
    let learners = if sizes.settings.separate_policies { spaces.agent_count() } else { 1 };
    let own = learners as f64 * (config.algorithm().definition().cost)(config, &sizes).bytes;
    own + sizes.extractor.bytes + sizes.settings.n_envs as f64 * instance
}
