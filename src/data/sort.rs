//! Sorting 64-bit items by a range of their bits.

use std::ops::Range;

/// Below this, counting digits costs more than comparing.
const LEAST_FOR_RADIX: usize = 48;
const MOST_DIGIT_BITS: u32 = 11;

/// A stable sort by `bits`. The higher bits must be zero, and the lower ones must increase.
pub fn by_bits(items: &mut Vec<u64>, spare: &mut Vec<u64>, bits: Range<u32>) {
    if items.len() < LEAST_FOR_RADIX || bits.is_empty() {
        return items.sort_unstable();
    }
    let n_bits = bits.end - bits.start;
    let n_passes = n_bits.div_ceil(items.len().ilog2().min(MOST_DIGIT_BITS));
    let digit_bits = n_bits.div_ceil(n_passes);
    let mut places = Vec::new();
    spare.resize(items.len(), 0);
    for shift in bits.step_by(digit_bits as usize) {
        let digit = |item: u64| (item >> shift) as usize & ((1 << digit_bits) - 1);
        places.clear();
        places.resize(1 << digit_bits, 0u32);
        items.iter().for_each(|&item| places[digit(item)] += 1);
        places.iter_mut().fold(0, |before, place| before + std::mem::replace(place, before));
        for &item in items.iter() {
            let place = &mut places[digit(item)];
            spare[*place as usize] = item;
            *place += 1;
        }
        std::mem::swap(items, spare);
    }
}

/// How many bits `number` needs.
pub fn bit_length(number: u64) -> u32 {
    u64::BITS - number.leading_zeros()
}
