//! A booster's parameters, and their checks.

use std::sync::Arc;

use crate::Result;
use crate::data::{Dataset, MAX_BINS, Target, check_max_bins};
use crate::error::ensure;
use crate::learn::{MAX_TREES, RowCount};
use crate::model::Output;
use crate::objective::{LogLoss, Objective, SquaredError};

/// Far above any useful learning rate, but low enough that raw scores stay finite.
const MAX_LEARNING_RATE: f64 = 1000.0;

/// How a booster is fitted. Unless a field says otherwise, `None` lets the fit choose its value.
///
/// The default is the *automatic* model: the mean of a few boosters whose settings come from small
/// pilot fits. With `n_rounds`, `early_stopping`, `patience` or validation rows, the model is a
/// *plain* booster: a single one, with conventional defaults.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "python", derive(pyo3::FromPyObject), pyo3(from_item_all))]
pub struct BoostParams {
    /// `None` is squared error for numbers and log loss for classes.
    #[cfg_attr(feature = "python", pyo3(from_py_with = crate::python::read_objective))]
    pub objective: Option<Arc<dyn Objective>>,
    /// The number of rounds, including any that a warm start keeps. Each round adds a tree for each
    /// output. A fit that draws nothing at random ends sooner if no split is left.
    pub n_rounds: Option<usize>,
    /// The factor that shrinks each tree.
    pub learning_rate: Option<f64>,
    /// The most leaves in a tree, which grows best first. `usize::MAX` is no limit.
    pub max_leaf_nodes: Option<usize>,
    /// The most splits on a path from the root to a leaf. `None` is no limit.
    pub max_depth: Option<usize>,
    /// The fewest rows in a leaf.
    pub min_samples_leaf: Option<RowCount>,
    /// The λ that is added to each leaf's hessian.
    pub l2_regularization: Option<f64>,
    /// Shrinks deep splits more than shallow ones: at depth k, the difference between a child's
    /// value and its parent's is multiplied by (1 − `depth_decay`)ᵏ.
    pub depth_decay: Option<f64>,
    /// How many features each node draws.
    pub max_features: Option<usize>,
    /// Whether a node tries one random threshold of each feature, and not all of them.
    pub random_thresholds: Option<bool>,
    /// The share of rows that each round draws, without replacement.
    pub subsample: f64,
    /// The most bins of a numeric feature, up to [`MAX_BINS`]. `None` tries every threshold.
    pub max_bins: Option<usize>,
    /// For each feature: 1 if predictions must increase with it, −1 if they must decrease, and 0 if
    /// they are free. An empty list constrains nothing.
    #[cfg_attr(feature = "python", pyo3(from_py_with = crate::python::read_directions))]
    pub monotonic: Vec<i8>,
    /// Sets of features that may appear together on a path from the root to a leaf. The features
    /// that are in no set form one more set. An empty list constrains nothing.
    pub interactions: Vec<Vec<usize>>,
    /// Whether raw scores start from zero, and not from the best constant.
    pub start_from_zero: bool,
    /// Whether to stop when the validation loss stalls, and keep the best round. `None` stops early
    /// if `patience` is given, or if there are validation rows and `n_rounds` is not given.
    pub early_stopping: Option<bool>,
    /// How many rounds without improvement make the validation loss count as stalled.
    pub patience: Option<usize>,
    /// The rows to hold out for early stopping or for pilot fits, if there are no validation rows.
    pub validation_size: Option<RowCount>,
    /// The smallest relative decrease in validation loss that counts as an improvement.
    pub tolerance: f64,
    /// The same seed gives the same model, on any number of threads and any instruction set.
    pub seed: u64,
}

impl Default for BoostParams {
    fn default() -> Self {
        Self {
            objective: None,
            n_rounds: None,
            learning_rate: None,
            max_leaf_nodes: None,
            max_depth: None,
            min_samples_leaf: None,
            l2_regularization: None,
            depth_decay: None,
            max_features: None,
            random_thresholds: None,
            subsample: 1.0,
            max_bins: Some(MAX_BINS),
            monotonic: Vec::new(),
            interactions: Vec::new(),
            start_from_zero: false,
            early_stopping: None,
            patience: None,
            validation_size: None,
            tolerance: 1e-7,
            seed: 0,
        }
    }
}

impl BoostParams {
    pub(crate) fn objective_for(&self, target: Target) -> &dyn Objective {
        match (&self.objective, target) {
            (Some(objective), _) => &**objective,
            (None, Target::Classes { .. }) => &LogLoss,
            (None, _) => &SquaredError,
        }
    }

    /// Returns an error if these parameters cannot be used on rows that are spread over several
    /// workers.
    pub fn check_distributed(&self) -> Result<()> {
        ensure!(
            self.objective.as_ref().is_none_or(|objective| objective.leaf_refit().is_none()),
            "this loss does not work on a cluster: its leaves need quantiles"
        );
        ensure!(
            self.max_bins.is_some(),
            "max_bins=None does not work on a cluster, which sums histograms"
        );
        Ok(())
    }

    pub(crate) fn check(&self, data: &Dataset) -> Result<()> {
        ensure!(
            self.n_rounds.is_none_or(|count| (1..=MAX_TREES).contains(&count)),
            "n_estimators must be from 1 to {MAX_TREES}"
        );
        ensure!(
            self.learning_rate.is_none_or(|rate| rate > 0.0 && rate <= MAX_LEARNING_RATE),
            "learning_rate must be over 0 and at most {MAX_LEARNING_RATE}"
        );
        ensure!(
            self.max_leaf_nodes.is_none_or(|count| count >= 2),
            "max_leaf_nodes must be at least 2"
        );
        ensure!(
            self.depth_decay.is_none_or(|share| (0.0..1.0).contains(&share)),
            "depth_decay must be in [0, 1)"
        );
        ensure!(
            self.min_samples_leaf.is_none_or(|count| count.of(1) >= 1),
            "min_samples_leaf must be positive"
        );
        ensure!(
            self.l2_regularization.is_none_or(|l2| l2 >= 0.0),
            "l2_regularization must not be negative"
        );
        ensure!(self.subsample > 0.0 && self.subsample <= 1.0, "subsample must be in (0, 1]");
        ensure!(self.max_features != Some(0), "max_features must be at least 1");
        self.max_bins.map_or(Ok(()), check_max_bins)?;
        ensure!(
            self.interactions.iter().flatten().all(|&feature| feature < data.kinds.len()),
            "interaction_cst names a feature that X lacks"
        );
        ensure!(Output::of(data.target).n_targets() == 1, "boosting takes one target");
        self.objective_for(data.target).check(data, "y")
    }
}
