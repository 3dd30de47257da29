//! Scores on episodes, and how they are asked for.

use rlsmith_base::{Error, Seeds};
use rlsmith_search::statistics::Estimate;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct ScoreRequest {
    pub seeds: Seeds,
    /// The number of the first episode, where episodes are the rows of a list.
    pub first: usize,
    pub episodes: usize,
    /// Scoring is broken off rather than exceed this many steps.
    pub most_steps: Option<u64>,
}

impl ScoreRequest {
    /// Its episodes from `first` on, with their share of the steps.
    pub(crate) fn part(&self, first: usize, episodes: usize) -> Self {
        let most_steps = self.most_steps.map(|steps| (steps as f64 * episodes as f64 / self.episodes as f64) as u64);
        Self { seeds: self.seeds.skip(first as u64), first: self.first + first, episodes, most_steps }
    }
}

/// What a problem measures beside the scores, in a form that adds up over workers.
pub trait Merge: Default + DeserializeOwned {
    fn merge(&mut self, other: Self);

    /// Corrects the scores by what only shows once all workers' are together.
    fn settle(_scores: &mut Scores<Self>, _request: &ScoreRequest) {}

    /// See [`Best::excess`](crate::Best::excess).
    fn excess(&self) -> f64 {
        0.0
    }

    /// The paired difference between two answers to one request.
    fn gain(after: &Scores<Self>, before: &Scores<Self>) -> Estimate {
        Estimate::of_gain(&after.values, &before.values)
    }
}

impl Merge for () {
    fn merge(&mut self, _: Self) {}
}

/// What a scoring job gives back.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Scores<M> {
    /// One for each whole episode.
    pub values: Vec<f64>,
    pub steps: u64,
    /// Whether it was told to stop before it had finished.
    pub was_stopped: bool,
    /// How many different episodes there are, if that is known.
    pub distinct: Option<usize>,
    pub measures: M,
}

impl<M: Merge> Scores<M> {
    pub fn append(&mut self, other: Self) {
        self.values.extend(other.values);
        self.steps += other.steps;
        self.distinct = self.distinct.or(other.distinct);
        self.measures.merge(other.measures);
    }

    pub fn estimate(&self) -> Result<Estimate, Error> {
        if let ([only], Some(1)) = (&self.values[..], self.distinct) {
            return Ok(Estimate::exact(*only));
        }
        if self.values.len() < 2 {
            let message = "too few test episodes ended in time to give a score; the policy is saved, and \
                 `rlsmith eval` can score it";
            return Err(Error::Environment(message.into()));
        }
        Ok(Estimate::of(&self.values))
    }

    /// With the interval widened if `worst_seen`, the lowest score of other episodes, is a loss that these lack.
    pub fn estimate_knowing(&self, worst_seen: Option<f64>) -> Result<Estimate, Error> {
        let plain = self.estimate()?;
        Ok(worst_seen.and_then(|seen| Estimate::allowing_for(&self.values, seen)).unwrap_or(plain))
    }
}
