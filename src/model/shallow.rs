//! Small trees as operations on sets of rows, so that one instruction serves hundreds of them.
//!
//! Number a tree's leaves from the left, and let *from(k)* be the rows that end in leaf k or later.
//! A split over leaves `first..end`, whose right child starts at `middle`, gives
//! from(middle) = from(end) ∪ (from(first) ∩ right), where *right* is all rows that its rule sends
//! right. Many splits ask the same *question*, which is answered once for all of them.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Rule, Tree, Value};
use crate::data::{Finder, key};

pub(crate) const MOST_LEAVES: usize = 256;
/// With more listed levels than this for each tree, walking is faster.
const MOST_LEVELS_A_TREE: usize = 1 << 13;

/// The tables from levels to their places may have this many entries, and so many more for each
/// listed level. A small file could otherwise ask for gigabytes.
const FREE_TABLE_ENTRIES: usize = 1 << 22;
const TABLE_ENTRIES_A_LEVEL: usize = 64;

/// The questions that one pass over a feature answers.
#[derive(Debug)]
pub(crate) enum Questions {
    /// Thresholds from the highest down: each one's place in the finder, and whether gaps go right.
    Above(Box<Finder>, Vec<(u8, bool)>),
    /// Sets of levels, as places among those used, and whether the others go right.
    Among { places: Vec<u32>, n_used: usize, sets: Vec<(Vec<u32>, bool)> },
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Step {
    pub question: u32,
    pub first: u8,
    pub middle: u8,
    pub end: u16,
}

#[derive(Debug)]
pub(crate) struct ShallowTree {
    /// Each split comes after those above it.
    pub steps: Vec<Step>,
    /// Where its leaves start in [`Shallow::values`].
    pub first_value: usize,
}

#[derive(Debug, Default)]
pub(crate) struct Shallow {
    /// Each with its feature. Questions are numbered in this order.
    pub passes: Vec<(usize, Questions)>,
    pub n_questions: usize,
    pub trees: Vec<ShallowTree>,
    /// Each tree's by the Gray code of the leaf's number, with spare ones at the end so that any
    /// byte can index any tree's.
    pub values: Vec<f64>,
}

/// A question that a split asks of its feature, with the split's tree and step.
type Asked<T> = Vec<((T, bool), [u32; 2])>;

impl Shallow {
    /// `None` if the trees do not suit this form.
    pub(super) fn new(trees: &[Arc<Tree>]) -> Option<Self> {
        let mut shallow = Self::default();
        let mut by_feature = BTreeMap::<usize, (Asked<i64>, Asked<Vec<u32>>)>::new();
        let mut n_levels = 0;
        for (index, tree) in (0..).zip(trees) {
            for (place, node) in (0..).zip(shallow.add_tree(tree)?) {
                let split = tree.split(node)?;
                let (thresholds, sets) = by_feature.entry(split.feature).or_default();
                let (gaps_right, asker) = (!split.missing_left, [index, place]);
                match split.rule {
                    Rule::Threshold(x) => thresholds.push(((key::of(x), gaps_right), asker)),
                    Rule::Levels(levels) => {
                        n_levels += levels.len();
                        sets.push(((levels, gaps_right), asker));
                    }
                }
            }
        }
        let table_len = |sets: &Asked<Vec<u32>>| {
            sets.iter().filter_map(|((levels, _), _)| levels.last().copied()).max().unwrap_or(0)
                as usize
        };
        let n_entries: usize = by_feature.values().map(|(_, sets)| table_len(sets)).sum();
        if n_levels > MOST_LEVELS_A_TREE * trees.len()
            || n_entries > FREE_TABLE_ENTRIES + TABLE_ENTRIES_A_LEVEL * n_levels
        {
            return None;
        }
        for (feature, (thresholds, sets)) in by_feature {
            shallow.add_thresholds(feature, thresholds);
            shallow.add_sets(feature, sets);
        }
        shallow.values.extend([0.0; MOST_LEAVES]);
        Some(shallow)
    }

    /// Adds its steps, without their questions, and returns their nodes. They go level by level,
    /// so that few wait for the one before.
    fn add_tree(&mut self, tree: &Tree) -> Option<Vec<usize>> {
        let (n_leaves, first_value) = (tree.n_leaves(), self.values.len());
        (n_leaves <= MOST_LEAVES).then_some(())?;
        self.values.resize(first_value + n_leaves.next_power_of_two(), 0.0);
        let (mut spans, mut steps, mut nodes) = (vec![(0, 0, n_leaves)], Vec::new(), Vec::new());
        for turn in 0..tree.n_nodes() {
            let (node, first, end) = spans[turn];
            if let Some([left, right]) = tree.children(node) {
                let middle = first + (right - left).div_ceil(2);
                spans.extend([(left, first, middle), (right, middle, end)]);
                let (first, middle, end) = (first as u8, middle as u8, end as u16);
                steps.push(Step { question: 0, first, middle, end });
                nodes.push(node);
            } else {
                let Value::Scalar(value) = tree.value(&tree.nodes()[node]) else { return None };
                self.values[first_value + (first ^ first >> 1)] = value;
            }
        }
        self.trees.push(ShallowTree { steps, first_value });
        Some(nodes)
    }

    /// Gives each distinct question, in the order that they have, the next number.
    fn number<T: PartialEq>(&mut self, asked: Asked<T>) -> Vec<(T, bool)> {
        let mut distinct = Vec::new();
        for (question, [tree, step]) in asked {
            if distinct.last() != Some(&question) {
                distinct.push(question);
                self.n_questions += 1;
            }
            self.trees[tree as usize].steps[step as usize].question = self.n_questions as u32 - 1;
        }
        distinct
    }

    fn add_thresholds(&mut self, feature: usize, mut asked: Asked<i64>) {
        asked.sort_unstable_by_key(|(question, _)| std::cmp::Reverse(*question));
        let questions = self.number(asked);
        let by_threshold: Vec<_> = questions.chunk_by(|a, b| a.0 == b.0).collect();
        for run in by_threshold.chunks(255) {
            let finder = Finder::new(run.iter().rev().map(|same| key::value(same[0].0)));
            let places = (0..run.len() as u8).rev().zip(run);
            let each = places.flat_map(|(place, same)| same.iter().map(move |q| (place, q.1)));
            self.passes.push((feature, Questions::Above(finder.into(), each.collect())));
        }
    }

    fn add_sets(&mut self, feature: usize, mut asked: Asked<Vec<u32>>) {
        // By length, so that the kernel's loops are predictable.
        asked.sort_unstable_by(|(a, _), (b, _)| (a.0.len(), a).cmp(&(b.0.len(), b)));
        let mut sets = self.number(asked);
        let Some(&last) = sets.iter().filter_map(|(levels, _)| levels.last()).max() else { return };
        // Place zero is for all levels that no set lists.
        let (mut places, mut n_used) = (vec![0; last as usize + 1], 0);
        for level in sets.iter_mut().flat_map(|(levels, _)| levels) {
            let place = &mut places[*level as usize];
            if *place == 0 {
                n_used += 1;
                *place = n_used;
            }
            *level = *place;
        }
        self.passes.push((feature, Questions::Among { places, n_used: n_used as usize, sets }));
    }
}
