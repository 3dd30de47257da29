//! How long the trials of a search are.

use serde::{Deserialize, Serialize};

use crate::Pruning;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Lengths {
    /// Every trial has a cost of 1, or is pruned on the way there.
    Fixed(Option<Pruning>),
    /// Trials start at `first`, and from then on the curves decide, between `shortest` and `longest`.
    Adaptive { first: f64, shortest: f64, longest: f64 },
}
