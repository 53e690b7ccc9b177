//! How widely a regression forest's training targets are spread where a row falls.

use std::sync::Arc;

use ndarray::Array2;
use rayon::prelude::*;

use crate::data::{Features, key};
use crate::error::ensure;
use crate::memory::ensure_room;
use crate::model::{Criterion, Leaf, Model, Output};
use crate::predict::walk;
use crate::{Progress, Result};

impl Model {
    /// A centre, and the forest that predicts the mean squared distance of targets from it.
    /// Less the squared distance of this model's prediction, that is the variance at a row.
    pub fn squares(&self) -> Result<(f64, Self)> {
        self.check_forest_of_numbers()?;
        let heaviest = self.trees[0].leaves().max_by_key(|(_, leaf)| key::of(leaf.weight));
        let centre = heaviest.map_or(0.0, |(_, leaf)| leaf.value.number());
        let square = |leaf: Leaf| {
            let variance = match self.criterion {
                Criterion::AbsoluteError => leaf.impurity.powi(2),
                Criterion::Poisson => 2.0 * leaf.impurity * leaf.value.number(),
                _ => leaf.impurity,
            };
            ((leaf.value.number() - centre).powi(2) + variance).min(f64::MAX)
        };
        ensure_room([self.trees.iter().map(|tree| tree.n_bytes()).sum()])?;
        let trees = self.trees.par_iter().map(|tree| Arc::new(tree.with_values(square)));
        Ok((centre, self.with_trees(trees.collect())))
    }

    /// A row of quantiles for each row, as in Meinshausen (2006): of the targets in its leaves,
    /// with each tree weighing the same. A leaf that kept no targets counts as its value.
    pub fn predict_quantiles(
        &self,
        features: &Features,
        shares: &[f64],
        progress: &Progress,
    ) -> Result<Array2<f64>> {
        self.check_forest_of_numbers()?;
        ensure!(
            !shares.is_empty() && shares.iter().all(|share| (0.0..=1.0).contains(share)),
            "quantiles must be one or more numbers from 0 to 1"
        );
        let n_trees = self.trees.len();
        self.by_keys(features, shares.len(), progress, |keys, quantiles: &mut [f64]| {
            let mut leaves = vec![&self.trees[0].nodes()[0]; keys.n_rows() * n_trees];
            walk(
                &self.trees,
                keys,
                |_| true,
                |pair, leaf| {
                    leaves[pair.row as usize * n_trees + pair.tree as usize] = leaf;
                },
            );
            let mut items = Vec::new();
            for (leaves, quantiles) in
                leaves.chunks(n_trees).zip(quantiles.chunks_mut(shares.len()))
            {
                items.clear();
                for (tree, leaf) in self.trees.iter().zip(leaves) {
                    match tree.kept(tree.number_of(leaf)) {
                        [] => items.push((key::of(tree.value(leaf).number()), 1.0)),
                        kept => items.extend(kept.iter().map(|&[y, share]| (key::of(y), share))),
                    }
                }
                items.sort_unstable_by_key(|item| item.0);
                let total = items.iter_mut().fold(0.0, |sum, item| {
                    item.1 += sum;
                    item.1
                });
                for (quantile, share) in quantiles.iter_mut().zip(shares) {
                    // Rounding must not pass over a value that has exactly this share up to it.
                    let place = items.partition_point(|item| item.1 < (share - 1e-12) * total);
                    *quantile = key::value(items[place.min(items.len() - 1)].0);
                }
            }
            progress.advance(keys.n_rows());
        })
    }

    fn check_forest_of_numbers(&self) -> Result<()> {
        let is_fit = self.output == Output::Number && self.additive.is_none();
        ensure!(is_fit, "intervals and quantiles need a forest with one numeric target");
        Ok(())
    }
}
