//! The rule that sends a row left or right, and its 16-byte form.

use std::hint::select_unpredictable;

use serde::{Deserialize, Serialize};

use crate::data::key;

/// The test that a split applies to a feature.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Rule {
    /// Values up to and including this finite number go left.
    /// At `f64::MAX`, the split only separates present values from missing ones.
    Threshold(f64),
    /// These levels, listed in increasing order, go to the side opposite the missing values. All
    /// other levels go with the missing values.
    Levels(Vec<u32>),
}

/// An internal node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Split {
    /// The index of the feature that the split tests.
    pub feature: usize,
    /// Where present values go.
    pub rule: Rule,
    /// Whether missing values go left.
    pub missing_left: bool,
}

const MISSING_LEFT: u32 = 1 << 31;
/// The payload is a mask of the levels that go left. Its top bit stands for all levels from
/// [`MASK_LEVELS`] on, and for missing values.
const LEVEL_MASK: u32 = 1 << 30;
/// The payload is a span of the tree's `levels`, which holds the rule's levels in order.
const LEVEL_LIST: u32 = 1 << 29;
/// The payload is a span of the tree's `levels`, which holds a bitset of the rule's levels. This is
/// faster to test than the long lists that occur near the root.
const LEVEL_BITS: u32 = 1 << 28;
const COLUMN_MASK: u32 = LEVEL_BITS - 1;
/// The number of levels that have a bit of their own in a payload.
const MASK_LEVELS: u32 = 63;

/// A split or a leaf. Nodes are stored in preorder, so a left child directly follows its parent.
///
/// Nodes read rows of keys that start with an extra [`key::MISSING`]. A leaf reads that key and
/// goes "right" by a distance of zero. So a traversal stays at its leaf, and needs no branch to
/// stop there.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Node {
    /// A threshold's key, a set of levels, or a leaf's value.
    pub(super) payload: i64,
    /// The distance to the right child, or zero in a leaf.
    pub(super) right: u32,
    flags_and_column: u32,
}

/// Packs a range of a pool, such as the tree's `levels` or `entries`, into a payload.
pub(super) fn pack_span(start: usize, len: usize) -> i64 {
    (start | len << 32) as i64
}

/// The range of `pool` that [`pack_span`] packed.
#[inline(always)]
pub(super) fn span<T>(payload: i64, pool: &[T]) -> &[T] {
    &pool[payload as u32 as usize..][..(payload >> 32) as usize]
}

impl Node {
    /// `payload` must be less than [`key::MISSING`], as the bits of any number are.
    pub(super) fn leaf(payload: i64) -> Self {
        assert!(payload < key::MISSING);
        Self { payload, right: 0, flags_and_column: 0 }
    }

    /// Encodes a split, and appends any large set of levels to `pool`. The builder sets the
    /// distance to the right child later.
    #[inline(always)]
    pub(super) fn encode(split: &Split, pool: &mut Vec<u32>) -> Self {
        let (rule_flag, payload) = match &split.rule {
            Rule::Threshold(threshold) => (0, key::of(*threshold)),
            Rule::Levels(levels) => encode_levels(levels, split.missing_left, pool),
        };
        let missing_flag = if split.missing_left { MISSING_LEFT } else { 0 };
        Self {
            payload,
            right: 0,
            flags_and_column: missing_flag | rule_flag | (split.feature as u32 + 1),
        }
    }

    pub(super) fn decode(&self, pool: &[u32]) -> Option<Split> {
        let missing_left = self.has(MISSING_LEFT);
        let goes_left = |level: &u32| self.goes_left::<true, true>((*level).into(), || pool);
        let levels_below =
            |end| (0..end).filter(|level| goes_left(level) != missing_left).collect();
        let rule = if self.has(LEVEL_MASK) {
            Rule::Levels(levels_below(MASK_LEVELS))
        } else if self.has(LEVEL_BITS) {
            Rule::Levels(levels_below(span(self.payload, pool).len() as u32 * 32))
        } else if self.has(LEVEL_LIST) {
            Rule::Levels(span(self.payload, pool).to_vec())
        } else {
            Rule::Threshold(key::value(self.payload))
        };
        Some(Split { feature: self.column().checked_sub(1)?, rule, missing_left })
    }

    #[inline(always)]
    fn has(&self, flags: u32) -> bool {
        self.flags_and_column & flags != 0
    }

    #[inline(always)]
    pub fn is_leaf(&self) -> bool {
        self.right == 0
    }

    #[inline(always)]
    pub fn has_levels(&self) -> bool {
        self.has(LEVEL_MASK | LEVEL_LIST | LEVEL_BITS)
    }

    /// The index in a row of keys that the node reads: its feature plus one, or zero for a leaf.
    #[inline(always)]
    pub fn column(&self) -> usize {
        (self.flags_and_column & COLUMN_MASK) as usize
    }

    /// Whether a row with this key goes left. To save instructions, `MISSING_VALUES` may be false
    /// if no feature's key is missing, and `LEVELS` may be false if no rule is categorical.
    #[inline(always)]
    pub fn goes_left<'a, const MISSING_VALUES: bool, const LEVELS: bool>(
        &self,
        key: i64,
        pool: impl FnOnce() -> &'a [u32],
    ) -> bool {
        if LEVELS && self.has(LEVEL_LIST | LEVEL_BITS) {
            return self.has_level(key, pool()) != self.has(MISSING_LEFT);
        }
        // Adding one wraps the missing key around from the largest integer to the smallest.
        let shift = i64::from(MISSING_VALUES && self.has(MISSING_LEFT));
        let below = key.wrapping_add(shift) <= self.payload.wrapping_add(shift);
        let in_mask = (self.payload >> (key as u64).min(MASK_LEVELS as u64)) & 1 != 0;
        select_unpredictable(LEVELS && self.has(LEVEL_MASK), in_mask, below)
    }

    #[inline(always)]
    fn has_level(&self, level: i64, pool: &[u32]) -> bool {
        let (words, level) = (span(self.payload, pool), level as u32);
        if self.has(LEVEL_BITS) {
            words.get(level as usize / 32).is_some_and(|word| (word >> (level % 32)) & 1 != 0)
        } else {
            words.binary_search(&level).is_ok()
        }
    }

    /// The distance from this node to its left or right child.
    #[inline(always)]
    pub fn step(&self, left: bool) -> usize {
        select_unpredictable(left, 1, self.right as usize)
    }
}

/// Chooses the form of a set of levels, and returns its flag and the payload.
fn encode_levels(levels: &[u32], missing_left: bool, pool: &mut Vec<u32>) -> (u32, i64) {
    let last = levels.last().map_or(0, |&level| level as usize);
    if last < MASK_LEVELS as usize {
        let mask = levels.iter().fold(0, |mask, level| mask | 1 << level);
        return (LEVEL_MASK, if missing_left { !mask } else { mask });
    }
    let (start, n_words) = (pool.len(), last / 32 + 1);
    if levels.len() < n_words {
        pool.extend(levels);
        return (LEVEL_LIST, pack_span(start, levels.len()));
    }
    pool.resize(start + n_words, 0);
    levels.iter().for_each(|&level| pool[start + level as usize / 32] |= 1 << (level % 32));
    (LEVEL_BITS, pack_span(start, n_words))
}
