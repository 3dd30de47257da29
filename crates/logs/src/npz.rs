//! D4RL's arrays, in NumPy's `.npz`.

use std::io::{Read, Seek};

use rlsmith_base::literal;
use serde::Deserialize;
use zip::ZipArchive;

use crate::array::{Array, Decoder, MAX_NUMBERS, MAX_ROWS, Raw, Values};

/// The spaces as JSON, in an array of bytes. A recording has it.
pub const SPACES_ARRAY: &str = "rlsmith_spaces";
const MAX_HEADER_BYTES: usize = 10_000;

#[derive(Deserialize)]
struct Header {
    descr: String,
    fortran_order: bool,
    shape: Vec<usize>,
}

macro_rules! decoders {
    ($descr:expr, $($name:literal $ty:ty),*) => {
        match $descr.trim_start_matches(['<', '|', '=']) {
            $($name => {
                let decode: Decoder = |bytes| <$ty>::from_le_bytes(bytes.try_into().unwrap_or_default()) as f64;
                Some((size_of::<$ty>(), decode))
            })*
            _ => None,
        }
    };
}

fn read_array(mut file: impl Read) -> Result<Array, String> {
    let damaged = |_| "is damaged; save the file again".to_owned();
    let mut start = [0; 8];
    file.read_exact(&mut start).map_err(damaged)?;
    let mut len = [0; 4];
    file.read_exact(&mut len[..if start[6] == 1 { 2 } else { 4 }]).map_err(damaged)?;
    let mut header = vec![0; (u32::from_le_bytes(len) as usize).min(MAX_HEADER_BYTES)];
    file.read_exact(&mut header).map_err(damaged)?;
    let header = literal::parse(&String::from_utf8_lossy(&header), false).ok();
    let Header { descr, fortran_order, shape } = header
        .and_then(|header| serde_json::from_value(header).ok())
        .ok_or("is not a plain array of numbers; save it as one")?;
    let decoder = decoders!(descr, "f8" f64, "f4" f32, "i8" i64, "i4" i32, "i2" i16, "i1" i8, "u8" u64, "u4" u32, "u2" u16, "u1" u8, "b1" u8);
    let (size, decode) =
        decoder.ok_or(format!("has the type `{descr}`; save it as float32, with one row for each step"))?;
    let count = shape.iter().try_fold(1usize, |count, &side| count.checked_mul(side));
    let (&rows, shape) = shape.split_first().ok_or("is one number; give it a row for each step")?;
    let Some(count) = count.filter(|&count| count <= MAX_NUMBERS && rows <= MAX_ROWS) else {
        return Err("has over 20 million rows or 500 million numbers; keep a sample of the episodes".into());
    };
    if count == 0 {
        return Err("is empty; give it a row for each step".into());
    } else if fortran_order && shape.len() > 1 {
        return Err("is in Fortran's order; save numpy.ascontiguousarray of it".into());
    }
    // Pages that are never written cost nothing, so a false header does no harm.
    let mut bytes = vec![0; count * size];
    file.read_exact(&mut bytes).map_err(damaged)?;
    // The checksum is only compared once the end has been read.
    file.read_to_end(&mut Vec::new()).map_err(damaged)?;
    Ok(Array { rows, shape: shape.into(), is_column_major: fortran_order, values: Values::Bytes(bytes, size, decode) })
}

pub(crate) fn read(file: impl Read + Seek) -> Result<Raw, String> {
    let unreadable = |error| format!("it is not an intact .npz file ({error}); write it with numpy.savez");
    let mut archive = ZipArchive::new(file).map_err(unreadable)?;
    let mut names = Vec::new();
    for index in 0..archive.len() {
        let entry = archive.by_index_raw(index).map_err(unreadable)?;
        names.push(String::from_utf8_lossy(entry.name_raw()).trim_end_matches(".npy").to_owned());
    }
    let mut array = |aliases: &[&str]| {
        let Some(index) = names.iter().position(|name| aliases.contains(&name.to_lowercase().as_str())) else {
            return Ok(None);
        };
        let array = read_array(archive.by_index(index).map_err(unreadable)?);
        array.map(Some).map_err(|problem| format!("`{}` {problem}", names[index]))
    };
    let lacks = |name| {
        format!(
            "it has no array `{name}`, only {}; name them observations, actions, rewards, next_observations, \
             terminals and timeouts",
            names[..names.len().min(20)].join(", ")
        )
    };
    let spaces = array(&[SPACES_ARRAY])?.and_then(|array| match array.values {
        Values::Bytes(bytes, ..) => serde_json::from_slice(&bytes).ok(),
        Values::Numbers(_) => None,
    });
    let raw = Raw {
        observations: array(&["observations", "obs"])?.ok_or_else(|| lacks("observations"))?,
        actions: array(&["actions"])?.ok_or_else(|| lacks("actions"))?,
        next_observations: array(&["next_observations", "next_obs"])?,
        rewards: array(&["rewards"])?,
        terminated: array(&["terminals", "terminations", "dones"])?,
        truncated: array(&["timeouts", "truncations"])?,
        seeds: array(&["seeds"])?,
        links: Vec::new(),
        numbers: Vec::new(),
        names: Vec::new(),
        spaces,
        notes: Vec::new(),
    };
    let others = [
        ("actions", Some(&raw.actions), raw.actions.width()),
        ("next_observations", raw.next_observations.as_ref(), raw.observations.width()),
        ("rewards", raw.rewards.as_ref(), 1),
        ("terminals", raw.terminated.as_ref(), 1),
        ("timeouts", raw.truncated.as_ref(), 1),
        ("seeds", raw.seeds.as_ref(), 1),
    ];
    let rows = raw.observations.rows;
    for (name, array, width) in others {
        if let Some(array) = array.filter(|array| (array.rows, array.width()) != (rows, width)) {
            return Err(format!(
                "`{name}` has {} rows of {}, where {rows} rows of {width} would match `observations`; give every array \
                 one row for each step",
                array.rows,
                array.width()
            ));
        }
    }
    Ok(raw)
}
