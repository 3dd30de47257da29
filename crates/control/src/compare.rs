//! `rlsmith check --against`: whether a port of an environment behaves like its original.

use std::path::PathBuf;

use rlsmith_base::{Error, Role, Seeds, text};
use rlsmith_engine::{Observer, Supervisor};
use rlsmith_env::Space;
use rlsmith_policy::Policy;
use rlsmith_search::statistics::{deviation, mean};
use serde::Serialize;

use crate::check::EnvCheck;
use crate::jobs::{Job, Retracing, Trace, Tracing, at_most_one, workers};
use crate::outcome::Outcome;
use crate::score::{Scoring, score};
use crate::sources::Environments;
use crate::spec::EnvSpec;

/// Values this close, relative to their size and to 1, are equal up to float32 arithmetic.
const TOLERANCE: f64 = 1e-4;
/// Rounding differences grow without limit in a chaotic system, so exact agreement is asked only this far.
const EXACT_STEPS: usize = 20;
const MOST_RESTARTS: usize = 200;
/// Means this many standard errors apart differ. It is high because many are compared.
const SIGNIFICANT: f64 = 4.5;

#[derive(Debug, Serialize)]
pub struct Comparison {
    pub aspect: &'static str,
    /// `None` if it could not be compared.
    pub agrees: Option<bool>,
    pub detail: String,
}

#[derive(Clone, Copy)]
pub struct Side<'a> {
    pub env: &'a EnvSpec,
    pub environments: &'a Environments,
    pub check: &'a EnvCheck,
}

/// Compares spaces, single steps and whole rollouts, and scores a policy that `fit_first` trains on the first for
/// `secs`, in the folder that it is given.
pub fn compare(
    sides: [Side; 2],
    secs: f64,
    seed: u64,
    jobs: Option<usize>,
    fit_first: impl FnOnce(PathBuf, &mut dyn Observer) -> Result<Outcome, Error>,
    observer: &mut dyn Observer,
) -> Result<Vec<Comparison>, Error> {
    let [port, original] = sides.map(|side| side.check);
    let verdict = |aspect, agrees, detail: String| Comparison { aspect, agrees: Some(agrees), detail };
    if let Some(mismatch) = original.spaces.mismatch(&port.spaces) {
        return Ok(vec![verdict("spaces", false, mismatch)]);
    }
    let observation = &port.spaces.observation;
    let bounds = |space: &Space| {
        space.slots().into_iter().map(|slot| match slot {
            rlsmith_env::Slot::Number { low, high, .. } => [low as f32, high as f32],
            _ => [0.0; 2],
        })
    };
    let mut comparisons = vec![match bounds(observation)
        .zip(bounds(&original.spaces.observation))
        .position(|(own, other)| own != other)
    {
        Some(index) => {
            verdict("spaces", false, format!("the bounds of {} differ", observation.slot_name("observation", index)))
        }
        None if port.spaces.masked != original.spaces.masked => {
            verdict("spaces", false, "only one has an action mask".into())
        }
        None => verdict("spaces", true, "the same".into()),
    }];

    let episode_cap = port.episode_cap.max(original.episode_cap);
    let steps =
        (0.25 * secs / port.step_secs.max(original.step_secs)).min(2e7 / observation.flat_len() as f64).min(1e5) as u64;
    let tracing = Job::Trace(Tracing {
        handling: Default::default(),
        seeds: Seeds::new(Role::Training, seed),
        episodes: 2000,
        episode_cap,
        steps: steps.max(1),
    });
    let mut traces = Vec::new();
    for Side { env, environments, .. } in sides {
        let mut supervisor = Supervisor::local(&workers(env, environments, at_most_one(jobs)), observer)?;
        supervisor.status.phase = "recording random play";
        traces.push(supervisor.complete::<Vec<Trace>>(tracing.message())?);
    }
    let same_seeds =
        single_steps(&traces[0], &traces[1], observation).filter(|_| port.repeatable && original.repeatable);
    comparisons.push(match same_seeds {
        Some(found) => step_verdict(Some(found), "seeds"),
        None => step_verdict(from_same_starts(sides[0], &traces[1], episode_cap, jobs, observer)?, "starts"),
    });
    comparisons.push(rollouts(&traces[0], &traces[1], observation));

    let folder =
        tempfile::tempdir().map_err(|error| Error::Failed(format!("cannot make a temporary folder: {error}")))?;
    let outcome = fit_first(folder.path().join("run"), observer);
    let outcome = outcome
        .map_err(|error| if let Error::Interrupted { .. } = error { rlsmith_base::interrupted(None) } else { error })?;
    let policy = Policy::load(&outcome.run)?;
    let mut scores = Vec::new();
    for Side { env, environments, .. } in sides {
        let scoring = Scoring {
            env: EnvSpec { baseline: None, ..env.clone() },
            episodes: outcome.test.episodes.min(200) as u64,
            seed,
            jobs,
            episode_cap: Some(episode_cap),
            ..Scoring::default()
        };
        scores.push(score(Some(&policy), &scoring, environments, observer)?.test);
    }
    // Chance alone must not fail a port, so the gap has to exceed both intervals and a twentieth of what was learned.
    let gap = (scores[0].mean - scores[1].mean).abs();
    let [own, other] = [scores[0], scores[1]];
    let agrees = (own.ci_low <= other.ci_high && other.ci_low <= own.ci_high)
        || gap <= 0.05 * (own.mean - outcome.random.mean).abs();
    let detail = format!(
        "trained on the first, it scores {} there and {} on the other",
        text::score(own.mean),
        text::score(other.mean)
    );
    comparisons.push(verdict("a trained policy", agrees, detail));
    Ok(comparisons)
}

fn close(a: f64, b: f64) -> bool {
    (a - b).abs() <= TOLERANCE * a.abs().max(b.abs()).max(1.0)
}

/// How many steps agree, or the first difference.
type Steps = Result<usize, String>;

fn step_verdict(found: Option<Steps>, shared: &str) -> Comparison {
    let agrees = found.as_ref().map(Result::is_ok);
    let detail = match found {
        Some(Ok(steps)) => format!("{steps} steps from the same {shared} and actions agree"),
        Some(Err(difference)) => difference,
        None => "one seed does not give both the same start, so only their statistics are compared".into(),
    };
    Comparison { aspect: "single steps", agrees, detail }
}

/// A port seldom has its original's random numbers, but may be able to start from a given observation.
fn from_same_starts(
    port: Side,
    originals: &[Trace],
    episode_cap: u64,
    jobs: Option<usize>,
    observer: &mut dyn Observer,
) -> Result<Option<Steps>, Error> {
    if port.check.spaces.agents.is_some() || port.check.facts.fixed_instances.is_some() {
        return Ok(None);
    }
    // One step more than is compared, so that running out of actions does not look like an ending.
    let opening = |trace: &Trace| Trace {
        seed: trace.seed,
        observations: trace.observations[..1].to_vec(),
        actions: trace.actions.iter().take(EXACT_STEPS + 1).cloned().collect(),
        ..Trace::default()
    };
    let mut supervisor = Supervisor::local(&workers(port.env, port.environments, at_most_one(jobs)), observer)?;
    supervisor.status.phase = "replaying the original's episodes";
    let mut plays = Vec::new();
    for seed in 0..2 {
        let originals = originals.iter().take(MOST_RESTARTS).map(opening).collect();
        let job = Job::Retrace(Retracing { seeds: Seeds::new(Role::Training, seed), episode_cap, originals });
        match supervisor.complete::<Vec<Trace>>(job.message()) {
            Ok(traces) => plays.push(traces),
            Err(error @ Error::Interrupted { .. }) => return Err(error),
            Err(_) => return Ok(None),
        }
    }
    // With noise, or state that the observation does not show, even a right port would part from its original.
    let space = &port.check.spaces.observation;
    let is_determined = matches!(single_steps(&plays[0], &plays[1], space), Some(Ok(_)));
    Ok(single_steps(&plays[0], originals, space).filter(|_| is_determined))
}

/// `None` unless they start alike.
fn single_steps(port: &[Trace], original: &[Trace], space: &Space) -> Option<Steps> {
    let starts_alike =
        |(a, b): (&Trace, &Trace)| a.observations[0].iter().zip(&b.observations[0]).all(|(&a, &b)| close(a, b));
    if !port.iter().zip(original).all(starts_alike) {
        return None;
    }
    let mut steps = 0;
    for (a, b) in port.iter().zip(original) {
        for step in 0..a.rewards.len().min(b.rewards.len()).min(EXACT_STEPS) {
            let pairs = || a.observations[step + 1].iter().zip(&b.observations[step + 1]);
            let ending = |trace: &Trace| {
                (trace.rewards.len() == step + 1).then_some(if trace.terminated {
                    "terminates"
                } else {
                    "is truncated"
                })
            };
            let difference = if a.actions[step] != b.actions[step] {
                "the legal actions differ".into()
            } else if let Some((index, (own, other))) =
                pairs().enumerate().find(|(_, (own, other))| !close(**own, **other))
            {
                format!("{} is {own} against {other}", space.slot_name("observation", index))
            } else if !close(a.rewards[step], b.rewards[step]) {
                format!("the reward is {} against {}", a.rewards[step], b.rewards[step])
            } else if ending(a) != ending(b) {
                format!("the first {} and the other {}", ending(a).unwrap_or("goes on"), ending(b).unwrap_or("goes on"))
            } else {
                steps += 1;
                continue;
            };
            return Some(Err(format!("at step {} with seed {}, {difference}", step + 1, a.seed)));
        }
    }
    Some(Ok(steps))
}

/// Each episode gives one sample of each statistic, since the steps within it are not independent.
fn rollouts(port: &[Trace], original: &[Trace], space: &Space) -> Comparison {
    let aspect = "whole rollouts";
    let episodes = port.len().min(original.len());
    if episodes < 10 {
        return Comparison { aspect, agrees: None, detail: format!("only {episodes} episodes fitted; raise --budget") };
    }
    let differs = |name: &dyn Fn() -> String, statistic: &dyn Fn(&Trace) -> f64| {
        let [a, b] = [port, original].map(|traces| traces[..episodes].iter().map(statistic).collect::<Vec<_>>());
        let error = deviation(&a).hypot(deviation(&b)) / (episodes as f64).sqrt();
        let a = mean(&a);
        let b = mean(&b);
        let is_different = (a - b).abs() > SIGNIFICANT * error + TOLERANCE * a.abs().max(b.abs());
        is_different.then(|| format!("{} is {} against {}", name(), text::score(a), text::score(b)))
    };
    let mut differences = vec![
        differs(&|| "the mean return".into(), &|trace| trace.rewards.iter().sum()),
        differs(&|| "the mean length".into(), &|trace| trace.rewards.len() as f64),
        differs(&|| "the share that terminates".into(), &|trace| trace.terminated.into()),
    ];
    for index in 0..space.flat_len() {
        let name = || space.slot_name("observation", index);
        let values =
            |trace: &Trace| trace.observations.iter().map(|observation| observation[index]).collect::<Vec<_>>();
        let change =
            |trace: &Trace| mean(&values(trace).windows(2).map(|pair| (pair[1] - pair[0]).abs()).collect::<Vec<_>>());
        differences.push(differs(&|| format!("the mean of {}", name()), &|trace| mean(&values(trace))));
        differences.push(differs(&|| format!("the mean change of {} in a step", name()), &change));
    }
    let differences: Vec<String> = differences.into_iter().flatten().take(3).collect();
    let detail = if differences.is_empty() {
        format!("returns, lengths and observations agree over {episodes} random episodes")
    } else {
        differences.join("; ")
    };
    Comparison { aspect, agrees: Some(differences.is_empty()), detail }
}
