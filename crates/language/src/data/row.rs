//! One row of a task.

use std::path::{Path, PathBuf};

use rlsmith_base::Error;
use rlsmith_base::text::plain;
use rlsmith_transformer::Message;
use serde_json::{Map, Value};

/// Columns that mean something here, in whatever letter case.
const USUAL: [&str; 7] = ["prompt", "answer", "answers", "chosen", "rejected", "source", "image"];
const IMAGE_ENDINGS: [&str; 8] = ["png", "jpg", "jpeg", "webp", "bmp", "gif", "tif", "tiff"];

#[derive(Clone, Debug, Default)]
pub struct Row {
    /// Among all rows of the task, of which the training rows come first.
    pub index: usize,
    /// Its file and line.
    pub place: String,
    pub messages: Vec<Message>,
    pub image: Option<PathBuf>,
    /// A right reply, which may be trained on.
    pub answer: Option<String>,
    /// The better reply and the worse.
    pub pair: Option<[String; 2]>,
    /// Of a game's episode.
    pub seed: u64,
    /// As they were written.
    pub columns: Map<String, Value>,
}

fn messages_of(value: &Value) -> Option<Vec<Message>> {
    let message = |item: &Value| Some(Message::new(&item["role"].as_str()?.to_lowercase(), item["content"].as_str()?));
    value.as_array()?.iter().map(message).collect()
}

/// From text, or from messages that end with it.
fn reply_of(value: &Value) -> Option<String> {
    let text = messages_of(value).and_then(|mut all| all.pop()).map_or_else(|| plain(value), |last| last.content);
    Some(text).filter(|text| !value.is_null() && !text.trim().is_empty())
}

impl Row {
    pub fn parse(place: String, record: Value, chat: bool) -> Result<Self, Error> {
        let refuse = |problem: &str| Error::Input(format!("{place}: {problem}"));
        let Value::Object(written) = record else {
            return Err(refuse(
                "this is not an object; write each row like {\"prompt\": \"...\", \"answer\": \"...\"}",
            ));
        };
        let mut columns = Map::new();
        for (name, value) in written {
            let usual = USUAL.into_iter().find(|usual| name.trim().eq_ignore_ascii_case(usual));
            if columns.insert(usual.map_or(name, str::to_owned), value).is_some() {
                return Err(refuse("two columns differ only in their letter case; rename one"));
            }
        }
        // Sets of preferences often hold the prompt only within each conversation.
        if let Some([asked @ .., _]) = columns.get("chosen").and_then(Value::as_array).map(Vec::as_slice) {
            let asked = asked.to_vec();
            columns.entry("prompt").or_insert(asked.into());
        }
        let messages = match columns.get("prompt") {
            None => {
                let names: Vec<&str> = columns.keys().take(10).map(String::as_str).collect();
                return Err(refuse(&format!("there is no column `prompt`, only [{}]; rename one", names.join(", "))));
            }
            Some(Value::String(text)) if !text.trim().is_empty() => vec![Message::new("user", text)],
            Some(Value::Array(_)) if !chat => return Err(refuse("with chat = false, `prompt` must be text")),
            Some(other) => {
                let messages = messages_of(other).filter(|all| all.last().is_some_and(|last| last.role != "assistant"));
                messages.ok_or_else(|| {
                    refuse(
                        "`prompt` must be text that is not empty, or a list of messages like {\"role\": \"user\", \
                         \"content\": \"...\"} that does not end with the assistant's",
                    )
                })?
            }
        };
        let [answer, chosen, rejected] = ["answer", "chosen", "rejected"].map(|name| reply_of(columns.get(name)?));
        let pair = match (chosen, rejected) {
            (Some(chosen), Some(rejected)) => Some([chosen, rejected]),
            (None, None) => None,
            _ => return Err(refuse("it has only one of `chosen` and `rejected`; give both")),
        };
        let answer = answer.or(pair.as_ref().map(|[chosen, _]| chosen.clone()));
        Ok(Self { answer, pair, place, messages, columns, ..Self::default() })
    }

    /// Finds the file that a column `image` names, from `folder`. To a model that cannot see, other text there is only a
    /// column.
    pub(super) fn find_image(&mut self, folder: &Path, can_see: bool) -> Result<(), Error> {
        let Some(cell) = self.cell("image").filter(|own| own.as_str().is_none_or(|text| !text.trim().is_empty()))
        else {
            return Ok(());
        };
        let file = cell.as_str().map(|name| folder.join(name.trim().replace('\\', "/")));
        let ending = file.as_ref().and_then(|own| own.extension()).map(|own| own.to_string_lossy().to_lowercase());
        let problem = match file {
            _ if !can_see && !ending.is_some_and(|own| IMAGE_ENDINGS.contains(&own.as_str())) => return Ok(()),
            _ if !can_see => {
                "it has an `image`, which only backend = \"trl\" can show to a model; add that to the task".into()
            }
            Some(file) if file.is_file() => {
                self.image = Some(std::path::absolute(&file).unwrap_or(file));
                return Ok(());
            }
            Some(file) => {
                format!("there is no image {:.200}; paths start from the data's folder", file.display().to_string())
            }
            None => "`image` must be the path of one file; save the images, and name them".into(),
        };
        Err(Error::Input(format!("{}: {problem}", self.place)))
    }

    /// An episode of a game. Its real prompt comes from the game itself.
    pub(super) fn of_seed(seed: u64) -> Self {
        let place = format!("the episode with seed {seed}");
        Self { messages: vec![Message::new("user", &seed.to_string())], place, seed, ..Self::default() }
    }

    /// The last message, which is what tells rows apart for a reader.
    pub fn request(&self) -> &str {
        self.messages.last().map_or("", |message| &message.content)
    }

    /// Prompts that differ only in letter case and spacing count as equal, unless their images differ.
    pub fn key(&self) -> String {
        let words = self.messages.iter().flat_map(|message| message.content.split_whitespace());
        let image = self.image.as_ref().and(self.cell("image")).map(plain).unwrap_or_default();
        words.collect::<Vec<_>>().join(" ").to_lowercase() + &image
    }

    /// A column's name may differ in letter case and in space at its ends.
    pub fn cell(&self, column: &str) -> Option<&Value> {
        let alike = || self.columns.iter().find(|own| own.0.trim().eq_ignore_ascii_case(column)).map(|own| own.1);
        self.columns.get(column).or_else(alike).filter(|value| !value.is_null())
    }

    /// A cell of a CSV file holds a list or a table as JSON text.
    pub fn structured(&self, column: &str) -> Option<Value> {
        let value = self.cell(column).filter(|value| *value != "")?;
        let parsed = value.as_str().and_then(|text| serde_json::from_str(text).ok());
        Some(parsed.filter(|own: &Value| own.is_array() || own.is_object()).unwrap_or_else(|| value.clone()))
    }

    /// The items of a list, as text. SQuAD's answers have theirs under `text`.
    pub fn listed(&self, column: &str) -> Option<Vec<String>> {
        let value = self.structured(column)?;
        let items = value.get("text").unwrap_or(&value).as_array()?;
        items.iter().map(|item| (item.is_string() || item.is_number()).then(|| plain(item))).collect()
    }

    /// The right replies that a checker compares with.
    pub fn references(&self, column: &str) -> Vec<String> {
        if column != "answer" {
            return self.listed(column).unwrap_or_else(|| self.cell(column).and_then(reply_of).into_iter().collect());
        }
        let of_verl = self.columns.get("reward_model").and_then(|own| reply_of(&own["ground_truth"]));
        self.answer.iter().cloned().chain(self.references("answers")).chain(of_verl).collect()
    }

    /// The model's own turns, if `answer` is a conversation with several.
    pub fn demonstration(&self) -> Option<Vec<String>> {
        let own = messages_of(self.columns.get("answer")?)?.into_iter().filter(|message| message.role == "assistant");
        Some(own.map(|message| message.content).collect::<Vec<_>>()).filter(|turns| turns.len() > 1)
    }

    pub fn source(&self) -> Option<String> {
        ["source", "data_source"].iter().find_map(|name| reply_of(self.columns.get(*name)?))
    }
}
