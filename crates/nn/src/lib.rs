//! SIMD kernels, dense networks, feature extractors and Adam. Internal to rlsmith.
//!
//! Batches are stored one row per feature, so the SIMD lanes always run across samples. A layer with four
//! inputs or one output then fills its vectors as well as a square one.

mod activation;
mod adam;
mod dense;
pub mod extractor;
mod init;
mod layer_norm;
mod matrix;
mod network;
pub mod quantiles;
mod simd;
pub mod slice;
#[cfg(test)]
mod tests;
pub mod tokens;

pub use activation::Activation;
pub use adam::Adam;
pub use init::Init;
pub use matrix::{Aligned, Matrix};
pub use network::{Backward, Layer, LayerKind, Network, Pass, Scratch, Shape};
pub use simd::instruction_set;

/// The generator behind everything random. Its state serialises, so checkpoints can hold it.
pub type Rng = rand::rngs::Xoshiro256PlusPlus;
