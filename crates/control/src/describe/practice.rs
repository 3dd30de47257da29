//! What a curriculum practised when.

use rlsmith_base::Role;
use rlsmith_engine::report::{chart, line};
use serde_json::{Value, json};

use crate::detail::StoredRun;
use crate::task::Task;

/// With more levels than this, those of one variation are drawn together.
const MOST_BANDS: usize = 10;

/// The share of the leader's training episodes that each variation got.
pub(super) fn bands(run: &StoredRun, task: &Task) -> Value {
    let Some(trial) = run.leader() else { return json!({}) };
    let levels = task.levels(Role::Training);
    let mut groups: Vec<(&str, Vec<usize>)> = Vec::new();
    for (index, level) in levels.iter().enumerate() {
        let name = if levels.len() <= MOST_BANDS { &level.name } else { &level.variation };
        match groups.last_mut().filter(|group| group.0 == name) {
            Some(group) => group.1.push(index),
            None => groups.push((name, vec![index])),
        }
    }
    let mut bands = Vec::new();
    for (name, own_levels) in groups {
        let mut points = Vec::new();
        for point in &trial.curve {
            if point.practice.len() == levels.len() && point.practice.iter().any(|&count| count > 0) {
                let episodes = own_levels.iter().map(|&level| f64::from(point.practice[level])).sum();
                points.push(((trial.inherited_steps + point.train_steps) as f64, episodes));
            }
        }
        let mut band = line(name, points.into_iter());
        band["mode"] = json!("lines");
        band["stackgroup"] = json!("all");
        band["groupnorm"] = json!("percent");
        bands.push(band);
    }
    chart(bands, "Training steps", "Episodes (%)")
}
