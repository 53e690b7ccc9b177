//! A booster's parameters, and their checks.

use crate::Result;
use crate::data::Dataset;
use crate::error::ensure;
use crate::grow::Constraints;
use crate::learn::{MAX_TREES, directions};
use crate::loss::Loss;
use crate::model::Output;

/// How a booster is fitted. The names mean what they do in scikit-learn.
#[derive(Clone, Debug)]
pub struct BoostParams {
    /// `None` is squared error for numbers and log loss for classes.
    pub loss: Option<Loss>,
    /// The number of rounds. Each adds a tree, or one for each class if there are over two. A fit
    /// with nothing random in it ends sooner if no split is left.
    pub n_rounds: usize,
    /// The factor that shrinks each tree.
    pub learning_rate: f64,
    /// Whether that is only the mean of a rate that rises evenly, to nine times its start. The first
    /// trees take the longest steps, so their chance errors are the most worth averaging.
    pub rate_rises: bool,
    /// The share by which each level of a tree shrinks its splits' steps more than the one above.
    pub depth_decay: f64,
    /// The most leaves in a tree, which grows best first.
    pub max_leaf_nodes: Option<usize>,
    /// The most splits on a path.
    pub max_depth: Option<usize>,
    /// The fewest rows in a leaf.
    pub min_samples_leaf: usize,
    /// Added to each leaf's hessian.
    pub l2_regularization: f64,
    /// The share of rows that each round draws, without replacement.
    pub subsample: f64,
    /// The share of features that each node draws.
    pub max_features: f64,
    /// The most bins of a numeric feature, up to 255. `None` tries every threshold.
    pub max_bins: Option<usize>,
    /// Whether a node tries one random cut of each feature, or mostly one random subset of its levels.
    pub random_thresholds: bool,
    /// A split pays for each level past this many in its node, since even noise gains from many.
    pub free_levels: usize,
    /// For each feature, or empty: 1 if predictions must rise with it, −1 if fall, else 0.
    pub monotonic: Vec<i8>,
    /// Sets of features that may meet on a path. Those in no set form one more.
    pub interactions: Vec<Vec<usize>>,
    /// Whether scores start from zero, and not from the best constant.
    pub start_from_zero: bool,
    /// With validation rows: stop after this many rounds without a gain, and keep the best round.
    pub patience: Option<usize>,
    /// Also wait for at least this share of the rounds up to the best.
    pub patience_share: f64,
    /// The best round is at least this one.
    pub min_rounds: usize,
    /// The least fall in validation loss that counts as a gain, as a share of that loss.
    pub tolerance: f64,
    /// The same seed gives the same model, on any threads and instructions.
    pub seed: u64,
}

impl Default for BoostParams {
    fn default() -> Self {
        Self {
            loss: None,
            n_rounds: 100,
            learning_rate: 0.1,
            rate_rises: false,
            depth_decay: 0.0,
            max_leaf_nodes: Some(31),
            max_depth: None,
            min_samples_leaf: 20,
            l2_regularization: 0.0,
            subsample: 1.0,
            max_features: 1.0,
            max_bins: Some(255),
            random_thresholds: false,
            free_levels: 32,
            monotonic: Vec::new(),
            interactions: Vec::new(),
            start_from_zero: false,
            patience: None,
            patience_share: 0.0,
            min_rounds: 1,
            tolerance: 1e-7,
            seed: 0,
        }
    }
}

impl BoostParams {
    /// Whether two rounds on the same gradients would give the same trees.
    pub(super) fn is_deterministic(&self) -> bool {
        self.subsample == 1.0 && self.max_features == 1.0 && !self.random_thresholds
    }

    pub(super) fn constraints(&self, data: &Dataset) -> Result<Constraints> {
        let (n_features, mut groups) = (data.kinds.len(), self.interactions.clone());
        if !groups.is_empty() {
            let mut is_named = vec![false; n_features];
            groups.iter().flatten().for_each(|&feature| is_named[feature] = true);
            groups.push((0..n_features).filter(|&feature| !is_named[feature]).collect());
        }
        let directions = directions::checked(&self.monotonic, data)?.to_vec();
        Ok(Constraints { n_features, share_drawn: self.max_features, groups, directions })
    }

    pub(super) fn check(&self, data: &Dataset, output: Output) -> Result<()> {
        let (n_features, is_share) = (data.kinds.len(), |share: f64| share > 0.0 && share <= 1.0);
        ensure!(
            (1..=MAX_TREES).contains(&self.n_rounds),
            "n_estimators must be from 1 to {MAX_TREES}"
        );
        ensure!(
            self.learning_rate > 0.0 && self.learning_rate <= 1e3,
            "learning_rate must be over 0 and at most 1000"
        );
        ensure!(
            self.max_leaf_nodes.is_none_or(|most| most >= 2),
            "max_leaf_nodes must be at least 2"
        );
        ensure!((0.0..1.0).contains(&self.depth_decay), "depth_decay must be in [0, 1)");
        ensure!(self.min_samples_leaf >= 1, "min_samples_leaf must be at least 1");
        ensure!(self.l2_regularization >= 0.0, "l2_regularization must not be negative");
        ensure!(
            is_share(self.subsample) && is_share(self.max_features),
            "subsample and max_features must be in (0, 1]"
        );
        ensure!(
            self.max_bins.is_none_or(|most| (2..=255).contains(&most)),
            "max_bins must be from 2 to 255"
        );
        ensure!(
            self.interactions.iter().flatten().all(|&f| f < n_features),
            "interaction_cst names a feature that X lacks"
        );
        ensure!(output.n_targets() == 1, "boosting takes one target");
        Ok(())
    }
}
