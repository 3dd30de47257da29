//! What a formula did in training: what each term paid, how poor episodes ended, and whether it was farmed.

use rlsmith_base::text::score;
use rlsmith_env::formula::Formula;
use rlsmith_search::statistics::{deviation, mean};

use crate::detail::{Trial, formula_of};

const SHOWN_NUMBERS: usize = 20;

/// A formula paid more and more while the score fell, or never got above random play's.
pub(crate) struct Farming {
    paid: [f64; 2],
    scored: [f64; 2],
}

impl Farming {
    /// Holds the end of training against its start, and against its best stretch.
    pub fn of(trial: &Trial, random: Option<f64>) -> Option<Self> {
        let is_validated = trial.curve.iter().any(|point| point.validation.is_some());
        let points = trial.curve.iter().filter(|point| !point.terms.is_empty());
        let (paid, scored, practised): (Vec<f64>, Vec<f64>, Vec<f64>) = points
            .filter_map(|point| {
                Some((
                    point.terms.iter().sum::<f64>(),
                    if is_validated { point.validation } else { point.training_return }?,
                    point.training_return.filter(|_| !point.practice.is_empty()).unwrap_or(0.0),
                ))
            })
            .collect();
        let late = paid.len().checked_sub((paid.len() / 3).max(2)).filter(|&late| late > 0)?;
        let width = late.min(3);
        let peak =
            (0..=late - width).max_by(|&a, &b| mean(&scored[a..a + width]).total_cmp(&mean(&scored[b..b + width])))?;
        let floor = random.filter(|_| is_validated).unwrap_or(scored[0]);
        // A pay that still climbs steeply spreads widely, and that is no noise.
        let is_climbing = late > 1 && paid[late - 2..].is_sorted();
        let paid_noise = if is_climbing { 0.0 } else { deviation(&paid[late..]) };
        [0..1, peak..peak + width].into_iter().find_map(|early| {
            let ends = |values: &[f64]| [mean(&values[early.clone()]), mean(&values[late..])];
            let [paid_then, paid_now] = ends(&paid);
            let [scored_then, scored_now] = ends(&scored);
            let has_risen = paid_now - paid_then > (0.15 * paid_now.abs().max(paid_then.abs())).max(2.0 * paid_noise);
            let has_fallen =
                scored_then - scored_now > (0.25 * (scored_then - floor).abs()).max(2.0 * deviation(&scored[late..]));
            // The task's own reward, earned on easier variations than are scored, is progress and not farming.
            let [practised_then, practised_now] = ends(&practised);
            let is_earned = practised_now - practised_then > 0.5 * (paid_now - paid_then);
            (has_risen && (has_fallen || (scored_now <= floor && !is_earned)))
                .then_some(Self { paid: [paid_then, paid_now], scored: [scored_then, scored_now] })
        })
    }
}

impl std::fmt::Display for Farming {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let [paid_then, paid_now] = self.paid.map(score);
        let [scored_then, scored_now] = self.scored.map(score);
        write!(f, "its pay for an episode rose from {paid_then} to {paid_now}, while the score ")?;
        if self.scored[1] < self.scored[0] {
            write!(f, "fell from {scored_then} to {scored_now}")
        } else {
            write!(f, "got no further than {scored_now}")
        }
    }
}

/// For a language model to improve on. `names` are those of the state's numbers.
pub(super) fn describe(trial: &Trial, names: &[String], random: f64) -> String {
    let mut lines =
        vec![formula_of(trial).map_or("The environment's own reward:".into(), |text| format!("```\n{text}\n```"))];
    let Some(reached) = trial.score() else {
        let cause = trial.failures.last().map_or("", |failure| failure.message.lines().next().unwrap_or_default());
        return format!("{}\nTraining with it failed: {cause}", lines[0]);
    };
    lines.push(format!("Its score was {}.", score(reached)));
    let points: Vec<_> = trial.curve.iter().filter(|point| !point.terms.is_empty()).collect();
    if let (Some(Ok(formula)), Some(last)) = (formula_of(trial).map(Formula::parse), points.len().checked_sub(1)) {
        for (index, name) in formula.term_names().enumerate() {
            let [early, middle, late] =
                [0, last / 2, last].map(|at| score(points[at].terms.get(index).copied().unwrap_or(0.0)));
            lines.push(format!("- {name} paid {early}, then {middle}, then {late} an episode as training went on."));
        }
    }
    lines.extend(Farming::of(trial, Some(random)).map(|farming| format!("It may be farmed: {farming}.")));
    if let Some(ending) = &trial.detail.ending {
        let state: Vec<String> = names
            .iter()
            .zip(&ending.state)
            .rev()
            .take(SHOWN_NUMBERS)
            .map(|(name, value)| format!("{name} = {}", score(*value)))
            .collect();
        lines.push(format!(
            "Its poorer episodes lasted {:.0} steps; {:.0}% terminated and the rest ran out of time. On average \
             they ended with {}.",
            ending.steps,
            100.0 * ending.terminated,
            state.join(", ")
        ));
    }
    lines.join("\n")
}

#[cfg(test)]
mod tests {
    use rlsmith_learn::{Algorithm, Config};
    use rlsmith_search::Origin;

    use super::*;
    use crate::detail::candidate_of;
    use rlsmith_engine::CurvePoint;

    fn verdict(paid: [f64; 6], scored: [f64; 6]) -> Option<String> {
        let mut trial = Trial::new(0, candidate_of(&Config::new(Algorithm::default())), 0, Origin::Sampled, 1);
        let point = |(paid, scored)| CurvePoint {
            validation: Some(scored),
            terms: vec![paid - 1.0, 1.0],
            ..CurvePoint::default()
        };
        trial.curve = paid.into_iter().zip(scored).map(point).collect();
        Farming::of(&trial, Some(0.0)).map(|farming| farming.to_string())
    }

    #[test]
    fn pay_that_rises_without_the_score_is_flagged_and_nothing_else() {
        let rising = [1.0, 2.0, 3.0, 5.0, 8.0, 8.0];
        let fell = verdict(rising, [0.1, 0.6, 0.6, 0.6, 0.2, 0.2]).unwrap();
        assert_eq!(fell, "its pay for an episode rose from 3.333 to 8.000, while the score fell from 0.6000 to 0.2000");
        assert!(verdict(rising, [0.0; 6]).unwrap().ends_with("got no further than 0"));
        assert!(verdict([0.2, 2.9, 2.4, 3.0, 6.0, 19.0], [0.0; 6]).is_some());
        assert_eq!(verdict(rising, [0.1, 0.5, 0.9, 0.8, 0.9, 0.7]), None);
        assert_eq!(verdict([3.0, 3.1, 2.9, 3.0, 3.2, 2.9], [0.0; 6]), None);
    }

    #[test]
    fn the_own_reward_earned_on_easier_variations_is_not_farming() {
        let is_flagged = |own_share: f64| {
            let mut trial = Trial::new(0, candidate_of(&Config::new(Algorithm::default())), 0, Origin::Sampled, 1);
            let point = |paid: f64| CurvePoint {
                validation: Some(0.0),
                training_return: Some(own_share * paid),
                terms: vec![paid],
                practice: vec![5, 5],
                ..CurvePoint::default()
            };
            trial.curve = [0.0, 0.1, 0.3, 0.5, 0.7, 0.7].map(point).into();
            Farming::of(&trial, Some(0.0)).is_some()
        };
        assert!(!is_flagged(0.9) && is_flagged(0.1));
    }
}
