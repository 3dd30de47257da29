//! A meta-policy that composes a few terms, and learns by policy gradient from how they scored. It stands in for DERL's
//! language model: softmaxes over a grammar's choices, trained on advantages within the group of trials so far.
//!
//! Like the other strategies it keeps no state. It is trained afresh from the record for each proposal.

use rand::{RngExt, SeedableRng};

use crate::Rng;
use crate::importance::centred_ranks;

const MOST_TERMS: usize = 3;
/// Compositions between updates.
const GROUP: usize = 4;
const LEARNING_RATE: f64 = 0.5;
const RESTLESSNESS: f64 = 2.0;
/// The share of each choice that is made uniformly, so that nothing is ever ruled out.
const EXPLORATION: f64 = 0.1;
/// Only the latest compositions are learned from, which bounds the time that a proposal takes.
const MOST_SCORED: usize = 400;

/// A term is a quantity, a signed form of it, and a strength.
pub type Term = [usize; 3];

#[derive(Clone, Debug)]
pub struct Composer {
    /// The starting logit of each quantity.
    pub leanings: Vec<f64>,
    /// That of each form.
    pub form_leanings: Vec<f64>,
    pub strengths: usize,
}

/// The logits of the number of terms, of the quantity, of each quantity's form, and of each form's strength.
struct Logits(Vec<Vec<f64>>);

fn softmax(logits: &[f64]) -> Vec<f64> {
    let top = logits.iter().copied().fold(f64::MIN, f64::max);
    let total: f64 = logits.iter().map(|logit| (logit - top).exp()).sum();
    logits.iter().map(|logit| (logit - top).exp() / total).collect()
}

impl Logits {
    fn draw(&self, row: usize, rng: &mut Rng) -> usize {
        let (chances, mut left) = (softmax(&self.0[row]), rng.random::<f64>());
        let is_reached = |chance: &f64| {
            left -= (1.0 - EXPLORATION) * chance + EXPLORATION / chances.len() as f64;
            left < 0.0
        };
        chances.iter().position(is_reached).unwrap_or(0)
    }

    /// A step along the gradient of the choice's log-probability.
    fn reinforce(&mut self, row: usize, choice: usize, step: f64) {
        let Some(logits) = self.0.get_mut(row) else { return };
        for (index, chance) in softmax(logits).into_iter().enumerate() {
            logits[index] += step * (f64::from(index == choice) - chance);
        }
    }
}

impl Composer {
    fn form_row(&self, quantity: usize) -> usize {
        2 + quantity
    }

    fn strength_row(&self, form: usize) -> usize {
        2 + self.leanings.len() + form
    }

    fn train(&self, scored: &[(&[Term], f64)]) -> Logits {
        let mut logits = Logits(vec![vec![0.0; MOST_TERMS], self.leanings.clone()]);
        logits.0.extend(vec![self.form_leanings.clone(); self.leanings.len()]);
        logits.0.extend(vec![vec![0.0; self.strengths]; self.form_leanings.len()]);
        let scored = &scored[scored.len().saturating_sub(MOST_SCORED)..];
        for end in (GROUP..=scored.len()).step_by(GROUP) {
            // Ranks, so that the size of the scores does not matter.
            let ranks = centred_ranks(&scored[..end].iter().map(|entry| entry.1).collect::<Vec<_>>());
            let deviation = (ranks.iter().map(|rank| rank * rank).sum::<f64>() / end as f64).sqrt().max(1e-9);
            for ((terms, _), rank) in scored.iter().zip(&ranks).skip(end - GROUP) {
                let step = LEARNING_RATE * rank / deviation;
                logits.reinforce(0, terms.len().saturating_sub(1), 0.5 * step);
                for &[quantity, form, strength] in *terms {
                    logits.reinforce(1, quantity, step);
                    // While nothing has made a difference there is no gradient, so it turns to what it has not tried.
                    logits.reinforce(
                        self.form_row(quantity),
                        form,
                        if deviation > 1e-9 { 2.0 * step } else { -RESTLESSNESS },
                    );
                    logits.reinforce(self.strength_row(form), strength, step);
                }
            }
        }
        logits
    }

    /// With nothing `scored` it draws at random. `is_usable` may turn a draw down; `None` if it keeps doing so.
    pub fn propose(
        &self,
        scored: &[(&[Term], f64)],
        seed: u64,
        mut is_usable: impl FnMut(&[Term]) -> bool,
    ) -> Option<Vec<Term>> {
        let (logits, rng) = (self.train(scored), &mut Rng::seed_from_u64(seed));
        let mut draw = || {
            let mut terms: Vec<Term> = Vec::new();
            for _ in 0..=logits.draw(0, rng) {
                let quantity = logits.draw(1, rng);
                let form = logits.draw(self.form_row(quantity), rng);
                // Even forms are the positive ones, and a term beside its opposite would only cancel it.
                if terms.iter().all(|other| other[0] != quantity || other[1] / 2 != form / 2) {
                    terms.push([quantity, form, logits.draw(self.strength_row(form), rng)]);
                }
            }
            terms.sort_unstable();
            terms
        };
        (0..if self.leanings.is_empty() { 0 } else { 100 }).map(|_| draw()).find(|terms| is_usable(terms))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_update_moves_the_logits_as_computed_by_hand() {
        let composer = Composer { leanings: vec![0.0; 2], form_leanings: vec![0.0; 2], strengths: 1 };
        let (good, bad): (&[Term], &[Term]) = (&[[0, 0, 0]], &[[1, 1, 0]]);
        // The advantages are 1, -1, 1, -1. The first step is 2 * 0.5 * (1 - 1/2), and the second is 1 - logistic(1)
        // for the good form and logistic(1) for the bad one.
        let logits = composer.train(&[(good, 7.0), (bad, 1.0), (good, 7.0), (bad, 1.0)]);
        assert!((logits.0[2][0] - 0.768_941).abs() < 1e-6 && (logits.0[3][1] + 1.231_059).abs() < 1e-6);
    }

    #[test]
    fn it_finds_the_terms_that_pay_far_more_often_than_random_draws_do() {
        let composer = Composer { leanings: vec![0.0; 4], form_leanings: vec![0.0; 6], strengths: 3 };
        let pay = |terms: &[Term]| terms.iter().map(|term| if term[..2] == [2, 3] { 1.0 } else { -0.1 }).sum::<f64>();
        let late_hits = |learns: bool, seed: u64| {
            let mut drawn: Vec<Vec<Term>> = Vec::new();
            for trial in 0..60 {
                let scored: Vec<_> = drawn.iter().filter(|_| learns).map(|terms| (&terms[..], pay(terms))).collect();
                drawn.push(composer.propose(&scored, 100 * seed + trial, |_| true).unwrap());
            }
            drawn[40..].iter().filter(|terms| pay(terms) > 0.0).count()
        };
        let total = |learns| (0..20).map(|seed| late_hits(learns, seed)).sum::<usize>();
        assert!(total(true) > 3 * total(false), "{} against {}", total(true), total(false));
    }
}
