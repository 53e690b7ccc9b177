//! Predicting: blocks of rows in parallel, each through all trees in order.

mod bitset;
mod boosted;
mod keys;
mod out_of_bag;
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

/// One row's walk through a tree takes about as long as reading this many cells, or as testing the
/// row on this many of a booster's trees with bitsets.
const CELLS_PER_WALK: usize = 8;
const BITSET_TREES_PER_WALK: usize = 16;
/// The bytes of a block's keys lie between about the second cache and a core's share of the third.
const MIN_BLOCK_BYTES: usize = 1 << 17;
const MAX_BLOCK_BYTES: usize = 1 << 22;
/// A block of very wide rows still has enough of them for their walks to overlap, up to so many bytes.
const MIN_BLOCK_ROWS: usize = 24;
const MAX_WIDE_BLOCK_BYTES: usize = 1 << 24;

/// Reading one column apart costs about as much as this many of its cells.
const MIN_ROWS_TO_SKIP: usize = 24;

impl Model {
    /// A row of [`Output::width`] numbers for each row: the mean, or the class probabilities.
    pub fn predict(&self, features: &Features) -> Result<Array2<f64>> {
        self.predict_with(features, self.voting, &Progress::default())
    }

    /// [`Model::predict`] with a voting in place of the model's own, and a way to cancel.
    pub fn predict_with(
        &self,
        features: &Features,
        voting: Voting,
        progress: &Progress,
    ) -> Result<Array2<f64>> {
        if self.additive.is_some() {
            return self.sum_trees(features, true, progress);
        }
        let (aggregator, width) = (Aggregator::new(self, voting), self.output.width());
        self.by_keys(features, width, progress, |keys, sums: &mut [f64]| {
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

    /// The number of the leaf that each row reaches in each tree.
    pub fn apply(&self, features: &Features, progress: &Progress) -> Result<Array2<i64>> {
        let n_trees = self.trees.len();
        self.by_keys(features, n_trees, progress, |keys, leaves: &mut [i64]| {
            walk(
                &self.trees,
                keys,
                |_| true,
                |pair, leaf| {
                    let number = self.trees[pair.tree as usize].number_of(leaf);
                    leaves[pair.row as usize * n_trees + pair.tree as usize] = number as i64;
                },
            );
        })
    }

    /// Whether a call on this many rows runs on the calling thread alone.
    pub fn is_small_batch(&self, n_rows: usize) -> bool {
        let discount = if self.additive.is_some() { BITSET_TREES_PER_WALK } else { 1 };
        n_rows <= 1
            || n_rows * (self.trees.len() / discount + self.kinds.len() / CELLS_PER_WALK + 1)
                < MIN_PARALLEL_WALKS
    }

    pub(crate) fn check_columns(&self, features: &Features) -> Result<()> {
        let (found, expected) = (features.n_columns(), self.kinds.len());
        ensure!(found == expected, "X has {found} features, but the model expects {expected}");
        Ok(())
    }

    /// Calls `fill` with each block of rows, and `width` results for each row.
    pub(crate) fn by_keys<T: Clone + Default + Send>(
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
        self.by_blocks(features, self.max_block_rows(), width, progress, read_and_fill)
    }

    /// The features that splits read, if the rest are so many that it pays to skip them.
    fn few_used_features(&self, n_rows: usize) -> Option<Vec<usize>> {
        let (n_features, nodes) = (self.kinds.len(), self.trees.iter().map(|tree| tree.n_nodes()));
        if n_rows < MIN_ROWS_TO_SKIP || 16 * nodes.sum::<usize>() > n_rows * n_features {
            return None;
        }
        let used = self.used_features().into_iter().enumerate().filter(|(_, is_used)| *is_used);
        Some(used.map(|(feature, _)| feature).collect::<Vec<_>>())
            .filter(|used| 4 * used.len() < n_features)
    }

    /// Calls `fill` with a thread's buffers, a block's first row, and `width` results for each row.
    fn by_blocks<B: Default, T: Clone + Default + Send>(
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
            let (mut buffers, blocks) = (B::default(), results.chunks_mut(max_rows * width));
            blocks
                .enumerate()
                .for_each(|(index, block)| fill(&mut buffers, index * max_rows, block));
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

    /// Each block reads the whole model and each tree reads the whole block, so a block should
    /// be about as large as a tree, or else just fit the second cache.
    fn max_block_rows(&self) -> usize {
        let tree_bytes = self.trees.first().map_or(0, |tree| 16 * tree.n_nodes());
        let block_bytes = if self.trees.len() > 1 { 4 * tree_bytes } else { 0 };
        let row_bytes = 8 * (self.kinds.len() + 1);
        let min_rows = (MAX_WIDE_BLOCK_BYTES / row_bytes).clamp(1, MIN_BLOCK_ROWS);
        (block_bytes.clamp(MIN_BLOCK_BYTES, MAX_BLOCK_BYTES) / row_bytes).max(min_rows)
    }
}

/// What a leaf adds in a hard vote, and where.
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

/// How leaves add up to a prediction.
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

    /// Of two classes only the second is summed, in the first place.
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
    pub fn of_one(self, value: Value, outputs: &mut [f64]) {
        outputs.fill(0.0);
        self.add(value, outputs);
        self.finish(outputs, 1);
    }

    #[inline(always)]
    pub fn finish(self, sums: &mut [f64], n_trees: usize) {
        sums.iter_mut().for_each(|sum| *sum /= n_trees as f64 * self.scale);
        if self.output == Output::Classes(2) {
            (sums[0], sums[1]) = (1.0 - sums[0], sums[0]);
        }
    }
}
