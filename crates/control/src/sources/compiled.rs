//! A shared library or an FMU as a source.
//!
//! Its instances live in the worker, where a step is one call. They move to processes of their own once one has
//! crashed, or if they share state or are slow.

use std::rc::Rc;
use std::sync::Arc;

use rlsmith_base::Role;
use rlsmith_engine::executor::AFTER_CRASH;
use rlsmith_engine::{Activity, Monitor};
use rlsmith_env::{BatchEnv, Controller, EnvError, Frame, Spaces};
use rlsmith_native::fmu::{Unpacked, Wiring};
use rlsmith_native::{NativeBatch, Origin, Pace, Processes, Simulator, own_program};
use serde_json::{Map, Value};

use super::{Facts, Handling, Provider, Source};
use crate::spec::EnvSpec;

/// For a program without Python.
pub(super) struct NoPython;

impl Provider for NoPython {
    fn source(&self, _: &EnvSpec, _: Option<usize>, _: Arc<Monitor>) -> Box<dyn Source> {
        Box::new(Self)
    }
}

impl Source for NoPython {
    fn open(&mut self, _: Role, _: usize) -> Result<Box<dyn BatchEnv>, EnvError> {
        Err(EnvError::new("this environment needs the Python package; use its `rlsmith` command"))
    }
}

pub(super) struct Compiled {
    env: EnvSpec,
    monitor: Arc<Monitor>,
    pace: Rc<Pace>,
    /// The source that has the baseline.
    helper: Box<dyn Source>,
    may_disturb: bool,
    variation: Map<String, Value>,
    /// Whether instances need processes of their own, and whether they get them for fear of another crash.
    isolates: bool,
    contains_crashes: bool,
    simulator: Option<Box<dyn Simulator>>,
    /// Last, so that the files outlast all that uses them.
    unpacked: Option<Unpacked>,
}

impl Compiled {
    pub fn new(provider: &dyn Provider, env: &EnvSpec, max_instances: Option<usize>, monitor: Arc<Monitor>) -> Self {
        let contains_crashes = std::env::var_os(AFTER_CRASH).is_some();
        // Python's source imports Gymnasium, which takes longer than all else here.
        let provider = if env.has_python_baseline() { provider } else { &NoPython };
        Self {
            helper: provider.source(env, max_instances, monitor.clone()),
            env: env.clone(),
            monitor,
            pace: Rc::new(Pace::new(env.step_timeout_secs)),
            may_disturb: max_instances != Some(1),
            variation: Map::new(),
            isolates: false,
            contains_crashes,
            simulator: None,
            unpacked: None,
        }
    }

    fn is_apart(&self) -> bool {
        self.isolates || self.contains_crashes
    }

    fn origin(&mut self) -> Result<Origin, EnvError> {
        let file = self.env.folder.join(&self.env.name);
        let Some(wiring) = &self.env.fmu else { return Ok(Origin::Library(file)) };
        let unpacked = match &mut self.unpacked {
            Some(unpacked) => unpacked,
            none => none.insert(Unpacked::new(&file)?),
        };
        let mut names = self.env.task.names();
        names.info.extend(self.env.bare_metric().map(String::from));
        let wiring = Wiring { names: names.observation, info: names.info, ..wiring.clone() };
        Ok(Origin::Fmu(unpacked.path(), wiring.into()))
    }

    fn load(&mut self) -> Result<Box<dyn Simulator>, EnvError> {
        let origin = self.origin()?;
        if !self.is_apart() {
            let simulator = origin.load()?;
            if !simulator.description().is_solitary {
                return Ok(simulator);
            }
            self.isolates = true;
        }
        Ok(Box::new(Processes::start(origin, self.pace.clone())?))
    }

    fn batch(&mut self, role: Role, instances: usize) -> Result<NativeBatch, EnvError> {
        if self.env.showing.is_some() {
            return Err(EnvError::new("a library or an FMU draws no pictures; leave out --render and --video"));
        }
        let simulator = match self.simulator.take() {
            Some(simulator) => simulator,
            None => self.load()?,
        };
        let batch = NativeBatch::open(self.simulator.insert(simulator).as_ref(), instances, &self.env.args_for(role))?
            .usually(&self.variation)?
            .cut_off_at(self.env.max_episode_steps);
        Ok(if self.is_apart() { batch } else { batch.watched(self.monitor.clone(), self.pace.clone()) })
    }

    fn building<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        self.monitor.beat(Activity::Building);
        let result = work(self);
        self.monitor.beat(Activity::Outside);
        result
    }
}

impl Source for Compiled {
    fn open(&mut self, role: Role, instances: usize) -> Result<Box<dyn BatchEnv>, EnvError> {
        let batch = self.building(|own| own.batch(role, instances))?;
        Ok(Box::new(batch.reporting(&self.env.task.names().info, self.env.bare_metric())?))
    }

    fn facts(&mut self) -> Facts {
        let description = self.simulator.as_ref().map(|own| own.description());
        Facts {
            step_limit: description.and_then(|own| own.step_limit),
            file: Some(self.env.folder.join(&self.env.name)),
            info_keys: description.map(|own| own.info.clone()).unwrap_or_default(),
            is_isolated: self.isolates,
            can_isolate: own_program().is_some(),
            is_compiled: true,
            ..Facts::default()
        }
    }

    fn build_with(&mut self, args: &str) {
        self.variation = serde_json::from_str(args).unwrap_or_default();
    }

    fn handle(&mut self, handling: Handling) {
        if handling.isolates && !self.is_apart() {
            self.simulator = None;
        }
        self.isolates |= handling.isolates;
    }

    fn disturb(&mut self, role: Role, seed: u64) -> Result<(), EnvError> {
        if !self.may_disturb {
            return Ok(());
        }
        let mut other = self.building(|own| own.batch(role, 1))?;
        let mut frame = Frame::new(other.spaces(), 1);
        other.reset(0, seed, &mut frame).map(drop)
    }

    fn controller(&mut self, spaces: &Spaces, instances: usize) -> Result<Box<dyn Controller>, EnvError> {
        self.helper.controller(spaces, instances)
    }
}
