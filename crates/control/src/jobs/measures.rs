//! What is measured beside the scores of episodes, and how workers' parts are put together.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use rlsmith_base::Role;
use rlsmith_engine::{Merge, ScoreRequest, Scores};
use rlsmith_env::{Failures, InfoTally};
use serde::{Deserialize, Serialize};

use super::Trace;
use super::disturbance::Spread;
use crate::detail::Ending;

/// The longest run of episodes that is looked at for being a repeat.
const LONGEST_RUN: usize = 64;

pub(crate) type Played = Scores<Measures>;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct EpisodeRecord {
    pub seed: u64,
    pub length: u64,
    pub terminated: bool,
    pub has_failed: bool,
    pub total_reward: f64,
    pub last_reward: f64,
    /// The highest reward of any step. This and the rest are kept only in a test.
    pub highest_reward: f64,
    /// A hash of its observations and rewards.
    pub fingerprint: u64,
    pub info: Vec<InfoTally>,
    pub trace: Option<Box<Trace>>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Measures {
    pub(crate) secs: f64,
    /// One for each score.
    pub(crate) episodes: Vec<EpisodeRecord>,
    /// Episodes that reached the cap on their length.
    pub(crate) capped: u64,
    pub(crate) failures: Failures,
    /// The most that a failed episode may score.
    pub(crate) failed_score: Option<f64>,
    /// Episodes that were left out for repeating others, where the environment had not said that they would.
    pub(crate) repeats: usize,
    pub(crate) is_masked: bool,
    /// Of the observations, if that was asked for.
    pub(crate) spread: Spread,
    /// Each with its score, if that was asked for.
    pub(crate) endings: Vec<(Ending, f64)>,
}

impl Merge for Measures {
    fn merge(&mut self, other: Self) {
        self.secs += other.secs;
        self.episodes.extend(other.episodes);
        self.capped += other.capped;
        self.failures.add(&other.failures);
        self.failed_score = self.failed_score.or(other.failed_score);
        self.is_masked |= other.is_masked;
        self.spread.absorb(&other.spread);
    }

    fn settle(played: &mut Played, request: &ScoreRequest) {
        if request.seeds.role() == Role::Test {
            drop_repeats(played);
        }
        // Whatever a failure spared the policy, it must not pay.
        let worst = played.values.iter().copied().chain(played.measures.failed_score).fold(f64::MAX, f64::min);
        for (score, _) in played.values.iter_mut().zip(&played.measures.episodes).filter(|pair| pair.1.has_failed) {
            *score = worst;
        }
    }
}

/// The same episode played twice is no more evidence, and would make the interval far too narrow.
fn drop_repeats(played: &mut Played) {
    let count = played.values.len();
    let is_repeat = match played.distinct {
        Some(distinct) => (0..count).map(|index| index >= distinct).collect(),
        None => repeats(&played.measures.episodes.iter().map(|episode| episode.fingerprint).collect::<Vec<_>>()),
    };
    let mut flags = is_repeat.iter().cycle();
    played.values.retain(|_| flags.next() == Some(&false));
    played.measures.episodes.retain(|_| flags.next() == Some(&false));
    if played.distinct.is_none() && played.values.len() < count {
        played.measures.repeats = count - played.values.len();
        played.distinct = Some(played.values.len());
    }
}

/// Which episodes only repeat earlier ones. A small task often has equal episodes by chance, and those count. So a
/// repeat is a run of episodes that chance would not bring twice, unless all are the same.
fn repeats(fingerprints: &[u64]) -> Vec<bool> {
    let count = fingerprints.len();
    let mut frequencies: HashMap<u64, f64> = HashMap::new();
    for &fingerprint in fingerprints {
        *frequencies.entry(fingerprint).or_default() += 1.0;
    }
    let mut is_repeat = vec![false; count];
    if frequencies.len() == 1 {
        is_repeat[1..].fill(true);
    }
    if frequencies.len() == 1 || frequencies.len() == count {
        return is_repeat;
    }
    // A false alarm among all pairs of places then has a chance of about one in a hundred.
    let needed = (50.0 * (count as f64).powi(2)).ln();
    let mut starts = HashMap::new();
    let mut start = 0;
    while start < count {
        let mut hasher = DefaultHasher::new();
        let mut surprise = 0.0;
        for fingerprint in fingerprints[start..].iter().take(LONGEST_RUN) {
            if surprise < needed {
                fingerprint.hash(&mut hasher);
                // Leaving out the episode itself keeps a rare one from looking commoner than it is.
                surprise -= ((frequencies[fingerprint] - 1.0).max(1.0) / count as f64).ln();
            }
        }
        let earlier = if surprise >= needed { *starts.entry(hasher.finish()).or_insert(start) } else { start };
        let matching = fingerprints[start..].iter().zip(&fingerprints[earlier..]).take_while(|(a, b)| a == b);
        let len = if earlier < start { matching.count() } else { 0 };
        is_repeat[start..start + len].fill(true);
        start += len.max(1);
    }
    is_repeat
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};

    use super::*;

    fn kept(fingerprints: impl IntoIterator<Item = u64>) -> usize {
        repeats(&fingerprints.into_iter().collect::<Vec<_>>()).iter().filter(|is_repeat| !**is_repeat).count()
    }

    #[test]
    fn replayed_streams_count_once_and_equals_by_chance_count_each() {
        assert_eq!(kept([7; 1000]), 1);
        assert_eq!(kept((0..100).map(|index| index % 25)), 25);
        assert_eq!(kept((0..1000).map(|index| index % 10)), 10);
        // The first worker was further along its stream.
        assert_eq!(kept((10..60).chain(0..50)), 60);
        let rng = &mut rlsmith_nn::Rng::seed_from_u64(0);
        for kinds in [2, 10, 243, 5000] {
            assert_eq!(kept((0..1000).map(|_| rng.random_range(0..kinds))), 1000, "{kinds}");
        }
        assert_eq!(kept((0..1000).map(|index| u64::from(index == 500))), 1000);
    }
}
