//! Bit-packed arrays: unsigned integers of a fixed width, starting at the lowest bit of the first
//! byte.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use crate::data::sort::bit_length;

#[derive(Serialize, Deserialize)]
pub(super) struct Packed<'a> {
    len: u64,
    width: u8,
    #[serde(borrow, with = "serde_bytes")]
    bytes: Cow<'a, [u8]>,
}

/// Wider numbers are stored in 64 bits, so that one eight-byte load can read any number.
const WIDEST_UNALIGNED: u32 = 56;

impl Packed<'_> {
    pub fn new(numbers: &[u64]) -> Self {
        let width = bit_length(numbers.iter().fold(1, |bits, number| bits | number));
        let width = if width > WIDEST_UNALIGNED { 64 } else { width as usize };
        let len = (numbers.len() * width).div_ceil(8);
        let mut bytes = Vec::with_capacity(len + 8);
        let (mut pending, mut n_pending_bits) = (0u128, 0);
        for &number in numbers {
            pending |= u128::from(number) << n_pending_bits;
            n_pending_bits += width;
            if n_pending_bits >= 64 {
                bytes.extend((pending as u64).to_le_bytes());
                (pending, n_pending_bits) = (pending >> 64, n_pending_bits - 64);
            }
        }
        bytes.extend((pending as u64).to_le_bytes());
        bytes.truncate(len);
        Self { len: numbers.len() as u64, width: width as u8, bytes: bytes.into() }
    }

    /// How many numbers the bytes can hold. Unlike the stored length, this is safe to use for
    /// estimating memory before the array has been validated.
    pub fn len(&self) -> usize {
        8 * self.bytes.len() / usize::from(self.width.max(1))
    }

    /// Replaces the contents of `numbers`. Returns `None` if the length, width and bytes do not
    /// agree.
    pub fn unpack(&self, numbers: &mut Vec<u64>) -> Option<()> {
        let (width, bytes) = (u32::from(self.width), &self.bytes[..]);
        let is_valid_width = (1..=WIDEST_UNALIGNED).contains(&width) || width == 64;
        if !is_valid_width || self.len.checked_mul(width.into())?.div_ceil(8) != bytes.len() as u64
        {
            return None;
        }
        let number = |index: usize| {
            let (byte, bit) = (index * width as usize / 8, index * width as usize % 8);
            let word = bytes[byte..].first_chunk().copied().unwrap_or_else(|| {
                std::array::from_fn(|offset| bytes.get(byte + offset).copied().unwrap_or(0))
            });
            u64::from_le_bytes(word) >> bit & u64::MAX >> (64 - width)
        };
        numbers.clear();
        numbers.extend((0..self.len as usize).map(number));
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded(300))]
        #[test]
        fn numbers_of_any_width_come_back(
            numbers in prop::collection::vec(any::<u64>(), 0..40),
            shift in 0u32..64,
        ) {
            let numbers: Vec<_> = numbers.iter().map(|n| n >> shift).collect();
            let mut back = vec![7];
            Packed::new(&numbers).unpack(&mut back);
            prop_assert_eq!(back, numbers);
        }
    }
}
