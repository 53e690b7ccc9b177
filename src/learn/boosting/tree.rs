//! One boosted tree: quantize the gradients, find the splits, and give the leaves their values.

use super::Context;
use super::leaves::{RowLeaves, Totals};
use super::round::Rounds;
use crate::grow::histogram::{
    GrownLeaf, HistogramSplitter, NodeSpans, Penalties, Refiner, Scales, TreeContext, Workspace,
};
use crate::grow::{self, GrowthLimits};
use crate::model::{Builder, Leaf, Link, NodeView, Tree, Value};
use crate::objective::{GradientBounds, GradientPair, Scores, Units};
use crate::parallel::{map_init, threads_for};
use crate::rng::Rng;
use crate::simd::with_simd;
use crate::split::{QuantizedPair, SplitRules};

/// The least hessian in a leaf, with the L2 penalty, as a share of an ordinary row's. Below it, a
/// leaf value is only noise.
const MIN_HESSIAN: f64 = 1e-3;
/// The largest leaf value under a log or logit link, before the learning rate is applied. The
/// Newton step for a rare class can be in the thousands.
const MAX_LOG_VALUE: f64 = 50.0;
/// With fewer rows, gradients keep the finest quantization, since packing them would save little
/// time.
const MIN_COARSE_ROWS: usize = 8192;
/// Levels are ordered by their mean gradient as if each had this many more rows with a gradient of
/// zero.
const LEVEL_PRIOR_ROWS: f64 = 10.0;
/// A larger penalty would change nothing, and its products could overflow.
const MAX_L2: f64 = 1e100;
/// About the CPU cycles to quantize one row, and to refit a leaf to one row.
const CYCLES_TO_QUANTIZE: usize = 2;
const CYCLES_TO_REFIT: usize = 20;

/// The inputs for growing one output's tree in a round.
pub(super) struct TreeTask<'a> {
    pub pairs: &'a [GradientPair],
    pub bounds: GradientBounds,
    pub units: Units,
    pub is_drawn: Option<&'a [bool]>,
    pub rng: Rng,
    pub learning_rate: f64,
}

pub(super) struct GrownTree {
    pub tree: Tree,
    row_leaves: RowLeaves,
}

/// A node's sums, and for a leaf its value.
#[derive(Clone, Copy, Default)]
struct LeafFit {
    totals: Totals,
    value: f64,
    weight: f64,
    n_rows: u32,
}

impl Rounds<'_> {
    /// Finds a tree's splits from quantized gradients, and its leaf values from unquantized ones.
    pub fn grow_tree(
        &self,
        workspace: &mut Workspace,
        task: TreeTask,
        scores: &Scores,
    ) -> GrownTree {
        let objective = self.context.objective;
        let Units { gradient: gradient_unit, hessian: hessian_unit } = task.units;
        let l2 = (self.settings.l2_regularization / scores.weight_unit / hessian_unit).min(MAX_L2);
        let (skeleton, leaves) = self.grow_skeleton(workspace, &task, scores, l2);
        let fit = |(leaf, totals): (&GrownLeaf, Totals)| {
            let newton_step = totals.newton_step(l2) * (gradient_unit / hessian_unit);
            let value = match objective.leaf_refit() {
                Some(refit) => {
                    let rows = leaf.rows.drawn.sorted();
                    let mut residuals: Vec<_> =
                        rows.iter().map(|&row| scores.residual(row as usize)).collect();
                    refit.leaf_value(&mut residuals, scores)
                }
                None if objective.link() == Link::Identity => newton_step,
                None => newton_step.clamp(-MAX_LOG_VALUE, MAX_LOG_VALUE),
            };
            let n_rows = leaf.n_rows;
            let weight = if scores.is_weighted { totals.weight } else { n_rows.into() };
            LeafFit {
                totals,
                value: value * task.learning_rate,
                weight: weight * scores.weight_unit,
                n_rows,
            }
        };
        let n_rows = self.context.table.n_rows;
        let row_leaves = RowLeaves::new(&leaves, n_rows);
        let totals = row_leaves.totals(leaves.len(), task.pairs, task.is_drawn, scores);
        let n_threads = objective.leaf_refit().map_or(1, |_| threads_for(CYCLES_TO_REFIT * n_rows));
        let fitted = map_init(n_threads, leaves.iter().zip(totals), |(), leaf| fit(leaf));
        GrownTree { tree: self.complete(&skeleton, &fitted, l2), row_leaves }
    }

    /// Finds a tree's splits from quantized gradients. Its leaves have no values yet.
    fn grow_skeleton<'r>(
        &self,
        Workspace { ids, quantized, workers, histograms }: &'r mut Workspace,
        task: &TreeTask,
        scores: &Scores,
        l2: f64,
    ) -> (Tree, Vec<GrownLeaf<'r>>) {
        let &Context { params, objective, data, table, ref layout, n_rows, progress, .. } =
            self.context;
        let settings = self.settings;
        let communicator = data.communicator;

        // Small gradients may be rounded away in classification, where they belong to rows whose
        // class is nearly certain. In regression, small residuals still matter.
        let small_rows_matter = objective.link() != Link::Logit;
        let mut scales = Scales::finest(layout, task.bounds, n_rows, l2);
        if n_rows >= MIN_COARSE_ROWS && layout.n_dense > 0 {
            scales = scales.coarsened(task.pairs, task.bounds, small_rows_matter, communicator);
        }
        let rows = task.start(scales, ids, quantized);
        let has_link = objective.link() != Link::Identity;
        let has_bins = params.max_bins.is_some();
        let penalties = Penalties {
            l2,
            min_hessian: if has_link {
                (MIN_HESSIAN * self.row_hessian - l2).max(0.0)
            } else {
                0.0
            },
            penalizes_levels: has_bins,
        };
        let rules = SplitRules {
            table,
            layout,
            random_thresholds: settings.random_thresholds,
            free_levels: settings.free_levels,
            min_rows: settings.min_samples_leaf.min(n_rows),
            level_prior: if has_bins { LEVEL_PRIOR_ROWS } else { 0.0 },
            hessian_is_weight: !has_link,
            directions: &self.constraints.directions,
            l2: 0,
            min_hessian: 0,
            chance_gain: 0.0,
            gradient_bound: 0,
        };
        let refiner = Refiner {
            pairs: task.pairs,
            layout,
            l2,
            small_hessians_matter: small_rows_matter,
            leaf_refit: objective.leaf_refit().filter(|_| has_bins),
            scores,
            communicator,
        };
        let max_depth = params.max_depth.unwrap_or(usize::MAX);
        let limits = GrowthLimits {
            max_depth,
            max_leaves: Some(settings.max_leaf_nodes).filter(|&count| count < usize::MAX),
            min_gain: 0.0,
        };
        with_simd!(simd => {
            let context = TreeContext { simd, rules, penalties, refiner, features: data.features, constraints: &self.constraints, max_depth, progress, communicator, quantized, histograms };
            let mut splitter = HistogramSplitter { context, workers, leaves: Vec::new() };
            let root = splitter.root(rows, scales, task.rng.clone());
            (grow::grow(&mut splitter, root, limits, &mut Builder::default()), splitter.leaves)
        })
    }

    /// Gives the skeleton its leaves' values and weights, and its splits' gains.
    fn complete(&self, skeleton: &Tree, leaves: &[LeafFit], l2: f64) -> Tree {
        let n_nodes = skeleton.n_nodes();
        let mut builder = Builder::default();
        let (mut nodes, mut gains) = (vec![LeafFit::default(); n_nodes], vec![0.0; n_nodes]);
        skeleton.leaves().zip(leaves).for_each(|((node, _), &leaf)| nodes[node] = leaf);
        for (node, children) in skeleton.splits().rev() {
            let [left, right] = children.map(|child| nodes[child].totals);
            nodes[node].totals = left.plus(right);
            gains[node] = left.split_gain(right, l2);
        }
        let mut values: Vec<_> = nodes.iter().map(|node| node.value).collect();
        if self.settings.depth_decay > 0.0 {
            let l2 = if self.context.objective.leaf_refit().is_some() { 0.0 } else { l2 };
            let hessian = |node: usize| (nodes[node].totals.hessian + l2).max(f64::MIN_POSITIVE);
            apply_depth_decay(skeleton, &mut values, hessian, self.settings.depth_decay);
        }
        for ((view, node), value) in skeleton.preorder().zip(nodes).zip(values) {
            match view {
                NodeView::Split(split) => builder.split(&split),
                NodeView::Leaf(_) => builder.leaf(Leaf {
                    value: Value::Scalar(value.clamp(f64::MIN, f64::MAX)),
                    n_rows: node.n_rows,
                    weight: node.weight,
                    impurity: 0.0,
                }),
            }
        }
        builder.finish().with_gains(gains).made_monotone(&self.constraints.directions)
    }
}

impl TreeTask<'_> {
    /// Quantizes the gradient pairs, and returns the rows of the root, which are kept in `ids`.
    fn start<'r>(
        &self,
        scales: Scales,
        ids: &'r mut Vec<i32>,
        quantized: &mut Vec<QuantizedPair>,
    ) -> NodeSpans<'r> {
        let n_rows = self.pairs.len();
        ids.resize(n_rows, 0);
        quantized.resize(n_rows, QuantizedPair::default());
        let n_threads = threads_for(CYCLES_TO_QUANTIZE * n_rows);
        let len = n_rows.div_ceil(n_threads);
        let parts = ids.chunks_mut(len).zip(quantized.chunks_mut(len)).enumerate();
        let parts = map_init(n_threads, parts, |(), (index, (ids, quantized))| {
            let rows = index * len..index * len + ids.len();
            with_simd!(_simd => {
                for (quantized, &pair) in quantized.iter_mut().zip(&self.pairs[rows.clone()]) {
                    *quantized = scales.quantize(pair);
                }
                NodeSpans::new(ids, rows.start, self.is_drawn.map(|is_drawn| &is_drawn[rows]))
            })
        });
        let mut rows = NodeSpans::default();
        parts.into_iter().for_each(|part| rows.append(part));
        rows
    }
}

impl GrownTree {
    /// Adds the tree to its output's scores.
    pub fn add_to(&self, scores: &mut [f64]) {
        let values: Vec<_> = self.tree.leaves().map(|(_, leaf)| leaf.value.number()).collect();
        self.row_leaves.add_values(&values, scores);
    }
}

/// Applies `depth_decay` to `values`, which has an entry for each node and is set for the leaves on
/// entry. A split node's value is the mean of its children's, weighted by `hessian`. A child at
/// depth k + 1 keeps (1 − `depth_decay`)ᵏ of its difference from that value.
fn apply_depth_decay(
    tree: &Tree,
    values: &mut [f64],
    hessian: impl Fn(usize) -> f64,
    depth_decay: f64,
) {
    for (node, children) in tree.splits().rev() {
        values[node] =
            children.iter().map(|&child| hessian(child) / hessian(node) * values[child]).sum();
    }
    let undecayed = values.to_vec();
    let mut factors = vec![1.0; values.len()];
    for (node, children) in tree.splits() {
        for child in children {
            values[child] = values[node] + factors[node] * (undecayed[child] - undecayed[node]);
            factors[child] = factors[node] * (1.0 - depth_decay);
        }
    }
}
