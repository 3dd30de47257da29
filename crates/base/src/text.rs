//! Reading and writing the short forms that people type: `5m`, `200k`, `KEY=VALUE`.

use std::path::Path;

use serde_json::Value;

const MAX_SECS: f64 = 1e9;
const MAX_COUNT: f64 = 1e15;

/// Seconds from `90`, `1.5h` or `2m 30s`.
pub fn parse_secs(text: &str) -> Result<f64, String> {
    let text = text.trim();
    // Lower case, since `5M` would otherwise mean five months.
    let secs = text.parse().ok().or_else(|| Some(humantime::parse_duration(&text.to_lowercase()).ok()?.as_secs_f64()));
    match secs {
        Some(secs) if secs > 0.0 && secs <= MAX_SECS => Ok(secs),
        Some(_) => Err(format!("`{text}` is no usable time; give one above zero, such as 30s, 5m or 2h")),
        None => Err(format!("`{text}` is not a time; write one like 30s, 5m or 2h")),
    }
}

/// A positive whole number from `5000`, `5_000`, `5k`, `1.5M` or `1e5`.
pub fn parse_count(text: &str) -> Result<u64, String> {
    let digits = text.trim().replace('_', "").to_lowercase();
    let scaled = [("k", "e3"), ("m", "e6"), ("b", "e9")]
        .iter()
        .find_map(|(suffix, power)| Some(digits.strip_suffix(suffix)?.to_owned() + power));
    match scaled.unwrap_or(digits).parse::<f64>() {
        Ok(count) if (1.0..=MAX_COUNT).contains(&count) && count.fract() == 0.0 => Ok(count as u64),
        _ => Err(format!("`{text}` is not a count; give a whole number from 1, such as 5000, 200k or 1.5M")),
    }
}

/// Splits `KEY=VALUE`. The value is JSON or a Python literal if it reads as one, and otherwise text.
pub fn parse_assignment(text: &str) -> Result<(String, Value), String> {
    let (key, value) = text
        .split_once('=')
        .filter(|(key, _)| !key.trim().is_empty())
        .ok_or_else(|| format!("`{text}` is not KEY=VALUE; write it like gamma=0.98"))?;
    let literal = serde_json::from_str(value).ok().or_else(|| crate::literal::parse(value, false).ok());
    Ok((key.trim().to_owned(), literal.unwrap_or_else(|| value.into())))
}

/// `KEY=VALUE` such that [`parse_assignment`] reads it back.
pub fn assignment(key: &str, value: &Value) -> String {
    let bare = value.as_str().map(|text| format!("{key}={text}"));
    bare.filter(|bare| parse_assignment(bare).is_ok_and(|parsed| parsed.1 == *value))
        .unwrap_or_else(|| format!("{key}={value}"))
}

/// One word for a POSIX shell, whatever it holds.
pub fn quoted(word: &str) -> String {
    // The library would also quote `gamma=0.9`, which only needs that as a command's first word.
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_./:=+,@".contains(c);
    if !word.is_empty() && word.chars().all(is_plain) {
        return word.to_owned();
    }
    shlex::Quoter::new().allow_nul(true).quote(word).expect("only a NUL is ever refused").into_owned()
}

pub fn quoted_path(path: &Path) -> String {
    quoted(&path.to_string_lossy())
}

/// Words as one line for a POSIX shell.
pub fn command_line(words: &[String]) -> String {
    words.iter().map(|word| quoted(word)).collect::<Vec<_>>().join(" ")
}

/// The command that extends a run that took `wall_secs`.
pub fn longer_search(run: &Path, wall_secs: f64) -> String {
    format!("rlsmith resume {} --budget {}", quoted_path(run), secs((2.0 * wall_secs).max(30.0)))
}

/// The line and column, each counted from 1, of the byte at `offset`.
pub fn line_and_column(text: &str, offset: usize) -> (usize, usize) {
    let before = &text[..text.floor_char_boundary(offset)];
    let line = 1 + before.matches('\n').count();
    let column = 1 + before.rsplit('\n').next().unwrap_or_default().chars().count();
    (line, column)
}

/// Four significant digits, or all that come before the point.
pub fn score(value: f64) -> String {
    with_digits(value, 4)
}

fn with_digits(value: f64, digits: usize) -> String {
    let magnitude = value.abs();
    if magnitude != 0.0 && !(1e-3..10f64.powi(digits.max(12) as i32)).contains(&magnitude) {
        return format!("{value:.*e}", digits - 1);
    }
    let decimals = if magnitude == 0.0 { 0.0 } else { (digits as f64 - 1.0 - magnitude.log10().floor()).max(0.0) };
    format!("{value:.*}", decimals as usize)
}

/// Numbers that are read side by side, with as many digits as it takes to tell them apart.
pub fn scores<const N: usize>(values: [f64; N]) -> [String; N] {
    let mut digits = 4.0f64;
    for (index, value) in values.iter().enumerate() {
        for other in &values[..index] {
            let share = (value - other).abs() / value.abs().max(other.abs());
            // Less than this is the rounding of a sum.
            if share > 1e-13 {
                digits = digits.max(1.0 - share.log10());
            }
        }
    }
    values.map(|value| with_digits(value, digits.ceil() as usize))
}

pub fn percent(share: f64) -> String {
    let decimals = if share > 0.0 { (-share.min(1.0 - share).max(1e-9).log10() - 1.0).ceil().max(0.0) } else { 0.0 };
    format!("{:.*}%", if share < 1.0 { decimals as usize } else { 0 }, 100.0 * share)
}

pub fn count(value: u64) -> String {
    match value {
        ..10_000 => value.to_string(),
        10_000..1_000_000 => format!("{}k", (value + 500) / 1000),
        _ => format!("{:.1}M", value as f64 / 1e6),
    }
}

/// "1 trial", "2 trials".
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Text as it is, and anything else as JSON.
pub fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

pub fn secs(value: f64) -> String {
    match value.ceil() as u64 {
        whole @ ..120 => format!("{whole}s"),
        whole @ ..7200 => format!("{}m{:02}s", whole / 60, whole % 60),
        whole => format!("{}h{:02}m", whole / 3600, whole / 60 % 60),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn times_and_counts_are_read_as_people_write_them() {
        assert_eq!(["90", "1.5m", "1m 30s", "1.5M", "90 seconds"].map(parse_secs), [const { Ok(90.0) }; 5]);
        assert!(["0s", "-1", "nan", "inf", "soon", ""].map(parse_secs).iter().all(Result::is_err));
        assert_eq!(["1100", "1_100", "1.1k", "0.0011M", "1.1e3"].map(parse_count), [const { Ok(1100) }; 5]);
        assert!(["0", "1.5", "-3", "1e99", "k", "1,100"].map(parse_count).iter().all(Result::is_err));
    }

    #[test]
    fn assignments_take_json_python_and_plain_text_and_read_back() {
        let cases = [
            ("a=[64, 64]", json!([64, 64])),
            ("a=(1, True, None)", json!([1, true, null])),
            ("a=.5", json!(0.5)),
            ("a=data/x=1.csv", json!("data/x=1.csv")),
            ("a=2024-01-31", json!("2024-01-31")),
            ("a=007", json!("007")),
            ("a='12'", json!("12")),
        ];
        for (text, expected) in cases {
            assert_eq!(parse_assignment(text), Ok(("a".into(), expected.clone())));
            assert_eq!(parse_assignment(&assignment("a", &expected)).unwrap().1, expected);
        }
    }

    #[test]
    fn numbers_that_differ_are_printed_differently() {
        assert_eq!(scores([1e8 + 9.5, 1e8 + 9.25, 1e8 + 9.75]), ["100000009.5", "100000009.2", "100000009.8"]);
        assert_eq!(scores([1.00002, 1.0]), ["1.00002", "1.00000"]);
        assert_eq!(scores([-152.04, -160.0, 0.1 + 0.2, 0.3]), ["-152.0", "-160.0", "0.3000", "0.3000"]);
        assert_eq!([0.0, 0.003, 0.095, 0.5, 0.999, 1.0].map(percent), ["0%", "0.30%", "9.5%", "50%", "99.90%", "100%"]);
    }

    #[cfg(unix)]
    #[test]
    fn shell_words_stay_text() {
        let words = ["it's $(x)", "", "a\nb", "{a,b}", "~", "x != `y` \\ \"z\" ^2", "*"].map(String::from);
        let script = format!("printf '%s|' {}", command_line(&words));
        let printed = std::process::Command::new("sh").args(["-c", &script]).output().unwrap().stdout;
        assert_eq!(String::from_utf8(printed).unwrap(), words.join("|") + "|");
        assert_eq!(quoted("net_arch=[64,64]"), "'net_arch=[64,64]'");
        assert_eq!(quoted("gamma=0.9"), "gamma=0.9");
    }
}
