//! Where a simulator comes from.

use std::path::{Path, PathBuf};

use rlsmith_env::EnvError;
use serde::{Deserialize, Serialize};

use crate::Simulator;
use crate::fmu::{Fmu, Wiring};
use crate::library::Library;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Library,
    Fmu,
}

impl Kind {
    /// By the ending of a file's name, which may have a version after it, as in `libplant.so.2`.
    pub fn of(name: &str) -> Option<Self> {
        let name = name.to_lowercase();
        match name.trim_end_matches(|c: char| c == '.' || c.is_ascii_digit()).rsplit_once('.')?.1 {
            "so" | "dylib" | "dll" => Some(Self::Library),
            "fmu" => Some(Self::Fmu),
            _ => None,
        }
    }
}

/// All that a process needs in order to load one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Origin {
    Library(PathBuf),
    /// The folder that it was unpacked into.
    Fmu(PathBuf, Box<Wiring>),
}

impl Origin {
    pub fn load(&self) -> Result<Box<dyn Simulator>, EnvError> {
        Ok(match self {
            Self::Library(file) => Box::new(Library::load(Path::new(file))?),
            Self::Fmu(folder, wiring) => Box::new(Fmu::load(folder, wiring)?),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_are_known_by_their_endings() {
        for name in ["./plant.so", "libplant.so.2.1", "Plant.DLL", "a b/plant.dylib"] {
            assert_eq!(Kind::of(name), Some(Kind::Library), "{name}");
        }
        assert_eq!(Kind::of("Plant.FMU"), Some(Kind::Fmu));
        for name in ["CartPole-v1", "so", "plant.so:Plant", "plant.py:also", "plant.toml"] {
            assert_eq!(Kind::of(name), None, "{name}");
        }
    }
}
