//! What a worker does with logs. Workers are threads, which share one copy of them.

use std::sync::{Arc, OnceLock};
use std::time::Instant;

use rlsmith_base::{Cause, Failure};
use rlsmith_engine::{
    self as engine, Best, CurvePoint, Merge, Message, Monitor, Progress, Runner, Scores, SegmentResult, Snapshots,
    Workers,
};
use rlsmith_env::Spaces;
use rlsmith_learn::offline::{Data, Dynamics, Method, OfflineLearner, OfflineSettings, Part, Support, fitted_values};
use rlsmith_logs::{Logs, MinariReader, SharedLogs};
use rlsmith_policy::Policy;
use rlsmith_policy::internal::Model;
use rlsmith_search::statistics::Estimate;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::request::Request;

/// Beyond this share of actions that the logs cannot back up, a policy ranks below all that stay within it.
pub(crate) const MOST_UNSUPPORTED: f64 = 0.2;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LogsCheck {
    pub spaces: Spaces,
    pub has_inferred_spaces: bool,
    pub steps: usize,
    pub episodes: usize,
    /// The mean of the episodes' plain sums, if there are rewards.
    pub mean_return: Option<f64>,
    pub problems: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Estimator {
    /// Episodes in a model of the plant.
    Model,
    #[default]
    FittedQ,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Measures {
    pub(crate) estimator: Estimator,
    pub(crate) discount: f64,
    pub(crate) unsupported_share: f64,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Training {
    pub method: Method,
    pub settings: Map<String, Value>,
    pub seed: u64,
    pub updates: u64,
    pub estimating_updates: u64,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Job {
    /// Gives a [`LogsCheck`].
    Check,
    /// Gives the engine's `SegmentResult`.
    Train(Training),
    /// Gives the engine's `Scores` on the last part, of a policy or, without one, of the logged play.
    Estimate {
        #[serde(with = "serde_bytes")]
        policy: Vec<u8>,
        updates: u64,
        seed: u64,
    },
}

impl Merge for Measures {
    fn merge(&mut self, other: Self) {
        *self = other;
    }
}

impl LogsCheck {
    pub fn of(logs: &Logs) -> Self {
        let total: f64 = (0..logs.len()).map(|step| logs.reward(step)).sum();
        Self {
            spaces: logs.spaces.clone(),
            has_inferred_spaces: logs.has_inferred_spaces,
            steps: logs.len(),
            episodes: logs.episodes().len(),
            mean_return: logs.has_rewards().then(|| total / logs.episodes().len() as f64),
            problems: logs.notes.clone(),
        }
    }
}

struct Shared {
    logs: SharedLogs,
    seed: u64,
    data: OnceLock<Result<Data, String>>,
    support: OnceLock<Result<Support, Failure>>,
    /// Fitted to the training part, if it predicts the validation part well.
    dynamics: OnceLock<Option<Dynamics>>,
}

fn unusable(problem: impl ToString) -> Failure {
    Failure::new(Cause::Settings, problem)
}

impl Shared {
    fn data(&self) -> Result<(&Logs, &Data), Failure> {
        let logs = self.logs.get().map_err(unusable)?;
        Ok((logs, self.data.get_or_init(|| Data::new(logs, self.seed)).as_ref().map_err(unusable)?))
    }

    /// Values, or without rewards the agreement with the logged actions.
    fn judge(
        &self,
        model: Option<&Model>,
        part: Part,
        updates: u64,
        seed: u64,
        monitor: &Monitor,
    ) -> Result<Scores<Measures>, Failure> {
        let (logs, data) = self.data()?;
        let actor = model.map(|model| &model.network);
        if !logs.has_rewards() {
            let agreement = actor.map_or(1.0, |actor| Support::agreement(actor, (logs, data), part));
            return Ok(Scores { values: vec![agreement], distinct: Some(1), ..Scores::default() });
        }
        let goes_on = || !monitor.is_stopped();
        let dynamics = self.dynamics.get_or_init(|| {
            let dynamics = Dynamics::fit((logs, data), Part::Training, updates, self.seed, &|| true);
            dynamics.filter(|dynamics| dynamics.is_accurate((logs, data), Part::Validation))
        });
        let values = match (dynamics, actor) {
            (None, _) => fitted_values(actor, (logs, data), part, updates, seed, &goes_on)?,
            (Some(_), None) => Some(Dynamics::logged_returns((logs, data), part)),
            (Some(dynamics), Some(actor)) if part != Part::Final => {
                Some(dynamics.returns(actor, (logs, data), &[part, Part::Training]))
            }
            // The winner may have won by that model's errors, so it is estimated in another.
            (Some(_), Some(actor)) => Dynamics::fit((logs, data), Part::Validation, updates, seed, &goes_on)
                .map(|dynamics| dynamics.returns(actor, (logs, data), &[part])),
        };
        let values = values.ok_or(Failure::new(Cause::Stopped, "stopped"))?;
        let (estimator, discount) =
            if dynamics.is_some() { (Estimator::Model, 1.0) } else { (Estimator::FittedQ, data.discount) };
        let mut measures = Measures { estimator, discount, unsupported_share: 0.0 };
        if let Some(actor) = actor {
            let support =
                self.support.get_or_init(|| Ok(Support::fit(logs, data)?)).as_ref().map_err(Failure::clone)?;
            measures.unsupported_share = support.unsupported_share(actor, (logs, data), part);
        }
        Ok(Scores { values, measures, ..Scores::default() })
    }

    /// It takes a share of the budget and leaves no checkpoint, so one that is interrupted starts again.
    fn train(&self, training: &Training, monitor: &Monitor) -> Result<SegmentResult<()>, Failure> {
        let started = Instant::now();
        let (logs, data) = self.data()?;
        let settings = OfflineSettings::new(&training.settings).map_err(unusable)?;
        let mut learner = OfflineLearner::new(training.method, settings, logs, data, training.seed, training.updates);
        while learner.updates() < training.updates {
            monitor.go_on()?;
            learner.update()?;
        }
        let train_secs = started.elapsed().as_secs_f64();
        let model = learner.policy()?;
        // All trials are judged with one seed, so that they differ by their policies alone.
        let judged = self.judge(Some(&model), Part::Validation, training.estimating_updates, self.seed, monitor)?;
        let score = judged.estimate().unwrap_or(Estimate::of(&judged.values));
        let excess = (judged.measures.unsupported_share / MOST_UNSUPPORTED - 1.0).max(0.0);
        let (train_steps, secs) = (training.updates, started.elapsed().as_secs_f64());
        let progress = Progress {
            train_steps,
            secs,
            train_secs,
            curve: vec![CurvePoint {
                train_steps,
                secs,
                validation: Some(score.mean),
                excess,
                ..CurvePoint::default()
            }],
            best: Some(Best { train_steps, score: Some(score), excess, ..Best::default() }),
            finished: true,
            ..Progress::default()
        };
        Ok(SegmentResult { progress, artifact: Policy::from_model(model).to_bytes(), is_pruned: false })
    }
}

struct LogsRunner(Arc<Shared>);

impl Runner for LogsRunner {
    fn run(&mut self, job: engine::Job, monitor: &Monitor, _: Snapshots) -> Result<Message, Failure> {
        Ok(match job.message.read()? {
            Job::Check => Message::new(&LogsCheck::of(self.0.data()?.0)),
            Job::Train(training) => Message::new(&self.0.train(&training, monitor)?),
            Job::Estimate { policy, updates, seed } => {
                let policy = (!policy.is_empty()).then(|| Policy::from_bytes(&policy)).transpose().map_err(unusable)?;
                Message::new(&self.0.judge(policy.as_ref().map(Policy::model), Part::Final, updates, seed, monitor)?)
            }
        })
    }
}

pub fn workers(request: &Request, seed: u64, minari: Option<MinariReader>, jobs: Option<usize>) -> Workers {
    let logs = SharedLogs::new(request.logs.clone(), minari);
    let shared =
        Arc::new(Shared { logs, seed, data: OnceLock::new(), support: OnceLock::new(), dynamics: OnceLock::new() });
    Workers { jobs, make_runner: Arc::new(move |_| Box::new(LogsRunner(shared.clone()))), process: None }
}
