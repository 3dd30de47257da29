//! The merged model as one GGUF file, version 3, for llama.cpp. Matrices are in f16.

use std::io::Write;

use half::f16;
use rlsmith_base::Error;
use serde_json::Value;

use super::Export;
use super::tensors::{self, Planned};
use crate::config::Config;
use crate::folder::{TOKENIZER, read_json};

pub(super) const MARK: &str = "Exported by rlsmith";
const ALIGNMENT: usize = 32;
/// The format's numbers for kinds of token.
const NORMAL: u32 = 1;
const CONTROL: u32 = 3;
const USER_DEFINED: u32 = 4;
const UNUSED: u32 = 5;
/// Parts of names in transformers, with llama.cpp's for them.
const NAMES: [(&str, &str); 15] = [
    ("model.embed_tokens", "token_embd"),
    ("model.norm", "output_norm"),
    ("lm_head", "output"),
    ("model.layers", "blk"),
    ("input_layernorm", "attn_norm"),
    ("post_attention_layernorm", "ffn_norm"),
    ("self_attn.q_norm", "attn_q_norm"),
    ("self_attn.k_norm", "attn_k_norm"),
    ("self_attn.q_proj", "attn_q"),
    ("self_attn.k_proj", "attn_k"),
    ("self_attn.v_proj", "attn_v"),
    ("self_attn.o_proj", "attn_output"),
    ("mlp.gate_proj", "ffn_gate"),
    ("mlp.up_proj", "ffn_up"),
    ("mlp.down_proj", "ffn_down"),
];

#[derive(Default)]
pub(super) struct Metadata {
    count: u64,
    bytes: Vec<u8>,
}

fn string(text: &str) -> Vec<u8> {
    [&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat()
}

impl Metadata {
    /// `kind` is the format's number for the value's type.
    fn add(&mut self, key: &str, kind: u32, value: &[u8]) {
        self.count += 1;
        self.bytes.extend([&string(key)[..], &kind.to_le_bytes(), value].concat());
    }

    fn count(&mut self, key: &str, value: usize) {
        self.add(key, 4, &(value as u32).to_le_bytes());
    }

    fn float(&mut self, key: &str, value: f32) {
        self.add(key, 6, &value.to_le_bytes());
    }

    fn text(&mut self, key: &str, value: &str) {
        self.add(key, 8, &string(value));
    }

    fn list(&mut self, key: &str, kind: u32, items: Vec<Vec<u8>>) {
        self.add(key, 9, &[&kind.to_le_bytes()[..], &(items.len() as u64).to_le_bytes(), &items.concat()].concat());
    }
}

pub(super) fn metadata(export: &Export) -> Result<Metadata, Error> {
    let config = &export.model.config;
    let family = &config.family;
    let mut metadata = Metadata::default();
    metadata.text("general.architecture", family);
    metadata.text("general.description", MARK);
    metadata.count("general.file_type", 1);
    for (key, value) in [
        ("context_length", config.context),
        ("vocab_size", config.vocabulary),
        ("embedding_length", config.width),
        ("feed_forward_length", config.inner_width),
        ("block_count", config.layers),
        ("attention.head_count", config.heads),
        ("attention.head_count_kv", config.key_heads),
        ("attention.key_length", config.head_width),
        ("attention.value_length", config.head_width),
        ("rope.dimension_count", config.head_width),
    ] {
        metadata.count(&format!("{family}.{key}"), value);
    }
    metadata.float(&format!("{family}.attention.layer_norm_rms_epsilon"), config.epsilon);
    metadata.float(&format!("{family}.rope.freq_base"), config.rope_theta);
    if let Some(factor) = uniform_rope_factor(config).filter(|&factor| factor != 1.0) {
        metadata.text(&format!("{family}.rope.scaling.type"), "linear");
        metadata.float(&format!("{family}.rope.scaling.factor"), factor);
    }
    add_tokenizer(&mut metadata, export)?;
    Ok(metadata)
}

fn uniform_rope_factor(config: &Config) -> Option<f32> {
    let first = config.rope_factors[0];
    config.rope_factors.iter().all(|&factor| factor == first).then_some(first)
}

/// llama.cpp does not read how a tokenizer splits text, but has a name for each way that it knows.
fn splitting(tokenizer: &Value) -> Option<&'static str> {
    let own = &tokenizer["pre_tokenizer"];
    let steps = own["pretokenizers"].as_array().map_or(std::slice::from_ref(own), Vec::as_slice);
    let kinds: Vec<&str> = steps.iter().filter_map(|step| step["type"].as_str()).collect();
    let pattern = steps.first()?["pattern"]["Regex"].as_str().unwrap_or_default();
    match kinds[..] {
        _ if tokenizer["model"]["type"] != "BPE" => None,
        ["ByteLevel"] => Some("gpt-2"),
        ["Digits", "ByteLevel"] => Some("smollm"),
        ["Split", "ByteLevel"] if pattern.contains(r"\p{L}+|\p{N}{1,3}|") => Some("llama-bpe"),
        ["Split", "ByteLevel"] if pattern.contains(r"\p{L}+|\p{N}|") => Some("qwen2"),
        _ => None,
    }
}

fn add_tokenizer(metadata: &mut Metadata, export: &Export) -> Result<(), Error> {
    let tokenizer = read_json(&export.model.folder.join(TOKENIZER))?;
    let splitting = splitting(&tokenizer).ok_or_else(|| {
        let message = "this model's tokenizer is not one that rlsmith can write as GGUF; export it with --format \
            merged, and convert that folder with llama.cpp's convert_hf_to_gguf.py";
        Error::Input(message.into())
    })?;
    let mut tokens: Vec<_> = (0..export.model.config.vocabulary).map(|id| (format!("[PAD{id}]"), UNUSED)).collect();
    let mut place = |id: &Value, text: &str, kind: u32| {
        if let Some(token) = id.as_u64().and_then(|id| tokens.get_mut(id as usize)) {
            *token = (text.into(), kind);
        }
    };
    for (text, id) in tokenizer["model"]["vocab"].as_object().into_iter().flatten() {
        place(id, text, NORMAL);
    }
    for added in tokenizer["added_tokens"].as_array().into_iter().flatten() {
        let kind = if added["special"] == true { CONTROL } else { USER_DEFINED };
        place(&added["id"], added["content"].as_str().unwrap_or_default(), kind);
    }
    let merges = tokenizer["model"]["merges"].as_array().into_iter().flatten().map(|merge| match merge.as_str() {
        Some(joined) => string(joined),
        None => string(&[0, 1].map(|side| merge[side].as_str().unwrap_or_default()).join(" ")),
    });
    metadata.text("tokenizer.ggml.model", "gpt2");
    metadata.text("tokenizer.ggml.pre", splitting);
    metadata.list("tokenizer.ggml.tokens", 8, tokens.iter().map(|token| string(&token.0)).collect());
    metadata.list("tokenizer.ggml.token_type", 5, tokens.iter().map(|token| token.1.to_le_bytes().into()).collect());
    metadata.list("tokenizer.ggml.merges", 8, merges.collect());
    let end = export.chat.end_tokens[0];
    metadata.count("tokenizer.ggml.eos_token_id", end as usize);
    metadata.count("tokenizer.ggml.bos_token_id", export.chat.token_of("bos_token").unwrap_or(end) as usize);
    // The template writes the start token itself, where there is one.
    metadata.add("tokenizer.ggml.add_bos_token", 7, &[0]);
    metadata.text("tokenizer.chat_template", &export.template.source);
    Ok(())
}

/// For Llama, llama.cpp rotates neighbouring features, where transformers pairs the two halves of a head.
fn interleaved(values: &[f32], row_width: usize, head_width: usize) -> Vec<f32> {
    let source = |row: usize| row - row % head_width + row % head_width / 2 + row % 2 * head_width / 2;
    (0..values.len() / row_width).flat_map(|row| &values[source(row) * row_width..][..row_width]).copied().collect()
}

fn is_matrix(tensor: &Planned) -> bool {
    tensor.shape.len() == 2
}

pub(super) fn write(export: &Export, metadata: &Metadata, file: &mut dyn Write) -> std::io::Result<()> {
    let config = &export.model.config;
    let mut tensors = tensors::merged(export.model, export.adapter);
    if uniform_rope_factor(config).is_none() {
        tensors.push(tensors::vector("rope_freqs.weight".into(), &config.rope_factors));
    }
    let counts = [tensors.len() as u64, metadata.count].map(u64::to_le_bytes).concat();
    let mut header = [b"GGUF", &3u32.to_le_bytes()[..], &counts, &metadata.bytes].concat();
    let mut offset = 0;
    for tensor in &tensors {
        header.extend(string(&NAMES.iter().fold(tensor.name.clone(), |name, (from, to)| name.replace(from, to))));
        header.extend((tensor.shape.len() as u32).to_le_bytes());
        header.extend(tensor.shape.iter().rev().flat_map(|&size| (size as u64).to_le_bytes()));
        header.extend(u32::from(is_matrix(tensor)).to_le_bytes());
        header.extend((offset as u64).to_le_bytes());
        let size = tensor.shape.iter().product::<usize>() * if is_matrix(tensor) { 2 } else { 4 };
        offset += size.next_multiple_of(ALIGNMENT);
    }
    let mut write_padded = |mut bytes: Vec<u8>| {
        bytes.resize(bytes.len().next_multiple_of(ALIGNMENT), 0);
        file.write_all(&bytes)
    };
    write_padded(header)?;
    for tensor in &tensors {
        let mut values = (tensor.values)();
        if config.family == "llama" && ["q_proj", "k_proj"].iter().any(|part| tensor.name.contains(part)) {
            values = interleaved(&values, values.len() / tensor.shape[0], config.head_width);
        }
        write_padded(match is_matrix(tensor) {
            true => values.into_iter().flat_map(|value| f16::from_f32(value).to_le_bytes()).collect(),
            false => values.into_iter().flat_map(f32::to_le_bytes).collect(),
        })?;
    }
    Ok(())
}
