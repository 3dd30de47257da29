//! What a reader of a test's score must be told.

use rlsmith_base::text::{counted, percent, score};
use rlsmith_search::statistics::{Estimate, mean};

use crate::check::EnvCheck;
use crate::info::InfoTotal;
use crate::jobs::{EpisodeRecord, Played};
use crate::spec::EnvSpec;

/// With fewer episodes, what the test could have missed is a warning, and not only a line of the summary.
const FEW_EPISODES: usize = 100;
/// Below this, a run's verdict says so itself.
const FEWEST_EPISODES: usize = 30;

pub(crate) struct Tested<'a> {
    pub played: &'a Played,
    pub env: &'a EnvSpec,
    /// What random play showed, if that is known.
    pub check: Option<&'a EnvCheck>,
    pub episode_cap: u64,
    /// The lowest score of the policy's earlier episodes.
    pub worst_seen: Option<f64>,
}

impl Tested<'_> {
    /// Those that take away from the verdict.
    pub fn reservations(&self) -> Vec<String> {
        let own = [self.early_ends(), self.repeats(), self.failures(), self.rare_losses(), self.unseen_loss()];
        let totals = InfoTotal::of_test(self.played);
        own.into_iter().flatten().chain(totals.iter().filter_map(|total| total.cost_warning(self.env))).collect()
    }

    /// The rest. `is_alone` says that there is no verdict beside them.
    pub fn warnings(&self, is_alone: bool) -> Vec<String> {
        let mut warnings = Vec::new();
        let count = self.played.values.len();
        let capped = self.played.measures.episodes.iter().filter(|episode| episode.length >= self.episode_cap).count();
        if self.played.measures.capped > 0 && capped > 0 && self.env.max_episode_steps.is_none() {
            warnings.push(format!(
                "{capped} of {count} test episodes were capped at {} steps; choose their length with --max-episode-steps",
                self.episode_cap
            ));
        }
        let has_played_all = self.played.distinct == Some(count);
        if (if is_alone { 2 } else { FEWEST_EPISODES }..FEW_EPISODES).contains(&count) && !has_played_all {
            warnings.push(format!("the test had only {count} episodes. {}", self.missable()));
        }
        warnings
    }

    fn missable(&self) -> String {
        let rate = Estimate::of(&self.played.values).missable_rate();
        format!(
            "It could have missed a rare failure or loss in up to {} of episodes (1 in {:.0})",
            percent(rate),
            1.0 / rate
        )
    }

    fn repeats(&self) -> Option<String> {
        let kept = self.played.values.len();
        let all = kept + self.played.measures.repeats;
        let remedy = "If they should differ, pass `seed` on to `super().reset` and draw from `self.np_random`";
        (all > kept).then(|| match kept {
            1 => format!(
                "all {all} test episodes were the same one, so they count as one, and no other was tried. {remedy}"
            ),
            _ => {
                format!("of {all} test episodes only {kept} count, since the rest repeated the same sequence. {remedy}")
            }
        })
    }

    fn failures(&self) -> Option<String> {
        let measures = &self.played.measures;
        let first = measures.failures.first.as_ref()?;
        let pairs = || self.played.values.iter().zip(&measures.episodes);
        let sound: Vec<f64> = pairs().filter(|pair| !pair.1.has_failed).map(|pair| *pair.0).collect();
        let effect = match pairs().find(|pair| pair.1.has_failed) {
            Some((worst, _)) => format!(
                "Each that failed after its reset scores {}, as the worst episode of the policy or of random play \
                 does; the others average {}",
                score(*worst),
                score(mean(&sound))
            ),
            None => "Other seeds were played in their place".into(),
        };
        Some(format!(
            "{} of the test failed. {effect}. In the first, {first}",
            counted(measures.failures.count as usize, "episode")
        ))
    }

    fn rare_losses(&self) -> Option<String> {
        let pairs = self.played.values.iter().zip(&self.played.measures.episodes);
        let mut scores: Vec<f64> = pairs.filter(|pair| !pair.1.has_failed).map(|pair| *pair.0).collect();
        scores.sort_by(f64::total_cmp);
        let [low, usual, high] = [0.1, 0.5, 0.9].map(|share| scores.get((share * scores.len() as f64) as usize));
        let (low, usual, high) = (low?, usual?, high?);
        let losses = scores.partition_point(|own| usual - own > (10.0 * (high - low)).max(2.0 * usual.abs()));
        (losses > 0).then(|| {
            format!(
                "{losses} of {} test episodes ended in a large loss, down to {} where {} is usual, so the mean rests on \
                 few of them. {}",
                scores.len(),
                score(scores[0]),
                score(*usual),
                self.missable()
            )
        })
    }

    fn unseen_loss(&self) -> Option<String> {
        let seen = self.worst_seen?;
        Estimate::allowing_for(&self.played.values, seen)?;
        Some(format!(
            "an earlier episode of this policy scored {}, far below any of the test's, so the interval is widened to \
             allow for it. {}",
            score(seen),
            self.missable()
        ))
    }

    /// Where every step is a penalty, ending an episode spares the rest. That is as meant if the end is a goal, but
    /// a goal is not punished, and random play seldom reaches it.
    fn early_ends(&self) -> Option<String> {
        let episodes = &self.played.measures.episodes;
        let fixed_length = self.check.and_then(EnvCheck::fixed_length);
        let horizon = fixed_length.filter(|_| self.check.is_some_and(|check| check.terminated_share == 0.0));
        let horizon = horizon.unwrap_or(self.episode_cap);
        let is_early = |own: &&EpisodeRecord| own.terminated && own.length < fixed_length.unwrap_or(horizon);
        let early: Vec<&EpisodeRecord> = episodes.iter().filter(is_early).collect();
        let share = early.len() as f64 / episodes.len() as f64;
        if share < 0.25 || self.env.metric.is_some() || episodes.iter().any(|episode| episode.highest_reward > 0.0) {
            return None;
        }
        let sum = |value: fn(&EpisodeRecord) -> f64| early.iter().map(|episode| value(episode)).sum::<f64>();
        let length = sum(|own| own.length as f64) / early.len() as f64;
        let last = sum(|own| own.last_reward) / early.len() as f64;
        let running = match sum(|own| own.length as f64 - 1.0) {
            0.0 => last,
            steps => sum(|own| own.total_reward - own.last_reward) / steps,
        };
        let whole_cost = -running * (horizon as f64 - length);
        let is_punished = last < 1.5 * running;
        let is_easy = last <= running && self.check.is_some_and(|check| check.terminated_share >= 0.5);
        (whole_cost > -last && (is_punished || is_easy)).then(|| {
            let penalty = format!("{:.0e}", 3.0 * whole_cost);
            format!(
                "the policy gains by ending episodes early: every reward is a penalty, and {} of episodes terminate, \
                 after {length:.0} steps on average. Unless that end is the goal, mend the reward: add a bonus to each \
                 step so that staying alive pays, or make an early end cost more than a whole episode does, as with \
                 --reward 'reward - {penalty} * terminated' --metric 'sum(reward - {penalty} * terminated)'",
                percent(share)
            )
        })
    }
}
