//! A task's variations, and the levels that they are cut into for a curriculum to choose among.

use rand::{RngExt, SeedableRng};
use rlsmith_base::config::Entry;
use rlsmith_base::text::{plain, score};
use rlsmith_base::{Error, Role, mix, weighted_index};
use rlsmith_nn::Rng;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub(crate) const MAX_VARIATIONS: usize = 64;
/// Of one variation.
const MAX_LEVELS: usize = 16;
/// A range is cut into this many parts, or fewer if there would be too many levels.
const PARTS: usize = 3;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Values {
    Choices(Vec<Value>),
    Range { low: f64, high: f64, integer: bool },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Parameter {
    pub name: String,
    /// Whether it goes to the constructor, not to `reset`.
    pub is_argument: bool,
    pub values: Values,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Variation {
    pub name: String,
    pub parameters: Vec<Parameter>,
    pub target: bool,
    pub held_out: bool,
    /// The language model that proposed it. It is then only ever trained on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub written_by: Option<String>,
}

/// One choice, or one part of the range, of each of a variation's parameters.
#[derive(Clone, Debug)]
pub(crate) struct Level {
    pub name: String,
    pub variation: String,
    /// Each variation gets an equal share, which its levels divide.
    pub share: f64,
    parameters: Vec<Parameter>,
}

impl Values {
    fn read(entry: Entry) -> Result<Self, Error> {
        let has = |key| entry.entries().is_ok_and(|entries| entries.iter().any(|inner| inner.key == key));
        if has("choices") {
            let [Some(choices)] = entry.fields(["choices"])? else { return Err(entry.mistake("give the choices")) };
            let choices = choices.items()?.iter().map(Entry::json).collect::<Result<Vec<_>, _>>()?;
            return if choices.is_empty() {
                Err(entry.mistake("there are no choices; give at least one"))
            } else {
                Ok(Self::Choices(choices))
            };
        } else if !has("low") && !has("high") {
            return Ok(Self::Choices(vec![entry.json()?]));
        }
        let [low, high] =
            entry.fields(["low", "high"])?.map(|end| end.and_then(|end| end.json().ok()).unwrap_or_default());
        let integer = low.is_i64() && high.is_i64();
        match low.as_f64().zip(high.as_f64()).filter(|(low, high)| low < high && high - low < 1e15) {
            Some((low, high)) => Ok(Self::Range { low, high, integer }),
            None => Err(entry.mistake("a range needs two numbers, `low` below `high`")),
        }
    }

    fn parts(&self, most: usize) -> Vec<Self> {
        match *self {
            Self::Choices(ref choices) => choices.iter().map(|choice| Self::Choices(vec![choice.clone()])).collect(),
            Self::Range { low, high, integer } => {
                let span = high - low + f64::from(integer);
                let step = f64::from(integer);
                let count = if integer { most.min(span as usize) } else { most };
                let edge = |part: usize| {
                    let offset = span * part as f64 / count as f64;
                    low + if integer { offset.floor() } else { offset }
                };
                (0..count).map(|part| Self::Range { low: edge(part), high: edge(part + 1) - step, integer }).collect()
            }
        }
    }

    fn at(&self, share: f64) -> Value {
        match *self {
            Self::Choices(ref choices) => choices.first().cloned().unwrap_or_default(),
            Self::Range { low, high, integer: true } => {
                ((low + share * (high - low + 1.0)).floor().min(high) as i64).into()
            }
            Self::Range { low, high, .. } => (low + share * (high - low)).into(),
        }
    }

    fn label(&self) -> String {
        match *self {
            Self::Range { low, high, integer: true } if low < high => format!("{low} to {high}"),
            Self::Range { low, high, integer: false } => format!("{} to {}", score(low), score(high)),
            _ => plain(&self.at(0.0)).chars().take(40).collect(),
        }
    }
}

impl Variation {
    pub(crate) fn read_all(list: Entry) -> Result<Vec<Self>, Error> {
        let items = list
            .items()
            .map_err(|_| list.key_mistake("start each variation with [[variation]], in double brackets"))?;
        let mut variations: Vec<Self> = Vec::new();
        for item in items {
            let variation = Self::read(item, variations.len())?;
            if variations.iter().any(|earlier| earlier.name == variation.name) {
                return Err(item.mistake(format!("two variations are named `{}`; rename one", variation.name)));
            } else if variation.level_count(1) > MAX_LEVELS {
                return Err(
                    item.mistake(format!("its choices make over {MAX_LEVELS} combinations; use fewer, or a range"))
                );
            } else if variations.len() == MAX_VARIATIONS {
                return Err(item.mistake(format!("there are over {MAX_VARIATIONS} variations; join some with a range")));
            }
            variations.push(variation);
        }
        if !variations.is_empty() && variations.iter().all(|variation| variation.held_out) {
            Err(list.key_mistake("every variation is held out; leave one to train on"))
        } else if !variations.is_empty() && played_in(&variations, Role::Validation).is_empty() {
            Err(list.key_mistake("what a model wrote is only trained on; add a variation of your own to validate on"))
        } else {
            Ok(variations)
        }
    }

    fn read(table: Entry, index: usize) -> Result<Self, Error> {
        let [name, args, options, target, held_out, written_by] =
            table.fields(["name", "args", "options", "target", "held_out", "written_by"])?;
        let mut parameters = Vec::new();
        for (table, is_argument) in [(args, true), (options, false)] {
            for entry in table.map(|table| table.entries()).transpose()?.unwrap_or_default() {
                parameters.push(Parameter { name: entry.key.into(), is_argument, values: Values::read(entry)? });
            }
        }
        let flag = |entry: Option<Entry>| entry.map_or(Ok(false), |entry| entry.flag());
        let name = name.map(|name| name.text()).transpose()?.map_or(format!("variation {}", index + 1), str::to_owned);
        let (target, held_out) = (flag(target)?, flag(held_out)?);
        if let Some(mark) = written_by.filter(|_| target || held_out) {
            return Err(mark.key_mistake("what a model wrote is only trained on; leave out `target` and `held_out`"));
        }
        let written_by = written_by.map(|model| model.text()).transpose()?.map(str::to_owned);
        Ok(Self { name, parameters, target, held_out, written_by })
    }

    fn level_count(&self, parts: usize) -> usize {
        self.parameters.iter().fold(1, |count, parameter| count.saturating_mul(parameter.values.parts(parts).len()))
    }

    fn levels(&self) -> Vec<Level> {
        let parts = (1..=PARTS).rev().find(|&parts| self.level_count(parts) <= MAX_LEVELS).unwrap_or(1);
        let mut levels =
            vec![Level { name: self.name.clone(), variation: self.name.clone(), share: 1.0, parameters: vec![] }];
        for parameter in &self.parameters {
            let own = parameter.values.parts(parts);
            let size = |values: &Values| {
                if let Values::Range { low, high, integer: true } = values { high - low + 1.0 } else { 1.0 }
            };
            let whole: f64 = own.iter().map(size).sum();
            let narrowed = |level: &Level, values: &Values| Level {
                name: if own.len() > 1 {
                    format!("{}, {} {}", level.name, parameter.name, values.label())
                } else {
                    level.name.clone()
                },
                variation: level.variation.clone(),
                share: level.share * size(values) / whole,
                parameters: [&level.parameters[..], &[Parameter { values: values.clone(), ..parameter.clone() }]]
                    .concat(),
            };
            levels = levels
                .iter()
                .flat_map(|level| own.iter().map(|values| narrowed(level, values)))
                .take(MAX_LEVELS)
                .collect();
        }
        levels
    }
}

/// Training has all that are not held out. Validation has those of them that are targets, and the test the held-out
/// ones, each falling back on the one before. Among the held-out ones too, targets come first. Only training has those
/// that a model wrote.
pub(crate) fn played_in(variations: &[Variation], role: Role) -> Vec<&Variation> {
    let is_held_out = role == Role::Test && variations.iter().any(|variation| variation.held_out);
    let is_open = move |variation: &&Variation| role == Role::Training || variation.written_by.is_none();
    let own = || variations.iter().filter(move |variation| variation.held_out == is_held_out).filter(is_open);
    let only_targets = role != Role::Training && own().any(|variation| variation.target);
    own().filter(|variation| variation.target || !only_targets).collect()
}

pub(crate) fn levels(variations: &[Variation], role: Role) -> Vec<Level> {
    played_in(variations, role).into_iter().flat_map(Variation::levels).collect()
}

impl Level {
    /// Consecutive seeds spread evenly over the levels, by the golden ratio.
    pub fn for_seed(levels: &[Self], seed: u64) -> usize {
        let place = seed.wrapping_mul(0x9e37_79b9_7f4a_7c15) as f64 / 2f64.powi(64);
        weighted_index(levels.iter().map(|level| level.share), place)
    }

    /// Arguments and options. An argument takes the middle of its part, so that instances can be used again.
    pub fn draw(&self, seed: u64) -> [Map<String, Value>; 2] {
        let rng = &mut Rng::seed_from_u64(mix(seed, 2));
        let mut drawn = [Map::new(), Map::new()];
        for Parameter { name, is_argument, values } in &self.parameters {
            drawn[usize::from(!is_argument)]
                .insert(name.clone(), values.at(if *is_argument { 0.5 } else { rng.random() }));
        }
        drawn
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn variation(name: &str, target: bool, held_out: bool) -> Variation {
        Variation { name: name.into(), parameters: vec![], target, held_out, written_by: None }
    }

    #[test]
    fn held_out_variations_are_kept_for_the_test_and_targets_are_what_is_scored() {
        let all = [
            variation("a", false, false),
            variation("b", true, false),
            variation("c", false, true),
            variation("d", true, true),
        ];
        let played = |count: usize| {
            [Role::Training, Role::Validation, Role::Test]
                .map(|role| played_in(&all[..count], role).iter().map(|own| own.name.as_str()).collect::<String>())
        };
        assert_eq!([1, 2, 3, 4].map(played), [["a", "a", "a"], ["ab", "b", "b"], ["ab", "b", "c"], ["ab", "b", "d"]]);
    }

    #[test]
    fn episodes_cover_each_variation_and_each_value_of_a_range_evenly() {
        let values = Values::Range { low: 1.0, high: 4.0, integer: true };
        let ranged = Variation {
            parameters: vec![Parameter { name: "n".into(), is_argument: false, values }],
            ..variation("b", false, false)
        };
        let levels = levels(&[variation("a", false, false), ranged], Role::Test);
        assert_eq!(
            levels.iter().map(|level| &level.name).collect::<Vec<_>>(),
            ["a", "b, n 1", "b, n 2", "b, n 3 to 4"]
        );
        let drawn: Vec<String> = (0..8000)
            .map(|seed| Value::from(levels[Level::for_seed(&levels, seed)].draw(seed)[1].clone()).to_string())
            .collect();
        let counts = ["{}", r#"{"n":1}"#, r#"{"n":2}"#, r#"{"n":3}"#, r#"{"n":4}"#]
            .map(|own| drawn.iter().filter(|each| *each == own).count());
        assert!(
            counts.iter().zip([4000, 1000, 1000, 1000, 1000]).all(|(count, even)| count.abs_diff(even) < 60),
            "{counts:?}"
        );
    }
}
