//! Products with frozen weights, which are kept in bf16 and multiplied in f32.
//!
//! The outputs are cut into panels of 32. A panel holds, for each input, 16 words: the low half of word `j` is the
//! weight of output `j`, and the high half that of output `j + 16`. A shift and a mask then make two vectors of f32.

use std::ops::Range;

use ndarray::{ArrayView2, ArrayViewMut2};
use pulp::Simd;

use super::row_stride;
use crate::simd::{Vector, kernel};

pub const PANEL: usize = 32;
const WORDS: usize = PANEL / 2;
const HIGH_HALF: u32 = 0xffff_0000;

/// The weights of one panel for one input.
type Line = [u32; WORDS];

#[derive(Clone, Copy, PartialEq)]
pub enum Store {
    Set,
    Add,
}

/// Both sides are padded with zeros to whole panels, so that the matrix can be transposed tile by tile.
pub fn packed_words(outputs: usize, inputs: usize) -> usize {
    outputs.div_ceil(PANEL) * inputs.next_multiple_of(PANEL) * WORDS
}

/// Fills one panel. `weight(output, input)` gives the bits of a bf16, with outputs counted within the panel.
pub fn pack(panel: &mut [u32], outputs: usize, inputs: usize, weight: impl Fn(usize, usize) -> u16) {
    let bits = |output: usize, input: usize| if output < outputs { u32::from(weight(output, input)) } else { 0 };
    for (input, line) in panel.chunks_exact_mut(WORDS).take(inputs).enumerate() {
        for (output, word) in line.iter_mut().enumerate() {
            *word = bits(output, input) | bits(output + WORDS, input) << 16;
        }
    }
}

/// A matrix with a row for each output, as [`pack`] lays it out.
#[derive(Clone, Copy)]
pub struct Packed<'a> {
    lines: &'a [Line],
    pub outputs: usize,
    pub inputs: usize,
}

impl<'a> Packed<'a> {
    pub fn new(words: &'a [u32], outputs: usize, inputs: usize) -> Self {
        assert_eq!(words.len(), packed_words(outputs, inputs));
        Self { lines: words.as_chunks().0, outputs, inputs }
    }

    fn panel(&self, panel: usize) -> &'a [Line] {
        let len = self.inputs.next_multiple_of(PANEL);
        &self.lines[panel * len..][..len]
    }

    /// The weights of one output, such as a token's embedding.
    pub fn row(&self, output: usize) -> impl Iterator<Item = f32> + 'a {
        let is_high = output % PANEL >= WORDS;
        self.panel(output / PANEL)[..self.inputs].iter().map(move |line| {
            let word = line[output % WORDS];
            f32::from_bits(if is_high { word & HIGH_HALF } else { word << 16 })
        })
    }

    /// The columns of `input · weightsᵀ` that belong to this panel of outputs.
    pub fn product(&self, panel: usize, input: ArrayView2<f32>, output: ArrayViewMut2<f32>, store: Store) {
        assert_eq!(input.ncols(), self.inputs);
        multiply(&self.panel(panel)[..self.inputs], input.reborrow(), output.reborrow(), store);
    }

    /// The columns of `gradient · weights` that belong to this panel of inputs. Transposing the weights each time
    /// costs little beside a long batch, and saves a second copy of the model.
    pub fn transposed_product(
        &self,
        panel: usize,
        gradient: ArrayView2<f32>,
        output: ArrayViewMut2<f32>,
        store: Store,
        scratch: &mut Vec<u32>,
    ) {
        assert_eq!(gradient.ncols(), self.outputs);
        scratch.resize(self.outputs.next_multiple_of(PANEL) * WORDS, 0);
        self.transpose(panel, scratch);
        multiply(&scratch.as_chunks().0[..self.outputs], gradient.reborrow(), output.reborrow(), store);
    }

    /// Writes one panel of the transposed matrix.
    pub fn transpose(&self, panel: usize, words: &mut [u32]) {
        transpose_tiles(*self, panel * PANEL..(panel + 1) * PANEL, words.as_chunks_mut().0);
    }
}

/// Four perfect shuffles transpose a square of 16, and compile to vector shuffles.
#[inline(always)]
fn transposed(mut square: [Line; WORDS]) -> [Line; WORDS] {
    for _ in 0..4 {
        let mut next = [[0; WORDS]; WORDS];
        for row in 0..WORDS {
            for column in 0..WORDS {
                next[row][column] = square[row / 2 + column % 2 * 8][column / 2 + row % 2 * 8];
            }
        }
        square = next;
    }
    square
}

kernel! {
    fn transpose_tiles<'a>(_simd, matrix: Packed<'a>, inputs: Range<usize>, target: &'a mut [Line]) {
        for (panel, tile) in target.chunks_exact_mut(PANEL).enumerate() {
            let source = &matrix.panel(panel)[inputs.clone()];
            let mut low = [[0; WORDS]; WORDS];
            let mut high = [[0; WORDS]; WORDS];
            for input in 0..WORDS {
                prefetch(source[input..].as_ptr().wrapping_add(2 * matrix.inputs).cast());
                prefetch(source[input + WORDS..].as_ptr().wrapping_add(2 * matrix.inputs).cast());
                for output in 0..WORDS {
                    let first = source[input][output];
                    let second = source[input + WORDS][output];
                    low[input][output] = first & !HIGH_HALF | second << 16;
                    high[input][output] = first >> 16 | second & HIGH_HALF;
                }
            }
            tile[..WORDS].copy_from_slice(&transposed(low));
            tile[WORDS..].copy_from_slice(&transposed(high));
        }
    }
}

#[inline(always)]
fn prefetch(_address: *const u8) {
    // SAFETY: a prefetch is only a hint, and never faults.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(_address.cast());
    }
}

kernel! {
    fn multiply<'a>(simd, lines: &'a [Line], input: ArrayView2<'a, f32>, output: ArrayViewMut2<'a, f32>, store: Store) {
        let mut output = output;
        let rows = input.nrows();
        assert!(input.ncols() == lines.len() && output.nrows() == rows && output.ncols() <= PANEL);
        // AVX2 has half as many registers as the others.
        let passes = rows.div_ceil(if S::F32_LANES == 8 { 6 } else { 12 });
        let mut tile = Tile {
            simd,
            lines,
            input: input.as_ptr(),
            input_stride: row_stride(input.shape(), input.strides()),
            ahead: lines.as_ptr_range().end.cast(),
            ahead_step: size_of::<Line>().div_ceil(passes.max(1) * WORDS / S::F32_LANES),
        };
        let mut sums = [[0.0; PANEL]; 12];
        for pass in 0..passes {
            let first = rows * pass / passes;
            let count = rows * (pass + 1) / passes - first;
            macro_rules! run {
                ($($rows:literal)*) => {
                    match count {
                        // SAFETY: these rows lie within the input, and each is as long as `lines`.
                        $($rows => unsafe { tile.run::<$rows>(first, &mut sums) },)*
                        _ => unreachable!("a pass has at most 12 rows"),
                    }
                };
            }
            run!(1 2 3 4 5 6 7 8 9 10 11 12);
            for (row, sums) in sums[..count].iter().enumerate() {
                let target = output.row_mut(first + row).into_slice().expect("a row's entries are adjacent");
                match <&mut [f32; PANEL]>::try_from(&mut *target) {
                    Ok(whole) => put(whole, sums, store),
                    Err(_) => put(target, sums, store),
                }
            }
        }
    }
}

#[inline(always)]
fn put(target: &mut [f32], sums: &[f32; PANEL], store: Store) {
    for (target, sum) in target.iter_mut().zip(sums) {
        *target = if store == Store::Add { *target + sum } else { *sum };
    }
}

struct Tile<'a, S> {
    simd: S,
    lines: &'a [Line],
    input: *const f32,
    input_stride: usize,
    /// The next panel is fetched a little in each pass, so that waiting for memory overlaps the arithmetic.
    ahead: *const u8,
    ahead_step: usize,
}

impl<S: Simd> Tile<'_, S> {
    /// # Safety
    /// `ROWS` rows of the input from `first` on must be readable for `lines.len()` floats each.
    #[inline(always)]
    unsafe fn run<const ROWS: usize>(&mut self, first: usize, result: &mut [[f32; PANEL]; 12]) {
        let simd = self.simd;
        let stride = self.input_stride;
        let mut ahead = self.ahead;
        for lane in (0..WORDS).step_by(S::F32_LANES) {
            let mut sums = [[Vector::splat(simd, 0.0); 2]; ROWS];
            let mut column = self.input.wrapping_add(first * stride);
            for line in self.lines {
                // SAFETY: the lanes divide a line evenly.
                let words = unsafe { line.as_ptr().add(lane).cast::<S::u32s>().read_unaligned() };
                let low =
                    Vector(simd, simd.transmute_f32s_u32s(simd.wrapping_dyn_shl_u32s(words, simd.splat_u32s(16))));
                let high = Vector(simd, simd.transmute_f32s_u32s(simd.and_u32s(words, simd.splat_u32s(HIGH_HALF))));
                prefetch(ahead);
                ahead = ahead.wrapping_add(self.ahead_step);
                for (row, sums) in sums.iter_mut().enumerate() {
                    // SAFETY: the caller guarantees these rows.
                    let value = Vector::splat(simd, unsafe { *column.add(row * stride) });
                    sums[0] = value.mul_add(low, sums[0]);
                    sums[1] = value.mul_add(high, sums[1]);
                }
                column = column.wrapping_add(1);
            }
            for (result, sums) in result.iter_mut().zip(sums) {
                // SAFETY: both halves of a row have room for a vector at `lane`.
                unsafe {
                    sums[0].write(result.as_mut_ptr().add(lane));
                    sums[1].write(result.as_mut_ptr().add(WORDS + lane));
                }
            }
        }
        self.ahead = ahead;
    }
}
