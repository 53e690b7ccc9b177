//! Weakest-link pruning: the subtrees that minimise loss + α · leaves.

use std::collections::BinaryHeap;
use std::sync::Arc;

use crate::Result;
use crate::data::key;
use crate::error::ensure;
use crate::model::{
    Builder, Criterion, Entry, Leaf, Model, NodeStats, NodeView, Output, Tree, Value,
};

/// Quantities that differ by less than this share are equal but for rounding.
pub(crate) const ROUNDING: f64 = 1e-10;

/// A gain below this share of its node's loss is only rounding.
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

/// One of a tree's nested best subtrees. Alpha and the loss are divided by the total weight.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Subtree {
    /// The least alpha for which it is the smallest best subtree.
    pub alpha: f64,
    /// Its size.
    pub n_leaves: usize,
    /// Its training loss.
    pub loss: f64,
}

/// A tree's nested best subtrees, with the least alpha at which each split is pruned.
pub(crate) struct PruningPath<'a> {
    pub tree: &'a Tree,
    pub stats: NodeStats,
    output: Output,
    /// By node. They never rise along a path, and are −∞ at leaves.
    pub alphas: Vec<f64>,
    /// From the root alone to the best subtree for alpha zero.
    pub subtrees: Vec<Subtree>,
}

impl<'a> PruningPath<'a> {
    /// Splits that are pruned together form a *group*, whose alpha is its mean gain. The group with
    /// the highest mean is worth keeping as soon as its parent is kept. So it joins its parent's
    /// group, or if that is kept already, it makes the next subtree. This takes O(n log n).
    pub fn new(tree: &'a Tree, output: Output, criterion: Criterion, on: PruneOn) -> Result<Self> {
        let by_error = on == PruneOn::Error && matches!(output, Output::Classes(_));
        let stats = NodeStats::of(
            tree,
            output,
            if by_error { Criterion::Misclassification } else { criterion },
        )?;
        let (n_nodes, parents) = (tree.n_nodes(), tree.parents());
        let own_gain = |node: usize| {
            let is_real = stats.gains[node]
                > MIN_RELATIVE_GAIN * stats.weights[node] * stats.impurities[node];
            if is_real { stats.gains[node] / stats.weights[0] } else { 0.0 }
        };
        // A group goes by its top node, and `tops` leads there.
        let mut groups: Vec<_> = (0..n_nodes).map(|node| (own_gain(node), 1usize)).collect();
        let mut tops: Vec<_> = (0..n_nodes).collect();
        let splits = || (0..n_nodes).filter(|&node| tree.children(node).is_some());
        let mut queue: BinaryHeap<_> =
            splits().map(|node| (key::of(groups[node].0), !node)).collect();
        let mut alphas = vec![f64::NEG_INFINITY; n_nodes];
        let mut is_settled = vec![false; n_nodes];
        let mut subtrees = vec![Subtree { alpha: 0.0, n_leaves: 1, loss: 0.0 }];
        let mut last_alpha = f64::INFINITY;
        while let Some((_, inverted)) = queue.pop() {
            let node = !inverted;
            if std::mem::replace(&mut is_settled[node], true) {
                continue;
            }
            let ((gain, size), above) = (groups[node], top_of(&mut tops, parents[node]));
            if !is_settled[above] {
                tops[node] = above;
                groups[above] = (groups[above].0 + gain, groups[above].1 + size);
                queue.push((key::of(groups[above].0 / groups[above].1 as f64), !above));
                continue;
            }
            let (alpha, last) = (gain / size as f64, subtrees.len() - 1);
            if alpha > 0.0 && (last == 0 || alpha < last_alpha * (1.0 - ROUNDING)) {
                (subtrees[last].alpha, last_alpha) = (alpha, alpha);
                subtrees.push(Subtree { alpha: 0.0, ..subtrees[last] });
            }
            alphas[node] = if alpha > 0.0 { last_alpha } else { 0.0 };
            if let Some(subtree) = subtrees.last_mut().filter(|_| alpha > 0.0) {
                subtree.n_leaves += size;
            }
        }
        for node in splits() {
            alphas[node] = alphas[top_of(&mut tops, node)];
        }
        let mut pruning = Self { tree, stats, output, alphas, subtrees };
        pruning.sum_losses();
        Ok(pruning)
    }

    /// From the leaves up, so that a small loss is not the difference of large ones.
    fn sum_losses(&mut self) {
        let Self { tree, stats, alphas, subtrees, .. } = self;
        let mut added = vec![0.0; subtrees.len()];
        for (node, alpha) in alphas.iter().enumerate() {
            let loss = match tree.children(node) {
                Some(_) => stats.gains[node],
                None => stats.weights[node] * stats.impurities[node],
            };
            let n_without = subtrees.partition_point(|subtree| subtree.alpha >= *alpha);
            added[n_without.max(1) - 1] += loss / stats.weights[0];
        }
        let mut loss = 0.0;
        for (subtree, added) in subtrees.iter_mut().zip(added).rev() {
            loss += added;
            subtree.loss = loss;
        }
    }

    /// Whether the smallest best subtree for `alpha` has this split.
    pub fn keeps(&self, node: usize, alpha: f64) -> bool {
        self.alphas[node] > alpha * (1.0 + ROUNDING / 2.0)
    }

    /// The smallest best subtree for `alpha`.
    pub fn prune(&self, alpha: f64) -> Tree {
        let (mut builder, mut shares) = (Builder::default(), Vec::new());
        let (stats, parents, width) = (&self.stats, self.tree.parents(), self.output.width());
        let (mut gains, mut centres) = (Vec::new(), Vec::new());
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
            centres.extend(
                self.tree.centres().get(node * width..(node + 1) * width).unwrap_or_default(),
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
        builder.finish().with_gains(gains).with_centres(centres)
    }
}

fn top_of(tops: &mut [usize], mut node: usize) -> usize {
    while tops[node] != node {
        tops[node] = tops[tops[node]];
        node = tops[node];
    }
    node
}

impl Model {
    /// The first tree's best subtrees, from the root alone to the largest. Tied links are merged,
    /// and splits that lower no loss are in none of them.
    pub fn pruning_path(&self, on: PruneOn) -> Result<Vec<Subtree>> {
        Ok(PruningPath::new(&self.trees[0], self.leaf_output(), self.criterion, on)?.subtrees)
    }

    /// For each of `alphas`, the model with each tree pruned to its smallest best subtree.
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
