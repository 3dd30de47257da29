//! Checkpoints: safetensors with a format version and a checksum.
//!
//! Each part of a learner lists its state once, in a `persist` method that serves both saving and loading.

use bytemuck::Pod;
use safetensors::SafeTensors;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::error::LearnError;

/// Format 2 adds what images, lists, memory, goals, several agents and weight averaging need. Other learners still write format 1.
pub(crate) const FORMAT: u64 = 2;
const METADATA_KEY: &str = "rlsmith.checkpoint";

pub(crate) struct Archive<'a> {
    direction: Direction<'a>,
    /// Starts every name, so that several learners can share a file.
    prefix: String,
}

enum Direction<'a> {
    /// Shows each part's name and bytes to a function. Nothing is copied, so saving takes no memory of note.
    Saving(&'a mut dyn FnMut(&str, &[u8]) -> std::io::Result<()>),
    Loading(SafeTensors<'a>),
}

fn damaged(cause: impl std::fmt::Display) -> LearnError {
    LearnError::Input(format!("this is not an intact rlsmith checkpoint ({cause}); use another copy, or train afresh"))
}

/// A file's checksum is the sum of its parts', which it keeps in no particular order.
fn checksum(name: &str, bytes: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(crc32fast::hash(name.as_bytes()));
    hasher.update(bytes);
    hasher.finalize()
}

impl<'a> Archive<'a> {
    fn of(direction: Direction<'a>) -> Self {
        Self { direction, prefix: String::new() }
    }

    fn full_name(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }

    /// Runs `persist` with `prefix` before its names.
    pub fn within(
        &mut self,
        prefix: &str,
        persist: impl FnOnce(&mut Self) -> Result<(), LearnError>,
    ) -> Result<(), LearnError> {
        self.prefix = prefix.into();
        let result = persist(self);
        self.prefix.clear();
        result
    }

    /// Writes whatever `persist` lists. It is called twice: for the header, then for the data.
    pub fn write(
        out: &mut dyn std::io::Write,
        format: u64,
        mut persist: impl FnMut(&mut Archive) -> Result<(), LearnError>,
    ) -> Result<(), LearnError> {
        let mut header = json!({});
        let mut offset = 0;
        let mut sum = 0u32;
        persist(&mut Archive::of(Direction::Saving(&mut |name, bytes| {
            header[name] =
                json!({"dtype": "U8", "shape": [bytes.len()], "data_offsets": [offset, offset + bytes.len()]});
            offset += bytes.len();
            sum = sum.wrapping_add(checksum(name, bytes));
            Ok(())
        })))?;
        header["__metadata__"] = json!({ METADATA_KEY: json!({"format": format, "checksum": sum}).to_string() });
        let header = header.to_string();
        out.write_all(&(header.len() as u64).to_le_bytes())?;
        out.write_all(header.as_bytes())?;
        persist(&mut Archive::of(Direction::Saving(&mut |_, bytes| out.write_all(bytes))))
    }

    pub fn read(bytes: &'a [u8]) -> Result<Self, LearnError> {
        let (_, metadata) = SafeTensors::read_metadata(bytes).map_err(damaged)?;
        let header = metadata.metadata().as_ref().and_then(|entries| entries.get(METADATA_KEY));
        let header: serde_json::Value =
            serde_json::from_str(header.ok_or_else(|| damaged("no header"))?).map_err(damaged)?;
        if let Some(format) = header["format"].as_u64().filter(|&format| format > FORMAT) {
            let message =
                format!("this checkpoint has format {format}, which is newer than this release reads; upgrade rlsmith");
            return Err(LearnError::Input(message));
        }
        let tensors = SafeTensors::deserialize(bytes).map_err(damaged)?;
        let sum = tensors.iter().map(|(name, view)| checksum(name, view.data())).fold(0, u32::wrapping_add);
        if !matches!(header["format"].as_u64(), Some(1..)) || header["checksum"] != sum {
            return Err(damaged("it does not match its checksum"));
        }
        Ok(Self::of(Direction::Loading(tensors)))
    }

    fn stored(tensors: &SafeTensors<'a>, name: &str) -> Result<&'a [u8], LearnError> {
        tensors.tensor(name).map(|view| view.data()).map_err(damaged)
    }

    /// Numbers whose count the settings decide.
    pub fn array<T: Pod>(&mut self, name: &str, values: &mut [T]) -> Result<(), LearnError> {
        let bytes: &mut [u8] = bytemuck::cast_slice_mut(values);
        let name = &self.full_name(name);
        match &mut self.direction {
            Direction::Saving(show) => show(name, bytes)?,
            Direction::Loading(tensors) => match Self::stored(tensors, name)? {
                stored if stored.len() == bytes.len() => bytes.copy_from_slice(stored),
                _ => return Err(damaged(format!("`{name}` has another size"))),
            },
        }
        Ok(())
    }

    /// Numbers whose count grows.
    pub fn list<T: Pod>(&mut self, name: &str, values: &mut Vec<T>) -> Result<(), LearnError> {
        if let Direction::Loading(tensors) = &self.direction {
            values.resize(Self::stored(tensors, &self.full_name(name))?.len() / size_of::<T>(), T::zeroed());
        }
        self.array(name, values)
    }

    /// A [`list`](Self::list) that is left out where it is empty.
    pub fn list_if_any<T: Pod>(&mut self, name: &str, values: &mut Vec<T>) -> Result<(), LearnError> {
        match &self.direction {
            Direction::Loading(tensors) if tensors.tensor(&self.full_name(name)).is_err() => Ok(()),
            Direction::Saving(_) if values.is_empty() => Ok(()),
            _ => self.list(name, values),
        }
    }

    pub fn flags(&mut self, name: &str, flags: &mut Vec<bool>) -> Result<(), LearnError> {
        let name = &self.full_name(name);
        match &mut self.direction {
            Direction::Saving(show) => show(name, bytemuck::cast_slice(flags))?,
            Direction::Loading(tensors) => {
                *flags = Self::stored(tensors, name)?.iter().map(|&byte| byte != 0).collect()
            }
        }
        Ok(())
    }

    /// Anything small, as JSON.
    pub fn value<T: Serialize + DeserializeOwned>(&mut self, name: &str, value: &mut T) -> Result<(), LearnError> {
        let name = &self.full_name(name);
        match &mut self.direction {
            Direction::Saving(show) => show(name, &serde_json::to_vec(value).map_err(damaged)?)?,
            Direction::Loading(tensors) => {
                *value = serde_json::from_slice(Self::stored(tensors, name)?).map_err(damaged)?
            }
        }
        Ok(())
    }

    /// A [`value`](Self::value) that older checkpoints lack. It is then left as it is.
    pub fn value_if_any<T: Serialize + DeserializeOwned>(
        &mut self,
        name: &str,
        value: &mut T,
    ) -> Result<(), LearnError> {
        if self.may_have(name) { self.value(name, value) } else { Ok(()) }
    }

    /// False if this is being loaded, and lacks the part.
    pub fn may_have(&self, name: &str) -> bool {
        !matches!(&self.direction, Direction::Loading(tensors) if tensors.tensor(&self.full_name(name)).is_err())
    }

    /// A stored [`value`](Self::value), for what must be known before there is anything to load into.
    pub fn get<T: DeserializeOwned>(&self, name: &str) -> Result<T, LearnError> {
        let Direction::Loading(tensors) = &self.direction else { return Err(damaged("it is still being written")) };
        serde_json::from_slice(Self::stored(tensors, name)?).map_err(damaged)
    }
}
