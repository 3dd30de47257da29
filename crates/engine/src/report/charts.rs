//! The page's charts, as plotly.js takes them. The script in the page adds their looks.

use rlsmith_search::Origin;
use rlsmith_search::importance::{FEWEST_TRIALS, importance};
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::table::setting_names;
use crate::description::{Baseline, StoredRun};
use crate::trial::{Detail, Trial};

const FINALISTS: usize = 5;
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
pub fn label(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

pub fn chart(traces: Vec<Value>, x: &str, y: &str) -> Value {
    json!({"traces": traces, "layout": {"xaxis": {"title": {"text": label(x)}}, "yaxis": {"title": {"text": label(y)}}}})
}

pub fn line(name: &str, points: impl Iterator<Item = (f64, f64)>) -> Value {
    let (x, y): (Vec<f64>, Vec<f64>) = points.unzip();
    json!({"name": label(name), "x": x, "y": y, "mode": "lines+markers", "marker": {"size": 4}})
}

/// Among the leader's algorithm. A repeat would count its settings twice, and an offspring is ahead by inheritance.
pub(super) fn what_mattered<D: Detail>(run: &StoredRun<D>) -> Mattered {
    let algorithm = run.leader().map_or("", |trial| &trial.candidate.algorithm);
    let is_own = |trial: &&Trial<D>| {
        trial.candidate.algorithm == algorithm
            && !trial.is_running()
            && trial.score().is_some()
            && !matches!(trial.origin, Origin::Repeat { .. } | Origin::Offspring { .. })
    };
    let trials: Vec<&Trial<D>> = run.trials.iter().filter(is_own).collect();
    let names: Vec<&str> =
        setting_names(trials.iter().copied()).into_iter().filter(|name| name.1).map(|name| name.0).collect();
    let column =
        |name: &&str| trials.iter().map(|trial| trial.candidate.values.get(*name).unwrap_or(&Value::Null)).collect();
    // A pruned trial was behind, whatever its score would have come to.
    let scores: Vec<f64> = trials
        .iter()
        .filter_map(|trial| Some(if trial.is_pruned() { f64::MIN } else { run.direction.sign() * trial.score()? }))
        .collect();
    let shares = importance(&names.iter().map(column).collect::<Vec<_>>(), &scores);
    let mut settings: Vec<_> =
        names.into_iter().map(str::to_owned).zip(shares).filter(|entry| entry.1 >= 0.01).collect();
    settings.sort_by(|a, b| b.1.total_cmp(&a.1));
    Mattered { algorithm: algorithm.into(), trials: trials.len(), fewest: FEWEST_TRIALS, settings }
}

/// By the id of the element that each is drawn in. One with nothing to show is left out.
pub(super) fn all<D: Detail>(
    run: &StoredRun<D>,
    mattered: &Mattered,
    baseline: Option<Baseline>,
    problems_own: Vec<(&'static str, Value)>,
) -> Map<String, Value> {
    let mut charts =
        vec![("progress", progress(run, baseline)), ("curves", curves(run, baseline)), ("importance", bars(mattered))];
    charts.extend(problems_own);
    let has_points = |trace: &Value| trace["x"].as_array().is_some_and(|x| !x.is_empty());
    let is_worth_drawing =
        |chart: &Value| chart["traces"].as_array().is_some_and(|traces| traces.iter().any(has_points));
    charts.into_iter().filter(|(_, chart)| is_worth_drawing(chart)).map(|(id, chart)| (id.into(), chart)).collect()
}

fn with_baseline(mut chart: Value, baseline: Option<Baseline>) -> Value {
    if let Some(baseline) = baseline {
        chart["baseline"] = json!({"name": label(&baseline.label.to_lowercase()), "score": baseline.score.mean});
    }
    chart
}

fn progress<D: Detail>(run: &StoredRun<D>, baseline: Option<Baseline>) -> Value {
    let mut spent = 0.0;
    let mut ended: Vec<(f64, f64, &Trial<D>)> = Vec::new();
    for trial in run.trials.iter().filter(|trial| trial.is_searched() && !trial.is_pruned()) {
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
        let own: Vec<_> = sample.filter(|point| point.2.candidate.algorithm == algorithm).collect();
        let mut trace = line(&algorithm, own.iter().map(|point| (point.0 / unit, point.1)));
        trace["text"] = own.iter().map(|point| format!("trial {}", point.2.id)).collect();
        trace["mode"] = json!("markers");
        trace["marker"] = json!({"size": 7, "opacity": 0.6});
        traces.push(trace);
    }
    let mut records: Vec<(f64, f64)> = Vec::new();
    // A trial that breaks a limit sets no record.
    ended.retain(|point| point.2.best.is_some_and(|best| best.excess == 0.0));
    for (index, &(secs, score, _)) in ended.iter().enumerate() {
        let best = records.last().map(|record| record.1);
        let holds = best.filter(|best| run.direction.sign() * best >= run.direction.sign() * score);
        if holds.is_none() || index + 1 == ended.len() {
            records.push((secs / unit, holds.unwrap_or(score)));
        }
    }
    let mut best = line("best so far", records.into_iter());
    best["mode"] = json!("lines");
    best["line"] = json!({"shape": "hv", "color": "#1c2530"});
    traces.push(best);
    with_baseline(chart(traces, name, "Validation score"), baseline)
}

fn curves<D: Detail>(run: &StoredRun<D>, baseline: Option<Baseline>) -> Value {
    let finalists: Vec<&Trial<D>> = run.ranking().into_iter().take(FINALISTS).collect();
    let is_validated = finalists.iter().any(|trial| trial.curve.iter().any(|point| point.validation.is_some()));
    let curve = |trial: &&Trial<D>| {
        let winner = if run.winner() == Some(trial.id) { ", the winner" } else { "" };
        let points = trial.curve.iter().filter_map(|point| {
            let score = if is_validated { point.validation } else { point.training_return };
            Some(((trial.inherited_steps + point.train_steps) as f64, score?))
        });
        line(&format!("trial {} ({}){winner}", trial.id, trial.candidate.algorithm), points)
    };
    let traces = finalists.iter().map(curve).collect();
    if is_validated {
        with_baseline(chart(traces, "Training steps", "Validation score"), baseline)
    } else {
        chart(traces, "Training steps", "Return while training")
    }
}

fn bars(mattered: &Mattered) -> Value {
    let (names, shares): (Vec<String>, Vec<f64>) =
        mattered.settings.iter().take(12).rev().map(|(name, share)| (label(name), *share)).unzip();
    let mut chart =
        chart(vec![json!({"type": "bar", "orientation": "h", "x": shares, "y": names})], "Share explained", "");
    let layout = &mut chart["layout"];
    layout["xaxis"]["tickformat"] = json!(".0%");
    layout["yaxis"]["type"] = json!("category");
    layout["xaxis"]["range"] = json!([0, 1]);
    layout["height"] = json!(80 + 30 * names.len());
    chart
}
