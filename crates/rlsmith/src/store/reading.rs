//! Reads a run without its lock, so also while it is going on.

use std::path::Path;

use rlsmith_base::Error;
use rlsmith_learn::Config;
use rusqlite::OpenFlags;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::formats::{damaged, open_database, read_json, trials_in};
use super::{DATABASE, MANIFEST, Manifest, RESULT};
use crate::Outcome;
use crate::request::{Goal, Request};
use crate::trial::{Trial, Tried, Values};

pub(crate) fn read_manifest(folder: &Path) -> Result<Manifest, Error> {
    let path = folder.join(MANIFEST);
    if !path.exists() {
        return Err(Error::Input(format!(
            "{} is not a run: it has no {MANIFEST}. Give the folder that `fit` or `train` wrote",
            folder.display()
        )));
    }
    let manifest: Manifest = read_json(&path)?;
    manifest.request.clone().validated().map_err(|error| damaged(&path, error))?;
    manifest.checkup.iter().try_for_each(|checkup| checkup.spaces.validate()).map_err(|error| damaged(&path, error))?;
    Ok(manifest)
}

/// A run's request, and the cap that it put on episodes.
pub fn read_request(folder: &Path) -> Result<(Request, Option<u64>), Error> {
    read_manifest(folder).map(|manifest| (manifest.request, manifest.checkup.map(|checkup| checkup.episode_cap)))
}

/// The trials as programs are given them.
pub fn trials_json(folder: &Path) -> Result<Vec<Value>, Error> {
    Ok(read_trials_as::<Values>(folder)?.iter().map(Trial::to_json).collect())
}

/// The trials of a run, which may still be going on.
pub fn read_trials(folder: &Path) -> Result<Vec<Trial>, Error> {
    if let Goal::Tune(_) = read_manifest(folder)?.request.goal {
        return Err(Error::Input(format!(
            "{} tuned an outside trainer, whose settings are not rlsmith's; give a run of `fit` or `train`",
            folder.display()
        )));
    }
    read_trials_as(folder)
}

/// `None` unless the run has finished.
pub(crate) fn read_result<T: DeserializeOwned>(folder: &Path) -> Result<Option<T>, Error> {
    let path = folder.join(RESULT);
    path.exists().then(|| read_json(&path)).transpose()
}

pub(crate) fn read_trials_as<C: Tried>(folder: &Path) -> Result<Vec<Trial<C>>, Error> {
    read_manifest(folder)?;
    let path = folder.join(DATABASE);
    trials_in(&open_database(&path, OpenFlags::SQLITE_OPEN_READ_ONLY)?, &path)
}

/// The settings of a run's best few trials, its winner first.
pub fn best_configs(folder: &Path) -> Result<Vec<Config>, Error> {
    let mut trials = read_trials(folder)?;
    let winner = read_result::<Outcome>(folder)?.map(|outcome| outcome.details.best_trial);
    trials.retain(|trial| trial.best.is_some());
    let merit = |trial: &Trial| if Some(trial.id) == winner { f64::MAX } else { trial.score().unwrap_or(f64::MIN) };
    trials.sort_by(|a, b| merit(b).total_cmp(&merit(a)));
    let mut configs: Vec<Config> = Vec::new();
    for trial in trials {
        if configs.len() < 3 && !configs.contains(&trial.config) {
            configs.push(trial.config);
        }
    }
    match configs.is_empty() {
        true => Err(Error::Input(format!(
            "{} has no finished trial to start from; resume it, or leave out --from",
            folder.display()
        ))),
        false => Ok(configs),
    }
}
