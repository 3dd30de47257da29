//! What observations and actions look like.

use serde::{Deserialize, Serialize};

const MAX_VALUES: usize = 250_000;
const MAX_DEPTH: usize = 32;
const MAX_CHOICES: u64 = 100_000;
/// An integer action with more values than this is learned as a number and rounded.
const MAX_INTEGER_CHOICES: f64 = 32.0;

/// A set of observations or actions, as in Gymnasium.
///
/// A member of a space crosses every interface as a flat list of `f64` in the environment's own units: arrays in
/// row-major order, and the parts of a tuple or dictionary one after another.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Space {
    /// An array of numbers. `dtype` is a NumPy name such as `float32` or `int64`.
    #[non_exhaustive]
    Box {
        shape: Vec<usize>,
        #[serde(with = "bounds::low")]
        low: Vec<f64>,
        #[serde(with = "bounds::high")]
        high: Vec<f64>,
        dtype: String,
    },
    /// One of the `n` integers from `start`.
    #[non_exhaustive]
    Discrete { n: u64, start: i64, dtype: String },
    /// An array whose entry `i` is one of the `counts[i]` integers from `starts[i]`.
    #[non_exhaustive]
    MultiDiscrete { shape: Vec<usize>, counts: Vec<u64>, starts: Vec<i64>, dtype: String },
    /// An array of zeros and ones.
    #[non_exhaustive]
    MultiBinary { shape: Vec<usize> },
    #[non_exhaustive]
    Tuple { items: Vec<Space> },
    #[non_exhaustive]
    Dict { entries: Vec<(Key, Space)> },
    /// A list of up to `capacity` items. Each place in it is a flag, 1 if it holds an item, and then the item's numbers.
    /// If `indexed`, the action is the place of an item.
    #[non_exhaustive]
    Sequence { item: Box<Space>, capacity: usize, stacked: bool, indexed: bool },
    /// A space with no fixed list of numbers, such as text. It takes no room in the flat list.
    #[non_exhaustive]
    Unsupported { name: String },
}

/// The key of an entry in a dictionary space.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
#[non_exhaustive]
pub enum Key {
    Text(String),
    Integer(i64),
}

/// One number in the flat list.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Slot {
    Number { low: f64, high: f64, integer: bool },
    Choice { start: i64, count: u64 },
    Flag,
}

impl Slot {
    /// The start and count of its values, if as an action it is a choice among them.
    pub fn as_action_choice(self) -> Option<(i64, u64)> {
        match self {
            Self::Number { low, high, integer: true } if high - low < MAX_INTEGER_CHOICES => {
                Some((low as i64, (high - low) as u64 + 1))
            }
            Self::Number { .. } => None,
            Self::Choice { start, count } => Some((start, count)),
            Self::Flag => Some((0, 2)),
        }
    }

    pub fn contains(self, value: f64) -> bool {
        match self {
            Self::Number { low, high, .. } => {
                // Bounds and values are often rounded to f32 in different ways.
                let rounding = 4.0 * f64::from(f32::EPSILON) * value.abs();
                (low - rounding..=high + rounding).contains(&value)
            }
            Self::Choice { start, count } => (0.0..count as f64).contains(&(value - start as f64)),
            Self::Flag => value == 0.0 || value == 1.0,
        }
    }
}

impl Space {
    /// A vector of real numbers between bounds, which may be infinite.
    pub fn continuous(low: &[f64], high: &[f64]) -> Self {
        Self::Box { shape: vec![low.len()], low: low.to_vec(), high: high.to_vec(), dtype: "float64".into() }
    }

    /// One of the integers from 0 to `n - 1`.
    pub fn discrete(n: u64) -> Self {
        Self::Discrete { n, start: 0, dtype: "int64".into() }
    }

    /// For each of these starts and counts, one of the integers from that start.
    #[doc(hidden)]
    pub fn choices(ranges: &[(i64, u64)]) -> Self {
        let dtype = "int64".into();
        if let [(start, n)] = *ranges {
            return Self::Discrete { n, start, dtype };
        }
        let (starts, counts) = ranges.iter().copied().unzip();
        Self::MultiDiscrete { shape: vec![ranges.len()], counts, starts, dtype }
    }

    /// Several spaces side by side, such as a gear and a throttle.
    pub fn tuple(items: impl IntoIterator<Item = Space>) -> Self {
        Self::Tuple { items: items.into_iter().collect() }
    }

    /// The length of a member's flat list.
    pub fn flat_len(&self) -> usize {
        match self {
            Self::Box { low, .. } => low.len(),
            Self::Discrete { .. } => 1,
            Self::MultiDiscrete { counts, .. } => counts.len(),
            Self::MultiBinary { shape } => size(shape),
            Self::Tuple { items } => items.iter().map(Self::flat_len).fold(0, usize::saturating_add),
            Self::Dict { entries } => entries.iter().map(|(_, item)| item.flat_len()).fold(0, usize::saturating_add),
            Self::Sequence { item, capacity, .. } => item.flat_len().saturating_add(1).saturating_mul(*capacity),
            Self::Unsupported { .. } => 0,
        }
    }

    pub(crate) fn float32(low: &[f32], high: &[f32]) -> Self {
        let widen = |values: &[f32]| values.iter().map(|&value| value.into()).collect();
        Self::Box { shape: vec![low.len()], low: widen(low), high: widen(high), dtype: "float32".into() }
    }

    /// Every space that is not a tuple or dictionary, with its path below `root`, in flat order.
    #[doc(hidden)]
    pub fn leaves(&self, root: &str) -> Vec<(String, &Space)> {
        match self {
            Self::Tuple { items } => {
                items.iter().enumerate().flat_map(|(index, item)| item.leaves(&format!("{root}[{index}]"))).collect()
            }
            Self::Dict { entries } => {
                entries.iter().flat_map(|(key, item)| item.leaves(&format!("{root}[{key}]"))).collect()
            }
            leaf => vec![(root.to_owned(), leaf)],
        }
    }

    #[doc(hidden)]
    pub fn slots(&self) -> Vec<Slot> {
        let mut slots = Vec::with_capacity(self.flat_len());
        for (_, leaf) in self.leaves("") {
            match leaf {
                Self::Box { low, high, dtype, .. } => {
                    let integer = !dtype.starts_with("float");
                    slots.extend(low.iter().zip(high).map(|(&low, &high)| Slot::Number { low, high, integer }));
                }
                &Self::Discrete { n, start, .. } => slots.push(Slot::Choice { start, count: n }),
                Self::MultiDiscrete { counts, starts, .. } => {
                    slots.extend(counts.iter().zip(starts).map(|(&count, &start)| Slot::Choice { start, count }));
                }
                Self::MultiBinary { shape } => slots.extend(std::iter::repeat_n(Slot::Flag, size(shape))),
                Self::Sequence { item, capacity, .. } => {
                    slots.extend([vec![Slot::Flag], item.slots()].concat().repeat(*capacity));
                }
                _ => {}
            }
        }
        slots
    }

    /// The name of entry `index` of the flat list, such as `observation["joints"][2]`.
    #[doc(hidden)]
    pub fn slot_name(&self, root: &str, mut index: usize) -> String {
        for (path, leaf) in self.leaves(root) {
            match leaf.flat_len() {
                1 if index == 0 => return path,
                len if index < len => return format!("{path}[{index}]"),
                len => index -= len,
            }
        }
        root.to_owned()
    }

    /// Refuses a space that is inconsistent or past the limits. `root` is "observation" or "action".
    #[doc(hidden)]
    pub fn validate(&self, root: &str) -> Result<(), String> {
        if self.depth() > MAX_DEPTH {
            return Err(format!("the {root} space is nested more than {MAX_DEPTH} deep; flatten it"));
        }
        let len = self.flat_len();
        if len > MAX_VALUES {
            return Err(format!("the {root} space holds {len} numbers and the limit is {MAX_VALUES}; give fewer"));
        }
        for (path, leaf) in self.leaves(root) {
            let sound = match leaf {
                Self::Box { shape, low, high, .. } => {
                    let ordered =
                        |(low, high): (&f64, &f64)| low <= high && *low < f64::INFINITY && *high > f64::NEG_INFINITY;
                    size(shape) == low.len() && low.len() == high.len() && low.iter().zip(high).all(ordered)
                }
                Self::Discrete { n, .. } => *n > 0,
                Self::MultiDiscrete { shape, counts, starts, .. } => {
                    size(shape) == counts.len() && counts.len() == starts.len() && !counts.contains(&0)
                }
                Self::Unsupported { name } if root == "action" || len == 0 => return Err(unsupported(&path, name)),
                Self::Sequence { .. } if root == "action" => return Err(unsupported(&path, "Sequence")),
                Self::Sequence { item, capacity, .. } => {
                    item.validate(&format!("{path} item")).map(|()| *capacity > 0)?
                }
                _ => true,
            };
            if !sound {
                return Err(format!(
                    "the space of {path} is empty or its bounds do not match; give each value low <= high"
                ));
            }
        }
        if len == 0 {
            return Err(format!("the {root} space holds no numbers; give it at least one"));
        }
        if root == "action" && self.choice_counts().into_iter().fold(0, u64::saturating_add) > MAX_CHOICES {
            return Err(format!("the action space has over {MAX_CHOICES} choices; split it into a MultiDiscrete"));
        }
        Ok(())
    }

    /// How many values each discrete part of an action has. A mask has one entry for each, in this order.
    #[doc(hidden)]
    pub fn choice_counts(&self) -> Vec<u64> {
        self.slots().into_iter().filter_map(Slot::as_action_choice).map(|(_, count)| count).collect()
    }

    fn depth(&self) -> usize {
        match self {
            Self::Tuple { items } => 1 + items.iter().map(Self::depth).max().unwrap_or(0),
            Self::Dict { entries } => 1 + entries.iter().map(|(_, item)| item.depth()).max().unwrap_or(0),
            Self::Sequence { item, .. } => 1 + item.depth(),
            _ => 0,
        }
    }
}

fn unsupported(path: &str, name: &str) -> String {
    format!(
        "{path} is a {name} space, which rlsmith cannot learn with; use Box, Discrete, MultiDiscrete or MultiBinary, \
         alone or within Dict and Tuple{}",
        if name == "Text" {
            ". A language model can play a game of texts: name it as `env` beside `model` in a task file"
        } else {
            ""
        }
    )
}

fn size(shape: &[usize]) -> usize {
    shape.iter().fold(1, |size, &side| size.saturating_mul(side))
}

impl std::fmt::Display for Key {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Text(text) => write!(f, "{text:?}"),
            Self::Integer(integer) => write!(f, "{integer}"),
        }
    }
}

impl std::fmt::Display for Space {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Box { shape, low, high, dtype } => {
                let low = low.iter().copied().fold(f64::INFINITY, f64::min) as f32;
                let high = high.iter().copied().fold(f64::NEG_INFINITY, f64::max) as f32;
                write!(f, "Box({low:?}, {high:?}, {shape:?}, {dtype})")
            }
            Self::Discrete { n, start: 0, .. } => write!(f, "Discrete({n})"),
            Self::Discrete { n, start, .. } => write!(f, "Discrete({n}, start={start})"),
            Self::MultiDiscrete { counts, .. } if counts.len() <= 12 => write!(f, "MultiDiscrete({counts:?})"),
            Self::MultiDiscrete { shape, .. } => write!(f, "MultiDiscrete(shape {shape:?})"),
            Self::MultiBinary { shape } => write!(f, "MultiBinary({shape:?})"),
            Self::Tuple { items } => {
                write!(f, "Tuple({})", items.iter().map(Self::to_string).collect::<Vec<_>>().join(", "))
            }
            Self::Dict { entries } => {
                let entries: Vec<_> = entries.iter().map(|(key, item)| format!("{key}: {item}")).collect();
                write!(f, "Dict({})", entries.join(", "))
            }
            Self::Sequence { item, capacity, .. } => write!(f, "Sequence({item}, up to {capacity})"),
            Self::Unsupported { name } => write!(f, "{name}"),
        }
    }
}

/// JSON has no infinity, so a missing bound is stored as `null`.
mod bounds {
    macro_rules! side {
        ($name:ident, $missing:expr) => {
            pub mod $name {
                use serde::{Deserialize, Deserializer, Serializer};

                pub fn serialize<S: Serializer>(bounds: &[f64], serializer: S) -> Result<S::Ok, S::Error> {
                    serializer.collect_seq(bounds.iter().map(|bound| bound.is_finite().then_some(bound)))
                }

                pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<f64>, D::Error> {
                    let bounds = Vec::<Option<f64>>::deserialize(deserializer)?;
                    Ok(bounds.into_iter().map(|bound| bound.unwrap_or($missing)).collect())
                }
            }
        };
    }
    side!(low, f64::NEG_INFINITY);
    side!(high, f64::INFINITY);
}

#[cfg(test)]
mod tests {
    use super::*;

    fn nested() -> Space {
        let joints = Space::continuous(&[f64::NEG_INFINITY, 0.0], &[1.0, f64::INFINITY]);
        let text = Space::Unsupported { name: "Text".into() };
        let arm = Space::tuple([Space::discrete(3), joints]);
        Space::Dict { entries: vec![(Key::Text("mission".into()), text), (Key::Integer(7), arm)] }
    }

    #[test]
    fn slots_are_named_by_their_path() {
        let names: Vec<_> = (0..3).map(|index| nested().slot_name("observation", index)).collect();
        assert_eq!(names, ["observation[7][0]", "observation[7][1][0]", "observation[7][1][1]"]);
    }

    #[test]
    fn infinite_bounds_survive_json() {
        assert_eq!(serde_json::from_str::<Space>(&serde_json::to_string(&nested()).unwrap()).unwrap(), nested());
    }

    #[test]
    fn text_may_be_part_of_an_observation_but_not_of_an_action() {
        assert_eq!(nested().validate("observation"), Ok(()));
        assert!(nested().validate("action").unwrap_err().contains("action[\"mission\"] is a Text space"));
    }

    #[test]
    fn spaces_past_the_limits_are_refused() {
        let deep = (0..33).fold(Space::discrete(2), |inner, _| Space::tuple([inner]));
        assert!(deep.validate("observation").unwrap_err().contains("nested"));
        let vast = Space::MultiBinary { shape: vec![usize::MAX, 3] };
        assert!(vast.validate("observation").unwrap_err().contains("limit"));
        assert!(Space::discrete(u64::MAX).validate("action").unwrap_err().contains("choices"));
        assert!(Space::continuous(&[1.0], &[0.0]).validate("action").unwrap_err().contains("low <= high"));
    }
}
