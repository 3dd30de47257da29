//! The ways to improve a model, one in each file.

mod credit;
mod demonstrations;
mod dpo;
mod greedy;
mod grpo;
mod learner;
mod loss;
mod noise;
mod on_trl;
mod practice;
mod prompt;
mod second_attempts;
mod settings;
mod sft;

use rlsmith_base::Failure;
use serde::{Deserialize, Serialize};

pub(crate) use self::greedy::greedy;
pub(crate) use self::learner::Learner;
pub(crate) use self::on_trl::OnTrl;
pub(crate) use self::prompt::{Rewriting, find_examples};
pub(crate) use self::settings::VARIANTS;
pub use self::settings::{Config, Method, SETTINGS, Setting};
use crate::adapted::Adapted;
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

/// What a trial improves step by step: an adapter, or a prompt.
pub(crate) trait Trainee: Send {
    /// A step that fails is undone, if it can be.
    fn step(&mut self, context: &mut Context, seen: &mut Samples) -> Result<(), Failure>;

    /// Whether it is as its last whole step left it.
    fn is_whole(&self) -> bool {
        true
    }

    /// Call it before `adapted` and `to_bytes`, for one that trains in another process. After the last, it lets go of that.
    fn settle(&mut self, _context: &mut Context, _is_last: bool) -> Result<(), Failure> {
        Ok(())
    }

    /// Whether more steps could bring nothing.
    fn is_done(&self) -> bool {
        false
    }

    fn steps(&self) -> u64;

    fn adapted(&self) -> Adapted;

    fn to_bytes(&self) -> Vec<u8>;
}

impl Trainee for Learner {
    fn step(&mut self, context: &mut Context, seen: &mut Samples) -> Result<(), Failure> {
        let start = self.state.clone();
        let stepped = match self.config.method {
            Method::Sft => sft::step(self, context, seen),
            Method::Dpo => dpo::step(self, context, seen),
            _ => grpo::step(self, context, seen),
        };
        match stepped {
            Ok(()) => self.state.steps += 1,
            Err(_) => self.rewind(start),
        }
        stepped
    }

    fn is_whole(&self) -> bool {
        self.has_kept_count()
    }

    fn steps(&self) -> u64 {
        self.state.steps
    }

    fn adapted(&self) -> Adapted {
        self.adapted()
    }

    fn to_bytes(&self) -> Vec<u8> {
        self.to_bytes()
    }
}

/// A checkpoint of any kind.
pub(crate) fn verify_checkpoint(bytes: &[u8]) -> Result<(), String> {
    Rewriting::verify(bytes).or_else(|_| OnTrl::verify(bytes)).or_else(|_| Learner::verify(bytes))
}
