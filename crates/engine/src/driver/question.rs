//! A problem's question to an outside service, asked in a thread while trials go on.

use std::sync::{Arc, mpsc};

use rlsmith_base::Error;
use serde_json::Value;

use super::{Driver, Next, Stage};
use crate::problem::{Problem, Question, Unanswered};
use crate::supervisor::Supervisor;

pub(super) struct OpenQuestion {
    name: String,
    pub asked_at: f64,
    answer: mpsc::Receiver<Result<Value, Unanswered>>,
    /// The thread sees when this is dropped, and then tries no more.
    _is_wanted: Arc<()>,
}

/// A stage with no trials, which lasts until no question is open.
pub(super) struct Settling;

impl<P: Problem> Stage<P> for Settling {
    fn next(&mut self, driver: &mut Driver<P>, _: &mut Supervisor) -> Result<Next, Error> {
        Ok(if driver.question.is_some() { Next::Wait } else { Next::Nothing })
    }

    fn deadline(&self, driver: &Driver<P>, supervisor: &Supervisor) -> Option<f64> {
        driver.run.end_secs(supervisor)
    }

    fn has_trials(&self) -> bool {
        false
    }
}

impl<P: Problem> Driver<'_, P> {
    pub(super) fn ask(&mut self, Question { name, ask }: Question, supervisor: &Supervisor) {
        let (sender, answer) = mpsc::channel();
        let is_wanted = Arc::new(());
        let watched = Arc::downgrade(&is_wanted);
        std::thread::spawn(move || sender.send(ask(&|| watched.strong_count() > 0)));
        self.question = Some(OpenQuestion { name, asked_at: supervisor.now(), answer, _is_wanted: is_wanted });
    }

    /// Stores the answer if it has come, and only then tells the problem. Says whether it had.
    pub(super) fn collect_answer(&mut self, supervisor: &mut Supervisor) -> Result<bool, Error> {
        let Some(question) = &self.question else { return Ok(false) };
        let outcome = match question.answer.try_recv() {
            Ok(Ok(answer)) => Ok(self.run.store.write_exchange(&question.name, &answer)?),
            Ok(Err(unanswered)) => Err(unanswered),
            Err(mpsc::TryRecvError::Disconnected) => Err(Unanswered::Failed("the request broke off".into())),
            Err(mpsc::TryRecvError::Empty) => return Ok(false),
        };
        self.question = None;
        if let Some(next) = self.problem.answered(outcome, &self.run, supervisor)? {
            self.ask(next, supervisor);
        }
        Ok(true)
    }

    pub(super) fn give_up_question(&mut self, supervisor: &mut Supervisor) -> Result<(), Error> {
        if self.question.take().is_some() {
            self.problem.answered(Err(Unanswered::OutOfTime), &self.run, supervisor)?;
        }
        Ok(())
    }
}
