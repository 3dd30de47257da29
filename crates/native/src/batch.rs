//! A simulator's instances as an environment: arguments by name, the step limit, and the info that the task asks for.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use rlsmith_engine::{Activity, Monitor};
use rlsmith_env::{BatchEnv, EnvError, Frame, InfoTally, Spaces};
use serde_json::{Map, Value};

use crate::description::{Argument, Description, among};
use crate::instances::{Instances, Simulator, Start};
use crate::pace::Pace;

/// The option of a reset that asks for the state which shows an observation. The Python side puts its numbers into
/// their space's form, as the option `observation`.
pub const START_OPTION: &str = "rlsmith_observation";

#[derive(Clone, Default)]
struct Episode {
    start: Start,
    /// Whether `start` is the next episode's already.
    is_varied: bool,
    steps: u64,
    tallies: Vec<InfoTally>,
}

pub struct NativeBatch {
    instances: Box<dyn Instances>,
    description: Description,
    arguments: Vec<(usize, Argument)>,
    /// Those of an episode that is given no variation.
    usual: Vec<(usize, Argument)>,
    episodes: Vec<Episode>,
    step_limit: u64,
    /// All of the simulator's info. A frame holds only the entries at the places `reported`.
    infos: Vec<f64>,
    reported: Vec<usize>,
    metric: Option<usize>,
    keeps_tallies: bool,
    watch: Option<(Arc<Monitor>, Rc<Pace>)>,
    calls: u64,
}

impl NativeBatch {
    pub fn open(simulator: &dyn Simulator, count: usize, arguments: &Map<String, Value>) -> Result<Self, EnvError> {
        let description = simulator.description().clone();
        let arguments = description.placed("", arguments)?;
        Ok(Self {
            usual: arguments.clone(),
            arguments,
            instances: simulator.open(count)?,
            episodes: vec![Episode::default(); count],
            step_limit: description.step_limit.unwrap_or(u64::MAX),
            infos: vec![f64::NAN; count * description.info.len()],
            description,
            reported: Vec::new(),
            metric: None,
            keeps_tallies: false,
            watch: None,
            calls: 0,
        })
    }

    /// Frames get these entries of info, and that one as their metric.
    pub fn reporting(mut self, keys: &[String], metric: Option<&str>) -> Result<Self, EnvError> {
        let known = &self.description.info;
        let place = |key: &str| {
            known.iter().position(|own| own == key).ok_or_else(|| {
                let others = among(key, known.iter().map(String::as_str));
                EnvError::new(format!("the simulator's info has no entry `{key}`{others}"))
            })
        };
        self.reported = keys.iter().map(|key| place(key)).collect::<Result<_, _>>()?;
        self.metric = metric.map(place).transpose()?;
        Ok(self)
    }

    /// For the episodes that are given no variation of their own.
    pub fn usually(mut self, variation: &Map<String, Value>) -> Result<Self, EnvError> {
        self.usual.extend(self.description.placed("", variation)?);
        Ok(self)
    }

    /// In place of the simulator's own limit.
    pub fn cut_off_at(mut self, steps: Option<u64>) -> Self {
        self.step_limit = steps.unwrap_or(self.step_limit);
        self
    }

    /// For instances in this process, whose hang only the worker's watchdog can end.
    pub fn watched(mut self, monitor: Arc<Monitor>, pace: Rc<Pace>) -> Self {
        self.watch = Some((monitor, pace));
        self
    }

    /// Calls the simulator with a frame that has all of its info.
    #[inline]
    fn call(
        &mut self,
        frame: &mut Frame,
        call: impl FnOnce(&mut Self, &mut Frame) -> Result<(), EnvError>,
    ) -> Result<(), EnvError> {
        self.calls += 1;
        let started = self.watch.as_ref().and_then(|(monitor, pace)| {
            monitor.beat(Activity::Stepping);
            pace.wants_timing(self.calls).then(Instant::now)
        });
        std::mem::swap(&mut frame.infos, &mut self.infos);
        let result = call(self, frame);
        std::mem::swap(&mut frame.infos, &mut self.infos);
        if let Some((monitor, pace)) = &self.watch {
            monitor.beat(Activity::Outside);
            if let Some(started) = started {
                pace.note(started.elapsed());
                monitor.allow_silence(pace.allowed_secs());
            }
        }
        result
    }

    #[inline]
    fn info(&self, instance: usize) -> &[f64] {
        let len = self.description.info.len();
        &self.infos[instance * len..][..len]
    }

    #[inline]
    fn report(&self, instance: usize, frame: &mut Frame) {
        let info = self.info(instance);
        let targets = frame.infos.iter_mut().skip(instance * self.reported.len());
        targets.zip(&self.reported).for_each(|(target, &place)| *target = info[place]);
    }

    fn tally(&mut self, instance: usize) {
        let mut tallies = std::mem::take(&mut self.episodes[instance].tallies);
        for (name, &value) in self.description.info.iter().zip(self.info(instance)).filter(|own| own.1.is_finite()) {
            let Some(tally) = tallies.iter_mut().find(|own| own.name == *name) else {
                let name = name.clone();
                tallies.push(InfoTally { name, total: value, last: value, lowest: value, rose: false, fell: false });
                continue;
            };
            tally.total += value;
            tally.lowest = tally.lowest.min(value);
            tally.rose |= value > tally.last;
            tally.fell |= value < tally.last;
            tally.last = value;
        }
        self.episodes[instance].tallies = tallies;
    }
}

impl BatchEnv for NativeBatch {
    fn spaces(&self) -> &Spaces {
        &self.description.spaces
    }

    fn instances(&self) -> usize {
        self.episodes.len()
    }

    fn reset_all(&mut self, seeds: &[u64], frame: &mut Frame) -> Result<(), EnvError> {
        seeds.iter().enumerate().try_for_each(|(instance, &seed)| self.reset(instance, seed, frame).map(drop))
    }

    fn reset(&mut self, instance: usize, seed: u64, frame: &mut Frame) -> Result<bool, EnvError> {
        let episode = &mut self.episodes[instance];
        if !std::mem::take(&mut episode.is_varied) {
            episode.start.arguments.clone_from(&self.usual);
            episode.start.observation = None;
        }
        episode.start.seed = seed;
        episode.steps = 0;
        episode.tallies.clear();
        let len = self.description.info.len();
        self.infos[instance * len..][..len].fill(f64::NAN);
        self.call(frame, |own, frame| own.instances.reset(instance, &own.episodes[instance].start, frame))?;
        self.report(instance, frame);
        Ok(true)
    }

    fn step(&mut self, actions: &[f64], frame: &mut Frame) -> Result<(), EnvError> {
        self.call(frame, |own, frame| own.instances.step(actions, frame))?;
        for instance in 0..self.episodes.len() {
            let episode = &mut self.episodes[instance];
            episode.steps += 1;
            frame.truncated[instance] |= episode.steps >= self.step_limit;
            self.report(instance, frame);
            if let Some(place) = self.metric {
                frame.metrics[instance] = Some(self.info(instance)[place]).filter(|value| !value.is_nan());
            }
            if self.keeps_tallies {
                self.tally(instance);
            }
        }
        Ok(())
    }

    fn tally_info(&mut self) {
        self.keeps_tallies = true;
    }

    fn info_tallies(&self, instance: usize) -> Vec<InfoTally> {
        self.episodes[instance].tallies.clone()
    }

    /// Arguments and options are the same thing here, since both arrive at a reset.
    fn vary(&mut self, instance: usize, args: &str, options: &str) -> Result<(), EnvError> {
        let mut start = Start { arguments: self.arguments.clone(), ..Start::default() };
        let tables = [args, options].map(|text| serde_json::from_str::<Map<String, Value>>(text).unwrap_or_default());
        for mut table in tables {
            start.observation = table.shift_remove(START_OPTION).and_then(|wish| serde_json::from_value(wish).ok());
            start.arguments.extend(self.description.placed("", &table)?);
        }
        self.episodes[instance].start = start;
        self.episodes[instance].is_varied = true;
        Ok(())
    }
}
