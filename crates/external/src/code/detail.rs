//! What a trial of a program records beside the engine's fields.

use rlsmith_search::Origin;
use rlsmith_search::statistics::mean;
use serde::{Deserialize, Serialize};

use super::job::Files;

pub(super) type Trial = rlsmith_engine::Trial<Detail>;
pub(super) type Run<'a> = rlsmith_engine::Run<'a, Detail>;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Detail {
    /// Only a program's first trial has it.
    pub program: Option<Program>,
    /// In the test, on the same seed.
    pub original_score: Option<f64>,
    pub has_secret_mark: bool,
    /// The end of what the command wrote to standard error, beside its score.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub remarks: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Program {
    pub files: Files,
    /// The first trial of the program that it was made from.
    pub parent: Option<usize>,
    pub change: Change,
    pub critique: String,
    /// Its place among the language model's proposals.
    pub proposal: Option<usize>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    #[default]
    Original,
    Constants,
    Edit,
    Rewrite,
    /// A rewrite that is shown a second program too.
    Cross,
}

impl rlsmith_engine::Detail for Detail {
    fn absorb(&mut self, segment: &Self, _: bool) {
        (self.original_score, self.has_secret_mark) = (segment.original_score, segment.has_secret_mark);
        self.remarks.clone_from(&segment.remarks);
    }
}

/// The first trial of the same program.
pub(super) fn first_of(id: usize, origin: Origin) -> usize {
    if let Origin::Repeat { of } = origin { of } else { id }
}

/// A program with all its trials in the search.
pub(super) struct Member<'a> {
    pub id: usize,
    pub program: &'a Program,
    /// `None` while it is running, or if it has ever failed.
    pub score: Option<f64>,
    pub failure: Option<&'a str>,
    pub remarks: &'a str,
}

pub(super) fn members(trials: &[Trial]) -> Vec<Member<'_>> {
    let mut runs = vec![Vec::new(); trials.len()];
    for trial in trials.iter().filter(|trial| trial.is_searched()) {
        runs[first_of(trial.id, trial.origin)].push(trial);
    }
    let mut members = Vec::new();
    for (trial, runs) in trials.iter().zip(runs) {
        let Some(program) = &trial.detail.program else { continue };
        let failed = runs.iter().find(|own| own.has_failed_by_fault());
        let failure = failed.and_then(|own| own.failures.last()).map(|own| own.message.as_str());
        let scores: Vec<f64> = runs.iter().filter_map(|own| own.score()).collect();
        let score = (failure.is_none() && !scores.is_empty()).then(|| mean(&scores));
        members.push(Member { id: trial.id, program, score, failure, remarks: &trial.detail.remarks });
    }
    members
}
