//! Exact path-dependent SHAP values of a whole model.

use std::collections::BTreeMap;

use ndarray::Array3;
use rayon::prelude::*;

use super::quadrature;
use super::shap_tree::{LANES, Lanes, Pass, Stack};
use crate::data::Features;
use crate::memory::ensure_memory;
use crate::model::{Entry, Model, Output, Tree, Value, Voting};
use crate::predict::{Keys, vote};
use crate::simd::with_simd;
use crate::{Progress, Result};

/// The most rows in a block. The factors of each node are computed once for the whole block.
const BLOCK: usize = 64;
/// A block keeps a sum for each row and feature. With many features it gets fewer rows, to stay
/// within this many sums.
const MAX_SUMS: usize = 1 << 17;
/// Preparing a tree needs a weight ratio and a parent index for each node.
const BYTES_PER_NODE: usize = 16;

/// Computes SHAP values. It holds a model and what is precomputed about its trees.
pub struct Explainer {
    model: Model,
    is_hard: bool,
    trees: Vec<TreeShape>,
    /// The quadrature rules that the trees need, keyed by their number of SIMD vectors. Each item
    /// holds a vector of points and a vector of their weights.
    points: BTreeMap<usize, Vec<[Lanes; 2]>>,
    expected: Vec<f64>,
}

/// What is precomputed about one tree.
struct TreeShape {
    /// Each node's share of its parent's weight.
    ratios: Vec<f64>,
    /// How many SIMD vectors of quadrature points make the integrals of this tree exact.
    n_vectors: usize,
}

impl TreeShape {
    fn of(tree: &Tree) -> Self {
        // Each point of a Gauss-Legendre rule covers two degrees of the polynomial.
        Self { ratios: weight_ratios(tree), n_vectors: max_features(tree).div_ceil(2 * LANES) }
    }
}

#[derive(Default)]
struct Buffers {
    keys: Keys,
    stacks: (Stack<1>, Stack<2>),
    sums: Vec<Lanes>,
    end_values: Vec<Option<f64>>,
}

impl Explainer {
    /// Prepares to explain a booster's raw scores, or any other model's predictions.
    pub fn new(model: &Model) -> Result<Self> {
        ensure_memory([BYTES_PER_NODE, model.trees.iter().map(|tree| tree.n_nodes()).sum()])?;
        let is_hard = model.voting == Voting::Hard;
        let trees: Vec<_> = model.trees.par_iter().map(|tree| TreeShape::of(tree)).collect();
        let mut points = BTreeMap::new();
        for &TreeShape { n_vectors, .. } in &trees {
            points.entry(n_vectors).or_insert_with(|| {
                let all = quadrature::points(n_vectors * LANES);
                let unzip = |run: &[[f64; 2]; LANES]| [0, 1].map(|part| run.map(|pair| pair[part]));
                all.as_chunks().0.iter().map(unzip).collect()
            });
        }
        let mut explainer = Self { model: model.clone(), is_hard, trees, points, expected: vec![] };
        explainer.expected = explainer.mean_outputs();
        Ok(explainer)
    }

    /// The expected value of each output. Adding a row's SHAP values to it gives the row's output.
    pub fn expected(&self) -> &[f64] {
        &self.expected
    }

    /// The SHAP values, as an array of rows by features by outputs. A single row is explained on
    /// the calling thread.
    pub fn shap_values(&self, features: &Features, progress: &Progress) -> Result<Array3<f64>> {
        self.model.check_columns(features)?;
        let (n_rows, n_features) = (features.n_rows(), features.n_columns());
        let n_outputs = self.model.n_scores();
        ensure_memory([size_of::<f64>(), n_rows, n_features, n_outputs])?;
        let width = n_features * n_outputs;
        let mut values = vec![0.0; n_rows * width];
        let fill = |buffers: &mut Buffers, first: usize, values: &mut [f64]| {
            buffers.keys.read(features, &self.model.kinds, first..first + values.len() / width);
            self.explain_block(buffers, values, progress)
        };
        if n_rows == 1 {
            fill(&mut Buffers::default(), 0, &mut values)?;
        } else if n_rows > 1 {
            let n_blocks = n_rows.div_ceil((MAX_SUMS / n_features).clamp(1, BLOCK));
            let len = n_rows.div_ceil(n_blocks.next_multiple_of(rayon::current_num_threads()));
            let blocks = values.par_chunks_mut(len * width).enumerate();
            blocks.try_for_each_init(Buffers::default, |buffers, (index, values)| {
                fill(buffers, index * len, values)
            })?;
        }
        let shape = (n_rows, n_features, n_outputs);
        Ok(Array3::from_shape_vec(shape, values).expect("the vector has this size"))
    }

    /// The number of outputs that are computed. With two classes only the second is, at index zero.
    fn n_summed(&self) -> usize {
        self.model.output.leaf_width()
    }

    fn leaves_hold_two_classes(&self) -> bool {
        self.model.leaf_output() == Output::Classes(2)
    }

    fn tree_weight(&self) -> f64 {
        if self.model.additive.is_some() { 1.0 } else { 1.0 / self.trees.len() as f64 }
    }

    /// For a leaf of tree `index`, calls `add` with each output that the leaf adds to and the
    /// amount.
    fn for_each_contribution(&self, index: usize, value: Value, mut add: impl FnMut(usize, f64)) {
        let weight = self.tree_weight();
        let mut add_entry = |entry: &Entry| add(entry.index as usize, entry.value * weight);
        match value {
            _ if self.is_hard => add_entry(&vote(value)),
            Value::Scalar(value) => add(index % self.n_summed(), value * weight),
            Value::Vector(entries) => entries.iter().for_each(add_entry),
        }
    }

    fn mean_outputs(&self) -> Vec<f64> {
        let zeros = || vec![0.0; self.model.n_scores()];
        let mut means =
            self.model.additive.as_ref().map_or_else(zeros, |a| a.initial_scores.clone());
        for (index, tree) in self.model.trees.iter().enumerate() {
            let total: f64 = tree.leaves().map(|(_, leaf)| leaf.weight).sum();
            for (_, leaf) in tree.leaves() {
                let share = leaf.weight / total;
                self.for_each_contribution(index, leaf.value, |output, part| {
                    means[output] += share * part
                });
            }
        }
        if self.leaves_hold_two_classes() { vec![1.0 - means[0], means[0]] } else { means }
    }

    fn explain_block(
        &self,
        buffers: &mut Buffers,
        values: &mut [f64],
        progress: &Progress,
    ) -> Result<()> {
        let Buffers { keys, stacks, sums, end_values } = buffers;
        let (n_rows, n_features) = (keys.n_rows(), self.model.kinds.len());
        let (n_outputs, is_boosted) = (self.model.n_scores(), self.model.additive.is_some());
        sums.resize(n_features * n_rows, [0.0; LANES]);
        for output in 0..self.n_summed() {
            let (first, step) = if is_boosted { (output, n_outputs) } else { (0, 1) };
            for index in (first..self.trees.len()).step_by(step) {
                self.find_end_values(index, output, end_values);
                let tree = &self.model.trees[index];
                let TreeShape { ratios, n_vectors } = &self.trees[index];
                let pass = Pass { tree, ratios, end_values, weight: self.tree_weight(), keys };
                let (pairs, rest) = self.points[n_vectors].as_chunks::<2>();
                for points in pairs {
                    with_simd!(simd => stacks.1.add(simd, pass, points, sums));
                    progress.check()?;
                }
                for points in rest.as_chunks::<1>().0 {
                    with_simd!(simd => stacks.0.add(simd, pass, points, sums));
                    progress.check()?;
                }
            }
            for (feature, sums) in sums.chunks_mut(n_rows).enumerate() {
                for (row, lanes) in sums.iter_mut().enumerate() {
                    values[(row * n_features + feature) * n_outputs + output] =
                        std::mem::take(lanes).iter().sum();
                }
            }
        }
        if self.leaves_hold_two_classes() {
            values.as_chunks_mut().0.iter_mut().for_each(|[a, b]| (*a, *b) = (0.0 - *a, *a));
        }
        progress.advance(n_rows);
        Ok(())
    }

    /// Fills [`Pass::end_values`] for one tree and output. A path ends at a leaf, or at a subtree
    /// that adds nothing to this output. Scalar leaves with soft voting need no table.
    fn find_end_values(&self, index: usize, output: usize, end_values: &mut Vec<Option<f64>>) {
        let tree = &self.model.trees[index];
        if self.model.leaf_output().is_scalar() && !self.is_hard {
            return;
        }
        end_values.resize(tree.n_nodes(), None);
        for (position, node) in tree.nodes().iter().enumerate().rev() {
            end_values[position] = match tree.children(position) {
                Some(children) => {
                    children.iter().all(|&child| end_values[child] == Some(0.0)).then_some(0.0)
                }
                None => {
                    let mut value = 0.0;
                    let add = |target, part| value += if target == output { part } else { 0.0 };
                    self.for_each_contribution(index, tree.value(node), add);
                    Some(value)
                }
            };
        }
    }
}

/// Each node's share of its parent's weight.
fn weight_ratios(tree: &Tree) -> Vec<f64> {
    let mut ratios = vec![0.0; tree.n_nodes()];
    tree.leaves().for_each(|(node, leaf)| ratios[node] = leaf.weight);
    for (node, [left, right]) in tree.splits().rev() {
        ratios[node] = ratios[left] + ratios[right];
        (ratios[left], ratios[right]) = (ratios[left] / ratios[node], ratios[right] / ratios[node]);
    }
    ratios
}

/// The largest number of distinct features on any path from the root to a leaf.
fn max_features(tree: &Tree) -> usize {
    let (mut uses, mut path) = (foldhash::HashMap::<usize, usize>::default(), Vec::new());
    let parents = tree.parents();
    let (mut n_distinct, mut max_distinct) = (0, 0);
    for (node, feature) in (0..tree.n_nodes()).filter_map(|node| Some((node, tree.feature(node)?)))
    {
        while let Some((_, popped_feature)) = path.pop_if(|(above, _)| *above != parents[node]) {
            let count = uses.entry(popped_feature).or_default();
            *count -= 1;
            n_distinct -= usize::from(*count == 0);
        }
        let count = uses.entry(feature).or_default();
        n_distinct += usize::from(*count == 0);
        *count += 1;
        max_distinct = max_distinct.max(n_distinct);
        path.push((node, feature));
    }
    max_distinct
}
