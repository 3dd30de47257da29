// Finds a controller for a heater, then runs it: `cargo run --release --example thermostat`.

use std::time::Duration;

use rlsmith::{EnvError, Environment, Fit, Policy, Space, Step};

/// A room that loses heat to the outside, to be kept at 21 °C for 100 minutes.
#[derive(Default)]
struct Room {
    inside: f64,
    outside: f64,
    minutes: u32,
}

impl Environment for Room {
    fn observation_space(&self) -> Space {
        Space::continuous(&[-20.0, -20.0], &[60.0, 20.0])
    }

    /// The heater's power in watts.
    fn action_space(&self) -> Space {
        Space::continuous(&[0.0], &[3000.0])
    }

    fn reset(&mut self, seed: u64, observation: &mut [f64]) -> Result<(), EnvError> {
        *self = Self { inside: 15.0 + (seed % 11) as f64, outside: (seed % 23) as f64 - 10.0, minutes: 0 };
        observation.copy_from_slice(&[self.inside, self.outside]);
        Ok(())
    }

    fn step(&mut self, action: &[f64], observation: &mut [f64]) -> Result<Step, EnvError> {
        self.inside += action[0] / 3000.0 - 0.02 * (self.inside - self.outside);
        self.minutes += 1;
        observation[0] = self.inside;
        observation[1] = self.outside;
        Ok(Step::new(-(self.inside - 21.0).abs(), false, self.minutes == 100))
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let outcome = Fit::new("thermostat", Room::default).budget(Duration::from_secs(10)).run()?;
    println!("{} scores {:.1}, and random play {:.1}", outcome.algorithm, outcome.test.mean, outcome.random.mean);

    let mut policy = Policy::load(&outcome.run)?;
    println!("At 21 °C inside and 0 °C outside it heats with {:.0} W", policy.act(&[21.0, 0.0], None)?[0]);
    Ok(())
}
