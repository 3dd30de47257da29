//! Where a model comes from: a folder, the hub, or a server.

use std::path::{Path, PathBuf};

use rlsmith_base::{Error, interrupted};
use rlsmith_engine::{Observer, Status, platform};
use rlsmith_transformer::Config;
use rlsmith_transformer::hub::{self, Repository};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Source {
    /// A hub id, the whole path of a folder, or what a server calls it.
    pub model: String,
    /// On the hub. It is fixed when a run begins, so that a later upload cannot change the model under it.
    #[serde(default)]
    pub commit: Option<String>,
    /// Of the server that runs it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    #[serde(default, skip_serializing_if = "Backend::is_native")]
    pub backend: Backend,
    /// On TRL, settings of a vision model's processor. They change what it sees, so they stay with the model.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub processor: Map<String, Value>,
}

/// What runs and trains a model that is not behind a server.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Backend {
    #[default]
    Native,
    Trl,
}

impl Backend {
    pub fn is_native(&self) -> bool {
        *self == Self::Native
    }

    pub fn parse(text: &str) -> Result<Self, String> {
        match text.trim().to_lowercase().as_str() {
            "native" => Ok(Self::Native),
            "trl" => Ok(Self::Trl),
            _ => Err(format!("there is no backend `{text}`; use \"native\" or \"trl\"")),
        }
    }
}

/// `more_bytes` are needed beside the weights.
pub fn refuse_if_too_big(name: &str, config: &Config, more_bytes: f64) -> Result<(), Error> {
    let needed = config.weight_bytes() + more_bytes;
    let available = platform::total_bytes() as f64;
    if needed <= available {
        return Ok(());
    }
    let remedy = if more_bytes > 0.0 { "a smaller model, shorter prompts and replies," } else { "a smaller model" };
    Err(Error::Input(format!(
        "{name} is too big for memory: it needs about {:.1} GB, and this machine has {:.1} GB; use {remedy} or a larger \
         machine. To train it on a GPU, add backend = \"trl\" to its task",
        needed / 1e9,
        available / 1e9
    )))
}

impl Source {
    /// A folder of that name wins over the hub.
    pub fn settle(&mut self, start: &Path) -> Result<(), Error> {
        let path = match self.model.strip_prefix("~/").zip(std::env::home_dir()) {
            Some((rest, home)) => home.join(rest),
            None => start.join(&self.model),
        };
        if path.is_dir() && !self.model.is_empty() {
            self.model = path.canonicalize().unwrap_or(path).to_string_lossy().into();
        } else if !hub::is_id(&self.model) {
            return Err(self.missing());
        } else if self.commit.is_none() {
            self.commit = Some(Repository::open(&self.model, None)?.commit);
        }
        Ok(())
    }

    fn missing(&self) -> Error {
        Error::Input(format!(
            "the model `{}` is neither a folder nor a hub id such as HuggingFaceTB/SmolLM2-135M-Instruct; check the name",
            self.model
        ))
    }

    /// Whether rlsmith's own decoder runs it.
    pub fn is_native(&self) -> bool {
        self.url.is_none() && self.backend.is_native()
    }

    /// Its folder, after downloading whatever is not yet there.
    pub fn fetch(&self, observer: &mut dyn Observer) -> Result<PathBuf, Error> {
        let Some(commit) = &self.commit else {
            let folder =
                Some(PathBuf::from(&self.model)).filter(|folder| folder.is_dir()).ok_or_else(|| self.missing())?;
            refuse_if_too_big(&self.model, &Config::read(&folder)?, 0.0)?;
            return Ok(folder);
        };
        let mut progress = |arrived: u64, size: Option<u64>| {
            let done = size.map_or(0.0, |size| arrived as f64 / size as f64);
            observer.status(&Status { phase: "downloading the model", done, ..Status::default() });
            if observer.interrupted() { Err(interrupted(None)) } else { Ok(()) }
        };
        let repository = Repository::open(&self.model, Some(commit))?;
        refuse_if_too_big(&self.model, &repository.fetch_config(&mut progress)?, 0.0)?;
        repository.fetch_rest(&mut progress)?;
        Ok(repository.folder())
    }
}
