//! What a simulator says of itself.

use rlsmith_base::did_you_mean;
use rlsmith_env::{EnvError, Frame, Space, Spaces};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// So many names are listed in a message.
const LISTED_NAMES: usize = 30;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Argument {
    Number(f64),
    Text(String),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Description {
    pub spaces: Spaces,
    pub info: Vec<String>,
    /// With their defaults.
    pub arguments: Vec<(String, Argument)>,
    pub step_limit: Option<u64>,
    /// Whether a process can hold only one instance.
    pub is_solitary: bool,
}

/// One number of an observation or an action: a real one between bounds, or one of so many choices from `low`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Range {
    pub low: f64,
    pub high: f64,
    pub choices: u64,
}

/// The space that Gymnasium would have for these, so that a port and its original share their policies.
pub(crate) fn space_of(ranges: &[Range]) -> Space {
    let parts = ranges.chunk_by(|a, b| (a.choices == 0) == (b.choices == 0)).map(|run| {
        if run[0].choices > 0 {
            return Space::choices(&run.iter().map(|own| (own.low as i64, own.choices)).collect::<Vec<_>>());
        }
        let (low, high): (Vec<f64>, Vec<f64>) = run.iter().map(|own| (own.low, own.high)).unzip();
        Space::continuous(&low, &high)
    });
    match <[Space; 1]>::try_from(parts.collect::<Vec<_>>()) {
        Ok([only]) => only,
        Err(parts) => Space::tuple(parts),
    }
}

/// The end of a message about a name that is not among these.
pub(crate) fn among<'a>(name: &str, known: impl Iterator<Item = &'a str> + Clone) -> String {
    let listed: Vec<&str> = known.clone().take(LISTED_NAMES).collect();
    let more = if known.clone().count() > LISTED_NAMES { " and more" } else { "" };
    let listed = if listed.is_empty() { "none".into() } else { listed.join(", ") };
    format!("{}; it has {listed}{more}", did_you_mean(name, known))
}

impl Description {
    /// With room for all of its info.
    pub(crate) fn frame(&self, instances: usize) -> Frame {
        Frame::new(&self.spaces, instances).with_infos(self.info.len())
    }

    /// Each with its place. A table stands for names with dots in them, since that is how TOML reads those.
    pub(crate) fn placed(&self, prefix: &str, given: &Map<String, Value>) -> Result<Vec<(usize, Argument)>, EnvError> {
        let mut placed = Vec::new();
        for (name, value) in given {
            match value {
                Value::Object(inner) => placed.extend(self.placed(&format!("{prefix}{name}."), inner)?),
                _ => placed.push(self.argument(&format!("{prefix}{name}"), value)?),
            }
        }
        Ok(placed)
    }

    fn argument(&self, name: &str, value: &Value) -> Result<(usize, Argument), EnvError> {
        let Some(place) = self.arguments.iter().position(|own| own.0 == name) else {
            let known = among(name, self.arguments.iter().map(|own| own.0.as_str()));
            return Err(EnvError::new(format!("the simulator has no argument `{name}`{known}")));
        };
        let refusal = |kind| EnvError::new(format!("the argument `{name}` is {value}; give {kind}"));
        let value = match (&self.arguments[place].1, value) {
            (Argument::Number(_), Value::Bool(flag)) => Argument::Number(f64::from(*flag)),
            (Argument::Number(_), _) => Argument::Number(value.as_f64().ok_or_else(|| refusal("a number"))?),
            (Argument::Text(_), Value::String(text)) if !text.contains('\0') => Argument::Text(text.clone()),
            (Argument::Text(_), Value::Number(number)) => Argument::Text(number.to_string()),
            (Argument::Text(_), _) => return Err(refusal("text")),
        };
        Ok((place, value))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neighbouring_slots_of_one_kind_share_a_space() {
        let real = Range { low: -1.0, high: 2.0, choices: 0 };
        let choice = Range { low: 0.0, high: 0.0, choices: 3 };
        assert_eq!(space_of(&[real, real]), Space::continuous(&[-1.0; 2], &[2.0; 2]));
        assert_eq!(space_of(&[choice]), Space::discrete(3));
        assert!(matches!(space_of(&[choice, choice]), Space::MultiDiscrete { counts, .. } if counts == [3, 3]));
        assert_eq!(space_of(&[choice, real]), Space::tuple([Space::discrete(3), Space::continuous(&[-1.0], &[2.0])]));
    }
}
