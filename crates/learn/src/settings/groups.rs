//! Settings for what happens around an algorithm. They come after its own.

use rlsmith_env::{Form, Part, Spaces};

use super::{Setting, settings};

/// No image is shrunk below this.
const SMALL_SIDE: usize = 16;

fn any_part(spaces: &Spaces, test: impl Fn(&Part) -> bool) -> bool {
    spaces.parts().iter().any(test)
}

fn has_images(spaces: &Spaces) -> bool {
    any_part(spaces, |part| part.image().is_some())
}

fn has_large_images(spaces: &Spaces) -> bool {
    any_part(spaces, |part| part.image().is_some_and(|image| image.side() > SMALL_SIDE))
}

fn has_pictures_in_colour(spaces: &Spaces) -> bool {
    any_part(spaces, |part| part.image().is_some_and(|image| image.side() > SMALL_SIDE && image.has_colours()))
}

fn has_sequences(spaces: &Spaces) -> bool {
    any_part(spaces, |part| matches!(part.form, Form::List { is_flagged: true, .. }))
}

fn has_candidates(spaces: &Spaces) -> bool {
    spaces.candidates().is_some()
}

fn has_agents(spaces: &Spaces) -> bool {
    spaces.agent_count() > 1
}

fn has_state(spaces: &Spaces) -> bool {
    spaces.agents.as_ref().is_some_and(|agents| agents.state_len > 0)
}

pub(crate) static NETWORKS: &[Setting] = settings! { @list
    weight_averaging = Number(0.0, 1.0), "0.0", Fixed;
    leave_out = Names, "[]", Fixed;
    image_size = Integer(0, MILLION), "0", Ordered("[16, 24, 32, 48, 84]"), if has_large_images;
    greyscale = Flag, "false", Unordered("[false, true]"), if has_pictures_in_colour;
    image_encoder = Word(&["flat", "conv", "points"]), "\"flat\"", Unordered(r#"["flat", "conv", "points"]"#), if has_images;
    conv_arch = Optional(&Convolutions), "null", Fixed;
    image_features = Integer(1, 8192), "64", Ordered("[64, 128]"), if has_images;
    reconstruction_coef = Number(0.0, 1000.0), "0.0", Ordered("[0.0, 1.0]"), if has_large_images;
    list_encoder = Word(&["pool", "flat"]), "\"pool\"", Unordered(r#"["pool", "flat"]"#), if has_sequences;
    list_arch = Widths, "[32, 32]", Ordered("[[32], [32, 32], [64, 64]]"), if has_sequences;
};

pub(crate) static AGENTS: &[Setting] = settings! { @list
    separate_policies = Flag, "false", Unordered("[false, true]"), if has_agents;
    pool_share = Number(0.0, 1.0), "0.5", Ordered("[0.25, 0.5, 0.75]"), if Spaces::is_contest;
};

pub(crate) static GOALS: &[Setting] = settings! { @list
    hindsight = Integer(0, 64), "0", Fixed;
};

/// For an actor and a critic that learn from whole rollouts.
pub(crate) static ROLLOUTS: &[Setting] = settings! { @list
    pointer = Flag, "false", Unordered("[false, true]"), if has_candidates;
    memory = Integer(0, 8192), "0", Fixed;
    memory_sees_reward = Flag, "false", Fixed;
    central_critic = Flag, "false", Unordered("[false, true]"), if has_state;
};

/// For those that learn from a replay buffer.
pub(crate) static MODELS: &[Setting] = settings! { @list
    model_steps = Integer(0, 100), "0", Fixed;
    model_share = Number(0.0, 1.0), "0.9", Fixed;
};
