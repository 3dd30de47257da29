//! A model's shape, from its config.json.

use std::f32::consts::TAU;
use std::path::Path;

use rlsmith_base::Error;
use serde_json::Value;

use crate::folder::{CONFIG, read_json};

const FAMILIES: [&str; 3] = ["llama", "qwen2", "qwen3"];
const MAX_SIZE: u64 = 1 << 21;
const MAX_LAYERS: usize = 1000;

/// A layer's projections, in the order in which adapters store them.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Projection {
    Query,
    Key,
    Value,
    Output,
    Gate,
    Up,
    Down,
}

impl Projection {
    pub const ALL: [Self; 7] = [Self::Query, Self::Key, Self::Value, Self::Output, Self::Gate, Self::Up, Self::Down];

    /// Its module's name in transformers.
    pub fn name(self, layer: usize) -> String {
        let block = if matches!(self, Self::Gate | Self::Up | Self::Down) { "mlp" } else { "self_attn" };
        format!("model.layers.{layer}.{block}.{}", self.short_name())
    }

    pub fn short_name(self) -> &'static str {
        ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"][self as usize]
    }
}

#[derive(Clone, Debug)]
pub struct Config {
    pub(crate) family: String,
    pub(crate) vocabulary: usize,
    pub(crate) width: usize,
    pub(crate) inner_width: usize,
    pub(crate) layers: usize,
    pub(crate) heads: usize,
    pub(crate) key_heads: usize,
    pub(crate) head_width: usize,
    /// The most tokens of a prompt and its reply together.
    pub context: usize,
    pub(crate) epsilon: f32,
    pub(crate) ties_embeddings: bool,
    pub(crate) rope_theta: f32,
    /// What each rotary frequency is divided by.
    pub(crate) rope_factors: Vec<f32>,
}

impl Config {
    pub fn read(folder: &Path) -> Result<Self, Error> {
        let path = folder.join(CONFIG);
        Self::parse(&read_json(&path)?).map_err(|problem| {
            Error::Input(format!(
                "this model is not supported: {problem} ({}). Use one of the Llama family, such as SmolLM2, Llama 3, \
                 Qwen2 or Qwen3, with weights that are not quantised; or add backend = \"trl\" to its task",
                path.display()
            ))
        })
    }

    fn parse(json: &Value) -> Result<Self, String> {
        let family = json["model_type"].as_str().unwrap_or("not stated");
        if !FAMILIES.contains(&family) {
            return Err(format!("its type is {family}"));
        }
        if !json["quantization_config"].is_null() {
            return Err("it is quantised".into());
        }
        if let Some(other) = json["hidden_act"].as_str().filter(|&name| name != "silu") {
            return Err(format!("its activation is {other}"));
        }
        let size_or = |key: &str, default: Option<usize>| match json[key].as_u64() {
            Some(size @ 1..=MAX_SIZE) => Ok(size as usize),
            _ => default.filter(|_| json[key].is_null()).ok_or(format!("`{key}` is not from 1 to {MAX_SIZE}")),
        };
        let width = size_or("hidden_size", None)?;
        let heads = size_or("num_attention_heads", None)?;
        let key_heads = size_or("num_key_value_heads", Some(heads))?;
        let head_width = size_or("head_dim", Some(width / heads))?;
        let layers = size_or("num_hidden_layers", None)?;
        if heads % key_heads != 0 || head_width % 2 != 0 || head_width == 0 || layers > MAX_LAYERS {
            return Err("its numbers of heads and layers do not fit together".into());
        }
        let mut context = json["max_position_embeddings"].as_u64().unwrap_or(2048).min(MAX_SIZE) as usize;
        if json["use_sliding_window"] == true {
            // Within one window, sliding attention is full attention.
            context = context.min(size_or("sliding_window", Some(context))?);
        }
        let rope = if json["rope_scaling"].is_object() { &json["rope_scaling"] } else { &json["rope_parameters"] };
        let mut config = Self {
            family: family.into(),
            vocabulary: size_or("vocab_size", None)?,
            width,
            inner_width: size_or("intermediate_size", None)?,
            layers,
            heads,
            key_heads,
            head_width,
            context,
            epsilon: json["rms_norm_eps"].as_f64().unwrap_or(1e-6) as f32,
            ties_embeddings: json["tie_word_embeddings"] == true,
            rope_theta: rope["rope_theta"].as_f64().or(json["rope_theta"].as_f64()).unwrap_or(1e4) as f32,
            rope_factors: vec![1.0; head_width / 2],
        };
        config.rope_factors = rope_factors(rope, &config.frequencies())?;
        Ok(config)
    }

    /// Radians for each position, for each pair of a head's features.
    pub(crate) fn frequencies(&self) -> Vec<f32> {
        let plain = |pair: usize| 1.0 / self.rope_theta.powf(2.0 * pair as f32 / self.head_width as f32);
        self.rope_factors.iter().enumerate().map(|(pair, factor)| plain(pair) / factor).collect()
    }

    /// Its outputs and inputs.
    pub(crate) fn shape(&self, projection: Projection) -> (usize, usize) {
        match projection {
            Projection::Query => (self.heads * self.head_width, self.width),
            Projection::Key | Projection::Value => (self.key_heads * self.head_width, self.width),
            Projection::Output => (self.width, self.heads * self.head_width),
            Projection::Gate | Projection::Up => (self.inner_width, self.width),
            Projection::Down => (self.width, self.inner_width),
        }
    }

    /// Those of the weights in memory, which all workers share.
    pub fn weight_bytes(&self) -> f64 {
        let area = |projection| {
            let (outputs, inputs) = self.shape(projection);
            outputs as f64 * inputs as f64
        };
        // Training keeps the output layer transposed as well.
        let embeddings = (self.vocabulary * self.width * if self.ties_embeddings { 2 } else { 3 }) as f64;
        2.0 * (self.layers as f64 * Projection::ALL.map(area).iter().sum::<f64>() + embeddings)
    }

    /// What training keeps of each token until the backward pass.
    pub fn token_bytes(&self) -> f64 {
        let heads = 2 * self.heads + 3 * self.key_heads;
        4.0 * self.layers as f64 * (2 * self.width + 2 * self.inner_width + heads * self.head_width) as f64
    }
}

fn rope_factors(rope: &Value, frequencies: &[f32]) -> Result<Vec<f32>, String> {
    let number = |key: &str| rope[key].as_f64().map(|value| value as f32).ok_or(format!("its RoPE has no `{key}`"));
    match rope["rope_type"].as_str().or(rope["type"].as_str()).unwrap_or("default") {
        "default" => Ok(vec![1.0; frequencies.len()]),
        "linear" => Ok(vec![number("factor")?; frequencies.len()]),
        // Waves that fit few times into the original context are slowed, and a ramp joins them to the rest.
        "llama3" => {
            let factor = number("factor")?;
            let low = number("low_freq_factor")?;
            let high = number("high_freq_factor")?;
            let original = number("original_max_position_embeddings")?;
            let slowing = |frequency: &f32| {
                let kept = ((original * frequency / TAU - low) / (high - low)).clamp(0.0, 1.0);
                1.0 / ((1.0 - kept) / factor + kept)
            };
            Ok(frequencies.iter().map(slowing).collect())
        }
        other => Err(format!("it scales its positions by {other}")),
    }
}
