//! The Python package as rlsmith's host: its environments, its interpreter and its cluster.

use std::ffi::OsString;
use std::sync::Arc;

use pyo3::prelude::*;
use rlsmith::internal::Host;
use rlsmith::internal::control::Environments;
use rlsmith::internal::engine::Launcher;
use rlsmith::internal::engine::executor::Cluster;

use crate::bridge::Gymnasium;
use crate::convert::Raised;
use crate::dask::Dask;

/// Around a `rlsmith._bridge.host.Host`.
pub struct PythonHost {
    host: Py<PyAny>,
    launcher: Launcher,
    has_object: bool,
    /// Whether the user's code runs in this process, and so need not be sent anywhere.
    pub is_in_process: bool,
    pub raised: Raised,
}

impl PythonHost {
    pub fn new(host: Bound<PyAny>, is_in_process: bool) -> PyResult<Self> {
        let (program, arguments, variables): (OsString, _, _) = host.call_method0("worker_command")?.extract()?;
        let payload = if is_in_process { Vec::new() } else { host.call_method0("payload")?.extract()? };
        Ok(Self {
            has_object: host.getattr("has_object")?.extract()?,
            host: host.unbind(),
            launcher: Launcher { program, arguments, variables, payload },
            is_in_process,
            raised: Raised::default(),
        })
    }

    pub fn take_raised(&self) -> Option<PyErr> {
        self.raised.lock().ok()?.take()
    }
}

impl Host for PythonHost {
    fn environments(&self) -> Environments {
        let maker = Python::attach(|py| self.host.clone_ref(py));
        let provider = Gymnasium { maker, raised: self.raised.clone() };
        Environments { provider: Arc::new(provider), launcher: Some(self.launcher.clone()) }
    }

    fn has_object(&self) -> bool {
        self.has_object
    }

    fn cluster(&self, address: Option<&str>) -> Option<Arc<dyn Cluster>> {
        let link = Python::attach(|py| {
            self.host.call_method1(py, "link", (address,)).map(|link| (!link.is_none(py)).then_some(link))
        });
        Some(Arc::new(Dask { link: link.transpose()?, raised: self.raised.clone() }))
    }
}
