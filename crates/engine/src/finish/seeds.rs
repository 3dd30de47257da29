//! What the winner's settings scored on other training seeds, after as much training.

use crate::trial::{Detail, Trial};

/// A trial within this share of the winner's length counts as equally long.
const LEEWAY: f64 = 0.25;
/// A winner has shown what it can do once it is within this share of its curve's rise from its best.
const NEARLY: f64 = 0.02;

fn points<D>(trial: &Trial<D>, sign: f64) -> impl Iterator<Item = (f64, f64)> + Clone {
    trial.curve.iter().filter_map(move |point| Some((point.train_steps as f64, sign * point.validation?)))
}

/// A repeat that was too short to get where the winner did is left out, and a longer one counts as far as the winner
/// went. `sign` makes higher scores better.
pub(super) fn at_equal_length<D: Detail>(winner: &Trial<D>, repeats: &[&Trial<D>], sign: f64) -> Vec<f64> {
    let curve = points(winner, sign);
    let best = curve.clone().map(|point| point.1).fold(f64::MIN, f64::max);
    let worst = curve.clone().map(|point| point.1).fold(best, f64::min);
    let needed = curve.clone().find(|point| point.1 >= best - NEARLY * (best - worst)).map_or(0.0, |point| point.0);
    let most = (1.0 + LEEWAY) * winner.train_steps as f64;
    let score = |trial: &&Trial<D>| match trial.best? {
        _ if (trial.train_steps as f64) < (1.0 - LEEWAY) * needed => None,
        best if trial.id == winner.id || best.train_steps as f64 <= most => best.mean(),
        _ => points(trial, sign)
            .filter(|point| point.0 <= most)
            .map(|point| point.1)
            .reduce(f64::max)
            .map(|own| sign * own),
    };
    repeats.iter().filter_map(score).collect()
}

#[cfg(test)]
mod tests {
    use rlsmith_search::Origin;
    use rlsmith_search::statistics::Estimate;

    use super::*;
    use crate::trial::{Best, Candidate, CurvePoint};

    /// With a point every 100 steps.
    fn trial(id: usize, scores: &[f64]) -> Trial {
        let candidate = Candidate { algorithm: String::new(), values: serde_json::Map::new() };
        let mut trial = Trial::new(id, candidate, 0, Origin::Sampled, 0);
        for &score in scores {
            trial.train_steps += 100;
            let train_steps = trial.train_steps;
            trial.curve.push(CurvePoint { train_steps, validation: Some(score), ..CurvePoint::default() });
            trial.best = Some(Best { train_steps, score: Some(Estimate::exact(score)), ..Best::default() });
        }
        trial
    }

    #[test]
    fn seeds_are_compared_after_as_much_training() {
        let winner = trial(0, &[1.0, 5.0, 9.0, 9.0]);
        let others =
            [trial(1, &[2.0]), trial(2, &[1.0, 4.0, 6.0]), trial(3, &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0])];
        let all: Vec<&Trial> = [&winner].into_iter().chain(&others).collect();
        assert_eq!(at_equal_length(&winner, &all, 1.0), [9.0, 6.0, 5.0]);
    }
}
