//! The checker `judge`: a model answers questions about a reply.

use std::sync::Arc;

use rlsmith_base::{Error, Failure};
use rlsmith_chat::{NoReply, Server, message};
use rlsmith_engine::platform::side_by_side;
use rlsmith_engine::{Monitor, Silent};
use rlsmith_transformer::{Chat, Decoder, Framing, Message, Model, Sampling, Template};
use serde_json::json;

use super::{Grade, Sample};
use crate::source::Source;
use crate::task::Task;
use crate::task::checks::{self, JudgeModel};

const REQUESTS_AT_ONCE: usize = 8;

pub(super) enum Judge {
    Local { model: Arc<Model>, chat: Box<Chat>, template: Box<Template> },
    Served(Server),
}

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
    pub fn new(table: &checks::Judge, task: &Task) -> Result<Self, Error> {
        match &table.model {
            JudgeModel::Served { url, name } => {
                let server = Server { url: url.clone(), model: name.clone(), timeout_secs: task.timeout_secs };
                server.validate().map_err(|problem| Error::Input(problem.replace("--llm-url", "`url`")))?;
                Ok(Self::Served(server))
            }
            JudgeModel::Local(name) => {
                let folder = Source { model: name.clone(), commit: table.commit.clone() }.fetch(&mut Silent)?;
                let chat = Chat::load(&folder)?;
                let template = chat.template(&Framing { chat: true, ..Framing::default() })?;
                Ok(Self::Local { model: Model::shared(&folder)?, chat: chat.into(), template: template.into() })
            }
        }
    }

    pub fn is_local(&self) -> bool {
        matches!(self, Self::Local { .. })
    }

    pub fn grade(&self, table: &checks::Judge, samples: &[Sample], monitor: &Monitor) -> Result<Vec<Grade>, Failure> {
        let grade = |sample: &Sample| {
            let (questions, options) = questions(table, sample);
            let verdicts = self.ask(&questions, options, monitor)?;
            if table.against.is_some() {
                // A judge that favours a position then gives a half.
                return Ok(Grade::of((verdicts[0] + 1.0 - verdicts[1]) / 2.0));
            }
            let unmet = table.rubric.iter().zip(&verdicts).filter(|own| *own.1 < 0.5);
            let words: Vec<String> = unmet.map(|own| format!("This is not yet true of the reply: {}", own.0)).collect();
            Ok(Grade::with(verdicts.iter().sum::<f64>() / verdicts.len() as f64, words.join("\n")))
        };
        let threads = if self.is_local() { 1 } else { REQUESTS_AT_ONCE };
        let grades = side_by_side(samples, threads, |sample| grade(sample).unwrap_or_else(Grade::of_fault));
        monitor.go_on().map(|()| grades)
    }

    /// For each question, how far the judge leans to the first option.
    fn ask(&self, questions: &[String], options: Options, monitor: &Monitor) -> Result<Vec<f64>, String> {
        let is_stopped = || monitor.is_stopped();
        match self {
            Self::Served(server) => {
                let ask = |question: &String| match server.ask(&[message("user", question)], None, &|| !is_stopped()) {
                    Ok(reply) => {
                        let answer = reply.text.rsplit("</think>").next().unwrap_or_default();
                        verdict_in(answer, options).ok_or_else(|| {
                            let start: String = answer.chars().take(100).collect();
                            format!("the judge answered {start:?}, and not {}", options.join(" or "))
                        })
                    }
                    Err(NoReply::Unavailable(cause)) => Err(cause),
                    Err(NoReply::OutOfTime) => Err("stopped".into()),
                };
                questions.iter().map(ask).collect()
            }
            Self::Local { model, chat, template } => {
                let prompt =
                    |question: &String| chat.prompt(template, &[Message::new("user", &chat.disarmed(question))]);
                let prompts = questions.iter().map(prompt).collect::<Result<Vec<_>, _>>()?;
                if prompts.iter().any(|prompt| prompt.len() + 8 > model.config.context) {
                    return Err("the request and the reply are past the judge's context".into());
                }
                let answers = [chat.encode(options[0])?, chat.encode(options[1])?];
                let pairs: Vec<(&[u32], &[u32])> = prompts
                    .iter()
                    .flat_map(|prompt| answers.iter().map(move |answer| (&prompt[..], &answer[..])))
                    .collect();
                let sampling = Sampling { temperature: 1.0, min_tokens: 0, max_tokens: 8, most_recorded: 0 };
                let replies = Decoder::new(model, &chat.end_tokens, &is_stopped).follow(None, &pairs, sampling);
                let replies = replies.map_err(|_| "stopped")?;
                let leaning = |pair: &[rlsmith_transformer::Reply]| {
                    1.0 / (1.0 + f64::from(pair[1].log_probability() - pair[0].log_probability()).exp())
                };
                Ok(replies.chunks(2).map(leaning).collect())
            }
        }
    }
}
