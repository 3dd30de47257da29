//! Turning blocks of 64 rows on their side, with AVX's shuffles.

use std::arch::x86_64::*;

pub(super) const LANES: usize = 8;
pub(super) const BLOCK: usize = 64;

pub(super) type Line = [__m256; BLOCK / LANES];

/// Line `i` of the block becomes column `i` of 64 rows, for the columns of so many vectors.
#[inline(always)]
pub(super) unsafe fn pack_transposed(corner: *const f32, stride: usize, vectors: usize, block: *mut Line) {
    for part in 0..BLOCK / LANES {
        for first in (0..vectors).map(|vector| vector * LANES) {
            // SAFETY: the caller's.
            unsafe {
                for (at, column) in
                    transposed(corner.add(part * LANES * stride + first), stride).into_iter().enumerate()
                {
                    block.add(first + at).cast::<__m256>().add(part).write(column);
                }
            }
        }
    }
}

/// The columns of eight rows of eight. Loading by halves leaves only shuffles that stay within a half.
#[inline(always)]
pub(super) unsafe fn transposed(corner: *const f32, stride: usize) -> [__m256; LANES] {
    // SAFETY: the caller's.
    unsafe {
        let mut columns = [_mm256_setzero_ps(); LANES];
        for first in [0, 4] {
            let mut rows = [_mm256_setzero_ps(); 4];
            for (row, both) in rows.iter_mut().enumerate() {
                *both = _mm256_loadu2_m128(corner.add((row + 4) * stride + first), corner.add(row * stride + first));
            }
            let [a, b, c, d] = rows;
            let (ab, cd) = (_mm256_unpacklo_ps(a, b), _mm256_unpacklo_ps(c, d));
            columns[first] = _mm256_shuffle_ps::<0x44>(ab, cd);
            columns[first + 1] = _mm256_shuffle_ps::<0xee>(ab, cd);
            let (ab, cd) = (_mm256_unpackhi_ps(a, b), _mm256_unpackhi_ps(c, d));
            columns[first + 2] = _mm256_shuffle_ps::<0x44>(ab, cd);
            columns[first + 3] = _mm256_shuffle_ps::<0xee>(ab, cd);
        }
        columns
    }
}
