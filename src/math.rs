//! Elementary functions that vectorise. Unlike those of the system's library, they give the same
//! bits on every platform.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E};

/// Adding this to a number of magnitude below 2⁵¹ rounds it to an integer, which ends up in the low
/// bits of the sum.
pub(crate) const ROUNDER: f64 = (3u64 << 51) as f64;

/// Rounds a number of magnitude below 2⁵¹ to the nearest integer.
#[inline(always)]
pub(crate) fn round(x: f64) -> i64 {
    (x + ROUNDER).to_bits().wrapping_sub(ROUNDER.to_bits()) as i64
}

/// Converts an integer of magnitude below 2⁵¹ to a float. AVX2 has no instruction for the cast.
#[inline(always)]
pub(crate) fn float(x: i64) -> f64 {
    f64::from_bits(ROUNDER.to_bits().wrapping_add(x as u64)) - ROUNDER
}

/// The largest power of two that is at most `x`, clamped to the normal floats. Scaling by it is
/// exact.
#[inline(always)]
pub(crate) fn power_of_two_below(x: f64) -> f64 {
    const EXPONENT: u64 = 0x7ff << 52;
    f64::from_bits((x.to_bits() & EXPONENT).clamp(1 << 52, EXPONENT - (1 << 52)))
}

/// The coefficients of the series 2 atanh(s) = 2s + 2s³/3 + 2s⁵/5 + ….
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
pub(crate) fn approximate_ln_1p(x: f64) -> f64 {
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

/// The exponential function. The argument is clamped to ±708, so that the result is a normal
/// number.
#[inline(always)]
pub(crate) fn exp(x: f64) -> f64 {
    exponential::<true>(x)
}

/// [`exp`] to eight digits, which is enough for gradients.
#[inline(always)]
pub(crate) fn approximate_exp(x: f64) -> f64 {
    exponential::<false>(x)
}

#[inline(always)]
fn exponential<const IS_PRECISE: bool>(x: f64) -> f64 {
    // ln 2 is split into two parts. The high part has so few bits that its product with any
    // exponent is exact.
    const LN_2_HIGH: f64 = f64::from_bits(LN_2.to_bits() & !0xffff_ffff);
    const LN_2_LOW: f64 = (LN_2 - LN_2_HIGH) + 2.319_046_813_846_299_6e-17;
    const MAX_ARGUMENT: f64 = 708.0;
    let x = if x < -MAX_ARGUMENT { -MAX_ARGUMENT } else { x };
    let x = if x > MAX_ARGUMENT { MAX_ARGUMENT } else { x };
    // exp(x) = 2^exponent · exp(remainder), where the remainder is small enough for a short series.
    let exponent = round(x * LOG2_E);
    let float_exponent = (x * LOG2_E + ROUNDER) - ROUNDER;
    let remainder = if IS_PRECISE {
        x - float_exponent * LN_2_HIGH - float_exponent * LN_2_LOW
    } else {
        x - float_exponent * LN_2
    };
    // Estrin's scheme has short dependency chains, which lets the CPU overlap several rows.
    let pair = |k: usize| INVERSE_FACTORIALS[k] + remainder * INVERSE_FACTORIALS[k + 1];
    let second = remainder * remainder;
    let fourth = second * second;
    let four = |k: usize| pair(k) + second * pair(k + 2);
    let mut series = four(0) + fourth * four(4);
    if IS_PRECISE {
        series += (fourth * fourth) * (four(8) + fourth * INVERSE_FACTORIALS[12]);
    }
    series * f64::from_bits(((exponent + 1023) as u64) << 52)
}

/// A threshold at `share` of the way from `low` to the next value, `high`. If `high` is missing,
/// the threshold is `f64::MAX`, which separates present values from missing ones.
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
            assert!((approximate_ln_1p(x) / x.ln_1p() - 1.0).abs() <= 1e-8, "{x}");
        }
    }

    #[test]
    fn exp_is_within_rounding_of_the_systems() {
        for x in (-4000..4000).map(|step| f64::from(step) * 0.171) {
            assert!((exp(x) / x.exp() - 1.0).abs() <= 1e-15, "{x}");
            assert!((approximate_exp(x) / x.exp() - 1.0).abs() <= 1e-8, "{x}");
        }
    }
}
