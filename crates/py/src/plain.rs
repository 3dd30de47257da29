//! The loop over ordinary Gymnasium environments, for the commonest kind of step: an array, a float and no ending.
//! In Python that loop is a notable part of a small environment's time.

use numpy::{Element, PyArray1, PyArrayDyn, PyArrayMethods, PyUntypedArrayMethods};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyFloat, PyList};
use rlsmith::internal::engine::{Activity, Monitor};

type Any<'py> = Bound<'py, PyAny>;

/// Around a `rlsmith._bridge.single.Plain`.
pub struct Plain {
    steps: Py<PyList>,
    read_actions: Py<PyAny>,
    shape: Vec<usize>,
    may_hide_mask: bool,
}

fn copy<T: Element + Copy + Into<f64>>(array: &Bound<PyAny>, shape: &[usize], row: &mut [f64]) -> Option<()> {
    let array = array.cast_exact::<PyArrayDyn<T>>().ok().filter(|own| own.shape() == shape && own.is_c_contiguous())?;
    // SAFETY: no Python code runs while the slice lives, and Rust holds no other reference to the environment's array.
    let values = unsafe { array.as_slice() }.ok()?;
    row.iter_mut().zip(values).for_each(|(target, &value)| *target = value.into());
    Some(())
}

impl Plain {
    /// `None` if the batch's steps need more than that.
    pub fn of(batch: &Bound<PyAny>) -> PyResult<Option<Self>> {
        let plain = batch.call_method0("plain")?.extract::<Option<(Py<PyList>, Py<PyAny>, Vec<usize>, bool)>>()?;
        Ok(plain.map(|(steps, read_actions, shape, may_hide_mask)| Self { steps, read_actions, shape, may_hide_mask }))
    }

    /// `None` if the step is of another kind.
    fn take(
        &self,
        result: &Bound<PyAny>,
        index: usize,
        [observations, outcomes]: [&Bound<PyArray1<f64>>; 2],
    ) -> Option<()> {
        let (observation, reward, terminated, truncated, info): (Any, Any, Any, Any, Any) = result.extract().ok()?;
        let has_no_mask =
            |info: &Bound<PyDict>| matches!(info.contains(intern!(result.py(), "action_mask")), Ok(false));
        let is_harmless = !self.may_hide_mask || info.cast_exact::<PyDict>().is_ok_and(has_no_mask);
        if !is_harmless || terminated.is_truthy().ok()? || truncated.is_truthy().ok()? {
            return None;
        }
        let reward = reward.cast::<PyFloat>().ok()?.value();
        // SAFETY: these are the batch's own arrays, which no environment sees, and no Python code runs from here on.
        let (observations, outcomes) = unsafe { (observations.as_slice_mut().ok()?, outcomes.as_slice_mut().ok()?) };
        let len: usize = self.shape.iter().product();
        let row = &mut observations[index * len..][..len];
        copy::<f32>(&observation, &self.shape, row).or_else(|| copy::<f64>(&observation, &self.shape, row))?;
        outcomes[4 * index..][..3].copy_from_slice(&[reward, 0.0, 0.0]);
        Some(())
    }

    /// `targets` are the batch's observations and outcomes. Python takes every other kind of step.
    pub fn step(&self, batch: &Bound<PyAny>, targets: [&Bound<PyArray1<f64>>; 2], monitor: &Monitor) -> PyResult<()> {
        let py = batch.py();
        let actions = self.read_actions.bind(py).call0()?;
        for (index, (step, action)) in self.steps.bind(py).iter().zip(actions.try_iter()?).enumerate() {
            match step.call1((action?,)) {
                Ok(result) if self.take(&result, index, targets).is_some() => {}
                Ok(result) => drop(batch.call_method1(intern!(py, "take"), (index, result))?),
                Err(error) => drop(batch.call_method1(intern!(py, "lose"), (index, error.into_value(py)))?),
            }
            monitor.beat(Activity::Stepping);
        }
        Ok(())
    }
}
