//! Training rewards from a formula.

use rlsmith_env::formula::{Formula, Program};
use rlsmith_env::{Episodes, Status};
use serde::{Deserialize, Serialize};

use crate::error::LearnError;

/// What each term has paid, over some steps.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Earnings {
    totals: Vec<f64>,
    steps: u64,
}

impl Earnings {
    /// Each term's mean for a step; empty if there were none.
    pub fn means(&self) -> Vec<f64> {
        self.totals.iter().filter(|_| self.steps > 0).map(|total| total / self.steps as f64).collect()
    }
}

pub(crate) struct Shaper(Program);

impl Shaper {
    pub fn new(formula: &str, episodes: &Episodes) -> Result<Self, LearnError> {
        let compile =
            |formula: Formula| formula.compile(&episodes.batch().names(), episodes.spaces(), episodes.instances());
        let program = Formula::parse(formula).and_then(compile);
        program.map(Self).map_err(|mistake| LearnError::Input(format!("in the reward formula, {mistake}")))
    }

    #[inline]
    pub fn before_step(&mut self, episodes: &Episodes) {
        self.0.remember(episodes.frame());
    }

    /// `is_held` says whether an instance's decision goes on after this step. Potentials are discounted once for each
    /// decision, as the learner's rewards are, so they cancel exactly under action repeat too.
    #[inline]
    pub fn after_step(
        &mut self,
        episodes: &Episodes,
        actions: &[f64],
        gamma: f32,
        is_held: impl Fn(usize) -> bool,
        earnings: &mut Earnings,
    ) -> Result<(), LearnError> {
        let program = &mut self.0;
        for instance in 0..episodes.instances() {
            let status = episodes.status(instance);
            program.discounts[instance] = match status {
                Status::Ended { terminated: true } => 0.0,
                Status::Running if is_held(instance) => 1.0,
                _ => gamma.into(),
            };
            program.truncated[instance] = status == Status::Ended { terminated: false };
            program.is_first[instance] = episodes.length(instance) == 1;
        }
        program.run(episodes.frame(), actions);
        let has_stepped =
            |&instance: &usize| episodes.status(instance) != Status::Started && !episodes.has_failed(instance);
        for instance in (0..episodes.instances()).filter(has_stepped) {
            program.check(instance).map_err(|fault| LearnError::Input(fault.to_string()))?;
            if earnings.totals.is_empty() {
                earnings.totals.extend(program.terms(instance).map(|_| 0.0));
            }
            for (total, term) in earnings.totals.iter_mut().zip(program.terms(instance)) {
                *total += term;
            }
            earnings.steps += 1;
        }
        Ok(())
    }

    #[inline]
    pub fn reward(&self, instance: usize) -> f64 {
        self.0.rewards[instance]
    }
}
