//! Python environments as batches. A step crosses once for the whole batch, through arrays that both sides keep.

use std::sync::Arc;

use numpy::{PyArray1, PyArrayMethods};
use pyo3::prelude::*;
use pyo3::types::PyList;
use rlsmith::internal::base::Role;
use rlsmith::internal::control::{EnvSpec, Facts, Handling, Provider, Source};
use rlsmith::internal::engine::{Activity, Monitor};
use rlsmith::internal::env::{BatchEnv, Controller, EnvError, Frame, InfoTally, Spaces};
use rlsmith::internal::logs::MinariReader;

use crate::caller::Caller;
use crate::controller::PythonController;
use crate::convert::{Raised, from_json, to_json};
use crate::plain::Plain;

pub struct Gymnasium {
    /// Its method `source` makes a `rlsmith._bridge.source.Source` from the tuple of that one's first arguments.
    pub maker: Py<PyAny>,
    pub raised: Raised,
}

impl Provider for Gymnasium {
    fn source(&self, env: &EnvSpec, max_instances: Option<usize>, monitor: Arc<Monitor>) -> Box<dyn Source> {
        let caller = Caller { monitor: monitor.clone(), raised: self.raised.clone() };
        let source = caller.call(Activity::Building, |py| {
            self.maker.call_method1(py, "source", ((to_json(env)?, max_instances, Heartbeat(monitor)),))
        });
        Box::new(PythonSource { source, caller })
    }

    fn minari(&self) -> Option<MinariReader> {
        Some(Arc::new(|folder| {
            Python::attach(|py| {
                let read = || py.import("rlsmith._minari")?.call_method1("as_npz", (folder,))?.extract();
                read().map_err(|error: PyErr| error.value(py).to_string())
            })
        }))
    }
}

/// Lets a batch show that it is alive between one instance's step and the next's.
#[pyclass(frozen)]
pub struct Heartbeat(Arc<Monitor>);

#[pymethods]
impl Heartbeat {
    fn beat(&self) {
        self.0.beat(Activity::Stepping);
    }
}

struct PythonSource {
    source: Result<Py<PyAny>, EnvError>,
    caller: Caller,
}

impl Source for PythonSource {
    fn open(&mut self, role: Role, instances: usize) -> Result<Box<dyn BatchEnv>, EnvError> {
        let source = self.source.as_ref().map_err(EnvError::clone)?;
        let arguments = (role as usize, instances);
        let must_build =
            Python::attach(|py| source.call_method1(py, "must_build", arguments)?.is_truthy(py)).unwrap_or(true);
        self.caller.call(if must_build { Activity::Building } else { Activity::Stepping }, |py| {
            let batch = source.bind(py).call_method1("open", arguments)?;
            let array = |name| batch.getattr(name)?.call_method0("ravel");
            Ok(Box::new(PythonBatch {
                spaces: from_json(&batch.getattr("spaces_json")?.extract::<String>()?)?,
                instances: batch.getattr("size")?.extract()?,
                distinct_episodes: batch.getattr("distinct_episodes")?.extract()?,
                actions: array("actions")?.cast_into()?.unbind(),
                observations: array("observations")?.cast_into()?.unbind(),
                outcomes: array("outcomes")?.cast_into()?.unbind(),
                masks: array("masks")?.cast_into()?.unbind(),
                infos: array("infos")?.cast_into()?.unbind(),
                turns: array("turns")?.cast_into()?.unbind(),
                step: batch.getattr("step")?.unbind(),
                plain: Plain::of(&batch)?,
                faults: batch.getattr("faults")?.cast_into()?.unbind(),
                batch: batch.unbind(),
                caller: self.caller.clone(),
            }) as Box<dyn BatchEnv>)
        })
    }

    fn build_with(&mut self, args: &str) {
        if let Ok(source) = &self.source {
            _ = Python::attach(|py| source.setattr(py, "variation", args));
        }
    }

    fn handle(&mut self, handling: Handling) {
        if let Ok(source) = &self.source {
            let arguments = (handling.isolates, handling.ignores_observed_mask, handling.leaves_lists_out);
            _ = self.caller.call(Activity::Building, |py| source.call_method1(py, "handle", arguments));
        }
    }

    fn disturb(&mut self, role: Role, seed: u64) -> Result<(), EnvError> {
        let source = self.source.as_ref().map_err(EnvError::clone)?;
        self.caller.call(Activity::Building, |py| source.call_method1(py, "disturb", (role as usize, seed)).map(drop))
    }

    fn controller(&mut self, spaces: &Spaces, instances: usize) -> Result<Box<dyn Controller>, EnvError> {
        let source = self.source.as_ref().map_err(EnvError::clone)?;
        self.caller.call(Activity::Building, |py| {
            let controller = source.bind(py).call_method1("controller", (to_json(spaces)?, instances))?;
            Ok(Box::new(PythonController::new(controller, spaces, self.caller.clone())?) as Box<dyn Controller>)
        })
    }

    fn facts(&mut self) -> Facts {
        let facts =
            |source: &Py<PyAny>, py: Python| from_json(&source.call_method0(py, "facts")?.extract::<String>(py)?);
        self.source.as_ref().ok().and_then(|source| Python::attach(|py| facts(source, py)).ok()).unwrap_or_default()
    }
}

impl Drop for PythonSource {
    fn drop(&mut self) {
        if let Ok(source) = &self.source {
            _ = Python::attach(|py| source.call_method0(py, "close"));
        }
    }
}

struct PythonBatch {
    spaces: Spaces,
    instances: usize,
    distinct_episodes: Option<usize>,
    actions: Py<PyArray1<f64>>,
    observations: Py<PyArray1<f64>>,
    /// For each instance: reward, terminated, truncated, and the metric or NaN.
    outcomes: Py<PyArray1<f64>>,
    masks: Py<PyArray1<bool>>,
    infos: Py<PyArray1<f64>>,
    turns: Py<PyArray1<f64>>,
    step: Py<PyAny>,
    /// It takes that method's place.
    plain: Option<Plain>,
    /// Pairs of an instance and what went wrong in it.
    faults: Py<PyList>,
    batch: Py<PyAny>,
    caller: Caller,
}

impl PythonBatch {
    fn take_faults(&self, py: Python, frame: &mut Frame) -> PyResult<()> {
        let faults = self.faults.bind(py);
        if faults.is_empty() {
            return Ok(());
        }
        let taken: Vec<(usize, String)> = faults.extract()?;
        frame.faults.extend(taken.into_iter().map(|(instance, message)| (instance, EnvError::new(message))));
        faults.del_slice(0, faults.len())
    }

    fn read_observations(&self, py: Python, frame: &mut Frame) -> PyResult<()> {
        self.take_faults(py, frame)?;
        frame.observations.copy_from_slice(self.observations.bind(py).try_readonly()?.as_slice()?);
        if self.spaces.masked {
            frame.masks.copy_from_slice(self.masks.bind(py).try_readonly()?.as_slice()?);
        }
        if !frame.turns.is_empty() {
            frame.turns.copy_from_slice(self.turns.bind(py).try_readonly()?.as_slice()?);
        }
        if !frame.infos.is_empty() {
            frame.infos.copy_from_slice(self.infos.bind(py).try_readonly()?.as_slice()?);
        }
        Ok(())
    }
}

impl BatchEnv for PythonBatch {
    fn spaces(&self) -> &Spaces {
        &self.spaces
    }

    fn instances(&self) -> usize {
        self.instances
    }

    fn distinct_episodes(&self) -> Option<usize> {
        self.distinct_episodes
    }

    fn tally_info(&mut self) {
        self.plain = None;
        _ = Python::attach(|py| self.batch.call_method0(py, "tally_info"));
    }

    fn info_tallies(&self, instance: usize) -> Vec<InfoTally> {
        let rows = Python::attach(|py| self.batch.call_method1(py, "info_tallies", (instance,))?.extract::<Vec<_>>(py));
        let tally = |(name, total, last, lowest, rose, fell)| InfoTally { name, total, last, lowest, rose, fell };
        rows.unwrap_or_default().into_iter().map(tally).collect()
    }

    fn show_state(&mut self) {
        _ = Python::attach(|py| self.batch.setattr(py, "shows_state", true));
    }

    fn goal_rewards(&mut self, achieved: &[f64], desired: &[f64]) -> Result<Option<Vec<f64>>, EnvError> {
        self.caller.call(Activity::Stepping, |py| {
            let goals = (PyArray1::from_slice(py, achieved), PyArray1::from_slice(py, desired));
            self.batch.call_method1(py, "goal_rewards", goals)?.extract(py)
        })
    }

    fn vary(&mut self, instance: usize, args: &str, options: &str) -> Result<(), EnvError> {
        let vary = |py: Python, may_build: bool| {
            self.batch.call_method1(py, pyo3::intern!(py, "vary"), (instance, args, options, may_build))?.is_truthy(py)
        };
        // Building gets longer to answer than a step does, so it is a call of its own.
        if !self.caller.call(Activity::Stepping, |py| vary(py, false))? {
            self.caller.call(Activity::Building, |py| vary(py, true))?;
        }
        Ok(())
    }

    fn reset_all(&mut self, seeds: &[u64], frame: &mut Frame) -> Result<(), EnvError> {
        self.caller.call(Activity::Stepping, |py| {
            self.batch.call_method1(py, "reset_all", (seeds,))?;
            self.read_observations(py, frame)
        })
    }

    fn reset(&mut self, instance: usize, seed: u64, frame: &mut Frame) -> Result<bool, EnvError> {
        self.caller.call(Activity::Stepping, |py| {
            let is_ready = self.batch.call_method1(py, pyo3::intern!(py, "reset"), (instance, seed))?.is_truthy(py)?;
            self.take_faults(py, frame)?;
            // Only this instance's rows, or a large batch of short episodes would copy itself over and over.
            let row = frame.observation_mut(instance);
            row.copy_from_slice(
                &self.observations.bind(py).try_readonly()?.as_slice()?[instance * row.len()..][..row.len()],
            );
            let row = frame.mask_mut(instance);
            row.copy_from_slice(&self.masks.bind(py).try_readonly()?.as_slice()?[instance * row.len()..][..row.len()]);
            let len = frame.info(instance).len();
            let row = instance * len..(instance + 1) * len;
            frame.infos[row.clone()].copy_from_slice(&self.infos.bind(py).try_readonly()?.as_slice()?[row]);
            if !frame.turns.is_empty() {
                let row = frame.turn_slots(instance);
                frame.turns[row.clone()].copy_from_slice(&self.turns.bind(py).try_readonly()?.as_slice()?[row]);
            }
            Ok(is_ready)
        })
    }

    fn step(&mut self, actions: &[f64], frame: &mut Frame) -> Result<(), EnvError> {
        self.caller.call(Activity::Stepping, |py| {
            self.actions.bind(py).try_readwrite()?.as_slice_mut()?.copy_from_slice(actions);
            match &self.plain {
                Some(plain) => {
                    let targets = [self.observations.bind(py), self.outcomes.bind(py)];
                    plain.step(self.batch.bind(py), targets, &self.caller.monitor)?;
                }
                None => drop(self.step.call0(py)?),
            }
            let outcomes = self.outcomes.bind(py).try_readonly()?;
            for (instance, &[reward, terminated, truncated, metric]) in
                outcomes.as_slice()?.as_chunks().0.iter().enumerate()
            {
                frame.rewards[instance] = reward;
                frame.metrics[instance] = (!metric.is_nan()).then_some(metric);
                frame.terminated[instance] = terminated != 0.0;
                frame.truncated[instance] = truncated != 0.0;
            }
            self.read_observations(py, frame)
        })
    }
}

impl Drop for PythonBatch {
    fn drop(&mut self) {
        _ = self.caller.call(Activity::Stepping, |py| self.batch.call_method0(py, "release"));
    }
}
