//! The range of a constructor argument, as `--vary` gives it.

use rand::SeedableRng;
use rand::seq::SliceRandom;
use rlsmith_base::config::Entry;
use rlsmith_base::{Error, Role, mix};
use rlsmith_nn::Rng;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub(crate) const MAX_RANGES: usize = 32;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ArgumentRange {
    pub name: String,
    pub low: f64,
    pub high: f64,
    pub integer: bool,
}

impl ArgumentRange {
    pub fn parse(text: &str) -> Result<Self, String> {
        let usage = || {
            format!(
                "`{text}` is not an argument's range; write its name and two numbers, the lower first, as in \
                 mass=0.5:2, or as in links=2:6:int for whole numbers"
            )
        };
        let (name, range) = text.split_once('=').filter(|(name, _)| !name.trim().is_empty()).ok_or_else(usage)?;
        let parts: Vec<&str> = range.split(':').map(str::trim).collect();
        let (low, high, integer) = match parts[..] {
            [low, high] => (low, high, false),
            [low, high, kind] if kind.eq_ignore_ascii_case("int") => (low, high, true),
            _ => return Err(usage()),
        };
        let number = |text: &str| text.parse().ok().filter(|&end: &f64| end.abs() < 1e15);
        let is_sound =
            |&(low, high): &(f64, f64)| low < high && !(integer && (low.fract(), high.fract()) != (0.0, 0.0));
        let (low, high) = number(low).zip(number(high)).filter(is_sound).ok_or_else(usage)?;
        Ok(Self { name: name.trim().into(), low, high, integer })
    }

    /// A task file's `mass = "0.5:2"`, `mass = [0.5, 2]` or `mass = { low = 0.5, high = 2 }`.
    pub(crate) fn read(entry: Entry) -> Result<Self, Error> {
        let range = match entry.json()? {
            Value::String(text) => text,
            Value::Array(ends) => ends.iter().map(rlsmith_base::text::plain).collect::<Vec<_>>().join(":"),
            Value::Object(ends) if ends.len() == 2 => {
                ["low", "high"].map(|end| ends.get(end).unwrap_or_default().to_string()).join(":")
            }
            other => other.to_string(),
        };
        Self::parse(&format!("{}={range}", entry.key)).map_err(|problem| entry.mistake(problem))
    }

    /// `share` runs from 0 to 1.
    pub(crate) fn at(&self, share: f64) -> f64 {
        let value = self.low + share * (self.high - self.low + f64::from(self.integer));
        if self.integer { value.floor() } else { value }.clamp(self.low, self.high)
    }

    /// The arguments at a point of the unit cube.
    pub(crate) fn arguments(ranges: &[Self], point: &[f64]) -> Map<String, Value> {
        let value =
            |range: &Self, share| if range.integer { (range.at(share) as i64).into() } else { range.at(share).into() };
        ranges.iter().zip(point).map(|(range, &share)| (range.name.clone(), value(range, share))).collect()
    }

    /// The arguments that a role's episodes take in turn: a Latin hypercube of a few points, since each needs an
    /// instance of its own. Training's reaches the ends, and no two roles share a value.
    pub(crate) fn samples(ranges: &[Self], role: Role) -> Vec<Map<String, Value>> {
        let count = if role == Role::Test { 32 } else { 16 };
        let share = |place: usize| match role {
            Role::Training => place as f64 / (count - 1) as f64,
            _ => (place as f64 + 0.5) / count as f64,
        };
        let column = |index: usize| {
            let mut shares: Vec<f64> = (0..count).map(share).collect();
            shares.shuffle(&mut Rng::seed_from_u64(mix(role as u64, index as u64)));
            shares
        };
        let columns: Vec<_> = (0..ranges.len()).map(column).collect();
        let sample = |row| Self::arguments(ranges, &columns.iter().map(|column| column[row]).collect::<Vec<_>>());
        (0..if ranges.is_empty() { 0 } else { count }).map(sample).collect()
    }
}

impl std::fmt::Display for ArgumentRange {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "{}={}:{}{}", self.name, self.low, self.high, if self.integer { ":int" } else { "" })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn training_reaches_the_ends_and_the_test_has_values_of_its_own() {
        let ranges = ["mass = 1:2", "links=2:5:INT"].map(|text| ArgumentRange::parse(text).unwrap());
        let values = |role, name: &str| {
            let samples = ArgumentRange::samples(&ranges, role);
            let mut values: Vec<f64> = samples.iter().map(|own| own[name].as_f64().unwrap()).collect();
            values.sort_by(f64::total_cmp);
            values
        };
        let [training, validation, test] =
            [Role::Training, Role::Validation, Role::Test].map(|role| values(role, "mass"));
        assert_eq!((training[0], training[15], test[0]), (1.0, 2.0, 1.0 + 1.0 / 64.0));
        assert!(test.iter().all(|value| !training.contains(value) && !validation.contains(value)));
        assert_eq!(values(Role::Test, "links"), [[2.0; 8], [3.0; 8], [4.0; 8], [5.0; 8]].concat());
        for text in ["mass", "=1:2", "mass=2:1", "mass=1", "mass=1:inf", "mass=0,5:2", "n=0.5:2:int", "m=1:2:3"] {
            assert!(ArgumentRange::parse(text).unwrap_err().contains("as in mass=0.5:2"), "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_range_that_is_read_is_written_as_it_reads(text in "m?=?(-?[0-9e. ]{1,3}:?){1,3}(int)?") {
            if let Ok(range) = ArgumentRange::parse(&text) {
                prop_assert_eq!(ArgumentRange::parse(&range.to_string()), Ok(range));
            }
        }
    }
}
