//! Sending a node's rows left and right.

use fearless_simd::prelude::*;

use crate::buffer::{Buffer, SLACK, steps};

/// Moves the items whose code is at most `cut` to the front of `len` items from `first`, in each
/// array, and keeps their order on both sides. Returns how many they are. It overwrites `codes`.
#[inline(always)]
pub(super) fn partition<S: Simd, const N: usize>(
    simd: S,
    (codes, cut): (&mut Buffer<i32>, i32),
    (first, len): (usize, usize),
    arrays: [&mut Buffer<i32>; N],
    spare: &mut Buffer<i32>,
) -> usize {
    // SSE2 and Neon have no quick way to compress.
    if S::i32s::LEN == 4 {
        return one_by_one((&codes[..len], cut), first, arrays, spare);
    }
    codes.store(len, S::i32s::splat(simd, i32::MAX));
    // Whole vectors are written, so the next node's first items are put back afterwards.
    let mut after = [S::i32s::splat(simd, 0); N];
    for index in 0..N {
        after[index] = arrays[index].load(simd, first + len);
    }
    let mut n_left = 0;
    if len <= S::i32s::LEN {
        let right = codes.load::<S, S::i32s>(simd, 0).simd_gt(cut);
        n_left = (!right).to_bitmask().count_ones() as usize;
        for index in 0..N {
            let items: S::i32s = arrays[index].load(simd, first);
            arrays[index].store(first, items.compress(!right));
            arrays[index].store(first + n_left, items.compress(right));
        }
    } else {
        let stride = len + SLACK;
        spare.make_room((N - 1) * stride);
        for start in steps(len, S::i32s::LEN) {
            let right = codes.load::<S, S::i32s>(simd, start).simd_gt(cut);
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
    (codes, cut): (&[i32], i32),
    first: usize,
    arrays: [&mut Buffer<i32>; N],
    spare: &mut Buffer<i32>,
) -> usize {
    let (len, mut n_left) = (codes.len(), 0);
    spare.make_room(N * len);
    for place in steps(len, 1) {
        for index in 0..N {
            let item = arrays[index].at(first + place);
            *arrays[index].at_mut(first + n_left) = item;
            *spare.at_mut(index * len + place - n_left) = item;
        }
        n_left += usize::from(codes[place] <= cut);
    }
    for place in steps(len - n_left, 1) {
        for index in 0..N {
            *arrays[index].at_mut(first + n_left + place) = spare.at(index * len + place);
        }
    }
    n_left
}

/// The greatest code at most `cut`, and the least above it. Both must exist.
#[inline(always)]
pub(super) fn neighbours<S: Simd>(
    simd: S,
    codes: &mut Buffer<i32>,
    len: usize,
    cut: i32,
) -> [i32; 2] {
    codes.store(len, S::i32s::splat(simd, codes.at(0)));
    let (mut below, mut above) = (S::u32s::splat(simd, 0), S::u32s::splat(simd, u32::MAX));
    for start in steps(len, S::i32s::LEN) {
        // As unsigned distances past the cut, the codes on the left wrap round to the top.
        let distances: S::u32s = (codes.load::<S, S::i32s>(simd, start) - (cut + 1)).bitcast();
        (below, above) = (below.max(distances), above.min(distances));
    }
    [below.reduce_max() as i32 + cut + 1, above.reduce_min() as i32 + cut + 1]
}

/// The first place that has this code. There must be one.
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
