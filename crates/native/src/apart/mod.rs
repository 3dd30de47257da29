//! Each instance in a process of its own. They then step side by side, share no state, and a crash or a hang costs one
//! episode.

mod child;
mod process;

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::OnceLock;
use std::time::Instant;

use rlsmith_engine::Launcher;
use rlsmith_env::{EnvError, Frame};
use serde::{Deserialize, Serialize};

pub use self::child::serve;
use self::process::Process;
use crate::instances::{Instances, Simulator, Start};
use crate::{Description, Origin, Pace};

static OWN_PROGRAM: OnceLock<Launcher> = OnceLock::new();

/// Says how to start a worker, which calls [`serve`] if it is given the further argument `simulator`. A program that
/// embeds rlsmith has no such command.
pub fn set_own_program(launcher: Launcher) {
    _ = OWN_PROGRAM.set(launcher);
}

pub fn own_program() -> Option<&'static Launcher> {
    OWN_PROGRAM.get()
}

#[derive(Serialize, Deserialize)]
enum Order {
    Load(Origin),
    Reset(Start),
    Step(Vec<f64>),
}

#[derive(Serialize, Deserialize)]
enum Reply {
    Loaded(Box<Description>),
    /// The observation, info, mask, reward, and whether it terminated and was truncated. A tuple is cheapest to send.
    Done(Vec<f64>, Vec<f64>, Vec<bool>, f64, bool, bool),
    Failed(String),
    Refused(String),
}

struct Pool {
    origin: Origin,
    pace: Rc<Pace>,
    /// Starting a process takes long beside a step, so a batch leaves its own to the next.
    idle: RefCell<Vec<Process>>,
}

pub struct Processes {
    pool: Rc<Pool>,
    description: Description,
}

impl Pool {
    /// They load side by side.
    fn start(&self, count: usize) -> Result<Vec<(Process, Description)>, EnvError> {
        let processes = (0..count).map(|_| Process::spawn(&self.origin)).collect::<Result<Vec<_>, _>>()?;
        processes.into_iter().map(|mut own| own.await_loading().map(|description| (own, description))).collect()
    }

    fn take(&self, count: usize) -> Result<Vec<Process>, EnvError> {
        let kept = self.idle.borrow().len().saturating_sub(count);
        let mut taken = self.idle.borrow_mut().split_off(kept);
        taken.extend(self.start(count - taken.len())?.into_iter().map(|own| own.0));
        Ok(taken)
    }
}

impl Processes {
    pub fn start(origin: Origin, pace: Rc<Pace>) -> Result<Self, EnvError> {
        let pool = Pool { origin, pace, idle: RefCell::default() };
        let (first, description) = pool.start(1)?.remove(0);
        pool.idle.borrow_mut().push(first);
        Ok(Self { pool: Rc::new(pool), description })
    }
}

impl Simulator for Processes {
    fn description(&self) -> &Description {
        &self.description
    }

    fn open(&self, count: usize) -> Result<Box<dyn Instances>, EnvError> {
        Ok(Box::new(Apart {
            processes: self.pool.take(count)?.into_iter().map(Some).collect(),
            pool: self.pool.clone(),
        }))
    }
}

struct Apart {
    pool: Rc<Pool>,
    /// `None` from a crash until the next reset.
    processes: Vec<Option<Process>>,
}

impl Apart {
    fn collect(&mut self, instance: usize, sent: Instant, frame: &mut Frame) -> Result<(), EnvError> {
        let allowed_secs = self.pool.pace.allowed_secs();
        let reply = match &mut self.processes[instance] {
            Some(process) => process.receive(sent, allowed_secs),
            None => Err(EnvError::new("the simulator's process has ended")),
        };
        match reply {
            Ok(Reply::Done(observation, info, mask, reward, terminated, truncated)) => {
                frame.observation_mut(instance).copy_from_slice(&observation);
                frame.infos[instance * info.len()..][..info.len()].copy_from_slice(&info);
                frame.mask_mut(instance).copy_from_slice(&mask);
                frame.rewards[instance] = reward;
                (frame.terminated[instance], frame.truncated[instance]) = (terminated, truncated);
            }
            Ok(Reply::Failed(problem)) => frame.faults.push((instance, EnvError::new(problem))),
            Ok(Reply::Refused(problem)) => return Err(EnvError::new(problem)),
            Ok(Reply::Loaded(_)) => return Err(EnvError::new("the simulator's process answered out of turn")),
            Err(fault) => {
                self.processes[instance] = None;
                frame.faults.push((instance, fault));
            }
        }
        Ok(())
    }

    /// Hears every one of them, also after a refusal, so that no answer is left for the next order.
    fn collect_all(
        &mut self,
        instances: std::ops::Range<usize>,
        sent: Instant,
        frame: &mut Frame,
    ) -> Result<(), EnvError> {
        let faults = frame.faults.len();
        let results: Vec<_> = instances.map(|instance| self.collect(instance, sent, frame)).collect();
        if frame.faults.len() == faults {
            self.pool.pace.note(sent.elapsed());
        }
        results.into_iter().collect()
    }
}

impl Instances for Apart {
    fn reset(&mut self, instance: usize, start: &Start, frame: &mut Frame) -> Result<(), EnvError> {
        let process = match &mut self.processes[instance] {
            Some(process) => process,
            empty => empty.insert(self.pool.take(1)?.remove(0)),
        };
        process.send(&Order::Reset(start.clone()));
        self.collect_all(instance..instance + 1, Instant::now(), frame)
    }

    fn step(&mut self, actions: &[f64], frame: &mut Frame) -> Result<(), EnvError> {
        let (sent, count) = (Instant::now(), self.processes.len());
        for (process, action) in self.processes.iter_mut().zip(actions.chunks_exact(actions.len() / count)) {
            process.iter_mut().for_each(|process| process.send(&Order::Step(action.to_vec())));
        }
        self.collect_all(0..count, sent, frame)
    }
}

impl Drop for Apart {
    fn drop(&mut self) {
        self.pool.idle.borrow_mut().extend(self.processes.drain(..).flatten());
    }
}
