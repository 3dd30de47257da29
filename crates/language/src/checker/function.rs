//! The user's Python function as a checker.

use std::time::Instant;

use rlsmith_base::Failure;
use rlsmith_engine::{Launcher, Monitor};
use serde_json::{Value, json};

use super::{Grade, Sample};
use crate::python::{Fault, Python};
use crate::task::{Task, USUAL_TIMEOUT_SECS};

/// With no answer before them, after which the function is taken never to give one.
const HOPELESS_TIMEOUTS: u64 = 3;

pub(super) struct Function {
    python: Python,
    timeout_secs: f64,
    has_answered: bool,
    timeouts: u64,
    /// What one reply took, the last time.
    pub reply_secs: f64,
}

impl Function {
    pub fn start(name: &str, task: &Task, launcher: Option<&Launcher>, monitor: &Monitor) -> Result<Self, Failure> {
        let mut python =
            Python::new(format!("the checker {name}"), "checker", name.into(), &task.folder, launcher.cloned());
        python.start(monitor)?;
        let timeout_secs = task.timeout_secs.unwrap_or(USUAL_TIMEOUT_SECS);
        Ok(Self { python, timeout_secs, has_answered: false, timeouts: 0, reply_secs: 0.0 })
    }

    pub fn grade(&mut self, samples: &[Sample], monitor: &Monitor) -> Result<Vec<Grade>, Failure> {
        let as_json = |own: &Sample| json!({"row": own.row.columns, "text": own.text, "tokens": own.tokens, "earlier": own.earlier});
        let questions: Vec<Value> = samples.iter().map(as_json).collect();
        match self.ask(&questions, monitor)? {
            Ok(grades) => return Ok(grades),
            Err(cause) if samples.len() == 1 => return Ok(vec![Grade::of_fault(cause)]),
            Err(_) => {}
        }
        // Asked one by one, a reply that breaks the checker takes no other with it.
        let alone = |question| Ok(self.ask(question, monitor)?.map_or_else(Grade::of_fault, |mut own| own.remove(0)));
        questions.chunks(1).map(alone).collect()
    }

    /// The inner error is the function's, on these replies.
    fn ask(&mut self, questions: &[Value], monitor: &Monitor) -> Result<Result<Vec<Grade>, String>, Failure> {
        self.python.start(monitor)?;
        let allowed_secs = self.timeout_secs + 3.0 * self.reply_secs * (questions.len() - 1) as f64;
        let started = Instant::now();
        let answer = self.python.ask(&questions.into(), allowed_secs, monitor)?;
        if matches!(answer, Ok(_) | Err(Fault::Raised(_))) {
            self.has_answered = true;
            self.reply_secs = started.elapsed().as_secs_f64() / questions.len() as f64;
        }
        self.timeouts += u64::from(matches!(answer, Err(Fault::TimedOut)));
        match answer.map_err(|fault| fault.in_words(self.timeout_secs)) {
            Err(cause) if !self.has_answered && self.timeouts >= HOPELESS_TIMEOUTS => Err(self.python.unusable(&cause)),
            answer => Ok(answer),
        }
    }
}
