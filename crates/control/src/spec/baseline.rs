//! What the user controls the environment with today.

use std::path::{Path, PathBuf};

use rlsmith_policy::internal::FILE_NAME;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Baseline {
    /// A policy's file.
    Policy(PathBuf),
    /// `FILE_OR_MODULE:NAME`, with the file's whole path.
    Named(String),
    /// The label of what a Python caller passed.
    Object(String),
}

impl Baseline {
    /// `who` is as the user wrote it, with paths that start from `folder`. `none` takes a task file's away.
    pub fn find(who: &str, folder: &Path) -> Result<Option<Self>, String> {
        let who = who.trim();
        let within = |path: &str| std::path::absolute(folder.join(path.replace('\\', "/"))).unwrap_or_default();
        let path = within(who);
        if !who.is_empty() && path.exists() && !who.ends_with(".py") {
            return Ok(Some(Self::Policy(if path.is_dir() { path.join(FILE_NAME) } else { path })));
        } else if who.eq_ignore_ascii_case("none") {
            return Ok(None);
        }
        let Some((place, name)) = who.rsplit_once(':').filter(|(place, name)| !place.is_empty() && !name.is_empty())
        else {
            return Err(format!(
                "the baseline is `{who}`; give a run's folder, or name a function or class as in control.py:pid"
            ));
        };
        let is_file = place.ends_with(".py");
        match within(&if is_file { place.into() } else { format!("{place}.py") }) {
            file if file.is_file() => Ok(Some(Self::Named(format!("{}:{name}", file.display())))),
            file if is_file && !place.starts_with('~') => {
                Err(format!("the baseline's file {} is not there; check the path", file.display()))
            }
            _ => Ok(Some(Self::Named(who.into()))),
        }
    }

    pub fn label(&self) -> String {
        match self {
            Self::Policy(file) => file.to_string_lossy().into(),
            Self::Named(name) | Self::Object(name) => name.clone(),
        }
    }

    pub(crate) fn file(&self) -> Option<PathBuf> {
        match self {
            Self::Policy(file) => Some(file.clone()),
            Self::Named(name) => Some(name.rsplit_once(':')?.0)
                .filter(|own| own.ends_with(".py") && !own.starts_with('~'))
                .map(PathBuf::from),
            Self::Object(_) => None,
        }
    }
}
