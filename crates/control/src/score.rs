//! `rlsmith eval`: scores a saved policy, a baseline or both on test seeds.

use std::path::{Path, PathBuf};

use rlsmith_base::{Error, Role, Seeds, mix};
use rlsmith_engine::{Limits, Observer, ScoreRequest, Supervisor, store};
use rlsmith_env::{Slot, Spaces};
use rlsmith_policy::Policy;
use rlsmith_search::statistics::Estimate;

use crate::behaviour::{Behaviour, Recording, Shown, Tested};
use crate::check::{self, EnvCheck};
use crate::info::{InfoTotal, metric_warning};
use crate::jobs::{Disturbance, Evaluation, Job, Keeping, Played, Probe, at_most_one, workers};
use crate::sources::{Environments, Handling};
use crate::spec::{EnvSpec, Showing};
use crate::standing::Standing;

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
    pub record: Option<PathBuf>,
    /// The lowest score that the policy's run saw of it, if this is the same test.
    pub worst_seen: Option<f64>,
}

pub struct Score {
    pub test: Estimate,
    /// The same episodes without noise or delay, if there was any.
    pub undisturbed: Option<Estimate>,
    pub env_steps: u64,
    pub behaviour: Behaviour,
    pub standing: Standing,
    pub warnings: Vec<String>,
}

/// For [`Scoring::worst_seen`].
pub fn worst_seen(run: &Path) -> Result<Option<f64>, Error> {
    let is_finished = store::read_result::<serde_json::Value>(run)?.is_some();
    Ok(store::read_attachment::<Shown>(run, Shown::FILE)?.filter(|_| is_finished).map(|shown| shown.worst_seen))
}

/// A short look at random play, which tells what a failure or an early end is worth. A policy may well play where
/// random play cannot, so with a known cap that is no error.
pub(crate) fn look(
    env: &EnvSpec,
    episode_cap: Option<u64>,
    supervisor: &mut Supervisor,
    job: impl FnOnce(Probe) -> Job,
) -> Result<(Option<EnvCheck>, u64), Error> {
    let known_cap = env.max_episode_steps.or(episode_cap);
    let env = EnvSpec { max_episode_steps: known_cap, ..env.clone() };
    let limits = Limits::default();
    let probe =
        Probe { role: Role::Test, other_roles: Vec::new(), tries_company: false, ..check::probe_for(&env, &limits, 0) };
    match (check::examine(supervisor, &env, &limits, job(Probe { secs: Some(1.0), ..probe })), known_cap) {
        (Err(Error::Environment(_)), Some(cap)) => Ok((None, cap)),
        (check, _) => check.map(|check| (Some(check.clone()), check.episode_cap)),
    }
}

/// Without a policy, the baseline is scored in its place.
pub fn score(
    policy: Option<&Policy>,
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
    let recording = scoring.record.as_deref().map(Recording::new).transpose()?;
    let mut supervisor = Supervisor::local(&workers(env, environments, scoring.jobs), observer)?;
    let (check, episode_cap) = look(env, scoring.episode_cap, &mut supervisor, Job::Probe)?;
    let spaces: Spaces = match &check {
        Some(check) => check.spaces.clone(),
        None => supervisor.complete(Job::Open(Handling::default()).message())?,
    };
    if spaces.agents.is_some() && (recording.is_some() || noise > 0.0 || delay > 0) {
        let message = "--record, --observation-noise and --action-delay need a single agent; leave them out";
        return Err(Error::Input(message.into()));
    }
    // Another stream than any run's own test, so that this is a second opinion.
    let seeds = Seeds::new(Role::Test, mix(scoring.seed, u64::MAX));
    let request = ScoreRequest { seeds, first: 0, episodes: *episodes as usize, most_steps: None };
    let mut evaluation = Evaluation {
        policy: policy.map(Policy::to_bytes).unwrap_or_default(),
        plays_baseline: policy.is_none(),
        failed_score: check.as_ref().map(EnvCheck::failed_score),
        ..Evaluation::new(request, episode_cap, env.metric.is_some())
    };
    let mut undisturbed = None;
    let mut env_steps = 0;
    if noise > 0.0 || delay > 0 {
        let calm = play(&Evaluation { measures_spread: true, ..evaluation.clone() }, &mut supervisor)?;
        undisturbed = Some(calm.estimate()?);
        env_steps = calm.steps;
        let entries = spaces.observation.slots().into_iter().zip(calm.measures.spread.deviations());
        let noise =
            entries.map(|(slot, deviation)| if let Slot::Number { .. } = slot { noise * deviation } else { 0.0 });
        evaluation.disturbance = Disturbance { noise: noise.collect(), delay };
    }
    let is_compared = policy.is_some() && env.baseline.is_some();
    let baseline =
        is_compared.then(|| play(&Evaluation { plays_baseline: true, ..evaluation.clone() }, &mut supervisor));
    let baseline = baseline.transpose()?;
    env_steps += baseline.as_ref().map_or(0, |baseline| baseline.steps);
    if let Some(showing) = &scoring.showing {
        // The workers that played unseen go first, so that --max-envs holds.
        drop(supervisor);
        let shown = EnvSpec { showing: Some(showing.clone()), ..env.clone() };
        supervisor = Supervisor::local(&workers(&shown, environments, at_most_one(scoring.jobs)), observer)?;
    }
    evaluation.keeping = if recording.is_some() { Keeping::Everything } else { Keeping::Behaviour };
    let played = play(&evaluation, &mut supervisor)?;
    let test = played.estimate_knowing(scoring.worst_seen)?;
    if let Some(recording) = recording {
        let traces: Vec<_> = played.measures.episodes.iter().filter_map(|episode| episode.trace.as_deref()).collect();
        recording.write(&traces, &spaces, &env.task.names().observation)?;
    }

    let tested = Tested { played: &played, env, check: check.as_ref(), episode_cap, worst_seen: scoring.worst_seen };
    let standing = Standing::of(&played, baseline.as_ref())?;
    let mut warnings = [
        standing.reservations(),
        tested.reservations(),
        std::mem::take(&mut supervisor.warnings),
        tested.warnings(true),
    ]
    .concat();
    warnings.extend(metric_warning(&InfoTotal::of_test(&played), env));
    if policy.is_some_and(|policy| policy.model().spaces.masked) && !played.measures.is_masked {
        warnings.push("the policy was trained with action masks, and this environment gives none".into());
    }
    if let Some(key) =
        check.is_none().then(|| env.metric_keys()).into_iter().flatten().find(|key| !is_reported(&played, key))
    {
        warnings.push(format!("no step reported `info.{key}`, so it counts as 0"));
    }
    Ok(Score {
        test,
        undisturbed,
        env_steps: env_steps + played.steps,
        behaviour: Behaviour::of(&played),
        standing,
        warnings,
    })
}

fn is_reported(played: &Played, key: &str) -> bool {
    played.measures.episodes.iter().flat_map(|episode| &episode.info).any(|tally| tally.name == key)
}

fn play(evaluation: &Evaluation, supervisor: &mut Supervisor) -> Result<Played, Error> {
    supervisor.status.phase = "playing";
    let job_for = |_, request| Ok(Job::Evaluate(Evaluation { request, ..evaluation.clone() }).message());
    Ok(supervisor.score(&[evaluation.request], 1, None, &job_for)?.remove(0))
}
