//! A study's outer loop: search, race the finalists, and then train the winner again on seeds that it has never had.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use rlsmith_base::{Cause, Error, Failure, Role, Seeds, mix, text};
use rlsmith_search as search;
use rlsmith_search::statistics::mean;
use rlsmith_search::{Budget, Lengths, Origin, Proposal, Race, Sampler, State, best_by_mean, seeds_of};

use super::{ALGORITHM, Space, Study, Tuned};
use crate::crew::{News, POLL};
use crate::executor::Event;
use crate::report::tensorboard;
use crate::request::Goal;
use crate::run::Sitting;
use crate::store::Tally;
use crate::trial::{Stint, Trial, Values};
use crate::work::{Attempt, Cutoff, Job, Output};

/// As in `fit`: at this share of its length, a sampled trial in the worse half is stopped.
const PRUNED_AT: f64 = 0.3;
const FEWEST_RIVALS: usize = 5;
/// Failures with no success before them, after which the trainer is taken never to work.
const HOPELESS: usize = 8;
/// The most of a budget that is kept back for the test, and that one trial gets unless the study says.
const TEST_SHARE: f64 = 0.5;
const TRIAL_SHARE: f64 = 0.25;
const UNBUDGETED_TRIAL_SECS: f64 = 3600.0;

pub(super) struct Driver<'a> {
    pub sitting: Sitting<'a, Values>,
    pub study: Study,
    space: Space,
    race: Race,
    /// The trials as the strategy sees them.
    pub history: Vec<search::Trial>,
    lanes: BTreeMap<usize, usize>,
    /// Trials that were running when an earlier sitting ended.
    paused: BTreeSet<usize>,
    /// In this sitting, so that a trainer that has been mended gets a new chance.
    failures: usize,
    pub warnings: Vec<String>,
}

pub(crate) fn work(mut sitting: Sitting<Values>) -> Result<Tuned, Error> {
    let Goal::Tune(study) = &mut sitting.manifest.request.goal else { unreachable!("only a study is sent here") };
    // A short extension of a long study must not make its trials time out.
    study.usual_timeout_secs =
        study.limits.secs.map_or(UNBUDGETED_TRIAL_SECS, |limit| TRIAL_SHARE * limit).max(study.usual_timeout_secs);
    let study = study.clone();
    sitting.store.write_manifest(&sitting.manifest)?;
    let space = Space::read(&study.space).map_err(|(_, problem)| Error::Input(problem))?;
    let race = Race {
        families: vec![space.family()],
        portfolio: vec![space.point(&Default::default())],
        sampler: Sampler::Tpe,
        lengths: Lengths::Fixed(None),
        baseline: f64::MIN,
        seed: mix(sitting.manifest.request.seed, u64::MAX),
    };
    let paused = sitting.trials.iter().filter(|trial| trial.stint.is_some()).map(|trial| trial.id).collect();
    let mut driver = Driver {
        sitting,
        study,
        space,
        race,
        history: vec![],
        lanes: BTreeMap::new(),
        paused,
        failures: 0,
        warnings: vec![],
    };
    driver.history = driver.sitting.trials.iter().map(|trial| driver.view(trial)).collect();
    let tested = driver.tests().next().map(|trial| trial.origin);
    let winner = match tested {
        Some(Origin::Repeat { of }) => of,
        _ => driver.search()?,
    };
    driver.test(winner)?;
    driver.close(winner)
}

impl Driver<'_> {
    fn view(&self, trial: &Trial<Values>) -> search::Trial {
        let is_seen = trial.test_round.is_none();
        search::Trial {
            point: self.space.point(&trial.config.values),
            origin: trial.origin,
            // Here a crash or a hang is held against the settings, since they are all that differs.
            state: match trial.state() {
                _ if !is_seen => State::Lost,
                State::Lost if trial.failures.iter().any(|failure| !failure.is_stop()) => State::Failed,
                state => state,
            },
            cost: if trial.is_pruned { PRUNED_AT } else { f64::from(is_seen) },
            score: trial.score().filter(|_| is_seen && !trial.is_pruned).map(|score| self.study.sign() * score),
            curve: vec![],
            extendable: false,
            segments: trial.segments,
        }
    }

    pub fn searched(&self) -> impl Iterator<Item = &Trial<Values>> {
        self.sitting.trials.iter().filter(|trial| trial.test_round.is_none())
    }

    pub fn tests(&self) -> impl Iterator<Item = &Trial<Values>> {
        self.sitting.trials.iter().filter(|trial| trial.test_round == Some(self.sitting.manifest.round))
    }

    fn leader(&self) -> Option<usize> {
        let scored = self.history.iter().enumerate().filter_map(|(id, trial)| Some((id, trial.score?)));
        scored.rev().max_by(|a, b| a.1.total_cmp(&b.1)).map(|(id, _)| id)
    }

    /// How long a whole trial of the likely winner takes, with a margin; 0 until one has finished.
    fn trial_secs(&self) -> f64 {
        let Some(leader) = self.leader() else { return 0.0 };
        1.1 * mean(
            &seeds_of(&self.history, leader)
                .into_iter()
                .map(|seed| &self.sitting.trials[seed])
                .filter(|trial| trial.best.is_some())
                .map(|trial| trial.secs)
                .collect::<Vec<_>>(),
        )
    }

    /// When the search must end, on the run's clock.
    fn end_secs(&self) -> Option<f64> {
        let rounds = self.study.test_seeds.div_ceil(self.sitting.crew.pool.len() as u64) as f64;
        self.study
            .limits
            .secs
            .map(|limit| limit - (rounds * self.trial_secs() + (0.02 * limit).min(1.0)).min(TEST_SHARE * limit))
    }

    fn propose(&mut self) -> Option<usize> {
        let (now, count, end) = (self.sitting.clock.secs(), self.searched().count() as u64, self.end_secs());
        let has_worked = self.searched().any(|trial| trial.best.is_some());
        let is_hopeless = !has_worked && self.failures >= HOPELESS;
        let shares = [
            end.map(|end| (now + self.trial_secs()) / end),
            self.study.limits.trials.map(|limit| count as f64 / limit as f64),
        ];
        let used = shares.into_iter().flatten().fold(0.0, f64::max);
        let budget = Budget { used, reach: 1.0, may_start: used < 1.0 && !is_hopeless };
        let Proposal::Start { point, origin, .. } = self.race.next(&self.history, budget) else { return None };
        let seed =
            Seeds::new(Role::Training, self.sitting.manifest.request.seed).skip(self.history.len() as u64).draw();
        Some(self.add(Trial::new(
            self.history.len(),
            Values { algorithm: ALGORITHM.into(), values: self.space.applying(&point) },
            seed,
            origin,
            0,
        )))
    }

    pub fn add(&mut self, trial: Trial<Values>) -> usize {
        let trial = Trial { stint: Some(Stint::default()), planned_steps: self.study.length.unwrap_or(0), ..trial };
        self.history.push(self.view(&trial));
        self.sitting.trials.push(trial);
        self.history.len() - 1
    }

    /// The median of what the earlier sampled trials had reached by the same step.
    fn cutoff(&self, trial: &Trial<Values>) -> Option<Cutoff> {
        let step = (PRUNED_AT
            * self.study.length.filter(|_| self.study.prune && trial.origin == Origin::Sampled)? as f64)
            .ceil() as u64;
        let sign = self.study.sign();
        let best_by_then = |rival: &Trial<Values>| {
            let reached = rival.curve.iter().position(|point| point.train_steps >= step)?;
            rival.curve[..=reached].iter().filter_map(|point| Some(sign * point.validation?)).reduce(f64::max)
        };
        let mut rivals: Vec<f64> = self
            .searched()
            .filter(|rival| !matches!(rival.origin, Origin::Repeat { .. }))
            .filter_map(best_by_then)
            .collect();
        rivals.sort_by(f64::total_cmp);
        (rivals.len() >= FEWEST_RIVALS).then(|| Cutoff { step, score: sign * rivals[(rivals.len() - 1) / 2], sign })
    }

    fn submit(&mut self, lane: usize, id: usize) -> Result<(), Error> {
        // Stored first, so that a crash now cannot make the strategy choose differently.
        self.commit(Some(id))?;
        let trial = &self.sitting.trials[id];
        let attempt = Attempt {
            command: self.study.command.clone(),
            working_folder: self.sitting.manifest.request.env.folder.clone(),
            folder: self.sitting.store.trial_folder(id),
            settings: trial.config.values.clone(),
            seed: trial.seed,
            length: self.study.length,
            timeout_secs: self.study.trial_timeout_secs.unwrap_or(self.study.usual_timeout_secs),
            cutoff: self.cutoff(trial),
        };
        self.lanes.insert(lane, id);
        self.sitting.crew.pool.submit(lane, Job::Attempt(Box::new(attempt)));
        Ok(())
    }

    pub fn commit(&mut self, id: Option<usize>) -> Result<(), Error> {
        let Sitting { store, trials, clock, manifest, .. } = &mut self.sitting;
        let trial = id.map(|id| &trials[id]);
        store.commit(trial, Tally { wall_secs: clock.total_secs(), env_steps: 0 })?;
        trial
            .filter(|_| manifest.request.extras.tensorboard)
            .map_or(Ok(()), |trial| tensorboard::write(&store.folder, trial))
    }

    fn handle(&mut self, lane: usize, event: Event) -> Result<(), Error> {
        let Some(&id) = self.lanes.get(&lane) else { return Ok(()) };
        let trial = &mut self.sitting.trials[id];
        match event {
            Event::Snapshot(report) => {
                trial.stint = Some(Stint { progress: report.progress, ..Stint::default() });
                return self.commit(Some(id));
            }
            Event::Done(Ok(Output::Trained(report))) => {
                trial.absorb(&report.progress);
                trial.is_pruned = !report.progress.finished;
            }
            Event::Done(Ok(_)) => unreachable!("an attempt gives its own output"),
            Event::Done(Err(failure)) if failure.ends_run() => return Err(failure.into()),
            Event::Done(Err(failure)) => {
                self.failures += usize::from(!failure.is_stop());
                trial.failures.push(failure);
            }
        }
        (trial.stint, trial.scored_secs) = (None, Some(self.sitting.clock.total_secs()));
        self.lanes.remove(&lane);
        self.history[id] = self.view(&self.sitting.trials[id]);
        let leader = self.leader();
        let Sitting { crew, trials, .. } = &mut self.sitting;
        crew.observer.trial(&News::of(&trials[id], leader == Some(id)));
        crew.status.trials = trials.iter().filter(|trial| trial.stint.is_none()).count();
        crew.status.best = leader.and_then(|leader| Some((trials[leader].score()?, "")));
        self.commit(Some(id))
    }

    /// Keeps the lanes busy with what `next` offers, until it has nothing more or `is_over` says so.
    pub fn drive(
        &mut self,
        mut next: impl FnMut(&mut Self) -> Option<usize>,
        is_over: impl Fn(&Self) -> bool,
    ) -> Result<(), Error> {
        let (mut stopped_at, mut has_news, mut ticks) = (None, true, 0u32);
        loop {
            if stopped_at.is_none() && is_over(self) {
                stopped_at = Some(Instant::now());
            }
            while let Some(lane) = self.sitting.crew.pool.idle_lane().filter(|_| has_news && stopped_at.is_none()) {
                let Some(id) = self.paused.pop_first().or_else(|| next(self)) else { break };
                self.submit(lane, id)?;
            }
            let Sitting { crew, clock, .. } = &mut self.sitting;
            let shares = [
                self.study.limits.secs.map(|limit| clock.secs() / limit),
                self.study.limits.trials.map(|limit| crew.status.trials as f64 / limit as f64),
            ];
            crew.status.done = shares.into_iter().flatten().fold(0.0, f64::max).min(1.0);
            if crew.report() {
                return self.interrupt();
            } else if !crew.pool.is_busy() || stopped_at.is_some_and(|at| !crew.enforce(at)) {
                break;
            }
            let (width, event) = (crew.pool.len(), crew.pool.next_event(POLL));
            (has_news, ticks) = (event.is_some() || crew.pool.len() != width, ticks + 1);
            match event {
                Some((lane, event)) => self.handle(lane, event)?,
                None if ticks % 20 == 0 => self.commit(None)?,
                None => {}
            }
        }
        for id in std::mem::take(&mut self.paused).into_iter().chain(self.lanes.values().copied()).collect::<Vec<_>>() {
            self.lanes.insert(usize::MAX, id);
            self.handle(usize::MAX, Event::Done(Err(Failure::new(Cause::Stopped, "the budget ended first"))))?;
        }
        self.lanes.clear();
        Ok(())
    }

    /// Trials that are still running stay as they are stored, and start again when the run is resumed.
    fn interrupt(&mut self) -> Result<(), Error> {
        self.sitting.crew.pool.stop_jobs();
        let asked = Instant::now();
        while self.sitting.crew.pool.is_busy() && asked.elapsed().as_secs_f64() < self.sitting.crew.pool.stopping_secs()
        {
            if let Some((lane, event @ Event::Done(Ok(_)))) = self.sitting.crew.pool.next_event(POLL) {
                self.handle(lane, event)?;
            }
        }
        self.commit(None)?;
        Err(rlsmith_base::interrupted(None))
    }

    fn search(&mut self) -> Result<usize, Error> {
        self.sitting.crew.status.phase = "searching";
        self.drive(Self::propose, |driver| driver.end_secs().is_some_and(|end| driver.sitting.clock.secs() > end))?;
        best_by_mean(&self.history).ok_or_else(|| {
            match self.searched().flat_map(|trial| &trial.failures).filter(|failure| !failure.is_stop()).last() {
                Some(failure) => Error::Environment(format!(
                    "none of {} succeeded. In the last, {}",
                    text::counted(self.history.len(), "trial"),
                    failure.message
                )),
                None => Error::Input(
                    "the budget ran out before any trial had finished; give a larger one, or a shorter length".into(),
                ),
            }
        })
    }
}
