//! Automated reinforcement learning: from an environment and a budget to a tested policy.
//!
//! Implement [`Environment`] for your task and hand it to [`Fit`]:
//!
//! ```no_run
#![doc = include_str!("../examples/thermostat.rs")]
//! ```

mod api;
mod check;
mod clock;
mod compare;
mod config_file;
mod crew;
mod design;
mod executor;
mod memory;
mod outcome;
mod report;
mod request;
mod run;
mod score;
mod source;
mod store;
mod study;
mod task;
mod trainer;
mod trial;
mod work;

pub use api::Fit;
pub use outcome::Outcome;
pub use rlsmith_base::Error;
pub use rlsmith_env::{EnvError, Environment, Space, Step};
pub use rlsmith_policy::{Policy, PolicyError};
pub use rlsmith_search::statistics::Estimate;

/// What the command line and the Python bindings are built on. It may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::check::{Checkup, check};
    pub use crate::compare::{Comparison, compare};
    pub use crate::config_file::{Recipe, read_config};
    pub use crate::crew::{News, Observer, Silent, Status};
    pub use crate::design::{Design, LanguageModel};
    pub use crate::executor::{Station, cluster, serve};
    pub use crate::outcome::Details;
    pub use crate::report::{Reporting, records, report};
    pub use crate::request::{EnvSpec, Extras, Goal, Limits, Request, Search, Showing, Strategy, Training};
    pub use crate::run::{Conclusion, Resumption, resume, start};
    pub use crate::score::{Score, Scoring, score};
    pub use crate::source::{Facts, Means, Provider, Source, provider_for};
    pub use crate::store::{best_configs, read_request, read_trials, trials_json};
    pub use crate::study::{Study, Tuned, read_study};
    pub use crate::trainer::Trainer;
    pub use crate::trial::Trial;
    pub use crate::work::{Activity, Best, CurvePoint, Job, Monitor, Output, Progress, Report};
    pub use rlsmith_base::config::read_table;
    pub use rlsmith_base::{interrupted, text};
    pub use rlsmith_chat::Server;
    pub use rlsmith_export::{Format, export, rules};
}
