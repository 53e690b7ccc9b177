//! A booster's small trees, compiled to operations on bitsets of rows, so that one instruction
//! serves hundreds of rows.
//!
//! Number a tree's leaves from the left, and let *from(k)* be the rows that end in leaf k or later.
//! A split over leaves `first..end`, whose right child starts at `middle`, gives from(middle) =
//! from(end) ∪ (from(first) ∩ right), where *right* is all rows that its condition sends right.
//! Many splits have the same condition, which is evaluated once for all of them.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Rule, Tree, Value};
use crate::data::{ThresholdSearch, key};

/// A leaf's number must fit a byte.
pub(crate) const MAX_LEAVES: usize = 256;
/// If the splits list more levels per tree than this, traversing the trees is faster.
const MAX_LEVELS_PER_TREE: usize = 1 << 13;
/// The capacity of a [`ThresholdSearch`]. A feature with more thresholds takes several passes.
const MAX_THRESHOLDS_PER_PASS: usize = 255;

/// The tables that map levels to positions may have this many entries in total, plus
/// [`TABLE_ENTRIES_PER_LEVEL`] for each listed level. Without a limit, a small file could make them
/// take gigabytes.
const FREE_TABLE_ENTRIES: usize = 1 << 22;
const TABLE_ENTRIES_PER_LEVEL: usize = 64;

/// The conditions that one pass over a feature evaluates.
#[derive(Debug)]
pub(crate) enum Conditions {
    /// Conditions on a numeric feature, from the highest threshold down.
    Thresholds(Box<ThresholdSearch>, Vec<ThresholdCondition>),
    /// Conditions on a categorical feature.
    LevelSets {
        /// Each level's position in `1..=n_used`, or zero if no set lists the level.
        positions: Vec<u32>,
        n_used: usize,
        /// For each condition, the positions of its levels, and whether all other levels go right.
        sets: Vec<(Vec<u32>, bool)>,
    },
}

impl Conditions {
    pub fn len(&self) -> usize {
        match self {
            Self::Thresholds(_, thresholds) => thresholds.len(),
            Self::LevelSets { sets, .. } => sets.len(),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct ThresholdCondition {
    /// The index of its threshold in the pass's search.
    pub index: u8,
    pub missing_right: bool,
    /// The same `f32` values are above this as are above the threshold.
    pub narrowed: f32,
}

/// The largest `f32` that is at most `threshold`. An infinite value counts as the largest finite
/// `f64`, so no value is above that threshold.
fn narrow(threshold: f64) -> f32 {
    let nearest = threshold as f32;
    if f64::from(nearest) > threshold && threshold < f64::MAX {
        nearest.next_down()
    } else {
        nearest
    }
}

/// A split whose left child has the leaves `first..middle`, and whose right child has
/// `middle..end`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct BitsetSplit {
    pub condition: u32,
    pub first: u8,
    pub middle: u8,
    pub end: u16,
}

#[derive(Debug)]
pub(crate) struct BitsetTree {
    /// The splits in breadth-first order, so that each comes after its ancestors.
    pub splits: Vec<BitsetSplit>,
    /// Where its leaves start in [`BitsetTrees::values`].
    pub first_value: usize,
}

#[derive(Debug, Default)]
pub(crate) struct BitsetTrees {
    /// The feature and the conditions of each pass. Conditions are numbered in this order.
    pub passes: Vec<(usize, Conditions)>,
    pub n_conditions: usize,
    pub trees: Vec<BitsetTree>,
    /// Each tree's leaf values, indexed by the Gray code of the leaf's number. Padding at the end
    /// lets any byte index the values of any tree without a bounds check.
    pub values: Vec<f64>,
}

/// For each split, `((rule, whether missing values go right), [tree index, split index])`.
type Uses<T> = Vec<((T, bool), [u32; 2])>;

impl BitsetTrees {
    /// `None` if the trees do not suit this form.
    pub fn new(trees: &[Arc<Tree>]) -> Option<Self> {
        let mut bitset = Self::default();
        let mut by_feature = BTreeMap::<usize, (Uses<i64>, Uses<Vec<u32>>)>::new();
        let mut n_levels = 0;
        for (index, tree) in (0..).zip(trees) {
            for (position, node) in (0..).zip(bitset.add_tree(tree)?) {
                let split = tree.split(node)?;
                let (thresholds, sets) = by_feature.entry(split.feature).or_default();
                let missing_right = !split.missing_left;
                let split_id = [index, position];
                match split.rule {
                    Rule::Threshold(x) => thresholds.push(((key::of(x), missing_right), split_id)),
                    Rule::Levels(levels) => {
                        n_levels += levels.len();
                        sets.push(((levels, missing_right), split_id));
                    }
                }
            }
        }
        let table_len = |sets: &Uses<Vec<u32>>| {
            sets.iter().filter_map(|((levels, _), _)| levels.last().copied()).max().unwrap_or(0)
                as usize
        };
        let n_entries: usize = by_feature.values().map(|(_, sets)| table_len(sets)).sum();
        if n_levels > MAX_LEVELS_PER_TREE * trees.len()
            || n_entries > FREE_TABLE_ENTRIES + TABLE_ENTRIES_PER_LEVEL * n_levels
        {
            return None;
        }
        for (feature, (thresholds, sets)) in by_feature {
            bitset.add_thresholds(feature, thresholds);
            bitset.add_sets(feature, sets);
        }
        bitset.values.extend([0.0; MAX_LEAVES]);
        Some(bitset)
    }

    /// Adds a tree whose splits have no conditions yet, and returns the node of each split. The
    /// splits are in breadth-first order, so that few depend on the result of the previous one.
    fn add_tree(&mut self, tree: &Tree) -> Option<Vec<usize>> {
        let (n_leaves, first_value) = (tree.n_leaves(), self.values.len());
        if n_leaves > MAX_LEAVES {
            return None;
        }
        self.values.resize(first_value + n_leaves.next_power_of_two(), 0.0);
        // This queue holds each node with the first and the end of its range of leaves.
        let mut spans = vec![(0, 0, n_leaves)];
        let (mut splits, mut nodes) = (Vec::new(), Vec::new());
        for visited in 0..tree.n_nodes() {
            let (node, first, end) = spans[visited];
            if let Some([left, right]) = tree.children(node) {
                let middle = first + (right - left).div_ceil(2);
                spans.extend([(left, first, middle), (right, middle, end)]);
                let (first, middle, end) = (first as u8, middle as u8, end as u16);
                splits.push(BitsetSplit { condition: 0, first, middle, end });
                nodes.push(node);
            } else {
                let Value::Scalar(value) = tree.value(&tree.nodes()[node]) else { return None };
                self.values[first_value + (first ^ first >> 1)] = value;
            }
        }
        self.trees.push(BitsetTree { splits, first_value });
        Some(nodes)
    }

    /// Numbers the distinct conditions consecutively, stores each split's number, and returns the
    /// distinct conditions. Equal conditions must be adjacent in `uses`.
    fn number_conditions<T: PartialEq>(&mut self, uses: Uses<T>) -> Vec<(T, bool)> {
        let mut distinct = Vec::new();
        for (condition, [tree, split_index]) in uses {
            if distinct.last() != Some(&condition) {
                distinct.push(condition);
                self.n_conditions += 1;
            }
            self.trees[tree as usize].splits[split_index as usize].condition =
                self.n_conditions as u32 - 1;
        }
        distinct
    }

    fn add_thresholds(&mut self, feature: usize, mut uses: Uses<i64>) {
        uses.sort_unstable_by_key(|(condition, _)| std::cmp::Reverse(*condition));
        let conditions = self.number_conditions(uses);
        let by_threshold: Vec<_> = conditions.chunk_by(|a, b| a.0 == b.0).collect();
        for run in by_threshold.chunks(MAX_THRESHOLDS_PER_PASS) {
            let search = ThresholdSearch::new(run.iter().rev().map(|equal| key::value(equal[0].0)));
            let positions = (0..run.len() as u8).rev().zip(run);
            let thresholds = positions.flat_map(|(position, equal)| {
                equal.iter().map(move |&(key, missing_right)| ThresholdCondition {
                    index: position,
                    missing_right,
                    narrowed: narrow(key::value(key)),
                })
            });
            self.passes
                .push((feature, Conditions::Thresholds(search.into(), thresholds.collect())));
        }
    }

    fn add_sets(&mut self, feature: usize, mut uses: Uses<Vec<u32>>) {
        // Sorting by length makes the branches of the kernel's loops predictable.
        uses.sort_unstable_by(|(a, _), (b, _)| (a.0.len(), a).cmp(&(b.0.len(), b)));
        let mut sets = self.number_conditions(uses);
        let Some(&last) = sets.iter().filter_map(|(levels, _)| levels.last()).max() else { return };
        // Position zero is for all levels that no set lists.
        let (mut positions, mut n_used) = (vec![0; last as usize + 1], 0);
        for level in sets.iter_mut().flat_map(|(levels, _)| levels) {
            let position = &mut positions[*level as usize];
            if *position == 0 {
                n_used += 1;
                *position = n_used;
            }
            *level = *position;
        }
        self.passes
            .push((feature, Conditions::LevelSets { positions, n_used: n_used as usize, sets }));
    }
}
