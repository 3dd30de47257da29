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
use std::time::Instant;

use rlsmith_base::Error;
use rlsmith_learn::Config;

use self::driver::Driver;
use crate::clock::Clock;
use crate::crew::{Crew, Observer};
use crate::design::Design;
use crate::executor::Pool;
use crate::request::{Goal, Limits, Request, Search};
use crate::source::{Means, Provider};
use crate::store::{Manifest, Store, Tally, read_result};
use crate::study::{Study, Tuned};
use crate::trial::{Trial, Tried, Values};
use crate::{Outcome, check, report, study};

/// It serialises to the object that `--json` prints.
#[derive(Clone, serde::Serialize)]
#[serde(untagged)]
pub enum Conclusion {
    Trained(Box<Outcome>),
    Tuned(Box<Tuned>),
}

/// [`start`] on this machine, for a request that trains a policy.
pub(crate) fn fit(
    request: Request,
    out: Option<PathBuf>,
    provider: Arc<dyn Provider>,
    observer: &mut dyn Observer,
) -> Result<Outcome, Error> {
    match start(request, out, &Means::local(provider), observer)? {
        Conclusion::Trained(outcome) => Ok(*outcome),
        Conclusion::Tuned(_) => unreachable!("only a study is tuned"),
    }
}

pub fn start(
    request: Request,
    out: Option<PathBuf>,
    means: &Means,
    observer: &mut dyn Observer,
) -> Result<Conclusion, Error> {
    let started = Instant::now();
    let mut manifest = Manifest::new(request.validated()?);
    manifest.env_checksum = manifest.defining_file().and_then(checksum_of);
    let is_new_folder = out.as_ref().is_none_or(|out| !out.exists());
    let mut store = Store::create(out, &manifest)?;
    let result = carry_out(&mut store, manifest, means, started, observer);
    if store.is_blank() && matches!(result, Err(Error::Input(_) | Error::Environment(_))) {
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
    /// The address of a cluster to go on with. The earlier one is not stored.
    #[serde(default)]
    pub cluster: Option<String>,
    /// More of a person's words for a language model that designs the reward.
    #[serde(default)]
    pub feedback: Vec<String>,
}

/// `python` serves environments that are not native, and clusters.
pub fn resume(
    folder: &Path,
    resumption: &Resumption,
    python: Option<Arc<dyn Provider>>,
    observer: &mut dyn Observer,
) -> Result<Conclusion, Error> {
    let started = Instant::now();
    let (mut store, mut manifest) = Store::open(folder)?;
    let (_, tally) = store.load::<Values>()?;
    let finished = match manifest.request.goal {
        Goal::Tune(_) => {
            read_result(folder)?.map(|tuned| Conclusion::Tuned(Box::new(Tuned { run: folder.into(), ..tuned })))
        }
        _ => {
            read_result(folder)?.map(|outcome| Conclusion::Trained(Box::new(Outcome { run: folder.into(), ..outcome })))
        }
    };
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
    let means = Means::for_request(&manifest.request, python, resumption.cluster.as_deref())?;
    if let Some(file) = manifest.defining_file() {
        let checksum = checksum_of(file);
        if checksum != manifest.env_checksum && !resumption.force {
            return Err(Error::Input(format!(
                "{} has changed since this run began, so old and new scores may not compare. Start afresh, from its best \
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
        let (Goal::Fit(Search { limits, .. }) | Goal::Tune(Study { limits, .. })) = &mut manifest.request.goal else {
            return Err(Error::Input(
                "this run is one training of a fixed length, which takes no budget; leave out --budget".into(),
            ));
        };
        if finished.is_some() {
            *limits = Limits::default();
            manifest.round += 1;
        }
        (limits.secs, manifest.budget_from_secs) = (Some(secs), tally.wall_secs);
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
    carry_out(&mut store, manifest, &means, started, observer)
}

fn checksum_of(file: &Path) -> Option<u32> {
    file.is_file().then(|| std::fs::read(file).ok()).flatten().map(|bytes| crc32fast::hash(&bytes))
}

/// One sitting of a run, which ends with its report.
fn carry_out(
    store: &mut Store,
    manifest: Manifest,
    means: &Means,
    started: Instant,
    observer: &mut dyn Observer,
) -> Result<Conclusion, Error> {
    let result = match manifest.request.goal {
        Goal::Tune(_) => {
            sit(store, manifest, means, started, observer, study::work).map(|tuned| Conclusion::Tuned(Box::new(tuned)))
        }
        _ => sit(store, manifest, means, started, observer, work).map(|outcome| Conclusion::Trained(Box::new(outcome))),
    };
    report::conclude(store.folder.clone(), result, observer)
}

/// What a driver starts from.
pub(crate) struct Sitting<'a, C> {
    pub store: &'a mut Store,
    pub manifest: Manifest,
    pub trials: &'a mut Vec<Trial<C>>,
    pub crew: Crew<'a>,
    pub clock: Clock,
    is_native: bool,
}

fn sit<C: Tried, T>(
    store: &mut Store,
    manifest: Manifest,
    means: &Means,
    started: Instant,
    observer: &mut dyn Observer,
    work: impl FnOnce(Sitting<C>) -> Result<T, Error>,
) -> Result<T, Error> {
    let (mut trials, tally) = store.load()?;
    store.begin()?;
    store.sweep(&trials);
    let (request, clock) = (&manifest.request, Clock::new(started, tally.wall_secs, manifest.budget_from_secs));
    let jobs = if let Goal::Train(_) = request.goal { Some(request.jobs.unwrap_or(1).min(1)) } else { request.jobs };
    let pool = match &means.cluster {
        Some(cluster) => Pool::on_cluster(cluster.clone(), request, jobs)?,
        None => Pool::new(&means.provider, &request.env, jobs, Some(&store.logs()))?,
    };
    let mut crew = Crew::new(pool, observer);
    (crew.ends, crew.env_steps) = (request.limits().secs.map(|secs| clock.at(secs)), tally.env_steps);
    work(Sitting { store, manifest, trials: &mut trials, crew, clock, is_native: means.provider.worker().is_none() })
}

fn work(
    Sitting { store, mut manifest, trials, mut crew, clock, is_native }: Sitting<Config>,
) -> Result<Outcome, Error> {
    let request = manifest.request.clone();
    let (env, limits) = (&request.env, request.limits());
    let checkup = match manifest.checkup.clone() {
        Some(checkup) => checkup,
        None => {
            crew.env_steps = 0;
            let checkup = check::examine(&mut crew, env, &limits, check::probe_for(env, &limits, request.seed))?;
            checkup.problems.iter().for_each(|problem| crew.observer.warning(problem));
            manifest.checkup = Some(checkup.clone());
            manifest.env_checksum = manifest.defining_file().and_then(checksum_of);
            store.commit_tally(Tally { wall_secs: clock.total_secs(), env_steps: crew.env_steps })?;
            store.write_manifest(&manifest)?;
            checkup
        }
    };
    let plan = plan::Plan::new(request, checkup, &crew.pool, is_native);
    let mut driver = Driver::new(plan, store, trials, crew, clock)?;
    driver.search()?;
    driver.close(manifest.round)
}
