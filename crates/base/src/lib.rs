//! What every other crate of rlsmith may use: errors, seeds, files and text. Internal to rlsmith.

#[cfg(feature = "config")]
pub mod config;
mod error;
mod failure;
pub mod files;
mod hints;
pub mod literal;
pub mod schedule;
mod seeds;
pub mod text;

pub use error::{Error, interrupted, unwritable};
pub use failure::{Cause, Failure};
pub use hints::did_you_mean;
pub use seeds::{Role, Seeds, mix, weighted_index};

/// The newest version of a run's JSON files. A run states the oldest that can hold it, so older releases read what they can.
pub const RUN_FORMAT: u64 = 2;
