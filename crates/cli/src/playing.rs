//! The commands that play a simulator without training: `eval`, `stress` and `calibrate`.

use std::path::{Path, PathBuf};

use rlsmith::Error;
use rlsmith::internal::control::{self, EnvSpec, Scoring, Showing, Survey};
use rlsmith::internal::engine::Observer;
use rlsmith::internal::{Host, Stage, environments_for};
use serde_json::{Map, json};

use crate::arguments::{Calibrate, Common, Eval, Stress};
use crate::summary;

/// With the options laid over its environment.
fn stage(run: Option<&Path>, env: Option<String>, common: &Common) -> Result<Stage, Error> {
    if common.env_options.logs.is_some() {
        return Err(Error::Input("--logs is for training and calibration; leave it out".into()));
    }
    Stage::new(run, env.map(EnvSpec::named), |env| common.env_options.over_test(env))
}

pub fn eval(
    Eval { run, env, episodes, render, video, record, observation_noise, action_delay, common }: Eval,
    python: Option<&dyn Host>,
    observer: &mut dyn Observer,
) -> Result<String, Error> {
    let Stage { policy, mut env, episode_cap, worst_seen } = stage(run.as_deref(), env, &common)?;
    let showing = match &video {
        Some(file) => Some(Showing::Video(std::path::absolute(file).unwrap_or(file.clone()))),
        None => render.then_some(Showing::Live),
    };
    // The native ports draw nothing.
    env.no_native |= showing.is_some();
    let episodes = episodes.unwrap_or(if showing.is_some() { 3 } else { 100 });
    let Common { seed, jobs, .. } = common;
    let scoring = Scoring {
        env,
        episodes,
        seed,
        jobs,
        episode_cap,
        observation_noise,
        action_delay,
        showing,
        record,
        worst_seen,
    };
    let score = control::score(policy.as_ref(), &scoring, &environments_for(&scoring.env, python)?, observer)?;
    let name = scoring.env.label();
    let metric = scoring.env.metric_name();
    if common.json {
        let mut result = json!({
            "run": run.as_deref().map(Path::to_string_lossy),
            "env": name,
            "metric": metric,
            "env_steps": score.env_steps,
            "test": score.test,
            "behaviour": score.behaviour,
            "warnings": score.warnings,
        });
        if let Some(estimate) = score.undisturbed {
            result["undisturbed"] = json!(estimate);
        }
        for (key, value) in json!(score.standing).as_object().into_iter().flatten() {
            result[key] = value.clone();
        }
        return Ok(result.to_string());
    }
    let lines = [
        score.standing.lead(false).map(|lead| format!("{}.", lead.headline)),
        Some(format!("Mean {metric} on {name}: {}", summary::estimate(&score.test))),
        score.undisturbed.map(|estimate| format!("Without noise or delay: {}", summary::estimate(&estimate))),
        Some(summary::behaviour(&score)),
        video.map(|file| format!("Recorded in {}", file.display())),
        scoring.record.as_ref().map(|file| format!("Wrote the episodes to {}", file.display())),
    ];
    Ok(lines.into_iter().flatten().collect::<Vec<_>>().join("\n"))
}

fn survey(env: EnvSpec, secs: Option<f64>, out: Option<PathBuf>, common: &Common) -> Survey {
    Survey { env, secs, seed: common.seed, jobs: common.jobs, out }
}

pub fn stress(
    Stress { run, env, budget, out, common }: Stress,
    python: Option<&dyn Host>,
    observer: &mut dyn Observer,
) -> Result<String, Error> {
    let stage = stage(run.as_deref(), env, &common)?;
    let survey = survey(stage.env.clone(), budget, out, &common);
    let stressed = stage.stress(run.as_deref(), survey, python, observer)?;
    Ok(if common.json { json!(stressed).to_string() } else { summary::conditions::stressed(&stressed) })
}

pub fn calibrate(
    Calibrate { env, budget, out, common }: Calibrate,
    python: Option<&dyn Host>,
    observer: &mut dyn Observer,
) -> Result<String, Error> {
    let env = common.env_options.over(EnvSpec::named(env)).resolved(&Map::new())?;
    let calibration = rlsmith::internal::calibrate(survey(env, budget, out, &common), python, observer)?;
    Ok(if common.json { json!(calibration).to_string() } else { summary::conditions::calibration(&calibration) })
}
