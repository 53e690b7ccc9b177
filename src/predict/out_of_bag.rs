//! Predicting each training row from the trees that did not see it.

use ndarray::Array2;
use rayon::prelude::*;

use super::Aggregator;
use super::keys::Keys;
use super::walk::walk;
use crate::data::Dataset;
use crate::memory::ensure_memory;
use crate::model::Model;
use crate::{Progress, Result};

/// A forest's estimate of its own error.
#[derive(Clone, Debug, PartialEq)]
pub struct OutOfBag {
    /// As [`Model::predict`] gives; NaN for a row that every tree saw.
    pub predictions: Array2<f64>,
    /// The weighted mean squared error or misclassification of the first 1, 2, … trees,
    /// over the rows that one of them did not see.
    pub curve: Vec<f64>,
}

/// The rows that a tree saw, as a bit each.
pub(crate) struct InBag(Vec<u64>);

impl InBag {
    pub fn new(n_rows: usize, seen: impl Iterator<Item = (usize, bool)>) -> Self {
        let mut words = vec![0; n_rows.div_ceil(64)];
        seen.for_each(|(row, seen)| words[row / 64] |= u64::from(seen) << (row % 64));
        Self(words)
    }

    #[inline(always)]
    fn has(&self, row: usize) -> bool {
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
        let len = self.max_block_rows().min(n_rows.div_ceil(8));
        ensure_memory([8 * n_rows * width + 16 * n_rows.div_ceil(len) * self.trees.len()])?;
        let mut predictions = vec![0.0; n_rows * width];
        let score_block = |keys: &mut Keys, (index, sums): (usize, &mut [f64])| {
            let (first, n_rows) = (index * len, sums.len() / width);
            keys.read(data.features, &self.kinds, first..first + n_rows);
            let (mut counts, mut errors) = (vec![0; n_rows], vec![0.0; n_rows]);
            // What each tree changes in the total error, and in the weight of the rows scored.
            let mut changes = vec![[0.0; 2]; self.trees.len()];
            let mut so_far = vec![0.0; width];
            let unseen = |tree: u32, row: u32| !bags[tree as usize].has(first + row as usize);
            walk(
                &self.trees,
                keys,
                |pair| unseen(pair.tree, pair.row),
                |pair, leaf| {
                    let (tree, row) = (pair.tree as usize, pair.row as usize);
                    let sums = &mut sums[row * width..][..width];
                    aggregator.add(self.trees[tree].value(leaf), sums);
                    counts[row] += 1;
                    so_far.copy_from_slice(sums);
                    aggregator.finish(&mut so_far, counts[row]);
                    let weight = data.weight(first + row);
                    let error = if weight > 0.0 {
                        weight * data.target.error(first + row, &so_far)
                    } else {
                        0.0
                    };
                    changes[tree][0] += error - std::mem::replace(&mut errors[row], error);
                    changes[tree][1] += if counts[row] == 1 { weight } else { 0.0 };
                },
            );
            sums.chunks_mut(width)
                .zip(counts)
                .for_each(|(sums, count)| aggregator.finish(sums, count));
            progress.check().map(|()| changes)
        };
        let blocks = predictions.par_chunks_mut(len * width).enumerate();
        let changes: Vec<_> = blocks.map_init(Keys::default, score_block).collect::<Result<_>>()?;
        let (mut error, mut weight) = (0.0, 0.0);
        let after_tree = |tree: usize| {
            for block in &changes {
                error += block[tree][0];
                weight += block[tree][1];
            }
            error.max(0.0) / weight
        };
        let curve = (0..self.trees.len()).map(after_tree).collect();
        let predictions = Array2::from_shape_vec((n_rows, width), predictions);
        Ok(OutOfBag { predictions: predictions.expect("the vector has this size"), curve })
    }
}
