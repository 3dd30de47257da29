//! A setting's domain as users write it: `{low, high}` with an optional `log`, a list of choices, or one value.

use rlsmith_base::did_you_mean;
use serde_json::{Map, Value};

use super::Domain;

const MAX_CHOICES: usize = 1000;
const KEYS: [&str; 4] = ["low", "high", "log", "choices"];
const FORMS: &str = "write {low = 1, high = 9} with an optional log = true, or a list of choices";

/// What is known of a setting beside what the user wrote.
pub trait SettingRules {
    /// Further keys that its table may have.
    const OTHER_KEYS: &[&str] = &[];

    /// The value in its normal form, or why the setting cannot take it.
    fn check(&self, value: &Value) -> Result<Value, String>;

    /// Whether this list is one value, and not a list of choices.
    fn is_one_value(&self, list: &Value) -> bool;

    /// The domain between two checked values. `None` if they make no range.
    fn range(&self, low: &Value, high: &Value, log: Option<bool>) -> Option<Domain>;
}

impl Domain {
    pub fn read(name: &str, given: &Value, rules: &impl SettingRules) -> Result<Self, String> {
        match given {
            Value::Array(values) if !rules.is_one_value(given) => choices(name, values, rules),
            Value::Object(fields) => table(name, fields, rules),
            one => choices(name, std::slice::from_ref(one), rules),
        }
    }
}

fn choices(name: &str, values: &[Value], rules: &impl SettingRules) -> Result<Domain, String> {
    if !(1..=MAX_CHOICES).contains(&values.len()) {
        return Err(format!("`{name}` has {} choices; give from 1 to {MAX_CHOICES}", values.len()));
    }
    let mut values = values.iter().map(|value| rules.check(value)).collect::<Result<Vec<_>, _>>()?;
    if !values.iter().all(Value::is_number) {
        return Ok(Domain::Unordered(values));
    }
    values.sort_by(|a, b| a.as_f64().unwrap_or_default().total_cmp(&b.as_f64().unwrap_or_default()));
    Ok(Domain::Ordered(values))
}

fn table<R: SettingRules>(name: &str, fields: &Map<String, Value>, rules: &R) -> Result<Domain, String> {
    let known = || KEYS.into_iter().chain(R::OTHER_KEYS.iter().copied());
    if let Some(odd) = fields.keys().find(|key| known().all(|known| known != *key)) {
        return Err(format!("`{name}` has `{odd}`{}; {FORMS}", did_you_mean(odd, known())));
    }
    let (low, high, log) = match KEYS.map(|key| fields.get(key)) {
        [None, None, None, Some(Value::Array(values))] => return choices(name, values, rules),
        [Some(low), Some(high), log @ (None | Some(Value::Bool(_))), None] => (low, high, log),
        _ => return Err(format!("`{name}` is neither a range nor choices; {FORMS}")),
    };
    match rules.range(&rules.check(low)?, &rules.check(high)?, log.and_then(Value::as_bool)) {
        Some(Domain::Range { low, log: true, .. }) if low <= 0.0 => {
            Err(format!("`{name}` starts at {low}; a log scale needs a range above zero"))
        }
        Some(domain) => Ok(domain),
        None => Err(format!("`{name}` runs from {low} to {high}; give two numbers, the lower first")),
    }
}
