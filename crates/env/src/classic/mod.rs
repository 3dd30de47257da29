//! Gymnasium's five classic-control tasks, with the same dynamics, bounds and time limits.
//!
//! Start states follow the same distributions but not the same generator, so a seed gives a different episode here.

mod acrobot;
mod cart_pole;
mod mountain_car;
mod pendulum;

use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;

use crate::{Batch, BatchEnv, EnvError, Environment, Space, Step};

pub const IDS: [&str; 5] = ["CartPole-v1", "Acrobot-v1", "MountainCar-v0", "MountainCarContinuous-v0", "Pendulum-v1"];

/// A batch of the task with this Gymnasium id.
pub fn open(id: &str, instances: usize) -> Result<Box<dyn BatchEnv>, EnvError> {
    fn batch<D: Dynamics + 'static>(instances: usize) -> Result<Box<dyn BatchEnv>, EnvError> {
        let make = || Task::<D> { state: [0.0; 4], steps: 0, dynamics: std::marker::PhantomData };
        Ok(Box::new(Batch::new(instances, make)?))
    }
    match id {
        "CartPole-v1" => batch::<cart_pole::CartPole>(instances),
        "Acrobot-v1" => batch::<acrobot::Acrobot>(instances),
        "MountainCar-v0" => batch::<mountain_car::Discrete>(instances),
        "MountainCarContinuous-v0" => batch::<mountain_car::Continuous>(instances),
        "Pendulum-v1" => batch::<pendulum::Pendulum>(instances),
        _ => Err(EnvError::new(format!("`{id}` is not a native task; these are: {}", IDS.join(", ")))),
    }
}

/// Positions and velocities. Tasks with two leave the rest at zero.
type State = [f64; 4];

trait Dynamics {
    const TIME_LIMIT: u32;
    fn observation_space() -> Space;
    fn action_space() -> Space;
    fn start(rng: &mut Xoshiro256PlusPlus) -> State;
    /// Returns the reward, and whether the task terminated.
    fn advance(state: &mut State, action: f64) -> (f64, bool);

    fn observe(state: &State, observation: &mut [f64]) {
        observation.copy_from_slice(&state[..observation.len()]);
    }
}

struct Task<D> {
    state: State,
    steps: u32,
    dynamics: std::marker::PhantomData<D>,
}

impl<D: Dynamics> Task<D> {
    fn observe(&self, observation: &mut [f64]) {
        D::observe(&self.state, observation);
        // Gymnasium's observations are float32.
        observation.iter_mut().for_each(|value| *value = f64::from(*value as f32));
    }
}

impl<D: Dynamics> Environment for Task<D> {
    fn observation_space(&self) -> Space {
        D::observation_space()
    }

    fn action_space(&self) -> Space {
        D::action_space()
    }

    fn reset(&mut self, seed: u64, observation: &mut [f64]) -> Result<(), EnvError> {
        (self.state, self.steps) = (D::start(&mut Xoshiro256PlusPlus::seed_from_u64(seed)), 0);
        self.observe(observation);
        Ok(())
    }

    fn step(&mut self, action: &[f64], observation: &mut [f64]) -> Result<Step, EnvError> {
        let (reward, terminated) = D::advance(&mut self.state, action[0]);
        self.steps += 1;
        self.observe(observation);
        Ok(Step::new(reward, terminated, self.steps >= D::TIME_LIMIT))
    }

    fn snapshot(&self) -> Option<Vec<f64>> {
        Some([&self.state[..], &[self.steps.into()]].concat())
    }

    fn restore(&mut self, snapshot: &[f64]) -> bool {
        let &[a, b, c, d, steps] = snapshot else { return false };
        (self.state, self.steps) = ([a, b, c, d], (steps as u32).min(D::TIME_LIMIT));
        true
    }
}
