//! Credit for each step of an episode. A step is a turn, or where there are no turns, a line that is not empty.

use rlsmith_base::Failure;
use rlsmith_nn::Rng;
use rlsmith_search::statistics::mean;

use super::loss::Loss;
use crate::checker::values;
use crate::context::{Attempt, Context, start_of};
use crate::data::Row;
use crate::dialogue::{Episode, MOST_PROMPTS, Player, Start};

/// Progress is measured after at most this many steps of a reply, by this many rollouts from each.
const MOST_CUTS: usize = 3;
const ROLLOUTS: usize = 4;

/// For each turn, the step that each of its tokens belongs to.
pub(super) fn steps_of(episode: &Episode, player: &Player) -> Vec<Vec<usize>> {
    if player.max_turns > 1 {
        return episode.turns.iter().enumerate().map(|(step, turn)| vec![step; turn.reply.tokens.len()]).collect();
    }
    vec![lines_of(episode.tokens().iter().map(|&token| player.speaker.chat().decode(&[token])))]
}

/// A line's end, empty lines and the end token go with the line before.
fn lines_of(pieces: impl Iterator<Item = String>) -> Vec<usize> {
    let (mut begun, mut is_within) = (0_usize, false);
    let line_of = |piece: String| {
        for character in piece.chars() {
            begun += usize::from(!is_within && !character.is_whitespace());
            is_within = character != '\n' && (is_within || !character.is_whitespace());
        }
        begun.saturating_sub(1)
    };
    pieces.map(line_of).collect()
}

/// The checker's own step scores, each against all those of its group.
pub(super) fn by_checker(group: &[&Attempt], loss: &Loss) -> Vec<Vec<f64>> {
    let all: Vec<f64> = group.iter().flat_map(|attempt| attempt.grade.steps.iter().copied()).collect();
    let (centre, spread) = (mean(&all), loss.spread(&all));
    let is_telling = super::loss::is_mixed(&all);
    let standardised = |attempt: &&Attempt| {
        attempt.grade.steps.iter().filter(|_| is_telling).map(|score| (score - centre) / spread).collect()
    };
    group.iter().map(standardised).collect()
}

/// How much each step raised the expected score, as in VinePPO (Kazemnejad et al., 2024).
pub(super) fn by_rollouts(
    row: &Row,
    group: &[&Attempt],
    loss: &Loss,
    player: &Player,
    context: &mut Context,
    rng: &mut Rng,
) -> Result<Vec<Vec<f64>>, Failure> {
    let mut cuts: Vec<(usize, Vec<usize>)> = Vec::new();
    let mut starts = Vec::new();
    for Attempt { episode, .. } in group {
        let steps = steps_of(episode, player);
        let count = steps.iter().flatten().max().map_or(0, |last| last + 1);
        let parts = count.min(MOST_CUTS + 1);
        let own: Vec<usize> = (1..parts).map(|part| part * count / parts).collect();
        for &cut in &own {
            let start = match player.max_turns {
                1 => Start {
                    opening: episode.tokens()[..steps[0].partition_point(|&step| step < cut)].into(),
                    ..start_of(row)
                },
                _ => Start { given: episode.texts()[..cut].into(), ..start_of(row) },
            };
            starts.extend(std::iter::repeat_n(start, ROLLOUTS));
        }
        cuts.push((count, own));
    }
    let mut grades = Vec::new();
    for starts in starts.chunks(MOST_PROMPTS) {
        grades.extend(
            context.attempt(player, &vec![row; starts.len()], starts, Some(rng))?.into_iter().map(|own| own.grade),
        );
    }
    let scores = values(&grades);
    let mut expected = scores.chunks(ROLLOUTS).map(mean);
    let rewards = values(group.iter().map(|attempt| &attempt.grade));
    let credit = |((count, cuts), &reward): ((usize, Vec<usize>), &f64)| {
        let known: Vec<(usize, f64)> = cuts.into_iter().zip(expected.by_ref()).chain([(count, reward)]).collect();
        progress(mean(&rewards), &known).into_iter().map(|gain| gain / loss.spread(&rewards)).collect()
    };
    Ok(cuts.into_iter().zip(&rewards).map(credit).collect())
}

/// `known` has the expected score after some numbers of steps. The steps between two of them share one credit.
fn progress(mut before: f64, known: &[(usize, f64)]) -> Vec<f64> {
    let mut gains = Vec::new();
    for &(steps, value) in known {
        gains.resize(steps, value - before);
        before = value;
    }
    gains
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tokens_belong_to_the_lines_that_are_not_empty() {
        let pieces = ["\n", "a", " b", ".\n", "\n", " ", "c", "\nd", "\n", ""].map(String::from);
        assert_eq!(lines_of(pieces.into_iter()), [0, 0, 0, 0, 0, 0, 1, 2, 2, 2]);
    }

    #[test]
    fn a_step_is_credited_with_the_rise_in_the_expected_score() {
        assert_eq!(progress(0.25, &[(1, 0.75), (3, 0.75), (4, 0.0)]), [0.5, 0.0, 0.0, -0.75]);
    }
}
