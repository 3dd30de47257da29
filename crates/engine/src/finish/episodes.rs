//! Tests an artifact, and the baseline, on unseen episodes.

use rlsmith_base::{Error, Seeds, text};

use super::overtime_secs;
use crate::budget::{Budget, Cost};
use crate::driver::Driver;
use crate::plan::{EpisodeCosts, FEWEST_TEST_EPISODES, MOST_TEST_EPISODES, TEST_SHARE};
use crate::problem::{Problem, Subject};
use crate::run::Run;
use crate::scores::{ScoreRequest, Scores};
use crate::supervisor::Supervisor;
use crate::trial::{Best, Detail};

const ENOUGH_EPISODES: usize = 100;
/// Starting the workers takes about this long.
const FEWEST_SECS: f64 = 1.0;

/// The artifact's scores, the baseline's, and the incumbent's if there is one.
pub(super) fn test<P: Problem>(
    driver: &Driver<P>,
    winner: usize,
    artifact: &[u8],
    seeds: Seeds,
    costs: &EpisodeCosts,
    supervisor: &mut Supervisor,
) -> Result<Vec<Scores<P::Measures>>, Error> {
    supervisor.status.phase = "testing on unseen seeds";
    let run = &driver.run;
    let best = run.trials()[winner].best;
    let requests = requests(run, best, seeds, costs, supervisor);
    let deadline = run.budget.limits.secs.map(|limit| {
        // A run that is resumed with no time left still needs its test.
        let needed = 3.0 * FEWEST_TEST_EPISODES as f64 * costs.with_incumbent(costs.of(best)).secs
            - supervisor.secs_left().unwrap_or(0.0);
        limit.max(supervisor.now() + 1.0) + overtime_secs(limit).max(needed)
    });
    let subjects = [Subject::Artifact(artifact), Subject::Baseline, Subject::Incumbent];
    let job_for = |index: usize, part| driver.problem.score(subjects[index], part);
    let results = supervisor.score(&requests, costs.batch, deadline, &job_for)?;

    let test = &results[0];
    let planned = requests[0].episodes;
    if test.values.len() < planned.min(test.distinct.unwrap_or(usize::MAX)) {
        let played = test.values.len();
        supervisor.warn(format!(
            "the limit was reached after {played} of {planned} test episodes; `rlsmith eval` can play more"
        ));
    }
    Ok(results)
}

/// A new round's result replaces the last one, so its budget must afford a test that is not far thinner.
pub(crate) fn refuse_thin_extension(
    budget: &Budget,
    costs: &EpisodeCosts,
    winner: Option<Best>,
    earlier_episodes: usize,
) -> Result<(), Error> {
    let episodes = (earlier_episodes / 2).clamp(1, ENOUGH_EPISODES);
    let minimum = (episodes as f64 * costs.with_incumbent(costs.of(winner)).secs / budget.workers as f64 / TEST_SHARE)
        .max(FEWEST_SECS);
    if budget.limits.secs.is_none_or(|secs| secs >= minimum) {
        return Ok(());
    }
    Err(Error::Input(format!(
        "the budget is too small for a new test to replace the last one, which had {}; give at least --budget {}",
        text::counted(earlier_episodes, "episode"),
        text::secs(minimum)
    )))
}

/// For the artifact, the baseline and any incumbent. The counts are fixed before the first episode.
fn requests<D: Detail>(
    run: &Run<D>,
    best: Option<Best>,
    seeds: Seeds,
    costs: &EpisodeCosts,
    supervisor: &Supervisor,
) -> Vec<ScoreRequest> {
    let budget = &run.budget;
    let spent = run.env_steps(supervisor);
    let steps_left = budget.limits.env_steps.map(|limit| limit.saturating_sub(spent));
    let shares_left = [
        supervisor.secs_left().map(|left| 0.9 * budget.share(0.0, left) * budget.workers as f64),
        steps_left.map(|left| budget.share(left as f64, 0.0)),
    ];
    let share = shares_left.into_iter().flatten().fold(TEST_SHARE, f64::min);
    let count_in = |share: f64, cost: Cost| {
        let affordable = budget.count_in(share, cost, costs.nominal_steps.max(spent as f64));
        costs.in_batches(affordable as usize).clamp(FEWEST_TEST_EPISODES, MOST_TEST_EPISODES)
    };
    let baseline = costs.of(None);
    let baseline_count = count_in(share / 6.0, baseline);
    let own = costs.of(best);
    let own_share = share - baseline_count as f64 * budget.share(baseline.steps, baseline.secs);
    // Test episodes may run longer than those seen, and the count must hold all the same.
    let margin = (best.map_or(0, |best| best.longest_episode) as f64 / own.steps).clamp(1.0, 1.5);
    let paired = costs.with_incumbent(own);
    let own_count = count_in(own_share, Cost { steps: margin * paired.steps, secs: 1.1 * margin * paired.secs });
    let baseline_count = baseline_count.min(own_count);

    let mut sizes = vec![(own_count, own.steps * margin), (baseline_count, baseline.steps)];
    sizes.extend(costs.incumbent.map(|incumbent| (own_count, incumbent.steps * margin)));
    let all_steps: f64 = sizes.iter().map(|&(episodes, steps)| episodes as f64 * steps).sum();
    let request = |(episodes, steps): (usize, f64)| {
        let most_steps = steps_left.map(|left| (left as f64 * (episodes as f64 * steps) / all_steps) as u64);
        ScoreRequest { seeds, first: 0, episodes, most_steps }
    };
    sizes.into_iter().map(request).collect()
}
