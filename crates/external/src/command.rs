//! A study's command, with a trial's values in place of its placeholders. Each word stays one word, and no shell sees it.

use std::path::Path;

use rlsmith_base::did_you_mean;
use rlsmith_base::text::plain;
use serde_json::{Map, Value};

pub(crate) const SETTINGS_FILE: &str = "settings.json";
const BUILT_IN: [&str; 5] = ["seed", "length", "folder", "settings", "settings_file"];

pub(crate) struct Placeholders<'a> {
    pub settings: &'a Map<String, Value>,
    pub seed: u64,
    pub length: Option<u64>,
    pub folder: &'a Path,
    pub settings_file: &'a Path,
}

/// `word` with each `{name}` replaced, and `{{` and `}}` as single braces. The error is a name that has no value.
fn fill(mut word: &str, value_of: impl Fn(&str) -> Option<String>) -> Result<String, &str> {
    let mut filled = String::new();
    while let Some(at) = word.find(['{', '}']) {
        filled += &word[..at];
        let (brace, rest) = word[at..].split_at(1);
        let (text, after) = match (rest.strip_prefix(brace), rest.split_once('}').filter(|_| brace == "{")) {
            (Some(after), _) => (brace.into(), after),
            (None, Some((name, after))) => (value_of(name).ok_or(name)?, after),
            (None, None) => (brace.into(), rest),
        };
        filled = filled + &text;
        word = after;
    }
    Ok(filled + word)
}

pub(crate) fn can_name_a_setting(name: &str) -> bool {
    !name.is_empty() && !BUILT_IN.contains(&name) && !name.contains(['{', '}', '=', '\0'])
}

pub(crate) fn check(word: &str, space: &Map<String, Value>, has_length: bool) -> Result<(), String> {
    let known = || space.keys().map(String::as_str).chain(BUILT_IN);
    let has_value = |name: &str| match name {
        "length" => has_length,
        "settings" => word == "{settings}",
        _ => known().any(|own| own == name),
    };
    fill(word, |name| has_value(name).then(String::new)).map(drop).map_err(|name| match name {
        "length" => "the command has {length}, but the study has no `length`; give one".into(),
        "settings" => "{settings} stands for several words; make it a word of its own".into(),
        _ => format!(
            "the command has {{{name}}}, which is no setting{}; write a plain brace twice",
            did_you_mean(name, known())
        ),
    })
}

/// A word with a setting that does not apply is left out, and so is a flag that only led up to it.
pub(crate) fn expand(command: &[String], given: &Placeholders) -> Vec<String> {
    let value_of = |name: &str| match name {
        "seed" => Some(given.seed.to_string()),
        "length" => given.length.map(|length| length.to_string()),
        "folder" => Some(given.folder.to_string_lossy().into()),
        "settings_file" => Some(given.settings_file.to_string_lossy().into()),
        _ => given.settings.get(name).map(plain),
    };
    let mut words = Vec::new();
    for (index, word) in command.iter().enumerate() {
        match fill(word, value_of) {
            Ok(filled) => words.push(filled),
            Err("settings") => {
                words.extend(given.settings.iter().map(|(name, value)| format!("--{name}={}", plain(value))))
            }
            Err(name)
                if *word == format!("{{{name}}}")
                    && index > 0
                    && command[index - 1].starts_with('-')
                    && !command[index - 1].contains(['=', '{']) =>
            {
                _ = words.pop()
            }
            Err(_) => {}
        }
    }
    words
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn values_stay_single_words_and_settings_that_do_not_apply_vanish() {
        let settings = json!({"name": "a b; $(c) {seed}", "widths": [8, 8]});
        let folder = Path::new("/f");
        let settings = settings.as_object().unwrap();
        let given = Placeholders { settings, seed: 7, length: None, folder, settings_file: folder };
        let command =
            ["run", "{name}", "--beta", "{beta}", "--gamma={gamma}", "{{{seed}}}}", "{folder}/x", "{settings}"]
                .map(String::from);
        assert_eq!(
            expand(&command, &given),
            ["run", "a b; $(c) {seed}", "{7}}", "/f/x", "--name=a b; $(c) {seed}", "--widths=[8,8]"]
        );
    }
}
