//! An adapted model at work. Validation, the test and the user's own calls all come through [`greedy`].

use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use rayon::{ThreadPool, ThreadPoolBuilder};
use rlsmith_base::Error;
use rlsmith_engine::{Observer, platform};
use rlsmith_transformer::export::{Export, Format};
use rlsmith_transformer::{Chat, Decoder, Message, Model, Reply, Stopped, Template, batches};

use crate::adapted::Adapted;

/// These bound the keys and values that a batch holds.
pub(crate) const MOST_TOKENS: usize = 4096;
pub(crate) const MOST_PROMPTS: usize = 64;

pub(crate) fn greedy(decoder: &mut Decoder, adapted: &Adapted, prompts: &[Vec<u32>]) -> Result<Vec<Reply>, Stopped> {
    let items: Vec<(&[u32], usize)> = prompts.iter().map(|prompt| (&prompt[..], adapted.max_tokens)).collect();
    let mut replies = Vec::new();
    for batch in batches(&items, MOST_TOKENS) {
        let prompts: Vec<&[u32]> = items[batch].iter().map(|item| item.0).collect();
        replies.extend(decoder.generate(adapted.adapter.as_ref(), &prompts, adapted.sampling(), None)?);
    }
    Ok(replies)
}

pub(crate) fn refuse_past_context(prompt_tokens: usize, max_tokens: usize, model: &Model) -> Result<(), String> {
    let context = model.config.context;
    if prompt_tokens.saturating_add(max_tokens) <= context {
        return Ok(());
    }
    Err(format!(
        "its {prompt_tokens} tokens and a reply of {max_tokens} are past the model's context of {context}; shorten it, \
         or lower max_tokens"
    ))
}

pub(crate) fn pool(threads: usize) -> Result<ThreadPool, Error> {
    let built = ThreadPoolBuilder::new().num_threads(threads).build();
    built.map_err(|error| Error::Failed(format!("cannot start threads: {error}; lower --jobs")))
}

pub struct Generator {
    adapted: Adapted,
    model: Arc<Model>,
    chat: Chat,
    template: Template,
    /// With the process that made it. Threads do not survive a fork, and servers fork after loading.
    pool: Mutex<(u32, Arc<ThreadPool>)>,
}

impl Generator {
    /// From a run's folder, or its adapted model's file.
    pub fn load(path: &Path, observer: &mut dyn Observer) -> Result<Self, Error> {
        let adapted = Adapted::load(path)?;
        let folder = adapted.source.fetch(observer)?;
        let pool = pool(platform::cores())?;
        let model = pool.install(|| Model::shared(&folder))?;
        adapted.verify_for(&model)?;
        let chat = Chat::load(&folder)?;
        let template = chat.template(&adapted.framing)?;
        Ok(Self { adapted, model, chat, template, pool: Mutex::new((std::process::id(), pool.into())) })
    }

    fn pool(&self) -> Result<Arc<ThreadPool>, Error> {
        let mut own = self.pool.lock().unwrap_or_else(PoisonError::into_inner);
        if own.0 != std::process::id() {
            std::mem::forget(std::mem::replace(&mut *own, (std::process::id(), pool(platform::cores())?.into())));
        }
        Ok(own.1.clone())
    }

    pub fn generate(&self, messages: &[Message]) -> Result<String, Error> {
        let refuse = |problem| Error::Input(format!("the prompt cannot be used: {problem}"));
        let prompt = self.chat.prompt(&self.template, messages).map_err(refuse)?;
        refuse_past_context(prompt.len(), self.adapted.max_tokens, &self.model).map_err(refuse)?;
        let mut decoder = Decoder::new(&self.model, &self.chat.end_tokens, &|| false);
        let replies = self.pool()?.install(|| greedy(&mut decoder, &self.adapted, &[prompt]));
        Ok(self.chat.decode(&replies.expect("nothing stops it")[0].tokens))
    }

    pub fn export(&self, format: Format, out: &Path) -> Result<(), Error> {
        let adapted = &self.adapted;
        let export = Export {
            base: &adapted.source.model,
            commit: adapted.source.commit.as_deref(),
            model: &self.model,
            adapter: adapted.adapter.as_ref(),
            chat: &self.chat,
            template: &self.template,
            min_tokens: adapted.min_tokens,
            max_tokens: adapted.max_tokens,
        };
        export.write(format, out)
    }
}
