//! The problem of tuning a trainer that is not ours, as a command or a Python function: `tune`. Internal to rlsmith.

mod command;
mod describe;
mod file;
mod job;
mod problem;
mod study;

pub use file::read_study;
pub use job::workers;
pub use problem::External;
pub use study::{ALGORITHM, Request, Study, Tuned};
