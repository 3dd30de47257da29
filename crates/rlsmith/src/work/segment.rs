//! One stretch of a trial: train, validate along the way, keep the best policy, and confirm it on fresh episodes.

use std::path::PathBuf;
use std::time::Instant;

use rlsmith_base::files::stream_atomically;
use rlsmith_base::{Cause, Failure, Role, Seeds};
use rlsmith_env::{Episodes, Spaces};
use rlsmith_learn::{Config, Learner};
use rlsmith_policy::Policy;
use rlsmith_policy::internal::Model;
use rlsmith_search::statistics::{Estimate, mean};
use serde::{Deserialize, Serialize};

use super::{Ending, Evaluation, Monitor, Played, play};
use crate::request::Change;
use crate::source::Source;

/// Snapshots are at least this far apart, and further if writing them would take over a fiftieth of the time.
const SNAPSHOT_SECS: f64 = 10.0;
/// Episodes that confirm a policy start this far along the validation seeds, clear of those that picked it.
const CONFIRMING_FROM: u64 = 1_000_000;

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
    /// Episodes at each. With none, the last policy is kept.
    pub episodes: usize,
    pub confirming_episodes: usize,
    /// The expected length of an episode.
    pub episode_steps: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Segment {
    pub config: Config,
    pub schedule: Vec<Change>,
    pub spaces: Spaces,
    pub seed: u64,
    pub planned_steps: u64,
    /// The checkpoint to go on from.
    pub start_from: Option<PathBuf>,
    /// Whether that checkpoint is another trial's, from which this one must part ways.
    pub branches: bool,
    /// Checkpoints are written at this path, followed by their step count.
    pub checkpoint_stem: PathBuf,
    /// Whether to leave a checkpoint at the end.
    pub may_go_on: bool,
    pub allowance: Allowance,
    pub validation: Validation,
    pub seeds: Seeds,
    pub episode_cap: u64,
    pub by_metric: bool,
    /// Whether a reward designer wants to know how poor episodes ended.
    pub keeps_endings: bool,
    /// Whether training and validation must take turns with one instance.
    pub one_instance: bool,
    /// What is already done, if the segment was interrupted.
    pub so_far: Report,
}

/// Counts are totals up to this point.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CurvePoint {
    pub train_steps: u64,
    pub env_steps: u64,
    pub secs: f64,
    pub validation: Option<f64>,
    /// The mean return of the training episodes since the last point.
    pub training_return: Option<f64>,
    /// What each term of the reward formula paid in such an episode.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub terms: Vec<f64>,
    /// The episodes that were begun on each level since the last point.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub practice: Vec<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Best {
    /// The learner's steps when this policy was taken.
    pub train_steps: u64,
    pub score: Option<Estimate>,
    pub episode_steps: f64,
    pub longest_episode: u64,
    /// The time that a step of playing it took.
    pub step_secs: f64,
}

/// Counts start at the segment's start.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    pub train_steps: u64,
    pub env_steps: u64,
    pub secs: f64,
    pub train_secs: f64,
    pub curve: Vec<CurvePoint>,
    pub best: Option<Best>,
    pub evolved: Option<Config>,
    /// Of the poorer episodes in the latest validation.
    #[serde(default)]
    pub ending: Option<Ending>,
    /// The steps and seconds that the latest validation episode took, on average.
    pub episode_cost: Option<(f64, f64)>,
    pub checkpoint: Option<PathBuf>,
    pub finished: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Report {
    pub progress: Progress,
    /// The file of the best policy, or empty.
    #[serde(with = "serde_bytes")]
    pub policy: Vec<u8>,
}

struct Runner<'a> {
    plan: &'a Segment,
    source: &'a mut dyn Source,
    monitor: &'a Monitor,
    learner: Learner,
    training: Option<Episodes>,
    report: Report,
    started: Instant,
    next_snapshot_secs: f64,
    /// The learner's steps at which the schedule is next looked at.
    next_change: u64,
}

impl Segment {
    /// Applies the changes that are due, and returns when the next one is.
    fn follow_schedule(&self, learner: &mut Learner) -> Result<u64, Failure> {
        let due = Change::apply(&self.schedule, &self.config, learner.steps())
            .map_err(|problem| Failure::new(Cause::Settings, problem))?;
        if due != *learner.config() {
            learner.reconfigure(&due)?;
        }
        Ok(self
            .schedule
            .iter()
            .map(|change| change.at_steps)
            .filter(|&steps| steps > learner.steps())
            .min()
            .unwrap_or(u64::MAX))
    }

    pub(super) fn run(
        self,
        source: &mut dyn Source,
        monitor: &Monitor,
        snapshot: &mut dyn FnMut(Report),
    ) -> Result<Report, Failure> {
        let started = Instant::now();
        monitor.set_env_steps(self.so_far.progress.env_steps);
        let learner = match self.so_far.progress.checkpoint.as_ref().or(self.start_from.as_ref()) {
            Some(path) => {
                let bytes = std::fs::read(path).map_err(|error| {
                    Failure::new(Cause::Settings, format!("cannot read {}: {error}", path.display()))
                })?;
                let mut learner = Learner::load(&bytes, Some(&self.config))?;
                if self.branches && self.so_far.progress.checkpoint.is_none() {
                    learner.reseed(self.seed);
                }
                learner
            }
            None => Learner::new(self.config.clone(), self.spaces.clone(), self.seed, self.planned_steps)?,
        };
        let (report, next_snapshot_secs) = (self.so_far.clone(), self.so_far.progress.secs + SNAPSHOT_SECS);
        let mut runner = Runner {
            plan: &self,
            source,
            monitor,
            learner,
            training: None,
            report,
            started,
            next_snapshot_secs,
            next_change: 0,
        };
        match runner.work(snapshot) {
            Ok(()) => runner.report.progress.finished = true,
            Err(Failure { cause: Cause::Stopped, .. }) => runner.keep_any_policy()?,
            Err(failure) => return Err(failure),
        }
        if self.may_go_on || !runner.report.progress.finished {
            runner.save()?;
        } else {
            runner.report.progress.checkpoint = None;
        }
        runner.report.progress.secs = runner.secs();
        Ok(runner.report)
    }
}

impl Runner<'_> {
    fn secs(&self) -> f64 {
        self.plan.so_far.progress.secs + self.started.elapsed().as_secs_f64()
    }

    fn work(&mut self, snapshot: &mut dyn FnMut(Report)) -> Result<(), Failure> {
        let Validation { points, episodes, confirming_episodes, .. } = self.plan.validation;
        for point in self.report.progress.curve.len() + 1..=points {
            self.train((point as f64) / points as f64, snapshot)?;
            let mut model = self.learner.policy()?;
            let mut played = self.validate(&model, 0, episodes)?;
            // A greedy policy can be stuck where its sampling twin is not. Once a segment is enough to find that out.
            if point == points && confirming_episodes > 0 && model.head.can_sample() {
                let sampling = Model { samples: true, ..model.clone() };
                let sampled = self.validate(&sampling, 0, episodes)?;
                if !sampled.scores.is_empty() && mean(&sampled.scores) > mean(&played.scores) {
                    (model, played) = (sampling, sampled);
                }
            }
            self.record(model, &played);
        }
        if confirming_episodes > 0 {
            let policy =
                Policy::from_bytes(&self.report.policy).map_err(|error| Failure::new(Cause::Settings, error))?;
            let played = self.validate(policy.model(), CONFIRMING_FROM, confirming_episodes)?;
            if let Some(best) = self.report.progress.best.as_mut().filter(|_| !played.scores.is_empty()) {
                *best = Best::of(best.train_steps, &played);
            }
        }
        Ok(())
    }

    /// What may be spent before the closing validation, in steps and in seconds.
    fn training_limits(&self) -> (f64, f64) {
        let (Allowance { env_steps, secs, .. }, validation) = (self.plan.allowance, self.plan.validation);
        let twins = if validation.confirming_episodes > 0 { 2 } else { 1 };
        let closing = (twins * validation.episodes + validation.confirming_episodes) as f64;
        let (steps_each, secs_each) = self.report.progress.episode_cost.unwrap_or((0.0, 0.0));
        let before = |limit: f64, needed: f64| limit - needed.clamp(0.03 * limit, 0.4 * limit);
        let steps_each = steps_each.max(validation.episode_steps as f64);
        (
            env_steps.map_or(f64::INFINITY, |steps| {
                before(steps as f64, closing * steps_each + self.plan.config.settings().n_envs as f64)
            }),
            secs.map_or(f64::INFINITY, |secs| before(secs, closing * secs_each)),
        )
    }

    /// Trains until `share` of the allowance is used.
    fn train(&mut self, share: f64, snapshot: &mut dyn FnMut(Report)) -> Result<(), Failure> {
        let (steps, secs) = self.training_limits();
        let train_steps =
            self.plan.allowance.train_steps.map_or(u64::MAX, |steps| (share * steps as f64).round() as u64);
        // With one instance, validation waits for an episode's end, within reason.
        let mut patience = if self.plan.one_instance && self.plan.validation.episodes > 0 && share < 1.0 {
            self.plan.validation.episode_steps
        } else {
            0
        };
        let mut mid_episode = false;
        let mut episodes = match self.training.take() {
            Some(episodes) => episodes,
            None => {
                let batch = self.source.open(Role::Training, self.plan.config.settings().n_envs)?;
                let mut episodes = Episodes::new(batch, self.plan.episode_cap);
                self.learner.attach(&mut episodes)?;
                episodes
            }
        };
        let mut now = self.secs();
        while !self.monitor.is_stopped() {
            let progress = &mut self.report.progress;
            if progress.train_steps >= train_steps || progress.env_steps as f64 >= share * steps || now >= share * secs
            {
                if !mid_episode || patience == 0 || progress.env_steps as f64 >= steps || now >= secs {
                    break;
                }
                patience -= 1;
            }
            let before = self.learner.steps();
            if before >= self.next_change {
                self.next_change = self.plan.follow_schedule(&mut self.learner)?;
            }
            mid_episode = !self.learner.step(&mut episodes)?;
            let taken = self.learner.steps() - before;
            (progress.train_steps, progress.env_steps) = (progress.train_steps + taken, progress.env_steps + taken);
            self.monitor.add_env_steps(taken);
            let later = self.secs();
            self.report.progress.train_secs += later - now;
            now = later;
            if now >= self.next_snapshot_secs {
                self.training = Some(episodes);
                self.save()?;
                snapshot(self.report.clone());
                episodes = self.training.take().expect("saving leaves the batch in place");
                now = self.secs();
                self.next_snapshot_secs = now + SNAPSHOT_SECS.max(50.0 * (now - later));
            }
        }
        self.training = Some(episodes);
        self.monitor.go_on()
    }

    fn validate(&mut self, model: &Model, skip: u64, episodes: usize) -> Result<Played, Failure> {
        if episodes == 0 {
            return Ok(Played::default());
        }
        if self.plan.one_instance {
            self.training = None;
        }
        let (Allowance { env_steps, secs, .. }, progress) = (self.plan.allowance, &self.report.progress);
        let plan = Evaluation {
            policy: Vec::new(),
            samples: model.samples,
            seeds: self.plan.seeds.skip(skip),
            episodes,
            episode_cap: self.plan.episode_cap,
            by_metric: self.plan.by_metric,
            // Episodes can grow a hundredfold longer as a policy learns to survive.
            soft_steps: Some(2 * episodes as u64 * self.plan.validation.episode_steps),
            soft_secs: secs.map(|secs| 1.02 * secs - self.secs()),
            hard_steps: env_steps.map(|steps| steps.saturating_sub(progress.env_steps)),
            disturbance: Default::default(),
            measures_spread: false,
            keeps_endings: self.plan.keeps_endings,
        };
        let mut batch = Episodes::new(self.source.open(Role::Validation, 1)?, self.plan.episode_cap);
        let played = play(Some(model), &plan, &mut batch, self.monitor)?;
        self.monitor.go_on()?;
        self.report.progress.env_steps += played.steps;
        if let count @ 1.. = played.scores.len() {
            self.report.progress.episode_cost = Some((played.steps as f64 / count as f64, played.secs / count as f64));
        }
        Ok(played)
    }

    fn record(&mut self, model: Model, played: &Played) {
        let finished = self.training.as_mut().map(Episodes::take_finished).unwrap_or_default();
        let episode_steps = (finished.episodes > 0).then(|| finished.steps as f64 / finished.episodes as f64);
        let terms =
            self.learner.take_earnings().into_iter().filter_map(|each_step| Some(each_step * episode_steps?)).collect();
        let (secs, progress) = (self.secs(), &mut self.report.progress);
        let mut candidate = Best::of(self.learner.steps(), played);
        if played.scores.is_empty() {
            candidate.episode_steps = episode_steps.or(progress.best.map(|best| best.episode_steps)).unwrap_or(0.0);
        }
        let score = |best: Best| best.score.map(|score| score.mean);
        progress.ending = played.poor_ending();
        progress.curve.push(CurvePoint {
            train_steps: progress.train_steps,
            env_steps: progress.env_steps,
            secs,
            validation: score(candidate),
            training_return: (finished.episodes > 0).then(|| finished.total_reward / finished.episodes as f64),
            terms,
            practice: self.learner.take_practice(),
        });
        // Of equals the later wins: it has seen more.
        if score(candidate) >= progress.best.and_then(score) {
            (progress.best, self.report.policy) = (Some(candidate), Policy::from_model(model).to_bytes());
            progress.evolved = self.learner.evolved().cloned();
        }
    }

    /// A segment that is stopped before its first validation still leaves something to use.
    fn keep_any_policy(&mut self) -> Result<(), Failure> {
        if self.report.policy.is_empty() {
            self.report.policy = Policy::from_model(self.learner.policy()?).to_bytes();
            self.report.progress.best = Some(Best::of(self.learner.steps(), &Played::default()));
        }
        Ok(())
    }

    fn save(&mut self) -> Result<(), Failure> {
        self.learner.policy()?;
        let mut path = self.plan.checkpoint_stem.clone().into_os_string();
        path.push(format!("-{}.safetensors", self.learner.steps()));
        stream_atomically(path.as_ref(), |file| self.learner.save(self.training.as_ref(), file))?;
        (self.report.progress.checkpoint, self.report.progress.secs) = (Some(path.into()), self.secs());
        Ok(())
    }
}

impl Best {
    fn of(train_steps: u64, played: &Played) -> Self {
        Self {
            train_steps,
            score: (!played.scores.is_empty()).then(|| Estimate::of(&played.scores)),
            episode_steps: played.steps as f64 / played.scores.len().max(1) as f64,
            longest_episode: played.longest,
            step_secs: played.secs / played.steps.max(1) as f64,
        }
    }
}
