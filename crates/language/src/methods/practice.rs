//! What training has learned about its own rows: which sources are learnable now, and which prompts teach nothing.

use std::collections::{BTreeMap, VecDeque};

use rlsmith_base::schedule::{self, Subject, UNIFORM_SHARE};
use rlsmith_search::statistics::{deviation, mean};
use serde::{Deserialize, Serialize};

use super::loss::is_mixed;

/// DUMP's window.
const RECENT_SAMPLES: usize = 300;
/// Scores are shares of the best source's, unless that one too teaches next to nothing.
const LEAST_BEST: f64 = 0.1;
/// LIMR's threshold.
const LEAST_ALIGNMENT: f64 = 0.6;
/// A prompt that is passed over gets another look after this many times, since the model changes.
const MOST_PASSES: u8 = 3;
/// The mean of all prompts is over about this many recent groups.
const RECENT_GROUPS: f64 = 32.0;
const MOST_PROMPTS: usize = 20_000;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Practice {
    sources: Vec<Source>,
    prompts: BTreeMap<usize, Prompt>,
    groups: u64,
    mean: f64,
    highest: f64,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Source {
    /// Each recent group's mean absolute advantage.
    recent: VecDeque<f64>,
    samples: u64,
}

/// Sums over its groups so far.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Prompt {
    /// Of the squared distance from the mean of all prompts: its own, and that of a perfect score.
    distance: f64,
    room: f64,
    was_mixed: bool,
    passes: u8,
}

impl Practice {
    /// `source` is the row's among `sources`, if there are several.
    pub fn note(&mut self, row: usize, source: Option<usize>, rewards: &[f64]) {
        if rewards.is_empty() {
            return;
        }
        let own = mean(rewards);
        if let Some(source) = source {
            self.sources.resize(self.sources.len().max(source + 1), Source::default());
            let Source { recent, samples } = &mut self.sources[source];
            let distances: Vec<f64> = rewards.iter().map(|reward| (reward - own).abs()).collect();
            recent.push_front(if is_mixed(rewards) { mean(&distances) / (deviation(rewards) + 1e-4) } else { 0.0 });
            recent.truncate(RECENT_SAMPLES.div_ceil(rewards.len()));
            *samples += rewards.len() as u64;
        }
        self.groups += 1;
        self.mean += (own - self.mean) / RECENT_GROUPS.min(self.groups as f64);
        self.highest = rewards.iter().copied().fold(self.highest, f64::max);
        if self.prompts.len() < MOST_PROMPTS || self.prompts.contains_key(&row) {
            let prompt = self.prompts.entry(row).or_default();
            prompt.distance += (own - self.mean).powi(2);
            prompt.room += (self.highest - self.mean).powi(2);
            prompt.was_mixed = is_mixed(rewards);
        }
    }

    /// The chance of each source, given how many rows each has.
    pub fn chances(&self, sizes: &[usize]) -> Vec<f64> {
        let unseen = Source::default();
        let source = |index: usize| self.sources.get(index).unwrap_or(&unseen);
        let score = |index: usize| source(index).recent.iter().sum::<f64>() / source(index).recent.len().max(1) as f64;
        let best = (0..sizes.len()).map(score).fold(LEAST_BEST, f64::max);
        let rows = sizes.iter().sum::<usize>() as f64;
        let subject = |index: usize| Subject {
            share: sizes[index] as f64 / rows,
            score: score(index) / best,
            visits: source(index).samples,
        };
        let subjects: Vec<Subject> = (0..sizes.len()).map(subject).collect();
        let weights = schedule::weights(&subjects, self.sources.iter().map(|own| own.samples).sum());
        let total: f64 = weights.iter().sum();
        subjects
            .iter()
            .zip(weights)
            .map(|(own, weight)| UNIFORM_SHARE * own.share + (1.0 - UNIFORM_SHARE) * weight / total)
            .collect()
    }

    /// LIMR (Li et al., 2025) keeps the prompts whose scores follow the mean of all. Departures: it judges as training
    /// goes, and keeps a prompt whose latest replies differed in score, since those are what teaches.
    pub fn passes_over(&mut self, row: usize) -> bool {
        let Some(prompt) = self.prompts.get_mut(&row) else { return false };
        let is_aligned = prompt.distance < (1.0 - LEAST_ALIGNMENT) * prompt.room;
        prompt.passes = if is_aligned || prompt.was_mixed { 0 } else { (prompt.passes + 1) % (MOST_PASSES + 1) };
        prompt.passes > 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn practice_goes_where_scores_differ_and_moves_on_once_they_do_not() {
        let mut practice = Practice::default();
        assert!((practice.chances(&[10, 30])[1] - 0.75).abs() < 1e-12);
        let mut practise = |groups: [[f64; 8]; 3]| {
            for (source, rewards) in groups.iter().enumerate().cycle().take(120) {
                practice.note(source, Some(source), rewards);
            }
            practice.chances(&[10; 3])
        };
        let mixed = [1.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0, 0.0];
        assert!(practise([[1.0; 8], mixed, [0.0; 8]])[1] > 0.86);
        let later = practise([[1.0; 8], [1.0; 8], mixed]);
        assert!(later[2] > 0.86 && later[0] > 0.066);
    }

    #[test]
    fn prompts_that_are_far_from_the_rest_and_teach_nothing_are_mostly_passed_over() {
        let mut practice = Practice::default();
        for row in 10..50 {
            practice.note(row, None, &[1.0, 0.0]);
        }
        // The mean is a half, so the first two have an alignment of about 0, and the last two of 0.5 and 1.
        for (row, rewards) in [[1.0, 1.0], [0.0, 0.0], [1.0, 0.7], [0.5, 0.5]].iter().enumerate() {
            practice.note(row, None, rewards);
        }
        let passes = [0, 1, 2, 3, 4].map(|row| (0..8).filter(|_| practice.passes_over(row)).count());
        assert_eq!(passes, [6, 6, 0, 0, 0]);
    }
}
