//! A run that is going on: its trials, its folder and its plan.

mod spending;

use std::path::{Path, PathBuf};

use rlsmith_base::Error;
use rlsmith_search::{self as search, Lengths, Point, State, Strategy};
use serde::de::DeserializeOwned;

use crate::budget::{Budget, Limits};
use crate::history::History;
use crate::plan::{Plan, Product};
use crate::store::{ArtifactKey, Store};
use crate::trial::{Detail, Direction, Merit, Trial, TrialStatus};

/// What every kind of problem is run with.
#[derive(Clone, Default)]
pub struct Options {
    pub limits: Limits,
    pub seed: u64,
    pub tensorboard: bool,
}

pub struct Run<'a, D> {
    pub(crate) store: &'a mut Store,
    pub(crate) history: History<D>,
    pub(crate) plan: Plan,
    pub(crate) budget: Budget,
    pub(crate) options: Options,
    pub(crate) direction: Direction,
    pub(crate) round: u64,
}

impl<D: Detail> Run<'_, D> {
    /// As the user gave it.
    pub fn folder(&self) -> &Path {
        &self.store.folder
    }

    /// Where a trial leaves its files, if the product is settings.
    pub fn trial_folder(&self, trial: usize) -> PathBuf {
        self.store.trial_folder(trial)
    }

    /// The stored answer to the question of this name.
    pub fn answer<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>, Error> {
        self.store.read_exchange(name)
    }

    /// Writes a JSON file that goes with the result.
    pub fn attach(&self, name: &str, contents: &impl serde::Serialize) -> Result<(), Error> {
        self.store.write_attachment(name, contents)
    }

    /// Whether nothing that took any work is in it.
    pub fn is_blank(&self) -> bool {
        self.store.is_blank()
    }

    pub fn trials(&self) -> &[Trial<D>] {
        self.history.trials()
    }

    /// A trial's best, or nothing once it has fallen too far behind to be kept.
    pub fn artifact(&self, trial: usize) -> &[u8] {
        self.store.artifacts.get(ArtifactKey::best(trial))
    }

    /// The trials without those of tests.
    pub fn searched(&self) -> impl DoubleEndedIterator<Item = &Trial<D>> {
        self.trials().iter().filter(|trial| trial.is_searched())
    }

    /// The trainings of this round's test.
    pub fn retrainings(&self) -> impl Iterator<Item = &Trial<D>> {
        self.trials().iter().filter(|trial| trial.test_round == Some(self.round))
    }

    /// The trials whose artifacts are still kept, best first.
    pub(crate) fn ranking(&self) -> Vec<&Trial<D>> {
        let kept = self.store.artifacts.keys().filter(|key| !key.under_way);
        let mut ranking: Vec<_> = kept.filter_map(|key| self.trials().get(key.trial)).collect();
        ranking.sort_by(|a, b| self.merit(b).total_cmp(&self.merit(a)));
        ranking
    }

    /// The share of the budget that had gone into a trial's best artifact; 0 where all trials have one length.
    pub(crate) fn training_behind(&self, trial: &Trial<D>) -> f64 {
        let Some(best) = trial.best.filter(|_| matches!(self.plan.lengths, Lengths::Adaptive { .. })) else {
            return 0.0;
        };
        let share = best.train_steps as f64 / (trial.inherited_steps + trial.train_steps).max(1) as f64;
        share * self.budget.share(trial.env_steps as f64, trial.secs)
    }

    /// [`ranking`](Self::ranking), but with the most trained artifact second at worst. Validation is thorough only
    /// in long trials, so lucky short ones may all be ahead of it.
    pub(crate) fn contenders(&self) -> Vec<&Trial<D>> {
        let mut contenders = self.ranking();
        let training = |place: &usize| self.training_behind(contenders[*place]);
        let most_trained = (0..contenders.len()).rev().max_by(|a, b| training(a).total_cmp(&training(b)));
        let is_far_ahead = |place: &usize| *place > 1 && training(place) > 1.5 * training(&0);
        if let Some(place) = most_trained.filter(is_far_ahead) {
            contenders[1..=place].rotate_right(1);
        }
        contenders
    }

    /// The trial with the best score; of equals, the earliest.
    pub fn leader(&self) -> Option<&Trial<D>> {
        if self.plan.has_artifacts() {
            return self.ranking().first().copied();
        }
        let finished = self.searched().filter(|trial| matches!(trial.status, TrialStatus::Finished));
        finished.rev().max_by(|a, b| self.merit(a).total_cmp(&self.merit(b)))
    }

    pub(crate) fn merit(&self, trial: &Trial<D>) -> Merit {
        Merit::of(self.direction, trial.best)
    }

    /// Asks the strategy something about the trials as they stand.
    pub(crate) fn consult<T>(
        &mut self,
        point_of: impl Fn(&Trial<D>) -> Point,
        question: impl FnOnce(&dyn Strategy, &[search::Trial]) -> T,
    ) -> T {
        let views = self.history.views(|trial| view(trial, point_of(trial), &self.plan, &self.budget, self.direction));
        question(self.plan.strategy.as_ref(), views)
    }
}

/// The returns of a trial's training episodes by its cost, where they say how far it has come in an open-ended training.
fn practice<D: Detail>(trial: &Trial<D>, plan: &Plan, budget: &Budget) -> Vec<(f64, f64)> {
    let counts = matches!(
        (plan.product, plan.lengths),
        (Product::Artifact(costs), Lengths::Adaptive { .. }) if costs.follows_training
    );
    let points = trial.curve.iter().filter(|_| counts);
    points
        .filter_map(|point| Some((budget.share(point.env_steps as f64, point.secs), point.training_return?)))
        .collect()
}

/// A trial as a strategy sees it.
fn view<D: Detail>(
    trial: &Trial<D>,
    point: Point,
    plan: &Plan,
    budget: &Budget,
    direction: Direction,
) -> search::Trial {
    let mut view = search::Trial {
        point,
        origin: trial.origin,
        state: State::Lost,
        cost: 0.0,
        score: None,
        curve: Vec::new(),
        practice: Vec::new(),
        error: 0.0,
        extendable: trial.checkpoint.is_some(),
        segments: trial.segments,
    };
    if !trial.is_searched() {
        return view;
    }
    let is_settings_fault = if plan.has_artifacts() {
        trial.failures.last().is_some_and(|failure| !failure.is_transient() && !failure.is_stop())
    } else {
        trial.has_failed_by_fault()
    };
    view.state = match trial.status {
        TrialStatus::Running(_) => State::Running,
        TrialStatus::Finished | TrialStatus::Pruned => State::Idle,
        TrialStatus::Failed if is_settings_fault => State::Failed,
        TrialStatus::Failed => State::Lost,
    };
    view.score = trial.score().filter(|_| !trial.is_pruned()).map(|_| Merit::of(direction, trial.best).flat());
    if !plan.has_artifacts() {
        // Such a trial need not count its steps at all, and is then taken to have reported at even intervals.
        view.cost = if trial.is_pruned() { search::Tuner::PRUNING.at } else { 1.0 };
        let last_step = trial.curve.last().map_or(0, |point| point.train_steps);
        let length = if trial.is_pruned() { trial.planned_steps } else { last_step };
        for (number, point) in (1..).zip(&trial.curve) {
            let share = match length {
                0 => f64::from(number) / trial.curve.len() as f64,
                _ => point.train_steps as f64 / length as f64,
            };
            view.curve.extend(point.validation.map(|score| (share, direction.sign() * score)));
        }
        return view;
    }
    let cost = |train_steps: u64, env_steps: u64, secs: f64| match plan.lengths {
        Lengths::Fixed(_) => train_steps as f64 / trial.planned_steps.max(1) as f64,
        Lengths::Adaptive { .. } => budget.share(env_steps as f64, secs),
    };
    view.cost = cost(trial.train_steps, trial.env_steps, trial.secs);
    view.error = trial.best.and_then(|best| best.score).map_or(0.0, |score| score.error());
    view.practice = practice(trial, plan, budget);
    let floor = if let Product::Artifact(costs) = plan.product { direction.sign() * costs.baseline.mean } else { 0.0 };
    for point in &trial.curve {
        if let Some(score) = point.validation.map(|score| direction.sign() * score) {
            // A curve is read for its rise, so nearing the limits must show as one.
            let lost = (score - floor).abs() * point.excess / (1.0 + point.excess);
            view.curve.push((cost(point.train_steps, point.env_steps, point.secs), score - lost));
        }
    }
    view
}
