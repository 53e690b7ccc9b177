//! The conditional variance of a regression forest's target, for prediction intervals.

use std::sync::Arc;

use rayon::prelude::*;

use crate::Result;
use crate::data::key;
use crate::error::ensure;
use crate::memory::ensure_memory;
use crate::model::{Criterion, Leaf, Model, Output};

impl Model {
    /// Returns a centre c, and a forest that predicts the mean of (y − c)². Subtracting (ŷ − c)²
    /// from that forest's prediction gives the variance of the target at a row, where ŷ is this
    /// model's prediction.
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
        ensure_memory([self.trees.iter().map(|tree| tree.n_bytes()).sum()])?;
        let trees = self.trees.par_iter().map(|tree| Arc::new(tree.with_values(square)));
        Ok((centre, self.with_trees(trees.collect())))
    }

    pub(super) fn check_forest_of_numbers(&self) -> Result<()> {
        let is_suitable = self.output == Output::Number && self.additive.is_none();
        ensure!(is_suitable, "intervals and quantiles need a forest with one numeric target");
        Ok(())
    }
}
