//! An FMU's instances, through their episodes.

use std::rc::Rc;

use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;
use rlsmith_env::formula::Program;
use rlsmith_env::{EnvError, Frame};

use super::api::{Api, Component};
use super::bus::Bus;
use super::plan::{Channel, Plan};
use super::signal::{Playing, draw};
use crate::description::Argument;
use crate::instances::{Instances, Start};

struct Run {
    component: Component,
    driven: Bus,
    read: Bus,
    signals: Vec<Playing>,
    rng: Xoshiro256PlusPlus,
    steps: u64,
}

impl Run {
    #[inline]
    fn time(&self, plan: &Plan) -> f64 {
        plan.model.start_time + self.steps as f64 * plan.step_size
    }

    #[inline]
    fn advance_signals(&mut self, plan: &Plan) {
        let time = self.time(plan);
        for (signal, (_, tap)) in self.signals.iter_mut().zip(&plan.signals) {
            signal.advance(time, &mut self.rng);
            tap.iter().for_each(|&tap| *self.driven.value(tap) = signal.value);
        }
    }

    #[inline]
    fn show(&mut self, plan: &Plan, instance: usize, frame: &mut Frame) -> Result<(), EnvError> {
        self.read.read(&mut self.component)?;
        let time = self.time(plan);
        let observation = &mut frame.observations[instance * plan.observation.len()..];
        let info = &mut frame.infos[instance * plan.info.len()..];
        for (target, channel) in observation.iter_mut().zip(&plan.observation).chain(info.iter_mut().zip(&plan.info)) {
            *target = match *channel {
                Channel::Time => time,
                Channel::Signal(signal) => self.signals[signal].value,
                Channel::Variable(tap, _) => *self.read.value(tap),
            };
        }
        Ok(())
    }

    /// An argument wins over a random start, and a wished observation over both.
    fn begin(&mut self, plan: &Plan, start: &Start) -> Result<(), EnvError> {
        let variables = &plan.model.variables;
        self.component.rewind()?;
        (self.rng, self.steps) = (Xoshiro256PlusPlus::seed_from_u64(start.seed), 0);
        self.driven.clone_from(&plan.driven);
        let mut values = Vec::new();
        for &(place, [low, high]) in &plan.start {
            let is_whole = !variables[place].kind.is_real();
            let value = draw([low, high + f64::from(is_whole)], &mut self.rng);
            values.push((place, if is_whole { value.floor().min(high) } else { value }));
        }
        for (argument, value) in &start.arguments {
            match (plan.settable[*argument], value) {
                (place, Argument::Number(number)) => values.push((place, *number)),
                (place, Argument::Text(text)) => self.component.set_text(variables[place].reference, text)?,
            }
        }
        for (channel, &value) in plan.observation.iter().zip(start.observation.iter().flatten()) {
            values.extend(if let Channel::Variable(_, place) = *channel { Some((place, value)) } else { None });
        }
        let mut given = Bus::default();
        for (place, value) in values.into_iter().filter(|own| variables[own.0].is_settable) {
            let tap = given.add(variables, place);
            *given.value(tap) = value;
            if variables[place].is_drivable {
                // The other elements of a driven array are written at every step.
                let tap = self.driven.add(variables, place);
                *self.driven.value(tap) = value;
            }
        }
        given.write(&mut self.component)?;
        self.component.enter_initialization(self.time(plan))?;
        self.signals.iter_mut().for_each(Playing::rewind);
        self.advance_signals(plan);
        self.driven.write(&mut self.component)?;
        self.component.exit_initialization()
    }

    /// Says whether the model has ended the simulation.
    #[inline]
    fn step(&mut self, plan: &Plan, action: &[f64]) -> Result<bool, EnvError> {
        if !self.component.can_step() {
            return Err(EnvError::new("the FMU's episode could not be started"));
        }
        plan.inputs.iter().zip(action).for_each(|(input, &value)| *self.driven.value(input.0) = value);
        self.driven.write(&mut self.component)?;
        let has_ended = self.component.step(self.time(plan), plan.step_size)?;
        self.steps += 1;
        self.advance_signals(plan);
        Ok(has_ended)
    }
}

pub(super) struct Runs {
    plan: Rc<Plan>,
    runs: Vec<Run>,
    reward: Program,
    terminated: Option<Program>,
}

impl Runs {
    pub fn new(api: &Rc<Api>, plan: Rc<Plan>, count: usize) -> Result<Self, EnvError> {
        let run = |_| {
            Ok::<_, EnvError>(Run {
                component: Component::new(api)?,
                driven: Bus::default(),
                read: plan.read.clone(),
                signals: plan.signals.iter().map(|own| own.0.clone()).collect(),
                rng: Xoshiro256PlusPlus::seed_from_u64(0),
                steps: 0,
            })
        };
        let (reward, terminated) = plan.programs(count).map_err(EnvError::new)?;
        Ok(Self { runs: (0..count).map(run).collect::<Result<_, _>>()?, plan, reward, terminated })
    }
}

impl Instances for Runs {
    fn reset(&mut self, instance: usize, start: &Start, frame: &mut Frame) -> Result<(), EnvError> {
        let run = &mut self.runs[instance];
        if let Err(fault) = run.begin(&self.plan, start).and_then(|()| run.show(&self.plan, instance, frame)) {
            frame.faults.push((instance, fault));
        }
        Ok(())
    }

    fn step(&mut self, actions: &[f64], frame: &mut Frame) -> Result<(), EnvError> {
        self.terminated.iter_mut().chain([&mut self.reward]).for_each(|program| program.remember(frame));
        frame.rewards.fill(0.0);
        frame.truncated.fill(false);
        for (instance, (run, action)) in
            self.runs.iter_mut().zip(actions.chunks_exact(self.plan.inputs.len())).enumerate()
        {
            match run.step(&self.plan, action).and_then(|ended| run.show(&self.plan, instance, frame).map(|()| ended)) {
                Ok(has_ended) => frame.terminated[instance] = has_ended,
                Err(fault) => frame.faults.push((instance, fault)),
            }
        }
        if let Some(program) = &mut self.terminated {
            program.run(frame, actions);
            frame.terminated.iter_mut().zip(&program.rewards).for_each(|(ended, &value)| *ended |= value != 0.0);
        }
        self.reward.run(frame, actions);
        frame.rewards.copy_from_slice(&self.reward.rewards);
        Ok(())
    }
}
