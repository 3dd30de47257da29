//! Reads a run without its lock, so also while it is going on.

use std::path::Path;

use rlsmith_base::Error;
use rusqlite::OpenFlags;
use serde::de::DeserializeOwned;

use super::files::{damaged, open_database, read_json, trials_in};
use super::{DATABASE, MANIFEST, Manifest, RESULT};
use crate::trial::{Detail, Trial};

impl Manifest {
    pub(crate) fn new(request: serde_json::Value, format: u64) -> Self {
        Self { format, request, ..Self::default() }
    }

    pub fn read(folder: &Path) -> Result<Self, Error> {
        let path = folder.join(MANIFEST);
        if !path.exists() {
            return Err(Error::Input(format!(
                "{} is not a run: it has no {MANIFEST}. Give the folder that `fit` or `train` wrote",
                folder.display()
            )));
        }
        let manifest = read_json(&path)?;
        Ok(Self { path, ..manifest })
    }

    pub fn request<T: DeserializeOwned>(&self) -> Result<T, Error> {
        T::deserialize(&self.request).map_err(|error| self.damaged(error))
    }

    pub fn check<T: DeserializeOwned>(&self) -> Result<Option<T>, Error> {
        self.check.as_ref().map(T::deserialize).transpose().map_err(|error| self.damaged(error))
    }

    /// For contents that read well but make no sense.
    pub fn damaged(&self, cause: impl std::fmt::Display) -> Error {
        damaged(&self.path, cause)
    }
}

/// `None` unless the run has finished.
pub fn read_result<T: DeserializeOwned>(folder: &Path) -> Result<Option<T>, Error> {
    let path = folder.join(RESULT);
    path.exists().then(|| read_json(&path)).transpose()
}

pub fn read_trials<D: Detail>(folder: &Path) -> Result<Vec<Trial<D>>, Error> {
    Manifest::read(folder)?;
    let path = folder.join(DATABASE);
    trials_in(&open_database(&path, OpenFlags::SQLITE_OPEN_READ_ONLY)?, &path)
}
