//! The two precisions of the search: `i32` sums scored in `f32`, and `i64` sums scored in `f64`.

use fearless_simd::i32x4;
use fearless_simd::prelude::*;
use num_traits::AsPrimitive;

use crate::buffer::Buffer;
use crate::math::ROUNDER;

/// The integer type in which a node's statistics are summed, with its matching float and vectors.
pub(crate) trait FixedPoint:
    SimdIntElement + From<i32> + AsPrimitive<i64> + Send + Sync
{
    /// The float of the same width, in which candidates are scored.
    type Float: SimdFloatElement + Into<f64> + Send + Sync;
    type LaneMask<S: Simd>: SimdMask<S> + Select<Self::Ints<S>> + Select<Self::Floats<S>>;
    type Ints<S: Simd>: SimdInt<S, Element = Self, Mask = Self::LaneMask<S>>;
    type Floats<S: Simd>: SimdFloat<S, Element = Self::Float, Mask = Self::LaneMask<S>>;

    /// A node's statistics are scaled so that their magnitudes add up to at most about this.
    const MAX_SUM: f64;
    /// Gains that differ by less than this share of the node's impurity count as tied, so that
    /// rounding errors do not choose the split.
    const TIE_TOLERANCE: f64;

    /// Converts by dropping any high bits that do not fit.
    fn wrap(value: i64) -> Self;
    /// Converts to the precision of scores.
    fn to_score(gain: f64) -> Self::Float;
    /// Converts each lane to a float.
    fn floats<S: Simd>(ints: Self::Ints<S>) -> Self::Floats<S>;
    /// Loads one vector of items from `start` on, converting each to this type.
    fn widen<S: Simd>(simd: S, items: &Buffer<i32>, start: usize) -> Self::Ints<S>;
    /// Replaces the items by their running totals. `carry` holds the total of the earlier blocks
    /// from one call to the next, and must start as zeros.
    fn prefix_sums<S: Simd>(simd: S, items: &mut [Self; 4], carry: &mut [Self; 4]);

    #[inline(always)]
    fn lanes<S: Simd>(_: S) -> usize {
        Self::Ints::<S>::LEN
    }

    #[inline(always)]
    fn splat<S: Simd>(simd: S, value: Self) -> Self::Ints<S> {
        Self::Ints::<S>::splat(simd, value)
    }
}

impl FixedPoint for i32 {
    type Float = f32;
    type LaneMask<S: Simd> = S::mask32s;
    type Ints<S: Simd> = S::i32s;
    type Floats<S: Simd> = S::f32s;

    const MAX_SUM: f64 = (1u64 << 30) as f64;
    // No tolerance is needed for splits that divide the rows alike: their integer sums are equal.
    const TIE_TOLERANCE: f64 = 0.0;

    #[inline(always)]
    fn wrap(value: i64) -> Self {
        value as i32
    }

    #[inline(always)]
    fn to_score(gain: f64) -> f32 {
        gain as f32
    }

    #[inline(always)]
    fn floats<S: Simd>(ints: S::i32s) -> S::f32s {
        ints.to_float()
    }

    #[inline(always)]
    fn widen<S: Simd>(simd: S, items: &Buffer<i32>, start: usize) -> S::i32s {
        items.load(simd, start)
    }

    /// Wider vectors would be no faster, because moving lanes between their halves is slow.
    #[inline(always)]
    fn prefix_sums<S: Simd>(simd: S, items: &mut [i32; 4], carry: &mut [i32; 4]) {
        let mut sums = i32x4::load_array(simd, *items);
        sums += sums.shift_elements_right::<1>(0);
        sums += sums.shift_elements_right::<2>(0);
        sums += i32x4::load_array(simd, *carry);
        (*items, *carry) = (*sums, *i32x4::splat(simd, sums[3]));
    }
}

impl FixedPoint for i64 {
    type Float = f64;
    type LaneMask<S: Simd> = S::mask64s;
    type Ints<S: Simd> = S::i64s;
    type Floats<S: Simd> = S::f64s;

    const MAX_SUM: f64 = (1u64 << 50) as f64;
    const TIE_TOLERANCE: f64 = 1e-13;

    #[inline(always)]
    fn wrap(value: i64) -> Self {
        value
    }

    #[inline(always)]
    fn to_score(gain: f64) -> f64 {
        gain
    }

    /// The vector form of [`crate::math::float`].
    #[inline(always)]
    fn floats<S: Simd>(ints: S::i64s) -> S::f64s {
        (ints + ROUNDER.to_bits() as i64).bitcast::<S::f64s>() - ROUNDER
    }

    #[inline(always)]
    fn widen<S: Simd>(simd: S, items: &Buffer<i32>, start: usize) -> S::i64s {
        items.load::<S, S::i32s>(simd, start).widen().0
    }

    #[inline(always)]
    fn prefix_sums<S: Simd>(_: S, items: &mut [i64; 4], carry: &mut [i64; 4]) {
        for item in items {
            carry[0] += *item;
            *item = carry[0];
        }
    }
}
