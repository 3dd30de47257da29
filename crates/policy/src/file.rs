//! The policy file: safetensors, with a JSON description in its metadata. docs/runs.md specifies it.

use std::collections::HashMap;
use std::io::Read;
use std::path::Path;

use rlsmith_env::{Space, Spaces};
use rlsmith_nn::extractor::{Extractor, Layout};
use rlsmith_nn::{Activation, Network, Shape};
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde::{Deserialize, Serialize};

use crate::PolicyError;
use crate::actions::ActionMap;
use crate::design::Design;
use crate::encoder::Encoder;
use crate::model::{Head, Model};
use crate::view::Viewing;

/// The policy's name within a run's folder.
pub const FILE_NAME: &str = "policy.safetensors";
/// Format 2 adds `clock`, `inferred_spaces`, `viewing`, `extractor`, `separate_policies`, and spaces with lists or
/// agents. A policy with none of them is still written as format 1.
const FORMAT: u64 = 2;
const METADATA_KEY: &str = "rlsmith.policy";
const EXPORT_MARK: &[u8] = b"rlsmith export";
const MAX_BYTES: u64 = 1 << 30;
const MAX_LAYERS: usize = 16;
const MAX_WIDTH: usize = 1 << 16;
const MAX_FRAMES: usize = 64;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Description {
    format: u64,
    spaces: Spaces,
    frame_stack: usize,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    clock: Option<usize>,
    observation_clip: f64,
    hidden: Vec<usize>,
    activation: Activation,
    layer_norm: bool,
    head: Head,
    scale_wide_actions: bool,
    action_repeat: usize,
    samples: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    inferred_spaces: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    viewing: Option<Viewing>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    extractor: Option<Design>,
    /// Whether each agent has a network of its own.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    separate_policies: bool,
    /// Of the tensors' bytes in the order of `TENSORS`, so that a flipped bit cannot pass for a weight.
    checksum: u32,
}

const TENSORS: [(&str, Dtype); 3] =
    [("observation_centre", Dtype::F64), ("observation_scale", Dtype::F64), ("parameters", Dtype::F32)];

fn checksum(tensors: [&[u8]; 3]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    tensors.into_iter().for_each(|bytes| hasher.update(bytes));
    hasher.finalize()
}

pub(crate) fn encode(model: &Model) -> Vec<u8> {
    let (shape, encoder) = (model.network.shape(), &model.encoder);
    let networks = model.networks().map(Network::parameters);
    let parameters = networks.chain(model.extractor.iter().map(Extractor::parameters)).collect::<Vec<_>>().concat();
    let has_lists = model.spaces.observation.leaves("").iter().any(|own| matches!(own.1, Space::Sequence { .. }));
    let is_plain = encoder.clock.is_none() && encoder.view().is_none() && model.extractor.is_none();
    let has_plain_spaces = !model.has_inferred_spaces && !has_lists && model.spaces.agents.is_none();
    let data: [&[u8]; 3] = [
        bytemuck::cast_slice(&encoder.centre),
        bytemuck::cast_slice(&encoder.scale),
        bytemuck::cast_slice(&parameters),
    ];
    let description = Description {
        format: if is_plain && has_plain_spaces { 1 } else { FORMAT },
        clock: encoder.clock.map(|clock| clock.span),
        spaces: model.spaces.clone(),
        frame_stack: encoder.frames(),
        observation_clip: encoder.clip,
        hidden: shape.hidden.clone(),
        activation: shape.activation,
        layer_norm: shape.layer_norm,
        head: model.head.clone(),
        scale_wide_actions: model.scale_wide_actions,
        action_repeat: model.action_repeat,
        samples: model.samples,
        inferred_spaces: model.has_inferred_spaces,
        viewing: encoder.view().map(|view| view.viewing.clone()),
        extractor: model.extractor.as_ref().map(|_| model.design.clone()),
        separate_policies: !model.other_networks.is_empty(),
        checksum: checksum(data),
    };
    let description = serde_json::to_string(&description).expect("a description is plain data");
    let views = TENSORS.into_iter().zip(data).map(|((name, dtype), bytes)| {
        let view = TensorView::new(dtype, vec![bytes.len() * 8 / dtype.bitsize()], bytes);
        (name, view.expect("the length is the data's own"))
    });
    safetensors::serialize(views, Some(HashMap::from([(METADATA_KEY.into(), description)])))
        .expect("the views are sound")
}

pub(crate) fn decode(bytes: &[u8]) -> Result<Model, PolicyError> {
    fn damaged(cause: impl ToString) -> PolicyError {
        PolicyError::Damaged(cause.to_string())
    }
    let (_, metadata) = SafeTensors::read_metadata(bytes).map_err(damaged)?;
    let text = metadata.metadata().as_ref().and_then(|entries| entries.get(METADATA_KEY));
    let json: serde_json::Value =
        serde_json::from_str(text.ok_or_else(|| damaged("it has no description"))?).map_err(damaged)?;
    match json["format"].as_u64() {
        Some(1..=FORMAT) => {}
        Some(format) if format > FORMAT => return Err(PolicyError::Newer(format)),
        _ => return Err(damaged("it has no format version")),
    }
    let description: Description = serde_json::from_value(json).map_err(damaged)?;
    let Description { spaces, frame_stack, hidden, head, scale_wide_actions, action_repeat, samples, .. } = description;
    spaces.validate().map_err(damaged)?;
    let within_limits = (1..=MAX_FRAMES).contains(&frame_stack)
        && action_repeat >= 1
        && description.observation_clip > 0.0
        && hidden.len() <= MAX_LAYERS
        && hidden.iter().all(|width| (1..=MAX_WIDTH).contains(width));
    if !within_limits {
        return Err(damaged("its sizes are out of range"));
    }

    let tensors = SafeTensors::deserialize(bytes).map_err(damaged)?;
    let mut data: [&[u8]; 3] = [&[]; 3];
    for (bytes, (name, dtype)) in data.iter_mut().zip(TENSORS) {
        let tensor = tensors.tensor(name).ok().filter(|tensor| tensor.dtype() == dtype);
        *bytes = tensor.ok_or_else(|| damaged(format!("it lacks `{name}`")))?.data();
    }
    if checksum(data) != description.checksum {
        return Err(damaged("its weights do not match their checksum"));
    }
    let encoder = Encoder::viewing(&spaces, &description.viewing.unwrap_or_default(), frame_stack).map_err(damaged)?;
    let mut encoder = encoder.with_clock(description.clock.unwrap_or(0));
    (encoder.centre, encoder.scale) = (bytemuck::pod_collect_to_vec(data[0]), bytemuck::pod_collect_to_vec(data[1]));
    encoder.clip = description.observation_clip;

    let actions = ActionMap::new(&spaces.action, scale_wide_actions);
    let (reals, scores) = (actions.reals.len(), actions.score_len());
    let design = description.extractor.unwrap_or_default();
    let layout = design.layout(&encoder).map_err(damaged)?;
    let pointer = layout.as_ref().and_then(|layout| layout.pointer);
    let consistent = [encoder.centre.len(), encoder.scale.len()] == [encoder.inputs().len(); 2]
        && pointer.is_none_or(|pointer| spaces.single_choice() == Some(pointer.choices))
        && (scores == 0 || !head.is_squashed())
        && !matches!(&head, Head::Gaussian { log_std } if log_std.len() != reals);
    let outputs = match &head {
        Head::SquashedGaussian => 2 * reals,
        Head::Rules { tree } if tree.is_sound(encoder.width()) && layout.is_none() => tree.experts * reals,
        Head::Rules { .. } => return Err(damaged("its rules lead nowhere")),
        _ => layout.as_ref().and_then(Layout::query_len).unwrap_or(reals + scores),
    };
    let shape = Shape {
        inputs: layout.as_ref().map_or(encoder.width(), Layout::outputs),
        hidden,
        outputs,
        activation: description.activation,
        layer_norm: description.layer_norm,
    };
    let misfit = || damaged("its weights do not fit its description");
    let parameters: Vec<f32> = bytemuck::pod_collect_to_vec(data[2]);
    let count = if description.separate_policies { spaces.agent_count() } else { 1 };
    let (own, rest) = parameters.split_at_checked(count * shape.parameter_count()).ok_or_else(misfit)?;
    let extractor = layout.map(|layout| Extractor::from_parameters(layout, rest).ok_or_else(misfit)).transpose()?;
    let mut networks =
        own.chunks(own.len() / count).filter_map(|own| Network::from_parameters(shape.clone(), own.into()));
    let network =
        networks.next().filter(|_| consistent && (extractor.is_some() || rest.is_empty())).ok_or_else(misfit)?;
    let has_inferred_spaces = description.inferred_spaces;
    Ok(Model {
        spaces,
        encoder,
        design,
        extractor,
        network,
        other_networks: networks.collect(),
        head,
        scale_wide_actions,
        actions,
        action_repeat,
        samples,
        has_inferred_spaces,
    })
}

pub(crate) fn read(path: &Path) -> Result<Vec<u8>, PolicyError> {
    let path = if path.is_dir() { path.join(FILE_NAME) } else { path.to_owned() };
    let read = || {
        let metadata = std::fs::metadata(&path)?;
        if !metadata.is_file() || metadata.len() > MAX_BYTES {
            return Err(std::io::Error::other("a policy is a plain file of at most 1 GiB"));
        }
        let mut bytes = Vec::new();
        std::fs::File::open(&path)?.take(MAX_BYTES).read_to_end(&mut bytes)?;
        Ok(bytes)
    };
    let bytes = read().map_err(|source| PolicyError::Io { path: path.clone(), source })?;
    let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    let is_export = bytes[..bytes.len().min(4096)].windows(EXPORT_MARK.len()).any(|own| own == EXPORT_MARK);
    let kind = match extension.as_str() {
        _ if SafeTensors::read_metadata(&bytes).is_ok() => return Ok(bytes),
        "onnx" => "an ONNX model",
        _ if is_export => "an export",
        "zip" | "pt" | "pth" | "pkl" => "another library's model",
        _ => return Ok(bytes),
    };
    Err(PolicyError::Input(format!(
        "{} is {kind}, which rlsmith does not read; give a run's folder, or its {FILE_NAME}",
        path.display()
    )))
}
