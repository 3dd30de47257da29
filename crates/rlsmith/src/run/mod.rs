//! A run from start to finish: check, search, choose, test. `train` is a run with one trial and nothing to choose.

mod candidates;
mod closing;
mod driver;
mod plan;
mod records;
mod rewards;
mod spending;
mod strategy;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use self::driver::Driver;
use crate::crew::{Crew, Observer};
use crate::design::Design;
use crate::executor::Pool;
use crate::request::{Goal, Limits, Request, Search};
use crate::source::{Provider, provider_for};
use crate::store::{Manifest, Store, Tally};
use crate::trial::Trial;
use crate::{Error, Outcome, check, report};

pub fn start(
    request: Request,
    out: Option<PathBuf>,
    provider: Arc<dyn Provider>,
    observer: &mut dyn Observer,
) -> Result<Outcome, Error> {
    let started = Instant::now();
    let manifest = Manifest::new(request.validated()?);
    let is_new_folder = out.as_ref().is_none_or(|out| !out.exists());
    let mut store = Store::create(out, &manifest)?;
    let mut trials = Vec::new();
    let sitting = Sitting { store: &mut store, manifest, trials: &mut trials, tally: Tally::default(), started };
    let result = sitting.carry_out(&provider, observer);
    if trials.is_empty() && !store.has_exchanges() && matches!(result, Err(Error::Input(_) | Error::Environment(_))) {
        store.discard(is_new_folder);
    }
    result
}

#[derive(Default, serde::Deserialize)]
pub struct Resumption {
    /// Time for the run from now on, in place of what is left of its budget.
    pub secs: Option<f64>,
    pub jobs: Option<usize>,
    /// Goes on even if the environment's file has changed.
    pub force: bool,
    /// More of a person's words for a language model that designs the reward.
    #[serde(default)]
    pub feedback: Vec<String>,
}

/// `python` serves environments that are not native.
pub fn resume(
    folder: &Path,
    resumption: &Resumption,
    python: Option<Arc<dyn Provider>>,
    observer: &mut dyn Observer,
) -> Result<Outcome, Error> {
    let started = Instant::now();
    let (mut store, mut manifest) = Store::open(folder)?;
    let (mut trials, tally) = store.load()?;
    let finished = store.result()?;
    if let (Some(outcome), None) = (&finished, resumption.secs) {
        observer.warning("this run had already finished; give --budget to extend it");
        return Ok(outcome.clone());
    }
    let env = &manifest.request.env;
    if env.is_object && !python.as_ref().is_some_and(|python| python.has_object()) {
        let message = format!(
            "this run was given `{}` as an object, which is not stored; from Python, call `rlsmith.resume(run, env=...)`",
            env.name
        );
        return Err(Error::Input(message));
    }
    let provider = provider_for(env, python)?;
    if let Some(file) = manifest.checkup.as_ref().and_then(|checkup| checkup.facts.file.as_deref()) {
        let checksum = checksum_of(file);
        if checksum != manifest.env_checksum && !resumption.force {
            return Err(Error::Input(format!(
                "{} has changed since this run began, so old and new scores may not compare. Start afresh from its best \
                 settings with `rlsmith fit ... --from`, or insist with --force",
                file.display()
            )));
        }
        manifest.env_checksum = checksum;
    }
    match &mut manifest.request.goal {
        Goal::Fit(Search { design: Some(Design::Llm(model)), .. }) => {
            model.feedback.extend(resumption.feedback.clone())
        }
        _ if resumption.feedback.is_empty() => {}
        _ => return Err(Error::Input("--feedback is for a run with --design-reward llm; leave it out".into())),
    }
    if let Some(secs) = resumption.secs {
        let Goal::Fit(search) = &mut manifest.request.goal else {
            return Err(Error::Input(
                "this run is one training of a fixed length, which takes no budget; leave out --budget".into(),
            ));
        };
        if finished.is_some() {
            search.limits = Limits::default();
            manifest.round += 1;
        }
        (search.limits.secs, manifest.budget_from_secs) = (Some(secs), tally.wall_secs);
    }
    if manifest.request.env.max_envs.is_some()
        && resumption.jobs.is_some_and(|jobs| Some(jobs) != manifest.request.jobs)
    {
        return Err(Error::Input(
            "this run's trials were sized to share --max-envs among its jobs; leave out --jobs".into(),
        ));
    }
    manifest.request.jobs = resumption.jobs.or(manifest.request.jobs);
    manifest.request = manifest.request.validated()?;
    store.write_manifest(&manifest)?;
    if finished.is_some() {
        store.retire_result(manifest.round)?;
    }
    Sitting { store: &mut store, manifest, trials: &mut trials, tally, started }.carry_out(&provider, observer)
}

fn checksum_of(file: &Path) -> Option<u32> {
    file.is_file().then(|| std::fs::read(file).ok()).flatten().map(|bytes| crc32fast::hash(&bytes))
}

/// Wall time since the budget was given, over all the sittings that have used it.
#[derive(Clone, Copy)]
struct Clock {
    started: Instant,
    earlier_secs: f64,
    /// What the run had spent by then.
    budget_from_secs: f64,
}

impl Clock {
    fn secs(self) -> f64 {
        self.earlier_secs + self.started.elapsed().as_secs_f64()
    }

    fn total_secs(self) -> f64 {
        self.budget_from_secs + self.secs()
    }

    /// The moment at which it will read `secs`.
    fn at(self, secs: f64) -> Instant {
        self.started + Duration::from_secs_f64((secs - self.earlier_secs).clamp(0.0, 2e9))
    }
}

/// One sitting of a run.
struct Sitting<'a> {
    store: &'a mut Store,
    manifest: Manifest,
    trials: &'a mut Vec<Trial>,
    tally: Tally,
    started: Instant,
}

impl Sitting<'_> {
    fn carry_out(self, provider: &Arc<dyn Provider>, observer: &mut dyn Observer) -> Result<Outcome, Error> {
        let run = self.store.folder.clone();
        let result = self.work(provider, observer);
        report::conclude(run, result, observer)
    }

    fn work(self, provider: &Arc<dyn Provider>, observer: &mut dyn Observer) -> Result<Outcome, Error> {
        let Self { store, mut manifest, trials, tally, started } = self;
        let budget_from_secs = manifest.budget_from_secs.clamp(0.0, tally.wall_secs);
        store.begin()?;
        store.sweep(trials);
        let (request, clock) = (
            manifest.request.clone(),
            Clock { started, earlier_secs: tally.wall_secs - budget_from_secs, budget_from_secs },
        );
        let (env, limits) = (&request.env, request.limits());
        let jobs =
            if let Goal::Train(_) = request.goal { Some(request.jobs.unwrap_or(1).min(1)) } else { request.jobs };
        let mut crew = Crew::new(Pool::new(provider, env, jobs, Some(&store.logs()))?, observer);
        (crew.ends, crew.env_steps) = (limits.secs.map(|secs| clock.at(secs)), tally.env_steps);
        let checkup = match manifest.checkup.clone() {
            Some(checkup) => checkup,
            None => {
                crew.env_steps = 0;
                let checkup = check::examine(&mut crew, env, &limits, check::probe_for(env, &limits, request.seed))?;
                checkup.problems.iter().for_each(|problem| crew.observer.warning(problem));
                manifest.env_checksum = checkup.facts.file.as_deref().and_then(checksum_of);
                manifest.checkup = Some(checkup.clone());
                store.commit_tally(Tally { wall_secs: clock.total_secs(), env_steps: crew.env_steps })?;
                store.write_manifest(&manifest)?;
                checkup
            }
        };
        let plan = plan::Plan::new(request, checkup, &crew.pool, provider.worker().is_none());
        let mut driver = Driver::new(plan, store, trials, crew, clock)?;
        driver.search()?;
        driver.close(manifest.round)
    }
}
