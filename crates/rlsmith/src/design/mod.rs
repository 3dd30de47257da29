//! Designs reward formulas. Whatever proposes one, it is judged on the task's own score, never on what it pays.

mod analysis;
mod critic;
mod dialogue;
mod primitives;

use std::time::Instant;

use rlsmith_base::{Error, mix};
use serde::{Deserialize, Serialize};

use self::dialogue::Dialogue;
pub use self::dialogue::LanguageModel;
use self::primitives::Primitives;
use crate::crew::Crew;
use crate::store::Store;
use crate::task::Task;
use crate::trial::{Composition, Trial};

pub(crate) use self::analysis::Farming;
pub(crate) use self::critic::Critic;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Design {
    Search,
    Llm(LanguageModel),
}

impl Design {
    /// From the options as the command line and Python take them.
    pub fn from_options(kind: Option<&str>, model: LanguageModel) -> Result<Option<Self>, String> {
        match kind {
            Some("llm") => Ok(Some(Self::Llm(model))),
            _ if model != LanguageModel::default() => {
                let flags = "--llm-url, --llm-model, --llm-timeout and --feedback";
                Err(format!("{flags} are for --design-reward llm; add it, or leave them out"))
            }
            Some("search") => Ok(Some(Self::Search)),
            Some(other) => Err(format!("there is no way `{other}` to design a reward; use search or llm")),
            None => Ok(None),
        }
    }

    pub(crate) fn validate(&self) -> Result<(), String> {
        if let Self::Llm(model) = self { model.validate() } else { Ok(()) }
    }
}

/// What a designer may look at and wait with.
pub(crate) struct Desk<'a, 'b> {
    pub trials: &'a [Trial],
    pub store: &'a Store,
    pub crew: &'a mut Crew<'b>,
    /// When the search ends, if it does at a time.
    pub deadline: Option<Instant>,
    pub warnings: Vec<String>,
}

pub(crate) struct Designer {
    critic: Critic,
    method: Method,
}

enum Method {
    Search { primitives: Primitives, learns: bool, seed: u64 },
    Llm(Dialogue),
}

impl Designer {
    /// Unless it `learns`, the search draws its formulas at random: the baseline to beat.
    pub fn new(
        design: &Design,
        critic: Critic,
        task: &Task,
        metric: Option<&str>,
        learns: bool,
        seed: u64,
    ) -> Result<Self, Error> {
        let method = match design {
            Design::Search => {
                Method::Search { primitives: Primitives::new(&critic).map_err(Error::Input)?, learns, seed }
            }
            Design::Llm(_) if task.goal.is_empty() => {
                return Err(Error::Input(
                    "a language model must be told the goal; name a task file with `goal = \"...\"` as the environment"
                        .into(),
                ));
            }
            Design::Llm(model) => Method::Llm(Dialogue::new(model.clone(), task, metric, &critic)),
        };
        Ok(Self { critic, method })
    }

    /// A formula that no trial has had, or `None` if it has none to offer.
    pub fn propose(&mut self, desk: &mut Desk) -> Result<Option<(String, Composition)>, Error> {
        match &mut self.method {
            Method::Llm(dialogue) => dialogue.propose(&self.critic, desk),
            Method::Search { primitives, learns, seed } => {
                let trials = desk.trials;
                // Trials that were trained on are compared by what they had when their first stretch ended.
                let first_score = |trial: &Trial| match trial.segments {
                    1 => trial.score().or(trial.has_failed().then_some(f64::MIN)),
                    _ => trial
                        .curve
                        .iter()
                        .take(trial.curve.len() / trial.segments.max(1))
                        .filter_map(|point| point.validation)
                        .reduce(f64::max),
                };
                let composed = trials.iter().filter(|trial| *learns && !trial.composition.terms.is_empty());
                let scored: Vec<_> =
                    composed.filter_map(|trial| Some((&trial.composition.terms[..], first_score(trial)?))).collect();
                let terms = primitives.composer().propose(&scored, mix(*seed, trials.len() as u64), |terms| {
                    primitives.are_usable(terms)
                        && trials.iter().all(|trial| trial.composition.terms != terms)
                        && self.critic.review(&primitives.formula(terms)).is_ok()
                });
                Ok(terms.map(|terms| (primitives.formula(&terms), Composition { terms, ..Composition::default() })))
            }
        }
    }
}
