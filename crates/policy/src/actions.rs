//! From what a network decides to what the environment takes.
//!
//! A *decision* lists the continuous parts of an action in the learner's units, about -1 to 1, and then the index of
//! each discrete part's value.

use rand::RngExt;
use rlsmith_env::{Slot, Space};
use rlsmith_nn::Rng;

/// A bound this large, such as the largest float32, stands for no bound.
const NO_BOUND: f64 = 1e15;
/// A range that holds zero and is wider than this may be a placeholder too.
const SUSPECT_WIDTH: f64 = 1e3;

/// A continuous part: `clamp(centre + scale * decision, low, high)`, rounded if it is an integer.
#[derive(Clone, Debug, PartialEq)]
pub struct Real {
    pub slot: usize,
    pub centre: f64,
    pub scale: f64,
    pub low: f64,
    pub high: f64,
    pub integer: bool,
    /// Whether -1 and 1 reach the bounds.
    pub spans_bounds: bool,
}

/// A discrete part.
#[derive(Clone, Debug, PartialEq)]
pub struct Choice {
    pub slot: usize,
    pub start: i64,
    /// Its entries among the scores of all choices, and in a mask.
    pub entries: std::ops::Range<usize>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ActionMap {
    pub reals: Vec<Real>,
    pub choices: Vec<Choice>,
}

impl ActionMap {
    /// With `scale_wide` off, a suspiciously wide range is learned in its own units and only clamped.
    pub fn new(space: &Space, scale_wide: bool) -> Self {
        let mut map = Self { reals: Vec::new(), choices: Vec::new() };
        for (slot, kind) in space.slots().into_iter().enumerate() {
            if let Some((start, count)) = kind.as_action_choice() {
                let first = map.score_len();
                map.choices.push(Choice { slot, start, entries: first..first + count as usize });
            } else if let Slot::Number { low, high, integer } = kind {
                let suspect = high - low > SUSPECT_WIDTH && (low..=high).contains(&0.0);
                let spans_bounds = low > -NO_BOUND && high < NO_BOUND && (scale_wide || !suspect);
                let (centre, scale) = if spans_bounds {
                    (low / 2.0 + high / 2.0, high / 2.0 - low / 2.0)
                } else {
                    // As near zero as leaves a unit of room on each side.
                    (0.0f64.max(low + 1.0).min(high - 1.0), 1.0)
                };
                map.reals.push(Real { slot, centre, scale, low, high, integer, spans_bounds });
            }
        }
        map
    }

    /// The length of a decision, and of a flat action.
    pub fn decision_len(&self) -> usize {
        self.reals.len() + self.choices.len()
    }

    /// The number of values that the discrete parts have between them.
    pub fn score_len(&self) -> usize {
        self.choices.last().map_or(0, |choice| choice.entries.end)
    }

    #[inline]
    pub fn decode(&self, decision: &[f32], action: &mut [f64]) {
        for (real, &value) in self.reals.iter().zip(decision) {
            let value = real.centre + real.scale * f64::from(value);
            action[real.slot] = if real.integer { value.round_ties_even() } else { value }.clamp(real.low, real.high);
        }
        for (choice, &index) in self.choices.iter().zip(&decision[self.reals.len()..]) {
            action[choice.slot] = choice.start as f64 + f64::from(index);
        }
    }

    /// The decision that comes nearest to `action`.
    #[inline]
    pub fn encode(&self, action: &[f64], decision: &mut [f32]) {
        for (real, value) in self.reals.iter().zip(&mut *decision) {
            let offset = action[real.slot].clamp(real.low, real.high) - real.centre;
            *value = if real.scale > 0.0 { (offset / real.scale) as f32 } else { 0.0 };
        }
        for (choice, index) in self.choices.iter().zip(&mut decision[self.reals.len()..]) {
            *index = (action[choice.slot] - choice.start as f64).round().clamp(0.0, choice.entries.len() as f64 - 1.0)
                as f32;
        }
    }

    /// Whether `mask` permits the decision. An empty mask permits everything.
    #[inline]
    pub fn allows(&self, decision: &[f32], mask: &[bool]) -> bool {
        let mut picks = self.choices.iter().zip(&decision[self.reals.len()..]);
        mask.is_empty() || picks.all(|(choice, &index)| mask[choice.entries.start + index as usize])
    }

    /// Random play: uniform within bounds and among legal choices, and a unit normal where there are no bounds.
    pub fn random_decision(&self, mask: &[bool], rng: &mut Rng, decision: &mut [f32]) {
        for (real, value) in self.reals.iter().zip(&mut *decision) {
            *value =
                if real.spans_bounds { rng.random_range(-1.0..=1.0) } else { rng.sample(rand_distr::StandardNormal) };
        }
        for (choice, value) in self.choices.iter().zip(&mut decision[self.reals.len()..]) {
            let mut legal = choice.legal(mask);
            let pick = rng.random_range(0..legal.clone().count().max(1));
            *value = (legal.nth(pick).unwrap_or(choice.entries.start) - choice.entries.start) as f32;
        }
    }
}

impl Choice {
    /// The entries that `mask` permits; all of them if it is empty.
    #[inline]
    pub fn legal<'a>(&self, mask: &'a [bool]) -> impl Iterator<Item = usize> + Clone + 'a {
        self.entries.clone().filter(move |&entry| mask.is_empty() || mask[entry])
    }
}

/// The index, within the choice, of its first legal value with the highest score.
#[inline]
pub fn greedy_choice(choice: &Choice, score: impl Fn(usize) -> f32, mask: &[bool]) -> usize {
    let best = choice.legal(mask).reduce(|best, entry| if score(entry) > score(best) { entry } else { best });
    best.map_or(0, |entry| entry - choice.entries.start)
}

/// An index drawn from the softmax of the legal scores, and the logarithm of its probability.
#[inline]
pub fn sampled_choice(choice: &Choice, score: impl Fn(usize) -> f32, mask: &[bool], rng: &mut Rng) -> (usize, f32) {
    let mut picked = choice.entries.start + greedy_choice(choice, &score, mask);
    let top = score(picked);
    let weight = |entry| if score(entry) == top { 1.0 } else { (score(entry) - top).exp() };
    let total: f32 = choice.legal(mask).map(weight).sum();
    let mut remaining = rng.random::<f32>() * total;
    for entry in choice.legal(mask) {
        remaining -= weight(entry);
        if remaining < 0.0 {
            picked = entry;
            break;
        }
    }
    (picked - choice.entries.start, score(picked) - top - total.ln())
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;

    use super::*;

    fn decoded(low: f64, high: f64, scale_wide: bool, decision: f32) -> f64 {
        let mut action = [0.0];
        ActionMap::new(&Space::continuous(&[low], &[high]), scale_wide).decode(&[decision], &mut action);
        action[0]
    }

    #[test]
    fn every_kind_of_bound_is_honoured() {
        let inf = f64::INFINITY;
        assert_eq!(decoded(0.0, 2000.0, true, 0.5), 1500.0);
        assert_eq!(decoded(0.0, 2000.0, true, 3.0), 2000.0);
        assert_eq!(decoded(-1e9, 1e9, false, 0.5), 0.5);
        assert_eq!(decoded(1e9, 2e9, false, 0.0), 1.5e9);
        assert_eq!(decoded(4.0, 4.0, true, -0.7), 4.0);
        assert_eq!(decoded(-inf, inf, true, 3.0), 3.0);
        assert_eq!(decoded(f32::MIN.into(), f32::MAX.into(), true, -2.0), -2.0);
        assert_eq!((decoded(10.0, inf, true, 0.5), decoded(10.0, inf, true, -9.0)), (11.5, 10.0));
        assert_eq!(decoded(-inf, 0.0, true, 0.0), -1.0);
    }

    #[test]
    fn sampling_follows_the_softmax_of_the_legal_scores() {
        let choice = Choice { slot: 0, start: 0, entries: 1..4 };
        let (scores, mask) = ([9.0, 0.0, 50.0, 3f32.ln()], [true, true, false, true]);
        let rng = &mut Rng::seed_from_u64(0);
        let mut counts = [0; 3];
        for _ in 0..4000 {
            let (index, log_probability) = sampled_choice(&choice, |entry| scores[entry], &mask, rng);
            assert!((log_probability.exp() - [0.25, 0.0, 0.75][index]).abs() < 1e-6);
            counts[index] += 1;
        }
        assert!(counts[1] == 0 && (900..1100).contains(&counts[0]), "{counts:?}");
        assert_eq!(greedy_choice(&choice, |entry| scores[entry], &mask), 2);
    }
}
