//! Keys: integers that compare as the values do, with the largest one for a missing value.

/// The key of NaN, and of a level that the model does not know. It is above all others.
pub const MISSING: i64 = i64::MAX;

/// The key of a value. Infinities count as the largest finite numbers, so that every threshold can
/// be finite.
#[inline(always)]
pub fn of(value: f64) -> i64 {
    let magnitude = (value.abs().to_bits() as i64).min(f64::MAX.to_bits() as i64);
    let signed = if value.is_sign_negative() { -magnitude } else { magnitude };
    if value.is_nan() { MISSING } else { signed }
}

/// The inverse of [`of`], with NaN for [`MISSING`].
#[inline(always)]
pub fn value(key: i64) -> f64 {
    f64::from_bits(key.unsigned_abs() | (key & i64::MIN) as u64)
}

/// Converts the key of a number in a categorical column to its level, or to [`MISSING`] if the
/// number is out of range.
#[inline(always)]
pub fn level(key: i64, n_levels: u32) -> i64 {
    let value = value(key);
    if value >= 0.0 && value < f64::from(n_levels) { value as i64 } else { MISSING }
}

/// A Fibonacci hash with `n_bits` bits. Round floats differ only in their top bits, which the
/// multiplication would mostly discard, so the top half is first folded into the bottom half.
#[inline(always)]
pub fn hash(key: i64, n_bits: u32) -> usize {
    (((key ^ (key >> 32)) as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - n_bits)) as usize
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_keep_order_and_value() {
        let values = [f64::MIN, -1.5, -5e-324, 0.0, 5e-324, 1.0, 1f64.next_up(), f64::MAX];
        assert!(values.map(of).is_sorted_by(|a, b| a < b));
        assert_eq!(values.map(of).map(value), values);
        assert_eq!([-0.0, f64::INFINITY, -f64::NAN].map(of), [0, of(f64::MAX), MISSING]);
        assert!(value(MISSING).is_nan());
    }
}
