//! The page's charts, as plotly.js takes them. The script in the page adds their looks.

use rlsmith_base::Role;
use rlsmith_search::Origin;
use rlsmith_search::importance::{FEWEST_TRIALS, importance};
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::stored::{Record, Run};
use super::table::setting_names;

const FINALISTS: usize = 5;
/// With more levels than this, those of one variation are drawn together.
const MOST_BANDS: usize = 10;
/// Beyond this, only a sample of the trials is drawn as points.
const MOST_POINTS: usize = 2000;

#[derive(Serialize)]
pub(super) struct Mattered {
    algorithm: String,
    trials: usize,
    fewest: usize,
    /// The settings that explain anything, with their share, the largest first.
    pub settings: Vec<(String, f64)>,
}

/// Plotly reads tags in its labels.
pub(super) fn label(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

pub(super) fn chart(traces: Vec<Value>, x: &str, y: &str) -> Value {
    json!({"traces": traces, "layout": {"xaxis": {"title": {"text": label(x)}}, "yaxis": {"title": {"text": label(y)}}}})
}

pub(super) fn line(name: &str, points: impl Iterator<Item = (f64, f64)>) -> Value {
    let (x, y): (Vec<f64>, Vec<f64>) = points.unzip();
    json!({"name": label(name), "x": x, "y": y, "mode": "lines+markers", "marker": {"size": 4}})
}

/// Among the leader's algorithm. A repeat would count its settings twice, and an offspring is ahead by inheritance.
pub(super) fn what_mattered(run: &Run) -> Mattered {
    let algorithm = run.leader().map_or("", |trial| &trial.config.algorithm);
    let is_own = |trial: &&Record| {
        trial.config.algorithm == algorithm
            && trial.stint.is_none()
            && trial.score().is_some()
            && !matches!(trial.origin, Origin::Repeat { .. } | Origin::Offspring { .. })
    };
    let trials: Vec<&Record> = run.trials.iter().filter(is_own).collect();
    let names: Vec<&str> =
        setting_names(trials.iter().copied()).into_iter().filter(|name| name.1).map(|name| name.0).collect();
    let column =
        |name: &&str| trials.iter().map(|trial| trial.config.values.get(*name).unwrap_or(&Value::Null)).collect();
    // A pruned trial was behind, whatever its score would have come to.
    let scores: Vec<f64> = trials
        .iter()
        .filter_map(|trial| Some(if trial.is_pruned { f64::MIN } else { run.sign() * trial.score()? }))
        .collect();
    let shares = importance(&names.iter().map(column).collect::<Vec<_>>(), &scores);
    let mut settings: Vec<_> =
        names.into_iter().map(str::to_owned).zip(shares).filter(|entry| entry.1 >= 0.01).collect();
    settings.sort_by(|a, b| b.1.total_cmp(&a.1));
    Mattered { algorithm: algorithm.into(), trials: trials.len(), fewest: FEWEST_TRIALS, settings }
}

/// By the id of the element that each is drawn in. One with nothing to show is left out.
pub(super) fn all(run: &Run, mattered: &Mattered) -> Map<String, Value> {
    let charts = [
        ("progress", progress(run)),
        ("curves", curves(run)),
        ("importance", bars(mattered)),
        ("terms", super::rewards::terms(run)),
        ("practice", practice(run)),
    ];
    let has_points = |trace: &Value| trace["x"].as_array().is_some_and(|x| !x.is_empty());
    let is_worth_drawing =
        |chart: &Value| chart["traces"].as_array().is_some_and(|traces| traces.iter().any(has_points));
    charts.into_iter().filter(|(_, chart)| is_worth_drawing(chart)).map(|(id, chart)| (id.into(), chart)).collect()
}

fn with_baseline(mut chart: Value, run: &Run) -> Value {
    chart["baseline"] = json!(run.random().map(|random| random.mean));
    chart
}

fn progress(run: &Run) -> Value {
    let mut spent = 0.0;
    let mut ended: Vec<(f64, f64, &Record)> = Vec::new();
    for trial in run.trials.iter().filter(|trial| trial.test_round.is_none() && !trial.is_pruned) {
        spent += trial.secs;
        // A trial that is running, or was stored without its end, is placed as if all had run one after another.
        let latest = ended.last().map_or(spent, |last| spent.min(last.0 + trial.secs));
        ended.extend(trial.score().map(|score| (trial.scored_secs.unwrap_or(latest), score, trial)));
    }
    ended.sort_by(|a, b| a.0.total_cmp(&b.0));
    let (unit, name) = match ended.last().map_or(0.0, |last| last.0) {
        ..600.0 => (1.0, "Seconds"),
        ..36_000.0 => (60.0, "Minutes"),
        _ => (3600.0, "Hours"),
    };
    let mut traces: Vec<Value> = Vec::new();
    for [algorithm, ..] in super::table::algorithms(run) {
        let sample = ended.iter().step_by(ended.len().div_ceil(MOST_POINTS).max(1));
        let own: Vec<_> = sample.filter(|point| point.2.config.algorithm == algorithm).collect();
        let mut trace = line(&algorithm, own.iter().map(|point| (point.0 / unit, point.1)));
        trace["text"] = own.iter().map(|point| format!("trial {}", point.2.id)).collect();
        (trace["mode"], trace["marker"]) = (json!("markers"), json!({"size": 7, "opacity": 0.6}));
        traces.push(trace);
    }
    let mut records: Vec<(f64, f64)> = Vec::new();
    for (index, &(secs, score, _)) in ended.iter().enumerate() {
        let best = records.last().map(|record| record.1);
        let holds = best.filter(|best| run.sign() * best >= run.sign() * score);
        if holds.is_none() || index + 1 == ended.len() {
            records.push((secs / unit, holds.unwrap_or(score)));
        }
    }
    let mut best = line("best so far", records.into_iter());
    (best["mode"], best["line"]) = (json!("lines"), json!({"shape": "hv", "color": "#1c2530"}));
    traces.push(best);
    with_baseline(chart(traces, name, "Validation score"), run)
}

fn curves(run: &Run) -> Value {
    let finalists: Vec<&Record> = run.ranking().into_iter().take(FINALISTS).collect();
    let is_validated = finalists.iter().any(|trial| trial.curve.iter().any(|point| point.validation.is_some()));
    let curve = |trial: &&Record| {
        let winner =
            if run.result.as_ref().is_some_and(|result| result.best_trial == trial.id) { ", the winner" } else { "" };
        let points = trial.curve.iter().filter_map(|point| {
            let score = if is_validated { point.validation } else { point.training_return };
            Some(((trial.inherited_steps + point.train_steps) as f64, score?))
        });
        line(&format!("trial {} ({}){winner}", trial.id, trial.config.algorithm), points)
    };
    let traces = finalists.iter().map(curve).collect();
    match is_validated {
        true => with_baseline(chart(traces, "Training steps", "Validation score"), run),
        false => chart(traces, "Training steps", "Return while training"),
    }
}

/// The share of the leader's training episodes that each variation got.
fn practice(run: &Run) -> Value {
    let (Some(trial), task) = (run.leader(), &run.manifest.request.env.task) else { return json!({}) };
    let mut groups: Vec<(String, Vec<usize>)> = Vec::new();
    let levels = task.levels(Role::Training);
    for (index, level) in levels.iter().enumerate() {
        let name = if levels.len() <= MOST_BANDS { &level.name } else { &level.variation };
        match groups.last_mut().filter(|group| group.0 == *name) {
            Some(group) => group.1.push(index),
            None => groups.push((name.clone(), vec![index])),
        }
    }
    let band = |(name, own): (String, Vec<usize>)| {
        let points = trial
            .curve
            .iter()
            .filter(|point| point.practice.len() == levels.len() && point.practice.iter().any(|&count| count > 0));
        let mut band = line(
            &name,
            points.map(|point| {
                (
                    (trial.inherited_steps + point.train_steps) as f64,
                    own.iter().map(|&level| f64::from(point.practice[level])).sum(),
                )
            }),
        );
        (band["mode"], band["stackgroup"], band["groupnorm"]) = (json!("lines"), json!("all"), json!("percent"));
        band
    };
    chart(groups.into_iter().map(band).collect(), "Training steps", "Episodes (%)")
}

fn bars(mattered: &Mattered) -> Value {
    let (names, shares): (Vec<String>, Vec<f64>) =
        mattered.settings.iter().take(12).rev().map(|(name, share)| (label(name), *share)).unzip();
    let mut chart =
        chart(vec![json!({"type": "bar", "orientation": "h", "x": shares, "y": names})], "Share explained", "");
    let layout = &mut chart["layout"];
    (layout["xaxis"]["tickformat"], layout["yaxis"]["type"]) = (json!(".0%"), json!("category"));
    (layout["xaxis"]["range"], layout["height"]) = (json!([0, 1]), json!(80 + 30 * names.len()));
    chart
}
