//! The reward formulas of a run: how each scored, and which were farmed.

use std::collections::HashSet;

use rlsmith_base::text::score;
use rlsmith_engine::report::{chart, line};
use rlsmith_env::formula::Formula;
use serde::Serialize;
use serde_json::{Value, json};

use crate::detail::{StoredRun, Trial, formula_of};
use crate::reward_design::Farming;

const BEST_SHOWN: usize = 6;
const FARMED_SHOWN: usize = 4;

#[derive(Serialize)]
pub(super) struct Rewards {
    tried: usize,
    farmed: usize,
    /// The winner first.
    rows: Vec<Row>,
}

#[derive(Serialize)]
struct Row {
    trial: usize,
    score: Option<String>,
    /// `None` for the environment's own reward.
    formula: Option<String>,
    farming: Option<String>,
}

pub(super) fn farming(trial: &Trial, random_score: Option<f64>) -> Option<Farming> {
    Farming::of(trial, Some(random_score?))
}

/// Each formula once, at its best trial. `None` if the run had none.
pub(super) fn of(run: &StoredRun, random_score: Option<f64>) -> Option<Rewards> {
    run.trials.iter().find_map(formula_of)?;
    let mut seen = HashSet::new();
    let mut ranking = run.ranking();
    ranking.retain(|trial| seen.insert(formula_of(trial)));
    let mut rewards = Rewards { tried: ranking.len(), farmed: 0, rows: Vec::new() };
    for (place, trial) in ranking.into_iter().enumerate() {
        let farming = farming(trial, random_score).map(|farming| farming.to_string());
        rewards.farmed += usize::from(farming.is_some());
        if place < BEST_SHOWN || formula_of(trial).is_none() || (farming.is_some() && rewards.farmed <= FARMED_SHOWN) {
            let formula =
                formula_of(trial).map(|text| if text.contains('#') { text.into() } else { text.replace("; ", "\n") });
            rewards.rows.push(Row { trial: trial.id, score: trial.score().map(score), formula, farming });
        }
    }
    Some(rewards)
}

/// What each of the leader's terms paid as it trained.
pub(super) fn terms(run: &StoredRun) -> Value {
    let Some((trial, Ok(formula))) = run.leader().and_then(|trial| Some((trial, Formula::parse(formula_of(trial)?))))
    else {
        return json!({});
    };
    let term = |(index, name): (usize, &str)| {
        line(
            name,
            trial.curve.iter().filter_map(|point| {
                Some(((trial.inherited_steps + point.train_steps) as f64, *point.terms.get(index)?))
            }),
        )
    };
    chart(formula.term_names().enumerate().map(term).collect(), "Training steps", "Pay for an episode")
}
