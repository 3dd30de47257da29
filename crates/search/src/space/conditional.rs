//! A space of settings that only the user knows, each of which may apply only under a condition.

use serde_json::{Map, Value};

use super::{Dimension, Domain, Family, Point, SettingRules};

const MAX_SETTINGS: usize = 200;

struct Setting {
    dimension: Dimension,
    default: Value,
    /// It applies only while each of these earlier settings applies, and has one of these values.
    conditions: Vec<(String, Vec<Value>)>,
}

pub struct ConditionalSpace(Vec<Setting>);

/// Takes values as they are written. A range of whole numbers stays whole.
struct AsWritten;

impl SettingRules for AsWritten {
    const OTHER_KEYS: &[&str] = &["default", "when"];

    fn check(&self, value: &Value) -> Result<Value, String> {
        Ok(value.clone())
    }

    fn is_one_value(&self, _: &Value) -> bool {
        false
    }

    fn range(&self, low: &Value, high: &Value, log: Option<bool>) -> Option<Domain> {
        let integer = low.is_i64() && high.is_i64();
        let low = low.as_f64()?;
        let high = high.as_f64()?;
        let is_range = low < high && (high - low).is_finite();
        is_range.then_some(Domain::Range { low, high, log: log == Some(true), integer })
    }
}

impl ConditionalSpace {
    /// The error comes with the name of the setting that is at fault.
    pub fn read(given: &Map<String, Value>, is_allowed: impl Fn(&str) -> bool) -> Result<Self, (&str, String)> {
        if !(1..=MAX_SETTINGS).contains(&given.len()) {
            return Err(("", format!("the space has {} settings; give from 1 to {MAX_SETTINGS}", given.len())));
        }
        let mut space = Self(Vec::new());
        for (name, value) in given {
            let refuse = |problem: String| (name.as_str(), format!("in the space, {problem}"));
            if !is_allowed(name) {
                return Err(refuse(format!("`{name}` cannot be a setting's name; choose another")));
            }
            let domain = Domain::read(name, value, &AsWritten).map_err(refuse)?;
            let setting =
                space.setting(name, domain, value).map_err(|problem| refuse(format!("`{name}` {problem}")))?;
            space.0.push(setting);
        }
        Ok(space)
    }

    fn setting(&self, name: &str, domain: Domain, given: &Value) -> Result<Setting, String> {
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

    fn read(text: &str) -> Result<ConditionalSpace, String> {
        ConditionalSpace::read(&toml::from_str(text).unwrap(), |name| name != "seed").map_err(|(_, problem)| problem)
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
