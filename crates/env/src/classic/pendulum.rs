//! A rod of mass 1 and length 1, to be swung up with too little torque. State: angle from upright, and its speed.

use std::f64::consts::{PI, TAU};

use rand::RngExt;

use super::{Dynamics, Space, State, Xoshiro256PlusPlus};

const GRAVITY: f64 = 10.0;
const TICK_SECS: f64 = 0.05;

pub struct Pendulum;

impl Dynamics for Pendulum {
    const TIME_LIMIT: u32 = 200;

    fn observation_space() -> Space {
        Space::float32(&[-1.0, -1.0, -8.0], &[1.0, 1.0, 8.0])
    }

    fn action_space() -> Space {
        Space::float32(&[-2.0], &[2.0])
    }

    fn start(rng: &mut Xoshiro256PlusPlus) -> State {
        [rng.random_range(-PI..PI), rng.random_range(-1.0..1.0), 0.0, 0.0]
    }

    fn advance([angle, speed, ..]: &mut State, action: f64) -> (f64, bool) {
        let torque = action.clamp(-2.0, 2.0);
        let from_upright = *angle - TAU * (*angle / TAU).round();
        let cost = from_upright.powi(2) + 0.1 * speed.powi(2) + 0.001 * torque.powi(2);
        *speed = (*speed + (1.5 * GRAVITY * angle.sin() + 3.0 * torque) * TICK_SECS).clamp(-8.0, 8.0);
        *angle += *speed * TICK_SECS;
        (-cost, false)
    }

    fn observe(state: &State, observation: &mut [f64]) {
        let (sin, cos) = state[0].sin_cos();
        observation.copy_from_slice(&[cos, sin, state[1]]);
    }
}
