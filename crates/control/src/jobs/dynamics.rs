//! What random play shows of how one step follows from another: whether something is hidden, and how fine the steps are.

use std::collections::HashMap;

use rlsmith_env::{Form, Slot, Spaces};
use rlsmith_search::linear::dot;
use rlsmith_search::statistics::{deviation, mean};
use serde::{Deserialize, Serialize};

/// Of observations and actions that are kept.
const MOST_NUMBERS: usize = 60_000;
const FEWEST_STEPS: usize = 100;
/// A regression has a term for each pair of this many numbers at most, and this many rows.
const MOST_REGRESSORS: usize = 8;
const MOST_ROWS: usize = 500;
/// Steps are fine if the typical number changes by less than this share of its deviation.
const FINE_CHANGE: f64 = 0.15;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Dynamics {
    /// The same observation and action brought different rewards. That is luck, or something to remember.
    pub has_hidden_causes: bool,
    /// The observation before tells much of the next that the latest does not, as when speeds are not shown.
    pub has_hidden_motion: bool,
    /// The observation changes so little in a step that a decision could last for several.
    pub has_fine_steps: bool,
}

struct Step {
    observation: Vec<f64>,
    action: Vec<f64>,
    reward: f64,
    is_first: bool,
}

/// The steps of one instance.
#[derive(Default)]
pub(super) struct Steps(Vec<Step>);

/// For each target, the share of its variance that a least-squares fit on the columns so far leaves.
struct Regression {
    basis: Vec<Vec<f64>>,
    residuals: Vec<Vec<f64>>,
}

fn take_out(direction: &[f64], from: &mut [f64]) {
    let along = dot(direction, from);
    from.iter_mut().zip(direction).for_each(|(value, own)| *value -= along * own);
}

impl Regression {
    fn add(&mut self, mut column: Vec<f64>) {
        let before = dot(&column, &column);
        self.basis.iter().for_each(|direction| take_out(direction, &mut column));
        let after = dot(&column, &column);
        if after > 1e-12 * before {
            column.iter_mut().for_each(|value| *value /= after.sqrt());
            self.residuals.iter_mut().for_each(|residual| take_out(&column, residual));
            self.basis.push(column);
        }
    }

    fn errors(&self) -> Vec<f64> {
        self.residuals.iter().map(|residual| dot(residual, residual)).collect()
    }
}

impl Steps {
    /// `reward` is what `action` brought, which was taken on `observation`.
    pub fn add(&mut self, observation: &[f64], action: &[f64], reward: f64, is_first: bool) {
        if self.0.len() * (observation.len() + action.len()) < MOST_NUMBERS {
            self.0.push(Step { observation: observation.into(), action: action.into(), reward, is_first });
        }
    }

    pub fn dynamics(&self, spaces: &Spaces) -> Dynamics {
        if self.0.len() < FEWEST_STEPS || spaces.agents.is_some() {
            return Dynamics::default();
        }
        let slots = spaces.observation.slots();
        let plain = spaces.parts().into_iter().filter(|part| part.form == Form::Plain).flat_map(|part| part.slots);
        let reals: Vec<usize> =
            plain.filter(|&slot| matches!(slots[slot], Slot::Number { integer: false, .. })).collect();
        Dynamics {
            has_hidden_causes: self.has_hidden_causes(),
            has_hidden_motion: self.has_hidden_motion(&reals),
            has_fine_steps: self.has_fine_steps(&reals),
        }
    }

    fn has_hidden_causes(&self) -> bool {
        let mut groups: HashMap<Vec<u64>, Vec<f64>> = HashMap::new();
        for step in &self.0 {
            let numbers = step.observation.iter().chain(&step.action);
            groups.entry(numbers.map(|value| value.to_bits()).collect()).or_default().push(step.reward);
        }
        let squares = |rewards: &Vec<f64>| deviation(rewards).powi(2) * (rewards.len() - 1) as f64;
        let within: f64 = groups.values().filter(|rewards| rewards.len() > 1).map(squares).sum();
        let rewards: Vec<f64> = self.0.iter().map(|step| step.reward).collect();
        let has_a_past = self.0.iter().filter(|step| step.is_first).count() * 3 <= self.0.len();
        // Rewards that are all equal differ by rounding.
        has_a_past && within > 0.25 * squares(&rewards) + 1e-12 * mean(&rewards).powi(2)
    }

    fn has_hidden_motion(&self, reals: &[usize]) -> bool {
        let rows: Vec<&[Step]> =
            self.0.windows(3).filter(|own| !own[1].is_first && !own[2].is_first).take(MOST_ROWS).collect();
        if rows.len() < FEWEST_STEPS || reals.len() + self.0[0].action.len() > MOST_REGRESSORS {
            return false;
        }
        let column = |value: &dyn Fn(&[Step]) -> f64| rows.iter().map(|row| value(row)).collect::<Vec<_>>();
        let changes = |from: usize| {
            reals.iter().map(move |&at| column(&|row| row[from + 1].observation[at] - row[from].observation[at]))
        };
        let mut terms: Vec<_> = reals.iter().map(|&at| column(&|row| row[1].observation[at])).collect();
        terms.extend((0..self.0[0].action.len()).map(|at| column(&|row| row[1].action[at])));
        let mut regression = Regression { basis: Vec::new(), residuals: changes(1).collect() };
        regression.add(vec![1.0; rows.len()]);
        let variances = regression.errors();
        for (index, term) in terms.iter().enumerate() {
            regression.add(term.clone());
            terms[..=index]
                .iter()
                .for_each(|other| regression.add(term.iter().zip(other).map(|(a, b)| a * b).collect()));
        }
        let without = regression.errors();
        changes(0).for_each(|change| regression.add(change));
        (0..self.0[0].action.len()).for_each(|at| regression.add(column(&|row| row[0].action[at])));
        let with = regression.errors();
        (0..reals.len()).any(|at| without[at] > 0.2 * variances[at] && with[at] < 0.2 * without[at])
    }

    fn has_fine_steps(&self, reals: &[usize]) -> bool {
        let is_fine = |&slot: &usize| {
            let spread = deviation(&self.0.iter().map(|step| step.observation[slot]).collect::<Vec<_>>());
            let pairs = self.0.windows(2).filter(|pair| !pair[1].is_first);
            let changes: Vec<f64> =
                pairs.map(|pair| (pair[1].observation[slot] - pair[0].observation[slot]).abs()).collect();
            // What is fixed for an episode says nothing of its pace.
            changes.iter().any(|&change| change > 0.0).then(|| mean(&changes) < FINE_CHANGE * spread)
        };
        let verdicts: Vec<bool> = reals.iter().filter_map(is_fine).collect();
        4 * verdicts.iter().filter(|&&is_fine| is_fine).count() > 3 * verdicts.len()
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};
    use rlsmith_env::Space;
    use rlsmith_nn::Rng;

    use super::*;

    /// Of ten episodes of a mass that is pushed at random, each with a cue that is not shown.
    fn dynamics(step_secs: f64, shown: usize, reward: fn(f64, f64) -> f64) -> Dynamics {
        let (rng, mut steps) = (&mut Rng::seed_from_u64(0), Steps::default());
        for _ in 0..10 {
            let (cue, mut state) = (f64::from(rng.random::<bool>()), [(); 2].map(|()| rng.random_range(-1.0..1.0)));
            for step in 0..40 {
                let push = f64::from(rng.random::<bool>());
                steps.add(&[&state[..shown], &[0.0]].concat(), &[push], reward(cue, push), step == 0);
                state = [state[0] + step_secs * state[1], state[1] + step_secs * (push - 0.5 - state[0] - state[1])];
            }
        }
        let bounds = vec![9.0; shown + 1];
        steps.dynamics(&Spaces::new(Space::continuous(&bounds, &bounds), Space::discrete(2)))
    }

    #[test]
    fn each_trait_shows_only_where_it_is() {
        let none = Dynamics::default();
        assert_eq!(dynamics(0.5, 2, |_, push| push), none);
        assert_eq!(dynamics(0.02, 2, |_, push| push), Dynamics { has_fine_steps: true, ..none });
        assert_eq!(dynamics(0.3, 1, |_, push| push), Dynamics { has_hidden_motion: true, ..none });
        assert_eq!(dynamics(0.5, 0, |cue, push| f64::from(cue == push)), Dynamics { has_hidden_causes: true, ..none });
        assert_eq!([dynamics(0.5, 0, |_, push| push), dynamics(0.5, 0, |_, _| 0.1)], [none; 2]);
    }
}
