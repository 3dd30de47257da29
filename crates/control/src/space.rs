//! `fit --space`: search ranges in place of the declared ones.
//!
//! A setting takes `{low, high}` with an optional `log`, a list of choices, or one value. A table named after an
//! algorithm holds settings for that algorithm alone.

use rlsmith_learn::settings::{Kind, Range};
use rlsmith_learn::{Algorithm, Config, uses_of};
use rlsmith_search::{Domain, SettingRules};
use serde_json::{Map, Value};

/// The domains that `space` gives for this algorithm. Every entry is checked, whichever algorithm it is for.
pub(crate) fn domains(space: &Map<String, Value>, algorithm: Algorithm) -> Result<Vec<(&'static str, Domain)>, String> {
    let mut general = Vec::new();
    let mut own = Vec::new();
    for (key, given) in space {
        if let Ok(owner) = Algorithm::parse(key) {
            let settings = given.as_object().ok_or(format!("`{key}` is an algorithm; list its settings below it"))?;
            for (name, given) in settings {
                let entry = domain(uses_of(name)?[0].1.name, owner, given)?;
                if owner == algorithm {
                    own.push(entry);
                }
            }
            continue;
        }
        // A range that suits only some of the algorithms with this setting is theirs alone.
        let uses = uses_of(key)?;
        let (first, setting) = uses[0];
        if uses.iter().all(|&(user, _)| domain(setting.name, user, given).is_err()) {
            domain(setting.name, first, given)?;
        }
        general.extend(domain(setting.name, algorithm, given).ok());
    }
    general.retain(|(name, _)| own.iter().all(|(other, _)| other != name));
    general.append(&mut own);
    Ok(general)
}

fn domain(name: &'static str, algorithm: Algorithm, given: &Value) -> Result<(&'static str, Domain), String> {
    Ok((name, Domain::read(name, given, &Declared { name, algorithm })?))
}

/// A setting as an algorithm declares it.
struct Declared {
    name: &'static str,
    algorithm: Algorithm,
}

impl SettingRules for Declared {
    fn check(&self, value: &Value) -> Result<Value, String> {
        let mut config = Config::new(self.algorithm);
        config.set(self.name, value)?;
        Ok(config.values()[self.name].clone())
    }

    fn is_one_value(&self, list: &Value) -> bool {
        self.check(list).is_ok()
    }

    /// Unless the user says, a range keeps the scale on which the setting is usually searched.
    fn range(&self, low: &Value, high: &Value, log: Option<bool>) -> Option<Domain> {
        let setting = self.algorithm.setting(self.name)?;
        let (low, high) = low.as_f64().zip(high.as_f64()).filter(|(low, high)| low <= high)?;
        if log.is_none() && matches!(setting.search, Range::NearOne(..)) && high < 1.0 {
            return Some(Domain::NearOne { low, high });
        }
        let log = log.unwrap_or(low > 0.0 && high >= 10.0 * low);
        Some(Domain::Range { low, high, log, integer: matches!(setting.kind, Kind::Integer(..)) })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(text: &str, algorithm: &str) -> Result<Vec<(&'static str, Domain)>, String> {
        domains(&toml::from_str(text).unwrap(), Algorithm::parse(algorithm)?)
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
        assert_eq!(read(text, "ppo").unwrap(), for_ppo);
        let batch_size = ("batch_size", Domain::Range { low: 4.0, high: 64.0, log: true, integer: true });
        assert_eq!(read(text, "dqn").unwrap(), [net_arch, ("gamma", Domain::Ordered(vec![json!(0.3)])), batch_size]);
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
            ("[sac]\nn_epochs = 3", "of ppo and pqn, not of sac"),
        ];
        for (text, words) in cases {
            assert!(read(text, "ppo").unwrap_err().contains(words), "{text}");
        }
    }
}
