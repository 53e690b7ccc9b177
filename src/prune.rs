//! Cost-complexity (weakest-link) pruning, which finds the subtrees that minimise loss + α ·
//! leaves.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use crate::Result;
use crate::data::key;
use crate::error::ensure;
use crate::model::{
    Builder, Criterion, Entry, Leaf, Model, NodeStats, NodeView, Output, Tree, Value,
};

/// Quantities whose relative difference is below this tolerance count as equal.
pub(crate) const ROUNDING: f64 = 1e-10;

/// A gain below this share of its node's loss is a rounding error, and counts as zero.
const MIN_RELATIVE_GAIN: f64 = 1e-12;

/// The loss that pruning weighs against the number of leaves.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PruneOn {
    /// The impurity that the tree was grown by.
    #[default]
    Impurity,
    /// Misclassification. For a numeric target it is the same as impurity.
    Error,
}

/// One subtree on the pruning path. Alpha and the loss are divided by the total weight.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Subtree {
    /// The lowest alpha for which this is the smallest optimal subtree.
    pub alpha: f64,
    /// Its number of leaves.
    pub n_leaves: usize,
    /// Its training loss.
    pub loss: f64,
}

/// A tree's nested optimal subtrees, with the lowest alpha at which each split is pruned.
pub(crate) struct PruningPath<'a> {
    pub tree: &'a Tree,
    pub stats: NodeStats,
    output: Output,
    /// For each node, the lowest alpha that prunes its split. It never increases from parent to
    /// child, and is −∞ at a leaf.
    pub alphas: Vec<f64>,
    /// The optimal subtrees, from the root alone up to the one for an alpha of zero.
    pub subtrees: Vec<Subtree>,
}

/// Connected splits that are pruned together.
#[derive(Clone, Copy)]
struct Group {
    total_gain: f64,
    n_splits: usize,
}

impl Group {
    /// The alpha at which the group is pruned, which is its mean gain.
    fn alpha(self) -> f64 {
        self.total_gain / self.n_splits as f64
    }
}

impl<'a> PruningPath<'a> {
    /// Computes the path in O(n log n). Each split starts as a [`Group`] of its own. The group with
    /// the highest mean gain is worth keeping as soon as its parent is kept. So it is merged into
    /// its parent's group, or, if that group is already kept, it is added to form the next subtree.
    pub fn new(tree: &'a Tree, output: Output, criterion: Criterion, on: PruneOn) -> Result<Self> {
        let by_error = on == PruneOn::Error && matches!(output, Output::Classes(_));
        let stats = NodeStats::of(
            tree,
            output,
            if by_error { Criterion::Misclassification } else { criterion },
        )?;
        let (n_nodes, parents) = (tree.n_nodes(), tree.parents());
        let own_gain = |node: usize| {
            let is_significant = stats.gains[node]
                > MIN_RELATIVE_GAIN * stats.weights[node] * stats.impurities[node];
            if is_significant { stats.gains[node] / stats.weights[0] } else { 0.0 }
        };
        // A group is stored at the index of its top node. `tops` is a union-find forest that leads
        // from any split to that node.
        let mut groups: Vec<_> =
            (0..n_nodes).map(|node| Group { total_gain: own_gain(node), n_splits: 1 }).collect();
        let mut tops: Vec<_> = (0..n_nodes).collect();
        let splits = || (0..n_nodes).filter(|&node| tree.children(node).is_some());
        // Of two groups with equal alphas, the one that comes first in preorder is popped first.
        let mut queue: BinaryHeap<_> =
            splits().map(|node| (key::of(groups[node].alpha()), Reverse(node))).collect();
        let mut alphas = vec![f64::NEG_INFINITY; n_nodes];
        let mut is_settled = vec![false; n_nodes];
        let mut subtrees = vec![Subtree { alpha: 0.0, n_leaves: 1, loss: 0.0 }];
        let mut last_alpha = f64::INFINITY;
        while let Some((_, Reverse(node))) = queue.pop() {
            if std::mem::replace(&mut is_settled[node], true) {
                continue;
            }
            let group = groups[node];
            let parent_top = top_of(&mut tops, parents[node]);
            if !is_settled[parent_top] {
                tops[node] = parent_top;
                let merged = &mut groups[parent_top];
                merged.total_gain += group.total_gain;
                merged.n_splits += group.n_splits;
                queue.push((key::of(merged.alpha()), Reverse(parent_top)));
                continue;
            }
            let alpha = group.alpha();
            let last = subtrees.len() - 1;
            if alpha > 0.0 && (last == 0 || alpha < last_alpha * (1.0 - ROUNDING)) {
                (subtrees[last].alpha, last_alpha) = (alpha, alpha);
                subtrees.push(Subtree { alpha: 0.0, ..subtrees[last] });
            }
            alphas[node] = if alpha > 0.0 { last_alpha } else { 0.0 };
            if let Some(subtree) = subtrees.last_mut().filter(|_| alpha > 0.0) {
                subtree.n_leaves += group.n_splits;
            }
        }
        for node in splits() {
            alphas[node] = alphas[top_of(&mut tops, node)];
        }
        let mut pruning = Self { tree, stats, output, alphas, subtrees };
        pruning.sum_losses();
        Ok(pruning)
    }

    /// Sets each subtree's loss. The sum runs from the largest subtree to the smallest, so that a
    /// small loss is never computed as the difference of large ones.
    fn sum_losses(&mut self) {
        let Self { tree, stats, alphas, subtrees, .. } = self;
        let mut added = vec![0.0; subtrees.len()];
        for (node, alpha) in alphas.iter().enumerate() {
            let loss = match tree.children(node) {
                Some(_) => stats.gains[node],
                None => stats.weights[node] * stats.impurities[node],
            };
            let n_subtrees_without = subtrees.partition_point(|subtree| subtree.alpha >= *alpha);
            added[n_subtrees_without.max(1) - 1] += loss / stats.weights[0];
        }
        let mut loss = 0.0;
        for (subtree, added) in subtrees.iter_mut().zip(added).rev() {
            loss += added;
            subtree.loss = loss;
        }
    }

    /// Whether the smallest optimal subtree for `alpha` has this split.
    pub fn keeps(&self, node: usize, alpha: f64) -> bool {
        self.alphas[node] > alpha * (1.0 + ROUNDING / 2.0)
    }

    /// The smallest optimal subtree for `alpha`.
    pub fn prune(&self, alpha: f64) -> Tree {
        let (mut builder, mut shares) = (Builder::default(), Vec::new());
        let (stats, parents, width) = (&self.stats, self.tree.parents(), self.output.width());
        let (mut gains, mut node_values) = (Vec::new(), Vec::new());
        for (node, view) in self.tree.preorder().enumerate() {
            if node > 0 && !self.keeps(parents[node], alpha) {
                continue;
            }
            gains.extend(
                self.tree
                    .gains()
                    .get(node)
                    .map(|&gain| if self.keeps(node, alpha) { gain } else { 0.0 }),
            );
            node_values.extend(
                self.tree.node_values().get(node * width..(node + 1) * width).unwrap_or_default(),
            );
            if matches!(view, NodeView::Leaf(_)) || self.keeps(node, alpha) {
                builder.add(view);
                continue;
            }
            let values = &stats.values[node * width..][..width];
            let (value, impurity) = if !matches!(self.output, Output::Classes(_)) {
                (Value::of_numbers(values, &mut shares), stats.impurities[node])
            } else {
                let entries = (0..).zip(values).map(|(index, &value)| Entry { index, value });
                shares.clear();
                shares.extend(entries.filter(|entry| entry.value > 0.0));
                (Value::of_shares(&shares, width), 0.0)
            };
            let (n_rows, weight) = (stats.n_rows[node], stats.weights[node]);
            builder.leaf(Leaf { value, n_rows, weight, impurity });
        }
        builder.finish().with_gains(gains).with_node_values(node_values)
    }
}

/// The top node of the group that holds `node`. It shortens the path as it goes.
fn top_of(tops: &mut [usize], mut node: usize) -> usize {
    while tops[node] != node {
        tops[node] = tops[tops[node]];
        node = tops[node];
    }
    node
}

impl Model {
    /// The first tree's optimal subtrees, from the root alone to the largest. Splits with tied
    /// alphas are pruned together, and splits that do not reduce the loss are in no subtree.
    pub fn pruning_path(&self, on: PruneOn) -> Result<Vec<Subtree>> {
        Ok(PruningPath::new(&self.trees[0], self.leaf_output(), self.criterion, on)?.subtrees)
    }

    /// For each of `alphas`, the model with each tree pruned to its smallest optimal subtree.
    pub fn prune(&self, alphas: &[f64], on: PruneOn) -> Result<Vec<Self>> {
        ensure!(alphas.iter().all(|alpha| *alpha >= 0.0), "ccp_alpha must not be negative");
        let mut pruned = vec![Vec::new(); alphas.len()];
        for tree in &self.trees {
            let pruning = PruningPath::new(tree, self.leaf_output(), self.criterion, on)?;
            for (trees, &alpha) in pruned.iter_mut().zip(alphas) {
                trees.push(Arc::new(pruning.prune(alpha)));
            }
        }
        Ok(pruned.into_iter().map(|trees| self.with_trees(trees)).collect())
    }
}
