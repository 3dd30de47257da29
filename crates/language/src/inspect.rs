//! `check` and `eval`, which look at a task or a model and train nothing.

use rlsmith_base::{Error, Role, Seeds};
use rlsmith_engine::{Launcher, Message, Observer, ScoreRequest, Supervisor};
use rlsmith_search::statistics::Estimate;
use serde::Serialize;

use crate::adapted::Adapted;
use crate::jobs::{Job, Measures, Scoring, Subject, TaskCheck, Work, cores, workers};
use crate::task::Task;

#[derive(Serialize)]
pub struct Evaluation {
    pub test: Estimate,
    pub cut_off: f64,
    pub warnings: Vec<String>,
}

fn probe(threads: usize, supervisor: &mut Supervisor) -> Result<TaskCheck, Error> {
    supervisor.status.phase = "checking the task";
    supervisor.complete(Message::new(&Job { threads, work: Work::Probe }))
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
    if check.scores.iter().all(|&score| score <= 0.0 && score == check.scores[0]) && check.commonest_answers.is_empty()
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
        Ok(Message::new(&Job { threads, work: Work::Score(Scoring { subject, request }) }))
    };
    let scores = supervisor.score::<Measures>(&[rows], 1, None, &job_for)?.remove(0);
    let warnings = scores.measures.checks.warnings();
    Ok(Evaluation { test: scores.estimate()?, cut_off: scores.measures.cut_off_share(), warnings })
}
