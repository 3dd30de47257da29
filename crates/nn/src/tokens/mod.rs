//! Kernels for transformers. Unlike the rest of this crate, they take batches with a row for each token.
//!
//! A result never depends on which other rows are in the batch, so a reply is the same alone and among others.

mod packed;
mod rowwise;
#[cfg(test)]
mod tests;
mod thin;

pub use packed::{PANEL, Packed, Store, pack, packed_words};
pub use rowwise::{rms_norm, rms_norm_backward, softmax, swiglu, swiglu_backward};
pub use thin::{Picks, combine, dots};

/// Where the rows of a view start, and how far apart they are. Entries within a row must be adjacent.
#[inline(always)]
fn row_stride(shape: &[usize], strides: &[isize]) -> usize {
    assert!(shape.contains(&0) || ((shape[1] == 1 || strides[1] == 1) && strides[0] >= 0));
    strides[0] as usize
}
