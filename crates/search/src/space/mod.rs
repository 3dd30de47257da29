//! What can be searched. Samplers work in the unit interval, and a domain maps it to values.

mod conditional;
mod written;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub use self::conditional::ConditionalSpace;
pub use self::written::SettingRules;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Domain {
    Range {
        low: f64,
        high: f64,
        log: bool,
        integer: bool,
    },
    /// Logarithmic in one minus the value, for discounts.
    NearOne {
        low: f64,
        high: f64,
    },
    /// Choices whose neighbours behave alike.
    Ordered(Vec<Value>),
    Unordered(Vec<Value>),
}

/// Three significant digits are finer than any search can resolve, and easy to read and retype.
fn rounded(value: f64) -> f64 {
    format!("{value:.2e}").parse().unwrap_or(value)
}

impl Domain {
    pub fn value(&self, unit: f64) -> Value {
        let between = |low: f64, high: f64| low + unit * (high - low);
        match *self {
            Self::Range { low, high, log, integer } => {
                let margin = if integer { 0.5 } else { 0.0 };
                let from = low - margin;
                let to = high + margin;
                let value = if log { between(from.ln(), to.ln()).exp() } else { between(from, to) };
                if integer {
                    return (value.round().clamp(low, high) as i64).into();
                }
                let is_narrow = high - low < 0.1 * high.abs();
                (if is_narrow { value } else { rounded(value) }).clamp(low, high).into()
            }
            Self::NearOne { low, high } => {
                let gap = rounded(between((1.0 - low).ln(), (1.0 - high).ln()).exp());
                (((1.0 - gap) * 1e10).round() / 1e10).clamp(low, high).into()
            }
            Self::Ordered(ref choices) | Self::Unordered(ref choices) => {
                choices[((unit * choices.len() as f64) as usize).min(choices.len() - 1)].clone()
            }
        }
    }

    /// `value` if the domain holds it, and otherwise the nearest that it does.
    pub fn nearest(&self, value: &Value) -> Value {
        let holds = match self {
            Self::Range { low, high, .. } | Self::NearOne { low, high } => {
                value.as_f64().is_some_and(|value| (low..=high).contains(&&value))
            }
            Self::Ordered(choices) | Self::Unordered(choices) => choices.contains(value),
        };
        if holds { value.clone() } else { self.value(self.unit(value).unwrap_or(0.5)) }
    }

    /// The place of `value`, or of the nearest number in the domain.
    pub fn unit(&self, value: &Value) -> Option<f64> {
        let place = |value: f64, low: f64, high: f64| {
            Some(if low == high { 0.5 } else { ((value - low) / (high - low)).clamp(0.0, 1.0) })
        };
        match *self {
            Self::Range { low, high, log, integer } => {
                let margin = if integer { 0.5 } else { 0.0 };
                let scale = |value: f64| if log { value.ln() } else { value };
                place(scale(value.as_f64()?.clamp(low, high)), scale(low - margin), scale(high + margin))
            }
            Self::NearOne { low, high } => {
                place((1.0 - value.as_f64()?.clamp(low, high)).ln(), (1.0 - low).ln(), (1.0 - high).ln())
            }
            Self::Ordered(ref choices) | Self::Unordered(ref choices) => {
                let distance = |index: usize| Some((index, (choices[index].as_f64()? - value.as_f64()?).abs()));
                let nearest =
                    || (0..choices.len()).filter_map(distance).min_by(|a, b| a.1.total_cmp(&b.1)).map(|found| found.0);
                let index = choices.iter().position(|choice| choice == value).or_else(nearest)?;
                Some((index as f64 + 0.5) / choices.len() as f64)
            }
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Dimension {
    pub name: String,
    pub domain: Domain,
}

/// Dimensions that always occur together, such as one algorithm's settings. Each family is modelled on its own.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Family {
    pub dimensions: Vec<Dimension>,
}

/// A configuration. It may hold values beside those searched; its offspring inherit them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Point {
    pub family: usize,
    pub values: Map<String, Value>,
}

impl PartialEq for Point {
    fn eq(&self, other: &Self) -> bool {
        // Names are nearly always in one order, so most points are told apart without hashing any.
        let differs_in_place = || self.values.iter().zip(&other.values).any(|(a, b)| a.1 != b.1 && a.0 == b.0);
        self.family == other.family && !differs_in_place() && self.values == other.values
    }
}

impl Family {
    /// The point's place in the unit cube. A value that the domain cannot place counts as the middle.
    pub fn units(&self, point: &Point) -> Vec<f64> {
        let unit = |dimension: &Dimension| dimension.domain.unit(point.values.get(&dimension.name)?);
        self.dimensions.iter().map(|dimension| unit(dimension).unwrap_or(0.5)).collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn points_are_equal_whatever_the_order_of_their_names() {
        let point = |values: Value| Point { family: 0, values: values.as_object().unwrap().clone() };
        assert_eq!(point(json!({"a": 1, "b": 2})), point(json!({"b": 2, "a": 1})));
        for other in [json!({"b": 1, "a": 2}), json!({"a": 1, "b": 3}), json!({"a": 1})] {
            assert_ne!(point(json!({"a": 1, "b": 2})), point(other));
        }
    }

    #[test]
    fn domains_map_their_middles_and_ends() {
        let cases = [
            (Domain::Range { low: 1e-4, high: 1e-2, log: true, integer: false }, json!([1e-4, 1e-3, 1e-2])),
            (Domain::Range { low: 1.0, high: 3.0, log: false, integer: true }, json!([1, 2, 3])),
            (Domain::NearOne { low: 0.9, high: 0.999 }, json!([0.9, 0.99, 0.999])),
            (Domain::Ordered(vec![json!([8]), json!([16]), json!([32])]), json!([[8], [16], [32]])),
        ];
        for (domain, expected) in cases {
            assert_eq!(json!([domain.value(0.0), domain.value(0.5), domain.value(1.0)]), expected);
            assert!((domain.unit(&expected[1]).unwrap() - 0.5).abs() < 1e-9);
        }
    }
}
