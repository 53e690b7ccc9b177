//! Trying a few thresholds of each feature, by summing the rows on their left under a mask. It needs
//! no histogram. The thresholds are either all those of a feature with few values, or one that is
//! drawn uniformly from the codes that the node's rows span.

use std::ops::Range;

use fearless_simd::prelude::*;
use fearless_simd::u8x32;
use fearless_simd_macros::simd;

use super::scorer::{LaneScorer, LaneSums};
use super::{LaneChoice, N_CODES, PackedRows};
use crate::buffer::steps;
use crate::simd::lane_numbers;
use crate::split::NodeSearch;
use crate::split::histogram::layout::TILE_BYTES;

#[derive(Default)]
pub(super) struct MaskedSearch {
    /// One tile of codes for each of the node's rows.
    codes: Vec<[u8; TILE_BYTES]>,
}

impl MaskedSearch {
    #[simd]
    pub fn search<S: Simd>(
        &mut self,
        simd: S,
        node: &NodeSearch,
        rows: &PackedRows,
        slots: Range<usize>,
    ) -> Option<LaneChoice> {
        let (layout, n_lanes) = (node.rules.layout, S::i32s::LEN);
        self.codes.resize(rows.words.len(), [0; TILE_BYTES]);
        let mut best = None;
        let mut first = slots.start;
        while first < slots.end {
            let end = (first + 1).next_multiple_of(TILE_BYTES).min(slots.end);
            let last_present = &layout.last_present_codes[first..][..TILE_BYTES];
            let ranges = gather(
                simd,
                layout.dense.starting_at(first),
                rows,
                last_present,
                node.rules.min_rows,
                &mut self.codes,
            );
            for offset in steps(end - first, n_lanes) {
                let slot_of = |lane: usize| (first + offset + lane).min(end - 1);
                let indices = lane_numbers::<S, S::i32s>(simd) + (first + offset) as i32;
                let mut is_searched = indices.simd_lt(end as i32);
                if !node.allowed.is_empty() {
                    let allows = |lane| node.allows(layout.slots[slot_of(lane)].feature).into();
                    is_searched &= S::i32s::from_fn(simd, allows).simd_gt(0);
                }
                let vector = FeatureVector {
                    codes: &self.codes,
                    offset,
                    indices,
                    is_searched,
                    lowest: widen(simd, &ranges.lowest[offset..]),
                    highest: widen(simd, &ranges.highest[offset..]),
                    highest_present: widen(simd, &ranges.highest_present[offset..]),
                };
                let mut scorer = LaneScorer::new(simd, node, rows, slot_of);
                vector.try_thresholds(simd, node, rows, &mut scorer);
                scorer.update(&mut best, slot_of);
            }
            first = end;
        }
        best
    }
}

/// One feature in each lane, with the range of its codes in the node.
struct FeatureVector<'a, S: Simd> {
    /// The gathered codes. Those of these features start at `offset` in each row.
    codes: &'a [[u8; TILE_BYTES]],
    offset: usize,
    /// Each lane's slot.
    indices: S::i32s,
    is_searched: S::mask32s,
    lowest: S::i32s,
    highest: S::i32s,
    highest_present: S::i32s,
}

impl<S: Simd> FeatureVector<'_, S> {
    #[inline(always)]
    fn try_thresholds(
        &self,
        simd: S,
        node: &NodeSearch,
        rows: &PackedRows,
        scorer: &mut LaneScorer<S>,
    ) {
        let &Self { lowest, highest, highest_present, .. } = self;
        let has_missing = highest.simd_gt(highest_present) & self.is_searched;
        // With missing values, the highest code is a threshold too: it parts them from the rest.
        let end = has_missing.select(highest_present + 1, highest_present);
        let can_split = self.is_searched & end.simd_gt(lowest);
        if can_split.all_false() {
            return;
        }
        // No row is at or below this threshold, which makes a lane's candidates invalid.
        let unused = S::i32s::splat(simd, -1);
        let last = can_split.select(end - 1, unused);
        let (first, n_thresholds) = if node.rules.random_thresholds {
            let drawn = lowest + node.rng.below_in_lanes::<S>(self.indices, end - lowest);
            (can_split.select(drawn, unused), 1)
        } else {
            (S::i32s::splat(simd, 0), last.reduce_max() + 1)
        };
        let mut always_left = LaneSums::splat(simd, 0);
        for missing_left in [false, true] {
            if missing_left {
                if has_missing.all_false() {
                    break;
                }
                let limits =
                    has_missing.select(highest_present, S::i32s::splat(simd, N_CODES as i32));
                always_left =
                    LaneSums::splat(simd, rows.total).minus(self.sum_up_to(simd, rows, limits));
            }
            for step in 0..n_thresholds {
                let thresholds = (first + step).min(last);
                let left = always_left.plus(self.sum_up_to(simd, rows, thresholds));
                scorer.try_candidates(
                    left,
                    thresholds + if missing_left { N_CODES as i32 } else { 0 },
                );
            }
        }
    }

    /// For each lane, the sums over the rows whose code is at most its threshold.
    #[inline(always)]
    fn sum_up_to(&self, simd: S, rows: &PackedRows, thresholds: S::i32s) -> LaneSums<S> {
        let zero = LaneSums::splat(simd, 0);
        let mut right = zero;
        let pairs = rows.gradients.iter().zip(&rows.hessians_and_counts);
        for (codes, (&gradient, &rest)) in self.codes.iter().zip(pairs) {
            let goes_right = widen(simd, &codes[self.offset..]).simd_gt(thresholds);
            right.gradient += goes_right.select(S::i32s::splat(simd, gradient), zero.gradient);
            right.hessian_and_count +=
                goes_right.select(S::u32s::splat(simd, rest), zero.hessian_and_count);
        }
        LaneSums::splat(simd, rows.total).minus(right)
    }
}

/// The extremes of each feature's codes in a node.
struct CodeRanges {
    lowest: [u8; TILE_BYTES],
    highest: [u8; TILE_BYTES],
    /// The highest that is not a missing value, or zero if all are missing.
    highest_present: [u8; TILE_BYTES],
}

/// Copies a tile of each row's `codes` into `gathered`, and finds the ranges to draw from.
#[inline(always)]
fn gather<S: Simd>(
    simd: S,
    (codes, stride): (&[u8], usize),
    rows: &PackedRows,
    last_present: &[u8],
    min_rows: usize,
    gathered: &mut [[u8; TILE_BYTES]],
) -> CodeRanges {
    let last_present = u8x32::from_slice(simd, last_present);
    let zero = u8x32::splat(simd, 0);
    let (mut lowest, mut highest, mut highest_present) = (!zero, zero, zero);
    let (mut second_lowest, mut second_highest) = (!zero, zero);
    for (&id, copy) in rows.ids.iter().zip(gathered) {
        let row = u8x32::from_slice(simd, &codes[id as usize * stride..][..TILE_BYTES]);
        row.store_slice(copy);
        second_lowest = second_lowest.min(lowest.max(row));
        second_highest = second_highest.max(highest.min(row));
        lowest = lowest.min(row);
        highest = highest.max(row);
        highest_present = highest_present.max(row.simd_le(last_present).select(row, zero));
    }
    if min_rows > 1 {
        // A threshold that parts a single row from the rest would be wasted.
        let is_complete = highest.simd_eq(highest_present);
        lowest = is_complete.select(second_lowest, lowest);
        highest = is_complete.select(second_highest, highest);
        highest_present = is_complete.select(second_highest, highest_present);
    }
    CodeRanges { lowest: *lowest, highest: *highest, highest_present: *highest_present }
}

/// The first vector of `codes`, as 32-bit integers.
#[inline(always)]
fn widen<S: Simd>(simd: S, codes: &[u8]) -> S::i32s {
    let codes = &codes[..S::i32s::LEN];
    S::i32s::from_fn(simd, |lane| codes[lane].into())
}
