//! Sending a node's rows left and right. Every slice here has slack after the node's part.

use fearless_simd::prelude::*;

use crate::simd::{load, starts, store};

/// Moves the items whose code is at most `cut` to the front of each array, keeping their order on
/// both sides, and returns how many they are. The slack of `codes` must be above `cut`.
#[inline(always)]
pub(super) fn partition<S: Simd, const N: usize>(
    simd: S,
    (codes, cut): (&[i32], i32),
    len: usize,
    mut arrays: [&mut [u32]; N],
    mut spares: [&mut [u32]; N],
) -> usize {
    // Whole vectors are written, so the next node's first items are put back afterwards.
    let after: [S::u32s; N] = std::array::from_fn(|index| load(simd, arrays[index], len));
    let mut n_left = 0;
    for start in starts::<S, S::i32s>(len) {
        let right = load::<S, S::i32s>(simd, codes, start).simd_gt(cut);
        for (array, spare) in arrays.iter_mut().zip(&mut spares) {
            let items: S::u32s = load(simd, array, start);
            store(items.compress(!right), array, n_left);
            store(items.compress(right), spare, start - n_left);
        }
        n_left += (!right).to_bitmask().count_ones() as usize;
    }
    for ((array, spare), after) in arrays.into_iter().zip(spares).zip(after) {
        for start in starts::<S, S::u32s>(len - n_left) {
            store(load::<S, S::u32s>(simd, spare, start), array, n_left + start);
        }
        store(after, array, len);
    }
    n_left
}

/// The places of the greatest code at most `cut`, and of the least above it. Both must exist.
#[inline(always)]
pub(super) fn neighbours<S: Simd>(simd: S, codes: &mut [i32], len: usize, cut: i32) -> [usize; 2] {
    store(S::i32s::splat(simd, codes[0]), codes, len);
    // As unsigned distances past the cut, the codes on the left wrap round to the top.
    let distances = |start: usize| -> S::u32s {
        (load::<S, S::i32s>(simd, codes, start) - (cut + 1)).bitcast()
    };
    let (mut below, mut above) = (distances(0), distances(0));
    for start in starts::<S, S::i32s>(len).skip(1) {
        (below, above) = (below.max(distances(start)), above.min(distances(start)));
    }
    let (below, above) = (below.reduce_max(), above.reduce_min());
    let mut places = [0; 2];
    for (place, wanted) in places.iter_mut().zip([below, above]) {
        let mut hits = distances(0).simd_eq(wanted).to_bitmask();
        while hits == 0 {
            *place += S::u32s::LEN;
            hits = distances(*place).simd_eq(wanted).to_bitmask();
        }
        *place += hits.trailing_zeros() as usize;
    }
    places
}
