//! One boosted tree: round the gradients, grow, give the leaves their values, and move the scores.

use rayon::prelude::*;

use super::round::Rounds;
use crate::grow::{self, BoostSplitter, Shape, Workspace};
use crate::loss::{Extent, Loss, Scores};
use crate::math::{power_of_two_below, round};
use crate::model::{Builder, Leaf, Link, NodeView, Tree, Value};
use crate::parallel::Team;
use crate::rng::Rng;
use crate::simd::with_simd;
use crate::split::{Bin, Newton, SMALL};

/// The least hessian in a leaf, for rows of average weight: below it, a step is only noise.
const MIN_HESSIAN: f64 = 1e-3;
/// The longest Newton step on a log scale, before shrinking. A rare class would take thousands.
const MOST_LOG_STEP: f64 = 50.0;
/// Fewer rows than this are always rounded finely.
const LEAST_COARSE_ROWS: usize = 8192;
const LEAST_MEDIAN_UNITS: f64 = 256.0;
const LEVEL_PRIOR_ROWS: f64 = 10.0;
/// In chance gains. The best split of many levels of normal noise gains 2/π for each.
const LEVEL_COST: f64 = 0.8;

/// One output's part of a round.
pub(super) struct Task<'a> {
    pub gradients: &'a mut [[i32; 2]],
    pub extent: Extent,
    pub units: [f64; 2],
    pub is_drawn: Option<&'a [bool]>,
    pub rng: Rng,
    pub rate: f64,
}

/// A tree, with the number of each leaf in the workspace's shards and its value.
pub(super) struct Grown {
    pub tree: Tree,
    steps: Vec<(usize, f64)>,
}

impl Rounds<'_> {
    fn shard_rows(&self, workspace: &Workspace) -> usize {
        self.table.n_rows.div_ceil(workspace.shards.len())
    }

    pub fn grow(&self, workspace: &mut Workspace, task: Task, scores: &Scores) -> Grown {
        let (params, Task { gradients, extent, units, is_drawn, rng, rate }) = (self.params, task);
        let (n_rows, len) = (self.n_rows, self.shard_rows(workspace));
        let l2 = (params.l2_regularization / scores.weight_unit / units[1]).min(1e100);
        let scales = self.scales(gradients, extent, l2);
        let parts = gradients.par_chunks_mut(len).zip(&mut workspace.shards).enumerate();
        parts.for_each(|(index, (gradients, shard))| {
            with_simd!(_simd => round_gradients(gradients, scales));
            shard.fill(index * len..index * len + gradients.len(), is_drawn);
        });
        let mut levels = self.table.columns.iter().filter_map(|column| column.levels.as_ref());
        let has_many_levels = levels.any(|levels| levels.len() >= params.free_levels);
        let has_link = self.loss.link() != Link::Identity;
        let newton = Newton {
            table: self.table,
            layout: self.layout,
            is_random: params.random_thresholds,
            free_levels: params.free_levels,
            l2: (l2 * scales[1]) as i64,
            min_hessian: if has_link { (MIN_HESSIAN * scales[1]).min(1e15) as i64 } else { 0 },
            min_rows: params.min_samples_leaf.min(n_rows),
            level_prior: if params.max_bins.is_some() { LEVEL_PRIOR_ROWS } else { 0.0 },
            level_cost: if params.max_bins.is_some() && has_many_levels {
                LEVEL_COST * chance_gain(self.team, gradients)
            } else {
                0.0
            },
            most_gradient: (extent.most_gradient * scales[0]) as i64 + 1,
            hessian_is_weight: !has_link,
            directions: &self.constraints.directions,
        };
        let max_depth = params.max_depth.unwrap_or(usize::MAX);
        let shape = Shape { max_depth, max_leaves: params.max_leaf_nodes, min_gain: 0.0 };
        let mut builder = Builder::default();
        let (skeleton, leaves) = with_simd!(simd => {
            let mut splitter = BoostSplitter {
                simd,
                newton,
                features: self.features,
                gradients,
                constraints: &self.constraints,
                max_depth,
                splits_left: params.max_leaf_nodes.unwrap_or(usize::MAX) - 1,
                progress: self.progress,
                team: self.team,
                workspace,
                leaves: Vec::new(),
            };
            let root = splitter.root(rng);
            (grow::grow(&mut splitter, root, shape, &mut builder), splitter.leaves)
        });

        let step_unit = scales[1] / scales[0] * (units[0] / units[1]);
        let value_and_weight = |&(number, sums): &(usize, Bin)| {
            let [hessian, gradient, count] = self.layout.unpack(sums);
            let rows = || {
                workspace
                    .shards
                    .iter()
                    .flat_map(|shard| shard.rows(number))
                    .map(|&row| row as usize)
            };
            let mut step = gradient as f64 / (hessian + newton.l2) as f64 * step_unit;
            if self.loss.needs_residuals() {
                let mut residuals: Vec<_> = rows().map(|row| scores.residual(row)).collect();
                step = self.loss.step_for(&mut residuals, scores.huber_delta);
            } else if has_link {
                step = step.clamp(-MOST_LOG_STEP, MOST_LOG_STEP);
            }
            let weight = if !scores.is_weighted {
                count as f64
            } else {
                rows().map(|row| scores.weight(row)).sum()
            };
            (step * rate, weight * scores.weight_unit)
        };
        let reads_rows =
            (self.loss.needs_residuals() || scores.is_weighted) && workspace.shards.len() > 1;
        let least = if reads_rows { 1 } else { usize::MAX };
        let (values, mut weights): (Vec<_>, Vec<_>) =
            leaves.par_iter().with_min_len(least).map(value_and_weight).unzip();
        if scores.is_weighted {
            self.team.fold(&mut weights, |_, a, b| a + b);
        }
        self.complete(
            &skeleton,
            &leaves,
            [&values, &weights],
            &newton,
            scales[1] / scales[0] / scales[0],
        )
    }

    /// The powers of two by which gradients and hessians are multiplied before rounding.
    fn scales(&self, gradients: &[[i32; 2]], extent: Extent, l2: f64) -> [f64; 2] {
        // At the finest, each row must fit 31 bits, and each sum its bits in a bin and in a float.
        let (per_row, n_rows) = (f64::from(1 << 30), self.n_rows);
        let budgets = [49, (self.layout.count_shift - 2).min(48)].map(|bits| (1u64 << bits) as f64);
        let mut scales = [
            per_row.min(budgets[0] / n_rows as f64) / extent.most_gradient,
            (per_row / extent.most_hessian).min(budgets[1] / (extent.total_hessian + 2.0 * l2)),
        ];
        if n_rows >= LEAST_COARSE_ROWS && self.layout.n_dense > 0 {
            // Scale to the bulk of the rows, so that they sum faster. Outliers keep all their bits.
            for (part, most) in [extent.most_gradient, extent.most_hessian].into_iter().enumerate()
            {
                let mut sizes: [i32; 255] =
                    std::array::from_fn(|i| gradients[i * gradients.len() / 255][part] & i32::MAX);
                let mut size_at = |place| real(*sizes.select_nth_unstable(place).1);
                let mut scale = 0.999 * f64::from(SMALL[part]) / most.min(4.0 * size_at(247));
                // A row that log loss is sure of hardly matters; a small residual still does.
                if self.loss != Loss::LogLoss {
                    scale = scale.max(LEAST_MEDIAN_UNITS / size_at(127));
                }
                scales[part] = scales[part].min(scale);
            }
            self.team.fold(&mut scales, |_, a, b| a.max(b));
        }
        scales.map(|scale| power_of_two_below(scale.min(1e60)))
    }

    /// Gives the skeleton its leaves' values and weights, and its splits' gains.
    fn complete(
        &self,
        skeleton: &Tree,
        leaves: &[(usize, Bin)],
        [found_values, found_weights]: [&[f64]; 2],
        newton: &Newton,
        gain_unit: f64,
    ) -> Grown {
        let (n_nodes, mut builder) = (skeleton.n_nodes(), Builder::default());
        let (mut sums, mut gains) = (vec![Bin::default(); n_nodes], vec![0.0; n_nodes]);
        let [mut values, mut weights] = [(); 2].map(|()| vec![0.0; n_nodes]);
        let leaf_nodes: Vec<_> = skeleton.leaves().map(|(node, _)| node).collect();
        for (place, &node) in leaf_nodes.iter().enumerate() {
            (sums[node], values[node], weights[node]) =
                (leaves[place].1, found_values[place], found_weights[place]);
        }
        for (node, [left, right]) in skeleton.splits().rev() {
            sums[node] = sums[left] + sums[right];
            let gain =
                newton.score(sums[left]) + newton.score(sums[right]) - newton.score(sums[node]);
            gains[node] = gain.max(0.0) * gain_unit;
        }
        if self.params.depth_decay > 0.0 {
            let l2 = if self.loss.needs_residuals() { 0 } else { newton.l2 };
            let mass = |node: usize| (self.layout.unpack(sums[node])[0] + l2) as f64;
            decay(skeleton, &mut values, mass, self.params.depth_decay);
        }
        for (node, view) in skeleton.preorder().enumerate() {
            let (value, n_rows) = (
                Value::Scalar(values[node].clamp(f64::MIN, f64::MAX)),
                self.layout.unpack(sums[node])[2] as u32,
            );
            match view {
                NodeView::Split(split) => builder.split(&split),
                NodeView::Leaf(_) => {
                    builder.leaf(Leaf { value, n_rows, weight: weights[node], impurity: 0.0 })
                }
            }
        }
        let tree = builder.finish().with_gains(gains).made_monotone(&self.constraints.directions);
        let step = |(own, (_, leaf)): (&(usize, Bin), (usize, Leaf))| (own.0, leaf.value.number());
        Grown { steps: leaves.iter().zip(tree.leaves()).map(step).collect(), tree }
    }

    /// Adds a tree to its output's scores, from the partition that grew it.
    pub fn advance(&self, workspace: &Workspace, grown: &Grown, scores: &mut [f64]) {
        let len = self.shard_rows(workspace);
        scores.par_chunks_mut(len).zip(&workspace.shards).enumerate().for_each(
            |(index, (scores, shard))| {
                for &(leaf, step) in &grown.steps {
                    for rows in [shard.rows(leaf), shard.followers(leaf)] {
                        rows.iter().for_each(|&row| scores[row as usize - index * len] += step);
                    }
                }
            },
        );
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

/// What a split of two levels would gain on average if the gradients were noise.
fn chance_gain(team: Team, gradients: &[[i32; 2]]) -> f64 {
    let add = |a: [u128; 2], b: [u128; 2]| [a[0] + b[0], a[1] + b[1]];
    let terms = |&[gradient, hessian]: &[i32; 2]| {
        [i64::from(gradient).pow(2) as u64, hessian as u64].map(u128::from)
    };
    let parts = gradients.par_chunks(1 << 14).map(|part| part.iter().map(terms).fold([0; 2], add));
    let [squares, hessians] = team.sums(parts.reduce(|| [0; 2], add).map(|sum| sum as f64));
    squares / hessians
}

#[inline(always)]
fn round_gradients(gradients: &mut [[i32; 2]], scales: [f64; 2]) {
    let rounded = |bits: i32, scale: f64| round(real(bits) * scale) as i32;
    for [gradient, hessian] in gradients {
        (*gradient, *hessian) =
            (rounded(*gradient, scales[0]), rounded(*hessian, scales[1]).max(1));
    }
}

#[inline(always)]
fn real(bits: i32) -> f64 {
    f32::from_bits(bits as u32).into()
}
