//! A single tree, by recursive binary splitting.

use std::sync::Arc;

use super::RowCount;
use super::trainer::Trainer;
use crate::data::{Dataset, Target};
use crate::error::ensure;
use crate::model::{Criterion, Model};
use crate::prune::PruneOn;
use crate::split::Thresholds;
use crate::{Progress, Result};

/// How a tree is grown. The names mean what they do in scikit-learn.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "python", derive(pyo3::FromPyObject), pyo3(from_item_all))]
pub struct TreeParams {
    /// `None` is squared error for numbers and Gini for classes.
    pub criterion: Option<Criterion>,
    /// Which thresholds are tried.
    pub thresholds: Thresholds,
    /// Whether a node puts a category's levels in a random order if their means differ little more than
    /// noise would make them. `None` does so only in a forest that has a pilot.
    pub shuffle_levels: Option<bool>,
    /// The most splits on a path.
    pub max_depth: Option<usize>,
    /// The most leaves. With it, the best split in the whole tree is made first.
    pub max_leaf_nodes: Option<usize>,
    /// The fewest distinct rows in a node that is split.
    pub min_samples_split: RowCount,
    /// Whether `min_samples_split` counts a row as often as it was drawn, or as its whole weight.
    pub count_repeats: bool,
    /// The fewest distinct rows in a leaf. `None` is one, unless a forest's pilot chooses more.
    pub min_samples_leaf: Option<RowCount>,
    /// The least share of the total weight in a leaf.
    pub min_weight_fraction_leaf: f64,
    /// The least fall in impurity, times the node's share of the total weight.
    pub min_impurity_decrease: f64,
    /// How many features are drawn for each node. `None` is all in a single tree, and a pilot's choice
    /// in a forest.
    pub max_features: Option<usize>,
    /// For each feature, or empty: 1 if predictions must rise with it, −1 if fall, else 0.
    #[cfg_attr(feature = "python", pyo3(from_py_with = crate::python::read_directions))]
    pub monotonic: Vec<i8>,
    /// The price of a leaf in pruning, as a share of the total weight. Zero prunes nothing.
    pub ccp_alpha: f64,
    /// The loss that pruning weighs against that price.
    pub prune_on: PruneOn,
    /// The same seed gives the same model, on any threads and instructions.
    pub seed: u64,
}

impl Default for TreeParams {
    /// Fully grown, with an exact search.
    fn default() -> Self {
        Self {
            criterion: None,
            thresholds: Thresholds::All,
            shuffle_levels: None,
            max_depth: None,
            max_leaf_nodes: None,
            min_samples_split: RowCount::Rows(2),
            count_repeats: false,
            min_samples_leaf: None,
            min_weight_fraction_leaf: 0.0,
            min_impurity_decrease: 0.0,
            max_features: None,
            monotonic: Vec::new(),
            ccp_alpha: 0.0,
            prune_on: PruneOn::Impurity,
            seed: 0,
        }
    }
}

impl TreeParams {
    /// Grows one tree.
    pub fn fit(&self, data: &Dataset, progress: &Progress) -> Result<Model> {
        let trainer = Trainer::new(data, self, false, progress)?;
        progress.begin_stage(trainer.order.len());
        Ok(trainer.model(vec![Arc::new(trainer.grow_one(&trainer.order)?)]))
    }

    pub(super) fn criterion_for(&self, target: Target) -> Criterion {
        self.criterion.unwrap_or(match target {
            Target::Numbers(_) | Target::Vectors { .. } => Criterion::SquaredError,
            Target::Classes { .. } => Criterion::Gini,
        })
    }

    pub(super) fn check(&self) -> Result<()> {
        ensure!(
            self.min_samples_leaf.is_none_or(|count| count.of(1) >= 1),
            "min_samples_leaf must be positive"
        );
        ensure!(self.ccp_alpha >= 0.0, "ccp_alpha must not be negative");
        ensure!(self.max_features != Some(0), "max_features must be at least 1");
        ensure!(
            (0.0..=0.5).contains(&self.min_weight_fraction_leaf),
            "min_weight_fraction_leaf must be from 0 to 0.5"
        );
        ensure!(self.min_impurity_decrease >= 0.0, "min_impurity_decrease must not be negative");
        ensure!(
            !matches!(self.thresholds, Thresholds::Bucketed(..2)),
            "max_bins must be at least 2"
        );
        Ok(())
    }
}
