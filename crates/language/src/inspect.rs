//! `check` and `eval`, which look at a task or a model and train nothing.

use rlsmith_base::{Error, Role, Seeds};
use rlsmith_engine::{Launcher, Message, Monitor, Observer, ScoreRequest, Supervisor};
use rlsmith_search::statistics::Estimate;
use serde::Serialize;
use serde_json::{Map, Value};

use crate::adapted::Adapted;
use crate::checker::{Checker, Grade, Sample};
use crate::data::{self, Dataset};
use crate::jobs::{Job, Measures, Scoring, Subject, TaskCheck, Work, cores, workers};
use crate::task::Task;

#[derive(Serialize)]
pub struct Evaluation {
    pub test: Estimate,
    pub second_check: Option<Estimate>,
    pub cut_off: f64,
    pub warnings: Vec<String>,
}

#[derive(Serialize)]
pub struct Tried {
    pub prompt: String,
    pub replies: Vec<TriedReply>,
}

#[derive(Serialize)]
pub struct TriedReply {
    pub reply: String,
    pub score: Option<f64>,
    pub checks: Map<String, Value>,
    pub feedback: String,
    pub failure: Option<String>,
}

/// Grades the user's own replies to the first row of the data. It needs no model, so they have no tokens.
pub fn try_replies(task: &Task, replies: &[String], launcher: Option<Launcher>) -> Result<Tried, Error> {
    let task = task.clone().with_checkers_resolved(&mut rlsmith_engine::Silent)?;
    let data = Dataset::load(&task, 0)?;
    let Some(written) = task.data.as_ref().filter(|_| !data.scores_preferences) else {
        return Err(Error::Input("this task has no checker to score a reply with; leave out --reply".into()));
    };
    let row = data::read(written, "data", &task)?.swap_remove(0);
    let monitor = Monitor::default();
    let mut checker = Checker::new(task.parts()?, &task, &data, launcher.as_ref(), &Default::default(), &monitor)?;
    let samples: Vec<Sample> =
        replies.iter().map(|text| Sample { row: &row, text, tokens: &[], earlier: &[] }).collect();
    let grades = checker.grade(&samples, &monitor)?;
    let tried = |(reply, grade): (&String, Grade)| TriedReply {
        reply: reply.clone(),
        score: grade.score,
        checks: checker
            .parts()
            .iter()
            .map(|part| part.name.clone())
            .zip(grade.parts.into_iter().map(Value::from))
            .collect(),
        feedback: grade.feedback,
        failure: grade.fault,
    };
    Ok(Tried { prompt: row.request().into(), replies: replies.iter().zip(grades).map(tried).collect() })
}

fn probe(threads: usize, supervisor: &mut Supervisor) -> Result<TaskCheck, Error> {
    supervisor.status.phase = "checking the task";
    supervisor.complete(Message::new(&Job { threads, home: Default::default(), work: Work::Probe }))
}

pub fn check(
    task: &Task,
    seed: u64,
    launcher: Option<Launcher>,
    jobs: Option<usize>,
    observer: &mut dyn Observer,
) -> Result<TaskCheck, Error> {
    let mut check = probe(cores(jobs), &mut Supervisor::local(&workers(task, seed, launcher, jobs, false), observer)?)?;
    check.problems.extend(check.checks.warnings());
    if check.scores.iter().all(|&score| score <= 0.0 && score == check.scores[0])
        && check.commonest_answers.is_empty()
        && task.env.is_none()
    {
        check.problems.push(format!(
            "none of {} greedy replies passes, and no row has an `answer`. Training needs a sample that passes; add \
             some answers, or show an example in the prompt",
            check.scores.len()
        ));
    }
    Ok(check)
}

/// On the first `most_rows` of the task's test rows, which `seed` splits off as it did for the run.
pub fn evaluate(
    adapted: &Adapted,
    task: &Task,
    seed: u64,
    most_rows: usize,
    launcher: Option<Launcher>,
    jobs: Option<usize>,
    observer: &mut dyn Observer,
) -> Result<Evaluation, Error> {
    let mut supervisor = Supervisor::local(&workers(task, seed, launcher, jobs, false), observer)?;
    let threads = cores(jobs);
    let episodes = probe(threads, &mut supervisor)?.test_rows.min(most_rows.max(2));
    supervisor.status.phase = "scoring";
    let rows = ScoreRequest { seeds: Seeds::new(Role::Test, seed), first: 0, episodes, most_steps: None };
    let job_for = |_, request| {
        let subject = Subject::Adapted(adapted.to_bytes().into());
        Ok(Message::new(&Job { threads, home: Default::default(), work: Work::Score(Scoring { subject, request }) }))
    };
    let scores = supervisor.score::<Measures>(&[rows], 1, None, &job_for)?.remove(0);
    let warnings = scores.measures.checks.warnings();
    let second_check = Some(&scores.measures.second).filter(|own| own.len() > 1).map(|own| Estimate::of(own));
    Ok(Evaluation { test: scores.estimate()?, second_check, cut_off: scores.measures.cut_off_share(), warnings })
}
