//! `rlsmith eval`: scores a saved policy on test seeds.

use std::sync::Arc;

use rlsmith_env::{Role, Seeds, mix};
use rlsmith_policy::Policy;
use rlsmith_search::statistics::Estimate;

use crate::crew::{Crew, Observer};
use crate::executor::Pool;
use crate::request::{EnvSpec, Limits};
use crate::source::Provider;
use crate::work::Evaluation;
use crate::{Error, check};

const MAX_EPISODES: u64 = 10_000_000;

pub struct Scoring {
    pub env: EnvSpec,
    pub episodes: u64,
    pub seed: u64,
    pub jobs: Option<usize>,
    /// The cap that the policy's run put on episodes, if this is the same environment.
    pub episode_cap: Option<u64>,
}

pub struct Score {
    pub test: Estimate,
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
    let evaluation = Evaluation::of(Some(policy), seeds, *episodes as usize, episode_cap, env);
    let played = crew.play(&[evaluation], None)?.remove(0);
    if let Some(warning) = played.cap_warning(episode_cap, env) {
        crew.observer.warning(&warning);
    }
    Ok(Score { test: played.estimate()?, env_steps: played.steps })
}
