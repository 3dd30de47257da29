//! One session of a run, from its start or a resumption to its end or an interruption: prepare, search, finish, report.

use std::path::{Path, PathBuf};

use rlsmith_base::{Error, interrupted};
use serde::Serialize;
use serde_json::Value;

use crate::budget::Budget;
use crate::clock::Clock;
use crate::description::Findings;
use crate::driver::Driver;
use crate::executor::{Backends, Executor};
use crate::history::History;
use crate::observer::Observer;
use crate::plan::Product;
use crate::problem::{Problem, Setup};
use crate::run::{Options, Run};
use crate::store::{Manifest, Store, Usage, read_result};
use crate::supervisor::Supervisor;
use crate::trial::Trial;
use crate::{finish, report};

/// It holds the run's lock. Nothing in a folder that it opened is changed before [`run`](Self::run).
pub struct Session {
    store: Store,
    manifest: Manifest,
    pub(crate) clock: Clock,
    /// Set for a run that this session made, to whether it also made the folder.
    made_folder: Option<bool>,
    /// If the run had finished and goes on for another round, its manifest and result as they were.
    earlier: Option<(Manifest, Findings)>,
}

/// The workers, however they were started.
pub(crate) struct Started {
    pub executor: Box<dyn Executor>,
    pub is_native: bool,
    pub is_on_cluster: bool,
}

fn to_value(request: &impl Serialize) -> Result<Value, Error> {
    serde_json::to_value(request).map_err(|error| Error::Input(format!("the request cannot be stored: {error}")))
}

fn checksum_of(files: &[PathBuf]) -> Option<u32> {
    let mut checksum = crc32fast::Hasher::new();
    for file in files {
        checksum.update(&file.is_file().then(|| std::fs::read(file))?.ok()?);
    }
    (!files.is_empty()).then(|| checksum.finalize())
}

impl Session {
    /// Makes a run in `out`, or in a new folder under `runs/` that is called after `name`.
    pub fn create(out: Option<PathBuf>, name: &str, request: &impl Serialize, format: u64) -> Result<Self, Error> {
        let clock = Clock::start();
        let made_folder = Some(out.as_ref().is_none_or(|out| !out.exists()));
        let manifest = Manifest::new(to_value(request)?, format);
        Ok(Self { store: Store::create(out, name, &manifest)?, manifest, clock, made_folder, earlier: None })
    }

    pub fn open(folder: &Path) -> Result<Self, Error> {
        let clock = Clock::start();
        let (store, manifest) = Store::open(folder)?;
        Ok(Self { store, manifest, clock, made_folder: None, earlier: None })
    }

    pub fn manifest(&self) -> &Manifest {
        &self.manifest
    }

    pub fn set_request(&mut self, request: &impl Serialize) -> Result<(), Error> {
        self.manifest.request = to_value(request)?;
        Ok(())
    }

    /// Counts the time limit from now. A run that had finished begins a new round.
    pub fn renew_budget(&mut self) -> Result<(), Error> {
        self.manifest.budget_from_secs = self.store.usage()?.wall_secs;
        if let Some(result) = read_result(&self.store.folder)? {
            self.earlier = Some((Manifest::read(&self.store.folder)?, result));
            self.manifest.round += 1;
        }
        Ok(())
    }

    /// Refuses to go on if a file that defines the problem has changed.
    pub fn refuse_changed<P: Problem>(&self, request: &P::Request) -> Result<(), Error> {
        let files = P::defining_files(request, &self.manifest);
        if files.is_empty() || self.manifest.checksum.is_none() || checksum_of(&files) == self.manifest.checksum {
            return Ok(());
        }
        let names: Vec<_> = files.iter().map(|file| file.to_string_lossy()).collect();
        Err(Error::Input(format!(
            "{} has changed since this run began, or has moved, so old and new scores may not compare. Start afresh{}, or insist \
             with --force",
            names.join(" or "),
            P::FRESH_START
        )))
    }

    /// A new run that is refused before its first trial leaves nothing behind.
    pub fn run<P: Problem>(
        self,
        request: &P::Request,
        options: Options,
        backends: &Backends,
        observer: &mut dyn Observer,
    ) -> Result<P::Outcome, Error> {
        let start_workers = |stored_request: &Value, logs: &Path| {
            let executor = backends.start(stored_request, logs)?;
            let is_native = backends.workers.process.is_none();
            Ok(Started { executor, is_native, is_on_cluster: backends.cluster.is_some() })
        };
        self.run_on::<P>(request, options, start_workers, observer)
    }

    pub(crate) fn run_on<P: Problem>(
        mut self,
        request: &P::Request,
        options: Options,
        start_workers: impl FnOnce(&Value, &Path) -> Result<Started, Error>,
        observer: &mut dyn Observer,
    ) -> Result<P::Outcome, Error> {
        let trials = self.load::<P>()?;
        let result = self.work::<P>(request, options, trials, start_workers, observer);
        if let Err(Error::Interrupted { .. }) = result {
            return Err(interrupted(Some(self.store.folder.clone())));
        }
        if let (Some((manifest, _)), Err(_)) = (&self.earlier, &result) {
            self.store.restore_result(self.manifest.round, P::ARTIFACT_FILE)?;
            self.store.write_manifest(manifest)?;
            observer.warning("the run could not be extended, so its earlier result stands");
            return result;
        }
        let has_trials = self.store.has_trials();
        // A run that failed gets its report too, since that holds the causes.
        if has_trials {
            match (&result, report::write::<P>(&self.store.folder, request, None, false)) {
                (Ok(_), Err(error)) => observer.warning(&format!("there is no report: {error}")),
                (Err(_), Ok(written)) => {
                    let page = written.report.display();
                    observer.warning(&format!("the run failed; {page} has what it reached, and every cause"));
                }
                _ => {}
            }
        }
        if let (Some(made_folder), Err(Error::Input(_) | Error::Environment(_))) = (self.made_folder, &result)
            && self.store.is_blank()
        {
            self.store.discard(made_folder);
        }
        result
    }

    /// Damage is better found now than halfway through the run, and before anything in the folder has been changed.
    fn load<P: Problem>(&self) -> Result<Vec<Trial<P::Detail>>, Error> {
        let store = &self.store;
        for key in store.artifacts.keys() {
            P::verify_artifact(store.artifacts.get(key)).map_err(|problem| store.damaged(problem))?;
        }
        let mut trials = store.trials::<P::Detail>()?;
        for trial in &mut trials {
            P::restore(&mut trial.candidate).map_err(|problem| store.damaged(problem))?;
            let Some(segment) = trial.running() else { continue };
            let Some(name) = segment.progress.checkpoint.as_ref().or(trial.checkpoint.as_ref()) else { continue };
            let path = store.checkpoint(name);
            if path.is_file() {
                P::verify_checkpoint(&path).map_err(|problem| {
                    Error::Input(format!("{}: {problem}. Without that file, its trial starts again", path.display()))
                })?;
            }
        }
        Ok(trials)
    }

    fn write_manifest<P: Problem>(&mut self, request: &P::Request) -> Result<(), Error> {
        self.manifest.checksum = checksum_of(&P::defining_files(request, &self.manifest));
        self.store.write_manifest(&self.manifest)
    }

    fn work<P: Problem>(
        &mut self,
        request: &P::Request,
        options: Options,
        trials: Vec<Trial<P::Detail>>,
        start_workers: impl FnOnce(&Value, &Path) -> Result<Started, Error>,
        observer: &mut dyn Observer,
    ) -> Result<P::Outcome, Error> {
        let usage = self.store.usage()?;
        self.write_manifest::<P>(request)?;
        let is_extended = self.earlier.is_some();
        if is_extended {
            self.store.retire_result(self.manifest.round, P::ARTIFACT_FILE)?;
        }
        self.store.begin()?;
        self.store.sweep(&trials);

        let Started { executor, is_native, is_on_cluster } = start_workers(&self.manifest.request, &self.store.logs())?;
        let clock = self.clock.clone().after(usage.wall_secs, self.manifest.budget_from_secs);
        let mut supervisor = Supervisor::new(executor, clock, observer);
        supervisor.is_on_cluster = is_on_cluster;
        supervisor.await_workers()?;
        supervisor.budget_secs = options.limits.secs;
        // A check that was not stored is made again, and then counts once.
        supervisor.env_steps = if self.manifest.check.is_some() { usage.env_steps } else { 0 };

        let budget = Budget { limits: options.limits.clone(), workers: supervisor.width() };
        let seed = options.seed;
        let mut setup = Setup {
            budget: &budget,
            seed,
            is_native,
            is_on_cluster,
            is_extended,
            manifest: &self.manifest,
            folder: &self.store.absolute,
            check: None,
        };
        let (problem, plan) = P::prepare(request, &mut setup, &mut supervisor)?;
        if let Some(check) = setup.check {
            self.manifest.check = Some(check);
            let wall_secs = supervisor.clock.total_secs();
            self.store.commit_usage(Usage { wall_secs, env_steps: supervisor.env_steps })?;
            self.write_manifest::<P>(request)?;
        }

        let budget = Budget { workers: budget.workers.min(supervisor.width()), ..budget };
        let earlier = self.earlier.as_ref().map(|(_, result)| &result.evidence);
        if let (Some(earlier), Product::Artifact(costs)) = (earlier, &plan.product) {
            let winner = trials.get(earlier.best_trial).and_then(|trial| trial.best);
            finish::refuse_thin_extension(&budget, costs, winner, earlier.test.episodes)?;
        }

        let history = History::new(trials);
        let direction = P::direction(request);
        let run = Run { store: &mut self.store, history, plan, budget, options, direction, round: self.manifest.round };
        let mut driver = Driver::new(problem, run);
        if finish::winner_in_test(&driver).is_none() {
            let before = driver.run.work_done();
            driver.search(&mut supervisor)?;
            if is_extended && driver.run.work_done() == before {
                supervisor.warn(driver.run.idle_extension_warning(&supervisor));
            }
        }
        let mut finding = finish::finish(&mut driver, supervisor)?;
        if let Some(earlier) = earlier.filter(|earlier| earlier.test.episodes > 2 * finding.evidence.test.episodes) {
            finding.warnings.push(format!(
                "the last round's test was larger, with {} scores; its result is kept as result-{}.json",
                earlier.test.episodes, self.manifest.round
            ));
        }
        let outcome = driver.problem.conclude(finding, &driver.run)?;
        driver.run.store.write_result(&outcome)?;
        Ok(outcome)
    }
}
