//! The learning algorithms and their settings. Internal to rlsmith.
//!
//! A [`Learner`] is a value: it is advanced, asked for its policy, saved and loaded. It never prints or stores.

mod algorithms;
mod archive;
mod collector;
mod context;
mod curiosity;
mod curriculum;
mod error;
mod exploration;
mod imitation;
mod lagrangian;
mod learner;
mod lesson;
mod normaliser;
pub mod offline;
pub mod settings;
mod shaper;
mod trainable;
mod transition;

pub use algorithms::{Algorithm, Config, flops_per_step, memory_bytes, setting_names, uses_of};
pub use error::LearnError;
pub use learner::Learner;
pub use lesson::Lesson;
