//! `rlsmith.Trainer`'s native half.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use pyo3::prelude::*;
use rlsmith::Error;
use rlsmith::internal::base::Role;
use rlsmith::internal::control::EnvSpec;
use rlsmith::internal::learn::{Algorithm, Config};
use rlsmith::internal::{control, environments_for};

use crate::convert::{bad_input, from_json, raise, to_json};
use crate::host::PythonHost;
use crate::policy::Policy;

/// How long training runs between looks for Ctrl-C.
const SLICE: Duration = Duration::from_millis(50);

struct Movable(control::Trainer);

// SAFETY: the environments behind it are native tasks, which are plain data, or Python objects held as `Py`.
unsafe impl Send for Movable {}
// SAFETY: shared references only read the learner.
unsafe impl Sync for Movable {}

#[pyclass]
pub struct Trainer {
    inner: Option<Movable>,
    python: PythonHost,
}

impl Trainer {
    fn open(
        env: &str,
        settings: &serde_json::Map<String, serde_json::Value>,
        host: Bound<PyAny>,
        build: impl FnOnce(EnvSpec, &dyn control::Provider) -> Result<control::Trainer, Error>,
    ) -> PyResult<Self> {
        let env = from_json::<EnvSpec>(env)?.resolved(settings).map_err(raise)?;
        let python = PythonHost::new(host, true)?;
        let provider = environments_for(&env, Some(&python)).map_err(raise)?.provider;
        Ok(Self { inner: Some(Movable(build(env, provider.as_ref()).map_err(raise)?)), python })
    }

    /// Runs `work` without the interpreter's lock.
    fn with<T: Send>(
        &mut self,
        py: Python,
        work: impl FnOnce(&mut control::Trainer) -> Result<T, Error> + Send,
    ) -> PyResult<T> {
        let inner = self.inner.as_mut().ok_or_else(|| bad_input("this trainer is closed; make a new one"))?;
        py.detach(move || work(&mut { inner }.0))
            .map_err(|error| self.python.take_raised().unwrap_or_else(|| raise(error)))
    }
}

#[pymethods]
impl Trainer {
    #[new]
    fn new(
        env: &str,
        host: Bound<PyAny>,
        algorithm: &str,
        settings: &str,
        seed: u64,
        planned_steps: u64,
    ) -> PyResult<Self> {
        let config = Config::new(Algorithm::parse(algorithm).map_err(bad_input)?);
        let config = config.with(&from_json(settings)?).map_err(bad_input)?;
        Self::open(env, &config.values().clone(), host, |env, provider| {
            control::Trainer::new(env, provider, config, seed, planned_steps)
        })
    }

    #[staticmethod]
    fn load(path: PathBuf, env: &str, host: Bound<PyAny>) -> PyResult<Self> {
        let learner = control::Trainer::read(&path).map_err(raise)?;
        Self::open(env, &learner.config().values().clone(), host, |env, provider| {
            control::Trainer::resume(learner, env, provider)
        })
    }

    fn steps(&mut self, py: Python) -> PyResult<u64> {
        self.with(py, |trainer| Ok(trainer.steps()))
    }

    fn config(&mut self, py: Python) -> PyResult<String> {
        to_json(&self.with(py, |trainer| Ok(trainer.config().clone()))?)
    }

    fn train(&mut self, py: Python, steps: u64) -> PyResult<()> {
        let end = self.steps(py)?.saturating_add(steps);
        while self.steps(py)? < end {
            let started = Instant::now();
            self.with(py, |trainer| trainer.train_until(end, || started.elapsed() > SLICE))?;
            py.check_signals()?;
        }
        Ok(())
    }

    fn set(&mut self, py: Python, settings: &str) -> PyResult<()> {
        let settings = from_json(settings)?;
        self.with(py, |trainer| trainer.set(&settings))
    }

    fn evaluate(&mut self, py: Python, episodes: usize, seed: u64, test: bool) -> PyResult<String> {
        to_json(
            &self.with(py, |trainer| {
                trainer.evaluate(if test { Role::Test } else { Role::Validation }, episodes, seed)
            })?,
        )
    }

    fn policy(&mut self, py: Python) -> PyResult<Policy> {
        self.with(py, |trainer| trainer.policy()).map(Policy::from)
    }

    fn save(&mut self, py: Python, path: PathBuf) -> PyResult<()> {
        self.with(py, |trainer| trainer.save(&path))
    }

    fn close(&mut self) {
        self.inner = None;
    }
}
