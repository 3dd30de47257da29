//! Starts and resumes runs. This is where a request meets its kind of problem.

use std::path::{Path, PathBuf};

use rlsmith_base::Error;
use rlsmith_control::{self as control, Baseline, Comparison, Control, Environments, Outcome, Search, Side};
use rlsmith_engine::store::{read_result, verify_artifact};
use rlsmith_engine::{Backends, Limits, Observer, Problem, Session};
use rlsmith_external::{Code, External, Tuned};
use rlsmith_language::{self as language, Language};
use rlsmith_offline::{self as offline, Offline};

use crate::host::{Host, backends_for};
use crate::request::{Goal, Request};

/// It serialises to the object that `--json` prints.
#[derive(Clone, serde::Serialize)]
#[serde(untagged)]
pub enum RunResult {
    Trained(Box<Outcome>),
    Tuned(Box<Tuned>),
    Adapted(Box<language::Outcome>),
    Estimated(Box<offline::Outcome>),
}

#[derive(Default, serde::Deserialize)]
pub struct Resumption {
    /// Time for the run from now on, in place of what is left of its budget.
    pub secs: Option<f64>,
    pub jobs: Option<usize>,
    /// Goes on even if the environment's file has changed.
    pub force: bool,
    /// The address of a cluster to go on with. The earlier one is not stored.
    #[serde(default)]
    pub cluster: Option<String>,
    /// More of a person's words for a language model that designs the reward.
    #[serde(default)]
    pub feedback: Vec<String>,
    /// A new cap on the whole run's spending on language models.
    #[serde(default)]
    pub llm_tokens: Option<u64>,
}

pub fn start(
    request: Request,
    out: Option<PathBuf>,
    backends: &Backends,
    observer: &mut dyn Observer,
) -> Result<RunResult, Error> {
    let request = request.validated()?;
    run_session(Session::create(out, request.name(), &request, request.format())?, &request, backends, observer)
}

fn run_session(
    session: Session,
    request: &Request,
    backends: &Backends,
    observer: &mut dyn Observer,
) -> Result<RunResult, Error> {
    let options = request.options();
    Ok(match &request.goal {
        Goal::Control(own) => RunResult::Trained(session.run::<Control>(own, options, backends, observer)?.into()),
        Goal::Tune(own) if own.study.editing.is_some() => {
            RunResult::Tuned(session.run::<Code>(own, options, backends, observer)?.into())
        }
        Goal::Tune(own) => RunResult::Tuned(session.run::<External>(own, options, backends, observer)?.into()),
        Goal::Language(own) => RunResult::Adapted(session.run::<Language>(own, options, backends, observer)?.into()),
        Goal::Offline(own) => RunResult::Estimated(session.run::<Offline>(own, options, backends, observer)?.into()),
    })
}

/// [`start`] on this machine, for a request that trains a policy.
pub(crate) fn fit(
    request: Request,
    out: Option<PathBuf>,
    environments: &Environments,
    observer: &mut dyn Observer,
) -> Result<Outcome, Error> {
    if let Goal::Control(own) = &request.goal {
        let backends = Backends { workers: own.workers(environments, request.jobs), cluster: None };
        if let RunResult::Trained(outcome) = start(request, out, &backends, observer)? {
            return Ok(*outcome);
        }
    }
    unreachable!("only a request for a policy is sent here")
}

/// `rlsmith check --against`. The policy that both sides are scored with comes from a run that is thrown away.
pub fn compare(
    sides: [Side; 2],
    secs: f64,
    seed: u64,
    jobs: Option<usize>,
    observer: &mut dyn Observer,
) -> Result<Vec<Comparison>, Error> {
    let fit_first = |out: PathBuf, observer: &mut dyn Observer| {
        let search = Search { limits: Limits { secs: Some(secs), ..Limits::default() }, ..Search::default() };
        fit(
            Request::new(Goal::fit(sides[0].env.clone(), search), seed, jobs),
            Some(out),
            sides[0].environments,
            observer,
        )
    };
    control::compare(sides, secs, seed, jobs, fit_first, observer)
}

/// `None` unless the run has finished.
fn stored_result(request: &Request, folder: &Path) -> Result<Option<RunResult>, Error> {
    Ok(match request.goal {
        Goal::Control(_) => read_result(folder)?.map(|mut outcome: Box<Outcome>| {
            outcome.run = folder.into();
            RunResult::Trained(outcome)
        }),
        Goal::Tune(_) => {
            read_result(folder)?.map(|tuned| RunResult::Tuned(Tuned { run: folder.into(), ..tuned }.into()))
        }
        Goal::Language(_) => read_result(folder)?
            .map(|outcome| RunResult::Adapted(language::Outcome { run: folder.into(), ..outcome }.into())),
        Goal::Offline(_) => read_result(folder)?
            .map(|outcome| RunResult::Estimated(offline::Outcome { run: folder.into(), ..outcome }.into())),
    })
}

pub fn resume(
    folder: &Path,
    resumption: &Resumption,
    host: Option<&dyn Host>,
    observer: &mut dyn Observer,
) -> Result<RunResult, Error> {
    let mut session = Session::open(folder)?;
    let request = Request::stored(session.manifest())?;
    let finished = stored_result(&request, folder)?;
    if let (Some(result), None) = (&finished, resumption.secs) {
        match request.goal {
            Goal::Control(_) | Goal::Offline(_) => {
                verify_artifact(folder, Control::ARTIFACT_FILE, Control::verify_artifact)?
            }
            Goal::Language(_) => verify_artifact(folder, Language::ARTIFACT_FILE, Language::verify_artifact)?,
            Goal::Tune(_) => {}
        }
        observer.warning("this run had already finished; give --budget to extend it");
        return Ok(result.clone());
    }
    if request.is_object() && !host.is_some_and(Host::has_object) {
        return Err(Error::Input(format!(
            "this run was given `{}` as an object, which is not stored; from Python, call `rlsmith.resume(run, env=...)`",
            request.name()
        )));
    }
    if let Goal::Control(own) = &request.goal
        && let Some(Baseline::Object(name)) =
            own.env.baseline.as_ref().filter(|_| !host.is_some_and(Host::has_baseline))
    {
        return Err(Error::Input(format!(
            "this run was given the baseline `{name}` as an object, which is not stored; from Python, call \
             `rlsmith.resume(run, baseline=...)`"
        )));
    }
    let request = resumption.apply_to(request, finished.is_some())?;
    let backends = backends_for(&request, host, resumption.cluster.as_deref())?;
    match &request.goal {
        _ if resumption.force => {}
        Goal::Control(own) => session.refuse_changed::<Control>(own)?,
        Goal::Offline(own) => session.refuse_changed::<Offline>(own)?,
        Goal::Tune(own) if own.study.editing.is_some() => session.refuse_changed::<Code>(own)?,
        Goal::Tune(own) => session.refuse_changed::<External>(own)?,
        Goal::Language(own) => session.refuse_changed::<Language>(own)?,
    }
    session.set_request(&request)?;
    if resumption.secs.is_some() {
        session.renew_budget()?;
    }
    run_session(session, &request, &backends, observer)
}

impl Resumption {
    fn apply_to(&self, mut request: Request, had_finished: bool) -> Result<Request, Error> {
        let refuse = |message: &str| Err(Error::Input(message.into()));
        let mut limits_instances = false;
        let mut language_model = None;
        if let Goal::Control(own) = &mut request.goal {
            limits_instances = own.env.max_envs.is_some();
            language_model = own.search_mut().and_then(Search::language_model);
        }
        match language_model {
            Some(model) => model.feedback.extend(self.feedback.clone()),
            None if self.feedback.is_empty() => {}
            None => return refuse("--feedback is for a run with --design-reward llm; leave it out"),
        }
        match request.llm_mut() {
            Some(llm) => llm.tokens = self.llm_tokens.or(llm.tokens),
            None if self.llm_tokens.is_none() => {}
            None => return refuse("--llm-tokens is for a run that asks a language model; leave it out"),
        }
        if self.secs.is_some() {
            let Some(limits) = request.limits_mut() else {
                return refuse("this run is one training of a fixed length, which takes no budget; leave out --budget");
            };
            if had_finished {
                *limits = Limits::default();
            }
            limits.secs = self.secs;
        }
        if limits_instances && self.jobs.is_some() && self.jobs != request.jobs {
            return refuse("this run's trials were sized to share --max-envs among its jobs; leave out --jobs");
        }
        request.jobs = self.jobs.or(request.jobs);
        request.validated()
    }
}
