//! Whoever watches a run.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::trial::{Detail, Trial};

#[derive(Clone, Debug, Default)]
pub struct Status {
    pub phase: &'static str,
    /// From 0 to 1.
    pub done: f64,
    pub secs_left: Option<f64>,
    pub trials: usize,
    /// The best validation score so far, and its algorithm.
    pub best: Option<(f64, String)>,
    /// What has been spent on a language model, which any thread may add to.
    pub llm_tokens: Option<Arc<AtomicU64>>,
}

impl Status {
    pub fn tokens_spent(&self) -> Option<u64> {
        Some(self.llm_tokens.as_ref()?.load(Ordering::Relaxed))
    }
}

pub struct TrialUpdate<'a> {
    pub trial: usize,
    pub algorithm: &'a str,
    pub train_steps: u64,
    /// Its score, if that is the best so far.
    pub lead: Option<f64>,
    /// Why it gave nothing, unless it was only cut short.
    pub failure: Option<&'a str>,
}

impl<'a> TrialUpdate<'a> {
    pub(crate) fn of<D: Detail>(trial: &'a Trial<D>, is_leader: bool) -> Self {
        let failure = trial.failures.last().filter(|failure| trial.has_failed() && !failure.is_stop());
        Self {
            trial: trial.id,
            algorithm: &trial.candidate.algorithm,
            train_steps: trial.train_steps,
            lead: trial.score().filter(|_| is_leader),
            failure: failure.map(|failure| failure.message.as_str()),
        }
    }
}

/// Is told how a run goes, from the thread that started it.
pub trait Observer {
    fn status(&mut self, _status: &Status) {}

    /// A trial has finished a segment, or failed.
    fn trial(&mut self, _update: &TrialUpdate) {}

    fn warning(&mut self, _message: &str) {}

    /// Asked about twenty times a second.
    fn interrupted(&mut self) -> bool {
        false
    }
}

pub struct Silent;

impl Observer for Silent {}
