//! One segment of a trial: train, validate along the way, keep the best policy, and confirm it on fresh episodes.

use std::path::Path;
use std::time::Instant;

use rlsmith_base::files::stream_atomically;
use rlsmith_base::{Cause, Failure, Role, Seeds};
use rlsmith_engine::{
    Allowance, Best, CurvePoint, Direction, JobFiles, Merge, Merit, Message, Monitor, ScoreRequest, SegmentPlan,
    SegmentResult, Snapshots, Validation,
};
use rlsmith_env::{Episodes, Failures, Spaces};
use rlsmith_learn::{Config, Learner};
use rlsmith_logs::Logs;
use rlsmith_policy::Policy;
use rlsmith_policy::internal::Model;
use rlsmith_search::statistics::Estimate;
use serde::{Deserialize, Serialize};

use super::head_start::{FEWEST_STEPS, HeadStart};
use super::play::poor_ending;
use super::{Actor, Evaluation, Keeping, Played, play};
use crate::detail::TrialDetail;
use crate::schedule;
use crate::schedule::Change;
use crate::sources::{Handling, Source};

/// Snapshots are at least this far apart, and further if writing them would take over a fiftieth of the time.
const SNAPSHOT_SECS: f64 = 10.0;
/// Episodes that confirm a policy start this far along the validation seeds, clear of those that picked it.
const CONFIRMING_FROM: u64 = 1_000_000;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Segment {
    pub trial: usize,
    pub config: Config,
    pub schedule: Vec<Change>,
    pub spaces: Spaces,
    pub seed: u64,
    pub planned_steps: u64,
    /// Whether the checkpoint that it starts from is another trial's, from which this one must part ways.
    pub branches: bool,
    pub plan: SegmentPlan,
    pub seeds: Seeds,
    pub episode_cap: u64,
    pub by_metric: bool,
    pub failed_score: f64,
    pub handling: Handling,
    pub has_baseline: bool,
    /// Whether a reward designer wants to know how poor episodes ended.
    pub keeps_endings: bool,
    /// Whether training and validation must take turns with the same instances.
    pub one_instance: bool,
    /// What is already done, if the segment was interrupted.
    pub so_far: SegmentResult<TrialDetail>,
}

struct SegmentRun<'a> {
    job: &'a Segment,
    folder: &'a Path,
    source: &'a mut dyn Source,
    monitor: &'a Monitor,
    learner: Learner,
    training: Option<Episodes>,
    result: SegmentResult<TrialDetail>,
    started: Instant,
    next_snapshot_secs: f64,
    /// The learner's steps at which the schedule is next looked at.
    next_change: u64,
}

impl Segment {
    /// Applies the changes that are due, and returns when the next one is.
    fn follow_schedule(&self, learner: &mut Learner) -> Result<u64, Failure> {
        let due = schedule::apply(&self.schedule, &self.config, learner.steps())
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

    fn learner(&self, checkpoint: Option<&Path>, monitor: &Monitor) -> Result<Learner, Failure> {
        let config = self.config.clone();
        let spaces = self.spaces.clone();
        let loading = checkpoint.and_then(|path| path.metadata().ok()).map_or(0, |file| 3 * file.len());
        monitor.expect_memory(move |steps| loading as f64 + 2.0 * rlsmith_learn::memory_bytes(&config, &spaces, steps));
        let Some(path) = checkpoint else {
            return Ok(Learner::new(self.config.clone(), self.spaces.clone(), self.seed, self.planned_steps)?);
        };
        let bytes = std::fs::read(path)
            .map_err(|error| Failure::new(Cause::Settings, format!("cannot read {}: {error}", path.display())))?;
        let mut learner = Learner::load(&bytes, Some(&self.config))?;
        if self.branches && self.so_far.progress.checkpoint.is_none() {
            learner.reseed(self.seed);
        }
        Ok(learner)
    }

    pub(super) fn run(
        self,
        source: &mut dyn Source,
        logs: Option<&Logs>,
        files: &JobFiles,
        monitor: &Monitor,
        mut snapshots: Snapshots,
    ) -> Result<SegmentResult<TrialDetail>, Failure> {
        let started = Instant::now();
        source.handle(self.handling);
        monitor.set_env_steps(self.so_far.progress.env_steps);
        let mut run = SegmentRun {
            job: &self,
            folder: &files.folder,
            source,
            monitor,
            learner: self.learner(files.checkpoint.as_deref(), monitor)?,
            training: None,
            result: self.so_far.clone(),
            started,
            next_snapshot_secs: self.so_far.progress.secs + SNAPSHOT_SECS,
            next_change: 0,
        };
        match run.give_head_start(logs).and_then(|()| run.work(&mut snapshots)) {
            Ok(()) => run.result.progress.finished = true,
            Err(Failure { cause: Cause::Stopped, .. }) => run.keep_any_policy()?,
            Err(failure) => return Err(failure),
        }
        if self.plan.may_go_on || !run.result.progress.finished {
            run.save()?;
        } else {
            run.result.progress.checkpoint = None;
        }
        run.result.progress.secs = run.secs();
        Ok(run.result)
    }
}

impl SegmentRun<'_> {
    fn secs(&self) -> f64 {
        self.job.so_far.progress.secs + self.started.elapsed().as_secs_f64()
    }

    fn open_training(&mut self) -> Result<Episodes, Failure> {
        let batch = self.source.open(Role::Training, self.job.config.settings().n_envs)?;
        let mut episodes = Episodes::new(batch, self.job.episode_cap);
        self.learner.attach(&mut episodes)?;
        Ok(episodes)
    }

    /// It takes up to half of a new trial's first segment. The clone is validated too, since training may spoil it.
    fn give_head_start(&mut self, logs: Option<&Logs>) -> Result<(), Failure> {
        let job = self.job;
        if self.learner.steps() > 0
            || matches!(job.config.settings().head_start.as_str(), "" | "none")
            || !(job.has_baseline || logs.is_some())
        {
            return Ok(());
        }
        let (steps, secs) = self.training_limits();
        let steps = steps.min(job.plan.allowance.train_steps.map_or(f64::MAX, |steps| steps as f64));
        let mut episodes = self.open_training()?;
        let controller = job.has_baseline.then(|| self.source.controller(episodes.spaces(), episodes.instances()));
        let head_start = HeadStart {
            controller: controller.transpose()?,
            logs,
            steps: (steps / 2.0).max(steps.min(FEWEST_STEPS)),
            secs: secs / 2.0,
        };
        let before = self.secs();
        head_start.give(&mut self.learner, &mut episodes, job.planned_steps, self.monitor)?;
        self.result.progress.train_secs += self.secs() - before;
        self.result.progress.train_steps += self.learner.steps();
        self.result.progress.env_steps += self.learner.steps();
        self.result.progress.detail.failures.add(episodes.failures());
        drop(episodes);
        self.monitor.go_on()?;
        let Validation { points, episodes, .. } = job.plan.validation;
        if points > 1 && episodes > 0 && self.result.progress.curve.is_empty() {
            let model = self.learner.policy()?;
            let played = self.validate(&model, 0, episodes)?;
            self.record(model, &played);
            self.result.progress.best.iter_mut().for_each(|best| best.is_clone = best.score.is_some());
        }
        Ok(())
    }

    fn work(&mut self, snapshots: &mut Snapshots) -> Result<(), Failure> {
        let Validation { points, episodes, confirming_episodes, .. } = self.job.plan.validation;
        for point in self.result.progress.curve.len() + 1..=points {
            self.train((point as f64) / points as f64, snapshots)?;
            let mut model = self.learner.policy()?;
            let progress = &self.result.progress;
            let spent = progress.env_steps.saturating_sub(progress.train_steps);
            let is_skipped = self.validation_costs_training() && self.job.plan.validation.is_overspent(point, spent);
            let mut played = self.validate(&model, 0, if is_skipped { 0 } else { episodes })?;
            // A policy can be stuck when greedy and not when sampling. Once a segment is enough to find that out.
            if point == points && confirming_episodes > 0 && model.head.can_sample() {
                let sampling = Model { samples: true, ..model.clone() };
                let sampled = self.validate(&sampling, 0, episodes)?;
                if merit(Some(best_of(0, &sampled))) > merit(Some(best_of(0, &played))) {
                    model = sampling;
                    played = sampled;
                }
            }
            self.record(model, &played);
        }
        if confirming_episodes > 0 {
            let confirming_episodes = self.closing_validation().confirming_episodes;
            let policy =
                Policy::from_bytes(&self.result.artifact).map_err(|error| Failure::new(Cause::Settings, error))?;
            let played = self.validate(policy.model(), CONFIRMING_FROM, confirming_episodes)?;
            if let Some(best) = self.result.progress.best.as_mut().filter(|_| !played.values.is_empty()) {
                let confirmed = best_of(best.train_steps, &played);
                let worst = confirmed.worst.into_iter().chain(best.worst).reduce(f64::min);
                *best = Best { worst, is_clone: best.is_clone, ..confirmed };
                self.result.progress.detail.figures = played.measures.mean_figures();
            }
        }
        Ok(())
    }

    /// Whether the two share one allowance. Episodes that grow longer must then not crowd the training out, which would
    /// set back a search's first trials against the later ones, whose plans know the new length.
    fn validation_costs_training(&self) -> bool {
        self.job.plan.allowance.train_steps.is_none()
    }

    fn closing_validation(&self) -> Validation {
        let planned = self.job.plan.validation;
        let cost = self.result.progress.episode_cost.filter(|_| self.validation_costs_training());
        cost.map_or(planned, |(steps, _)| planned.for_episodes_of(steps))
    }

    /// What may be spent before the closing validation, in steps and in seconds.
    fn training_limits(&self) -> (f64, f64) {
        let Allowance { env_steps, secs, .. } = self.job.plan.allowance;
        let validation = self.closing_validation();
        let variants = if validation.confirming_episodes > 0 { 2 } else { 1 };
        let closing = (variants * validation.episodes + validation.confirming_episodes) as f64;
        let (steps_each, secs_each) = self.result.progress.episode_cost.unwrap_or((0.0, 0.0));
        let before = |limit: f64, needed: f64| limit - needed.clamp(0.03 * limit, 0.4 * limit);
        let steps_each = steps_each.max(validation.episode_steps as f64);
        (
            env_steps.map_or(f64::INFINITY, |steps| {
                before(steps as f64, closing * steps_each + self.job.config.settings().n_envs as f64)
            }),
            secs.map_or(f64::INFINITY, |secs| before(secs, closing * secs_each)),
        )
    }

    /// Trains until `share` of the allowance is used.
    fn train(&mut self, share: f64, snapshots: &mut Snapshots) -> Result<(), Failure> {
        let (steps, secs) = self.training_limits();
        let train_steps =
            self.job.plan.allowance.train_steps.map_or(u64::MAX, |steps| (share * steps as f64).round() as u64);
        // With one instance, validation waits for an episode's end, within reason.
        let mut patience = if self.job.one_instance && self.job.plan.validation.episodes > 0 && share < 1.0 {
            self.job.plan.validation.episode_steps
        } else {
            0
        };
        let mut mid_episode = false;
        let mut episodes = match self.training.take() {
            Some(episodes) => episodes,
            None => self.open_training()?,
        };
        let failed_before = episodes.failures().count;
        let mut now = self.secs();
        while !self.monitor.is_stopped() {
            let progress = &mut self.result.progress;
            if progress.train_steps >= train_steps || progress.env_steps as f64 >= share * steps || now >= share * secs
            {
                if !mid_episode || patience == 0 || progress.env_steps as f64 >= steps || now >= secs {
                    break;
                }
                patience -= 1;
            }
            let before = self.learner.steps();
            if before >= self.next_change {
                self.next_change = self.job.follow_schedule(&mut self.learner)?;
            }
            mid_episode = !self.learner.step(&mut episodes)?;
            let taken = self.learner.steps() - before;
            progress.train_steps += taken;
            progress.env_steps += taken;
            self.monitor.add_env_steps(taken);
            let later = self.secs();
            self.result.progress.train_secs += later - now;
            now = later;
            if now >= self.next_snapshot_secs
                && let Some(send) = snapshots
            {
                self.training = Some(episodes);
                self.save()?;
                send(Message::new(&self.result));
                episodes = self.training.take().expect("saving leaves the batch in place");
                now = self.secs();
                self.next_snapshot_secs = now + SNAPSHOT_SECS.max(50.0 * (now - later));
            }
        }
        let failures = episodes.failures().clone();
        self.result.progress.detail.failures.add(&Failures { count: failures.count - failed_before, ..failures });
        self.training = Some(episodes);
        self.monitor.go_on()
    }

    fn validate(&mut self, model: &Model, skip: u64, episodes: usize) -> Result<Played, Failure> {
        if episodes == 0 {
            return Ok(Played::default());
        }
        if self.job.one_instance {
            self.training = None;
        }
        let Allowance { env_steps, secs, .. } = self.job.plan.allowance;
        let progress = &self.result.progress;
        let most_steps = env_steps.map(|steps| steps.saturating_sub(progress.env_steps));
        let request = ScoreRequest { seeds: self.job.seeds.skip(skip), first: 0, episodes, most_steps };
        let evaluation = Evaluation {
            // Episodes can grow a hundredfold longer as a policy learns to survive.
            soft_steps: Some(2 * episodes as u64 * self.job.plan.validation.episode_steps),
            soft_secs: secs.map(|secs| 1.02 * secs - self.secs()),
            keeping: if self.job.keeps_endings { Keeping::Endings } else { Keeping::Nothing },
            failed_score: Some(self.job.failed_score),
            handling: self.job.handling,
            ..Evaluation::new(request, self.job.episode_cap, self.job.by_metric)
        };
        let mut batch =
            Episodes::new(self.source.open(Role::Validation, evaluation.instances())?, self.job.episode_cap);
        let mut played = play(Actor::Model(model), &evaluation, &mut batch, self.monitor)?;
        Merge::settle(&mut played, &request);
        self.result.progress.detail.failures.add(&played.measures.failures);
        self.monitor.go_on()?;
        self.result.progress.env_steps += played.steps;
        if let count @ 1.. = played.values.len() {
            self.result.progress.episode_cost =
                Some((played.steps as f64 / count as f64, played.measures.secs / count as f64));
        }
        Ok(played)
    }

    fn record(&mut self, model: Model, played: &Played) {
        let finished = self.training.as_mut().map(Episodes::take_finished).unwrap_or_default();
        let episode_steps = (finished.episodes > 0).then(|| finished.steps as f64 / finished.episodes as f64);
        let terms =
            self.learner.take_earnings().into_iter().filter_map(|each_step| Some(each_step * episode_steps?)).collect();
        let secs = self.secs();
        let progress = &mut self.result.progress;
        let mut candidate = best_of(self.learner.steps(), played);
        if played.values.is_empty() {
            candidate.episode_steps = episode_steps.or(progress.best.map(|best| best.episode_steps)).unwrap_or(0.0);
        }
        progress.detail.ending = poor_ending(played);
        progress.curve.push(CurvePoint {
            train_steps: progress.train_steps,
            env_steps: progress.env_steps,
            secs,
            validation: candidate.mean(),
            excess: candidate.excess,
            training_return: (finished.episodes > 0).then(|| finished.total_reward / finished.episodes as f64),
            terms,
            practice: self.learner.take_practice(),
        });
        if candidate.replaces(progress.best, Direction::Maximise) {
            progress.best = Some(candidate);
            self.result.artifact = Policy::from_model(model).to_bytes();
            progress.detail.figures = played.measures.mean_figures();
            progress.detail.evolved = self.learner.evolved().cloned();
        }
    }

    /// A segment that is stopped before its first validation still leaves something to use.
    fn keep_any_policy(&mut self) -> Result<(), Failure> {
        if self.result.artifact.is_empty() {
            self.result.artifact = Policy::from_model(self.learner.policy()?).to_bytes();
            self.result.progress.best = Some(best_of(self.learner.steps(), &Played::default()));
        }
        Ok(())
    }

    fn save(&mut self) -> Result<(), Failure> {
        self.learner.policy()?;
        let name = format!("trial-{}-{}.safetensors", self.job.trial, self.learner.steps());
        stream_atomically(&self.folder.join(&name), |file| self.learner.save(self.training.as_ref(), file))?;
        self.result.progress.checkpoint = Some(name.into());
        self.result.progress.secs = self.secs();
        Ok(())
    }
}

fn merit(best: Option<Best>) -> Merit {
    Merit::of(Direction::Maximise, best)
}

fn best_of(train_steps: u64, played: &Played) -> Best {
    Best {
        train_steps,
        score: (!played.values.is_empty()).then(|| Estimate::of(&played.values)),
        episode_steps: played.steps as f64 / played.values.len().max(1) as f64,
        longest_episode: played.measures.episodes.iter().map(|episode| episode.length).max().unwrap_or(0),
        excess: if played.values.is_empty() { 0.0 } else { played.measures.excess() },
        is_clone: false,
        worst: played.values.iter().copied().reduce(f64::min),
        step_secs: played.measures.secs / played.steps.max(1) as f64,
    }
}
