//! A baseline in Python. Each step crosses through arrays that both sides keep.

use numpy::{PyArray1, PyArrayMethods};
use pyo3::intern;
use pyo3::prelude::*;
use rlsmith::internal::engine::Activity;
use rlsmith::internal::env::{Controller, EnvError, Slot, Spaces};

use crate::caller::Caller;

/// Around a `rlsmith._bridge.controller.Controller`.
pub struct PythonController {
    observation: Py<PyArray1<f64>>,
    mask: Py<PyArray1<bool>>,
    action: Py<PyArray1<f64>>,
    controller: Py<PyAny>,
    slots: Vec<Slot>,
    reward: f64,
    caller: Caller,
}

impl PythonController {
    pub fn new(controller: Bound<PyAny>, spaces: &Spaces, caller: Caller) -> PyResult<Self> {
        Ok(Self {
            observation: controller.getattr("observation")?.cast_into()?.unbind(),
            mask: controller.getattr("mask")?.cast_into()?.unbind(),
            action: controller.getattr("action")?.cast_into()?.unbind(),
            controller: controller.unbind(),
            slots: spaces.action.slots(),
            reward: f64::NAN,
            caller,
        })
    }
}

impl Controller for PythonController {
    fn begin(&mut self, instance: usize, seed: u64) -> Result<(), EnvError> {
        self.caller.call(Activity::Stepping, |py| self.controller.call_method1(py, "begin", (instance, seed)).map(drop))
    }

    fn reward(&mut self, _: usize, reward: f64) {
        self.reward = reward;
    }

    fn act(&mut self, instance: usize, observation: &[f64], mask: &[bool], action: &mut [f64]) -> Result<(), EnvError> {
        self.caller.call(Activity::Stepping, |py| {
            self.observation.bind(py).try_readwrite()?.as_slice_mut()?.copy_from_slice(observation);
            self.mask.bind(py).try_readwrite()?.as_slice_mut()?.copy_from_slice(mask);
            self.controller.call_method1(py, intern!(py, "act"), (instance, self.reward))?;
            action.copy_from_slice(self.action.bind(py).try_readonly()?.as_slice()?);
            Ok(())
        })?;
        let is_unfit = |(slot, value): &(&Slot, &f64)| {
            !value.is_finite()
                || (slot.as_action_choice().is_some() && (value.fract() != 0.0 || !slot.contains(**value)))
        };
        match self.slots.iter().zip(&*action).find(is_unfit) {
            Some((_, value)) => Err(EnvError::new(format!(
                "the baseline chose {value}, which is not in the action space; have it return a member of that"
            ))),
            None => Ok(()),
        }
    }
}
