//! Calls into the user's code under the watchdog's eye, and puts what it raises into words.

use std::sync::Arc;

use pyo3::exceptions::{PyException, PySystemExit};
use pyo3::prelude::*;
use rlsmith::internal::engine::{Activity, Monitor};
use rlsmith::internal::env::EnvError;

use crate::convert::Raised;

#[derive(Clone)]
pub struct Caller {
    pub monitor: Arc<Monitor>,
    pub raised: Raised,
}

impl Caller {
    #[inline]
    pub fn call<T>(&self, activity: Activity, work: impl FnOnce(Python) -> PyResult<T>) -> Result<T, EnvError> {
        self.monitor.beat(activity);
        let result = Python::attach(|py| work(py).map_err(|error| self.explain(py, error)));
        self.monitor.beat(Activity::Outside);
        result
    }

    #[cold]
    fn explain(&self, py: Python, error: PyErr) -> EnvError {
        if !error.is_instance_of::<PyException>(py) && !error.is_instance_of::<PySystemExit>(py) {
            _ = self.raised.lock().map(|mut raised| *raised = Some(error.clone_ref(py)));
        }
        let explain = || {
            py.import("rlsmith._bridge.faults")?
                .call_method1("explain", (error.clone_ref(py).into_value(py),))?
                .extract::<String>()
        };
        EnvError::new(explain().unwrap_or_else(|_| error.to_string()))
    }
}
