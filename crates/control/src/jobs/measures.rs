//! What is measured beside the scores of episodes, and how workers' parts are put together.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use rlsmith_base::Role;
use rlsmith_engine::{Merge, ScoreRequest, Scores};
use rlsmith_env::formula::Limit;
use rlsmith_env::{Failures, InfoTally};
use rlsmith_search::statistics::{Estimate, deviation, mean};
use serde::{Deserialize, Serialize};

use super::Trace;
use super::disturbance::Spread;
use crate::detail::Ending;

/// The longest run of episodes that is looked at for being a repeat.
const LONGEST_RUN: usize = 64;
/// The size of test in which a limit should be shown to hold.
const TEST_EPISODES: f64 = 200.0;
/// Scores this close, relative to their size, differ only by rounding.
const ROUNDING: f64 = 1e-5;

pub(crate) type Played = Scores<Measures>;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct EpisodeRecord {
    pub seed: u64,
    pub length: u64,
    pub terminated: bool,
    pub has_failed: bool,
    /// One for each limit.
    pub figures: Vec<f64>,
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
    /// Whether lost games count before the score does.
    pub(crate) avoids_losses: bool,
    pub(crate) limits: Vec<String>,
    /// Of the observations, if that was asked for.
    pub(crate) spread: Spread,
    /// Each with its score, if that was asked for.
    pub(crate) endings: Vec<(Ending, f64)>,
}

impl Measures {
    /// No scores, and why.
    pub(crate) fn of_failure(message: String) -> Played {
        let failures = Failures { count: 1, first: Some(message) };
        Played { measures: Self { failures, ..Self::default() }, ..Played::default() }
    }

    pub(crate) fn mean_figures(&self) -> Vec<f64> {
        self.figures().map(|(_, figures)| mean(&figures)).collect()
    }

    /// Each limit with the episodes' figures. A failure must not pay, so a failed episode has the worst of them.
    pub(crate) fn figures(&self) -> impl Iterator<Item = (Limit, Vec<f64>)> {
        self.limits.iter().filter_map(|text| Limit::parse(text).ok()).enumerate().map(|(index, limit)| {
            let own = |episode: &EpisodeRecord| episode.figures[index];
            let worst =
                self.episodes.iter().map(own).max_by(|a, b| limit.overshoot(*a).total_cmp(&limit.overshoot(*b)));
            let figure = |episode: &EpisodeRecord| worst.filter(|_| episode.has_failed).unwrap_or(own(episode));
            let figures = self.episodes.iter().map(figure).collect();
            (limit, figures)
        })
    }
}

impl Merge for Measures {
    fn merge(&mut self, other: Self) {
        self.secs += other.secs;
        self.episodes.extend(other.episodes);
        self.capped += other.capped;
        self.failures.add(&other.failures);
        self.failed_score = self.failed_score.or(other.failed_score);
        self.is_masked |= other.is_masked;
        self.avoids_losses |= other.avoids_losses;
        self.spread.absorb(&other.spread);
        if self.limits.is_empty() {
            self.limits = other.limits;
        }
    }

    /// A limit counts as kept if a test's interval would most likely clear it.
    fn excess(&self) -> f64 {
        let excess = |(limit, figures): (Limit, Vec<f64>)| {
            let margin = 2.0 * deviation(&figures) * (1.0 / figures.len().max(1) as f64 + 1.0 / TEST_EPISODES).sqrt();
            let unit = if limit.bound == 0.0 { 1.0 } else { limit.bound.abs() };
            (limit.overshoot(mean(&figures)) + margin).max(0.0) / unit
        };
        let losses = self.episodes.iter().filter(|episode| self.avoids_losses && episode.total_reward < 0.0).count();
        self.figures().map(excess).sum::<f64>() + losses as f64 / self.episodes.len().max(1) as f64
    }

    /// Episodes are paired by their seeds, since either side may lack some.
    fn gain(after: &Played, before: &Played) -> Estimate {
        let is_single = |played: &Played| played.distinct == Some(1) && played.values.len() == 1;
        let mut pairs: Vec<(f64, f64)> = if is_single(before) {
            after.values.iter().map(|&own| (own, before.values[0])).collect()
        } else if is_single(after) {
            before.values.iter().map(|&other| (after.values[0], other)).collect()
        } else {
            let by_seed: HashMap<u64, f64> =
                before.measures.episodes.iter().map(|episode| episode.seed).zip(before.values.clone()).collect();
            let own = after.measures.episodes.iter().zip(&after.values);
            own.filter_map(|(episode, &own)| Some((own, *by_seed.get(&episode.seed)?))).collect()
        };
        // A vector environment hands out seeds as its episodes end, which differs between the two.
        if pairs.len() < after.values.len().min(before.values.len()) * 9 / 10 {
            pairs = after.values.iter().copied().zip(before.values.clone()).collect();
        }
        let settled =
            |(own, other): (f64, f64)| (if (own - other).abs() <= ROUNDING * other.abs() { other } else { own }, other);
        let (own, other): (Vec<f64>, Vec<f64>) = pairs.into_iter().map(settled).unzip();
        if is_single(after) && is_single(before) {
            Estimate::exact(own[0] - other[0])
        } else {
            Estimate::of_gain(&own, &other)
        }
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

    fn played(episodes: &[(u64, f64)]) -> Played {
        let record = |&(seed, figure): &(u64, f64)| EpisodeRecord { seed, figures: vec![figure], ..Default::default() };
        let measures = Measures { episodes: episodes.iter().map(record).collect(), ..Measures::default() };
        Played { values: episodes.iter().map(|episode| episode.1).collect(), measures, ..Played::default() }
    }

    #[test]
    fn gains_are_paired_by_seed_and_rounding_is_no_gain() {
        let all: Vec<_> = (0..40).map(|seed| (seed, 100.0 * seed as f64)).collect();
        let shifted = |by: f64| played(&all[3..].iter().map(|&(seed, score)| (seed, score + by)).collect::<Vec<_>>());
        let gain = Merge::gain(&shifted(1.0), &played(&all));
        assert!(gain.mean == 1.0 && gain.ci_low > 0.8 && gain.episodes == 37, "{gain:?}");
        assert_eq!(Merge::gain(&shifted(1e-4), &played(&all)).ci_low, 0.0);
    }

    #[test]
    fn the_excess_matches_a_hand_computed_figure_and_a_failure_does_not_pay() {
        let mut measures = played(&[(0, 3.0), (1, 5.0)]).measures;
        measures.limits = vec!["sum(reward) <= 4".into()];
        assert!((measures.excess() - 2.0 * (2.0f64 * 0.505).sqrt() / 4.0).abs() < 1e-12);
        measures.episodes[0].has_failed = true;
        assert_eq!(measures.excess(), 0.25);
        measures.limits = vec!["sum(reward) >= 1".into()];
        assert_eq!(measures.excess(), 0.0);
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
