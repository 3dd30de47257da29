//! How a model is told of tools, and how its calls of them are read.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

const MOST_CALLS: usize = 8;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tool {
    pub name: String,
    pub description: String,
    /// A JSON schema.
    pub parameters: Value,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Form {
    /// JSON between `<tool_call>` tags, as Qwen's templates ask for.
    Tagged,
    /// JSON alone, as Llama 3's do.
    Bare,
    /// `name(arguments)`, for a template that knows nothing of tools.
    Plain,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Call {
    pub name: String,
    /// An object, or in the plain form the text between the brackets.
    pub arguments: Value,
    /// Where it ends in the reply.
    #[serde(skip)]
    pub end: usize,
}

#[derive(Clone, Debug)]
pub struct Toolset {
    pub form: Form,
    pub tools: Vec<Tool>,
}

impl Tool {
    fn parameters(&self) -> impl Iterator<Item = (&String, &str)> {
        let all = self.parameters["properties"].as_object().into_iter().flatten();
        all.map(|(name, schema)| (name, schema["type"].as_str().unwrap_or("any")))
    }
}

/// The length of `text` up to the bracket that closes one that is already open.
fn up_to_closing(text: &str) -> Option<usize> {
    let (mut depth, mut quote, mut last) = (1, None, '(');
    for (at, character) in text.char_indices() {
        match (quote, character) {
            (Some(open), _) if character == open && last != '\\' => quote = None,
            (Some(_), _) => {}
            // An apostrophe within a word opens nothing.
            (None, '"' | '\'') if !last.is_alphanumeric() => quote = Some(character),
            (None, '(') => depth += 1,
            (None, ')') if depth == 1 => return Some(at),
            (None, ')') => depth -= 1,
            _ => {}
        }
        last = if last == '\\' { ' ' } else { character };
    }
    None
}

impl Toolset {
    pub(crate) fn new(tools: &[Tool], template: Option<&str>) -> Self {
        let form = match template {
            Some(text) if text.contains("<tool_call>") => Form::Tagged,
            Some(text) if text.contains("in tools") => Form::Bare,
            _ => Form::Plain,
        };
        Self { form, tools: tools.into() }
    }

    /// What a template that knows of tools is given.
    pub(crate) fn schemas(&self) -> Option<Value> {
        let all = self.tools.iter().map(|tool| json!({"type": "function", "function": tool}));
        (self.form != Form::Plain && !self.tools.is_empty()).then(|| all.collect())
    }

    /// What the system prompt gains otherwise.
    pub(crate) fn instructions(&self) -> Option<String> {
        let mut text = "To use a tool, reply with only the call. You then get its result. The tools:".to_owned();
        for tool in &self.tools {
            let parameters: Vec<String> = tool.parameters().map(|(name, kind)| format!("{name}: {kind}")).collect();
            text += format!("\n{}({}) {}", tool.name, parameters.join(", "), tool.description).trim_end();
        }
        (self.form == Form::Plain && !self.tools.is_empty()).then_some(text)
    }

    /// The start of a call, for the model to complete.
    pub fn opening(&self, tool: &Tool) -> String {
        let name = &tool.name;
        match self.form {
            Form::Tagged => format!("<tool_call>\n{{\"name\": \"{name}\", \"arguments\":"),
            Form::Bare => format!("{{\"name\": \"{name}\", \"parameters\":"),
            Form::Plain if tool.parameters().next().is_some_and(|own| own.1 == "string") => format!("{name}(\""),
            Form::Plain => format!("{name}("),
        }
    }

    /// The reply up to the end of its last call. Whatever follows was written without the results.
    pub fn up_to_calls(&self, reply: &str, calls: &[Call]) -> String {
        let kept = &reply[..calls.last().map_or(0, |call| call.end)];
        if self.form == Form::Tagged { format!("{kept}\n</tool_call>") } else { kept.into() }
    }

    /// The plain form takes one call in a reply.
    pub fn calls(&self, reply: &str) -> Vec<Call> {
        if self.form == Form::Plain {
            let found = self.tools.iter().filter_map(|tool| plain_call(&tool.name, reply));
            return found.min_by_key(|call| call.end).into_iter().collect();
        }
        let starts: Vec<usize> = match self.form {
            _ if self.tools.is_empty() => Vec::new(),
            Form::Tagged => reply.match_indices("<tool_call>").map(|(at, tag)| at + tag.len()).collect(),
            _ => vec![0],
        };
        let mut calls: Vec<Call> = Vec::new();
        for start in starts {
            let is_new = calls.len() < MOST_CALLS && calls.last().is_none_or(|last| last.end <= start);
            calls.extend(json_call(reply, start).filter(|_| is_new));
        }
        calls
    }
}

fn plain_call(name: &str, reply: &str) -> Option<Call> {
    let opening = format!("{name}(");
    let begins_word = |at: usize| !reply[..at].ends_with(|last: char| last.is_alphanumeric() || last == '_');
    let start = reply.match_indices(&opening).find(|own| begins_word(own.0))?.0 + opening.len();
    let end = start + up_to_closing(&reply[start..])?;
    Some(Call { name: name.into(), arguments: reply[start..end].into(), end: end + 1 })
}

fn json_call(reply: &str, start: usize) -> Option<Call> {
    let mut values = serde_json::Deserializer::from_str(&reply[start..]).into_iter::<Value>();
    let call = values.next()?.ok()?;
    let arguments = call.get("arguments").or(call.get("parameters"))?.clone();
    Some(Call { name: call["name"].as_str()?.into(), arguments, end: start + values.byte_offset() })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn toolset(form: Form) -> Toolset {
        let parameters = json!({"properties": {"query": {"type": "string"}}});
        Toolset { form, tools: vec![Tool { name: "find".into(), description: String::new(), parameters }] }
    }

    #[test]
    fn calls_are_found_in_each_form() {
        for (form, reply, arguments, kept) in [
            (Form::Plain, r#"So find("a) \"b\\") gives 3"#, json!(r#""a) \"b\\""#), r#"So find("a) \"b\\")"#),
            (
                Form::Plain,
                "refind(1) find(Ann's (old) car) x",
                json!("Ann's (old) car"),
                "refind(1) find(Ann's (old) car)",
            ),
            (
                Form::Bare,
                r#" {"name":"find","parameters":{"query":1}} x"#,
                json!({"query": 1}),
                r#" {"name":"find","parameters":{"query":1}}"#,
            ),
            (
                Form::Tagged,
                "<tool_call>\n{\"name\":\"find\",\"arguments\":{}}",
                json!({}),
                "<tool_call>\n{\"name\":\"find\",\"arguments\":{}}\n</tool_call>",
            ),
        ] {
            let calls = toolset(form).calls(reply);
            assert_eq!((calls.len(), &calls[0].arguments), (1, &arguments), "{reply}");
            assert_eq!(toolset(form).up_to_calls(reply, &calls), kept);
        }
        assert!(toolset(Form::Plain).calls("find(\"never closed)").is_empty());
        assert!(toolset(Form::Bare).calls(r#"{"name": "Ann", "age": 3}"#).is_empty());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(0), ..ProptestConfig::default() })]

        #[test]
        fn a_reply_that_is_cut_at_its_calls_has_the_same_ones(
            reply in r#"(find\(|<tool_call>|\{"name":"find","arguments":|[()"'\\{}é1 ]){0,12}"#
        ) {
            for tools in [Form::Plain, Form::Bare, Form::Tagged].map(toolset) {
                let calls = tools.calls(&reply);
                prop_assert_eq!(tools.calls(&tools.up_to_calls(&reply, &calls)), calls);
            }
        }
    }
}
