//! Simulators that are machine code: shared libraries with rlsmith's C interface, and FMUs. Internal to rlsmith.

mod apart;
mod batch;
mod description;
pub mod fmu;
mod instances;
mod library;
mod origin;
mod pace;

pub use apart::{Processes, own_program, serve, set_own_program};
pub use batch::{NativeBatch, START_OPTION};
pub use description::Description;
pub use instances::{Instances, Simulator};
pub use origin::{Kind, Origin};
pub use pace::Pace;

/// What a library includes.
pub const HEADER: &str = include_str!("../../../include/rlsmith_env.h");
