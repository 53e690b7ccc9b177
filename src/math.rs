//! Arithmetic that vectorises. Unlike the system's library, it gives the same bits on every platform.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E};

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

const ATANH_TERMS: [f64; 10] = {
    let (mut terms, mut k) = ([0.0; 10], 0);
    while k < terms.len() {
        terms[k] = 2.0 / (2 * k + 1) as f64;
        k += 1;
    }
    terms
};

/// The natural logarithm of a positive, normal number. It is finite at zero, so `0 ln 0` is 0.
#[inline(always)]
pub(crate) fn ln(x: f64) -> f64 {
    // x = 2^exponent · m with m in [√½, √2), and ln m = 2 atanh((m − 1) / (m + 1)).
    let shifted = x.to_bits().wrapping_add(1f64.to_bits() - FRAC_1_SQRT_2.to_bits());
    let exponent = (shifted >> 52) as i64 - 1023;
    let m = f64::from_bits(x.to_bits().wrapping_sub((exponent << 52) as u64));
    let s = (m - 1.0) / (m + 1.0);
    let (square, mut even, mut odd) = (s * s, 0.0, 0.0);
    for k in (0..5).rev() {
        even = even * (square * square) + ATANH_TERMS[2 * k];
        odd = odd * (square * square) + ATANH_TERMS[2 * k + 1];
    }
    let series = even + square * odd;
    float(exponent) * LN_2 + s * series
}

/// ln(1 + x) to eight digits, for x from 0 to 1.
#[inline(always)]
pub(crate) fn rough_ln_1p(x: f64) -> f64 {
    let s = x / (2.0 + x);
    let (second, fourth) = (s * s, (s * s) * (s * s));
    let pair = |k: usize| ATANH_TERMS[k] + second * ATANH_TERMS[k + 1];
    s * (pair(0) + fourth * pair(2) + (fourth * fourth) * (pair(4) + fourth * pair(6)))
}

const INVERSE_FACTORIALS: [f64; 13] = {
    let (mut terms, mut k) = ([1.0; 13], 1);
    while k < terms.len() {
        terms[k] = terms[k - 1] / k as f64;
        k += 1;
    }
    terms
};

/// The exponential, of an argument held within ±708 so that the result is a normal number.
#[inline(always)]
pub(crate) fn exp(x: f64) -> f64 {
    exponential::<true>(x)
}

/// [`exp`] to eight digits, which is enough for gradients.
#[inline(always)]
pub(crate) fn rough_exp(x: f64) -> f64 {
    exponential::<false>(x)
}

#[inline(always)]
fn exponential<const IS_PRECISE: bool>(x: f64) -> f64 {
    // ln 2 in two parts, of which the first times any exponent is exact.
    const LN_2_HIGH: f64 = f64::from_bits(LN_2.to_bits() & !0xffff_ffff);
    const LN_2_LOW: f64 = (LN_2 - LN_2_HIGH) + 2.319_046_813_846_299_6e-17;
    const MAX_ARGUMENT: f64 = 708.0;
    let x = if x < -MAX_ARGUMENT { -MAX_ARGUMENT } else { x };
    let x = if x > MAX_ARGUMENT { MAX_ARGUMENT } else { x };
    let (exponent, whole) = (round(x * LOG2_E), (x * LOG2_E + ROUNDER) - ROUNDER);
    let rest = if IS_PRECISE { x - whole * LN_2_HIGH - whole * LN_2_LOW } else { x - whole * LN_2 };
    // Estrin's scheme: its short chains of dependent steps let several rows go on at once.
    let pair = |k: usize| INVERSE_FACTORIALS[k] + rest * INVERSE_FACTORIALS[k + 1];
    let (second, fourth) = (rest * rest, (rest * rest) * (rest * rest));
    let four = |k: usize| pair(k) + second * pair(k + 2);
    let mut series = four(0) + fourth * four(4);
    if IS_PRECISE {
        series += (fourth * fourth) * (four(8) + fourth * INVERSE_FACTORIALS[12]);
    }
    series * f64::from_bits(((exponent + 1023) as u64) << 52)
}

/// The threshold at `share` of the way from one value to the next, which may be missing.
#[inline(always)]
pub(crate) fn threshold_between([low, high]: [f64; 2], share: f64) -> f64 {
    if high.is_nan() {
        return f64::MAX;
    }
    let [low, high] = [low, high].map(|value| value.clamp(f64::MIN, f64::MAX));
    // Scale before adding, so large values cannot overflow. Adjacent floats have nothing between
    // them: take `low`, because rounding up would send `high` left.
    let between = low * (1.0 - share) + high * share;
    if (low..high).contains(&between) { between } else { low }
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
        for x in (0..100).map(|step| 0.8f64.powi(step)) {
            assert!((rough_ln_1p(x) / x.ln_1p() - 1.0).abs() <= 1e-8, "{x}");
        }
    }

    #[test]
    fn exp_is_within_rounding_of_the_systems() {
        for x in (-4000..4000).map(|step| f64::from(step) * 0.171) {
            assert!((exp(x) / x.exp() - 1.0).abs() <= 1e-15, "{x}");
            assert!((rough_exp(x) / x.exp() - 1.0).abs() <= 1e-8, "{x}");
        }
    }
}
