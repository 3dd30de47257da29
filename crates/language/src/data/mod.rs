//! A task's rows, split into training, validation and test.

mod files;

use std::collections::{HashMap, HashSet};

use rlsmith_base::text::{counted, plain};
use rlsmith_base::{Error, mix};
use rlsmith_transformer::Message;
use serde_json::{Map, Value};

use crate::task::{Data, Task};

/// A fifth of the prompts is held out for each, up to these.
const MOST_TEST_PROMPTS: usize = 1000;
const MOST_VALIDATION_PROMPTS: usize = 500;

#[derive(Clone, Debug)]
pub struct Row {
    /// Its file and line.
    pub place: String,
    pub messages: Vec<Message>,
    pub answer: Option<String>,
    /// As they were written, with `prompt` and `answer`.
    pub columns: Map<String, Value>,
}

pub struct Dataset {
    pub training: Vec<Row>,
    /// These two are in random order, so that any part of them is a fair sample.
    pub validation: Vec<Row>,
    pub test: Vec<Row>,
    /// The places of test rows whose prompt is also among the training data, where it is then left out.
    pub overlap: Vec<String>,
}

fn messages_of(value: &Value) -> Option<Vec<Message>> {
    let message = |item: &Value| Some(Message::new(&item["role"].as_str()?.to_lowercase(), item["content"].as_str()?));
    value.as_array()?.iter().map(message).collect()
}

impl Row {
    fn parse(place: String, record: Value, chat: bool) -> Result<Self, Error> {
        let refuse = |problem: &str| Error::Input(format!("{place}: {problem}"));
        let Value::Object(written) = record else {
            return Err(refuse(
                "this is not an object; write each row like {\"prompt\": \"...\", \"answer\": \"...\"}",
            ));
        };
        let mut columns = Map::new();
        for (name, value) in written {
            let usual = ["prompt", "answer"].into_iter().find(|usual| name.trim().eq_ignore_ascii_case(usual));
            if columns.insert(usual.map_or(name, str::to_owned), value).is_some() {
                return Err(refuse("two columns differ only in their letter case; rename one"));
            }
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
        let answer = columns.get("answer").filter(|answer| !answer.is_null()).map(|answer| {
            messages_of(answer).and_then(|mut all| all.pop()).map_or_else(|| plain(answer), |last| last.content)
        });
        Ok(Self { answer: answer.filter(|text| !text.trim().is_empty()), place, messages, columns })
    }

    /// The last message, which is what tells rows apart for a reader.
    pub fn request(&self) -> &str {
        self.messages.last().map_or("", |message| &message.content)
    }

    /// Prompts that differ only in letter case and spacing count as equal.
    fn key(&self) -> String {
        let words = self.messages.iter().flat_map(|message| message.content.split_whitespace());
        words.collect::<Vec<_>>().join(" ").to_lowercase()
    }
}

fn read(data: &Data, label: &str, task: &Task) -> Result<Vec<Row>, Error> {
    let (name, records) = match data {
        Data::File(path) => {
            (path.file_name().unwrap_or_default().to_string_lossy().into_owned(), files::read(&task.folder.join(path)))
        }
        Data::Rows(rows) => (label.to_owned(), Ok(files::numbered(rows.clone()))),
    };
    let records = records.map_err(|problem| Error::Input(format!("{name}: {problem}")))?;
    if !(1..=files::MAX_ROWS).contains(&records.len()) {
        let count = if records.is_empty() { "no rows" } else { "over a million rows" };
        return Err(Error::Input(format!("{name} has {count}; give from ten to a million")));
    }
    records.into_iter().map(|(place, record)| Row::parse(format!("{name}, {place}"), record, task.chat)).collect()
}

/// The rows of each distinct prompt, in an order that depends on the seed and not on the file's.
fn shuffled_groups(rows: Vec<Row>, seed: u64) -> Vec<(String, Vec<Row>)> {
    let mut groups: HashMap<String, Vec<Row>> = HashMap::new();
    for row in rows {
        groups.entry(row.key()).or_default().push(row);
    }
    let mut groups: Vec<_> = groups.into_iter().collect();
    groups.sort_by_cached_key(|(key, _)| (mix(seed, crc32fast::hash(key.as_bytes()).into()), key.clone()));
    groups
}

/// A row that is repeated whole is no more evidence, and would make an interval too narrow.
fn without_copies(groups: Vec<(String, Vec<Row>)>) -> Vec<Row> {
    let mut seen = HashSet::new();
    let rows = groups.into_iter().flat_map(|group| group.1);
    rows.filter(|row| seen.insert(Value::from(row.columns.clone()).to_string())).collect()
}

impl Dataset {
    pub fn load(task: &Task, seed: u64) -> Result<Self, Error> {
        let mut groups = shuffled_groups(read(&task.data, "data", task)?, seed);
        let hold_out = |groups: &mut Vec<_>, fewest: usize, most: usize| {
            groups.split_off(groups.len().saturating_sub((groups.len() / 5).clamp(fewest, most)))
        };
        let mut overlap = Vec::new();
        let test = match &task.test_data {
            None => hold_out(&mut groups, 2, MOST_TEST_PROMPTS),
            Some(data) => {
                let test = shuffled_groups(read(data, "test_data", task)?, seed);
                let trained: HashSet<&String> = groups.iter().map(|group| &group.0).collect();
                let shared = test.iter().filter(|group| trained.contains(&group.0));
                overlap.extend(shared.map(|group| group.1[0].place.clone()));
                let tested: HashSet<&String> = test.iter().map(|group| &group.0).collect();
                groups.retain(|group| !tested.contains(&group.0));
                test
            }
        };
        let validation = without_copies(hold_out(&mut groups, 1, MOST_VALIDATION_PROMPTS));
        let training: Vec<Row> = groups.into_iter().flat_map(|group| group.1).collect();
        let dataset = Self { training, validation, test: without_copies(test), overlap };
        if dataset.training.is_empty() || dataset.test.len() < 2 {
            let cause = match dataset.overlap.len() {
                0 => String::new(),
                count => format!(", after leaving out {} that the test also has", counted(count, "training prompt")),
            };
            return Err(Error::Input(format!(
                "there are too few different prompts to train, validate and test on separate ones{cause}; give at least \
                 ten, and better some hundreds"
            )));
        }
        Ok(dataset)
    }

    pub fn rows(&self) -> Vec<&Row> {
        self.training.iter().chain(&self.validation).chain(&self.test).collect()
    }
}

/// The `count` most frequent texts with their shares; of equals, the earliest first.
pub(crate) fn commonest<'a>(texts: impl IntoIterator<Item = &'a str>, count: usize) -> Vec<(String, f64)> {
    let mut tallies: HashMap<&str, (usize, usize)> = HashMap::new();
    let mut total = 0;
    for text in texts {
        tallies.entry(text.trim()).or_insert((0, total)).0 += 1;
        total += 1;
    }
    let mut tallies: Vec<_> = tallies.into_iter().collect();
    tallies.sort_by_key(|&(_, (times, first))| (std::cmp::Reverse(times), first));
    tallies.into_iter().take(count).map(|(text, (times, _))| (text.into(), times as f64 / total as f64)).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn dataset(data: Vec<Value>, test_data: Option<Vec<Value>>) -> Result<Dataset, Error> {
        let task = json!({
            "name": "", "folder": "", "model": "", "data": data, "test_data": test_data, "check": "exact",
            "min_tokens": 0, "chat": true,
        });
        Dataset::load(&serde_json::from_value(task).unwrap(), 0)
    }

    fn prompts(numbers: std::ops::Range<usize>, word: &str) -> Vec<Value> {
        numbers.map(|number| json!({"Prompt": format!("{word} {number}"), "answer": number})).collect()
    }

    fn keys(rows: &[Row]) -> HashSet<String> {
        rows.iter().map(Row::key).collect()
    }

    #[test]
    fn equal_prompts_stay_together_and_copies_count_once() {
        let split =
            dataset([prompts(0..100, "say"), prompts(0..100, "say"), prompts(0..100, " SAY ")].concat(), None).unwrap();
        let [training, validation, test] = [&split.training, &split.validation, &split.test].map(|rows| keys(rows));
        assert_eq!([training.len(), validation.len(), test.len()], [64, 16, 20]);
        assert!(training.is_disjoint(&validation) && training.is_disjoint(&test) && validation.is_disjoint(&test));
        assert_eq!([split.training.len(), split.test.len()], [3 * 64, 2 * 20]);
    }

    #[test]
    fn a_test_prompt_is_never_trained_or_validated_on() {
        let split = dataset(prompts(0..50, "say"), Some(prompts(40..60, "Say"))).unwrap();
        assert_eq!(
            [split.training.len() + split.validation.len(), split.test.len(), split.overlap.len()],
            [40, 20, 10]
        );
        assert!(keys(&split.training).is_disjoint(&keys(&split.test)));
        let error = dataset(prompts(0..50, "say"), Some(prompts(0..50, "say"))).err().unwrap();
        assert!(error.to_string().contains("50 training prompts that the test also has"));
    }
}
