//! A policy as a file that needs no rlsmith: an ONNX model, or one C99 header. Internal to rlsmith.
//!
//! Both take flat raw observations in batches and hold the whole inference path. A policy with memory takes and
//! returns its state, laid out as [`Model::read_state`] has it. One that samples takes its random numbers as an input,
//! and is greedy without them.

mod c;
mod onnx;
mod rules;

use std::path::Path;

use rlsmith_base::Error;
use rlsmith_base::files::write_atomically;
use rlsmith_env::{Form, Space};
use rlsmith_policy::Policy;
use rlsmith_policy::internal::{Clock, Input, Model};

pub use self::rules::rules;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    Onnx,
    C,
}

/// Writes the file, and returns a description of how to call it.
pub fn export(policy: &Policy, format: Format, out: &Path) -> Result<String, Error> {
    let model = policy.model();
    let (bytes, usage) = match format {
        Format::Onnx => onnx::write(model),
        Format::C => c::write(model, &out.file_stem().unwrap_or_default().to_string_lossy()),
    };
    rlsmith_base::files::refuse_to_replace(out, MARK, "export")?;
    write_atomically(out, &bytes).map_err(|error| {
        Error::Input(format!("cannot write {}: {error}; choose another place with --out", out.display()))
    })?;
    Ok(usage)
}

/// Near the start of every export.
const MARK: &str = "rlsmith export, format 1";

/// How one of the network's inputs follows from the stack of raw observations.
struct Feature {
    source: usize,
    /// For a one-hot input, the value that lights it. Otherwise it is `clamp((value - centre) * scale, ±clip)`.
    lit_by: Option<f64>,
    centre: f64,
    scale: f64,
    clip: f64,
}

fn features(model: &Model) -> Vec<Feature> {
    let encoder = &model.encoder;
    let mut features = Vec::new();
    for source in 0..encoder.frames_len() {
        let index = source % encoder.inputs().len();
        let plain = |lit_by| Feature { source, lit_by, centre: 0.0, scale: 1.0, clip: f32::MAX.into() };
        match encoder.inputs()[index] {
            Input::Number => features.push(Feature {
                centre: encoder.centre[index],
                scale: encoder.scale[index],
                clip: encoder.clip,
                ..plain(None)
            }),
            Input::Flag => features.push(plain(None)),
            Input::OneHot { start, count } => {
                features.extend((0..count).map(|offset| plain(Some(start + offset as f64))))
            }
        }
    }
    features.extend(encoder.clock.map(|clock| Feature {
        source: encoder.frames_len(),
        lit_by: None,
        centre: clock.centre(),
        scale: clock.scale(),
        clip: Clock::CLIP,
    }));
    features
}

/// Where each part of a space lies in its flat row, a line each.
fn layout(space: &Space, root: &str) -> String {
    let mut start = 0;
    let mut lines = String::new();
    for (path, leaf) in space.leaves(root).into_iter().filter(|(_, leaf)| leaf.flat_len() > 0) {
        let end = start + leaf.flat_len() - 1;
        let columns = if start == end { format!("column {start}") } else { format!("columns {start} to {end}") };
        lines += &format!("    {columns}: {path}, {leaf}\n");
        start = end + 1;
    }
    lines
}

/// A row of observations ends with the last step's reward, for a policy that sees it.
fn observation_len(model: &Model) -> usize {
    model.encoder.observation_len() + usize::from(model.sees_reward())
}

fn observation_layout(model: &Model) -> String {
    let mut lines = layout(&model.spaces.observation, "observation");
    if model.sees_reward() {
        lines += &format!(
            "    column {}: the last step's reward, or NaN if it is not known\n",
            model.encoder.observation_len()
        );
    }
    if model.encoder.parts().iter().any(|part| matches!(part.form, Form::List { is_flagged: true, .. })) {
        lines += "    Each place in a Sequence is 1 and an item's numbers, or zeros if it is empty.\n";
    }
    if let Some(agents) = &model.spaces.agents {
        let names: Vec<String> =
            agents.names.iter().enumerate().map(|(number, name)| format!("{number} {name}")).collect();
        lines += &format!("    The agents are {}. Each needs a row, and any state, of its own.\n", names.join(", "));
    }
    lines
}

const STATE_HELP: &str = "zeros at an episode's start, and after that what the last step left";
const MASK_HELP: &str = "true for each legal value of each discrete part, in order";

fn noise_help(model: &Model) -> String {
    let reals = model.actions.reals.len();
    let scores = model.actions.score_len();
    let kinds = [(reals, "standard normal draws"), (scores, "Gumbel draws, -log(-log(u)) for u uniform in (0, 1)")];
    let draws: Vec<_> = kinds.iter().filter(|kind| kind.0 > 0).map(|(count, kind)| format!("{count} {kind}")).collect();
    format!(
        "This policy was tested sampling its actions. To sample, give `noise` fresh values on every step: {}. \
         Without it the policy is greedy, and may score less.\n",
        draws.join(", then ")
    )
}
