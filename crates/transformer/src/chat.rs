//! Text to tokens and back, with the model's own tokenizer and chat template.

use std::path::Path;

use minijinja::syntax::SyntaxConfig;
use rlsmith_base::Error;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use tokenizers::Tokenizer;

use crate::config::Config;
use crate::folder::{self, read_json, read_optional_json, unreadable};
use crate::grammar::Guides;
use crate::jinja::{literal, to_json};
use crate::tools::{Tool, Toolset};

/// A template is a program from a stranger, and must not run for ever.
const TEMPLATE_FUEL: u64 = 5_000_000;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Message {
    pub role: String,
    pub content: String,
}

impl Message {
    pub fn new(role: &str, content: &str) -> Self {
        Self { role: role.into(), content: content.into() }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Example {
    pub prompt: String,
    /// The turns that led to the reply, such as a tool's call and its result.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub between: Vec<Message>,
    pub reply: String,
}

impl Example {
    pub fn messages(&self) -> Vec<Message> {
        [&[Message::new("user", &self.prompt)], &self.between[..], &[Message::new("assistant", &self.reply)]].concat()
    }
}

/// What is put around every prompt.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Framing {
    /// Whether the model's chat template is used. Otherwise text is continued as it is.
    pub chat: bool,
    /// For prompts that have no system message of their own.
    pub system: Option<String>,
    pub examples: Vec<Example>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tools: Vec<Tool>,
    /// Added to whichever system message there is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub instructions: Option<String>,
}

impl Framing {
    /// All that is added to the system message.
    fn additions(&self, tools: &Toolset) -> Option<String> {
        self.instructions.iter().cloned().chain(tools.instructions()).reduce(|all, next| format!("{all}\n\n{next}"))
    }
}

impl Template {
    /// For a server, which has its own chat template.
    pub fn without_model(framing: &Framing) -> Self {
        let tools = Toolset::new(&framing.tools, None);
        Self { source: String::new(), tools, framing: framing.clone(), environment: minijinja::Environment::empty() }
    }

    /// The messages within its framing, as the chat template is given them.
    pub fn around(&self, messages: &[Message]) -> Vec<Message> {
        let (own, rest) = messages.split_at(usize::from(messages.first().is_some_and(|first| first.role == "system")));
        let system = own.first().map(|own| own.content.clone()).or(self.framing.system.clone());
        let system = system
            .into_iter()
            .chain(self.framing.additions(&self.tools))
            .reduce(|all, next| format!("{all}\n\n{next}"));
        let examples = self.framing.examples.iter().flat_map(Example::messages);
        system
            .map(|text| Message::new("system", &text))
            .into_iter()
            .chain(examples)
            .chain(rest.iter().cloned())
            .collect()
    }
}

pub struct Chat {
    tokenizer: Tokenizer,
    vocabulary: usize,
    own_template: Option<String>,
    /// Such as `bos_token`, which templates refer to.
    pub(crate) special_tokens: Map<String, Value>,
    /// Any of these ends a reply. Training teaches the first.
    pub end_tokens: Vec<u32>,
}

/// A chat template with a framing written into it. Exports get this very text, so they see the prompts that were scored.
pub struct Template {
    pub source: String,
    pub tools: Toolset,
    framing: Framing,
    environment: minijinja::Environment<'static>,
}

impl Chat {
    pub fn load(folder: &Path) -> Result<Self, Error> {
        let path = folder.join(folder::TOKENIZER);
        let mut tokenizer: Tokenizer = folder::read_text(&path)?.parse().map_err(|error| unreadable(&path, error))?;
        tokenizer.with_padding(None).with_truncation(None).map_err(|error| unreadable(&path, error))?;
        let settings = read_optional_json(&folder.join(folder::TOKENIZER_CONFIG))?;
        let mut special_tokens = Map::new();
        for name in ["bos_token", "eos_token", "pad_token", "unk_token"] {
            if let Some(text) = settings[name].as_str().or(settings[name]["content"].as_str()) {
                special_tokens.insert(name.into(), text.into());
            }
        }

        let vocabulary = Config::read(folder)?.vocabulary;
        let named = special_tokens.get("eos_token").and_then(|text| tokenizer.token_to_id(text.as_str()?));
        let mut end_tokens: Vec<u32> = named.into_iter().collect();
        for file in
            [read_optional_json(&folder.join(folder::GENERATION_CONFIG))?, read_json(&folder.join(folder::CONFIG))?]
        {
            let ids = &file["eos_token_id"];
            for id in ids.as_array().map_or(std::slice::from_ref(ids), Vec::as_slice) {
                let id = id.as_u64().and_then(|id| u32::try_from(id).ok());
                end_tokens.extend(id.filter(|id| !end_tokens.contains(id)));
            }
            if !ids.is_null() {
                break;
            }
        }
        end_tokens.retain(|&token| (token as usize) < vocabulary);
        if end_tokens.is_empty() {
            return Err(unreadable(folder, "neither its tokenizer nor its config names an end token"));
        }
        Ok(Self { own_template: own_template(folder, &settings)?, tokenizer, vocabulary, special_tokens, end_tokens })
    }

    /// It takes a moment, so keep it.
    pub fn guides(&self) -> Result<Guides, String> {
        Guides::new(&serde_json::to_value(&self.tokenizer).map_err(|error| error.to_string())?, self.end_tokens[0])
    }

    pub(crate) fn token_of(&self, name: &str) -> Option<u32> {
        self.tokenizer.token_to_id(self.special_tokens.get(name)?.as_str()?)
    }

    pub fn template(&self, framing: &Framing) -> Result<Template, Error> {
        let tools = Toolset::new(&framing.tools, self.own_template.as_deref().filter(|_| framing.chat));
        let source = if framing.chat { self.chat_source(framing, &tools)? } else { self.plain_source(framing, &tools) };
        let mut environment = minijinja::Environment::new();
        let broken =
            |error| Error::Input(format!("the model's chat template cannot be read: {error}; set chat = false"));
        environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build().map_err(broken)?);
        environment.set_fuel(Some(TEMPLATE_FUEL));
        environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        environment.add_function("raise_exception", |message: String| -> Result<String, minijinja::Error> {
            Err(minijinja::Error::new(minijinja::ErrorKind::InvalidOperation, message))
        });
        environment.add_filter("tojson", to_json);
        environment.add_template_owned("chat", source.clone()).map_err(broken)?;
        Ok(Template { source, tools, framing: framing.clone(), environment })
    }

    fn chat_source(&self, framing: &Framing, tools: &Toolset) -> Result<String, Error> {
        let own = self.own_template.as_ref().ok_or_else(|| {
            Error::Input("the model has no chat template; use an instruction-tuned one, or set chat = false".into())
        })?;
        let mut source = String::new();
        if own.contains("date_string") {
            // Llama 3's prompt would otherwise change from day to day. This is the template's own default.
            source += "{%- set date_string = \"26 Jul 2024\" %}\n";
        }
        if let Some(schemas) = tools.schemas() {
            source += &format!("{{%- set tools = {} %}}\n", literal(&schemas));
        }
        let instructions = framing.additions(tools);
        let system: Vec<&str> = framing.system.iter().chain(&instructions).map(String::as_str).collect();
        if !system.is_empty() || !framing.examples.is_empty() {
            let system = (!system.is_empty()).then(|| Message::new("system", &system.join("\n\n")));
            let system = literal(&json!(system.as_slice()));
            let examples = literal(&json!(framing.examples.iter().flat_map(Example::messages).collect::<Vec<_>>()));
            let own_system = instructions.map_or("messages[:1]".into(), |text| {
                let added = literal(&format!("\n\n{text}").into());
                format!("[{{\"role\": \"system\", \"content\": messages[0][\"content\"] + {added}}}]")
            });
            source += &format!(
                "{{%- if messages[0][\"role\"] == \"system\" %}}\n\
                 {{%- set messages = {own_system} + {examples} + messages[1:] %}}\n\
                 {{%- else %}}\n\
                 {{%- set messages = {system} + {examples} + messages %}}\n\
                 {{%- endif %}}\n"
            );
        }
        Ok(source + own)
    }

    fn plain_source(&self, framing: &Framing, tools: &Toolset) -> String {
        let mut opening = String::new();
        // Whatever the tokenizer puts before plain text, such as Llama's start token.
        if let Ok(empty) = self.tokenizer.encode("", true)
            && empty.get_ids().first().is_some_and(|&first| Some(first) == self.token_of("bos_token"))
        {
            opening += &empty.get_tokens()[0];
        }
        for system in framing.system.iter().chain(&framing.additions(tools)) {
            opening += &format!("{system}\n\n");
        }
        for example in &framing.examples {
            opening.extend(example.messages().into_iter().map(|message| message.content));
            opening += "\n\n";
        }
        format!(
            "{{{{ {} }}}}{{% for message in messages %}}{{{{ message[\"content\"] }}}}{{% endfor %}}",
            literal(&opening.into())
        )
    }

    /// The text that the model is to continue.
    pub fn render(&self, template: &Template, messages: &[Message]) -> Result<String, String> {
        let mut context = self.special_tokens.clone();
        context.insert("messages".into(), json!(messages));
        context.insert("add_generation_prompt".into(), true.into());
        context.insert("tools".into(), Value::Null);
        let rendered =
            template.environment.get_template("chat").and_then(|own| own.render(minijinja::value::Serde(context)));
        rendered.map_err(|error| format!("the model's chat template refuses it: {error}"))
    }

    pub fn encode(&self, text: &str) -> Result<Vec<u32>, String> {
        let encoding = self.tokenizer.encode_fast(text, false).map_err(|error| error.to_string())?;
        if encoding.get_ids().iter().any(|&token| token as usize >= self.vocabulary) {
            return Err("the tokenizer gives it a token that the model does not have".into());
        }
        Ok(encoding.get_ids().into())
    }

    /// Never empty.
    pub fn prompt(&self, template: &Template, messages: &[Message]) -> Result<Vec<u32>, String> {
        let tokens = self.encode(&self.render(template, messages)?)?;
        if tokens.is_empty() { Err("it has no tokens".into()) } else { Ok(tokens) }
    }

    /// Breaks up special tokens, so that text from a tool or a model cannot pass for the start of another message.
    pub fn disarmed(&self, text: &str) -> String {
        let special =
            self.tokenizer.get_added_vocabulary().get_added_tokens_decoder().values().filter(|own| own.special);
        special.fold(text.into(), |text: String, token| {
            let (first, rest) = token.content.split_at(token.content.ceil_char_boundary(1));
            if rest.is_empty() || !text.contains(&token.content) {
                text
            } else {
                text.replace(&token.content, &format!("{first} {rest}"))
            }
        })
    }

    /// Without special tokens.
    pub fn decode(&self, tokens: &[u32]) -> String {
        let body = tokens.split_last().filter(|(last, _)| self.end_tokens.contains(last)).map_or(tokens, |own| own.1);
        self.tokenizer.decode(body, true).unwrap_or_default()
    }
}

fn own_template(folder: &Path, settings: &Value) -> Result<Option<String>, Error> {
    let path = folder.join(folder::CHAT_TEMPLATE);
    if path.exists() {
        return folder::read_text(&path).map(Some);
    }
    let template = &settings["chat_template"];
    let of_several = template.as_array().and_then(|all| all.iter().find(|one| one["name"] == "default"));
    Ok(of_several.map_or(template, |default| &default["template"]).as_str().map(str::to_owned))
}
