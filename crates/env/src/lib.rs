//! Spaces, the environment trait, native tasks and reward formulas. Internal to rlsmith, which re-exports the public part.

mod agents;
mod batch;
pub mod classic;
mod controller;
mod environment;
mod episodes;
pub mod formula;
mod frame;
mod names;
mod parts;
mod space;
mod spaces;
mod tally;

pub use agents::{Agents, Turn};
pub use batch::{Batch, BatchEnv};
pub use controller::Controller;
pub use environment::{EnvError, Environment, Step};
pub use episodes::{Episodes, EpisodesState, Failures, Finished, Status};
pub use frame::{Frame, Reading};
pub use names::Names;
pub use parts::{Form, Image, Part};
pub use space::{Key, Slot, Space};
pub use spaces::Spaces;
pub use tally::InfoTally;
