//! The fields of a Reward Report that only the system's owner can fill in.

use rlsmith_base::did_you_mean;
use serde_json::{Map, Value};

const MAX_CHARACTERS: usize = 20_000;

/// Each field's key, and its label in the report.
pub(super) const FIELDS: [(&str, &str); 10] = [
    ("owner", "Owner"),
    ("contact", "Contact"),
    ("purpose", "Purpose"),
    ("deployment", "Where it is deployed"),
    ("stakeholders", "Who is affected"),
    ("oversight", "What is watched in use"),
    ("failure_modes", "Known ways to fail"),
    ("recourse", "Recourse"),
    ("review", "When this report is reviewed"),
    ("changes", "Changes"),
];

pub fn check_about(about: &Map<String, Value>) -> Result<(), String> {
    let keys = FIELDS.map(|field| field.0);
    for (key, value) in about {
        if !keys.contains(&key.as_str()) {
            let nearest = did_you_mean(key, keys);
            return Err(format!("a Reward Report has no field `{key}`{nearest}; its fields are {}", keys.join(", ")));
        }
        let is_text = value.is_string() || value.as_array().is_some_and(|items| items.iter().all(Value::is_string));
        if !is_text || value.to_string().len() > MAX_CHARACTERS {
            return Err(format!(
                "the Reward Report's `{key}` must be text, or a list of texts, of up to {MAX_CHARACTERS} \
                 characters; put it in quotes"
            ));
        }
    }
    Ok(())
}

pub(super) fn text_of(value: &Value) -> String {
    match value {
        Value::Array(items) => items.iter().map(rlsmith_base::text::plain).collect::<Vec<_>>().join("\n"),
        other => rlsmith_base::text::plain(other),
    }
}
