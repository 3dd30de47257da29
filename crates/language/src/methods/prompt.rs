//! Solved examples for the prompt: training rows with their answers, or with the model's own passing replies.

use rand::SeedableRng;
use rand::seq::SliceRandom;
use rlsmith_base::{Cause, Failure};
use rlsmith_nn::Rng;
use rlsmith_transformer::{Example, Sampling};

use super::{Config, Context, Samples, stopped, unusable};
use crate::adapted::{Adapted, Stage};
use crate::data::Row;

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
    let workspace = context.workspace;
    let wanted = config.whole("examples");
    let rng = &mut Rng::seed_from_u64(seed);
    let mut rows: Vec<&Row> = workspace.data.training.iter().collect();
    rows.shuffle(rng);
    let answered = |row: &&Row| Some(Example { prompt: row.request().into(), reply: row.answer.clone()? });
    let mut found: Vec<Example> = rows.iter().filter_map(answered).take(MOST_TRIED.max(wanted)).collect();
    if found.is_empty() {
        found = own_replies(&rows, 2 * wanted, &start, context, seen, rng, has_time)?;
    }
    if found.is_empty() {
        let message = format!("none of {} sampled replies passed, so there is no example to show", seen.replies);
        return Err(Failure::new(Cause::Diverged, message));
    }
    start.framing.examples = varied(found, wanted);
    start.framing.examples.shuffle(rng);
    while !fits(&start, rows[0], context)? {
        start.framing.examples.pop();
        if start.framing.examples.is_empty() {
            return Err(Failure::new(Cause::Settings, "the model's context has no room for an example"));
        }
    }
    start.stages.push(Stage { algorithm: config.method.name().into(), config: config.values.clone(), updates: 0 });
    Ok(start)
}

/// Takes each distinct reply once before any twice, so that the examples show every label.
fn varied(found: Vec<Example>, count: usize) -> Vec<Example> {
    let earlier = |index: usize| found[..index].iter().filter(|other| other.reply == found[index].reply).count();
    let mut order: Vec<usize> = (0..found.len()).collect();
    order.sort_by_cached_key(|&index| earlier(index));
    order.into_iter().take(count).map(|index| found[index].clone()).collect()
}

/// Whether the longest prompt still fits the context behind these examples.
fn fits(adapted: &Adapted, row: &Row, context: &Context) -> Result<bool, Failure> {
    let workspace = context.workspace;
    let length =
        |adapted: &Adapted| Ok(workspace.prompts(&workspace.chat.template(&adapted.framing)?, &[row])?[0].len());
    let added = length(adapted).map_err(unusable)?.saturating_sub(length(&workspace.original).map_err(unusable)?);
    Ok(workspace.longest_prompt + added + adapted.max_tokens <= workspace.model.config.context)
}

/// The best-scoring finished replies, at most one for each row. To pass, a reply must score 1 or beat some other.
fn own_replies(
    rows: &[&Row],
    wanted: usize,
    start: &Adapted,
    context: &mut Context,
    seen: &mut Samples,
    rng: &mut Rng,
    has_time: &dyn Fn() -> bool,
) -> Result<Vec<Example>, Failure> {
    let template = context.workspace.chat.template(&start.framing).map_err(unusable)?;
    let sampling = Sampling { temperature: 0.8, ..start.sampling() };
    let mut scored: Vec<(f64, Example)> = Vec::new();
    let mut lowest = f64::MAX;
    for batch in rows[..rows.len().min(MOST_TRIED)].chunks(PROMPTS_AT_ONCE) {
        let rows: Vec<&Row> = batch.iter().flat_map(|&row| [row; GROUP_SIZE]).collect();
        let prompts = context.workspace.prompts(&template, &rows).map_err(unusable)?;
        let prompts: Vec<&[u32]> = prompts.iter().map(Vec::as_slice).collect();
        let replies =
            context.decoder.generate(start.adapter.as_ref(), &prompts, sampling, Some(rng)).map_err(stopped)?;
        let (texts, scores) = context.check(&rows, &replies)?;
        seen.replies += replies.len() as u64;
        lowest = scores.iter().flatten().copied().fold(lowest, f64::min);
        for first in (0..replies.len()).step_by(GROUP_SIZE) {
            let finished = (first..first + GROUP_SIZE).filter(|&index| !replies[index].is_cut_off);
            let best = finished.filter_map(|index| Some((scores[index]?, index))).max_by(|a, b| a.0.total_cmp(&b.0));
            if let Some((score, index)) = best {
                scored.push((score, Example { prompt: rows[index].request().into(), reply: texts[index].clone() }));
            }
        }
        if scored.iter().filter(|own| own.0 >= 1.0 && own.0 > lowest).count() >= wanted || !has_time() {
            break;
        }
    }
    scored.retain(|own| own.0 >= 1.0 || own.0 > lowest);
    scored.sort_by(|a, b| b.0.total_cmp(&a.0));
    Ok(scored.into_iter().take(wanted).map(|own| own.1).collect())
}
