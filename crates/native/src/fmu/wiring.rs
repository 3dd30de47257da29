//! A task file's `[fmu]` table.

use rlsmith_base::Error;
use rlsmith_base::config::Entry;
use rlsmith_env::formula::{Formula, RESERVED};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::signal::{Playing, Signal};

/// Runs store it, so a new field needs a default.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Wiring {
    pub step_size: Option<f64>,
    /// What the policy sets, each within its bounds.
    pub inputs: Vec<(String, [f64; 2])>,
    /// What it sees.
    pub outputs: Vec<String>,
    pub reward: String,
    pub terminated: Option<String>,
    pub start: Vec<(String, [f64; 2])>,
    pub signals: Vec<(String, Signal)>,
    /// What formulas call the outputs. It and `info` come from the rest of the task.
    pub names: Vec<String>,
    pub info: Vec<String>,
}

/// `tank.level`, `der(h)` and `x[2]` are `tank_level`, `der_h` and `x_2` in a formula.
pub fn formula_name(variable: &str) -> String {
    let words: Vec<_> = variable.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let name = words.join("_");
    if name.starts_with(char::is_alphabetic) && !RESERVED.contains(&name.as_str()) {
        name
    } else {
        format!("fmu_{name}")
    }
}

/// `[0, 1]`, `"0:1"`, `{ low = 0, high = 1 }`, or one number for both ends.
fn range(entry: Entry) -> Result<[f64; 2], Error> {
    let ends: Option<Vec<f64>> = match entry.json()? {
        Value::Array(ends) => ends.iter().map(Value::as_f64).collect(),
        Value::String(text) => text.split(':').map(|end| end.trim().parse().ok()).collect(),
        Value::Object(ends) => ["low", "high"].iter().map(|end| ends.get(*end)?.as_f64()).collect(),
        Value::Bool(flag) => Some(vec![flag.into()]),
        other => other.as_f64().map(|only| vec![only]),
    };
    match ends.as_deref() {
        Some(&[only]) if only.is_finite() => Ok([only; 2]),
        Some(&[low, high]) if low <= high && (high - low).is_finite() => Ok([low, high]),
        _ => Err(entry.mistake(format!("`{}` must be two numbers, the lower first, as in [0, 1]", entry.key))),
    }
}

fn formula(entry: Entry) -> Result<String, Error> {
    let text = rlsmith_base::text::plain(&entry.json()?);
    match Formula::parse(&text) {
        Ok(parsed) if !parsed.weights.is_empty() => Err(entry.mistake(
            "this formula is what policies are scored on, so it cannot be tuned; give numbers here, and put a reward \
             with `tune` under --reward",
        )),
        Ok(_) => Ok(text),
        Err(error) => Err(entry.mistake(format!("in `{}`, {error}", entry.key))),
    }
}

fn signal(entry: Entry) -> Result<Signal, Error> {
    let signal = match entry.json()? {
        Value::Array(items) if items.iter().any(Value::is_array) => {
            let points = serde_json::from_value::<Vec<[f64; 2]>>(items.into()).ok();
            let points = points.filter(|points| points.is_sorted_by(|a, b| a[0] <= b[0]));
            Signal::Points(
                points.ok_or_else(|| entry.mistake("give points as [[time, value], ...], in order of time"))?,
            )
        }
        Value::Object(keys) if !keys.contains_key("low") => {
            let [values, hold] = entry.fields(["range", "hold"])?;
            let values = values.ok_or_else(|| entry.mistake("a random signal needs a `range`, as in [0, 1]"))?;
            Signal::Random { range: range(values)?, hold: hold.map(range).transpose()? }
        }
        Value::String(_) => Signal::Formula(formula(entry)?),
        _ => Signal::Random { range: range(entry)?, hold: None },
    };
    Playing::new(&signal).map_err(|problem| entry.mistake(problem))?;
    Ok(signal)
}

/// TOML reads a name such as `tank.level` as a table within a table.
fn by_name<T>(table: Option<Entry>, read: fn(Entry) -> Result<T, Error>) -> Result<Vec<(String, T)>, Error> {
    let mut named = Vec::new();
    for entry in table.map(|table| table.entries()).transpose()?.unwrap_or_default() {
        if entry.entries().is_ok_and(|inner| inner.iter().all(|own| !["range", "hold", "low"].contains(&own.key))) {
            let inner = by_name(Some(entry), read)?;
            named.extend(inner.into_iter().map(|(name, value)| (format!("{}.{name}", entry.key), value)));
        } else {
            named.push((entry.key.into(), read(entry)?));
        }
    }
    Ok(named)
}

impl Wiring {
    pub fn read(table: Entry) -> Result<Self, Error> {
        let [step_size, inputs, outputs, reward, terminated, start, signals] =
            table.fields(["step_size", "inputs", "outputs", "reward", "terminated", "start", "signals"])?;
        let missing =
            |what: &str| table.mistake(format!("[fmu] needs {what}; `rlsmith check FILE.fmu` prints an example"));
        let seconds = |text: &str| {
            let size = text.trim().parse().ok().filter(|size: &f64| size.is_normal() && *size > 0.0);
            size.ok_or("`step_size` must be a number of seconds above 0".to_owned())
        };
        let outputs = outputs.map(|entry| entry.items().unwrap_or(vec![entry])).filter(|items| !items.is_empty());
        let outputs = outputs.ok_or_else(|| missing("`outputs`, the variables that the policy sees"))?;
        let inputs = Some(by_name(inputs, range)?).filter(|own| !own.is_empty());
        Ok(Self {
            step_size: step_size.map(|entry| entry.parsed(seconds)).transpose()?,
            inputs: inputs.ok_or_else(|| missing("[fmu.inputs], the variables that the policy sets"))?,
            outputs: outputs.iter().map(|item| Ok(item.text()?.trim().into())).collect::<Result<_, Error>>()?,
            reward: formula(reward.ok_or_else(|| missing("a `reward`"))?)?,
            terminated: terminated.map(formula).transpose()?,
            start: by_name(start, range)?,
            signals: by_name(signals, signal)?,
            ..Self::default()
        })
    }
}
