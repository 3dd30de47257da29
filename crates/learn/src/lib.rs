//! The learning algorithms and their settings. Internal to rlsmith.
//!
//! A [`Learner`] is a value: it is advanced, asked for its policy, saved and loaded. It never prints or stores.

mod algorithms;
mod archive;
mod averaging;
mod collector;
mod context;
mod curiosity;
mod curriculum;
mod error;
mod exploration;
mod hindsight;
mod imitation;
mod lagrangian;
mod learner;
mod lesson;
mod moments;
mod normaliser;
pub mod offline;
mod perception;
mod pooled;
mod predictor;
mod self_play;
pub mod settings;
mod shaper;
mod trainable;
mod transition;
mod turns;

pub use algorithms::{Algorithm, Config, can_model, flops_per_step, memory_bytes, setting_names, uses_of};
pub use error::LearnError;
pub use learner::Learner;
pub use lesson::Lesson;
