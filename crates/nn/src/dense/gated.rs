//! The way back through a ReLU layer that feeds a single output, as a critic's last hidden layer does. AVX-512 only.
//!
//! Its gradient is a unit's outgoing weight times a sample's gradient, or zero. With those two factors taken out, one
//! operand is all zeros and ones. So a vector can hold the 16 possible sums of four terms, and one permutation picks
//! each lane's sum (the Four Russians' method; Arlazarov et al., 1970).

use std::arch::x86_64::*;
use std::mem::MaybeUninit;

use pulp::Arch;

use super::Live;
use crate::Matrix;
use crate::simd::arch;

const LANES: usize = 16;
/// The terms that one table sums.
const GROUP: usize = 4;
/// For each term, the entries of a table that include it.
const ENTRIES: [__mmask16; GROUP] = [0xaaaa, 0xcccc, 0xf0f0, 0xff00];
/// The units whose groups stay in the first-level cache together.
const BLOCK: usize = 96;
/// Fewer vectors than this do not repay the making of a table.
const NARROW: usize = 4;
const WIDE: usize = 8;

/// The gradient of a layer's units, as its factors.
#[derive(Clone, Copy)]
pub(crate) struct Gate<'a> {
    units: &'a Matrix,
    outgoing: &'a [f32],
    gradient: &'a Matrix,
}

/// Four units.
struct Group<const VECTORS: usize> {
    /// For each sample, a bit for each unit that is on.
    picks: [__m512i; VECTORS],
    /// Their outgoing weights, in the entries of a table that include them.
    scales: [__m512; GROUP],
    /// Where their incoming weights start.
    starts: [usize; GROUP],
}

impl<'a> Gate<'a> {
    /// `parameters` and `gradient` are those of the layer after the units. `None` where the usual product is quicker.
    pub fn new(units: &'a Matrix, parameters: &'a [f32], gradient: &'a Matrix) -> Option<Self> {
        assert_eq!(units.columns(), gradient.columns());
        let suits = matches!(arch(), Arch::V4(_))
            && gradient.rows() == 1
            && units.columns().div_ceil(LANES).is_multiple_of(NARROW);
        suits.then(|| Self { units, outgoing: &parameters[..units.rows()], gradient })
    }

    /// As [`super::backward_input`], for inputs that came from a ReLU too.
    pub fn backward_input(self, parameters: &[f32], input: &Matrix, live: Live, result: &mut Matrix) {
        let (inputs, outputs) = (input.rows(), self.units.rows());
        assert!(parameters.len() == (inputs + 1) * outputs && result.rows() == inputs);
        assert!(input.columns() == self.units.columns() && input.columns() == result.columns());
        let (rows, depths) = (live.inputs.within(inputs), live.outputs.within(outputs));
        let vectors = input.columns().div_ceil(LANES);
        for first in (0..vectors).step_by(WIDE) {
            // SAFETY: `new` found AVX-512 and vectors that come in fours, and the shapes are checked.
            unsafe {
                if first + WIDE <= vectors {
                    self.span::<3, WIDE>(parameters, input, (rows, depths), first * LANES, result);
                } else {
                    self.span::<4, NARROW>(parameters, input, (rows, depths), first * LANES, result);
                }
            }
        }
    }

    /// The result for so many vectors of samples, from `column` on.
    #[target_feature(enable = "avx512f")]
    #[allow(clippy::needless_range_loop)]
    unsafe fn span<const ROWS: usize, const VECTORS: usize>(
        self,
        parameters: &[f32],
        input: &Matrix,
        (rows, depths): (&[usize], &[usize]),
        column: usize,
        result: &mut Matrix,
    ) {
        let (stride, result) = (input.stride(), result.padded_mut().as_mut_ptr());
        let mut groups = [const { MaybeUninit::<Group<VECTORS>>::uninit() }; BLOCK / GROUP];
        // With no unit live, the result is still set to zero.
        for first in (0..depths.len().max(1)).step_by(BLOCK) {
            let block = &depths[first..depths.len().min(first + BLOCK)];
            let groups = &mut groups[..block.len().div_ceil(GROUP)];
            // SAFETY: live rows lie within their matrices, and the span within the padded columns. Every group is
            // written before it is read.
            unsafe {
                for (group, units) in groups.iter_mut().zip(block.chunks(GROUP)) {
                    group.write(self.group(units, input.rows(), column));
                }
                for panel in rows.chunks(ROWS) {
                    // A short panel repeats its last row.
                    let panel: [usize; ROWS] = std::array::from_fn(|r| panel[r.min(panel.len() - 1)]);
                    let at = |r: usize, v: usize| panel[r] * stride + column + v * LANES;
                    let mut sums = [[_mm512_setzero_ps(); VECTORS]; ROWS];
                    if first > 0 {
                        for r in 0..ROWS {
                            for v in 0..VECTORS {
                                sums[r][v] = _mm512_loadu_ps(result.add(at(r, v)));
                            }
                        }
                    }
                    for group in &*groups {
                        group.assume_init_ref().add_to(&mut sums, panel.map(|row| parameters.as_ptr().add(row)));
                    }
                    if first + BLOCK >= depths.len() {
                        for v in 0..VECTORS {
                            let gradient = _mm512_loadu_ps(self.gradient.padded().as_ptr().add(column + v * LANES));
                            for r in 0..ROWS {
                                let is_on = is_positive(input.padded().as_ptr().add(at(r, v)));
                                sums[r][v] = _mm512_maskz_mul_ps(is_on, sums[r][v], gradient);
                            }
                        }
                    }
                    for r in 0..ROWS {
                        for v in 0..VECTORS {
                            _mm512_storeu_ps(result.add(at(r, v)), sums[r][v]);
                        }
                    }
                }
            }
        }
    }

    /// A short group's missing terms are never picked.
    #[inline(always)]
    unsafe fn group<const VECTORS: usize>(self, units: &[usize], inputs: usize, column: usize) -> Group<VECTORS> {
        // SAFETY: the caller's.
        unsafe {
            let (picks, scales) = ([_mm512_setzero_si512(); VECTORS], [_mm512_setzero_ps(); GROUP]);
            let mut group = Group { picks, scales, starts: [units[0] * inputs; GROUP] };
            for (term, (&unit, entries)) in units.iter().zip(ENTRIES).enumerate() {
                group.scales[term] = _mm512_maskz_mov_ps(entries, _mm512_set1_ps(self.outgoing[unit]));
                group.starts[term] = unit * inputs;
                let values = self.units.padded().as_ptr().add(unit * self.units.stride() + column);
                for (v, picks) in group.picks.iter_mut().enumerate() {
                    let is_on = is_positive(values.add(v * LANES));
                    *picks = _mm512_mask_or_epi32(*picks, is_on, *picks, _mm512_set1_epi32(1 << term));
                }
            }
            group
        }
    }
}

impl<const VECTORS: usize> Group<VECTORS> {
    /// `weights` point to the first unit's weight for each row.
    #[inline(always)]
    #[allow(clippy::needless_range_loop)]
    unsafe fn add_to<const ROWS: usize>(&self, sums: &mut [[__m512; VECTORS]; ROWS], weights: [*const f32; ROWS]) {
        // SAFETY: the caller's.
        unsafe {
            let mut tables = [_mm512_setzero_ps(); ROWS];
            for term in 0..GROUP {
                for r in 0..ROWS {
                    let weight = _mm512_set1_ps(*weights[r].add(self.starts[term]));
                    tables[r] = _mm512_fmadd_ps(self.scales[term], weight, tables[r]);
                }
            }
            for v in 0..VECTORS {
                for r in 0..ROWS {
                    sums[r][v] = _mm512_add_ps(sums[r][v], _mm512_permutexvar_ps(self.picks[v], tables[r]));
                }
            }
        }
    }
}

#[inline(always)]
unsafe fn is_positive(values: *const f32) -> __mmask16 {
    // SAFETY: the caller's.
    unsafe { _mm512_cmp_ps_mask::<_CMP_GT_OQ>(_mm512_loadu_ps(values), _mm512_setzero_ps()) }
}
