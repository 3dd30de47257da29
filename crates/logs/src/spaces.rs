//! The spaces that logged values suggest.

use rlsmith_env::{Space, Spaces};
use serde_json::json;

use crate::array::{Array, Raw};

/// Whole numbers that span fewer values than these are taken for choices.
const ACTION_CHOICES: f64 = 32.0;
const OBSERVATION_CHOICES: f64 = 1024.0;

/// The lowest and highest value of a column, and whether all are whole.
fn extent(array: &Array, column: usize) -> (f64, f64, bool) {
    let values = (0..array.rows).map(|row| array.get(row, column)).filter(|value| value.abs() < 1e38);
    values.fold((f64::MAX, f64::MIN, true), |(low, high, whole), value| {
        (low.min(value), high.max(value), whole && value.fract() == 0.0)
    })
}

fn choice((low, high, is_whole): (f64, f64, bool), most: f64) -> Option<(i64, u64)> {
    (is_whole && high - low < most && high.abs() < 1e9).then_some((low as i64, (high - low) as u64 + 1))
}

/// Actions are bounded by the logged ones, so that a policy never asks for more than was ever done.
pub(crate) fn infer(raw: &Raw) -> Result<Spaces, String> {
    let shape = |array: &Array| if array.shape.is_empty() { vec![1] } else { array.shape.clone() };
    let len = raw.observations.width();
    let observation = match choice(extent(&raw.observations, 0), OBSERVATION_CHOICES) {
        Some((start, n)) if len == 1 => json!({"kind": "discrete", "n": n, "start": start, "dtype": "int64"}),
        _ => {
            let unbounded = vec![None::<f64>; len];
            json!({"kind": "box", "shape": shape(&raw.observations), "low": unbounded, "high": unbounded, "dtype": "float64"})
        }
    };
    let extents: Vec<_> = (0..raw.actions.width()).map(|column| extent(&raw.actions, column)).collect();
    let shape = shape(&raw.actions);
    let action =
        match extents.iter().map(|&extent| choice(extent, ACTION_CHOICES)).collect::<Option<Vec<_>>>().as_deref() {
            Some([(start, n)]) => json!({"kind": "discrete", "n": n, "start": start, "dtype": "int64"}),
            Some(choices) => {
                let (starts, counts): (Vec<i64>, Vec<u64>) = choices.iter().copied().unzip();
                json!({"kind": "multi_discrete", "shape": shape, "counts": counts, "starts": starts, "dtype": "int64"})
            }
            None => {
                let (low, high): (Vec<f64>, Vec<f64>) = extents.iter().map(|extent| (extent.0, extent.1)).unzip();
                json!({"kind": "box", "shape": shape, "low": low, "high": high, "dtype": "float32"})
            }
        };
    let space = |json| serde_json::from_value::<Space>(json).map_err(|error| error.to_string());
    Ok(Spaces::new(space(observation)?, space(action)?))
}
