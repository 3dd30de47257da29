//! Decides what to try next. Internal to rlsmith; it knows nothing of reinforcement learning and does no I/O.
//!
//! A strategy keeps no state. Each proposal follows from the trials so far and a seed, so a search that is resumed
//! from its record goes on exactly as it would have.

mod climbing;
mod composer;
mod evidence;
mod halton;
pub mod importance;
mod lengthening;
mod lengths;
pub mod linear;
mod model;
mod moves;
mod population;
mod pruning;
mod race;
mod repeats;
mod sampling;
mod space;
pub mod statistics;
mod strategy;
mod surrogate;
mod trial;
mod tuner;

pub use climbing::is_climbing;
pub use composer::{Composer, Term};
pub use evidence::Reading;
pub use halton::Halton;
pub use lengthening::{credit_for_training, was_still_rising};
pub use lengths::Lengths;
pub use model::Model;
pub use population::Population;
pub use pruning::Pruning;
pub use race::{Race, Sampler};
pub use repeats::seeds_of;
pub use space::{ConditionalSpace, Dimension, Domain, Family, Point, SettingRules};
pub use strategy::Strategy;
pub use trial::{Budget, INFEASIBLE, Origin, Proposal, State, Trial};
pub use tuner::Tuner;

type Rng = rand::rngs::Xoshiro256PlusPlus;
