//! The ways to improve a model, one in each file.

mod credit;
mod demonstrations;
mod dpo;
mod grpo;
mod learner;
mod loss;
mod noise;
mod practice;
mod prompt;
mod second_attempts;
mod settings;
mod sft;

use rlsmith_base::Failure;
use serde::{Deserialize, Serialize};

pub(crate) use self::dpo::preferences;
pub(crate) use self::learner::Learner;
pub(crate) use self::prompt::find_examples;
pub(crate) use self::settings::VARIANTS;
pub use self::settings::{Config, Method, SETTINGS, Setting};
use crate::context::Context;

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

/// One step of a method that trains.
pub(crate) fn step(learner: &mut Learner, context: &mut Context, seen: &mut Samples) -> Result<(), Failure> {
    match learner.config.method {
        Method::Sft => sft::step(learner, context, seen),
        Method::Dpo => dpo::step(learner, context, seen),
        _ => grpo::step(learner, context, seen),
    }?;
    learner.state.steps += 1;
    Ok(())
}
