//! Gives every batch of an environment its task's names.

use rlsmith_env::formula::Names;
use rlsmith_env::{BatchEnv, EnvError, Frame, Role, Spaces};

use super::Task;
use crate::source::{Facts, Source};

pub(crate) fn with_task(source: Box<dyn Source>, task: &Task) -> Box<dyn Source> {
    if *task == Task::default() { source } else { Box::new(TaskSource { source, task: task.clone() }) }
}

struct TaskSource {
    source: Box<dyn Source>,
    task: Task,
}

impl Source for TaskSource {
    fn open(&mut self, role: Role, instances: usize) -> Result<Box<dyn BatchEnv>, EnvError> {
        let batch = self.source.open(role, instances)?;
        self.task.check_against(batch.spaces()).map_err(EnvError::new)?;
        Ok(Box::new(TaskBatch { batch, names: self.task.names() }))
    }

    fn facts(&mut self) -> Facts {
        self.source.facts()
    }
}

struct TaskBatch {
    batch: Box<dyn BatchEnv>,
    names: Names,
}

impl BatchEnv for TaskBatch {
    fn spaces(&self) -> &Spaces {
        self.batch.spaces()
    }

    fn instances(&self) -> usize {
        self.batch.instances()
    }

    fn reset_all(&mut self, seeds: &[u64], frame: &mut Frame) -> Result<(), EnvError> {
        self.batch.reset_all(seeds, frame)
    }

    fn reset(&mut self, instance: usize, seed: u64, frame: &mut Frame) -> Result<bool, EnvError> {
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
}
