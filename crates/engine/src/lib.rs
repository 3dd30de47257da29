//! The one engine under every search. Internal to rlsmith.
//!
//! A kind of problem implements [`Problem`]. A [`Session`] then prepares it, searches within the budget, picks the
//! winner, tests it and writes the report. The engine knows nothing of simulators, networks or commands.

mod budget;
mod clock;
mod description;
mod driver;
pub mod executor;
mod finish;
mod history;
mod job;
mod observer;
mod output_log;
mod plan;
pub mod platform;
mod problem;
pub mod report;
mod run;
pub mod sandbox;
mod scores;
mod session;
pub mod store;
mod supervisor;
#[cfg(test)]
mod tests;
mod trial;
mod verdict;

pub use budget::{Budget, Cost, Limits};
pub use description::{Advice, Baseline, Description, Figure, Findings, Section, StoredRun, Summary};
pub use executor::{Backends, Launcher, ProcessPlan, Workers};
pub use job::{Activity, Job, JobFiles, Message, Monitor, Runner, Snapshots};
pub use observer::{Observer, Silent, Status, TrialUpdate};
pub use output_log::OutputLog;
pub use plan::{EpisodeCosts, FEWEST_TEST_EPISODES, Plan, Product, RowCosts, TEST_SHARE};
pub use problem::{Assignment, Draft, Finding, NewTrial, Problem, Question, Setup, Start, Subject, Unanswered};
pub use run::{Options, Run};
pub use scores::{Merge, ScoreRequest, Scores};
pub use session::Session;
pub use supervisor::Supervisor;
pub use trial::{
    Allowance, Best, Candidate, CurvePoint, Detail, Direction, Merit, Progress, RunningSegment, SegmentPlan,
    SegmentResult, Trial, TrialStatus, Validation,
};
pub use verdict::{Conclusion, Evidence, Verdict};
