//! The kernels that partition a node's rows, and that find the codes on either side of a threshold.

use std::ops::Range;

use fearless_simd::prelude::*;

use crate::buffer::{Buffer, SLACK, steps};

/// Stably partitions `positions` of each array, so that the items whose code is at most
/// `threshold_code` come first, and returns their number. `codes` has a code for each of those
/// positions, starting from index zero, and is overwritten.
#[inline(always)]
pub(super) fn partition<S: Simd, const N: usize>(
    simd: S,
    codes: &mut Buffer<i32>,
    threshold_code: i32,
    positions: Range<usize>,
    arrays: [&mut Buffer<i32>; N],
    scratch: &mut Buffer<i32>,
) -> usize {
    let (first, len) = (positions.start, positions.end - positions.start);
    // SSE2 and Neon have no fast instruction that compresses a vector.
    if S::i32s::LEN == 4 {
        return partition_scalar(&codes[..len], threshold_code, first, arrays, scratch);
    }
    let (mut codes, mut arrays) = (codes.view(), arrays.map(Buffer::view));
    codes.store(len, S::i32s::splat(simd, i32::MAX));
    // Storing whole vectors overwrites the next node's first items, so they are saved and restored.
    let mut saved = [S::i32s::splat(simd, 0); N];
    for index in 0..N {
        saved[index] = arrays[index].load(simd, first + len);
    }
    let mut n_left = 0;
    if len <= S::i32s::LEN {
        let goes_right = codes.load::<S, S::i32s>(simd, 0).simd_gt(threshold_code);
        n_left = (!goes_right).to_bitmask().count_ones() as usize;
        for index in 0..N {
            let items: S::i32s = arrays[index].load(simd, first);
            arrays[index].store(first, items.compress(!goes_right));
            arrays[index].store(first + n_left, items.compress(goes_right));
        }
    } else {
        let stride = len + SLACK;
        scratch.reserve((N - 1) * stride);
        let mut scratch = scratch.view();
        for start in steps(len, S::i32s::LEN) {
            let goes_right = codes.load::<S, S::i32s>(simd, start).simd_gt(threshold_code);
            for index in 0..N {
                let items: S::i32s = arrays[index].load(simd, first + start);
                arrays[index].store(first + n_left, items.compress(!goes_right));
                // The first array's right-hand items overwrite codes that were already read.
                match index {
                    0 => codes.store(start - n_left, items.compress(goes_right)),
                    _ => scratch
                        .store((index - 1) * stride + start - n_left, items.compress(goes_right)),
                }
            }
            n_left += (!goes_right).to_bitmask().count_ones() as usize;
        }
        for start in steps(len - n_left, S::i32s::LEN) {
            for index in 0..N {
                let items: S::i32s = match index {
                    0 => codes.load(simd, start),
                    _ => scratch.load(simd, (index - 1) * stride + start),
                };
                arrays[index].store(first + n_left + start, items);
            }
        }
    }
    for index in 0..N {
        arrays[index].store(first + len, saved[index]);
    }
    n_left
}

/// The scalar form of [`partition`]. To avoid a branch, each item is written to both sides.
#[inline(always)]
fn partition_scalar<const N: usize>(
    codes: &[i32],
    threshold_code: i32,
    first: usize,
    arrays: [&mut Buffer<i32>; N],
    scratch: &mut Buffer<i32>,
) -> usize {
    let len = codes.len();
    let mut n_left = 0;
    scratch.reserve(N * len);
    for position in steps(len, 1) {
        for index in 0..N {
            let item = arrays[index].at(first + position);
            *arrays[index].at_mut(first + n_left) = item;
            *scratch.at_mut(index * len + position - n_left) = item;
        }
        n_left += usize::from(codes[position] <= threshold_code);
    }
    for position in steps(len - n_left, 1) {
        for index in 0..N {
            *arrays[index].at_mut(first + n_left + position) = scratch.at(index * len + position);
        }
    }
    n_left
}

/// The largest code that is at most `threshold_code`, and the smallest above it. Both must exist.
#[inline(always)]
pub(super) fn neighbours<S: Simd>(
    simd: S,
    codes: &mut Buffer<i32>,
    len: usize,
    threshold_code: i32,
) -> [i32; 2] {
    codes.store(len, S::i32s::splat(simd, codes.at(0)));
    let (mut below, mut above) = (S::u32s::splat(simd, 0), S::u32s::splat(simd, u32::MAX));
    for start in steps(len, S::i32s::LEN) {
        // As unsigned distances past the threshold, the codes on the left wrap around to the
        // largest values. So the maximum is the nearest code on the left, and the minimum that on
        // the right.
        let distances: S::u32s =
            (codes.load::<S, S::i32s>(simd, start) - (threshold_code + 1)).bitcast();
        (below, above) = (below.max(distances), above.min(distances));
    }
    [below.reduce_max() as i32 + threshold_code + 1, above.reduce_min() as i32 + threshold_code + 1]
}

/// The first position that has this code. There must be one.
#[inline(always)]
pub(super) fn find<S: Simd>(simd: S, codes: &Buffer<i32>, code: i32) -> usize {
    let mut start = 0;
    loop {
        let hits = codes.load::<S, S::i32s>(simd, start).simd_eq(code).to_bitmask();
        if hits != 0 {
            return start + hits.trailing_zeros() as usize;
        }
        start += S::i32s::LEN;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{for_each_simd, rng};

    fn buffer(items: &[i32]) -> Buffer<i32> {
        let mut buffer = Buffer::default();
        buffer.reserve(items.len());
        buffer[..items.len()].copy_from_slice(items);
        buffer
    }

    /// Lengths on both sides of each vector width.
    const LENGTHS: [usize; 14] = [1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 32, 33, 300];

    #[test]
    fn a_partition_is_stable_and_leaves_other_nodes_alone() {
        const MARGIN: usize = 21;
        for (len, threshold) in
            LENGTHS.into_iter().flat_map(|len| [-1, 0, 4, 9].map(|code| (len, code)))
        {
            let mut rng = rng(len as u64);
            let codes: Vec<_> = (0..len).map(|_| rng.below(10) as i32).collect();
            let rows = Vec::from_iter(0..(len + 2 * MARGIN) as i32);
            let node = MARGIN..MARGIN + len;
            let mut expected = rows.clone();
            expected[node.clone()].sort_by_key(|&row| codes[row as usize - MARGIN] > threshold);
            for_each_simd!(simd => {
                let (mut first, mut second) = (buffer(&rows), buffer(&rows));
                let (arrays, scratch) = ([&mut first, &mut second], &mut Buffer::default());
                let gathered = &mut buffer(&codes);
                let n_left = partition(simd, gathered, threshold, node.clone(), arrays, scratch);
                assert_eq!(n_left, codes.iter().filter(|&&code| code <= threshold).count());
                assert_eq!([&first[..rows.len()], &second[..rows.len()]], [&expected[..]; 2]);
            });
        }
    }

    #[test]
    fn the_codes_beside_a_threshold_are_found() {
        for len in LENGTHS {
            let mut rng = rng(len as u64);
            let codes: Vec<_> = (0..len).map(|_| rng.below(1000) as i32).chain([999, 0]).collect();
            let below = *codes.iter().filter(|&&code| code <= 500).max().unwrap();
            let above = *codes.iter().filter(|&&code| code > 500).min().unwrap();
            for_each_simd!(simd => {
                let mut buffer = buffer(&codes);
                assert_eq!(neighbours(simd, &mut buffer, codes.len(), 500), [below, above]);
                let expected = codes.iter().position(|&code| code == above);
                assert_eq!(Some(find(simd, &buffer, above)), expected);
            });
        }
    }
}
