//! Episodes that end in a row's answer, to train on or to show as examples.
//!
//! A small model seldom calls a tool unbidden, and an answer alone would teach it not to. So a call is begun for it, and
//! kept if it leads to the answer.

use rand::seq::IndexedRandom;
use rlsmith_base::Failure;
use rlsmith_nn::Rng;
use rlsmith_transformer::Sampling;

use crate::context::{Attempt, Context, start_of};
use crate::data::Row;
use crate::dialogue::{Episode, Player, Start};

const TRIES: usize = 4;

/// With the opening of a call of any tool, if there are tools.
pub(super) fn nudged<'a>(row: &'a Row, player: &Player, rng: &mut Rng) -> Start<'a> {
    let tools = &player.template.tools;
    let opening = tools.tools.choose(rng).and_then(|tool| player.speaker.local()?.1.encode(&tools.opening(tool)).ok());
    Start { opening: opening.unwrap_or_default(), ..start_of(row) }
}

/// The calls that led to the answer: those up to a result that holds it, or all if the last reply passed.
fn useful_calls(Attempt { episode, grade }: &Attempt, answer: &str) -> Option<Vec<String>> {
    let answer = answer.trim().to_lowercase();
    let results = episode.earlier().split(|message| message.role == "assistant").skip(1);
    let holds_answer = |text: &str| !crate::checker::places_of(&answer, &text.to_lowercase()).is_empty();
    let found = results.into_iter().position(|own| own.iter().any(|result| holds_answer(&result.content)));
    let passed = (grade.score >= Some(1.0)).then(|| episode.turns.len().saturating_sub(1));
    let count = found.map(|turn| turn + 1).or(passed).filter(|&count| count > 0)?;
    let calls = episode.earlier().iter().filter(|message| message.role == "assistant");
    Some(calls.take(count).map(|message| message.content.clone()).collect())
}

/// For those of the rows that one is found for. Where no call helps any, the answers stand alone.
pub(super) fn of(
    rows: &[&Row],
    player: &Player,
    context: &mut Context,
    rng: &mut Rng,
) -> Result<Vec<Episode>, Failure> {
    let has_tools = !player.template.tools.tools.is_empty();
    let mut turns: Vec<Option<Vec<String>>> =
        rows.iter().map(|row| row.demonstration().filter(|_| has_tools)).collect();
    let sampler = Player { sampling: Sampling { temperature: 0.7, most_recorded: 0, ..player.sampling }, ..*player };
    // Once the model has learned to call, the first try is enough.
    for tries in [1, TRIES - 1].into_iter().filter(|_| has_tools) {
        let wanting: Vec<usize> =
            (0..rows.len()).filter(|&at| turns[at].is_none()).flat_map(|at| vec![at; tries]).collect();
        let tried: Vec<&Row> = wanting.iter().map(|&at| rows[at]).collect();
        let starts: Vec<Start> = tried.iter().map(|row| nudged(row, player, rng)).collect();
        for (at, attempt) in wanting.into_iter().zip(context.attempt(&sampler, &tried, &starts, Some(rng))?) {
            let answer = rows[at].answer.clone().unwrap_or_default();
            let found = useful_calls(&attempt, &answer).map(|calls| [calls, vec![answer]].concat());
            let length = |turns: &Vec<String>| turns.concat().len();
            turns[at] = turns[at].take().into_iter().chain(found).min_by_key(length);
        }
    }
    if turns.iter().all(Option::is_none) {
        turns = rows.iter().map(|row| Some(vec![row.answer.clone()?])).collect();
    }
    let starts: Vec<Start> =
        rows.iter().zip(turns).filter_map(|(row, given)| Some(Start { given: given?, ..start_of(row) })).collect();
    context.play(player, &starts, None)
}
