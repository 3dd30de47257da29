//! The learning algorithms and their settings. Internal to rlsmith.
//!
//! A [`Learner`] is a value: it is advanced, asked for its policy, saved and loaded. It never prints or stores.

mod archive;
mod collector;
mod cost;
mod curiosity;
mod curriculum;
mod exploration;
mod learner;
mod normaliser;
mod off_policy;
mod ppo;
pub mod settings;
mod shaper;
mod trainable;

pub use cost::{flops_per_step, memory_bytes};
pub use learner::{LearnError, Learner};
pub use settings::{Algorithm, Config};
