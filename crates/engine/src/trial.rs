//! The record of one trial. A trial trains in segments, between which a strategy decides whether it goes on.

use std::path::PathBuf;

use rlsmith_base::Failure;
use rlsmith_search::Origin;
use rlsmith_search::statistics::Estimate;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

/// What a trial tries.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Candidate {
    pub algorithm: String,
    pub values: Map<String, Value>,
}

/// A problem's own fields of a trial, and of a segment. They are stored beside the engine's.
pub trait Detail: Clone + Default + Serialize + DeserializeOwned {
    /// Takes in a segment's. `is_best` says whether that segment gave the trial's best score.
    fn absorb(&mut self, segment: &Self, is_best: bool);
}

impl Detail for () {
    fn absorb(&mut self, _: &Self, _: bool) {}
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Direction {
    Maximise,
    Minimise,
}

impl Direction {
    /// Scores times this are better the higher they are.
    pub fn sign(self) -> f64 {
        if self == Self::Maximise { 1.0 } else { -1.0 }
    }

    /// Higher is better, and having no score is worst.
    pub(crate) fn merit(self, score: Option<f64>) -> f64 {
        score.map_or(f64::MIN, |score| self.sign() * score)
    }
}

/// How results are ranked: by how nearly they keep the limits, and then by their scores. Higher is better.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub struct Merit(f64, f64);

impl Merit {
    pub fn new(direction: Direction, score: Option<f64>, excess: f64) -> Self {
        Self(if score.is_some() { 0.0 - excess } else { f64::MIN }, direction.merit(score))
    }

    pub fn of(direction: Direction, best: Option<Best>) -> Self {
        Self::new(direction, best.and_then(Best::mean), best.map_or(0.0, |best| best.excess))
    }

    pub fn total_cmp(&self, other: &Self) -> std::cmp::Ordering {
        self.0.total_cmp(&other.0).then(self.1.total_cmp(&other.1))
    }

    /// As one number, for a strategy.
    pub(crate) fn flat(self) -> f64 {
        if self.0 < 0.0 { rlsmith_search::INFEASIBLE * (1.0 - self.0.max(-1e30)) } else { self.1 }
    }
}

fn is_zero(value: &f64) -> bool {
    *value == 0.0
}

/// A segment ends at the first of these. Only `train_steps` leaves validation out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Allowance {
    pub train_steps: Option<u64>,
    pub env_steps: Option<u64>,
    pub secs: Option<f64>,
}

/// All trials validate on the same seeds, so that their scores differ by skill and not by luck of the draw.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Validation {
    /// Points on the learning curve.
    pub points: usize,
    /// Episodes at each. With none, the last artifact is kept.
    pub episodes: usize,
    pub confirming_episodes: usize,
    /// The expected length of an episode.
    pub episode_steps: u64,
}

impl Validation {
    /// The same plan for episodes that have turned out this long: half as many for each doubling.
    pub fn for_episodes_of(self, steps: f64) -> Self {
        let doublings = (steps / self.episode_steps.max(1) as f64).log2().clamp(0.0, 30.0) as u32;
        let fewer = |count: usize, fewest: usize| (count >> doublings).max(fewest).min(count);
        Self {
            episodes: fewer(self.episodes, 1),
            confirming_episodes: fewer(self.confirming_episodes, self.episodes),
            ..self
        }
    }

    /// Whether the points before this one, which counts from 1, have already taken its steps as well as their own.
    pub fn is_overspent(self, point: usize, steps: u64) -> bool {
        point < self.points && steps > (point * self.episodes) as u64 * self.episode_steps
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SegmentPlan {
    pub allowance: Allowance,
    pub validation: Validation,
    /// Whether to leave a checkpoint at the end.
    pub may_go_on: bool,
}

/// Counts are totals up to this point.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CurvePoint {
    pub train_steps: u64,
    pub env_steps: u64,
    pub secs: f64,
    pub validation: Option<f64>,
    /// See [`Best::excess`].
    #[serde(default, skip_serializing_if = "is_zero")]
    pub excess: f64,
    /// The mean return of the training episodes since the last point.
    pub training_return: Option<f64>,
    /// What each term of the training reward paid in such an episode.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub terms: Vec<f64>,
    /// The episodes that were begun on each level of a curriculum since the last point.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub practice: Vec<u32>,
}

/// The best that a trial or segment has reached.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Best {
    /// The steps that had been trained by then.
    pub train_steps: u64,
    pub score: Option<Estimate>,
    pub episode_steps: f64,
    pub longest_episode: u64,
    /// The time that a step of scoring it took.
    pub step_secs: f64,
    /// The lowest score of any of its validation episodes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub worst: Option<f64>,
    /// How far it is from keeping the limits, in shares of them; 0 if it keeps them, or there are none.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub excess: f64,
    /// Whether it is a copy of something that is known to work, and so is kept until it is beaten.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_clone: bool,
}

impl Best {
    /// Of equals the later wins, since it has seen more.
    pub fn replaces(self, earlier: Option<Self>, direction: Direction) -> bool {
        let [own, other] = [Some(self), earlier].map(|best| Merit::of(direction, best));
        own > other || (own == other && !earlier.is_some_and(|earlier| earlier.is_clone))
    }

    /// Whether a later segment's best takes the place of the trial's. A score from a few episodes is the luckiest of
    /// several, so it yields to one from more that is well within its interval.
    fn supersedes(self, earlier: Option<Self>, direction: Direction) -> bool {
        let discounted = |earlier: Self| match (self.score, earlier.score) {
            (Some(own), Some(mut other)) if own.episodes > other.episodes && !earlier.is_clone => {
                let worse_end = if direction.sign() > 0.0 { other.ci_low } else { other.ci_high };
                other.mean = (other.mean + worse_end) / 2.0;
                Self { score: Some(other), ..earlier }
            }
            _ => earlier,
        };
        self.replaces(earlier.map(discounted), direction)
    }

    pub fn mean(self) -> Option<f64> {
        Some(self.score?.mean)
    }
}

/// Counts start at the segment's start.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Progress<D> {
    pub train_steps: u64,
    pub env_steps: u64,
    pub secs: f64,
    pub train_secs: f64,
    pub curve: Vec<CurvePoint>,
    pub best: Option<Best>,
    #[serde(flatten)]
    pub detail: D,
    /// The steps and seconds that the latest validation episode took, on average.
    pub episode_cost: Option<(f64, f64)>,
    /// The name of a file in the job's folder. It starts with `trial-`.
    pub checkpoint: Option<PathBuf>,
    pub finished: bool,
}

/// What a training job gives back, and sends as its snapshots.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SegmentResult<D> {
    pub progress: Progress<D>,
    /// The best one so far, or empty.
    #[serde(with = "serde_bytes")]
    pub artifact: Vec<u8>,
    /// Whether it stopped itself for being behind.
    pub is_pruned: bool,
}

/// A segment that is under way, with all that is needed to take it up again.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RunningSegment<D> {
    pub plan: SegmentPlan,
    pub progress: Progress<D>,
    /// Crashes and freezes since its last snapshot.
    pub transient_failures: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub enum TrialStatus<D> {
    /// Also while it waits for a worker, as when its run has been interrupted.
    Running(Box<RunningSegment<D>>),
    /// It has a result. A strategy may yet give it another segment.
    Finished,
    /// It was stopped early for being behind, so its score does not compare with others.
    Pruned,
    /// It gave nothing.
    Failed,
}

/// Totals cover the segments that have ended.
#[derive(Clone, Debug, PartialEq)]
pub struct Trial<D = ()> {
    pub id: usize,
    pub candidate: Candidate,
    pub seed: u64,
    pub origin: Origin,
    pub status: TrialStatus<D>,
    /// The steps over which its schedules run.
    pub planned_steps: u64,
    /// The steps that its learner had behind it when it was copied from its parent.
    pub inherited_steps: u64,
    /// Its ancestors' count too.
    pub segments: usize,
    pub train_steps: u64,
    pub env_steps: u64,
    pub secs: f64,
    pub train_secs: f64,
    /// The run's wall time at the end of the segment that brought its score.
    pub scored_secs: Option<f64>,
    pub curve: Vec<CurvePoint>,
    pub best: Option<Best>,
    /// The round whose test it is part of, if it trains the winner again. The search never sees such a trial.
    pub test_round: Option<u64>,
    /// A file in the run's checkpoints, if the trial can go on.
    pub checkpoint: Option<PathBuf>,
    pub failures: Vec<Failure>,
    pub detail: D,
}

impl<D: Detail> Trial<D> {
    pub fn new(id: usize, candidate: Candidate, seed: u64, origin: Origin, planned_steps: u64) -> Self {
        Self {
            id,
            candidate,
            seed,
            origin,
            status: TrialStatus::Running(Box::default()),
            planned_steps,
            inherited_steps: 0,
            segments: 0,
            train_steps: 0,
            env_steps: 0,
            secs: 0.0,
            train_secs: 0.0,
            scored_secs: None,
            curve: Vec::new(),
            best: None,
            test_round: None,
            checkpoint: None,
            failures: Vec::new(),
            detail: D::default(),
        }
    }

    pub fn score(&self) -> Option<f64> {
        self.best?.mean()
    }

    pub fn running(&self) -> Option<&RunningSegment<D>> {
        if let TrialStatus::Running(segment) = &self.status { Some(segment) } else { None }
    }

    pub(crate) fn running_mut(&mut self) -> Option<&mut RunningSegment<D>> {
        if let TrialStatus::Running(segment) = &mut self.status { Some(segment) } else { None }
    }

    pub fn is_running(&self) -> bool {
        self.running().is_some()
    }

    pub fn is_pruned(&self) -> bool {
        matches!(self.status, TrialStatus::Pruned)
    }

    pub fn has_failed(&self) -> bool {
        matches!(self.status, TrialStatus::Failed)
    }

    /// Its failures, other than being cut short when the search ended.
    pub fn faults(&self) -> impl DoubleEndedIterator<Item = &Failure> {
        self.failures.iter().filter(|failure| !failure.is_stop())
    }

    /// Whether it gave nothing because something went wrong.
    pub fn has_failed_by_fault(&self) -> bool {
        self.has_failed() && self.faults().next().is_some()
    }

    /// Whether it is part of the search, and not of a test.
    pub fn is_searched(&self) -> bool {
        self.test_round.is_none()
    }

    pub fn is_repeat(&self) -> bool {
        matches!(self.origin, Origin::Repeat { .. })
    }

    /// Adds a segment's work to the totals. Says whether it brought the trial's best.
    pub(crate) fn absorb(&mut self, progress: &Progress<D>, direction: Direction) -> bool {
        for point in &progress.curve {
            self.curve.push(CurvePoint {
                train_steps: self.train_steps + point.train_steps,
                env_steps: self.env_steps + point.env_steps,
                secs: self.secs + point.secs,
                ..point.clone()
            });
        }
        self.train_steps += progress.train_steps;
        self.env_steps += progress.env_steps;
        self.secs += progress.secs;
        self.train_secs += progress.train_secs;
        self.segments += 1;
        let is_best = progress.best.is_some_and(|best| best.supersedes(self.best, direction));
        if is_best {
            self.best = progress.best;
        }
        self.detail.absorb(&progress.detail, is_best);
        is_best
    }

    pub fn status_name(&self) -> &'static str {
        match self.status {
            TrialStatus::Running(_) => "running",
            TrialStatus::Failed => "failed",
            _ if !self.is_searched() => "test",
            TrialStatus::Pruned => "pruned",
            TrialStatus::Finished => "finished",
        }
    }

    /// The trial as programs are given it.
    pub fn to_json(&self) -> Value {
        json!({
            "trial": self.id,
            "algorithm": self.candidate.algorithm,
            "status": self.status_name(),
            "score": self.score(),
            "seed": self.seed,
            "train_steps": self.train_steps,
            "env_steps": self.env_steps,
            "secs": self.secs,
            "config": self.candidate.values,
            "error": self.failures.last().map(|failure| &failure.message),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn validation_keeps_to_its_steps_when_episodes_grow() {
        let plan = Validation { points: 8, episodes: 4, confirming_episodes: 32, episode_steps: 100 };
        let counts = |steps| (plan.for_episodes_of(steps).episodes, plan.for_episodes_of(steps).confirming_episodes);
        assert_eq!([0.0, 199.0, 450.0, 1e5].map(counts), [(4, 32), (4, 32), (1, 8), (1, 4)]);
        assert_eq!(Validation::default().for_episodes_of(1e5), Validation::default());
        // A look of 1,000 steps stands for two and a half, and the last is never left out.
        assert_eq!([2, 3].map(|point| plan.is_overspent(point, 1000)), [true, false]);
        assert!(!plan.is_overspent(8, u64::MAX));
    }
}
