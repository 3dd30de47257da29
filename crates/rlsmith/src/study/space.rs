//! A study's search space: ranges, choices and fixed values, each of which may apply only under a condition.

use rlsmith_base::did_you_mean;
use rlsmith_search::{Dimension, Domain, Family, Point};
use serde_json::{Map, Value};

use super::command::BUILT_IN;

const MAX_SETTINGS: usize = 200;
const MAX_CHOICES: usize = 1000;
const KEYS: [&str; 6] = ["low", "high", "log", "choices", "default", "when"];

struct Setting {
    dimension: Dimension,
    default: Value,
    /// It applies only while each of these earlier settings applies, and has one of these values.
    conditions: Vec<(String, Vec<Value>)>,
}

pub(super) struct Space(Vec<Setting>);

fn choices(values: &[Value]) -> Result<Domain, String> {
    if !(1..=MAX_CHOICES).contains(&values.len()) {
        return Err(format!("has {} choices; give from 1 to {MAX_CHOICES}", values.len()));
    }
    let mut values = values.to_vec();
    if !values.iter().all(Value::is_number) {
        return Ok(Domain::Unordered(values));
    }
    values.sort_by(|a, b| a.as_f64().unwrap_or_default().total_cmp(&b.as_f64().unwrap_or_default()));
    Ok(Domain::Ordered(values))
}

fn domain(fields: &Map<String, Value>) -> Result<Domain, String> {
    if let Some(odd) = fields.keys().find(|key| !KEYS.contains(&key.as_str())) {
        return Err(format!("has `{odd}`{}; use {}", did_you_mean(odd, KEYS), KEYS.join(", ")));
    }
    let (low, high, log) = match ["choices", "low", "high", "log"].map(|key| fields.get(key)) {
        [Some(Value::Array(values)), None, None, None] => return choices(values),
        [None, Some(low), Some(high), log @ (None | Some(Value::Bool(_)))] => {
            (low, high, log == Some(&Value::Bool(true)))
        }
        _ => return Err("needs `low` and `high`, with an optional log = true, or else a list of `choices`".into()),
    };
    let integer = low.is_i64() && high.is_i64();
    match low.as_f64().zip(high.as_f64()).filter(|(low, high)| low < high && (high - low).is_finite()) {
        Some((low, _)) if log && low <= 0.0 => Err(format!("starts at {low}; a log scale needs a range above zero")),
        Some((low, high)) => Ok(Domain::Range { low, high, log, integer }),
        None => Err(format!("runs from {low} to {high}; give two numbers, the lower first")),
    }
}

impl Space {
    /// The error comes with the name of the setting that is at fault.
    pub fn read(given: &Map<String, Value>) -> Result<Self, (&str, String)> {
        if !(1..=MAX_SETTINGS).contains(&given.len()) {
            return Err(("", format!("the space has {} settings; give from 1 to {MAX_SETTINGS}", given.len())));
        }
        let mut space = Self(Vec::new());
        for (name, value) in given {
            let setting = space
                .setting(name, value)
                .map_err(|problem| (name.as_str(), format!("in the space, `{name}` {problem}")))?;
            space.0.push(setting);
        }
        Ok(space)
    }

    fn setting(&self, name: &str, given: &Value) -> Result<Setting, String> {
        if BUILT_IN.contains(&name) || name.is_empty() || name.contains(['{', '}', '=', '\0']) {
            return Err("cannot be a setting's name; choose another".into());
        }
        let domain = match given {
            Value::Array(values) => choices(values)?,
            Value::Object(fields) => domain(fields)?,
            fixed => choices(std::slice::from_ref(fixed))?,
        };
        let default = match (given.get("default"), &domain) {
            (Some(default), _) if domain.nearest(default) != *default => {
                return Err(format!("has the default {default}, which it does not include"));
            }
            (Some(default), _) => default.clone(),
            (None, Domain::Unordered(values)) => values[0].clone(),
            (None, _) => domain.value(0.5),
        };
        let when = given
            .get("when")
            .map(|when| when.as_object().ok_or("has a `when` that is no table; write when = { optimizer = \"adam\" }"))
            .transpose()?;
        let conditions = when
            .into_iter()
            .flatten()
            .map(|(parent, wanted)| self.condition(parent, wanted))
            .collect::<Result<_, _>>()?;
        Ok(Setting { dimension: Dimension { name: name.into(), domain }, default, conditions })
    }

    fn condition(&self, parent: &str, wanted: &Value) -> Result<(String, Vec<Value>), String> {
        let domain =
            self.0.iter().find(|setting| setting.dimension.name == parent).map(|setting| &setting.dimension.domain);
        let Some(Domain::Ordered(choices) | Domain::Unordered(choices)) = domain else {
            return Err(format!("depends on `{parent}`, which must be a list of choices above it"));
        };
        let wanted = wanted.as_array().filter(|_| !choices.contains(wanted)).cloned().unwrap_or(vec![wanted.clone()]);
        match wanted.iter().find(|value| !choices.contains(value)) {
            Some(odd) => Err(format!("applies when `{parent}` is {odd}, which is none of its choices")),
            None => Ok((parent.into(), wanted)),
        }
    }

    pub fn family(&self) -> Family {
        let can_vary = |dimension: &Dimension| match &dimension.domain {
            Domain::Ordered(values) | Domain::Unordered(values) => values.len() > 1,
            _ => true,
        };
        Family { dimensions: self.0.iter().map(|setting| setting.dimension.clone()).filter(can_vary).collect() }
    }

    /// `values` with every other setting at its default.
    pub fn point(&self, values: &Map<String, Value>) -> Point {
        let value = |Setting { dimension, default, .. }: &Setting| {
            (dimension.name.clone(), values.get(&dimension.name).unwrap_or(default).clone())
        };
        Point { family: 0, values: self.0.iter().map(value).collect() }
    }

    /// The point's settings that apply.
    pub fn applying(&self, point: &Point) -> Map<String, Value> {
        let mut values = Map::new();
        for Setting { dimension, conditions, .. } in &self.0 {
            if conditions.iter().all(|(parent, wanted)| values.get(parent).is_some_and(|value| wanted.contains(value)))
            {
                values.insert(dimension.name.clone(), point.values[&dimension.name].clone());
            }
        }
        values
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(text: &str) -> Result<Space, String> {
        Space::read(&toml::from_str(text).unwrap()).map_err(|(_, problem)| problem)
    }

    #[test]
    fn a_setting_applies_only_while_its_whole_chain_of_conditions_does() {
        let space = read(
            "kind = ['adam', 'sgd']\n\
             fancy = {choices = [true, false], when = {kind = 'sgd'}}\n\
             rate = {low = 1e-4, high = 1.0, log = true, when = {fancy = true}}\n\
             n = {low = 1, high = 3}",
        )
        .unwrap();
        let applying = |given: Value| Value::from(space.applying(&space.point(given.as_object().unwrap())));
        assert_eq!(applying(json!({})), json!({"kind": "adam", "n": 2}));
        assert_eq!(applying(json!({"kind": "sgd"})), json!({"kind": "sgd", "fancy": true, "rate": 0.01, "n": 2}));
    }

    #[test]
    fn mistakes_are_named() {
        let cases = [
            ("a = {low = 0.0, high = 1.0, log = true}", "above zero"),
            ("a = {low = 2, high = 1}", "the lower first"),
            ("a = {low = 1, hihg = 2}", "did you mean `high`"),
            ("a = {low = 1, high = 2, default = 3}", "does not include"),
            ("a = {choices = [1], when = {b = 1}}\nb = [1]", "above it"),
            ("b = [1]\na = {choices = [1], when = {b = [1, 2]}}", "is 2, which is none"),
            ("seed = [1]", "cannot be a setting's name"),
            ("", "0 settings"),
        ];
        for (text, words) in cases {
            assert!(read(text).err().unwrap().contains(words), "{text}");
        }
    }
}
