//! Plays logged actions again, to see where they take the simulator.

use rlsmith_base::{Failure, Role};
use rlsmith_engine::{Merge, Monitor, Scores};
use rlsmith_env::{BatchEnv, EnvError, Frame};
use rlsmith_native::START_OPTION;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::sources::Source;

#[derive(Clone, Serialize, Deserialize)]
pub struct Window {
    pub seed: u64,
    /// The observation to start from, or empty for the seed's own.
    pub start: Vec<f64>,
    pub actions: Vec<f64>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Replay {
    /// As JSON.
    pub arguments: String,
    pub windows: Vec<Window>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Replayed {
    /// For each window that was played, its observations from the reset's on. They stop where the episode does.
    pub observations: Vec<Vec<f64>>,
    /// The first thing that went wrong.
    pub fault: Option<String>,
}

impl Merge for Replayed {
    fn merge(&mut self, other: Self) {
        self.observations.extend(other.observations);
        self.fault = self.fault.take().or(other.fault);
    }
}

impl Replay {
    pub(super) fn run(self, source: &mut dyn Source, monitor: &Monitor) -> Result<Scores<Replayed>, Failure> {
        let mut replayed = Replayed::default();
        if let Err(error) = self.play_all(source, &mut replayed, monitor) {
            replayed.fault = Some(error.to_string());
        }
        monitor.go_on()?;
        Ok(Scores { measures: replayed, ..Scores::default() })
    }

    fn play_all(&self, source: &mut dyn Source, replayed: &mut Replayed, monitor: &Monitor) -> Result<(), EnvError> {
        source.build_with(&self.arguments);
        let mut batch = source.open(Role::Training, 1)?;
        for window in self.windows.iter().take_while(|_| !monitor.is_stopped()) {
            let mut frame = Frame::new(batch.spaces(), batch.instances());
            replayed.observations.push(self.play(window, batch.as_mut(), &mut frame)?);
            replayed.fault = replayed.fault.take().or(frame.faults.pop().map(|fault| fault.1.to_string()));
        }
        Ok(())
    }

    /// Every instance of a vector environment plays it, and the first is looked at.
    fn play(&self, window: &Window, batch: &mut dyn BatchEnv, frame: &mut Frame) -> Result<Vec<f64>, EnvError> {
        if !window.start.is_empty() {
            batch.vary(0, &self.arguments, &json!({START_OPTION: window.start}).to_string())?;
        }
        let instances = batch.instances();
        batch.reset_all(&vec![window.seed; instances], frame)?;
        let mut actions = window.actions.chunks(batch.spaces().action.flat_len());
        let mut observations = Vec::new();
        while frame.faults.is_empty() {
            observations.extend_from_slice(frame.observation(0));
            let Some(action) = actions.next().filter(|_| !frame.terminated[0] && !frame.truncated[0]) else { break };
            batch.step(&action.repeat(instances), frame)?;
        }
        Ok(observations)
    }
}
