//! Moore (1990), with three actions or with a continuous throttle. State: position and speed.

use rand::RngExt;

use super::{Dynamics, Space, State, Xoshiro256PlusPlus};

const LEFT_WALL: f64 = -1.2;
const RIGHT_END: f64 = 0.6;
const MAX_SPEED: f64 = 0.07;

fn observation_space() -> Space {
    Space::float32(&[LEFT_WALL as f32, -MAX_SPEED as f32], &[RIGHT_END as f32, MAX_SPEED as f32])
}

fn start(rng: &mut Xoshiro256PlusPlus) -> State {
    [rng.random_range(-0.6..-0.4), 0.0, 0.0, 0.0]
}

/// Says whether the car reached `flag`.
fn drive([position, speed, ..]: &mut State, push: f64, flag: f64) -> bool {
    *speed = (*speed + push - 0.0025 * (3.0 * *position).cos()).clamp(-MAX_SPEED, MAX_SPEED);
    *position = (*position + *speed).clamp(LEFT_WALL, RIGHT_END);
    if *position == LEFT_WALL {
        *speed = speed.max(0.0);
    }
    *position >= flag && *speed >= 0.0
}

pub struct Discrete;

impl Dynamics for Discrete {
    const TIME_LIMIT: u32 = 200;

    fn observation_space() -> Space {
        observation_space()
    }

    fn action_space() -> Space {
        Space::discrete(3)
    }

    fn start(rng: &mut Xoshiro256PlusPlus) -> State {
        start(rng)
    }

    fn advance(state: &mut State, action: f64) -> (f64, bool) {
        (-1.0, drive(state, (action - 1.0) * 0.001, 0.5))
    }
}

pub struct Continuous;

impl Dynamics for Continuous {
    const TIME_LIMIT: u32 = 999;

    fn observation_space() -> Space {
        observation_space()
    }

    fn action_space() -> Space {
        Space::float32(&[-1.0], &[1.0])
    }

    fn start(rng: &mut Xoshiro256PlusPlus) -> State {
        start(rng)
    }

    fn advance(state: &mut State, action: f64) -> (f64, bool) {
        let arrived = drive(state, action.clamp(-1.0, 1.0) * 0.0015, 0.45);
        // Gymnasium keeps this task's state in float32.
        *state = state.map(|value| f64::from(value as f32));
        (if arrived { 100.0 } else { 0.0 } - 0.1 * action * action, arrived)
    }
}
