//! One model, whose every reply goes through a run's ledger.

use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use rlsmith_base::Error;
use rlsmith_engine::Observer;
use rlsmith_engine::platform::side_by_side;
use serde::{Deserialize, Serialize};
use serde_json::json;
use ureq::http::Uri;

use crate::ledger::Ledger;
use crate::local::Local;
use crate::request::{NoReply, Reply, Request};
use crate::server::{KEY_VARIABLES, Remedy, Server, without_key};
use crate::source::Source;

const TRIES: u32 = 4;
const LONGEST_WAIT: Duration = Duration::from_secs(300);
const REQUESTS_AT_ONCE: usize = 8;
/// What a reasoning model is given beyond a request's own `max_tokens`, each time that the last was too little.
const ROOM_TO_REASON: [usize; 4] = [0, 2000, 8000, 32_000];

/// What the `--llm-` options say.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Llm {
    /// Empty for a model on this machine.
    pub url: String,
    pub model: String,
    pub timeout_secs: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commit: Option<String>,
    /// The cap on the whole run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tokens: Option<u64>,
}

enum Backend {
    Server(Server),
    Local(Box<OnceLock<Result<Local, String>>>),
}

pub struct Client {
    pub llm: Llm,
    pub ledger: Arc<Ledger>,
    backend: Backend,
    /// The place in [`ROOM_TO_REASON`] that it has needed.
    reasoning: AtomicUsize,
}

impl Llm {
    pub fn validate(&self) -> Result<(), String> {
        if self.url.contains(['@', '?', '#']) {
            return Err(format!(
                "a server's address is stored with the run, so it may hold no login or query; put the key in {}",
                KEY_VARIABLES[0]
            ));
        }
        let is_address = self.url.parse::<Uri>().is_ok_and(|uri| matches!(uri.scheme_str(), Some("http" | "https")));
        if !self.url.is_empty() && !is_address {
            return Err(format!("`{}` is no server's address; give one like http://127.0.0.1:8080/v1", self.url));
        }
        if !self.url.is_empty() && self.model.is_empty() {
            return Err("a server must be asked for a model; add --llm-model NAME".into());
        }
        if self.timeout_secs.is_some_and(|secs| !(secs > 0.0 && secs <= 1e6)) {
            return Err("--llm-timeout is out of range; give a time like 120s".into());
        }
        Ok(())
    }

    fn source(&self) -> Source {
        Source { model: self.model.clone(), commit: self.commit.clone(), ..Source::default() }
    }

    /// A model for this machine is found from `folder` or on the hub, and downloaded.
    pub fn resolve(&mut self, folder: &Path, observer: &mut dyn Observer) -> Result<(), Error> {
        self.validate().map_err(Error::Input)?;
        if self.url.is_empty() && !self.model.is_empty() {
            let mut source = self.source();
            source.settle(folder).map_err(|error| Error::Input(format!("{error}, or give its server's address")))?;
            source.fetch(observer)?;
            (self.model, self.commit) = (source.model, source.commit);
        }
        Ok(())
    }
}

impl Client {
    pub fn new(llm: Llm, ledger: Arc<Ledger>) -> Self {
        let backend = match llm.url.as_str() {
            "" => Backend::Local(Box::default()),
            url => Backend::Server(Server::new(url, &llm.model, llm.timeout_secs)),
        };
        Self { llm, ledger, backend, reasoning: AtomicUsize::new(0) }
    }

    pub fn is_local(&self) -> bool {
        self.llm.url.is_empty()
    }

    /// It is loaded when it is first needed.
    pub fn local(&self) -> Result<&Local, NoReply> {
        let Backend::Local(local) = &self.backend else {
            return Err(NoReply::Unavailable("a model behind a server cannot be trained; name a local one".into()));
        };
        let loaded = local.get_or_init(|| Local::load(&self.llm.source()).map_err(|error| error.to_string()));
        loaded.as_ref().map_err(|problem| NoReply::Unavailable(problem.clone()))
    }

    /// As many at once as is of use. After one has found the model unavailable, the rest are not sent.
    pub fn each<T: Sync, R: Send>(
        &self,
        items: &[T],
        ask: impl Fn(&T) -> Result<R, NoReply> + Sync,
    ) -> Vec<Result<R, NoReply>> {
        let failed = OnceLock::new();
        side_by_side(items, if self.is_local() { 1 } else { REQUESTS_AT_ONCE }, |item| {
            match failed.get().map_or_else(|| ask(item), |reason: &String| Err(NoReply::Unavailable(reason.clone()))) {
                Err(NoReply::Unavailable(reason)) => Err(NoReply::Unavailable(failed.get_or_init(|| reason).clone())),
                other => other,
            }
        })
    }

    /// Blocks until there is a reply, trying again while the server is busy and the reply `is_wanted`.
    pub fn ask(&self, request: &Request, is_wanted: &(dyn Fn() -> bool + Sync)) -> Result<Reply, NoReply> {
        let mut level = self.reasoning.load(Relaxed);
        loop {
            let room = if request.may_reason { ROOM_TO_REASON[level] } else { 0 };
            let reply = self.persist(request, request.max_tokens + room, is_wanted)?;
            level += 1;
            if !(request.may_reason && reply.is_cut_off && reply.text.is_empty()) || level == ROOM_TO_REASON.len() {
                return Ok(reply);
            }
            self.reasoning.fetch_max(level, Relaxed);
        }
    }

    fn persist(
        &self,
        request: &Request,
        max_tokens: usize,
        is_wanted: &(dyn Fn() -> bool + Sync),
    ) -> Result<Reply, NoReply> {
        let request = Request { max_tokens, ..request.clone() };
        let stored = json!({"url": self.llm.url, "model": self.llm.model, "request": request});
        let most = request.most_prompt_tokens() + max_tokens as u64;
        let Backend::Server(server) = &self.backend else {
            let local = self.local()?;
            return self.ledger.pay(&stored, most, || local.ask(&request, is_wanted).map_err(|none| (none, 0)));
        };
        let started = Instant::now();
        let mut tries = 0;
        while is_wanted() {
            let mut fault = None;
            let ask = || {
                server
                    .ask(&request)
                    .map_err(|own| (NoReply::OutOfTime, if fault.insert(own).may_be_billed { most } else { 0 }))
            };
            let reply = self.ledger.pay(&stored, most, ask);
            let Some(fault) = fault else { return reply };
            let is_patient = fault.remedy == Remedy::Wait && started.elapsed() < LONGEST_WAIT;
            tries += u32::from(!is_patient && fault.remedy != Remedy::Reworded);
            let wait = fault.retry_after.unwrap_or(Duration::from_millis(if fault.remedy == Remedy::Reworded {
                0
            } else {
                250 << tries
            }));
            if fault.remedy == Remedy::None || tries >= TRIES || wait > LONGEST_WAIT {
                let reason = format!("the language model at {} is not available: {}", self.llm.url, fault.message);
                return Err(NoReply::Unavailable(without_key(&reason)));
            }
            let until = Instant::now() + wait;
            while Instant::now() < until && is_wanted() {
                std::thread::sleep(Duration::from_millis(20));
            }
        }
        Err(NoReply::OutOfTime)
    }
}
