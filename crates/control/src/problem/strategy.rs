//! Which of the search crate's strategies a request asks for.

use rlsmith_search::{self as search, Lengths, Population, Race, Sampler};

use crate::candidates::Candidates;
use crate::request::{Goal, Request, Strategy};
use crate::sizing::{Sizing, TURNS_OF_FIXED_LENGTH};

pub(super) fn choose(
    request: &Request,
    sizing: &Sizing,
    candidates: &Candidates,
    seed: u64,
) -> Box<dyn search::Strategy> {
    let families = candidates.families.clone();
    let portfolio = candidates.portfolio.clone();
    if let Some(size) = sizing.members {
        let (turn, turns) = match sizing.lengths {
            Lengths::Adaptive { first, .. } => (first, None),
            Lengths::Fixed(_) => (1.0 / TURNS_OF_FIXED_LENGTH as f64, Some(TURNS_OF_FIXED_LENGTH)),
        };
        return Box::new(Population { size, live: candidates.live_families(), families, portfolio, turn, turns, seed });
    }
    let sampler = match &request.goal {
        Goal::Fit(search) if search.design.is_some() => Sampler::Model,
        Goal::Fit(search) if candidates.has_choices() && search.strategy == Strategy::Random => Sampler::Random,
        Goal::Fit(_) if candidates.has_choices() => Sampler::Model,
        _ => Sampler::None,
    };
    let (lengths, baseline) = (sizing.lengths, sizing.check.random.mean);
    Box::new(Race { families, portfolio, sampler, lengths, baseline, seed, model: Default::default() })
}
