//! The commands, for a language task.

use std::path::Path;

use rlsmith::Error;
use rlsmith::internal::base::config::read_table;
use rlsmith::internal::engine::{Limits, Observer};
use rlsmith::internal::language::{self, Adapted, Format, Generator, Method, Search, Task, Training};
use rlsmith::internal::{Goal, Host, Request, launcher_of};
use serde_json::json;

use crate::arguments::{Check, Common, Eval, Fit, StrategyName, Train};
use crate::summary;

const DEFAULT_UPDATES: u64 = 100;

/// An option that did nothing would mislead.
fn refuse_given(options: &[(&str, bool)], common: &Common) -> Result<(), Error> {
    match options.iter().chain(&common.env_options.of_simulators()).find(|(_, is_given)| *is_given) {
        Some((flag, _)) => Err(Error::Input(format!("{flag} does not apply to a language task; leave it out"))),
        None => Ok(()),
    }
}

fn read_task(name: &str, common: &Common) -> Result<Task, Error> {
    Ok(Task { timeout_secs: common.env_options.step_timeout, ..Task::read(name)? })
}

fn request(task: Task, goal: language::Goal, common: &Common) -> Request {
    Request::new(Goal::Language(language::Request::new(task, goal)), common.seed, common.jobs)
}

pub fn fit(fit: &Fit) -> Result<Request, Error> {
    let options = [
        ("--env-steps", fit.env_steps.is_some()),
        ("--strategy", !matches!(fit.strategy, StrategyName::Race)),
        ("--population", fit.population.is_some()),
        ("--space", fit.space.is_some()),
        ("--from", fit.from.is_some()),
        ("--design-reward", fit.design_reward.is_some()),
        ("--feedback", !fit.feedback.is_empty()),
        ("--about", fit.run.place.extras.about.is_some()),
    ];
    refuse_given(&options, &fit.common)?;
    let search = Search {
        limits: Limits { secs: fit.budget, env_steps: None, trials: fit.trials, target: fit.target },
        trial_steps: fit.trial_steps,
        methods: fit.algo.iter().map(|name| Method::parse(name)).collect::<Result<_, _>>().map_err(Error::Input)?,
        settings: fit.run.settings(),
        no_tune: fit.no_tune,
    };
    Ok(request(
        Task { llm: fit.llm.read(), ..read_task(&fit.env, &fit.common)? },
        language::Goal::Fit(search),
        &fit.common,
    ))
}

pub fn train(train: &Train) -> Result<Request, Error> {
    refuse_given(&[("--about", train.run.place.extras.about.is_some())], &train.common)?;
    let method = train.algo.as_deref().map_or(Ok(Method::Grpo), Method::parse).map_err(Error::Input)?;
    let mut settings = train.config.as_deref().map(read_table).transpose()?.unwrap_or_default();
    settings.extend(train.run.settings());
    let training = Training { method, settings, steps: train.steps.unwrap_or(DEFAULT_UPDATES) };
    Ok(request(read_task(&train.env, &train.common)?, language::Goal::Train(training), &train.common))
}

pub fn check(check: &Check, python: Option<&dyn Host>, observer: &mut dyn Observer) -> Result<String, Error> {
    let common = &check.common;
    refuse_given(&[("--against", check.against.is_some())], common)?;
    if !check.reply.is_empty() {
        let tried = language::try_replies(&read_task(&check.env, common)?, &check.reply, launcher_of(python))?;
        return Ok(if common.json { json!(tried).to_string() } else { summary::language::tried(&tried) });
    }
    let task = read_task(&check.env, common)?.resolved(observer)?;
    let found = language::check(&task, common.seed, launcher_of(python), common.jobs, observer)?;
    if !common.json {
        return Ok(summary::language::check(&task.name, &found));
    }
    let replies = found.replies.iter().zip(&found.scores).map(|(shown, score)| {
        json!({"prompt": shown.prompt, "reply": shown.reply, "score": score, "cut_off": shown.is_cut_off, "feedback": shown.feedback, "transcript": shown.transcript})
    });
    let result = json!({
        "task": task.name,
        "model": task.source.model,
        "rows": {"training": found.training_rows, "validation": found.validation_rows, "test": found.test_rows},
        "overlap": found.overlap,
        "prompt": found.preview,
        "longest_prompt_tokens": found.longest_prompt,
        "max_tokens": found.original.max_tokens,
        "replies": replies.collect::<Vec<_>>(),
        "audit": found.audit,
        "problems": found.problems,
    });
    Ok(result.to_string())
}

pub fn eval(run: &Path, eval: &Eval, python: Option<&dyn Host>, observer: &mut dyn Observer) -> Result<String, Error> {
    let common = &eval.common;
    let options = [
        ("--render", eval.render),
        ("--video", eval.video.is_some()),
        ("--record", eval.record.is_some()),
        ("--observation-noise", eval.observation_noise != 0.0),
        ("--action-delay", eval.action_delay != 0),
    ];
    refuse_given(&options, common)?;
    let adapted = Adapted::load(run)?;
    let stored = run.is_dir().then(|| Request::read(run)).transpose()?;
    // Only the run's own seed splits off the rows that it never trained on.
    let seed = stored.as_ref().map_or(common.seed, |request| request.seed);
    let mut task = match (&eval.env, stored.map(|request| request.goal)) {
        (Some(name), _) => Task::read(name)?,
        (None, Some(Goal::Language(own))) if !own.task.is_object => own.task,
        _ => {
            return Err(Error::Input("this model's task or checker is not stored; give a task file with --env".into()));
        }
    };
    // A task file that is given may name the other backend.
    let backend = task.source.backend;
    task.source = adapted.source.clone();
    task.source.backend = if task.source.url.is_none() { backend } else { task.source.backend };
    task.timeout_secs = common.env_options.step_timeout.or(task.timeout_secs);
    let task = task.resolved(observer)?;
    let most_rows = eval.episodes.map_or(usize::MAX, |rows| rows as usize);
    let found = language::evaluate(&adapted, &task, seed, most_rows, launcher_of(python), common.jobs, observer)?;
    for warning in &found.warnings {
        observer.warning(warning);
    }
    if !common.json {
        let second =
            found.second_check.map(|own| format!("\nBy the second checker: {}", summary::language::estimate(&own)));
        let score = summary::language::estimate(&found.test);
        return Ok(format!("Mean score on the test rows of {}: {score}{}", task.name, second.unwrap_or_default()));
    }
    let run = run.to_string_lossy();
    Ok(json!({"run": run, "task": task.name, "test": found.test, "second_check": found.second_check, "cut_off": found.cut_off, "warnings": found.warnings})
        .to_string())
}

pub fn export(
    run: &Path,
    format: Format,
    out: &Path,
    as_json: bool,
    python: Option<&dyn Host>,
    observer: &mut dyn Observer,
) -> Result<String, Error> {
    Generator::load(run, launcher_of(python), observer)?.export(format, out, observer)?;
    let usage = summary::language::usage(format, out);
    Ok(match as_json {
        true => json!({"file": out.to_string_lossy(), "usage": usage}).to_string(),
        false => format!("Wrote {}\n{usage}", out.display()),
    })
}
