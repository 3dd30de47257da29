//! Supervised fine-tuning: the mean cross-entropy of the answers' tokens, and of the end token after each.

use rlsmith_base::Failure;
use rlsmith_transformer::{Sampling, batches};

use super::{Context, Learner, Samples, stopped, unusable};
use crate::workspace::bad_row;

pub(super) fn step(learner: &mut Learner, context: &mut Context, seen: &mut Samples) -> Result<(), Failure> {
    let workspace = context.workspace;
    let rows = learner.draw_rows(&workspace.data.training, learner.config.whole("prompts_per_step"));
    let prompts = workspace.prompts(&learner.template, &rows).map_err(unusable)?;
    let max_tokens = workspace.original.max_tokens;
    let mut answers = Vec::new();
    for row in &rows {
        let answer = row.answer.as_deref().unwrap_or_default();
        let mut tokens = workspace.chat.encode(answer).map_err(|problem| unusable(bad_row(row, problem)))?;
        tokens.push(workspace.chat.end_tokens[0]);
        // No reply gets further than this.
        tokens.truncate(max_tokens);
        answers.push(tokens);
    }
    let pairs: Vec<(&[u32], &[u32])> = prompts.iter().zip(&answers).map(|pair| (&pair.0[..], &pair.1[..])).collect();
    let sizes: Vec<_> = pairs.iter().map(|&(prompt, answer)| (prompt, answer.len())).collect();
    let most_recorded = workspace.most_recorded(prompts.iter().map(Vec::len).max().unwrap_or(0));
    let sampling = Sampling { temperature: 1.0, min_tokens: 0, max_tokens, most_recorded };
    for batch in batches(&sizes, most_recorded) {
        let replies = context.decoder.follow(Some(&learner.adapter), &pairs[batch], sampling).map_err(stopped)?;
        let weights: Vec<Vec<f32>> = replies.iter().map(|reply| vec![1.0; reply.tokens.len()]).collect();
        context.decoder.backward(&learner.adapter, &replies, &weights, &mut learner.gradient).map_err(stopped)?;
    }
    seen.replies += rows.len() as u64;
    learner.descend(1.0 / answers.iter().map(Vec::len).sum::<usize>().max(1) as f32)
}
