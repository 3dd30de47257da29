//! A client for the OpenAI chat protocol. Internal to rlsmith.
//!
//! The key is read from the environment for each request, and goes nowhere else.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use ureq::http::{HeaderValue, Uri};

const KEY_VARIABLES: [&str; 2] = ["RLSMITH_LLM_KEY", "OPENAI_API_KEY"];
const DEFAULT_TIMEOUT_SECS: f64 = 120.0;
const TRIES: u32 = 4;
const LONGEST_WAIT: Duration = Duration::from_secs(300);
const MAX_REPLY_BYTES: u64 = 1 << 20;
const MAX_TOKENS: u32 = 2000;

/// A model behind a server.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Server {
    pub url: String,
    pub model: String,
    pub timeout_secs: Option<f64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reply {
    pub text: String,
    pub is_cut_off: bool,
}

pub enum NoReply {
    /// With the reason and its remedy.
    Unavailable(String),
    /// The next try would have come too late to be of use.
    OutOfTime,
}

/// Why one request gave no reply.
struct Fault {
    message: String,
    is_transient: bool,
    retry_after: Option<Duration>,
}

impl From<ureq::Error> for Fault {
    fn from(error: ureq::Error) -> Self {
        let message = match error {
            ureq::Error::Timeout(_) => "it did not answer in time; raise --llm-timeout".into(),
            error => format!("it could not be reached ({error}); check --llm-url, and that the server is running"),
        };
        Self { message, is_transient: true, retry_after: None }
    }
}

pub fn message(role: &str, content: &str) -> Value {
    json!({"role": role, "content": content})
}

fn key() -> Option<String> {
    KEY_VARIABLES
        .iter()
        .filter_map(|name| std::env::var(name).ok())
        .map(|key| key.trim().to_owned())
        .find(|key| !key.is_empty())
}

/// Servers quote a key that they reject. A very short one is a placeholder, and blanking it would spoil replies.
fn without_key(text: &str) -> String {
    match key() {
        Some(key) if key.len() >= 8 => text.replace(&key, "[key]"),
        _ => text.into(),
    }
}

/// A Retry-After header holds seconds or a date.
fn parse_retry_after(header: &HeaderValue) -> Option<Duration> {
    let text = header.to_str().ok()?.trim();
    match text.parse() {
        Ok(secs) => Duration::try_from_secs_f64(secs).ok(),
        Err(_) => Some(httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).unwrap_or_default()),
    }
}

impl Server {
    pub fn validate(&self) -> Result<(), String> {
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
        Ok(())
    }

    /// Blocks until there is a reply, trying again while the server is busy and the reply `is_wanted`.
    pub fn ask(
        &self,
        messages: &[Value],
        deadline: Option<Instant>,
        is_wanted: &dyn Fn() -> bool,
    ) -> Result<Reply, NoReply> {
        let mut body = json!({"model": self.model, "messages": messages, "max_tokens": MAX_TOKENS});
        let mut tries = 0;
        while is_wanted() {
            let fault = match self.request(&body) {
                Ok(reply) => return Ok(reply),
                Err(fault) => fault,
            };
            tries += 1;
            // Some servers have renamed this field, and say so.
            let is_renamed = fault.message.contains("max_completion_tokens")
                && body.as_object_mut().and_then(|body| body.shift_remove("max_tokens")).is_some();
            let wait = fault.retry_after.unwrap_or(Duration::from_millis(250 << tries));
            if wait > LONGEST_WAIT || (!is_renamed && (!fault.is_transient || tries >= TRIES)) {
                let reason = format!("the language model at {} is not available: {}", self.url, fault.message);
                return Err(NoReply::Unavailable(without_key(&reason)));
            }
            if deadline.is_some_and(|deadline| deadline <= Instant::now() + wait) {
                break;
            }
            std::thread::sleep(wait);
        }
        Err(NoReply::OutOfTime)
    }

    fn endpoint(&self) -> String {
        let base = self.url.trim_end_matches('/').trim_end_matches("/chat/completions");
        let has_path = base.matches('/').count() > 2;
        format!("{base}{}/chat/completions", if has_path { "" } else { "/v1" })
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
        let mut request = self.agent().post(self.endpoint()).content_type("application/json");
        if let Some(key) = key() {
            request = request.header("authorization", format!("Bearer {key}"));
        }
        let mut response = request.send(body.to_string())?;
        let retry_after = response.headers().get("retry-after").and_then(parse_retry_after);
        let status = response.status().as_u16();
        let text = response.body_mut().with_config().limit(MAX_REPLY_BYTES).lossy_utf8(true).read_to_string()?;
        let text = without_key(&text);
        let answer: Value = serde_json::from_str(&text).unwrap_or_default();
        let choice = &answer["choices"][0];
        if status == 200 && choice["message"].is_object() {
            let text = choice["message"]["content"].as_str().unwrap_or_default().into();
            return Ok(Reply { text, is_cut_off: choice["finish_reason"] == "length" });
        }
        let said = answer["error"]["message"].as_str().unwrap_or(&text);
        let said: String = said.chars().filter(|c| !c.is_control()).take(300).collect();
        let remedy = match status {
            401 | 403 => format!("put a key that it accepts in {}", KEY_VARIABLES[0]),
            429 | 500.. => "try again later".into(),
            _ => "check --llm-url and --llm-model".into(),
        };
        Err(Fault {
            message: format!("it answered {status} ({said}); {remedy}"),
            is_transient: matches!(status, 200 | 408 | 429 | 500..),
            retry_after,
        })
    }
}
