//! Has a model write training rows, and keeps those that are new, that the checker accepts and that the learner can solve.

use std::collections::{HashMap, HashSet};
use std::time::Instant;

use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rlsmith_base::config::decode_text;
use rlsmith_base::files::write_atomically;
use rlsmith_base::{Cause, Failure, mix};
use rlsmith_chat::{Grammar, Message, NoReply, Request, first_object};
use rlsmith_engine::store::WRITTEN;
use rlsmith_nn::Rng;
use rlsmith_search::statistics::median;
use rlsmith_transformer::{Example, Framing, Sampling};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::score::score_texts;
use crate::context::{Context, start_of, unusable};
use crate::data::{Row, WRITTEN_BY};
use crate::dialogue::{Player, Start};
use crate::task::{Task, Writing, WritingKind};

const AT_ONCE: usize = 8;
const SHOWN: usize = 3;
/// The learner gets this many tries at each row.
const TRIES: usize = 3;
/// Drafts for each row that is wanted, and drafts in a row that bring none.
const MOST_DRAFTS: usize = 10;
const HOPELESS_DRAFTS: usize = 64;
const PASSAGE_BYTES: usize = 1500;
const MOST_DOCUMENT_BYTES: u64 = 64 << 20;
/// The share of their own words that two prompts may have in common.
const NEAR: f64 = 0.8;
/// The share of a cap on tokens that is left for the search and the test.
const KEPT_BACK: f64 = 0.7;

/// How many drafts came to each end.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Written {
    pub kept: usize,
    pub unreadable: usize,
    pub repeated: usize,
    pub near_held_out: usize,
    pub refused_by_checker: usize,
    pub unsolved: usize,
}

fn passages(writing: &Writing, task: &Task) -> Result<Vec<String>, Failure> {
    let mut passages: Vec<String> = Vec::new();
    for name in &writing.documents {
        let path = task.folder.join(name);
        let bytes =
            path.metadata().ok().filter(|own| own.len() <= MOST_DOCUMENT_BYTES).and_then(|_| std::fs::read(&path).ok());
        let text =
            bytes.map(|bytes| decode_text(&bytes)).filter(|text| !text.contains('\0') && !text.trim().is_empty());
        let refusal = || format!("the document {} is no plain text of at most 64 MiB; save it as that", name.display());
        passages.push(String::new());
        for word in text.ok_or_else(|| Failure::new(Cause::Settings, refusal()))?.split_inclusive(char::is_whitespace) {
            let last = passages.last_mut().expect("one was begun");
            *last += &word[..word.floor_char_boundary(PASSAGE_BYTES)];
            if last.len() >= if word.ends_with('\n') { PASSAGE_BYTES / 2 } else { PASSAGE_BYTES } {
                passages.push(String::new());
            }
        }
    }
    passages.retain(|passage| !passage.trim().is_empty());
    Ok(passages)
}

/// Tells near-copies apart by the words that most of the task's prompts do not have.
struct Likeness {
    usual: HashSet<String>,
    held_out: Vec<HashSet<String>>,
}

fn words_of(row: &Row) -> HashSet<String> {
    row.request()
        .to_lowercase()
        .split(|c: char| !c.is_alphanumeric())
        .filter(|word| !word.is_empty())
        .map(str::to_owned)
        .collect()
}

impl Likeness {
    fn new(held_out: &[&Row]) -> Self {
        let mut counts: HashMap<String, usize> = HashMap::new();
        held_out.iter().flat_map(|row| words_of(row)).for_each(|word| *counts.entry(word).or_default() += 1);
        let usual = counts.into_iter().filter(|own| 2 * own.1 > held_out.len()).map(|own| own.0).collect();
        Self { held_out: held_out.iter().map(|row| &words_of(row) - &usual).collect(), usual }
    }

    fn is_near(&self, row: &Row) -> bool {
        let own = &words_of(row) - &self.usual;
        self.held_out
            .iter()
            .any(|other| own.intersection(other).count() as f64 >= NEAR * own.union(other).count() as f64)
    }
}

/// A row as the writer sees it. Its source, and any pair, are not the writer's to give.
fn as_draft(row: &Row) -> Map<String, Value> {
    let mut draft = Map::from_iter([("prompt".into(), row.request().into())]);
    let is_own =
        |name: &str| !["prompt", "answer", "source", "data_source", "chosen", "rejected", WRITTEN_BY].contains(&name);
    draft.extend(row.columns.clone().into_iter().filter(|column| is_own(&column.0)));
    draft.extend(row.answer.clone().map(|answer| ("answer".into(), answer.into())));
    draft
}

fn request(shown: &[&Row], passage: Option<&String>, kind: WritingKind, seed: u64) -> Request {
    let lines: Vec<String> = shown.iter().map(|row| Value::from(as_draft(row)).to_string()).collect();
    let mut form = as_draft(shown[0]);
    form.entry("answer").or_insert("".into());
    let mut text = format!("Here are rows of a data set:\n{}\n\n", lines.join("\n"));
    text.extend(
        passage.map(|passage| {
            format!("Here is a passage to take the facts from, in quotes:\n{}\n\n", json!(passage.trim()))
        }),
    );
    text += &format!(
        "Write one new row of the same kind{}, with other details and its right \"answer\". Reply with only one line of JSON.",
        if kind == WritingKind::Easier { ", but easier" } else { "" }
    );
    let field = |(index, name): (usize, &String)| {
        format!("{} string", Grammar::quoted(&format!("{}{}:", if index == 0 { "{" } else { "," }, json!(name))))
    };
    let grammar = Grammar::new(form.keys().enumerate().map(field).collect::<Vec<_>>().join(" ") + r#" "}""#);
    let max_tokens = 64 + lines.iter().map(String::len).max().unwrap_or(0);
    Request {
        grammar: form.values().all(Value::is_string).then_some(grammar),
        ..Request::to_write(vec![Message::new("user", &text)], max_tokens, seed)
    }
}

/// With the earlier messages and the source of the row that it was modelled on.
fn row_in(reply: &str, model: &Row, task: &Task, writer: &str) -> Option<Row> {
    let draft = first_object(reply)?;
    let mut columns = model.columns.clone();
    columns.retain(|name, _| !["chosen", "rejected"].contains(&name.as_str()));
    for name in as_draft(model).keys().map(String::as_str).chain(["answer"]) {
        columns.insert(name.into(), draft.get(name)?.clone());
    }
    let request = draft["prompt"].as_str().filter(|text| !text.trim().is_empty())?;
    if model.columns["prompt"].is_array() {
        columns["prompt"] =
            json!([&model.messages[..model.messages.len() - 1], &[Message::new("user", request)]].concat());
    }
    columns.insert(WRITTEN_BY.into(), writer.into());
    Row::parse("a written row".into(), columns.into(), task.chat).ok().filter(|row| row.answer.is_some())
}

pub(super) fn run(task: &Task, seed: u64, secs: Option<f64>, context: &mut Context) -> Result<Written, Failure> {
    let started = Instant::now();
    let Context { workspace, monitor, .. } = *context;
    let writing = task.write.clone().unwrap_or_default();
    let passages = passages(&writing, task)?;
    let data = &workspace.data;
    let real: Vec<&Row> = data.training.iter().collect();
    let answered: Vec<&Row> = real.iter().copied().filter(|row| row.answer.is_some()).take(16).collect();
    let answer_of = |row: &Row| row.answer.clone().unwrap_or_default();
    let bar = median(score_texts(&answered, answer_of, context)?).filter(|&bar| bar > 0.0).unwrap_or(1.0);
    let likeness = Likeness::new(&data.validation.iter().chain(&data.test).collect::<Vec<_>>());
    let mut known: HashSet<String> = data.rows().iter().map(|row| row.key()).collect();

    // With a few real examples, so that a learner that does not yet know the form can still tell right from wrong.
    let example = |row: &&Row| Example { prompt: row.request().into(), reply: answer_of(row), ..Example::default() };
    let examples = answered.iter().take(if task.tools.is_empty() { SHOWN } else { 0 }).map(example).collect();
    let template =
        workspace.speaker.template(&Framing { examples, ..workspace.original.framing.clone() }).map_err(unusable)?;
    let learner = workspace.player(&workspace.original, &template);
    let learner = Player { sampling: Sampling { temperature: 0.8, ..learner.sampling }, ..learner };
    let fits = |row: &Row| {
        let tokens =
            workspace.speaker.render(&template, &row.messages).and_then(|text| workspace.speaker.tokens_in(&text));
        tokens.is_ok_and(|tokens| tokens + learner.sampling.max_tokens <= workspace.speaker.context())
    };

    workspace.ledger.keep_back(KEPT_BACK);
    let tally = context.checker.checks.clone();
    let (mut counts, mut lines, mut barren) = (Written::default(), String::new(), 0);
    for round in 0..(MOST_DRAFTS * writing.rows).div_ceil(AT_ONCE) {
        if counts.kept >= writing.rows
            || barren >= HOPELESS_DRAFTS
            || secs.is_some_and(|secs| started.elapsed().as_secs_f64() > secs)
        {
            break;
        }
        let rng = &mut Rng::seed_from_u64(mix(mix(seed, 3), round as u64));
        let order = |_| {
            let shown: Vec<&Row> = real.sample(rng, SHOWN).copied().collect();
            (shown[0], request(&shown, passages.choose(rng), writing.kind, rng.random()))
        };
        let orders: Vec<(&Row, Request)> = (0..AT_ONCE).map(order).collect();
        let replies = workspace.writer.each(&orders, |order| workspace.writer.ask(&order.1, &|| !monitor.is_stopped()));
        let mut rows = Vec::new();
        for (at, ((model, _), reply)) in orders.iter().zip(replies).enumerate() {
            let reply = match reply {
                Err(NoReply::OutOfTokens) => continue,
                reply => reply?,
            };
            match row_in(&reply.text, model, task, &workspace.writer.llm.model).filter(fits) {
                None => counts.unreadable += 1,
                Some(row) if likeness.is_near(&row) => counts.near_held_out += 1,
                Some(row) if !known.insert(row.key()) => counts.repeated += 1,
                // The checker knows rows by their numbers.
                Some(row) => rows.push(Row { index: usize::MAX - round * AT_ONCE - at, ..row }),
            }
        }
        let before = counts.kept;
        for mut row in rows {
            let judged = score_texts(&[&row], answer_of, context).and_then(|scores| {
                let starts: Vec<Start> = vec![start_of(&row); if scores[0] >= bar { TRIES } else { 0 }];
                context.attempt(&learner, &vec![&row; starts.len()], &starts, Some(rng))
            });
            let attempts = match judged {
                Err(_) if workspace.ledger.has_refused(KEPT_BACK) => break,
                attempts => attempts?,
            };
            let failed =
                attempts.iter().find(|own| own.grade.score < Some(bar) && !own.episode.text().trim().is_empty());
            let needs_pair = writing.kind == WritingKind::Pairs;
            if attempts.is_empty() {
                counts.refused_by_checker += 1;
            } else if !attempts.iter().any(|own| own.grade.score >= Some(bar)) {
                counts.unsolved += 1;
            } else if counts.kept < writing.rows {
                if let Some(failed) = failed.filter(|_| needs_pair) {
                    row.columns.extend([
                        ("chosen".into(), answer_of(&row).into()),
                        ("rejected".into(), failed.episode.text().into()),
                    ]);
                }
                lines += &format!("{}\n", Value::from(row.columns));
                counts.kept += 1;
            }
        }
        barren = if counts.kept > before { 0 } else { barren + AT_ONCE };
        if workspace.ledger.has_refused(KEPT_BACK) {
            break;
        }
    }
    context.checker.checks = tally;
    let path = workspace.home.folder.clone().unwrap_or_default().join(WRITTEN);
    write_atomically(&path, lines.as_bytes())
        .map_err(|error| Failure::new(Cause::Storage, format!("cannot write {}: {error}", path.display())))?;
    Ok(counts)
}
