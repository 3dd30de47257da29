//! Truncated quantile critics (Kuznetsov et al., 2020): soft actor-critic whose critics estimate the return's quantiles.
//! Dropping the highest few sets the pessimism more finely than taking the lower of two means does.

use super::Sac;
use crate::algorithms::off_policy::{self, Critics};
use crate::algorithms::{Built, Config, Cost, Definition, Sizes};
use crate::context::Context;
use crate::error::LearnError;
use crate::settings::{groups, settings};

pub(in crate::algorithms) static DEFINITION: Definition = Definition {
    name: "tqc",
    settings: SETTINGS,
    groups: &[groups::NETWORKS, groups::GOALS, groups::MODELS, groups::AGENTS],
    has_replay: true,
    is_optional: true,
    unmet_need: off_policy::needs_bounded_reals,
    cost,
    fit_to_length: off_policy::fit_to_length,
    build,
};

settings! {
    struct TqcSettings;

    learning_rate = Scheduled(1.0), "0.001", Log(1e-4, 5e-3);
    gamma = Number(0.0, 1.0), "0.99", NearOne(0.9, 0.9999);
    batch_size = Integer(1, MILLION), "128", Ordered("[64, 128, 256]");
    n_envs = Integer(1, 65_536), "1", Fixed;
    n_steps = Integer(1, 20), "1", Ordered("[1, 2, 3, 5]");

    net_arch = Widths, "[64, 64]", Ordered("[[32, 32], [64, 64], [128, 128], [256, 256]]");
    critic_net_arch = Optional(&Widths), "null", Fixed;
    activation_fn = ACTIVATIONS, "\"relu\"", Fixed;
    layer_norm = Flag, "false", Unordered("[false, true]");

    norm_obs = Flag, "true", Unordered("[true, false]");
    norm_reward = Flag, "true", Unordered("[true, false]");
    frame_stack = Integer(1, 64), "1", Ordered("[1, 2, 4, 8]");
    clock = Integer(0, MILLION), "0", Fixed;
    action_repeat = Integer(1, 1000), "1", Ordered("[1, 2, 4, 8]");

    reward = Formula, "\"\"", Fixed;
    curriculum = CURRICULA, "\"none\"", Unordered(r#"["none", "learnability", "replay"]"#);

    rnd_coef = Number(0.0, 1000.0), "0.0", Ordered("[0.0, 0.003, 0.03, 0.3]");
    noise_correlation = Number(0.0, 1.0), "0.0", Ordered("[0.0, 0.5, 0.8, 0.95]"), if has_reals;
    use_sde = Flag, "false", Fixed, if has_reals;
    sde_sample_freq = Integer(-1, MILLION), "8", Fixed, if has_reals;
    log_std_init = Number(-20.0, 2.0), "-3.0", Fixed, if has_reals;
    ent_coef = Tunable, "\"auto_0.1\"", Ordered(r#"["auto_0.003", "auto_0.02", "auto_0.1", "auto"]"#);
    target_entropy = Optional(&Number(-1e6, 1e6)), "null", Fixed;

    buffer_size = Integer(1, 1000 * MILLION), "1000000", Fixed;
    learning_starts = Integer(0, 1000 * MILLION), "500", Fixed;
    train_freq = Integer(1, MILLION), "1", Ordered("[1, 2, 4, 8]");
    train_freq_unit = UNITS, "\"step\"", Fixed;
    gradient_steps = Integer(-1, MILLION), "1", Fixed;
    tau = Number(0.0, 1.0), "0.01", Log(0.003, 0.05);
    target_update_interval = Integer(1, 1000 * MILLION), "1", Fixed;

    head_start = HEAD_STARTS, "\"auto\"", Unordered(r#"["auto", "clone", "replay", "none"]"#);
    anchor_updates = Integer(0, 1000 * MILLION), "3000", Ordered("[0, 1000, 3000, 10000, 30000]");

    lagrange_rate = Number(0.0, 1.0), "0.05", Log(0.01, 0.3);
    limit_margin = Number(0.0, 10.0), "0.25", Ordered("[0.0, 0.25, 0.5, 1.0]");

    /// The quantiles of the return that each of the two critics estimates.
    n_quantiles: built usize = Integer(2, 200), "25", Fixed;
    /// How many of the highest are left out of a target, for each critic.
    top_quantiles_to_drop_per_net: built usize = Integer(0, 199), "2", Ordered("[0, 1, 2, 3, 5]");
}

fn cost(config: &Config, sizes: &Sizes) -> Cost {
    let quantiles = config.typed::<TqcSettings>().n_quantiles;
    // Each critic's quantiles meet those of both targets.
    super::cost_with(sizes, quantiles, 16.0 * (quantiles * quantiles) as f64)
}

fn build(config: &Config, context: &mut Context) -> Built {
    let own: TqcSettings = config.typed();
    if own.top_quantiles_to_drop_per_net >= own.n_quantiles {
        return Err(LearnError::Input("top_quantiles_to_drop_per_net must be below n_quantiles".into()));
    }
    off_policy::build::<Sac>(config, context)
}

/// Plain ones for a configuration without quantiles.
pub(super) fn critics(config: &Config, context: &mut Context) -> Critics {
    match config.typed() {
        TqcSettings { n_quantiles: 0, .. } => Critics::new(context),
        TqcSettings { n_quantiles, top_quantiles_to_drop_per_net: dropped } => {
            Critics::of_quantiles(n_quantiles, 2 * (n_quantiles - dropped), context)
        }
    }
}
