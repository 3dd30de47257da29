//! The report's section on what the policy did in its test.

use rlsmith_base::text::{counted, percent, score};
use rlsmith_engine::report::{chart, line};
use serde_json::{Value, json};

use crate::behaviour::{Shown, ShownEpisode};
use crate::info::InfoTotal;

const HEIGHT: u32 = 220;

/// Each with its title and the ids of its charts.
fn episodes(shown: &Shown) -> impl Iterator<Item = (&'static str, [&'static str; 3], &ShownEpisode)> {
    let both = [
        ("A typical episode", ["typical-observations", "typical-actions", "typical-rewards"], &shown.typical),
        ("The worst episode", ["worst-observations", "worst-actions", "worst-rewards"], &shown.worst),
    ];
    both.into_iter().filter_map(|(title, ids, episode)| Some((title, ids, episode.as_ref()?)))
}

pub(super) fn context(shown: &Shown) -> Value {
    let row = |own: &InfoTotal| [own.name.clone(), score(own.total), score(own.last), percent(own.share)];
    let described = episodes(shown).map(|(title, charts, episode)| {
        let steps = counted(episode.length as usize, "step");
        let text = format!("It scored {}, and {} after {steps}.", score(episode.score), episode.ending);
        let charts = &charts[usize::from(episode.observations.is_empty())..];
        json!({"title": title, "seed": episode.seed, "text": text, "charts": charts})
    });
    json!({"info": shown.info.iter().map(row).collect::<Vec<_>>(), "episodes": described.collect::<Vec<_>>()})
}

pub(super) fn charts(shown: &Shown) -> Vec<(&'static str, Value)> {
    let histogram =
        |values: Value, label| chart(vec![json!({"type": "histogram", "x": values, "nbinsx": 30})], label, "Episodes");
    let mut charts = vec![
        ("scores", histogram(json!(shown.scores), "Score")),
        ("lengths", histogram(json!(shown.lengths), "Steps")),
    ];
    for (_, ids, episode) in episodes(shown) {
        let kinds =
            [("Observation", &episode.observations), ("Action", &episode.actions), ("Reward", &episode.rewards)];
        for (id, (label, lines)) in ids.into_iter().zip(kinds).filter(|own| !own.1.1.is_empty()) {
            let steps = || episode.steps.iter().map(|&step| step as f64);
            let traces = lines.iter().map(|(name, values)| line(name, steps().zip(values.iter().copied())));
            charts.push((id, chart(traces.collect(), "Step", label)));
        }
    }
    for (_, chart) in &mut charts {
        let lines = chart["traces"].as_array().map_or(0, Vec::len) as u32;
        // The legend takes a row for every two lines.
        chart["layout"]["height"] = json!(HEIGHT + 20 * (lines / 2));
    }
    charts
}
