//! What random play shows of an environment: its pace, its episodes, and each problem with its fix.

mod extras;
mod pace;
mod problems;

use rlsmith_base::{Error, Role, Seeds, did_you_mean, text};
use rlsmith_engine::store::Manifest;
use rlsmith_engine::{FEWEST_TEST_EPISODES, Limits, Observer, Supervisor, TEST_SHARE};
use rlsmith_env::Spaces;
use rlsmith_learn::Algorithm;
use rlsmith_search::statistics::{Estimate, mean};
use serde::{Deserialize, Serialize};

use self::extras::BaselineCheck;
pub use self::pace::Pace;
pub(crate) use self::pace::{BUILDING_SHARE, SLOW_STEP_SECS};
use self::problems::problems_of;
use crate::info::{InfoTotal, cost_hints, metric_warning};
use crate::jobs::{Dynamics, ENDLESS_STEPS, Job, Probe, Probed, at_most_one, workers};
use crate::sources::{Environments, Facts, Handling};
use crate::spec::EnvSpec;

/// An episode that outlasts this much random play is taken never to end.
const PATIENCE_STEPS: u64 = 20_000;
const ENDLESS_CAP: u64 = ENDLESS_STEPS;
/// An environment is refused if this many random episodes fail, and they are over this share.
const FREQUENT_FAILURES: (u64, f64) = (5, 0.25);
/// Steps are limited where each is dear, and then the test may take this share of them.
const MOST_TESTING_STEPS: f64 = 0.4;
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
    /// The lowest score of a random episode.
    #[serde(default)]
    pub worst: Option<f64>,
    /// The share of random episodes that the task itself ended.
    #[serde(default)]
    pub terminated_share: f64,
    /// Whether what an action earns depends on how far the episode has come.
    #[serde(default)]
    pub timing_matters: bool,
    #[serde(default)]
    pub dynamics: Dynamics,
    /// Whether it says what other goals would have paid.
    #[serde(default)]
    pub has_goals: bool,
    /// Whether it is a contest in which random play only ever won, drew or lost.
    #[serde(default)]
    pub is_won_or_lost: bool,
    /// How many instances a worker can step at once, to gain time. At 1 or less, they take turns.
    #[serde(default)]
    pub side_by_side: usize,
    /// Whether trials are sized for that many, and play that many episodes at once. It wastes some steps.
    #[serde(default)]
    pub plays_side_by_side: bool,
    /// Set if those instances need the other workers' cores.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub most_workers: Option<usize>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub baseline: Option<BaselineCheck>,
    /// Of random play.
    #[serde(skip)]
    pub(crate) info: Vec<InfoTotal>,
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
        patience_secs: Some(10.0),
        tries_action_ranges: true,
        ..probe_for(env, &Limits::default(), 0)
    };
    let mut check = examine(&mut supervisor, env, &Limits::default(), Job::Probe(probe))?;
    check.add_extras(env, &Limits::default(), &mut supervisor)?;
    check.problems.extend(cost_hints(&check.info, env));
    Ok(check)
}

/// A look that takes a small share of the limits. Without a time budget it reads no clock.
pub(crate) fn probe_for(env: &EnvSpec, limits: &Limits, seed: u64) -> Probe {
    let steps = limits.env_steps.unwrap_or(u64::MAX);
    let has_variations = env.task.has_variations();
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
        tries_company: true,
        tries_action_ranges: false,
    }
}

pub(crate) fn examine(
    supervisor: &mut Supervisor,
    env: &EnvSpec,
    limits: &Limits,
    probe: Job,
) -> Result<EnvCheck, Error> {
    supervisor.status.phase = "checking the environment";
    let probed: Probed = supervisor.complete(probe.message())?;
    let (step_secs, workers) = (probed.secs / probed.steps.max(1) as f64, supervisor.width());
    let affordable =
        [limits.secs.map(|secs| secs * workers as f64 / step_secs), limits.env_steps.map(|steps| steps as f64)];
    let test_steps = TEST_SHARE * affordable.into_iter().flatten().fold(f64::INFINITY, f64::min);

    let failures = &probed.failures;
    let begun = failures.count + probed.lengths.len() as u64;
    let is_frequent =
        failures.count >= FREQUENT_FAILURES.0 && failures.count as f64 > FREQUENT_FAILURES.1 * begun as f64;
    if is_frequent || (failures.count > 1 && probed.lengths.is_empty()) {
        return Err(Error::Environment(failures.refusal(begun).to_string()));
    }
    if let Some(key) = env.metric_keys().iter().find(|key| !probed.facts.info_keys.contains(key)) {
        return Err(missing_metric(&format!("info.{key}"), &probed.facts));
    }
    // A limit on a misspelt entry would always hold.
    let reported = &probed.facts.info_keys;
    if let Some(key) = env.limited_keys().iter().find(|key| !reported.contains(key)) {
        return Err(Error::Input(format!(
            "a limit names `info.{key}`, which no step reported{}; check the name, or report it on every step",
            did_you_mean(key, reported.iter().map(String::as_str))
        )));
    }
    let info = InfoTotal::of(probed.info.iter().map(Vec::as_slice));
    let mut problems = problems_of(&probed, env);
    problems.extend(metric_warning(&info, env));
    problems.extend(failures.first.iter().map(|first| {
        format!(
            "{} of {begun} random episodes failed, which costs only those episodes. In the first, {first}",
            failures.count
        )
    }));
    let (unfinished_steps, unfinished_return) = probed.unfinished;
    let longest = probed.lengths.iter().copied().fold(unfinished_steps, u64::max);
    let declared = env.max_episode_steps.or(probed.facts.step_limit);
    if declared.is_none() && probed.lengths.is_empty() && limits.secs.is_some() && unfinished_steps < ENDLESS_STEPS {
        return Err(Error::Input(format!(
            "the budget is too small to test a policy honestly: a third of it went by in the first {unfinished_steps} \
             steps of one episode. Give at least --budget {}, or shorten episodes with --max-episode-steps",
            text::secs(2.0 * FEWEST_TEST_EPISODES as f64 * unfinished_steps as f64 * step_secs / TEST_SHARE)
        )));
    }
    let episode_cap = declared.unwrap_or_else(|| {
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
        Some(_) => probed.metrics.iter().copied().chain(std::iter::repeat(0.0)).take(lengths.len().max(1)).collect(),
    };
    let (side_by_side, most_workers) = pace::side_by_side(&probed, env, limits, supervisor);
    let check = EnvCheck {
        side_by_side,
        plays_side_by_side: side_by_side > 1 && pace::is_timed(limits),
        most_workers,
        step_secs,
        build_secs: probed.build_secs,
        repeatable: probed.repeatable,
        mean_episode_steps: if lengths.is_empty() { episode_cap as f64 } else { mean(&lengths) },
        episode_steps: (probed.lengths.iter().copied().min().unwrap_or(longest), longest),
        reward_range: probed.reward_range,
        random: Estimate::of(&scores),
        episode_cap,
        problems,
        worst: scores.iter().copied().reduce(f64::min),
        terminated_share: probed.terminated as f64 / lengths.len().max(1) as f64,
        timing_matters: probed.timing_matters,
        dynamics: probed.dynamics,
        has_goals: probed.has_goals,
        is_won_or_lost: probed.spaces.is_contest() && probed.returns.iter().all(|own| [0.0, 1.0].contains(&own.abs())),
        baseline: None,
        info,
        spaces: probed.spaces,
        facts: probed.facts,
    };
    check.refuse_too_small(limits, workers)?;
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

impl EnvCheck {
    /// That of a run, once it has been made.
    pub fn stored(manifest: &Manifest) -> Result<Option<Self>, Error> {
        let check: Option<Self> = manifest.check()?;
        if let Some(check) = &check {
            check.spaces.validate().map_err(|problem| manifest.damaged(problem))?;
        }
        Ok(check)
    }

    pub(crate) fn handling(&self) -> Handling {
        let isolates = self.facts.is_isolated || self.side_by_side > 1;
        Handling { isolates, at_once: self.at_once(), ..Handling::for_spaces(&self.spaces) }
    }

    /// How many episodes are played in the time of one.
    pub(crate) fn at_once(&self) -> usize {
        if self.plays_side_by_side { self.side_by_side.max(1) } else { 1 }
    }

    /// Whether a model of single steps could stand in for it.
    pub(crate) fn can_be_modelled(&self) -> bool {
        rlsmith_learn::can_model(&self.spaces)
    }

    /// The most that a failed episode may score.
    pub(crate) fn failed_score(&self) -> f64 {
        self.worst.unwrap_or(self.random.ci_low)
    }

    /// The length of every random episode, if they were all equally long.
    pub(crate) fn fixed_length(&self) -> Option<u64> {
        Some(self.episode_steps.0).filter(|&shortest| shortest == self.episode_steps.1)
    }

    /// The algorithms that suit the spaces.
    pub fn algorithms(&self) -> Vec<Algorithm> {
        Algorithm::all().filter(|algorithm| algorithm.suits(&self.spaces).is_ok()).collect()
    }

    fn refuse_too_small(&self, limits: &Limits, workers: usize) -> Result<(), Error> {
        let episodes = (2 * FEWEST_TEST_EPISODES).max(2 * self.facts.fixed_instances.unwrap_or(0));
        let test_steps = episodes as f64 * self.mean_episode_steps;
        let steps = test_steps / MOST_TESTING_STEPS;
        let secs =
            test_steps * self.step_secs / TEST_SHARE / (workers * self.at_once()).min(FEWEST_TEST_EPISODES) as f64;
        let (needed, share) = match limits {
            Limits { env_steps: Some(limit), .. } if (*limit as f64) < steps => {
                (format!("--env-steps {}", steps.ceil()), 100.0 * MOST_TESTING_STEPS)
            }
            // The margin lets the figure hold when the pace is measured again.
            Limits { secs: Some(limit), .. } if *limit < secs => {
                (format!("--budget {}s", (1.2 * secs).ceil()), 100.0 * TEST_SHARE)
            }
            _ => return Ok(()),
        };
        Err(Error::Input(format!(
            "the budget is too small to test a policy honestly: an episode takes about {:.0} steps ({} s), and \
             {episodes} of them must fit in {share:.0}% of it. The minimum is {needed}; or shorten episodes with \
             --max-episode-steps",
            self.mean_episode_steps,
            text::score(self.mean_episode_steps * self.step_secs)
        )))
    }
}
