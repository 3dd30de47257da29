//! A language task's parts of the report.

use rlsmith_base::text::{count, counted, score};
use rlsmith_engine::{Baseline, Description, Figure, Section, Summary};
use rlsmith_search::statistics::Estimate;
use serde_json::json;

use crate::detail::StoredRun;
use crate::outcome::{Change, Comparison, Outcome};
use crate::request::Request;

/// `validation` is the original's score on the rows that trials are scored on.
pub(crate) fn describe(
    request: &Request,
    run: &StoredRun,
    validation: Option<Estimate>,
    outcome: Option<&Outcome>,
) -> Description {
    let leader = || run.leader().map(|trial| trial.candidate.values.clone());
    Description {
        title: request.task.name.clone(),
        baseline: validation.map(|score| Baseline { label: "The original model", score, unit: "row" }),
        summary: outcome.map(|outcome| summary(request, run, outcome)),
        is_doubtful: outcome.is_some_and(|outcome| outcome.is_like_a_constant() || outcome.is_gamed()),
        curves_note: "A trial may go on from an earlier one's best model. Each point scores greedy replies on the \
            validation rows, and steps count replies.",
        settings: outcome.map(|outcome| outcome.config.clone()).or_else(leader).unwrap_or_default(),
        after_verdict: outcome.map(replies),
        ..Description::default()
    }
}

fn summary(request: &Request, run: &StoredRun, outcome: &Outcome) -> Summary {
    let text = format!(
        "On {} that played no part in training or choosing it, {} scores {}, against {} before. Methods used: {}.",
        counted(outcome.test.episodes, "row"),
        outcome.model,
        score(outcome.test.mean),
        score(outcome.baseline.mean),
        outcome.chain()
    );
    let mut summary = Summary::new(outcome.headline(), text);
    let percent = |share: f64| format!("{:.0}%", 100.0 * share);
    summary.figures = vec![
        Figure::of("Test score", &outcome.test, "row"),
        Figure::of("Before", &outcome.baseline, "row"),
        Figure::of("Gain, row by row", &outcome.gain, "row"),
        Figure {
            label: "Replies cut off",
            value: percent(outcome.cut_off),
            note: format!("{} before", percent(outcome.baseline_cut_off)),
        },
    ];
    if let Some(constant) = &outcome.constant {
        let note = format!("{:?}", constant.reply.chars().take(60).collect::<String>());
        summary.figures.insert(3, Figure { label: "Best constant reply", value: score(constant.score), note });
    }
    summary.advise("Read the replies below. A checker can be satisfied in ways that you did not mean.", None);
    if let Some(written) = outcome.written {
        summary.figures.push(Figure {
            label: "Model-written rows",
            value: written.kept.to_string(),
            note: "trained on, and never tested on".into(),
        });
    }
    summary.figures.extend(outcome.llm_tokens.map(|tokens| Figure {
        label: "Tokens spent",
        value: count(tokens),
        note: String::new(),
    }));
    if outcome.learned && request.task.source.url.is_none() {
        let command = format!("rlsmith export {} --format peft --out adapter", run.shell_word());
        summary.advise("Export it as an adapter, or with --format merged or gguf as a whole model:", Some(command));
    }
    if !request.is_training() && !request.task.is_object && (outcome.still_rising || !outcome.learned) {
        summary.advise("More time may help:", run.longer_search());
    }
    summary
}

fn replies(outcome: &Outcome) -> Section {
    let of_kind = |heading: &str, count: usize, is_of_kind: fn(&&Comparison) -> bool| {
        let shown = |row: &Comparison| {
            let before = json!({"text": row.before, "turns": row.transcript_before, "score": score(row.score_before), "feedback": ""});
            let after = json!({"text": row.after, "turns": row.transcript_after, "score": score(row.score_after), "feedback": row.feedback});
            json!({"prompt": row.prompt, "replies": [before, after]})
        };
        let rows: Vec<_> = outcome.replies.iter().filter(is_of_kind).map(shown).collect();
        json!({"heading": heading, "count": counted(count, "row"), "rows": rows})
    };
    let kinds = [
        of_kind("Wins", outcome.wins, |row| row.score_after > row.score_before),
        of_kind("Losses", outcome.losses, |row| row.score_after < row.score_before),
        of_kind("The same score", outcome.test.episodes.saturating_sub(outcome.wins + outcome.losses), |row| {
            row.score_after == row.score_before
        }),
    ];
    let apart = |(label, change): (String, &Change)| {
        let [gain, low, high] = change.gain.in_digits();
        json!([label, score(change.baseline.mean), score(change.test.mean), format!("{gain} ({low} to {high})")])
    };
    let apart: Vec<_> = outcome.changes().into_iter().map(apart).collect();
    Section {
        template: include_str!("replies.html"),
        context: json!({"kinds": kinds, "apart": apart, "prompt": outcome.prompt}),
    }
}
