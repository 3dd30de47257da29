//! A client for the OpenAI chat protocol. The key is read from the environment for each request, and goes nowhere else.

use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant, SystemTime};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use ureq::http::Uri;

use super::Desk;
use crate::Error;
use crate::crew::POLL;

const KEY_VARIABLES: [&str; 2] = ["RLSMITH_LLM_KEY", "OPENAI_API_KEY"];
const DEFAULT_TIMEOUT_SECS: f64 = 120.0;
const TRIES: u32 = 4;
const LONGEST_WAIT: Duration = Duration::from_secs(300);
const MAX_REPLY_BYTES: u64 = 1 << 20;
const MAX_TOKENS: u32 = 2000;
const MAX_FEEDBACK: usize = 10_000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct LanguageModel {
    pub url: String,
    pub model: String,
    pub timeout_secs: Option<f64>,
    /// A person's words for the designer.
    pub feedback: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Reply {
    pub text: String,
    pub is_cut_off: bool,
}

struct Fault {
    message: String,
    is_passing: bool,
    retry_after: Option<Duration>,
}

impl Fault {
    fn passing(message: String) -> Self {
        Self { message, is_passing: true, retry_after: None }
    }
}

pub(super) enum Answer {
    Reply(Reply),
    /// With the reason.
    Unavailable(String),
    OutOfTime,
}

fn key() -> Option<String> {
    KEY_VARIABLES
        .iter()
        .filter_map(|name| std::env::var(name).ok())
        .map(|key| key.trim().to_owned())
        .find(|key| !key.is_empty())
}

/// Servers quote a key that they reject. A very short one is a placeholder, and blanking it would spoil formulas.
fn without_key(text: &str) -> String {
    key().filter(|key| key.len() >= 8).map_or(text.into(), |key| text.replace(&key, "[key]"))
}

impl LanguageModel {
    pub(super) fn validate(&self) -> Result<(), String> {
        if self.url.is_empty() || self.model.is_empty() {
            return Err("--design-reward llm needs a server and a model; add --llm-url URL and --llm-model NAME".into());
        }
        if self.url.contains(['@', '?', '#']) {
            return Err(format!(
                "--llm-url is stored with the run, so it may hold no login or query; put the key in {}",
                KEY_VARIABLES[0]
            ));
        }
        if !self.url.parse::<Uri>().is_ok_and(|uri| matches!(uri.scheme_str(), Some("http" | "https"))) {
            return Err(format!("--llm-url is `{}`; give an address like http://127.0.0.1:8080/v1", self.url));
        }
        if self.timeout_secs.is_some_and(|secs| !(secs > 0.0 && secs <= 1e6)) {
            return Err("--llm-timeout is out of range; give a time like 120s".into());
        }
        match self.feedback.iter().map(String::len).sum::<usize>() > MAX_FEEDBACK {
            true => Err(format!("--feedback is over {MAX_FEEDBACK} characters; shorten it")),
            false => Ok(()),
        }
    }

    fn endpoint(&self) -> String {
        let base = self.url.trim_end_matches('/').trim_end_matches("/chat/completions");
        format!("{base}{}/chat/completions", if base.matches('/').count() > 2 { "" } else { "/v1" })
    }

    fn agent(&self) -> ureq::Agent {
        #[expect(
            deprecated,
            reason = "ring lacks post-quantum key exchange, but builds in a fraction of the alternative's time"
        )]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let config = ureq::Agent::config_builder()
            .tls_config(ureq::tls::TlsConfig::builder().unversioned_rustls_crypto_provider(provider).build())
            .timeout_global(Some(Duration::from_secs_f64(self.timeout_secs.unwrap_or(DEFAULT_TIMEOUT_SECS))))
            .http_status_as_error(false)
            // A redirection could carry the prompt to a host that the user never named.
            .max_redirects(0);
        let is_local =
            self.url.parse::<Uri>().is_ok_and(|uri| matches!(uri.host(), Some("localhost" | "127.0.0.1" | "[::1]")));
        if is_local { config.proxy(None) } else { config }.build().into()
    }

    fn request(&self, body: &Value) -> Result<Reply, Fault> {
        let unreachable = |error| match error {
            ureq::Error::Timeout(_) => Fault::passing("it did not answer in time; raise --llm-timeout".into()),
            error => Fault::passing(format!(
                "it could not be reached ({error}); check --llm-url, and that the server is running"
            )),
        };
        let mut request = self.agent().post(self.endpoint()).content_type("application/json");
        if let Some(key) = key() {
            request = request.header("authorization", format!("Bearer {key}"));
        }
        let mut response = request.send(body.to_string()).map_err(unreachable)?;
        let retry_after = response.headers().get("retry-after").and_then(|value| {
            let value = value.to_str().ok()?.trim();
            let by_date =
                || Some(httpdate::parse_http_date(value).ok()?.duration_since(SystemTime::now()).unwrap_or_default());
            value.parse().ok().and_then(|secs| Duration::try_from_secs_f64(secs).ok()).or_else(by_date)
        });
        let status = response.status().as_u16();
        let text = response
            .body_mut()
            .with_config()
            .limit(MAX_REPLY_BYTES)
            .lossy_utf8(true)
            .read_to_string()
            .map_err(unreachable)?;
        let text = without_key(&text);
        let answer: Value = serde_json::from_str(&text).unwrap_or_default();
        let (choice, said) = (&answer["choices"][0], answer["error"]["message"].as_str().unwrap_or(&text));
        if status == 200 && choice["message"].is_object() {
            let text = choice["message"]["content"].as_str().unwrap_or_default().into();
            return Ok(Reply { text, is_cut_off: choice["finish_reason"] == "length" });
        }
        let said: String = said.chars().filter(|c| !c.is_control()).take(300).collect();
        let remedy = match status {
            401 | 403 => format!("put a key that it accepts in {}", KEY_VARIABLES[0]),
            429 | 500.. => "try again later".into(),
            _ => "check --llm-url and --llm-model".into(),
        };
        Err(Fault {
            message: format!("it answered {status} ({said}); {remedy}"),
            is_passing: matches!(status, 200 | 408 | 429 | 500..),
            retry_after,
        })
    }

    /// The request runs in a thread, so that Ctrl-C and the budget still hold.
    pub(super) fn ask(&self, messages: &[Value], desk: &mut Desk) -> Result<Answer, Error> {
        let mut body = json!({"model": self.model, "messages": messages, "max_tokens": MAX_TOKENS});
        let mut wait = Duration::ZERO;
        for tried in 1.. {
            let (model, own_body, (sender, receiver)) = (self.clone(), body.clone(), mpsc::channel());
            let (due, mut request) = (Instant::now() + wait, Some(move || sender.send(model.request(&own_body))));
            let fault = loop {
                if desk.crew.report() {
                    return Err(Error::Interrupted { run: None });
                } else if desk.deadline.is_some_and(|deadline| deadline <= Instant::now().max(due)) {
                    return Ok(Answer::OutOfTime);
                }
                request.take_if(|_| Instant::now() >= due).map(std::thread::spawn);
                match receiver.recv_timeout(POLL) {
                    Ok(Ok(reply)) => return Ok(Answer::Reply(reply)),
                    Ok(Err(fault)) => break fault,
                    Err(mpsc::RecvTimeoutError::Timeout) => {}
                    Err(mpsc::RecvTimeoutError::Disconnected) => break Fault::passing("the request broke off".into()),
                }
            };
            // Some servers have renamed this field, and say so.
            let is_renamed = fault.message.contains("max_completion_tokens")
                && body.as_object_mut().and_then(|body| body.shift_remove("max_tokens")).is_some();
            wait = fault.retry_after.unwrap_or(Duration::from_millis(250 << tried));
            if !is_renamed && (!fault.is_passing || tried >= TRIES || wait > LONGEST_WAIT) {
                return Ok(Answer::Unavailable(without_key(&format!(
                    "the language model at {} is not available: {}",
                    self.url, fault.message
                ))));
            }
        }
        unreachable!("the tries run out")
    }
}
