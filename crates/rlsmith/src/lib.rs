//! Automated reinforcement learning: from an environment and a budget to a tested policy.
//!
//! Implement [`Environment`] for your task and hand it to [`Fit`]:
//!
//! ```no_run
#![doc = include_str!("../examples/thermostat.rs")]
//! ```

mod api;
mod host;
mod logs_alone;
mod request;
mod run;
mod stage;
mod stored;
mod variations;

pub use api::Fit;
pub use rlsmith_base::Error;
pub use rlsmith_control::Outcome;
pub use rlsmith_env::{EnvError, Environment, Space, Step};
pub use rlsmith_policy::{Policy, PolicyError};
pub use rlsmith_search::statistics::Estimate;

/// What the command line and the Python bindings are built on. It may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use rlsmith_base as base;
    pub use rlsmith_chat as chat;
    pub use rlsmith_control as control;
    pub use rlsmith_engine as engine;
    pub use rlsmith_env as env;
    pub use rlsmith_export as export;
    pub use rlsmith_external as external;
    pub use rlsmith_language as language;
    pub use rlsmith_learn as learn;
    pub use rlsmith_logs as logs;
    pub use rlsmith_native as native;
    pub use rlsmith_offline as offline;
    pub use rlsmith_policy::internal as policy;
    pub use rlsmith_search as search;

    pub use crate::host::{Host, backends_for, environments_for, launcher_of, minari_of, workers_for};
    pub use crate::request::{Extras, Goal, Request};
    pub use crate::run::{Resumption, RunResult, compare, resume, start};
    pub use crate::stage::{Stage, calibrate};
    pub use crate::stored::{Reporting, best_configs, read_trials, report};
    pub use crate::variations::propose_variations;
}
