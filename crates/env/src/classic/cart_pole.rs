//! Barto, Sutton and Anderson (1983). State: cart position and speed, pole angle and angular speed.

use rand::RngExt;

use super::{Dynamics, Space, State, Xoshiro256PlusPlus};

const GRAVITY: f64 = 9.8;
const POLE_MASS: f64 = 0.1;
const TOTAL_MASS: f64 = 1.1;
const HALF_LENGTH: f64 = 0.5;
const TICK_SECS: f64 = 0.02;
const TRACK_END: f64 = 2.4;
const FALLEN: f64 = 12.0 * std::f64::consts::PI / 180.0;

pub struct CartPole;

impl Dynamics for CartPole {
    const TIME_LIMIT: u32 = 500;

    fn observation_space() -> Space {
        let high = [(2.0 * TRACK_END) as f32, f32::INFINITY, (2.0 * FALLEN) as f32, f32::INFINITY];
        Space::float32(&high.map(|bound| -bound), &high)
    }

    fn action_space() -> Space {
        Space::discrete(2)
    }

    fn start(rng: &mut Xoshiro256PlusPlus) -> State {
        std::array::from_fn(|_| rng.random_range(-0.05..0.05))
    }

    fn advance(state: &mut State, action: f64) -> (f64, bool) {
        let [position, speed, angle, spin] = *state;
        let (sin, cos) = angle.sin_cos();
        let force = if action == 1.0 { 10.0 } else { -10.0 };
        let push = (force + POLE_MASS * HALF_LENGTH * spin * spin * sin) / TOTAL_MASS;
        let spin_up = (GRAVITY * sin - cos * push) / (HALF_LENGTH * (4.0 / 3.0 - POLE_MASS * cos * cos / TOTAL_MASS));
        let speed_up = push - POLE_MASS * HALF_LENGTH * spin_up * cos / TOTAL_MASS;
        *state = [
            position + TICK_SECS * speed,
            speed + TICK_SECS * speed_up,
            angle + TICK_SECS * spin,
            spin + TICK_SECS * spin_up,
        ];
        (1.0, state[0].abs() > TRACK_END || state[2].abs() > FALLEN)
    }
}
