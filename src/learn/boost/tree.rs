//! One boosted tree: round the gradients, grow, give the leaves their values, and move the scores.

use rayon::prelude::*;

use super::leaves::{RowLeaves, Totals};
use super::round::Rounds;
use crate::grow::{self, BoostLeaf, BoostSplitter, Penalties, Refiner, Scales, Shape, Workspace};
use crate::loss::{Extent, GradientPair, Loss, Scores};
use crate::model::{Builder, Leaf, Link, NodeView, Tree, Value};

use crate::rng::Rng;
use crate::simd::with_simd;
use crate::split::Newton;

/// The least hessian in a leaf, with the L2 penalty, as a share of an ordinary row's. Below it, a
/// step is only noise.
const MIN_HESSIAN: f64 = 1e-3;
/// The longest Newton step on a log scale, before shrinking. A rare class would take thousands.
const MOST_LOG_STEP: f64 = 50.0;
/// Fewer rows than this are always rounded finely.
const LEAST_COARSE_ROWS: usize = 8192;

const LEVEL_PRIOR_ROWS: f64 = 10.0;
/// One output's part of a round.
pub(super) struct Task<'a> {
    pub pairs: &'a [GradientPair],
    pub extent: Extent,
    pub units: [f64; 2],
    pub is_drawn: Option<&'a [bool]>,
    pub rng: Rng,
    pub rate: f64,
}

pub(super) struct Grown {
    pub tree: Tree,
    row_leaves: RowLeaves,
}

/// What a leaf comes to.
#[derive(Clone, Copy, Default)]
struct Fitted {
    totals: Totals,
    value: f64,
    weight: f64,
    n_rows: u32,
}

impl Rounds<'_> {
    fn shard_rows(&self, workspace: &Workspace) -> usize {
        self.table.n_rows.div_ceil(workspace.shards.len())
    }

    pub fn grow(&self, workspace: &mut Workspace, task: Task, scores: &Scores) -> Grown {
        let l2 = (self.params.l2_regularization / scores.weight_unit / task.units[1]).min(1e100);
        let (skeleton, leaves) = self.grow_skeleton(workspace, &task, scores, l2);
        let fit = |(leaf, totals): (&BoostLeaf, Totals)| {
            let shards = workspace.shards.iter();
            let rows = shards.flat_map(|shard| shard.rows(leaf.number)).map(|&row| row as usize);
            let mut step = totals.newton_step(l2) * (task.units[0] / task.units[1]);
            if self.loss.needs_residuals() {
                let mut residuals: Vec<_> = rows.map(|row| scores.residual(row)).collect();
                step = self.loss.step_for(&mut residuals, scores.huber_delta);
            } else if self.loss.link() != Link::Identity {
                step = step.clamp(-MOST_LOG_STEP, MOST_LOG_STEP);
            }
            let n_rows = leaf.n_rows;
            let weight = if scores.is_weighted { totals.weight } else { n_rows.into() };
            Fitted { totals, value: step * task.rate, weight: weight * scores.weight_unit, n_rows }
        };
        let nodes: Vec<_> = leaves.iter().map(|leaf| leaf.number).collect();
        let row_leaves =
            RowLeaves::new(workspace, &nodes, self.table.n_rows, self.shard_rows(workspace));
        let totals = row_leaves.totals(leaves.len(), task.pairs, task.is_drawn, scores);
        let reads_rows = self.loss.needs_residuals() && workspace.shards.len() > 1;
        let least = if reads_rows { 1 } else { usize::MAX };
        let fitted: Vec<_> = leaves.par_iter().zip(totals).with_min_len(least).map(fit).collect();
        Grown { tree: self.complete(&skeleton, &fitted, l2), row_leaves }
    }

    /// Finds a tree's splits from rounded gradients. Its leaves have no values yet.
    fn grow_skeleton(
        &self,
        workspace: &mut Workspace,
        task: &Task,
        scores: &Scores,
        l2: f64,
    ) -> (Tree, Vec<BoostLeaf>) {
        let (params, len) = (self.params, self.shard_rows(workspace));
        // A row that log loss is sure of hardly matters; a small residual still does.
        let small_rows_matter = self.loss != Loss::LogLoss;
        let mut scales = Scales::finest(self.layout, task.extent, self.n_rows, l2);
        if self.n_rows >= LEAST_COARSE_ROWS && self.layout.n_dense > 0 {
            scales = scales.coarsened(task.pairs, task.extent, small_rows_matter, self.team);
        }
        workspace.quantized.resize(task.pairs.len(), [0; 2]);
        let parts = workspace.quantized.par_chunks_mut(len).zip(task.pairs.par_chunks(len));
        parts.zip(&mut workspace.shards).enumerate().for_each(
            |(index, ((quantized, pairs), shard))| {
                with_simd!(_simd => for (rounded, &pair) in quantized.iter_mut().zip(pairs) {
                    *rounded = scales.round(pair);
                });
                shard.fill(index * len..index * len + pairs.len(), task.is_drawn);
            },
        );
        let (has_link, has_bins) = (self.loss.link() != Link::Identity, params.max_bins.is_some());
        let penalties = Penalties {
            l2,
            min_hessian: if has_link {
                (MIN_HESSIAN * self.row_hessian - l2).max(0.0)
            } else {
                0.0
            },
            charges_levels: has_bins,
        };
        let newton = Newton {
            table: self.table,
            layout: self.layout,
            is_random: params.random_thresholds,
            free_levels: params.free_levels,
            min_rows: params.min_samples_leaf.min(self.n_rows),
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
            layout: self.layout,
            l2,
            small_hessians_matter: small_rows_matter,
            quantile_scores: (self.loss.needs_residuals() && has_bins).then_some(scores),
            team: self.team,
        };
        let max_depth = params.max_depth.unwrap_or(usize::MAX);
        let shape = Shape { max_depth, max_leaves: params.max_leaf_nodes, min_gain: 0.0 };
        with_simd!(simd => {
            let mut splitter = BoostSplitter {
                simd,
                newton,
                penalties,
                refiner,
                features: self.features,
                constraints: &self.constraints,
                max_depth,
                splits_left: params.max_leaf_nodes.unwrap_or(usize::MAX) - 1,
                progress: self.progress,
                team: self.team,
                workspace,
                leaves: Vec::new(),
            };
            let root = splitter.root(scales, task.rng.clone());
            (grow::grow(&mut splitter, root, shape, &mut Builder::default()), splitter.leaves)
        })
    }

    /// Gives the skeleton its leaves' values and weights, and its splits' gains.
    fn complete(&self, skeleton: &Tree, leaves: &[Fitted], l2: f64) -> Tree {
        let (n_nodes, mut builder) = (skeleton.n_nodes(), Builder::default());
        let (mut nodes, mut gains) = (vec![Fitted::default(); n_nodes], vec![0.0; n_nodes]);
        skeleton.leaves().zip(leaves).for_each(|((node, _), &leaf)| nodes[node] = leaf);
        for (node, children) in skeleton.splits().rev() {
            let [left, right] = children.map(|child| nodes[child].totals);
            nodes[node].totals = left.plus(right);
            gains[node] = (left.score(l2) + right.score(l2) - left.plus(right).score(l2)).max(0.0);
        }
        let mut values: Vec<_> = nodes.iter().map(|node| node.value).collect();
        if self.params.depth_decay > 0.0 {
            let l2 = if self.loss.needs_residuals() { 0.0 } else { l2 };
            let mass = |node: usize| (nodes[node].totals.hessian + l2).max(f64::MIN_POSITIVE);
            decay(skeleton, &mut values, mass, self.params.depth_decay);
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

    /// Adds a tree to its output's scores.
    pub fn advance(&self, workspace: &Workspace, grown: &Grown, scores: &mut [f64]) {
        let values: Vec<_> = grown.tree.leaves().map(|(_, leaf)| leaf.value.number()).collect();
        grown.row_leaves.add_values(&values, scores, self.shard_rows(workspace));
    }
}

/// Shrinks the step from each node's value to its children's, the more the deeper it lies.
/// `values` has the leaves', and each node's value is its gradient over its `mass`.
fn decay(tree: &Tree, values: &mut [f64], mass: impl Fn(usize) -> f64, share: f64) {
    for (node, children) in tree.splits().rev() {
        values[node] = children.iter().map(|&c| mass(c) / mass(node) * values[c]).sum();
    }
    let (whole, mut kept) = (values.to_vec(), vec![1.0; values.len()]);
    for (node, children) in tree.splits() {
        for child in children {
            values[child] = values[node] + kept[node] * (whole[child] - whole[node]);
            kept[child] = kept[node] * (1.0 - share);
        }
    }
}
