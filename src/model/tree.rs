//! A tree as a flat array of nodes. Only the leaves store statistics, from which those of the
//! internal nodes are computed on demand.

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

    /// The value of a leaf with these non-zero class shares. With two classes, it is a scalar.
    #[inline(always)]
    pub(crate) fn of_shares(shares: &'a [Entry], n_classes: usize) -> Self {
        match shares {
            [.., last] if n_classes == 2 => Self::Scalar(last.value * f64::from(last.index)),
            _ => Self::Vector(shares),
        }
    }

    /// The value of a leaf with one number per target. A vector is stored in `entries`, and always
    /// has at least one entry.
    pub(crate) fn of_numbers(numbers: &[f64], entries: &'a mut Vec<Entry>) -> Self {
        if let [only] = numbers {
            return Self::Scalar(*only);
        }
        entries.clear();
        entries.extend((0..).zip(numbers).map(|(index, &value)| Entry { index, value }));
        entries.retain(|entry| entry.value != 0.0);
        if entries.is_empty() {
            entries.push(Entry { index: 0, value: 0.0 });
        }
        Self::Vector(entries)
    }
}

/// A leaf and the training rows that reached it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Leaf<'a> {
    /// The prediction.
    pub value: Value<'a>,
    /// The number of distinct training rows.
    pub n_rows: u32,
    /// The total weight of the rows.
    pub weight: f64,
    /// The impurity of numeric targets. It is zero for classes, whose impurity is computed from the
    /// shares.
    pub impurity: f64,
}

/// A decoded node: a split or a leaf.
#[derive(Clone, Debug, PartialEq)]
pub enum NodeView<'a> {
    /// An internal node, which has two children.
    Split(Split),
    /// A terminal node.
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
    /// The gain of each node's split. It is stored only where it cannot be computed from the
    /// leaves: in boosting, and in a tree with `node_values`.
    pub(super) gains: Vec<f64>,
    /// Each node's values, if they are not the weighted means of its leaves' values, as with
    /// medians or clipped means. Otherwise it is empty.
    pub(super) node_values: Vec<f64>,
    /// Node `i` has the targets `kept[leaf_target_starts[i]..leaf_target_starts[i + 1]]`. It is empty if `leaf_targets`
    /// is.
    pub(super) leaf_target_starts: Vec<u32>,
    /// The training targets that the leaves keep, for predicting quantiles.
    pub(super) leaf_targets: Vec<LeafTarget>,
    /// One more than the highest feature that any split tests.
    pub(super) n_features: usize,
}

impl Tree {
    /// The number of nodes, counting both splits and leaves.
    pub fn n_nodes(&self) -> usize {
        self.nodes.len()
    }

    /// The number of leaves.
    pub fn n_leaves(&self) -> usize {
        self.nodes.len().div_ceil(2)
    }

    /// The left and right child, or `None` at a leaf.
    pub fn children(&self, node: usize) -> Option<[usize; 2]> {
        let parent = &self.nodes[node];
        (!parent.is_leaf()).then(|| [true, false].map(|left| node + parent.step(left)))
    }

    /// The split at a node, or `None` at a leaf.
    pub fn split(&self, node: usize) -> Option<Split> {
        self.nodes[node].decode(&self.levels)
    }

    /// The feature that a node reads, or `None` at a leaf.
    pub fn feature(&self, node: usize) -> Option<usize> {
        self.nodes[node].column().checked_sub(1)
    }

    /// The leaves from left to right, each with its node index.
    pub fn leaves(&self) -> impl Iterator<Item = (usize, Leaf<'_>)> {
        let nodes = self.nodes.iter().enumerate().filter(|(_, node)| node.is_leaf());
        let sizes = self.leaf_rows.iter().zip(self.leaf_weights.iter());
        nodes.zip(sizes.zip(self.leaf_impurities.iter())).map(
            |((id, node), ((n_rows, weight), impurity))| {
                (id, Leaf { value: self.value(node), n_rows: n_rows as u32, weight, impurity })
            },
        )
    }

    /// All nodes in preorder, which is the order of their indices.
    pub fn preorder(&self) -> impl Iterator<Item = NodeView<'_>> {
        let mut leaves = self.leaves().map(|(_, leaf)| NodeView::Leaf(leaf));
        (0..self.n_nodes())
            .map_while(move |node| self.split(node).map(NodeView::Split).or_else(|| leaves.next()))
    }

    /// Each node's parent. The root is its own parent.
    pub fn parents(&self) -> Vec<usize> {
        let mut parents = vec![0; self.n_nodes()];
        for node in 0..self.n_nodes() {
            self.children(node).into_iter().flatten().for_each(|child| parents[child] = node);
        }
        parents
    }

    /// The number of splits on the longest path from the root to a leaf.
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

    /// The index of a node that is borrowed from this tree.
    #[inline(always)]
    pub(crate) fn index_of(&self, node: &Node) -> usize {
        (std::ptr::from_ref(node).addr() - self.nodes.as_ptr().addr()) / size_of::<Node>()
    }

    /// The index of each split with the indices of its children, in preorder.
    pub fn splits(&self) -> impl DoubleEndedIterator<Item = (usize, [usize; 2])> {
        (0..self.n_nodes()).filter_map(|node| Some((node, self.children(node)?)))
    }

    /// The training targets that a leaf kept, in increasing order. There are none if all of them
    /// equal the leaf's value.
    #[inline(always)]
    pub(crate) fn leaf_targets(&self, node: usize) -> &[LeafTarget] {
        match self.leaf_target_starts.get(node..node + 2) {
            Some(&[start, end]) => &self.leaf_targets[start as usize..end as usize],
            _ => &[],
        }
    }

    pub(crate) fn has_kept_targets(&self) -> bool {
        !self.leaf_targets.is_empty()
    }

    /// Stores training targets in the leaves. `pairs` holds `[target, share]` for one leaf after
    /// another, and `counts` says how many pairs each leaf has.
    pub(crate) fn with_leaf_targets(self, counts: &[u32], mut pairs: Vec<[f64; 2]>) -> Self {
        let mut leaf_target_starts = Vec::new();
        if !pairs.is_empty() {
            let mut counts = counts.iter();
            leaf_target_starts.push(0);
            for (index, node) in self.nodes.iter().enumerate() {
                let count = node.is_leaf().then(|| counts.next()).flatten();
                leaf_target_starts.push(leaf_target_starts[index] + count.unwrap_or(&0));
            }
        }
        let mut leaf_targets = Vec::with_capacity(pairs.len());
        for ends in leaf_target_starts.windows(2) {
            leaf_targets.extend(LeafTarget::sorted(&mut pairs[ends[0] as usize..ends[1] as usize]));
        }
        Self { leaf_target_starts, leaf_targets, ..self }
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

    pub(crate) fn with_node_values(self, node_values: Vec<f64>) -> Self {
        Self { node_values, ..self }
    }

    pub(crate) fn node_values(&self) -> &[f64] {
        &self.node_values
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

    /// An estimate of the tree's size in memory.
    pub(crate) fn n_bytes(&self) -> usize {
        // The compact leaf statistics are counted as half a float per leaf.
        let floats = self.gains.len() + self.node_values.len() + self.n_leaves() / 2;
        size_of::<Self>()
            + size_of_val(&self.nodes[..])
            + size_of_val(&self.entries[..])
            + size_of_val(&self.leaf_targets[..])
            + size_of::<u32>() * (self.levels.len() + self.leaf_target_starts.len())
            + size_of::<f64>() * floats
    }

    pub(crate) fn n_features(&self) -> usize {
        self.n_features
    }
}
