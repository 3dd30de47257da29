//! The checker `constraints`: a reply's length, words and form.

use serde::Deserialize;
use serde_json::Value;

use super::Grade;
use super::rules::places_of;
use crate::data::Row;
use crate::task::checks::{Case, Constraints};

/// The checker's own, and those that the row adds.
pub(super) fn of_row(given: &Constraints, row: &Row, column: &str) -> Result<[Constraints; 2], String> {
    let mut written = row.structured(column).unwrap_or(Value::Object(Default::default()));
    // Parquet gives every row the keys of all.
    if let Some(table) = written.as_object_mut() {
        table.retain(|_, value| !value.is_null());
    }
    let own =
        Constraints::deserialize(written).map_err(|error| format!("`{column}` is not a usable table ({error})"))?;
    if [given, &own].iter().all(|all| **all == Constraints::default()) {
        return Err(format!("there is no constraint in the checker's table or in a column `{column}`"));
    }
    Ok([given.clone(), own])
}

fn sentences(text: &str) -> usize {
    let words: Vec<&str> = text.split_whitespace().collect();
    let ends = |word: &str| word.trim_end_matches(['"', '\'', ')', '”', '’']).ends_with(['.', '!', '?', '。']);
    words.iter().enumerate().filter(|(index, word)| ends(word) || index + 1 == words.len()).count()
}

/// Each constraint in words, and whether it holds.
fn verdicts(all: &Constraints, text: &str) -> Vec<(String, bool)> {
    let lines: Vec<&str> = text.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
    let mut found = Vec::new();
    for (unit, count, least, most) in [
        ("characters", text.chars().count(), all.min_characters, all.max_characters),
        ("words", text.split_whitespace().count(), all.min_words, all.max_words),
        ("sentences", sentences(text), all.min_sentences, all.max_sentences),
        ("lines", lines.len(), all.min_lines, all.max_lines),
    ] {
        found.extend(least.map(|least| (format!("Write at least {least} {unit}, not {count}."), count >= least)));
        found.extend(most.map(|most| (format!("Write at most {most} {unit}, not {count}."), count <= most)));
    }
    let lowered = text.to_lowercase();
    let has = |phrase: &str| !places_of(&phrase.to_lowercase(), &lowered).is_empty();
    found.extend(all.include.iter().map(|phrase| (format!("Use {phrase:?}."), has(phrase))));
    found.extend(all.exclude.iter().map(|phrase| (format!("Do not use {phrase:?}."), !has(phrase))));
    found.extend(all.starts_with.iter().map(|start| (format!("Start with {start:?}."), text.starts_with(start))));
    found.extend(all.ends_with.iter().map(|end| (format!("End with {end:?}."), text.ends_with(end))));
    found.extend(all.case.map(|case| match case {
        Case::Lower => ("Use no capital letters.".into(), text == lowered),
        Case::Upper => ("Use only capital letters.".into(), text == text.to_uppercase()),
    }));
    let bullets = lines.iter().filter(|line| ["- ", "* ", "• "].iter().any(|mark| line.starts_with(mark))).count();
    found
        .extend(all.bullets.map(|wanted| (format!("Write {wanted} bullet points, not {bullets}."), bullets == wanted)));
    found
}

/// The share that hold. Saying nothing would meet every upper bound, so it scores 0.
pub(super) fn grade(all: &[Constraints], text: &str) -> Grade {
    if text.trim().is_empty() {
        return Grade::with(0, "The reply is empty.");
    }
    let verdicts: Vec<_> = all.iter().flat_map(|own| verdicts(own, text.trim())).collect();
    let broken: Vec<&str> = verdicts.iter().filter(|own| !own.1).map(|own| own.0.as_str()).collect();
    Grade::with(1.0 - broken.len() as f64 / verdicts.len().max(1) as f64, broken.join(" "))
}
