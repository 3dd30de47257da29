//! The problem of language tasks: a model, prompts and a checker. Internal to rlsmith.

mod adapted;
mod checker;
mod context;
mod data;
mod describe;
mod detail;
mod dialogue;
mod generator;
mod inspect;
mod jobs;
mod methods;
mod outcome;
mod problem;
mod python;
mod request;
mod speaker;
mod strategy;
mod task;
mod tensor_file;
mod trl;
mod workspace;

pub use adapted::{Adapted, Stage};
pub use generator::Generator;
pub use inspect::{Evaluation, Tried, check, evaluate, try_replies};
pub use jobs::{Audited, TaskCheck, workers};
pub use methods::{Config, Method, SETTINGS, Setting};
pub use outcome::{Change, Outcome};
pub use problem::Language;
pub use request::{Goal, Request, Search, Training};
pub use rlsmith_transformer::export::Format;
pub use task::Task;
