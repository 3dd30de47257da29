//! What a configuration will cost, known before anything is allocated.

use rlsmith_env::Spaces;
use rlsmith_nn::Shape;
use rlsmith_policy::internal::{ActionMap, Encoder};

use crate::off_policy::UPDATES_PER_TRANSITION;
use crate::{Algorithm, Config, curiosity};

struct Networks {
    actor: Shape,
    critic: Shape,
    encoder: Encoder,
    actions: ActionMap,
}

fn networks(config: &Config, spaces: &Spaces) -> Networks {
    let settings = config.settings();
    let (encoder, actions) =
        (Encoder::new(&spaces.observation, settings.frame_stack), ActionMap::new(&spaces.action, true));
    let (inputs, reals) = (encoder.width(), actions.reals.len());
    let outputs = if config.algorithm() == Algorithm::Sac { 2 * reals } else { reals + actions.score_len() };
    let critic = settings.critic_shape(if config.algorithm() == Algorithm::Ppo { inputs } else { inputs + reals });
    Networks { actor: settings.actor_shape(inputs, outputs), critic, encoder, actions }
}

/// The arithmetic of training for one step of the environment. A forward pass counts two operations a weight, and a
/// backward pass twice that.
pub fn flops_per_step(config: &Config, spaces: &Spaces) -> f64 {
    let (settings, Networks { actor, critic, .. }) = (config.settings(), networks(config, spaces));
    let forward = |shape: &Shape| 2.0 * shape.parameter_count() as f64;
    let curiosity = if settings.rnd_coef > 0.0 { 4.0 * forward(&curiosity::shape(actor.inputs)) } else { 0.0 };
    let (actor, critic) = (forward(&actor), forward(&critic));
    let updates = match settings.gradient_steps {
        _ if settings.population > 1 => UPDATES_PER_TRANSITION * settings.population as f64,
        ..0 => 1.0,
        steps => steps as f64 / (settings.train_freq.max(1) as f64 * settings.n_envs as f64),
    };
    let replayed = |per_sample: f64| updates * settings.batch_size as f64 * (per_sample + curiosity);
    let learning = match config.algorithm() {
        Algorithm::Ppo => critic + curiosity + settings.n_epochs as f64 * 3.0 * (actor + critic),
        Algorithm::Dqn => replayed(actor * if settings.double_q { 5.0 } else { 4.0 }),
        Algorithm::Sac => replayed(4.0 * actor + 12.0 * critic),
        Algorithm::Td3 => replayed(actor + 8.0 * critic + (3.0 * actor + 2.0 * critic) / settings.policy_delay as f64),
    };
    (actor + learning) / settings.action_repeat as f64
}

/// A slight overestimate of the memory that training for `steps` holds.
pub fn memory_bytes(config: &Config, spaces: &Spaces, steps: u64) -> f64 {
    let (settings, Networks { actor, critic, encoder, actions }) = (config.settings(), networks(config, spaces));
    let (raw, features) = (8.0 * encoder.raw_len() as f64, 4.0 * encoder.width() as f64);
    let extras = 32.0 + 4.0 * actions.decision_len() as f64 + spaces.mask_len() as f64;
    let rollout = (settings.n_steps * settings.n_envs) as f64;
    let (batch, experience) = match config.algorithm() {
        Algorithm::Ppo => (rollout.min(settings.batch_size as f64), rollout * (features + extras)),
        _ => {
            let kept = (steps / settings.action_repeat as u64).min(settings.buffer_size as u64);
            (settings.batch_size as f64, kept as f64 * (2.0 * raw + extras))
        }
    };
    // Weights, gradient, two moments and a target; then each layer's outputs and their gradients for a batch.
    let training = |shape: &Shape| {
        let units: usize = shape.layers().iter().map(|layer| layer.outputs).sum();
        4.0 * (5.0 * shape.parameter_count() as f64 + 2.0 * (units + shape.inputs) as f64 * (batch + 32.0))
    };
    // A population holds two generations at once, whose networks grow.
    let copies = if settings.population > 1 { 8.0 * settings.population as f64 } else { 1.0 };
    let critics = match config.algorithm() {
        Algorithm::Dqn => 0.0,
        Algorithm::Ppo => 1.0,
        Algorithm::Sac | Algorithm::Td3 => 2.0,
    };
    copies * (training(&actor) + critics * training(&critic))
        + experience
        + settings.n_envs as f64 * (3.0 * raw + features + extras)
}
