//! A language task as the engine's problem. Its product is a change to the user's model.

mod conclude;
mod sizing;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rlsmith_base::{Cause, Error, Failure, Role, Seeds, mix};
use rlsmith_chat::Ledger;
use rlsmith_engine::store::Manifest;
use rlsmith_engine::{
    self as engine, Allowance, Assignment, Candidate, Description, Draft, Finding, Message, NewTrial, Plan, Problem,
    Product, ScoreRequest, Scores, SegmentPlan, Setup, Start, Supervisor, Validation,
};
use rlsmith_search::statistics::{Estimate, mean};
use rlsmith_search::{Budget, Lengths, Origin, Point, Proposal, Strategy};
use serde::{Deserialize, Serialize};

use self::sizing::Sizes;
use crate::adapted::{Adapted, FILE_NAME};
use crate::data::commonest;
use crate::describe;
use crate::detail::{Detail, Run, StoredRun, Trial, config_of};
use crate::jobs::{Job, KEPT_BY_TRAINING, Measures, Scoring, Segment, Subject, TaskCheck, Work, Written, cores};
use crate::methods::{Config, Method, verify_checkpoint};
use crate::outcome::Outcome;
use crate::request::{Goal, Request};
use crate::strategy::{Chain, Notes};
use crate::workspace::Home;

/// A segment has this many updates, or half as many as its trial has had.
const FIRST_UPDATES: u64 = 30;
/// It ends sooner once it has taken this share of the budget.
const SEGMENT_SHARE: f64 = 0.12;
/// The share of the budget that writing rows may take.
const WRITING_SHARE: f64 = 0.4;
/// Passing this many validation rows and failing none ends the search.
const ROWS_FOR_PERFECTION: usize = 100;

/// What a run finds out before its first trial, and stores.
#[derive(Serialize, Deserialize)]
struct Prepared {
    check: TaskCheck,
    sizes: Sizes,
    /// The original's validation score. One training has none.
    baseline: Option<Estimate>,
    #[serde(default)]
    written: Option<Written>,
}

/// What every job of a run is sent with.
struct Dispatch {
    threads: usize,
    home: Home,
}

pub struct Language {
    request: Request,
    seed: u64,
    dispatch: Dispatch,
    ledger: Arc<Ledger>,
    prepared: Prepared,
    /// How often the run has been extended after finishing.
    round: u64,
}

/// `train`'s strategy.
struct Once(Config);

impl Strategy for Once {
    fn next(&self, trials: &[rlsmith_search::Trial], _: Budget) -> Proposal {
        if !trials.is_empty() {
            return Proposal::Nothing;
        }
        let point = Notes::default().point(self.0.method, self.0.values.clone());
        Proposal::Start { point, origin: Origin::Portfolio { index: 0 }, cost: 1.0 }
    }

    fn worth_keeping(&self, _: &[rlsmith_search::Trial], _: usize) -> Vec<usize> {
        Vec::new()
    }
}

impl Dispatch {
    fn job(&self, work: Work) -> Message {
        Message::new(&Job { threads: self.threads, home: self.home.clone(), work })
    }

    fn scoring(&self, subject: Subject, request: ScoreRequest) -> Result<Message, Error> {
        Ok(self.job(Work::Score(Scoring { subject, request })))
    }

    fn probe(&self, supervisor: &mut Supervisor) -> Result<TaskCheck, Error> {
        supervisor.status.phase = "checking the task";
        // Even where the budget is far too small, this must finish in order to say so.
        let budget_secs = supervisor.budget_secs.take();
        let check = supervisor.complete(self.job(Work::Probe));
        supervisor.budget_secs = budget_secs;
        check
    }
}

impl Prepared {
    fn new(
        request: &Request,
        dispatch: &mut Dispatch,
        setup: &Setup,
        supervisor: &mut Supervisor,
    ) -> Result<Self, Error> {
        let mut check = dispatch.probe(supervisor)?;
        let sizes = Sizes::new(&check, setup.budget, request.task.llm.tokens)?;
        let mut written = None;
        if let Some(writing) = &request.task.write {
            supervisor.status.phase = "writing rows";
            let secs = setup.budget.limits.secs.map(|limit| WRITING_SHARE * limit);
            let counts: Written = supervisor.complete(dispatch.job(Work::Write(secs)))?;
            dispatch.home.has_written = true;
            let TaskCheck { commonest_answers, has_pairs, .. } = dispatch.probe(supervisor)?;
            check = TaskCheck { commonest_answers, has_pairs, ..check };
            if 2 * counts.kept < writing.rows {
                check.problems.push(format!(
                    "only {} of {} rows could be written; a larger --llm-model or --budget may help",
                    counts.kept, writing.rows
                ));
            }
            written = Some(counts);
        }
        for problem in check.problems.iter().chain(&check.checks.warnings()) {
            supervisor.observer.warning(problem);
        }
        let lacks = |&method: &Method| Some(format!("{} needs {}", method.name(), check.lack(method)?));
        if let Some(lacks) = request.methods().iter().map(lacks).collect::<Option<Vec<_>>>() {
            return Err(Error::Input(format!(
                "{}; change the task, or name another method with --algo",
                lacks.join(", and ")
            )));
        }
        if request.is_training() {
            return Ok(Self { check, sizes: Sizes { validation_rows: 0, ..sizes }, baseline: None, written });
        }
        let seeds = Seeds::new(Role::Validation, setup.seed);
        let rows = ScoreRequest { seeds, first: 0, episodes: sizes.validation_rows, most_steps: None };
        let job_for = |_, part| dispatch.scoring(Subject::Original, part);
        let scores: Scores<Measures> = supervisor.score(&[rows], 1, None, &job_for)?.remove(0);
        check.row_secs = scores.measures.secs / sizes.validation_rows as f64;
        Ok(Self { check, sizes, baseline: Some(Estimate::of(&scores.values)), written })
    }

    fn validation_secs(&self) -> f64 {
        self.sizes.validation_rows as f64 * self.check.row_secs
    }
}

impl Language {
    fn plan(&self, setup: &Setup) -> Result<Plan, Error> {
        let Prepared { check, sizes, baseline, .. } = &self.prepared;
        let mut starts = Vec::new();
        for method in self.request.methods() {
            if check.lack(method).is_none() {
                starts.push(Config::new(method, self.request.settings()).map_err(Error::Input)?);
            }
        }
        // Weights learn more than instructions can, in the time that a small model takes to write some.
        let can_rewrite_itself = self.request.task.source.backend.is_native();
        let rewrites = starts.len() == 1 && can_rewrite_itself || !self.request.task.llm.model.is_empty();
        if rewrites && !self.request.is_training() && !self.request.settings().contains_key("rewriting") {
            for start in starts.iter_mut().filter(|start| start.method == Method::Prompt) {
                start.values["rewriting"] = "sections".into();
            }
        }
        let ledger = self.ledger.clone();
        let mean = baseline.map_or(0.0, |baseline| baseline.mean);
        let mut single_training = None;
        let strategy: Box<dyn Strategy> = match &self.request.goal {
            Goal::Train(training) => {
                let config = starts.remove(0);
                let replies = config.whole("prompts_per_step").max(1) * config.whole("group_size").max(1);
                single_training = Some(training.steps * replies as u64);
                Box::new(Once(config))
            }
            Goal::Fit(search) => Box::new(Chain {
                starts,
                fixed: search.settings.clone(),
                tunes: !search.no_tune,
                baseline: mean,
                noise: baseline.map_or(0.0, |own| (own.ci_high - own.ci_low) / 4.0),
                least_cost: setup.budget.share(0.0, 2.5 * self.prepared.validation_secs() + 0.2),
                seed: mix(self.seed, u64::MAX),
                is_spent: Box::new(move || ledger.has_refused(KEPT_BY_TRAINING)),
            }),
        };
        let lengths = Lengths::Adaptive { first: SEGMENT_SHARE, shortest: 0.0, longest: 1.0 };
        Ok(Plan { strategy, lengths, product: Product::Change(sizes.costs(check, mean)), single_training })
    }

    /// As the slowest of its kind took: examples lengthen prompts, and training may lengthen replies.
    fn validation_secs(&self, trial: &Trial, run: &Run) -> f64 {
        let measured = trial.best.or(trial.detail.from.and_then(|from| run.trials().get(from)?.best));
        let rows = self.prepared.sizes.validation_rows as f64;
        1.2 * measured.map_or(0.0, |best| best.step_secs * rows).max(self.prepared.validation_secs())
    }
}

impl Problem for Language {
    type Request = Request;
    type Detail = Detail;
    type Measures = Measures;
    type Outcome = Outcome;

    const ARTIFACT_FILE: Option<&str> = Some(FILE_NAME);

    fn defining_files(request: &Request, _: &Manifest) -> Vec<PathBuf> {
        request.task.files()
    }

    fn restore(candidate: &mut Candidate) -> Result<(), String> {
        candidate.values = config_of(candidate)?.values;
        Ok(())
    }

    fn verify_artifact(artifact: &[u8]) -> Result<(), String> {
        Adapted::from_bytes(artifact).map(drop)
    }

    fn verify_checkpoint(checkpoint: &Path) -> Result<(), String> {
        verify_checkpoint(&std::fs::read(checkpoint).map_err(|error| error.to_string())?)
    }

    fn prepare(request: &Request, setup: &mut Setup, supervisor: &mut Supervisor) -> Result<(Self, Plan), Error> {
        // A cluster gives each job one of its threads.
        let threads = if setup.is_on_cluster { 1 } else { (cores(request.jobs) / setup.budget.workers).max(1) };
        let folder = Some(setup.folder.to_owned()).filter(|_| !setup.is_on_cluster);
        let ledger = Ledger::open(setup.folder, request.task.llm.tokens)?;
        supervisor.status.llm_tokens = Some(ledger.spent.clone());
        let mut dispatch = Dispatch { threads, home: Home { folder, has_written: false } };
        let prepared: Prepared = match setup.manifest.check()? {
            Some(stored) => stored,
            None => {
                let prepared = Prepared::new(request, &mut dispatch, setup, supervisor)?;
                setup.check = Some(serde_json::json!(prepared));
                prepared
            }
        };
        dispatch.home.has_written = prepared.written.is_some();
        supervisor.warnings.clone_from(&prepared.check.problems);
        let problem = Self {
            request: request.clone(),
            seed: setup.seed,
            dispatch,
            ledger,
            prepared,
            round: setup.manifest.round,
        };
        let plan = problem.plan(setup)?;
        Ok((problem, plan))
    }

    fn point(&self, trial: &Trial) -> Point {
        let Detail { from, start_score, samples, sameness, checks, .. } = &trial.detail;
        let method = Method::parse(&trial.candidate.algorithm).unwrap_or(Method::Grpo);
        let has_one_answer = self.prepared.check.commonest_answers.first().is_some_and(|own| own.1 >= 0.9);
        let passes_all = trial.best.and_then(|best| best.score).is_some_and(|score| {
            score.mean == 1.0 && score.episodes >= ROWS_FOR_PERFECTION && checks.highest == Some(1.0)
        });
        let notes = Notes {
            from: *from,
            start_score: *start_score,
            has_collapsed: samples.groups > 0 && *sameness >= 0.9 && !has_one_answer,
            is_barren: samples.groups > 0 && samples.mixed_groups == 0,
            // Whoever extends a run, or counts its trials, has asked it to go on.
            is_perfect: passes_all && self.round == 0 && self.request.limits().trials.is_none(),
        };
        notes.point(method, trial.candidate.values.clone())
    }

    fn candidate(&mut self, start: Start, run: &Run, _: &mut Supervisor) -> Result<Draft<Detail>, Error> {
        let config = Config::new(Method::ALL[start.point.family], &start.point.values).map_err(Error::Input)?;
        let Notes { from, start_score, .. } = Notes::of(&start.point);
        Ok(Draft::Ready(NewTrial {
            candidate: Candidate { algorithm: config.method.name().into(), values: config.values },
            seed: if self.request.is_training() { self.seed } else { mix(self.seed, run.trials().len() as u64) >> 33 },
            planned_steps: self.request.steps().unwrap_or(FIRST_UPDATES),
            detail: Detail { from, start_score, ..Detail::default() },
        }))
    }

    fn segment(&self, trial: &Trial, _: f64, run: &Run, supervisor: &Supervisor) -> SegmentPlan {
        let fixed = self.request.steps();
        let usual_secs = |limit: f64| (SEGMENT_SHARE * limit).max(4.0 * self.validation_secs(trial, run));
        let secs = self.request.limits().secs.map(|limit| if fixed.is_some() { limit } else { usual_secs(limit) });
        SegmentPlan {
            allowance: Allowance {
                train_steps: Some(fixed.unwrap_or(FIRST_UPDATES.max(trial.train_steps / 2))),
                env_steps: None,
                secs: secs.zip(run.secs_left(supervisor)).map(|(secs, left)| secs.min(left)),
            },
            validation: Validation { episodes: self.prepared.sizes.validation_rows, ..Validation::default() },
            may_go_on: fixed.is_none(),
        }
    }

    fn train(&self, trial: &Trial, assignment: Assignment<Detail>, run: &Run) -> Result<Message, Failure> {
        let start = trial.detail.from.filter(|_| trial.segments == 0).map(|from| run.artifact(from));
        if start.is_some_and(<[u8]>::is_empty) {
            return Err(Failure::new(Cause::Stopped, "the model that it was to begin with has been outclassed"));
        }
        let segment = Segment {
            trial: trial.id,
            config: config_of(&trial.candidate).map_err(|problem| Failure::new(Cause::Settings, problem))?,
            seed: trial.seed,
            start: start.map(|bytes| bytes.to_vec().into()),
            assignment,
            validation_secs: self.validation_secs(trial, run),
            most_row_tokens: self.ledger.cap.map(|cap| self.prepared.sizes.most_row_tokens(&self.prepared.check, cap)),
        };
        Ok(self.dispatch.job(Work::Segment(segment.into())))
    }

    fn score(&self, subject: engine::Subject, request: ScoreRequest) -> Result<Message, Error> {
        let bytes = if let engine::Subject::Artifact(bytes) = subject { bytes.to_vec() } else { self.unchanged() };
        self.dispatch.scoring(Subject::Adapted(bytes.into()), request)
    }

    fn unchanged(&self) -> Vec<u8> {
        self.prepared.check.original.to_bytes()
    }

    /// Tries the commonest answers and replies as the reply to every row.
    fn review(&self, test: &mut Scores<Measures>, supervisor: &mut Supervisor) -> Result<(), Error> {
        let most = self.prepared.check.constants();
        if most == 0 {
            return Ok(());
        }
        let answers = self.prepared.check.commonest_answers.iter().take(most / 2).cloned();
        let replies = commonest(test.measures.replies.iter().map(|shown| shown.reply.as_str()), most);
        let mut texts = Vec::new();
        for (text, _) in answers.chain(replies) {
            if texts.len() < most && !texts.contains(&text) {
                texts.push(text);
            }
        }
        let rows =
            ScoreRequest { seeds: Seeds::new(Role::Test, 0), first: 0, episodes: test.values.len(), most_steps: None };
        let job_for = |index: usize, part| self.dispatch.scoring(Subject::Constant(texts[index].clone()), part);
        let results = supervisor.score::<Measures>(&vec![rows; texts.len()], 1, None, &job_for)?;
        let scored = texts.iter().cloned().zip(results.iter().map(|scores| mean(&scores.values)));
        test.measures.constant = scored.rev().max_by(|a, b| a.1.total_cmp(&b.1));
        Ok(())
    }

    fn conclude(&self, finding: Finding<Measures>, run: &Run) -> Result<Outcome, Error> {
        self.outcome(finding, run)
    }

    fn describe(request: &Request, run: &StoredRun, outcome: Option<&Outcome>) -> Result<Description, Error> {
        let validation = run.manifest.check::<Prepared>()?.and_then(|prepared| prepared.baseline);
        Ok(describe::describe(request, run, validation, outcome))
    }
}
