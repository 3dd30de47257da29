//! The settings that several algorithms have, or that the code around them reads.
//! Each algorithm gives them its own valid values, default and search range.

use rlsmith_nn::Activation;
use serde::Deserialize;

use super::{Entropy, Kind, Schedule, settings};
use crate::curriculum::Method;

pub(crate) const ACTIVATIONS: Kind = Kind::Word(&["tanh", "relu", "elu"]);
pub(crate) const CURRICULA: Kind = Kind::Word(&["none", "learnability", "replay"]);
pub(crate) const HEAD_STARTS: Kind = Kind::Word(&["auto", "clone", "replay", "none"]);
pub(crate) const UNITS: Kind = Kind::Word(&["step", "episode"]);
pub(crate) const EVOLVING: Kind = Kind::Words(&["learning_rate", "net_arch", "noise_std", "tau"]);

macro_rules! shared {
    ($($(#[doc = $help:literal])+ $name:ident: $when:ident $ty:ty;)*) => {
        /// A configuration's values for the shared settings, typed. Those that its algorithm lacks are zero.
        #[derive(Clone, Debug, Default, Deserialize)]
        #[serde(default)]
        pub struct Settings { $($(#[doc = $help])+ pub $name: $ty),* }

        /// Named as the settings are, so that an algorithm that lists an unknown one does not compile.
        #[allow(non_upper_case_globals)]
        pub(crate) mod descriptions {
            use super::*;
            $(pub const $name: crate::settings::Description = settings!(@describe $name $when $($help)+);)*
        }

        #[cfg(test)]
        pub(crate) const NAMES: &[&str] = &[$(stringify!($name)),*];
    };
}

shared! {
    /// The step size of the weights' updates.
    learning_rate: live Schedule;
    /// The discount per decision: rewards about 1/(1-gamma) decisions away still count.
    gamma: live f32;
    /// Samples in each gradient step.
    batch_size: live usize;
    /// Instances of the environment that are stepped together.
    n_envs: built usize;
    /// For PPO and PQN, the decisions that each instance makes between updates. For the others, how many rewards a
    /// target adds up before it bootstraps.
    n_steps: live usize;

    /// The widths of the hidden layers.
    net_arch: built Vec<usize>;
    /// The critics' hidden layers, where they differ from `net_arch`.
    critic_net_arch: built Option<Vec<usize>>;
    /// The non-linearity of the hidden layers.
    activation_fn: built Activation;
    /// Normalises each hidden layer before its activation.
    layer_norm: built bool;

    /// Centres and scales observations by their running mean and deviation.
    norm_obs: built bool;
    /// Scales training rewards by the running deviation of the discounted return.
    norm_reward: built bool;
    /// How many recent observations the policy sees, for tasks that need memory.
    frame_stack: built usize;
    /// Above 0, the policy also sees how far into the episode it is, up to this many steps.
    clock: built usize;
    /// Steps for which each decision is held.
    action_repeat: built usize;

    /// The reward to train on, in place of the environment's own. The score stays the environment's.
    reward: built String;
    /// How training picks among a task file's variations.
    curriculum: live Method;

    /// The weight of a training bonus for unfamiliar observations (random network distillation), for sparse rewards.
    rnd_coef: built f32;
    /// How much of the exploration noise carries over to the next decision. For DQN, the chance that a random action
    /// is taken again.
    noise_correlation: live f32;
    /// Explores continuous actions with noise that depends on the state (gSDE).
    use_sde: built bool;
    /// Decisions between fresh draws of that noise; -1 draws once between updates.
    sde_sample_freq: live i64;
    /// The logarithm of the exploration noise's starting deviation. SAC uses it only with `use_sde`.
    log_std_init: built f32;
    /// The weight of the bonus for keeping actions random.
    ent_coef: live Entropy;
    /// The entropy that `ent_coef=auto` aims at; null means minus the number of actions.
    target_entropy: live Option<f32>;
    /// The chance of a random action at the start.
    exploration_initial_eps: live f32;
    /// The chance of a random action once it has finished falling.
    exploration_final_eps: live f32;
    /// The share of the planned training over which it falls.
    exploration_fraction: live f32;

    /// How far the weights are moved for an episode. CMA-ES multiplies it by a factor that it learns.
    delta_std: live f32;

    /// Passes over each rollout.
    n_epochs: live usize;
    /// Longer gradients are scaled down to this length.
    max_grad_norm: live f32;

    /// The most transitions kept for replay. Memory is taken only as they arrive.
    buffer_size: built usize;
    /// Random decisions before learning begins.
    learning_starts: live u64;
    /// Decisions that each instance makes between rounds of updates.
    train_freq: live u64;
    /// With `episode`, `train_freq` counts episodes in place of decisions.
    train_freq_unit: live String;
    /// Updates in each round; -1 makes one for each new transition.
    gradient_steps: live i64;
    /// How far target networks move towards the trained ones at each of their updates.
    tau: live f32;
    /// The gap between target updates: decisions for DQN, gradient steps for SAC.
    target_update_interval: live u64;

    /// Above 1, this many agents take turns in one instance, share the replay buffer, and evolve (SEARL).
    population: built usize;
    /// Which of learning_rate, net_arch, noise_std and tau a population must leave as they are.
    frozen: built Vec<String>;

    /// How a baseline or logs start the training. `replay` puts their play in the replay buffer, `clone` also imitates
    /// it, and `auto` also has a baseline correct the clone (DAgger).
    head_start: built String;
    /// The updates over which a clone is let go of what it imitated.
    anchor_updates: built u64;

    /// With limits, how quickly the price of their costs moves (the PID-Lagrangian's integral gain).
    lagrange_rate: live f32;
    /// How far inside each limit training aims, in deviations of the episodes' figures.
    limit_margin: live f32;

    /// The policy's weights are their moving average over about this share of the training so far; 0 takes the latest.
    weight_averaging: built f32;

    /// Parts of the observation that the policy does not see, named by their keys with dots between.
    leave_out: built Vec<String>;
    /// Images are shrunk by a whole factor until no side is longer than this; 0 leaves them as they are.
    image_size: built usize;
    /// Makes colour images grey.
    greyscale: built bool;
    /// How images are read: as a `flat` list of numbers, by convolutions and a dense layer (`conv`), or as a few feature
    /// `points` that convolutions find (a spatial softmax).
    image_encoder: built String;
    /// The convolutions; null picks them by the image's size.
    conv_arch: built Option<Vec<[usize; 3]>>;
    /// The width of the dense layer after the convolutions.
    image_features: built usize;
    /// The weight of a loss for redrawing a small grey copy of each image from its features.
    reconstruction_coef: built f32;
    /// How lists are read: by the same layers for each item, whose results are pooled (`pool`), or as a `flat` list of
    /// numbers in which an item's place counts.
    list_encoder: built String;
    /// The widths of those layers.
    list_arch: built Vec<usize>;
    /// Takes the action for the place of an item in a list, and scores each item by what it holds.
    pointer: built bool;
    /// Above 0, the policy has a recurrent state of this many units, and sees its last action.
    memory: built usize;
    /// With `memory`, it also sees the last reward, where it is given one.
    memory_sees_reward: built bool;

    /// With goals and a `compute_reward`, each step is also replayed with this many goals that were reached later in
    /// its episode (hindsight experience replay).
    hindsight: built usize;

    /// Learns a model of the simulator, and trains on rollouts in it that start up to this many steps from a real state.
    /// 0 for none. It pays with many `gradient_steps`.
    model_steps: built usize;
    /// The share of each batch that comes from that model.
    model_share: live f32;

    /// With several agents, gives each a network of its own.
    separate_policies: built bool;
    /// With several agents, the critic also sees the environment's `state()` (MAPPO).
    central_critic: built bool;
    /// In a competitive game, the share of the games that are played against earlier snapshots and not the latest policy.
    pool_share: live f32;
}
