//! The attributes of ONNX's `TreeEnsemble` operator, version 5.

use crate::model::{Entry, Model, Rule, Tree, Value, Voting};
use crate::predict::vote;

const BRANCH_LEQ: u8 = 0;
const BRANCH_MEMBER: u8 = 6;
const ZERO_LEAF: Entry = Entry { index: 0, value: 0.0 };

/// A model's trees as ONNX attributes, under ONNX's names. The trees sum to a booster's raw scores
/// minus its initial scores, or to a forest's outputs times its number of trees. With two classes,
/// only the second has a target.
#[derive(Clone, Debug, Default)]
#[allow(missing_docs)]
#[cfg_attr(feature = "python", derive(pyo3::IntoPyObject))]
pub struct OnnxTrees {
    pub n_targets: usize,
    pub tree_roots: Vec<usize>,
    pub nodes_featureids: Vec<usize>,
    pub nodes_modes: Vec<u8>,
    pub nodes_splits: Vec<f64>,
    pub nodes_missing_value_tracks_true: Vec<u32>,
    pub nodes_truenodeids: Vec<usize>,
    pub nodes_trueleafs: Vec<u32>,
    pub nodes_falsenodeids: Vec<usize>,
    pub nodes_falseleafs: Vec<u32>,
    pub membership_values: Vec<f64>,
    pub leaf_targetids: Vec<u32>,
    pub leaf_weights: Vec<f64>,
}

/// A reference to a leaf or a split, by its position in ONNX's arrays for that type of node.
#[derive(Clone, Copy)]
struct Branch {
    is_leaf: bool,
    position: usize,
}

impl Model {
    /// The trees as ONNX takes them.
    pub fn onnx_trees(&self) -> OnnxTrees {
        let is_hard = self.voting == Voting::Hard;
        let n_targets = self.output.leaf_width();
        let mut onnx = OnnxTrees { n_targets, ..OnnxTrees::default() };
        for (index, tree) in self.trees.iter().enumerate() {
            // An ONNX leaf adds to one target, so each further entry needs a copy of the tree.
            for pass in 0.. {
                let entry = |value| match value {
                    _ if is_hard => (pass == 0).then(|| vote(value)),
                    Value::Scalar(value) => {
                        (pass == 0).then_some(Entry { index: (index % n_targets) as u32, value })
                    }
                    Value::Vector(entries) => entries.get(pass).copied(),
                };
                if !onnx.add(tree, entry) {
                    break;
                }
            }
        }
        onnx
    }
}

impl OnnxTrees {
    /// Adds the part of a tree that leads to leaves for which `entry` gives something. Returns
    /// `false` if there is no such leaf.
    fn add<'t>(&mut self, tree: &'t Tree, entry: impl Fn(Value<'t>) -> Option<Entry>) -> bool {
        let mut branches = vec![None; tree.n_nodes()];
        for (node, leaf) in tree.leaves() {
            branches[node] = entry(leaf.value).map(|entry| self.leaf(entry));
        }
        let mut is_needed: Vec<_> = branches.iter().map(Option::is_some).collect();
        for (node, [left, right]) in tree.splits().rev() {
            is_needed[node] = is_needed[left] || is_needed[right];
        }
        let needed = || tree.splits().filter(|(node, _)| is_needed[*node]);
        for (position, (node, _)) in (self.nodes_modes.len()..).zip(needed()) {
            branches[node] = Some(Branch { is_leaf: false, position });
        }
        let Some(root) = branches[0] else { return false };
        self.tree_roots.push(self.nodes_modes.len());
        if root.is_leaf {
            self.split(0, BRANCH_LEQ, 0.0, false, [root; 2]);
        }
        let first_guard = self.nodes_modes.len() + needed().count();
        let mut guarded = Vec::new();
        for (node, children) in needed() {
            let [left, right] =
                children.map(|child| branches[child].unwrap_or_else(|| self.leaf(ZERO_LEAF)));
            let split = tree.split(node).expect("it has children");
            match split.rule {
                Rule::Threshold(threshold) => {
                    // This library treats infinity as the largest finite number, so in ONNX it must
                    // also pass this threshold.
                    let threshold = if threshold == f64::MAX { f64::INFINITY } else { threshold };
                    self.split(
                        split.feature,
                        BRANCH_LEQ,
                        threshold,
                        split.missing_left,
                        [left, right],
                    );
                }
                Rule::Levels(levels) => {
                    self.membership_values
                        .extend(levels.into_iter().map(f64::from).chain([f64::NAN]));
                    let mut sides = if split.missing_left { [right, left] } else { [left, right] };
                    // onnxruntime merges a chain of membership tests on one feature if their leaves
                    // have equal weights, even for different targets. A guard, which is a test that
                    // always passes, breaks the chain.
                    let other = children[usize::from(!split.missing_left)];
                    if !sides[1].is_leaf && tree.feature(other) == Some(split.feature) {
                        let guard =
                            Branch { is_leaf: false, position: first_guard + guarded.len() };
                        guarded.push(std::mem::replace(&mut sides[1], guard));
                    }
                    self.split(split.feature, BRANCH_MEMBER, 0.0, false, sides);
                }
            }
        }
        for branch in guarded {
            let never = self.leaf(ZERO_LEAF);
            self.split(0, BRANCH_LEQ, f64::INFINITY, true, [branch, never]);
        }
        true
    }

    fn leaf(&mut self, Entry { index, value }: Entry) -> Branch {
        self.leaf_targetids.push(index);
        self.leaf_weights.push(value);
        Branch { is_leaf: true, position: self.leaf_weights.len() - 1 }
    }

    fn split(
        &mut self,
        feature: usize,
        mode: u8,
        threshold: f64,
        missing_passes: bool,
        [yes, no]: [Branch; 2],
    ) {
        self.nodes_featureids.push(feature);
        self.nodes_modes.push(mode);
        self.nodes_splits.push(threshold);
        self.nodes_missing_value_tracks_true.push(missing_passes.into());
        self.nodes_truenodeids.push(yes.position);
        self.nodes_trueleafs.push(yes.is_leaf.into());
        self.nodes_falsenodeids.push(no.position);
        self.nodes_falseleafs.push(no.is_leaf.into());
    }
}
