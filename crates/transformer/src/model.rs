//! The frozen weights, packed for the kernels.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, PoisonError, Weak};

use rayon::prelude::*;
use rlsmith_base::Error;
use rlsmith_nn::tokens::{PANEL, Packed, pack, packed_words};

use crate::config::{Config, Projection};
use crate::tensors::Tensors;

pub(crate) struct Weights {
    words: Vec<u32>,
    outputs: usize,
    inputs: usize,
    pub biases: Option<Vec<f32>>,
}

pub(crate) struct Layer {
    pub attention_norm: Vec<f32>,
    pub feed_forward_norm: Vec<f32>,
    /// Qwen3 normalises each head's queries and keys.
    pub query_norm: Option<Vec<f32>>,
    pub key_norm: Option<Vec<f32>>,
    pub projections: Vec<Weights>,
}

pub struct Model {
    pub config: Config,
    /// Of every tensor, so that an adapter is never put on other weights than its own.
    pub checksum: u32,
    pub(crate) folder: PathBuf,
    pub(crate) embeddings: Weights,
    pub(crate) layers: Vec<Layer>,
    pub(crate) final_norm: Vec<f32>,
    untied_head: Option<Weights>,
    transposed_head: OnceLock<Weights>,
}

impl Weights {
    /// `fill` is given each panel with its number.
    fn new(outputs: usize, inputs: usize, fill: impl Fn(usize, &mut [u32]) + Sync) -> Self {
        // The spare words let the panels start on a cache line.
        let words = vec![0; packed_words(outputs, inputs) + 16];
        let mut weights = Self { words, outputs, inputs, biases: None };
        let range = weights.aligned();
        let panels = weights.words[range].par_chunks_mut(packed_words(1, inputs));
        panels.enumerate().for_each(|(panel, words)| fill(panel, words));
        weights
    }

    fn aligned(&self) -> std::ops::Range<usize> {
        let start = self.words.as_ptr().align_offset(64).min(16);
        start..start + packed_words(self.outputs, self.inputs)
    }

    pub fn packed(&self) -> Packed<'_> {
        Packed::new(&self.words[self.aligned()], self.outputs, self.inputs)
    }
}

struct Reader {
    tensors: Tensors,
    checksum: crc32fast::Hasher,
}

impl Reader {
    fn vector(&mut self, name: &str, len: usize) -> Result<Vec<f32>, Error> {
        let tensor = self.tensors.get(name, &[len])?;
        self.checksum.update(tensor.bytes);
        Ok((0..len).map(|index| tensor.value(index)).collect())
    }

    fn matrix(&mut self, module: &str, (outputs, inputs): (usize, usize)) -> Result<Weights, Error> {
        let tensor = self.tensors.get(&format!("{module}.weight"), &[outputs, inputs])?;
        self.checksum.update(tensor.bytes);
        let mut weights = Weights::new(outputs, inputs, |panel, words| {
            let first = panel * PANEL;
            pack(words, outputs - first, inputs, |output, input| tensor.bf16_bits((first + output) * inputs + input));
        });
        let bias = format!("{module}.bias");
        if self.tensors.has(&bias) {
            weights.biases = Some(self.vector(&bias, outputs)?);
        }
        Ok(weights)
    }

    fn layer(&mut self, config: &Config, index: usize) -> Result<Layer, Error> {
        let mut norm = |name: &str, len| self.vector(&format!("model.layers.{index}.{name}.weight"), len);
        let mut layer = Layer {
            attention_norm: norm("input_layernorm", config.width)?,
            feed_forward_norm: norm("post_attention_layernorm", config.width)?,
            query_norm: None,
            key_norm: None,
            projections: Vec::new(),
        };
        if config.family == "qwen3" {
            layer.query_norm = Some(norm("self_attn.q_norm", config.head_width)?);
            layer.key_norm = Some(norm("self_attn.k_norm", config.head_width)?);
        }
        for projection in Projection::ALL {
            layer.projections.push(self.matrix(&projection.name(index), config.shape(projection))?);
        }
        Ok(layer)
    }
}

impl Model {
    /// A process holds a model once, however many workers use it.
    pub fn shared(folder: &Path) -> Result<Arc<Self>, Error> {
        static LOADED: Mutex<Vec<Weak<Model>>> = Mutex::new(Vec::new());
        let mut loaded = LOADED.lock().unwrap_or_else(PoisonError::into_inner);
        loaded.retain(|model| model.strong_count() > 0);
        if let Some(model) = loaded.iter().filter_map(Weak::upgrade).find(|model| model.folder == folder) {
            return Ok(model);
        }
        let model = Arc::new(Self::load(folder)?);
        loaded.push(Arc::downgrade(&model));
        Ok(model)
    }

    fn load(folder: &Path) -> Result<Self, Error> {
        let config = Config::read(folder)?;
        let mut reader = Reader { tensors: Tensors::open(folder)?, checksum: crc32fast::Hasher::new() };
        let table = (config.vocabulary, config.width);
        Ok(Self {
            embeddings: reader.matrix("model.embed_tokens", table)?,
            layers: (0..config.layers).map(|index| reader.layer(&config, index)).collect::<Result<_, _>>()?,
            final_norm: reader.vector("model.norm.weight", config.width)?,
            untied_head: (!config.ties_embeddings).then(|| reader.matrix("lm_head", table)).transpose()?,
            transposed_head: OnceLock::new(),
            checksum: reader.checksum.finalize(),
            folder: folder.into(),
            config,
        })
    }

    pub(crate) fn head(&self) -> &Weights {
        self.untied_head.as_ref().unwrap_or(&self.embeddings)
    }

    /// Training multiplies by it at every token of a reply, with batches too short to transpose it each time.
    pub(crate) fn transposed_head(&self) -> &Weights {
        self.transposed_head.get_or_init(|| {
            let head = self.head().packed();
            Weights::new(head.inputs, head.outputs, |panel, words| head.transpose(panel, words))
        })
    }
}
