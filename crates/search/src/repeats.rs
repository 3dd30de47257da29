//! Trials that ran the same settings on several seeds.

use crate::trial::{Origin, State, Trial, ranked};

pub(crate) fn root_of(trials: &[Trial], index: usize) -> usize {
    if let Origin::Repeat { of } = trials[index].origin { of } else { index }
}

/// The trials that ran `trial`'s settings, itself included.
pub fn seeds_of(trials: &[Trial], trial: usize) -> Vec<usize> {
    groups_of(trials, &[root_of(trials, trial)]).swap_remove(0)
}

/// [`seeds_of`] for many first trials, in one pass.
pub(crate) fn groups_of(trials: &[Trial], roots: &[usize]) -> Vec<Vec<usize>> {
    let mut places = vec![None; trials.len()];
    let mut groups = vec![Vec::new(); roots.len()];
    for (place, &root) in roots.iter().enumerate() {
        places[root] = Some(place);
    }
    for index in (0..trials.len()).filter(|&index| trials[index].state != State::Lost) {
        if let Some(place) = places[root_of(trials, index)] {
            groups[place].push(index);
        }
    }
    groups
}

/// A failed seed counts as the worst score seen.
pub(crate) fn mean_score(trials: &[Trial], seeds: &[usize]) -> Option<f64> {
    let worst = || trials.iter().filter_map(|trial| trial.score).min_by(f64::total_cmp);
    let score = |&index: &usize| if trials[index].state == State::Failed { worst() } else { trials[index].score };
    let scores: Vec<f64> = seeds.iter().filter_map(score).collect();
    (!scores.is_empty()).then(|| scores.iter().sum::<f64>() / scores.len() as f64)
}

/// The first trial of the settings with the best mean, among those that were run on the most seeds or one fewer.
/// A single lucky seed therefore never beats a finalist that was raced.
pub(crate) fn best_by_mean(trials: &[Trial]) -> Option<usize> {
    let groups = groups_of(trials, &(0..trials.len()).collect::<Vec<_>>());
    let scored = |seeds: &Vec<usize>| seeds.iter().any(|&seed| trials[seed].score.is_some());
    let needed = groups.iter().filter(|seeds| scored(seeds)).map(Vec::len).max()?.min(3);
    ranked(groups.iter().map(|seeds| mean_score(trials, seeds).filter(|_| seeds.len() >= needed && scored(seeds))))
        .first()
        .copied()
}
