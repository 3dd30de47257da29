//! The directions in the observation along which a policy's action changes most.

use rlsmith_env::Slot;
use rlsmith_policy::internal::Model;
use rlsmith_search::linear::dot;
use rlsmith_search::statistics::deviation;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// In deviations of each number.
const NUDGE: f64 = 0.05;
const MOST_PASSES: usize = 50_000;
const MOST_OBSERVATIONS: usize = 500;
const MOST_DIRECTIONS: usize = 3;
const MOST_WEIGHTS: usize = 6;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Direction {
    /// Its share of the action's squared change over all directions.
    pub share: f64,
    /// Its largest entries, in deviations of each number.
    pub weights: Map<String, Value>,
}

impl Direction {
    pub fn in_words(&self) -> String {
        let term = |(name, weight): (&String, &Value)| format!("{:+.2} {name}", weight.as_f64().unwrap_or_default());
        format!("{:.0}% along {}", 100.0 * self.share, self.weights.iter().map(term).collect::<Vec<_>>().join(" "))
    }
}

/// The continuous parts of the action, in the learner's units, and then the chance of each choice.
fn response(model: &Model, observation: &[f64]) -> Vec<f64> {
    let (mut memory, mut action) = (model.memory(), vec![0.0; model.actions.decision_len()]);
    let mut workspace = model.workspace(0);
    model.act(observation, &[], false, &mut memory, &mut workspace, &mut action);
    let reals = &model.actions.reals;
    let mut response: Vec<f64> = reals.iter().map(|real| action[real.slot] / real.scale.max(1e-30)).collect();
    for choice in &model.actions.choices {
        let scores = &workspace.outputs[reals.len()..][choice.entries.clone()];
        let top = scores.iter().copied().fold(f32::MIN, f32::max);
        let weights = scores.iter().map(|score| f64::from(score - top).exp());
        let total: f64 = weights.clone().sum();
        response.extend(weights.map(|weight| weight / total));
    }
    response
}

/// The leading eigenvectors of the rows' outer products, each with its share of the trace, by power iteration.
fn principal(mut rows: Vec<Vec<f64>>) -> Vec<(f64, Vec<f64>)> {
    let trace: f64 = rows.iter().map(|row| dot(row, row)).sum();
    let mut found = Vec::new();
    for _ in 0..MOST_DIRECTIONS {
        let Some(mut vector) = rows.iter().max_by(|a, b| dot(a, a).total_cmp(&dot(b, b))).cloned() else { break };
        for _ in 0..100 {
            let mut next = vec![0.0; vector.len()];
            for row in &rows {
                let along = dot(row, &vector);
                next.iter_mut().zip(row).for_each(|(next, entry)| *next += along * entry);
            }
            let largest = next.iter().copied().max_by(|a, b| a.abs().total_cmp(&b.abs())).unwrap_or(1.0);
            let length = dot(&next, &next).sqrt().copysign(largest);
            vector = next.iter().map(|entry| entry / length).collect();
        }
        let mut share = 0.0;
        for row in &mut rows {
            let along = dot(row, &vector);
            share += along * along / trace;
            row.iter_mut().zip(&vector).for_each(|(entry, own)| *entry -= along * own);
        }
        if share.is_nan() || share < 0.02 {
            break;
        }
        found.push((share, vector));
    }
    found
}

/// `names` are those of the observation's numbers, or none.
pub(super) fn directions(model: &Model, observations: &[&Vec<f64>], names: &[String]) -> Vec<Direction> {
    let space = &model.spaces.observation;
    let spread = |(index, slot)| match slot {
        Slot::Number { .. } => deviation(&observations.iter().map(|own| own[index]).collect::<Vec<_>>()),
        _ => 0.0,
    };
    let spreads: Vec<f64> = space.slots().into_iter().enumerate().map(spread).collect();
    let count = (MOST_PASSES / spreads.len()).min(MOST_OBSERVATIONS);
    let mut rows = Vec::new();
    for &observation in observations.iter().step_by(observations.len() / count.max(1) + 1).take(count) {
        let usual = response(model, observation);
        let mut slopes = vec![vec![0.0; spreads.len()]; usual.len()];
        for (index, spread) in spreads.iter().enumerate().filter(|(_, spread)| **spread > 0.0) {
            let mut nudged = observation.clone();
            nudged[index] += NUDGE * spread;
            for ((row, after), before) in slopes.iter_mut().zip(response(model, &nudged)).zip(&usual) {
                row[index] = (after - before) / NUDGE;
            }
        }
        rows.extend(slopes);
    }
    let named = |(share, vector): (f64, Vec<f64>)| {
        let mut entries: Vec<(usize, f64)> = vector.into_iter().enumerate().collect();
        entries.sort_by(|a, b| b.1.abs().total_cmp(&a.1.abs()));
        let name = |index: usize| names.get(index).cloned().unwrap_or_else(|| space.slot_name("observation", index));
        let largest = entries.iter().take(MOST_WEIGHTS).take_while(|entry| entry.1.abs() >= 0.2 * entries[0].1.abs());
        Direction { share, weights: largest.map(|&(index, weight)| (name(index), weight.into())).collect() }
    };
    principal(rows).into_iter().map(named).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn directions_and_their_shares_match_hand_computed_ones() {
        let found = principal(vec![vec![-6.0, -8.0, 0.0], vec![4.0, -3.0, 0.0]]);
        let rounded: Vec<_> =
            found.iter().flat_map(|own| [own.0, own.1[0], own.1[1]]).map(|x| (x * 1e6).round()).collect();
        assert_eq!(rounded, [8e5, 6e5, 8e5, 2e5, 8e5, -6e5]);
        assert!(principal(vec![vec![0.0; 3]]).is_empty());
    }
}
