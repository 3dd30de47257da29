//! The checkers `json` and `fields`.

use std::collections::BTreeMap;
use std::path::Path;

use jsonschema::Validator;
use rlsmith_base::config::read_table;
use serde_json::{Value, json};

use super::Grade;

pub(super) fn validator(schema: Option<&Value>, folder: &Path) -> Result<Validator, String> {
    let schema = match schema {
        Some(Value::String(name)) => read_table(&folder.join(name)).map_err(|error| error.to_string())?.into(),
        other => other.cloned().unwrap_or(json!({"type": ["object", "array"]})),
    };
    jsonschema::validator_for(&schema).map_err(|error| {
        format!("its schema is not valid ({error}); correct it, and write out what it refers to in other files")
    })
}

fn parsed(text: &str) -> Result<Value, Grade> {
    serde_json::from_str(text).map_err(|error| Grade::with(0, format!("The reply is not valid JSON: {error}.")))
}

pub(super) fn by_schema(schema: &Validator, text: &str) -> Grade {
    let judge = |value: Value| {
        let errors: Vec<String> = schema.iter_errors(&value).take(3).map(|error| format!("{error}.")).collect();
        Grade::with(errors.is_empty(), errors.join(" "))
    };
    parsed(text).map_or_else(|grade| grade, judge)
}

pub(super) fn canonical(text: &str) -> Option<String> {
    let mut value = parsed(text).ok()?;
    value.sort_all_objects();
    Some(value.to_string())
}

/// Each value that holds no other, by its path.
fn leaves<'a>(value: &'a Value, path: Vec<String>, found: &mut BTreeMap<Vec<String>, &'a Value>) {
    let mut descend = |step: String, inner| leaves(inner, [&path[..], &[step]].concat(), found);
    match value {
        Value::Object(fields) if !fields.is_empty() => {
            fields.iter().for_each(|(name, inner)| descend(format!(".{name}"), inner))
        }
        Value::Array(items) if !items.is_empty() => {
            items.iter().enumerate().for_each(|(at, inner)| descend(format!("[{at}]"), inner))
        }
        _ => _ = found.insert(path, value),
    }
}

/// The share of the fields of either that are in both, and equal. So adding guesses never pays.
pub(super) fn by_fields(text: &str, answer: &str) -> Grade {
    let (given, right) = match (parsed(text), parsed(answer)) {
        (Ok(given), Ok(right)) => (given, right),
        (Err(grade), _) | (_, Err(grade)) => return grade,
    };
    let [given, right] = [&given, &right].map(|value| {
        let mut found = BTreeMap::new();
        leaves(value, Vec::new(), &mut found);
        found
    });
    let agree = |a: &Value, b: &Value| a == b || ((a.is_f64() || b.is_f64()) && a.as_f64() == b.as_f64());
    let mut complaints = Vec::new();
    let mut complain = |path: &[String], problem: &str| {
        complaints.push(format!("`{}` {problem}.", path.concat().trim_start_matches('.')));
    };
    let mut equal = 0;
    for (path, value) in &right {
        match given.get(path) {
            Some(own) if agree(own, value) => equal += 1,
            Some(_) => complain(path, "is wrong"),
            None => complain(path, "is missing"),
        }
    }
    given.keys().filter(|path| !right.contains_key(*path)).for_each(|path| complain(path, "was not asked for"));
    let share = f64::from(equal) / (f64::from(equal) + complaints.len() as f64);
    Grade::with(share, complaints[..complaints.len().min(8)].join(" "))
}
