//! Scores replies, with a built-in rule or the user's Python function.

mod number;
mod process;

use std::time::Instant;

use rlsmith_base::{Cause, Error, Failure, did_you_mean};
use rlsmith_engine::{Launcher, Monitor};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use self::process::{CheckerProcess, Fault};
use crate::data::Row;
use crate::task::Task;

const USUAL_TIMEOUT_SECS: f64 = 10.0;
/// With no answer before them, after which the function is taken never to give one.
const HOPELESS_TIMEOUTS: u64 = 3;

/// Whether a reply agrees with the answer.
type Rule = fn(&str, &str) -> bool;
const BUILT_IN: [(&str, Rule); 2] =
    [("exact", |reply, answer| reply.trim() == answer.trim()), ("number", number::agree)];

pub struct Sample<'a> {
    pub row: &'a Row,
    pub text: &'a str,
    pub tokens: &'a [u32],
}

/// How the checker has fared.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Checks {
    pub made: u64,
    /// It raised, crashed or ran out of time.
    pub failed: u64,
    /// It returned `None`.
    pub declined: u64,
    pub first_failure: Option<String>,
    pub highest: Option<f64>,
    pub secs: f64,
}

impl Checks {
    pub fn add(&mut self, other: &Self) {
        self.made += other.made;
        self.failed += other.failed;
        self.declined += other.declined;
        self.first_failure = self.first_failure.take().or(other.first_failure.clone());
        self.highest = self.highest.into_iter().chain(other.highest).reduce(f64::max);
        self.secs += other.secs;
    }

    pub(crate) fn warnings(&self) -> Vec<String> {
        let Self { made, failed, declined, .. } = self;
        let mut warnings = Vec::new();
        if let Some(first) = &self.first_failure {
            warnings
                .push(format!("the checker failed on {failed} of {made} replies, which earned nothing. First {first}"));
        }
        if *declined > 0 {
            warnings.push(format!(
                "the checker gave no score to {declined} of {made} replies. Training left those out, and in scores they \
                 earn nothing"
            ));
        }
        warnings
    }
}

pub struct Checker {
    task: Task,
    launcher: Option<Launcher>,
    process: Option<CheckerProcess>,
    has_answered: bool,
    timeouts: u64,
    reply_secs: f64,
    /// Since they were last taken.
    pub checks: Checks,
}

fn built_in(task: &Task) -> Option<Rule> {
    let found = BUILT_IN.iter().find(|(name, _)| !task.is_object && task.check.trim().eq_ignore_ascii_case(name));
    found.map(|(_, rule)| *rule)
}

/// Refuses a checker that there is not, and a row that it cannot judge.
pub(crate) fn validate(task: &Task, rows: &[&Row]) -> Result<(), Error> {
    let name = &task.check;
    let Some(rule) = built_in(task) else {
        if task.is_object || name.contains(':') {
            return Ok(());
        }
        let nearest = did_you_mean(name, BUILT_IN.map(|(name, _)| name));
        return Err(Error::Input(format!(
            "there is no checker `{name}`{nearest}; use exact, number, or a Python function as in checks.py:my_check"
        )));
    };
    for row in rows {
        let problem = match &row.answer {
            None => "there is no `answer`",
            Some(answer) if !rule(answer, answer) => "`answer` holds no number",
            Some(_) => continue,
        };
        return Err(Error::Input(format!(
            "{}: {problem}, which the checker `{name}` needs; add it, or name a Python function with `check`",
            row.place
        )));
    }
    Ok(())
}

/// What a reply without a score gets: nothing, and no more than any other.
pub(crate) fn least(scores: &[Option<f64>]) -> f64 {
    scores.iter().flatten().copied().fold(0.0, f64::min)
}

impl Checker {
    pub fn new(task: &Task, launcher: Option<Launcher>) -> Self {
        let checks = Checks::default();
        Self { task: task.clone(), launcher, process: None, has_answered: false, timeouts: 0, reply_secs: 0.0, checks }
    }

    /// A reply on which the checker fails gets the [`least`] score, so that breaking the checker never pays. `None`
    /// is the checker's own.
    pub fn score(&mut self, samples: &[Sample], monitor: &Monitor) -> Result<Vec<Option<f64>>, Failure> {
        let scores = match built_in(&self.task) {
            Some(rule) => {
                let passes = |own: &Sample| own.row.answer.as_ref().is_some_and(|answer| rule(own.text, answer));
                samples.iter().map(|sample| Some(f64::from(passes(sample)))).collect()
            }
            None => self.score_in_python(samples, monitor)?,
        };
        self.checks.made += samples.len() as u64;
        self.checks.declined += scores.iter().filter(|score| score.is_none()).count() as u64;
        self.checks.highest = scores.iter().flatten().copied().chain(self.checks.highest).reduce(f64::max);
        Ok(scores)
    }

    fn score_in_python(&mut self, samples: &[Sample], monitor: &Monitor) -> Result<Vec<Option<f64>>, Failure> {
        let as_json = |own: &Sample| json!({"row": own.row.columns, "text": own.text, "tokens": own.tokens});
        let questions: Vec<Value> = samples.iter().map(as_json).collect();
        if let Ok(scores) = self.ask(&questions, monitor)? {
            return Ok(scores);
        }
        // Asked one by one, a reply that breaks the checker takes no other with it.
        let mut scores = vec![None; samples.len()];
        let mut failed = Vec::new();
        for (index, question) in questions.chunks(1).enumerate() {
            match self.ask(question, monitor)? {
                Ok(score) => scores[index] = score[0],
                Err(cause) => {
                    let Sample { row, text, .. } = samples[index];
                    let text: String = text.chars().take(200).collect();
                    self.checks.first_failure.get_or_insert(format!("on {text:?} for {}: {cause}", row.place));
                    failed.push(index);
                }
            }
        }
        self.checks.failed += failed.len() as u64;
        let least = least(&scores);
        for index in failed {
            scores[index] = Some(least);
        }
        Ok(scores)
    }

    /// The inner error is the function's, on these replies.
    fn ask(&mut self, questions: &[Value], monitor: &Monitor) -> Result<Result<Vec<Option<f64>>, String>, Failure> {
        let mut process = self.process.take().map_or_else(|| self.start(monitor), Ok)?;
        let timeout_secs = self.task.timeout_secs.unwrap_or(USUAL_TIMEOUT_SECS);
        let allowed_secs = timeout_secs + 3.0 * self.reply_secs * questions.len().saturating_sub(1) as f64;
        let started = Instant::now();
        let answer = process.ask(questions, allowed_secs, monitor);
        if matches!(answer, Ok(_) | Err(Fault::Raised(_))) {
            self.process = Some(process);
            self.has_answered = true;
            self.reply_secs = started.elapsed().as_secs_f64() / questions.len().max(1) as f64;
            self.checks.secs += started.elapsed().as_secs_f64();
        }
        let too_slow = format!("it gave no answer in {timeout_secs} s. If it is only slow, raise --step-timeout");
        match answer {
            Ok(scores) => Ok(Ok(scores)),
            Err(Fault::Raised(cause) | Fault::Died(cause)) => Ok(Err(cause)),
            Err(Fault::Stopped) => Err(Failure::new(Cause::Stopped, "stopped")),
            Err(Fault::TimedOut) => {
                self.timeouts += 1;
                if !self.has_answered && self.timeouts >= HOPELESS_TIMEOUTS {
                    return Err(self.unusable(&too_slow));
                }
                Ok(Err(too_slow))
            }
        }
    }

    fn unusable(&self, cause: &str) -> Failure {
        Failure::new(Cause::Settings, format!("the checker {} cannot be used: {cause}", self.task.check))
    }

    fn start(&self, monitor: &Monitor) -> Result<CheckerProcess, Failure> {
        let launcher = self.launcher.as_ref().ok_or_else(|| {
            self.unusable(
                "it needs the Python package; install that with `pip install .`, and use its `rlsmith` command",
            )
        })?;
        CheckerProcess::start(launcher, &self.task, monitor).map_err(|fault| match fault {
            Fault::Raised(cause) | Fault::Died(cause) => self.unusable(&cause),
            Fault::TimedOut => self.unusable("importing it took over ten minutes"),
            Fault::Stopped => Failure::new(Cause::Stopped, "stopped"),
        })
    }
}
