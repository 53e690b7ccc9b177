//! Predicting each training row from the trees that did not see it.

use ndarray::Array2;

use super::Aggregator;
use super::keys::Keys;
use super::walk::walk;
use crate::data::Dataset;
use crate::memory::ensure_memory;
use crate::model::Model;
use crate::parallel::{map_init, n_threads};
use crate::{Progress, Result};

/// Even a small dataset is divided into about this many blocks, so that several threads have work.
const MIN_BLOCKS: usize = 8;

/// A forest's estimate of its own error.
#[derive(Clone, Debug, PartialEq)]
pub struct OutOfBag {
    /// Each row's prediction from the trees that did not see it, shaped like the result of
    /// [`Model::predict`]. It is NaN for a row that every tree saw.
    pub predictions: Array2<f64>,
    /// The weighted mean squared error or misclassification rate of the first 1, 2, … trees. Each
    /// is taken over the rows that are out of bag for at least one of those trees.
    pub curve: Vec<f64>,
}

/// What adding one tree changes in the totals of a block of rows.
#[derive(Clone, Copy, Default)]
struct Change {
    /// The change in the weighted sum of errors.
    error: f64,
    /// The weight of the rows that get their first prediction from this tree.
    weight: f64,
}

/// A bitset of the rows that a tree was trained on.
pub(crate) struct InBag(Vec<u64>);

impl InBag {
    pub fn new(n_rows: usize, seen: impl Iterator<Item = (usize, bool)>) -> Self {
        let mut words = vec![0; n_rows.div_ceil(64)];
        seen.for_each(|(row, seen)| words[row / 64] |= u64::from(seen) << (row % 64));
        Self(words)
    }

    #[inline(always)]
    fn contains(&self, row: usize) -> bool {
        (self.0[row / 64] >> (row % 64)) & 1 != 0
    }
}

impl Model {
    pub(crate) fn out_of_bag(
        &self,
        data: &Dataset,
        bags: &[InBag],
        progress: &Progress,
    ) -> Result<OutOfBag> {
        let (n_rows, width) = (data.features.n_rows(), self.output.width());
        let aggregator = Aggregator::new(self, self.voting);
        // The blocks must not depend on the threads, because the curve sums over them.
        let len = self.max_block_rows().min(n_rows.div_ceil(MIN_BLOCKS));
        let n_changes = n_rows.div_ceil(len) * self.trees.len();
        ensure_memory([size_of::<f64>() * n_rows * width + size_of::<Change>() * n_changes])?;
        let mut predictions = vec![0.0; n_rows * width];
        let score_block = |keys: &mut Keys, (index, sums): (usize, &mut [f64])| {
            let (first, n_rows) = (index * len, sums.len() / width);
            keys.read(data.features, &self.kinds, first..first + n_rows);
            let (mut counts, mut errors) = (vec![0; n_rows], vec![0.0; n_rows]);
            let mut changes = vec![Change::default(); self.trees.len()];
            let mut prediction = vec![0.0; width];
            let is_out_of_bag =
                |tree: u32, row: u32| !bags[tree as usize].contains(first + row as usize);
            walk(
                &self.trees,
                keys,
                |pair| is_out_of_bag(pair.tree, pair.row),
                |pair, leaf| {
                    let (tree, row) = (pair.tree as usize, pair.row as usize);
                    let sums = &mut sums[row * width..][..width];
                    aggregator.add(self.trees[tree].value(leaf), sums);
                    counts[row] += 1;
                    prediction.copy_from_slice(sums);
                    aggregator.finish(&mut prediction, counts[row]);
                    let weight = data.weight(first + row);
                    let error = if weight > 0.0 {
                        weight * data.target.error(first + row, &prediction)
                    } else {
                        0.0
                    };
                    changes[tree].error += error - std::mem::replace(&mut errors[row], error);
                    changes[tree].weight += if counts[row] == 1 { weight } else { 0.0 };
                },
            );
            sums.chunks_mut(width)
                .zip(counts)
                .for_each(|(sums, count)| aggregator.finish(sums, count));
            progress.check().map(|()| changes)
        };
        let blocks = predictions.chunks_mut(len * width).enumerate();
        let changes: Vec<_> =
            map_init(n_threads(), blocks, score_block).into_iter().collect::<Result<_>>()?;
        let (mut error, mut weight) = (0.0, 0.0);
        let after_tree = |tree: usize| {
            for block in &changes {
                error += block[tree].error;
                weight += block[tree].weight;
            }
            error.max(0.0) / weight
        };
        let curve = (0..self.trees.len()).map(after_tree).collect();
        let predictions = Array2::from_shape_vec((n_rows, width), predictions);
        Ok(OutOfBag { predictions: predictions.expect("the vector has this size"), curve })
    }
}
