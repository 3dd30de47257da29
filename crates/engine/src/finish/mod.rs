//! The end of every run: fixes the winner, only then draws the test seeds, and gives the verdict.

mod choose;
mod episodes;
mod retrain;
mod rows;
mod seeds;

use rlsmith_base::{Error, Role, Seeds, mix};
use rlsmith_search::{Origin, seeds_of, was_still_rising};

pub(crate) use self::episodes::refuse_thin_extension;
use crate::driver::Driver;
use crate::plan::Product;
use crate::problem::{Finding, Problem, Subject};
use crate::scores::{Merge, ScoreRequest, Scores};
use crate::supervisor::Supervisor;
use crate::verdict::{Evidence, Verdict, failures_warning};

/// The winner of a round whose test has begun. Such a round searches no more.
pub(crate) fn winner_in_test<P: Problem>(driver: &Driver<P>) -> Option<usize> {
    match driver.run.retrainings().next()?.origin {
        Origin::Repeat { of } => Some(of),
        _ => None,
    }
}

/// Ends the supervisor's workers too, since closing them takes time that the result must count.
pub(crate) fn finish<P: Problem>(
    driver: &mut Driver<P>,
    mut supervisor: Supervisor,
) -> Result<Finding<P::Measures>, Error> {
    let product = driver.run.plan.product;
    let mut worst_validated = None;
    let (winner, artifact) = match product {
        Product::Artifact(costs) => {
            let (winner, artifact, worst) = choose::artifact(driver, &costs, &mut supervisor)?;
            worst_validated = worst;
            (winner, artifact)
        }
        Product::Change(costs) => rows::choose(driver, &costs, &mut supervisor)?,
        Product::Estimated { .. } => {
            let winner = choose::leader(driver)?;
            (winner, driver.run.artifact(winner).to_vec())
        }
        Product::Settings { .. } => (choose::settings(driver)?, Vec::new()),
    };
    driver.run.store.publish(P::ARTIFACT_FILE, &artifact)?;

    let seeds = Seeds::new(Role::Test, mix(driver.run.options.seed, driver.run.round));
    let mut tests = None;
    let mut incumbent_test = None;
    let mut evidence = match product {
        Product::Artifact(costs) => {
            let mut results = episodes::test(driver, winner, &artifact, seeds, &costs, &mut supervisor)?;
            let [test, random] = tests.insert([results.remove(0), results.remove(0)]);
            let mut evidence = Evidence::new(winner, test.estimate_knowing(worst_validated)?);
            evidence.random = Some(random.estimate().unwrap_or(costs.baseline));
            if let Some(incumbent) = results.pop() {
                evidence.baseline = Some(incumbent.estimate()?);
                evidence.gain = Some(Merge::gain(test, incumbent_test.insert(incumbent)));
            }
            evidence
        }
        Product::Change(costs) => {
            let [test, baseline] = tests.insert(rows::test(driver, &artifact, seeds, &costs, &mut supervisor)?);
            let gain = Some(Merge::gain(test, baseline));
            Evidence { baseline: Some(baseline.estimate()?), gain, ..Evidence::new(winner, test.estimate()?) }
        }
        Product::Estimated { .. } => {
            let [own, _] = tests.insert(estimate(driver, &artifact, seeds, &mut supervisor)?);
            Evidence { untested: true, ..Evidence::new(winner, own.estimate()?) }
        }
        Product::Settings { test_seeds, .. } => {
            Evidence::new(winner, retrain::test(driver, winner, seeds, test_seeds, &mut supervisor)?)
        }
    };

    let run = &mut driver.run;
    let floor = match product {
        Product::Artifact(costs) => run.direction.merit(Some(costs.baseline.mean)),
        Product::Change(costs) => run.direction.merit(Some(costs.baseline)),
        Product::Estimated { .. } | Product::Settings { .. } => f64::MIN,
    };
    let (repeats, still_rising) = run.consult(
        |trial| driver.problem.point(trial),
        |_, trials| (seeds_of(trials, winner), was_still_rising(trials, winner, floor)),
    );
    let repeats: Vec<_> = repeats.into_iter().map(|id| &run.trials()[id]).collect();
    evidence.seed_scores = match product {
        Product::Artifact(_) => seeds::at_equal_length(&run.trials()[winner], &repeats, run.direction.sign()),
        _ => repeats.iter().filter_map(|trial| trial.score()).collect(),
    };
    let verdict = Verdict::of(&evidence, run.trials(), run.direction, run.round);

    let env_steps = run.env_steps(&supervisor);
    let steps_outside_trials = supervisor.env_steps;
    let mut warnings = std::mem::take(&mut supervisor.warnings);
    warnings.extend(verdict.doubts.iter().cloned().chain(failures_warning(run.trials())));
    let llm_tokens = supervisor.status.tokens_spent();
    let clock = supervisor.clock.clone();
    drop(supervisor);
    run.store.sweep(run.trials());
    let wall_secs = clock.total_secs();
    run.store.commit_usage(crate::store::Usage { wall_secs, env_steps: steps_outside_trials })?;
    Ok(Finding {
        evidence,
        tests,
        incumbent_test,
        worst_validated,
        verdict,
        artifact,
        still_rising,
        env_steps,
        llm_tokens,
        wall_secs,
        warnings,
    })
}

/// For the artifact and the baseline. Half an estimate is worth nothing, so these jobs have no deadline.
fn estimate<P: Problem>(
    driver: &Driver<P>,
    artifact: &[u8],
    seeds: Seeds,
    supervisor: &mut Supervisor,
) -> Result<[Scores<P::Measures>; 2], Error> {
    supervisor.status.phase = "estimating";
    let subjects = [Subject::Artifact(artifact), Subject::Baseline];
    let requests = [ScoreRequest { seeds, first: 0, episodes: 1, most_steps: None }; 2];
    let mut results =
        supervisor.score(&requests, 1, None, &|index, part| driver.problem.score(subjects[index], part))?;
    Ok([results.remove(0), results.remove(0)])
}

/// How far past a budget of `limit` seconds a test may run.
fn overtime_secs(limit: f64) -> f64 {
    (0.03 * limit).max(1.0)
}
