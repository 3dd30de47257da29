//! What random play shows of an environment: its pace, its episodes, and each problem with its fix.

use rlsmith_base::{Error, Role, Seeds, did_you_mean, text};
use rlsmith_engine::store::Manifest;
use rlsmith_engine::{FEWEST_TEST_EPISODES, Limits, Observer, Supervisor, TEST_SHARE};
use rlsmith_env::{Space, Spaces};
use rlsmith_learn::Algorithm;
use rlsmith_policy::internal::{ActionMap, Encoder, Input};
use rlsmith_search::statistics::{Estimate, mean};
use serde::{Deserialize, Serialize};

use crate::jobs::{Job, Probe, Probed, at_most_one, workers};
use crate::sources::{Environments, Facts};
use crate::spec::EnvSpec;

/// An episode that outlasts this much random play is taken never to end.
const PATIENCE_STEPS: u64 = 20_000;
const ENDLESS_CAP: u64 = 1000;
/// A good policy may keep an episode going for ever, so there is always some cap.
pub(crate) const SAFETY_CAP: u64 = 10_000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EnvCheck {
    pub spaces: Spaces,
    pub facts: Facts,
    pub step_secs: f64,
    /// The time to build one instance.
    #[serde(default)]
    pub build_secs: f64,
    pub repeatable: bool,
    /// Of random play.
    pub mean_episode_steps: f64,
    pub episode_steps: (u64, u64),
    pub reward_range: (f64, f64),
    pub random: Estimate,
    pub episode_cap: u64,
    pub problems: Vec<String>,
}

/// `rlsmith check`: a longer look than a run takes.
pub fn check(
    env: &EnvSpec,
    environments: &Environments,
    jobs: Option<usize>,
    observer: &mut dyn Observer,
) -> Result<EnvCheck, Error> {
    env.validate()?;
    let mut supervisor = Supervisor::local(&workers(env, environments, at_most_one(jobs)), observer)?;
    let probe = Probe {
        episodes: 200,
        steps: 50_000,
        secs: Some(3.0),
        patience_secs: Some(30.0),
        ..probe_for(env, &Limits::default(), 0)
    };
    examine(&mut supervisor, env, &Limits::default(), probe)
}

/// A look that takes a small share of the limits. Without a time budget it reads no clock.
pub(crate) fn probe_for(env: &EnvSpec, limits: &Limits, seed: u64) -> Probe {
    let steps = limits.env_steps.unwrap_or(u64::MAX);
    let has_variations = !env.task.variations.is_empty();
    let role = if has_variations { Role::Validation } else { Role::Training };
    let differs = |&other: &Role| has_variations || env.args_for(other) != env.args;
    Probe {
        seeds: Seeds::new(Role::Training, seed),
        episodes: 30,
        steps: if limits.secs.is_some() { 5000 } else { 300 }.min(steps / 100),
        secs: limits.secs.map(|secs| (0.01 * secs).min(10.0)),
        patience_steps: env.max_episode_steps.unwrap_or(PATIENCE_STEPS).min((steps / 20).max(ENDLESS_CAP)).min(steps),
        patience_secs: limits.secs.map(|secs| 0.08 * secs),
        episode_cap: env.max_episode_steps,
        role,
        other_roles: [Role::Training, Role::Validation, Role::Test].into_iter().filter(differs).collect(),
    }
}

pub(crate) fn examine(
    supervisor: &mut Supervisor,
    env: &EnvSpec,
    limits: &Limits,
    probe: Probe,
) -> Result<EnvCheck, Error> {
    supervisor.status.phase = "checking the environment";
    let probed: Probed = supervisor.complete(Job::Probe(probe).message())?;
    let step_secs = probed.secs / probed.steps.max(1) as f64;
    let affordable = [
        limits.secs.map(|secs| secs * supervisor.width() as f64 / step_secs),
        limits.env_steps.map(|steps| steps as f64),
    ];
    let test_steps = TEST_SHARE * affordable.into_iter().flatten().fold(f64::INFINITY, f64::min);

    let mut problems = problems_of(&probed);
    problems.extend(env.task.unseen_info(&probed.facts.info_keys));
    let (unfinished_steps, unfinished_return, unfinished_metric) = probed.unfinished;
    let longest = probed.lengths.iter().copied().fold(unfinished_steps, u64::max);
    let episode_cap = env.max_episode_steps.or(probed.facts.step_limit).unwrap_or_else(|| {
        if !probed.lengths.is_empty() {
            return ((test_steps / 8.0) as u64).clamp(ENDLESS_CAP, SAFETY_CAP).max(2 * longest);
        }
        let cap = ((test_steps / 20.0) as u64).clamp(50, ENDLESS_CAP);
        problems.push(format!(
            "no episode ended within {unfinished_steps} steps, so episodes are capped at {cap}; choose their \
             length with --max-episode-steps"
        ));
        cap
    });

    let lengths: Vec<f64> = probed.lengths.iter().map(|&length| length as f64).collect();
    let scores = match &env.metric {
        None if lengths.is_empty() => vec![unfinished_return * episode_cap as f64 / unfinished_steps.max(1) as f64],
        None => probed.returns.clone(),
        Some(metric) if probed.metrics.is_empty() && unfinished_metric.is_none() => {
            return Err(missing_metric(metric, &probed.facts));
        }
        Some(_) => probed.metrics.iter().copied().chain(std::iter::repeat(0.0)).take(lengths.len().max(1)).collect(),
    };
    let check = EnvCheck {
        step_secs,
        build_secs: probed.build_secs,
        repeatable: probed.repeatable,
        mean_episode_steps: if lengths.is_empty() { episode_cap as f64 } else { mean(&lengths) },
        episode_steps: (probed.lengths.iter().copied().min().unwrap_or(longest), longest),
        reward_range: probed.reward_range,
        random: Estimate::of(&scores),
        episode_cap,
        problems,
        spaces: probed.spaces,
        facts: probed.facts,
    };
    check.refuse_too_small(limits, supervisor.width())?;
    Ok(check)
}

fn missing_metric(metric: &str, facts: &Facts) -> Error {
    let known: Vec<String> = facts.info_keys.iter().map(|key| format!("info.{key}")).collect();
    let nearest = did_you_mean(metric, known.iter().map(String::as_str));
    let seen = if known.is_empty() { "nothing".into() } else { known.join(", ") };
    Error::Environment(format!(
        "no step reported `{metric}`{nearest}; its steps report {seen}. Put the metric in the info of each \
         episode's last step"
    ))
}

fn problems_of(probed: &Probed) -> Vec<String> {
    let Spaces { observation, action, .. } = &probed.spaces;
    let mut problems = probed.facts.notes.clone();
    for (path, leaf) in observation.leaves("observation") {
        if let Space::Unsupported { name, .. } = leaf {
            problems
                .push(format!("{path} is a {name} space and is left out; if the policy needs it, give it as numbers"));
        }
    }
    let slots = observation.slots();
    let encoder = Encoder::new(observation, 1);
    let is_too_wide = |(slot, input): (&rlsmith_env::Slot, &Input)| {
        matches!(slot, rlsmith_env::Slot::Choice { .. }) && *input == Input::Number
    };
    if let Some(index) = slots.iter().zip(encoder.inputs()).position(is_too_wide) {
        let name = observation.slot_name("observation", index);
        problems.push(format!(
            "{name} has too many values for one input each, and is read as a number; split it into its parts"
        ));
    }
    if let Some((index, value)) = probed.out_of_bounds {
        let name = observation.slot_name("observation", index);
        let handling = if matches!(encoder.inputs()[index], Input::OneHot { .. }) {
            "All such values look alike to the policy"
        } else {
            "It is used as it is"
        };
        problems.push(format!(
            "{name} was {}, outside its space. {handling}; widen the space if the value is right",
            text::score(value)
        ));
    }
    if let Some(real) = ActionMap::new(action, true).reals.iter().find(|real| !real.spans_bounds) {
        let name = action.slot_name("action", real.slot);
        problems.push(format!(
            "{name} has no usable bounds, so only ppo applies and it explores near {}; \
             declare the range that makes sense",
            real.centre
        ));
    }
    if !probed.repeatable {
        problems.push(
            "the same seed and actions gave different episodes, so scores are noisier and runs will \
             not repeat; draw random numbers from `self.np_random` after `super().reset(seed=seed)`"
                .into(),
        );
    }
    if !probed.observations_vary && probed.steps > 100 {
        problems.push("the observation never changed in random play; check that it reflects the state".into());
    }
    if probed.reward_range == (0.0, 0.0) {
        problems.push("random play earned no reward at all; if nothing is learned, add a reward for progress".into());
    }
    problems
}

impl EnvCheck {
    /// That of a run, once it has been made.
    pub fn stored(manifest: &Manifest) -> Result<Option<Self>, Error> {
        let check: Option<Self> = manifest.check()?;
        if let Some(check) = &check {
            check.spaces.validate().map_err(|problem| manifest.damaged(problem))?;
        }
        Ok(check)
    }

    /// The algorithms that suit the spaces.
    pub fn algorithms(&self) -> Vec<Algorithm> {
        Algorithm::all().filter(|algorithm| algorithm.suits(&self.spaces).is_ok()).collect()
    }

    fn refuse_too_small(&self, limits: &Limits, workers: usize) -> Result<(), Error> {
        let episodes = (2 * FEWEST_TEST_EPISODES).max(2 * self.facts.fixed_instances.unwrap_or(0));
        let steps = episodes as f64 * self.mean_episode_steps / TEST_SHARE;
        let secs = steps * self.step_secs / workers.min(FEWEST_TEST_EPISODES) as f64;
        let needed = match limits {
            Limits { env_steps: Some(limit), .. } if (*limit as f64) < steps => format!("--env-steps {}", steps.ceil()),
            // The margin lets the figure hold when the pace is measured again.
            Limits { secs: Some(limit), .. } if *limit < secs => format!("--budget {}s", (1.2 * secs).ceil()),
            _ => return Ok(()),
        };
        Err(Error::Input(format!(
            "the budget is too small to test a policy honestly: an episode takes about {:.0} steps ({} s), and \
             {episodes} of them must fit in 15% of it. The minimum is {needed}; or shorten episodes with \
             --max-episode-steps",
            self.mean_episode_steps,
            text::score(self.mean_episode_steps * self.step_secs)
        )))
    }
}
