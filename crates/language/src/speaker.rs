//! The task's model: on our own decoder, on transformers, or behind a server.

use std::sync::Arc;

use rlsmith_base::Error;
use rlsmith_chat::{Backend, Client, Ledger, Llm, Source};
use rlsmith_engine::Silent;
use rlsmith_transformer::{Chat, Decoder, Framing, Message, Model, Template};

use crate::trl::Trl;

/// Where there is no tokenizer to count with, few texts have fewer bytes to a token.
const BYTES_IN_A_TOKEN: usize = 2;

pub enum Speaker {
    Local { model: Arc<Model>, chat: Box<Chat> },
    Served(Box<Client>),
    Trl(Box<Trl>),
}

/// The model as one to ask.
pub fn llm_of(source: &Source, timeout_secs: Option<f64>) -> Llm {
    let Source { model, commit, url, .. } = source.clone();
    Llm { url: url.unwrap_or_default(), model, commit, timeout_secs, tokens: None }
}

impl Speaker {
    pub fn load(
        source: &Source,
        timeout_secs: Option<f64>,
        ledger: Arc<Ledger>,
        trl: impl FnOnce() -> Trl,
    ) -> Result<Self, Error> {
        if source.backend == Backend::Trl {
            return Ok(Self::Trl(trl().into()));
        }
        if source.url.is_some() {
            return Ok(Self::Served(Client::new(llm_of(source, timeout_secs), ledger).into()));
        }
        let folder = source.fetch(&mut Silent)?;
        Ok(Self::Local { chat: Chat::load(&folder)?.into(), model: Model::shared(&folder)? })
    }

    pub fn trl(&self) -> Option<&Trl> {
        if let Self::Trl(trl) = self { Some(trl) } else { None }
    }

    pub fn local(&self) -> Option<(&Model, &Chat)> {
        if let Self::Local { model, chat } = self { Some((model, chat)) } else { None }
    }

    /// These two are for the methods that train, which a served model is never given.
    pub fn model(&self) -> &Model {
        self.local().expect("only a local model is trained").0
    }

    pub fn chat(&self) -> &Chat {
        self.local().expect("only a local model is trained").1
    }

    pub fn decoder<'a>(&'a self, is_stopped: &'a (dyn Fn() -> bool + Sync)) -> Option<Decoder<'a>> {
        self.local().map(|(model, chat)| Decoder::new(model, &chat.end_tokens, is_stopped))
    }

    pub fn template(&self, framing: &Framing) -> Result<Template, Error> {
        self.local().map_or_else(|| Ok(Template::without_model(framing)), |(_, chat)| chat.template(framing))
    }

    /// A server keeps its own to itself.
    pub fn context(&self) -> usize {
        self.local().map_or(usize::MAX, |(model, _)| model.config.context)
    }

    pub fn disarmed(&self, text: &str) -> String {
        self.local().map_or_else(|| text.into(), |(_, chat)| chat.disarmed(text))
    }

    /// The prompt as the model is given it.
    pub fn render(&self, template: &Template, messages: &[Message]) -> Result<String, String> {
        let listed =
            || template.around(messages).iter().map(|own| format!("{}: {}\n", own.role, own.content)).collect();
        self.local().map_or_else(|| Ok(listed()), |(_, chat)| chat.render(template, messages))
    }

    pub fn tokens_in(&self, text: &str) -> Result<usize, String> {
        self.local().map_or(Ok(text.len().div_ceil(BYTES_IN_A_TOKEN)), |(_, chat)| Ok(chat.encode(text)?.len()))
    }
}
