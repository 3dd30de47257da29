//! The checker's scores of greedy replies.

use rlsmith_base::{Cause, Failure, Role};
use rlsmith_engine::{Merge, ScoreRequest, Scores};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::adapted::Adapted;
use crate::checker::{Checks, Sample, least};
use crate::data::Row;
use crate::generator::{MOST_PROMPTS, greedy, refuse_past_context};
use crate::methods::{Context, stopped, unusable};
use crate::workspace::bad_row;

#[derive(Serialize, Deserialize)]
pub enum Subject {
    Original,
    Adapted(ByteBuf),
    /// The same text for every prompt.
    Constant(String),
}

#[derive(Serialize, Deserialize)]
pub struct Scoring {
    pub subject: Subject,
    pub request: ScoreRequest,
}

/// A reply, with what a reader needs beside it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Shown {
    /// Its last message.
    pub prompt: String,
    pub answer: Option<String>,
    pub reply: String,
    pub is_cut_off: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Measures {
    /// One for each score, unless the reply was a constant.
    pub replies: Vec<Shown>,
    pub checks: Checks,
    pub secs: f64,
    /// The best constant reply with its score, once the test has been reviewed.
    pub constant: Option<(String, f64)>,
}

impl Merge for Measures {
    fn merge(&mut self, other: Self) {
        self.replies.extend(other.replies);
        self.checks.add(&other.checks);
        self.secs += other.secs;
    }
}

impl Measures {
    pub fn cut_off_share(&self) -> f64 {
        self.replies.iter().filter(|shown| shown.is_cut_off).count() as f64 / self.replies.len().max(1) as f64
    }
}

/// Even parts, so that no batch is short.
fn parts<'a, 'b>(rows: &'a [&'b Row]) -> impl Iterator<Item = &'a [&'b Row]> {
    rows.chunks(rows.len().div_ceil(rows.len().div_ceil(MOST_PROMPTS).max(1)).max(1))
}

fn with_values(scores: Vec<Option<f64>>, measures: Measures) -> Scores<Measures> {
    let least = least(&scores);
    Scores { values: scores.into_iter().map(|score| score.unwrap_or(least)).collect(), measures, ..Scores::default() }
}

/// The checker's tallies stay with the checker.
pub(super) fn score(adapted: &Adapted, rows: &[Row], context: &mut Context) -> Result<Scores<Measures>, Failure> {
    let started = std::time::Instant::now();
    let workspace = context.workspace;
    let template = workspace.chat.template(&adapted.framing).map_err(unusable)?;
    let mut measures = Measures::default();
    let mut all = Vec::new();
    for rows in parts(&rows.iter().collect::<Vec<_>>()) {
        let prompts = workspace.prompts(&template, rows).map_err(unusable)?;
        for (row, prompt) in rows.iter().zip(&prompts) {
            refuse_past_context(prompt.len(), adapted.max_tokens, &workspace.model)
                .map_err(|problem| unusable(bad_row(row, problem)))?;
        }
        let replies = greedy(&mut context.decoder, adapted, &prompts).map_err(stopped)?;
        let (texts, scores) = context.check(rows, &replies)?;
        all.extend(scores);
        for ((row, reply), text) in rows.iter().zip(replies).zip(texts) {
            let prompt = row.request().into();
            measures.replies.push(Shown {
                prompt,
                answer: row.answer.clone(),
                reply: text,
                is_cut_off: reply.is_cut_off,
            });
        }
    }
    measures.secs = started.elapsed().as_secs_f64();
    Ok(with_values(all, measures))
}

/// As if the model had given these texts.
pub(super) fn score_texts<'a>(
    rows: &[&'a Row],
    text_for: impl Fn(&'a Row) -> &'a str,
    context: &mut Context,
) -> Result<Scores<Measures>, Failure> {
    let chat = &context.workspace.chat;
    let mut all = Vec::new();
    for rows in parts(rows) {
        let tokens_of =
            |row: &&'a Row| [chat.encode(text_for(row)).unwrap_or_default(), vec![chat.end_tokens[0]]].concat();
        let tokens: Vec<Vec<u32>> = rows.iter().map(tokens_of).collect();
        let samples: Vec<_> =
            rows.iter().zip(&tokens).map(|(row, tokens)| Sample { row, text: text_for(row), tokens }).collect();
        all.extend(context.checker.score(&samples, context.monitor)?);
    }
    Ok(with_values(all, Measures::default()))
}

pub(super) fn read_adapted(bytes: &[u8], context: &Context) -> Result<Adapted, Failure> {
    let adapted = Adapted::from_bytes(bytes).map_err(|problem| Failure::new(Cause::Settings, problem))?;
    adapted.verify_for(&context.workspace.model).map_err(unusable)?;
    Ok(adapted)
}

impl Scoring {
    pub(super) fn run(self, context: &mut Context) -> Result<Scores<Measures>, Failure> {
        let workspace = context.workspace;
        let all =
            if self.request.seeds.role() == Role::Test { &workspace.data.test } else { &workspace.data.validation };
        let rows = all.get(self.request.first..self.request.first + self.request.episodes).ok_or_else(|| {
            Failure::new(Cause::Settings, "the data has fewer rows than when this run began; start a new run")
        })?;
        let mut scores = match &self.subject {
            Subject::Original => score(&workspace.original, rows, context),
            Subject::Adapted(bytes) => score(&read_adapted(bytes, context)?, rows, context),
            Subject::Constant(text) => score_texts(&rows.iter().collect::<Vec<_>>(), |_| text, context),
        }?;
        scores.steps = scores.measures.replies.len() as u64;
        scores.measures.checks = context.checker.checks.clone();
        context.monitor.set_env_steps(scores.steps);
        Ok(scores)
    }
}
