//! What a library, an FMU and their processes have in common.

use rlsmith_env::{EnvError, Frame};
use serde::{Deserialize, Serialize};

use crate::description::{Argument, Description};

/// How an episode begins.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Start {
    pub seed: u64,
    /// Those that are given, each with its place in the description. A later one wins.
    pub arguments: Vec<(usize, Argument)>,
    /// A wish to start in the state that shows this.
    pub observation: Option<Vec<f64>>,
}

pub trait Simulator {
    fn description(&self) -> &Description;

    fn open(&self, count: usize) -> Result<Box<dyn Instances>, EnvError>;
}

/// Their frames have all of the description's info. A fault in the frame costs an episode; an error ends the job.
pub trait Instances {
    fn reset(&mut self, instance: usize, start: &Start, frame: &mut Frame) -> Result<(), EnvError>;

    fn step(&mut self, actions: &[f64], frame: &mut Frame) -> Result<(), EnvError>;
}
