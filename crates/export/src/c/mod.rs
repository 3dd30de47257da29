//! The inference path as one C99 header: tables generated here, and the code in `template.h`.

mod extractor;

use rlsmith_nn::{Activation, LayerKind, Network};
use rlsmith_policy::internal::{Head, Model};

use self::extractor::Tables;
use super::{MARK, MASK_HELP, STATE_HELP, features, layout, noise_help, observation_layout, observation_len};

/// The shortest digits that read back exactly. C has no literal for infinity, and no action reaches 1e308.
fn double(value: f64) -> String {
    format!("{:e}", value.clamp(-1e308, 1e308))
}

/// C99 allows no empty array, so each table ends with a spare row.
fn table(rows: impl Iterator<Item = String>, per_line: usize, spare: &str) -> String {
    let rows: Vec<String> = rows.chain([spare.to_owned()]).collect();
    rows.chunks(per_line).map(|line| format!("    {},", line.join(", "))).collect::<Vec<_>>().join("\n")
}

fn activation_number(activation: Activation) -> usize {
    let all = [Activation::Identity, Activation::Relu, Activation::Tanh, Activation::Elu];
    all.iter().position(|&kind| kind == activation).unwrap_or(0)
}

/// Names from the environment appear in a comment, which they must not be able to end or continue.
fn commented(text: &str) -> String {
    let safe = |c: char| if (c.is_ascii_graphic() || c == ' ') && !"*\\?@".contains(c) { c } else { '_' };
    text.lines().map(|line| format!(" * {}", line.chars().map(safe).collect::<String>())).collect::<Vec<_>>().join("\n")
}

/// Every name starts with the file's own, so that a program can include several policies.
pub(super) fn write(model: &Model, file_stem: &str) -> (Vec<u8>, String) {
    let name: String = file_stem
        .chars()
        .map(|c| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '_' })
        .take(40)
        .collect();
    let name = if name.starts_with(|c: char| c.is_ascii_alphabetic()) { name } else { format!("policy_{name}") };
    let spaces = &model.spaces;
    let actions = &model.actions;
    let shape = model.network.shape();
    let observation_len = observation_len(model);
    let state_len = model.state_len();
    let samples = model.samples && model.head.can_sample();
    let noise_len = if samples { actions.reals.len() + actions.score_len() } else { 0 };

    let part = |label: &str, kind: &str, len: usize, help: &str| match len {
        0 => format!("  {label:<13}unused; pass NULL\n"),
        _ => format!("  {label:<13}{len} of {kind}{}{help}\n", if help.is_empty() { "" } else { ": " }),
    };
    let without_mask =
        if spaces.masked { "the policy was trained with masks, so do not pass NULL" } else { "NULL allows all" };
    let usage = [
        format!(
            "{name}_act(batch, observations, masks, noise, states, actions), where each array has a row for \
             each episode:\n"
        ),
        part("observations", "double", observation_len, ""),
        observation_layout(model),
        part("masks", "unsigned char", actions.score_len(), &format!("{MASK_HELP}; {without_mask}")),
        part("noise", "float", noise_len, "or NULL"),
        part("states", "double", state_len, &format!("{STATE_HELP} there")),
        part("actions", "double", actions.decision_len(), "written"),
        layout(&spaces.action, "action"),
        if samples { noise_help(model) } else { String::new() },
    ]
    .concat();

    let features = features(model);
    let feature_rows = features.iter().map(|feature| {
        let [centre, scale, clip] = [feature.lit_by.unwrap_or(feature.centre), feature.scale, feature.clip].map(double);
        format!("{{{}, {}, {centre}, {scale}, {clip}}}", feature.source, u8::from(feature.lit_by.is_some()))
    });
    let layer_rows = model.network.layers().iter().map(|layer| {
        let is_norm = u8::from(layer.kind == LayerKind::Norm);
        format!(
            "{{{is_norm}, {}, {}, {}, {}}}",
            activation_number(layer.activation),
            layer.inputs,
            layer.outputs,
            layer.parameters.start
        )
    });
    let real_rows = actions.reals.iter().enumerate().map(|(index, real)| {
        let log_std = if let Head::Gaussian { log_std } = &model.head { log_std[index].into() } else { 0.0 };
        format!(
            "{{{}, {}, {}}}",
            real.slot,
            u8::from(real.integer),
            [real.centre, real.scale, real.low, real.high, log_std].map(double).join(", ")
        )
    });
    let choice_rows = actions.choices.iter().map(|choice| {
        format!(
            "{{{}, {}, {}, {}}}",
            choice.slot,
            choice.entries.start,
            choice.entries.len(),
            double(choice.start as f64)
        )
    });
    let splits = if let Head::Rules { tree } = &model.head { &tree.splits[..] } else { &[] };
    let split_rows = splits
        .iter()
        .map(|split| format!("{{{}, {:e}f, {}, {}}}", split.input, split.threshold, split.below, split.above));
    let tables = Tables::new(model);
    let parameters =
        model.networks().map(Network::parameters).chain(model.extractor.iter().map(|own| own.parameters()));
    let sizes = [
        ("OBSERVATION_LEN", observation_len),
        ("ACTION_LEN", actions.decision_len()),
        ("MASK_LEN", actions.score_len()),
        ("NOISE_LEN", noise_len),
        ("STATE_LEN", state_len),
        ("FRAME_LEN", model.encoder.inputs().len()),
        ("STACK_LEN", model.encoder.frames_len()),
        ("CLOCK", model.encoder.clock.is_some().into()),
        ("REPEAT", model.action_repeat),
        ("FEATURES", features.len()),
        (
            "WIDEST",
            shape
                .hidden
                .iter()
                .copied()
                .fold(shape.inputs.max(shape.outputs).max(features.len()).max(actions.score_len()), usize::max),
        ),
        ("NETWORKS", model.networks().count()),
        ("NETWORK_LEN", shape.parameter_count()),
        ("LAYERS", model.network.layers().len()),
        ("REALS", actions.reals.len()),
        ("CHOICES", actions.choices.len()),
        ("SPLITS", splits.len()),
        ("SQUASHED", model.head.is_squashed().into()),
    ];
    let sizes = sizes
        .into_iter()
        .chain(tables.sizes)
        .map(|(size, value)| format!("    {}_{size} = {value}", name.to_uppercase()));
    let fields = [
        ("@INDICES@", table(tables.indices.iter().map(usize::to_string), 16, "0")),
        ("@PIECES@", table(tables.pieces.into_iter(), 1, "{0, 0, 0, 0, 0}")),
        ("@CONVOLUTIONS@", table(tables.convolutions.into_iter(), 1, "{0, 0, 0, 0, 0, 0, 0}")),
        ("@BRANCHES@", table(tables.branches.into_iter(), 1, "{0, 0, 0, 0, 0}")),
        ("@SIZES@", sizes.collect::<Vec<_>>().join(",\n")),
        ("@FEATURES@", table(feature_rows, 1, "{0, 0, 0, 0, 0}")),
        ("@LAYERS@", table(layer_rows, 1, "{0, 0, 0, 0, 0}")),
        ("@PARAMETERS@", table(parameters.flatten().map(|value| format!("{value:e}f")), 8, "0")),
        ("@REALS@", table(real_rows, 1, "{0, 0, 0, 0, 0, 0, 0}")),
        ("@CHOICES@", table(choice_rows, 1, "{0, 0, 0, 0}")),
        ("@SPLITS@", table(split_rows, 1, "{0, 0, 0, 0}")),
        ("@USAGE@", commented(&format!("{MARK}\n{usage}"))),
    ];
    let template = include_str!("template.h")
        .replace("POLICY_", &format!("{}_", name.to_uppercase()))
        .replace("policy_", &format!("{name}_"));
    (fields.iter().fold(template, |text, (field, value)| text.replace(field, value)).into_bytes(), usage)
}
