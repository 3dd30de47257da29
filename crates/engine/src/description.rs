//! A run as the report reads it, and what its problem says of it.

use std::path::{Path, PathBuf};

use rlsmith_base::Error;
use rlsmith_base::text::{self, counted};
use rlsmith_search::statistics::Estimate;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::store::{self, Manifest};
use crate::trial::{Detail, Direction, Merit, Trial};
use crate::verdict::{Evidence, Verdict};

/// What every result.json holds.
#[derive(Deserialize)]
pub struct Findings {
    #[serde(flatten)]
    pub evidence: Evidence,
    pub warnings: Vec<String>,
    pub env_steps: u64,
    pub wall_secs: f64,
    pub retrain: Option<String>,
}

pub struct StoredRun<D> {
    pub folder: PathBuf,
    pub manifest: Manifest,
    pub trials: Vec<Trial<D>>,
    pub result: Option<Findings>,
    pub direction: Direction,
}

impl<D: Detail> StoredRun<D> {
    pub(crate) fn read(folder: &Path, direction: Direction) -> Result<Self, Error> {
        let manifest = Manifest::read(folder)?;
        // The result first: the trials of a run that finishes meanwhile are then never older than it.
        let result = store::read_result(folder)?;
        Ok(Self { folder: folder.into(), manifest, result, trials: store::read_trials(folder)?, direction })
    }

    pub fn winner(&self) -> Option<usize> {
        Some(self.result.as_ref()?.evidence.best_trial)
    }

    pub fn verdict(&self) -> Option<Verdict> {
        Some(Verdict::of(&self.result.as_ref()?.evidence, &self.trials, self.direction, self.manifest.round))
    }

    /// The winner, and then the other trials with a result, best first.
    pub fn ranking(&self) -> Vec<&Trial<D>> {
        let mut ranking = Vec::new();
        for trial in &self.trials {
            if Some(trial.id) == self.winner() {
                ranking.push((Merit::new(Direction::Maximise, Some(f64::MAX), 0.0), trial));
            } else if trial.is_searched() && !trial.is_pruned() && trial.best.is_some() {
                ranking.push((Merit::of(self.direction, trial.best), trial));
            }
        }
        ranking.sort_by(|a, b| b.0.total_cmp(&a.0));
        ranking.into_iter().map(|(_, trial)| trial).collect()
    }

    pub fn leader(&self) -> Option<&Trial<D>> {
        self.ranking().first().copied()
    }

    pub fn shell_word(&self) -> String {
        text::quoted_path(&self.folder)
    }

    /// The command that extends a finished run.
    pub fn longer_search(&self) -> Option<String> {
        Some(text::longer_search(&self.folder, self.result.as_ref()?.wall_secs))
    }
}

/// A problem's own parts of the report. All text in it is escaped before it is shown.
#[derive(Default)]
pub struct Description {
    pub title: String,
    pub baseline: Option<Baseline>,
    /// The verdict in words, once the run has finished.
    pub summary: Option<Summary>,
    /// Beside the verdict's own doubts.
    pub cautions: Vec<String>,
    /// Set if a warning takes away from a verdict that would otherwise be good.
    pub is_doubtful: bool,
    /// Set if the result should not be used, whatever its score.
    pub is_bad: bool,
    /// How a trial's score follows from its curve.
    pub curves_note: &'static str,
    /// The leader's, or those of them that are worth showing.
    pub settings: Map<String, Value>,
    /// By the id of the element that each is drawn in.
    pub charts: Vec<(&'static str, Value)>,
    pub after_verdict: Option<Section>,
    pub after_curves: Option<Section>,
    pub at_end: Option<Section>,
}

#[derive(Clone, Copy)]
pub struct Baseline {
    pub label: &'static str,
    pub score: Estimate,
    /// What its score is a mean over.
    pub unit: &'static str,
}

/// A MiniJinja template, with the values that it shows.
pub struct Section {
    pub template: &'static str,
    pub context: Value,
}

#[derive(Default, Serialize)]
pub struct Summary {
    pub headline: &'static str,
    pub text: String,
    pub figures: Vec<Figure>,
    pub next: Vec<Advice>,
}

#[derive(Serialize)]
pub struct Figure {
    pub label: &'static str,
    pub value: String,
    pub note: String,
}

#[derive(Serialize)]
pub struct Advice {
    text: &'static str,
    command: Option<String>,
}

impl Summary {
    pub fn new(headline: &'static str, text: String) -> Self {
        Self { headline, text, ..Self::default() }
    }

    pub fn advise(&mut self, text: &'static str, command: Option<String>) {
        self.next.push(Advice { text, command });
    }
}

impl Figure {
    pub fn of(label: &'static str, estimate: &Estimate, unit: &str) -> Self {
        let [value, low, high] = estimate.in_digits();
        Self { label, value, note: format!("95% interval {low} to {high}, {}", counted(estimate.episodes, unit)) }
    }
}
