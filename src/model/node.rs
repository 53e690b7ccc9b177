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
    /// These levels, in increasing order, go one way. All others go with the missing values.
    Levels(Vec<u32>),
}

/// An internal node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Split {
    /// The column that it reads.
    pub feature: usize,
    /// Where present values go.
    pub rule: Rule,
    /// Where missing values go.
    pub missing_left: bool,
}

const MISSING_LEFT: u32 = 1 << 31;
/// The payload has a bit for each level that goes left, and its top bit for all from 63 on.
const LEVEL_MASK: u32 = 1 << 30;
/// The payload is a span of the tree's `levels`, which holds the rule's levels in order.
const LEVEL_LIST: u32 = 1 << 29;
/// The payload is a span of the tree's `levels`, which holds a bit for each level. This suits the
/// long lists near the root.
const LEVEL_BITS: u32 = 1 << 28;
const COLUMN: u32 = LEVEL_BITS - 1;

/// Nodes lie in preorder, so a left child is the next node.
///
/// They read rows of keys that start with a spare [`key::MISSING`]. A leaf reads that one, and so
/// goes "right" by no distance: a walk may run on past its leaf without a branch.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Node {
    /// A threshold's key, a set of levels, or a leaf's value.
    pub(super) payload: i64,
    /// How far on the right child is.
    pub(super) right: u32,
    flags_and_column: u32,
}

pub(super) fn pack_span(start: usize, len: usize) -> i64 {
    (start | len << 32) as i64
}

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

    /// The distance to the right child is left for the builder to set.
    #[inline(always)]
    pub(super) fn encode(split: &Split, pool: &mut Vec<u32>) -> Self {
        let (kind, payload) = match &split.rule {
            Rule::Threshold(threshold) => (0, key::of(*threshold)),
            Rule::Levels(levels) => encode_levels(levels, split.missing_left, pool),
        };
        let side = if split.missing_left { MISSING_LEFT } else { 0 };
        Self { payload, right: 0, flags_and_column: side | kind | (split.feature as u32 + 1) }
    }

    pub(super) fn decode(&self, pool: &[u32]) -> Option<Split> {
        let missing_left = self.has(MISSING_LEFT);
        let listed = |level: &u32| self.goes_left::<true, true>((*level).into(), || pool);
        let listed_below = |end| (0..end).filter(|level| listed(level) != missing_left).collect();
        let rule = if self.has(LEVEL_MASK) {
            Rule::Levels(listed_below(63))
        } else if self.has(LEVEL_BITS) {
            Rule::Levels(listed_below(span(self.payload, pool).len() as u32 * 32))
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

    /// Where in a row of keys it reads: one more than its feature.
    #[inline(always)]
    pub fn column(&self) -> usize {
        (self.flags_and_column & COLUMN) as usize
    }

    /// The routing rule. Without `MISSING_VALUES` no feature's key may be missing, and without `LEVELS` no
    /// rule may be categorical; each saves instructions.
    #[inline(always)]
    pub fn goes_left<'a, const MISSING_VALUES: bool, const LEVELS: bool>(
        &self,
        key: i64,
        pool: impl FnOnce() -> &'a [u32],
    ) -> bool {
        if LEVELS && self.has(LEVEL_LIST | LEVEL_BITS) {
            return self.lists(key, pool()) != self.has(MISSING_LEFT);
        }
        // Adding one wraps the missing key from the top of the order round to the bottom.
        let turn = i64::from(MISSING_VALUES && self.has(MISSING_LEFT));
        let below = key.wrapping_add(turn) <= self.payload.wrapping_add(turn);
        let in_mask = (self.payload >> (key as u64).min(63)) & 1 != 0;
        select_unpredictable(LEVELS && self.has(LEVEL_MASK), in_mask, below)
    }

    #[inline(always)]
    fn lists(&self, level: i64, pool: &[u32]) -> bool {
        let (words, level) = (span(self.payload, pool), level as u32);
        if self.has(LEVEL_BITS) {
            words.get(level as usize / 32).is_some_and(|word| (word >> (level % 32)) & 1 != 0)
        } else {
            words.binary_search(&level).is_ok()
        }
    }

    /// How many nodes on a row goes next.
    #[inline(always)]
    pub fn step(&self, left: bool) -> usize {
        select_unpredictable(left, 1, self.right as usize)
    }
}

fn encode_levels(levels: &[u32], missing_left: bool, pool: &mut Vec<u32>) -> (u32, i64) {
    let last = levels.last().map_or(0, |&level| level as usize);
    if last < 63 {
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
