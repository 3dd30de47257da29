//! `stress` and `calibrate`. Each gives its result as JSON, and its summary.

use std::path::PathBuf;

use pyo3::prelude::*;
use rlsmith::internal::control::{ArgumentRange, EnvSpec, Survey};
use rlsmith::internal::{self as core, Stage};
use rlsmith_cli::summary;
use serde_json::Map;

use crate::convert::{bad_input, from_json, to_json};
use crate::host::{PythonHost, watched};

/// An environment without a name stands for the run's own, and has the options to lay over that.
#[pyfunction]
pub fn stress(
    py: Python,
    run: Option<PathBuf>,
    survey: &str,
    host: Bound<PyAny>,
    progress: bool,
) -> PyResult<(String, String)> {
    let survey: Survey = from_json(survey)?;
    let python = PythonHost::new(host, survey.jobs == Some(0))?;
    let given = survey.env.clone();
    let stressed = watched(py, progress, &python, |observer| {
        let named = Some(given.clone()).filter(|env| !env.name.is_empty());
        let adjust = |mut env: EnvSpec| {
            given.args.keys().for_each(|argument| env.task.pin(argument));
            env.test_args.extend(given.args);
            given.task.vary.into_iter().for_each(|range| env.task.add_range(range));
            let limits = if given.limits.is_empty() { env.limits } else { given.limits };
            EnvSpec { baseline: given.baseline.or(env.baseline), who: given.who, limits, ..env }
        };
        Stage::new(run.as_deref(), named, adjust)?.stress(run.as_deref(), survey, Some(&python), observer)
    })?;
    Ok((to_json(&stressed)?, summary::conditions::stressed(&stressed)))
}

#[pyfunction]
pub fn calibrate(py: Python, survey: &str, host: Bound<PyAny>, progress: bool) -> PyResult<(String, String)> {
    let survey: Survey = from_json(survey)?;
    let python = PythonHost::new(host, survey.jobs == Some(0))?;
    let calibration = watched(py, progress, &python, |observer| {
        core::calibrate(Survey { env: survey.env.resolved(&Map::new())?, ..survey }, Some(&python), observer)
    })?;
    Ok((to_json(&calibration)?, summary::conditions::calibration(&calibration)))
}

#[pyfunction]
pub fn parse_range(text: &str) -> PyResult<String> {
    to_json(&ArgumentRange::parse(text).map_err(bad_input)?)
}
