//! Designs reward formulas. Whatever proposes one, it is judged on the task's own score, never on what it pays.

mod analysis;
mod critic;
mod dialogue;
mod grammar;
mod primitives;

use rlsmith_base::{Error, mix};
use rlsmith_chat::Ledger;
use rlsmith_engine::{Question, Supervisor, Unanswered};
use serde::{Deserialize, Serialize};

use self::dialogue::Dialogue;
use self::primitives::Primitives;
use crate::detail::{Composition, Run, Trial};
use crate::spec::EnvSpec;

pub use self::dialogue::LanguageModel;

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
                let flags = "--llm-url, --llm-model, --llm-timeout, --llm-tokens and --feedback";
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

pub(crate) enum Designed {
    /// One that no trial has had.
    Formula(String, Composition),
    /// A language model must answer this first.
    Ask(Question),
    Nothing,
}

impl Designed {
    pub fn into_question(self) -> Option<Question> {
        if let Self::Ask(question) = self { Some(question) } else { None }
    }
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
        env: &EnvSpec,
        learns: bool,
        seed: u64,
        run: &Run,
        supervisor: &mut Supervisor,
    ) -> Result<Self, Error> {
        let method = match design {
            Design::Search => {
                Method::Search { primitives: Primitives::new(&critic).map_err(Error::Input)?, learns, seed }
            }
            Design::Llm(_) if env.task.goal.is_empty() => {
                return Err(Error::Input(
                    "a language model must be told the goal; name a task file with `goal = \"...\"` as the environment"
                        .into(),
                ));
            }
            Design::Llm(model) => {
                let ledger = Ledger::open(run.folder(), model.llm.tokens)?;
                supervisor.status.llm_tokens = Some(ledger.spent.clone());
                Method::Llm(Dialogue::new(model.clone(), &env.task, env.metric.as_deref(), &critic, ledger, seed))
            }
        };
        Ok(Self { critic, method })
    }

    pub fn propose(&mut self, run: &Run, supervisor: &mut Supervisor) -> Result<Designed, Error> {
        let (primitives, learns, seed) = match &mut self.method {
            Method::Llm(dialogue) => return dialogue.propose(&self.critic, run, supervisor),
            Method::Search { primitives, learns, seed } => (&*primitives, *learns, *seed),
        };
        let trials = run.trials();
        let mut scored = Vec::new();
        for trial in trials.iter().filter(|trial| learns && !trial.detail.composition.terms.is_empty()) {
            scored.extend(first_score(trial).map(|score| (&trial.detail.composition.terms[..], score)));
        }
        let terms = primitives.composer().propose(&scored, mix(seed, trials.len() as u64), |terms| {
            primitives.are_usable(terms)
                && trials.iter().all(|trial| trial.detail.composition.terms != terms)
                && self.critic.review(&primitives.formula(terms)).is_ok()
        });
        Ok(match terms {
            Some(terms) => {
                Designed::Formula(primitives.formula(&terms), Composition { terms, ..Composition::default() })
            }
            None => Designed::Nothing,
        })
    }

    /// A reply that cannot be used is followed at once by the request for its repair.
    pub fn answered(
        &mut self,
        outcome: Result<(), Unanswered>,
        run: &Run,
        supervisor: &mut Supervisor,
    ) -> Result<Option<Question>, Error> {
        let Method::Llm(dialogue) = &mut self.method else { return Ok(None) };
        Ok(dialogue.answered(outcome, &self.critic, run, supervisor)?.into_question())
    }
}

/// Trials that were trained on are compared by what they had when their first segment ended.
fn first_score(trial: &Trial) -> Option<f64> {
    if trial.segments == 1 {
        return trial.score().or(trial.has_failed().then_some(f64::MIN));
    }
    let first_points = trial.curve.iter().take(trial.curve.len() / trial.segments.max(1));
    first_points.filter_map(|point| point.validation).reduce(f64::max)
}
