//! A booster's predictions.

use ndarray::{Array2, ArrayView2, ArrayViewMut2};

use super::bitset::Buffers;
use super::conditions::Block;
use super::keys::Keys;
use super::leaf_masks::{self, MaskBuffers};
use super::row_set::BLOCK;
use super::walk::walk;
use crate::data::Features;
use crate::error::ensure;
use crate::memory::ensure_memory;
use crate::model::{BitsetTrees, LeafMasks, Model};
use crate::simd::with_simd;
use crate::{Error, Progress, Result};

/// With fewer rows or trees than these, walking the trees is faster than evaluating every
/// condition.
const MIN_BITSET_ROWS: usize = 5;
const MIN_BITSET_TREES: usize = 2;

/// Leaf masks are not worth compiling for more rows or for fewer trees than these.
const MAX_MASKED_ROWS: usize = 64;
const MIN_MASKED_TREES: usize = 16;
/// Approximate CPU cycles: for one split of the bitset kernel on a block of any size, for one row
/// on one tree of it, and for one row to walk one level of a tree.
const BITSET_SPLIT_CYCLES: usize = 8;
const BITSET_TREE_CYCLES: usize = 2;
const WALKED_LEVEL_CYCLES: usize = 12;

/// The ways to take rows through a booster's trees. All give the same bits.
#[derive(Clone, Copy)]
enum Kernel<'a> {
    Walk,
    LeafMasks(&'a LeafMasks),
    Bitset(&'a BitsetTrees),
}

impl Model {
    /// A booster's [`Model::n_scores`] raw scores for each row, before the inverse link is applied.
    pub fn predict_raw(&self, features: &Features, progress: &Progress) -> Result<Array2<f64>> {
        self.sum_trees(features, false, progress)
    }

    /// A booster's predictions from raw scores, to which an offset may have been added.
    pub fn apply_link(&self, raw: ArrayView2<f64>) -> Result<Array2<f64>> {
        let additive = self.additive.as_ref().ok_or_else(not_a_booster)?;
        ensure!(raw.ncols() == self.n_scores(), "expected {} scores a row", self.n_scores());
        ensure_memory([size_of::<f64>(), raw.nrows(), self.output.width()])?;
        let mut outputs = Array2::zeros((raw.nrows(), self.output.width()));
        outputs.slice_mut(ndarray::s![.., ..raw.ncols()]).assign(&raw);
        outputs
            .rows_mut()
            .into_iter()
            .filter_map(|row| row.into_slice())
            .for_each(|row| additive.finish(row));
        Ok(outputs)
    }

    fn fastest_kernel(&self, n_rows: usize) -> Kernel<'_> {
        let n_trees = self.trees.len();
        if n_rows <= MAX_MASKED_ROWS
            && n_trees >= MIN_MASKED_TREES
            && let Some(masks) = self.leaf_masks()
        {
            let n_levels = (masks.n_splits / n_trees + 1).ilog2() as usize + 1;
            let walking = n_rows * n_trees * n_levels * WALKED_LEVEL_CYCLES;
            let by_bitset =
                masks.n_splits * BITSET_SPLIT_CYCLES + n_rows * n_trees * BITSET_TREE_CYCLES;
            if n_rows * masks.cycles_per_row < walking.min(by_bitset) {
                return Kernel::LeafMasks(masks);
            }
        }
        let is_batch = n_rows >= MIN_BITSET_ROWS && n_trees >= MIN_BITSET_TREES;
        is_batch.then(|| self.bitset()).flatten().map_or(Kernel::Walk, Kernel::Bitset)
    }

    pub(super) fn sum_trees(
        &self,
        features: &Features,
        applies_link: bool,
        progress: &Progress,
    ) -> Result<Array2<f64>> {
        let additive = self.additive.as_ref().ok_or_else(not_a_booster)?;
        let n_scores = additive.initial_scores.len();
        let width = if applies_link { self.output.width() } else { n_scores };
        let kernel = self.fastest_kernel(features.n_rows());
        let max_rows = if let Kernel::Bitset(_) = kernel { BLOCK } else { self.max_block_rows() };
        let fill = |(keys, buffers, mask_buffers): &mut (Keys, Buffers, MaskBuffers),
                    first_row: usize,
                    outputs: &mut [f64]| {
            let n_rows = outputs.len() / width;
            outputs
                .chunks_mut(width)
                .for_each(|row| row[..n_scores].copy_from_slice(&additive.initial_scores));
            if let Kernel::Bitset(bitset) = kernel {
                let outputs =
                    ArrayViewMut2::from_shape((n_rows, width), outputs).expect("whole rows");
                let block = Block { features, kinds: &self.kinds, first_row };
                with_simd!(simd => buffers.add_trees(simd, bitset, n_scores, block, outputs));
            } else if let Kernel::LeafMasks(masks) = kernel {
                keys.read(features, &self.kinds, first_row..first_row + n_rows);
                with_simd!(simd => for (row, outputs) in keys.rows().zip(outputs.chunks_mut(width)) {
                    leaf_masks::add_trees(simd, masks, row, mask_buffers, &mut outputs[..n_scores]);
                });
            } else if !self.trees.is_empty() {
                keys.read(features, &self.kinds, first_row..first_row + n_rows);
                walk(
                    &self.trees,
                    keys,
                    |_| true,
                    |pair, leaf| {
                        let score = if n_scores > 1 { pair.tree as usize % n_scores } else { 0 };
                        let value = self.trees[pair.tree as usize].value(leaf).number();
                        outputs[pair.row as usize * width + score] += value;
                    },
                );
            }
            if applies_link {
                outputs.chunks_mut(width).for_each(|row| additive.finish(row));
            }
        };
        self.map_blocks(features, max_rows, width, progress, fill)
    }
}

fn not_a_booster() -> Error {
    Error::Invalid("only a booster has raw scores".into())
}
