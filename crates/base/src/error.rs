use std::path::{Path, PathBuf};

use crate::text::quoted_path;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An option, setting or file cannot be used as given.
    #[error("{0}")]
    Input(String),
    /// The environment could not be built, or misbehaved.
    #[error("{0}")]
    Environment(String),
    /// The work could not be finished, for example because the disk is full.
    #[error("{0}")]
    Failed(String),
    /// Stopped on request. A run that had begun can be resumed from its folder.
    #[error("interrupted{}", how_to_resume(run))]
    #[non_exhaustive]
    Interrupted { run: Option<PathBuf> },
}

/// These two are functions, since methods would become part of the public type.
pub fn interrupted(run: Option<PathBuf>) -> Error {
    Error::Interrupted { run }
}

pub fn unwritable(path: &Path, cause: impl std::fmt::Display) -> Error {
    Error::Failed(format!(
        "cannot write {}: {cause}. What was finished is kept; make room, then go on with `rlsmith resume`",
        path.display()
    ))
}

fn how_to_resume(run: &Option<PathBuf>) -> String {
    match run {
        Some(run) => format!("; `rlsmith resume {}` goes on from here", quoted_path(run)),
        None => String::new(),
    }
}
