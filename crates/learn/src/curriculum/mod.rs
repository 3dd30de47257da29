//! Chooses the level that each training episode is played on, from how the learner has been doing on each.
//!
//! Both methods follow the mean absolute advantage, computed here from the learner's own values so that it means the
//! same for every algorithm. Departure from both: it counts only where there is a sign that it can be learned from,
//! since pure noise would otherwise look the most instructive of all.

mod level;
#[cfg(test)]
mod tests;

use rand::RngExt;
use rlsmith_base::schedule::{self, Subject, UNIFORM_SHARE};
use rlsmith_base::weighted_index;
use rlsmith_nn::Rng;
use serde::{Deserialize, Serialize};

use self::level::{Level, Outcome};

const LAMBDA: f32 = 0.95;
/// Advantages below this share of the largest that ever counted are those of levels that are solved.
const SOLVED: f64 = 0.2;
/// For replay: the episodes kept, the most that are replays, and the weight of not having been played for long.
const BUFFER_SIZE: usize = 256;
const REPLAY_SHARE: f64 = 0.7;
const STALENESS: f64 = 0.1;
/// An episode that scores less is not worth playing again.
const LEAST_SCORE: f64 = 0.1;

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Method {
    #[default]
    None,
    /// DUMP (Wang et al., 2025): a softmax over levels of the advantage plus an upper confidence bound.
    Learnability,
    /// Prioritised level replay (Jiang, Grefenstette and Rocktäschel, 2021): the very episodes that had the largest
    /// advantages are played again. Departure: priority is one over the rank, where theirs is nearly greedy.
    Replay,
}

/// An episode that may be played again.
#[derive(Clone, Serialize, Deserialize)]
struct PastEpisode {
    level: usize,
    seed: u64,
    advantage: f64,
    /// The count of episodes when it was last begun.
    played_at: u64,
}

/// An episode under way: the value before each decision, and the reward after it.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Episode {
    level: usize,
    values: Vec<f32>,
    rewards: Vec<f32>,
    /// Before normalisation, whose drift would otherwise pass for progress.
    total_reward: f64,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Curriculum {
    levels: Vec<Level>,
    #[serde(rename = "lanes")]
    under_way: Vec<Episode>,
    #[serde(rename = "memories")]
    replay_buffer: Vec<PastEpisode>,
    episodes: u64,
    largest_advantage: f64,
    /// Episodes begun on each level since this was last taken.
    pub practice: Vec<u32>,
}

impl Curriculum {
    /// `shares` are what the levels get without a curriculum.
    pub fn new(shares: &[f64], instances: usize) -> Self {
        Self {
            levels: shares.iter().map(|&share| Level::new(share)).collect(),
            under_way: vec![Episode::default(); instances],
            replay_buffer: Vec::new(),
            episodes: 0,
            largest_advantage: 0.0,
            practice: vec![0; shares.len()],
        }
    }

    pub fn level_count(&self) -> usize {
        self.levels.len()
    }

    /// From 0 to 1: what an advantage on this level is worth, against the best that any level offers.
    fn scorer(&self) -> impl Fn(&Level, f64) -> f64 + use<> {
        let best = self.levels.iter().map(Level::weighted_advantage).fold(SOLVED * self.largest_advantage, f64::max);
        move |level, advantage| level.confidence * advantage / advantage.max(best).max(f64::MIN_POSITIVE)
    }

    fn learnability_weights(&self) -> Vec<f64> {
        let score = self.scorer();
        let subject =
            |level: &Level| Subject { share: level.share, score: score(level, level.advantage), visits: level.visits };
        schedule::weights(&self.levels.iter().map(subject).collect::<Vec<_>>(), self.episodes)
    }

    fn replayed(&mut self, rng: &mut Rng) -> Option<&PastEpisode> {
        let score = self.scorer();
        let score = |past: &PastEpisode| score(&self.levels[past.level], past.advantage);
        // Scores reach 1 together, and the advantage itself then decides.
        self.replay_buffer.sort_by(|a, b| score(b).total_cmp(&score(a)).then(b.advantage.total_cmp(&a.advantage)));
        self.replay_buffer.truncate(BUFFER_SIZE);
        let eligible = &self.replay_buffer[..self.replay_buffer.partition_point(|past| score(past) >= LEAST_SCORE)];
        // A few episodes replayed over and over would be learned by heart.
        if rng.random::<f64>() >= REPLAY_SHARE * (4.0 * eligible.len() as f64 / BUFFER_SIZE as f64).min(1.0) {
            return None;
        }
        let weights: Vec<f64> = if rng.random::<f64>() < STALENESS {
            eligible.iter().map(|past| (self.episodes - past.played_at) as f64).collect()
        } else {
            (1..=eligible.len()).map(|rank| 1.0 / rank as f64).collect()
        };
        let past = &mut self.replay_buffer[weighted_index(weights.iter().copied(), rng.random())];
        past.played_at = self.episodes;
        Some(past)
    }

    /// The level for an instance's next episode, and its seed if it is a replay.
    pub fn begin(&mut self, instance: usize, method: Method, rng: &mut Rng) -> (usize, Option<u64>) {
        let replayed =
            if method == Method::Replay { self.replayed(rng).map(|past| (past.level, Some(past.seed))) } else { None };
        let (level, seed) = replayed.unwrap_or_else(|| {
            let weights = if method == Method::Learnability && rng.random::<f64>() >= UNIFORM_SHARE {
                self.learnability_weights()
            } else {
                self.levels.iter().map(|level| level.share).collect()
            };
            (weighted_index(weights.iter().copied(), rng.random()), None)
        });
        let episode = &mut self.under_way[instance];
        episode.level = level;
        episode.total_reward = 0.0;
        episode.values.clear();
        episode.rewards.clear();
        self.episodes += 1;
        self.levels[level].visits += 1;
        self.practice[level] += 1;
        (level, seed)
    }

    /// Notes a decision: what its state was thought to be worth, and the reward that followed, raw and as trained on.
    #[inline]
    pub fn note(&mut self, instance: usize, value: f32, raw_reward: f64, reward: f32) {
        self.under_way[instance].total_reward += raw_reward;
        self.under_way[instance].values.push(value);
        self.under_way[instance].rewards.push(reward);
    }

    /// `final_value` is 0 if the episode terminated.
    pub fn end(&mut self, instance: usize, seed: u64, final_value: f32, gamma: f32) {
        let Episode { level, ref values, ref rewards, total_reward } = self.under_way[instance];
        let outcome = Outcome::of(values, rewards, final_value, gamma, total_reward);
        if !(outcome.advantage + outcome.value + outcome.reward).is_finite() {
            return;
        }
        let known = self.replay_buffer.iter_mut().find(|past| (past.level, past.seed) == (level, seed));
        // A replay was picked for its luck, so only fresh episodes say how a level is going.
        if let Some(past) = known {
            past.advantage = outcome.advantage;
            return;
        }
        self.replay_buffer.truncate(BUFFER_SIZE);
        self.replay_buffer.push(PastEpisode { level, seed, advantage: outcome.advantage, played_at: self.episodes });
        self.levels[level].add(outcome);
        self.largest_advantage = self.levels[level].weighted_advantage().max(0.999 * self.largest_advantage);
    }
}
