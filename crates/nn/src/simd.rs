//! Run-time choice of instruction set, and a vector type with operators on top of `pulp`.

use std::ops::{Add, Div, Mul, Sub};
use std::sync::LazyLock;

use pulp::{Arch, Simd};

static BEST: LazyLock<Arch> = LazyLock::new(Arch::new);

#[cfg(test)]
thread_local! {
    pub(crate) static FORCED: std::cell::Cell<Option<Arch>> = const { std::cell::Cell::new(None) };
}

#[inline]
pub(crate) fn arch() -> Arch {
    #[cfg(test)]
    if let Some(forced) = FORCED.get() {
        return forced;
    }
    *BEST
}

/// The name of the SIMD path that this CPU runs.
pub fn instruction_set() -> &'static str {
    match arch() {
        Arch::Scalar => "portable",
        #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
        Arch::V3(_) => "AVX2",
        #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
        Arch::V4(_) => "AVX-512",
        #[allow(unreachable_patterns)]
        _ => "NEON",
    }
}

/// Defines a function whose body is compiled once per instruction set, and sees the token `$simd` of type `S`.
macro_rules! kernel {
    ($(#[$meta:meta])* $vis:vis fn $name:ident<$life:lifetime>($simd:ident, $($arg:ident: $ty:ty),* $(,)?) $(-> $ret:ty)? $body:block) => {
        $(#[$meta])*
        #[allow(clippy::needless_lifetimes)]
        $vis fn $name<$life>($($arg: $ty),*) $(-> $ret)? {
            struct Call<$life> { $($arg: $ty),* }
            impl<$life> pulp::WithSimd for Call<$life> {
                type Output = $crate::simd::kernel!(@output $($ret)?);
                #[inline(always)]
                fn with_simd<S: pulp::Simd>(self, $simd: S) -> Self::Output {
                    let Call { $($arg),* } = self;
                    $body
                }
            }
            $crate::simd::arch().dispatch(Call { $($arg),* })
        }
    };
    (@output) => { () };
    (@output $ret:ty) => { $ret };
}
pub(crate) use kernel;

/// One register of `f32` lanes.
#[derive(Clone, Copy)]
pub(crate) struct Vector<S: Simd>(pub S, pub S::f32s);

impl<S: Simd> Vector<S> {
    #[inline(always)]
    pub fn splat(simd: S, value: f32) -> Self {
        Self(simd, simd.splat_f32s(value))
    }

    /// # Safety
    /// `source` must be readable for `S::F32_LANES` floats.
    #[inline(always)]
    pub unsafe fn read(simd: S, source: *const f32) -> Self {
        // SAFETY: the caller guarantees the length, and the read needs no alignment.
        Self(simd, unsafe { source.cast::<S::f32s>().read_unaligned() })
    }

    /// # Safety
    /// `target` must be writable for `S::F32_LANES` floats.
    #[inline(always)]
    pub unsafe fn write(self, target: *mut f32) {
        // SAFETY: the caller guarantees the length, and the write needs no alignment.
        unsafe { target.cast::<S::f32s>().write_unaligned(self.1) }
    }

    #[inline(always)]
    pub fn constant(self, value: f32) -> Self {
        Self::splat(self.0, value)
    }

    /// `self * factor + addend`, fused where the CPU can.
    #[inline(always)]
    pub fn mul_add(self, factor: Self, addend: Self) -> Self {
        Self(self.0, self.0.mul_add_e_f32s(self.1, factor.1, addend.1))
    }

    #[inline(always)]
    pub fn at_least(self, low: f32) -> Self {
        Self(self.0, self.0.max_f32s(self.constant(low).1, self.1))
    }

    #[inline(always)]
    pub fn at_most(self, high: f32) -> Self {
        Self(self.0, self.0.min_f32s(self.constant(high).1, self.1))
    }

    #[inline(always)]
    pub fn abs(self) -> Self {
        Self(self.0, self.0.abs_f32s(self.1))
    }

    #[inline(always)]
    pub fn sqrt(self) -> Self {
        Self(self.0, self.0.sqrt_f32s(self.1))
    }

    #[inline(always)]
    pub fn sum(self) -> f32 {
        self.0.reduce_sum_f32s(self.1)
    }

    /// `yes` in the lanes where `self` is positive, `no` in the others.
    #[inline(always)]
    pub fn if_positive(self, yes: Self, no: Self) -> Self {
        let positive = self.0.greater_than_f32s(self.1, self.constant(0.0).1);
        Self(self.0, self.0.select_f32s(positive, yes.1, no.1))
    }

    /// Zero in the lanes whose magnitude is below `floor`. NaN stays NaN.
    #[inline(always)]
    pub fn flush_below(self, floor: f32) -> Self {
        let tiny = self.0.less_than_f32s(self.abs().1, self.constant(floor).1);
        Self(self.0, self.0.select_f32s(tiny, self.constant(0.0).1, self.1))
    }

    #[inline(always)]
    fn polynomial<const N: usize>(self, highest_first: [f32; N]) -> Self {
        let mut value = self.constant(highest_first[0]);
        for &coefficient in &highest_first[1..] {
            value = value.mul_add(self, self.constant(coefficient));
        }
        value
    }

    /// A minimax rational fit on [-8, 8], within 5e-7 of tanh everywhere.
    #[inline(always)]
    pub fn tanh(self) -> Self {
        let x = self.at_least(-8.0).at_most(8.0);
        let square = x * x;
        let numerator = square.polynomial([-6.134_323e-9, 7.157_669e-6, 2.695_738_5e-3, 0.127_116_64, 1.0]);
        let denominator = square.polynomial([1.966_602e-4, 2.284_744_8e-2, 0.460_448_44, 1.0]);
        x * numerator / denominator
    }

    /// exp(x) = 2^n exp(r) with |r| <= ln(2)/2. Arguments are held to ±60, far from infinities and denormals.
    #[inline(always)]
    pub fn exp(self) -> Self {
        // Adding 1.5 * 2^23 rounds to an integer and leaves it, with the exponent bias, in the low mantissa bits.
        const ROUNDER: f32 = 12_582_912.0 + 127.0;
        const LN2_HIGH: f32 = 0.693_359_4;
        const LN2_LOW: f32 = -2.121_944_4e-4;
        let simd = self.0;
        let x = self.at_least(-60.0).at_most(60.0);
        let shifted = x.mul_add(x.constant(std::f32::consts::LOG2_E), x.constant(ROUNDER));
        let n = shifted - x.constant(ROUNDER);
        let r = n.mul_add(x.constant(-LN2_LOW), n.mul_add(x.constant(-LN2_HIGH), x));
        let series = r.polynomial([1.0 / 720.0, 1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0]);
        let bits = simd.wrapping_dyn_shl_u32s(simd.transmute_u32s_f32s(shifted.1), simd.splat_u32s(23));
        series * Self(simd, simd.transmute_f32s_u32s(bits))
    }

    /// ln(2^n m) = n ln(2) + 2 artanh((m - 1) / (m + 1)) with m between √½ and √2, for positive normal numbers.
    #[inline(always)]
    pub fn ln(self) -> Self {
        const MANTISSA: u32 = (1 << 23) - 1;
        // Its mantissa counts in ones.
        const COUNTER: f32 = 8_388_608.0;
        let (simd, lowest) = (self.0, std::f32::consts::FRAC_1_SQRT_2.to_bits());
        let bits = simd.add_u32s(simd.transmute_u32s_f32s(self.1), simd.splat_u32s(1f32.to_bits() - lowest));
        let m = simd.add_u32s(simd.and_u32s(bits, simd.splat_u32s(MANTISSA)), simd.splat_u32s(lowest));
        let n = simd.or_u32s(simd.wrapping_dyn_shr_u32s(bits, simd.splat_u32s(23)), simd.splat_u32s(COUNTER.to_bits()));
        let m = Self(simd, simd.transmute_f32s_u32s(m));
        let n = Self(simd, simd.transmute_f32s_u32s(n)) - self.constant(COUNTER + 127.0);
        let ratio = (m - m.constant(1.0)) / (m + m.constant(1.0));
        let series = ratio * (ratio * ratio).polynomial([2.0 / 9.0, 2.0 / 7.0, 2.0 / 5.0, 2.0 / 3.0, 2.0]);
        // The difference is zero, or passes a NaN on.
        #[allow(clippy::eq_op)]
        n.mul_add(n.constant(std::f32::consts::LN_2), series + (self - self))
    }
}

macro_rules! operator {
    ($name:ident, $method:ident, $lanewise:ident) => {
        impl<S: Simd> $name for Vector<S> {
            type Output = Self;
            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                Self(self.0, self.0.$lanewise(self.1, other.1))
            }
        }
    };
}
operator!(Add, add, add_f32s);
operator!(Sub, sub, sub_f32s);
operator!(Mul, mul, mul_f32s);
operator!(Div, div, div_f32s);

/// Runs `$body` over equally long slices, a vector at a time. Slices after `mut` are written back.
///
/// A macro, because a closure would not reliably inherit the caller's target features.
macro_rules! lanewise {
    ($simd:ident, mut [$($out:ident),*], [$($input:ident),*], $len:expr, $body:block) => {{
        let len: usize = $len;
        $(let $out = &mut $out[..len];)*
        $(let $input = &$input[..len];)*
        let whole = len - len % S::F32_LANES;
        let mut at = 0;
        while at < whole {
            $(let $out = $out[at..].as_mut_ptr();)*
            // SAFETY: every slice holds `len` floats, and `at + F32_LANES <= whole <= len`.
            #[allow(unused_unsafe)]
            unsafe {
                let ($($out,)*) = ($(($out, Vector::read($simd, $out)),)*);
                let targets = [$($out.0),*];
                $(#[allow(unused_assignments)] let mut $out = $out.1;)*
                $(let $input = Vector::read($simd, $input.as_ptr().add(at));)*
                $body
                let results: &[Vector<S>] = &[$($out),*];
                for (result, target) in results.iter().zip(targets) {
                    result.write(target);
                }
            }
            at += S::F32_LANES;
        }
        if whole < len {
            let results = {
                $(#[allow(unused_assignments)] let mut $out = Vector($simd, $simd.partial_load_f32s(&$out[whole..]));)*
                $(let $input = Vector($simd, $simd.partial_load_f32s(&$input[whole..]));)*
                $body
                [$($out),*]
            };
            let targets = [$(&mut $out[whole..]),*];
            for (result, target) in results.into_iter().zip(targets) {
                $simd.partial_store_f32s(target, result.1);
            }
        }
    }};
}
pub(crate) use lanewise;

#[inline(always)]
pub(crate) fn sum<S: Simd>(simd: S, values: &[f32]) -> f32 {
    let (vectors, tail) = S::as_simd_f32s(values);
    let mut total = Vector::splat(simd, 0.0);
    for &vector in vectors {
        total = total + Vector(simd, vector);
    }
    total.sum() + tail.iter().sum::<f32>()
}

/// The dot product of two slices of one length.
#[inline(always)]
pub(crate) fn dot<S: Simd>(simd: S, left: &[f32], right: &[f32]) -> f32 {
    let (left, left_tail) = S::as_simd_f32s(left);
    let (right, right_tail) = S::as_simd_f32s(right);
    let ((left, left_rest), (right, right_rest)) = (left.as_chunks::<4>(), right.as_chunks::<4>());
    let mut sums = [Vector::splat(simd, 0.0); 4];
    for (left, right) in left.iter().zip(right) {
        for part in 0..4 {
            sums[part] = Vector(simd, left[part]).mul_add(Vector(simd, right[part]), sums[part]);
        }
    }
    for (&left, &right) in left_rest.iter().zip(right_rest) {
        sums[0] = Vector(simd, left).mul_add(Vector(simd, right), sums[0]);
    }
    let mut total = ((sums[0] + sums[1]) + (sums[2] + sums[3])).sum();
    for (left, right) in left_tail.iter().zip(right_tail) {
        total += left * right;
    }
    total
}
