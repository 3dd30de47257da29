//! Logs cut into short windows, over which a simulator that is a little wrong does not drift far.

use rand::SeedableRng;
use rand::seq::SliceRandom;
use rlsmith_logs::Logs;
use rlsmith_nn::Rng;

use crate::jobs::Window;

const STEPS: usize = 25;
/// A seed only leads to an episode's start, so each window must tell more.
const STEPS_FROM_SEEDS: usize = 60;
const MOST_WINDOWS: usize = 2000;
const MOST_NUMBERS: usize = 1_000_000;
/// With this many episodes, whole ones are held out.
const ENOUGH_EPISODES: usize = 8;

#[derive(Clone)]
pub(super) struct Logged {
    pub window: Window,
    /// One more than there are actions, one after another.
    pub observations: Vec<f64>,
    pub episode: usize,
}

/// In random order. Unless `from_seeds`, each starts from its first observation.
pub(super) fn cut(logs: &Logs, from_seeds: bool, seed: u64) -> Vec<Logged> {
    let steps = if from_seeds { STEPS_FROM_SEEDS } else { STEPS };
    let mut places = Vec::new();
    for (number, episode) in logs.episodes().iter().enumerate() {
        let firsts = (0..episode.steps.len()).step_by(steps).take(if from_seeds { 1 } else { usize::MAX });
        places.extend(firsts.map(|first| (number, first)));
    }
    if from_seeds && logs.episodes().iter().any(|episode| episode.seed.is_some()) {
        places.retain(|&(number, _)| logs.episodes()[number].seed.is_some());
    }
    places.shuffle(&mut Rng::seed_from_u64(seed));
    let len = logs.observation_len();
    places.truncate((MOST_NUMBERS / (len * steps)).clamp(4, MOST_WINDOWS));
    let logged = |(number, first): (usize, usize)| {
        let episode = &logs.episodes()[number];
        let count = steps.min(episode.steps.len() - first);
        let mut observations = vec![0.0; (count + 1) * len];
        for (step, row) in observations.chunks_mut(len).enumerate() {
            logs.observation(episode.first_observation + first + step, row);
        }
        let window = Window {
            seed: episode.seed.filter(|_| from_seeds).unwrap_or((episode.steps.start + first) as u64),
            start: if from_seeds { Vec::new() } else { observations[..len].into() },
            actions: (0..count).flat_map(|step| logs.action(episode.steps.start + first + step)).copied().collect(),
        };
        Logged { window, observations, episode: number }
    };
    places.into_iter().map(logged).collect()
}

/// Those to fit to, and about a quarter to check on.
pub(super) fn split(mut all: Vec<Logged>) -> (Vec<Logged>, Vec<Logged>) {
    let mut episodes: Vec<usize> = all.iter().map(|own| own.episode).collect();
    episodes.sort();
    episodes.dedup();
    if episodes.len() >= ENOUGH_EPISODES {
        return all.into_iter().partition(|own| episodes.partition_point(|&other| other < own.episode) % 4 < 3);
    }
    let held_out = all.split_off(all.len() - all.len().div_ceil(4));
    (all, held_out)
}
