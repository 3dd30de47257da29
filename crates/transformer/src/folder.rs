//! The small files of a model's folder.

use std::path::Path;

use rlsmith_base::Error;
use serde_json::Value;

const MAX_BYTES: u64 = 128 << 20;

pub const CONFIG: &str = "config.json";
pub const TOKENIZER: &str = "tokenizer.json";
pub const TOKENIZER_CONFIG: &str = "tokenizer_config.json";
pub const GENERATION_CONFIG: &str = "generation_config.json";
pub const CHAT_TEMPLATE: &str = "chat_template.jinja";
pub const WEIGHTS: &str = "model.safetensors";
pub const WEIGHTS_INDEX: &str = "model.safetensors.index.json";

pub fn unreadable(path: &Path, cause: impl std::fmt::Display) -> Error {
    Error::Input(format!(
        "cannot read {}: {cause}. Download the model again, or save it with transformers' save_pretrained",
        path.display()
    ))
}

pub fn read_text(path: &Path) -> Result<String, Error> {
    if path.metadata().map_err(|error| unreadable(path, error))?.len() > MAX_BYTES {
        return Err(unreadable(path, "it is over the limit of 128 MiB"));
    }
    std::fs::read_to_string(path).map_err(|error| unreadable(path, error))
}

pub fn read_json(path: &Path) -> Result<Value, Error> {
    match serde_json::from_str(&read_text(path)?).map_err(|error| unreadable(path, error))? {
        object @ Value::Object(_) => Ok(object),
        _ => Err(unreadable(path, "it does not hold a JSON object")),
    }
}

/// An empty object if there is no such file.
pub fn read_optional_json(path: &Path) -> Result<Value, Error> {
    if path.exists() { read_json(path) } else { Ok(Value::Object(Default::default())) }
}

/// The names of the files that hold the weights.
pub fn weight_files(folder: &Path) -> Result<Vec<String>, Error> {
    let index = folder.join(WEIGHTS_INDEX);
    if folder.join(WEIGHTS).exists() || !index.exists() {
        return Ok(vec![WEIGHTS.into()]);
    }
    let mut names = Vec::new();
    for name in read_json(&index)?["weight_map"].as_object().into_iter().flat_map(|map| map.values()) {
        // A name must not lead out of the folder, since a download is written under it.
        let name = name.as_str().filter(|name| Path::new(name).file_name().is_some_and(|last| last == *name));
        names.push(name.ok_or_else(|| unreadable(&index, "it names a file outside its folder"))?.to_owned());
    }
    names.sort();
    names.dedup();
    Ok(names)
}
