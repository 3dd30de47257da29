//! The checker `judge`: a model answers questions about a reply.

use std::sync::Arc;

use rlsmith_base::{Cause, Failure};
use rlsmith_chat::{Client, Ledger, Llm, NoReply, Request};
use rlsmith_engine::Monitor;
use rlsmith_transformer::{Decoder, Message, Sampling};
use serde_json::json;

use super::{Grade, Sample};
use crate::task::Task;
use crate::task::checks::{self, JudgeModel};

const MAX_TOKENS: usize = 64;

pub(super) struct Judge(pub Client);

/// The two answers that a question allows.
type Options = [&'static str; 2];

/// Texts are quoted as JSON, so that none can pass for a part of the question.
fn questions(table: &checks::Judge, sample: &Sample) -> (Vec<String>, Options) {
    let opening = format!("A request, in quotes: {}\n", json!(sample.row.request()));
    let reply = json!(sample.text);
    let Some(column) = &table.against else {
        let ask = |point: &String| {
            format!(
                "{opening}A reply to it, in quotes: {reply}\n\nIs this true of the reply? {point}\nAnswer only Yes or No."
            )
        };
        return (table.rubric.iter().map(ask).collect(), ["Yes", "No"]);
    };
    let other = json!(sample.row.references(column).first());
    let ask = |[a, b]: [_; 2]| {
        let rubric = table.rubric.join("\n");
        format!(
            "{opening}Reply A, in quotes: {a}\nReply B, in quotes: {b}\n\nOf which reply is this more true?\n{rubric}\nAnswer only A or B."
        )
    };
    (vec![ask([&reply, &other]), ask([&other, &reply])], ["A", "B"])
}

/// 1 for the first option. The answer must begin with one of them, or name only one.
fn verdict_in(answer: &str, options: Options) -> Option<f64> {
    let is =
        |word: &str, option: &str| if option.len() == 1 { word == option } else { word.eq_ignore_ascii_case(option) };
    let words: Vec<&str> = answer.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let named = |words: &[&str]| match options.map(|option| words.iter().any(|word| is(word, option))) {
        [first, second] if first != second => Some(f64::from(first)),
        _ => None,
    };
    named(words.get(..1)?).or(named(&words))
}

impl Judge {
    pub fn new(table: &checks::Judge, task: &Task, ledger: Arc<Ledger>) -> Result<Self, String> {
        let (url, model) = match &table.model {
            JudgeModel::Served { url, name } => (url.clone(), name.clone()),
            JudgeModel::Local(name) => (String::new(), name.clone()),
        };
        let llm = Llm { url, model, commit: table.commit.clone(), timeout_secs: task.llm.timeout_secs, tokens: None };
        llm.validate()?;
        let client = Client::new(llm, ledger);
        if client.is_local() {
            client.local().map_err(|none| none.to_string())?;
        }
        Ok(Self(client))
    }

    pub fn grade(&self, table: &checks::Judge, samples: &[Sample], monitor: &Monitor) -> Result<Vec<Grade>, Failure> {
        let grade = |sample: &Sample| {
            let (questions, options) = questions(table, sample);
            let verdicts = match self.ask(&questions, options, monitor)? {
                Ok(verdicts) => verdicts,
                Err(cause) => return Ok(Grade::of_fault(cause)),
            };
            if table.against.is_some() {
                // A judge that favours a position then gives a half.
                return Ok(Grade::of((verdicts[0] + 1.0 - verdicts[1]) / 2.0));
            }
            let unmet = table.rubric.iter().zip(&verdicts).filter(|own| *own.1 < 0.5);
            let words: Vec<String> = unmet.map(|own| format!("This is not yet true of the reply: {}", own.0)).collect();
            Ok(Grade::with(verdicts.iter().sum::<f64>() / verdicts.len() as f64, words.join("\n")))
        };
        // Without its judge a task has no score, and 0 would pass for one.
        let of_judge = |none| match none {
            NoReply::Unavailable(cause) => Failure::new(Cause::Settings, format!("the judge cannot be used: {cause}")),
            other => other.into(),
        };
        self.0.each(samples, grade).into_iter().map(|grade| grade.map_err(of_judge)).collect()
    }

    /// For each question, how far the judge leans to the first option. The inner error is of these questions alone.
    fn ask(
        &self,
        questions: &[String],
        options: Options,
        monitor: &Monitor,
    ) -> Result<Result<Vec<f64>, String>, NoReply> {
        let is_stopped = || monitor.is_stopped();
        let mut asked = questions.iter().map(|question| vec![Message::new("user", question)]);
        if !self.0.is_local() {
            let mut verdicts = Vec::new();
            for messages in asked {
                let request = Request { temperature: Some(0.0), ..Request::to_write(messages, MAX_TOKENS, 0) };
                let answer = self.0.ask(&request, &|| !is_stopped())?.text;
                let Some(verdict) = verdict_in(&answer, options) else {
                    let start: String = answer.chars().take(100).collect();
                    return Ok(Err(format!("the judge answered {start:?}, and not {}", options.join(" or "))));
                };
                verdicts.push(verdict);
            }
            return Ok(Ok(verdicts));
        }
        let local = self.0.local()?;
        let prompts = match asked.by_ref().map(|messages| local.prompt(&messages)).collect::<Result<Vec<_>, _>>() {
            Ok(prompts) => prompts,
            Err(cause) => return Ok(Err(cause)),
        };
        let answers = options.map(|option| local.chat.encode(option).unwrap_or_default());
        let pairs: Vec<(&[u32], &[u32])> =
            prompts.iter().flat_map(|prompt| answers.iter().map(move |answer| (&prompt[..], &answer[..]))).collect();
        let sampling = Sampling { temperature: 1.0, min_tokens: 0, max_tokens: 8, most_recorded: 0 };
        let replies = Decoder::new(&local.model, &local.chat.end_tokens, &is_stopped).follow(None, &pairs, sampling);
        let leaning = |pair: &[rlsmith_transformer::Reply]| {
            1.0 / (1.0 + f64::from(pair[1].log_probability() - pair[0].log_probability()).exp())
        };
        Ok(Ok(replies.map_err(|_| NoReply::OutOfTime)?.chunks(2).map(leaning).collect()))
    }
}
