//! The problem of learning a policy from logs alone, where nothing can test it. Internal to rlsmith.

mod describe;
mod jobs;
mod outcome;
mod problem;
mod request;

pub use jobs::{LogsCheck, workers};
pub use outcome::Outcome;
pub use problem::Offline;
pub use request::Request;
