//! Gives every batch of an environment its task's names and variations.

use rlsmith_base::Role;
use rlsmith_env::{BatchEnv, EnvError, Frame, Names, Spaces};

use super::{Facts, Source};
use crate::task::{Level, Task};

pub(crate) fn with_task(source: Box<dyn Source>, task: &Task) -> Box<dyn Source> {
    if *task == Task::default() { source } else { Box::new(TaskSource { source, task: task.clone() }) }
}

struct TaskSource {
    source: Box<dyn Source>,
    task: Task,
}

impl Source for TaskSource {
    fn open(&mut self, role: Role, instances: usize) -> Result<Box<dyn BatchEnv>, EnvError> {
        let levels = self.task.levels(role);
        if let Some(level) = levels.first() {
            self.source.build_with(&level.draw(0)[0]);
        }
        let batch = self.source.open(role, instances)?;
        self.task.check_against(batch.spaces()).map_err(EnvError::new)?;
        Ok(Box::new(TaskBatch { chosen: vec![None; batch.instances()], batch, names: self.task.names(), levels }))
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
        self.batch.reset_all(seeds, frame)
    }

    fn reset(&mut self, instance: usize, seed: u64, frame: &mut Frame) -> Result<bool, EnvError> {
        self.prepare(instance, seed)?;
        self.batch.reset(instance, seed, frame)
    }

    fn step(&mut self, actions: &[f64], frame: &mut Frame) -> Result<(), EnvError> {
        self.batch.step(actions, frame)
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
