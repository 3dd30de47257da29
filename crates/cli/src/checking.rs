//! `rlsmith check` of a simulator, of logs or of a bare FMU.

use std::path::Path;

use rlsmith::internal::control::{self, EnvSpec, Pace, Side};
use rlsmith::internal::engine::Observer;
use rlsmith::internal::native::Kind;
use rlsmith::internal::native::fmu::Listing;
use rlsmith::internal::offline::LogsCheck;
use rlsmith::internal::{Host, environments_for, logs};
use rlsmith::{Error, internal as core};
use serde_json::{Map, json};

use crate::answer::Answer;
use crate::arguments::Check;
use crate::summary;

pub fn check(
    Check { env, against, budget, reply, common }: Check,
    python: Option<&dyn Host>,
    observer: &mut dyn Observer,
) -> Result<Answer, Error> {
    if !reply.is_empty() {
        return Err(Error::Input("--reply applies only to a language task; leave it out".into()));
    }
    if Kind::of(&env) == Some(Kind::Fmu) && against.is_none() {
        let listing = Listing::of(Path::new(&env)).map_err(Error::Input)?;
        let text = if common.json { json!(listing).to_string() } else { listing.to_string() };
        return Ok(Answer { text, status: if listing.problem.is_some() { 2 } else { 0 } });
    }
    let env = common.env_options.over(EnvSpec::named(env)).resolved(&Map::new())?;
    if let Some(spec) = env.logs.as_ref().filter(|_| env.name.is_empty()) {
        let check = LogsCheck::of(&logs::read(spec, core::minari_of(python).as_ref()).map_err(Error::Input)?);
        return Ok(
            if common.json { json!(check).to_string() } else { summary::logs::check(env.label(), &check) }.into()
        );
    }
    let environments = environments_for(&env, python)?;
    let check = control::check(&env, &environments, common.jobs, observer)?;
    let pace = Pace::of(&check);
    let mut comparisons = Vec::new();
    if let Some(name) = against {
        let (args, validation_args, test_args, task, baseline, logs, fmu) = Default::default();
        let other = EnvSpec { name, args, validation_args, test_args, task, baseline, logs, fmu, ..env.clone() }
            .resolved(&Map::new())?;
        let other_environments = environments_for(&other, python)?;
        let other_check = control::check(&other, &other_environments, common.jobs, observer)?;
        let sides = [
            Side { env: &env, environments: &environments, check: &check },
            Side { env: &other, environments: &other_environments, check: &other_check },
        ];
        comparisons = core::compare(sides, budget, common.seed, common.jobs, observer)?;
    }
    let text = if common.json {
        json!({
            "env": env.label(),
            "observation_space": check.spaces.observation.to_string(),
            "action_space": check.spaces.action.to_string(),
            "masked": check.spaces.masked,
            "steps_per_sec": 1.0 / check.step_secs,
            "simulator_share": pace.simulator_share,
            "advice": pace.advice,
            "repeatable": check.repeatable,
            "episode_steps": {"min": check.episode_steps.0, "mean": check.mean_episode_steps, "max": check.episode_steps.1},
            "reward": {"min": check.reward_range.0, "max": check.reward_range.1},
            "random": check.random,
            "algorithms": check.algorithms(),
            "problems": check.problems,
            "comparisons": comparisons,
        })
        .to_string()
    } else {
        summary::env_check(env.label(), &check, &pace, &comparisons)
    };
    Ok(Answer {
        text,
        status: if comparisons.iter().any(|comparison| comparison.agrees == Some(false)) { 2 } else { 0 },
    })
}
