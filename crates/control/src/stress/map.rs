//! The scores around the worst case: along each argument, and over the two that matter most.

use rlsmith_base::Error;
use rlsmith_engine::report::{chart, label, line};
use serde_json::{Map, Value, json};

use super::bench::{Bench, Round};

const MOST_STEPS: usize = 15;
const MOST_EPISODES: usize = 5;

fn shares(count: usize) -> impl Iterator<Item = f64> + Clone {
    (0..count).map(move |step| step as f64 / (count - 1) as f64)
}

/// Charts by their ids, of the policy and of the baseline if `sides` is 2. They take about `episodes`.
pub(super) fn charts(
    bench: &mut Bench,
    worst: &[f64],
    sides: usize,
    episodes: usize,
    deadline: f64,
) -> Result<Map<String, Value>, Error> {
    let ranges = bench.ranges;
    let cells = |steps: usize| sides * steps * (ranges.len() + if ranges.len() > 1 { steps } else { 0 });
    let steps = (3..=MOST_STEPS).rfind(|&steps| cells(steps) <= episodes).unwrap_or(3);
    let round = |side: usize| Round {
        stream: u64::MAX,
        episodes: (episodes / cells(steps)).clamp(1, MOST_EPISODES),
        is_baseline: side == 1,
        deadline: Some(deadline),
    };
    let moved = |mut point: Vec<f64>, axis: usize, share: f64| {
        point[axis] = share;
        point
    };
    let values = |axis: usize| shares(steps).map(move |share| ranges[axis].at(share));

    let mut charts = Map::new();
    let mut reaches = Vec::new();
    for (axis, range) in ranges.iter().enumerate() {
        let points: Vec<_> = shares(steps).map(|share| moved(worst.into(), axis, share)).collect();
        let mut traces = Vec::new();
        for (side, name) in ["The policy", "Your controller"].into_iter().enumerate().take(sides) {
            let scores = bench.means(&points, round(side))?;
            if side == 0 {
                let (low, high) = extent(&scores);
                reaches.push((axis, high - low));
            }
            traces.push(line(name, values(axis).zip(scores).filter_map(|(value, score)| Some((value, score?)))));
        }
        let mut own = chart(traces, &range.name, "Score");
        own["layout"]["height"] = json!(240);
        charts.insert(format!("along-{axis}"), own);
    }

    reaches.sort_by(|a, b| b.1.total_cmp(&a.1));
    let [(x, _), (y, _), ..] = reaches[..] else { return Ok(charts) };
    let row = |up: f64| shares(steps).map(move |across| moved(moved(worst.into(), x, across), y, up));
    let points: Vec<_> = shares(steps).flat_map(row).collect();
    let grids = (0..sides).map(|side| bench.means(&points, round(side))).collect::<Result<Vec<_>, _>>()?;
    let (low, high) = extent(&grids.concat());
    for (id, grid) in ["map", "baseline-map"].into_iter().zip(&grids) {
        let heat = json!({
            "type": "heatmap", "x": values(x).collect::<Vec<_>>(), "y": values(y).collect::<Vec<_>>(),
            "z": grid.chunks(steps).collect::<Vec<_>>(), "zmin": low, "zmax": high, "colorscale": "Viridis",
        });
        let mark = json!({
            "name": label("The worst case"), "x": [ranges[x].at(worst[x])], "y": [ranges[y].at(worst[y])],
            "mode": "markers", "marker": {"symbol": "x", "size": 11, "color": "#e8482f"},
        });
        charts.insert(id.into(), chart(vec![heat, mark], &ranges[x].name, &ranges[y].name));
    }
    Ok(charts)
}

fn extent(scores: &[Option<f64>]) -> (f64, f64) {
    let known = || scores.iter().flatten().copied();
    (known().reduce(f64::min).unwrap_or(0.0), known().reduce(f64::max).unwrap_or(0.0))
}
