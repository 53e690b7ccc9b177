//! The flat tree. Only leaves keep statistics: those of other nodes follow from them.

use serde::{Deserialize, Serialize};

use super::LeafTarget;
use super::compact_numbers::CompactNumbers;
use super::node::{self, Node, Split};

/// One non-zero component of a leaf's vector.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    /// The class or target.
    pub index: u32,
    /// The class's share of the leaf's weight, or the target's value.
    pub value: f64,
}

/// What a leaf predicts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value<'a> {
    /// A number, or the share of the second of two classes.
    Scalar(f64),
    /// The non-zero components of a vector, in order.
    Vector(&'a [Entry]),
}

impl<'a> Value<'a> {
    /// The number in a leaf that is known to hold one.
    #[inline(always)]
    pub(crate) fn number(self) -> f64 {
        match self {
            Self::Scalar(number) => number,
            Self::Vector(_) => unreachable!("this model's leaves hold numbers"),
        }
    }

    /// The form that a leaf with these class shares takes.
    #[inline(always)]
    pub(crate) fn of_shares(shares: &'a [Entry], n_classes: usize) -> Self {
        match shares {
            [.., last] if n_classes == 2 => Self::Scalar(last.value * f64::from(last.index)),
            _ => Self::Vector(shares),
        }
    }

    /// The form that a leaf with a number for each target takes. A vector is never empty.
    pub(crate) fn of_numbers(numbers: &[f64], entries: &'a mut Vec<Entry>) -> Self {
        if let [only] = numbers {
            return Self::Scalar(*only);
        }
        entries.clear();
        entries.extend((0..).zip(numbers).map(|(index, &value)| Entry { index, value }));
        entries.retain(|entry| entry.value != 0.0);
        entries.extend(entries.is_empty().then_some(Entry { index: 0, value: 0.0 }));
        Self::Vector(entries)
    }
}

/// A leaf and the training rows that reached it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Leaf<'a> {
    /// The prediction.
    pub value: Value<'a>,
    /// Distinct rows.
    pub n_rows: u32,
    /// Their total weight.
    pub weight: f64,
    /// The impurity of numeric targets. It is zero for classes, whose shares tell theirs.
    pub impurity: f64,
}

/// A node of either kind.
#[derive(Clone, Debug, PartialEq)]
pub enum NodeView<'a> {
    /// It has two children.
    Split(Split),
    /// It has none.
    Leaf(Leaf<'a>),
}

/// A binary tree whose nodes are numbered in preorder, from 0 at the root.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tree {
    pub(super) nodes: Vec<Node>,
    /// The sets of levels that are too large for a node.
    pub(super) levels: Vec<u32>,
    /// The leaves' vectors. It is empty if their values are scalars.
    pub(super) entries: Vec<Entry>,
    pub(super) leaf_rows: CompactNumbers,
    pub(super) leaf_weights: CompactNumbers,
    pub(super) leaf_impurities: CompactNumbers,
    /// What each node's split gained, where the leaves could not tell: in boosting, and with `centres`.
    pub(super) gains: Vec<f64>,
    /// Each node's values, where those are not the means of its leaves': medians, or clipped means.
    pub(super) centres: Vec<f64>,
    /// For quantiles: where each node's run of `kept` starts, and the end. Empty if that is.
    pub(super) kept_starts: Vec<u32>,
    pub(super) kept: Vec<LeafTarget>,
    /// No node reads a feature from this one on.
    pub(super) n_features: usize,
}

impl Tree {
    /// Splits and leaves together.
    pub fn n_nodes(&self) -> usize {
        self.nodes.len()
    }

    /// The number of leaves.
    pub fn n_leaves(&self) -> usize {
        self.nodes.len().div_ceil(2)
    }

    /// The left and right child, or `None` at a leaf.
    pub fn children(&self, node: usize) -> Option<[usize; 2]> {
        let found = &self.nodes[node];
        (!found.is_leaf()).then(|| [true, false].map(|left| node + found.step(left)))
    }

    /// The split at a node, or `None` at a leaf.
    pub fn split(&self, node: usize) -> Option<Split> {
        self.nodes[node].decode(&self.levels)
    }

    /// The feature that a node reads, or `None` at a leaf.
    pub fn feature(&self, node: usize) -> Option<usize> {
        self.nodes[node].column().checked_sub(1)
    }

    /// The leaves from left to right, each with its node's number.
    pub fn leaves(&self) -> impl Iterator<Item = (usize, Leaf<'_>)> {
        let nodes = self.nodes.iter().enumerate().filter(|(_, node)| node.is_leaf());
        let sizes = self.leaf_rows.iter().zip(self.leaf_weights.iter());
        nodes.zip(sizes.zip(self.leaf_impurities.iter())).map(
            |((id, node), ((n_rows, weight), impurity))| {
                (id, Leaf { value: self.value(node), n_rows: n_rows as u32, weight, impurity })
            },
        )
    }

    /// All nodes in the order of their numbers.
    pub fn preorder(&self) -> impl Iterator<Item = NodeView<'_>> {
        let mut leaves = self.leaves().map(|(_, leaf)| NodeView::Leaf(leaf));
        (0..self.n_nodes())
            .map_while(move |node| self.split(node).map(NodeView::Split).or_else(|| leaves.next()))
    }

    /// Each node's parent. The root is its own.
    pub fn parents(&self) -> Vec<usize> {
        let mut parents = vec![0; self.n_nodes()];
        for node in 0..self.n_nodes() {
            self.children(node).into_iter().flatten().for_each(|child| parents[child] = node);
        }
        parents
    }

    /// The splits on the longest path.
    pub fn depth(&self) -> usize {
        let mut depths = vec![0; self.n_nodes()];
        for (node, parent) in self.parents().into_iter().enumerate().skip(1) {
            depths[node] = depths[parent] + 1;
        }
        depths.into_iter().max().unwrap_or(0)
    }

    #[inline(always)]
    pub(crate) fn value(&self, leaf: &Node) -> Value<'_> {
        if self.entries.is_empty() {
            Value::Scalar(f64::from_bits(leaf.payload as u64))
        } else {
            Value::Vector(node::span(leaf.payload, &self.entries))
        }
    }

    /// The number of a node that is borrowed from this tree.
    #[inline(always)]
    pub(crate) fn number_of(&self, node: &Node) -> usize {
        (std::ptr::from_ref(node).addr() - self.nodes.as_ptr().addr()) / size_of::<Node>()
    }

    /// Each split's node with its children, in preorder.
    pub fn splits(&self) -> impl DoubleEndedIterator<Item = (usize, [usize; 2])> {
        (0..self.n_nodes()).filter_map(|node| Some((node, self.children(node)?)))
    }

    /// The targets that a leaf kept, in order. There are none if all equal its value.
    #[inline(always)]
    pub(crate) fn kept(&self, node: usize) -> &[LeafTarget] {
        match self.kept_starts.get(node..node + 2) {
            Some(&[start, end]) => &self.kept[start as usize..end as usize],
            _ => &[],
        }
    }

    pub(crate) fn has_kept_targets(&self) -> bool {
        !self.kept.is_empty()
    }

    /// `counts` has each leaf's number of `pairs` of a target and its share.
    pub(crate) fn with_kept(self, counts: &[u32], mut pairs: Vec<[f64; 2]>) -> Self {
        let (mut counts, mut kept_starts) =
            (counts.iter(), vec![0; usize::from(!pairs.is_empty())]);
        for (position, node) in self.nodes.iter().enumerate().filter(|_| !pairs.is_empty()) {
            let count = node.is_leaf().then(|| counts.next()).flatten();
            kept_starts.push(kept_starts[position] + count.unwrap_or(&0));
        }
        let mut kept = Vec::with_capacity(pairs.len());
        for ends in kept_starts.windows(2) {
            kept.extend(LeafTarget::in_order(&mut pairs[ends[0] as usize..ends[1] as usize]));
        }
        Self { kept_starts, kept, ..self }
    }

    /// The same splits, with another number in each leaf. The leaves must hold numbers.
    pub(crate) fn with_values(&self, value: impl Fn(Leaf) -> f64) -> Self {
        let mut tree = self.clone();
        for (node, leaf) in self.leaves() {
            tree.nodes[node] = Node::leaf(value(leaf).to_bits() as i64);
        }
        tree
    }

    pub(crate) fn with_gains(self, gains: Vec<f64>) -> Self {
        Self { gains, ..self }
    }

    pub(crate) fn with_centres(self, centres: Vec<f64>) -> Self {
        Self { centres, ..self }
    }

    pub(crate) fn centres(&self) -> &[f64] {
        &self.centres
    }

    pub(crate) fn gains(&self) -> &[f64] {
        &self.gains
    }

    pub(crate) fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    pub(crate) fn levels(&self) -> &[u32] {
        &self.levels
    }

    /// About the memory that it takes.
    pub(crate) fn n_bytes(&self) -> usize {
        let floats = self.gains.len() + self.centres.len() + self.n_leaves() / 2;
        size_of::<Self>()
            + 16 * (self.nodes.len() + self.entries.len())
            + size_of_val(&self.kept[..])
            + 4 * (self.levels.len() + self.kept_starts.len())
            + 8 * floats
    }

    pub(crate) fn n_features(&self) -> usize {
        self.n_features
    }
}
