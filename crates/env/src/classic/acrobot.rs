//! Sutton (1996), with the equations of Sutton and Barto's book. State: two joint angles, then their speeds.
//!
//! Both links have mass 1, length 1, inertia 1 and their centre of mass halfway; the constants below follow.

use std::f64::consts::{PI, TAU};

use rand::RngExt;

use super::{Dynamics, Space, State, Xoshiro256PlusPlus};

const GRAVITY: f64 = 9.8;
const TICK_SECS: f64 = 0.2;
const MAX_SPEEDS: [f64; 2] = [4.0 * PI, 9.0 * PI];

pub struct Acrobot;

fn rate_of_change([shoulder, elbow, shoulder_speed, elbow_speed]: State, torque: f64) -> State {
    let (sin, cos) = elbow.sin_cos();
    let (inertia, coupling) = (3.5 + cos, 1.25 + 0.5 * cos);
    let lower_weight = 0.5 * GRAVITY * (shoulder + elbow).sin();
    let shoulder_load =
        1.5 * GRAVITY * shoulder.sin() + lower_weight - sin * elbow_speed * (0.5 * elbow_speed + shoulder_speed);
    let elbow_load = torque + coupling / inertia * shoulder_load - 0.5 * shoulder_speed.powi(2) * sin - lower_weight;
    let elbow_acceleration = elbow_load / (1.25 - coupling * coupling / inertia);
    [shoulder_speed, elbow_speed, -(coupling * elbow_acceleration + shoulder_load) / inertia, elbow_acceleration]
}

impl Dynamics for Acrobot {
    const TIME_LIMIT: u32 = 500;

    fn observation_space() -> Space {
        let high = [1.0, 1.0, 1.0, 1.0, MAX_SPEEDS[0] as f32, MAX_SPEEDS[1] as f32];
        Space::float32(&high.map(|bound| -bound), &high)
    }

    fn action_space() -> Space {
        Space::discrete(3)
    }

    fn start(rng: &mut Xoshiro256PlusPlus) -> State {
        std::array::from_fn(|_| rng.random_range(-0.1..0.1))
    }

    fn advance(state: &mut State, action: f64) -> (f64, bool) {
        // One step of fourth-order Runge-Kutta.
        let slope_after = |slope: State, secs: f64| {
            rate_of_change(std::array::from_fn(|index| state[index] + secs * slope[index]), action - 1.0)
        };
        let k1 = slope_after([0.0; 4], 0.0);
        let k2 = slope_after(k1, TICK_SECS / 2.0);
        let k3 = slope_after(k2, TICK_SECS / 2.0);
        let k4 = slope_after(k3, TICK_SECS);
        for (index, value) in state.iter_mut().enumerate() {
            *value += TICK_SECS / 6.0 * (k1[index] + 2.0 * k2[index] + 2.0 * k3[index] + k4[index]);
        }
        for (joint, limit) in MAX_SPEEDS.into_iter().enumerate() {
            state[joint] -= TAU * (state[joint] / TAU).round();
            state[joint + 2] = state[joint + 2].clamp(-limit, limit);
        }
        let above_bar = -state[0].cos() - (state[0] + state[1]).cos() > 1.0;
        (if above_bar { 0.0 } else { -1.0 }, above_bar)
    }

    fn observe(state: &State, observation: &mut [f64]) {
        let (shoulder, elbow) = (state[0].sin_cos(), state[1].sin_cos());
        observation.copy_from_slice(&[shoulder.1, shoulder.0, elbow.1, elbow.0, state[2], state[3]]);
    }
}
