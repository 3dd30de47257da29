//! What `stress` and `calibrate` share: one environment, built again and again with arguments from ranges.

use std::path::PathBuf;

use rlsmith_base::Error;
use rlsmith_engine::{Observer, Supervisor, platform};
use serde::Deserialize;

use crate::jobs::workers;
use crate::sources::Environments;
use crate::spec::EnvSpec;
use crate::task::ArgumentRange;

const DEFAULT_BUDGET_SECS: f64 = 60.0;

#[derive(Clone, Debug, Default, Deserialize)]
pub struct Survey {
    /// Its task's `vary` has the ranges.
    pub env: EnvSpec,
    pub secs: Option<f64>,
    pub seed: u64,
    pub jobs: Option<usize>,
    /// For the page.
    pub out: Option<PathBuf>,
}

impl Survey {
    pub(crate) fn ranges(&self) -> Result<&[ArgumentRange], Error> {
        self.env.validate()?;
        if self.env.task.vary.is_empty() {
            return Err(Error::Input("no argument has a range; give each one, as in --vary mass=0.5:2".into()));
        }
        Ok(&self.env.task.vary)
    }

    pub(crate) fn budget_secs(&self) -> f64 {
        self.secs.unwrap_or(DEFAULT_BUDGET_SECS)
    }

    /// Each worker keeps one instance, since few arguments are tried twice.
    pub(crate) fn supervisor<'a>(
        &self,
        mut env: EnvSpec,
        environments: &Environments,
        observer: &'a mut dyn Observer,
    ) -> Result<Supervisor<'a>, Error> {
        let jobs = self.jobs.unwrap_or_else(platform::cores).max(1);
        env.max_envs = Some(env.max_envs.map_or(jobs, |most| most.min(jobs)));
        env.no_native = true;
        env.task.vary.clear();
        Supervisor::local(&workers(&env, environments, self.jobs), observer)
    }
}
