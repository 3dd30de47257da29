//! The run's JSON files and its database, each checked for its version and for damage.

use std::fs::File;
use std::path::Path;

use rlsmith_base::files::{PARTIAL_PREFIX, write_atomically};
use rlsmith_base::{Error, RUN_FORMAT, unwritable};
use rlsmith_search::Origin;
use rusqlite::{Connection, ErrorCode, OpenFlags};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::DATABASE;
use super::format1::TrialRecord;
use crate::platform::FileSystem;
use crate::trial::{Detail, Trial};

/// "rlsm"
const APPLICATION_ID: u32 = 0x726c_736d;
const DATABASE_FORMAT: u64 = 1;
const MAX_JSON_BYTES: u64 = 64 << 20;

pub(super) fn damaged(path: &Path, cause: impl std::fmt::Display) -> Error {
    Error::Input(format!(
        "{} is damaged or is not rlsmith's ({cause}). It was left as it is; restore it from a copy, or start a new run",
        path.display()
    ))
}

fn check_format(path: &Path, format: Option<u64>, newest: u64) -> Result<(), Error> {
    match format {
        Some(known) if (1..=newest).contains(&known) => Ok(()),
        Some(newer) if newer > newest => Err(Error::Input(format!(
            "{} has format {newer}, which is newer than this release reads; upgrade rlsmith",
            path.display()
        ))),
        _ => Err(damaged(path, "it has no format version")),
    }
}

pub(super) fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T, Error> {
    let metadata = path.metadata().map_err(|error| damaged(path, error))?;
    if !metadata.is_file() || metadata.len() > MAX_JSON_BYTES {
        return Err(damaged(path, "it is not a plain file of at most 64 MiB"));
    }
    let bytes = std::fs::read(path).map_err(|error| damaged(path, error))?;
    let value: Value = serde_json::from_slice(&bytes).map_err(|error| damaged(path, error))?;
    check_format(path, value["format"].as_u64(), RUN_FORMAT)?;
    serde_json::from_value(value).map_err(|error| damaged(path, error))
}

pub(super) fn write_json(path: &Path, format: u64, value: &impl Serialize) -> std::io::Result<()> {
    let mut versioned = json!({"format": format, "written_by": env!("CARGO_PKG_VERSION")});
    if let (Some(fields), Value::Object(own)) = (versioned.as_object_mut(), serde_json::to_value(value)?) {
        fields.extend(own);
    }
    write_atomically(path, format!("{versioned:#}\n").as_bytes())
}

fn connect(path: &Path, flags: OpenFlags, file_system: FileSystem) -> rusqlite::Result<Connection> {
    if file_system.has_locks {
        Connection::open_with_flags(path, flags)
    } else {
        Connection::open_with_flags_and_vfs(path, flags, "unix-none")
    }
}

/// Looks at the header first, since SQLite may write to a file as it opens it.
pub(super) fn open_database(path: &Path, flags: OpenFlags, file_system: FileSystem) -> Result<Connection, Error> {
    let mut header = [0; 72];
    File::open(path)
        .and_then(|mut file| std::io::Read::read_exact(&mut file, &mut header))
        .map_err(|error| damaged(path, error))?;
    let field = |at: usize| u32::from_be_bytes([header[at], header[at + 1], header[at + 2], header[at + 3]]);
    if !header.starts_with(b"SQLite format 3\0") || field(68) != APPLICATION_ID {
        return Err(damaged(path, "its header is another program's"));
    }
    check_format(path, Some(field(60).into()), DATABASE_FORMAT)?;
    let open = || {
        let database = connect(path, flags, file_system)?;
        if !file_system.shares_memory && flags.contains(OpenFlags::SQLITE_OPEN_READ_WRITE) {
            // Only its sole user can take in a write-ahead log that was begun on another file system.
            database.execute_batch(
                "PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = TRUNCATE; PRAGMA locking_mode = NORMAL",
            )?;
        }
        Ok((database.query_row("PRAGMA quick_check(1)", [], |row| row.get::<_, String>(0))?, database))
    };
    let lacks_access = |error: &rusqlite::Error| {
        let codes = [ErrorCode::CannotOpen, ErrorCode::ReadOnly, ErrorCode::PermissionDenied];
        error.sqlite_error_code().is_some_and(|code| codes.contains(&code))
    };
    match open() {
        Ok((verdict, database)) if verdict == "ok" => Ok(database),
        Ok((verdict, _)) => Err(damaged(path, verdict.replace('\n', " "))),
        Err(error) if lacks_access(&error) => Err(unwritable(path, error)),
        Err(error) => Err(damaged(path, error)),
    }
}

pub(super) fn trials_in<D: Detail>(database: &Connection, path: &Path) -> Result<Vec<Trial<D>>, Error> {
    let rows = || -> rusqlite::Result<Vec<(String, u32)>> {
        database
            .prepare("SELECT record, checksum FROM trials ORDER BY id")?
            .query_map([], |row| Ok((row.get(0)?, row.get(1)?)))?
            .collect()
    };
    let parse = |(id, (record, checksum)): (usize, (String, u32))| {
        let stored: TrialRecord<D> = serde_json::from_str(&record).map_err(|error| damaged(path, error))?;
        let trial = Trial::from(stored);
        let has_parent = !matches!(trial.origin, Origin::Repeat { of } | Origin::Offspring { of, .. } if of >= id);
        let is_sound = trial.id == id && has_parent && crc32fast::hash(record.as_bytes()) == checksum;
        if is_sound { Ok(trial) } else { Err(damaged(path, format!("the record of trial {id} does not check out"))) }
    };
    rows().map_err(|error| damaged(path, error))?.into_iter().enumerate().map(parse).collect()
}

/// Built under another name, so that a database that exists is always a whole one.
pub(super) fn create_database(path: &Path, file_system: FileSystem) -> Result<(), Box<dyn std::error::Error>> {
    let partial = path.with_file_name(format!("{PARTIAL_PREFIX}{DATABASE}"));
    _ = std::fs::remove_file(&partial);
    connect(&partial, OpenFlags::default(), file_system)?.execute_batch(&format!(
        "PRAGMA journal_mode = OFF; PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {DATABASE_FORMAT};
         BEGIN;
         CREATE TABLE trials (id INTEGER PRIMARY KEY, algorithm TEXT NOT NULL, score REAL, record TEXT NOT NULL, checksum INTEGER NOT NULL);
         CREATE TABLE policies (trial INTEGER, under_way INTEGER, file BLOB NOT NULL, PRIMARY KEY (trial, under_way));
         CREATE TABLE tally (wall_secs REAL NOT NULL, env_steps INTEGER NOT NULL);
         INSERT INTO tally VALUES (0, 0);
         COMMIT;"
    ))?;
    Ok(std::fs::rename(partial, path)?)
}
