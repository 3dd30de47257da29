//! From parsed arguments to the text that each command prints.

use std::sync::Arc;

use rlsmith::internal::{
    self as core, Conclusion, Design, EnvSpec, Extras, Goal, LanguageModel, Limits, Means, Observer, Provider,
    Reporting, Request, Resumption, Scoring, Search, Showing, Training, provider_for,
};
use rlsmith::{Error, Policy};
use rlsmith_learn::{Algorithm, Config};
use serde_json::{Map, json};

use crate::arguments::{Check, Command, Common, Eval, Export, Fit, FormatName, Place, Report, Run, Train, Tune};
use crate::summary;

const DEFAULT_STEPS: u64 = 100_000;

type Python = Option<Arc<dyn Provider>>;

pub struct Answer {
    pub text: String,
    pub status: u8,
}

impl From<String> for Answer {
    fn from(text: String) -> Self {
        Self { text, status: 0 }
    }
}

pub fn execute(command: Command, python: Python, observer: &mut dyn Observer) -> Result<Answer, Error> {
    match command {
        Command::Fit(fit) => self::fit(fit, python, observer),
        Command::Train(train) => self::train(train, python, observer),
        Command::Tune(tune) => self::tune(tune, python, observer),
        Command::Check(check) => self::check(check, python, observer),
        Command::Eval(eval) => self::eval(eval, python, observer),
        Command::Resume(resume) => {
            let resumption = Resumption {
                secs: resume.budget,
                jobs: resume.jobs,
                force: resume.force,
                feedback: resume.feedback,
                cluster: resume.cluster,
            };
            Ok(shown(&core::resume(&resume.run, &resumption, python, observer)?, resume.json))
        }
        Command::Report(report) => self::report(report),
        Command::Export(export) => self::export(export),
        Command::Settings { algo } => Ok(summary::settings(algo).into()),
    }
}

fn shown(conclusion: &Conclusion, as_json: bool) -> Answer {
    match conclusion {
        _ if as_json => json!(conclusion).to_string(),
        Conclusion::Trained(outcome) => summary::outcome(outcome),
        Conclusion::Tuned(tuned) => summary::tuned(tuned),
    }
    .into()
}

fn launch(
    request: Request,
    place: Place,
    json: bool,
    python: Python,
    observer: &mut dyn Observer,
) -> Result<Answer, Error> {
    let request = Request { extras: place.extras.read()?, ..request }.resolved()?;
    let means = Means::for_request(&request, python, place.cluster.as_deref())?;
    Ok(shown(&core::start(request, place.out, &means, observer)?, json))
}

fn start(
    env: EnvSpec,
    goal: Goal,
    run: Run,
    common: Common,
    python: Python,
    observer: &mut dyn Observer,
) -> Result<Answer, Error> {
    let request = Request {
        env: common.env_options.over(env),
        goal,
        seed: common.seed,
        jobs: common.jobs,
        extras: Extras::default(),
    };
    launch(request, run.place, common.json, python, observer)
}

fn tune(
    Tune { study, budget, trials, jobs, seed, place, json }: Tune,
    python: Python,
    observer: &mut dyn Observer,
) -> Result<Answer, Error> {
    let (env, mut study) = core::read_study(&study)?;
    (study.limits.secs, study.limits.trials) = (budget.or(study.limits.secs), trials.or(study.limits.trials));
    launch(
        Request { env, goal: Goal::Tune(study), seed, jobs, extras: Extras::default() },
        place,
        json,
        python,
        observer,
    )
}

fn fit(fit: Fit, python: Python, observer: &mut dyn Observer) -> Result<Answer, Error> {
    let server = core::Server {
        url: fit.llm_url.unwrap_or_default(),
        model: fit.llm_model.unwrap_or_default(),
        timeout_secs: fit.llm_timeout,
    };
    let model = LanguageModel { server, feedback: fit.feedback };
    let search = Search {
        design: Design::from_options(fit.design_reward.as_deref(), model).map_err(Error::Input)?,
        limits: Limits { secs: fit.budget, env_steps: fit.env_steps, trials: fit.trials, target: fit.target },
        trial_steps: fit.trial_steps,
        algorithms: fit.algo,
        strategy: fit.strategy.into(),
        no_tune: fit.no_tune,
        population: fit.population,
        space: fit.space.as_deref().map(core::read_table).transpose()?.unwrap_or_default(),
        starts: fit.from.as_deref().map(core::best_configs).transpose()?.unwrap_or_default(),
        settings: fit.run.settings(),
    };
    start(EnvSpec::named(fit.env), Goal::Fit(search), fit.run, fit.common, python, observer)
}

fn train(train: Train, python: Python, observer: &mut dyn Observer) -> Result<Answer, Error> {
    let mut env = EnvSpec::named(train.env);
    let (mut config, mut steps, mut schedule) =
        (Config::new(train.algo.unwrap_or(Algorithm::Ppo)), train.steps, Vec::new());
    if let Some(path) = &train.config {
        let recipe = core::read_config(path, train.algo, &env.clone().resolved(&Map::new())?.name)?;
        recipe.warnings.iter().for_each(|warning| observer.warning(warning));
        (config, steps, schedule, env.args) = (recipe.config, steps.or(recipe.steps), recipe.schedule, recipe.env_args);
    }
    let config = config.with(&train.run.settings()).map_err(Error::Input)?;
    start(
        env,
        Goal::Train(Training { config, steps: steps.unwrap_or(DEFAULT_STEPS), schedule }),
        train.run,
        train.common,
        python,
        observer,
    )
}

fn check(
    Check { env, against, budget, common }: Check,
    python: Python,
    observer: &mut dyn Observer,
) -> Result<Answer, Error> {
    let env = common.env_options.over(EnvSpec::named(env)).resolved(&Map::new())?;
    let provider = provider_for(&env, python.clone())?;
    let checkup = core::check(&env, &provider, common.jobs, observer)?;
    let mut comparisons = Vec::new();
    if let Some(name) = against {
        let (args, validation_args, test_args, task) = Default::default();
        let other = EnvSpec { name, args, validation_args, test_args, task, ..env.clone() }.resolved(&Map::new())?;
        let other_provider = provider_for(&other, python)?;
        let other_checkup = core::check(&other, &other_provider, common.jobs, observer)?;
        let sides = [(&env, &provider, &checkup), (&other, &other_provider, &other_checkup)];
        comparisons = core::compare(sides, budget, common.seed, common.jobs, observer)?;
    }
    let text = match common.json {
        true => json!({
            "env": env.label(),
            "observation_space": checkup.spaces.observation.to_string(),
            "action_space": checkup.spaces.action.to_string(),
            "masked": checkup.spaces.masked,
            "steps_per_sec": 1.0 / checkup.step_secs,
            "repeatable": checkup.repeatable,
            "episode_steps": {"min": checkup.episode_steps.0, "mean": checkup.mean_episode_steps, "max": checkup.episode_steps.1},
            "reward": {"min": checkup.reward_range.0, "max": checkup.reward_range.1},
            "random": checkup.random,
            "algorithms": checkup.algorithms(),
            "problems": checkup.problems,
            "comparisons": comparisons,
        })
        .to_string(),
        false => summary::checkup(env.label(), &checkup, &comparisons),
    };
    Ok(Answer {
        text,
        status: if comparisons.iter().any(|comparison| comparison.agrees == Some(false)) { 2 } else { 0 },
    })
}

fn eval(
    Eval { run, env, episodes, render, video, observation_noise, action_delay, common }: Eval,
    python: Python,
    observer: &mut dyn Observer,
) -> Result<Answer, Error> {
    let policy = Policy::load(&run)?;
    let (env, episode_cap) = match env {
        Some(name) => (EnvSpec::named(name), None),
        None if !run.is_dir() => {
            return Err(Error::Input("a policy file does not name its environment; give one with --env".into()));
        }
        None => core::read_request(&run).map(|(request, episode_cap)| (request.env, episode_cap))?,
    };
    if env.is_object {
        return Err(Error::Input(format!(
            "this run was given `{}` as an object, which is not stored; name it with --env FILE:NAME",
            env.name
        )));
    }
    let showing = match &video {
        Some(file) => Some(Showing::Video(std::path::absolute(file).unwrap_or(file.clone()))),
        None => render.then_some(Showing::Live),
    };
    let mut env = common.env_options.over_test(env).resolved(&Map::new())?;
    // The native ports draw nothing.
    env.no_native |= showing.is_some();
    let (episodes, seed, jobs) =
        (episodes.unwrap_or(if showing.is_some() { 3 } else { 100 }), common.seed, common.jobs);
    let scoring = Scoring { env, episodes, seed, jobs, episode_cap, observation_noise, action_delay, showing };
    let score = core::score(&policy, &scoring, &provider_for(&scoring.env, python)?, observer)?;
    let (name, metric) = (scoring.env.label(), scoring.env.metric.as_deref().unwrap_or("return"));
    if common.json {
        let mut result = json!({
            "run": run.to_string_lossy(),
            "env": name,
            "metric": metric,
            "env_steps": score.env_steps,
            "test": score.test,
        });
        score.undisturbed.iter().for_each(|estimate| result["undisturbed"] = json!(estimate));
        return Ok(result.to_string().into());
    }
    let lines = [
        Some(format!("Mean {metric} on {name}: {}", summary::estimate(&score.test))),
        score.undisturbed.map(|estimate| format!("Without noise or delay: {}", summary::estimate(&estimate))),
        video.map(|file| format!("Recorded in {}", file.display())),
    ];
    Ok(lines.into_iter().flatten().collect::<Vec<_>>().join("\n").into())
}

fn report(Report { run, out, extras, json }: Report) -> Result<Answer, Error> {
    let Extras { tensorboard, about } = extras.read()?;
    let reported = core::report(&run, &Reporting { out, tensorboard, about })?;
    if json {
        return Ok(serde_json::to_string(&reported).map_err(|error| Error::Input(error.to_string()))?.into());
    }
    let files = [Some(&reported.report), Some(&reported.csv), reported.tensorboard.as_ref()];
    let files = files.into_iter().flatten().map(|file| format!("\nWrote {}", file.display()));
    Ok(format!("{}.{}", reported.verdict, files.collect::<String>()).into())
}

fn export(Export { run, format, out, json }: Export) -> Result<Answer, Error> {
    let format = match format {
        FormatName::Onnx => core::Format::Onnx,
        FormatName::C => core::Format::C,
    };
    let policy = Policy::load(run)?;
    let usage = core::export(&policy, format, &out)?;
    let text = match json {
        true => json!({"file": out.to_string_lossy(), "samples": policy.samples(), "usage": usage}).to_string(),
        false => format!("Wrote {}\n{}", out.display(), usage.trim_end()),
    };
    Ok(text.into())
}
