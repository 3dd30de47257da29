//! What is asked of a model, and what comes back.

use rlsmith_base::{Cause, Failure};
use rlsmith_transformer::{Grammar, Message};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// Equal requests get the same stored reply.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Request {
    pub messages: Vec<Message>,
    pub max_tokens: usize,
    /// Whether a model that has used them all up on reasoning is given more.
    pub may_reason: bool,
    /// `None` leaves it to the model's server.
    pub temperature: Option<f32>,
    /// Tells apart samples for the same messages.
    pub seed: u64,
    /// Only a local model and llama.cpp's server keep to it, so the reply must still be checked.
    #[serde(skip)]
    pub grammar: Option<Grammar>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Reply {
    /// Without any reasoning before it.
    pub text: String,
    pub is_cut_off: bool,
    /// Of the request and the reply together.
    #[serde(default)]
    pub tokens: u64,
}

/// The JSON object at a reply's first brace, whatever words come before or after it.
pub fn first_object(reply: &str) -> Option<Map<String, Value>> {
    serde_json::Deserializer::from_str(&reply[reply.find('{')?..]).into_iter().next()?.ok()
}

#[derive(Debug)]
pub enum NoReply {
    /// With the reason and its remedy.
    Unavailable(String),
    /// The next try would have come too late to be of use.
    OutOfTime,
    OutOfTokens,
}

impl Request {
    /// For the model to write something new.
    pub fn to_write(messages: Vec<Message>, max_tokens: usize, seed: u64) -> Self {
        Self { messages, max_tokens, may_reason: true, seed, ..Self::default() }
    }

    /// No token is shorter than a byte, and the rest allows for a chat template.
    pub(crate) fn most_prompt_tokens(&self) -> u64 {
        64 + self.messages.iter().map(|message| message.content.len() as u64 + 16).sum::<u64>()
    }
}

impl Reply {
    /// A draft that was cut off within `<think>` is no answer.
    pub(crate) fn after_reasoning(text: &str, is_cut_off: bool, tokens: u64) -> Self {
        let text = match text.rsplit_once("</think>") {
            Some((_, answer)) => answer.trim_start(),
            None if text.trim_start().starts_with("<think>") => "",
            None => text,
        };
        Self { text: text.into(), is_cut_off, tokens }
    }
}

impl std::fmt::Display for NoReply {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str(match self {
            Self::Unavailable(reason) => reason,
            Self::OutOfTime => "the language model did not answer within the budget; raise --budget",
            Self::OutOfTokens => "the tokens for the language model are spent; raise --llm-tokens",
        })
    }
}

impl From<NoReply> for Failure {
    fn from(none: NoReply) -> Self {
        Self::new(if let NoReply::OutOfTime = none { Cause::Stopped } else { Cause::Settings }, none)
    }
}
