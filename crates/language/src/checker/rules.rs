//! The checkers that only compare text.

use std::collections::HashMap;

use super::{Grade, constraints, geometry, json, number};
use crate::data::Row;
use crate::task::checks::{Extract, Kind, Part};

/// The last fenced block, or else all of it. A block that was cut off counts.
fn code_in(text: &str) -> &str {
    let Some(block) = text.split("```").skip(1).step_by(2).filter(|block| !block.trim().is_empty()).last() else {
        return text.trim_end().trim_end_matches("```");
    };
    let is_language = |line: &str| line.trim().chars().all(|c| c.is_ascii_alphanumeric() || "+#-_".contains(c));
    block.split_once('\n').filter(|(first, _)| is_language(first)).map_or(block, |(_, rest)| rest)
}

pub(super) fn extracted<'a>(extract: &Extract, text: &'a str) -> Option<&'a str> {
    match extract {
        Extract::Whole => Some(text),
        Extract::Code => Some(code_in(text)),
        Extract::Pattern(pattern) => {
            let last = pattern.captures_iter(text).last()?;
            Some(last.get(1).or(last.get(0))?.as_str())
        }
    }
}

/// A right reply may be a whole worked answer, or only what is extracted from one.
pub(super) fn references(part: &Part, row: &Row) -> Vec<String> {
    if matches!(part.kind, Kind::Box { .. } | Kind::Point { .. })
        && row.listed(&part.column).is_some_and(|items| items.iter().all(|item| item.parse::<f64>().is_ok()))
    {
        // A list of numbers is one answer here.
        return row.structured(&part.column).iter().map(ToString::to_string).collect();
    }
    row.references(&part.column).iter().map(|text| extracted(&part.extract, text).unwrap_or(text).into()).collect()
}

/// Where `phrase` stands in `text` as whole words.
pub fn places_of(phrase: &str, text: &str) -> Vec<std::ops::Range<usize>> {
    // These scripts put no space between words.
    let is_spaced = |c: char| {
        c.is_alphanumeric() && !('\u{e00}'..='\u{eff}').contains(&c) && !('\u{2e80}'..='\u{9fff}').contains(&c)
    };
    let places = text.match_indices(phrase).map(|(at, _)| at..at + phrase.len());
    let is_whole = |place: &std::ops::Range<usize>| {
        !(phrase.starts_with(is_spaced) && text[..place.start].ends_with(is_spaced)
            || phrase.ends_with(is_spaced) && text[place.end..].starts_with(is_spaced))
    };
    places.filter(is_whole).collect()
}

fn choices_for(part: &Part, row: &Row, usual: &[String]) -> Vec<String> {
    match &part.kind {
        Kind::Choice { choices } if !choices.is_empty() => choices.clone(),
        _ => row.listed("choices").unwrap_or_else(|| usual.into()),
    }
}

/// The one choice that a text names. "not spam" does not name "spam" too, and the word "a" is not the choice "A".
fn chosen(text: &str, choices: &[String]) -> Option<String> {
    let lowered = text.to_lowercase();
    if let Some(choice) = choices.iter().find(|choice| choice.trim().to_lowercase() == lowered.trim()) {
        return Some(choice.trim().to_lowercase());
    }
    let mut longest_first: Vec<&str> =
        choices.iter().map(|choice| choice.trim()).filter(|own| !own.is_empty()).collect();
    longest_first.sort_by_key(|choice| std::cmp::Reverse(choice.len()));
    let (mut taken, mut named) = (Vec::<std::ops::Range<usize>>::new(), Vec::new());
    for choice in longest_first {
        let is_named = if choice.chars().count() == 1 {
            !places_of(choice, text).is_empty()
        } else {
            let mut places = places_of(&choice.to_lowercase(), &lowered);
            places.retain(|place| !taken.iter().any(|other| other.contains(&place.start)));
            taken.extend(places.iter().cloned());
            !places.is_empty()
        };
        named.extend(is_named.then(|| choice.to_lowercase()));
    }
    named.pop().filter(|_| named.is_empty())
}

/// As SQuAD counts them: in lower case, without punctuation or articles.
fn words_of(text: &str) -> Vec<String> {
    let bare: String = text.to_lowercase().chars().filter(|c| c.is_alphanumeric() || c.is_whitespace()).collect();
    bare.split_whitespace().filter(|word| !["a", "an", "the"].contains(word)).map(str::to_owned).collect()
}

fn f1(reply: &str, answer: &str) -> f64 {
    let (given, right) = (words_of(reply), words_of(answer));
    if right.is_empty() {
        return f64::from(reply.trim().eq_ignore_ascii_case(answer.trim()));
    }
    let mut counts: HashMap<&String, [usize; 2]> = HashMap::new();
    for (side, words) in [&given, &right].into_iter().enumerate() {
        for word in words {
            counts.entry(word).or_default()[side] += 1;
        }
    }
    let shared: usize = counts.values().map(|own| own[0].min(own[1])).sum();
    2.0 * shared as f64 / (given.len() + right.len()) as f64
}

/// 1 less the edits between them, as a share of the longer.
fn likeness(reply: &str, answer: &str) -> f64 {
    // The work grows with the product of the lengths, and a reply so much longer than its answer has earned little.
    if reply.len() > 20 * answer.len() + 100 { 0.0 } else { strsim::normalized_levenshtein(reply, answer) }
}

/// What is wrong with a row's right replies, if anything.
pub(super) fn flaw(part: &Part, row: &Row, choices: &[String]) -> Option<String> {
    let lacking = match part.kind {
        Kind::Number {} => "number",
        Kind::Fields {} => "JSON",
        Kind::Box { .. } => "box of four numbers",
        Kind::Point { within: None } => "box of four numbers, which `point` needs unless it has `within`",
        Kind::Point { .. } => "point of two numbers or box of four",
        Kind::Choice { .. } => "single one of the choices",
        _ => return None,
    };
    let is_sound = references(part, row).iter().all(|answer| reading(part, row, answer, choices).is_some());
    (!is_sound).then(|| format!("`{}` holds no {lacking}", part.column))
}

/// Equal answers have equal readings, and a reading can stand as a row's answer.
pub(super) fn reading(part: &Part, row: &Row, text: &str, choices: &[String]) -> Option<String> {
    match part.kind {
        Kind::Number {} => number::last_in(text).map(|number| number.to_string()),
        Kind::Choice { .. } => chosen(text, &choices_for(part, row, choices)),
        Kind::Fields {} => json::canonical(text),
        Kind::Point { within: Some(_) } if geometry::numbers_in(text).len() == 2 => {
            Some(format!("{:?}", geometry::numbers_in(text)))
        }
        Kind::Box { .. } | Kind::Point { .. } => {
            Some(geometry::numbers_in(text)).filter(|own| own.len() == 4).map(|own| format!("{own:?}"))
        }
        Kind::F1 {} => Some(words_of(text).join(" ")),
        _ => Some(text.trim().into()),
    }
    .filter(|reading| !reading.is_empty())
}

/// Feedback never gives the answer away.
pub(super) fn grade(part: &Part, row: &Row, text: &str, usual_choices: &[String]) -> Grade {
    let answers = references(part, row);
    let best = |grade: &dyn Fn(&str) -> Grade| {
        let grades = answers.iter().map(|answer| grade(answer));
        grades.max_by(|a, b| a.score.unwrap_or(0.0).total_cmp(&b.score.unwrap_or(0.0))).unwrap_or_default()
    };
    match &part.kind {
        Kind::Pattern { pattern } if pattern.is_match(text.trim()) => Grade::of(1),
        Kind::Pattern { pattern } => Grade::with(0, format!("The reply must match the pattern {pattern}")),
        Kind::Constraints(given) => constraints::of_row(given, row, &part.column)
            .map_or_else(Grade::of_fault, |own| constraints::grade(&own, text)),
        Kind::Number {} => best(&|answer| Grade::of(number::agree(text, answer))),
        Kind::F1 {} => best(&|answer| Grade::of(f1(text, answer))),
        Kind::EditDistance {} => best(&|answer| Grade::of(likeness(text.trim(), answer.trim()))),
        Kind::Box { at_least } => best(&|answer| geometry::by_overlap(text, answer, *at_least)),
        Kind::Point { within } => best(&|answer| geometry::by_point(text, answer, *within)),
        Kind::Fields {} => best(&|answer| json::by_fields(text, answer)),
        Kind::Choice { .. } => {
            let choices = choices_for(part, row, usual_choices);
            match chosen(text, &choices) {
                None => Grade::with(0, format!("Name exactly one of these: {}.", choices.join(", "))),
                given => best(&|answer| Grade::of(chosen(answer, &choices) == given)),
            }
        }
        _ => best(&|answer| Grade::of(text.trim() == answer.trim())),
    }
}
