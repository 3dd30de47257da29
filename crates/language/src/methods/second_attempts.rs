//! Where no reply of a group passes, some are tried again with the checker's feedback. A better one is then learned as
//! if it had come first, so the model needs no feedback later.

use rlsmith_base::Failure;
use rlsmith_nn::Rng;
use rlsmith_transformer::Message;

use crate::context::{Attempt, Context, start_of};
use crate::data::Row;
use crate::dialogue::{Episode, Player, Start};

/// The best second attempt that beats the whole group, as a first attempt at the row. With how many were sampled.
pub(super) fn better_than(
    group: &[&Attempt],
    row: &Row,
    most: usize,
    player: &Player,
    context: &mut Context,
    rng: &mut Rng,
) -> Result<(Option<Episode>, usize), Failure> {
    let score = |attempt: &Attempt| attempt.grade.score.unwrap_or(f64::MIN);
    let best = group.iter().map(|attempt| score(attempt)).fold(f64::MIN, f64::max);
    let with_feedback = |Attempt { episode, grade }: &&Attempt| {
        let words = player
            .speaker
            .chat()
            .disarmed(&format!("{}\nTry again, and give only the corrected reply.", grade.feedback));
        let told =
            Message::new("user", &if player.is_chat { words } else { format!("\n{words}\n{}", episode.request()) });
        [&episode.messages[..], &[told]].concat()
    };
    let fits = |messages: &Vec<Message>| {
        player
            .speaker
            .chat()
            .prompt(player.template, messages)
            .is_ok_and(|prompt| prompt.len() + player.sampling.max_tokens <= player.speaker.context())
    };
    let told = group.iter().filter(|attempt| best < 1.0 && !attempt.grade.feedback.is_empty());
    let conversations: Vec<Vec<Message>> = told.map(with_feedback).filter(fits).take(most).collect();
    if conversations.is_empty() {
        return Ok((None, 0));
    }
    let starts: Vec<Start> = conversations.iter().map(|messages| Start { messages, ..Start::default() }).collect();
    let attempts = context.attempt(player, &vec![row; starts.len()], &starts, Some(rng))?;
    let better = attempts.iter().filter(|attempt| score(attempt) > best && !attempt.episode.is_cut_off);
    let Some(winner) = better.max_by(|a, b| score(a).total_cmp(&score(b))) else { return Ok((None, starts.len())) };
    let mut first = context.play(player, &[Start { given: winner.episode.texts(), ..start_of(row) }], None)?;
    Ok((first.pop(), starts.len()))
}
