//! `rlsmith eval`: scores a saved policy on test seeds.

use std::sync::Arc;

use rlsmith_base::{Error, Role, Seeds, mix};
use rlsmith_env::Slot;
use rlsmith_policy::Policy;
use rlsmith_search::statistics::Estimate;

use crate::check;
use crate::crew::{Crew, Observer};
use crate::executor::Pool;
use crate::request::{EnvSpec, Limits, Showing};
use crate::source::Provider;
use crate::work::{Disturbance, Evaluation};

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
    provider: &Arc<dyn Provider>,
    observer: &mut dyn Observer,
) -> Result<Score, Error> {
    let Scoring { env, episodes, .. } = scoring;
    env.validate()?;
    if !(2..=MAX_EPISODES).contains(episodes) {
        return Err(Error::Input(format!("--episodes is {episodes}; an interval needs from 2 to {MAX_EPISODES}")));
    }
    let (noise, delay) = (scoring.observation_noise, scoring.action_delay);
    if !(0.0..=100.0).contains(&noise) {
        return Err(Error::Input(format!("--observation-noise is {noise}; use a share from 0 to 100, such as 0.1")));
    }
    if delay > MAX_DELAY {
        return Err(Error::Input(format!("--action-delay is {delay}; use at most {MAX_DELAY} steps")));
    }
    let mut crew = Crew::new(Pool::new(provider, env, scoring.jobs, None)?, observer);
    let episode_cap = match env.max_episode_steps.or(scoring.episode_cap) {
        Some(cap) => cap,
        None => {
            check::examine(&mut crew, env, &Limits::default(), check::probe_for(env, &Limits::default(), 0))?
                .episode_cap
        }
    };
    crew.status.phase = "playing";
    // Another stream than any run's own test, so that this is a second opinion.
    let seeds = Seeds::new(Role::Test, mix(scoring.seed, u64::MAX));
    let mut evaluation = Evaluation::of(Some(policy), seeds, *episodes as usize, episode_cap, env);
    let (mut undisturbed, mut env_steps) = (None, 0);
    if noise > 0.0 || delay > 0 {
        let calm = crew.play(&[Evaluation { measures_spread: true, ..evaluation.clone() }], None)?.remove(0);
        (undisturbed, env_steps) = (Some(calm.estimate()?), calm.steps);
        let entries = policy.observation_space().slots().into_iter().zip(calm.spread.deviations());
        let noise =
            entries.map(|(slot, deviation)| if let Slot::Number { .. } = slot { noise * deviation } else { 0.0 });
        evaluation.disturbance = Disturbance { noise: noise.collect(), delay };
    }
    if let Some(showing) = &scoring.showing {
        // The workers that played unseen go first, so that --max-envs holds.
        let Crew { pool, observer, status, .. } = crew;
        drop(pool);
        let shown = EnvSpec { showing: Some(showing.clone()), ..env.clone() };
        crew = Crew {
            status,
            ..Crew::new(Pool::new(provider, &shown, Some(scoring.jobs.unwrap_or(1).min(1)), None)?, observer)
        };
    }
    let played = crew.play(&[evaluation], None)?.remove(0);
    if let Some(warning) = played.cap_warning(episode_cap, env) {
        crew.observer.warning(&warning);
    }
    Ok(Score { test: played.estimate()?, undisturbed, env_steps: env_steps + played.steps })
}
