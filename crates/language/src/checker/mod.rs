//! Scores replies, by rules, programs, a model or the user's Python function, and combines those scores.

mod command;
mod constraints;
mod function;
mod geometry;
mod json;
mod judge;
mod number;
mod rules;
mod tally;
#[cfg(test)]
mod tests;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Instant;

use rlsmith_base::{Cause, Error, Failure};
use rlsmith_chat::Ledger;
use rlsmith_engine::{Launcher, Monitor};
use rlsmith_transformer::Message;

use self::command::Runner;
use self::function::Function;
use self::judge::Judge;
use self::rules::extracted;
pub use self::rules::places_of;
pub use self::tally::{Checks, Grade, values};
use crate::data::{Dataset, FEWEST_ANSWERED, Row, commonest};
use crate::task::Task;
use crate::task::checks::{Kind, Part, Pay};

/// Grades that are kept for replies that come again.
const MOST_REMEMBERED: usize = 20_000;
const MOST_CHOICES: usize = 200;
/// A Python function that takes longer over a reply is run while other replies are still being written.
const SLOW_SECS: f64 = 0.02;

#[derive(Clone, Copy)]
pub struct Sample<'a> {
    pub row: &'a Row,
    pub text: &'a str,
    pub tokens: &'a [u32],
    /// The messages between the prompt and this reply.
    pub earlier: &'a [Message],
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Key(usize, Option<String>, String, Vec<u32>, Vec<Message>);

/// What a part needs beside its table.
enum Means {
    /// The choices, where neither the table nor the row lists them.
    Rule(Vec<String>),
    Schema(Box<jsonschema::Validator>),
    Judge(Box<Judge>),
    Command(Runner),
    Function(Box<Function>),
}

pub struct Checker {
    parts: Vec<Part>,
    means: Vec<Means>,
    known: HashMap<Key, Grade>,
    /// Programs that may run at once.
    pub threads: usize,
    /// Since they were last taken.
    pub checks: Checks,
}

impl Sample<'_> {
    fn key(&self) -> Key {
        Key(self.row.index, self.row.answer.clone(), self.text.into(), self.tokens.into(), self.earlier.into())
    }
}

fn choices_in(data: &Dataset, part: &Part) -> Vec<String> {
    if !matches!(part.kind, Kind::Choice { .. }) {
        return Vec::new();
    }
    let answers: Vec<String> = data.rows().iter().flat_map(|row| row.references(&part.column)).collect();
    let mut choices: Vec<String> =
        commonest(answers.iter().map(String::as_str), MOST_CHOICES).into_iter().map(|own| own.0).collect();
    // Feedback lists them, and their order must not tell which is the likeliest.
    choices.sort();
    choices
}

/// Refuses a row that a checker cannot judge, and a machine on which one cannot run.
pub(crate) fn validate(task: &Task, data: &Dataset) -> Result<(), Error> {
    if task.env.is_some() || data.scores_preferences {
        return Ok(());
    }
    let all = data.rows();
    let second = task.second_parts()?.unwrap_or_default();
    let tested: Vec<&Row> = data.test.iter().collect();
    for (part, rows) in task.parts()?.iter().map(|part| (part, &all)).chain(second.iter().map(|part| (part, &tested))) {
        let refuse = |problem| Error::Input(format!("the checker `{}` cannot be used: {problem}", part.name));
        match &part.kind {
            Kind::Command(command) => {
                Runner::new(command, task).and_then(|own| own.sandbox.verify()).map_err(refuse)?
            }
            Kind::Json { schema } => drop(json::validator(schema.as_ref(), &task.folder).map_err(refuse)?),
            _ => {}
        }
        let choices = choices_in(data, part);
        let is_voted = |row: &Row| data.is_voted && row.index < data.training.len() && part.column == "answer";
        for row in rows {
            let problem = match &part.kind {
                Kind::Command(command) => command::lack(command, part, row),
                Kind::Judge(judge) => judge
                    .against
                    .as_ref()
                    .filter(|column| row.references(column).is_empty())
                    .map(|column| format!("there is no `{column}`")),
                Kind::Constraints(given) => constraints::of_row(given, row, &part.column).err(),
                kind if !kind.needs_answer() => None,
                _ if !row.references(&part.column).is_empty() => rules::flaw(part, row, &choices),
                _ if is_voted(row) => None,
                _ => Some(format!("there is no `{}`", part.column)),
            };
            if let Some(problem) = problem {
                let voting = match row.answer.is_none() && part.kind.needs_answer() && !data.is_voted {
                    true => format!(
                        ". Samples vote on missing answers only if at least half of the rows lack one, and {FEWEST_ANSWERED} have one"
                    ),
                    false => String::new(),
                };
                return Err(Error::Input(format!(
                    "{}: {problem}, which the checker `{}` needs; add it, or name another with `check`{voting}",
                    row.place, part.name
                )));
            }
        }
    }
    Ok(())
}

/// The weighted mean of the parts that gave a score. Gates alone give 1.
fn combined(parts: &[Part], grades: Vec<Grade>) -> Grade {
    let scored = || parts.iter().zip(&grades).filter_map(|(part, grade)| Some((part, grade.score?)));
    let total: f64 = scored().map(|(part, _)| part.weight.max(0.0)).sum();
    let sum: f64 = scored().map(|(part, score)| part.weight * score).sum();
    let is_barred = scored().any(|(part, score)| part.is_gate && score < 1.0);
    let fault = grades.iter().find_map(|grade| grade.fault.clone());
    let has_only_gates = parts.iter().all(|part| part.weight <= 0.0);
    let score =
        if total > 0.0 { Some(sum / total) } else { scored().next().filter(|_| has_only_gates).map(|_| 1.0 + sum) };
    let words: Vec<&str> = grades.iter().map(|grade| grade.feedback.trim()).filter(|text| !text.is_empty()).collect();
    let counts = !is_barred && fault.is_none();
    Grade {
        score: score.filter(|_| counts),
        feedback: words.join("\n"),
        steps: grades.iter().map(|grade| grade.steps.clone()).find(|own| counts && !own.is_empty()).unwrap_or_default(),
        parts: grades.iter().map(|grade| grade.score).collect(),
        is_barred,
        fault,
    }
}

impl Checker {
    /// Starts whatever the parts need, so that no reply is timed with that.
    pub fn new(
        parts: Vec<Part>,
        task: &Task,
        data: &Dataset,
        launcher: Option<&Launcher>,
        ledger: &Arc<Ledger>,
        monitor: &Monitor,
    ) -> Result<Self, Failure> {
        let mut means = Vec::new();
        for part in &parts {
            let refuse =
                |cause| Failure::new(Cause::Settings, format!("the checker `{}` cannot be used: {cause}", part.name));
            means.push(match &part.kind {
                Kind::Function(name) => Means::Function(Function::start(name, task, launcher, monitor)?.into()),
                Kind::Json { schema } => {
                    Means::Schema(json::validator(schema.as_ref(), &task.folder).map_err(refuse)?.into())
                }
                Kind::Judge(judge) => Means::Judge(Judge::new(judge, task, ledger.clone()).map_err(refuse)?.into()),
                Kind::Command(command) => {
                    let runner = Runner::new(command, task).map_err(refuse)?;
                    // A cluster's worker is another machine than the one that was verified.
                    runner.sandbox.verify().map_err(refuse)?;
                    Means::Command(runner)
                }
                _ => Means::Rule(choices_in(data, part)),
            });
        }
        Ok(Self { parts, means, known: HashMap::new(), threads: 1, checks: Checks::default() })
    }

    pub fn parts(&self) -> &[Part] {
        &self.parts
    }

    /// Whether it is worth running while replies are still being written. A local judge and a timing need the cores.
    pub fn runs_beside_generation(&self) -> bool {
        let needs_cores =
            self.parts.iter().any(|part| matches!(&part.kind, Kind::Command(own) if own.pay() == Pay::Speed))
                || self.means.iter().any(|means| matches!(means, Means::Judge(judge) if judge.0.is_local()));
        let is_slow = |means: &Means| match means {
            Means::Function(function) => function.reply_secs > SLOW_SECS,
            other => matches!(other, Means::Command(_) | Means::Judge(_)),
        };
        !needs_cores && self.means.iter().any(is_slow)
    }

    /// The answer that a reply gives, in a form that equal answers share.
    pub fn reading(&self, row: &Row, text: &str) -> Option<String> {
        self.parts.iter().zip(&self.means).find_map(|(part, means)| match means {
            Means::Rule(choices) if part.kind.needs_answer() && part.column == "answer" => {
                Some(rules::reading(part, row, extracted(&part.extract, text)?, choices))
            }
            _ => None,
        })?
    }

    pub fn grade(&mut self, samples: &[Sample], monitor: &Monitor) -> Result<Vec<Grade>, Failure> {
        self.grade_ahead(samples, monitor)?;
        let mut grades: Vec<Grade> = samples.iter().map(|sample| self.known[&sample.key()].clone()).collect();
        // A failure may be a passing one.
        let has_room = self.known.len() < MOST_REMEMBERED;
        self.known.retain(|_, grade| has_room && grade.fault.is_none());
        let which = |index: usize| {
            format!("{:?} for {}", samples[index].text.chars().take(200).collect::<String>(), samples[index].row.place)
        };
        self.checks.settle(&mut grades, which);
        Ok(grades)
    }

    /// Does the work of a later [`grade`](Self::grade), once for each different reply.
    pub fn grade_ahead(&mut self, samples: &[Sample], monitor: &Monitor) -> Result<(), Failure> {
        let started = Instant::now();
        let mut seen = HashSet::new();
        let is_new = |sample: &&Sample| !self.known.contains_key(&sample.key()) && seen.insert(sample.key());
        let samples: Vec<&Sample> = samples.iter().filter(is_new).collect();
        let mut grades = vec![vec![Grade::default(); self.parts.len()]; samples.len()];
        let mut is_barred = vec![false; samples.len()];
        let mut order: Vec<usize> = (0..self.parts.len()).collect();
        order.sort_by_key(|&at| (!self.parts[at].is_gate, self.parts[at].kind.is_costly()));
        for at in order {
            let part = &self.parts[at];
            let mut wanted = Vec::new();
            for (index, sample) in samples.iter().enumerate() {
                match extracted(&part.extract, sample.text) {
                    _ if is_barred[index] && part.kind.is_costly() => grades[index][at] = Grade::of(0),
                    Some(text) => wanted.push((index, Sample { text, ..**sample })),
                    None => grades[index][at] = Grade::with(0, "The reply does not have the form that was asked for."),
                }
            }
            let (indices, wanted): (Vec<usize>, Vec<Sample>) = wanted.into_iter().unzip();
            for (index, grade) in indices.into_iter().zip(self.means[at].grade(part, &wanted, self.threads, monitor)?) {
                grades[index][at] = grade;
            }
            for (is_barred, grades) in is_barred.iter_mut().zip(&grades) {
                *is_barred |= part.is_gate && grades[at].score.is_some_and(|score| score < 1.0);
            }
        }
        for (sample, grades) in samples.iter().zip(grades) {
            self.known.insert(sample.key(), combined(&self.parts, grades));
        }
        self.checks.secs += started.elapsed().as_secs_f64();
        Ok(())
    }
}

impl Means {
    fn grade(
        &mut self,
        part: &Part,
        samples: &[Sample],
        threads: usize,
        monitor: &Monitor,
    ) -> Result<Vec<Grade>, Failure> {
        match (self, &part.kind) {
            _ if samples.is_empty() => Ok(Vec::new()),
            (Self::Function(function), _) => function.grade(samples, monitor),
            (Self::Judge(judge), Kind::Judge(table)) => judge.grade(table, samples, monitor),
            (Self::Command(runner), Kind::Command(table)) => runner.grade(table, part, samples, threads, monitor),
            (Self::Schema(schema), _) => Ok(samples.iter().map(|own| json::by_schema(schema, own.text)).collect()),
            (Self::Rule(choices), _) => {
                Ok(samples.iter().map(|own| rules::grade(part, own.row, own.text, choices)).collect())
            }
            _ => unreachable!("the means were made for this part"),
        }
    }
}
