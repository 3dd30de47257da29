//! A simulator as the engine's problem. `train` is a search with one trial and nothing to choose.

mod conclude;
mod rewards;
mod strategy;

use std::path::{Path, PathBuf};

use rlsmith_base::{Cause, Error, Failure, Role, Seeds, mix};
use rlsmith_engine::store::Manifest;
use rlsmith_engine::{
    Assignment, Candidate, Description, Draft, Finding, Message, NewTrial, Plan, Problem, Product, Question,
    ScoreRequest, SegmentPlan, Setup, Start, Subject, Supervisor, Unanswered,
};
use rlsmith_env::Spaces;
use rlsmith_learn::Learner;
use rlsmith_policy::Policy;
use rlsmith_policy::internal::{FILE_NAME, Model};
use rlsmith_search::{Origin, Point};

use self::rewards::Redesign;
use crate::candidates::Candidates;
use crate::check::{self, EnvCheck};
use crate::detail::{Composition, Run, StoredRun, Trial, TrialDetail, candidate_of, config_of};
use crate::jobs::{Evaluation, Job, Keeping, Measures, Segment};
use crate::outcome::Outcome;
use crate::request::{Goal, Request};
use crate::reward_design::{Design, Designer};
use crate::sizing::Sizing;
use crate::spec::Baseline;
use crate::{describe, memory};

pub struct Control {
    request: Request,
    seed: u64,
    sizing: Sizing,
    candidates: Candidates,
    memory_per_job: u64,
    designer: Option<Designer>,
}

/// The stored check, or else a new one, which is then stored.
fn env_check(request: &Request, setup: &mut Setup, supervisor: &mut Supervisor) -> Result<EnvCheck, Error> {
    if let Some(stored) = EnvCheck::stored(setup.manifest)? {
        if setup.is_extended {
            // Failed trials would only show a missing environment once the budget is spent. A budget that is too
            // small even for this is refused afterwards, with the minimum.
            let budget_secs = supervisor.budget_secs.take();
            supervisor.complete::<Spaces>(Job::Open(stored.handling()).message())?;
            supervisor.budget_secs = budget_secs;
        }
        return Ok(stored);
    }
    let limits = &setup.budget.limits;
    let mut check = check::examine(
        supervisor,
        &request.env,
        limits,
        Job::Probe(check::probe_for(&request.env, limits, setup.seed)),
    )?;
    check.add_extras(&request.env, limits, supervisor)?;
    for problem in &check.problems {
        supervisor.observer.warning(problem);
    }
    let stored =
        serde_json::to_value(&check).map_err(|error| Error::Failed(format!("cannot store the check: {error}")));
    setup.check = Some(stored?);
    Ok(check)
}

impl Problem for Control {
    type Request = Request;
    type Detail = TrialDetail;
    type Measures = Measures;
    type Outcome = Outcome;

    const ARTIFACT_FILE: Option<&str> = Some(FILE_NAME);
    const FRESH_START: &str = ", from its best settings with `rlsmith fit ... --from`";

    fn defining_files(request: &Request, manifest: &Manifest) -> Vec<PathBuf> {
        let check = EnvCheck::stored(manifest).ok().flatten();
        let baseline = request.env.baseline.as_ref().and_then(Baseline::file);
        check.and_then(|check| check.facts.file).into_iter().chain(baseline).collect()
    }

    fn restore(candidate: &mut Candidate) -> Result<(), String> {
        *candidate = candidate_of(&config_of(candidate)?);
        Ok(())
    }

    fn verify_artifact(artifact: &[u8]) -> Result<(), String> {
        Policy::from_bytes(artifact).map(drop).map_err(|error| error.to_string())
    }

    fn verify_checkpoint(checkpoint: &Path) -> Result<(), String> {
        let bytes = std::fs::read(checkpoint).map_err(|error| error.to_string())?;
        Learner::verify(&bytes).map_err(|error| error.to_string())
    }

    fn prepare(request: &Request, setup: &mut Setup, supervisor: &mut Supervisor) -> Result<(Self, Plan), Error> {
        let check = env_check(request, setup, supervisor)?;
        supervisor.warnings.clone_from(&check.problems);
        if let Some(most) = check.most_workers.filter(|_| supervisor.has_every_core()) {
            supervisor.narrow_to(most);
        }
        let sizing = Sizing::new(request, check, setup, supervisor.width());
        if request.env.max_envs.is_some() {
            // The instances have been shared out, so workers that join a cluster later get none.
            supervisor.narrow_to(sizing.budget.workers);
        }
        let memory_per_job = supervisor.memory_per_job();
        let mut candidates = Candidates::new(request, &sizing).map_err(Error::Input)?;
        candidates.refuse_if_none_fits(&sizing, memory_per_job).map_err(Error::Input)?;
        let of_settings = request.training().into_iter().flat_map(|training| training.warnings.clone());
        for warning in candidates.warnings.drain(..).chain(of_settings) {
            supervisor.warn(warning);
        }
        let plan = Plan {
            strategy: strategy::choose(request, &sizing, &candidates, mix(setup.seed, u64::MAX)),
            lengths: sizing.lengths,
            product: Product::Artifact(sizing.costs),
            single_training: request.training().map(|training| training.steps),
        };
        let seed = setup.seed;
        Ok((Self { request: request.clone(), seed, sizing, candidates, memory_per_job, designer: None }, plan))
    }

    fn begin(&mut self, run: &Run, supervisor: &mut Supervisor) -> Result<Option<Question>, Error> {
        self.prepare_rewards(run, supervisor)
    }

    fn point(&self, trial: &Trial) -> Point {
        self.candidates.point(trial)
    }

    fn candidate(
        &mut self,
        mut start: Start,
        run: &Run,
        supervisor: &mut Supervisor,
    ) -> Result<Draft<TrialDetail>, Error> {
        let weights = self.candidates.weights(&start.point);
        let composition = match self.redesign(&mut start, run, supervisor)? {
            Redesign::Done(composition) => Composition { weights, ..composition },
            Redesign::Ask(question) => return Ok(Draft::Ask(question)),
            Redesign::Wait => return Ok(Draft::Wait),
        };
        let parent = match start.origin {
            Origin::Repeat { of } | Origin::Offspring { of, .. } => Some(&run.trials()[of]),
            _ => None,
        };
        let config =
            self.candidates.config(&start.point, &self.sizing, start.cost, parent.is_none()).map_err(Error::Input)?;
        let number = run.trials().len() as u64;
        Ok(Draft::Ready(NewTrial {
            candidate: candidate_of(&config),
            seed: if self.sizing.is_training { self.seed } else { mix(self.seed, number) >> 33 },
            planned_steps: match parent {
                Some(parent) => parent.planned_steps,
                None => self.sizing.planned_steps(&config, start.cost),
            },
            detail: TrialDetail { composition, ..TrialDetail::default() },
        }))
    }

    fn answered(
        &mut self,
        outcome: Result<(), Unanswered>,
        run: &Run,
        supervisor: &mut Supervisor,
    ) -> Result<Option<Question>, Error> {
        match &mut self.designer {
            Some(designer) => designer.answered(outcome, run, supervisor),
            None => Ok(None),
        }
    }

    fn segment(&self, trial: &Trial, cost: f64, run: &Run, supervisor: &Supervisor) -> SegmentPlan {
        let sizing = &self.sizing;
        let lengths = run.trials().iter().filter_map(|trial| Some(trial.best?.episode_steps));
        let lengths = lengths.chain(sizing.check.baseline.map(|baseline| baseline.episode_steps));
        SegmentPlan {
            allowance: sizing.allowance(trial, cost, run.steps_left(supervisor), run.secs_left(supervisor)),
            validation: sizing.validation(cost, lengths.fold(sizing.check.mean_episode_steps, f64::max)),
            may_go_on: sizing.may_go_on(trial, cost),
        }
    }

    fn train(&self, trial: &Trial, assignment: Assignment<TrialDetail>, _: &Run) -> Result<Message, Failure> {
        let unusable = |problem| Failure::new(Cause::Settings, problem);
        let check = &self.sizing.check;
        let config = config_of(&trial.candidate).map_err(unusable)?;
        let more_steps = assignment.plan.allowance.train_steps.unwrap_or(trial.train_steps.max(trial.planned_steps));
        memory::check_fit(&config, &check.spaces, trial.train_steps + more_steps, self.memory_per_job)
            .map_err(unusable)?;
        let segment = Segment {
            trial: trial.id,
            config,
            schedule: self.request.training().map_or(Vec::new(), |training| training.schedule.clone()),
            spaces: check.spaces.clone(),
            seed: trial.seed,
            planned_steps: trial.planned_steps,
            branches: matches!(trial.origin, Origin::Offspring { .. }) && trial.train_steps == 0,
            seeds: Seeds::new(Role::Validation, self.seed),
            episode_cap: check.episode_cap,
            by_metric: self.request.env.metric.is_some(),
            failed_score: check.failed_score(),
            handling: check.handling(),
            has_baseline: self.request.env.baseline.is_some() && check.spaces.agents.is_none(),
            keeps_endings: matches!(&self.request.goal, Goal::Fit(search) if matches!(search.design, Some(Design::Llm(_)))),
            one_instance: self.sizing.takes_turns(),
            plan: assignment.plan,
            so_far: assignment.so_far,
        };
        Ok(Job::Segment(Box::new(segment)).message())
    }

    /// A policy that can sample its actions is tried both ways.
    fn variant(&self, artifact: &[u8]) -> Option<Vec<u8>> {
        let policy = Policy::from_bytes(artifact).ok().filter(|policy| policy.model().head.can_sample())?;
        Some(Policy::from_model(Model { samples: !policy.samples(), ..policy.model().clone() }).to_bytes())
    }

    fn score(&self, subject: Subject, request: ScoreRequest) -> Result<Message, Error> {
        let check = &self.sizing.check;
        let mut evaluation = Evaluation {
            failed_score: Some(check.failed_score()),
            handling: check.handling(),
            plays_baseline: matches!(subject, Subject::Incumbent),
            // A game that is lost to random play shows a flaw, which a better opponent would find every time.
            avoids_losses: check.is_won_or_lost
                && self.request.env.baseline.is_none()
                && self.request.env.metric.is_none(),
            ..Evaluation::new(request, check.episode_cap, self.request.env.metric.is_some())
        };
        if let Subject::Artifact(policy) = subject {
            evaluation.policy = policy.to_vec();
            if request.seeds.role() == Role::Test {
                evaluation.keeping = Keeping::Behaviour;
            }
        }
        Ok(Job::Evaluate(evaluation).message())
    }

    fn conclude(&self, finding: Finding<Measures>, run: &Run) -> Result<Outcome, Error> {
        self.outcome(finding, run)
    }

    fn describe(request: &Request, run: &StoredRun, outcome: Option<&Outcome>) -> Result<Description, Error> {
        describe::describe(request, run, outcome)
    }
}
