//! What format 1 stores, under the names that it was released with.

use std::path::PathBuf;

use rlsmith_base::Failure;
use rlsmith_search::Origin;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::trial::{
    Allowance, Best, Candidate, CurvePoint, Detail, Progress, RunningSegment, SegmentPlan, Trial, TrialStatus,
    Validation,
};

/// run.json. Only the problem understands its request and its check.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Manifest {
    #[serde(skip)]
    pub(super) path: PathBuf,
    pub(super) format: u64,
    pub(crate) request: Value,
    /// What the problem found out before the first trial.
    #[serde(rename = "checkup")]
    pub(crate) check: Option<Value>,
    /// Of the file that defines the problem.
    #[serde(rename = "env_checksum")]
    pub(crate) checksum: Option<u32>,
    /// How often the run has been extended after finishing. Each round is tested on seeds of its own.
    pub round: u64,
    /// The run's wall time when its present budget was given.
    #[serde(default)]
    pub(crate) budget_from_secs: f64,
}

#[derive(Serialize, Deserialize)]
struct SegmentRecord<D> {
    allowance: Allowance,
    validation: Validation,
    may_go_on: bool,
    progress: Progress<D>,
    #[serde(default)]
    mishaps: usize,
}

#[derive(Serialize, Deserialize)]
pub(super) struct TrialRecord<D> {
    id: usize,
    config: Candidate,
    seed: u64,
    origin: Origin,
    planned_steps: u64,
    inherited_steps: u64,
    segments: usize,
    train_steps: u64,
    env_steps: u64,
    secs: f64,
    train_secs: f64,
    #[serde(default)]
    scored_secs: Option<f64>,
    curve: Vec<CurvePoint>,
    best: Option<Best>,
    #[serde(flatten)]
    detail: D,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    test_round: Option<u64>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_pruned: bool,
    checkpoint: Option<PathBuf>,
    failures: Vec<Failure>,
    stint: Option<SegmentRecord<D>>,
}

impl<D: Detail> From<Trial<D>> for TrialRecord<D> {
    fn from(trial: Trial<D>) -> Self {
        let is_pruned = trial.is_pruned();
        let stint = match trial.status {
            TrialStatus::Running(segment) => {
                let SegmentPlan { allowance, validation, may_go_on } = segment.plan;
                let mishaps = segment.transient_failures;
                Some(SegmentRecord { allowance, validation, may_go_on, progress: segment.progress, mishaps })
            }
            _ => None,
        };
        Self {
            id: trial.id,
            config: trial.candidate,
            seed: trial.seed,
            origin: trial.origin,
            planned_steps: trial.planned_steps,
            inherited_steps: trial.inherited_steps,
            segments: trial.segments,
            train_steps: trial.train_steps,
            env_steps: trial.env_steps,
            secs: trial.secs,
            train_secs: trial.train_secs,
            scored_secs: trial.scored_secs,
            curve: trial.curve,
            best: trial.best,
            detail: trial.detail,
            test_round: trial.test_round,
            is_pruned,
            checkpoint: trial.checkpoint,
            failures: trial.failures,
            stint,
        }
    }
}

impl<D> From<TrialRecord<D>> for Trial<D> {
    fn from(record: TrialRecord<D>) -> Self {
        let status = match record.stint {
            Some(SegmentRecord { allowance, validation, may_go_on, progress, mishaps }) => {
                let plan = SegmentPlan { allowance, validation, may_go_on };
                TrialStatus::Running(Box::new(RunningSegment { plan, progress, transient_failures: mishaps }))
            }
            None if record.best.is_none() => TrialStatus::Failed,
            None if record.is_pruned => TrialStatus::Pruned,
            None => TrialStatus::Finished,
        };
        Self {
            id: record.id,
            candidate: record.config,
            seed: record.seed,
            origin: record.origin,
            status,
            planned_steps: record.planned_steps,
            inherited_steps: record.inherited_steps,
            segments: record.segments,
            train_steps: record.train_steps,
            env_steps: record.env_steps,
            secs: record.secs,
            train_secs: record.train_secs,
            scored_secs: record.scored_secs,
            curve: record.curve,
            best: record.best,
            test_round: record.test_round,
            checkpoint: record.checkpoint,
            failures: record.failures,
            detail: record.detail,
        }
    }
}
