//! A task's rows, split into training, validation and test.

mod files;
mod row;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;

use rlsmith_base::text::counted;
use rlsmith_base::{Error, Role, Seeds, mix};
use serde_json::Value;

pub use self::row::Row;
use crate::task::checks::Kind;
use crate::task::{Data, Task};

/// A fifth of the prompts is held out for each, up to these.
const MOST_TEST_PROMPTS: usize = 1000;
const MOST_VALIDATION_PROMPTS: usize = 500;
/// The seeds that a game is trained on.
const TRAINING_EPISODES: usize = 10_000;
/// A column with more values names where each row came from, and not a kind of row.
pub const MOST_SOURCES: usize = 64;
/// The column that marks a row as a model's, and names that model.
pub const WRITTEN_BY: &str = "written_by";
/// Voting needs this many prompts with answers, to validate and test on.
pub const FEWEST_ANSWERED: usize = 10;

#[derive(Default)]
pub struct Dataset {
    pub training: Vec<Row>,
    /// How many of those, at their end, a model wrote.
    pub written: usize,
    /// These two are in random order, so that any part of them is a fair sample.
    pub validation: Vec<Row>,
    pub test: Vec<Row>,
    /// The places of test rows whose prompt is also among the training data, where it is then left out.
    pub overlap: Vec<String>,
    /// The training rows of each source. Empty unless there are several.
    pub sources: Vec<Vec<usize>>,
    /// Whether training rows lack the answer that the checker needs, so that the samples must vote on it.
    pub is_voted: bool,
    /// Whether there is no checker, and the score is how often the better reply of a pair is the likelier.
    pub scores_preferences: bool,
}

type Groups = Vec<(String, Vec<Row>)>;

/// In the order in which they were written. There is at least one.
pub fn read(data: &Data, label: &str, task: &Task) -> Result<Vec<Row>, Error> {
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
    let takes_several = task.parts()?.iter().any(|part| matches!(part.kind, Kind::F1 {}));
    let file = task.folder.join(if let Data::File(path) = data { path } else { Path::new(label) });
    let parse = |(place, record)| {
        let mut row = Row::parse(format!("{name}, {place}"), record, task.chat)?;
        row.find_image(file.parent().unwrap_or(&task.folder), !task.source.backend.is_native())?;
        if let Some(several) = row.listed("answer").filter(|_| takes_several) {
            row.answer = None;
            row.columns.insert("answers".into(), several.into());
        }
        row.answer = row.answer.take().or_else(|| row.references("answers").into_iter().next());
        Ok(row)
    };
    records.into_iter().map(parse).collect()
}

/// The rows of each distinct prompt, in an order that depends on the seed and not on the file's.
fn shuffled_groups(rows: Vec<Row>, seed: u64) -> Groups {
    let mut groups: HashMap<String, Vec<Row>> = HashMap::new();
    for row in rows {
        groups.entry(row.key()).or_default().push(row);
    }
    let mut groups: Vec<_> = groups.into_iter().collect();
    groups.sort_by_cached_key(|(key, _)| (mix(seed, crc32fast::hash(key.as_bytes()).into()), key.clone()));
    groups
}

/// A row that is repeated whole is no more evidence, and would make an interval too narrow.
fn without_copies(groups: Groups) -> Vec<Row> {
    let mut seen = HashSet::new();
    let rows = groups.into_iter().flat_map(|group| group.1);
    rows.filter(|row| seen.insert(Value::from(row.columns.clone()).to_string())).collect()
}

impl Dataset {
    pub fn load(task: &Task, seed: u64) -> Result<Self, Error> {
        let mut dataset =
            task.data.as_ref().map_or_else(|| Ok(Self::of_game(seed)), |data| Self::split(data, task, seed))?;
        dataset.number_rows();
        let is_only_a_pair = |row: &&Row| row.pair.is_some() && !row.columns.contains_key("answer");
        dataset.scores_preferences = task.has_usual_check() && dataset.rows().iter().all(is_only_a_pair);
        if dataset.scores_preferences && task.has_turns() {
            return Err(Error::Input("pairs alone cannot score the use of tools; give a `check`".into()));
        }
        Ok(dataset)
    }

    fn number_rows(&mut self) {
        for (index, row) in self.training.iter_mut().chain(&mut self.validation).chain(&mut self.test).enumerate() {
            row.index = index;
        }
        let mut sources: BTreeMap<Option<String>, Vec<usize>> = BTreeMap::new();
        for row in &self.training {
            sources.entry(row.source()).or_default().push(row.index);
        }
        self.sources =
            if (2..=MOST_SOURCES).contains(&sources.len()) { sources.into_values().collect() } else { Vec::new() };
    }

    /// Rows that a model wrote are only ever trained on.
    pub fn add_written(&mut self, path: &Path, task: &Task) -> Result<(), Error> {
        if path.metadata().is_ok_and(|file| file.len() == 0) {
            return Ok(());
        }
        let rows = read(&Data::File(path.into()), "", task)?;
        self.written = rows.len();
        self.training.extend(rows);
        self.number_rows();
        Ok(())
    }

    fn of_game(seed: u64) -> Self {
        let rows = |role, count| {
            let mut seeds = Seeds::new(role, seed);
            (0..count).map(|_| Row::of_seed(seeds.draw())).collect()
        };
        Self {
            training: rows(Role::Training, TRAINING_EPISODES),
            validation: rows(Role::Validation, MOST_VALIDATION_PROMPTS),
            test: rows(Role::Test, MOST_TEST_PROMPTS),
            ..Self::default()
        }
    }

    fn split(data: &Data, task: &Task, seed: u64) -> Result<Self, Error> {
        let mut groups = shuffled_groups(read(data, "data", task)?, seed);
        // A model's rows that are given again, as `data`, stay out of validation and the test too.
        let is_written = |group: &(String, Vec<Row>)| group.1.iter().any(|row| row.columns.contains_key(WRITTEN_BY));
        let written: Groups = groups.extract_if(.., |group| is_written(group)).collect();
        let is_answered = |group: &(String, Vec<Row>)| group.1.iter().all(|row| !row.references("answer").is_empty());
        let answered = |groups: &Groups| groups.iter().filter(|group| is_answered(group)).count();
        // A few rows without an answer are more likely a mistake.
        let is_voted = task.parts()?.iter().any(|part| part.kind.needs_answer() && part.column == "answer")
            && (FEWEST_ANSWERED..=groups.len() / 2).contains(&answered(&groups));
        if is_voted {
            groups.sort_by_key(is_answered);
        }
        // `uses` is how many parts are still to be made of the rows with answers.
        let hold_out = |groups: &mut Groups, uses: usize, most: usize| {
            let most = if is_voted { most.min(answered(groups) / uses) } else { most };
            groups.split_off(groups.len().saturating_sub((groups.len() / 5).max(uses).min(most)))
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
        let held_out: HashSet<String> =
            validation.iter().map(Row::key).chain(test.iter().map(|group| group.0.clone())).collect();
        groups.extend(written.into_iter().filter(|group| !held_out.contains(&group.0)));
        let training: Vec<Row> = groups.into_iter().flat_map(|group| group.1).collect();
        let dataset = Self { training, validation, test: without_copies(test), overlap, is_voted, ..Self::default() };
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
    fn the_few_rows_with_answers_are_kept_for_validation_and_the_test() {
        let unanswered = (0..200).map(|number| json!({"prompt": format!("ask {number}")}));
        let split = dataset(prompts(0..30, "say").into_iter().chain(unanswered).collect(), None).unwrap();
        assert_eq!([split.training.len(), split.validation.len(), split.test.len()], [200, 15, 15]);
        assert!(split.is_voted && split.validation.iter().chain(&split.test).all(|row| row.answer.is_some()));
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
