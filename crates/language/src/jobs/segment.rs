//! One segment of a trial: it trains, and then validates once.

use std::path::PathBuf;
use std::time::Instant;

use rayon::ThreadPool;
use rlsmith_base::files::write_atomically;
use rlsmith_base::{Cause, Failure};
use rlsmith_engine::{Assignment, Best, CurvePoint, JobFiles, Message, Progress, SegmentResult, Snapshots};
use rlsmith_search::statistics::Estimate;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::score::{read_adapted, score};
use crate::adapted::Adapted;
use crate::context::Context;
use crate::detail::Detail;
use crate::methods::{Config, Learner, Method, OnTrl, Rewriting, Trainee, find_examples};

/// Snapshots are at least this far apart, and take at most a fiftieth of the time.
const SNAPSHOT_SECS: f64 = 10.0;
/// A search gives up on a segment once this many groups have taught nothing, and none anything.
const BARREN_GROUPS: u64 = 48;
/// The shares of a cap on tokens that training and validation leave unspent.
pub const KEPT_BY_TRAINING: f64 = 0.55;
pub const KEPT_FOR_TEST: f64 = 0.45;

#[derive(Serialize, Deserialize)]
pub struct Segment {
    pub trial: usize,
    pub config: Config,
    pub seed: u64,
    /// The adapted model to begin with, unless there is a checkpoint or it is the original.
    pub start: Option<ByteBuf>,
    pub assignment: Assignment<Detail>,
    /// What its validation is expected to take.
    pub validation_secs: f64,
    /// Under a cap, the most that a row may cost with a new prompt, so that the test can be paid for.
    pub most_row_tokens: Option<f64>,
}

struct Running<'a, 'b> {
    job: &'a Segment,
    context: &'a mut Context<'b>,
    pool: &'a ThreadPool,
    progress: Progress<Detail>,
    started: Instant,
}

impl Segment {
    pub(super) fn run(
        &self,
        context: &mut Context,
        pool: &ThreadPool,
        files: &JobFiles,
        snapshots: Snapshots,
    ) -> Result<SegmentResult<Detail>, Failure> {
        let progress = self.assignment.so_far.progress.clone();
        context.checker.checks = progress.detail.checks.clone();
        let running = Running { job: self, context, pool, progress, started: Instant::now() };
        running.context.workspace.ledger.keep_back(KEPT_BY_TRAINING);
        if self.config.method == Method::Prompt && self.config.is("rewriting", "none") {
            return running.choose_examples();
        }
        running.train(files, snapshots)
    }
}

impl<'b> Running<'_, 'b> {
    fn secs(&self) -> f64 {
        self.job.assignment.so_far.progress.secs + self.started.elapsed().as_secs_f64()
    }

    /// What the allowance leaves for training.
    fn secs_left(&self) -> f64 {
        self.job.assignment.plan.allowance.secs.map_or(f64::MAX, |secs| secs - self.job.validation_secs - self.secs())
    }

    fn start(&self) -> Result<Adapted, Failure> {
        match &self.job.start {
            Some(bytes) => read_adapted(bytes, self.context),
            None => Ok(self.context.workspace.original.clone()),
        }
    }

    fn choose_examples(mut self) -> Result<SegmentResult<Detail>, Failure> {
        let start = self.start()?;
        let secs = self.secs_left();
        let has_time = || self.started.elapsed().as_secs_f64() < secs;
        let Segment { config, seed, .. } = self.job;
        let seen = &mut self.progress.detail.samples;
        let adapted = self.pool.install(|| find_examples(config, *seed, start, self.context, seen, &has_time))?;
        self.progress.env_steps = self.progress.detail.samples.replies;
        self.progress.train_secs = self.secs();
        self.validate(&adapted, 0)?;
        Ok(self.result(Some(&adapted)))
    }

    fn trainee(&self, files: &JobFiles) -> Result<Box<dyn Trainee + 'b>, Failure> {
        let (config, seed, workspace) = (self.job.config.clone(), self.job.seed, self.context.workspace);
        let read = |path: &PathBuf| {
            std::fs::read(path).map_err(|error| Failure::new(Cause::Settings, format!("{}: {error}", path.display())))
        };
        let most = self.job.most_row_tokens;
        let checkpoint = files.checkpoint.as_ref().map(read).transpose()?;
        if let Some(trl) = workspace.speaker.trl().filter(|_| config.method != Method::Prompt) {
            return Ok(Box::new(match checkpoint {
                Some(bytes) => OnTrl::from_bytes(trl, &bytes, config, seed)?,
                None => OnTrl::new(trl, config, seed, self.start()?),
            }));
        }
        Ok(match (config.method, checkpoint) {
            (Method::Prompt, None) => Box::new(Rewriting::new(config, seed, self.start()?, most, workspace)),
            (Method::Prompt, Some(bytes)) => Box::new(Rewriting::from_bytes(&bytes, config, seed, most, workspace)?),
            (_, None) => Box::new(Learner::new(config, seed, self.start()?, workspace)?),
            (_, Some(bytes)) => Box::new(Learner::from_bytes(&bytes, config, seed, workspace)?),
        })
    }

    fn may_step(&self) -> bool {
        let plan = &self.job.assignment.plan;
        let Progress { train_steps, train_secs, detail, .. } = &self.progress;
        let is_barren = detail.samples.groups >= BARREN_GROUPS && detail.samples.mixed_groups == 0;
        *train_steps == 0
            || (plan.allowance.train_steps.is_none_or(|most| *train_steps < most)
                && self.secs_left() > train_secs / *train_steps as f64
                && !(is_barren && plan.may_go_on))
    }

    fn train(mut self, files: &JobFiles, mut snapshots: Snapshots) -> Result<SegmentResult<Detail>, Failure> {
        let mut learner = self.trainee(files)?;
        let ledger = &self.context.workspace.ledger;
        let mut next_snapshot = self.secs() + SNAPSHOT_SECS;
        while self.may_step() && !learner.is_done() {
            let before = self.secs();
            let seen = &mut self.progress.detail.samples;
            match self.pool.install(|| learner.step(self.context, seen)) {
                // The snapshot stands, if the step could not be undone.
                Err(failure) if !learner.is_whole() => return Err(failure),
                Err(failure) if failure.is_stop() => return self.save(&*learner, files).map(|()| self.result(None)),
                Err(_) if ledger.has_refused(KEPT_BY_TRAINING) => break,
                stepped => stepped?,
            }
            self.progress.train_steps += 1;
            self.progress.train_secs += self.secs() - before;
            self.progress.env_steps = self.progress.detail.samples.replies;
            self.context.monitor.set_env_steps(self.progress.env_steps);
            if let Some(send) = snapshots.as_mut().filter(|_| self.secs() >= next_snapshot && self.may_step()) {
                let before = self.secs();
                learner.settle(self.context, false)?;
                self.save(&*learner, files)?;
                send(Message::new(&self.result(None)));
                next_snapshot = self.secs() + SNAPSHOT_SECS.max(50.0 * (self.secs() - before));
            }
        }
        learner.settle(self.context, true)?;
        let adapted = learner.adapted();
        match self.validate(&adapted, learner.steps()) {
            Err(failure) if failure.is_stop() => {}
            validated => validated?,
        }
        if self.job.assignment.plan.may_go_on && !learner.is_done() || !self.progress.finished {
            self.save(&*learner, files)?;
        }
        Ok(self.result(self.progress.finished.then_some(&adapted)))
    }

    fn save(&mut self, learner: &dyn Trainee, files: &JobFiles) -> Result<(), Failure> {
        let name = PathBuf::from(format!("trial-{}-{}.safetensors", self.job.trial, learner.steps()));
        let path = files.folder.join(&name);
        write_atomically(&path, &learner.to_bytes())
            .map_err(|error| Failure::new(Cause::Storage, format!("cannot write {}: {error}", path.display())))?;
        self.progress.checkpoint = Some(name);
        Ok(())
    }

    /// With no rows to validate on, the model is kept as it is.
    fn validate(&mut self, adapted: &Adapted, train_steps: u64) -> Result<(), Failure> {
        self.context.workspace.ledger.keep_back(KEPT_FOR_TEST);
        let all = &self.context.workspace.data.validation;
        let rows = &all[..self.job.assignment.plan.validation.episodes.min(all.len())];
        let scores = self.pool.install(|| score(adapted, rows, self.context, None))?;
        let estimate = (!rows.is_empty()).then(|| Estimate::of(&scores.values));
        let secs = self.secs();
        let progress = &mut self.progress;
        let samples = progress.detail.samples;
        progress.detail.sameness = scores.measures.commonest_reply().map_or(0.0, |own| own.1);
        progress.env_steps += rows.len() as u64;
        progress.curve.push(CurvePoint {
            train_steps: progress.train_steps,
            env_steps: progress.env_steps,
            secs,
            validation: estimate.map(|estimate| estimate.mean),
            training_return: (samples.groups > 0).then(|| samples.reward_sum / samples.replies.max(1) as f64),
            ..CurvePoint::default()
        });
        let step_secs = scores.measures.secs / rows.len().max(1) as f64;
        progress.best = Some(Best {
            train_steps,
            score: estimate,
            episode_steps: 1.0,
            longest_episode: 1,
            step_secs,
            ..Best::default()
        });
        progress.finished = true;
        Ok(())
    }

    fn result(&self, adapted: Option<&Adapted>) -> SegmentResult<Detail> {
        let mut progress = Progress { secs: self.secs(), ..self.progress.clone() };
        progress.detail.checks = self.context.checker.checks.clone();
        SegmentResult { progress, artifact: adapted.map_or(Vec::new(), Adapted::to_bytes), is_pruned: false }
    }
}
