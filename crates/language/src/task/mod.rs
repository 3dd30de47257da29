//! A language task, and its file. docs/language.md specifies it.

pub(crate) mod checks;

use std::path::{Path, PathBuf};

use rlsmith_base::Error;
use rlsmith_base::config::{Document, Entry};
use rlsmith_chat::{Backend, Llm, Source};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use self::checks::Part;
use crate::speaker::llm_of;

const MOST_TOKENS: usize = 1 << 20;
const MOST_TURNS: usize = 256;
const MOST_WRITTEN: usize = 100_000;
const MOST_TOOLS: usize = 64;
/// For one reply's check, one call of a tool, or one step of a game.
pub(crate) const USUAL_TIMEOUT_SECS: f64 = 10.0;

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
    /// A game has none.
    pub data: Option<Data>,
    pub test_data: Option<Data>,
    /// What [`Part::parse_all`] reads.
    pub check: Value,
    /// Likewise. It scores only the test.
    #[serde(default)]
    pub second_check: Option<Value>,
    /// How often the checker is known to pass a wrong reply, and to fail a right one.
    #[serde(default)]
    pub false_positive_rate: f64,
    #[serde(default)]
    pub false_negative_rate: f64,
    /// Each as `FILE_OR_MODULE:NAME`.
    #[serde(default)]
    pub tools: Vec<String>,
    /// A game, named as a simulator is, and its constructor's arguments.
    #[serde(default)]
    pub env: Option<String>,
    #[serde(default)]
    pub args: Map<String, Value>,
    #[serde(default)]
    pub max_turns: Option<usize>,
    /// The model that rewrites prompts and writes rows, if not the task's own, and the cap on the run's tokens.
    #[serde(default)]
    pub llm: Llm,
    #[serde(default)]
    pub write: Option<Writing>,
    /// Whether a checker, tool or game was passed as an object, and so cannot be found by that name.
    #[serde(default)]
    pub is_object: bool,
    /// How long the checker may take over one reply.
    pub timeout_secs: Option<f64>,
    pub max_tokens: Option<usize>,
    pub min_tokens: usize,
    pub system: Option<String>,
    pub chat: bool,
}

/// Training rows for a model to write.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Writing {
    pub rows: usize,
    pub kind: WritingKind,
    /// Text files to take their matter from.
    pub documents: Vec<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WritingKind {
    Alike,
    Easier,
    Pairs,
}

impl Default for Writing {
    fn default() -> Self {
        Self { rows: 200, kind: WritingKind::Alike, documents: Vec::new() }
    }
}

fn read_source(entry: Entry) -> Result<Source, Error> {
    if !entry.is_table() {
        return Ok(Source { model: entry.text()?.into(), ..Source::default() });
    }
    match entry.fields(["url", "name"])? {
        [Some(url), Some(name)] => {
            Ok(Source { model: name.text()?.into(), url: Some(url.text()?.into()), ..Source::default() })
        }
        _ => Err(entry.mistake("a model behind a server needs both `url` and `name`")),
    }
}

impl Task {
    /// Whether `name` is a task file for a language model, and not for a simulator.
    pub fn is_named_by(name: &str) -> bool {
        let has_own_keys = |top: Entry| {
            let entries = top.entries()?;
            let has = |key: &str| entries.iter().any(|entry| entry.key.eq_ignore_ascii_case(key));
            Ok(has("model") || (has("data") && !has("env")))
        };
        name.to_lowercase().ends_with(".toml")
            && Document::read(Path::new(name)).and_then(|document| document.with(has_own_keys)).unwrap_or(false)
    }

    pub fn read(name: &str) -> Result<Self, Error> {
        Document::read(Path::new(name))?.with(|top| {
            let [
                model,
                data,
                test_data,
                check,
                second_check,
                false_positives,
                false_negatives,
                tools,
                env,
                args,
                max_turns,
                max_tokens,
                min_tokens,
                system,
                chat,
                write,
                backend,
                processor,
            ] = top.fields([
                "model",
                "data",
                "test_data",
                "check",
                "second_check",
                "false_positive_rate",
                "false_negative_rate",
                "tools",
                "env",
                "args",
                "max_turns",
                "max_tokens",
                "min_tokens",
                "system",
                "chat",
                "write",
                "backend",
                "processor",
            ])?;
            let model = model.ok_or_else(|| {
                top.mistake("the model is not named; add model = \"HuggingFaceTB/SmolLM2-135M-Instruct\", or a folder")
            })?;
            if data.is_none() && env.is_none() {
                return Err(top.mistake("there are no prompts; add data = \"train.jsonl\""));
            }
            let file = |entry: Entry| match entry.beside(entry.text()?) {
                path if path.is_file() => Ok(Data::File(path)),
                _ => Err(entry.mistake("there is no such file; paths start from the task file's folder")),
            };
            let count = |entry: Entry| {
                entry.parsed(|text| text.parse().map_err(|_| format!("`{}` must be a whole number", entry.key)))
            };
            let text = |entry: Entry| entry.text().map(str::to_owned);
            let checkers = |entry: Entry| {
                for item in entry.items().unwrap_or(vec![entry]) {
                    Part::parse(&item.json()?).map_err(|problem| item.mistake(problem))?;
                }
                entry.json()
            };
            let share = |entry: Entry| {
                entry.parsed(|text| text.parse().map_err(|_| format!("`{}` must be a number like 0.1", entry.key)))
            };
            let writing = |entry: Entry| {
                Writing::deserialize(Value::from(entry.table()?))
                    .map_err(|error| entry.mistake(error.to_string().replace("field", "key")))
            };
            let tools = tools.map_or(Vec::new(), |entry| entry.items().unwrap_or(vec![entry]));
            Ok(Self {
                name: name.into(),
                has_file: true,
                folder: top.beside("."),
                source: Source {
                    backend: backend.map_or(Ok(Backend::Native), |own| own.parsed(Backend::parse))?,
                    processor: processor.map_or(Ok(Map::new()), |entry| entry.table())?,
                    ..read_source(model)?
                },
                llm: Llm::default(),
                write: write.map(writing).transpose()?,
                data: data.map(file).transpose()?,
                test_data: test_data.map(file).transpose()?,
                check: check.map_or(Ok("exact".into()), checkers)?,
                second_check: second_check.map(checkers).transpose()?,
                false_positive_rate: false_positives.map_or(Ok(0.0), share)?,
                false_negative_rate: false_negatives.map_or(Ok(0.0), share)?,
                tools: tools.into_iter().map(text).collect::<Result<_, _>>()?,
                env: env.map(text).transpose()?,
                args: args.map_or(Ok(Map::new()), |entry| entry.table())?,
                max_turns: max_turns.map(count).transpose()?,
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
        self.llm.validate().and(llm_of(&self.source, None).validate()).map_err(Error::Input)?;
        self.parts()?;
        self.second_parts()?;
        let rates = [self.false_positive_rate, self.false_negative_rate];
        let has_checkers = !self.has_usual_check() || self.second_check.is_some();
        let has_rows = self.data.is_some() || self.test_data.is_some();
        let problem = if !(rates.iter().all(|&rate| rate >= 0.0) && rates[0] + rates[1] < 1.0) {
            "false_positive_rate and false_negative_rate must be at least 0, and add up to less than 1".into()
        } else if self.env.is_some() && (has_rows || has_checkers || !self.tools.is_empty()) {
            "a game gives its own prompts and scores; leave out `env`, or else the data, checkers and tools".into()
        } else if self.source.url.as_ref().is_some_and(|url| url.is_empty() || !self.chat || self.min_tokens > 0) {
            "a model behind a server needs its `url`, and takes neither chat = false nor min_tokens".into()
        } else if self.source.backend == Backend::Trl && self.source.url.is_some() {
            "a model behind a server needs no `backend`; leave it out".into()
        } else if self.source.backend != Backend::Trl && !self.source.processor.is_empty() {
            "`processor` is for a vision model on backend = \"trl\"; add that, or leave it out".into()
        } else if self.source.backend == Backend::Trl && rates != [0.0; 2] {
            "the TRL backend does not correct for a checker's noise; leave out the two rates".into()
        } else if self.write.as_ref().is_some_and(|own| !(1..=MOST_WRITTEN).contains(&own.rows) || self.env.is_some()) {
            format!("`write` adds from 1 to {MOST_WRITTEN} rows to the `data` of a task that is no game")
        } else if self.env.is_none() && self.data.is_none() {
            "there are no prompts; give `data`".into()
        } else if self.env.is_none() && !self.args.is_empty() {
            "`args` are for a game's constructor; give `env`, or leave them out".into()
        } else if self.max_turns.is_some() && !self.has_turns() {
            "`max_turns` needs `tools` or `env`; give one, or leave it out".into()
        } else if !(1 + usize::from(!self.tools.is_empty())..=MOST_TURNS).contains(&self.most_turns()) {
            format!("max_turns must be from 1 to {MOST_TURNS}, and with tools at least 2")
        } else if self.tools.len() > MOST_TOOLS || self.tools.iter().any(|name| !name.contains(':')) {
            format!("`tools` must be up to {MOST_TOOLS} Python functions, each named as in tools.py:calculator")
        } else {
            return Ok(());
        };
        Err(Error::Input(problem))
    }

    pub(crate) fn parts(&self) -> Result<Vec<Part>, Error> {
        Part::parse_all(&self.check).map_err(Error::Input)
    }

    pub(crate) fn second_parts(&self) -> Result<Option<Vec<Part>>, Error> {
        self.second_check.as_ref().map(Part::parse_all).transpose().map_err(Error::Input)
    }

    /// Whether its jobs must share the run's account of replies.
    pub fn has_account(&self) -> bool {
        self.source.url.is_some() || self.llm != Llm::default() || self.write.is_some()
    }

    pub(crate) fn has_usual_check(&self) -> bool {
        self.check == "exact"
    }

    pub(crate) fn has_turns(&self) -> bool {
        self.env.is_some() || !self.tools.is_empty()
    }

    /// Replies of the model in one episode.
    pub(crate) fn most_turns(&self) -> usize {
        let usual = if self.env.is_some() { 16 } else { 4 };
        if self.has_turns() { self.max_turns.unwrap_or(usual) } else { 1 }
    }

    /// The files that the scores depend on, beside the model's.
    pub(crate) fn files(&self) -> Vec<PathBuf> {
        let mut files = Vec::new();
        for data in [&self.data, &self.test_data] {
            if let Some(Data::File(path)) = data {
                files.push(self.folder.join(path));
            }
        }
        let parts = self.parts().into_iter().chain(self.second_parts().into_iter().flatten()).flatten();
        let places = self.tools.iter().chain(&self.env).filter_map(|name| Some(name.rsplit_once(':')?.0.into()));
        for path in parts.flat_map(|part| part.files()).chain(places).map(|name| self.folder.join(name)) {
            if path.is_file() && !files.contains(&path) {
                files.push(path);
            }
        }
        files
    }
}
