//! `rlsmith._native`. It converts between Python and Rust and decides nothing; structured data crosses as JSON.

mod bridge;
mod caller;
mod cluster_worker;
mod conditions;
mod controller;
mod convert;
mod dask;
mod host;
mod language;
mod plain;
mod policy;
mod trainer;
mod tuner;

use std::ffi::OsString;
use std::path::PathBuf;

use pyo3::prelude::*;
use rlsmith::internal::base::{config, text};
use rlsmith::internal::{Request, Resumption, control, engine, learn};
use rlsmith::{Error, internal as core};

use crate::bridge::Gymnasium;
use crate::convert::{Raised, bad_input, from_json, raise, to_json};
use crate::host::{PythonHost, watched};

/// `host` is a `rlsmith._bridge.host.Host`.
#[pyfunction]
fn start(py: Python, request: &str, out: Option<PathBuf>, host: Bound<PyAny>, progress: bool) -> PyResult<String> {
    let request = from_json::<Request>(request)?;
    let python = PythonHost::new(host, request.jobs == Some(0) && request.can_run_in_process())?;
    let request = watched(py, progress, &python, |observer| request.resolved(observer))?;
    let backends = core::backends_for(&request, Some(&python), None).map_err(raise)?;
    to_json(&watched(py, progress, &python, |observer| core::start(request, out, &backends, observer))?)
}

#[pyfunction]
fn resume(py: Python, run: PathBuf, resumption: &str, host: Bound<PyAny>, progress: bool) -> PyResult<String> {
    let resumption: Resumption = from_json(resumption)?;
    let is_in_process = resumption.jobs == Some(0) && Request::read(&run).map_err(raise)?.can_run_in_process();
    let python = PythonHost::new(host, is_in_process)?;
    to_json(&watched(py, progress, &python, |observer| core::resume(&run, &resumption, Some(&python), observer))?)
}

#[pyfunction]
fn main(py: Python, arguments: Vec<OsString>, host: Bound<PyAny>) -> PyResult<u8> {
    let python = PythonHost::new(host, false)?;
    Ok(py.detach(|| rlsmith_cli::run(arguments, Some(&python))))
}

/// Serves one instance of a library or an FMU over the standard streams.
#[pyfunction]
fn serve_simulator(py: Python) -> PyResult<()> {
    Ok(py.detach(core::native::serve)?)
}

/// Serves the driver over the standard streams. `maker` is given the caller's objects as its `payload`, and then makes
/// the environment's source.
#[pyfunction]
fn serve(py: Python, host: Bound<PyAny>, maker: Py<PyAny>) -> PyResult<()> {
    let (orders, replies) = engine::platform::take_standard_streams()?;
    host::introduce(&host)?;
    py.detach(|| {
        engine::executor::serve(orders, replies, |setup, payload, monitor| {
            _ = Python::attach(|py| maker.setattr(py, "payload", pyo3::types::PyBytes::new(py, payload)));
            control::runner_in_worker(setup, &Gymnasium { maker, raised: Raised::default() }, monitor)
        });
    });
    Ok(())
}

#[pyfunction]
fn read_trials(run: PathBuf) -> PyResult<String> {
    to_json(&core::read_trials(&run).map_err(raise)?.iter().map(engine::Trial::to_json).collect::<Vec<_>>())
}

#[pyfunction]
fn records(run: PathBuf) -> PyResult<String> {
    to_json(&engine::report::records(&run).map_err(raise)?)
}

#[pyfunction]
fn design(kind: Option<&str>, model: &str) -> PyResult<String> {
    to_json(&control::Design::from_options(kind, from_json(model)?).map_err(bad_input)?)
}

#[pyfunction]
fn best_configs(run: PathBuf) -> PyResult<String> {
    to_json(&core::best_configs(&run).map_err(raise)?)
}

#[pyfunction]
fn read_table(path: PathBuf) -> PyResult<String> {
    to_json(&config::read_table(&path).map_err(raise)?)
}

/// The summary, and the headline if a baseline or limits give one.
#[pyfunction]
fn describe(outcome: &str) -> PyResult<(String, Option<&'static str>)> {
    let outcome: rlsmith::Outcome = from_json(outcome)?;
    Ok((rlsmith_cli::summary::outcome(&outcome), outcome.details.lead().map(|lead| lead.headline)))
}

#[pyfunction]
fn describe_logs(outcome: &str) -> PyResult<String> {
    Ok(rlsmith_cli::summary::logs::outcome(&from_json(outcome)?))
}

#[pyfunction]
fn describe_study(tuned: &str) -> PyResult<String> {
    Ok(rlsmith_cli::summary::tuned(&from_json(tuned)?))
}

#[pyfunction]
fn total_bytes() -> u64 {
    engine::platform::total_bytes()
}

#[pyfunction]
fn watch_for_leaks(pid: u32) {
    engine::executor::watch_for_leaks(pid);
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
    learn::Algorithm::parse(text).map(|algorithm| algorithm.name()).map_err(bad_input)
}

/// The name of the method for logs alone that this is, if it is one.
#[pyfunction]
fn offline_method(text: &str) -> Option<&'static str> {
    learn::offline::Method::parse(text).ok().map(|method| method.name())
}

/// Refuses a space past the limits, and returns how many entries a mask for it would have.
#[pyfunction]
fn check_space(space: &str, root: &str) -> PyResult<u64> {
    let space: rlsmith::Space = from_json(space)?;
    space.validate(root).map_err(|problem| raise(Error::Environment(problem)))?;
    Ok(if root == "action" { space.choice_counts().iter().sum() } else { 0 })
}

/// The start, end and step of the mask within a flat observation, if it holds one.
#[pyfunction]
fn observed_mask(spaces: &str) -> PyResult<Option<(usize, usize, usize)>> {
    let place = from_json::<rlsmith::internal::env::Spaces>(spaces)?.observed_mask();
    Ok(place.map(|(slots, step)| (slots.start, slots.end, step)))
}

/// One step of a native task from a given state, so that tests can hold it against Gymnasium's.
/// Without a state it resets, with `action` as the seed.
#[pyfunction]
fn native_step(id: &str, snapshot: Vec<f64>, action: f64) -> PyResult<(String, Vec<f64>, f64, bool, bool)> {
    let mut batch = rlsmith::internal::env::classic::open(id, 1).map_err(bad_input)?;
    let mut frame = rlsmith::internal::env::Frame::new(batch.spaces(), 1);
    if batch.restore(&[snapshot]) {
        batch.step(&[action], &mut frame).map_err(bad_input)?
    } else {
        batch.reset_all(&[action as u64], &mut frame).map_err(bad_input)?
    }
    Ok((to_json(batch.spaces())?, frame.observations, frame.rewards[0], frame.terminated[0], frame.truncated[0]))
}

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::{
        best_configs,
        bridge::Heartbeat,
        check_space,
        cluster_worker::ClusterWorker,
        conditions::{calibrate, parse_range, stress},
        describe, describe_logs, describe_study, design,
        language::{
            LanguageModel, describe_language, holds_language_model, parse_backend, parse_method, read_language_task,
        },
        main, native_step, observed_mask, offline_method, parse_algorithm, parse_count, parse_secs,
        policy::Policy,
        read_table, read_trials, records, resume, serve, serve_simulator, start, total_bytes,
        trainer::Trainer,
        tuner::Tuner,
        watch_for_leaks,
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
