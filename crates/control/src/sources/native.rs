//! Environments that are written in Rust.

use std::sync::Arc;

use rlsmith_base::Role;
use rlsmith_engine::Monitor;
use rlsmith_env::{BatchEnv, Controller, EnvError, Spaces, classic};

use super::{Facts, Provider, Source};
use crate::spec::EnvSpec;

/// A function from a number of instances to a batch.
pub(super) struct Native<F>(pub Arc<F>);

impl<F: Fn(usize) -> Result<Box<dyn BatchEnv>, EnvError> + Send + Sync + 'static> Provider for Native<F> {
    fn source(&self, _: &EnvSpec, _: Option<usize>, _: Arc<Monitor>) -> Box<dyn Source> {
        Box::new(Self(self.0.clone()))
    }
}

impl<F: Fn(usize) -> Result<Box<dyn BatchEnv>, EnvError>> Source for Native<F> {
    fn open(&mut self, _: Role, instances: usize) -> Result<Box<dyn BatchEnv>, EnvError> {
        self.0(instances)
    }

    fn facts(&mut self) -> Facts {
        Facts { is_compiled: true, ..Facts::default() }
    }
}

/// A built-in port, with the source that has its baseline.
pub(super) struct Ported {
    pub id: String,
    pub helper: Box<dyn Source>,
}

impl Source for Ported {
    fn open(&mut self, _: Role, instances: usize) -> Result<Box<dyn BatchEnv>, EnvError> {
        classic::open(&self.id, instances)
    }

    fn facts(&mut self) -> Facts {
        Facts { is_compiled: true, ..Facts::default() }
    }

    fn controller(&mut self, spaces: &Spaces, instances: usize) -> Result<Box<dyn Controller>, EnvError> {
        self.helper.controller(spaces, instances)
    }
}
