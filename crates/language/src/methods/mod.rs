//! The ways to improve a model, one in each file.

mod grpo;
mod learner;
mod loss;
mod prompt;
mod settings;
mod sft;

use rlsmith_base::{Cause, Error, Failure};
use rlsmith_engine::Monitor;
use rlsmith_transformer::{Decoder, Reply, Stopped};
use serde::{Deserialize, Serialize};

pub(crate) use self::learner::Learner;
pub(crate) use self::prompt::find_examples;
pub(crate) use self::settings::VARIANTS;
pub use self::settings::{Config, Method, SETTINGS, Setting};
use crate::checker::{Checker, Sample};
use crate::data::Row;
use crate::workspace::Workspace;

/// What a job works with.
pub(crate) struct Context<'a> {
    pub workspace: &'a Workspace,
    pub decoder: Decoder<'a>,
    pub checker: &'a mut Checker,
    pub monitor: &'a Monitor,
}

/// What training has seen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Samples {
    /// Sampled, or trained on as answers.
    pub replies: u64,
    pub reward_sum: f64,
    pub groups: u64,
    /// Those in which some replies scored more than others.
    pub mixed_groups: u64,
}

pub(crate) fn stopped(_: Stopped) -> Failure {
    Failure::new(Cause::Stopped, "stopped")
}

pub(crate) fn unusable(error: Error) -> Failure {
    Failure::new(Cause::Settings, error)
}

impl Context<'_> {
    /// The text and the score of each reply.
    pub fn check(&mut self, rows: &[&Row], replies: &[Reply]) -> Result<(Vec<String>, Vec<Option<f64>>), Failure> {
        let texts: Vec<String> = replies.iter().map(|reply| self.workspace.chat.decode(&reply.tokens)).collect();
        let sample = |index: usize| Sample { row: rows[index], text: &texts[index], tokens: &replies[index].tokens };
        let scores = self.checker.score(&(0..replies.len()).map(sample).collect::<Vec<_>>(), self.monitor)?;
        Ok((texts, scores))
    }
}

/// One step of a method that trains.
pub(crate) fn step(learner: &mut Learner, context: &mut Context, seen: &mut Samples) -> Result<(), Failure> {
    match learner.config.method {
        Method::Sft => sft::step(learner, context, seen),
        _ => grpo::step(learner, context, seen),
    }?;
    learner.state.steps += 1;
    Ok(())
}
