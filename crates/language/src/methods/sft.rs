//! Supervised fine-tuning: the mean cross-entropy of the answers' tokens, and of the end token after each.

use rlsmith_base::Failure;
use rlsmith_transformer::{Sampling, batches};

use super::{Learner, Samples, demonstrations};
use crate::context::{Context, stopped};

pub(super) fn step(learner: &mut Learner, context: &mut Context, seen: &mut Samples) -> Result<(), Failure> {
    let workspace = context.workspace;
    let rng = &mut learner.rng();
    let rows = learner.draw_rows(&workspace.data, learner.config.whole("prompts_per_step"), rng);
    let episodes = demonstrations::of(&rows, &learner.player(workspace), context, rng)?;
    let turns = episodes.iter().flat_map(|episode| &episode.turns);
    let pairs: Vec<(&[u32], &[u32])> = turns.map(|turn| (&turn.prompt[..], &turn.reply.tokens[..])).collect();
    let sizes: Vec<_> = pairs.iter().map(|&(prompt, answer)| (prompt, answer.len())).collect();
    let most_recorded = workspace.most_recorded(pairs.iter().map(|pair| pair.0.len()).max().unwrap_or(0));
    let sampling = Sampling { min_tokens: 0, most_recorded, ..workspace.original.sampling() };
    for batch in batches(&sizes, most_recorded) {
        let replies = context.decoder().follow(Some(&learner.adapter), &pairs[batch], sampling).map_err(stopped)?;
        let weights: Vec<Vec<f32>> = replies.iter().map(|reply| vec![1.0; reply.tokens.len()]).collect();
        context.decoder().backward(&learner.adapter, &replies, &weights, &mut learner.gradient).map_err(stopped)?;
    }
    seen.replies += rows.len() as u64;
    learner.descend(1.0 / sizes.iter().map(|size| size.1).sum::<usize>().max(1) as f32)
}
