//! What a trial leaves: everything that turns the user's model into the one that was scored.

use std::io::Read;
use std::path::{Path, PathBuf};

use rlsmith_base::Error;
use rlsmith_chat::Source;
use rlsmith_transformer::{Adapter, Framing, Sampling, Template};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::dialogue::{Player, Toolbox};
use crate::speaker::Speaker;
use crate::tensor_file;

pub const FILE_NAME: &str = "adapted.safetensors";
const KIND: &str = "rlsmith_adapted_model";
const MAX_BYTES: u64 = 2 << 30;

/// One method in the chain that made a model.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stage {
    pub algorithm: String,
    pub config: Map<String, Value>,
    pub updates: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Adapted {
    #[serde(flatten)]
    pub source: Source,
    /// Of the frozen weights; 0 unless our own decoder has read them.
    pub checksum: u32,
    pub framing: Framing,
    pub min_tokens: usize,
    pub max_tokens: usize,
    /// The most replies in an episode with tools or a game.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_turns: Option<usize>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub toolbox: Option<Toolbox>,
    pub stages: Vec<Stage>,
    #[serde(skip)]
    pub adapter: Option<Adapter>,
}

#[derive(Serialize, Deserialize)]
struct Stored<T> {
    #[serde(flatten)]
    adapted: T,
    rank: Option<usize>,
}

fn file_at(path: &Path) -> PathBuf {
    if path.is_dir() { path.join(FILE_NAME) } else { path.into() }
}

impl Adapted {
    pub fn to_bytes(&self) -> Vec<u8> {
        let stored = Stored { adapted: self, rank: self.adapter.as_ref().map(|adapter| adapter.rank) };
        tensor_file::write(KIND, &stored, ["adapter"], [self.adapter.as_ref().map_or(&[], |adapter| &adapter.values)])
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self, String> {
        let (Stored::<Self> { adapted, rank }, [values]) = tensor_file::read(KIND, bytes, ["adapter"])?;
        Ok(Self { adapter: rank.map(|rank| Adapter { rank, values }), ..adapted })
    }

    /// Whether `path` is such a file, or a run's folder that has one.
    pub fn is_at(path: &Path) -> bool {
        let mut start = Vec::new();
        _ = std::fs::File::open(file_at(path)).and_then(|file| file.take(128).read_to_end(&mut start));
        file_at(path).ends_with(FILE_NAME) && file_at(path).exists() || String::from_utf8_lossy(&start).contains(KIND)
    }

    pub fn load(path: &Path) -> Result<Self, Error> {
        let path = file_at(path);
        let refuse = |problem: String| Error::Input(format!("cannot read {}: {problem}", path.display()));
        let mut bytes = Vec::new();
        let read = std::fs::File::open(&path).and_then(|file| file.take(MAX_BYTES).read_to_end(&mut bytes));
        read.map_err(|error| refuse(format!("{error}. Give the folder of a language task's run that has a result")))?;
        Self::from_bytes(&bytes).map_err(refuse)
    }

    pub(crate) fn verify_for(&self, speaker: &Speaker) -> Result<(), Error> {
        let Some((model, _)) = speaker.local() else { return Ok(()) };
        let fits = |adapter: &Adapter| {
            (1..=1024).contains(&adapter.rank) && adapter.values.len() == Adapter::len_for(&model.config, adapter.rank)
        };
        let has_same_weights = self.checksum == model.checksum || !self.source.is_native();
        if has_same_weights && self.adapter.as_ref().is_none_or(fits) {
            return Ok(());
        }
        Err(Error::Input(format!(
            "the weights of {} are not those that this run began with; put the original ones back",
            self.source.model
        )))
    }

    /// For replies that nothing is learned from.
    pub(crate) fn sampling(&self) -> Sampling {
        Sampling { temperature: 1.0, min_tokens: self.min_tokens, max_tokens: self.max_tokens, most_recorded: 0 }
    }

    /// `template` must be that of its framing.
    pub(crate) fn player<'a>(&'a self, speaker: &'a Speaker, template: &'a Template) -> Player<'a> {
        Player {
            speaker,
            template,
            is_chat: self.framing.chat,
            adapter: self.adapter.as_ref(),
            sampling: self.sampling(),
            max_turns: self.max_turns.unwrap_or(1),
        }
    }
}
