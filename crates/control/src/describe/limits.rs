//! The report's section on limits: score against cost.

use rlsmith_engine::report::chart;
use rlsmith_search::statistics::Estimate;
use serde_json::{Value, json};

use crate::detail::StoredRun;
use crate::outcome::Outcome;
use crate::spec::EnvSpec;
use crate::standing::LimitResult;

/// Only this many limits get a chart.
const CHART_IDS: [&str; 4] = ["limit-1", "limit-2", "limit-3", "limit-4"];

fn tested(name: &str, score: Estimate, limit: &LimitResult) -> Value {
    let bars = |own: Estimate| json!({"array": [own.ci_high - own.mean], "arrayminus": [own.mean - own.ci_low]});
    json!({
        "name": name, "x": [limit.estimate.mean], "y": [score.mean], "mode": "markers", "marker": {"size": 11},
        "error_x": bars(limit.estimate), "error_y": bars(score),
    })
}

pub(super) fn charts(env: &EnvSpec, run: &StoredRun, outcome: Option<&Outcome>) -> Vec<(&'static str, Value)> {
    let mut charts = Vec::new();
    for (index, (id, limit)) in CHART_IDS.into_iter().zip(env.parsed_limits()).enumerate() {
        let points = run.trials.iter().filter_map(|trial| Some((*trial.detail.figures.get(index)?, trial.score()?)));
        let (x, y): (Vec<f64>, Vec<f64>) = points.unzip();
        let mut traces =
            vec![json!({"name": "Trials, in validation", "x": x, "y": y, "mode": "markers", "opacity": 0.6})];
        if let Some(outcome) = outcome {
            let standing = &outcome.details.standing;
            traces.extend(standing.limits.get(index).map(|own| tested("The policy, in the test", outcome.test, own)));
            let baseline = standing.baseline.zip(standing.baseline_limits.get(index));
            traces.extend(baseline.map(|(score, own)| tested("Your controller", score, own)));
        }
        let mut own = chart(traces, &limit.text, "Score");
        own["layout"]["shapes"] = json!([{
            "type": "line", "x0": limit.bound, "x1": limit.bound, "yref": "paper", "y0": 0, "y1": 1,
            "line": {"dash": "dot", "color": "#b3352c"},
        }]);
        charts.push((id, own));
    }
    charts
}

pub(super) fn context(env: &EnvSpec, outcome: Option<&Outcome>) -> Value {
    let standing = outcome.map(|outcome| outcome.details.standing.clone()).unwrap_or_default();
    let in_words = |limits: &[LimitResult]| limits.iter().map(LimitResult::in_words).collect::<Vec<_>>();
    json!({
        "charts": CHART_IDS[..env.limits.len().min(CHART_IDS.len())],
        "policy": in_words(&standing.limits),
        "baseline": in_words(&standing.baseline_limits),
    })
}
