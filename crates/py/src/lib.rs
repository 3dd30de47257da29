//! `rlsmith._native`. It converts between Python and Rust and decides nothing; structured data crosses as JSON.

mod bridge;
mod cluster;
mod policy;
mod trainer;

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use pyo3::prelude::*;
use rlsmith::Error;
use rlsmith::internal::{self as core, Observer, Provider, Request, Resumption, text};
use rlsmith_cli::Progress;

use crate::bridge::Gymnasium;

fn raise(error: impl Into<Error>) -> PyErr {
    let error = error.into();
    let class = match error {
        Error::Input(_) => "InputError",
        Error::Environment(_) => "EnvError",
        Error::Interrupted { .. } => return pyo3::exceptions::PyKeyboardInterrupt::new_err(error.to_string()),
        _ => "Error",
    };
    Python::attach(|py| {
        let instance =
            py.import("rlsmith.errors").and_then(|errors| errors.getattr(class)?.call1((error.to_string(),)));
        instance.map_or_else(|failure| failure, PyErr::from_value)
    })
}

fn bad_input(problem: impl ToString) -> PyErr {
    raise(Error::Input(problem.to_string()))
}

fn from_json<T: serde::de::DeserializeOwned>(json: &str) -> PyResult<T> {
    serde_json::from_str(json).map_err(bad_input)
}

fn to_json(value: &impl serde::Serialize) -> PyResult<String> {
    serde_json::to_string(value).map_err(bad_input)
}

/// Runs `work` without the interpreter's lock, showing progress on `sys.stderr` and heeding Ctrl-C.
fn watched<T: Send>(
    py: Python,
    show_progress: bool,
    python: &Gymnasium,
    work: impl FnOnce(&mut dyn Observer) -> Result<T, Error> + Send,
) -> PyResult<T> {
    let raised = python.raised.clone();
    let interrupted = Box::new(move || {
        let signalled = Python::attach(|py| py.check_signals().err());
        raised.lock().is_ok_and(|mut raised| {
            *raised = raised.take().or(signalled);
            raised.is_some()
        })
    });
    let write_line = Box::new(move |line: &str| {
        let write =
            |py: Python| py.import("sys")?.getattr("stderr")?.call_method1("write", (format!("{line}\n"),)).map(drop);
        _ = show_progress && Python::attach(write).is_ok();
    });
    let is_terminal = || py.import("sys")?.getattr("stderr")?.call_method0("isatty")?.is_truthy();
    let mut progress = match show_progress && !python.is_in_process && is_terminal().unwrap_or(false) {
        true => Progress::on_stderr(true, interrupted),
        false => Progress::plain(write_line, interrupted),
    };
    py.detach(|| work(&mut progress)).map_err(|error| {
        // A signal handler may raise something else than KeyboardInterrupt, such as a time-out.
        let own = python.take_raised();
        own.filter(|own| !own.is_instance_of::<pyo3::exceptions::PyKeyboardInterrupt>(py))
            .unwrap_or_else(|| raise(error))
    })
}

/// `host` is a `rlsmith._bridge.host.Host`.
#[pyfunction]
fn start(py: Python, request: &str, out: Option<PathBuf>, host: Bound<PyAny>, progress: bool) -> PyResult<String> {
    let request = from_json::<Request>(request)?.resolved().map_err(raise)?;
    let python =
        Arc::new(Gymnasium::new(host, request.jobs == Some(0) && !matches!(request.goal, core::Goal::Tune(_)))?);
    let means = core::Means::for_request(&request, Some(python.clone()), None).map_err(raise)?;
    to_json(&watched(py, progress, &python, |observer| core::start(request, out, &means, observer))?)
}

#[pyfunction]
fn resume(py: Python, run: PathBuf, resumption: &str, host: Bound<PyAny>, progress: bool) -> PyResult<String> {
    let resumption: Resumption = from_json(resumption)?;
    let is_study = core::read_request(&run).is_ok_and(|(request, _)| matches!(request.goal, core::Goal::Tune(_)));
    let python = Arc::new(Gymnasium::new(host, resumption.jobs == Some(0) && !is_study)?);
    let provider: Arc<dyn Provider> = python.clone();
    to_json(&watched(py, progress, &python, |observer| core::resume(&run, &resumption, Some(provider), observer))?)
}

#[pyfunction]
fn main(py: Python, arguments: Vec<OsString>, host: Bound<PyAny>) -> PyResult<u8> {
    let provider = Arc::new(Gymnasium::new(host, false)?);
    Ok(py.detach(|| rlsmith_cli::run(arguments, Some(provider))))
}

/// Serves the driver over two file descriptors, which it takes over.
#[pyfunction]
fn serve(py: Python, orders: i32, replies: i32, make_source: Py<PyAny>) {
    use std::os::fd::FromRawFd;
    // SAFETY: the worker's start-up duplicated these descriptors for this call alone.
    let (orders, replies) = unsafe { (std::fs::File::from_raw_fd(orders), std::fs::File::from_raw_fd(replies)) };
    py.detach(|| {
        core::serve(orders, replies, |env, max_instances, payload, monitor| {
            let make =
                |py: Python, arguments| make_source.call1(py, (arguments, pyo3::types::PyBytes::new(py, payload)));
            bridge::source(make, env, max_instances, monitor, Arc::<Mutex<_>>::default())
        });
    });
}

#[pyfunction]
fn read_trials(run: PathBuf) -> PyResult<String> {
    to_json(&core::trials_json(&run).map_err(raise)?)
}

#[pyfunction]
fn records(run: PathBuf) -> PyResult<String> {
    to_json(&core::records(&run).map_err(raise)?)
}

#[pyfunction]
fn design(kind: Option<&str>, model: &str) -> PyResult<String> {
    to_json(&core::Design::from_options(kind, from_json(model)?).map_err(bad_input)?)
}

#[pyfunction]
fn best_configs(run: PathBuf) -> PyResult<String> {
    to_json(&core::best_configs(&run).map_err(raise)?)
}

#[pyfunction]
fn read_table(path: PathBuf) -> PyResult<String> {
    to_json(&core::read_table(&path).map_err(raise)?)
}

/// The default strategy's next proposal and its pick so far, so that benchmarks can replay it on recorded curves.
#[pyfunction]
fn propose(race: &str, trials: &str, budget: &str) -> PyResult<String> {
    let (race, trials): (rlsmith_search::Race, Vec<_>) = (from_json(race)?, from_json(trials)?);
    to_json(&(race.next(&trials, from_json(budget)?), rlsmith_search::best_by_mean(&trials)))
}

#[pyfunction]
fn describe(outcome: &str) -> PyResult<String> {
    Ok(rlsmith_cli::summary::outcome(&from_json(outcome)?))
}

#[pyfunction]
fn describe_study(tuned: &str) -> PyResult<String> {
    Ok(rlsmith_cli::summary::tuned(&from_json(tuned)?))
}

#[pyfunction]
fn parse_secs(text: &str) -> PyResult<f64> {
    text::parse_secs(text).map_err(bad_input)
}

#[pyfunction]
fn parse_count(text: &str) -> PyResult<u64> {
    text::parse_count(text).map_err(bad_input)
}

#[pyfunction]
fn parse_algorithm(text: &str) -> PyResult<&'static str> {
    rlsmith_learn::Algorithm::parse(text).map(|algorithm| algorithm.name()).map_err(bad_input)
}

/// Refuses a space past the limits, and returns how many entries a mask for it would have.
#[pyfunction]
fn check_space(space: &str, root: &str) -> PyResult<u64> {
    let space: rlsmith::Space = from_json(space)?;
    space.validate(root).map_err(|problem| raise(Error::Environment(problem)))?;
    Ok(if root == "action" { space.choice_counts().iter().sum() } else { 0 })
}

/// One step of a native task from a given state, so that tests can hold it against Gymnasium's.
/// Without a state it resets, with `action` as the seed.
#[pyfunction]
fn native_step(id: &str, snapshot: Vec<f64>, action: f64) -> PyResult<(String, Vec<f64>, f64, bool, bool)> {
    let mut batch = rlsmith_env::classic::open(id, 1).map_err(bad_input)?;
    let mut frame = rlsmith_env::Frame::new(batch.spaces(), 1);
    match batch.restore(&[snapshot]) {
        true => batch.step(&[action], &mut frame).map_err(bad_input)?,
        false => batch.reset_all(&[action as u64], &mut frame).map_err(bad_input)?,
    }
    Ok((to_json(batch.spaces())?, frame.observations, frame.rewards[0], frame.terminated[0], frame.truncated[0]))
}

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::{
        best_configs, bridge::Heartbeat, check_space, cluster::Station, describe, describe_study, design, main,
        native_step, parse_algorithm, parse_count, parse_secs, policy::Policy, propose, read_table, read_trials,
        records, resume, serve, start, trainer::Trainer,
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
