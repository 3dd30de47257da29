//! A problem whose one setting `x` is best at 0.7, and workers that only pretend to take time.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use rlsmith_base::{Cause, Error, Failure, Role, Seeds, mix};
use rlsmith_search::statistics::Estimate;
use rlsmith_search::{Dimension, Domain, Family, Lengths, Origin, Point, Race, Sampler};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::clock::Clock;
use crate::executor::{Event, Executor};
use crate::session::Started;
use crate::store::Manifest;
use crate::*;

pub const TRAINING_SECS: f64 = 10.0;
pub const TRAINING_STEPS: u64 = 100;
const EPISODE_SECS: f64 = 0.01;

pub fn quality(x: f64) -> f64 {
    100.0 - 100.0 * (x - 0.7).abs()
}

/// From -1 to 1.
fn luck(seed: u64) -> f64 {
    (mix(seed, 0) % 2001) as f64 / 1000.0 - 1.0
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub enum Kind {
    Artifact,
    Settings,
}

#[derive(Clone, Copy, Default)]
pub enum Asks {
    #[default]
    Never,
    /// Each sampled trial waits for the answer that gives its `x`.
    AndWaits,
    /// The first sampled trial asks what is never answered, and trials go on without.
    InVain,
}

pub struct Request {
    pub kind: Kind,
    pub asks: Asks,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    pub best_trial: usize,
    pub x: f64,
    pub test: Estimate,
    pub random: Option<Estimate>,
    pub seed_scores: Vec<f64>,
    pub warnings: Vec<String>,
    pub env_steps: u64,
    pub wall_secs: f64,
    pub conclusion: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum FakeJob {
    Train {
        trial: usize,
        x: f64,
        seed: u64,
        assignment: Box<Assignment<()>>,
    },
    /// Of the baseline if there is no `x`.
    Score {
        x: Option<f64>,
        request: ScoreRequest,
    },
}

pub struct Fake {
    asks: Asks,
}

pub fn x_of(trial: &Trial) -> f64 {
    trial.candidate.values["x"].as_f64().unwrap()
}

impl Problem for Fake {
    type Request = Request;
    type Detail = ();
    type Measures = ();
    type Outcome = Outcome;

    const ARTIFACT_FILE: Option<&str> = Some("best.json");

    fn defining_files(_: &Request, _: &Manifest) -> Vec<PathBuf> {
        Vec::new()
    }

    fn prepare(request: &Request, setup: &mut Setup, _: &mut Supervisor) -> Result<(Self, Plan), Error> {
        let domain = Domain::Range { low: 0.0, high: 1.0, log: false, integer: false };
        let dimensions = ["x", "idle"].map(|name| Dimension { name: name.into(), domain: domain.clone() }).into();
        let values = Map::from_iter([("x".into(), 0.1.into()), ("idle".into(), 0.5.into())]);
        let race = Race {
            families: vec![Family { dimensions }],
            portfolio: vec![Point { family: 0, values }],
            sampler: Sampler::Model,
            lengths: Lengths::Fixed(None),
            baseline: 0.0,
            seed: setup.seed,
            model: Default::default(),
        };
        let baseline = Estimate::of(&[-1.0, 1.0]);
        let costs = EpisodeCosts {
            follows_training: false,
            baseline,
            episode_steps: 1.0,
            step_secs: EPISODE_SECS,
            batch: 1,
            nominal_steps: 1e4,
            incumbent: None,
        };
        let product = match request.kind {
            Kind::Artifact => Product::Artifact(costs),
            Kind::Settings => Product::Settings { test_seeds: 5, runs_each: 1.0 },
        };
        let plan = Plan { lengths: race.lengths, strategy: Box::new(race), product, single_training: None };
        Ok((Self { asks: request.asks }, plan))
    }

    fn point(&self, trial: &Trial) -> Point {
        Point { family: 0, values: trial.candidate.values.clone() }
    }

    fn candidate(&mut self, start: Start, run: &Run<()>, _: &mut Supervisor) -> Result<Draft<()>, Error> {
        let number = run.trials().len() as u64;
        let name = number.to_string();
        let mut values = start.point.values;
        match (self.asks, start.waited_secs) {
            _ if start.origin != Origin::Sampled => {}
            (Asks::AndWaits, Some(_)) => return Ok(Draft::Wait),
            (Asks::AndWaits, None) => match run.answer::<Value>(&name)? {
                Some(answer) => values["x"] = answer["x"].clone(),
                None => {
                    let answer = json!({"x": number as f64 / 10.0});
                    return Ok(Draft::Ask(Question { name, ask: Box::new(|_| Ok(answer)) }));
                }
            },
            (Asks::InVain, None) => {
                let ask = |is_wanted: &(dyn Fn() -> bool + Sync)| {
                    while is_wanted() {
                        std::thread::sleep(Duration::from_millis(1));
                    }
                    Err(Unanswered::OutOfTime)
                };
                return Ok(Draft::Ask(Question { name, ask: Box::new(ask) }));
            }
            _ => {}
        }
        let seed = Seeds::new(Role::Training, 0).skip(number).draw();
        let candidate = Candidate { algorithm: "fake".into(), values };
        Ok(Draft::Ready(NewTrial { candidate, seed, planned_steps: TRAINING_STEPS, detail: () }))
    }

    fn answered(
        &mut self,
        outcome: Result<(), Unanswered>,
        _: &Run<()>,
        supervisor: &mut Supervisor,
    ) -> Result<Option<Question>, Error> {
        if outcome.is_err() {
            supervisor.warn("no answer".into());
        }
        Ok(None)
    }

    fn train(&self, trial: &Trial, assignment: Assignment<()>, _: &Run<()>) -> Result<Message, Failure> {
        let assignment = Box::new(assignment);
        Ok(Message::new(&FakeJob::Train { trial: trial.id, x: x_of(trial), seed: trial.seed, assignment }))
    }

    fn score(&self, subject: Subject, request: ScoreRequest) -> Result<Message, Error> {
        let x = match subject {
            Subject::Artifact(artifact) => serde_json::from_slice(artifact).unwrap(),
            Subject::Baseline | Subject::Incumbent => None,
        };
        Ok(Message::new(&FakeJob::Score { x, request }))
    }

    fn conclude(&self, finding: Finding, run: &Run<()>) -> Result<Outcome, Error> {
        let Evidence { best_trial, test, baseline, seed_scores, .. } = finding.evidence;
        Ok(Outcome {
            best_trial,
            x: x_of(&run.trials()[best_trial]),
            test,
            random: baseline,
            seed_scores,
            warnings: finding.warnings,
            env_steps: finding.env_steps,
            wall_secs: finding.wall_secs,
            conclusion: format!("{:?}", finding.verdict.conclusion),
        })
    }

    fn describe(_: &Request, _: &StoredRun<()>, outcome: Option<&Outcome>) -> Result<Description, Error> {
        let hostile = "</script><b>";
        Ok(Description {
            title: hostile.into(),
            summary: outcome.map(|outcome| Summary::new("It has finished", outcome.conclusion.clone())),
            at_end: Some(Section { template: "<p id=own>{{ text }}</p>", context: json!({"text": hostile}) }),
            ..Description::default()
        })
    }
}

/// What becomes of a training after its snapshot halfway.
pub enum Fate {
    Ends,
    Fails(Failure),
    /// It heeds nothing.
    Hangs,
}

/// The circumstances of a session, and a log of it.
pub struct World {
    pub kind: Kind,
    pub asks: Asks,
    pub limits: Limits,
    pub workers: usize,
    /// The most by which a training's score is off.
    pub noise: f64,
    /// From the trial, its seed, and the steps that it goes on from.
    pub fate: fn(usize, u64, u64) -> Fate,
    pub interrupted_at: f64,
    pub killed_at: f64,
    pub now: Cell<f64>,
    pub jobs: RefCell<Vec<FakeJob>>,
}

struct FakeWorkers {
    world: Rc<World>,
    /// What each busy worker has yet to say, and when; the soonest last.
    events: BTreeMap<usize, Vec<(f64, Event)>>,
    /// What each would return if it were stopped.
    if_stopped: BTreeMap<usize, Result<Message, Failure>>,
}

impl FakeWorkers {
    fn train(&mut self, worker: usize, trial: usize, x: f64, seed: u64, steps_done: u64) -> Vec<(f64, Event)> {
        let world = &self.world;
        let result = |steps: u64| {
            let share = steps as f64 / TRAINING_STEPS as f64;
            let score = Some(Estimate::of(&[share * quality(x) + world.noise * luck(seed)]));
            let progress = Progress::<()> {
                train_steps: steps,
                env_steps: steps,
                secs: share * TRAINING_SECS,
                best: Some(Best { train_steps: steps, score, ..Best::default() }),
                finished: steps == TRAINING_STEPS,
                ..Progress::default()
            };
            let artifact = if world.kind == Kind::Artifact { x.to_string().into_bytes() } else { Vec::new() };
            Message::new(&SegmentResult { progress, artifact, is_pruned: false })
        };
        let half = TRAINING_STEPS / 2;
        let at = |steps: u64| world.now.get() + (steps - steps_done) as f64 / TRAINING_STEPS as f64 * TRAINING_SECS;
        let mut events = match (world.fate)(trial, seed, steps_done) {
            Fate::Ends => vec![(at(TRAINING_STEPS), Event::Done(Ok(result(TRAINING_STEPS))))],
            Fate::Fails(failure) => vec![(at(half + 1), Event::Done(Err(failure)))],
            Fate::Hangs => return Vec::new(),
        };
        if steps_done < half {
            events.push((at(half), Event::Snapshot(result(half))));
        }
        let stopped = match world.kind {
            Kind::Artifact => Ok(result(half)),
            Kind::Settings => Err(Failure::new(Cause::Stopped, "stopped")),
        };
        self.if_stopped.insert(worker, stopped);
        events
    }
}

impl Executor for FakeWorkers {
    fn width(&self) -> usize {
        self.world.workers
    }

    fn submit(&mut self, worker: usize, job: Job) {
        assert!(worker < self.width() && !self.events.contains_key(&worker));
        let job: FakeJob = job.message.read().unwrap();
        self.world.jobs.borrow_mut().push(job.clone());
        let events = match job {
            FakeJob::Train { trial, x, seed, assignment } => {
                self.train(worker, trial, x, seed, assignment.so_far.progress.train_steps)
            }
            FakeJob::Score { x, request: ScoreRequest { mut seeds, episodes, .. } } => {
                let values = (0..episodes).map(|_| x.map_or(0.0, quality) + luck(seeds.draw())).collect();
                let scores = Message::new(&Scores::<()> { values, ..Scores::default() });
                vec![(self.world.now.get() + episodes as f64 * EPISODE_SECS, Event::Done(Ok(scores)))]
            }
        };
        self.events.insert(worker, events);
    }

    fn next_event(&mut self, timeout: Duration) -> Option<(usize, Event)> {
        let now = &self.world.now;
        if now.get() >= self.world.killed_at {
            std::panic::resume_unwind(Box::new("killed"));
        }
        let until = now.get() + timeout.as_secs_f64();
        let due = self.events.iter().filter_map(|(&worker, events)| Some((events.last()?.0, worker)));
        let Some((at, worker)) = due.filter(|due| due.0 <= until).min_by(|a, b| a.0.total_cmp(&b.0)) else {
            now.set(until);
            return None;
        };
        now.set(at.max(now.get()));
        let (_, event) = self.events.get_mut(&worker)?.pop()?;
        if let Event::Done(_) = event {
            self.events.remove(&worker);
            self.if_stopped.remove(&worker);
        }
        Some((worker, event))
    }

    fn env_steps(&self, _: usize) -> u64 {
        0
    }

    fn stopping_secs(&self) -> f64 {
        0.7
    }

    fn stop_jobs(&mut self) {
        for (worker, result) in std::mem::take(&mut self.if_stopped) {
            self.events.insert(worker, vec![(self.world.now.get(), Event::Done(result))]);
        }
    }

    fn kill_jobs(&mut self) {}
}

impl Observer for Rc<World> {
    fn interrupted(&mut self) -> bool {
        self.now.get() >= self.interrupted_at
    }
}

impl World {
    pub fn new(kind: Kind, limits: Limits) -> Self {
        Self {
            kind,
            asks: Asks::Never,
            limits,
            workers: 1,
            noise: 1.0,
            fate: |_, _, _| Fate::Ends,
            interrupted_at: f64::INFINITY,
            killed_at: f64::INFINITY,
            now: Cell::new(0.0),
            jobs: RefCell::default(),
        }
    }

    pub fn request(&self) -> Request {
        Request { kind: self.kind, asks: self.asks }
    }

    /// Starts a run in `folder`, or resumes the one that is there. Returns its jobs too.
    pub fn run(self, folder: &Path) -> (Result<Outcome, Error>, Vec<FakeJob>) {
        let session = match Manifest::read(folder) {
            Ok(_) => Session::open(folder),
            Err(_) => Session::create(Some(folder.into()), "fake", &self.kind, 1),
        };
        self.run_session(session.unwrap())
    }

    pub fn run_session(self, mut session: Session) -> (Result<Outcome, Error>, Vec<FakeJob>) {
        let world = Rc::new(self);
        let timed = world.clone();
        session.clock = Clock::reading(move || timed.now.get());
        let workers = FakeWorkers { world: world.clone(), events: BTreeMap::new(), if_stopped: BTreeMap::new() };
        let started = Started { executor: Box::new(workers), is_native: true, is_on_cluster: false };
        let options = Options { limits: world.limits.clone(), ..Options::default() };
        let result = session.run_on::<Fake>(&world.request(), options, |_, _| Ok(started), &mut world.clone());
        (result, world.jobs.take())
    }
}
