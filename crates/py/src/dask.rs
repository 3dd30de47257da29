//! Dask as a cluster, on the driver's side.

use std::time::Duration;

use pyo3::exceptions::PyException;
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use rlsmith::Error;
use rlsmith::internal::base::interrupted;
use rlsmith::internal::engine::executor::{Arrival, Cluster, PackedJob, from_bytes, to_bytes};

use crate::convert::{Raised, bad_input};

/// Around a `rlsmith._cluster.driver.Link`.
pub struct Dask {
    pub link: PyResult<Py<PyAny>>,
    pub raised: Raised,
}

impl Dask {
    fn call<T>(&self, work: impl FnOnce(&Bound<PyAny>) -> PyResult<T>) -> Result<T, String> {
        Python::attach(|py| {
            let result = self.link.as_ref().map_err(|error| error.clone_ref(py)).and_then(|link| work(link.bind(py)));
            result.map_err(|error| {
                if !error.is_instance_of::<PyException>(py) {
                    _ = self.raised.lock().map(|mut raised| *raised = Some(error.clone_ref(py)));
                }
                error.value(py).to_string()
            })
        })
    }

    fn tell(&self, method: &str) {
        _ = self.call(|link| link.call_method0(method).map(drop));
    }
}

impl Cluster for Dask {
    fn open(&self, request: &serde_json::Value) -> Result<(), Error> {
        self.call(|link| link.call_method1("open", (request.to_string(),)).map(drop)).map_err(|problem| {
            if self.raised.lock().is_ok_and(|raised| raised.is_some()) {
                interrupted(None)
            } else {
                Error::Input(problem)
            }
        })
    }

    fn workers(&self) -> usize {
        self.call(|link| link.getattr("threads")?.extract()).unwrap_or(1)
    }

    fn memory_per_job(&self) -> Option<u64> {
        self.call(|link| link.getattr("memory_per_job")?.extract()).ok()?
    }

    fn submit(&self, ticket: usize, job: PackedJob) {
        // The link hands any error back as the job's arrival.
        _ = self.call(|link| {
            link.call_method1("submit", (ticket, PyBytes::new(link.py(), &to_bytes(&job).map_err(bad_input)?)))
                .map(drop)
        });
    }

    fn next(&self, timeout: Duration) -> Option<(usize, Arrival)> {
        let arrived = self.call(|link| {
            link.call_method1("next", (timeout.as_secs_f64(),))?.extract::<Option<(usize, String, Vec<u8>)>>()
        });
        let (ticket, kind, content) = arrived.ok()??;
        let text = || String::from_utf8_lossy(&content).into_owned();
        let arrival = match kind.as_str() {
            "delivered" => from_bytes(&content).map_or_else(Arrival::Broken, Arrival::Delivered),
            "snapshot" => Arrival::Snapshot(from_bytes(&content).ok()?),
            "lost" => Arrival::Lost(text()),
            "abandoned" => Arrival::Abandoned,
            _ => Arrival::Broken(text()),
        };
        Some((ticket, arrival))
    }

    fn stop_jobs(&self) {
        self.tell("stop_jobs");
    }

    fn abandon_jobs(&self) {
        self.tell("abandon_jobs");
    }

    fn close(&self) {
        self.tell("close");
    }
}
