use std::time::{Duration, Instant};

/// Wall time since the budget was given, over all the sittings that have used it.
#[derive(Clone, Copy)]
pub(crate) struct Clock {
    started: Instant,
    earlier_secs: f64,
    /// What the run had spent by then.
    budget_from_secs: f64,
}

impl Clock {
    pub fn new(started: Instant, wall_secs: f64, budget_from_secs: f64) -> Self {
        let budget_from_secs = budget_from_secs.clamp(0.0, wall_secs);
        Self { started, earlier_secs: wall_secs - budget_from_secs, budget_from_secs }
    }

    pub fn secs(self) -> f64 {
        self.earlier_secs + self.started.elapsed().as_secs_f64()
    }

    pub fn total_secs(self) -> f64 {
        self.budget_from_secs + self.secs()
    }

    /// The moment at which it will read `secs`.
    pub fn at(self, secs: f64) -> Instant {
        self.started + Duration::from_secs_f64((secs - self.earlier_secs).clamp(0.0, 2e9))
    }
}
