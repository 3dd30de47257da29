//! Values as a chat template writes and reads them.

use minijinja::value::Kwargs;
use serde_json::Value;

/// With Python's spacing. `leaf` writes whatever is neither a list nor an object.
fn spaced(value: &Value, leaf: fn(&Value) -> String) -> String {
    match value {
        Value::Array(items) => {
            format!("[{}]", items.iter().map(|item| spaced(item, leaf)).collect::<Vec<_>>().join(", "))
        }
        Value::Object(fields) => {
            let field =
                |(name, value): (&String, _)| format!("{}: {}", leaf(&name.as_str().into()), spaced(value, leaf));
            format!("{{{}}}", fields.iter().map(field).collect::<Vec<_>>().join(", "))
        }
        _ => leaf(value),
    }
}

/// A Jinja expression. Only the escapes that every implementation knows are used.
pub(crate) fn literal(value: &Value) -> String {
    spaced(value, |leaf| match leaf {
        Value::Null => "none".into(),
        Value::String(text) => {
            format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n").replace('\r', "\\r"))
        }
        other => other.to_string(),
    })
}

/// The filter `tojson` as transformers defines it. Jinja's own escapes HTML, which the model was not trained on.
pub(crate) fn to_json(value: minijinja::Value, options: Kwargs) -> Result<String, minijinja::Error> {
    let value = serde_json::to_value(&value).unwrap_or_default();
    let Some(indent) = options.get::<Option<usize>>("indent")? else { return Ok(spaced(&value, Value::to_string)) };
    let reindented =
        |line: &str| " ".repeat(indent.min(16) * (line.len() - line.trim_start().len()) / 2) + line.trim_start();
    Ok(format!("{value:#}").lines().map(reindented).collect::<Vec<_>>().join("\n"))
}
