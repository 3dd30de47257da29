//! The run's folder. docs/runs.md specifies it.
//!
//! A file is written under a new name before the database points to it, and removed only afterwards. So at every
//! moment the folder holds one consistent state.

mod formats;
mod reading;

use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::path::{Path, PathBuf};

use rlsmith_base::Error;
use rlsmith_base::files::{PARTIAL_PREFIX, write_atomically};
use rlsmith_learn::Config;
use rlsmith_policy::internal::FILE_NAME;
use rusqlite::{Connection, OpenFlags, params};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use self::formats::{create_database, damaged, open_database, read_json, trials_in, write_json};
use crate::check::Checkup;
use crate::request::{Goal, Request};
use crate::trial::{Trial, Tried};

pub use self::reading::{best_configs, read_request, read_trials, trials_json};
pub(crate) use self::reading::{read_manifest, read_result, read_trials_as};

pub(crate) const FORMAT: u64 = rlsmith_base::RUN_FORMAT;
const MANIFEST: &str = "run.json";
const DATABASE: &str = "trials.sqlite";
const RESULT: &str = "result.json";
const LOCK: &str = "lock";
const CHECKPOINTS: &str = "checkpoints";
const LOGS: &str = "logs";
const EXCHANGES: &str = "exchanges";

/// What was asked for, and what the environment turned out to be.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Manifest {
    pub request: Request,
    pub checkup: Option<Checkup>,
    /// A checksum of the file that defines the environment.
    pub env_checksum: Option<u32>,
    /// How often the run has been extended after finishing. Each round is tested on seeds of its own.
    pub round: u64,
    /// The run's wall time when its present budget was given.
    #[serde(default)]
    pub budget_from_secs: f64,
}

impl Manifest {
    pub fn new(request: Request) -> Self {
        Self { request, checkup: None, env_checksum: None, round: 0, budget_from_secs: 0.0 }
    }

    /// The file whose change would make old and new scores incomparable.
    pub fn defining_file(&self) -> Option<&Path> {
        match &self.request.goal {
            Goal::Tune(study) => study.files.first().map(PathBuf::as_path),
            _ => self.checkup.as_ref()?.facts.file.as_deref(),
        }
    }
}

/// What has been spent outside the trials' own records.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Tally {
    pub wall_secs: f64,
    pub env_steps: u64,
}

/// A trial's best policy, and the best of its segment that is under way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct PolicyKey {
    pub trial: usize,
    pub under_way: bool,
}

pub(crate) struct Store {
    /// As the user gave it.
    pub folder: PathBuf,
    absolute: PathBuf,
    database: Connection,
    pub policies: BTreeMap<PolicyKey, Vec<u8>>,
    /// Policies that have changed since the last commit.
    unsaved: Vec<PolicyKey>,
    _lock: File,
}

/// A folder under `runs/` that did not exist before.
fn new_folder(env_name: &str) -> std::io::Result<PathBuf> {
    let last_part = env_name.rsplit([':', '/', '\\']).find(|part| !part.is_empty()).unwrap_or("run");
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
    pub fn create(out: Option<PathBuf>, manifest: &Manifest) -> Result<Self, Error> {
        let shown = out.clone().unwrap_or("runs".into());
        let unwritable = |error| {
            Error::Input(format!("cannot write in {}: {error}; choose another folder with --out", shown.display()))
        };
        if shown.to_str().is_none() {
            return Err(unwritable(std::io::Error::other("its name is not valid Unicode")));
        }
        let folder = out
            .map_or_else(|| new_folder(&manifest.request.env.name), |out| std::fs::create_dir_all(&out).map(|()| out))
            .map_err(unwritable)?;
        let is_leftover = |entry: &std::fs::DirEntry| {
            entry.file_name() == LOCK || entry.file_name().to_string_lossy().starts_with(PARTIAL_PREFIX)
        };
        if !folder.read_dir().map_err(unwritable)?.flatten().all(|entry| is_leftover(&entry)) {
            let other_remedy =
                if folder.join(MANIFEST).exists() { ", or go on with that run with `rlsmith resume`" } else { "" };
            return Err(Error::Input(format!(
                "{} is not empty, and nothing is ever overwritten; choose another folder with --out{other_remedy}",
                folder.display()
            )));
        }
        let lock = lock(&folder)?;
        write_json(&folder.join(MANIFEST), manifest).map_err(unwritable)?;
        Self::connect(folder, lock, true)
    }

    pub fn open(folder: &Path) -> Result<(Self, Manifest), Error> {
        read_manifest(folder)?;
        let lock = lock(folder)?;
        // Read again, since the lock's last holder may have changed it.
        let manifest = read_manifest(folder)?;
        let has_not_begun = manifest.checkup.is_none() && !folder.join(LOGS).exists();
        Ok((Self::connect(folder.into(), lock, has_not_begun)?, manifest))
    }

    fn connect(folder: PathBuf, lock: File, may_create: bool) -> Result<Self, Error> {
        let path = folder.join(DATABASE);
        if may_create && !path.exists() {
            create_database(&path).map_err(|error| rlsmith_base::unwritable(&path, error))?;
        }
        let database = open_database(&path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        let policies = || -> rusqlite::Result<_> {
            let entry = |row: &rusqlite::Row| {
                Ok((PolicyKey { trial: row.get::<_, u32>(0)? as usize, under_way: row.get(1)? }, row.get(2)?))
            };
            database.prepare("SELECT trial, under_way, file FROM policies")?.query_map([], entry)?.collect()
        };
        let policies = policies().map_err(|error| damaged(&path, error))?;
        let absolute = std::path::absolute(&folder).map_err(|error| rlsmith_base::unwritable(&folder, error))?;
        Ok(Self { folder, absolute, database, policies, unsaved: Vec::new(), _lock: lock })
    }

    pub fn load<C: Tried>(&self) -> Result<(Vec<Trial<C>>, Tally), Error> {
        let path = self.folder.join(DATABASE);
        let tally = |row: &rusqlite::Row| {
            Ok(Tally {
                wall_secs: row.get::<_, f64>(0)?.clamp(0.0, 1e9),
                env_steps: row.get::<_, i64>(1)?.max(0) as u64,
            })
        };
        let tally = self
            .database
            .query_row("SELECT wall_secs, env_steps FROM tally", [], tally)
            .map_err(|error| damaged(&path, error))?;
        self.policies
            .values()
            .try_for_each(|bytes| rlsmith_policy::Policy::from_bytes(bytes).map(drop))
            .map_err(|error| damaged(&path, error))?;
        Ok((trials_in(&self.database, &path)?, tally))
    }

    /// Readies the folder for work. Until now nothing that was there has been changed.
    pub fn begin(&self) -> Result<(), Error> {
        let pragmas = "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA wal_autocheckpoint = 200;";
        self.database
            .execute_batch(pragmas)
            .map_err(|error| rlsmith_base::unwritable(&self.folder.join(DATABASE), error))?;
        [self.checkpoints(), self.logs()].iter().try_for_each(|folder| {
            std::fs::create_dir_all(folder).map_err(|error| rlsmith_base::unwritable(folder, error))
        })
    }

    /// Whether nothing that took any work is in it.
    pub fn is_blank(&self) -> bool {
        !self.has_exchanges()
            && self.database.query_row("SELECT count(*) FROM trials", [], |row| row.get::<_, i64>(0)) == Ok(0)
    }

    /// For an outside trainer's own files.
    pub fn trial_folder(&self, trial: usize) -> PathBuf {
        self.absolute.join("trials").join(trial.to_string())
    }

    pub fn logs(&self) -> PathBuf {
        self.absolute.join(LOGS)
    }

    pub fn checkpoints(&self) -> PathBuf {
        self.absolute.join(CHECKPOINTS)
    }

    pub fn set_policy(&mut self, key: PolicyKey, file: Option<Vec<u8>>) {
        match file {
            Some(file) => self.policies.insert(key, file),
            None => self.policies.remove(&key),
        };
        self.unsaved.push(key);
    }

    /// Stores these trials, the changed policies and the tally, all or nothing.
    pub fn commit<'a, C: Tried + 'a>(
        &mut self,
        trials: impl IntoIterator<Item = &'a Trial<C>>,
        tally: Tally,
    ) -> Result<(), Error> {
        let write = || -> Result<(), Box<dyn std::error::Error>> {
            let transaction = self.database.transaction()?;
            for trial in trials {
                let record = serde_json::to_string(trial)?;
                let row = params![
                    trial.id as i64,
                    trial.config.algorithm_name(),
                    trial.score(),
                    record,
                    crc32fast::hash(record.as_bytes())
                ];
                transaction.prepare_cached("INSERT OR REPLACE INTO trials VALUES (?, ?, ?, ?, ?)")?.execute(row)?;
            }
            for key in self.unsaved.drain(..) {
                match self.policies.get(&key) {
                    Some(file) => transaction.execute(
                        "INSERT OR REPLACE INTO policies VALUES (?, ?, ?)",
                        params![key.trial as i64, key.under_way, file],
                    ),
                    None => transaction.execute(
                        "DELETE FROM policies WHERE trial = ? AND under_way = ?",
                        params![key.trial as i64, key.under_way],
                    ),
                }?;
            }
            transaction.execute(
                "UPDATE tally SET wall_secs = ?, env_steps = ?",
                params![tally.wall_secs, tally.env_steps as i64],
            )?;
            Ok(transaction.commit()?)
        };
        write().map_err(|error| rlsmith_base::unwritable(&self.folder.join(DATABASE), error))
    }

    pub fn commit_tally(&mut self, tally: Tally) -> Result<(), Error> {
        self.commit::<Config>([], tally)
    }

    fn exchange_path(&self, name: &str) -> PathBuf {
        self.absolute.join(EXCHANGES).join(format!("{name}.json"))
    }

    pub fn has_exchanges(&self) -> bool {
        self.absolute.join(EXCHANGES).exists()
    }

    /// One request to a language model, with its reply.
    pub fn read_exchange<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>, Error> {
        let path = self.exchange_path(name);
        path.exists().then(|| read_json(&path)).transpose()
    }

    pub fn write_exchange<T: Serialize>(&self, name: &str, exchange: T) -> Result<T, Error> {
        let path = self.exchange_path(name);
        let written =
            std::fs::create_dir_all(self.absolute.join(EXCHANGES)).and_then(|()| write_json(&path, &exchange));
        written.map(|()| exchange).map_err(|error| rlsmith_base::unwritable(&path, error))
    }

    pub fn write_manifest(&self, manifest: &Manifest) -> Result<(), Error> {
        write_json(&self.absolute.join(MANIFEST), manifest)
            .map_err(|error| rlsmith_base::unwritable(&self.folder.join(MANIFEST), error))
    }

    pub fn write_policy(&self, file: &[u8]) -> Result<(), Error> {
        write_atomically(&self.absolute.join(FILE_NAME), file)
            .map_err(|error| rlsmith_base::unwritable(&self.folder.join(FILE_NAME), error))
    }

    pub fn write_result(&self, outcome: &impl Serialize) -> Result<(), Error> {
        // A finished run is one plain file, which also opens from a read-only folder. A reader may prevent that.
        _ = self.database.execute_batch("PRAGMA busy_timeout = 0; PRAGMA journal_mode = DELETE");
        write_json(&self.absolute.join(RESULT), outcome)
            .map_err(|error| rlsmith_base::unwritable(&self.folder.join(RESULT), error))
    }

    /// Keeps the finished round's result and policy under its number, since the run is to go on.
    pub fn retire_result(&self, round: u64) -> Result<(), Error> {
        let numbered = |name: &str| self.absolute.join(name.replace('.', &format!("-{round}.")));
        // A study has no policy.
        let policy = Some(self.absolute.join(FILE_NAME)).filter(|policy| policy.exists());
        policy
            .map_or(Ok(()), |policy| write_atomically(&numbered(FILE_NAME), &std::fs::read(policy)?))
            .and_then(|()| std::fs::rename(self.absolute.join(RESULT), numbered(RESULT)))
            .map_err(|error| rlsmith_base::unwritable(&self.folder, error))
    }

    /// Removes half-written files, and checkpoints that no trial points to. Only while no job runs.
    pub fn sweep<C>(&self, trials: &[Trial<C>]) {
        let names = |trial: &'_ Trial<C>| {
            [trial.checkpoint.clone(), trial.stint.as_ref().and_then(|stint| stint.progress.checkpoint.clone())]
        };
        let wanted: HashSet<PathBuf> = trials.iter().flat_map(names).flatten().collect();
        for entry in [&self.absolute, &self.checkpoints()]
            .into_iter()
            .filter_map(|folder| folder.read_dir().ok())
            .flatten()
            .flatten()
        {
            let name = entry.file_name().to_string_lossy().into_owned();
            let is_checkpoint = entry.path().parent() == Some(&self.checkpoints()) && name.starts_with("trial-");
            if name.starts_with(PARTIAL_PREFIX) || (is_checkpoint && !wanted.contains(Path::new(&name))) {
                _ = std::fs::remove_file(entry.path());
            }
        }
    }

    /// Removes a run that was refused before its first trial, so that the corrected command can use the same folder.
    pub fn discard(self, remove_folder: bool) {
        let Self { absolute, database, .. } = self;
        drop(database);
        [LOGS, CHECKPOINTS].iter().for_each(|name| _ = std::fs::remove_dir_all(absolute.join(name)));
        [DATABASE, MANIFEST, LOCK].iter().for_each(|name| _ = std::fs::remove_file(absolute.join(name)));
        if remove_folder {
            _ = std::fs::remove_dir(absolute);
        }
    }
}
