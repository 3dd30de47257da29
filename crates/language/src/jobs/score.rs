//! The checker's scores of greedy replies.

use rlsmith_base::{Cause, Failure, Role};
use rlsmith_engine::{Merge, ScoreRequest, Scores};
use rlsmith_transformer::Message;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::adapted::Adapted;
use crate::checker::{Checker, Checks, values};
use crate::context::{Attempt, Context, sample_of, start_of, unusable};
use crate::data::{Row, commonest};
use crate::dialogue::{MOST_PROMPTS, Player, Start, World};
use crate::methods::greedy;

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
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Shown {
    /// Its last message.
    pub prompt: String,
    pub answer: Option<String>,
    pub reply: String,
    pub is_cut_off: bool,
    /// All that followed the prompt, if that was more than the reply.
    pub transcript: Vec<Message>,
    pub calls: usize,
    pub feedback: String,
    /// The score of each of the checkers that were combined.
    pub parts: Vec<Option<f64>>,
    pub source: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Measures {
    /// One for each score, unless the reply was a constant.
    pub replies: Vec<Shown>,
    pub checks: Checks,
    pub secs: f64,
    /// The second checker's scores, on the test alone.
    #[serde(default)]
    pub second: Vec<f64>,
    #[serde(default)]
    pub second_checks: Checks,
    /// The best constant reply with its score, once the test has been reviewed.
    pub constant: Option<(String, f64)>,
}

impl Merge for Measures {
    fn merge(&mut self, other: Self) {
        self.replies.extend(other.replies);
        self.checks.add(&other.checks);
        self.secs += other.secs;
        self.second.extend(other.second);
        self.second_checks.add(&other.second_checks);
    }
}

impl Measures {
    /// With its share. An episode with several turns counts as all the model's turns together.
    pub fn commonest_reply(&self) -> Option<(String, f64)> {
        let whole = |shown: &Shown| {
            let own = shown.transcript.iter().filter(|message| message.role == "assistant");
            own.map(|message| message.content.clone())
                .reduce(|all, next| all + "\n" + &next)
                .unwrap_or(shown.reply.clone())
        };
        commonest(self.replies.iter().map(whole).collect::<Vec<_>>().iter().map(String::as_str), 1).pop()
    }

    pub fn cut_off_share(&self) -> f64 {
        self.replies.iter().filter(|shown| shown.is_cut_off).count() as f64 / self.replies.len().max(1) as f64
    }
}

/// Even parts, so that no batch is short.
fn parts<'a, 'b>(rows: &'a [&'b Row]) -> impl Iterator<Item = &'a [&'b Row]> {
    rows.chunks(rows.len().div_ceil(rows.len().div_ceil(MOST_PROMPTS).max(1)).max(1))
}

fn shown(row: &Row, Attempt { episode, grade }: &Attempt) -> Shown {
    Shown {
        prompt: episode.request().into(),
        answer: row.answer.clone(),
        reply: episode.text().into(),
        is_cut_off: episode.is_cut_off,
        transcript: if episode.transcript().len() > 1 { episode.transcript().into() } else { Vec::new() },
        calls: episode.results.len(),
        feedback: grade.feedback.clone(),
        parts: grade.parts.clone(),
        source: row.source(),
    }
}

/// The checkers' tallies stay with the checkers.
pub(super) fn score(
    adapted: &Adapted,
    rows: &[Row],
    context: &mut Context,
    mut second: Option<&mut Checker>,
) -> Result<Scores<Measures>, Failure> {
    let workspace = context.workspace;
    let template = workspace.speaker.template(&adapted.framing).map_err(unusable)?;
    let mut measures = Measures::default();
    let (mut grades, mut second_grades) = (Vec::new(), Vec::new());
    for rows in parts(&rows.iter().collect::<Vec<_>>()) {
        let started = std::time::Instant::now();
        let attempts = greedy(&workspace.player(adapted, &template), rows, context)?;
        measures.secs += started.elapsed().as_secs_f64();
        measures.replies.extend(rows.iter().zip(&attempts).map(|(row, attempt)| shown(row, attempt)));
        if let Some(second) = &mut second {
            let samples: Vec<_> = rows.iter().zip(&attempts).map(|(row, own)| sample_of(row, &own.episode)).collect();
            second_grades.extend(second.grade(&samples, context.monitor)?);
        }
        grades.extend(attempts.into_iter().map(|attempt| attempt.grade));
    }
    measures.second = values(&second_grades);
    Ok(Scores { values: values(&grades), measures, ..Scores::default() })
}

/// As if the model had given these texts: once, or in a game at every turn.
pub(super) fn score_texts(
    rows: &[&Row],
    text_for: impl Fn(&Row) -> String,
    context: &mut Context,
) -> Result<Vec<f64>, Failure> {
    let workspace = context.workspace;
    let template = workspace.speaker.template(&workspace.original.framing).map_err(unusable)?;
    let player = workspace.player(&workspace.original, &template);
    let max_turns = if let World::Game(_) = context.world { player.max_turns } else { 1 };
    let mut grades = Vec::new();
    for rows in parts(rows) {
        let starts: Vec<Start> =
            rows.iter().map(|row| Start { given: vec![text_for(row); max_turns], ..start_of(row) }).collect();
        let episodes = context.play(&Player { max_turns, ..player }, &starts, None)?;
        grades.extend(context.grade(rows, &episodes)?);
    }
    Ok(values(&grades))
}

pub(super) fn read_adapted(bytes: &[u8], context: &Context) -> Result<Adapted, Failure> {
    let adapted = Adapted::from_bytes(bytes).map_err(|problem| Failure::new(Cause::Settings, problem))?;
    adapted.verify_for(&context.workspace.speaker).map_err(unusable)?;
    Ok(adapted)
}

impl Scoring {
    pub(super) fn run(self, context: &mut Context, second: Option<&mut Checker>) -> Result<Scores<Measures>, Failure> {
        let workspace = context.workspace;
        let is_test = self.request.seeds.role() == Role::Test;
        let all = if is_test { &workspace.data.test } else { &workspace.data.validation };
        let mut second = second.filter(|_| is_test);
        let rows = all.get(self.request.first..self.request.first + self.request.episodes).ok_or_else(|| {
            Failure::new(Cause::Settings, "the data has fewer rows than when this run began; start a new run")
        })?;
        let mut scores = match &self.subject {
            Subject::Original => score(&workspace.original, rows, context, second.as_deref_mut()),
            Subject::Adapted(bytes) => score(&read_adapted(bytes, context)?, rows, context, second.as_deref_mut()),
            Subject::Constant(text) => score_texts(&rows.iter().collect::<Vec<_>>(), |_| text.clone(), context)
                .map(|values| Scores { values, ..Scores::default() }),
        }?;
        scores.steps = scores.measures.replies.len() as u64;
        scores.measures.checks = context.checker.checks.clone();
        scores.measures.second_checks = second.map(|second| second.checks.clone()).unwrap_or_default();
        context.monitor.set_env_steps(scores.steps);
        Ok(scores)
    }
}
