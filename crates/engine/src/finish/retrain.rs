//! Tests settings by training them again on unseen seeds. Those trainings are stored as trials.

use rlsmith_base::{Error, Seeds};
use rlsmith_search::Origin;
use rlsmith_search::statistics::Estimate;

use super::overtime_secs;
use crate::driver::{Driver, Next, Stage};
use crate::problem::{NewTrial, Problem};
use crate::supervisor::Supervisor;
use crate::trial::Trial;

/// An interval needs this many scores, so they are waited for even past the budget.
const FEWEST_SCORES: usize = 2;

struct Retraining {
    winner: usize,
    seeds: Seeds,
    wanted: u64,
    /// Up to this many trainings are started while failures leave too few scores.
    most: u64,
}

impl<P: Problem> Stage<P> for Retraining {
    fn next(&mut self, driver: &mut Driver<P>, _: &mut Supervisor) -> Result<Next, Error> {
        let run = &driver.run;
        let count = run.retrainings().count() as u64;
        let is_short = run.retrainings().filter(|trial| !trial.has_failed()).count() < FEWEST_SCORES;
        if count >= if is_short { self.most } else { self.wanted } {
            return Ok(Next::Nothing);
        }
        let winner = &run.trials()[self.winner];
        let new = NewTrial {
            candidate: winner.candidate.clone(),
            seed: self.seeds.skip(count).draw(),
            planned_steps: winner.planned_steps,
            detail: P::Detail::default(),
        };
        let id = driver.add_trial(new, Origin::Repeat { of: self.winner })?;
        driver.run.history.edit(id).test_round = Some(driver.run.round);
        Ok(Next::Trial(id))
    }

    fn deadline(&self, driver: &Driver<P>, supervisor: &Supervisor) -> Option<f64> {
        let limit = driver.run.budget.limits.secs?;
        let has_enough = driver.run.retrainings().filter(|trial| trial.best.is_some()).count() >= FEWEST_SCORES;
        has_enough.then(|| (limit + overtime_secs(limit)).max(supervisor.now()))
    }
}

pub(super) fn test<P: Problem>(
    driver: &mut Driver<P>,
    winner: usize,
    seeds: Seeds,
    wanted: u64,
    supervisor: &mut Supervisor,
) -> Result<Estimate, Error> {
    supervisor.status.phase = "training the winner on unseen seeds";
    let most = driver.run.retrainings().count() as u64 + wanted + FEWEST_SCORES as u64;
    driver.drive(&mut Retraining { winner, seeds, wanted, most }, supervisor)?;

    let run = &driver.run;
    let scores: Vec<f64> = run.retrainings().filter_map(Trial::score).collect();
    let fault = run.retrainings().flat_map(Trial::faults).next().map(|failure| &failure.message);
    let counted = format!(
        "{} of the winner's {} trainings on unseen seeds gave a score",
        scores.len(),
        run.retrainings().count()
    );
    if scores.len() < FEWEST_SCORES {
        return Err(Error::Environment(match fault {
            Some(fault) => {
                format!("{counted}, which is too few to trust it; `rlsmith resume` tries more seeds. In one, {fault}")
            }
            None => format!("{counted}; the others did not stop in time"),
        }));
    }
    if let Some(fault) = fault {
        supervisor.warn(format!("only {counted}, and the test leaves out the failures: {fault}"));
    } else if (scores.len() as u64) < wanted {
        supervisor.warn(format!("only {counted} before the budget ended"));
    }
    Ok(Estimate::of(&scores))
}
