//! A study as the engine's problem. Its product is settings, which are tested by training them again.

use std::path::{Path, PathBuf};

use rlsmith_base::{Error, Failure, Role, Seeds, mix, text};
use rlsmith_engine::store::Manifest;
use rlsmith_engine::{
    Assignment, Candidate, Description, Direction, Draft, Finding, Message, NewTrial, Plan, Problem, Product, Run,
    Setup, Start, StoredRun, Supervisor, Trial,
};
use rlsmith_search::{ConditionalSpace, Lengths, Origin, Point, Pruning, Tuner};

use crate::command::{Placeholders, SETTINGS_FILE, expand};
use crate::describe;
use crate::job::{CommandJob, Cutoff};
use crate::study::{ALGORITHM, Request, Tuned};

pub struct External {
    request: Request,
    seed: u64,
    space: ConditionalSpace,
}

impl External {
    /// What a sampled trial must have reached by the point of pruning.
    fn cutoff(&self, trial: &Trial, run: &Run<()>) -> Option<Cutoff> {
        let study = &self.request.study;
        let length = study.length.filter(|_| study.prune && trial.origin == Origin::Sampled)?;
        let step = (Tuner::PRUNING.at * length as f64).ceil() as u64;
        let direction = study.direction();
        let best_by_then = |rival: &Trial| {
            let reached = rival.curve.iter().position(|point| point.train_steps >= step)?;
            let scores = rival.curve[..=reached].iter().filter_map(|point| point.validation);
            scores.map(|score| direction.sign() * score).reduce(f64::max)
        };
        let rivals = run.searched().filter(|rival| !rival.is_repeat()).filter_map(best_by_then).collect();
        // Where trials are counted, a pruned one makes room for no other.
        let keep = if study.limits.trials.is_some() { Pruning::USUAL.keep } else { Tuner::PRUNING.keep };
        Some(Cutoff { step, merit: Pruning { keep, ..Tuner::PRUNING }.cutoff(rivals)?, direction })
    }
}

impl Problem for External {
    type Request = Request;
    type Detail = ();
    type Measures = ();
    type Outcome = Tuned;

    fn direction(request: &Request) -> Direction {
        request.study.direction()
    }

    fn defining_files(request: &Request, _: &Manifest) -> Vec<PathBuf> {
        request.study.files.iter().take(1).cloned().collect()
    }

    fn prepare(request: &Request, setup: &mut Setup, _: &mut Supervisor) -> Result<(Self, Plan), Error> {
        let space = request.study.read_space().map_err(|(_, problem)| Error::Input(problem))?;
        let strategy =
            Box::new(Tuner::new(space.family(), space.point(&Default::default()), mix(setup.seed, u64::MAX)));
        let product = Product::Settings { test_seeds: request.study.test_seeds, runs_each: 1.0 };
        let plan = Plan { strategy, lengths: Lengths::Fixed(None), product, single_training: None };
        Ok((Self { request: request.clone(), seed: setup.seed, space }, plan))
    }

    fn point(&self, trial: &Trial) -> Point {
        self.space.point(&trial.candidate.values)
    }

    fn candidate(&mut self, start: Start, run: &Run<()>, _: &mut Supervisor) -> Result<Draft<()>, Error> {
        Ok(Draft::Ready(NewTrial {
            candidate: Candidate { algorithm: ALGORITHM.into(), values: self.space.applying(&start.point) },
            seed: Seeds::new(Role::Training, self.seed).skip(run.trials().len() as u64).draw(),
            planned_steps: self.request.study.length.unwrap_or(0),
            detail: (),
        }))
    }

    fn train(&self, trial: &Trial, _: Assignment<()>, run: &Run<()>) -> Result<Message, Failure> {
        let study = &self.request.study;
        Ok(Message::new(&CommandJob {
            command: study.command.clone(),
            working_folder: self.request.folder.clone(),
            settings: trial.candidate.values.clone(),
            seed: trial.seed,
            length: study.length,
            timeout_secs: study.trial_timeout_secs.unwrap_or(study.usual_timeout_secs),
            cutoff: self.cutoff(trial, run),
            reuses: study.reuse_workers,
        }))
    }

    fn conclude(&self, finding: Finding, run: &Run<()>) -> Result<Tuned, Error> {
        let study = &self.request.study;
        let evidence = finding.evidence;
        let settings = &run.trials()[evidence.best_trial].candidate.values;
        let settings_file = &run.trial_folder(evidence.best_trial).join(SETTINGS_FILE);
        let given = Placeholders { settings, seed: 0, length: study.length, folder: Path::new("."), settings_file };
        let words = expand(&study.command, &given);
        let (test_trials, test_scores) = run.retrainings().filter_map(|trial| Some((trial.id, trial.score()?))).unzip();
        Ok(Tuned {
            run: run.folder().into(),
            study: self.request.name.clone(),
            algorithm: ALGORITHM.into(),
            config: settings.clone(),
            trials: run.searched().count(),
            failed_trials: run.searched().filter(|trial| trial.has_failed_by_fault()).count(),
            best_trial: evidence.best_trial,
            env_steps: finding.env_steps,
            wall_secs: finding.wall_secs,
            test: evidence.test,
            test_scores,
            test_trials,
            seed_scores: evidence.seed_scores,
            warnings: finding.warnings,
            edited: None,
            retrain: (!words.is_empty()).then(|| text::command_line(&words)),
        })
    }

    fn describe(request: &Request, run: &StoredRun<()>, tuned: Option<&Tuned>) -> Result<Description, Error> {
        Ok(describe::describe(request, run, tuned))
    }
}
