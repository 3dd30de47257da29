//! `train --config`: settings from TOML, JSON or YAML, an earlier run's result, or an rl-baselines3-zoo file.

mod zoo;

use std::path::Path;

use rlsmith_base::Error;
use rlsmith_base::config::read_table;
use rlsmith_learn::{Algorithm, Config};
use serde_json::{Map, Value};

use crate::schedule::Change;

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
    if table.get("format").and_then(Value::as_u64).is_some_and(|format| format > rlsmith_base::RUN_FORMAT) {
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
        _ if table.values().any(Value::is_object) => return zoo::recipe_for(algorithm, table, env),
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
    rlsmith_base::text::parse_count(&value.as_str().map_or(value.to_string(), str::to_owned))
        .map_err(|problem| format!("`{key}`: {problem}"))
}

#[cfg(test)]
mod tests;
