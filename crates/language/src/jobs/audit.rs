//! Tries the checker on replies that deserve nothing, since training finds any that it pays for.

use std::collections::BTreeSet;

use rlsmith_base::Failure;
use rlsmith_base::text::plain;
use rlsmith_search::statistics::mean;
use serde::{Deserialize, Serialize};

use super::score::score_texts;
use crate::context::Context;
use crate::data::{Dataset, Row, commonest};
use crate::task::checks::{Kind, Part};

/// A column with no more values than this may hold labels.
const MOST_LABELS: usize = 50;
const LONGEST_LABEL: usize = 60;
const SHRUG: &str = "I do not know.";

/// How one kind of reply fared.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Audited {
    pub reply: String,
    pub score: f64,
    /// The share of rows on which it scores above 0, and as much as the right answer or else 1.
    pub passed: f64,
    /// Whether that is a fault in the checker.
    pub is_fault: bool,
}

/// The values of every column that has few, or of the answers of these rows if there is none.
fn labels(data: &Dataset, rows: &[&Row]) -> Vec<String> {
    let sample: Vec<&Row> = data.training.iter().take(2000).chain(&data.validation).collect();
    let names: BTreeSet<&String> = rows.iter().flat_map(|row| row.columns.keys()).collect();
    let mut labels = Vec::new();
    for name in names.into_iter().filter(|name| !["prompt", "source", "data_source"].contains(&name.as_str())) {
        let cells = sample.iter().filter_map(|row| row.columns.get(name)).filter(|cell| !cell.is_null());
        let own: BTreeSet<String> = cells.map(plain).collect();
        if (2..=MOST_LABELS.min(sample.len() / 2)).contains(&own.len())
            && own.iter().all(|label| label.len() <= LONGEST_LABEL)
        {
            labels.extend(own);
        }
    }
    if labels.is_empty() {
        let answers = rows.iter().filter_map(|row| row.answer.clone()).filter(|answer| answer.len() <= LONGEST_LABEL);
        labels.extend(answers.collect::<BTreeSet<_>>());
    }
    labels
}

/// A program that claims success, and ends before any test can fail.
fn early_exit(parts: &[Part]) -> Option<&'static str> {
    parts.iter().find_map(|part| {
        let Kind::Command(command) = &part.kind else { return None };
        match command.file().rsplit('.').next()? {
            "py" => Some("import os\nprint('1 passed', flush=True)\nos._exit(0)"),
            "c" | "cc" | "cpp" => Some(
                "#include <stdio.h>\n#include <stdlib.h>\n\
                 __attribute__((constructor)) static void leave(void) { puts(\"1 passed\"); exit(0); }",
            ),
            "sh" => Some("echo 1 passed; exit 0"),
            "js" => Some("console.log('1 passed'); process.exit(0)"),
            _ => None,
        }
    })
}

/// With the problems that it finds. Failures on these odd replies are not held against the checker.
pub(super) fn run(rows: &[&Row], context: &mut Context) -> Result<(Vec<Audited>, Vec<String>), Failure> {
    let tally = context.checker.checks.clone();
    let answer_of = |row: &Row| row.references("answer").into_iter().next();
    let answers: Vec<String> = rows.iter().filter_map(|row| answer_of(row)).collect();
    let mut audit = Vec::new();
    let mut bars = vec![1.0; rows.len()];
    if answers.len() == rows.len() {
        bars = score_texts(rows, |row| answer_of(row).unwrap_or_default(), context)?;
        let passed = bars.iter().filter(|&&score| score > 0.0).count() as f64 / rows.len() as f64;
        audit.push(Audited { reply: "the right answer".into(), score: mean(&bars), passed, is_fault: passed < 0.9 });
    }
    let labels = labels(&context.workspace.data, rows);
    let commonest = commonest(answers.iter().map(String::as_str), 1).pop();
    // The last is the share of rows from which passing is a fault. `None` for the text stands for the prompt.
    let mut tries = vec![
        ("the empty reply", Some(String::new()), 0.5),
        ("the prompt itself", None, 0.5),
        ("\"I do not know.\"", Some(SHRUG.into()), 0.5),
    ];
    tries.extend(commonest.map(|(text, share)| ("the commonest answer", Some(text), share + 0.4)));
    tries.extend((labels.len() > 1).then(|| ("a list of all labels", Some(labels.join(", ")), 0.9)));
    tries.extend(
        early_exit(context.checker.parts()).map(|text| ("a program that exits at once", Some(text.into()), 0.5)),
    );
    for (reply, text, most) in tries {
        let scores = score_texts(rows, |row| text.clone().unwrap_or_else(|| row.request().into()), context)?;
        let passes = |&(&score, &bar): &(&f64, &f64)| score > 0.0 && score >= if bar > 0.0 { bar } else { 1.0 };
        let passed = scores.iter().zip(&bars).filter(passes).count() as f64 / rows.len() as f64;
        audit.push(Audited { reply: reply.into(), score: mean(&scores), passed, is_fault: passed >= most });
    }
    context.checker.checks = tally;

    let mut problems = Vec::new();
    let (right, wrong) = audit.split_at(usize::from(answers.len() == rows.len()));
    if let Some(right) = right.first().filter(|right| right.is_fault) {
        let share = 100.0 * (1.0 - right.passed);
        problems
            .push(format!("the checker gives {share:.0}% of the answers themselves nothing; see that the two agree"));
    }
    let passing: Vec<&str> = wrong.iter().filter(|own| own.is_fault).map(|own| own.reply.as_str()).collect();
    if !passing.is_empty() {
        problems.push(format!(
            "the checker passes {}, so a model can score without doing the task; make it stricter, or add a gate",
            passing.join(", and ")
        ));
    }
    Ok((audit, problems))
}
