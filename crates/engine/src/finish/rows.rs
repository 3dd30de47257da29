//! Chooses and tests a change on rows of data, each time beside the original on the same rows.

use rlsmith_base::{Error, Role, Seeds};
use rlsmith_search::statistics::{Estimate, mean};

use crate::driver::Driver;
use crate::plan::RowCosts;
use crate::problem::{Problem, Subject};
use crate::scores::{ScoreRequest, Scores};
use crate::supervisor::Supervisor;

/// Every subject on every row. No deadline cuts that short, since the pairs must match.
fn score<P: Problem>(
    problem: &P,
    subjects: &[Subject],
    request: ScoreRequest,
    supervisor: &mut Supervisor,
) -> Result<Vec<Scores<P::Measures>>, Error> {
    let job_for = |index: usize, part| problem.score(subjects[index], part);
    let results = supervisor.score(&vec![request; subjects.len()], 1, None, &job_for)?;
    if results.iter().any(|scores| scores.values.len() != request.episodes) {
        return Err(Error::Failed("a worker was stopped while scoring; go on with `rlsmith resume`".into()));
    }
    Ok(results)
}

/// The best change on rows that no trial was scored on. The original stays unless that one is ahead of it by about a
/// standard error; the trial that is returned is then only the best of those tried.
pub(super) fn choose<P: Problem>(
    driver: &Driver<P>,
    costs: &RowCosts,
    supervisor: &mut Supervisor,
) -> Result<(usize, Vec<u8>), Error> {
    let run = &driver.run;
    let finalists: Vec<usize> = run.ranking().iter().take(RowCosts::FINALISTS).map(|trial| trial.id).collect();
    let Some(&leader) = finalists.first() else {
        return Err(Error::Input("the budget ran out before any trial had a result; give a larger one".into()));
    };
    if run.plan.single_training.is_some() {
        return Ok((leader, run.artifact(leader).into()));
    }
    supervisor.status.phase = "choosing among the best";
    let mut subjects: Vec<Subject> = finalists.iter().map(|&trial| Subject::Artifact(run.artifact(trial))).collect();
    subjects.push(Subject::Baseline);
    let seeds = Seeds::new(Role::Validation, run.options.seed);
    let request =
        ScoreRequest { seeds, first: costs.first_choosing_row, episodes: costs.choosing_rows, most_steps: None };
    let results = score(&driver.problem, &subjects, request, supervisor)?;

    let sign = run.direction.sign();
    // A trial's own score is a little lucky, but still tells close finalists apart.
    let merit =
        |&place: &usize| 2.0 * sign * mean(&results[place].values) + run.merit(&run.trials()[finalists[place]]).flat();
    let best = (0..finalists.len()).rev().max_by(|a, b| merit(a).total_cmp(&merit(b))).unwrap_or(0);
    let gain = Estimate::of_gain(&results[best].values, &results[finalists.len()].values);
    let is_ahead = sign * gain.mean > (gain.ci_high - gain.ci_low) / 4.0;
    Ok((finalists[best], if is_ahead { run.artifact(finalists[best]).into() } else { driver.problem.unchanged() }))
}

/// The artifact's scores and the original's.
pub(super) fn test<P: Problem>(
    driver: &Driver<P>,
    artifact: &[u8],
    seeds: Seeds,
    costs: &RowCosts,
    supervisor: &mut Supervisor,
) -> Result<[Scores<P::Measures>; 2], Error> {
    supervisor.status.phase = "testing on unseen rows";
    let problem = &driver.problem;
    let request = ScoreRequest { seeds, first: 0, episodes: costs.test_rows, most_steps: None };
    let baseline = score(problem, &[Subject::Baseline], request, supervisor)?.remove(0);
    // Scored twice by a noisy judge, the original could seem to beat itself.
    let mut test = if artifact == problem.unchanged() {
        baseline.clone()
    } else {
        score(problem, &[Subject::Artifact(artifact)], request, supervisor)?.remove(0)
    };
    problem.review(&mut test, supervisor)?;
    Ok([test, baseline])
}
