//! Language tasks, and the models that they give.

use std::path::PathBuf;

use pyo3::prelude::*;
use rlsmith::internal::language::{Adapted, Generator, Method, Task};
use rlsmith::internal::launcher_of;

use crate::convert::{bad_input, from_json, raise, to_json};
use crate::host::{PythonHost, watched};

#[pyclass(frozen)]
pub struct LanguageModel(Generator);

#[pymethods]
impl LanguageModel {
    #[new]
    fn new(py: Python, path: PathBuf, host: Bound<PyAny>) -> PyResult<Self> {
        let host = PythonHost::new(host, false)?;
        let launcher = launcher_of(Some(&host));
        watched(py, true, &host, |observer| Generator::load(&path, launcher, observer)).map(Self)
    }

    fn generate(&self, py: Python, messages: &str, image: Option<PathBuf>) -> PyResult<String> {
        let messages: Vec<_> = from_json(messages)?;
        py.detach(|| self.0.generate(&messages, image.as_deref())).map_err(raise)
    }
}

#[pyfunction]
pub fn holds_language_model(path: PathBuf) -> bool {
    Adapted::is_at(&path)
}

/// `None` unless `name` is the file of a language task.
#[pyfunction]
pub fn read_language_task(name: &str) -> PyResult<Option<String>> {
    Task::is_named_by(name).then(|| to_json(&Task::read(name).map_err(raise)?)).transpose()
}

#[pyfunction]
pub fn parse_backend(text: &str) -> PyResult<String> {
    to_json(&rlsmith::internal::chat::Backend::parse(text).map_err(bad_input)?)
}

#[pyfunction]
pub fn parse_method(text: &str) -> PyResult<&'static str> {
    Method::parse(text).map(Method::name).map_err(bad_input)
}

#[pyfunction]
pub fn describe_language(outcome: &str) -> PyResult<String> {
    Ok(rlsmith_cli::summary::language::outcome(&from_json(outcome)?))
}
