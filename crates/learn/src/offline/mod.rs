//! Learning from logs alone: cloning, TD3+BC (Fujimoto and Gu, 2021) and IQL (Kostrikov, Nair and Levine, 2022), for
//! any mix of discrete and continuous actions, and estimates of what a policy is worth.

mod critic;
mod data;
mod dynamics;
mod estimate;
mod learner;
mod settings;

pub use data::{Data, Part};
pub use dynamics::Dynamics;
pub use estimate::{Support, fitted_values};
pub use learner::OfflineLearner;
pub use settings::{Method, OfflineSettings};
