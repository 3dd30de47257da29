//! What a Dask worker runs jobs with.

use std::path::PathBuf;

use pyo3::prelude::*;
use rlsmith::internal::engine::executor::{self, from_bytes, to_bytes};
use rlsmith::internal::workers_for;

use crate::convert::{bad_input, from_json, raise};
use crate::host::PythonHost;

#[pyclass(frozen)]
pub struct ClusterWorker(executor::ClusterWorker);

#[pymethods]
impl ClusterWorker {
    #[new]
    fn new(request: &str, host: Bound<PyAny>, mirror: PathBuf) -> PyResult<Self> {
        let workers = workers_for(&from_json(request)?, Some(&PythonHost::new(host, false)?)).map_err(raise)?;
        Ok(Self(executor::ClusterWorker::new(workers, mirror)))
    }

    fn ready(&self) {
        self.0.ready();
    }

    fn stop(&self) {
        self.0.stop();
    }

    fn take_snapshot(&self) -> Option<Vec<u8>> {
        to_bytes(&self.0.take_snapshot()?).ok()
    }

    fn run(&self, py: Python, job: &[u8]) -> PyResult<Vec<u8>> {
        py.detach(|| to_bytes(&self.0.run(from_bytes(job)?))).map_err(bad_input)
    }
}
