//! Scores a policy, or random play, on whole episodes.

use std::time::Instant;

use rand::SeedableRng;
use rlsmith_base::{Cause, Error, Failure, Seeds};
use rlsmith_env::{Episodes, Status};
use rlsmith_nn::Rng;
use rlsmith_policy::Policy;
use rlsmith_policy::internal::{ActionMap, Memory, Model, Workspace};
use rlsmith_search::statistics::{Estimate, mean};
use serde::{Deserialize, Serialize};

use super::disturbance::Disturber;
use super::{Disturbance, Monitor, Spread};
use crate::request::EnvSpec;
use crate::source::Source;

const MOST_ENDINGS: usize = 100;

/// Chooses the actions of a batch.
pub struct Player<'a> {
    /// `None` plays at random.
    trained: Option<(&'a Model, bool, Vec<Memory>, Workspace)>,
    map: ActionMap,
    decision: Vec<f32>,
    rng: Rng,
    /// One for each instance, or none.
    disturbers: Vec<Disturber>,
    pub actions: Vec<f64>,
}

impl<'a> Player<'a> {
    /// A model comes with whether it should sample its actions.
    pub fn new(model: Option<(&'a Model, bool)>, episodes: &Episodes) -> Self {
        let (map, instances) = (ActionMap::new(&episodes.spaces().action, true), episodes.instances());
        let trained =
            model.map(|(model, samples)| (model, samples, vec![model.memory(); instances], model.workspace(0)));
        let (decision, actions) = (vec![0.0; map.decision_len()], vec![0.0; map.decision_len() * instances]);
        Self { trained, map, decision, rng: Rng::seed_from_u64(0), disturbers: Vec::new(), actions }
    }

    /// Fills in `actions` for the batch as it stands. Draws follow from the episode's seed, so an episode is the
    /// same whichever worker plays it.
    #[inline]
    pub fn choose(&mut self, episodes: &Episodes) {
        let frame = episodes.frame();
        for (instance, action) in self.actions.chunks_exact_mut(self.decision.len()).enumerate() {
            let (status, mask) = (episodes.status(instance), frame.mask(instance));
            if status == Status::Started {
                self.rng = Rng::seed_from_u64(!episodes.seed(instance));
            }
            match &mut self.trained {
                _ if status == Status::Waiting => {}
                Some((model, samples, memories, workspace)) => {
                    if status == Status::Started {
                        (memories[instance].started, workspace.rng) = (false, self.rng.clone());
                    }
                    let (observation, memory) = (frame.observation(instance), &mut memories[instance]);
                    let Some(disturber) = self.disturbers.get_mut(instance) else {
                        model.act(observation, mask, *samples, memory, workspace, action);
                        continue;
                    };
                    if status == Status::Started {
                        disturber.begin(episodes.seed(instance));
                    }
                    model.act(disturber.sense(observation), mask, *samples, memory, workspace, action);
                    disturber.delay(action, &self.map, mask);
                }
                None => {
                    self.map.random_decision(mask, &mut self.rng, &mut self.decision);
                    self.map.decode(&self.decision, action);
                }
            }
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Evaluation {
    /// A policy file, or empty for random play.
    #[serde(with = "serde_bytes")]
    pub policy: Vec<u8>,
    pub samples: bool,
    pub seeds: Seeds,
    pub episodes: usize,
    pub episode_cap: u64,
    /// Whether an episode scores its metric, not its return.
    pub by_metric: bool,
    /// No episode is begun after this many steps or seconds.
    pub soft_steps: Option<u64>,
    pub soft_secs: Option<f64>,
    /// Play is broken off rather than exceed this many steps.
    pub hard_steps: Option<u64>,
    pub disturbance: Disturbance,
    pub measures_spread: bool,
    pub keeps_endings: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Played {
    /// One for each whole episode.
    pub scores: Vec<f64>,
    pub steps: u64,
    pub secs: f64,
    pub longest: u64,
    /// Episodes that reached the cap on their length.
    pub capped: u64,
    /// Whether it was told to stop before it had finished.
    pub stopped: bool,
    /// Of the observations, if that was asked for.
    pub spread: Spread,
    /// How many different episodes the environment has, if it says.
    pub distinct: Option<usize>,
    /// Beside the first scores, if that was asked for.
    pub endings: Vec<Ending>,
}

/// How an episode ended, or some on average.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ending {
    /// The share that the task itself ended.
    pub terminated: f64,
    pub steps: f64,
    /// The last observation, and then the task's entries of info.
    pub state: Vec<f64>,
}

impl Ending {
    fn of(episodes: &Episodes, instance: usize) -> Self {
        let (frame, terminated) = (episodes.frame(), episodes.status(instance) == Status::Ended { terminated: true });
        let info = frame.info(instance).iter().map(|&value| if value.is_finite() { value } else { 0.0 });
        let state = frame.observation(instance).iter().copied().chain(info).collect();
        Self { terminated: terminated.into(), steps: episodes.length(instance) as f64, state }
    }
}

impl Played {
    /// The mean ending of the episodes that scored no more than the mean.
    pub fn poor_ending(&self) -> Option<Ending> {
        let (usual, mut spread) = (mean(&self.scores), Spread::default());
        for (ending, _) in
            self.endings.iter().zip(&self.scores).filter(|(_, score)| **score <= usual + 1e-9 * usual.abs())
        {
            spread.add(&[&[ending.terminated, ending.steps], &ending.state[..]].concat());
        }
        let [terminated, steps, state @ ..] = &spread.means[..] else { return None };
        Some(Ending { terminated: *terminated, steps: *steps, state: state.into() })
    }

    pub fn estimate(&self) -> Result<Estimate, Error> {
        if self.scores.len() < 2 {
            let message = "too few test episodes ended in time to give a score; the policy is saved, and \
                 `rlsmith eval` can score it";
            return Err(Error::Environment(message.into()));
        }
        Ok(Estimate::of(&self.scores))
    }

    /// Says so if a cap that the user did not choose has shaped the scores.
    pub fn cap_warning(&self, cap: u64, env: &EnvSpec) -> Option<String> {
        (self.capped > 0 && env.max_episode_steps.is_none()).then(|| {
            let (capped, all) = (self.capped, self.scores.len());
            format!(
                "{capped} of {all} test episodes were capped at {cap} steps; choose their length with \
                 --max-episode-steps"
            )
        })
    }

    pub fn absorb(&mut self, other: Self) {
        self.scores.extend(other.scores);
        self.spread.absorb(&other.spread);
        self.distinct = self.distinct.or(other.distinct);
        (self.steps, self.secs) = (self.steps + other.steps, self.secs + other.secs);
        (self.longest, self.capped) = (self.longest.max(other.longest), self.capped + other.capped);
    }
}

impl Evaluation {
    /// `None` plays at random.
    pub fn of(policy: Option<&Policy>, seeds: Seeds, episodes: usize, episode_cap: u64, env: &EnvSpec) -> Self {
        Self {
            policy: policy.map_or(Vec::new(), Policy::to_bytes),
            samples: policy.is_some_and(Policy::samples),
            seeds,
            episodes,
            episode_cap,
            by_metric: env.metric.is_some(),
            soft_steps: None,
            soft_secs: None,
            hard_steps: None,
            disturbance: Disturbance::default(),
            measures_spread: false,
            keeps_endings: false,
        }
    }

    pub(super) fn run(self, source: &mut dyn Source, monitor: &Monitor) -> Result<Played, Failure> {
        let policy = (!self.policy.is_empty()).then(|| Policy::from_bytes(&self.policy)).transpose();
        let policy = policy.map_err(|error| Failure::new(Cause::Settings, error))?;
        let mut episodes = Episodes::new(source.open(self.seeds.role(), 1)?, self.episode_cap);
        play(policy.as_ref().map(Policy::model), &self, &mut episodes, monitor)
    }
}

/// Plays `model` in place of the plan's policy. If the monitor stops it, the episodes that were finished are returned.
///
/// Each instance of a batch plays a fixed number of episodes; taking the first to finish would favour short ones.
pub fn play(
    model: Option<&Model>,
    plan: &Evaluation,
    episodes: &mut Episodes,
    monitor: &Monitor,
) -> Result<Played, Failure> {
    if let Some(model) = model {
        let (trained, given) = (&model.spaces, episodes.spaces());
        if let Some(mismatch) = trained.mismatch(given) {
            return Err(Failure::new(Cause::Settings, format!("the policy does not fit this environment: {mismatch}")));
        }
    }
    let (started, steps_before, capped_before) = (Instant::now(), episodes.steps(), episodes.capped());
    let instances = episodes.instances();
    let mut owed: Vec<usize> =
        (0..instances).map(|instance| (plan.episodes + instances - 1 - instance) / instances).collect();
    let (mut player, mut played) = (Player::new(model.map(|model| (model, plan.samples)), episodes), Played::default());
    player.disturbers.extend(Disturber::new(&plan.disturbance).into_iter().flat_map(|one| vec![one; instances]));
    let mut owing = plan.episodes.min(instances);
    episodes.start(plan.seeds)?;
    while owing > 0
        && !monitor.is_stopped()
        && plan.hard_steps.is_none_or(|most| played.steps + instances as u64 <= most)
    {
        player.choose(episodes);
        episodes.step(&player.actions)?;
        monitor.add_env_steps(episodes.steps() - steps_before - played.steps);
        played.steps = episodes.steps() - steps_before;
        for (instance, owed) in owed.iter_mut().enumerate() {
            if plan.measures_spread {
                played.spread.add(episodes.frame().observation(instance));
            }
            if !matches!(episodes.status(instance), Status::Ended { .. }) {
                continue;
            }
            if *owed > 0 {
                let score = if plan.by_metric {
                    episodes.metric(instance).unwrap_or(0.0)
                } else {
                    episodes.total_reward(instance)
                };
                played.scores.push(score);
                if plan.keeps_endings && played.endings.len() < MOST_ENDINGS {
                    played.endings.push(Ending::of(episodes, instance));
                }
                played.longest = played.longest.max(episodes.length(instance));
                let is_late = plan.soft_steps.is_some_and(|most| played.steps >= most)
                    || plan.soft_secs.is_some_and(|most| started.elapsed().as_secs_f64() >= most);
                *owed = if is_late { 0 } else { *owed - 1 };
                owing -= usize::from(*owed == 0);
            }
            if owing > 0 {
                episodes.restart(instance)?;
            }
        }
    }
    Ok(Played {
        secs: started.elapsed().as_secs_f64(),
        capped: episodes.capped() - capped_before,
        stopped: monitor.is_stopped(),
        distinct: episodes.batch().distinct_episodes(),
        ..played
    })
}
