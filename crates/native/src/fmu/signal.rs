//! Values that change with time and that the policy does not choose: set points, loads, weather.

use rand::RngExt;
use rand::rngs::Xoshiro256PlusPlus;
use rlsmith_env::formula::{Formula, Program};
use rlsmith_env::{Frame, Names, Space, Spaces};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Signal {
    /// Drawn from a range, and again after a time that is drawn too. Without one it lasts the episode.
    Random { range: [f64; 2], hold: Option<[f64; 2]> },
    /// Of `time`.
    Formula(String),
    /// Times and values, with straight lines between them.
    Points(Vec<[f64; 2]>),
}

pub(super) fn draw([low, high]: [f64; 2], rng: &mut Xoshiro256PlusPlus) -> f64 {
    low + (high - low) * rng.random::<f64>()
}

/// A signal within one instance.
#[derive(Clone)]
pub(super) struct Playing {
    signal: Signal,
    formula: Option<Box<(Program, Frame)>>,
    pub value: f64,
    held_until: f64,
}

impl Playing {
    pub fn new(signal: &Signal) -> Result<Self, String> {
        let mut formula = None;
        if let Signal::Formula(text) = signal {
            let one = Space::continuous(&[f64::NEG_INFINITY], &[f64::INFINITY]);
            let (spaces, names) =
                (Spaces::new(one.clone(), one), Names { observation: vec!["time".into()], info: Vec::new() });
            let program = Formula::parse(text).and_then(|own| own.compile(&names, &spaces, 1));
            formula = Some(Box::new((program.map_err(|error| error.to_string())?, Frame::new(&spaces, 1))));
        }
        Ok(Self { signal: signal.clone(), formula, value: 0.0, held_until: f64::NEG_INFINITY })
    }

    pub fn rewind(&mut self) {
        self.held_until = f64::NEG_INFINITY;
    }

    #[inline]
    pub fn advance(&mut self, time: f64, rng: &mut Xoshiro256PlusPlus) {
        match (&self.signal, self.formula.as_deref_mut()) {
            // Times are sums of steps, which round.
            (Signal::Random { range, hold }, _) if time + 1e-12 * time.abs() >= self.held_until => {
                self.value = draw(*range, rng);
                self.held_until = hold.map_or(f64::INFINITY, |hold| time + draw(hold, rng));
            }
            (Signal::Points(points), _) => {
                let next = points.partition_point(|point| point[0] <= time);
                let ([t0, v0], [t1, v1]) = (points[next.saturating_sub(1)], points[next.min(points.len() - 1)]);
                self.value = if t1 > t0 { v0 + (v1 - v0) * (time - t0) / (t1 - t0) } else { v0 };
            }
            (_, Some((program, frame))) => {
                frame.observations[0] = time;
                program.run(frame, &[0.0]);
                self.value = program.rewards[0];
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;

    use super::*;

    fn values(signal: Signal, times: &[f64]) -> Vec<f64> {
        let (mut playing, mut rng) = (Playing::new(&signal).unwrap(), Xoshiro256PlusPlus::seed_from_u64(1));
        let mut at = |time| {
            playing.advance(time, &mut rng);
            playing.value
        };
        times.iter().map(|&time| at(time)).collect()
    }

    #[test]
    fn points_are_joined_and_jump_where_a_time_repeats() {
        let points = Signal::Points(vec![[1.0, 2.0], [3.0, 6.0], [3.0, 0.0]]);
        assert_eq!(values(points, &[0.0, 1.5, 3.0, 9.0]), [2.0, 3.0, 0.0, 0.0]);
        assert_eq!(values(Signal::Formula("2 * time + 1".into()), &[0.0, 2.0]), [1.0, 5.0]);
    }

    #[test]
    fn a_random_signal_holds_for_its_time() {
        let held = values(Signal::Random { range: [1.0, 2.0], hold: Some([2.0, 2.0]) }, &[0.0, 1.0, 2.0, 3.0]);
        assert!(held[0] == held[1] && held[1] != held[2] && held[2] == held[3]);
        assert!(held.iter().all(|value| (1.0..2.0).contains(value)));
    }
}
