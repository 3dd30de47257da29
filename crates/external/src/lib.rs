//! The problems of `tune`: the settings of a trainer that is not ours, or the text of a program. Internal to rlsmith.

mod code;
mod command;
mod describe;
mod file;
mod job;
mod problem;
mod study;

pub use code::{Code, workers as code_workers};
pub use file::read_study;
pub use job::workers;
pub use problem::External;
pub use study::{ALGORITHM, Edited, Editing, Request, Study, Tuned};
