//! A pool of workers and whoever watches them: waits for jobs, retries mishaps, and notices interruptions.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use rlsmith_base::{Cause, Error, Failure, Role};

use crate::executor::{Event, Pool};
use crate::trial::{Trial, Tried};
use crate::work::{Evaluation, Job, Output, Played};

pub(crate) const POLL: Duration = Duration::from_millis(50);
/// Crashes or freezes in a row, after which an environment is taken to fail every time.
const MAX_MISHAPS: usize = 4;

type JobResult = Result<Output, Failure>;

#[derive(Clone, Debug, Default)]
pub struct Status {
    pub phase: &'static str,
    /// From 0 to 1.
    pub done: f64,
    pub secs_left: Option<f64>,
    pub trials: usize,
    /// The best validation score so far, and its algorithm.
    pub best: Option<(f64, &'static str)>,
}

pub struct News<'a> {
    pub trial: usize,
    /// Empty for an outside trainer.
    pub algorithm: &'a str,
    pub train_steps: u64,
    /// Its score, if that is the best so far.
    pub lead: Option<f64>,
    /// Why it gave nothing, unless it was only cut short.
    pub failure: Option<&'a str>,
}

impl<'a> News<'a> {
    pub(crate) fn of<C: Tried>(trial: &'a Trial<C>, is_best: bool) -> Self {
        let failure = trial.failures.last().filter(|failure| trial.has_failed() && !failure.is_stop());
        Self {
            trial: trial.id,
            algorithm: Some(trial.config.algorithm_name())
                .filter(|&name| name != crate::study::ALGORITHM)
                .unwrap_or_default(),
            train_steps: trial.train_steps,
            lead: trial.score().filter(|_| is_best),
            failure: failure.map(|failure| failure.message.as_str()),
        }
    }
}

/// Is told how a run goes, from the thread that started it.
pub trait Observer {
    fn status(&mut self, _status: &Status) {}

    /// A trial has finished a stretch of training, or failed.
    fn trial(&mut self, _news: &News) {}

    fn warning(&mut self, _message: &str) {}

    /// Asked about twenty times a second.
    fn interrupted(&mut self) -> bool {
        false
    }
}

pub struct Silent;

impl Observer for Silent {}

pub(crate) struct Crew<'a> {
    pub pool: Pool,
    pub observer: &'a mut dyn Observer,
    pub status: Status,
    /// When the budget ends, if there is one.
    pub ends: Option<Instant>,
    /// Steps taken outside trials.
    pub env_steps: u64,
    /// How many episodes the environment plays at once, whether or not all are wanted.
    pub batch: usize,
}

impl<'a> Crew<'a> {
    pub fn new(pool: Pool, observer: &'a mut dyn Observer) -> Self {
        Self { pool, observer, status: Status::default(), ends: None, env_steps: 0, batch: 1 }
    }

    pub fn secs_left(&self) -> Option<f64> {
        self.ends.map(|ends| ends.saturating_duration_since(Instant::now()).as_secs_f64())
    }

    /// Shows the status, and says whether the user wants to stop.
    pub fn report(&mut self) -> bool {
        self.status.secs_left = self.secs_left();
        self.observer.status(&self.status);
        self.observer.interrupted()
    }

    /// Waits for a job to end. Past `deadline` jobs are stopped, and then killed; `None` if even that does not help.
    fn next_result(&mut self, deadline: Option<Instant>) -> Result<Option<(usize, JobResult)>, Error> {
        loop {
            let event = self.pool.next_event(POLL);
            if self.report() {
                self.pool.hurry();
                return Err(rlsmith_base::interrupted(None));
            }
            if let Some((lane, Event::Done(result))) = event {
                self.env_steps += self.pool.env_steps(lane);
                return Ok(Some((lane, result)));
            }
            if deadline.is_some_and(|deadline| !self.enforce(deadline)) {
                return Ok(None);
            }
        }
    }

    /// Stops, then kills, jobs that run past `deadline`. False once there is no point in waiting for them.
    pub fn enforce(&self, deadline: Instant) -> bool {
        let Some(late) = Instant::now().checked_duration_since(deadline) else { return true };
        self.pool.stop_jobs();
        if late.as_secs_f64() > self.pool.stopping_secs() {
            self.pool.kill_jobs();
        }
        late.as_secs_f64() < 3.0 * self.pool.stopping_secs()
    }

    /// Runs one job to its end, again after a crash or freeze.
    pub fn complete(&mut self, job: &Job, deadline: Option<Instant>) -> Result<Output, Error> {
        let too_slow = || {
            Error::Environment(
                "the environment did not answer within the budget; raise --budget, or lower \
                 --step-timeout to see where it is stuck"
                    .into(),
            )
        };
        for attempt in 1.. {
            self.pool.submit(self.pool.idle_lane().ok_or_else(too_slow)?, job.clone());
            match self.next_result(deadline)?.ok_or_else(too_slow)?.1 {
                Ok(output) => return Ok(output),
                Err(failure) if failure.is_transient() && attempt < MAX_MISHAPS => {}
                // A simulator's error may be a one-off too; a bug comes back.
                Err(Failure { cause: Cause::Environment, .. }) if attempt == 1 => {}
                Err(failure) if failure.is_transient() => {
                    return Err(Error::Environment(format!("{MAX_MISHAPS} times in a row, {}", failure.message)));
                }
                Err(Failure { cause: Cause::Stopped, .. })
                    if deadline.is_some_and(|deadline| deadline <= Instant::now()) =>
                {
                    break;
                }
                Err(Failure { cause: Cause::Stopped, .. }) if attempt < MAX_MISHAPS => {}
                Err(Failure { cause: Cause::Stopped, .. }) => {
                    return Err(Error::Environment(
                        "the environment leaks over 500 MB or 400 files within a few \
                         episodes; free what each step allocates"
                            .into(),
                    ));
                }
                Err(failure) => return Err(failure.into()),
            }
        }
        Err(too_slow())
    }

    /// Plays each evaluation, spread over the workers. Past `deadline` the episodes that were finished are returned.
    pub fn play(&mut self, evaluations: &[Evaluation], deadline: Option<Instant>) -> Result<Vec<Played>, Error> {
        let part = |index: usize, first: usize, episodes: usize| {
            let whole: &Evaluation = &evaluations[index];
            let share = |steps: u64| (steps as f64 * episodes as f64 / whole.episodes as f64) as u64;
            let seeds = whole.seeds.skip(first as u64);
            Evaluation {
                seeds,
                episodes,
                soft_steps: whole.soft_steps.map(share),
                hard_steps: whole.hard_steps.map(share),
                ..whole.clone()
            }
        };
        let mut queue = VecDeque::new();
        for (index, evaluation) in evaluations.iter().enumerate() {
            let size = evaluation.episodes.div_ceil(self.pool.len()).max(1).next_multiple_of(self.batch);
            queue.extend(
                (0..evaluation.episodes)
                    .step_by(size)
                    .map(|first| (index, first, size.min(evaluation.episodes - first))),
            );
        }
        let (mut running, mut parts, mut mishaps) = (HashMap::new(), Vec::new(), 0);

        loop {
            let in_time = deadline.is_none_or(|deadline| Instant::now() < deadline);
            while let Some((lane, next)) =
                self.pool.idle_lane().filter(|_| in_time).and_then(|lane| Some((lane, queue.pop_front()?)))
            {
                running.insert(lane, next);
                self.pool.submit(lane, Job::Evaluate(part(next.0, next.1, next.2)));
            }
            let Some((lane, result)) = (if running.is_empty() { None } else { self.next_result(deadline)? }) else {
                break;
            };
            // A trial that would not stop in time may still end here.
            let Some((index, first, episodes)) = running.remove(&lane) else { continue };
            match result {
                Ok(Output::Played(played)) => {
                    let done = played.scores.len();
                    // A worker that was worn out by a leak leaves the rest to its successor.
                    if played.stopped && done < episodes && mishaps < MAX_MISHAPS {
                        queue.push_back((index, first + done, episodes - done));
                    }
                    mishaps = if done > 0 { 0 } else { mishaps + 1 };
                    parts.push((index, first, played));
                }

                Err(failure) if failure.blames_environment() && mishaps < 2 * MAX_MISHAPS => {
                    // Shorter parts get through where a simulator dies after some number of steps.
                    mishaps += 1;
                    let halves = [(index, first, episodes / 2), (index, first + episodes / 2, episodes - episodes / 2)];
                    halves.into_iter().filter(|half| half.2 > 0).for_each(|half| queue.push_front(half));
                }
                Ok(_) | Err(Failure { cause: Cause::Stopped, .. }) => {}
                Err(failure) => return Err(failure.into()),
            }
        }
        parts.sort_by_key(|part| (part.0, part.1));
        let mut results = vec![Played::default(); evaluations.len()];
        parts.into_iter().for_each(|(index, _, played)| results[index].absorb(played));
        // The same recorded episode played twice is no more evidence, and would make the interval far too narrow.
        for (played, _) in results.iter_mut().zip(evaluations).filter(|(_, plan)| plan.seeds.role() == Role::Test) {
            played.scores.truncate(played.distinct.unwrap_or(usize::MAX).max(2));
        }
        Ok(results)
    }
}
