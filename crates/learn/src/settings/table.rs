//! Every setting: its type, help, and per algorithm its valid values, default and search range.
//! Names are Stable-Baselines3's where it has one.

use rlsmith_nn::Activation;
use rlsmith_policy::internal::MAX_TREE_DEPTH;
use serde::Deserialize;

use super::Algorithm::{Dqn, Ppo, Sac, Td3};
use super::Kind::{Flag, Formula, Integer, Number, Optional, Scheduled, Tunable, Widths, Word, Words};
use super::Range::{Fixed, Linear, Log, NearOne, Ordered, Unordered};
use super::{Entropy, Schedule, Setting, Use};
use crate::curriculum::Method;

macro_rules! settings {
    ($($(#[doc = $help:literal])+ $when:ident $name:ident: $ty:ty {
        $($($algorithm:ident)|+ => $kind:expr, $default:literal, $search:expr;)+
    })*) => {
        /// A configuration's values, typed. Those that its algorithm lacks are zero.
        #[derive(Clone, Debug, Default, Deserialize)]
        #[serde(default)]
        pub struct Settings { $($(#[doc = $help])+ pub $name: $ty),* }

        pub static SETTINGS: &[Setting] = &[$(Setting {
            name: stringify!($name),
            help: concat!($($help),+).trim_ascii(),
            live: settings!(@$when),
            uses: &[$(Use { algorithms: &[$($algorithm),+], kind: $kind, default: $default, search: $search }),+],
        }),*];
    };
    (@live) => { true };
    (@built) => { false };
}

const MILLION: i64 = 1_000_000;

// A `live` setting may change between segments of training. A `built` one shapes the learner's state.
settings! {
    /// Adam's step size.
    live learning_rate: Schedule {
        Ppo => Scheduled(1.0), "0.0007", Log(1e-4, 5e-3);
        Dqn | Sac | Td3 => Scheduled(1.0), "0.001", Log(1e-4, 5e-3);
    }
    /// The discount per decision: rewards about 1/(1-gamma) decisions away still count.
    live gamma: f32 { Ppo | Dqn | Sac | Td3 => Number(0.0, 1.0), "0.99", NearOne(0.9, 0.9999); }
    /// Samples in each gradient step.
    live batch_size: usize {
        Ppo => Integer(1, MILLION), "256", Ordered("[32, 64, 128, 256, 512]");
        Dqn => Integer(1, MILLION), "64", Ordered("[32, 64, 128, 256]");
        Sac | Td3 => Integer(1, MILLION), "128", Ordered("[64, 128, 256]");
    }
    /// Instances of the environment that are stepped together.
    built n_envs: usize {
        Ppo => Integer(1, 65_536), "8", Fixed;
        Dqn | Sac | Td3 => Integer(1, 65_536), "1", Fixed;
    }
    /// For PPO, the decisions that each instance makes between updates. For the others, how many rewards a target
    /// adds up before it bootstraps.
    live n_steps: usize {
        Ppo => Integer(1, MILLION), "128", Ordered("[16, 32, 64, 128, 256, 512, 1024]");
        Dqn => Integer(1, 20), "3", Ordered("[1, 2, 3, 5, 8]");
        Sac | Td3 => Integer(1, 20), "1", Ordered("[1, 2, 3, 5]");
    }

    /// The widths of the hidden layers.
    built net_arch: Vec<usize> {
        Ppo | Dqn | Sac | Td3 => Widths, "[64, 64]", Ordered("[[32, 32], [64, 64], [128, 128], [256, 256]]");
    }
    /// The critics' hidden layers, where they differ from `net_arch`.
    built critic_net_arch: Option<Vec<usize>> { Ppo | Sac | Td3 => Optional(&Widths), "null", Fixed; }
    /// The non-linearity of the hidden layers.
    built activation_fn: Activation {
        Ppo => Word(&["tanh", "relu", "elu"]), "\"tanh\"", Unordered(r#"["tanh", "relu"]"#);
        Dqn | Sac | Td3 => Word(&["tanh", "relu", "elu"]), "\"relu\"", Fixed;
    }
    /// Normalises each hidden layer before its activation.
    built layer_norm: bool {
        Ppo => Flag, "false", Fixed;
        Dqn | Sac | Td3 => Flag, "false", Unordered("[false, true]");
    }
    /// Starts from orthogonal weights.
    built ortho_init: bool { Ppo => Flag, "true", Fixed; }

    /// With `experts`, the policy is a few linear rules and a small tree that picks among them (SMOSE). `net_arch` is
    /// then the critics' alone.
    built policy: String { Sac => Word(&["network", "experts"]), "\"network\"", Fixed; }
    /// How many linear rules `policy=experts` has.
    built n_experts: usize { Sac => Integer(1, 64), "6", Fixed; }
    /// The most questions that its tree asks before it picks a rule.
    live tree_depth: usize { Sac => Integer(0, MAX_TREE_DEPTH as i64), "4", Fixed; }

    /// Centres and scales observations by their running mean and deviation.
    built norm_obs: bool { Ppo | Dqn | Sac | Td3 => Flag, "true", Unordered("[true, false]"); }
    /// Scales training rewards by the running deviation of the discounted return.
    built norm_reward: bool { Ppo | Dqn | Sac | Td3 => Flag, "true", Unordered("[true, false]"); }
    /// How many recent observations the policy sees, for tasks that need memory.
    built frame_stack: usize { Ppo | Dqn | Sac | Td3 => Integer(1, 64), "1", Ordered("[1, 2, 4, 8]"); }
    /// Steps for which each decision is held.
    built action_repeat: usize { Ppo | Dqn | Sac | Td3 => Integer(1, 1000), "1", Ordered("[1, 2, 4, 8]"); }
    /// Whether an action range that holds zero and is over 1,000 wide is meant. If not, such actions are learned in
    /// their own units, starting near zero.
    built scale_wide_actions: bool { Ppo => Flag, "true", Unordered("[true, false]"); }

    /// The reward to train on, in place of the environment's own. The score stays the environment's.
    built reward: String { Ppo | Dqn | Sac | Td3 => Formula, "\"\"", Fixed; }

    /// How training picks among a task file's variations.
    live curriculum: Method {
        Ppo | Dqn | Sac | Td3 => Word(&["none", "learnability", "replay"]), "\"none\"",
            Unordered(r#"["none", "learnability", "replay"]"#);
    }

    /// The weight of a training bonus for unfamiliar observations (random network distillation), for sparse rewards.
    built rnd_coef: f32 { Ppo | Dqn | Sac | Td3 => Number(0.0, 1000.0), "0.0", Ordered("[0.0, 0.003, 0.03, 0.3]"); }
    /// How much of the exploration noise carries over to the next decision. For DQN, the chance that a random action
    /// is taken again.
    live noise_correlation: f32 { Ppo | Dqn | Sac | Td3 => Number(0.0, 1.0), "0.0", Ordered("[0.0, 0.5, 0.8, 0.95]"); }
    /// Explores continuous actions with noise that depends on the state (gSDE).
    built use_sde: bool {
        Ppo => Flag, "false", Unordered("[false, true]");
        Sac => Flag, "false", Fixed;
    }
    /// Decisions between fresh draws of that noise; -1 draws once between updates.
    live sde_sample_freq: i64 { Ppo | Sac => Integer(-1, MILLION), "8", Fixed; }
    /// The logarithm of the exploration noise's starting deviation. SAC uses it only with `use_sde`.
    built log_std_init: f32 {
        Ppo => Number(-20.0, 2.0), "-0.5", Linear(-2.0, 0.0);
        Sac => Number(-20.0, 2.0), "-3.0", Fixed;
    }
    /// The weight of the bonus for keeping actions random.
    live ent_coef: Entropy {
        Ppo => Number(0.0, 100.0), "0.0", Ordered("[0.0, 0.001, 0.003, 0.01, 0.03]");
        Sac => Tunable, "\"auto_0.1\"", Ordered(r#"["auto_0.003", "auto_0.02", "auto_0.1", "auto"]"#);
    }
    /// The entropy that `ent_coef=auto` aims at; null means minus the number of actions.
    live target_entropy: Option<f32> { Sac => Optional(&Number(-1e6, 1e6)), "null", Fixed; }

    /// Passes over each rollout.
    live n_epochs: usize { Ppo => Integer(1, 1000), "8", Ordered("[2, 4, 8, 12, 20]"); }
    /// Trades bias (0) against variance (1) in advantages.
    live gae_lambda: f32 { Ppo => Number(0.0, 1.0), "0.95", NearOne(0.7, 0.99); }
    /// How far an update may move an action's probability ratio from 1.
    live clip_range: Schedule { Ppo => Scheduled(10.0), "0.2", Linear(0.1, 0.4); }
    /// How far an update may move a value estimate.
    live clip_range_vf: Option<Schedule> { Ppo => Optional(&Scheduled(1e6)), "null", Fixed; }
    /// Standardises the advantages of each batch.
    live normalize_advantage: bool { Ppo => Flag, "true", Fixed; }
    /// The weight of the critic's loss.
    live vf_coef: f32 { Ppo => Number(0.0, 100.0), "0.5", Fixed; }
    /// Ends an update early once the policy has moved 1.5 times this far.
    live target_kl: Option<f32> { Ppo => Optional(&Number(0.0, 100.0)), "null", Fixed; }
    /// Longer gradients are scaled down to this length.
    live max_grad_norm: f32 {
        Ppo => Number(1e-6, 1e9), "0.5", Fixed;
        Dqn => Number(1e-6, 1e9), "10.0", Fixed;
    }

    /// The most transitions kept for replay. Memory is taken only as they arrive.
    built buffer_size: usize {
        Dqn => Integer(1, 1000 * MILLION), "100000", Ordered("[10000, 30000, 100000, 1000000]");
        Sac | Td3 => Integer(1, 1000 * MILLION), "1000000", Fixed;
    }
    /// Random decisions before learning begins.
    live learning_starts: u64 { Dqn | Sac | Td3 => Integer(0, 1000 * MILLION), "500", Fixed; }
    /// Decisions that each instance makes between rounds of updates.
    live train_freq: u64 {
        Dqn => Integer(1, MILLION), "4", Ordered("[1, 2, 4, 8, 16]");
        Sac | Td3 => Integer(1, MILLION), "1", Ordered("[1, 2, 4, 8]");
    }
    /// With `episode`, `train_freq` counts episodes in place of decisions.
    live train_freq_unit: String { Dqn | Sac | Td3 => Word(&["step", "episode"]), "\"step\"", Fixed; }
    /// Updates in each round; -1 makes one for each new transition.
    live gradient_steps: i64 { Dqn | Sac | Td3 => Integer(-1, MILLION), "1", Fixed; }
    /// How far target networks move towards the trained ones at each of their updates.
    live tau: f32 {
        Dqn => Number(0.0, 1.0), "1.0", Fixed;
        Sac | Td3 => Number(0.0, 1.0), "0.01", Log(0.003, 0.05);
    }
    /// The gap between target updates: decisions for DQN, gradient steps for SAC.
    live target_update_interval: u64 {
        Dqn => Integer(1, 1000 * MILLION), "500", Ordered("[50, 125, 250, 500, 1000, 2500]");
        Sac => Integer(1, 1000 * MILLION), "1", Fixed;
    }

    /// Above 1, this many agents take turns in one instance, share the replay buffer, and evolve (SEARL).
    built population: usize { Dqn | Sac | Td3 => Integer(1, 256), "1", Fixed; }
    /// Which of learning_rate, net_arch, noise_std and tau a population must leave as they are.
    built frozen: Vec<String> { Dqn | Sac | Td3 => Words(&["learning_rate", "net_arch", "noise_std", "tau"]), "[]", Fixed; }

    /// Picks the next action with the trained network and values it with the target (double Q-learning).
    live double_q: bool { Dqn => Flag, "true", Fixed; }
    /// The chance of a random action at the start.
    live exploration_initial_eps: f32 { Dqn => Number(0.0, 1.0), "1.0", Fixed; }
    /// The chance of a random action once it has finished falling.
    live exploration_final_eps: f32 { Dqn => Number(0.0, 1.0), "0.05", Log(0.01, 0.2); }
    /// The share of the planned training over which it falls.
    live exploration_fraction: f32 { Dqn => Number(0.0, 1.0), "0.2", Linear(0.05, 0.5); }

    /// The deviation of the noise added to actions, which run from -1 to 1.
    live noise_std: f32 { Td3 => Number(0.0, 10.0), "0.2", Log(0.05, 0.6); }
    /// Critic updates for each update of the actor and the targets.
    live policy_delay: u64 { Td3 => Integer(1, 1000), "2", Fixed; }
    /// The deviation of the noise that smooths target actions.
    live target_policy_noise: f32 { Td3 => Number(0.0, 10.0), "0.2", Fixed; }
    /// The limit on that noise.
    live target_noise_clip: f32 { Td3 => Number(0.0, 10.0), "0.5", Fixed; }
}
