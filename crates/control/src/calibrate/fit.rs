//! The steps of a calibration: how to start a window, where to begin, and the descent.

use rlsmith_base::Error;
use rlsmith_logs::Logs;
use rlsmith_search::Halton;

use super::least_squares::{Guess, Linearised, Uncertainty, loss};
use super::simulator::Simulator;
use super::windows::{Logged, cut};
use crate::jobs::Window;

/// A reset that comes this near to the logged start, in deviations, has found it.
const NEAR: f64 = 0.4;
/// The starts of windows are fitted too, unless observations are longer than this.
const MOST_FITTED_STARTS: usize = 40;
const MOST_STEPS: usize = 25;
const DAMPINGS: [f64; 4] = [0.0, 0.03, 1.0, 30.0];
/// No number is trusted to less than this share of its deviation.
const LEAST_SCALE: f64 = 1e-3;

pub(super) struct Fit {
    pub point: Vec<f64>,
    pub uncertainties: Vec<Uncertainty>,
    pub has_settled: bool,
}

pub(super) fn at(point: &[f64]) -> Guess {
    Guess { shared: point.into(), own: Vec::new() }
}

impl Simulator<'_> {
    /// The logs' windows, in the first form with which resets find their starts.
    pub fn windows(&mut self, logs: &Logs, seed: u64) -> Result<Vec<Logged>, Error> {
        let mut fault = None;
        for from_seeds in [false, true] {
            let windows = cut(logs, from_seeds, seed);
            let start_of = |own: &Logged| Logged {
                window: Window { actions: Vec::new(), ..own.window.clone() },
                observations: own.observations[..logs.observation_len()].into(),
                episode: own.episode,
            };
            let starts: Vec<_> = windows.iter().take(30).map(start_of).collect();
            let replayed = self.replay(&[at(&vec![0.5; self.ranges.len()])], &starts)?.remove(0);
            if self.error(&replayed, &starts) < NEAR {
                return Ok(windows);
            }
            fault = replayed.fault;
        }
        Err(Error::Environment(
            fault.unwrap_or(
                "the environment cannot be started where the logs start. Have its `reset` begin from \
             options[\"observation\"] where that is given, or log each episode's seed, as `eval --record` does"
                    .into(),
            ),
        ))
    }

    /// How many replays of its windows a fit takes, at most.
    pub fn replays(&self, windows: &[Logged]) -> usize {
        let starts = Some(windows[0].window.start.len()).filter(|&len| len <= MOST_FITTED_STARTS).unwrap_or(0);
        10 * (self.ranges.len() + 1) + 15 * (1 + self.ranges.len() + DAMPINGS.len()) + 8 * starts
    }

    pub fn fit(&mut self, windows: &[Logged], seed: u64, deadline: f64) -> Result<Fit, Error> {
        let size = self.ranges.len();
        let few = &windows[..(windows.len() / 4).max(10).min(windows.len())];
        let mut scales = vec![0.1; self.deviations.len()];
        let mut starts: Vec<_> = Halton::new(size, seed).take(12 * size).iter().map(|point| at(point)).collect();
        let losses: Vec<f64> = self.residuals(&starts, few, &scales)?.iter().map(|own| loss(own)).collect();
        let mut order: Vec<usize> = (0..starts.len()).collect();
        order.sort_by(|&a, &b| losses[a].total_cmp(&losses[b]));
        let mut ends = Vec::new();
        for &place in &order[..3] {
            starts[place].own = vec![Vec::new(); few.len()];
            let (end, slopes, _) = self.descend(starts[place].clone(), few, &scales, 1e-2, 0.4 * deadline)?;
            ends.push((slopes.loss(), end));
        }
        ends.sort_by(|a, b| a.0.total_cmp(&b.0));
        let mut guess = ends.swap_remove(0).1;

        let fitted_starts = Some(windows[0].window.start.len()).filter(|&len| len <= MOST_FITTED_STARTS).unwrap_or(0);
        guess.own = vec![vec![0.0; fitted_starts]; windows.len()];
        // Each round weighs the numbers by the errors that the one before has left.
        let mut round = |tolerance: f64| {
            let replayed = self.replay(std::slice::from_ref(&guess), windows)?.remove(0);
            scales = self.error_sizes(&replayed, windows).iter().map(|size| size.max(LEAST_SCALE)).collect();
            let (end, slopes, has_settled) = self.descend(guess.clone(), windows, &scales, tolerance, deadline)?;
            guess = end;
            Ok::<_, Error>((slopes, has_settled))
        };
        round(1e-2)?;
        let (slopes, has_settled) = round(1e-5)?;
        Ok(Fit { point: guess.shared, uncertainties: slopes.uncertainties(), has_settled })
    }

    /// Until a step gains less than `tolerance` of the loss, which the last value says.
    fn descend(
        &mut self,
        mut guess: Guess,
        windows: &[Logged],
        scales: &[f64],
        tolerance: f64,
        deadline: f64,
    ) -> Result<(Guess, Linearised, bool), Error> {
        let nudges: Vec<f64> =
            self.ranges.iter().map(|own| f64::from(own.integer) / (own.high - own.low + 1.0)).collect();
        for step in 0.. {
            let slopes = Linearised::at(&guess, &nudges, |guesses| self.residuals(guesses, windows, scales))?;
            if step == MOST_STEPS || self.supervisor.now() > deadline {
                return Ok((guess, slopes, false));
            }
            let mut tries = DAMPINGS.map(|damping| slopes.step(&guess, damping));
            let all = self.residuals(&tries, windows, scales)?;
            let best = (0..tries.len()).min_by(|&a, &b| loss(&all[a]).total_cmp(&loss(&all[b]))).unwrap_or(0);
            let gain = slopes.loss() - loss(&all[best]);
            if gain > 0.0 {
                std::mem::swap(&mut guess, &mut tries[best]);
            }
            if gain <= tolerance * slopes.loss() {
                return Ok((guess, slopes, true));
            }
        }
        unreachable!("the steps are limited")
    }
}
