//! A first look at a task, before any training: its sizes, a few replies, and what seems wrong.

use rlsmith_base::text::counted;
use rlsmith_base::{Cause, Failure};
use rlsmith_search::statistics::mean;
use serde::{Deserialize, Serialize};

use super::score::{Shown, score, score_texts};
use crate::adapted::Adapted;
use crate::checker::Checks;
use crate::data::{Row, commonest};
use crate::methods::{Context, unusable};
use crate::source::refuse_if_too_big;
use crate::task::Task;
use crate::workspace::bad_row;

const PROBED_ROWS: usize = 16;
/// A task whose answers have no more distinct values is one of choosing a label.
const MOST_LABELS: usize = 20;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TaskCheck {
    pub original: Adapted,
    pub training_rows: usize,
    pub validation_rows: usize,
    pub test_rows: usize,
    /// Test prompts that the training data has too.
    pub overlap: usize,
    /// A training prompt, exactly as the model is given it.
    pub preview: String,
    pub longest_prompt: usize,
    /// Of the training answers, with their shares. Empty if there are none.
    pub commonest_answers: Vec<(String, f64)>,
    /// The original's, to a few training prompts.
    pub replies: Vec<Shown>,
    pub scores: Vec<f64>,
    /// For one greedy reply with its check, and for the check alone.
    pub row_secs: f64,
    pub check_secs: f64,
    pub checks: Checks,
    pub problems: Vec<String>,
}

impl TaskCheck {
    /// If the answers are labels, those that are not rare.
    pub(crate) fn labels(&self) -> Vec<&str> {
        let has_few = self.commonest_answers.len() <= MOST_LABELS.min(self.training_rows / 4);
        self.commonest_answers.iter().filter(|own| has_few && own.1 >= 0.05).map(|own| own.0.as_str()).collect()
    }
}

pub(super) fn run(task: &Task, context: &mut Context) -> Result<TaskCheck, Failure> {
    let workspace = context.workspace;
    let data = &workspace.data;
    let original = &workspace.original;
    let config = &workspace.model.config;
    let training_bytes = 1.2 * workspace.most_recorded(workspace.longest_prompt) as f64 * config.token_bytes();
    refuse_if_too_big(&task.source.model, config, training_bytes).map_err(unusable)?;

    let answered: Vec<&Row> = data.training.iter().filter(|row| row.answer.is_some()).take(PROBED_ROWS).collect();
    // This starts the checker, which would otherwise be timed with the first replies.
    context.checker.score(&[], context.monitor)?;
    let of_answers = score_texts(&answered, |row| row.answer.as_deref().unwrap_or_default(), context)?.values;
    let rows = &data.training[..data.training.len().min(PROBED_ROWS)];
    let own = score(original, rows, context)?;
    let checks = context.checker.checks.clone();
    if checks.failed + checks.declined == checks.made {
        let cause = checks.first_failure.map_or("it returned None for each".into(), |first| format!("first {first}"));
        let message = format!("the checker {} scored none of {} replies; {cause}", task.check, checks.made);
        return Err(Failure::new(Cause::Settings, message));
    }

    let mut problems = Vec::new();
    if let Some(first) = data.overlap.first() {
        problems.push(format!(
            "{} also in the training data, such as {first}. They are left out of training, so that the test is unseen",
            counted(data.overlap.len(), "test prompt") + if data.overlap.len() == 1 { " is" } else { " are" }
        ));
    }
    if workspace.longest_answer > original.max_tokens {
        problems.push(format!(
            "the longest answer needs {} tokens with its end token, and max_tokens is {}; raise it",
            workspace.longest_answer, original.max_tokens
        ));
    }
    if !of_answers.is_empty() && mean(&of_answers) < mean(&own.values) {
        problems.push("the checker scores the answers below the model's own replies; see that the two agree".into());
    } else if !of_answers.is_empty() && of_answers.iter().all(|&score| score == 0.0) {
        problems.push("the checker gives the answers themselves nothing; see that the two agree".into());
    }
    let template = workspace.chat.template(&original.framing).map_err(unusable)?;
    let preview = workspace.chat.render(&template, &rows[0].messages);
    Ok(TaskCheck {
        original: original.clone(),
        training_rows: data.training.len(),
        validation_rows: data.validation.len(),
        test_rows: data.test.len(),
        overlap: data.overlap.len(),
        preview: preview.map_err(|problem| unusable(bad_row(&rows[0], problem)))?,
        longest_prompt: workspace.longest_prompt,
        commonest_answers: commonest(data.training.iter().filter_map(|row| row.answer.as_deref()), MOST_LABELS + 1),
        row_secs: own.measures.secs / rows.len() as f64,
        check_secs: checks.secs / checks.made as f64,
        replies: own.measures.replies,
        scores: own.values,
        checks,
        problems,
    })
}
