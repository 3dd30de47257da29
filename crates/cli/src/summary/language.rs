//! A language task's results in words.

use std::path::Path;

use rlsmith::Estimate;
use rlsmith::internal::base::text::{self, counted};
use rlsmith::internal::language::{Audited, Change, Config, Format, Method, Outcome, SETTINGS, TaskCheck, Tried};
use serde_json::json;

use super::{table, tokens_spent};

pub fn estimate(estimate: &Estimate) -> String {
    super::estimate(estimate).replace("episode", "row")
}

/// On one line and in quotes, with nothing that a terminal would obey.
fn excerpt(text: &str) -> String {
    let start: String = text.chars().take(70).collect();
    format!("{start:?}{}", if start.len() < text.len() { "..." } else { "" })
}

fn printable(text: &str) -> String {
    text.chars()
        .map(|c| if c.is_control() && c != '\n' && c != '\t' { char::REPLACEMENT_CHARACTER } else { c })
        .collect()
}

pub fn outcome(outcome: &Outcome) -> String {
    let run = text::quoted_path(&outcome.run);
    let percent = |share: f64| format!("{:.0}%", 100.0 * share);
    let mut rows = vec![
        ("test score", estimate(&outcome.test)),
        ("before", estimate(&outcome.baseline)),
        ("gain", format!("{}; {} won, {} lost", estimate(&outcome.gain), outcome.wins, outcome.losses)),
        (
            "cut off",
            format!("{} of replies, and {} before", percent(outcome.cut_off), percent(outcome.baseline_cut_off)),
        ),
        ("methods", outcome.chain()),
    ];
    if let Some(constant) = &outcome.constant {
        rows.insert(3, ("constant reply", format!("{} for {}", text::score(constant.score), excerpt(&constant.reply))));
    }
    rows.extend(outcome.tool_calls.map(|calls| ("tools", format!("{calls:.2} calls a row"))));
    rows.extend(outcome.written.map(|own| ("written rows", format!("{} by a model, in written.jsonl", own.kept))));
    rows.extend(tokens_spent(outcome.llm_tokens));
    let apart = |(label, own): (String, &Change)| {
        (printable(&label), format!("{}, and {} before", text::score(own.test.mean), text::score(own.baseline.mean)))
    };
    let apart: Vec<_> = outcome.changes().into_iter().map(apart).collect();
    rows.extend(apart.iter().map(|(label, figures)| (label.as_str(), figures.clone())));
    if let Ok(config) = Method::parse(&outcome.algorithm).and_then(|method| Config::new(method, &outcome.config)) {
        let changes: Vec<String> = config.changes().iter().map(|(name, value)| text::assignment(name, value)).collect();
        rows.push(("settings", if changes.is_empty() { "the defaults".into() } else { changes.join(" ") }));
    }
    rows.push(match outcome.train_secs {
        Some(secs) => ("speed", format!("{:.2} s an update", secs / outcome.train_steps.max(1) as f64)),
        None => ("search", format!("{}, {}", counted(outcome.trials, "trial"), text::secs(outcome.wall_secs))),
    });
    let mut verdict = format!("{}.\n", outcome.headline());
    for warning in &outcome.warnings {
        verdict += &format!("  - {}\n", printable(warning.lines().next().unwrap_or_default()));
    }
    if outcome.train_secs.is_none() && outcome.still_rising {
        verdict += &format!("More time should help: {}\n", text::longer_search(&outcome.run, outcome.wall_secs));
    }
    let next = [
        ("read the replies", text::quoted_path(&outcome.run.join("report.html"))),
        ("use it", format!("reply = rlsmith.load({}).generate(prompt)", json!(outcome.run))),
        match outcome.is_served {
            true => ("its prompt", format!("`prompt` in {}", text::quoted_path(&outcome.run.join("result.json")))),
            false => ("export it", format!("rlsmith export {run} --format peft --out adapter")),
        },
    ];
    format!(
        "Mean score on unseen rows of {}\n{}\n{verdict}\nSaved in {run}\n{}",
        outcome.task,
        table(rows),
        table(next).trim_end()
    )
}

pub fn check(name: &str, check: &TaskCheck) -> String {
    let TaskCheck { training_rows, validation_rows, test_rows, original, .. } = check;
    let mean = check.scores.iter().sum::<f64>() / check.scores.len() as f64;
    let cut_off = check.replies.iter().filter(|shown| shown.is_cut_off).count();
    let rows = [
        ("model", original.source.model.clone()),
        ("rows", format!("{training_rows} for training, {validation_rows} for validation, {test_rows} for the test")),
        ("tokens", format!("up to {} in a prompt, and {} in a reply", check.longest_prompt, original.max_tokens)),
        ("speed", format!("{:.1} replies a second", 1.0 / check.row_secs)),
        (
            "score so far",
            format!("{} on {}, {cut_off} cut off", text::score(mean), counted(check.scores.len(), "training row")),
        ),
    ];
    let mut text = format!(
        "{name}\n{}\nThe model is given, for example:\n\n{}\n\nIts replies:\n",
        table(rows),
        printable(&check.preview)
    );
    for (shown, &score) in check.replies.iter().zip(&check.scores).take(3) {
        text += &format!("  {} scores {}\n", excerpt(&shown.reply), text::score(score));
    }
    if !check.audit.is_empty() {
        let fared = |own: &Audited| {
            format!("scores {}, and passes on {:.0}% of rows", text::score(own.score), 100.0 * own.passed)
        };
        text += &format!(
            "\nThe checker, tried on:\n{}",
            table(check.audit.iter().map(|own| (own.reply.as_str(), fared(own))))
        );
    }
    if check.problems.is_empty() {
        return text + "\nNo problems found.";
    }
    text += &format!("\n{}:", counted(check.problems.len(), "problem"));
    text.extend(check.problems.iter().map(|problem| format!("\n  - {}", printable(problem))));
    text
}

pub fn tried(tried: &Tried) -> String {
    let mut text = format!("For {}:", excerpt(&tried.prompt));
    let score = |score: Option<f64>| score.map_or("nothing".into(), text::score);
    for own in &tried.replies {
        text += &format!("\n{} scores {}", excerpt(&own.reply), score(own.score));
        let parts = own.checks.iter().filter(|_| own.checks.len() > 1);
        text.extend(parts.map(|(name, value)| format!("\n    {}: {}", printable(name), score(value.as_f64()))));
        let words = own.feedback.lines().chain(own.failure.iter().flat_map(|failure| failure.lines()));
        text.extend(words.map(|line| format!("\n    {}", printable(line))));
    }
    text
}

pub fn settings(only: Option<Method>) -> String {
    let mut text = String::new();
    for setting in &SETTINGS {
        let defaults: Vec<_> = setting.defaults.iter().filter(|own| only.is_none_or(|only| own.0 == only)).collect();
        if !defaults.is_empty() {
            text += &format!("{}\n    {}\n", setting.name, setting.help);
        }
        for (method, default) in defaults {
            text += &format!("    {}: {}; default {default}\n", method.name(), setting.kind);
        }
    }
    text.trim_end().into()
}

/// How to load an export.
pub fn usage(format: Format, out: &Path) -> String {
    let can_see = ["processor_config.json", "preprocessor_config.json"].iter().any(|name| out.join(name).exists());
    let class = match format {
        Format::Gguf => return format!("llama-server --jinja --temp 0 --model {}", text::quoted_path(out)),
        // Given an adapter, transformers loads its base model too.
        Format::Peft | Format::Merged if can_see => "transformers.AutoModelForImageTextToText",
        Format::Peft => "peft.AutoPeftModelForCausalLM",
        Format::Merged => "transformers.AutoModelForCausalLM",
    };
    let reader =
        if can_see { "processor = transformers.AutoProcessor" } else { "tokenizer = transformers.AutoTokenizer" };
    let path = json!(out.to_string_lossy());
    format!(
        "model = {class}.from_pretrained({path}, dtype=torch.float32)\n\
         {reader}.from_pretrained({path})  # its chat template is part of what was scored"
    )
}
