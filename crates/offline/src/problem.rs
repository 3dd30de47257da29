//! Logs as the engine's problem. Every trial has the same number of updates.

use std::path::PathBuf;

use rlsmith_base::text::percent;
use rlsmith_base::{Cause, Error, Failure, mix};
use rlsmith_engine::store::Manifest;
use rlsmith_engine::{
    Assignment, Candidate, Description, Draft, Finding, Message, NewTrial, Plan, Problem, Product, Run, ScoreRequest,
    Setup, Start, StoredRun, Subject, Supervisor, Trial,
};
use rlsmith_learn::offline::{Method, OfflineSettings};
use rlsmith_learn::settings::{Range, Setting};
use rlsmith_policy::Policy;
use rlsmith_policy::internal::FILE_NAME;
use rlsmith_search::{Dimension, Domain, Family, Lengths, Point, Race, Sampler};
use serde::{Deserialize, Serialize};

use crate::jobs::{Job, LogsCheck, MOST_UNSUPPORTED, Measures, Training};
use crate::outcome::{Outcome, Worth};
use crate::request::Request;

/// A rough pace, which sizes the trials.
const FLOPS_PER_SEC: f64 = 40e9;
/// How many trials should fit one after another in the budget.
const TRIALS_IN_A_ROW: f64 = 6.0;
const UPDATES: (f64, f64) = (200.0, 100_000.0);
const COUNTED_UPDATES: u64 = 5000;
const MOST_ESTIMATING_UPDATES: u64 = 20_000;

const ESTIMATE_WARNING: &str = "there was no simulator, so nothing here is a test. The estimate is what \
    a model fitted to the logs predicts. Its interval covers only the spread of the starts, and the model's own \
    error may be far larger: it tends to flatter a policy, and the logs cannot show what they never tried";
const CLONE_WARNING: &str = "the logs have no rewards, so the policy only copies them, and nothing here is a test. To \
    improve on them, name a reward column or formula under [logs] in a task file";

/// It is kept from the first session on, so that all trials compare.
#[derive(Serialize, Deserialize)]
struct Prepared {
    logs: LogsCheck,
    updates: u64,
    update_secs: f64,
}

pub struct Offline {
    request: Request,
    seed: u64,
    prepared: Prepared,
    /// One for each family.
    methods: Vec<Method>,
}

impl Prepared {
    fn new(request: &Request, supervisor: &mut Supervisor) -> Result<Self, Error> {
        supervisor.status.phase = "reading the logs";
        let logs: LogsCheck = supervisor.complete(Message::new(&Job::Check))?;
        let settings = OfflineSettings::new(&request.settings).map_err(Error::Input)?;
        let update_secs = settings.flops(Method::Iql, &logs.spaces) / FLOPS_PER_SEC;
        let affordable = |secs: f64| (secs / TRIALS_IN_A_ROW / update_secs).clamp(UPDATES.0, UPDATES.1) as u64;
        // Beyond some hundreds of passes over the logs, more updates only fit their noise.
        let affordable =
            request.limits.secs.map(|secs| affordable(secs).min(COUNTED_UPDATES.max(logs.steps as u64 / 2)));
        Ok(Self { updates: request.trial_steps.or(affordable).unwrap_or(COUNTED_UPDATES), logs, update_secs })
    }

    fn estimating_updates(&self) -> u64 {
        self.updates.clamp(UPDATES.0 as u64, MOST_ESTIMATING_UPDATES)
    }
}

fn family(method: Method, request: &Request) -> Family {
    let dimension = |setting: &Setting| {
        let domain = match setting.search {
            _ if request.no_tune || request.settings.contains_key(setting.name) => return None,
            Range::Fixed => return None,
            Range::Linear(low, high) => Domain::Range { low, high, log: false, integer: false },
            Range::Log(low, high) => Domain::Range { low, high, log: true, integer: false },
            Range::NearOne(low, high) => Domain::NearOne { low, high },
            Range::Ordered(choices) | Range::Unordered(choices) => Domain::Ordered(serde_json::from_str(choices).ok()?),
        };
        Some(Dimension { name: setting.name.into(), domain })
    };
    Family { dimensions: method.settings().filter_map(dimension).collect() }
}

impl Problem for Offline {
    type Request = Request;
    type Detail = ();
    type Measures = Measures;
    type Outcome = Outcome;

    const ARTIFACT_FILE: Option<&str> = Some(FILE_NAME);

    fn defining_files(request: &Request, _: &Manifest) -> Vec<PathBuf> {
        request.logs.files()
    }

    fn verify_artifact(artifact: &[u8]) -> Result<(), String> {
        Policy::from_bytes(artifact).map(drop).map_err(|error| error.to_string())
    }

    fn prepare(request: &Request, setup: &mut Setup, supervisor: &mut Supervisor) -> Result<(Self, Plan), Error> {
        let prepared = match setup.manifest.check()? {
            Some(stored) => stored,
            None => Prepared::new(request, supervisor)?,
        };
        setup.check = serde_json::to_value(&prepared).ok();
        prepared.logs.problems.iter().for_each(|problem| supervisor.warn(problem.clone()));
        let is_allowed = |method: &Method| {
            (request.methods.is_empty() || request.methods.contains(method))
                && (prepared.logs.mean_return.is_some() || *method == Method::Bc)
        };
        let methods: Vec<Method> = [Method::Iql, Method::Td3Bc, Method::Bc].into_iter().filter(is_allowed).collect();
        if methods.is_empty() {
            let message =
                "the logs have no rewards, so only bc applies; leave out --algo, or name a reward under [logs]";
            return Err(Error::Input(message.into()));
        }
        let start =
            |(family, method): (usize, &Method)| Ok(Point { family, values: method.values(&request.settings)? });
        let lengths = Lengths::Fixed(None);
        let race = Race {
            families: methods.iter().map(|&method| family(method, request)).collect(),
            portfolio: methods.iter().enumerate().map(start).collect::<Result<_, _>>().map_err(Error::Input)?,
            sampler: if request.no_tune { Sampler::None } else { Sampler::Model },
            lengths,
            baseline: f64::MIN,
            seed: mix(setup.seed, u64::MAX),
            model: Default::default(),
        };
        let rounds = if setup.budget.workers > 1 { 1.0 } else { 2.0 };
        let reserved_secs = 0.3 * rounds * prepared.estimating_updates() as f64 * prepared.update_secs;
        let plan = Plan {
            strategy: Box::new(race),
            lengths,
            product: Product::Estimated { reserved_secs },
            single_training: None,
        };
        Ok((Self { request: request.clone(), seed: setup.seed, prepared, methods }, plan))
    }

    fn point(&self, trial: &Trial) -> Point {
        let family = self.methods.iter().position(|method| method.name() == trial.candidate.algorithm);
        Point { family: family.unwrap_or(0), values: trial.candidate.values.clone() }
    }

    fn candidate(&mut self, start: Start, run: &Run<()>, _: &mut Supervisor) -> Result<Draft<()>, Error> {
        let method = self.methods[start.point.family];
        let given = self.request.settings.clone().into_iter().chain(start.point.values).collect();
        Ok(Draft::Ready(NewTrial {
            candidate: Candidate {
                algorithm: method.name().into(),
                values: method.values(&given).map_err(Error::Input)?,
            },
            seed: mix(self.seed, run.trials().len() as u64) >> 33,
            planned_steps: self.prepared.updates,
            detail: (),
        }))
    }

    fn train(&self, trial: &Trial, _: Assignment<()>, _: &Run<()>) -> Result<Message, Failure> {
        Ok(Message::new(&Job::Train(Training {
            method: Method::parse(&trial.candidate.algorithm)
                .map_err(|problem| Failure::new(Cause::Settings, problem))?,
            settings: trial.candidate.values.clone(),
            seed: trial.seed,
            updates: trial.planned_steps,
            estimating_updates: self.prepared.estimating_updates(),
        })))
    }

    fn score(&self, subject: Subject, mut request: ScoreRequest) -> Result<Message, Error> {
        let policy = if let Subject::Artifact(policy) = subject { policy.to_vec() } else { Vec::new() };
        Ok(Message::new(&Job::Estimate {
            policy,
            updates: self.prepared.estimating_updates(),
            seed: request.seeds.draw(),
        }))
    }

    fn conclude(&self, finding: Finding<Measures>, run: &Run<()>) -> Result<Outcome, Error> {
        let Some([own, logged]) = &finding.tests else { unreachable!("a policy from logs is estimated") };
        let evidence = finding.evidence;
        let winner = &run.trials()[evidence.best_trial];
        let Measures { estimator, discount, unsupported_share } = own.measures;
        let (worth, warning) = if self.prepared.logs.mean_return.is_some() {
            let logged_value = logged.estimate()?;
            (
                Worth::Estimated {
                    estimated_value: evidence.test,
                    logged_value,
                    estimator,
                    discount,
                    unsupported_share,
                },
                ESTIMATE_WARNING,
            )
        } else {
            (Worth::Cloned { agreement: evidence.test }, CLONE_WARNING)
        };
        let mut warnings = vec![warning.to_owned()];
        if unsupported_share > MOST_UNSUPPORTED {
            warnings.push(format!(
                "in {} of steps the policy does what the logs all but never do there, so the estimate is worth little",
                percent(unsupported_share)
            ));
        }
        if self.prepared.logs.has_inferred_spaces {
            warnings.push(format!(
                "the actions were taken to be {}, from the logged values",
                self.prepared.logs.spaces.action
            ));
        }
        warnings.extend(finding.warnings);
        Ok(Outcome {
            run: run.folder().into(),
            logs: self.request.name.clone(),
            untested: true,
            algorithm: winner.candidate.algorithm.clone(),
            config: winner.candidate.values.clone(),
            trials: run.trials().len(),
            best_trial: winner.id,
            train_steps: winner.train_steps,
            env_steps: 0,
            wall_secs: finding.wall_secs,
            worth,
            seed_scores: evidence.seed_scores,
            warnings,
        })
    }

    fn describe(request: &Request, run: &StoredRun<()>, outcome: Option<&Outcome>) -> Result<Description, Error> {
        Ok(crate::describe::describe(request, run, outcome))
    }
}
