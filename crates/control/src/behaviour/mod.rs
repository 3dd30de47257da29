//! What a policy did in its test, which a mean score hides.

mod recording;
mod shown;
mod warnings;

use rlsmith_base::text::{percent, score};
use rlsmith_search::statistics::{Estimate, mean};
use serde::{Deserialize, Serialize};

pub(crate) use self::recording::Recording;
pub(crate) use self::shown::{Shown, ShownEpisode};
pub(crate) use self::warnings::Tested;
use crate::info::InfoTotal;
use crate::jobs::Played;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Behaviour {
    pub mean_length: f64,
    /// The share of episodes that the task itself ended.
    pub terminated_share: f64,
    /// The lowest score.
    pub worst: f64,
    pub failed_episodes: u64,
    /// A failure that is no commoner than this could have been missed.
    pub missable_rate: f64,
    /// Each numeric entry of info, summed over an episode, on average.
    pub info_totals: serde_json::Map<String, serde_json::Value>,
}

impl Behaviour {
    pub(crate) fn of(played: &Played) -> Self {
        let episodes = &played.measures.episodes;
        Self {
            mean_length: mean(&episodes.iter().map(|episode| episode.length as f64).collect::<Vec<_>>()),
            terminated_share: mean(&episodes.iter().map(|episode| episode.terminated.into()).collect::<Vec<_>>()),
            worst: played.values.iter().copied().fold(f64::MAX, f64::min),
            failed_episodes: played.measures.failures.count,
            missable_rate: Estimate::of(&played.values).missable_rate(),
            info_totals: InfoTotal::of_test(played).into_iter().map(|own| (own.name, own.total.into())).collect(),
        }
    }

    /// Its rows in a summary.
    pub fn in_words(&self) -> [(&'static str, String); 2] {
        let failed =
            if self.failed_episodes > 0 { format!("; {} failed", self.failed_episodes) } else { String::new() };
        let episodes = format!(
            "{:.0} steps on average, {} ended by the task; the worst scored {}{failed}",
            self.mean_length,
            percent(self.terminated_share),
            score(self.worst)
        );
        let unseen =
            format!("the test could have missed a failure in up to {} of episodes", percent(self.missable_rate));
        [("episodes", episodes), ("rare failures", unseen)]
    }
}
