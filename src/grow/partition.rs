//! Sending a node's rows left and right.

use std::ops::Range;

use fearless_simd::prelude::*;

use crate::buffer::{Buffer, SLACK, steps};

/// Moves the items whose code is at most `threshold_code` to the front of `positions`, in each
/// array, and keeps their order on both sides. Returns how many they are. It overwrites `codes`.
#[inline(always)]
pub(super) fn partition<S: Simd, const N: usize>(
    simd: S,
    codes: &mut Buffer<i32>,
    threshold_code: i32,
    positions: Range<usize>,
    arrays: [&mut Buffer<i32>; N],
    spare: &mut Buffer<i32>,
) -> usize {
    let (first, len) = (positions.start, positions.end - positions.start);
    // SSE2 and Neon have no quick way to compress.
    if S::i32s::LEN == 4 {
        return one_by_one(&codes[..len], threshold_code, first, arrays, spare);
    }
    codes.store(len, S::i32s::splat(simd, i32::MAX));
    // Whole vectors are written, so the next node's first items are put back afterwards.
    let mut after = [S::i32s::splat(simd, 0); N];
    for index in 0..N {
        after[index] = arrays[index].load(simd, first + len);
    }
    let mut n_left = 0;
    if len <= S::i32s::LEN {
        let right = codes.load::<S, S::i32s>(simd, 0).simd_gt(threshold_code);
        n_left = (!right).to_bitmask().count_ones() as usize;
        for index in 0..N {
            let items: S::i32s = arrays[index].load(simd, first);
            arrays[index].store(first, items.compress(!right));
            arrays[index].store(first + n_left, items.compress(right));
        }
    } else {
        let stride = len + SLACK;
        spare.reserve((N - 1) * stride);
        for start in steps(len, S::i32s::LEN) {
            let right = codes.load::<S, S::i32s>(simd, start).simd_gt(threshold_code);
            for index in 0..N {
                let items: S::i32s = arrays[index].load(simd, first + start);
                arrays[index].store(first + n_left, items.compress(!right));
                // The first array's items take the place of codes that have been read.
                match index {
                    0 => codes.store(start - n_left, items.compress(right)),
                    _ => spare.store((index - 1) * stride + start - n_left, items.compress(right)),
                }
            }
            n_left += (!right).to_bitmask().count_ones() as usize;
        }
        for start in steps(len - n_left, S::i32s::LEN) {
            for index in 0..N {
                let items: S::i32s = match index {
                    0 => codes.load(simd, start),
                    _ => spare.load(simd, (index - 1) * stride + start),
                };
                arrays[index].store(first + n_left + start, items);
            }
        }
    }
    for index in 0..N {
        arrays[index].store(first + len, after[index]);
    }
    n_left
}

#[inline(always)]
fn one_by_one<const N: usize>(
    codes: &[i32],
    threshold_code: i32,
    first: usize,
    arrays: [&mut Buffer<i32>; N],
    spare: &mut Buffer<i32>,
) -> usize {
    let (len, mut n_left) = (codes.len(), 0);
    spare.reserve(N * len);
    for position in steps(len, 1) {
        for index in 0..N {
            let item = arrays[index].at(first + position);
            *arrays[index].at_mut(first + n_left) = item;
            *spare.at_mut(index * len + position - n_left) = item;
        }
        n_left += usize::from(codes[position] <= threshold_code);
    }
    for position in steps(len - n_left, 1) {
        for index in 0..N {
            *arrays[index].at_mut(first + n_left + position) = spare.at(index * len + position);
        }
    }
    n_left
}

/// The greatest code at most `threshold_code`, and the least above it. Both must exist.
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
        // As unsigned distances past the threshold, the codes on the left wrap round to the top.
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

    /// Around the widths of all vectors.
    const LENGTHS: [usize; 14] = [1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 32, 33, 300];

    #[test]
    fn a_partition_is_stable_and_leaves_other_nodes_alone() {
        const MARGIN: usize = 21;
        for (len, threshold) in
            LENGTHS.into_iter().flat_map(|len| [-1, 0, 4, 9].map(|code| (len, code)))
        {
            let mut rng = rng(len as u64);
            let codes: Vec<_> = (0..len).map(|_| rng.below(10) as i32).collect();
            let (rows, node) = (Vec::from_iter(0..(len + 2 * MARGIN) as i32), MARGIN..MARGIN + len);
            let mut expected = rows.clone();
            expected[node.clone()].sort_by_key(|&row| codes[row as usize - MARGIN] > threshold);
            for_each_simd!(simd => {
                let (mut first, mut second) = (buffer(&rows), buffer(&rows));
                let (arrays, spare) = ([&mut first, &mut second], &mut Buffer::default());
                let n_left = partition(simd, &mut buffer(&codes), threshold, node.clone(), arrays, spare);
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
                assert_eq!(Some(find(simd, &buffer, above)), codes.iter().position(|&code| code == above));
            });
        }
    }
}
