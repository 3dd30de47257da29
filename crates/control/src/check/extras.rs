//! A first look at the baseline and the logs, so that a mistake in either shows before any training.

use rlsmith_base::{Error, Role, Seeds};
use rlsmith_engine::{Limits, ScoreRequest, Supervisor};
use rlsmith_search::statistics::{Estimate, mean};
use serde::{Deserialize, Serialize};

use super::EnvCheck;
use crate::jobs::{Evaluation, Job, Played};
use crate::spec::EnvSpec;

const EPISODES: usize = 10;
/// No episode is begun after this share of a limit.
const SHARE: f64 = 0.01;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct BaselineCheck {
    pub score: Estimate,
    pub episode_steps: f64,
    pub step_secs: f64,
    #[serde(default)]
    pub breaks_limits: bool,
}

impl EnvCheck {
    pub(crate) fn add_extras(
        &mut self,
        env: &EnvSpec,
        limits: &Limits,
        supervisor: &mut Supervisor,
    ) -> Result<(), Error> {
        if env.logs.is_some() {
            supervisor.status.phase = "reading the logs";
            self.problems.extend(supervisor.complete::<Vec<String>>(Job::ReadLogs(self.spaces.clone()).message())?);
        }
        if env.baseline.is_none() {
            return Ok(());
        }
        supervisor.status.phase = "trying the baseline";
        let request =
            ScoreRequest { seeds: Seeds::new(Role::Validation, 0), first: 0, episodes: EPISODES, most_steps: None };
        let evaluation = Evaluation {
            plays_baseline: true,
            handling: self.handling(),
            soft_steps: Some(limits.env_steps.map_or(10_000, |steps| (SHARE * steps as f64) as u64)),
            soft_secs: limits.secs.map(|secs| SHARE * secs),
            ..Evaluation::new(request, self.episode_cap, env.metric.is_some())
        };
        let played: Played = supervisor.complete(Job::Evaluate(evaluation).message())?;
        let (failures, count) = (&played.measures.failures, played.values.len());
        if played.measures.episodes.iter().all(|episode| episode.has_failed) && count > 1 {
            return Err(Error::Environment(format!("under the baseline, {}", failures.refusal(count as u64))));
        }
        self.baseline = Some(BaselineCheck {
            breaks_limits: played.measures.figures().any(|(limit, figures)| limit.overshoot(mean(&figures)) > 0.0),
            score: Estimate::of(&played.values),
            episode_steps: (played.steps as f64 / count.max(1) as f64).max(1.0),
            step_secs: played.measures.secs / played.steps.max(1) as f64,
        });
        Ok(())
    }
}
