//! Growing a tree: the order in which nodes are split, and when to stop.
//!
//! One growth loop and one partition of rows serve both engines. Each engine is a [`Splitter`].

pub(crate) mod exact;
pub(crate) mod histogram;
mod partition;
mod partitioner;

use std::collections::BinaryHeap;

use crate::data::key;
use crate::model::{Builder, Split, Tree};
use crate::split::BestSplit;

/// What growth needs from a learner.
pub(crate) trait Splitter {
    /// A node that has been neither split nor made a leaf, with its rows.
    type Node;

    /// The best valid split, if there is one.
    fn find_split(&mut self, node: &mut Self::Node) -> Option<BestSplit>;
    /// Sends the rows left and right.
    fn apply_split(&mut self, node: Self::Node, choice: BestSplit) -> (Split, [Self::Node; 2]);
    /// Adds the node to the tree as a leaf.
    fn leaf(&mut self, node: Self::Node, builder: &mut Builder);
    /// If the node's gradients were rounded too coarsely to trust its search, this is the most that a
    /// finer search may gain.
    #[inline(always)]
    fn hidden_gain(&self, _: &Self::Node) -> Option<f64> {
        None
    }
    /// Searches such a node again with finer gradients, after which it has no hidden gain.
    fn refine(&mut self, _: &mut Self::Node) {}
}

/// The stopping rules that concern the tree, not a node's rows.
#[derive(Clone, Copy)]
pub(crate) struct GrowthLimits {
    pub max_depth: usize,
    pub max_leaves: Option<usize>,
    /// The least fall in weight × impurity.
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
        let choice = (depth < self.max_depth).then(|| splitter.find_split(node))??;
        (choice.gain >= self.min_gain).then_some(choice)
    }
}

/// Grows depth first, which keeps a subtree's rows in cache, or best first if leaves are limited.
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
        let Some(choice) = limits.find_split(splitter, &mut node, depth) else {
            splitter.leaf(node, builder);
            return None;
        };
        let (split, children) = splitter.apply_split(node, choice);
        builder.split(&split);
        Some(children.map(|child| (child, depth + 1)))
    })
}

/// The top levels of a tree, grown in any order. Each list has an item for each node, and the
/// children of a split are adjacent.
struct TopLevels<T> {
    /// Each with the index of its left child.
    splits: Vec<Option<(Split, usize)>>,
    /// The nodes that have not been split.
    frontier: Vec<Option<T>>,
    depths: Vec<usize>,
}

impl<T> TopLevels<T> {
    /// Makes the best split first, among the nodes that are `wanted`.
    fn grow<P: Splitter<Node = T>>(
        splitter: &mut P,
        root: T,
        limits: GrowthLimits,
        wanted: impl Fn(&T) -> bool,
    ) -> Self {
        let mut top = Self { splits: vec![None], frontier: vec![Some(root)], depths: vec![0] };
        let (mut choices, mut queue, mut unsearched) = (Vec::new(), BinaryHeap::new(), 0..1);
        while top.frontier.len() / 2 + 1 < limits.max_leaves.unwrap_or(usize::MAX) {
            choices.resize(top.frontier.len(), None);
            for index in unsearched {
                let Some(node) = top.frontier[index].as_mut().filter(|node| wanted(node)) else {
                    continue;
                };
                // A finer search waits its turn, which for most nodes never comes.
                let gain = splitter.hidden_gain(node).or_else(|| {
                    choices[index] = limits.find_split(splitter, node, top.depths[index]);
                    choices[index].as_ref().map(|choice| choice.gain)
                });
                // Of equal gains, the earlier node's is taken first.
                queue.extend(gain.map(|gain| (key::of(gain), !index)));
            }
            let Some(index) = queue.pop().map(|(_, inverted)| !inverted) else { break };
            let mut node = top.frontier[index].take().expect("a queued node is on the frontier");
            let Some(choice) = choices[index].take() else {
                splitter.refine(&mut node);
                (top.frontier[index], unsearched) = (Some(node), index..index + 1);
                continue;
            };
            unsearched = top.frontier.len()..top.frontier.len() + 2;
            let (split, children) = splitter.apply_split(node, choice);
            top.splits[index] = Some((split, top.frontier.len()));
            top.splits.extend([None, None]);
            top.frontier.extend(children.map(Some));
            top.depths.extend([top.depths[index] + 1; 2]);
        }
        top
    }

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
