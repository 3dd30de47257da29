//! `eval --record`: episodes as D4RL's arrays in a `.npz` file, or as a CSV file with a row for each step.

use std::io::{Cursor, Write};
use std::path::{Path, PathBuf};

use rlsmith_base::Error;
use rlsmith_base::files::{refuse_to_replace, write_atomically};
use rlsmith_env::{Space, Spaces};
use zip::write::SimpleFileOptions;

use crate::jobs::Trace;

/// Each is near the start of its kind of file. The array holds the format's version.
const NPZ_MARK: &str = "rlsmith_format";
const CSV_MARK: &str = "episode,seed,step,";
const FORMAT: i64 = 1;

pub(crate) struct Recording {
    path: PathBuf,
    is_csv: bool,
}

/// One step of one trace.
#[derive(Clone, Copy)]
struct Row<'a> {
    episode: usize,
    trace: &'a Trace,
    step: usize,
}

impl Row<'_> {
    /// Terminated, and cut off.
    fn ends(self) -> [bool; 2] {
        let is_last = self.step + 1 == self.trace.rewards.len();
        [is_last && self.trace.terminated, is_last && !self.trace.terminated]
    }
}

impl Recording {
    /// Refuses a path that could not be written, before anything is played.
    pub fn new(path: &Path) -> Result<Self, Error> {
        let refuse = |problem| Err(Error::Input(format!("cannot record to {}: {problem}", path.display())));
        let is_csv = match path.extension().unwrap_or_default().to_string_lossy().to_lowercase().as_str() {
            "csv" => true,
            "npz" => false,
            _ => return refuse("end its name with .npz or .csv"),
        };
        let path = std::path::absolute(path).unwrap_or(path.into());
        if !path.parent().is_some_and(Path::is_dir) {
            return refuse("choose a file in a folder that exists");
        }
        refuse_to_replace(&path, if is_csv { CSV_MARK } else { NPZ_MARK }, "recording")?;
        Ok(Self { path, is_csv })
    }

    /// `names` are those of the observation's numbers, or none.
    pub fn write(&self, traces: &[&Trace], spaces: &Spaces, names: &[String]) -> Result<(), Error> {
        let mut rows = Vec::new();
        for (episode, &trace) in traces.iter().enumerate() {
            rows.extend((0..trace.rewards.len()).map(|step| Row { episode, trace, step }));
        }
        let bytes = if self.is_csv { as_csv(&rows, spaces, names) } else { as_npz(&rows, spaces) };
        bytes.and_then(|bytes| write_atomically(&self.path, &bytes)).map_err(|error| {
            Error::Input(format!("cannot record to {}: {error}; choose another place", self.path.display()))
        })
    }
}

fn as_csv(rows: &[Row], spaces: &Spaces, names: &[String]) -> std::io::Result<Vec<u8>> {
    let observations =
        || (0..spaces.observation.flat_len()).map(|index| names.get(index).cloned().unwrap_or(format!("obs_{index}")));
    let mut header: Vec<String> = CSV_MARK.split_terminator(',').map(String::from).collect();
    header.extend(observations());
    header.extend((0..spaces.action.flat_len()).map(|index| format!("action_{index}")));
    header.extend(["reward", "terminated", "truncated"].map(String::from));
    header.extend(observations().map(|name| format!("next_{name}")));
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(header)?;
    for &row @ Row { episode, trace, step } in rows {
        let [terminated, truncated] = row.ends().map(f64::from);
        let parts: [&[f64]; 5] = [
            &[episode as f64, trace.seed as f64, step as f64],
            &trace.observations[step],
            &trace.actions[step],
            &[trace.rewards[step], terminated, truncated],
            &trace.observations[step + 1],
        ];
        writer.write_record(parts.concat().iter().map(f64::to_string))?;
    }
    writer.into_inner().map_err(csv::IntoInnerError::into_error)
}

fn as_npz(rows: &[Row], spaces: &Spaces) -> std::io::Result<Vec<u8>> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    let mut add = |name: &str, dtype: &str, shape: String, bytes: Vec<u8>| {
        archive.start_file(format!("{name}.npy"), SimpleFileOptions::default())?;
        // With the ten bytes before it, the header fills 128.
        let header = format!("{:<117}\n", format!("{{'descr': '{dtype}', 'fortran_order': False, 'shape': {shape}}}"));
        archive.write_all(&[b"\x93NUMPY\x01\x00\x76\x00", header.as_bytes(), &bytes].concat())
    };
    let column = || format!("({},)", rows.len());
    let matrix = |space: &Space| format!("({}, {})", rows.len(), space.flat_len());
    let floats = |pick: fn(Row<'_>) -> &[f64]| {
        rows.iter().flat_map(|&row| pick(row)).flat_map(|own| own.to_le_bytes()).collect()
    };
    let integers = |pick: fn(Row) -> i64| rows.iter().flat_map(|&row| pick(row).to_le_bytes()).collect();
    add(NPZ_MARK, "<i8", "()".into(), FORMAT.to_le_bytes().into())?;
    let written_spaces = serde_json::to_vec(spaces)?;
    add(rlsmith_logs::SPACES_ARRAY, "|u1", format!("({},)", written_spaces.len()), written_spaces)?;
    add("observations", "<f8", matrix(&spaces.observation), floats(|row| &row.trace.observations[row.step]))?;
    match spaces.action {
        Space::Discrete { .. } => {
            add("actions", "<i8", column(), integers(|row| row.trace.actions[row.step][0] as i64))
        }
        _ => add("actions", "<f8", matrix(&spaces.action), floats(|row| &row.trace.actions[row.step])),
    }?;
    add("rewards", "<f8", column(), floats(|row| &row.trace.rewards[row.step..=row.step]))?;
    add("next_observations", "<f8", matrix(&spaces.observation), floats(|row| &row.trace.observations[row.step + 1]))?;
    for (end, name) in ["terminals", "timeouts"].into_iter().enumerate() {
        add(name, "|b1", column(), rows.iter().map(|row| row.ends()[end].into()).collect())?;
    }
    add("seeds", "<i8", column(), integers(|row| row.trace.seed as i64))?;
    Ok(archive.finish()?.into_inner())
}
