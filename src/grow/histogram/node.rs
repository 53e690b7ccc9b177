//! A node of a boosted tree, and the rules that all nodes of the tree share.

use super::constraints::{AllowedSets, Constraints};
use super::rows::NodeSpans;
use super::workspace::HistogramPool;
use super::{Refiner, Scales};
use crate::Progress;
use crate::data::Features;
use crate::parallel::Communicator;
use crate::rng::{Rng, Sampler};
use crate::split::{
    BestSplit, Bin, BinTotals, NodeSearch, NodeSums, QuantizedPair, SearchSize, SplitRules,
};

/// The penalties and limits of a tree's splits, in the units of its gradients before quantization.
#[derive(Clone, Copy)]
pub(crate) struct Penalties {
    pub l2: f64,
    pub min_hessian: f64,
    /// Whether the gain of a categorical split is penalized for its number of levels.
    pub penalizes_levels: bool,
}

/// A node of a boosted tree that has been neither split nor made a leaf.
pub(crate) struct HistogramNode<'a> {
    /// The node's rows on this worker.
    pub(super) rows: NodeSpans<'a>,
    /// The number of its drawn rows on all workers.
    pub(super) n_rows: usize,
    pub(super) sums: NodeSums,
    pub(super) scales: Scales,
    pub(super) depth: usize,
    pub(super) rng: Rng,
    pub(super) allowed: AllowedSets,
    pub(super) method: Method,
    /// It is `None` if the node is not searched from one, or if memory was too short to keep it.
    pub(super) histogram: Option<Vec<Bin>>,
    pub(super) best_split: Option<BestSplit>,
    /// If quantization may have hidden a better split than `best_split`, the most that it may gain.
    pub(super) hidden_gain: Option<f64>,
}

impl HistogramNode<'_> {
    /// A node that has no rows or sums yet.
    pub(super) fn new(
        n_rows: usize,
        scales: Scales,
        depth: usize,
        rng: Rng,
        allowed: AllowedSets,
    ) -> Self {
        let (rows, sums, histogram, best_split, hidden_gain) = Default::default();
        Self {
            rows,
            n_rows,
            sums,
            scales,
            depth,
            rng,
            allowed,
            method: Method::None,
            histogram,
            best_split,
            hidden_gain,
        }
    }
}

/// How a node is searched.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Method {
    /// It may not be split.
    None,
    Rows,
    Histogram,
}

/// What all threads read while they grow a boosted tree.
pub(crate) struct TreeContext<'a, S> {
    pub simd: S,
    /// The rules common to all nodes. Each node fills in those that depend on its scales and sums.
    pub rules: SplitRules<'a>,
    pub penalties: Penalties,
    pub refiner: Refiner<'a>,
    pub features: &'a Features<'a>,
    pub constraints: &'a Constraints,
    pub max_depth: usize,
    pub progress: &'a Progress,
    pub communicator: Communicator<'a>,
    /// Each row's gradient pair. Only refining a node changes them.
    pub quantized: &'a mut [QuantizedPair],
    pub histograms: &'a HistogramPool,
}

impl<'a, S> TreeContext<'a, S> {
    pub(super) fn search_size(&self, n_rows: usize) -> SearchSize {
        let SplitRules { random_thresholds, min_rows, .. } = self.rules;
        SearchSize {
            n_rows,
            random_thresholds,
            min_rows,
            feature_share: self.constraints.share_drawn,
        }
    }

    pub(super) fn method(&self, node: &HistogramNode, may_have_histogram: bool) -> Method {
        if node.depth >= self.max_depth
            || node.n_rows / 2 < self.rules.min_rows
            || self.progress.is_cancelled()
        {
            Method::None
        } else if may_have_histogram
            && self.search_size(node.n_rows).needs_histogram(self.rules.layout)
        {
            Method::Histogram
        } else {
            Method::Rows
        }
    }

    /// The rules and the allowed features of a node's search, or `None` if it may not be split.
    pub(super) fn prepare(
        &self,
        node: &HistogramNode,
        sampler: &mut Option<Sampler>,
    ) -> Option<NodeSearch<'a>> {
        let Penalties { l2, min_hessian, penalizes_levels } = self.penalties;
        let layout = self.rules.layout;
        let BinTotals { hessian, .. } = layout.unpack(node.sums.bin);
        let min_hessian = (min_hessian * node.scales.hessian) as i64;
        if node.method == Method::None || hessian / 2 < min_hessian {
            return None;
        }
        let rules = SplitRules {
            l2: (l2 * node.scales.hessian) as i64,
            min_hessian,
            chance_gain: if penalizes_levels { node.sums.chance_gain(layout) } else { 0.0 },
            gradient_bound: node.sums.gradient_bound(layout),
            ..self.rules
        };
        let sampler = sampler.get_or_insert_with(|| Sampler::new(self.constraints.n_features));
        let allowed = self.constraints.draw(&node.allowed, sampler, node.rng.clone());
        Some(NodeSearch { rules, sums: node.sums.bin, allowed, rng: node.rng.clone() })
    }
}
