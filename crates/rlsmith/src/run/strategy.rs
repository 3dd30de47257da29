//! Which of the search crate's strategies a request asks for.

use rlsmith_base::mix;
use rlsmith_learn::settings::Setting;
use rlsmith_search::{Budget, Family, Lengths, Population, Proposal, Race, Sampler, Trial};

use super::candidates::Candidates;
use super::plan::{Plan, TURNS_OF_FIXED_LENGTH};
use crate::request::{Goal, Strategy};

pub(super) enum Strategist {
    Race(Race),
    Population(Population),
}

impl Strategist {
    pub fn new(plan: &Plan, candidates: &Candidates) -> Self {
        let (families, portfolio) = (candidates.families.clone(), candidates.portfolio.clone());
        let seed = mix(plan.request.seed, u64::MAX);
        if let Some(size) = plan.members() {
            let live = |family: &Family| {
                let mut dimensions = family.dimensions.clone();
                dimensions.retain(|dimension| Setting::find(&dimension.name).is_ok_and(|setting| setting.live));
                Family { dimensions }
            };
            let (turn, turns) = match plan.lengths {
                Lengths::Adaptive { first, .. } => (first, None),
                Lengths::Fixed(_) => (1.0 / TURNS_OF_FIXED_LENGTH as f64, Some(TURNS_OF_FIXED_LENGTH)),
            };
            return Self::Population(Population {
                size,
                live: families.iter().map(live).collect(),
                families,
                portfolio,
                turn,
                turns,
                seed,
            });
        }
        let has_choices = families.iter().any(|family| !family.dimensions.is_empty());
        let sampler = match &plan.request.goal {
            Goal::Fit(search) if search.design.is_some() => Sampler::Tpe,
            Goal::Fit(search) if has_choices && search.strategy == Strategy::Random => Sampler::Random,
            Goal::Fit(_) if has_choices => Sampler::Tpe,
            _ => Sampler::None,
        };
        Self::Race(Race {
            families,
            portfolio,
            sampler,
            lengths: plan.lengths,
            baseline: plan.checkup.random.mean,
            seed,
        })
    }

    pub fn next(&self, trials: &[Trial], budget: Budget) -> Proposal {
        match self {
            Self::Race(race) => race.next(trials, budget),
            Self::Population(population) => population.next(trials, budget),
        }
    }

    /// The trials whose checkpoints may yet be wanted: about `count`, or a whole population.
    pub fn worth_keeping(&self, trials: &[Trial], count: usize) -> Vec<usize> {
        match self {
            Self::Race(race) => race.worth_keeping(trials, count),
            Self::Population(_) => Population::members(trials),
        }
    }
}
