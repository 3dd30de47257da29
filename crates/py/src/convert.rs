//! Errors and structured data, between Rust and Python.

use std::sync::{Arc, Mutex};

use pyo3::prelude::*;
use rlsmith::Error;

/// An exception that asks for the whole run to stop, such as KeyboardInterrupt.
pub type Raised = Arc<Mutex<Option<PyErr>>>;

pub fn raise(error: impl Into<Error>) -> PyErr {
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

pub fn bad_input(problem: impl ToString) -> PyErr {
    raise(Error::Input(problem.to_string()))
}

pub fn from_json<T: serde::de::DeserializeOwned>(json: &str) -> PyResult<T> {
    serde_json::from_str(json).map_err(bad_input)
}

pub fn to_json(value: &impl serde::Serialize) -> PyResult<String> {
    serde_json::to_string(value).map_err(bad_input)
}
