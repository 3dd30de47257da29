//! What is read from a run's folder, also while the run is going on.

use std::path::{Path, PathBuf};

use rlsmith_base::Error;
use rlsmith_control::{self as control, Baseline, Control, EnvCheck, EnvSpec};
use rlsmith_engine::Trial;
use rlsmith_engine::report::{self, Reported};
use rlsmith_engine::store::{self, Manifest};
use rlsmith_external::{Code, External};
use rlsmith_language::Language;
use rlsmith_learn::Config;
use rlsmith_offline::Offline;
use serde_json::{Map, Value};

use crate::request::{Goal, Request};

#[derive(Default)]
pub struct Reporting {
    /// For the page; by default it goes in the run's folder.
    pub out: Option<PathBuf>,
    pub tensorboard: bool,
    /// Laid over the fields that the run was given.
    pub about: Map<String, Value>,
}

pub fn report(folder: &Path, reporting: &Reporting) -> Result<Reported, Error> {
    control::check_about(&reporting.about).map_err(Error::Input)?;
    let out = reporting.out.as_deref();
    match Request::read(folder)?.goal {
        Goal::Control(mut own) => {
            own.about.extend(reporting.about.clone());
            report::write::<Control>(folder, &own, out, reporting.tensorboard)
        }
        Goal::Offline(own) => report::write::<Offline>(folder, &own, out, reporting.tensorboard),
        Goal::Tune(own) if own.study.editing.is_some() => {
            report::write::<Code>(folder, &own, out, reporting.tensorboard)
        }
        Goal::Tune(own) => report::write::<External>(folder, &own, out, reporting.tensorboard),
        Goal::Language(own) => report::write::<Language>(folder, &own, out, reporting.tensorboard),
    }
}

/// Without the fields that only their problem understands.
pub fn read_trials(folder: &Path) -> Result<Vec<Trial>, Error> {
    store::read_trials(folder)
}

fn control_request(folder: &Path) -> Result<control::Request, Error> {
    match Request::read(folder)?.goal {
        Goal::Control(own) => Ok(own),
        Goal::Tune(_) => Err(Error::Input(format!(
            "{} tuned an outside trainer, whose settings are not rlsmith's; give a run of `fit` or `train`",
            folder.display()
        ))),
        Goal::Offline(_) => Err(Error::Input(format!(
            "{} learned from logs alone, so it has no simulator or simulator's settings; to play it, name one with --env",
            folder.display()
        ))),
        Goal::Language(_) => {
            Err(Error::Input(format!("{} is a run of a language task; give one of a simulator", folder.display())))
        }
    }
}

/// A run's environment, and the cap that it put on episodes. It has neither logs, which only training needs, nor a
/// baseline that was an object.
pub(crate) fn read_env(folder: &Path) -> Result<(EnvSpec, Option<u64>), Error> {
    let mut env = EnvSpec { logs: None, ..control_request(folder)?.env };
    env.baseline.take_if(|baseline| matches!(baseline, Baseline::Object(_)));
    Ok((env, EnvCheck::stored(&Manifest::read(folder)?)?.map(|check| check.episode_cap)))
}

/// The settings of a run's best few trials, its winner first.
pub fn best_configs(folder: &Path) -> Result<Vec<Config>, Error> {
    control_request(folder)?;
    control::best_configs(folder)
}
