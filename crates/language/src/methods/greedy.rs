//! Greedy attempts, which every score is taken from.

use rlsmith_base::Failure;
use rlsmith_transformer::batches;

use super::dpo::preferences;
use crate::checker::Grade;
use crate::context::{Attempt, Context, start_of, unusable};
use crate::data::Row;
use crate::dialogue::{MOST_TOKENS, Player, Start};

pub(crate) fn greedy(player: &Player, rows: &[&Row], context: &mut Context) -> Result<Vec<Attempt>, Failure> {
    if player.speaker.local().is_none() {
        return context.attempt(player, rows, &rows.iter().map(|row| start_of(row)).collect::<Vec<_>>(), None);
    }
    let prompts = context.workspace.prompts(player.template, rows).map_err(unusable)?;
    let most = player.sampling.max_tokens * player.max_turns.min(4);
    let mut attempts = Vec::new();
    for batch in batches(&prompts.iter().map(|prompt| (&prompt[..], most)).collect::<Vec<_>>(), MOST_TOKENS) {
        let rows = &rows[batch];
        let starts: Vec<Start> = rows.iter().map(|row| start_of(row)).collect();
        if context.workspace.data.scores_preferences {
            let scored = context.play(player, &starts, None)?.into_iter().zip(preferences(rows, player, context)?);
            attempts.extend(scored.map(|(episode, score)| Attempt { episode, grade: Grade::of(score) }));
        } else {
            attempts.extend(context.attempt(player, rows, &starts, None)?);
        }
    }
    Ok(attempts)
}
