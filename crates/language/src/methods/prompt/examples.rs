//! Solved examples for the prompt: training rows with their answers, or with the model's own passing replies.

use rand::SeedableRng;
use rand::seq::SliceRandom;
use rlsmith_base::{Cause, Failure};
use rlsmith_nn::Rng;
use rlsmith_transformer::{Example, Sampling};

use crate::adapted::{Adapted, Stage};
use crate::context::{Attempt, Context, start_of, unusable};
use crate::data::Row;
use crate::dialogue::{Episode, Player, Start};
use crate::methods::demonstrations::{self, nudged};
use crate::methods::{Config, Samples};

/// The model's own replies are sought for this many prompts, with a group of samples for each.
const MOST_TRIED: usize = 64;
const PROMPTS_AT_ONCE: usize = 4;
const GROUP_SIZE: usize = 8;

/// `start` with new examples in place of its own. `has_time` says whether the search for passing replies may go on.
pub(crate) fn find_examples(
    config: &Config,
    seed: u64,
    mut start: Adapted,
    context: &mut Context,
    seen: &mut Samples,
    has_time: &dyn Fn() -> bool,
) -> Result<Adapted, Failure> {
    let rng = &mut Rng::seed_from_u64(seed);
    let mut rows: Vec<&Row> = context.workspace.data.training.iter().collect();
    rows.shuffle(rng);
    let wanted = config.whole("examples");
    start.framing.examples = draw(&rows, wanted, &start, context, seen, rng, has_time)?;
    if wanted > 0 && start.framing.examples.is_empty() {
        let message = format!("none of {} sampled replies passed, so there is no example to show", seen.replies);
        return Err(Failure::new(Cause::Diverged, message));
    }
    while !fits(&start, rows[0], context)? {
        start.framing.examples.pop();
        if start.framing.examples.is_empty() {
            return Err(Failure::new(Cause::Settings, "the model's context has no room for an example"));
        }
    }
    start.stages.push(Stage { algorithm: config.method.name().into(), config: config.values.clone(), updates: 0 });
    Ok(start)
}

/// Up to `wanted` examples from the first of these rows, in random order.
pub(super) fn draw(
    rows: &[&Row],
    wanted: usize,
    start: &Adapted,
    context: &mut Context,
    seen: &mut Samples,
    rng: &mut Rng,
    has_time: &dyn Fn() -> bool,
) -> Result<Vec<Example>, Failure> {
    if wanted == 0 {
        return Ok(Vec::new());
    }
    let workspace = context.workspace;
    let template = workspace.speaker.template(&start.framing).map_err(unusable)?;
    let player = workspace.player(start, &template);
    let answered: Vec<&Row> =
        rows.iter().copied().filter(|row| row.answer.is_some()).take(MOST_TRIED.max(wanted)).collect();
    let mut found: Vec<Example> = Vec::new();
    for rows in answered.chunks(GROUP_SIZE) {
        // With tools each one costs samples.
        if player.max_turns > 1 && (found.len() >= wanted || !(found.is_empty() || has_time())) {
            break;
        }
        found.extend(demonstrations::of(rows, &player, context, rng)?.iter().map(Episode::as_example));
    }
    if found.is_empty() {
        found = own_replies(rows, 2 * wanted, &player, context, seen, rng, has_time)?;
    }
    let mut examples = varied(found, wanted);
    examples.shuffle(rng);
    Ok(examples)
}

/// Takes each distinct reply once before any twice, so that the examples show every label.
fn varied(found: Vec<Example>, count: usize) -> Vec<Example> {
    let earlier = |index: usize| found[..index].iter().filter(|other| other.reply == found[index].reply).count();
    let mut order: Vec<usize> = (0..found.len()).collect();
    order.sort_by_cached_key(|&index| earlier(index));
    order.into_iter().take(count).map(|index| found[index].clone()).collect()
}

/// Whether the longest prompt still fits the context behind these examples.
pub(super) fn fits(adapted: &Adapted, row: &Row, context: &Context) -> Result<bool, Failure> {
    let workspace = context.workspace;
    let speaker = &workspace.speaker;
    let length = |adapted: &Adapted| {
        let text = speaker.render(&speaker.template(&adapted.framing).map_err(unusable)?, &row.messages);
        text.and_then(|text| speaker.tokens_in(&text)).map_err(|problem| Failure::new(Cause::Settings, problem))
    };
    let added = length(adapted)?.saturating_sub(length(&workspace.original)?);
    Ok(workspace.longest_prompt + added + adapted.max_tokens <= speaker.context())
}

/// The best-scoring finished replies, at most one for each row. To pass, a reply must score 1 or beat some other.
fn own_replies(
    rows: &[&Row],
    wanted: usize,
    player: &Player,
    context: &mut Context,
    seen: &mut Samples,
    rng: &mut Rng,
    has_time: &dyn Fn() -> bool,
) -> Result<Vec<Example>, Failure> {
    let player = Player { sampling: Sampling { temperature: 0.8, ..player.sampling }, ..*player };
    let mut scored: Vec<(f64, Example)> = Vec::new();
    let mut lowest = f64::MAX;
    for batch in rows[..rows.len().min(MOST_TRIED)].chunks(PROMPTS_AT_ONCE) {
        let rows: Vec<&Row> = batch.iter().flat_map(|&row| [row; GROUP_SIZE]).collect();
        let start = |(at, &row)| if at % 4 > 0 { nudged(row, &player, rng) } else { start_of(row) };
        let starts: Vec<Start> = rows.iter().enumerate().map(start).collect();
        let attempts = context.attempt(&player, &rows, &starts, Some(rng))?;
        seen.replies += attempts.len() as u64;
        lowest = attempts.iter().filter_map(|attempt| attempt.grade.score).fold(lowest, f64::min);
        for group in attempts.chunks(GROUP_SIZE) {
            let finished = group.iter().filter(|attempt| !attempt.episode.is_cut_off);
            let candidates = finished.filter_map(|Attempt { episode, grade }| Some((grade.score?, episode)));
            // Of equals, the shortest makes the cheapest example.
            let best = candidates.max_by(|a, b| a.0.total_cmp(&b.0).then(b.1.own_tokens().cmp(&a.1.own_tokens())));
            scored.extend(best.map(|(score, episode)| (score, episode.as_example())));
        }
        if scored.iter().filter(|own| own.0 >= 1.0 && own.0 > lowest).count() >= wanted || !has_time() {
            break;
        }
    }
    scored.retain(|own| own.0 >= 1.0 || own.0 > lowest);
    scored.sort_by(|a, b| b.0.total_cmp(&a.0));
    Ok(scored.into_iter().take(wanted).map(|own| own.1).collect())
}
