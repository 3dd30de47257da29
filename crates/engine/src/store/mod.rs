//! The run's folder. docs/runs.md specifies it.
//!
//! A file is written under a new name before the database points to it, and removed only afterwards. So at every
//! moment the folder holds one consistent state.

mod artifacts;
mod files;
mod format1;
mod reading;

use std::collections::HashSet;
use std::fs::File;
use std::path::{Path, PathBuf};

use rlsmith_base::files::{PARTIAL_PREFIX, write_atomically};
use rlsmith_base::{Error, unwritable};
use rusqlite::{Connection, OpenFlags, params};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

pub(crate) use self::artifacts::ArtifactKey;
use self::artifacts::Artifacts;
use self::files::{create_database, damaged, open_database, read_json, trials_in, write_json};
pub use self::format1::Manifest;
use self::format1::TrialRecord;
pub use self::reading::{read_attachment, read_result, read_trials, verify_artifact};
use crate::platform::FileSystem;
use crate::trial::{Detail, Trial};

const MANIFEST: &str = "run.json";
const DATABASE: &str = "trials.sqlite";
const RESULT: &str = "result.json";
const LOCK: &str = "lock";
const CHECKPOINTS: &str = "checkpoints";
const LOGS: &str = "logs";
const EXCHANGES: &str = "exchanges";
/// What was asked of a language model, with its replies and their cost.
pub const LEDGER: &str = "replies.jsonl";
/// Training rows that a model wrote.
pub const WRITTEN: &str = "written.jsonl";

/// What has been spent outside the trials' own records. Format 1 calls its table `tally`.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Usage {
    pub wall_secs: f64,
    pub env_steps: u64,
}

pub(crate) struct Store {
    /// As the user gave it.
    pub folder: PathBuf,
    pub absolute: PathBuf,
    format: u64,
    database: Connection,
    file_system: FileSystem,
    pub artifacts: Artifacts,
    _lock: File,
}

/// A folder under `runs/` that did not exist before.
fn new_folder(name: &str) -> std::io::Result<PathBuf> {
    let last_part = name.rsplit([':', '/', '\\']).find(|part| !part.is_empty()).unwrap_or("run");
    let stem: String =
        last_part.chars().map(|c| if c.is_alphanumeric() || c == '-' { c } else { '_' }).take(60).collect();
    std::fs::create_dir_all("runs")?;
    for number in 1.. {
        let folder = Path::new("runs").join(if number == 1 { stem.clone() } else { format!("{stem}-{number}") });
        match std::fs::create_dir(&folder) {
            Err(error) if error.kind() == std::io::ErrorKind::AlreadyExists => {}
            result => return result.map(|()| folder),
        }
    }
    unreachable!("numbers do not run out")
}

fn lock(folder: &Path) -> Result<File, Error> {
    let path = folder.join(LOCK);
    let file = File::options().create(true).append(true).open(&path);
    let file = file.map_err(|error| {
        Error::Input(format!("cannot write in {}: {error}; use a folder that you can write in", folder.display()))
    })?;
    match file.try_lock() {
        Err(std::fs::TryLockError::WouldBlock) => Err(Error::Input(format!(
            "another rlsmith process is working in {}; wait for it or stop it",
            folder.display()
        ))),
        // Some network file systems have no locks, and a run must still work there.
        _ => Ok(file),
    }
}

impl Store {
    /// Makes a run's folder. One that holds anything is refused.
    pub fn create(out: Option<PathBuf>, name: &str, manifest: &Manifest) -> Result<Self, Error> {
        let shown = out.clone().unwrap_or("runs".into());
        let refuse = |error| {
            Error::Input(format!("cannot write in {}: {error}; choose another folder with --out", shown.display()))
        };
        if shown.to_str().is_none() {
            return Err(refuse(std::io::Error::other("its name is not valid Unicode")));
        }
        let folder =
            out.map_or_else(|| new_folder(name), |out| std::fs::create_dir_all(&out).map(|()| out)).map_err(refuse)?;
        let is_leftover = |entry: &std::fs::DirEntry| {
            entry.file_name() == LOCK || entry.file_name().to_string_lossy().starts_with(PARTIAL_PREFIX)
        };
        if !folder.read_dir().map_err(refuse)?.flatten().all(|entry| is_leftover(&entry)) {
            let other_remedy =
                if folder.join(MANIFEST).exists() { ", or go on with that run with `rlsmith resume`" } else { "" };
            return Err(Error::Input(format!(
                "{} is not empty, and nothing is ever overwritten; choose another folder with --out{other_remedy}",
                folder.display()
            )));
        }
        let lock = lock(&folder)?;
        write_json(&folder.join(MANIFEST), manifest.format, manifest).map_err(refuse)?;
        Self::connect(folder, manifest.format, lock, true)
    }

    pub fn open(folder: &Path) -> Result<(Self, Manifest), Error> {
        Manifest::read(folder)?;
        let lock = lock(folder)?;
        // Read again, since the lock's last holder may have changed it.
        let manifest = Manifest::read(folder)?;
        let has_not_begun = manifest.check.is_none() && !folder.join(LOGS).exists();
        Ok((Self::connect(folder.into(), manifest.format, lock, has_not_begun)?, manifest))
    }

    fn connect(folder: PathBuf, format: u64, lock: File, may_create: bool) -> Result<Self, Error> {
        let path = folder.join(DATABASE);
        let file_system = FileSystem::of(&folder.join(MANIFEST));
        if may_create && !path.exists() {
            create_database(&path, file_system).map_err(|error| unwritable(&path, error))?;
        }
        let database = open_database(&path, OpenFlags::SQLITE_OPEN_READ_WRITE, file_system)?;
        let artifacts = Artifacts::read(&database).map_err(|error| damaged(&path, error))?;
        let absolute = std::path::absolute(&folder).map_err(|error| unwritable(&folder, error))?;
        Ok(Self { folder, absolute, format, database, file_system, artifacts, _lock: lock })
    }

    /// For the database.
    pub fn damaged(&self, cause: impl std::fmt::Display) -> Error {
        damaged(&self.folder.join(DATABASE), cause)
    }

    pub fn trials<D: Detail>(&self) -> Result<Vec<Trial<D>>, Error> {
        trials_in(&self.database, &self.folder.join(DATABASE))
    }

    pub fn usage(&self) -> Result<Usage, Error> {
        let read = |row: &rusqlite::Row| {
            let wall_secs = row.get::<_, f64>(0)?.clamp(0.0, 1e9);
            Ok(Usage { wall_secs, env_steps: row.get::<_, i64>(1)?.max(0) as u64 })
        };
        self.database.query_row("SELECT wall_secs, env_steps FROM tally", [], read).map_err(|error| self.damaged(error))
    }

    /// Readies the folder for work.
    pub fn begin(&self) -> Result<(), Error> {
        let pragmas = match self.file_system.shares_memory {
            true => "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA wal_autocheckpoint = 200;",
            // A reader now holds up a commit, which must not end the run.
            false => "PRAGMA synchronous = NORMAL; PRAGMA busy_timeout = 600000;",
        };
        self.database.execute_batch(pragmas).map_err(|error| unwritable(&self.folder.join(DATABASE), error))?;
        for folder in [self.checkpoints(), self.logs()] {
            std::fs::create_dir_all(&folder).map_err(|error| unwritable(&folder, error))?;
        }
        Ok(())
    }

    pub fn has_trials(&self) -> bool {
        self.database.query_row("SELECT count(*) FROM trials", [], |row| row.get::<_, i64>(0)) != Ok(0)
    }

    /// Whether nothing that took any work is in it.
    pub fn is_blank(&self) -> bool {
        !self.has_trials() && !self.absolute.join(EXCHANGES).exists()
    }

    pub fn trial_folder(&self, trial: usize) -> PathBuf {
        self.absolute.join("trials").join(trial.to_string())
    }

    pub fn logs(&self) -> PathBuf {
        self.absolute.join(LOGS)
    }

    pub fn checkpoints(&self) -> PathBuf {
        self.absolute.join(CHECKPOINTS)
    }

    /// Only a bare name is taken from a record, so that none can point outside the run.
    pub fn checkpoint(&self, name: &Path) -> PathBuf {
        self.checkpoints().join(name.file_name().unwrap_or_default())
    }

    /// Gives a trial its own link to its parent's checkpoint, which the parent is about to replace.
    pub fn copy_checkpoint(&self, parents: &Path, trial: usize) -> Result<PathBuf, Error> {
        let name =
            PathBuf::from(format!("trial-{trial}-inherited")).with_extension(parents.extension().unwrap_or_default());
        let from = self.checkpoint(parents);
        let to = self.checkpoint(&name);
        if std::fs::hard_link(&from, &to).is_err() {
            std::fs::copy(&from, &to).map_err(|error| unwritable(&to, error))?;
        }
        Ok(name)
    }

    /// Stores these trials, the changed artifacts and the usage, all or nothing.
    pub fn commit<D: Detail>(&mut self, trials: &[&Trial<D>], usage: Usage) -> Result<(), Error> {
        let mut write = || -> Result<(), Box<dyn std::error::Error>> {
            let transaction = self.database.transaction()?;
            for &trial in trials {
                let record = serde_json::to_string(&TrialRecord::from(trial.clone()))?;
                let checksum = crc32fast::hash(record.as_bytes());
                let row = params![trial.id as i64, trial.candidate.algorithm, trial.score(), record, checksum];
                transaction.prepare_cached("INSERT OR REPLACE INTO trials VALUES (?, ?, ?, ?, ?)")?.execute(row)?;
            }
            self.artifacts.write_changes(&transaction)?;
            let row = params![usage.wall_secs, usage.env_steps as i64];
            transaction.execute("UPDATE tally SET wall_secs = ?, env_steps = ?", row)?;
            Ok(transaction.commit()?)
        };
        write().map_err(|error| unwritable(&self.folder.join(DATABASE), error))
    }

    pub fn commit_usage(&mut self, usage: Usage) -> Result<(), Error> {
        self.commit::<()>(&[], usage)
    }

    fn exchange_path(&self, name: &str) -> PathBuf {
        self.absolute.join(EXCHANGES).join(format!("{name}.json"))
    }

    /// One question to an outside service, with its answer.
    pub fn read_exchange<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>, Error> {
        let path = self.exchange_path(name);
        path.exists().then(|| read_json(&path)).transpose()
    }

    pub fn write_exchange(&self, name: &str, exchange: &Value) -> Result<(), Error> {
        let path = self.exchange_path(name);
        let written = std::fs::create_dir_all(self.absolute.join(EXCHANGES))
            .and_then(|()| write_json(&path, self.format, exchange));
        written.map_err(|error| unwritable(&path, error))
    }

    pub fn write_manifest(&self, manifest: &Manifest) -> Result<(), Error> {
        write_json(&self.absolute.join(MANIFEST), self.format, manifest)
            .map_err(|error| unwritable(&self.folder.join(MANIFEST), error))
    }

    /// Writes an artifact as the run's own, if its problem has a name for that.
    pub fn publish(&self, name: Option<&str>, artifact: &[u8]) -> Result<(), Error> {
        let Some(name) = name else { return Ok(()) };
        write_atomically(&self.absolute.join(name), artifact)
            .map_err(|error| unwritable(&self.folder.join(name), error))
    }

    pub fn write_result(&self, outcome: &impl Serialize) -> Result<(), Error> {
        // A finished run is one plain file, which also opens from a read-only folder. A reader may prevent that.
        _ = self.database.execute_batch("PRAGMA busy_timeout = 0; PRAGMA journal_mode = DELETE");
        write_json(&self.absolute.join(RESULT), self.format, outcome)
            .map_err(|error| unwritable(&self.folder.join(RESULT), error))
    }

    /// A JSON file that goes with the result, for what is too long to be part of it.
    pub fn write_attachment(&self, name: &str, contents: &impl Serialize) -> Result<(), Error> {
        write_json(&self.absolute.join(name), self.format, contents)
            .map_err(|error| unwritable(&self.folder.join(name), error))
    }

    fn numbered(&self, name: &str, round: u64) -> PathBuf {
        self.absolute.join(name.replace('.', &format!("-{round}.")))
    }

    /// Undoes [`retire_result`](Self::retire_result), as far as that got.
    pub fn restore_result(&self, round: u64, artifact: Option<&str>) -> Result<(), Error> {
        for name in artifact.into_iter().chain([RESULT]).filter(|name| self.numbered(name, round).exists()) {
            std::fs::rename(self.numbered(name, round), self.absolute.join(name))
                .map_err(|error| unwritable(&self.folder, error))?;
        }
        Ok(())
    }

    /// Keeps the finished round's result and artifact under its number, since the run is to go on.
    pub fn retire_result(&self, round: u64, artifact: Option<&str>) -> Result<(), Error> {
        let numbered = |name: &str| self.numbered(name, round);
        let retire = || {
            if let Some(name) = artifact.filter(|name| self.absolute.join(name).exists()) {
                write_atomically(&numbered(name), &std::fs::read(self.absolute.join(name))?)?;
            }
            std::fs::rename(self.absolute.join(RESULT), numbered(RESULT))
        };
        retire().map_err(|error| unwritable(&self.folder, error))
    }

    /// Removes half-written files, and checkpoints that no trial points to. Only while no job runs.
    pub fn sweep<D: Detail>(&self, trials: &[Trial<D>]) {
        let mut wanted = HashSet::new();
        for trial in trials {
            wanted.extend(trial.checkpoint.as_deref());
            wanted.extend(trial.running().and_then(|segment| segment.progress.checkpoint.as_deref()));
        }
        for (folder, holds_checkpoints) in [(self.absolute.clone(), false), (self.checkpoints(), true)] {
            for entry in folder.read_dir().into_iter().flatten().flatten() {
                let name = entry.file_name().to_string_lossy().into_owned();
                let is_unwanted = holds_checkpoints && name.starts_with("trial-") && !wanted.contains(Path::new(&name));
                if is_unwanted || name.starts_with(PARTIAL_PREFIX) {
                    _ = std::fs::remove_file(entry.path());
                }
            }
        }
    }

    /// Removes a run that was refused before its first trial, so that the corrected command can use the same folder.
    pub fn discard(self, remove_folder: bool) {
        let Self { absolute, database, .. } = self;
        drop(database);
        for name in [LOGS, CHECKPOINTS] {
            _ = std::fs::remove_dir_all(absolute.join(name));
        }
        for name in [DATABASE, MANIFEST, LOCK, LEDGER, WRITTEN] {
            _ = std::fs::remove_file(absolute.join(name));
        }
        if remove_folder {
            _ = std::fs::remove_dir(absolute);
        }
    }
}
