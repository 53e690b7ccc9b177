//! A single tree, by recursive binary splitting.

use std::sync::Arc;

use super::RowCount;
use super::trainer::{TieBreak, Trainer};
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
    /// Whether a node orders a categorical feature's levels at random when the differences between
    /// their means could be noise. `None` does so only in a forest whose `max_features` is `None`.
    pub shuffle_levels: Option<bool>,
    /// The most splits on a path from the root to a leaf.
    pub max_depth: Option<usize>,
    /// The most leaves. With it, the best split in the whole tree is made first.
    pub max_leaf_nodes: Option<usize>,
    /// The fewest distinct rows in a node that is split.
    pub min_samples_split: RowCount,
    /// Whether `min_samples_split` counts a row once for each time that it was drawn, or once for
    /// each unit of an integer weight.
    pub count_repeats: bool,
    /// The fewest distinct rows in a leaf. `None` is one, unless a forest's pilot fits choose more.
    pub min_samples_leaf: Option<RowCount>,
    /// The least share of the total weight in a leaf.
    pub min_weight_fraction_leaf: f64,
    /// A split must decrease the impurity, times the node's share of the total weight, by this
    /// much.
    pub min_impurity_decrease: f64,
    /// How many features are drawn for each node. `None` is all features in a single tree. In a
    /// forest it lets small pilot fits choose.
    pub max_features: Option<usize>,
    /// For each feature: 1 if predictions must increase with it, −1 if they must decrease, and 0 if
    /// they are free. An empty list constrains nothing.
    #[cfg_attr(feature = "python", pyo3(from_py_with = crate::python::read_directions))]
    pub monotonic: Vec<i8>,
    /// The cost of a leaf in cost-complexity pruning, in units of the mean loss. Zero prunes
    /// nothing.
    pub ccp_alpha: f64,
    /// The loss that pruning weighs against `ccp_alpha`.
    pub prune_on: PruneOn,
    /// The same seed gives the same model, on any number of threads and any instruction set.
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
        let trainer = Trainer::new(data, self, TieBreak::ByPosition, progress)?;
        progress.begin_stage(trainer.rows.len());
        Ok(trainer.model(vec![Arc::new(trainer.grow_one(&trainer.rows)?)]))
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
