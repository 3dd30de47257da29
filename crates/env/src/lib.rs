//! Spaces, the environment trait and native tasks. Internal to rlsmith, which re-exports the public part.

mod batch;
pub mod classic;
mod environment;
mod episodes;
mod seeds;
mod space;

pub use batch::{Batch, BatchEnv, Frame, Spaces};
pub use environment::{EnvError, Environment, Step};
pub use episodes::{Episodes, EpisodesState, Finished, Status};
pub use seeds::{Role, Seeds, mix};
pub use space::{Key, Slot, Space};
