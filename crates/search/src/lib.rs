//! Decides what to try next. Internal to rlsmith; it knows nothing of reinforcement learning and does no I/O.
//!
//! A strategy keeps no state. Each proposal follows from the trials so far and a seed, so a search that is resumed
//! from its record goes on exactly as it would have.

mod composer;
pub mod importance;
mod lengthening;
mod population;
mod race;
mod space;
pub mod statistics;
mod tpe;
mod trial;

pub use composer::{Composer, Term};
pub use lengthening::was_still_rising;
pub use population::Population;
pub use race::{Lengths, Pruning, Race, Sampler, best_by_mean, seeds_of};
pub use space::{Dimension, Domain, Family, Point};
pub use trial::{Budget, Origin, Proposal, State, Trial};

type Rng = rand::rngs::Xoshiro256PlusPlus;
