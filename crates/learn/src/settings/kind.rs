//! The types of settings, and the values that each admits.

use rlsmith_env::formula::Formula;
use serde::Deserialize;
use serde_json::{Value, json};

const MAX_LAYERS: usize = 8;
const MAX_WIDTH: f64 = 8192.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Number(f64, f64),
    Integer(i64, i64),
    Flag,
    Word(&'static [&'static str]),
    /// A list of any of these.
    Words(&'static [&'static str]),
    Widths,
    /// A list of names, or one.
    Names,
    /// A list of layers, each as its filters, their side and its stride.
    Convolutions,
    /// A reward formula, or empty text for none.
    Formula,
    /// A positive number up to this, or `lin_` and one.
    Scheduled(f64),
    /// A number from 0, `auto`, or `auto_` and a starting value.
    Tunable,
    /// The inner kind, or `null`.
    Optional(&'static Kind),
}

fn number(value: &Value) -> Option<f64> {
    value.as_f64().or_else(|| value.as_str()?.trim().parse().ok()).filter(|number: &f64| number.is_finite())
}

fn prefixed(value: &Value, prefix: &str) -> Option<f64> {
    number(&value.as_str()?.strip_prefix(prefix)?.into())
}

impl Kind {
    /// The value in its normal form, if this kind admits it.
    pub fn check(self, value: &Value) -> Option<Value> {
        let whole = |value, low, high| {
            number(value).filter(|n| n.fract() == 0.0 && (low..=high).contains(n)).map(|n| json!(n as i64))
        };
        match self {
            Self::Number(low, high) => number(value).filter(|number| (low..=high).contains(number)).map(Value::from),
            Self::Integer(low, high) => whole(value, low as f64, high as f64),
            Self::Flag => value.as_bool().or_else(|| value.as_str()?.to_lowercase().parse().ok()).map(Value::from),
            Self::Word(words) => words
                .iter()
                .find(|word| value.as_str().is_some_and(|text| text.eq_ignore_ascii_case(word)))
                .map(|&word| word.into()),
            Self::Words(words) => value.as_array()?.iter().map(|word| Self::Word(words).check(word)).collect(),
            Self::Widths => {
                let widths = value.as_array().filter(|widths| widths.len() <= MAX_LAYERS)?;
                widths.iter().map(|width| whole(width, 1.0, MAX_WIDTH)).collect()
            }
            Self::Names if value.is_string() => Some(json!([value])),
            Self::Names => {
                value.as_array().is_some_and(|names| names.iter().all(Value::is_string)).then(|| value.clone())
            }
            Self::Convolutions => {
                let layers = value.as_array().filter(|layers| (1..=MAX_LAYERS).contains(&layers.len()))?;
                let is_triple = |layer: &Value| layer.as_array().is_some_and(|sizes| sizes.len() == 3);
                layers.iter().map(|layer| Self::Widths.check(layer).filter(is_triple)).collect()
            }
            Self::Formula => {
                let text = if value.is_number() { value.to_string() } else { value.as_str()?.trim().to_owned() };
                (text.is_empty() || Formula::parse(&text).is_ok()).then(|| text.into())
            }
            Self::Scheduled(high) => {
                let valid = |number: &f64| *number > 0.0 && *number <= high;
                let decaying = prefixed(value, "lin_").filter(valid).map(|start| format!("lin_{start}").into());
                decaying.or_else(|| number(value).filter(valid).map(Value::from))
            }
            Self::Tunable if value == "auto" => Some(value.clone()),
            Self::Tunable => {
                let tuned = prefixed(value, "auto_").filter(|start| *start > 0.0 && *start <= 100.0);
                tuned.map(|start| format!("auto_{start}").into()).or_else(|| Self::Number(0.0, 100.0).check(value))
            }
            Self::Optional(_) if value.is_null() || ["none", "None", "auto"].iter().any(|word| value == word) => {
                Some(Value::Null)
            }
            Self::Optional(inner) => inner.check(value),
        }
    }
}

impl std::fmt::Display for Kind {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Number(low, high) => write!(f, "a number from {low} to {high}"),
            Self::Integer(low, high) => write!(f, "a whole number from {low} to {high}"),
            Self::Flag => write!(f, "true or false"),
            Self::Word(words) => write!(f, "one of {}", words.join(", ")),
            Self::Words(words) => write!(f, "a list of any of {}", words.join(", ")),
            Self::Widths => write!(f, "a list of up to {MAX_LAYERS} widths from 1 to {MAX_WIDTH}, such as [64,64]"),
            Self::Names => write!(f, "a name, or a list of names"),
            Self::Convolutions => {
                write!(f, "a list of 1 to {MAX_LAYERS} layers as [filters,side,stride], such as [[16,8,4],[32,4,2]]")
            }
            Self::Formula => write!(f, "a formula such as 'reward + potential(abs(obs[1]))'"),
            Self::Scheduled(high) => {
                write!(f, "a number above 0 and up to {high}, or lin_X to fall linearly from X to 0")
            }
            Self::Tunable => write!(f, "a number from 0 to 100, auto, or auto_X to start the tuning from X"),
            Self::Optional(inner) => write!(f, "{inner}, or null"),
        }
    }
}

/// A constant, or a linear fall to zero over the planned training.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "Value")]
pub struct Schedule {
    start: f32,
    falls: bool,
}

impl Schedule {
    /// `progress` runs from 0 to 1.
    pub fn at(self, progress: f32) -> f32 {
        if self.falls { self.start * (1.0 - progress) } else { self.start }
    }
}

impl From<Value> for Schedule {
    fn from(value: Value) -> Self {
        let falling = prefixed(&value, "lin_");
        Self { start: falling.or(value.as_f64()).unwrap_or_default() as f32, falls: falling.is_some() }
    }
}

/// The weight of the entropy bonus, which SAC can tune as it trains.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "Value")]
pub struct Entropy {
    pub start: f32,
    pub tuned: bool,
}

impl From<Value> for Entropy {
    fn from(value: Value) -> Self {
        Self { start: prefixed(&value, "auto_").or(value.as_f64()).unwrap_or(1.0) as f32, tuned: value.is_string() }
    }
}
