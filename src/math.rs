//! Arithmetic that vectorises, and gives the same bits on every platform as the system's may not.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2};

/// Adding this leaves a number under 2⁵¹ rounded to an integer, in the low bits of the sum.
pub(crate) const ROUNDER: f64 = (3u64 << 51) as f64;

/// The nearest integer to a number under 2⁵¹.
#[inline(always)]
pub(crate) fn round(x: f64) -> i64 {
    (x + ROUNDER).to_bits().wrapping_sub(ROUNDER.to_bits()) as i64
}

/// An integer under 2⁵¹ as a float. AVX2 has no instruction for the cast.
#[inline(always)]
pub(crate) fn float(x: i64) -> f64 {
    f64::from_bits(ROUNDER.to_bits().wrapping_add(x as u64)) - ROUNDER
}

/// The largest power of two that is at most `x`, within the normal floats. Scaling by it is exact.
#[inline(always)]
pub(crate) fn power_of_two_below(x: f64) -> f64 {
    const EXPONENT: u64 = 0x7ff << 52;
    f64::from_bits((x.to_bits() & EXPONENT).clamp(1 << 52, EXPONENT - (1 << 52)))
}

/// The natural logarithm of a positive, normal number. It is finite at zero, so `0 ln 0` is 0.
#[inline(always)]
pub(crate) fn ln(x: f64) -> f64 {
    // x = 2^exponent · m with m in [√½, √2), and ln m = 2 atanh((m − 1) / (m + 1)).
    let shifted = x.to_bits().wrapping_add(1f64.to_bits() - FRAC_1_SQRT_2.to_bits());
    let exponent = (shifted >> 52) as i64 - 1023;
    let m = f64::from_bits(x.to_bits().wrapping_sub((exponent << 52) as u64));
    let s = (m - 1.0) / (m + 1.0);
    let series = (0..10).rev().fold(0.0, |sum, k| sum * (s * s) + 2.0 / f64::from(2 * k + 1));
    float(exponent) * LN_2 + s * series
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ln_is_within_rounding_of_the_systems() {
        for x in (-4000..4000).map(|step| 1.171f64.powi(step)) {
            assert!((ln(x) - x.ln()).abs() <= 1e-15 * x.ln().abs(), "{x}");
        }
        assert_eq!(0.0 * ln(0.0), 0.0);
    }
}
