//! Plays the policy or its baseline at points of the ranges.

use rlsmith_base::{Error, Role, Seeds, mix, text};
use rlsmith_engine::{ScoreRequest, Supervisor};
use rlsmith_search::statistics::mean;
use serde_json::{Map, Value};

use crate::jobs::{Evaluation, Job, Keeping, Played};
use crate::task::ArgumentRange;

pub(super) struct Bench<'a> {
    pub supervisor: Supervisor<'a>,
    pub ranges: &'a [ArgumentRange],
    /// Its request is set for each case. Without a policy, the baseline plays every round.
    pub evaluation: Evaluation,
    pub seed: u64,
    /// Counts and times of all that has been played.
    pub episodes: usize,
    pub secs: f64,
    /// Cases that had a failed episode or could not be built, and what went wrong in the first.
    pub failed: (usize, Option<String>),
}

/// What is played at each of some points.
#[derive(Clone, Copy)]
pub(super) struct Round {
    /// Rounds with the same stream have the same seeds.
    pub stream: u64,
    pub episodes: usize,
    pub is_baseline: bool,
    pub deadline: Option<f64>,
}

pub(super) fn in_words(arguments: &Map<String, Value>) -> String {
    let value = |value: &Value| value.as_f64().filter(|_| value.is_f64()).map_or(value.to_string(), text::score);
    arguments.iter().map(|(name, own)| format!("{name}={}", value(own))).collect::<Vec<_>>().join(" ")
}

impl Bench<'_> {
    /// How many episodes fit in this time, at the pace so far.
    pub fn episodes_in(&self, secs: f64) -> usize {
        (secs * self.episodes as f64 / self.secs.max(1e-9)) as usize
    }

    /// A point that is empty has the environment's own arguments. A single point is shared among the workers, and
    /// its behaviour is kept.
    pub fn play(&mut self, points: &[Vec<f64>], round: Round) -> Result<Vec<Played>, Error> {
        // Other streams than a run's test and `eval` take.
        let seeds = Seeds::new(Role::Test, mix(mix(self.seed, u64::MAX - 1), round.stream));
        let requests = vec![ScoreRequest { seeds, first: 0, episodes: round.episodes, most_steps: None }; points.len()];
        let arguments = |index: usize| ArgumentRange::arguments(self.ranges, &points[index]);
        let (batch, keeping) =
            if points.len() == 1 { (1, Keeping::Behaviour) } else { (round.episodes, Keeping::Nothing) };
        let plays_baseline = round.is_baseline || self.evaluation.policy.is_empty();
        let job_for = |index: usize, request| {
            let evaluation = Evaluation { request, keeping, plays_baseline, ..self.evaluation.clone() };
            Ok(Job::Attempt(evaluation).with(arguments(index)).message())
        };
        let started = self.supervisor.now();
        let results: Vec<Played> = self.supervisor.score(&requests, batch, round.deadline, &job_for)?;
        self.secs += self.supervisor.now() - started;
        for (index, played) in results.iter().enumerate().filter(|(index, _)| !points[*index].is_empty()) {
            self.episodes += played.values.len() + played.measures.repeats;
            if let Some(first) = &played.measures.failures.first {
                self.failed.0 += 1;
                self.failed.1.get_or_insert_with(|| format!("With {}, {first}", in_words(&arguments(index))));
            }
        }
        Ok(results)
    }

    /// `None` for a point that was not played to the end.
    pub fn means(&mut self, points: &[Vec<f64>], round: Round) -> Result<Vec<Option<f64>>, Error> {
        let is_whole =
            |played: &Played| played.values.len() >= played.distinct.unwrap_or(usize::MAX).min(round.episodes);
        Ok(self.play(points, round)?.iter().map(|played| is_whole(played).then(|| mean(&played.values))).collect())
    }
}
