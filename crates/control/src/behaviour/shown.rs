//! What the report draws of a test. It is stored beside the result.

use rlsmith_env::{Form, Spaces};
use rlsmith_search::statistics::median;
use serde::{Deserialize, Serialize};

use super::Tested;
use crate::info::InfoTotal;
use crate::jobs::{EpisodeRecord, Trace};

const MOST_POINTS: usize = 500;
const MOST_LINES: usize = 8;

#[derive(Serialize, Deserialize)]
pub(crate) struct Shown {
    pub scores: Vec<f64>,
    pub lengths: Vec<u64>,
    pub info: Vec<InfoTotal>,
    pub typical: Option<ShownEpisode>,
    pub worst: Option<ShownEpisode>,
    /// The lowest score of the policy's validation and test episodes.
    pub worst_seen: f64,
}

/// Named lines over `steps`.
type Lines = Vec<(String, Vec<f64>)>;

#[derive(Serialize, Deserialize)]
pub(crate) struct ShownEpisode {
    /// A vector environment seeds only its first episodes.
    pub seed: Option<u64>,
    pub score: f64,
    pub length: u64,
    pub ending: String,
    pub steps: Vec<usize>,
    pub observations: Lines,
    pub actions: Lines,
    pub rewards: Lines,
}

impl ShownEpisode {
    fn of(score: f64, record: &EpisodeRecord, trace: &Trace, tested: &Tested, spaces: &Spaces) -> Self {
        let count = trace.rewards.len();
        let stride = count.div_ceil(MOST_POINTS).max(1);
        // The last step is the one that tells how it ended.
        let steps: Vec<usize> = (0..count).filter(|step| step % stride == 0 || step + 1 == count).collect();
        let lines = |rows: &[Vec<f64>], slots: Vec<usize>, name: &dyn Fn(usize) -> String| {
            let line = |index: usize| (name(index), steps.iter().map(|&step| rows[step][index]).collect());
            slots.into_iter().take(MOST_LINES).map(line).collect()
        };
        // A few pixels, or the first places of a list, would say nothing.
        let plain = spaces.parts().into_iter().filter(|part| part.form == Form::Plain).flat_map(|part| part.slots);
        let names = tested.env.task.names().observation;
        let name =
            |index| names.get(index).cloned().unwrap_or_else(|| spaces.observation.slot_name("observation", index));
        let ending = match (record.has_failed, record.terminated) {
            (true, _) => "failed",
            (_, true) => "was ended by the task",
            _ => "reached its time limit",
        };
        Self {
            seed: Some(record.seed).filter(|_| tested.check.is_none_or(|check| check.facts.fixed_instances.is_none())),
            score,
            length: record.length,
            ending: ending.into(),
            observations: lines(&trace.observations[1..], plain.collect(), &name),
            actions: lines(&trace.actions, (0..spaces.action.flat_len()).collect(), &|index| {
                spaces.action.slot_name("action", index)
            }),
            rewards: vec![("reward".into(), steps.iter().map(|&step| trace.rewards[step]).collect())],
            steps: steps.iter().map(|step| step + 1).collect(),
        }
    }
}

impl Shown {
    pub const FILE: &str = "test.json";

    pub fn of(tested: &Tested, spaces: &Spaces) -> Self {
        let played = tested.played;
        let episodes = &played.measures.episodes;
        let nearest = |target: f64| {
            let traced =
                played.values.iter().zip(episodes).filter_map(|(score, own)| Some((*score, own, own.trace.as_ref()?)));
            let (score, record, trace) = traced.min_by(|a, b| (a.0 - target).abs().total_cmp(&(b.0 - target).abs()))?;
            Some(ShownEpisode::of(score, record, trace, tested, spaces))
        };
        let worst = played.values.iter().copied().fold(f64::MAX, f64::min);
        Self {
            scores: played.values.clone(),
            lengths: episodes.iter().map(|episode| episode.length).collect(),
            info: InfoTotal::of_test(played),
            typical: median(played.values.clone()).and_then(nearest),
            worst: nearest(worst),
            worst_seen: tested.worst_seen.map_or(worst, |seen| seen.min(worst)),
        }
    }
}
