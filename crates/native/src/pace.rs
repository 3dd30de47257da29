//! How long a simulator may be silent before it is taken to hang.

use std::cell::Cell;
use std::time::Duration;

/// A hang is a call that takes this many times as long as the slowest so far.
const SLOWEST_CALLS: f64 = 1000.0;
const SHORTEST_SECS: f64 = 2.0;
const LONGEST_SECS: f64 = 60.0;
/// The pace is unknown until so many calls have been timed.
const FEWEST_CALLS: u64 = 20;

/// Waiting a minute for a step that takes microseconds would use up a short budget.
#[derive(Debug)]
pub struct Pace {
    /// The user's own limit.
    timeout_secs: Option<f64>,
    slowest_secs: Cell<f64>,
    calls: Cell<u64>,
}

impl Pace {
    pub fn new(timeout_secs: Option<f64>) -> Self {
        Self { timeout_secs, slowest_secs: Cell::new(0.0), calls: Cell::new(0) }
    }

    pub(crate) fn note(&self, call: Duration) {
        self.slowest_secs.set(self.slowest_secs.get().max(call.as_secs_f64()));
        self.calls.set(self.calls.get() + 1);
    }

    /// Reading the clock costs as much as a small step, so later calls are only sampled.
    #[inline]
    pub(crate) fn wants_timing(&self, step: u64) -> bool {
        step.is_multiple_of(64)
            || self.calls.get() < 50 * FEWEST_CALLS
            || self.slowest_secs.get() > SHORTEST_SECS / SLOWEST_CALLS
    }

    pub(crate) fn allowed_secs(&self) -> f64 {
        let measured = (SLOWEST_CALLS * self.slowest_secs.get()).clamp(SHORTEST_SECS, LONGEST_SECS);
        self.timeout_secs.unwrap_or(if self.calls.get() < FEWEST_CALLS { LONGEST_SECS } else { measured })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limit_follows_the_slowest_call_unless_one_is_given() {
        let (pace, given) = (Pace::new(None), Pace::new(Some(0.5)));
        assert_eq!(pace.allowed_secs(), 60.0);
        for (millis, allowed_secs) in [(0, 2.0), (5, 5.0), (1, 5.0), (100, 60.0)] {
            for own in [&pace, &given] {
                (0..FEWEST_CALLS).for_each(|_| own.note(Duration::from_millis(millis)));
            }
            assert_eq!((pace.allowed_secs(), given.allowed_secs()), (allowed_secs, 0.5));
        }
    }
}
