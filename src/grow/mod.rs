//! Growing a tree: the order in which nodes are split, and when to stop.
//!
//! One growth loop and one partition of rows serve both engines. Each engine is a [`Splitter`].

pub(crate) mod exact;
pub(crate) mod histogram;
mod partition;
mod partitioner;

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::data::key;
use crate::model::{Builder, Split, Tree};
use crate::split::BestSplit;

/// The operations on nodes that the growth loop needs from an engine.
pub(crate) trait Splitter {
    /// A node that has been neither split nor made a leaf, with its rows.
    type Node;

    /// The best valid split, if there is one.
    fn find_split(&mut self, node: &mut Self::Node) -> Option<BestSplit>;
    /// Partitions the node's rows, and returns the model's form of the split with the two children.
    fn apply_split(&mut self, node: Self::Node, best_split: BestSplit) -> (Split, [Self::Node; 2]);
    /// Adds the node to the tree as a leaf.
    fn leaf(&mut self, node: Self::Node, builder: &mut Builder);
    /// If the node's gradients were quantized too coarsely to trust its search, returns the most
    /// that a finer search may gain.
    #[inline(always)]
    fn hidden_gain(&self, _: &Self::Node) -> Option<f64> {
        None
    }
    /// Searches a node with a hidden gain again, with finer gradients. It then has no hidden gain.
    fn refine(&mut self, _: &mut Self::Node) {}
}

/// The stopping rules that the growth loop applies. The splitter applies those on a node's rows.
#[derive(Clone, Copy)]
pub(crate) struct GrowthLimits {
    pub max_depth: usize,
    pub max_leaves: Option<usize>,
    /// The minimum decrease in weight × impurity for a split.
    pub min_gain: f64,
}

impl GrowthLimits {
    #[inline(always)]
    fn find_split<P: Splitter>(
        &self,
        splitter: &mut P,
        node: &mut P::Node,
        depth: usize,
    ) -> Option<BestSplit> {
        if depth >= self.max_depth {
            return None;
        }
        let best_split = splitter.find_split(node)?;
        (best_split.gain >= self.min_gain).then_some(best_split)
    }
}

/// Grows a tree depth first, which keeps a subtree's rows in cache, or best first if the number of
/// leaves is limited.
pub(crate) fn grow<P: Splitter>(
    splitter: &mut P,
    root: P::Node,
    limits: GrowthLimits,
    builder: &mut Builder,
) -> Tree {
    if limits.max_leaves.is_some() {
        let top = TopLevels::grow(splitter, root, limits, |_| true);
        return top.build(builder, |node, builder| splitter.leaf(node, builder));
    }
    builder.unfold((root, 0), |(mut node, depth), builder| {
        if splitter.hidden_gain(&node).is_some() {
            splitter.refine(&mut node);
        }
        let Some(best_split) = limits.find_split(splitter, &mut node, depth) else {
            splitter.leaf(node, builder);
            return None;
        };
        let (split, children) = splitter.apply_split(node, best_split);
        builder.split(&split);
        Some(children.map(|child| (child, depth + 1)))
    })
}

/// The top levels of a tree, grown in any order. Each vector has an item for each node, and the
/// children of a split are adjacent.
struct TopLevels<T> {
    /// Each node's split, if it has one, and the index of its left child.
    splits: Vec<Option<(Split, usize)>>,
    /// The nodes that have not been split.
    frontier: Vec<Option<T>>,
    depths: Vec<usize>,
}

impl<T> TopLevels<T> {
    /// Grows best first: always splits the node with the highest gain. Nodes that fail
    /// `is_splittable` stay on the frontier.
    fn grow<P: Splitter<Node = T>>(
        splitter: &mut P,
        root: T,
        limits: GrowthLimits,
        is_splittable: impl Fn(&T) -> bool,
    ) -> Self {
        let mut top = Self { splits: vec![None], frontier: vec![Some(root)], depths: vec![0] };
        let mut best_splits = Vec::new();
        let mut queue = BinaryHeap::new();
        let mut unsearched = 0..1;
        while top.n_leaves() < limits.max_leaves.unwrap_or(usize::MAX) {
            best_splits.resize(top.frontier.len(), None);
            for index in unsearched {
                let Some(node) = top.frontier[index].as_mut().filter(|node| is_splittable(node))
                else {
                    continue;
                };
                // A node that needs a finer search is queued by its hidden gain, and only refined
                // if it reaches the front. Most never do.
                let gain = splitter.hidden_gain(node).or_else(|| {
                    best_splits[index] = limits.find_split(splitter, node, top.depths[index]);
                    best_splits[index].as_ref().map(|best_split| best_split.gain)
                });
                // A tie goes to the earlier node.
                queue.extend(gain.map(|gain| (key::of(gain), Reverse(index))));
            }
            let Some((_, Reverse(index))) = queue.pop() else { break };
            let mut node = top.frontier[index].take().expect("a queued node is on the frontier");
            let Some(best_split) = best_splits[index].take() else {
                splitter.refine(&mut node);
                top.frontier[index] = Some(node);
                unsearched = index..index + 1;
                continue;
            };
            unsearched = top.frontier.len()..top.frontier.len() + 2;
            let (split, children) = splitter.apply_split(node, best_split);
            top.splits[index] = Some((split, top.frontier.len()));
            top.splits.extend([None, None]);
            top.frontier.extend(children.map(Some));
            top.depths.extend([top.depths[index] + 1; 2]);
        }
        top
    }

    fn n_leaves(&self) -> usize {
        self.frontier.len() / 2 + 1
    }

    /// Builds the tree, calling `add_leaf` for each node on the frontier.
    fn build(mut self, builder: &mut Builder, mut add_leaf: impl FnMut(T, &mut Builder)) -> Tree {
        builder.unfold(0, |index, builder| {
            if let Some(leaf) = self.frontier[index].take() {
                add_leaf(leaf, builder);
            }
            let (split, left) = self.splits[index].as_ref()?;
            builder.split(split);
            Some([*left, left + 1])
        })
    }
}
