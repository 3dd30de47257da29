//! Files of settings, as any editor saved them.

mod located;

use std::io::Read;
use std::path::Path;

use serde_json::{Map, Value};

pub use self::located::{Document, Entry};
use crate::Error;

const MAX_BYTES: u64 = 1 << 20;

/// A small text file, as any editor saved it.
fn read_text(path: &Path) -> Result<String, Error> {
    let refuse = |problem: String| Error::Input(format!("{}: {problem}", path.display()));
    let mut bytes = Vec::new();
    let read = std::fs::File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes));
    if read.map_err(|error| refuse(format!("cannot read it: {error}")))? as u64 > MAX_BYTES {
        return Err(refuse("it is over the limit of 1 MiB; keep only what is needed".into()));
    }
    Ok(decode(&bytes))
}

/// A file of keys and values, in the format that its extension names.
pub fn read_table(path: &Path) -> Result<Map<String, Value>, Error> {
    let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    parse_table(&read_text(path)?, &extension)
        .map_err(|problem| Error::Input(format!("{}: {}", path.display(), problem.trim_end())))
}

pub fn parse_table(text: &str, extension: &str) -> Result<Map<String, Value>, String> {
    let value: Value = match extension {
        "json" => serde_json::from_str(text).map_err(|error| error.to_string())?,
        "toml" => toml::from_str(text).map_err(|error| error.to_string())?,
        "yml" | "yaml" => {
            // As in PyYAML, which the zoo's files were written for.
            let options =
                serde_saphyr::options! { duplicate_keys: serde_saphyr::options::DuplicateKeyPolicy::LastWins };
            serde_saphyr::from_str_with_options(text, options).map_err(|error| error.to_string())?
        }
        "py" => return Err("Python files are never run; write the settings as YAML, TOML or JSON".into()),
        _ => return Err("its format is not known; end its name with .toml, .json, .yml or .yaml".into()),
    };
    match value {
        Value::Object(table) if !table.is_empty() => Ok(table),
        _ => Err("it holds no keys and values; write one setting a line".into()),
    }
}

/// [`decode_text`] for settings, in which pasted no-break spaces count as spaces.
pub fn decode(bytes: &[u8]) -> String {
    decode_text(bytes).replace('\u{a0}', " ")
}

/// Text as editors save it: UTF-8, UTF-16 with a byte-order mark, or else Windows-1252.
pub fn decode_text(bytes: &[u8]) -> String {
    let encoding = if str::from_utf8(bytes).is_ok() { encoding_rs::UTF_8 } else { encoding_rs::WINDOWS_1252 };
    // A byte-order mark overrides the encoding that is asked for.
    let (text, ..) = encoding.decode(bytes);
    text.replace("\r\n", "\n").replace('\r', "\n")
}
