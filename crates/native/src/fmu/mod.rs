//! Co-simulation FMUs of FMI 2 and 3, as a task file wires them. docs/fmu.md specifies it.

mod api;
mod archive;
mod bus;
mod listing;
mod model;
mod plan;
mod run;
mod signal;
mod wiring;
mod xml;

use std::path::Path;
use std::rc::Rc;

use rlsmith_env::EnvError;

use self::api::Api;
pub use self::archive::Unpacked;
pub use self::listing::Listing;
use self::model::Model;
use self::plan::Plan;
pub use self::wiring::{Wiring, formula_name};
use crate::{Description, Instances, Simulator};

pub(crate) struct Fmu {
    api: Rc<Api>,
    plan: Rc<Plan>,
}

impl Fmu {
    pub fn load(folder: &Path, wiring: &Wiring) -> Result<Self, EnvError> {
        let plan = Plan::new(archive::model_in(folder)?, wiring).map_err(EnvError::new)?;
        Ok(Self { api: Rc::new(Api::load(folder, &plan.model)?), plan: Rc::new(plan) })
    }
}

impl Simulator for Fmu {
    fn description(&self) -> &Description {
        &self.plan.description
    }

    fn open(&self, count: usize) -> Result<Box<dyn Instances>, EnvError> {
        Ok(Box::new(run::Runs::new(&self.api, self.plan.clone(), count)?))
    }
}

impl Wiring {
    /// Finds its mistakes, without running any of the FMU's code.
    pub fn check_against(&self, file: &Path) -> Result<(), String> {
        Plan::new(Model::of_archive(file)?.0, self).map(drop)
    }
}
