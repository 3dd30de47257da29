//! Logs of a plant, from `.npz`, CSV, Parquet or Minari. Internal to rlsmith. docs/logs.md specifies the formats.

mod array;
mod episodes;
mod logs;
mod npz;
mod spaces;
mod spec;
mod table;

use std::io::Cursor;
use std::path::Path;
use std::sync::{Arc, OnceLock};

pub use logs::{Episode, Logs};
pub use npz::SPACES_ARRAY;
pub use spec::{Columns, LogsSpec};

/// Turns a Minari folder into the bytes of a `.npz` file. Only Python can.
pub type MinariReader = Arc<dyn Fn(&Path) -> Result<Vec<u8>, String> + Send + Sync>;

pub fn read(spec: &LogsSpec, minari: Option<&MinariReader>) -> Result<Logs, String> {
    let path = &spec.file;
    let raw = || {
        let metadata = path.metadata().map_err(|error| format!("cannot read it: {error}; check the path"))?;
        match path.extension().unwrap_or_default().to_string_lossy().to_lowercase().as_str() {
            _ if metadata.is_dir() => {
                let read = minari.ok_or("a Minari folder needs the Python package; use its `rlsmith` command")?;
                npz::read(Cursor::new(read(path)?))
            }
            _ if !metadata.is_file() => Err("it is not a plain file; save the logs in one".into()),
            "npz" => npz::read(std::fs::File::open(path).map_err(|error| format!("cannot read it: {error}"))?),
            "csv" | "tsv" | "txt" => table::read_csv(path, &spec.columns),
            "parquet" => table::read_parquet(path, &spec.columns),
            _ => Err("its format is not known; give a .npz, .csv or .parquet file, or a Minari folder".into()),
        }
    };
    let logs = raw().and_then(|raw| episodes::assemble(raw, spec.columns.reward.as_deref()));
    logs.map_err(|problem| format!("{}: {problem}", path.display()))
}

/// Logs that are read when they are first needed, once for all the clones of this.
#[derive(Clone)]
pub struct SharedLogs {
    spec: LogsSpec,
    minari: Option<MinariReader>,
    read: Arc<OnceLock<Result<Logs, String>>>,
}

impl SharedLogs {
    pub fn new(spec: LogsSpec, minari: Option<MinariReader>) -> Self {
        Self { spec, minari, read: Arc::default() }
    }

    pub fn get(&self) -> Result<&Logs, String> {
        self.read.get_or_init(|| read(&self.spec, self.minari.as_ref())).as_ref().map_err(String::clone)
    }
}
