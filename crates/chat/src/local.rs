//! A model on our own decoder.

use std::sync::{Arc, OnceLock};

use rand::SeedableRng;
use rlsmith_base::Error;
use rlsmith_engine::Silent;
use rlsmith_nn::Rng;
use rlsmith_transformer::{Chat, Decoder, Framing, Guides, Message, Model, Sampling, Template};

use crate::request::{NoReply, Reply, Request};
use crate::source::Source;

const USUAL_TEMPERATURE: f32 = 0.8;

pub struct Local {
    pub model: Arc<Model>,
    pub chat: Chat,
    template: Template,
    guides: OnceLock<Result<Guides, String>>,
}

impl Local {
    pub(crate) fn load(source: &Source) -> Result<Self, Error> {
        let folder = source.fetch(&mut Silent)?;
        let chat = Chat::load(&folder)?;
        let template = chat.template(&Framing { chat: true, ..Framing::default() })?;
        Ok(Self { model: Model::shared(&folder)?, chat, template, guides: OnceLock::new() })
    }

    /// It leaves room in the context for a short reply.
    pub fn prompt(&self, messages: &[Message]) -> Result<Vec<u32>, String> {
        let disarmed: Vec<Message> =
            messages.iter().map(|own| Message::new(&own.role, &self.chat.disarmed(&own.content))).collect();
        let prompt = self.chat.prompt(&self.template, &disarmed)?;
        let context = self.model.config.context;
        if prompt.len() + 8 > context {
            return Err(format!(
                "a request of {} tokens is past its context of {context}; use a larger model",
                prompt.len()
            ));
        }
        Ok(prompt)
    }

    pub(crate) fn ask(&self, request: &Request, is_wanted: &(dyn Fn() -> bool + Sync)) -> Result<Reply, NoReply> {
        let unavailable =
            |problem: String| NoReply::Unavailable(format!("the language model cannot answer: {problem}"));
        let prompt = self.prompt(&request.messages).map_err(unavailable)?;
        let temperature = request.temperature.unwrap_or(USUAL_TEMPERATURE);
        let mut rng = (temperature > 0.0).then(|| Rng::seed_from_u64(request.seed));
        let sampling = Sampling {
            temperature: if temperature > 0.0 { temperature } else { 1.0 },
            min_tokens: 0,
            max_tokens: request.max_tokens.min(self.model.config.context - prompt.len()),
            most_recorded: 0,
        };
        let is_stopped = || !is_wanted();
        let mut decoder = Decoder::new(&self.model, &self.chat.end_tokens, &is_stopped);
        let reply = match &request.grammar {
            Some(grammar) => {
                let guides = self.guides.get_or_init(|| self.chat.guides()).as_ref().map_err(String::clone);
                let mut guide = guides.and_then(|guides| guides.start(grammar)).map_err(unavailable)?;
                decoder.generate_within(&prompt, &mut guide, sampling, rng.as_mut())
            }
            None => decoder.generate(None, &[&prompt], sampling, rng.as_mut()).map(|mut replies| replies.remove(0)),
        };
        let reply = reply.map_err(|_| NoReply::OutOfTime)?;
        Ok(Reply::after_reasoning(
            &self.chat.decode(&reply.tokens),
            reply.is_cut_off,
            (prompt.len() + reply.tokens.len()) as u64,
        ))
    }
}
