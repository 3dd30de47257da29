//! Scores a policy, or random play, on whole episodes.

use std::time::Instant;

use rand::SeedableRng;
use rlsmith_base::{Cause, Failure};
use rlsmith_engine::{Merge, Monitor, ScoreRequest, Scores};
use rlsmith_env::{Episodes, Status};
use rlsmith_nn::Rng;
use rlsmith_policy::Policy;
use rlsmith_policy::internal::{ActionMap, Memory, Model, Workspace};
use rlsmith_search::statistics::mean;
use serde::{Deserialize, Serialize};

use super::Disturbance;
use super::disturbance::{Disturber, Spread};
use crate::detail::Ending;
use crate::sources::Source;
use crate::spec::EnvSpec;

const MOST_ENDINGS: usize = 100;

/// Chooses the actions of a batch.
pub struct Player<'a> {
    /// `None` plays at random.
    trained: Option<(&'a Model, Vec<Memory>, Workspace)>,
    map: ActionMap,
    decision: Vec<f32>,
    rng: Rng,
    /// One for each instance, or none.
    disturbers: Vec<Disturber>,
    pub actions: Vec<f64>,
}

impl<'a> Player<'a> {
    pub fn new(model: Option<&'a Model>, episodes: &Episodes) -> Self {
        let map = ActionMap::new(&episodes.spaces().action, true);
        let instances = episodes.instances();
        let trained = model.map(|model| (model, vec![model.memory(); instances], model.workspace(0)));
        let decision = vec![0.0; map.decision_len()];
        let actions = vec![0.0; map.decision_len() * instances];
        Self { trained, map, decision, rng: Rng::seed_from_u64(0), disturbers: Vec::new(), actions }
    }

    /// Fills in `actions` for the batch as it stands. Draws follow from the episode's seed, so an episode is the
    /// same whichever worker plays it.
    #[inline]
    pub fn choose(&mut self, episodes: &Episodes) {
        let frame = episodes.frame();
        for (instance, action) in self.actions.chunks_exact_mut(self.decision.len()).enumerate() {
            let status = episodes.status(instance);
            let mask = frame.mask(instance);
            if status == Status::Started {
                self.rng = Rng::seed_from_u64(!episodes.seed(instance));
            }
            match &mut self.trained {
                _ if status == Status::Waiting => {}
                Some((model, memories, workspace)) => {
                    if status == Status::Started {
                        memories[instance].started = false;
                        workspace.rng = self.rng.clone();
                    }
                    let observation = frame.observation(instance);
                    let memory = &mut memories[instance];
                    let Some(disturber) = self.disturbers.get_mut(instance) else {
                        model.act(observation, mask, model.samples, memory, workspace, action);
                        continue;
                    };
                    if status == Status::Started {
                        disturber.begin(episodes.seed(instance));
                    }
                    model.act(disturber.sense(observation), mask, model.samples, memory, workspace, action);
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
    pub request: ScoreRequest,
    pub episode_cap: u64,
    /// Whether an episode scores its metric, not its return.
    pub by_metric: bool,
    /// No episode is begun after this many steps or seconds.
    pub soft_steps: Option<u64>,
    pub soft_secs: Option<f64>,
    pub disturbance: Disturbance,
    pub measures_spread: bool,
    pub keeps_endings: bool,
}

pub(crate) type Played = Scores<Measures>;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Measures {
    pub(crate) secs: f64,
    pub(crate) longest: u64,
    /// Episodes that reached the cap on their length.
    capped: u64,
    /// Of the observations, if that was asked for.
    pub(crate) spread: Spread,
    /// Beside the first scores, if that was asked for.
    endings: Vec<Ending>,
}

impl Merge for Measures {
    fn merge(&mut self, other: Self) {
        self.secs += other.secs;
        self.longest = self.longest.max(other.longest);
        self.capped += other.capped;
        self.spread.absorb(&other.spread);
    }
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
    for (ending, &score) in played.measures.endings.iter().zip(&played.values) {
        if score <= usual + 1e-9 * usual.abs() {
            spread.add(&[&[ending.terminated, ending.steps], &ending.state[..]].concat());
        }
    }
    let [terminated, steps, state @ ..] = &spread.means[..] else { return None };
    Some(Ending { terminated: *terminated, steps: *steps, state: state.into() })
}

/// Says so if a cap that the user did not choose has shaped the scores.
pub(crate) fn cap_warning(played: &Played, cap: u64, env: &EnvSpec) -> Option<String> {
    let capped = played.measures.capped;
    let all = played.values.len();
    (capped > 0 && env.max_episode_steps.is_none()).then(|| {
        format!(
            "{capped} of {all} test episodes were capped at {cap} steps; choose their length with --max-episode-steps"
        )
    })
}

impl Evaluation {
    /// Of random play, until it is given a policy.
    pub(crate) fn new(request: ScoreRequest, episode_cap: u64, by_metric: bool) -> Self {
        Self {
            policy: Vec::new(),
            request,
            episode_cap,
            by_metric,
            soft_steps: None,
            soft_secs: None,
            disturbance: Disturbance::default(),
            measures_spread: false,
            keeps_endings: false,
        }
    }

    pub(super) fn run(self, source: &mut dyn Source, monitor: &Monitor) -> Result<Played, Failure> {
        let policy = (!self.policy.is_empty()).then(|| Policy::from_bytes(&self.policy)).transpose();
        let policy = policy.map_err(|error| Failure::new(Cause::Settings, error))?;
        let mut episodes = Episodes::new(source.open(self.request.seeds.role(), 1)?, self.episode_cap);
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
        let trained = &model.spaces;
        let given = episodes.spaces();
        if let Some(mismatch) = trained.mismatch(given) {
            return Err(Failure::new(Cause::Settings, format!("the policy does not fit this environment: {mismatch}")));
        }
    }
    let started = Instant::now();
    let steps_before = episodes.steps();
    let capped_before = episodes.capped();
    let instances = episodes.instances();
    let mut owed: Vec<usize> =
        (0..instances).map(|instance| (plan.request.episodes + instances - 1 - instance) / instances).collect();
    let mut player = Player::new(model, episodes);
    let mut played = Played::default();
    player.disturbers.extend(Disturber::new(&plan.disturbance).into_iter().flat_map(|one| vec![one; instances]));
    let mut owing = plan.request.episodes.min(instances);
    episodes.start(plan.request.seeds)?;
    while owing > 0
        && !monitor.is_stopped()
        && plan.request.most_steps.is_none_or(|most| played.steps + instances as u64 <= most)
    {
        player.choose(episodes);
        episodes.step(&player.actions)?;
        monitor.add_env_steps(episodes.steps() - steps_before - played.steps);
        played.steps = episodes.steps() - steps_before;
        for (instance, owed) in owed.iter_mut().enumerate() {
            if plan.measures_spread {
                played.measures.spread.add(episodes.frame().observation(instance));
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
                played.values.push(score);
                if plan.keeps_endings && played.measures.endings.len() < MOST_ENDINGS {
                    played.measures.endings.push(ending_of(episodes, instance));
                }
                played.measures.longest = played.measures.longest.max(episodes.length(instance));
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
    played.measures.secs = started.elapsed().as_secs_f64();
    played.measures.capped = episodes.capped() - capped_before;
    played.was_stopped = monitor.is_stopped();
    played.distinct = episodes.batch().distinct_episodes();
    Ok(played)
}
