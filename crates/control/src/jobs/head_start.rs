//! How much of a new learner's training goes to its baseline and logs.

use std::time::Instant;

use rlsmith_base::Failure;
use rlsmith_engine::Monitor;
use rlsmith_env::{Controller, Episodes};
use rlsmith_learn::{Learner, Lesson};
use rlsmith_logs::Logs;

/// In each of DAgger's rounds, the share of the decisions that the controller makes.
const CONTROLLER_SHARES: [f32; 4] = [1.0, 0.5, 0.2, 0.0];
/// Learning from rewards achieves nothing in so few steps, so a short training may spend all of these.
pub(super) const FEWEST_STEPS: f64 = 800.0;
const UPDATES_OF_A_ROUND: usize = 300;
const LAST_UPDATES: usize = 6000;
const NEARBY_LABELS: usize = 20_000;

pub(super) struct HeadStart<'a> {
    pub controller: Option<Box<dyn Controller>>,
    pub logs: Option<&'a Logs>,
    /// The most that it may take.
    pub steps: f64,
    pub secs: f64,
}

impl HeadStart<'_> {
    /// The learner must be attached anew afterwards.
    pub fn give(
        mut self,
        learner: &mut Learner,
        episodes: &mut Episodes,
        planned_steps: u64,
        monitor: &Monitor,
    ) -> Result<(), Failure> {
        let started = Instant::now();
        let secs = || started.elapsed().as_secs_f64();
        let most_secs = self.secs;
        let until = |share: f64| move || !monitor.is_stopped() && secs() < share * most_secs;
        let method = learner.config().settings().head_start;
        let mut lesson = Lesson::default();
        if let Some(logs) = self.logs {
            lesson.read(learner, logs);
        }
        if let Some(controller) = self.controller.as_deref_mut() {
            let steps = (planned_steps as f64 / 8.0).clamp(FEWEST_STEPS, 20_000.0).min(self.steps);
            for (round, share) in (1..).zip(CONTROLLER_SHARES) {
                let done = f64::from(round) / CONTROLLER_SHARES.len() as f64;
                while (learner.steps() as f64) < done * steps && until(0.5 * done - 0.05)() {
                    let before = learner.steps();
                    lesson.step(learner, episodes, controller, share)?;
                    monitor.add_env_steps(learner.steps() - before);
                }
                if method == "auto" && done < 1.0 {
                    lesson.imitate(learner, UPDATES_OF_A_ROUND, &until(0.5 * done));
                }
            }
            if method == "auto" {
                lesson.label_nearby(learner, controller, NEARBY_LABELS, &until(0.6));
            }
        }
        if method != "replay" {
            // The learning rate must have fallen to zero when the time is up, so the pace is measured first.
            let before = secs();
            lesson.imitate(learner, UPDATES_OF_A_ROUND / 3, &until(0.8));
            let affordable = 0.9 * (most_secs - secs()) / (secs() - before) * (UPDATES_OF_A_ROUND / 3) as f64;
            lesson.imitate(learner, LAST_UPDATES.min(affordable as usize), &until(1.2));
        }
        lesson.end(learner);
        Ok(())
    }
}
