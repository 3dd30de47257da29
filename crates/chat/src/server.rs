//! The OpenAI chat protocol. The key is read from the environment for each request, and goes nowhere else.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use serde_json::{Value, json};
use ureq::Proxy;
use ureq::http::{HeaderValue, Uri};

use crate::request::{Reply, Request};

pub(crate) const KEY_VARIABLES: [&str; 2] = ["RLSMITH_LLM_KEY", "OPENAI_API_KEY"];
const DEFAULT_TIMEOUT_SECS: f64 = 120.0;
const MAX_REPLY_BYTES: u64 = 4 << 20;
/// A server that refuses a request and names one of these wants the first, and does not take the others.
const FIELDS: [&str; 3] = ["max_completion_tokens", "temperature", "grammar"];

pub(crate) struct Server {
    endpoint: String,
    model: String,
    agent: ureq::Agent,
    /// For each of [`FIELDS`], whether it has been named so.
    objections: [AtomicBool; 3],
    /// Whether its chat template opens `<think>`, so that a reply has only the closing tag.
    begins_in_thought: AtomicBool,
}

/// Why one request gave no reply.
pub(crate) struct Fault {
    pub message: String,
    pub remedy: Remedy,
    pub retry_after: Option<Duration>,
    /// Whether the server may have done the work all the same.
    pub may_be_billed: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Remedy {
    None,
    TryAgain,
    /// It is still loading its model.
    Wait,
    /// The next request is written as it wants.
    Reworded,
}

impl From<ureq::Error> for Fault {
    fn from(error: ureq::Error) -> Self {
        let may_be_billed = matches!(error, ureq::Error::Timeout(_) | ureq::Error::BodyExceedsLimit(_));
        let message = match error {
            ureq::Error::Timeout(_) => "it did not answer in time; raise --llm-timeout".into(),
            error => format!("it could not be reached ({error}); check its address, and that the server is running"),
        };
        Self { message, remedy: Remedy::TryAgain, retry_after: None, may_be_billed }
    }
}

fn variable(names: &[&str]) -> Option<String> {
    names
        .iter()
        .filter_map(|name| std::env::var(name).ok())
        .map(|own| own.trim().to_owned())
        .find(|own| !own.is_empty())
}

/// Servers quote a key that they reject. A very short one is a placeholder, and blanking it would spoil replies.
pub(crate) fn without_key(text: &str) -> String {
    match variable(&KEY_VARIABLES) {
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

/// The one for the address's own scheme. The library would take whichever is set.
fn proxy_for(address: &Uri) -> Option<Proxy> {
    let is_local = matches!(address.host(), Some("localhost" | "127.0.0.1" | "[::1]"));
    if is_local || Proxy::try_from_env()?.is_no_proxy(address) {
        return None;
    }
    let [upper, lower] = if address.scheme_str() == Some("https") {
        ["HTTPS_PROXY", "https_proxy"]
    } else {
        ["HTTP_PROXY", "http_proxy"]
    };
    Proxy::new(&variable(&[lower, upper, "all_proxy", "ALL_PROXY"])?).ok()
}

/// Text, or a list of parts of which some are text.
fn text_of(content: &Value) -> String {
    match content {
        Value::Array(parts) => {
            parts.iter().filter(|part| part["type"] == "text").filter_map(|part| part["text"].as_str()).collect()
        }
        other => other.as_str().unwrap_or_default().into(),
    }
}

impl Server {
    pub fn new(url: &str, model: &str, timeout_secs: Option<f64>) -> Self {
        let base = url.trim_end_matches('/').trim_end_matches("/chat/completions");
        let has_path = base.matches('/').count() > 2;
        let config = ureq::Agent::config_builder()
            .tls_config(rlsmith_transformer::hub::tls())
            .timeout_global(Some(Duration::from_secs_f64(timeout_secs.unwrap_or(DEFAULT_TIMEOUT_SECS))))
            .http_status_as_error(false)
            .proxy(url.parse().ok().and_then(|address| proxy_for(&address)))
            // A kept connection may have been closed meanwhile, or be shared with a forked process.
            .max_idle_connections(0)
            // A redirection could carry the prompt to a host that the user never named.
            .max_redirects(0);
        Self {
            endpoint: format!("{base}{}/chat/completions", if has_path { "" } else { "/v1" }),
            model: model.into(),
            agent: config.build().into(),
            objections: Default::default(),
            begins_in_thought: AtomicBool::new(false),
        }
    }

    pub fn ask(&self, request: &Request) -> Result<Reply, Fault> {
        let objections = self.objections.each_ref().map(|own| own.load(Relaxed));
        let mut body = json!({"model": self.model, "messages": request.messages});
        body[if objections[0] { FIELDS[0] } else { "max_tokens" }] = request.max_tokens.into();
        if let Some(temperature) = request.temperature.filter(|_| !objections[1]) {
            body[FIELDS[1]] = ((100.0 * f64::from(temperature)).round() / 100.0).into();
        }
        if let Some(grammar) = request.grammar.as_ref().filter(|_| !objections[2]) {
            body[FIELDS[2]] = grammar.gbnf().into();
        }
        let mut post = self.agent.post(&self.endpoint).content_type("application/json");
        if let Some(key) = variable(&KEY_VARIABLES) {
            post = post.header("authorization", format!("Bearer {key}"));
        }
        let mut response = post.send(body.to_string())?;
        let retry_after = response.headers().get("retry-after").and_then(parse_retry_after);
        let status = response.status().as_u16();
        let text = response.body_mut().with_config().limit(MAX_REPLY_BYTES).lossy_utf8(true).read_to_string()?;
        let text = without_key(&text);
        let answer: Value = serde_json::from_str(&text).unwrap_or_default();
        if status == 200 && answer["choices"][0]["message"].is_object() {
            return Ok(self.reply_in(&answer, request));
        }

        let said = answer["error"]["message"].as_str().unwrap_or(&text);
        let is_objection = |&at: &usize| {
            matches!(status, 400 | 422)
                && said.contains(FIELDS[at])
                && !objections[at]
                && (at == 0) != body.get(FIELDS[at]).is_some()
        };
        let objected: Vec<usize> = (0..FIELDS.len()).filter(is_objection).collect();
        objected.iter().for_each(|&at| self.objections[at].store(true, Relaxed));
        let remedy = match status {
            _ if !objected.is_empty() => Remedy::Reworded,
            503 if said.to_lowercase().contains("loading") => Remedy::Wait,
            200 | 408 | 429 | 500.. => Remedy::TryAgain,
            _ => Remedy::None,
        };
        let advice = match status {
            401 | 403 => format!("put a key that it accepts in {}", KEY_VARIABLES[0]),
            429 | 500.. => "try again later".into(),
            _ => "check its address and the model's name".into(),
        };
        let said: String = said.chars().filter(|c| !c.is_control()).take(300).collect();
        Err(Fault {
            message: format!("it answered {status} ({said}); {advice}"),
            remedy,
            retry_after,
            may_be_billed: false,
        })
    }

    fn reply_in(&self, answer: &Value, request: &Request) -> Reply {
        let choice = &answer["choices"][0];
        let text = text_of(&choice["message"]["content"]);
        let is_cut_off = choice["finish_reason"] == "length";
        let usage = &answer["usage"];
        let counted = usage["prompt_tokens"]
            .as_u64()
            .zip(usage["completion_tokens"].as_u64())
            .map(|own| own.0.saturating_add(own.1));
        // Few texts have under three bytes to a token.
        let guessed =
            request.most_prompt_tokens().div_ceil(3) + (text.len().div_ceil(3).min(request.max_tokens)) as u64;
        let tokens = counted.max(usage["total_tokens"].as_u64()).unwrap_or(guessed).min(u32::MAX.into());
        let has_thought = text.contains("</think>");
        let begins_in_thought = self.begins_in_thought.fetch_or(has_thought && !text.contains("<think>"), Relaxed);
        Reply::after_reasoning(
            if begins_in_thought && is_cut_off && !has_thought { "" } else { &text },
            is_cut_off,
            tokens,
        )
    }
}
