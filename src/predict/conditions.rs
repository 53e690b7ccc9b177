//! Finding, for each distinct condition of a booster, the rows of a block that it sends right.
//!
//! A numeric feature with few thresholds is narrowed to `f32`, and all rows are compared with each
//! threshold. With many thresholds, a binary search for each row is faster.

use std::ops::Range;

use fearless_simd::prelude::*;
use fearless_simd::{f32x8, mask32x8, u32x8};
use fearless_simd_macros::simd;

use super::row_set::{BLOCK, RowSet, SET_BYTES};
use crate::buffer::steps;
use crate::data::{Features, Kind, NarrowedColumn, ThresholdSearch, key};
use crate::model::{BitsetTrees, Conditions, ThresholdCondition};

/// This many features are read together, so that a row-major table is read in long runs.
const FEATURES_PER_READ: usize = 32;

/// The approximate costs in CPU cycles. A comparison costs this much for each threshold and each
/// [`SET_BYTES`] rows, and twice as much if narrowing was not exact.
const COMPARISON_COST: usize = 4;
/// A search costs this much for each row and each halving of the thresholds.
const SEARCH_STEP_COST: usize = 2;
/// Beyond that it costs this much for each row, and the second figure for the feature.
const SEARCH_ROW_COST: usize = 5;
const SEARCH_FEATURE_COST: usize = 150;

/// Up to [`BLOCK`] rows of the caller's features.
#[derive(Clone, Copy)]
pub(super) struct Block<'a> {
    pub features: &'a Features<'a>,
    pub kinds: &'a [Kind],
    pub first_row: usize,
}

/// A pass that waits for its feature to be read and narrowed.
struct Waiting<'a> {
    feature: usize,
    conditions: &'a Conditions,
    thresholds: &'a [ThresholdCondition],
    first_outcome: usize,
}

#[derive(Default)]
pub(super) struct ConditionBuffers {
    /// For each condition, the rows that go right.
    pub outcomes: Vec<RowSet>,
    narrowed: Vec<NarrowedColumn>,
    /// Whether narrowing changed a value in the last read, and so probably will in the next.
    was_inexact: bool,
    keys: Vec<i64>,
    /// The feature that `keys` were read from.
    keyed_feature: Option<usize>,
    /// For that feature, the rows between each two adjacent thresholds, or with each level.
    groups: Vec<RowSet>,
}

impl ConditionBuffers {
    #[simd]
    pub fn evaluate<S: Simd>(
        &mut self,
        simd: S,
        bitset: &BitsetTrees,
        block: Block,
        n_rows: usize,
    ) {
        self.outcomes.resize(bitset.n_conditions, RowSet::default());
        self.keyed_feature = None;
        let rows = block.first_row..block.first_row + n_rows;
        let mut waiting = Vec::with_capacity(FEATURES_PER_READ);
        let mut first_outcome = 0;
        for &(feature, ref conditions) in &bitset.passes {
            match conditions {
                Conditions::Thresholds(_, thresholds)
                    if self.prefers_comparing(thresholds, n_rows) =>
                {
                    waiting.push(Waiting { feature, conditions, thresholds, first_outcome });
                }
                _ => self.evaluate_keys(
                    simd,
                    block,
                    rows.clone(),
                    feature,
                    conditions,
                    first_outcome,
                ),
            }
            first_outcome += conditions.len();
            let is_last = first_outcome == bitset.n_conditions;
            if waiting.len() == FEATURES_PER_READ || (is_last && !waiting.is_empty()) {
                self.evaluate_narrowed(simd, block, rows.clone(), &waiting);
                waiting.clear();
            }
        }
    }

    #[inline(always)]
    fn prefers_comparing(&self, thresholds: &[ThresholdCondition], n_rows: usize) -> bool {
        let n_comparisons =
            (thresholds.len() * n_rows.div_ceil(SET_BYTES)) << usize::from(self.was_inexact);
        let search_row_cost =
            SEARCH_ROW_COST + SEARCH_STEP_COST * thresholds.len().ilog2() as usize;
        // Below the range of `f32`, narrowing could not tell values from a threshold.
        thresholds[thresholds.len() - 1].narrowed > f32::MIN
            && COMPARISON_COST * n_comparisons < search_row_cost * n_rows + SEARCH_FEATURE_COST
    }

    #[simd]
    fn evaluate_narrowed<S: Simd>(
        &mut self,
        simd: S,
        block: Block,
        rows: Range<usize>,
        passes: &[Waiting],
    ) {
        let mut features = [0; FEATURES_PER_READ];
        features.iter_mut().zip(passes).for_each(|(feature, pass)| *feature = pass.feature);
        self.narrowed.resize(self.narrowed.len().max(passes.len()), [0.0; _]);
        let is_exact = block.features.read_narrowed(
            rows.clone(),
            &features[..passes.len()],
            &mut self.narrowed,
        );
        self.was_inexact = !is_exact;
        for (index, &Waiting { feature, conditions, thresholds, first_outcome }) in
            passes.iter().enumerate()
        {
            let (values, outcomes) =
                (&mut self.narrowed[index], &mut self.outcomes[first_outcome..]);
            if !compare(simd, values, rows.len(), is_exact, thresholds, outcomes) {
                self.evaluate_keys(simd, block, rows.clone(), feature, conditions, first_outcome);
            }
        }
    }

    /// Evaluates one pass from the keys of its feature, which are exact for any value.
    #[simd]
    fn evaluate_keys<S: Simd>(
        &mut self,
        simd: S,
        block: Block,
        rows: Range<usize>,
        feature: usize,
        conditions: &Conditions,
        first_outcome: usize,
    ) {
        let Self { keys, groups, outcomes, keyed_feature, .. } = self;
        if keyed_feature.replace(feature) != Some(feature) {
            block.features.read_columns(rows, feature..feature + 1, block.kinds, keys);
        }
        let outcomes = &mut outcomes[first_outcome..];
        groups.clear();
        match conditions {
            Conditions::Thresholds(thresholds_search, thresholds) => {
                search(simd, keys, thresholds_search, thresholds, groups, outcomes);
            }
            Conditions::LevelSets { positions, n_used, sets } => {
                groups.resize(n_used + 1, RowSet::default());
                for (row, &level) in keys.iter().enumerate() {
                    groups[positions.get(level as usize).map_or(0, |&group| group as usize)]
                        .insert(row);
                }
                for (outcome, (listed, others_right)) in outcomes.iter_mut().zip(sets) {
                    let mut right = u32x8::splat(simd, mask_if(*others_right));
                    for position in steps(listed.len(), 1) {
                        right ^= groups[listed[position] as usize].load(simd);
                    }
                    *outcome = RowSet::of(right);
                }
            }
        }
    }
}

#[inline(always)]
fn mask_if(is_all: bool) -> u32 {
    u32::from(is_all).wrapping_neg()
}

/// Evaluates thresholds by finding the two that each row lies between.
#[inline(always)]
fn search<S: Simd>(
    simd: S,
    keys: &[i64],
    search: &ThresholdSearch,
    thresholds: &[ThresholdCondition],
    groups: &mut Vec<RowSet>,
    outcomes: &mut [RowSet],
) {
    groups.resize(usize::from(thresholds[0].index) + 2, RowSet::default());
    search.count_below(keys, |row, rank| groups[usize::from(rank)].insert(row));
    let mut missing = RowSet::default();
    if keys.contains(&key::MISSING) {
        (0..keys.len())
            .filter(|&row| keys[row] == key::MISSING)
            .for_each(|row| missing.insert(row));
    }
    let (mut above, missing) = (u32x8::splat(simd, 0), missing.load(simd));
    for (outcome, condition) in outcomes.iter_mut().zip(thresholds) {
        // Missing values sort above every threshold, so their bits are flipped if they go left.
        above |= groups[usize::from(condition.index) + 1].load(simd);
        *outcome = RowSet::of(above ^ (missing & mask_if(!condition.missing_right)));
    }
}

/// Evaluates thresholds by comparing all rows with each, and reorders `values`. Returns `false` if
/// narrowing was not exact, and some value is so near a threshold that its side is in doubt.
#[inline(always)]
fn compare<S: Simd>(
    simd: S,
    values: &mut NarrowedColumn,
    n_rows: usize,
    is_exact: bool,
    thresholds: &[ThresholdCondition],
    outcomes: &mut [RowSet],
) -> bool {
    let runs = &mut values.as_chunks_mut::<SET_BYTES>().0
        [..n_rows.div_ceil(SET_BYTES).min(BLOCK / SET_BYTES)];
    let mut is_missing = mask32x8::splat(simd, false);
    for run in &mut *runs {
        // A lane of a set spans four bytes, so each vector must hold every fourth row.
        let quarters: [f32x8<S>; 4] = [0, 8, 16, 24].map(
            #[inline(always)]
            |start| f32x8::from_slice(simd, &run[start..][..8]),
        );
        let (even, odd) = quarters[0].deinterleave(quarters[1]);
        let (later_even, later_odd) = quarters[2].deinterleave(quarters[3]);
        let ((first, third), (second, fourth)) =
            (even.deinterleave(later_even), odd.deinterleave(later_odd));
        let vectors = [first, second, third, fourth];
        for byte in 0..4 {
            vectors[byte].store_slice(&mut run[8 * byte..][..8]);
            is_missing |= vectors[byte].is_nan();
        }
    }
    let zero = u32x8::splat(simd, 0);
    let missing = if is_missing.any_true() { rows_where::<S, true>(simd, runs, 0.0) } else { zero };
    let mut doubtful = zero;
    for (outcome, &ThresholdCondition { narrowed, missing_right, .. }) in
        outcomes.iter_mut().zip(thresholds)
    {
        let above = rows_where::<S, false>(
            simd,
            runs,
            if is_exact { narrowed } else { narrowed.next_up() },
        );
        if !is_exact {
            doubtful |= above ^ rows_where::<S, false>(simd, runs, narrowed.next_down());
        }
        *outcome = RowSet::of(above | (missing & mask_if(missing_right)));
    }
    doubtful.simd_eq(zero).all_true()
}

/// The set of the rows that are missing, or else of those above `threshold`.
#[inline(always)]
fn rows_where<S: Simd, const IS_MISSING: bool>(
    simd: S,
    runs: &[[f32; SET_BYTES]],
    threshold: f32,
) -> u32x8<S> {
    let zero = u32x8::splat(simd, 0);
    let mut bytes = [zero; 4];
    for run in runs.iter().rev() {
        for byte in 0..4 {
            let values = f32x8::from_slice(simd, &run[8 * byte..][..8]);
            let holds = if IS_MISSING { values.is_nan() } else { values.simd_gt(threshold) };
            // Subtracting all ones adds one.
            bytes[byte] = bytes[byte] + bytes[byte] - holds.select(!zero, zero);
        }
    }
    bytes[0] | bytes[1] << 8 | bytes[2] << 16 | bytes[3] << 24
}
