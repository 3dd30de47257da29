//! Scores a policy, the baseline or random play on whole episodes.

use std::time::Instant;

use rlsmith_base::{Cause, Failure, Role};
use rlsmith_engine::{Monitor, ScoreRequest};
use rlsmith_env::{Episodes, Status};
use rlsmith_policy::Policy;
use rlsmith_search::statistics::mean;
use serde::{Deserialize, Serialize};

use super::disturbance::{Disturber, Spread};
use super::player::{Actor, Player};
use super::{Disturbance, EpisodeRecord, Played, Trace};
use crate::detail::Ending;
use crate::sources::{Handling, Source};

const MOST_ENDINGS: usize = 100;
/// A worker keeps the traces of this many episodes and of its worst, among which a typical one is found.
const SAMPLED_TRACES: usize = 12;
/// Of observations and actions: in a trace that is only drawn, and in a worker's whole recording.
const MOST_DRAWN_NUMBERS: usize = 200_000;
const MOST_RECORDED_NUMBERS: usize = 50_000_000;

/// What is kept of episodes beside their scores.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Keeping {
    Nothing,
    Endings,
    /// Tallies of info, and a few traces.
    Behaviour,
    /// With every trace.
    Everything,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Evaluation {
    /// A policy file, or empty for random play.
    #[serde(with = "serde_bytes")]
    pub policy: Vec<u8>,
    /// Whether the environment's baseline plays instead.
    pub plays_baseline: bool,
    pub request: ScoreRequest,
    pub episode_cap: u64,
    /// Whether an episode scores its metric, not its return.
    pub by_metric: bool,
    /// The most that a failed episode may score.
    pub failed_score: Option<f64>,
    /// No episode is begun after this many steps or seconds.
    pub soft_steps: Option<u64>,
    pub soft_secs: Option<f64>,
    pub disturbance: Disturbance,
    pub measures_spread: bool,
    /// Whether lost games count before the score does.
    pub avoids_losses: bool,
    pub keeping: Keeping,
    pub handling: Handling,
}

fn ending_of(episodes: &Episodes, instance: usize) -> Ending {
    let frame = episodes.frame();
    let terminated = episodes.status(instance) == Status::Ended { terminated: true };
    let info = frame.info(instance).iter().map(|&value| if value.is_finite() { value } else { 0.0 });
    let state = frame.observation(instance).iter().copied().chain(info).collect();
    Ending { terminated: terminated.into(), steps: episodes.length(instance) as f64, state }
}

/// The mean ending of the episodes that scored no more than the mean.
pub(super) fn poor_ending(played: &Played) -> Option<Ending> {
    let usual = mean(&played.values);
    let mut spread = Spread::default();
    for (ending, score) in &played.measures.endings {
        if *score <= usual + 1e-9 * usual.abs() {
            spread.add(&[&[ending.terminated, ending.steps], &ending.state[..]].concat());
        }
    }
    let [terminated, steps, state @ ..] = &spread.means[..] else { return None };
    Some(Ending { terminated: *terminated, steps: *steps, state: state.into() })
}

impl Evaluation {
    /// Of random play, until it is given a policy.
    pub(crate) fn new(request: ScoreRequest, episode_cap: u64, by_metric: bool) -> Self {
        Self {
            policy: Vec::new(),
            plays_baseline: false,
            request,
            episode_cap,
            by_metric,
            failed_score: None,
            soft_steps: None,
            soft_secs: None,
            disturbance: Disturbance::default(),
            measures_spread: false,
            avoids_losses: false,
            keeping: Keeping::Nothing,
            handling: Handling::default(),
        }
    }

    pub(super) fn instances(&self) -> usize {
        self.handling.at_once.min(self.request.episodes).max(1)
    }

    pub(super) fn run(self, source: &mut dyn Source, monitor: &Monitor) -> Result<Played, Failure> {
        let policy = (!self.policy.is_empty()).then(|| Policy::from_bytes(&self.policy)).transpose();
        let policy = policy.map_err(|error| Failure::new(Cause::Settings, error))?;
        let leaves_lists_out = policy.as_ref().is_some_and(|policy| policy.model().spaces.leave_lists_out());
        source
            .handle(Handling { leaves_lists_out: leaves_lists_out || self.handling.leaves_lists_out, ..self.handling });
        let mut episodes = Episodes::new(source.open(self.request.seeds.role(), self.instances())?, self.episode_cap);
        if self.plays_baseline {
            let mut controller = source.controller(episodes.spaces(), episodes.instances())?;
            return play(Actor::Controller(controller.as_mut()), &self, &mut episodes, monitor);
        }
        let actor = policy.as_ref().map_or(Actor::Random, |policy| Actor::Model(policy.model()));
        play(actor, &self, &mut episodes, monitor)
    }
}

/// Follows the episodes of a batch, and keeps what the plan asks for.
struct Recorder<'a> {
    plan: &'a Evaluation,
    under_way: Vec<EpisodeRecord>,
    /// Each with its instance and its score.
    finished: Vec<(usize, f64, EpisodeRecord)>,
    /// The place there of the worst.
    worst: usize,
    recorded_numbers: usize,
}

impl Recorder<'_> {
    fn shows_behaviour(&self) -> bool {
        matches!(self.plan.keeping, Keeping::Behaviour | Keeping::Everything)
    }

    /// Call it for an instance after each step and each reset.
    fn follow(&mut self, episodes: &Episodes, instance: usize, actions: &[f64]) -> Result<(), Failure> {
        let frame = episodes.frame();
        // One line through several agents' turns would show nothing.
        let traces = self.shows_behaviour() && frame.turns.is_empty();
        let record = &mut self.under_way[instance];
        let observation = frame.observation(instance);
        let mut reward = 0.0;
        match episodes.status(instance) {
            Status::Waiting => return Ok(()),
            Status::Started => {
                let trace = traces.then(|| Trace::begin(episodes, instance).into());
                *record = EpisodeRecord { highest_reward: f64::MIN, trace, ..EpisodeRecord::default() };
            }
            _ => {
                reward = frame.rewards[instance];
                record.highest_reward = record.highest_reward.max(reward);
                let numbers = observation.len() + actions.len() / episodes.instances();
                let is_recording = self.plan.keeping == Keeping::Everything;
                let has_room =
                    |trace: &&mut Box<Trace>| is_recording || trace.rewards.len() * numbers < MOST_DRAWN_NUMBERS;
                if let Some(trace) = record.trace.as_mut().filter(has_room) {
                    trace.extend(episodes, instance, actions);
                }
                self.recorded_numbers += if is_recording { numbers } else { 0 };
            }
        }
        for value in observation.iter().chain([&reward]) {
            record.fingerprint =
                (record.fingerprint.rotate_left(29) ^ value.to_bits()).wrapping_mul(0x9e37_79b9_7f4a_7c15) ^ 1;
        }
        if self.recorded_numbers > MOST_RECORDED_NUMBERS {
            let message = "a recording holds at most 50 million numbers for each job; record fewer --episodes";
            return Err(Failure::new(Cause::Settings, message));
        }
        Ok(())
    }

    /// Returns the score of the episode that has just ended.
    fn finish(&mut self, episodes: &Episodes, instance: usize) -> f64 {
        let total_reward = episodes.total_reward(instance);
        let score = if self.plan.by_metric { episodes.metric(instance).unwrap_or(0.0) } else { total_reward };
        let has_failed = episodes.has_failed(instance);
        let record = EpisodeRecord {
            seed: episodes.seed(instance),
            length: episodes.length(instance),
            terminated: !has_failed && episodes.status(instance) == Status::Ended { terminated: true },
            has_failed,
            figures: episodes.frame().readings(instance).iter().map(|reading| reading.figure).collect(),
            total_reward,
            last_reward: episodes.frame().rewards[instance],
            info: if self.shows_behaviour() { episodes.batch().info_tallies(instance) } else { Vec::new() },
            ..std::mem::take(&mut self.under_way[instance])
        };
        self.finished.push((instance, score, record));
        let mut beaten = self.finished.len() - 1;
        let rank = |place: usize| (!self.finished[place].2.has_failed, self.finished[place].1);
        if rank(beaten) < rank(self.worst) {
            std::mem::swap(&mut beaten, &mut self.worst);
        }
        if beaten >= SAMPLED_TRACES && self.plan.keeping != Keeping::Everything {
            self.finished[beaten].2.trace = None;
        }
        score
    }
}

/// Plays `actor` in place of the plan's policy. If the monitor stops it, the episodes that were finished are returned.
/// Their scores are final once they have been settled.
///
/// Each instance of a batch plays a fixed number of episodes; taking the first to finish would favour short ones.
pub fn play(actor: Actor, plan: &Evaluation, episodes: &mut Episodes, monitor: &Monitor) -> Result<Played, Failure> {
    if let Actor::Model(model) = actor
        && let Some(mismatch) = model.mismatch(episodes.spaces())
    {
        return Err(Failure::new(Cause::Settings, format!("the policy does not fit this environment: {mismatch}")));
    }
    let started = Instant::now();
    let instances = episodes.instances();
    let request = &plan.request;
    let is_test = request.seeds.role() == Role::Test;
    let mut player = Player::new(actor, episodes);
    player.disturbers.extend(Disturber::new(&plan.disturbance).into_iter().flat_map(|one| vec![one; instances]));
    let under_way = vec![EpisodeRecord::default(); instances];
    let mut recorder = Recorder { plan, under_way, finished: Vec::new(), worst: 0, recorded_numbers: 0 };
    if recorder.shows_behaviour() {
        episodes.tally_info();
    }
    let mut played = Played { distinct: episodes.batch().distinct_episodes(), ..Played::default() };
    // A vector environment is seeded only when all of it is reset, and recorded episodes are told apart by their seeds.
    // Instances side by side keep to rounds too, and so play the seeds that one would.
    let has_rounds = played.distinct.is_some() || plan.handling.at_once > 1;
    let round = if has_rounds && instances > 1 { instances } else { request.episodes.max(1) };
    let mut is_late = false;
    for first in (0..request.episodes).step_by(round) {
        let count = round.min(request.episodes - first);
        let mut owed: Vec<usize> =
            (0..instances).map(|instance| (count + instances - 1 - instance) / instances).collect();
        let mut owing = count.min(instances);
        let done_before = recorder.finished.len();
        episodes.start(request.seeds.skip(first as u64))?;
        for instance in (0..instances).filter(|_| is_test) {
            recorder.follow(episodes, instance, &player.actions)?;
        }
        while owing > 0
            && !monitor.is_stopped()
            && request.most_steps.is_none_or(|most| played.steps + instances as u64 <= most)
        {
            player.choose(episodes)?;
            let before = episodes.steps();
            episodes.step(&player.actions)?;
            monitor.add_env_steps(episodes.steps() - before);
            played.steps += episodes.steps() - before;
            for (instance, owed) in owed.iter_mut().enumerate() {
                if plan.measures_spread {
                    played.measures.spread.add(episodes.frame().observation(instance));
                }
                if is_test {
                    recorder.follow(episodes, instance, &player.actions)?;
                }
                if !matches!(episodes.status(instance), Status::Ended { .. }) {
                    continue;
                }
                if *owed > 0 {
                    let score = recorder.finish(episodes, instance);
                    if plan.keeping == Keeping::Endings && played.measures.endings.len() < MOST_ENDINGS {
                        played.measures.endings.push((ending_of(episodes, instance), score));
                    }
                    is_late = plan.soft_steps.is_some_and(|most| played.steps >= most)
                        || plan.soft_secs.is_some_and(|most| started.elapsed().as_secs_f64() >= most);
                    *owed = if is_late { 0 } else { *owed - 1 };
                    owing -= usize::from(*owed == 0);
                }
                if owing > 0 && episodes.restart(instance)? && is_test {
                    recorder.follow(episodes, instance, &player.actions)?;
                }
            }
        }
        // Each instance's episodes stay together, so that instances that replay one stream can be told.
        recorder.finished[done_before..].sort_by_key(|finished| finished.0);
        if is_late || owing > 0 {
            break;
        }
    }
    (played.values, played.measures.episodes) = recorder.finished.into_iter().map(|own| (own.1, own.2)).unzip();
    played.measures.secs = started.elapsed().as_secs_f64();
    played.measures.capped = episodes.capped();
    played.measures.failures = episodes.failures().clone();
    played.measures.failed_score = plan.failed_score;
    played.measures.limits = episodes.batch().limits().iter().map(|limit| limit.text.clone()).collect();
    played.measures.is_masked = episodes.spaces().masked;
    played.measures.avoids_losses = plan.avoids_losses;
    played.was_stopped = monitor.is_stopped();
    Ok(played)
}
