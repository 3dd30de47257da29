//! One job, run again after a crash or freeze.

use rlsmith_base::{Cause, Error, Failure};
use serde::de::DeserializeOwned;

use super::{MAX_TRANSIENT_FAILURES, Supervisor, Workload};
use crate::executor::Event;
use crate::job::Message;

struct Single {
    message: Message,
    deadline: Option<f64>,
    tries: usize,
    worker: Option<usize>,
    output: Option<Message>,
    /// Only a worker's first crash comes with its last output.
    first_crash: Option<String>,
}

fn too_slow() -> Error {
    let message = "the environment did not answer within the budget; raise --budget, or lower --step-timeout to see \
        where it is stuck";
    Error::Environment(message.into())
}

impl Supervisor<'_> {
    /// Runs one job to its end, within the budget.
    pub fn complete<T: DeserializeOwned>(&mut self, message: Message) -> Result<T, Error> {
        let mut single =
            Single { message, deadline: self.budget_secs, tries: 0, worker: None, output: None, first_crash: None };
        self.wait(&mut single)?;
        Ok(single.output.ok_or_else(too_slow)?.read()?)
    }
}

impl Single {
    /// The error to end with, or `None` to try again.
    fn error_for(&self, failure: Failure, is_late: bool) -> Option<Error> {
        let has_tries_left = self.tries < MAX_TRANSIENT_FAILURES;
        match failure.cause {
            Cause::Stopped if is_late => Some(too_slow()),
            Cause::Crash | Cause::Freeze | Cause::Stopped if has_tries_left => None,
            // A simulator's error may be a one-off too; a bug comes back.
            Cause::Environment if self.tries == 1 => None,
            Cause::Crash | Cause::Freeze => {
                Some(Error::Environment(format!("{MAX_TRANSIENT_FAILURES} times in a row, {}", failure.message)))
            }
            Cause::Stopped => {
                let message = "the environment leaks over 500 MB or 400 files within a few episodes; free what each \
                    step allocates";
                Some(Error::Environment(message.into()))
            }
            _ => Some(failure.into()),
        }
    }
}

impl Workload for Single {
    fn advance(&mut self, supervisor: &mut Supervisor, _: bool) -> Result<(), Error> {
        if self.output.is_none() && self.worker.is_none() {
            let worker = supervisor.idle_worker().ok_or_else(too_slow)?;
            self.worker = Some(worker);
            self.tries += 1;
            supervisor.submit(worker, self.message.clone().into());
        }
        Ok(())
    }

    fn handle(&mut self, supervisor: &mut Supervisor, worker: usize, event: Event) -> Result<(), Error> {
        let Event::Done(result) = event else { return Ok(()) };
        supervisor.env_steps += supervisor.steps_of(worker);
        if self.worker.take_if(|own| *own == worker).is_none() {
            return Ok(());
        }
        match result {
            Ok(output) => self.output = Some(output),
            Err(mut failure) => {
                match &self.first_crash {
                    None if failure.is_transient() => self.first_crash = Some(failure.message.clone()),
                    Some(first) if failure.cause == Cause::Environment => {
                        failure.message += &format!("\nBefore that, {first}");
                    }
                    _ => {}
                }
                self.error_for(failure, supervisor.is_past(self.deadline)).map_or(Ok(()), Err)?;
            }
        }
        Ok(())
    }

    fn is_waiting(&self) -> bool {
        self.worker.is_some()
    }

    fn deadline(&self) -> Option<f64> {
        self.deadline
    }
}
