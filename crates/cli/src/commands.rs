//! From parsed arguments to the text that each command prints.

use rlsmith::internal::base::config::read_table;
use rlsmith::internal::control::{Design, EnvSpec, LanguageModel, Proposing, Search, Training};
use rlsmith::internal::engine::{Limits, Observer};
use rlsmith::internal::external::read_study;
use rlsmith::internal::language::{Adapted, Format, Method, Task};
use rlsmith::internal::learn::{Algorithm, Config, offline};
use rlsmith::internal::{Extras, Goal, Host, Reporting, Request, Resumption, RunResult, backends_for, control, export};
use rlsmith::{Error, Policy, internal as core};
use serde_json::{Map, json};

use crate::answer::Answer;
use crate::arguments::{Command, Export, Fit, FormatName, Place, Report, Train, Tune, Variations};
use crate::{checking, language, playing, summary};

const DEFAULT_STEPS: u64 = 100_000;

type Python<'a> = Option<&'a dyn Host>;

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
        Command::Check(check) => checking::check(check, python, observer),
        Command::Eval(eval) => Ok(match &eval.run {
            Some(run) if Adapted::is_at(run) => language::eval(run, &eval, python, observer)?,
            _ => playing::eval(eval, python, observer)?,
        }
        .into()),
        Command::Stress(stress) => Ok(playing::stress(stress, python, observer)?.into()),
        Command::Calibrate(calibrate) => Ok(playing::calibrate(calibrate, python, observer)?.into()),
        Command::Variations(variations) => self::variations(variations, python, observer),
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
        Command::Export(export) => self::export(export, python, observer),
        Command::Header => Ok(core::native::HEADER.trim_end().to_owned().into()),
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

fn variations(
    Variations { task, count, budget, out, llm, common }: Variations,
    python: Python,
    observer: &mut dyn Observer,
) -> Result<Answer, Error> {
    let env = common.env_options.over(EnvSpec::named(&task)).resolved(&Map::new())?;
    let proposing = Proposing { env, llm: llm.read(), count, secs: budget, seed: common.seed, out };
    let proposed = core::propose_variations(proposing, common.jobs, python, observer)?;
    Ok(if common.json { json!(proposed).to_string() } else { summary::conditions::proposed(&proposed, &task) }.into())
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

fn export(
    Export { run, format, out, json }: Export,
    python: Python,
    observer: &mut dyn Observer,
) -> Result<Answer, Error> {
    let mut model_as = |format| language::export(&run, format, &out, json, python, observer).map(Answer::from);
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
