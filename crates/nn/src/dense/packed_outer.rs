//! The gradient of a layer's weights with lanes across the inputs. AVX-512 only.
//!
//! With lanes across samples, each weight ends with a sum over sixteen lanes. Transposing the input once costs less,
//! unless many of its rows could have been skipped.

use std::arch::x86_64::*;
use std::mem::MaybeUninit;

use pulp::Arch;

use super::transpose::{self, BLOCK, pack_transposed};
use crate::Matrix;
use crate::simd::arch;

const LANES: usize = 16;
const VECTORS: usize = BLOCK / LANES;
/// What the sum over lanes costs, in samples.
const REDUCTION_COST: usize = 40;
/// What the transposing costs, in rows of the gradient.
const PACKING_COST: usize = 11;

type Line = [__m512; VECTORS];

/// `result = gradient · inputᵀ` for these rows of the gradient, if that is quicker this way. Returns whether it was.
pub(super) fn outer_product(
    gradient: &Matrix,
    rows: &[usize],
    input: &Matrix,
    live: usize,
    result: &mut [f32],
) -> bool {
    let (inputs, samples) = (input.rows(), input.columns());
    assert!(result.len() == gradient.rows() * inputs && gradient.columns() == samples);
    let suits = matches!(arch(), Arch::V4(_))
        && samples > 0
        && inputs.is_multiple_of(BLOCK)
        && (rows.len() + PACKING_COST) * inputs * samples < rows.len() * live * (samples + REDUCTION_COST);
    if suits {
        // SAFETY: the CPU has AVX-512, and the inputs are whole blocks.
        unsafe { multiply(gradient, rows, input, result) };
    }
    suits
}

#[target_feature(enable = "avx512f")]
unsafe fn multiply(gradient: &Matrix, rows: &[usize], input: &Matrix, result: &mut [f32]) {
    let mut block = [MaybeUninit::<Line>::uninit(); BLOCK];
    for first_input in (0..input.rows()).step_by(BLOCK) {
        for sample in (0..input.columns()).step_by(BLOCK) {
            let samples = (input.columns() - sample).min(BLOCK);
            // SAFETY: whole vectors lie within the padded rows, and only lines that were packed are read.
            unsafe {
                let corner = input.padded().as_ptr().add(first_input * input.stride() + sample);
                pack_transposed(corner, input.stride(), samples.div_ceil(transpose::LANES), block.as_mut_ptr().cast());
                let lines = std::slice::from_raw_parts(block.as_ptr().cast(), samples);
                let part = Part {
                    gradient,
                    lines,
                    sample,
                    result: result.as_mut_ptr().add(first_input),
                    inputs: input.rows(),
                };
                let rest = part.panels::<6>(rows);
                let rest = part.panels::<2>(rest);
                part.panels::<1>(rest);
            }
        }
    }
}

/// What the samples from `sample` on add to the weights of a block of inputs.
struct Part<'a> {
    gradient: &'a Matrix,
    /// The block's values, a line for each sample.
    lines: &'a [Line],
    sample: usize,
    result: *mut f32,
    inputs: usize,
}

impl Part<'_> {
    /// Fills as many panels of `ROWS` rows as there are, and returns the rows that are left.
    #[inline(always)]
    #[allow(clippy::needless_range_loop)]
    unsafe fn panels<'r, const ROWS: usize>(&self, rows: &'r [usize]) -> &'r [usize] {
        let (panels, rest) = rows.as_chunks::<ROWS>();
        for panel in panels {
            // SAFETY: the caller's.
            unsafe {
                let target = |r: usize, v: usize| self.result.add(panel[r] * self.inputs + v * LANES);
                let mut factors = [std::ptr::null(); ROWS];
                let mut sums = [[_mm512_setzero_ps(); VECTORS]; ROWS];
                for r in 0..ROWS {
                    factors[r] = self.gradient.padded().as_ptr().add(panel[r] * self.gradient.stride() + self.sample);
                }
                if self.sample > 0 {
                    for r in 0..ROWS {
                        for v in 0..VECTORS {
                            sums[r][v] = _mm512_loadu_ps(target(r, v));
                        }
                    }
                }
                for (at, line) in self.lines.iter().enumerate() {
                    for r in 0..ROWS {
                        let factor = _mm512_set1_ps(*factors[r].add(at));
                        for v in 0..VECTORS {
                            sums[r][v] = _mm512_fmadd_ps(factor, line[v], sums[r][v]);
                        }
                    }
                }
                for r in 0..ROWS {
                    for v in 0..VECTORS {
                        _mm512_storeu_ps(target(r, v), sums[r][v]);
                    }
                }
            }
        }
        rest
    }
}
