//! Gives every batch of an environment its task's names and variations, and works out an aggregate metric.

use rlsmith_base::Role;
use rlsmith_env::formula::{Aggregate, Meter};
use rlsmith_env::{BatchEnv, EnvError, Frame, InfoTally, Names, Spaces};

use super::{Facts, Handling, Source};
use crate::spec::EnvSpec;
use crate::task::{Level, Task};

pub(crate) fn with_task(source: Box<dyn Source>, env: &EnvSpec) -> Box<dyn Source> {
    let metric = env.aggregate();
    if env.task == Task::default() && metric.is_none() {
        return source;
    }
    Box::new(TaskSource { source, task: env.task.clone(), metric })
}

struct TaskSource {
    source: Box<dyn Source>,
    task: Task,
    metric: Option<Aggregate>,
}

impl Source for TaskSource {
    fn open(&mut self, role: Role, instances: usize) -> Result<Box<dyn BatchEnv>, EnvError> {
        let levels = self.task.levels(role);
        if let Some(level) = levels.first() {
            self.source.build_with(&level.draw(0)[0]);
        }
        let batch = self.source.open(role, instances)?;
        self.task.check_against(batch.spaces()).map_err(EnvError::new)?;
        let names = self.task.names();
        let meter = self.metric.as_ref().map(|metric| metric.meter(&names, batch.spaces(), batch.instances()));
        let meter = meter.transpose().map_err(|problem| EnvError::new(format!("in the metric, {problem}")))?;
        Ok(Box::new(TaskBatch { chosen: vec![None; batch.instances()], batch, names, levels, meter }))
    }

    fn handle(&mut self, handling: Handling) {
        self.source.handle(handling);
    }

    fn disturb(&mut self, role: Role, seed: u64) -> Result<(), EnvError> {
        self.source.disturb(role, seed)
    }

    fn facts(&mut self) -> Facts {
        self.source.facts()
    }
}

struct TaskBatch {
    batch: Box<dyn BatchEnv>,
    names: Names,
    levels: Vec<Level>,
    /// For each instance, the level that a curriculum has picked for its next episode.
    chosen: Vec<Option<usize>>,
    meter: Option<Meter>,
}

impl TaskBatch {
    fn prepare(&mut self, instance: usize, seed: u64) -> Result<(), EnvError> {
        let level = self.chosen[instance].take().unwrap_or_else(|| Level::for_seed(&self.levels, seed));
        self.levels
            .get(level)
            .map(|level| level.draw(seed))
            .map_or(Ok(()), |[args, options]| self.batch.vary(instance, &args, &options))
    }
}

impl BatchEnv for TaskBatch {
    fn spaces(&self) -> &Spaces {
        self.batch.spaces()
    }

    fn instances(&self) -> usize {
        self.batch.instances()
    }

    fn reset_all(&mut self, seeds: &[u64], frame: &mut Frame) -> Result<(), EnvError> {
        seeds.iter().enumerate().try_for_each(|(instance, &seed)| self.prepare(instance, seed))?;
        if let Some(meter) = &mut self.meter {
            (0..seeds.len()).for_each(|instance| meter.begin(instance, true));
        }
        self.batch.reset_all(seeds, frame)
    }

    fn reset(&mut self, instance: usize, seed: u64, frame: &mut Frame) -> Result<bool, EnvError> {
        self.prepare(instance, seed)?;
        let is_ready = self.batch.reset(instance, seed, frame)?;
        if let Some(meter) = &mut self.meter {
            meter.begin(instance, is_ready);
        }
        Ok(is_ready)
    }

    fn step(&mut self, actions: &[f64], frame: &mut Frame) -> Result<(), EnvError> {
        let Some(meter) = &mut self.meter else { return self.batch.step(actions, frame) };
        meter.before_step(frame);
        self.batch.step(actions, frame)?;
        meter.after_step(frame, actions);
        Ok(())
    }

    fn tally_info(&mut self) {
        self.batch.tally_info();
    }

    fn info_tallies(&self, instance: usize) -> Vec<InfoTally> {
        self.batch.info_tallies(instance)
    }

    fn snapshot(&self) -> Option<Vec<Vec<f64>>> {
        self.batch.snapshot()
    }

    fn restore(&mut self, snapshots: &[Vec<f64>]) -> bool {
        self.batch.restore(snapshots)
    }

    fn names(&self) -> Names {
        self.names.clone()
    }

    fn level_shares(&self) -> Vec<f64> {
        self.levels.iter().map(|level| level.share).collect()
    }

    fn choose_level(&mut self, instance: usize, level: usize) {
        self.chosen[instance] = Some(level);
    }

    fn distinct_episodes(&self) -> Option<usize> {
        self.batch.distinct_episodes()
    }
}
