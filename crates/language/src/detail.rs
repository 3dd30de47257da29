//! What a trial of a language task records beside the engine's fields.

use rlsmith_engine::Candidate;
use serde::{Deserialize, Serialize};

use crate::checker::Checks;
use crate::methods::{Config, Method, Samples};

pub(crate) type Trial = rlsmith_engine::Trial<Detail>;
pub(crate) type Run<'a> = rlsmith_engine::Run<'a, Detail>;
pub(crate) type StoredRun = rlsmith_engine::StoredRun<Detail>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Detail {
    /// The trial whose best it began with, and that one's score then.
    pub from: Option<usize>,
    pub start_score: Option<f64>,
    /// In its latest segment.
    pub samples: Samples,
    /// The share of its latest validation replies that were one and the same.
    pub sameness: f64,
    /// In all its segments.
    pub mixed_groups: u64,
    pub checks: Checks,
}

impl rlsmith_engine::Detail for Detail {
    fn absorb(&mut self, segment: &Self, _: bool) {
        self.samples = segment.samples;
        self.sameness = segment.sameness;
        self.mixed_groups += segment.samples.mixed_groups;
        self.checks.add(&segment.checks);
    }
}

pub(crate) fn config_of(candidate: &Candidate) -> Result<Config, String> {
    Config::new(Method::parse(&candidate.algorithm)?, &candidate.values)
}
