//! Who plays where, for the commands that take a run, an environment or both.

use std::path::Path;

use rlsmith_base::Error;
use rlsmith_control::{self as control, Calibration, EnvSpec, Stressed, Survey};
use rlsmith_engine::Observer;
use rlsmith_policy::Policy;
use serde_json::Map;

use crate::host::{Host, environments_for};
use crate::stored::read_env;

pub struct Stage {
    /// `None` if the environment's baseline plays alone.
    pub policy: Option<Policy>,
    pub env: EnvSpec,
    /// These two are the run's, where they still apply.
    pub episode_cap: Option<u64>,
    pub worst_seen: Option<f64>,
}

impl Stage {
    /// Without `env` it is the run's own. `adjust` lays the user's options over it.
    pub fn new(
        run: Option<&Path>,
        env: Option<EnvSpec>,
        adjust: impl FnOnce(EnvSpec) -> EnvSpec,
    ) -> Result<Self, Error> {
        let policy = run.map(Policy::load).transpose()?;
        let own_run = run.filter(|_| env.is_none());
        let (stored, episode_cap) = match (env, run) {
            (Some(env), _) => (env, None),
            (None, Some(run)) if run.is_dir() => read_env(run)?,
            (None, _) => {
                return Err(Error::Input("a policy file does not name its environment; give one with --env".into()));
            }
        };
        if stored.is_object && own_run.is_some() {
            return Err(Error::Input(format!(
                "this run was given `{}` as an object, which is not stored; name it with --env FILE:NAME",
                stored.name
            )));
        }
        let env = EnvSpec { logs: None, ..adjust(stored.clone()).resolved(&Map::new())? };
        if policy.is_none() && env.baseline.is_none() {
            return Err(Error::Input("there is nothing to play; give a run, or a controller with --baseline".into()));
        }
        let is_same_test =
            EnvSpec { baseline: stored.baseline.clone(), limits: stored.limits.clone(), ..env.clone() } == stored;
        let worst_seen = own_run.filter(|_| is_same_test).map(control::worst_seen).transpose()?.flatten();
        Ok(Self { policy, env, episode_cap, worst_seen })
    }

    /// By default the page goes in `run`.
    pub fn stress(
        self,
        run: Option<&Path>,
        survey: Survey,
        host: Option<&dyn Host>,
        observer: &mut dyn Observer,
    ) -> Result<Stressed, Error> {
        let out = survey.out.or(run.filter(|run| run.is_dir()).map(|run| run.join("stress.html")));
        let survey = Survey { env: self.env, out, ..survey };
        control::stress(
            self.policy.as_ref(),
            &survey,
            self.episode_cap,
            &environments_for(&survey.env, host)?,
            observer,
        )
    }
}

pub fn calibrate(survey: Survey, host: Option<&dyn Host>, observer: &mut dyn Observer) -> Result<Calibration, Error> {
    control::calibrate(&survey, &environments_for(&survey.env, host)?, observer)
}
