//! `train --config`: settings from TOML, JSON or YAML, an earlier run's result, or an rl-baselines3-zoo file.

mod located;
mod space;
mod zoo;

use std::io::Read;
use std::path::Path;

use rlsmith_learn::{Algorithm, Config};
use serde_json::{Map, Value};

pub(crate) use self::located::{Document, Entry};
pub(crate) use self::space::domains;
use crate::Error;
use crate::request::Change;

const MAX_BYTES: u64 = 1 << 20;

/// What a file says of one training.
#[derive(Debug, PartialEq)]
pub struct Recipe {
    pub config: Config,
    pub steps: Option<u64>,
    pub schedule: Vec<Change>,
    pub env_args: Map<String, Value>,
    pub warnings: Vec<String>,
}

/// `algorithm` is needed unless the file, or its name, gives one. `env` picks the entry of a zoo file.
pub fn read_config(path: &Path, algorithm: Option<Algorithm>, env: &str) -> Result<Recipe, Error> {
    let path = &if path.is_dir() { path.join("result.json") } else { path.to_owned() };
    let named = path.file_stem().and_then(|stem| Algorithm::parse(&stem.to_string_lossy()).ok());
    recipe(read_table(path)?, algorithm, named, env)
        .map_err(|problem| Error::Input(format!("{}: {problem}", path.display())))
}

fn recipe(
    mut table: Map<String, Value>,
    given: Option<Algorithm>,
    named: Option<Algorithm>,
    env: &str,
) -> Result<Recipe, String> {
    if table.get("format").and_then(Value::as_u64).is_some_and(|format| format > crate::store::FORMAT) {
        return Err("a later release wrote it; upgrade rlsmith".into());
    }
    let stated =
        table.shift_remove("algorithm").map(|name| Algorithm::parse(name.as_str().unwrap_or_default())).transpose()?;
    if let Some((given, own)) = given.zip(stated).filter(|(given, own)| given != own) {
        return Err(format!("its settings are for {own}, but --algo is {given}; leave out --algo"));
    }
    let algorithm = given.or(stated).or(named).ok_or("it does not say which algorithm it is for; add --algo")?;
    let schedule = table
        .shift_remove("schedule")
        .map(serde_json::from_value)
        .transpose()
        .map_err(|error| format!("in `schedule`, {error}"))?;
    let (values, steps) = match table.shift_remove("config") {
        Some(Value::Object(values)) => (values, table.get("train_steps").and_then(Value::as_u64)),
        _ if zoo::is_entry(&table) => return zoo::recipe(algorithm, table),
        _ if table.values().any(Value::is_object) => return zoo::recipe(algorithm, zoo::entry_for(table, env)?),
        _ => {
            let steps = table.shift_remove("steps").map(|steps| count(&steps, "steps")).transpose()?;
            (table, steps)
        }
    };
    Ok(Recipe {
        config: Config::new(algorithm).with(&values)?,
        steps,
        schedule: schedule.unwrap_or_default(),
        env_args: Map::new(),
        warnings: Vec::new(),
    })
}

fn count(value: &Value, key: &str) -> Result<u64, String> {
    crate::text::parse_count(&value.as_str().map_or(value.to_string(), str::to_owned))
        .map_err(|problem| format!("`{key}`: {problem}"))
}

/// A small text file, as any editor saved it.
pub(crate) fn read_text(path: &Path) -> Result<String, Error> {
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

fn parse_table(text: &str, extension: &str) -> Result<Map<String, Value>, String> {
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

/// Text as editors save it: UTF-8, UTF-16 with a byte-order mark, or else Windows-1252. Pasted no-break spaces count as
/// spaces.
fn decode(bytes: &[u8]) -> String {
    let encoding = if str::from_utf8(bytes).is_ok() { encoding_rs::UTF_8 } else { encoding_rs::WINDOWS_1252 };
    // A byte-order mark overrides the encoding that is asked for.
    let (text, ..) = encoding.decode(bytes);
    text.replace("\r\n", "\n").replace('\r', "\n").replace('\u{a0}', " ")
}

#[cfg(test)]
mod tests;
