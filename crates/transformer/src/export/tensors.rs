//! The tensors of an export. Each is computed only as it is written, so that no second model is held in memory.

use std::borrow::Cow;

use ndarray::Array2;
use rlsmith_nn::tokens::{Picks, combine};
use safetensors::Dtype;

use crate::adapter::{Adapter, SCALE};
use crate::config::Projection;
use crate::model::{Model, Weights};

pub(super) struct Planned<'a> {
    /// In transformers.
    pub name: String,
    pub shape: Vec<usize>,
    pub values: Box<dyn Fn() -> Vec<f32> + 'a>,
}

impl safetensors::View for Planned<'_> {
    fn dtype(&self) -> Dtype {
        Dtype::F32
    }

    fn shape(&self) -> &[usize] {
        &self.shape
    }

    fn data(&self) -> Cow<'_, [u8]> {
        bytemuck::cast_slice(&(self.values)()).to_vec().into()
    }

    fn data_len(&self) -> usize {
        4 * self.shape.iter().product::<usize>()
    }
}

pub(super) fn vector<'a>(name: String, values: &'a [f32]) -> Planned<'a> {
    Planned { name, shape: vec![values.len()], values: Box::new(|| values.into()) }
}

/// `change` adds to the unpacked weights.
fn matrix<'a>(module: &str, weights: &'a Weights, change: impl Fn(&mut Array2<f32>) + 'a) -> Planned<'a> {
    let packed = weights.packed();
    let values = move || {
        let values = (0..packed.outputs).flat_map(|output| packed.row(output)).collect();
        let mut matrix = Array2::from_shape_vec((packed.outputs, packed.inputs), values).expect("whole rows");
        change(&mut matrix);
        matrix.into_raw_vec_and_offset().0
    };
    Planned { name: format!("{module}.weight"), shape: vec![packed.outputs, packed.inputs], values: Box::new(values) }
}

pub(super) fn merged<'a>(model: &'a Model, adapter: Option<&'a Adapter>) -> Vec<Planned<'a>> {
    let mut tensors = vec![
        matrix("model.embed_tokens", &model.embeddings, |_| {}),
        vector("model.norm.weight".into(), &model.final_norm),
    ];
    if !model.config.ties_embeddings {
        tensors.push(matrix("lm_head", model.head(), |_| {}));
    }
    for (index, layer) in model.layers.iter().enumerate() {
        for (name, gains) in [
            ("input_layernorm", Some(&layer.attention_norm)),
            ("post_attention_layernorm", Some(&layer.feed_forward_norm)),
            ("self_attn.q_norm", layer.query_norm.as_ref()),
            ("self_attn.k_norm", layer.key_norm.as_ref()),
        ] {
            tensors.extend(gains.map(|gains| vector(format!("model.layers.{index}.{name}.weight"), gains)));
        }
        for (projection, weights) in Projection::ALL.into_iter().zip(&layer.projections) {
            let module = projection.name(index);
            tensors.push(matrix(&module, weights, move |matrix| {
                if let Some([a, b]) = adapter.map(|adapter| adapter.factors(&model.config, index, projection)) {
                    combine((&b * SCALE).t(), a.view(), Picks::All, matrix.view_mut(), Picks::All);
                }
            }));
            tensors.extend(weights.biases.as_ref().map(|biases| vector(format!("{module}.bias"), biases)));
        }
    }
    tensors
}

/// Without an adapter it gives one of zeros, so that a model whose prompt alone has changed loads the same way.
pub(super) fn of_adapter(model: &Model, adapter: Option<&Adapter>) -> Vec<Planned<'static>> {
    let nothing = Adapter::zeros(&model.config, 1);
    let adapter = adapter.unwrap_or(&nothing);
    let mut tensors = Vec::new();
    for layer in 0..model.config.layers {
        for projection in Projection::ALL {
            let [a, b] = adapter.factors(&model.config, layer, projection);
            for (letter, factor) in [("A", a), ("B", b.t())] {
                let values: Vec<f32> = factor.iter().copied().collect();
                tensors.push(Planned {
                    name: format!("base_model.model.{}.lora_{letter}.weight", projection.name(layer)),
                    shape: factor.shape().into(),
                    values: Box::new(move || values.clone()),
                });
            }
        }
    }
    tensors
}
