//! A language task, and its file. docs/language.md specifies it.

use std::path::{Path, PathBuf};

use rlsmith_base::Error;
use rlsmith_base::config::{Document, Entry};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::source::Source;

const MOST_TOKENS: usize = 1 << 20;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Data {
    File(PathBuf),
    Rows(Vec<Value>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Task {
    /// The path of its file, or a label if it has none.
    pub name: String,
    #[serde(default)]
    pub has_file: bool,
    /// Where relative paths start.
    pub folder: PathBuf,
    #[serde(flatten)]
    pub source: Source,
    pub data: Data,
    pub test_data: Option<Data>,
    /// A built-in's name, or `FILE_OR_MODULE:NAME`.
    pub check: String,
    /// Whether the checker was passed as an object, and so cannot be found by that name.
    #[serde(default)]
    pub is_object: bool,
    /// How long the checker may take over one reply.
    pub timeout_secs: Option<f64>,
    pub max_tokens: Option<usize>,
    pub min_tokens: usize,
    pub system: Option<String>,
    pub chat: bool,
}

impl Task {
    /// Whether `name` is a task file for a language model, and not for a simulator.
    pub fn is_named_by(name: &str) -> bool {
        let has_own_keys = |top: Entry| {
            let entries = top.entries()?;
            let has = |key: &str| entries.iter().any(|entry| entry.key.eq_ignore_ascii_case(key));
            Ok(!has("env") && (has("model") || has("data")))
        };
        name.to_lowercase().ends_with(".toml")
            && Document::read(Path::new(name)).and_then(|document| document.with(has_own_keys)).unwrap_or(false)
    }

    pub fn read(name: &str) -> Result<Self, Error> {
        Document::read(Path::new(name))?.with(|top| {
            let keys = ["model", "data", "test_data", "check", "max_tokens", "min_tokens", "system", "chat"];
            let [model, data, test_data, check, max_tokens, min_tokens, system, chat] = top.fields(keys)?;
            let model = model.ok_or_else(|| {
                top.mistake("the model is not named; add model = \"HuggingFaceTB/SmolLM2-135M-Instruct\", or a folder")
            })?;
            let data = data.ok_or_else(|| top.mistake("there are no prompts; add data = \"train.jsonl\""))?;
            let file = |entry: Entry| match entry.beside(entry.text()?) {
                path if path.is_file() => Ok(Data::File(path)),
                _ => Err(entry.mistake("there is no such file; paths start from the task file's folder")),
            };
            let count = |entry: Entry| {
                entry.parsed(|text| text.parse().map_err(|_| format!("`{}` must be a whole number", entry.key)))
            };
            let text = |entry: Entry| entry.text().map(str::to_owned);
            Ok(Self {
                name: name.into(),
                has_file: true,
                folder: top.beside("."),
                source: Source { model: text(model)?, commit: None },
                data: file(data)?,
                test_data: test_data.map(file).transpose()?,
                check: check.map_or(Ok("exact".into()), text)?,
                is_object: false,
                timeout_secs: None,
                max_tokens: max_tokens.map(count).transpose()?,
                min_tokens: min_tokens.map_or(Ok(0), count)?,
                system: system.map(text).transpose()?,
                chat: chat.map_or(Ok(true), |flag| flag.flag())?,
            })
        })
    }

    pub(crate) fn validate(&self) -> Result<(), Error> {
        let most = self.max_tokens.unwrap_or(MOST_TOKENS);
        if !(1..=MOST_TOKENS).contains(&most) || self.min_tokens > most {
            let message = format!("max_tokens must be from 1 to {MOST_TOKENS}, and no less than min_tokens");
            return Err(Error::Input(message));
        }
        if self.timeout_secs.is_some_and(|secs| !(secs > 0.0 && secs <= 1e6)) {
            return Err(Error::Input("--step-timeout is out of range; give a time like 10s".into()));
        }
        Ok(())
    }

    /// The files that the scores depend on, beside the model's.
    pub(crate) fn files(&self) -> Vec<PathBuf> {
        let mut files = Vec::new();
        for data in [Some(&self.data), self.test_data.as_ref()] {
            if let Some(Data::File(path)) = data {
                files.push(self.folder.join(path));
            }
        }
        let checker = self.check.rsplit_once(':').map(|(place, _)| self.folder.join(place));
        files.extend(checker.filter(|path| path.is_file()));
        files
    }
}
