//! An adapted model at work, for the user's own calls.

use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rayon::{ThreadPool, ThreadPoolBuilder};
use rlsmith_base::Error;
use rlsmith_chat::{Backend, Source};
use rlsmith_engine::{Launcher, Monitor, Observer, platform};
use rlsmith_transformer::export::{Export, Format};
use rlsmith_transformer::{Message, Template};
use serde_json::json;

use crate::adapted::Adapted;
use crate::dialogue::{Start, Table, World};
use crate::speaker::Speaker;
use crate::trl::Trl;

pub(crate) fn pool(threads: usize) -> Result<ThreadPool, Error> {
    let built = ThreadPoolBuilder::new().num_threads(threads).build();
    built.map_err(|error| Error::Failed(format!("cannot start threads: {error}; lower --jobs")))
}

pub struct Generator {
    adapted: Adapted,
    speaker: Speaker,
    template: Template,
    launcher: Option<Launcher>,
    own: Mutex<OfProcess>,
}

/// Threads do not survive a fork, and servers fork after loading.
struct OfProcess {
    id: u32,
    pool: Arc<ThreadPool>,
    idle_worlds: Vec<World>,
}

impl OfProcess {
    fn new() -> Result<Self, Error> {
        Ok(Self { id: std::process::id(), pool: pool(platform::cores())?.into(), idle_worlds: Vec::new() })
    }
}

impl Generator {
    /// From a run's folder, or its adapted model's file. `launcher` starts its tools, when one is first called.
    pub fn load(path: &Path, launcher: Option<Launcher>, observer: &mut dyn Observer) -> Result<Self, Error> {
        let adapted = Adapted::load(path)?;
        Self::on(adapted.source.backend, adapted, launcher, observer)
    }

    fn on(
        backend: Backend,
        adapted: Adapted,
        launcher: Option<Launcher>,
        observer: &mut dyn Observer,
    ) -> Result<Self, Error> {
        let own = OfProcess::new()?;
        let source = Source { backend, ..adapted.source.clone() };
        if source.is_native() {
            source.fetch(observer)?;
        }
        let trl = || Trl::new(&source, adapted.framing.chat, true, launcher.clone());
        let speaker = own.pool.install(|| Speaker::load(&source, None, Arc::default(), trl))?;
        adapted.verify_for(&speaker)?;
        let template = speaker.template(&adapted.framing)?;
        Ok(Self { adapted, speaker, template, launcher, own: own.into() })
    }

    fn own(&self) -> Result<MutexGuard<'_, OfProcess>, Error> {
        let mut own = self.own.lock().unwrap_or_else(PoisonError::into_inner);
        if own.id != std::process::id() {
            std::mem::forget(std::mem::replace(&mut *own, OfProcess::new()?));
        }
        Ok(own)
    }

    /// The last reply, after whatever tools it calls on the way.
    pub fn generate(&self, messages: &[Message], image: Option<&Path>) -> Result<String, Error> {
        if image.is_some() && self.speaker.trl().is_none() {
            return Err(Error::Input("only a model on backend = \"trl\" can see an image; leave it out".into()));
        }
        let (pool, idle) = self.own().map(|mut own| (own.pool.clone(), own.idle_worlds.pop()))?;
        let mut world = idle.unwrap_or_else(|| World::with_tools(self.adapted.toolbox.as_ref(), self.launcher.clone()));
        let mut decoder = self.speaker.decoder(&|| false);
        let mut table = Table { decoder: decoder.as_mut(), world: &mut world, monitor: &Monitor::default(), rng: None };
        let player = self.adapted.player(&self.speaker, &self.template);
        let episodes =
            pool.install(|| player.play(&[Start { messages, image, ..Start::default() }], &mut table, &mut |_, _| {}))?;
        self.own()?.idle_worlds.push(world);
        Ok(episodes[0].text().into())
    }

    /// Our own exports hold the prompt too, so they are preferred wherever our decoder can read the model.
    pub fn export(&self, format: Format, out: &Path, observer: &mut dyn Observer) -> Result<(), Error> {
        let adapted = &self.adapted;
        if let Some(trl) = self.speaker.trl() {
            match Self::on(Backend::Native, adapted.clone(), None, observer) {
                Ok(native) => return native.export(format, out, observer),
                Err(error @ Error::Interrupted { .. }) => return Err(error),
                Err(_) if format == Format::Gguf => {
                    let problem = "GGUF is written only for models that rlsmith's own decoder can load; export \
                        --format merged, and convert that with llama.cpp";
                    return Err(Error::Input(problem.into()));
                }
                Err(_) => {}
            }
            let question = json!({
                "do": "export", "merges": format == Format::Merged, "out": std::path::absolute(out).unwrap_or(out.into()),
                "mark": format.mark_for(out)?, "lead": self.template.around(&[]), "max_tokens": adapted.max_tokens,
            });
            return Ok(trl.ask(adapted.adapter.as_ref(), question, &Monitor::default())?);
        }
        let (model, chat) = self.speaker.local().ok_or_else(|| {
            Error::Input(
                "a model behind a server has no weights to export; its prompt is `prompt` in the run's result.json"
                    .into(),
            )
        })?;
        let export = Export {
            base: &adapted.source.model,
            commit: adapted.source.commit.as_deref(),
            model,
            adapter: adapted.adapter.as_ref(),
            chat,
            template: &self.template,
            min_tokens: adapted.min_tokens,
            max_tokens: adapted.max_tokens,
        };
        export.write(format, out)
    }
}
