//! Scoring on many episodes, spread over the workers.

use std::collections::{HashMap, VecDeque};

use rlsmith_base::Error;

use super::{MAX_TRANSIENT_FAILURES, Supervisor, Workload};
use crate::executor::Event;
use crate::job::Message;
use crate::scores::{Merge, ScoreRequest, Scores};

/// Some episodes of one request.
#[derive(Clone, Copy)]
struct Part {
    request: usize,
    first: usize,
    episodes: usize,
}

impl Part {
    fn split_at(self, episodes: usize) -> [Self; 2] {
        [Self { episodes, ..self }, Self { first: self.first + episodes, episodes: self.episodes - episodes, ..self }]
    }
}

struct Scoring<'a, M> {
    requests: &'a [ScoreRequest],
    job_for: &'a dyn Fn(usize, ScoreRequest) -> Result<Message, Error>,
    deadline: Option<f64>,
    queue: VecDeque<Part>,
    running: HashMap<usize, Part>,
    done: Vec<(Part, Scores<M>)>,
    /// Jobs in a row that brought no episode.
    failures: usize,
}

impl Supervisor<'_> {
    /// Gives the scores for each request. `job_for` makes the job for a part of the request with that index, and
    /// parts are whole batches where they can be. Past `deadline` the episodes that were finished are returned.
    pub fn score<M: Merge>(
        &mut self,
        requests: &[ScoreRequest],
        batch: usize,
        deadline: Option<f64>,
        job_for: &dyn Fn(usize, ScoreRequest) -> Result<Message, Error>,
    ) -> Result<Vec<Scores<M>>, Error> {
        let mut queue = VecDeque::new();
        for (index, request) in requests.iter().enumerate() {
            let size = request.episodes.div_ceil(self.width()).max(1).next_multiple_of(batch);
            for first in (0..request.episodes).step_by(size) {
                queue.push_back(Part { request: index, first, episodes: size.min(request.episodes - first) });
            }
        }
        let mut scoring =
            Scoring { requests, job_for, deadline, queue, running: HashMap::new(), done: Vec::new(), failures: 0 };
        self.wait(&mut scoring)?;

        scoring.done.sort_by_key(|(part, _)| part.first);
        let mut results: Vec<Scores<M>> = requests.iter().map(|_| Scores::default()).collect();
        for (part, scores) in scoring.done {
            results[part.request].append(scores);
        }
        for (scores, request) in results.iter_mut().zip(requests) {
            M::settle(scores, request);
        }
        Ok(results)
    }
}

impl<M: Merge> Workload for Scoring<'_, M> {
    fn advance(&mut self, supervisor: &mut Supervisor, _: bool) -> Result<(), Error> {
        while !supervisor.is_past(self.deadline)
            && let Some(worker) = supervisor.idle_worker()
            && let Some(part) = self.queue.pop_front()
        {
            let message = (self.job_for)(part.request, self.requests[part.request].part(part.first, part.episodes))?;
            self.running.insert(worker, part);
            supervisor.submit(worker, message.into());
        }
        Ok(())
    }

    fn handle(&mut self, supervisor: &mut Supervisor, worker: usize, event: Event) -> Result<(), Error> {
        let Event::Done(result) = event else { return Ok(()) };
        supervisor.env_steps += supervisor.steps_of(worker);
        let Some(part) = self.running.remove(&worker) else { return Ok(()) };
        match result.and_then(|output| output.read::<Scores<M>>()) {
            Ok(scores) => {
                let scored = scores.values.len();
                // A worker that was stopped for a leak leaves the rest to its successor.
                if scores.was_stopped && scored < part.episodes && self.failures < MAX_TRANSIENT_FAILURES {
                    let [_, rest] = part.split_at(scored);
                    self.queue.push_back(rest);
                }
                self.failures = if scored > 0 { 0 } else { self.failures + 1 };
                self.done.push((part, scores));
            }
            // Shorter parts get through where a simulator dies after some number of steps.
            Err(failure) if failure.blames_environment() && self.failures < 2 * MAX_TRANSIENT_FAILURES => {
                self.failures += 1;
                if failure.is_transient() {
                    supervisor.warn(format!("some episodes were played again, because {}", failure.message));
                }
                for half in part.split_at(part.episodes / 2) {
                    if half.episodes > 0 {
                        self.queue.push_front(half);
                    }
                }
            }
            Err(failure) if failure.is_stop() => {}
            Err(failure) => return Err(failure.into()),
        }
        Ok(())
    }

    fn is_waiting(&self) -> bool {
        !self.running.is_empty()
    }

    fn deadline(&self) -> Option<f64> {
        self.deadline
    }
}
