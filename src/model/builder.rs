//! The only way to make a tree. It guarantees that every split has both children, which the
//! unchecked reads in prediction rely on.

use super::node::{self, Node, Split};
use super::tree::{Leaf, NodeView, Tree, Value};
use crate::data::key;

/// Builds a tree from its nodes in preorder. Its buffers are reused for the next tree.
#[derive(Default)]
pub(crate) struct Builder {
    tree: Tree,
    /// The splits whose right child is yet to come.
    open_splits: Vec<usize>,
    is_complete: bool,
    /// For each class, the payload that all its pure leaves share, or zero if there is none yet.
    pure_payloads: Vec<i64>,
}

impl Builder {
    /// Whether the last leaf has been added.
    pub fn is_complete(&self) -> bool {
        self.is_complete
    }

    #[inline(always)]
    pub fn split(&mut self, split: &Split) {
        assert!(!self.is_complete);
        let tree = &mut self.tree;
        self.open_splits.push(tree.nodes.len());
        tree.nodes.push(Node::encode(split, &mut tree.levels));
        tree.n_features = tree.n_features.max(split.feature + 1);
    }

    #[inline(always)]
    pub fn leaf(&mut self, leaf: Leaf) {
        assert!(!self.is_complete);
        let payload = self.store(leaf.value);
        let tree = &mut self.tree;
        tree.nodes.push(Node::leaf(payload));
        tree.leaf_rows.push(leaf.n_rows.into());
        tree.leaf_weights.push(leaf.weight);
        tree.leaf_impurities.push(leaf.impurity);
        match self.open_splits.pop() {
            Some(parent) => tree.nodes[parent].right = (tree.nodes.len() - parent) as u32,
            None => self.is_complete = true,
        }
    }

    pub fn n_nodes(&self) -> usize {
        self.tree.nodes.len()
    }

    /// Replaces the thresholds of the splits from node `first` on, which must all be numeric.
    #[inline(always)]
    pub fn set_thresholds(&mut self, first: usize, thresholds: impl Iterator<Item = f64>) {
        let splits = self.tree.nodes[first..].iter_mut().filter(|node| !node.is_leaf());
        splits.zip(thresholds).for_each(|(node, threshold)| node.payload = key::of(threshold));
    }

    pub fn add(&mut self, node: NodeView) {
        match node {
            NodeView::Split(split) => self.split(&split),
            NodeView::Leaf(leaf) => self.leaf(leaf),
        }
    }

    /// Returns a leaf's payload, and appends a vector's entries to the tree's pool.
    #[inline(always)]
    fn store(&mut self, value: Value) -> i64 {
        let pool = &mut self.tree.entries;
        let entries = match value {
            Value::Scalar(number) => return number.to_bits() as i64,
            Value::Vector(entries) => entries,
        };
        let payload = node::pack_span(pool.len(), entries.len());
        if let [only] = entries
            && only.value == 1.0
        {
            let class = only.index as usize;
            self.pure_payloads.resize(self.pure_payloads.len().max(class + 1), 0);
            if self.pure_payloads[class] != 0 {
                return self.pure_payloads[class];
            }
            self.pure_payloads[class] = payload;
        }
        pool.extend(entries);
        payload
    }

    /// Builds a tree from the root down, as [`Self::add_subtree`] does.
    #[inline(always)]
    pub fn unfold<T>(
        &mut self,
        root: T,
        expand: impl FnMut(T, &mut Self) -> Option<[T; 2]>,
    ) -> Tree {
        self.add_subtree(root, expand);
        self.finish()
    }

    /// Adds a subtree from its root down, without recursion. `expand` adds either a split for an
    /// item and returns the items of its children, or else all the item's nodes.
    #[inline(always)]
    pub fn add_subtree<T>(
        &mut self,
        root: T,
        mut expand: impl FnMut(T, &mut Self) -> Option<[T; 2]>,
    ) {
        let mut right_children = Vec::new();
        let mut next = Some(root);
        while let Some(item) = next {
            next = match expand(item, self) {
                Some([left, right]) => {
                    right_children.push(right);
                    Some(left)
                }
                None => right_children.pop(),
            };
        }
    }

    /// Returns a copy of the tree without spare capacity, and resets the builder.
    pub fn finish(&mut self) -> Tree {
        assert!(std::mem::take(&mut self.is_complete));
        let finished = self.tree.clone();
        let Tree {
            nodes,
            levels,
            entries,
            leaf_rows,
            leaf_weights,
            leaf_impurities,
            n_features,
            ..
        } = &mut self.tree;
        nodes.clear();
        levels.clear();
        entries.clear();
        [leaf_rows, leaf_weights, leaf_impurities].into_iter().for_each(|list| list.clear());
        *n_features = 0;
        self.pure_payloads.clear();
        finished
    }
}
