//! Spaces, the environment trait, native tasks and reward formulas. Internal to rlsmith, which re-exports the public part.

mod batch;
pub mod classic;
mod environment;
mod episodes;
pub mod formula;
mod names;
mod space;
mod tally;

pub use batch::{Batch, BatchEnv, Frame, Spaces};
pub use environment::{EnvError, Environment, Step};
pub use episodes::{Episodes, EpisodesState, Failures, Finished, Status};
pub use names::Names;
pub use space::{Key, Slot, Space};
pub use tally::InfoTally;
