//! The problem of learning a policy for a simulator: `fit`, `train`, `check` and `eval`. Internal to rlsmith.

mod candidates;
mod check;
mod compare;
mod describe;
mod detail;
mod jobs;
mod memory;
mod outcome;
mod problem;
mod recipe;
mod request;
mod reward_design;
mod schedule;
mod score;
mod sizing;
mod sources;
mod space;
mod spec;
mod task;
mod trainer;

pub use check::{EnvCheck, check};
pub use compare::{Comparison, Side, compare};
pub use describe::check_about;
pub use detail::TrialDetail;
pub use jobs::{Job, runner_in_worker, workers};
pub use outcome::{Outcome, best_configs};
pub use problem::Control;
pub use recipe::{Recipe, read_config};
pub use request::{Goal, Request, Search, Strategy, Training};
pub use reward_design::{Design, LanguageModel};
pub use score::{Score, Scoring, score};
pub use sources::{Environments, Facts, Provider, Source};
pub use spec::{EnvSpec, Showing};
pub use trainer::Trainer;
