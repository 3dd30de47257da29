//! `rlsmith eval`: scores a saved policy on test seeds.

use rlsmith_base::{Error, Role, Seeds, mix};
use rlsmith_engine::{Limits, Observer, ScoreRequest, Supervisor};
use rlsmith_env::Slot;
use rlsmith_policy::Policy;
use rlsmith_search::statistics::Estimate;

use crate::check;
use crate::jobs::{Disturbance, Evaluation, Job, Played, at_most_one, cap_warning, workers};
use crate::sources::Environments;
use crate::spec::{EnvSpec, Showing};

const MAX_EPISODES: u64 = 10_000_000;
const MAX_DELAY: usize = 1000;

#[derive(Default)]
pub struct Scoring {
    pub env: EnvSpec,
    pub episodes: u64,
    pub seed: u64,
    pub jobs: Option<usize>,
    /// The cap that the policy's run put on episodes, if this is the same environment.
    pub episode_cap: Option<u64>,
    /// The deviation of the noise on each number of the observation, as a share of that number's own deviation.
    pub observation_noise: f64,
    pub action_delay: usize,
    pub showing: Option<Showing>,
}

pub struct Score {
    pub test: Estimate,
    /// The same episodes without noise or delay, if there was any.
    pub undisturbed: Option<Estimate>,
    pub env_steps: u64,
}

pub fn score(
    policy: &Policy,
    scoring: &Scoring,
    environments: &Environments,
    observer: &mut dyn Observer,
) -> Result<Score, Error> {
    let Scoring { env, episodes, .. } = scoring;
    env.validate()?;
    if !(2..=MAX_EPISODES).contains(episodes) {
        return Err(Error::Input(format!("--episodes is {episodes}; an interval needs from 2 to {MAX_EPISODES}")));
    }
    let noise = scoring.observation_noise;
    let delay = scoring.action_delay;
    if !(0.0..=100.0).contains(&noise) {
        return Err(Error::Input(format!("--observation-noise is {noise}; use a share from 0 to 100, such as 0.1")));
    }
    if delay > MAX_DELAY {
        return Err(Error::Input(format!("--action-delay is {delay}; use at most {MAX_DELAY} steps")));
    }
    let mut supervisor = Supervisor::local(&workers(env, environments, scoring.jobs), observer)?;
    let episode_cap = match env.max_episode_steps.or(scoring.episode_cap) {
        Some(cap) => cap,
        None => {
            let limits = Limits::default();
            check::examine(&mut supervisor, env, &limits, check::probe_for(env, &limits, 0))?.episode_cap
        }
    };
    // Another stream than any run's own test, so that this is a second opinion.
    let seeds = Seeds::new(Role::Test, mix(scoring.seed, u64::MAX));
    let request = ScoreRequest { seeds, first: 0, episodes: *episodes as usize, most_steps: None };
    let mut evaluation =
        Evaluation { policy: policy.to_bytes(), ..Evaluation::new(request, episode_cap, env.metric.is_some()) };
    let mut undisturbed = None;
    let mut env_steps = 0;
    if noise > 0.0 || delay > 0 {
        let calm = play(&Evaluation { measures_spread: true, ..evaluation.clone() }, &mut supervisor)?;
        undisturbed = Some(calm.estimate()?);
        env_steps = calm.steps;
        let entries = policy.observation_space().slots().into_iter().zip(calm.measures.spread.deviations());
        let noise =
            entries.map(|(slot, deviation)| if let Slot::Number { .. } = slot { noise * deviation } else { 0.0 });
        evaluation.disturbance = Disturbance { noise: noise.collect(), delay };
    }
    if let Some(showing) = &scoring.showing {
        // The workers that played unseen go first, so that --max-envs holds.
        drop(supervisor);
        let shown = EnvSpec { showing: Some(showing.clone()), ..env.clone() };
        supervisor = Supervisor::local(&workers(&shown, environments, at_most_one(scoring.jobs)), observer)?;
    }
    let played = play(&evaluation, &mut supervisor)?;
    if let Some(warning) = cap_warning(&played, episode_cap, env) {
        supervisor.warn(warning);
    }
    Ok(Score { test: played.estimate()?, undisturbed, env_steps: env_steps + played.steps })
}

fn play(evaluation: &Evaluation, supervisor: &mut Supervisor) -> Result<Played, Error> {
    supervisor.status.phase = "playing";
    let job_for = |_, request| Ok(Job::Evaluate(Evaluation { request, ..evaluation.clone() }).message());
    Ok(supervisor.score(&[evaluation.request], 1, None, &job_for)?.remove(0))
}
