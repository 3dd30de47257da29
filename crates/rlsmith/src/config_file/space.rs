//! `fit --space`: search ranges in place of the declared ones.
//!
//! A setting takes `{low, high}` with an optional `log`, a list of choices, or one value. A table named after an
//! algorithm holds settings for that algorithm alone.

use rlsmith_learn::settings::{Kind, Range, Setting};
use rlsmith_learn::{Algorithm, Config};
use rlsmith_search::Domain;
use serde_json::{Map, Value};

const MAX_CHOICES: usize = 1000;

/// The domains that `space` gives for this algorithm. Every entry is checked, whichever algorithm it is for.
pub(crate) fn domains(space: &Map<String, Value>, algorithm: Algorithm) -> Result<Vec<(&'static str, Domain)>, String> {
    let (mut general, mut own) = (Vec::new(), Vec::new());
    for (key, value) in space {
        if let Ok(owner) = Algorithm::parse(key) {
            for (name, value) in
                value.as_object().ok_or(format!("`{key}` is an algorithm; list its settings below it"))?
            {
                let entry = domain(Setting::find(name)?, owner, value)?;
                own.extend((owner == algorithm).then_some(entry));
            }
            continue;
        }
        // A range that suits only some of the algorithms with this setting is theirs alone.
        let setting = Setting::find(key)?;
        let mut tries = setting.uses.iter().map(|usage| domain(setting, usage.algorithms[0], value));
        if !tries.clone().any(|tried| tried.is_ok()) {
            tries.next().transpose()?;
        }
        general.extend(domain(setting, algorithm, value).ok());
    }
    general.retain(|(name, _)| own.iter().all(|(other, _)| other != name));
    general.append(&mut own);
    Ok(general)
}

fn domain(setting: &'static Setting, algorithm: Algorithm, given: &Value) -> Result<(&'static str, Domain), String> {
    let name = setting.name;
    let checked = |value: &Value| {
        let mut config = Config::new(algorithm);
        config.set(name, value).map(|()| config.values()[name].clone())
    };
    let choices = |values: &[Value]| {
        if !(1..=MAX_CHOICES).contains(&values.len()) {
            return Err(format!("`{name}` has {} choices; give from 1 to {MAX_CHOICES}", values.len()));
        }
        let mut values = values.iter().map(checked).collect::<Result<Vec<_>, _>>()?;
        if !values.iter().all(Value::is_number) {
            return Ok(Domain::Unordered(values));
        }
        values.sort_by(|a, b| a.as_f64().unwrap_or_default().total_cmp(&b.as_f64().unwrap_or_default()));
        Ok(Domain::Ordered(values))
    };
    let domain = match given {
        Value::Array(values) if checked(given).is_err() => choices(values)?,
        Value::Object(fields) => {
            match (fields.get("choices"), fields.get("low"), fields.get("high"), fields.get("log"), fields.len()) {
                (Some(Value::Array(values)), .., 1) => choices(values)?,
                (None, Some(low), Some(high), log @ None, 2)
                | (None, Some(low), Some(high), log @ Some(Value::Bool(_)), 3) => {
                    let ends = checked(low)?.as_f64().zip(checked(high)?.as_f64()).filter(|(low, high)| low <= high);
                    let (low, high) =
                        ends.ok_or(format!("`{name}` runs from {low} to {high}; give two numbers, the lower first"))?;
                    range(setting, algorithm, low, high, log.and_then(Value::as_bool))?
                }
                _ => {
                    return Err(format!(
                        "`{name}` is {given}; write {{low = 1, high = 9}} with an optional log = true, or a list of choices"
                    ));
                }
            }
        }
        one => choices(std::slice::from_ref(one))?,
    };
    Ok((name, domain))
}

/// Unless the user says, a range keeps the scale on which the setting is usually searched.
fn range(setting: &Setting, algorithm: Algorithm, low: f64, high: f64, log: Option<bool>) -> Result<Domain, String> {
    let (kind, usual) =
        setting.use_in(algorithm).map_or((Kind::Flag, Range::Fixed), |usage| (usage.kind, usage.search));
    match (log, usual) {
        (Some(true), _) if low <= 0.0 => {
            Err(format!("`{}` starts at {low}; a log scale needs a range above zero", setting.name))
        }
        (None, Range::NearOne(..)) if high < 1.0 => Ok(Domain::NearOne { low, high }),
        _ => Ok(Domain::Range {
            low,
            high,
            log: log.unwrap_or(low > 0.0 && high >= 10.0 * low),
            integer: matches!(kind, Kind::Integer(..)),
        }),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(text: &str, algorithm: Algorithm) -> Result<Vec<(&'static str, Domain)>, String> {
        domains(&toml::from_str(text).unwrap(), algorithm)
    }

    #[test]
    fn ranges_choices_and_values_go_to_the_right_algorithms() {
        let text = "gamma = {low = 0.5, high = 0.9}\nn_steps = [512, 64]\nnet_arch = [8, 8]\n[dqn]\ngamma = 0.3\nbatch_size = {low = 4, high = 64}";
        let net_arch = ("net_arch", Domain::Unordered(vec![json!([8, 8])]));
        let for_ppo = [
            ("gamma", Domain::NearOne { low: 0.5, high: 0.9 }),
            ("n_steps", Domain::Ordered(vec![json!(64), json!(512)])),
            net_arch.clone(),
        ];
        assert_eq!(read(text, Algorithm::Ppo).unwrap(), for_ppo);
        let batch_size = ("batch_size", Domain::Range { low: 4.0, high: 64.0, log: true, integer: true });
        assert_eq!(
            read(text, Algorithm::Dqn).unwrap(),
            [net_arch, ("gamma", Domain::Ordered(vec![json!(0.3)])), batch_size]
        );
    }

    #[test]
    fn mistakes_are_named() {
        let cases = [
            ("gama = 0.9", "did you mean `gamma`"),
            ("gamma = {low = 0.9, high = 1.5}", "from 0 to 1"),
            ("gamma = {low = 0.9, high = 0.5}", "the lower first"),
            ("gamma = {min = 0.5, max = 0.9}", "write {low"),
            ("gamma = []", "0 choices"),
            ("tau = {low = 0, high = 1, log = true}", "above zero"),
            ("[sac]\nn_epochs = 3", "of ppo, not of sac"),
        ];
        for (text, words) in cases {
            assert!(read(text, Algorithm::Ppo).unwrap_err().contains(words), "{text}");
        }
    }
}
