//! The model: trees, and what is needed to read them. A single tree is an ensemble of one.

use std::sync::Arc;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::{Additive, NodeStats, Tree};
use crate::Result;
use crate::data::{Kind, MAX_CLASSES, Target};
use crate::error::ensure;
use crate::math::ln;

/// Importances are computed in batches of this many trees per thread. Larger batches balance the
/// threads better, but hold more memory.
const TREES_PER_THREAD: usize = 4;

/// The impurity that splits reduce.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Criterion {
    /// The variance of a numeric target.
    #[default]
    SquaredError,
    /// One minus the sum of the squared class shares.
    Gini,
    /// Shannon entropy, in bits.
    Entropy,
    /// One minus the largest class share.
    Misclassification,
    /// Half the mean Poisson deviance. No leaf predicts zero.
    Poisson,
    /// The mean absolute deviation from the median. Leaves predict the median.
    AbsoluteError,
}

impl Criterion {
    #[inline(always)]
    pub(crate) fn is_for_classes(self) -> bool {
        matches!(self, Self::Gini | Self::Entropy | Self::Misclassification)
    }

    /// The impurity of a node with these class shares.
    pub(crate) fn of_shares(self, shares: impl Iterator<Item = f64>) -> f64 {
        match self {
            Self::Entropy => shares.fold(0.0, |sum, p| sum - p * ln(p)) / std::f64::consts::LN_2,
            Self::Misclassification => 1.0 - shares.fold(0.0, f64::max),
            _ => shares.map(|share| share * (1.0 - share)).sum(),
        }
    }
}

/// What a model predicts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Output {
    /// One number.
    Number,
    /// A probability for each of this many classes.
    Classes(usize),
    /// Several targets: a number for each, or a probability for each class of each.
    Vector {
        /// How many numbers are predicted for a row.
        width: usize,
        /// How many targets they describe.
        n_targets: usize,
    },
}

impl Output {
    pub(crate) fn of(target: Target) -> Self {
        match target {
            Target::Numbers(_) => Self::Number,
            Target::Classes { n_classes, .. } => Self::Classes(n_classes),
            Target::Vectors { width, n_targets, .. } => Self::Vector { width, n_targets },
        }
    }

    /// How many numbers are predicted for each row.
    pub fn width(self) -> usize {
        match self {
            Self::Number => 1,
            Self::Classes(width) | Self::Vector { width, .. } => width,
        }
    }

    pub(crate) fn n_targets(self) -> usize {
        if let Self::Vector { n_targets, .. } = self { n_targets } else { 1 }
    }

    /// Whether a model could have this output and criterion.
    pub(crate) fn suits(self, criterion: Criterion, is_boosted: bool) -> bool {
        let suits_criterion = match self {
            _ if is_boosted => criterion == Criterion::SquaredError && self.n_targets() == 1,
            Self::Number => !criterion.is_for_classes(),
            Self::Classes(_) => criterion.is_for_classes(),
            Self::Vector { .. } => criterion != Criterion::Misclassification,
        };
        let is_vector = matches!(self, Self::Vector { .. });
        let min_targets = if is_vector { 2 } else { 1 };
        suits_criterion
            && self.width() <= MAX_CLASSES
            && (min_targets..=self.width()).contains(&self.n_targets())
    }

    /// Whether leaves hold [`Value::Scalar`](super::Value::Scalar).
    pub(crate) fn is_scalar(self) -> bool {
        matches!(self, Self::Number | Self::Classes(2))
    }

    /// The numbers that a leaf stands for. One of two classes' shares implies the other.
    pub(crate) fn leaf_width(self) -> usize {
        if self.is_scalar() { 1 } else { self.width() }
    }
}

/// How a classifier's trees are combined.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Voting {
    /// The mean of the trees' class shares.
    #[default]
    Soft,
    /// The share of the trees that vote for each class. A leaf with a tie votes for the first of
    /// the tied classes.
    Hard,
}

/// A fitted model: the mean of its trees, or for a booster their sum. It is immutable and cheap to
/// clone.
#[derive(Clone, Debug, PartialEq)]
pub struct Model {
    pub(crate) trees: Vec<Arc<Tree>>,
    pub(crate) kinds: Arc<[Kind]>,
    pub(crate) output: Output,
    pub(crate) criterion: Criterion,
    pub(crate) voting: Voting,
    /// The initial scores and the link, which only a booster has.
    pub(crate) additive: Option<Additive>,
}

impl Model {
    /// The trees, of which there is at least one.
    pub fn trees(&self) -> &[Arc<Tree>] {
        &self.trees
    }

    /// How each feature is read.
    pub fn kinds(&self) -> &[Kind] {
        &self.kinds
    }

    /// What it predicts.
    pub fn output(&self) -> Output {
        self.output
    }

    /// How its trees are combined.
    pub fn voting(&self) -> Voting {
        self.voting
    }

    /// The same trees, combined by this voting. Only a forest or tree with one categorical target
    /// can use hard voting, so any other model is returned unchanged.
    pub fn with_voting(self, voting: Voting) -> Self {
        Self { voting: self.possible_voting(voting), ..self }
    }

    pub(crate) fn possible_voting(&self, wanted: Voting) -> Voting {
        if matches!(self.leaf_output(), Output::Classes(_)) { wanted } else { Voting::Soft }
    }

    /// For each feature, whether any split tests it.
    pub fn used_features(&self) -> Vec<bool> {
        let mut is_used = vec![false; self.kinds.len()];
        for tree in &self.trees {
            let features = (0..tree.n_nodes()).filter_map(|node| tree.feature(node));
            features.for_each(|feature| is_used[feature] = true);
        }
        is_used
    }

    /// One of its trees, as a model.
    pub fn member(&self, index: usize) -> Option<Self> {
        Some(Self {
            trees: vec![self.trees.get(index)?.clone()],
            kinds: self.kinds.clone(),
            output: self.leaf_output(),
            criterion: self.criterion,
            voting: Voting::Soft,
            additive: None,
        })
    }

    /// One forest with the trees of this one and then of the others.
    pub fn joined(&self, others: &[&Self]) -> Result<Self> {
        let without_trees = self.with_trees(Vec::new());
        let are_alike = others.iter().all(|other| other.with_trees(Vec::new()) == without_trees);
        ensure!(
            are_alike && self.additive.is_none(),
            "only forests of the same kind can be joined"
        );
        let all = std::iter::once(self).chain(others.iter().copied());
        Ok(self.with_trees(all.flat_map(|model| model.trees.iter().cloned()).collect()))
    }

    /// What the leaves hold. A booster's leaves hold one number each, even in a classifier.
    pub(crate) fn leaf_output(&self) -> Output {
        if self.additive.is_some() { Output::Number } else { self.output }
    }

    pub(crate) fn with_trees(&self, trees: Vec<Arc<Tree>>) -> Self {
        let additive =
            self.additive.as_ref().map(|old| Additive::new(old.initial_scores.clone(), old.link));
        Self { trees, kinds: self.kinds.clone(), additive, ..*self }
    }

    /// The size, value and impurity of every node of one of its trees.
    pub fn node_stats(&self, tree: &Tree) -> Result<NodeStats> {
        NodeStats::of(tree, self.leaf_output(), self.criterion)
    }

    /// Each feature's share of a tree's total impurity decrease, averaged over the trees in which
    /// the impurity decreases. For a booster, it is the feature's share of the gains of all splits,
    /// which is Friedman's relative influence.
    pub fn importances(&self) -> Vec<f64> {
        let mut total = vec![0.0; self.kinds.len()];
        // Batches keep the order of the sum fixed without holding the gains of all trees at once.
        for batch in self.trees.chunks(TREES_PER_THREAD * rayon::current_num_threads()) {
            let shares_of = |tree: &Arc<Tree>| {
                let gains = match tree.gains() {
                    [] => NodeStats::relative_gains(tree, self.leaf_output(), self.criterion),
                    gains => gains.to_vec(),
                };
                if self.additive.is_some() { gains } else { normalised(gains) }
            };
            for (tree, shares) in
                batch.iter().zip(batch.par_iter().map(shares_of).collect::<Vec<_>>())
            {
                for (node, share) in shares.into_iter().enumerate() {
                    tree.feature(node).into_iter().for_each(|feature| total[feature] += share);
                }
            }
        }
        normalised(total)
    }
}

fn normalised(mut values: Vec<f64>) -> Vec<f64> {
    let total: f64 = values.iter().sum();
    if total > 0.0 {
        values.iter_mut().for_each(|value| *value /= total);
    }
    values
}
