//! Numbers that the user has marked for the search, as in `#define BLOCK 16 // rlsmith: tune 4..256`.

use std::ops::Range;
use std::sync::LazyLock;

use rand::RngExt;
use rand::seq::IndexedRandom;
use regex::Regex;

use super::Rng;
use super::job::Files;

const MARK: &str = "rlsmith: tune";
static NUMBER: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?:^|[^\w.])(-?[0-9]+(?:\.[0-9]+)?(?:[eE]-?[0-9]+)?)").expect("it is valid"));

#[derive(Debug, PartialEq)]
enum Values {
    Range { low: f64, high: f64, is_whole: bool },
    Choices(Vec<String>),
}

#[derive(Debug, PartialEq)]
pub(super) struct Constant {
    file: String,
    place: Range<usize>,
    values: Values,
}

fn values_in(text: &str) -> Option<Values> {
    let text = text.trim().trim_end_matches("*/").trim();
    let number = |text: &str| text.trim().parse::<f64>().ok().filter(|number| number.abs() < 1e15);
    let Some((low, high)) = text.split_once("..") else {
        let choices: Vec<String> = text.split(',').map(|choice| choice.trim().into()).collect();
        return (choices.len() > 1 && choices.iter().all(|choice| number(choice).is_some()))
            .then_some(Values::Choices(choices));
    };
    let is_whole = [low, high].iter().all(|end| end.trim().parse::<i64>().is_ok());
    number(low).zip(number(high)).filter(|(low, high)| low < high).map(|(low, high)| Values::Range {
        low,
        high,
        is_whole,
    })
}

/// Each is the last number on its line before the mark.
pub(super) fn find(files: &Files) -> Result<Vec<Constant>, String> {
    let mut constants = Vec::new();
    for (file, text) in files {
        let mut start = 0;
        for (index, line) in text.split_inclusive('\n').enumerate() {
            if let Some((before, after)) = line.split_once(MARK) {
                let number = NUMBER.captures_iter(before).last().and_then(|found| found.get(1));
                let (number, values) = number.zip(values_in(after)).ok_or_else(|| {
                    format!("{file}, line {}: put a number before the mark, and after it a range like 4..256 or choices like 1, 2, 4", index + 1)
                })?;
                constants.push(Constant {
                    file: file.clone(),
                    place: start + number.start()..start + number.end(),
                    values,
                });
            }
            start += line.len();
        }
    }
    Ok(constants)
}

impl Constant {
    /// Mostly near the present value, and on a logarithmic scale where the range is wide.
    fn near(&self, present: f64, rng: &mut Rng) -> String {
        let (low, high, is_whole) = match self.values {
            Values::Choices(ref choices) => return choices.choose(rng).cloned().unwrap_or_default(),
            Values::Range { low, high, is_whole } => (low, high, is_whole),
        };
        let is_wide = low > 0.0 && high / low >= 30.0;
        let [from, to, here] =
            [low, high, present.clamp(low, high)].map(|value| if is_wide { value.ln() } else { value });
        let reach = (to - from) * [0.03, 0.1, 0.3, 1.0][rng.random_range(0..4)];
        let place = rng.random_range((here - reach).max(from)..=(here + reach).min(to));
        let value = if is_wide { place.exp() } else { place };
        match is_whole {
            true => value.round().to_string(),
            false => format!("{:?}", format!("{value:.3e}").parse().unwrap_or(value).clamp(low, high)),
        }
    }
}

/// With one constant changed, or sometimes two. `None` if the files have none.
pub(super) fn changed(files: &Files, rng: &mut Rng) -> Option<Files> {
    let mut files = files.clone();
    for _ in 0..1 + usize::from(rng.random_bool(0.3)) {
        let constants = find(&files).ok()?;
        let constant = constants.choose(rng)?;
        let text = files.get_mut(&constant.file)?;
        let value = constant.near(text[constant.place.clone()].parse().ok()?, rng);
        text.replace_range(constant.place.clone(), &value);
    }
    Some(files)
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;

    use super::*;

    #[test]
    fn only_marked_numbers_change_and_they_keep_to_their_kind_and_range() {
        let text = |a: &str, b: &str| {
            format!("int32 x2 = {a}; /* rlsmith: tune -4..4 */\r\ny = 7\nf(1, {b}) # rlsmith: tune 0.01..1\n")
        };
        let files = Files::from([("a".into(), text("-2", "0.5"))]);
        for seed in 0..200 {
            let changed = &changed(&files, &mut Rng::seed_from_u64(seed)).unwrap()["a"];
            let [a, b] = [("= ", ";"), (", ", ")")]
                .map(|(from, to)| changed.split_once(from).unwrap().1.split_once(to).unwrap().0);
            assert!(
                a.parse::<i64>().unwrap().abs() <= 4
                    && (0.01..=1.0).contains(&b.parse().unwrap())
                    && *changed == text(a, b)
            );
        }
        assert!(
            find(&Files::from([("a".into(), "\nx = 1 # rlsmith: tune 5..2".into())]))
                .unwrap_err()
                .starts_with("a, line 2")
        );
    }
}
