//! From parsed arguments to the text that each command prints.

use rlsmith::internal::base::config::read_table;
use rlsmith::internal::control::{Design, EnvSpec, LanguageModel, Search, Side, Training};
use rlsmith::internal::engine::{Limits, Observer};
use rlsmith::internal::external::read_study;
use rlsmith::internal::language::{Adapted, Format, Method, Task};
use rlsmith::internal::learn::{Algorithm, Config, offline};
use rlsmith::internal::logs;
use rlsmith::internal::offline::LogsCheck;
use rlsmith::internal::{
    Extras, Goal, Host, Reporting, Request, Resumption, RunResult, backends_for, control, environments_for, export,
};
use rlsmith::{Error, Policy, internal as core};
use serde_json::{Map, json};

use crate::arguments::{Check, Command, Export, Fit, FormatName, Place, Report, Train, Tune};
use crate::{language, playing, summary};

const DEFAULT_STEPS: u64 = 100_000;

type Python<'a> = Option<&'a dyn Host>;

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
        Command::Fit(fit) if Task::is_named_by(&fit.env) => {
            launch(language::fit(&fit)?, fit.run.place, fit.common.json, python, observer)
        }
        Command::Train(train) if Task::is_named_by(&train.env) => {
            launch(language::train(&train)?, train.run.place, train.common.json, python, observer)
        }
        // With --reply, even a file that cannot be read is meant as a language task, and gets its own error.
        Command::Check(check)
            if Task::is_named_by(&check.env) || (!check.reply.is_empty() && check.env.ends_with(".toml")) =>
        {
            Ok(language::check(&check, python, observer)?.into())
        }
        Command::Fit(fit) => self::fit(fit, python, observer),
        Command::Train(train) => self::train(train, python, observer),
        Command::Tune(tune) => self::tune(tune, python, observer),
        Command::Check(check) => self::check(check, python, observer),
        Command::Eval(eval) => Ok(match &eval.run {
            Some(run) if Adapted::is_at(run) => language::eval(run, &eval, python, observer)?,
            _ => playing::eval(eval, python, observer)?,
        }
        .into()),
        Command::Stress(stress) => Ok(playing::stress(stress, python, observer)?.into()),
        Command::Calibrate(calibrate) => Ok(playing::calibrate(calibrate, python, observer)?.into()),
        Command::Resume(resume) => {
            let resumption = Resumption {
                secs: resume.budget,
                jobs: resume.jobs,
                force: resume.force,
                feedback: resume.feedback,
                llm_tokens: resume.llm_tokens,
                cluster: resume.cluster,
            };
            Ok(shown(&core::resume(&resume.run, &resumption, python, observer)?, resume.json))
        }
        Command::Report(report) => self::report(report),
        Command::Export(export) => self::export(export, observer),
        Command::Settings { algo } => settings(algo.as_deref()),
    }
}

fn shown(result: &RunResult, as_json: bool) -> Answer {
    match result {
        _ if as_json => json!(result).to_string(),
        RunResult::Trained(outcome) => summary::outcome(outcome),
        RunResult::Estimated(outcome) => summary::logs::outcome(outcome),
        RunResult::Tuned(tuned) => summary::tuned(tuned),
        RunResult::Adapted(outcome) => summary::language::outcome(outcome),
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
    let request = Request { extras: place.extras.read()?, ..request }.resolved(observer)?;
    let backends = backends_for(&request, python, place.cluster.as_deref())?;
    Ok(shown(&core::start(request, place.out, &backends, observer)?, json))
}

fn algorithm(name: &str) -> Result<Algorithm, Error> {
    Algorithm::parse(name).map_err(|problem| match Method::parse(name) {
        Ok(_) => Error::Input(format!("{name} is for a language task; give a task file with `model` and `data`")),
        Err(_) => Error::Input(format!("--algo: {problem}")),
    })
}

fn settings(only: Option<&str>) -> Result<Answer, Error> {
    let text = match only.map(|name| (name, Method::parse(name))) {
        None => format!(
            "{}\n\nFor logs without a simulator\n\n{}\n\nFor language tasks\n\n{}",
            summary::settings(None),
            summary::logs::settings(None),
            summary::language::settings(None)
        ),
        Some((name, _)) if offline::Method::parse(name).is_ok() => {
            summary::logs::settings(offline::Method::parse(name).ok())
        }
        Some((_, Ok(method))) => summary::language::settings(Some(method)),
        Some((name, Err(_))) => summary::settings(Some(algorithm(name)?)),
    };
    Ok(text.into())
}

fn tune(tune: Tune, python: Python, observer: &mut dyn Observer) -> Result<Answer, Error> {
    let mut own = read_study(&tune.study)?;
    match &mut own.study.editing {
        Some(editing) => editing.llm = tune.llm.read(),
        None if tune.llm.read() == Default::default() => {}
        None => {
            return Err(Error::Input(
                "the --llm- options are for a study with `edit`; add it, or leave them out".into(),
            ));
        }
    }
    let limits = &mut own.study.limits;
    limits.secs = tune.budget.or(limits.secs);
    limits.trials = tune.trials.or(limits.trials);
    launch(Request::new(Goal::Tune(own), tune.seed, tune.jobs), tune.place, tune.json, python, observer)
}

fn fit(fit: Fit, python: Python, observer: &mut dyn Observer) -> Result<Answer, Error> {
    let model = LanguageModel { llm: fit.llm.read(), feedback: fit.feedback };
    let online = fit.algo.iter().filter(|name| offline::Method::parse(name).is_err());
    let search = Search {
        offline_methods: fit.algo.iter().filter_map(|name| offline::Method::parse(name).ok()).collect(),
        design: Design::from_options(fit.design_reward.as_deref(), model).map_err(Error::Input)?,
        limits: Limits { secs: fit.budget, env_steps: fit.env_steps, trials: fit.trials, target: fit.target },
        trial_steps: fit.trial_steps,
        algorithms: online.map(|name| algorithm(name)).collect::<Result<_, _>>()?,
        strategy: fit.strategy.into(),
        no_tune: fit.no_tune,
        population: fit.population,
        space: fit.space.as_deref().map(read_table).transpose()?.unwrap_or_default(),
        starts: fit.from.as_deref().map(core::best_configs).transpose()?.unwrap_or_default(),
        settings: fit.run.settings(),
    };
    let goal = Goal::fit(fit.common.env_options.over(EnvSpec::named(fit.env)), search);
    launch(Request::new(goal, fit.common.seed, fit.common.jobs), fit.run.place, fit.common.json, python, observer)
}

fn train(train: Train, python: Python, observer: &mut dyn Observer) -> Result<Answer, Error> {
    let mut env = EnvSpec::named(train.env);
    let algo = train.algo.as_deref().map(algorithm).transpose()?;
    let mut config = Config::new(algo.unwrap_or_default());
    let mut steps = train.steps;
    let mut schedule = Vec::new();
    let mut warnings = Vec::new();
    if let Some(path) = &train.config {
        let recipe = control::read_config(path, algo, &env.clone().resolved(&Map::new())?.name)?;
        warnings = recipe.warnings;
        config = recipe.config;
        steps = steps.or(recipe.steps);
        schedule = recipe.schedule;
        env.args = recipe.env_args;
    }
    let config = config.with(&train.run.settings()).map_err(Error::Input)?;
    let training = Training { config, steps: steps.unwrap_or(DEFAULT_STEPS), schedule, warnings };
    let common = train.common;
    let request = Request::new(Goal::train(common.env_options.over(env), training), common.seed, common.jobs);
    launch(request, train.run.place, common.json, python, observer)
}

fn check(
    Check { env, against, budget, reply, common }: Check,
    python: Python,
    observer: &mut dyn Observer,
) -> Result<Answer, Error> {
    if !reply.is_empty() {
        return Err(Error::Input("--reply applies only to a language task; leave it out".into()));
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
    let mut comparisons = Vec::new();
    if let Some(name) = against {
        let (args, validation_args, test_args, task, baseline, logs) = Default::default();
        let other = EnvSpec { name, args, validation_args, test_args, task, baseline, logs, ..env.clone() }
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
        summary::env_check(env.label(), &check, &comparisons)
    };
    Ok(Answer {
        text,
        status: if comparisons.iter().any(|comparison| comparison.agrees == Some(false)) { 2 } else { 0 },
    })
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

fn export(Export { run, format, out, json }: Export, observer: &mut dyn Observer) -> Result<Answer, Error> {
    let mut model_as = |format| language::export(&run, format, &out, json, observer).map(Answer::from);
    let format = match format {
        FormatName::Peft => return model_as(Format::Peft),
        FormatName::Merged => return model_as(Format::Merged),
        FormatName::Gguf => return model_as(Format::Gguf),
        _ if Adapted::is_at(&run) => {
            return Err(Error::Input(format!(
                "{} holds a language model; use --format peft, merged or gguf",
                run.display()
            )));
        }
        FormatName::Onnx => export::Format::Onnx,
        FormatName::C => export::Format::C,
    };
    let policy = Policy::load(run)?;
    let usage = export::export(&policy, format, &out)?;
    let text = if json {
        json!({"file": out.to_string_lossy(), "samples": policy.samples(), "usage": usage}).to_string()
    } else {
        format!("Wrote {}\n{}", out.display(), usage.trim_end())
    };
    Ok(text.into())
}
