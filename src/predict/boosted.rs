//! A booster's predictions.

use ndarray::{Array2, ArrayView2, ArrayViewMut2};

use super::bitset::Buffers;
use super::conditions::Block;
use super::keys::Keys;
use super::row_set::BLOCK;
use super::walk::walk;
use crate::data::Features;
use crate::error::ensure;
use crate::memory::ensure_memory;
use crate::model::Model;
use crate::simd::with_simd;
use crate::{Error, Progress, Result};

/// With fewer rows or trees than these, walking the trees is faster than evaluating every
/// condition.
const MIN_BITSET_ROWS: usize = 5;
const MIN_BITSET_TREES: usize = 2;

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

    pub(super) fn sum_trees(
        &self,
        features: &Features,
        applies_link: bool,
        progress: &Progress,
    ) -> Result<Array2<f64>> {
        let additive = self.additive.as_ref().ok_or_else(not_a_booster)?;
        let n_scores = additive.initial_scores.len();
        let width = if applies_link { self.output.width() } else { n_scores };
        let is_batch = features.n_rows() >= MIN_BITSET_ROWS && self.trees.len() >= MIN_BITSET_TREES;
        let bitset = is_batch.then(|| self.bitset()).flatten();
        let max_rows = if bitset.is_some() { BLOCK } else { self.max_block_rows() };
        let fill = |(keys, buffers): &mut (Keys, Buffers),
                    first_row: usize,
                    outputs: &mut [f64]| {
            let n_rows = outputs.len() / width;
            outputs
                .chunks_mut(width)
                .for_each(|row| row[..n_scores].copy_from_slice(&additive.initial_scores));
            if let Some(bitset) = bitset {
                let outputs =
                    ArrayViewMut2::from_shape((n_rows, width), outputs).expect("whole rows");
                let block = Block { features, kinds: &self.kinds, first_row };
                with_simd!(simd => buffers.add_trees(simd, bitset, n_scores, block, outputs));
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
