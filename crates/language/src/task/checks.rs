//! What `check` may hold. docs/checkers.md specifies it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use regex::Regex;
use rlsmith_base::did_you_mean;
use rlsmith_base::text::{parse_secs, plain};
use rlsmith_engine::sandbox::{Isolation, Sandbox, is_inside};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value, json};

const MOST_PARTS: usize = 32;
const KINDS: [&str; 13] = [
    "exact",
    "number",
    "choice",
    "f1",
    "edit_distance",
    "box",
    "point",
    "fields",
    "pattern",
    "json",
    "constraints",
    "judge",
    "command",
];

/// One checker among those whose scores are combined.
pub struct Part {
    pub name: String,
    pub weight: f64,
    /// A reply that scores less than 1 on a gate earns nothing.
    pub is_gate: bool,
    pub extract: Extract,
    /// Where the right replies are.
    pub column: String,
    pub kind: Kind,
}

/// The part of a reply that is checked.
pub enum Extract {
    Whole,
    Code,
    Pattern(Regex),
}

#[derive(Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case", deny_unknown_fields)]
pub enum Kind {
    Exact {},
    Number {},
    Choice {
        #[serde(default, deserialize_with = "texts")]
        choices: Vec<String>,
    },
    F1 {},
    EditDistance {},
    Box {
        /// From this overlap on a reply scores 1, and below it 0. Without it, the overlap is the score.
        at_least: Option<f64>,
    },
    Point {
        /// How far from a right point a reply may be.
        within: Option<f64>,
    },
    Fields {},
    Pattern {
        #[serde(deserialize_with = "pattern")]
        pattern: Regex,
    },
    Json {
        /// The schema, or the name of its file.
        schema: Option<Value>,
    },
    Constraints(Constraints),
    Judge(Judge),
    Command(Box<Command>),
    /// `FILE_OR_MODULE:NAME`.
    #[serde(skip)]
    Function(String),
}

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Constraints {
    pub min_characters: Option<usize>,
    pub max_characters: Option<usize>,
    pub min_words: Option<usize>,
    pub max_words: Option<usize>,
    pub min_sentences: Option<usize>,
    pub max_sentences: Option<usize>,
    pub min_lines: Option<usize>,
    pub max_lines: Option<usize>,
    #[serde(deserialize_with = "texts")]
    pub include: Vec<String>,
    #[serde(deserialize_with = "texts")]
    pub exclude: Vec<String>,
    pub starts_with: Option<String>,
    pub ends_with: Option<String>,
    pub case: Option<Case>,
    pub bullets: Option<usize>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Case {
    Lower,
    Upper,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Judge {
    pub model: JudgeModel,
    /// Of a model on the hub. It is filled in when a run begins.
    pub commit: Option<String>,
    #[serde(deserialize_with = "texts")]
    pub rubric: Vec<String>,
    /// The column of the reply to compare with.
    pub against: Option<String>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "`model` must be a hub id, a folder, or { url = \"...\", name = \"...\" }")]
pub enum JudgeModel {
    Local(String),
    Served { url: String, name: String },
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Command {
    pub command: String,
    /// Run once for each reply. It leaves a file named `program`.
    pub build: Option<String>,
    pub file: Option<String>,
    #[serde(deserialize_with = "texts")]
    pub files: Vec<String>,
    /// A file's name, and the column that is written into it.
    pub row_files: BTreeMap<String, String>,
    /// The column of inputs with their right outputs.
    pub cases: Option<String>,
    pub pay: Option<Pay>,
    sandbox: Isolation,
    timeout: Option<Value>,
    memory_mb: Option<u32>,
    disk_mb: Option<u32>,
    output_kb: Option<u32>,
    processes: Option<u16>,
    #[serde(deserialize_with = "texts")]
    readable: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Pay {
    Status,
    Tests,
    Speed,
}

/// A list, or one item alone. Numbers count as text.
fn texts<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<String>, D::Error> {
    Ok(match Value::deserialize(from)? {
        Value::Array(items) => items.iter().map(plain).collect(),
        Value::Null => Vec::new(),
        item => vec![plain(&item)],
    })
}

fn regex(text: &str) -> Result<Regex, String> {
    Regex::new(text).map_err(|error| {
        let error = error.to_string();
        let cause = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
        format!("`{text}` is not a usable pattern ({cause}); correct it, or use a Python function")
    })
}

fn pattern<'de, D: Deserializer<'de>>(from: D) -> Result<Regex, D::Error> {
    regex(&String::deserialize(from)?).map_err(serde::de::Error::custom)
}

impl Command {
    pub fn file(&self) -> &str {
        self.file.as_deref().unwrap_or("reply.txt")
    }

    pub fn pay(&self) -> Pay {
        self.pay.unwrap_or(if self.cases.is_some() { Pay::Tests } else { Pay::Status })
    }

    /// `usual_secs` is the limit if the table gives none.
    pub fn sandbox(&self, folder: &Path, usual_secs: Option<f64>) -> Result<Sandbox, String> {
        let usual = Sandbox::default();
        let secs = self.timeout.as_ref().map(|timeout| parse_secs(&plain(timeout))).transpose()?;
        let bytes =
            |given: Option<u32>, shift: u32, usual: u64| given.map_or(usual, |own| u64::from(own.max(1)) << shift);
        let readable = |name: &String| {
            folder.join(name).canonicalize().map_err(|_| format!("`readable` names {name}, which does not exist"))
        };
        Ok(Sandbox {
            isolation: self.sandbox,
            secs: secs.or(usual_secs).unwrap_or(usual.secs),
            memory_bytes: bytes(self.memory_mb, 20, usual.memory_bytes),
            disk_bytes: bytes(self.disk_mb, 20, usual.disk_bytes),
            output_bytes: bytes(self.output_kb, 10, usual.output_bytes),
            processes: self.processes.map_or(usual.processes, u64::from),
            readable: self.readable.iter().map(readable).collect::<Result<_, _>>()?,
        })
    }

    fn validate(&self) -> Result<(), String> {
        if self.command.trim().is_empty() {
            return Err("there is no `command`; add one like command = \"python3 reply.py\"".into());
        }
        let mut names: Vec<&str> = self.files.iter().chain(self.row_files.keys()).map(String::as_str).collect();
        names.extend([self.file()].into_iter().chain(self.build.as_ref().map(|_| "program")));
        for (index, name) in names.iter().enumerate() {
            if !is_inside(name) {
                return Err(format!(
                    "the file `{name}` would lie outside the scratch folder; name it without / or .. in front"
                ));
            }
            if names[..index].contains(name) {
                return Err(format!("two files in the scratch folder are named `{name}`; rename one"));
            }
        }
        Ok(())
    }
}

impl Kind {
    pub fn needs_answer(&self) -> bool {
        let of_text = matches!(self, Self::Exact {} | Self::Choice { .. } | Self::F1 {} | Self::EditDistance {});
        of_text || matches!(self, Self::Number {} | Self::Fields {} | Self::Box { .. } | Self::Point { .. })
    }

    /// Whether it runs a program or a model.
    pub fn is_costly(&self) -> bool {
        matches!(self, Self::Judge(_) | Self::Command(_) | Self::Function(_))
    }

    fn parse(name: &str, mut table: Map<String, Value>) -> Result<Self, String> {
        if name.contains(':') {
            return match table.keys().next() {
                Some(key) => {
                    Err(format!("`{key}` means nothing for a Python function; use name, weight, gate or extract"))
                }
                None => Ok(Self::Function(name.into())),
            };
        }
        let kind = name.trim().to_lowercase();
        if !KINDS.contains(&kind.as_str()) {
            return Err(format!(
                "there is no checker `{name}`{}; use {}, or a Python function as in checks.py:my_check",
                did_you_mean(name, KINDS),
                KINDS.join(", ")
            ));
        }
        table.insert("kind".into(), kind.into());
        let kind = Self::deserialize(Value::from(table)).map_err(|error| {
            format!("the checker `{name}` cannot be read: {}", error.to_string().replace("field", "key"))
        })?;
        match &kind {
            Self::Command(command) => command.validate()?,
            Self::Judge(judge) if judge.rubric.is_empty() => {
                return Err("the judge's `rubric` is empty; fill it".into());
            }
            _ => {}
        }
        Ok(kind)
    }
}

impl Part {
    /// From a name alone, or a table.
    pub fn parse(written: &Value) -> Result<Self, String> {
        let mut table =
            written.as_object().cloned().unwrap_or_else(|| Map::from_iter([("kind".into(), written.clone())]));
        let mut text = |key: &str| match table.shift_remove(key) {
            None => Ok(None),
            Some(Value::String(text)) => Ok(Some(text)),
            Some(other) => Err(format!("a checker's `{key}` is {other}; give text in quotes")),
        };
        let kind_name = text("kind")?.ok_or("this checker has no `kind`; add one like kind = \"exact\"")?;
        let (name, extract, column) = (text("name")?, text("extract")?, text("column")?);
        let is_gate = table.shift_remove("gate").map_or(Some(false), |flag| flag.as_bool());
        let is_gate = is_gate.ok_or("`gate` must be true or false")?;
        let weight = table.shift_remove("weight").unwrap_or(json!(f64::from(!is_gate))).as_f64();
        let kind = Kind::parse(&kind_name, table)?;
        Ok(Self {
            name: name.unwrap_or_else(|| kind_name.rsplit(':').next().unwrap_or_default().trim().into()),
            weight: weight
                .filter(|weight| weight.abs() <= 1e6)
                .ok_or("`weight` must be a number within a million of 0")?,
            is_gate,
            extract: match (extract.as_deref(), &kind) {
                (Some("code"), _) | (None, Kind::Command(_) | Kind::Json { .. } | Kind::Fields {}) => Extract::Code,
                (None | Some("whole"), _) => Extract::Whole,
                (Some(pattern), _) => Extract::Pattern(regex(pattern)?),
            },
            column: column
                .unwrap_or(if matches!(kind, Kind::Constraints(_)) { "constraints" } else { "answer" }.into()),
            kind,
        })
    }

    /// From one checker, or a list of them.
    pub fn parse_all(written: &Value) -> Result<Vec<Self>, String> {
        let items = written.as_array().map_or(std::slice::from_ref(written), Vec::as_slice);
        if !(1..=MOST_PARTS).contains(&items.len()) {
            return Err(format!("there are {} checkers; give from 1 to {MOST_PARTS}", items.len()));
        }
        let mut parts = items.iter().map(Self::parse).collect::<Result<Vec<_>, _>>()?;
        if parts.iter().all(|part| part.weight <= 0.0 && !part.is_gate) {
            return Err("no checker has a weight above 0, so no reply could earn anything; give one".into());
        }
        for index in 1..parts.len() {
            if parts[..index].iter().any(|earlier| earlier.name == parts[index].name) {
                parts[index].name += &format!(" {}", index + 1);
            }
        }
        Ok(parts)
    }

    /// The files that its scores depend on, or what may be their names.
    pub fn files(&self) -> Vec<PathBuf> {
        match &self.kind {
            Kind::Function(name) => name.rsplit_once(':').map(|own| own.0.into()).into_iter().collect(),
            Kind::Json { schema: Some(Value::String(name)) } => vec![name.into()],
            Kind::Command(command) => command.files.iter().map(PathBuf::from).collect(),
            _ => Vec::new(),
        }
    }
}
