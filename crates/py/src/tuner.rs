//! The strategy of `tune`, so that benchmarks can replay it on recorded curves.

use pyo3::prelude::*;
use rlsmith::internal::search::{self, Budget, ConditionalSpace, Strategy, Trial};

use crate::convert::{bad_input, from_json, to_json};

#[pyclass(unsendable)]
pub struct Tuner {
    strategy: search::Tuner,
    trials: Vec<Trial>,
}

#[pymethods]
impl Tuner {
    /// `space` is a study's.
    #[new]
    fn new(space: &str, seed: u64) -> PyResult<Self> {
        let space = ConditionalSpace::read(&from_json(space)?, |_| true).map_err(|(_, problem)| bad_input(problem))?;
        Ok(Self {
            strategy: search::Tuner::new(space.family(), space.point(&Default::default()), seed),
            trials: Vec::new(),
        })
    }

    fn ask(&self, used: f64) -> PyResult<String> {
        to_json(&self.strategy.next(&self.trials, Budget { used, reach: 1.0, may_start: true }))
    }

    /// The share of its length at which a sampled trial is stopped, unless it has had this score.
    fn cutoff(&self) -> Option<(f64, f64)> {
        let pruning = search::Tuner::PRUNING;
        let rivals = self.trials.iter().filter(|trial| !matches!(trial.origin, search::Origin::Repeat { .. }));
        Some((pruning.at, pruning.cutoff(rivals.filter_map(|trial| trial.best_by(pruning.at)).collect())?))
    }

    fn tell(&mut self, trial: &str) -> PyResult<()> {
        self.trials.push(from_json(trial)?);
        Ok(())
    }

    fn recommend(&self) -> Option<usize> {
        self.strategy.recommend(&self.trials)
    }
}
