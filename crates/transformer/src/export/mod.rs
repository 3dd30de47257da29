//! A model with its adapter and its template, in the forms that other programs load.

mod gguf;
mod tensors;

use std::collections::HashMap;
use std::path::Path;

use rlsmith_base::Error;
use rlsmith_base::files::{PARTIAL_PREFIX, refuse_to_replace, stream_atomically};
use serde_json::{Value, json};

use self::tensors::Planned;
use crate::adapter::{Adapter, SCALE};
use crate::chat::{Chat, Template};
use crate::config::Projection;
use crate::folder::{self, read_json, read_optional_json};
use crate::model::Model;

/// Marks a folder as an export, which a later one may write over.
const MARK: &str = "rlsmith.json";

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    Peft,
    Merged,
    Gguf,
}

impl Format {
    /// The name and text of the file that marks a folder as such an export. Any other folder at `out` is refused.
    pub fn mark_for(self, out: &Path) -> Result<(&'static str, String), Error> {
        let mark = json!({"format": 1, "export": if self == Self::Peft { "peft" } else { "merged" }});
        let is_free = !out.exists() || out.read_dir().is_ok_and(|mut entries| entries.next().is_none());
        if !is_free && read_json(&out.join(MARK)).ok().as_ref() != Some(&mark) {
            return Err(unwritable(out, "it exists, and is not an earlier export of this format"));
        }
        Ok((MARK, format!("{mark:#}")))
    }
}

pub struct Export<'a> {
    /// The hub id or the folder of the model that was adapted, and its commit on the hub.
    pub base: &'a str,
    pub commit: Option<&'a str>,
    pub model: &'a Model,
    pub adapter: Option<&'a Adapter>,
    pub chat: &'a Chat,
    pub template: &'a Template,
    pub min_tokens: usize,
    pub max_tokens: usize,
}

fn unwritable(path: &Path, cause: impl std::fmt::Display) -> Error {
    Error::Input(format!("cannot write {}: {cause}; choose another place with --out", path.display()))
}

impl Export<'_> {
    pub fn write(&self, format: Format, out: &Path) -> Result<(), Error> {
        if format == Format::Gguf {
            refuse_to_replace(out, gguf::MARK, "export")?;
            let metadata = gguf::metadata(self)?;
            let written = stream_atomically(out, |file| gguf::write(self, &metadata, file));
            return written.map_err(|error| unwritable(out, error));
        }
        let mark = format.mark_for(out)?;
        let mut files = self.tokenizer_files()?;
        files.push(mark);
        let (weights, tensors) = if format == Format::Peft {
            files.push(("adapter_config.json", format!("{:#}", self.adapter_config())));
            ("adapter_model.safetensors", tensors::of_adapter(self.model, self.adapter))
        } else {
            files.push((folder::CONFIG, format!("{:#}", self.merged_config()?)));
            (folder::WEIGHTS, tensors::merged(self.model, self.adapter))
        };
        write_folder(out, &files, weights, tensors).map_err(|error| unwritable(out, error))
    }

    fn tokenizer_files(&self) -> Result<Vec<(&'static str, String)>, Error> {
        let source = &self.model.folder;
        let mut settings = read_optional_json(&source.join(folder::TOKENIZER_CONFIG))?;
        settings["chat_template"] = self.template.source.clone().into();
        // The model's own class may want files that a download leaves out, and may split text differently.
        settings["tokenizer_class"] = "PreTrainedTokenizerFast".into();
        settings["clean_up_tokenization_spaces"] = false.into();
        settings["model_input_names"] = json!(["input_ids", "attention_mask"]);
        let generation = json!({
            "do_sample": false,
            "min_new_tokens": self.min_tokens,
            "max_new_tokens": self.max_tokens,
            "eos_token_id": self.chat.end_tokens,
            "pad_token_id": self.chat.token_of("pad_token").unwrap_or(self.chat.end_tokens[0]),
        });
        Ok(vec![
            (folder::TOKENIZER, folder::read_text(&source.join(folder::TOKENIZER))?),
            (folder::TOKENIZER_CONFIG, format!("{settings:#}")),
            (folder::CHAT_TEMPLATE, self.template.source.clone()),
            (folder::GENERATION_CONFIG, format!("{generation:#}")),
        ])
    }

    fn adapter_config(&self) -> Value {
        let rank = self.adapter.map_or(1, |adapter| adapter.rank);
        json!({
            "peft_type": "LORA",
            "task_type": "CAUSAL_LM",
            "base_model_name_or_path": self.base,
            "revision": self.commit,
            "r": rank,
            "lora_alpha": SCALE as usize * rank,
            "lora_dropout": 0.0,
            "bias": "none",
            "target_modules": Projection::ALL.map(Projection::short_name),
            "inference_mode": true,
        })
    }

    /// In float32, since bf16 would round much of a small update away.
    fn merged_config(&self) -> Result<Value, Error> {
        let mut config = read_json(&self.model.folder.join(folder::CONFIG))?;
        config["dtype"] = "float32".into();
        config["torch_dtype"] = "float32".into();
        Ok(config)
    }
}

fn write_folder(
    out: &Path,
    files: &[(&str, String)],
    weights: &str,
    tensors: Vec<Planned>,
) -> Result<(), Box<dyn std::error::Error>> {
    std::fs::create_dir_all(out)?;
    // Everything is written before anything is replaced, so a full disk leaves an earlier export whole.
    let scratch = tempfile::Builder::new().prefix(PARTIAL_PREFIX).tempdir_in(out)?;
    for (name, text) in files {
        std::fs::write(scratch.path().join(name), text)?;
    }
    let named = tensors.into_iter().map(|tensor| (tensor.name.clone(), tensor));
    let metadata = HashMap::from([("format".to_owned(), "pt".to_owned())]);
    safetensors::serialize_to_file(named, Some(metadata), &scratch.path().join(weights))?;
    for name in files.iter().map(|file| file.0).chain([weights]) {
        std::fs::rename(scratch.path().join(name), out.join(name))?;
    }
    Ok(())
}
