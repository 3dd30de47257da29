//! Dask as a cluster: the driver's side, and the station that a Dask worker runs jobs with.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use pyo3::exceptions::PyException;
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use rlsmith::Error;
use rlsmith::internal::cluster::{Arrival, Cluster, Parcel, from_bytes, to_bytes};
use rlsmith::internal::{self as core, Means, Request};

use crate::bridge::{Gymnasium, Raised};
use crate::{bad_input, from_json, raise, to_json};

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
    fn open(&self, request: &Request) -> Result<(), Error> {
        self.call(|link| link.call_method1("open", (to_json(request)?,)).map(drop)).map_err(|problem| {
            if self.raised.lock().is_ok_and(|raised| raised.is_some()) {
                core::interrupted(None)
            } else {
                Error::Input(problem)
            }
        })
    }

    fn workers(&self) -> usize {
        self.call(|link| link.getattr("threads")?.extract()).unwrap_or(1)
    }

    fn submit(&self, ticket: usize, parcel: Parcel) {
        // The link hands any error back as the job's arrival.
        _ = self.call(|link| {
            link.call_method1("submit", (ticket, PyBytes::new(link.py(), &to_bytes(&parcel).map_err(bad_input)?)))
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

#[pyclass(frozen)]
pub struct Station(core::Station);

#[pymethods]
impl Station {
    #[new]
    fn new(request: &str, host: Bound<PyAny>, mirror: PathBuf) -> PyResult<Self> {
        let request: Request = from_json(request)?;
        let means = Means::for_request(&request, Some(Arc::new(Gymnasium::new(host, false)?)), None).map_err(raise)?;
        Ok(Self(core::Station::new(means.provider, request.env, mirror)))
    }

    fn ready(&self) {
        self.0.ready();
    }

    fn stop(&self) {
        self.0.stop();
    }

    fn run(&self, py: Python, parcel: &[u8]) -> PyResult<Vec<u8>> {
        py.detach(|| to_bytes(&self.0.run(from_bytes(parcel)?))).map_err(bad_input)
    }
}
