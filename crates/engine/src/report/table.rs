//! The trials in rows: for the page's tables, for CSV, and as records.

use std::collections::BTreeMap;

use rlsmith_base::text::{plain, score};
use rlsmith_base::{Cause, Failure, text};
use rlsmith_search::statistics::median;
use serde_json::{Map, Value, json};

use crate::description::StoredRun;
use crate::trial::{Detail, Trial};

const FIELDS: [&str; 9] =
    ["trial", "algorithm", "status", "score", "seed", "train_steps", "env_steps", "secs", "error"];
pub(super) const CSV_START: &str = "trial,algorithm,status,score,";
const SETTING_PREFIX: &str = "config.";
const MOST_CAUSES: usize = 20;

fn fields<D: Detail>(trial: &Trial<D>) -> [Value; 9] {
    [
        trial.id.into(),
        trial.candidate.algorithm.as_str().into(),
        trial.status_name().into(),
        trial.score().into(),
        trial.seed.into(),
        trial.train_steps.into(),
        trial.env_steps.into(),
        trial.secs.into(),
        trial.failures.last().map(|failure| failure.message.as_str()).into(),
    ]
}

/// Lists become text, so that every column can be sorted and grouped by.
fn cell(value: &Value) -> Value {
    if value.is_array() || value.is_object() { value.to_string().into() } else { value.clone() }
}

pub(super) fn record<D: Detail>(trial: &Trial<D>) -> Map<String, Value> {
    let settings = trial.candidate.values.iter().map(|(name, value)| (format!("{SETTING_PREFIX}{name}"), cell(value)));
    FIELDS.map(str::to_owned).into_iter().zip(fields(trial)).chain(settings).collect()
}

/// Every setting in order of first appearance, and whether any algorithm had more than one value for it.
pub(super) fn setting_names<'a, D: Detail + 'a>(
    trials: impl IntoIterator<Item = &'a Trial<D>>,
) -> Vec<(&'a str, bool)> {
    let mut names = Map::new();
    let mut firsts = BTreeMap::new();
    let mut order = Vec::new();
    for trial in trials {
        let first: &Trial<D> = firsts.entry(&trial.candidate.algorithm).or_insert(trial);
        for (name, value) in &trial.candidate.values {
            if !names.contains_key(name) {
                order.push(name.as_str());
                names.insert(name.clone(), false.into());
            }
            if first.candidate.values.get(name) != Some(value) {
                names[name] = true.into();
            }
        }
    }
    order.into_iter().map(|name| (name, names[name] == true)).collect()
}

/// A spreadsheet would run text that starts like a formula.
fn csv_cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text)
            if text.trim_start().starts_with(['=', '+', '-', '@']) || text.starts_with(['\t', '\r']) =>
        {
            format!("'{text}")
        }
        other => plain(other),
    }
}

pub(super) fn write_csv<D: Detail>(trials: &[Trial<D>], file: &mut dyn std::io::Write) -> std::io::Result<()> {
    let mut writer = csv::Writer::from_writer(file);
    let names = setting_names(trials);
    let settings = names.iter().map(|(name, _)| format!("{SETTING_PREFIX}{name}"));
    writer.write_record(FIELDS.map(str::to_owned).into_iter().chain(settings))?;
    for trial in trials {
        let settings = names.iter().map(|(name, _)| trial.candidate.values.get(*name).map_or(String::new(), csv_cell));
        writer.write_record(fields(trial).iter().map(csv_cell).chain(settings))?;
    }
    writer.flush()
}

/// Only the settings that varied get a column.
pub(super) fn sortable<D: Detail>(run: &StoredRun<D>) -> Value {
    let varied: Vec<&str> = setting_names(&run.trials).into_iter().filter(|name| name.1).map(|name| name.0).collect();
    let shown = [0, 3, 1, 2, 5, 7];
    let row = |trial: &Trial<D>| {
        let fields = fields(trial);
        let settings = varied.iter().map(|name| trial.candidate.values.get(*name).map_or(Value::Null, cell));
        shown.iter().map(|&at| fields[at].clone()).chain(settings).collect::<Vec<_>>()
    };
    json!({
        "columns": shown.iter().map(|&at| FIELDS[at]).chain(varied.iter().copied()).collect::<Vec<_>>(),
        "rows": run.trials.iter().map(row).collect::<Vec<_>>(),
        "winner": run.winner(),
        "sign": run.direction.sign(),
    })
}

/// A row for each algorithm, the best first.
pub(super) fn algorithms<D: Detail>(run: &StoredRun<D>) -> Vec<[String; 6]> {
    let ranking = run.ranking();
    let mut names: Vec<&str> = Vec::new();
    for trial in ranking.iter().copied().chain(&run.trials) {
        if !names.contains(&trial.candidate.algorithm.as_str()) {
            names.push(&trial.candidate.algorithm);
        }
    }
    let row = |name: &str| {
        let own = || run.trials.iter().filter(move |trial| trial.candidate.algorithm == name);
        let scores: Vec<f64> = own().filter_map(Trial::score).collect();
        let best = own()
            .filter_map(Trial::score)
            .max_by(|a, b| run.direction.merit(Some(*a)).total_cmp(&run.direction.merit(Some(*b))));
        let shown = |value: Option<f64>| value.map_or("none".into(), score);
        let steps = text::count(own().map(|trial| trial.env_steps).sum());
        [
            name.into(),
            own().count().to_string(),
            shown(best),
            shown(median(scores)),
            steps,
            text::secs(own().map(|trial| trial.secs).sum()),
        ]
    };
    names.into_iter().map(row).collect()
}

/// Failures that differ only in their numbers count as one cause. The commonest comes first.
pub(super) fn failures<D: Detail>(run: &StoredRun<D>) -> Vec<Value> {
    let mut causes: BTreeMap<String, (Vec<usize>, &Failure)> = BTreeMap::new();
    for trial in &run.trials {
        for failure in trial.faults() {
            let key = failure.message.lines().next().unwrap_or_default().replace(|c: char| c.is_ascii_digit(), "");
            let trials = &mut causes.entry(key).or_insert((vec![], failure)).0;
            if trials.last() != Some(&trial.id) {
                trials.push(trial.id);
            }
        }
    }
    let mut causes: Vec<_> = causes.into_values().collect();
    causes.sort_by_key(|(trials, _)| std::cmp::Reverse(trials.len()));
    let entry = |(trials, failure): (Vec<usize>, &Failure)| {
        let kind = match failure.cause {
            Cause::Environment => "An error",
            Cause::Crash => "A crash",
            Cause::Freeze => "A hang",
            Cause::Diverged => "The learner diverged",
            Cause::Settings => "Unusable settings",
            Cause::Storage | Cause::Cluster | Cause::Stopped => "An interruption",
        };
        let listed: Vec<String> = trials.iter().take(10).map(usize::to_string).collect();
        let listed = listed.join(", ") + if trials.len() > 10 { ", …" } else { "" };
        json!({"kind": kind, "count": text::counted(trials.len(), "trial"), "trials": listed, "message": failure.message})
    };
    causes.into_iter().take(MOST_CAUSES).map(entry).collect()
}
