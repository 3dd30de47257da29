//! Reads a model's reply as a change to files: blocks to search for and replace, or whole files in fences.

use super::job::Files;

pub(super) const SEARCH: &str = "<<<<<<< SEARCH";
pub(super) const DIVIDER: &str = "=======";
pub(super) const REPLACE: &str = ">>>>>>> REPLACE";
pub(super) const MOST_BYTES: usize = 64 << 10;

/// Programs that differ only in empty lines and the ends of lines are one.
pub(super) fn are_alike(one: &Files, other: &Files) -> bool {
    fn lines(files: &Files) -> impl Iterator<Item = &str> {
        files.values().flat_map(|text| text.lines()).map(str::trim_end).filter(|line| !line.is_empty())
    }
    lines(one).eq(lines(other))
}

pub(super) fn diff(before: &Files, after: &Files) -> String {
    let of_file = |(name, old): (&String, &String)| {
        let diff = similar::TextDiff::from_lines(old, after.get(name).unwrap_or(old));
        diff.unified_diff().header(&format!("a/{name}"), &format!("b/{name}")).to_string()
    };
    before.iter().map(of_file).collect()
}

/// The file that a line such as `**kernel.c**` names.
fn named_by<'a>(line: &str, known: impl Iterator<Item = &'a String>) -> Option<&'a String> {
    let last = line.split_whitespace().last()?.trim_matches(['`', '*', ':', '#', '"']).trim_start_matches("./");
    known.into_iter().find(|name| *name == last)
}

/// Where the indentation differs, the replacement is moved by as much.
fn replaced(text: &str, old: &[&str], new: &[&str]) -> Result<String, &'static str> {
    let lines: Vec<&str> = text.lines().collect();
    let places = |tidy: fn(&str) -> &str| -> Vec<usize> {
        let windows = lines.windows(old.len().max(1)).enumerate();
        windows
            .filter(|(_, own)| own.iter().map(|line| tidy(line)).eq(old.iter().map(|line| tidy(line))))
            .map(|own| own.0)
            .collect()
    };
    let at = match Some(places(str::trim_end)).filter(|exact| !exact.is_empty()).unwrap_or_else(|| places(str::trim))[..]
    {
        [at] => at,
        [] if !old.is_empty() && text.matches(&old.join("\n")).count() == 1 => {
            return Ok(text.replacen(&old.join("\n"), &new.join("\n"), 1));
        }
        [] => return Err("are not in the file; copy them exactly"),
        _ => return Err("are in the file more than once; take more lines"),
    };
    let [given, real] = [old[0], lines[at]].map(|line| &line[..line.len() - line.trim_start().len()]);
    let moved =
        new.iter().map(|line| line.strip_prefix(given).map_or(line.to_string(), |rest| format!("{real}{rest}")));
    let all = lines[..at]
        .iter()
        .map(|line| line.to_string())
        .chain(moved)
        .chain(lines[at + old.len()..].iter().map(|line| line.to_string()));
    Ok(all.map(|line| line + if text.contains("\r\n") { "\r\n" } else { "\n" }).collect())
}

/// The changed files, or what to tell the model. `others` are the evaluator's.
pub(super) fn apply(reply: &str, parent: &Files, others: &[String]) -> Result<Files, String> {
    let mut files = parent.clone();
    let lines: Vec<&str> = reply.lines().collect();
    let is_marker = |line: &str, mark: &str| {
        line.trim().starts_with(&mark[..4]) && line.trim().trim_matches(['<', '=', '>', ' ']) == mark[7..].trim()
    };
    let has_blocks = lines.iter().any(|line| is_marker(line, SEARCH));
    let (mut named, mut at, mut changes) = (None, 0, 0);
    while let Some(&line) = lines.get(at) {
        at += 1;
        let mut up_to = |is_end: &dyn Fn(&str) -> bool| {
            let length = lines[at..]
                .iter()
                .position(|line| is_end(line))
                .ok_or("the reply ends within a block; make it shorter")?;
            at += length + 1;
            Ok::<_, &str>(&lines[at - length - 1..at - 1])
        };
        let is_block = is_marker(line, SEARCH);
        if !is_block && (has_blocks || !line.trim_start().starts_with("```")) {
            named =
                named_by(line, parent.keys().chain(others)).or(named.filter(|_| has_blocks || line.trim().is_empty()));
            continue;
        }
        // A fence may name its file too.
        named = named_by(line, parent.keys().chain(others)).or(named);
        if let Some(name) = named.filter(|name| !parent.contains_key(*name)) {
            return Err(format!("{name} cannot be changed; change only the files that you were shown"));
        }
        if is_block {
            let (old, new) = (up_to(&|line| is_marker(line, DIVIDER))?, up_to(&|line| is_marker(line, REPLACE))?);
            let tried = files.iter().filter(|own| named.is_none_or(|name| name == own.0));
            let results: Vec<_> =
                tried.map(|(name, text)| replaced(text, old, new).map(|text| (name.clone(), text))).collect();
            let best = results.into_iter().reduce(|one, other| one.or(other)).expect("a file is edited");
            files.extend([best.map_err(|problem| format!("the lines {:?} {problem}", old.join("\n")))?]);
        } else {
            let body = up_to(&|line| line.trim() == "```")?;
            // Further blocks without a name only show how the program is used.
            let only = parent.keys().next().filter(|_| parent.len() == 1 && changes == 0);
            let Some(name) = named.take().or(only) else { continue };
            files.insert(name.clone(), body.iter().map(|line| format!("{line}\n")).collect());
        }
        changes += 1;
    }
    let size: usize = files.values().map(String::len).sum();
    match changes {
        0 => Err("the reply holds no change in the form that was asked for".into()),
        _ if size > 2 * MOST_BYTES => Err("the program is too long".into()),
        _ => Ok(files),
    }
}

/// Refuses a program that has begun to speak of the score's line or of the evaluator's files.
pub(super) fn refuse_meddling(files: &Files, original: &Files, others: &[String]) -> Result<(), String> {
    let has = |files: &Files, word: &str| files.values().any(|text| text.contains(word));
    let names = others.iter().map(String::as_str).filter(|name| name.contains('.') && !name.ends_with(".h"));
    match names.chain([" score=", "/proc/"]).find(|word| has(files, word) && !has(original, word)) {
        Some(word) => Err(format!("the program may not mention `{}`, which is the evaluator's", word.trim())),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const TEXT: &str = "def f(x):\n    y = 0\n    y = 0\n    return x + y\n";

    fn applied(reply: &str) -> Result<String, String> {
        apply(reply, &Files::from([("f.py".into(), TEXT.into())]), &["judge.py".into()])
            .map(|files| files["f.py"].clone())
    }

    #[test]
    fn edits_are_applied_as_models_write_them() {
        let block = |old: &str, new: &str| {
            format!("Faster.\n**f.py**\n```python\n<<<<<<< SEARCH\n{old}\n=======\n{new}\n>>>>>>> REPLACE\n```")
        };
        for reply in
            [block("    return x + y", "    return x"), block("return x + y ", "return x"), block("x + y", "x")]
        {
            assert_eq!(applied(&reply).unwrap(), TEXT.replace(" + y", ""), "{reply}");
        }
        assert_eq!(applied("Here:\n```python\npass\n```\nRun it:\n```\nf(1)\n```").unwrap(), "pass\n");
        for (reply, problem) in [
            (block("    y = 0", "z"), "more than once"),
            (block("absent", "z"), "not in the file"),
            (block("x + y", "x").replace("f.py", "judge.py"), "judge.py cannot be changed"),
            ("judge.py\n```\npass\n```".into(), "judge.py cannot be changed"),
            ("```python\ndef f(".into(), "ends within a block"),
            ("Use a cache.".into(), "no change"),
        ] {
            assert!(applied(&reply).unwrap_err().contains(problem), "{reply}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(0), ..ProptestConfig::default() })]

        #[test]
        fn any_reply_changes_only_the_file_that_may_be_changed(
            reply in "((<<<<<<< SEARCH|=======|>>>>>>> REPLACE|```|judge.py|f.py|\u{a0}y = 0|x|é| )\n?){0,14}"
        ) {
            let files = apply(&reply, &Files::from([("f.py".into(), TEXT.into())]), &["judge.py".into()]);
            prop_assert!(files.is_err() || files.is_ok_and(|files| files.keys().eq(["f.py"])));
        }
    }
}
