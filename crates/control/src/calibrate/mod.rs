//! `rlsmith calibrate`: fits an environment's arguments to logs of the plant.

mod fit;
mod least_squares;
mod simulator;
mod windows;

use std::collections::BTreeMap;
use std::path::PathBuf;

use rlsmith_base::{Error, text};
use rlsmith_engine::report::{Page, chart, line};
use rlsmith_engine::{Observer, Section};
use rlsmith_env::Spaces;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use self::fit::{Fit, at};
use self::simulator::Simulator;
use self::windows::Logged;
use crate::jobs::{Job, Replayed};
use crate::sources::{Environments, Handling, logs_of};
use crate::spec::EnvSpec;
use crate::survey::Survey;
use crate::task::{ArgumentRange, Task};

/// An argument is not identified if its range leaves this much of the given one.
const WIDEST: f64 = 0.8;
/// Fitting each window's start leaves a bias that more logs do not shrink, so no range is narrower than this share of
/// its value to either side.
const NARROWEST: f64 = 0.005;
/// In deviations.
const POOR_ERROR: f64 = 0.5;
const FEWEST_WINDOWS: usize = 12;
const DRAWN_WINDOWS: usize = 4;
const DRAWN_NUMBERS: usize = 8;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Fitted {
    pub value: f64,
    pub low: f64,
    pub high: f64,
    /// If not, the range is the one that was given.
    pub identified: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Calibration {
    pub env: String,
    pub arguments: BTreeMap<String, Fitted>,
    /// The root mean square error on windows that were not fitted to, in deviations of the logged observations.
    pub held_out_error: f64,
    /// The same with the environment's own arguments, if it can be built with those.
    pub error_before: Option<f64>,
    pub fitted_windows: usize,
    pub held_out_windows: usize,
    /// The ranges, as `--vary` takes them.
    pub vary: Vec<String>,
    pub report: PathBuf,
    pub wall_secs: f64,
    pub warnings: Vec<String>,
}

pub fn calibrate(
    survey: &Survey,
    environments: &Environments,
    observer: &mut dyn Observer,
) -> Result<Calibration, Error> {
    let (env, ranges, budget) = (&survey.env, survey.ranges()?, survey.budget_secs());
    let logs = logs_of(environments.provider.as_ref(), env);
    let logs = logs.ok_or(Error::Input("there are no logs to fit to; give them with --logs FILE".into()))?;
    let page = Page::at(survey.out.clone().unwrap_or("calibration.html".into()))?;
    let plain = EnvSpec { task: Task::default(), metric: None, limits: Vec::new(), logs: None, ..env.clone() };
    let mut supervisor = survey.supervisor(plain, environments, observer)?;
    let logs = logs.get().map_err(Error::Input)?;
    supervisor.status.phase = "replaying the logs";
    let middle = vec![0.5; ranges.len()];
    let arguments = ArgumentRange::arguments(ranges, &middle);
    let spaces: Spaces = supervisor.complete(Job::Open(Handling::default()).with(arguments).message())?;
    logs.check_against(&spaces).map_err(Error::Input)?;

    let mut simulator = Simulator { supervisor, ranges, deviations: logs.deviations() };
    let mut all = simulator.windows(logs, survey.seed)?;
    if all.len() < 2 {
        return Err(Error::Input("the logs are too short to fit to one part and check on another; log more".into()));
    }
    let timed = &all[..all.len().min(FEWEST_WINDOWS)];
    let started = simulator.supervisor.now();
    simulator.replay(&[at(&middle)], timed)?;
    let window_secs = (simulator.supervisor.now() - started) / (timed.len() * simulator.supervisor.width()) as f64;
    let affordable = 0.7 * (budget - started) / (window_secs * simulator.replays(&all) as f64);
    all.truncate((affordable as usize).max(FEWEST_WINDOWS));
    let (fitted, held_out) = windows::split(all);
    let fit = simulator.fit(&fitted, survey.seed, 0.85 * budget)?;

    let [after, before] = &simulator.replay(&[at(&fit.point), at(&[])], &held_out)?[..] else { unreachable!() };
    let mut calibration = Calibration {
        env: env.label().into(),
        arguments: BTreeMap::new(),
        held_out_error: simulator.error(after, &held_out),
        error_before: before.fault.is_none().then(|| simulator.error(before, &held_out)),
        fitted_windows: fitted.len(),
        held_out_windows: held_out.len(),
        vary: Vec::new(),
        report: PathBuf::new(),
        wall_secs: simulator.supervisor.now(),
        warnings: logs.notes.clone(),
    };
    if calibration.held_out_error > POOR_ERROR {
        calibration.warnings.push(
            "even with these arguments the simulator follows the held-out logs poorly, so do not rely on them; look in \
             the plot for what it lacks, or vary other arguments"
                .into(),
        );
    }
    calibration.add_arguments(ranges, &fit);
    calibration.warnings.extend(after.fault.iter().map(|fault| format!("in a held-out window, {fault}")));
    calibration
        .warnings
        .extend((!fit.has_settled).then(|| "the fit had not settled when it ended; raise --budget".into()));

    let names = [env.task.names().observation, logs.names.clone()].into_iter().find(|names| !names.is_empty());
    let name = |index: usize| {
        names
            .as_ref()
            .and_then(|names| names.get(index).cloned())
            .unwrap_or(spaces.observation.slot_name("observation", index))
    };
    let drawn = (0..logs.observation_len()).filter(|&index| simulator.deviations[index] > 0.0).take(DRAWN_NUMBERS);
    let plot = |index| {
        (format!("number-{index}"), plot(&held_out, [after, before], index, logs.observation_len(), &name(index)))
    };
    let charts: Map<String, Value> = drawn.map(plot).collect();
    calibration.report = page.write(env.label(), "calibration", calibration.section(&charts), charts)?;
    Ok(calibration)
}

/// One of the observation's `len` numbers.
fn plot(windows: &[Logged], [after, before]: [&Replayed; 2], index: usize, len: usize, name: &str) -> Value {
    let logged: Vec<_> = windows.iter().take(DRAWN_WINDOWS).map(|own| own.observations.clone()).collect();
    let trace = |(name, all): (&str, &Vec<Vec<f64>>)| {
        // A NaN after each window breaks the line there.
        let values = all.iter().zip(&logged).flat_map(|(own, logged)| {
            (0..=logged.len() / len).map(|step| own.get(step * len + index).copied().unwrap_or(f64::NAN))
        });
        let mut trace = line(name, (0..).map(f64::from).zip(values));
        trace["mode"] = json!(if name == "Logged" { "markers" } else { "lines" });
        trace["line"] = json!({"dash": if name == "Before" { "dot" } else { "solid" }});
        trace
    };
    let traces = [("Logged", &logged), ("Calibrated", &after.observations), ("Before", &before.observations)];
    chart(traces.map(trace).into(), "Step", name)
}

impl Calibration {
    fn add_arguments(&mut self, ranges: &[ArgumentRange], fit: &Fit) {
        for ((range, &share), uncertainty) in ranges.iter().zip(&fit.point).zip(&fit.uncertainties) {
            let name = &range.name;
            let half_width = uncertainty
                .half_width
                .max(NARROWEST * (range.at(share).abs() / (range.high - range.low)).clamp(0.02, 10.0));
            let identified = uncertainty.partner.is_none() && 2.0 * uncertainty.half_width < WIDEST;
            let ends = if identified { [share - half_width, share + half_width] } else { [0.0, 1.0] };
            let [low, high] = ends.map(|end| range.at(end));
            self.warnings.extend(match uncertainty.partner {
                Some(other) => Some(format!(
                    "the logs cannot identify {name}: a change in it can be made up for by one in {}. Measure one of \
                     them, and fix it with --env-arg",
                    ranges[other].name
                )),
                None if (share == 0.0 || share == 1.0) && (identified || self.held_out_error > POOR_ERROR) => Some(
                    format!("{name} is at the end of its range, and the best value may lie beyond; widen the range"),
                ),
                None if !identified => Some(format!(
                    "the logs cannot identify {name}: across its range it makes too little difference to them. Log a \
                     situation in which it matters"
                )),
                None => None,
            });
            self.arguments.insert(name.clone(), Fitted { value: range.at(share), low, high, identified });
            // Rounded outwards, to about a hundredth of its width.
            let unit = 10f64.powi(if range.integer { 0 } else { 2 - (high - low).log10().floor() as i32 });
            let (low, high) =
                (((low * unit).floor() / unit).max(range.low), ((high * unit).ceil() / unit).min(range.high));
            self.vary.extend((low < high).then(|| ArgumentRange { low, high, ..range.clone() }.to_string()));
        }
    }

    pub fn error_in_words(&self) -> String {
        let before = self.error_before.map(|error| format!("; with its own arguments, {}", text::score(error)));
        let windows = text::counted(self.held_out_windows, "window");
        format!("{} deviations over {windows}{}", text::score(self.held_out_error), before.unwrap_or_default())
    }

    /// The one that trains across the ranges.
    pub fn command(&self) -> String {
        let mut words = vec!["rlsmith".to_owned(), "fit".into(), self.env.clone()];
        words.extend(self.vary.iter().flat_map(|range| ["--vary".into(), range.clone()]));
        for (name, own) in self.arguments.iter().filter(|(_, own)| own.low == own.high) {
            words.extend(["--env-arg".into(), format!("{name}={}", own.value)]);
        }
        text::command_line(&words)
    }

    fn section(&self, charts: &Map<String, Value>) -> Section {
        let row = |(name, own): (&String, &Fitted)| {
            let [value, low, high] = text::scores([own.value, own.low, own.high]);
            [name.clone(), if own.identified { value } else { "not identified".into() }, low, high]
        };
        let context = json!({
            "rows": self.arguments.iter().map(row).collect::<Vec<_>>(),
            "error": self.error_in_words(),
            "notes": self.warnings.iter().filter_map(|warning| warning.lines().next()).collect::<Vec<_>>(),
            "command": self.command(),
            "charts": charts.keys().collect::<Vec<_>>(),
        });
        Section { template: include_str!("page.html"), context }
    }
}
