//! Replays windows of logs with guessed arguments, and measures how far the simulator strays from them.

use rlsmith_base::{Error, Role, Seeds};
use rlsmith_engine::{ScoreRequest, Supervisor};
use serde_json::Value;

use super::least_squares::{Guess, Residuals};
use super::windows::Logged;
use crate::jobs::{Job, Replay, Replayed, Window};
use crate::task::ArgumentRange;

/// Errors beyond this many usual ones count less and less (Cauchy's loss), so that a glitch does not decide the fit.
const OUTLYING: f64 = 4.0;
/// What a step counts as that the simulator did not reach, in deviations.
const UNREACHED: f64 = 1.0;

pub(super) struct Simulator<'a> {
    pub supervisor: Supervisor<'a>,
    pub ranges: &'a [ArgumentRange],
    /// Of each number of the observation, in the logs.
    pub deviations: Vec<f64>,
}

impl Simulator<'_> {
    /// A guess without shared unknowns has the environment's own arguments. A window's own unknowns move its start.
    pub fn replay(&mut self, guesses: &[Guess], windows: &[Logged]) -> Result<Vec<Replayed>, Error> {
        let job_for = |index: usize, _| {
            let guess = &guesses[index];
            let moved = |(place, logged): (usize, &Logged)| {
                let mut window: Window = logged.window.clone();
                let shifts = guess.own.get(place).into_iter().flatten().zip(&self.deviations);
                window.start.iter_mut().zip(shifts).for_each(|(value, (shift, deviation))| *value += shift * deviation);
                window
            };
            let arguments = Value::from(ArgumentRange::arguments(self.ranges, &guess.shared)).to_string();
            Ok(Job::Replay(Replay { arguments, windows: windows.iter().enumerate().map(moved).collect() }).message())
        };
        let request = ScoreRequest { seeds: Seeds::new(Role::Training, 0), first: 0, episodes: 1, most_steps: None };
        let results = self.supervisor.score::<Replayed>(&vec![request; guesses.len()], 1, None, &job_for)?;
        Ok(results.into_iter().map(|scores| scores.measures).collect())
    }

    /// For each window, simulated less logged, in deviations. A number that never changes in the logs says nothing.
    pub fn errors(&self, replayed: &Replayed, windows: &[Logged]) -> Vec<Vec<f64>> {
        let of_window = |(place, logged): (usize, &Logged)| {
            let simulated = replayed.observations.get(place).map_or(&[][..], Vec::as_slice);
            let error = |(index, (logged, &deviation)): (usize, (&f64, &f64))| match simulated.get(index) {
                _ if deviation == 0.0 => 0.0,
                Some(own) if own.is_finite() => ((own - logged) / deviation).clamp(-1e6, 1e6),
                _ => UNREACHED,
            };
            logged.observations.iter().zip(self.deviations.iter().cycle()).enumerate().map(error).collect()
        };
        windows.iter().enumerate().map(of_window).collect()
    }

    /// `scales` has the usual error of each number.
    pub fn residuals(&mut self, guesses: &[Guess], windows: &[Logged], scales: &[f64]) -> Result<Residuals, Error> {
        let tamed = |(error, scale): (&f64, &f64)| {
            (OUTLYING * (error / scale / OUTLYING).powi(2).ln_1p().sqrt()).copysign(*error)
        };
        let of_window = |errors: &Vec<f64>| errors.iter().zip(scales.iter().cycle()).map(tamed).collect();
        let all = self.replay(guesses, windows)?;
        Ok(all.iter().map(|replayed| self.errors(replayed, windows).iter().map(of_window).collect()).collect())
    }

    /// The root mean square error of each number, in deviations.
    pub fn error_sizes(&self, replayed: &Replayed, windows: &[Logged]) -> Vec<f64> {
        let errors = self.errors(replayed, windows).concat();
        let len = self.deviations.len();
        let size = |index: usize| {
            (errors[index..].iter().step_by(len).map(|error| error * error).sum::<f64>() * len as f64
                / errors.len() as f64)
                .sqrt()
        };
        (0..len).map(size).collect()
    }

    /// Over all numbers that change.
    pub fn error(&self, replayed: &Replayed, windows: &[Logged]) -> f64 {
        let changing = self.deviations.iter().filter(|&&deviation| deviation > 0.0).count().max(1);
        (self.error_sizes(replayed, windows).iter().map(|size| size * size).sum::<f64>() / changing as f64).sqrt()
    }
}
