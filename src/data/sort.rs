//! A radix sort of 64-bit items by a range of their bits.

use std::ops::Range;

use crate::buffer::Buffer;

/// With fewer items than this, a comparison sort is faster.
const MIN_FOR_RADIX: usize = 48;
/// The counts for a wider digit would not fit in the L1 cache.
const MAX_DIGIT_BITS: u32 = 11;

/// Sorts one list after another, in the same buffers.
#[derive(Default)]
pub struct Sorter {
    spare: Vec<u64>,
    positions: Buffer<u32>,
}

impl Sorter {
    /// Sorts stably by the given `bits`. All higher bits must be zero, and the lower bits must
    /// already increase from item to item, as a row index does.
    pub fn sort(&mut self, items: &mut Vec<u64>, bits: Range<u32>) {
        if items.len() < MIN_FOR_RADIX || bits.is_empty() {
            return items.sort_unstable();
        }
        let n_bits = bits.end - bits.start;
        let n_passes = n_bits.div_ceil((items.len().ilog2() + 2).min(MAX_DIGIT_BITS));
        let digit_bits = n_bits.div_ceil(n_passes);
        let Self { spare, positions } = self;
        positions.reserve(1 << digit_bits);
        spare.resize(items.len(), 0);
        for shift in bits.step_by(digit_bits as usize) {
            let digit = |item: u64| (item >> shift) as usize & ((1 << digit_bits) - 1);
            positions[..1 << digit_bits].fill(0);
            items.iter().for_each(|&item| *positions.at_mut(digit(item)) += 1);
            let counts = positions[..1 << digit_bits].iter_mut();
            counts.fold(0, |before, position| before + std::mem::replace(position, before));
            let sorted = &mut spare[..];
            for &item in items.iter() {
                let position = positions.at_mut(digit(item));
                sorted[*position as usize] = item;
                *position += 1;
            }
            std::mem::swap(items, spare);
        }
    }
}

/// How many bits `number` needs.
pub fn bit_length(number: u64) -> u32 {
    u64::BITS - number.leading_zeros()
}
