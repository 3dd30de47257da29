//! Picks the winner, with no look at the test.

use rlsmith_base::{Error, Role, Seeds};
use rlsmith_search::credit_for_training;
use rlsmith_search::statistics::mean;

use super::winner_in_test;
use crate::driver::Driver;
use crate::plan::{CHOOSING_SHARE, EpisodeCosts};
use crate::problem::{Problem, Subject};
use crate::scores::{Merge, ScoreRequest, Scores};
use crate::store::ArtifactKey;
use crate::supervisor::Supervisor;
use crate::trial::{Direction, Merit};

/// These episodes start this far along the validation seeds, clear of all that trials were scored on.
const CHOOSING_FROM: u64 = 2_000_000;
const MOST_EPISODES: f64 = 20_000.0;
/// Fewer episodes than this would choose worse than the scores that the trials already have.
const FEWEST_EPISODES: f64 = 6.0;
const MOST_VARIANTS: usize = 2;

struct Finalist<M> {
    trial: usize,
    artifact: Vec<u8>,
    algorithm: String,
    /// What went into the artifact.
    training: f64,
    scores: Scores<M>,
}

/// The trial whose settings the strategy recommends.
pub(super) fn settings<P: Problem>(driver: &mut Driver<P>) -> Result<usize, Error> {
    if let Some(winner) = winner_in_test(driver) {
        return Ok(winner);
    }
    let winner = driver.run.consult(|trial| driver.problem.point(trial), |strategy, trials| strategy.recommend(trials));
    winner.ok_or_else(|| {
        Error::Input("the budget ran out before any trial had finished; give a larger one, or a shorter length".into())
    })
}

/// The trial with the best artifact by its own validation.
pub(super) fn leader<P: Problem>(driver: &Driver<P>) -> Result<usize, Error> {
    let leader = driver.run.leader().map(|trial| trial.id);
    leader.ok_or_else(|| Error::Input("the budget ran out before any trial had a policy; give a larger one".into()))
}

/// The best artifacts, with variants of the first that have any. The best two come first and then the variants, so
/// that a small allowance is spent on those.
fn finalists<P: Problem>(driver: &Driver<P>) -> Vec<Finalist<P::Measures>> {
    let mut finalists = Vec::new();
    let mut variants = Vec::new();
    for trial in driver.run.contenders() {
        let training = driver.run.training_behind(trial);
        let finalist = |artifact| Finalist {
            trial: trial.id,
            artifact,
            algorithm: trial.candidate.algorithm.clone(),
            training,
            scores: Scores::default(),
        };
        let artifact = driver.run.store.artifacts.get(ArtifactKey::best(trial.id));
        if variants.len() < MOST_VARIANTS
            && let Some(variant) = driver.problem.variant(artifact)
        {
            variants.push(finalist(variant));
        }
        finalists.push(finalist(artifact.to_vec()));
    }
    let place = finalists.len().min(2);
    finalists.splice(place..place, variants);
    finalists
}

/// The trial and artifact that win a successive halving on fresh validation episodes, and the lowest score of any
/// validation episode of theirs.
pub(super) fn artifact<P: Problem>(
    driver: &Driver<P>,
    costs: &EpisodeCosts,
    supervisor: &mut Supervisor,
) -> Result<(usize, Vec<u8>, Option<f64>), Error> {
    let run = &driver.run;
    let mut finalists = finalists(driver);
    let leader = run.trials()[leader(driver)?].best;
    let nominal_steps = costs.nominal_steps.max(run.env_steps(supervisor) as f64);
    let affordable = run.budget.count_in(CHOOSING_SHARE, costs.of(leader), nominal_steps);
    let fewest = FEWEST_EPISODES.max(costs.batch as f64);
    if run.plan.single_training.is_none() && affordable >= 2.0 * fewest {
        supervisor.status.phase = "choosing a policy";
        let confirmed_on = leader.and_then(|best| best.score).map_or(0, |score| score.episodes) as f64;
        finalists.truncate(((affordable / fewest.max(confirmed_on)) as usize).max(2));
        halve(&mut finalists, affordable, driver, costs, supervisor)?;
    }
    let winner = finalists.swap_remove(0);
    let earlier = run.trials()[winner.trial].best.and_then(|best| best.worst);
    Ok((winner.trial, winner.artifact, winner.scores.values.into_iter().chain(earlier).reduce(f64::min)))
}

/// Spends `affordable` episodes on bringing the best finalist to the front.
fn halve<P: Problem>(
    finalists: &mut Vec<Finalist<P::Measures>>,
    mut affordable: f64,
    driver: &Driver<P>,
    costs: &EpisodeCosts,
    supervisor: &mut Supervisor,
) -> Result<(), Error> {
    let run = &driver.run;
    let limits = &run.budget.limits;
    let deadline = limits.secs.map(|limit| supervisor.now() + 1.1 * CHOOSING_SHARE * limit);
    let last_step = limits.env_steps.map(|limit| run.env_steps(supervisor) + (CHOOSING_SHARE * limit as f64) as u64);
    let mut seeds = Seeds::new(Role::Validation, run.options.seed).skip(CHOOSING_FROM);
    while finalists.len() > 1 {
        let count = finalists.len();
        let (spent, survivors) = if count > 3 { (affordable / 2.0, 3) } else { (affordable, 1) };
        let episodes = costs.in_batches((spent / count as f64).min(MOST_EPISODES) as usize);
        let most_steps = last_step.map(|last| last.saturating_sub(run.env_steps(supervisor)) / count as u64);
        let requests = vec![ScoreRequest { seeds, first: 0, episodes, most_steps }; count];
        let job_for = |index: usize, part| driver.problem.score(Subject::Artifact(&finalists[index].artifact), part);
        let results = match supervisor.score::<P::Measures>(&requests, costs.batch, deadline, &job_for) {
            Err(Error::Environment(message)) => {
                supervisor.warn(format!("the finalists could not be compared on fresh episodes: {message}"));
                break;
            }
            results => results?,
        };
        // Only those who played the whole round can be compared, and without the leader the order so far stands.
        if results[0].values.len() != episodes {
            break;
        }
        for (mut finalist, scores) in std::mem::take(finalists).into_iter().zip(results) {
            if scores.values.len() == episodes {
                finalist.scores.append(scores);
                finalists.push(finalist);
            }
        }
        sort_by_merit(finalists, run.direction);
        finalists.truncate(survivors);
        affordable -= spent;
        seeds = seeds.skip(episodes as u64);
    }
    Ok(())
}

/// Best first. To pass the most trained finalist, another of its algorithm must be ahead by more than noise would explain.
/// Across algorithms, time says nothing: a table learns in a second what a network does not in ten.
fn sort_by_merit<M: Merge>(finalists: &mut Vec<Finalist<M>>, direction: Direction) {
    let Some(most_trained) = finalists.iter().rev().max_by(|a, b| a.training.total_cmp(&b.training)) else { return };
    let merit = |own: &Finalist<M>| {
        let error = M::gain(&own.scores, &most_trained.scores).error();
        let ratio = if own.algorithm == most_trained.algorithm { most_trained.training / own.training } else { 1.0 };
        let handicap = direction.sign() * error * credit_for_training(ratio);
        Merit::new(direction, Some(mean(&own.scores.values) - handicap), own.scores.measures.excess())
    };
    let merits: Vec<Merit> = finalists.iter().map(merit).collect();
    let mut ranked: Vec<_> = merits.into_iter().zip(std::mem::take(finalists)).collect();
    ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
    finalists.extend(ranked.into_iter().map(|(_, finalist)| finalist));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_trial_beats_a_long_one_only_by_more_than_noise() {
        let winner = |wins: [usize; 2], training: [f64; 2], first: &str| {
            let finalist = |trial: usize| {
                // They fail on different episodes.
                let values = (0..40).map(|episode| f64::from((episode + 20 * trial) % 40 < wins[trial])).collect();
                let scores = Scores::<()> { values, ..Default::default() };
                Finalist {
                    trial,
                    artifact: Vec::new(),
                    algorithm: [first, "ppo"][trial].into(),
                    training: training[trial],
                    scores,
                }
            };
            let mut finalists = vec![finalist(0), finalist(1)];
            sort_by_merit(&mut finalists, Direction::Maximise);
            finalists[0].trial
        };
        assert_eq!(winner([37, 35], [0.05, 0.4], "ppo"), 1);
        assert_eq!(winner([37, 35], [0.05, 0.4], "tabular"), 0);
        assert_eq!(winner([37, 25], [0.05, 0.4], "ppo"), 0);
        assert_eq!([winner([35, 36], [0.4, 0.4], "ppo"), winner([35, 36], [0.0, 0.0], "ppo")], [1, 1]);
    }
}
