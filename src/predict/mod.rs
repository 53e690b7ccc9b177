//! Prediction. Blocks of rows run in parallel, and each goes through all trees in order.
//!
//! A *walk* is the traversal of one tree by one row, from the root to a leaf.

mod bitset;
mod boosted;
mod conditions;
mod keys;
mod leaf_masks;
mod out_of_bag;
mod row_set;
#[cfg(test)]
mod tests;
mod walk;

use ndarray::Array2;
use rayon::prelude::*;

pub(crate) use self::keys::Keys;
pub(crate) use self::out_of_bag::InBag;
pub use self::out_of_bag::OutOfBag;
pub(crate) use self::walk::walk;
use crate::data::Features;
use crate::error::ensure;
use crate::memory::ensure_memory;
use crate::model::{Entry, Model, Output, Value, Voting};
use crate::{Progress, Result};

/// Fewer walks than this take less time than waking another thread.
const MIN_PARALLEL_WALKS: usize = 4096;

/// A walk takes about as long as reading this many cells of the input.
const CELLS_PER_WALK: usize = 8;
/// A walk takes about as long as the bitset kernel needs for one row on this many trees.
const BITSET_TREES_PER_WALK: usize = 16;
/// The size of a block's keys lies between about the L2 cache and one core's share of the L3 cache.
const MIN_BLOCK_BYTES: usize = 1 << 17;
const MAX_BLOCK_BYTES: usize = 1 << 22;
/// Within those limits, a block's keys take this many times the size of a tree. Larger blocks load
/// each tree less often, but are less likely to stay in cache.
const BLOCK_TO_TREE_SIZE: usize = 4;
/// Even with very wide rows, a block has this many rows so that their walks can overlap, unless it
/// would then exceed [`MAX_WIDE_BLOCK_BYTES`].
const MIN_BLOCK_ROWS: usize = 24;
const MAX_WIDE_BLOCK_BYTES: usize = 1 << 24;

/// Reading a column on its own has a fixed cost of about this many cells, so a call with fewer rows
/// does not skip unused features.
const MIN_ROWS_TO_SKIP: usize = 24;
/// Finding the unused features scans every node, which pays only if the input has at least this
/// many cells per node.
const MIN_CELLS_PER_NODE_TO_SKIP: usize = 16;
/// Reading columns one by one is slower per cell, so it pays only if fewer than one feature in this
/// many is used.
const MIN_FEATURES_PER_USED_TO_SKIP: usize = 4;

impl Model {
    /// Predicts [`Output::width`] numbers for each row: the targets, or the class probabilities.
    pub fn predict(&self, features: &Features) -> Result<Array2<f64>> {
        self.predict_with(features, self.voting, &Progress::default())
    }

    /// Like [`Model::predict`], but `voting` overrides the model's own, and `progress` can cancel
    /// the call.
    pub fn predict_with(
        &self,
        features: &Features,
        voting: Voting,
        progress: &Progress,
    ) -> Result<Array2<f64>> {
        if self.additive.is_some() {
            return self.sum_trees(features, true, progress);
        }
        let aggregator = Aggregator::new(self, voting);
        let width = self.output.width();
        self.map_key_blocks(features, width, progress, |keys, sums: &mut [f64]| {
            walk(
                &self.trees,
                keys,
                |_| true,
                |pair, leaf| {
                    let value = self.trees[pair.tree as usize].value(leaf);
                    aggregator.add(value, &mut sums[pair.row as usize * width..]);
                },
            );
            sums.chunks_mut(width).for_each(|sums| aggregator.finish(sums, self.trees.len()));
        })
    }

    /// The node index of the leaf that each row reaches in each tree.
    pub fn apply(&self, features: &Features, progress: &Progress) -> Result<Array2<i64>> {
        let n_trees = self.trees.len();
        self.map_key_blocks(features, n_trees, progress, |keys, leaves: &mut [i64]| {
            walk(
                &self.trees,
                keys,
                |_| true,
                |pair, leaf| {
                    let index = self.trees[pair.tree as usize].index_of(leaf);
                    leaves[pair.row as usize * n_trees + pair.tree as usize] = index as i64;
                },
            );
        })
    }

    /// Whether a call on this many rows runs on the calling thread alone.
    pub fn is_small_batch(&self, n_rows: usize) -> bool {
        let trees_per_walk = if self.additive.is_some() { BITSET_TREES_PER_WALK } else { 1 };
        let walks_per_row =
            self.trees.len() / trees_per_walk + self.kinds.len() / CELLS_PER_WALK + 1;
        n_rows <= 1 || n_rows * walks_per_row < MIN_PARALLEL_WALKS
    }

    pub(crate) fn check_columns(&self, features: &Features) -> Result<()> {
        let (found, expected) = (features.n_columns(), self.kinds.len());
        ensure!(found == expected, "X has {found} features, but the model expects {expected}");
        Ok(())
    }

    /// Computes `width` results per row. `fill` is called with the keys of each block of rows, and
    /// writes that block's results.
    pub(crate) fn map_key_blocks<T: Clone + Default + Send>(
        &self,
        features: &Features,
        width: usize,
        progress: &Progress,
        fill: impl Fn(&Keys, &mut [T]) + Sync,
    ) -> Result<Array2<T>> {
        let used = self.few_used_features(features.n_rows());
        let read_and_fill = |keys: &mut Keys, first_row: usize, results: &mut [T]| {
            let rows = first_row..first_row + results.len() / width;
            keys.read_some(features, &self.kinds, used.as_deref(), rows);
            fill(keys, results);
        };
        self.map_blocks(features, self.max_block_rows(), width, progress, read_and_fill)
    }

    /// The features that any split tests, if so many others are unused that it pays to skip those.
    fn few_used_features(&self, n_rows: usize) -> Option<Vec<usize>> {
        let n_features = self.kinds.len();
        let n_nodes = || self.trees.iter().map(|tree| tree.n_nodes()).sum::<usize>();
        if n_rows < MIN_ROWS_TO_SKIP || MIN_CELLS_PER_NODE_TO_SKIP * n_nodes() > n_rows * n_features
        {
            return None;
        }
        let is_used = self.used_features();
        let used: Vec<_> = (0..n_features).filter(|&feature| is_used[feature]).collect();
        (MIN_FEATURES_PER_USED_TO_SKIP * used.len() < n_features).then_some(used)
    }

    /// Computes `width` results per row, in blocks of at most `max_rows`. `fill` is called with a
    /// thread's buffers and a block's first row, and writes that block's results.
    fn map_blocks<B: Default, T: Clone + Default + Send>(
        &self,
        features: &Features,
        max_rows: usize,
        width: usize,
        progress: &Progress,
        fill: impl Fn(&mut B, usize, &mut [T]) + Sync,
    ) -> Result<Array2<T>> {
        self.check_columns(features)?;
        let n_rows = features.n_rows();
        ensure_memory([size_of::<T>(), n_rows, width])?;
        let mut results = vec![T::default(); n_rows * width];
        if self.is_small_batch(n_rows) {
            let mut buffers = B::default();
            for (index, block) in results.chunks_mut(max_rows * width).enumerate() {
                fill(&mut buffers, index * max_rows, block);
            }
        } else {
            let n_blocks = n_rows.div_ceil(max_rows).next_multiple_of(rayon::current_num_threads());
            let len = n_rows.div_ceil(n_blocks);
            let blocks = results.par_chunks_mut(len * width).enumerate();
            blocks.try_for_each_init(B::default, |buffers, (index, block)| {
                fill(buffers, index * len, block);
                progress.check()
            })?;
        }
        Ok(Array2::from_shape_vec((n_rows, width), results).expect("the vector has this size"))
    }

    /// The most rows in a block. Each block reads the whole model and each tree reads the whole
    /// block, so blocks grow with the size of the trees. With small trees or only one, a block just
    /// fits in the L2 cache.
    fn max_block_rows(&self) -> usize {
        let tree_bytes = self.trees.first().map_or(0, |tree| size_of_val(tree.nodes()));
        let block_bytes = if self.trees.len() > 1 { BLOCK_TO_TREE_SIZE * tree_bytes } else { 0 };
        let row_bytes = size_of::<i64>() * (self.kinds.len() + 1);
        let min_rows = (MAX_WIDE_BLOCK_BYTES / row_bytes).clamp(1, MIN_BLOCK_ROWS);
        (block_bytes.clamp(MIN_BLOCK_BYTES, MAX_BLOCK_BYTES) / row_bytes).max(min_rows)
    }
}

/// A leaf's hard vote, as the output that it adds to and the amount. With two classes only the
/// second is counted, so the vote is 0 or 1 for output zero.
#[inline(always)]
pub(crate) fn vote(shares: Value) -> Entry {
    match shares {
        Value::Scalar(share) => Entry { index: 0, value: (share > 0.5).into() },
        Value::Vector(entries) => {
            let first_largest = entries.iter().reduce(|a, b| if b.value > a.value { b } else { a });
            Entry { index: first_largest.map_or(0, |entry| entry.index), value: 1.0 }
        }
    }
}

/// Averages the leaves that a row reaches into a prediction.
#[derive(Clone, Copy)]
pub(crate) struct Aggregator {
    output: Output,
    is_hard: bool,
    /// A power of two by which leaves are scaled, so that their sum cannot overflow.
    scale: f64,
}

impl Aggregator {
    pub fn new(model: &Model, voting: Voting) -> Self {
        let output = model.output;
        let scale = 1.0 / model.trees.len().next_power_of_two() as f64;
        Self { output, is_hard: model.possible_voting(voting) == Voting::Hard, scale }
    }

    /// Adds a leaf to a row's sums. With two classes only the second is summed, at index zero.
    #[inline(always)]
    pub fn add(self, value: Value, sums: &mut [f64]) {
        match value {
            _ if self.is_hard => {
                let Entry { index, value } = vote(value);
                sums[index as usize] += value * self.scale;
            }
            Value::Scalar(value) => sums[0] += value * self.scale,
            Value::Vector(entries) => {
                entries
                    .iter()
                    .for_each(|entry| sums[entry.index as usize] += entry.value * self.scale);
            }
        }
    }

    /// Sets `outputs` to what one leaf alone predicts.
    #[inline(always)]
    pub fn predict_leaf(self, value: Value, outputs: &mut [f64]) {
        outputs.fill(0.0);
        self.add(value, outputs);
        self.finish(outputs, 1);
    }

    /// Turns the sums over `n_trees` trees into the prediction, in place.
    #[inline(always)]
    pub fn finish(self, sums: &mut [f64], n_trees: usize) {
        sums.iter_mut().for_each(|sum| *sum /= n_trees as f64 * self.scale);
        if self.output == Output::Classes(2) {
            (sums[0], sums[1]) = (1.0 - sums[0], sums[0]);
        }
    }
}
