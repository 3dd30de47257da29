//! What trials tell a surrogate.

use crate::statistics::{deviation, mean};
use crate::surrogate::{Observation, Stage};
use crate::trial::best_few;
use crate::{Family, INFEASIBLE, Point, State, Trial};

/// Of a long history only the latest and the best are modelled, which bounds the time that a proposal takes.
const LATEST: usize = 80;
const BEST: usize = 60;

/// A trial's scores, on the terms on which it is compared with others.
#[derive(Clone, Copy)]
pub struct Reading<'a> {
    pub point: &'a Point,
    pub state: State,
    /// After part of a training, and after the whole.
    pub early: Option<f64>,
    pub last: Option<f64>,
}

impl<'a> Reading<'a> {
    pub fn of(trial: &'a Trial, early: Option<f64>, last: Option<f64>) -> Self {
        Self { point: &trial.point, state: trial.state, early, last }
    }

    /// A failure is worse than any score.
    fn score(&self, stage: Stage) -> Option<f64> {
        match stage {
            Stage::Early => self.early,
            Stage::Final if self.state == State::Failed => Some(f64::NEG_INFINITY),
            Stage::Final => self.last,
        }
    }
}

/// The places in the list of the readings that are modelled. Their trials have ended.
pub(crate) fn modelled(readings: &[Reading]) -> Vec<usize> {
    let earlier = readings.len().saturating_sub(LATEST);
    let mut numbers = best_few(readings[..earlier].iter().map(|own| own.last), BEST);
    numbers.extend(earlier..readings.len());
    numbers.retain(|&number| matches!(readings[number].state, State::Idle | State::Failed));
    numbers
}

/// Scores that break a limit share no scale with the others, so where there are any, only the order counts.
fn on_one_scale(scores: Vec<f64>) -> Vec<f64> {
    if !scores.iter().any(|score| score.is_finite() && *score <= INFEASIBLE) {
        return scores;
    }
    let rank = |own: &f64| scores.iter().filter(|other| other < &own).count() as f64;
    scores.iter().map(|own| if own.is_finite() { rank(own) } else { *own }).collect()
}

/// How bad a bad score is says little of where the good ones are, so scores are raised to their median. With
/// `shows_losses` only far outliers are raised, since a race must see how badly a seed can go.
fn raised(scores: &[f64], shows_losses: bool) -> Option<Vec<f64>> {
    let mut sorted: Vec<f64> = scores.iter().copied().filter(|score| score.is_finite()).collect();
    sorted.sort_by(f64::total_cmp);
    let highest = *sorted.last()?;
    // Where most have the highest score, the floor must still lie below it.
    let below = sorted.iter().copied().rfind(|&score| score < highest).unwrap_or(highest - highest.abs() - 1.0);
    let [low, median] = [10, 2].map(|part| sorted[(sorted.len() - 1) / part].min(below));
    let floor = if shows_losses { 2.0 * low - highest } else { median };
    let failed = if shows_losses { floor.min(sorted[0]) } else { floor } - 2.0 * (highest - floor);
    Some(scores.iter().map(|score| if score.is_finite() { score.max(floor) } else { failed }).collect())
}

/// A stage whose scores are all equal gives nothing.
pub(crate) fn observations(readings: &[Reading], family: &Family, is_racing: bool) -> Vec<Observation> {
    let numbers = modelled(readings);
    let mut all = Vec::new();
    for stage in [Stage::Early, Stage::Final] {
        let (numbers, scores): (Vec<usize>, Vec<f64>) =
            numbers.iter().filter_map(|&number| Some((number, readings[number].score(stage)?))).unzip();
        let Some(values) = raised(&on_one_scale(scores), is_racing && stage == Stage::Final) else { continue };
        let (centre, spread) = (mean(&values), deviation(&values));
        for (trial, value) in numbers.into_iter().zip(values).filter(|_| spread > 1e-14 * centre.abs()) {
            let place = family.units(readings[trial].point);
            all.push(Observation { place, trial, stage, value: (value - centre) / spread });
        }
    }
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scores_that_keep_a_limit_stay_apart_among_many_that_break_it() {
        let scores = vec![3.0 * INFEASIBLE, 2.0 * INFEASIBLE, INFEASIBLE, 7.0, f64::NEG_INFINITY, 5.0];
        assert_eq!(raised(&on_one_scale(scores), false).unwrap(), [3.0, 3.0, 3.0, 5.0, -1.0, 4.0]);
    }
}
