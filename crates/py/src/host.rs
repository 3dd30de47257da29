//! The Python package as rlsmith's host: its environments, its interpreter and its cluster.

use std::ffi::OsString;
use std::sync::Arc;

use pyo3::prelude::*;
use rlsmith::Error;
use rlsmith::internal::Host;
use rlsmith::internal::control::Environments;
use rlsmith::internal::engine::executor::Cluster;
use rlsmith::internal::engine::{Launcher, Observer};
use rlsmith_cli::Progress;

use crate::bridge::Gymnasium;
use crate::convert::{Raised, raise};
use crate::dask::Dask;

/// Around a `rlsmith._bridge.host.Host`.
pub struct PythonHost {
    host: Py<PyAny>,
    launcher: Launcher,
    has_object: bool,
    has_baseline: bool,
    /// Whether the user's code runs in this process, and so need not be sent anywhere.
    pub is_in_process: bool,
    pub raised: Raised,
}

/// Has a library's or an FMU's own processes started as the host's workers are, and returns how that is.
pub fn introduce(host: &Bound<PyAny>) -> PyResult<Launcher> {
    let (program, arguments, variables): (OsString, _, _) = host.call_method0("worker_command")?.extract()?;
    let launcher = Launcher { program, arguments, variables, payload: Vec::new() };
    rlsmith::internal::native::set_own_program(launcher.clone());
    Ok(launcher)
}

impl PythonHost {
    pub fn new(host: Bound<PyAny>, is_in_process: bool) -> PyResult<Self> {
        let launcher = introduce(&host)?;
        let payload = if is_in_process { Vec::new() } else { host.call_method0("payload")?.extract()? };
        Ok(Self {
            has_object: host.getattr("has_object")?.extract()?,
            has_baseline: host.getattr("has_baseline")?.extract()?,
            host: host.unbind(),
            launcher: Launcher { payload, ..launcher },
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

    fn has_baseline(&self) -> bool {
        self.has_baseline
    }

    fn cluster(&self, address: Option<&str>) -> Option<Arc<dyn Cluster>> {
        let link = Python::attach(|py| {
            self.host.call_method1(py, "link", (address,)).map(|link| (!link.is_none(py)).then_some(link))
        });
        Some(Arc::new(Dask { link: link.transpose()?, raised: self.raised.clone() }))
    }
}

/// Runs `work` without the interpreter's lock, showing progress on `sys.stderr` and heeding Ctrl-C.
pub fn watched<T: Send>(
    py: Python,
    show_progress: bool,
    python: &PythonHost,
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
    let mut progress = if show_progress && !python.is_in_process && is_terminal().unwrap_or(false) {
        Progress::on_stderr(true, interrupted)
    } else {
        Progress::plain(write_line, interrupted)
    };
    py.detach(|| work(&mut progress)).map_err(|error| {
        // A signal handler may raise something else than KeyboardInterrupt, such as a time-out.
        let own = python.take_raised();
        own.filter(|own| !own.is_instance_of::<pyo3::exceptions::PyKeyboardInterrupt>(py))
            .unwrap_or_else(|| raise(error))
    })
}
