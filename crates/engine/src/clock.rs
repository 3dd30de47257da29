use std::rc::Rc;
use std::time::Instant;

/// Wall time since the budget was given, over all the sessions that have used it. Deadlines are readings of it.
#[derive(Clone)]
pub(crate) struct Clock {
    /// Seconds since this session began.
    elapsed: Rc<dyn Fn() -> f64>,
    earlier_secs: f64,
    /// What the run had spent when the budget was given.
    budget_from_secs: f64,
}

impl Clock {
    pub fn start() -> Self {
        let started = Instant::now();
        Self::reading(move || started.elapsed().as_secs_f64())
    }

    pub fn reading(elapsed: impl Fn() -> f64 + 'static) -> Self {
        Self { elapsed: Rc::new(elapsed), earlier_secs: 0.0, budget_from_secs: 0.0 }
    }

    /// For a run whose earlier sessions took `wall_secs`.
    pub fn after(self, wall_secs: f64, budget_from_secs: f64) -> Self {
        let budget_from_secs = budget_from_secs.clamp(0.0, wall_secs);
        Self { earlier_secs: wall_secs - budget_from_secs, budget_from_secs, ..self }
    }

    /// For a wait that is not to count.
    pub fn go_back_to(&mut self, secs: f64) {
        self.earlier_secs -= self.secs() - secs;
    }

    pub fn secs(&self) -> f64 {
        self.earlier_secs + (self.elapsed)()
    }

    pub fn total_secs(&self) -> f64 {
        self.budget_from_secs + self.secs()
    }
}
