//! The sums of several vectors' lanes at once. Transposing while adding takes far fewer shuffles than one sum after
//! another does.

#[cfg(target_arch = "x86_64")]
use std::{arch::x86_64::*, mem::transmute, mem::transmute_copy};

use pulp::Simd;

use crate::simd::Vector;

/// Whether the registers hold sixteen sums and their operands.
#[inline(always)]
pub(crate) fn is_roomy<S: Simd>() -> bool {
    S::F32_LANES == 16
}

#[inline(always)]
#[allow(clippy::needless_range_loop)]
pub(crate) fn sum_each<S: Simd, const ROWS: usize, const COLUMNS: usize>(
    vectors: &[[Vector<S>; COLUMNS]; ROWS],
) -> [[f32; COLUMNS]; ROWS] {
    let mut sums = [[0.0; COLUMNS]; ROWS];
    #[cfg(target_arch = "x86_64")]
    if COLUMNS == 4 && ROWS <= 4 && S::F32_LANES == 16 {
        // SAFETY: the only sixteen-lane path is AVX-512, whose vectors are `__m512`.
        let all: [[f32; 4]; 4] = unsafe {
            let mut rows = [_mm512_setzero_ps(); 4];
            for r in 0..ROWS {
                let [a, b]: [__m512; 2] =
                    [transmute_copy(&vectors[r][0].1), transmute_copy(&vectors[r][1 % COLUMNS].1)];
                let [c, d]: [__m512; 2] =
                    [transmute_copy(&vectors[r][2 % COLUMNS].1), transmute_copy(&vectors[r][3 % COLUMNS].1)];
                let ab = _mm512_add_ps(_mm512_unpacklo_ps(a, b), _mm512_unpackhi_ps(a, b));
                let cd = _mm512_add_ps(_mm512_unpacklo_ps(c, d), _mm512_unpackhi_ps(c, d));
                rows[r % 4] = _mm512_add_ps(_mm512_shuffle_ps::<0x44>(ab, cd), _mm512_shuffle_ps::<0xee>(ab, cd));
            }
            transmute(fold_quarters(fold_quarters(rows[0], rows[1]), fold_quarters(rows[2], rows[3])))
        };
        for r in 0..ROWS {
            sums[r].copy_from_slice(&all[r % 4]);
        }
        return sums;
    }
    for r in 0..ROWS {
        #[cfg(target_arch = "x86_64")]
        if COLUMNS == 4 && S::F32_LANES == 8 {
            // SAFETY: the only eight-lane path on x86-64 is AVX2, whose vectors are `__m256`.
            let row: [f32; 4] = unsafe {
                let [a, b]: [__m256; 2] =
                    [transmute_copy(&vectors[r][0].1), transmute_copy(&vectors[r][1 % COLUMNS].1)];
                let [c, d]: [__m256; 2] =
                    [transmute_copy(&vectors[r][2 % COLUMNS].1), transmute_copy(&vectors[r][3 % COLUMNS].1)];
                let ab = _mm256_add_ps(_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b));
                let cd = _mm256_add_ps(_mm256_unpacklo_ps(c, d), _mm256_unpackhi_ps(c, d));
                let all = _mm256_add_ps(_mm256_shuffle_ps::<0x44>(ab, cd), _mm256_shuffle_ps::<0xee>(ab, cd));
                transmute(_mm_add_ps(_mm256_castps256_ps128(all), _mm256_extractf128_ps::<1>(all)))
            };
            sums[r].copy_from_slice(&row);
            continue;
        }
        for c in 0..COLUMNS {
            sums[r][c] = vectors[r][c].sum();
        }
    }
    sums
}

/// The sums of neighbouring quarters: those of `a`, then those of `b`.
///
/// # Safety
/// The CPU must have AVX-512.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
unsafe fn fold_quarters(a: __m512, b: __m512) -> __m512 {
    // SAFETY: the caller's.
    unsafe { _mm512_add_ps(_mm512_shuffle_f32x4::<0x88>(a, b), _mm512_shuffle_f32x4::<0xdd>(a, b)) }
}
