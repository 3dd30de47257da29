//! Gives every batch of an environment its task's names and variations, and works out its metric and limits.

use rlsmith_base::Role;
use rlsmith_env::formula::{Limit, Meter};
use rlsmith_env::{BatchEnv, Controller, EnvError, Frame, InfoTally, Names, Reading, Spaces};
use serde_json::{Map, Value};

use super::controller::Policies;
use super::game_batch::{GameBatch, Opponent};
use super::{Facts, Handling, Source};
use crate::spec::{Baseline, EnvSpec};
use crate::task::{ArgumentRange, Level, Task};

pub(crate) fn with_task(source: Box<dyn Source>, env: &EnvSpec) -> Box<dyn Source> {
    Box::new(TaskSource { source, env: env.clone(), pinned: Map::new() })
}

struct TaskSource {
    source: Box<dyn Source>,
    env: EnvSpec,
    /// Arguments that win over the variations'.
    pinned: Map<String, Value>,
}

/// What differs from one episode to the next.
struct Variety {
    levels: Vec<Level>,
    samples: Vec<Map<String, Value>>,
    pinned: Map<String, Value>,
}

impl Variety {
    /// Arguments and options as JSON, unless nothing differs.
    fn draw(&self, level: usize, seed: u64) -> Option<[String; 2]> {
        if self.levels.is_empty() && self.samples.is_empty() {
            return None;
        }
        let [mut args, options] = self.levels.get(level).map(|level| level.draw(seed)).unwrap_or_default();
        args.extend(self.samples.get(seed as usize % self.samples.len().max(1)).cloned().unwrap_or_default());
        args.extend(self.pinned.clone());
        Some([args, options].map(|values| Value::from(values).to_string()))
    }
}

impl TaskSource {
    fn with_game(&mut self, batch: Box<dyn BatchEnv>, role: Role) -> Result<Box<dyn BatchEnv>, EnvError> {
        let Some(agents) = batch.spaces().agents.clone() else { return Ok(batch) };
        if !self.env.limits.is_empty() || self.env.logs.is_some() {
            return Err(EnvError::new("limits and logs need a single agent, and this has several; leave them out"));
        }
        let opponent = match self.env.baseline {
            _ if role == Role::Training || !agents.compete() => Opponent::Caller,
            Some(_) => Opponent::Baseline(self.controller(batch.spaces(), batch.instances())?),
            None => Opponent::Random,
        };
        Ok(Box::new(GameBatch::new(batch, agents, opponent)))
    }
}

impl Source for TaskSource {
    fn open(&mut self, role: Role, instances: usize) -> Result<Box<dyn BatchEnv>, EnvError> {
        let samples = ArgumentRange::samples(&self.env.task.vary, role);
        let variety = Variety { levels: self.env.task.levels(role), samples, pinned: self.pinned.clone() };
        if let Some([args, _]) = variety.draw(0, 0) {
            self.source.build_with(&args);
        }
        let batch = self.source.open(role, instances)?;
        let batch = self.with_game(batch, role)?;
        let task = &self.env.task;
        let (metric, limits) = (self.env.aggregate(), self.env.parsed_limits());
        if *task == Task::default() && metric.is_none() && limits.is_empty() {
            return Ok(batch);
        }
        task.check_against(batch.spaces()).map_err(EnvError::new)?;
        let names = task.names();
        let of_limits = limits.iter().map(|limit| (&limit.aggregate, format!("the limit `{}`", limit.text)));
        let meters = of_limits.chain(metric.iter().map(|metric| (metric, "the metric".into()))).map(|(own, name)| {
            let meter = own.meter(&names, batch.spaces(), batch.instances());
            meter.map_err(|problem| EnvError::new(format!("in {name}, {problem}")))
        });
        let meters = meters.collect::<Result<_, _>>()?;
        Ok(Box::new(TaskBatch { chosen: vec![None; batch.instances()], batch, names, variety, limits, meters }))
    }

    fn build_with(&mut self, args: &str) {
        self.pinned = serde_json::from_str(args).unwrap_or_default();
        self.source.build_with(args);
    }

    fn controller(&mut self, spaces: &Spaces, instances: usize) -> Result<Box<dyn Controller>, EnvError> {
        let instances = instances * spaces.agent_count();
        match &self.env.baseline {
            Some(Baseline::Policy(file)) => Ok(Box::new(Policies::load(file, spaces, instances)?)),
            _ => self.source.controller(spaces, instances),
        }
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
    variety: Variety,
    /// For each instance, the level that a curriculum has picked for its next episode.
    chosen: Vec<Option<usize>>,
    limits: Vec<Limit>,
    /// One for each limit, and then the metric's if it has one.
    meters: Vec<Meter>,
}

impl TaskBatch {
    fn prepare(&mut self, instance: usize, seed: u64) -> Result<(), EnvError> {
        let level = self.chosen[instance].take().unwrap_or_else(|| Level::for_seed(&self.variety.levels, seed));
        self.variety.draw(level, seed).map_or(Ok(()), |[args, options]| self.batch.vary(instance, &args, &options))
    }

    fn read_meters(&mut self, frame: &mut Frame, actions: &[f64]) {
        let (instances, count) = (self.chosen.len(), self.limits.len());
        frame.readings.resize(instances * count, Reading::default());
        for (index, meter) in self.meters.iter_mut().enumerate() {
            let Some(limit) = self.limits.get(index) else {
                meter.after_step(frame, actions);
                (0..instances).for_each(|instance| frame.metrics[instance] = Some(meter.figure(instance)));
                continue;
            };
            (0..instances)
                .for_each(|instance| frame.readings[instance * count + index].figure = meter.figure(instance));
            meter.after_step(frame, actions);
            for instance in 0..instances {
                let reading = &mut frame.readings[instance * count + index];
                let figure = meter.figure(instance);
                let cost = limit.cost(meter.value(instance), reading.figure, figure);
                if figure.abs() < 1e30 && cost.abs() < 1e30 {
                    *reading = Reading { figure, cost };
                } else {
                    reading.cost = 0.0;
                    let problem = format!("the limit `{}` came to {figure}; keep its formula finite", limit.text);
                    frame.faults.push((instance, EnvError::new(problem)));
                }
            }
        }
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
        for meter in &mut self.meters {
            (0..seeds.len()).for_each(|instance| meter.begin(instance, true));
        }
        self.batch.reset_all(seeds, frame)
    }

    fn reset(&mut self, instance: usize, seed: u64, frame: &mut Frame) -> Result<bool, EnvError> {
        self.prepare(instance, seed)?;
        let is_ready = self.batch.reset(instance, seed, frame)?;
        for meter in &mut self.meters {
            meter.begin(instance, is_ready);
        }
        Ok(is_ready)
    }

    fn step(&mut self, actions: &[f64], frame: &mut Frame) -> Result<(), EnvError> {
        self.meters.iter_mut().for_each(|meter| meter.before_step(frame));
        self.batch.step(actions, frame)?;
        self.read_meters(frame, actions);
        Ok(())
    }

    fn tally_info(&mut self) {
        self.batch.tally_info();
    }

    fn info_tallies(&self, instance: usize) -> Vec<InfoTally> {
        self.batch.info_tallies(instance)
    }

    fn show_state(&mut self) {
        self.batch.show_state();
    }

    fn goal_rewards(&mut self, achieved: &[f64], desired: &[f64]) -> Result<Option<Vec<f64>>, EnvError> {
        self.batch.goal_rewards(achieved, desired)
    }

    fn vary(&mut self, instance: usize, args: &str, options: &str) -> Result<(), EnvError> {
        self.batch.vary(instance, args, options)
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

    fn limits(&self) -> &[Limit] {
        &self.limits
    }

    fn level_shares(&self) -> Vec<f64> {
        self.variety.levels.iter().map(|level| level.share).collect()
    }

    fn choose_level(&mut self, instance: usize, level: usize) {
        self.chosen[instance] = Some(level);
    }

    fn distinct_episodes(&self) -> Option<usize> {
        self.batch.distinct_episodes()
    }
}
