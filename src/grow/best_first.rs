//! Growing a tree best first: the node with the highest gain is always split next.
//!
//! One split is often too little work for many threads, or for an exchange between workers. So a
//! splitter may ask for *batches*. The split that is due is then applied together with those that
//! are likely to follow. Each still joins the tree only when its turn comes, and those whose turn
//! never comes are undone. The size of a batch therefore cannot change the tree.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};

use super::{GrowthLimits, Splitter};
use crate::data::key;
use crate::model::{Builder, Split, Tree};
use crate::split::BestSplit;

/// Nodes are split in decreasing order of their gain's key. A tie goes to the node that joined the
/// tree first. The last field is the node's index.
type Priority = (i64, Reverse<usize>, usize);

/// A node at the top of a tree.
pub(super) enum TopNode<T> {
    Leaf(T),
    /// The index is that of the left child, which the right child follows.
    Split(Split, usize),
    /// The node is with the splitter, or has been added to the builder.
    Taken,
}

/// The top levels of a tree, with the depth of each node.
pub(super) struct TopLevels<T> {
    pub nodes: Vec<TopNode<T>>,
    pub depths: Vec<usize>,
}

/// What is known about splitting a node.
#[derive(Default)]
struct Prospect {
    /// It is `None` if the node cannot be split.
    gain: Option<f64>,
    /// It is `None` once the split is applied, and in a node that must be refined first.
    best_split: Option<BestSplit>,
    /// Whether the node's split has joined the tree.
    is_kept: bool,
}

struct BestFirst<'a, P: Splitter, F> {
    splitter: &'a mut P,
    limits: GrowthLimits,
    is_splittable: F,
    top: TopLevels<P::Node>,
    prospects: Vec<Prospect>,
    /// The leaves of the tree so far that could be split.
    queue: BTreeSet<Priority>,
    splits_left: usize,
}

impl<T> TopLevels<T> {
    /// Nodes that fail `is_splittable` stay leaves.
    pub fn grow<P: Splitter<Node = T>>(
        splitter: &mut P,
        root: T,
        limits: GrowthLimits,
        is_splittable: impl Fn(&T) -> bool,
    ) -> Self {
        let top = Self { nodes: Vec::new(), depths: Vec::new() };
        let splits_left = limits.max_leaves.map_or(usize::MAX, |count| count.saturating_sub(1));
        let (prospects, queue) = Default::default();
        BestFirst { splitter, limits, is_splittable, top, prospects, queue, splits_left }.grow(root)
    }

    /// Builds the tree, calling `add_leaf` for each leaf from left to right.
    pub fn build(
        mut self,
        builder: &mut Builder,
        mut add_leaf: impl FnMut(T, &mut Builder),
    ) -> Tree {
        builder.unfold(0, |index, builder| match self.take(index) {
            TopNode::Split(split, left) => {
                builder.split(&split);
                Some([left, left + 1])
            }
            leaf => {
                add_leaf(leaf.into_leaf(), builder);
                None
            }
        })
    }

    fn take(&mut self, index: usize) -> TopNode<T> {
        std::mem::replace(&mut self.nodes[index], TopNode::Taken)
    }
}

impl<T> TopNode<T> {
    pub fn map<U>(self, convert_leaf: impl FnOnce(T) -> U) -> TopNode<U> {
        match self {
            Self::Leaf(node) => TopNode::Leaf(convert_leaf(node)),
            Self::Split(split, left) => TopNode::Split(split, left),
            Self::Taken => TopNode::Taken,
        }
    }

    fn into_leaf(self) -> T {
        let Self::Leaf(node) = self else { unreachable!("the caller knows that it is a leaf") };
        node
    }
}

impl<P: Splitter, F: Fn(&P::Node) -> bool> BestFirst<'_, P, F> {
    fn grow(mut self, root: P::Node) -> TopLevels<P::Node> {
        self.add_node(root, 0, self.splits_left > 0);
        self.queue.extend(self.priority(0, 0));
        let mut n_joined = 1;
        while self.splits_left > 0
            && let Some(&(_, Reverse(order), index)) = self.queue.last()
        {
            if self.prospects[index].best_split.is_some() {
                self.apply_batch();
            }
            self.queue.pop_last();
            if let TopNode::Split(_, left) = self.top.nodes[index] {
                self.prospects[index].is_kept = true;
                self.splits_left -= 1;
                for child in [left, left + 1] {
                    self.queue.extend(self.priority(child, n_joined));
                    n_joined += 1;
                }
            } else {
                let mut node = self.top.take(index).into_leaf();
                self.splitter.refine(&mut node);
                self.prospects[index] = self.search(&mut node, self.top.depths[index]);
                self.top.nodes[index] = TopNode::Leaf(node);
                self.queue.extend(self.priority(index, order));
            }
        }
        self.undo_unkept_splits();
        self.top
    }

    fn priority(&self, index: usize, order: usize) -> Option<Priority> {
        Some((key::of(self.prospects[index].gain?), Reverse(order), index))
    }

    fn add_node(&mut self, mut node: P::Node, depth: usize, is_searched: bool) {
        let prospect =
            if is_searched { self.search(&mut node, depth) } else { Prospect::default() };
        self.prospects.push(prospect);
        self.top.nodes.push(TopNode::Leaf(node));
        self.top.depths.push(depth);
    }

    fn search(&mut self, node: &mut P::Node, depth: usize) -> Prospect {
        if !(self.is_splittable)(node) {
            return Prospect::default();
        }
        // A node that needs a finer search is queued by its hidden gain, and only refined if it
        // reaches the front. Most never do.
        if let gain @ Some(_) = self.splitter.hidden_gain(node) {
            return Prospect { gain, ..Prospect::default() };
        }
        let best_split = self.limits.find_split(self.splitter, node, depth);
        Prospect { gain: best_split.as_ref().map(|split| split.gain), best_split, is_kept: false }
    }

    /// Applies the split at the front of the queue, and those among the next few in line that have
    /// not been applied yet.
    fn apply_batch(&mut self) {
        let look_ahead = self.splitter.look_ahead(self.splits_left);
        let mut line: BinaryHeap<_> = self.queue.iter().rev().take(look_ahead).copied().collect();
        let (mut indices, mut batch) = (Vec::new(), Vec::new());
        for _ in 0..look_ahead {
            let Some((.., index)) = line.pop() else { break };
            if let Some(best_split) = self.prospects[index].best_split.take() {
                indices.push(index);
                batch.push((self.top.take(index).into_leaf(), best_split));
            } else if let TopNode::Split(_, left) = self.top.nodes[index] {
                line.extend(
                    [left, left + 1]
                        .into_iter()
                        .filter_map(|child| self.priority(child, usize::MAX)),
                );
            }
        }
        let searches_children = self.splits_left > 1;
        let applied = self.splitter.apply_splits(batch, searches_children);
        for (index, (split, children)) in indices.into_iter().zip(applied) {
            self.top.nodes[index] = TopNode::Split(split, self.top.nodes.len());
            for child in children {
                self.add_node(child, self.top.depths[index] + 1, searches_children);
            }
        }
    }

    fn undo_unkept_splits(&mut self) {
        // Children come after their parent, so their own splits are undone first.
        for index in (0..self.top.nodes.len()).rev() {
            if let TopNode::Split(_, left) = self.top.nodes[index]
                && !self.prospects[index].is_kept
            {
                let children = [left, left + 1].map(|child| self.top.take(child).into_leaf());
                self.top.nodes[index] = TopNode::Leaf(self.splitter.undo_split(children));
            }
        }
    }
}
