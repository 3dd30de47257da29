//! Reads a run without its lock, so also while it is going on.

use std::path::Path;
use std::time::Duration;

use rlsmith_base::{Error, unwritable};
use rusqlite::OpenFlags;
use serde::de::DeserializeOwned;

use super::files::{damaged, open_database, read_json, trials_in};
use super::{DATABASE, MANIFEST, Manifest, RESULT};
use crate::platform::FileSystem;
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
    read_attachment(folder, RESULT)
}

pub fn read_trials<D: Detail>(folder: &Path) -> Result<Vec<Trial<D>>, Error> {
    Manifest::read(folder)?;
    let path = folder.join(DATABASE);
    let file_system = FileSystem::of(&folder.join(MANIFEST));
    if !file_system.shares_memory {
        // Its locks cannot be trusted, and a copy that was made during a commit does not check out.
        let again = |_| {
            std::thread::sleep(Duration::from_millis(100));
            trials_in_copy(folder)
        };
        return trials_in_copy(folder).or_else(again).or_else(again);
    }
    match open_database(&path, OpenFlags::SQLITE_OPEN_READ_ONLY, file_system) {
        // An unfinished run's database can only be read where SQLite may write its index beside it.
        Err(Error::Failed(_)) => trials_in_copy(folder),
        opened => trials_in(&opened?, &path),
    }
}

fn trials_in_copy<D: Detail>(folder: &Path) -> Result<Vec<Trial<D>>, Error> {
    let path = folder.join(DATABASE);
    let copy = copy_of_database(folder).map_err(|error| unwritable(&std::env::temp_dir(), error))?;
    // Nobody else knows the copy.
    let private = FileSystem { has_locks: cfg!(not(unix)), shares_memory: false };
    let opened = open_database(&copy.path().join(DATABASE), OpenFlags::SQLITE_OPEN_READ_WRITE, private);
    let in_place = |error: Error| {
        Error::Input(error.to_string().replace(&*copy.path().to_string_lossy(), &folder.to_string_lossy()))
    };
    trials_in(&opened.map_err(in_place)?, &path)
}

fn copy_of_database(folder: &Path) -> std::io::Result<tempfile::TempDir> {
    let copy = tempfile::tempdir()?;
    for name in ["", "-wal", "-journal"].map(|ending| format!("{DATABASE}{ending}")) {
        match std::fs::read(folder.join(&name)) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => {}
            bytes => std::fs::write(copy.path().join(name), bytes?)?,
        }
    }
    Ok(copy)
}

/// A run of an earlier release may lack it.
pub fn read_attachment<T: DeserializeOwned>(folder: &Path, name: &str) -> Result<Option<T>, Error> {
    let path = folder.join(name);
    path.exists().then(|| read_json(&path)).transpose()
}

/// Refuses a finished run whose artifact, if it has one under this `name`, is missing or damaged.
pub fn verify_artifact(
    folder: &Path,
    name: Option<&str>,
    verify: impl FnOnce(&[u8]) -> Result<(), String>,
) -> Result<(), Error> {
    let Some(path) = name.map(|name| folder.join(name)) else { return Ok(()) };
    let bytes = if path.is_file() { std::fs::read(&path) } else { Err(std::io::ErrorKind::NotFound.into()) };
    bytes.map_err(|error| error.to_string()).and_then(|bytes| verify(&bytes)).map_err(|problem| {
        Error::Input(format!(
            "{} is damaged or missing, so the run's result is not of that file: {problem}. Restore it from a copy; \
             a search also writes it anew when it is extended with `rlsmith resume --budget`",
            path.display()
        ))
    })
}
