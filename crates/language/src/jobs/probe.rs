//! A first look at a task, before any training: its sizes, a few replies, and what seems wrong.

use rlsmith_base::text::counted;
use rlsmith_base::{Cause, Failure};
use rlsmith_chat::refuse_if_too_big;
use rlsmith_search::statistics::mean;
use rlsmith_transformer::Message;
use serde::{Deserialize, Serialize};

use super::audit::{self, Audited};
use super::score::{Shown, score};
use crate::adapted::Adapted;
use crate::checker::{Checker, Checks};
use crate::context::{Context, unusable};
use crate::data::{Row, commonest};
use crate::methods::Method;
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
    #[serde(default)]
    pub audit: Vec<Audited>,
    /// Whether any training row has a better and a worse reply, and whether those alone give the score.
    #[serde(default)]
    pub has_pairs: bool,
    #[serde(default)]
    pub scores_preferences: bool,
    /// What the second checker takes over one reply.
    #[serde(default)]
    pub second_secs: f64,
    /// What one reply and its check cost on a server.
    #[serde(default)]
    pub row_tokens: f64,
    #[serde(default)]
    pub has_images: bool,
}

impl TaskCheck {
    /// What the task lacks for a method, if anything.
    pub(crate) fn lack(&self, method: Method) -> Option<&'static str> {
        match method {
            _ if method != Method::Prompt && self.original.source.url.is_some() => Some("a model on this machine"),
            Method::Prompt if self.has_images => Some("rows without images"),
            Method::Rft if !self.original.source.is_native() => Some("the native backend"),
            _ if method != Method::Prompt && !self.original.source.is_native() && self.original.max_turns.is_some() => {
                Some("the native backend to train with tools or a game")
            }
            Method::Sft if self.commonest_answers.is_empty() => Some("a column `answer` to train on"),
            Method::Dpo if !self.has_pairs => Some("the columns `chosen` and `rejected`"),
            Method::Grpo | Method::Rft if self.scores_preferences => Some("a `check` that scores its samples"),
            _ => None,
        }
    }

    /// How many constant replies are tried on the test.
    pub(crate) fn constants(&self) -> usize {
        if self.scores_preferences {
            0
        } else if self.check_secs > 0.005 {
            2
        } else {
            8
        }
    }

    /// If the answers are labels, those that are not rare.
    pub(crate) fn labels(&self) -> Vec<&str> {
        let has_few = self.commonest_answers.len() <= MOST_LABELS.min(self.training_rows / 4);
        self.commonest_answers.iter().filter(|own| has_few && own.1 >= 0.05).map(|own| own.0.as_str()).collect()
    }
}

fn refuse_if_silent(who: &str, checks: &Checks) -> Result<(), Failure> {
    if checks.made == 0 || checks.failed + checks.declined < checks.made {
        return Ok(());
    }
    let cause =
        checks.first_failure.as_ref().map_or("it returned None for each".into(), |first| format!("first {first}"));
    Err(Failure::new(Cause::Settings, format!("{who} scored none of {} replies; {cause}", checks.made)))
}

pub(super) fn run(task: &Task, context: &mut Context, mut second: Option<&mut Checker>) -> Result<TaskCheck, Failure> {
    let workspace = context.workspace;
    let data = &workspace.data;
    let original = &workspace.original;
    if let Some((model, _)) = workspace.speaker.local() {
        let training_bytes =
            1.2 * workspace.most_recorded(workspace.longest_prompt) as f64 * model.config.token_bytes();
        refuse_if_too_big(&task.source.model, &model.config, training_bytes).map_err(unusable)?;
    } else if data.scores_preferences {
        return Err(Failure::new(
            Cause::Settings,
            "pairs alone cannot score a model behind a server or on TRL; give a `check`",
        ));
    }

    // A single reply cannot vote on its own answer.
    let known = if data.is_voted { &data.validation } else { &data.training };
    let rows = &known[..known.len().min(PROBED_ROWS)];
    let used = workspace.ledger.used();
    let own = score(original, rows, context, None)?;
    let mut row_tokens = (workspace.ledger.used() - used) as f64 / rows.len() as f64;
    let checks = context.checker.checks.clone();
    refuse_if_silent(if task.env.is_some() { "the game" } else { "the checker" }, &checks)?;
    let mut second_secs = 0.0;
    if let Some(second) = &mut second {
        let tried = &data.test[..2];
        // Only its faults and its cost are kept.
        let used = workspace.ledger.used();
        score(original, tried, context, Some(second))?;
        row_tokens = row_tokens.max((workspace.ledger.used() - used) as f64 / tried.len() as f64);
        refuse_if_silent("the second checker", &second.checks)?;
        second_secs = second.checks.secs / tried.len() as f64;
    }
    let mut audited: Vec<&Row> = known.iter().filter(|row| row.answer.is_some()).take(PROBED_ROWS).collect();
    if audited.is_empty() {
        audited = rows.iter().collect();
    }
    let check_secs = checks.secs / checks.made.max(1) as f64;
    audited.truncate(if check_secs > 0.05 { PROBED_ROWS / 4 } else { PROBED_ROWS });
    let has_checker = task.env.is_none() && !data.scores_preferences;
    let (audit, of_audit) = if has_checker { audit::run(&audited, context)? } else { Default::default() };

    let mut problems = Vec::new();
    if let Some(first) = data.overlap.first() {
        problems.push(format!(
            "{} also in the training data, such as {first}. They are left out of training, so that the test is unseen",
            counted(data.overlap.len(), "test prompt") + if data.overlap.len() == 1 { " is" } else { " are" }
        ));
    }
    if workspace.longest_answer > original.max_tokens && task.source.is_native() {
        problems.push(format!(
            "the longest answer needs {} tokens with its end token, and max_tokens is {}; raise it",
            workspace.longest_answer, original.max_tokens
        ));
    }
    if audit.first().is_some_and(|first| {
        audited[0].answer.is_some() && audited.len() == rows.len() && first.score < mean(&own.values)
    }) {
        problems.push("the checker scores the answers below the model's own replies; see that the two agree".into());
    }
    problems.extend(of_audit);
    let template = workspace.speaker.template(&original.framing).map_err(unusable)?;
    let of_game = [Message::new("user", &own.measures.replies[0].prompt)];
    let preview = workspace.speaker.render(&template, if task.env.is_some() { &of_game } else { &rows[0].messages });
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
        check_secs,
        replies: own.measures.replies,
        scores: own.values,
        checks,
        problems,
        audit,
        has_pairs: data.training.iter().any(|row| row.pair.is_some()),
        scores_preferences: data.scores_preferences,
        second_secs,
        row_tokens,
        has_images: data.training.iter().any(|row| row.image.is_some()),
    })
}
