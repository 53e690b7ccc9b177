//! The rows of a small subtree, and vector operations on a set of them.
//!
//! Each operation reads the first `N` values of an array, where `N` bounds the subtree's rows.

use fearless_simd::prelude::*;

use crate::data::Table;
use crate::simd::lane_numbers;

pub(crate) const MAX_SUBTREE_ROWS: usize = RowMask::BITS as usize;
/// A row's weight is shifted left by this many bits, below which it counts as one row.
pub(super) const COUNT_BITS: u32 = 8;
/// The most features whose codes are kept at once.
const MAX_CACHED_FEATURES: usize = 1024;

/// A set of a subtree's rows, with a bit for each position.
pub(crate) type RowMask = u32;

/// A number for each of a subtree's rows.
#[derive(Clone, Copy, Default)]
#[repr(align(64))]
pub(crate) struct RowValues(pub [i32; MAX_SUBTREE_ROWS]);

#[derive(Default)]
pub(crate) struct SubtreeRows {
    pub len: usize,
    /// Each row's index in the table.
    pub ids: RowValues,
    weights_and_counts: RowValues,
    /// Each row's class, or a hash of its numeric target. Rows are sorted by class.
    pub labels: RowValues,
    /// Each row's quantized weighted target. With two classes, it is the weight in one of them.
    pub targets: RowValues,
}

/// The sums over a set of rows.
#[derive(Clone, Copy)]
pub(crate) struct Sums {
    pub weight: i32,
    pub target: i32,
}

/// The positions in a mask, in increasing order.
#[inline(always)]
pub(crate) fn positions(mut mask: RowMask) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let position = (mask != 0).then(|| mask.trailing_zeros() as usize % MAX_SUBTREE_ROWS);
        mask &= mask.wrapping_sub(1);
        position
    })
}

/// The first position of each vector.
#[inline(always)]
fn vector_starts<S: Simd, const N: usize>() -> impl Iterator<Item = usize> {
    (0..N.div_ceil(S::i32s::LEN)).map(|index| index * S::i32s::LEN)
}

/// Which of the lanes from position `start` on are in a mask.
#[inline(always)]
pub(super) fn lanes_in<S: Simd>(simd: S, mask: RowMask, start: usize) -> S::mask32s {
    let bits = S::i32s::splat(simd, 1) << (lane_numbers::<S, S::i32s>(simd) + start as i32);
    (bits & mask as i32).simd_eq(bits)
}

impl RowValues {
    #[inline(always)]
    pub(super) fn vector<S: Simd>(&self, simd: S, start: usize) -> S::i32s {
        S::i32s::from_slice(simd, &self.0[start..][..S::i32s::LEN])
    }

    /// The rows whose value is above `limit`.
    #[inline(always)]
    pub fn above<S: Simd, const N: usize>(&self, simd: S, limit: i32) -> RowMask {
        let mut mask = 0;
        for start in vector_starts::<S, N>() {
            mask |= (self.vector(simd, start).simd_gt(limit).to_bitmask() as RowMask) << start;
        }
        mask
    }

    #[inline(always)]
    pub fn equal_to<S: Simd, const N: usize>(&self, simd: S, value: i32) -> RowMask {
        let mut mask = 0;
        for start in vector_starts::<S, N>() {
            mask |= (self.vector(simd, start).simd_eq(value).to_bitmask() as RowMask) << start;
        }
        mask
    }

    /// The value of the first of `rows`.
    #[inline(always)]
    pub fn first(&self, rows: RowMask) -> i32 {
        self.0[rows.trailing_zeros() as usize % MAX_SUBTREE_ROWS]
    }

    /// Whether all `rows` have the same value.
    #[inline(always)]
    pub fn is_constant<S: Simd, const N: usize>(&self, simd: S, rows: RowMask) -> bool {
        rows & !self.equal_to::<S, N>(simd, self.first(rows)) == 0
    }

    /// Combines the values of `rows` lane by lane. Other rows count as `neutral`.
    #[inline(always)]
    fn fold<S: Simd, const N: usize>(
        &self,
        simd: S,
        rows: RowMask,
        neutral: i32,
        combine: impl Fn(S::i32s, S::i32s) -> S::i32s,
    ) -> S::i32s {
        let neutral = S::i32s::splat(simd, neutral);
        let mut result = neutral;
        for start in vector_starts::<S, N>() {
            result = combine(
                result,
                lanes_in(simd, rows, start).select(self.vector(simd, start), neutral),
            );
        }
        result
    }

    #[inline(always)]
    pub fn min<S: Simd, const N: usize>(&self, simd: S, rows: RowMask) -> i32 {
        self.fold::<S, N>(
            simd,
            rows,
            i32::MAX,
            #[inline(always)]
            |a, b| a.min(b),
        )
        .reduce_min()
    }

    #[inline(always)]
    pub fn max<S: Simd, const N: usize>(&self, simd: S, rows: RowMask) -> i32 {
        self.fold::<S, N>(
            simd,
            rows,
            i32::MIN,
            #[inline(always)]
            |a, b| a.max(b),
        )
        .reduce_max()
    }

    #[inline(always)]
    fn sum<S: Simd, const N: usize>(&self, simd: S, rows: RowMask) -> i32 {
        self.fold::<S, N>(
            simd,
            rows,
            0,
            #[inline(always)]
            |a, b| a + b,
        )
        .reduce_sum()
    }
}

impl SubtreeRows {
    /// The weights of a subtree's rows must add up to less than 2²³.
    #[inline(always)]
    pub fn push(&mut self, id: i32, weight: i32, label: i32, target: i32) {
        let position = self.len % MAX_SUBTREE_ROWS;
        self.ids.0[position] = id;
        self.weights_and_counts.0[position] = weight << COUNT_BITS | 1;
        self.labels.0[position] = label;
        self.targets.0[position] = target;
        self.len += 1;
    }

    #[inline(always)]
    pub fn all(&self) -> RowMask {
        RowMask::MAX >> (MAX_SUBTREE_ROWS - self.len)
    }

    #[inline(always)]
    pub fn weight(&self, position: usize) -> i32 {
        self.weights_and_counts.0[position] >> COUNT_BITS
    }

    #[inline(always)]
    pub(super) fn weight_and_count(&self, position: usize) -> i32 {
        self.weights_and_counts.0[position]
    }

    #[inline(always)]
    pub fn sums<S: Simd, const N: usize>(&self, simd: S, rows: RowMask) -> Sums {
        let weight = self.weights_and_counts.sum::<S, N>(simd, rows) >> COUNT_BITS;
        Sums { weight, target: self.targets.sum::<S, N>(simd, rows) }
    }
}

/// The codes of the features that a subtree has drawn so far. In a very wide table, features share
/// entries and replace each other.
#[derive(Default)]
pub(crate) struct CodeCache {
    /// For each entry, the number of the subtree and the feature that it holds.
    keys: Vec<(usize, usize)>,
    codes: Vec<RowValues>,
    subtree: usize,
}

impl CodeCache {
    /// Forgets the codes of the last subtree.
    #[inline(always)]
    pub fn start(&mut self, n_features: usize) {
        if self.keys.is_empty() {
            let len = n_features.next_power_of_two().min(MAX_CACHED_FEATURES);
            (self.keys, self.codes) = (vec![(0, 0); len], vec![RowValues::default(); len]);
        }
        self.subtree += 1;
    }

    #[inline(always)]
    pub fn get<const N: usize>(
        &mut self,
        table: &Table,
        rows: &SubtreeRows,
        feature: usize,
    ) -> &RowValues {
        let entry = feature & (self.keys.len() - 1);
        let cached = &mut self.codes[entry];
        if std::mem::replace(&mut self.keys[entry], (self.subtree, feature))
            != (self.subtree, feature)
        {
            let codes = table.codes(&table.columns[feature], 1);
            // The positions past the subtree's rows hold earlier rows of the same table. Reading
            // them is faster than a loop of varying length.
            for position in 0..N {
                cached.0[position] = codes.get(rows.ids.0[position] as u32 as usize);
            }
        }
        cached
    }
}
