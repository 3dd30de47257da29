//! Runs a policy trained by rlsmith, with no Python.
//!
//! ```no_run
//! let mut policy = rlsmith_policy::Policy::load("runs/pendulum")?;
//! policy.reset(); // at each episode's start
//! let torque = policy.act(&[1.0, 0.0, 0.0], None)?[0];
//! # Ok::<(), rlsmith_policy::PolicyError>(())
//! ```
//!
//! Observations and actions are flat lists in the environment's own units; see [`Space`].

mod actions;
mod design;
mod encoder;
mod error;
mod file;
mod model;
mod policy;
mod tree;
mod view;

pub use error::PolicyError;
pub use policy::Policy;
pub use rlsmith_env::{Key, Space};

/// What rlsmith's other crates build policies from. It may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::actions::{ActionMap, Choice, Real, greedy_choice, sampled_choice};
    pub use crate::design::{Design, Reader};
    pub use crate::encoder::{Clock, Encoder, Input};
    pub use crate::file::FILE_NAME;
    pub use crate::model::{Head, LOG_STD_RANGE, Memory, Model, Workspace};
    pub use crate::tree::{MAX_TREE_DEPTH, Split, Tree};
    pub use crate::view::{Piece, View, Viewing};
}
