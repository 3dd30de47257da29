//! What trials of one length tell a surrogate.

use crate::statistics::{deviation, mean};
use crate::surrogate::{Observation, Stage};
use crate::trial::best_few;
use crate::{Family, Pruning, State, Trial};

/// Of a long history only the latest and the best are modelled, which bounds the time that a proposal takes.
const LATEST: usize = 80;
const BEST: usize = 60;
/// Evaluations are noisy, so a final score is the mean of those from this share of the training on.
const FINAL_FROM: f64 = 0.79;

fn mean_between(trial: &Trial, from: f64, to: f64) -> Option<f64> {
    let scores: Vec<f64> =
        trial.curve.iter().filter(|point| (from..=to).contains(&point.0)).map(|point| point.1).collect();
    (!scores.is_empty()).then(|| mean(&scores))
}

fn early_score(trial: &Trial) -> Option<f64> {
    let reached = trial.curve.iter().map(|point| point.0).find(|&share| share > 0.99 * Pruning::USUAL.at)?;
    mean_between(trial, Pruning::USUAL.at / 2.0, reached).filter(|_| reached < FINAL_FROM)
}

/// A failure is worse than any score.
fn final_score(trial: &Trial) -> Option<f64> {
    match trial.state {
        State::Failed => Some(f64::NEG_INFINITY),
        _ => trial.score.map(|last| mean_between(trial, FINAL_FROM, f64::MAX).unwrap_or(last)),
    }
}

/// The numbers of the trials that have ended and are modelled.
pub(crate) fn modelled(trials: &[Trial]) -> Vec<usize> {
    let earlier = trials.len().saturating_sub(LATEST);
    let mut numbers = best_few(trials[..earlier].iter().map(|trial| trial.score), BEST);
    numbers
        .extend((earlier..trials.len()).filter(|&number| matches!(trials[number].state, State::Idle | State::Failed)));
    numbers
}

/// How bad a bad score is says little of where the good ones are, so early scores are raised to their median, and
/// final ones too unless `is_racing`: a race must see how badly a seed can go, and loses only far outliers. A stage whose scores are all equal gives nothing.
pub(crate) fn observations(trials: &[Trial], family: &Family, is_racing: bool) -> Vec<Observation> {
    let numbers = modelled(trials);
    let mut all = Vec::new();
    for stage in [Stage::Early, Stage::Final] {
        let score = if stage == Stage::Early { early_score } else { final_score };
        let (numbers, scores): (Vec<usize>, Vec<f64>) =
            numbers.iter().filter_map(|&number| Some((number, score(&trials[number])?))).unzip();
        let mut sorted: Vec<f64> = scores.iter().copied().filter(|score| score.is_finite()).collect();
        sorted.sort_by(f64::total_cmp);
        let Some(&highest) = sorted.last() else { continue };
        // Where most have the highest score, the floor must still lie below it.
        let below = sorted.iter().copied().rfind(|&score| score < highest).unwrap_or(highest - highest.abs() - 1.0);
        let [low, median] = [10, 2].map(|part| sorted[(sorted.len() - 1) / part].min(below));
        let floor = if is_racing && stage == Stage::Final { 2.0 * low - highest } else { median };
        let failed = if is_racing { floor.min(sorted[0]) } else { floor } - 2.0 * (highest - floor);
        let values: Vec<f64> =
            scores.iter().map(|score| if score.is_finite() { score.max(floor) } else { failed }).collect();
        let (centre, spread) = (mean(&values), deviation(&values));
        for (trial, value) in numbers.into_iter().zip(values).filter(|_| spread > 1e-14 * centre.abs()) {
            all.push(Observation {
                place: family.units(&trials[trial].point),
                trial,
                stage,
                value: (value - centre) / spread,
            });
        }
    }
    all
}
