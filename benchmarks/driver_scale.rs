//! The driver alone, with simulated trials on 256 simulated workers: `cargo run --release --example driver_scale`.
//! It gives the rate at which trials are proposed and recorded at 10,000 of history, and the time of the report.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rlsmith::internal::control::{EnvSpec, Job, Search};
use rlsmith::internal::engine::executor::{Arrival, Cluster, ClusterWorker, PackedJob, PackedOutput};
use rlsmith::internal::engine::{
    Backends, Best, CurvePoint, Limits, Message, Observer, Progress, SegmentResult, TrialUpdate,
};
use rlsmith::internal::learn::Learner;
use rlsmith::internal::{Goal, Reporting, Request, report, start, workers_for};
use rlsmith::{Error, Estimate};

const WORKERS: usize = 256;
const HISTORY: usize = 10_000;
const TIMED: usize = 1000;
/// The last third is the race, so trials are still being sampled at `HISTORY`, which is the slower work.
const TRIALS: usize = 17_000;
const RACING: usize = 14_000;
const CURVE_POINTS: u64 = 16;

/// Training is made up. The first look at the environment and the final test are real.
struct Simulation {
    worker: ClusterWorker,
    out: Mutex<VecDeque<(usize, PackedOutput)>>,
    policy: Mutex<Vec<u8>>,
}

impl Cluster for Simulation {
    fn open(&self, _: &serde_json::Value) -> Result<(), Error> {
        Ok(())
    }

    fn workers(&self) -> usize {
        WORKERS
    }

    fn memory_per_job(&self) -> Option<u64> {
        None
    }

    fn submit(&self, ticket: usize, job: PackedJob) {
        let Ok(Job::Segment(segment)) = job.message.read() else {
            return self.out.lock().unwrap().push_back((ticket, self.worker.run(job)));
        };
        let mut policy = self.policy.lock().unwrap();
        if policy.is_empty() {
            let learner = Learner::new(segment.config.clone(), segment.spaces.clone(), 0, 1).unwrap();
            *policy = rlsmith::Policy::from_model(learner.policy().unwrap()).to_bytes();
        }
        let (settings, luck) = (segment.config.settings(), (segment.seed % 1000) as f64 / 50.0);
        let ceiling = 450.0 + luck - 100.0 * (f64::from(settings.learning_rate.at(0.0)) / 1e-3).ln().abs();
        let steps = segment.plan.allowance.train_steps.or(segment.plan.allowance.env_steps).unwrap_or(1);
        let point = |at: u64| CurvePoint {
            train_steps: steps * at / CURVE_POINTS,
            env_steps: steps * at / CURVE_POINTS,
            validation: Some(ceiling * (1.0 - 0.7f64.powi(at as i32))),
            ..CurvePoint::default()
        };
        let score = Some(Estimate::of(&[ceiling; 2]));
        let progress = Progress::<()> {
            train_steps: steps,
            env_steps: steps,
            curve: (1..=CURVE_POINTS).map(point).collect(),
            best: Some(Best {
                train_steps: steps,
                score,
                episode_steps: 100.0,
                longest_episode: 100,
                step_secs: 1e-6,
                ..Best::default()
            }),
            checkpoint: segment.plan.may_go_on.then(|| format!("trial-{}", segment.trial).into()),
            finished: true,
            ..Progress::default()
        };
        let result = Ok(Message::new(&SegmentResult { progress, artifact: policy.clone(), is_pruned: false }));
        self.out.lock().unwrap().push_back((ticket, PackedOutput { result, env_steps: steps, files: vec![] }));
    }

    fn next(&self, _: Duration) -> Option<(usize, Arrival)> {
        self.out.lock().unwrap().pop_front().map(|(ticket, output)| (ticket, Arrival::Delivered(output)))
    }

    fn stop_jobs(&self) {}

    fn abandon_jobs(&self) {}

    fn close(&self) {}
}

/// When each trial first came back.
struct Timer(Vec<Instant>);

impl Observer for Timer {
    fn trial(&mut self, update: &TrialUpdate) {
        self.0.resize(self.0.len().max(update.trial + 1), Instant::now());
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let trials = Some(TRIALS as u64);
    let lengths = [("of one length", Some(50_000), None), ("whose lengths follow their curves", None, Some(1 << 50))];
    for (name, trial_steps, env_steps) in lengths {
        let folder = tempfile::tempdir()?;
        let run = folder.path().join("run");
        let search =
            Search { limits: Limits { trials, env_steps, ..Limits::default() }, trial_steps, ..Search::default() };
        let request = Request::new(Goal::fit(EnvSpec::named("CartPole-v1"), search), 0, None);
        let workers = workers_for(&request, None)?;
        let worker = ClusterWorker::new(workers.clone(), folder.path().into());
        let cluster = Arc::new(Simulation { worker, out: Mutex::default(), policy: Mutex::default() });
        let mut timer = Timer(vec![]);
        start(request, Some(run.clone()), &Backends { workers, cluster: Some(cluster) }, &mut timer)?;
        let rate = |from: usize| TIMED as f64 / (timer.0[from + TIMED] - timer.0[from]).as_secs_f64();
        let started = Instant::now();
        report(&run, &Reporting::default())?;
        println!(
            "Trials {name}: {:.0} a second at {HISTORY} while sampling, and {:.0} at {RACING} while racing; the \
             report of {TRIALS} takes {:.2} s",
            rate(HISTORY),
            rate(RACING),
            started.elapsed().as_secs_f64()
        );
    }
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    println!(
        "Peak memory: {}",
        status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap_or("unknown").trim()
    );
    Ok(())
}
