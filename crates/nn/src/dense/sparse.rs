//! The three products for operands that are mostly zero, as ReLU's outputs and their gradients are. AVX2 only.
//!
//! Lanes cannot run across samples here, since each sample has its zeros elsewhere. So one operand is packed in blocks
//! of 64 by 64, and each nonzero entry of the other adds a row of a block to 64 sums. Wider vectors would leave too few
//! independent sums to gain from that.

use std::arch::x86_64::*;
use std::mem::MaybeUninit;

use pulp::Arch;
use pulp::x86::V3;

use super::product::{Finish, Weights};
use super::transpose::{BLOCK, LANES, Line, pack_transposed, transposed};
use crate::simd::{Vector, arch};
use crate::{Activation, Matrix};

/// The samples whose sums are kept while the blocks of a deep layer take turns.
const CHUNK: usize = 256;
/// Packing does not pay for fewer samples.
const FEWEST_SAMPLES: usize = 32;
/// What a line of sums costs beside its nonzero entries, and each of those, in steps of the dense kernel.
const LINE_COST: f32 = 9.0;
const ENTRY_COST: f32 = 1.2;

/// Whether `sparse`, of which `live` rows count, has so few nonzero entries that skipping the rest beats a dense
/// product with `dense_rows` of `all_rows`. It goes by the first samples.
fn token_if_sparse(sparse: &Matrix, live: &[usize], dense_rows: usize, all_rows: usize) -> Option<V3> {
    let Arch::V3(simd) = arch() else { return None };
    if !all_rows.is_multiple_of(BLOCK) || live.len() < BLOCK / 4 || sparse.columns() < FEWEST_SAMPLES {
        return None;
    }
    let count = |&row: &usize| {
        // SAFETY: the token proves AVX2, and a row has more than two vectors of samples.
        unsafe { nonzero_along(sparse.row(row).as_ptr(), 2).count_ones() }
    };
    let entries = simd.vectorize(|| live.iter().map(count).sum::<u32>()) as f32 / (2 * LANES) as f32;
    let cost = LINE_COST * sparse.rows().div_ceil(BLOCK) as f32 + ENTRY_COST * entries;
    (cost * (all_rows as f32) < (live.len() * dense_rows) as f32).then_some(simd)
}

/// `result = finish(weights · right)` for every row, if that is quicker this way. Returns whether it was.
pub(super) fn product(
    weights: Weights,
    right: &Matrix,
    finish: impl Finish,
    activation: Activation,
    result: &mut Matrix,
) -> bool {
    let suits = matches!(activation, Activation::Relu | Activation::Identity) && right.rows().is_multiple_of(BLOCK);
    let token = suits.then(|| token_if_sparse(right, weights.depths, weights.rows.len(), result.rows())).flatten();
    // SAFETY: the token proves the features. The callers checked the shapes, and both sides are whole blocks.
    token
        .map(|simd| unsafe { multiply(simd, weights, right, finish, activation == Activation::Relu, result) })
        .is_some()
}

/// `result = gradient · inputᵀ` for these rows of the gradient, if that is quicker this way. Returns whether it was.
pub(super) fn outer_product(
    gradient: &Matrix,
    rows: &[usize],
    input: &Matrix,
    live: usize,
    result: &mut [f32],
) -> bool {
    assert!(result.len() == gradient.rows() * input.rows() && gradient.stride() == input.stride());
    // SAFETY: the token proves the features, and that the inputs are whole blocks.
    token_if_sparse(gradient, rows, live, input.rows())
        .map(|_| unsafe { outer(gradient, rows, input, result) })
        .is_some()
}

#[target_feature(enable = "avx2,fma,bmi1")]
unsafe fn multiply(
    simd: V3,
    weights: Weights,
    right: &Matrix,
    finish: impl Finish,
    is_relu: bool,
    result: &mut Matrix,
) {
    let (stride, depth) = (right.stride(), right.rows());
    let mut block = [MaybeUninit::<Line>::uninit(); BLOCK];
    let mut kept = [MaybeUninit::<Line>::uninit(); CHUNK];
    let (block, kept) = (block.as_mut_ptr().cast::<Line>(), kept.as_mut_ptr().cast::<Line>());
    let chunks = (0..right.columns()).step_by(CHUNK);
    for (first_row, first_sample) in
        (0..result.rows()).step_by(BLOCK).flat_map(|row| chunks.clone().map(move |at| (row, at)))
    {
        let starts: Line = bytemuck::cast(std::array::from_fn::<f32, BLOCK, _>(|row| finish.start(first_row + row)));
        for first_depth in (0..depth).step_by(BLOCK) {
            // Rows that are not live may hold anything.
            let [from, to] = [0, BLOCK].map(|by| weights.depths.partition_point(|&own| own < first_depth + by));
            let live = weights.depths[from..to].iter().fold(0u64, |bits, own| bits | 1 << (own % BLOCK));
            // SAFETY: the block lies within the weights, and whole vectors within the padded rows. Each line of `kept`
            // is written at the first depth, and read only after that.
            unsafe {
                let corner =
                    weights.values.as_ptr().add(first_row * weights.row_step + first_depth * weights.depth_step);
                if weights.depth_step == 1 {
                    pack_transposed(corner, weights.row_step, BLOCK / LANES, block);
                } else {
                    (0..BLOCK).for_each(|at| {
                        block.add(at).write(corner.add(at * weights.depth_step).cast::<Line>().read_unaligned())
                    });
                }
                for sample in (first_sample..right.columns().min(first_sample + CHUNK)).step_by(LANES) {
                    let values = right.padded().as_ptr().add(first_depth * stride + sample);
                    let masks = nonzero_down(values, stride);
                    // With one block, the same few lines serve every sample and stay in the cache.
                    let lines = kept.add(if depth == BLOCK { 0 } else { sample - first_sample });
                    for (lane, mask) in masks.into_iter().enumerate() {
                        let sums = if first_depth == 0 { starts } else { lines.add(lane).read() };
                        lines.add(lane).write(accumulate(sums, mask & live, values.add(lane), stride, block));
                    }
                    for part in (0..BLOCK).step_by(LANES).filter(|_| first_depth + BLOCK == depth) {
                        for (row, sum) in transposed(lines.cast::<f32>().add(part), BLOCK).into_iter().enumerate() {
                            let (sum, offset) =
                                (Vector(simd, pulp::cast(sum)), (first_row + part + row) * stride + sample);
                            let activation = if is_relu { Activation::Relu } else { Activation::Identity };
                            finish.finish(activation, sum, offset).write(result.padded_mut().as_mut_ptr().add(offset));
                        }
                    }
                }
            }
        }
    }
}

#[target_feature(enable = "avx2,fma,bmi1")]
unsafe fn outer(gradient: &Matrix, rows: &[usize], input: &Matrix, result: &mut [f32]) {
    let (stride, inputs) = (input.stride(), input.rows());
    let mut block = [MaybeUninit::<Line>::uninit(); BLOCK];
    let block = block.as_mut_ptr().cast::<Line>();
    for first_input in (0..inputs).step_by(BLOCK) {
        for sample in (0..input.columns()).step_by(BLOCK) {
            let vectors = (input.columns() - sample).min(BLOCK).div_ceil(LANES);
            // SAFETY: whole vectors lie within the padded rows, and a mask names only lines that were packed.
            unsafe {
                pack_transposed(input.padded().as_ptr().add(first_input * stride + sample), stride, vectors, block);
                for &row in rows {
                    let values = gradient.row(row).as_ptr().add(sample);
                    let target = result[row * inputs + first_input..][..BLOCK].as_mut_ptr().cast::<Line>();
                    let mask = nonzero_along(values, vectors);
                    let sums = if sample == 0 { [_mm256_setzero_ps(); BLOCK / LANES] } else { target.read_unaligned() };
                    target.write_unaligned(accumulate(sums, mask, values, 1, block));
                }
            }
        }
    }
}

/// Adds line `i` of the block times `values[i * step]`, for each bit `i` of the mask in rising order.
#[inline(always)]
unsafe fn accumulate(mut sums: Line, mut mask: u64, values: *const f32, step: usize, block: *const Line) -> Line {
    while mask != 0 {
        let index = mask.trailing_zeros() as usize;
        mask &= mask - 1;
        // SAFETY: the caller's.
        unsafe {
            let value = _mm256_set1_ps(*values.add(index * step));
            for (sum, &part) in sums.iter_mut().zip(&*block.add(index)) {
                *sum = _mm256_fmadd_ps(value, part, *sum);
            }
        }
    }
    sums
}

/// A NaN counts as nonzero, so that it is passed on and noticed.
#[inline(always)]
unsafe fn is_nonzero(values: *const f32) -> __m256 {
    // SAFETY: the caller's.
    unsafe { _mm256_cmp_ps::<_CMP_NEQ_UQ>(_mm256_loadu_ps(values), _mm256_setzero_ps()) }
}

/// A bit for each nonzero value in up to eight vectors.
#[inline(always)]
unsafe fn nonzero_along(values: *const f32, vectors: usize) -> u64 {
    let mut mask = 0;
    for at in (0..vectors).map(|vector| vector * LANES) {
        // SAFETY: the caller's.
        mask |= (unsafe { _mm256_movemask_ps(is_nonzero(values.add(at))) } as u64) << at;
    }
    mask
}

/// For each of eight samples, a bit for each of 64 rows where it is nonzero.
#[inline(always)]
unsafe fn nonzero_down(values: *const f32, stride: usize) -> [u64; LANES] {
    // SAFETY: the caller's.
    unsafe {
        let mut quarters = [_mm256_setzero_si256(); 4];
        for row in (0..BLOCK / 4).rev() {
            for (quarter, bits) in quarters.iter_mut().enumerate() {
                // A comparison that holds gives -1.
                let found = _mm256_castps_si256(is_nonzero(values.add((quarter * BLOCK / 4 + row) * stride)));
                *bits = _mm256_sub_epi32(_mm256_add_epi32(*bits, *bits), found);
            }
        }
        let low: [u32; LANES] = bytemuck::cast(_mm256_or_si256(quarters[0], _mm256_slli_epi32::<16>(quarters[1])));
        let high: [u32; LANES] = bytemuck::cast(_mm256_or_si256(quarters[2], _mm256_slli_epi32::<16>(quarters[3])));
        std::array::from_fn(|lane| u64::from(low[lane]) | u64::from(high[lane]) << 32)
    }
}

#[cfg(test)]
mod tests {
    use super::super::product::Biases;
    use super::*;
    use crate::simd::FORCED;

    #[test]
    fn only_live_nonzero_entries_count_and_a_dense_operand_is_left_alone() {
        let Some(simd) = V3::try_new() else { return };
        FORCED.set(Some(Arch::V3(simd)));
        // Weight (row, depth) is 1000 row + depth. Sample s has a 2 at depth s and a -1 at depth 127 - s.
        let values: Vec<f32> = (0..64 * 128).map(|at| (1000 * (at / 128) + at % 128) as f32).collect();
        let rows: Vec<usize> = (0..64).collect();
        let depths: Vec<usize> = (0..128).filter(|&depth| depth != 60).collect();
        let weights = Weights { values: &values, rows: &rows, row_step: 128, depths: &depths, depth_step: 1 };
        let (mut right, mut result) = (Matrix::zeros(128, 35), Matrix::zeros(64, 35));
        for sample in 0..35 {
            (right[(sample, sample)], right[(127 - sample, sample)]) = (2.0, -1.0);
        }
        right.row_mut(60).fill(9.0);
        right[(70, 34)] = f32::NAN;
        assert!(product(weights, &right, Biases(&[0.5; 64]), Activation::Identity, &mut result));
        for (row, sample) in (0..64).flat_map(|row| (0..34).map(move |sample| (row, sample))) {
            assert_eq!(result[(row, sample)], (1000 * row + 3 * sample) as f32 - 126.5);
        }
        assert!(result[(5, 34)].is_nan());

        let (mut input, mut outer) = (Matrix::zeros(64, 35), vec![7.0; 128 * 64]);
        (0..64).for_each(|row| input.row_mut(row).fill(row as f32));
        assert!(outer_product(&right, &depths, &input, 64, &mut outer));
        assert_eq!([3, 125, 50, 60].map(|row| outer[row * 64 + 10]), [20.0, -10.0, 0.0, 7.0]);

        right.fill(1.0);
        assert!(!product(weights, &right, Biases(&[0.5; 64]), Activation::Identity, &mut result));
    }
}
