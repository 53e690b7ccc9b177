//! The splitter of trees and forests, which searches each node from its own rows.

use std::ops::Range;

use fearless_simd::prelude::*;
use fearless_simd_macros::simd;

use super::Targets;
use super::context::{ExactContext, FeatureDraws};
use super::small_subtree::{Borrowed, SubtreeWorkspace};
use crate::buffer::Buffer;
use crate::data::Sample;
use crate::grow::partitioner::Partitioner;
use crate::grow::{GrowthLimits, Splitter};
use crate::model::{Builder, Criterion, Entry, Split};
use crate::rng::Rng;
use crate::split::subtree::MAX_SUBTREE_ROWS;
use crate::split::{BestSplit, ExactSearch, FixedPoint, LeafLimits, Moments, RowStats, Thresholds};

/// A bucketed search sums in 32 bits if the node's rows have at most this many copies in all. With
/// more, each row would keep too few bits.
const MAX_NARROW_COPIES: f64 = (1 << 21) as f64;

/// A node's descendants reuse its quantized targets until they have this many times fewer rows.
const MAX_SHRINKAGE: usize = 256;
/// In a node with more rows than this, each target gets so few bits that descendants reuse them
/// only down to half as many rows.
const MANY_ROWS: usize = 1 << 17;

/// A node, as a range of positions in the sample. Each node has its own random stream, so the order
/// of growth cannot change a tree.
#[derive(Clone)]
pub(crate) struct ExactNode {
    pub(super) positions: Range<usize>,
    rng: Rng,
    quantization: Quantization,
}

/// How a numeric target was last quantized into the sample. Children inherit it from their parent.
#[derive(Clone, Copy)]
struct Quantization {
    scale: f64,
    /// A node with fewer rows than this quantizes its targets again.
    min_rows: usize,
}

impl Quantization {
    const NONE: Self = Self { scale: 0.0, min_rows: usize::MAX };

    /// Quantizes the targets of a node's rows.
    #[inline(never)]
    fn new(
        sample: &mut Sample,
        positions: Range<usize>,
        targets: &[f64],
        range: f64,
        scratch: &mut Buffer<i32>,
    ) -> Self {
        let rows = sample.rows(positions.clone());
        let len = positions.len();
        scratch.reserve(len);
        let scale = Moments::of(rows, targets).quantize(rows, targets, range, scratch);
        sample.encoded_targets[positions].copy_from_slice(&scratch[..len]);
        Self { scale, min_rows: if len > MANY_ROWS { len / 2 } else { len / MAX_SHRINKAGE } }
    }
}

/// A node's statistics and the workspace that searches them, in one precision.
struct SearchWorkspace<F: FixedPoint> {
    stats: RowStats<F>,
    search: ExactSearch<F>,
}

impl<F: FixedPoint> SearchWorkspace<F> {
    fn new(context: &ExactContext) -> Self {
        Self { stats: RowStats::new(context.criterion), search: context.new_search() }
    }
}

/// One thread's state for growing trees with the exact engine. It is reused from tree to tree.
pub(crate) struct ExactSplitter<'a, S> {
    pub(super) simd: S,
    pub(super) context: &'a ExactContext<'a>,
    pub sample: Sample<'a>,
    leaf_limits: LeafLimits,
    /// Whether the whole sample exceeds [`MAX_NARROW_COPIES`], so that each node must be checked.
    has_many_copies: bool,
    draws: FeatureDraws,
    /// A bucketed search sums in 32 bits where that is precise enough, and any other search in 64.
    narrow: SearchWorkspace<i32>,
    wide: SearchWorkspace<i64>,
    /// A workspace for each thread that searches a large node's features. It is empty if nodes are
    /// searched on one thread.
    pub(super) parallel_searches: Vec<ExactSearch<i64>>,
    partitioner: Partitioner,
    /// It is `None` if the context does not suit the splitter of small subtrees.
    small_subtrees: Option<Box<SubtreeWorkspace>>,
    /// The buffer for a leaf's class shares or vector of values.
    entries: Vec<Entry>,
}

impl<'a, S: Simd> ExactSplitter<'a, S> {
    pub fn new(simd: S, context: &'a ExactContext<'a>) -> Self {
        Self {
            simd,
            context,
            sample: Sample::default(),
            leaf_limits: LeafLimits { rows: context.min_leaf_rows, weight: 0.0 },
            has_many_copies: false,
            draws: context.draws(),
            narrow: SearchWorkspace::new(context),
            wide: SearchWorkspace::new(context),
            parallel_searches: Vec::new(),
            partitioner: Partitioner::default(),
            small_subtrees: context.suits_small_subtrees().then(Box::default),
            entries: Vec::new(),
        }
    }

    /// Starts a tree on the sample.
    pub fn root(&mut self, rng: Rng) -> ExactNode {
        let weight = self.sample.weight();
        self.leaf_limits.weight = self.context.min_leaf_weight_share * weight;
        self.has_many_copies = weight > MAX_NARROW_COPIES;
        ExactNode { positions: 0..self.sample.len, rng, quantization: Quantization::NONE }
    }

    /// Starts a subtree on a copy of another splitter's node.
    pub(super) fn adopt(&mut self, other: &Self, node: &ExactNode) -> ExactNode {
        self.sample.copy_from(&other.sample, node.positions.clone());
        self.leaf_limits = other.leaf_limits;
        self.has_many_copies = other.has_many_copies;
        ExactNode { positions: 0..self.sample.len, ..node.clone() }
    }

    /// Searches a node with 64-bit sums.
    #[simd]
    fn find_split_wide(&mut self, simd: S, node: &ExactNode) -> Option<BestSplit> {
        let rows = self.sample.rows(node.positions.clone());
        let SearchWorkspace { stats, search } = &mut self.wide;
        let context = self.context;
        let draws = &mut self.draws;
        match &context.targets {
            Targets::Numbers { values, .. } => {
                stats.load_numbers(simd, rows, values, self.leaf_limits)
            }
            Targets::Classes { .. } => stats.load_classes(simd, rows, self.leaf_limits),
            Targets::Vectors(vectors) => {
                let is_poisson = vectors.criterion == Criterion::Poisson;
                stats.load_vectors(
                    simd,
                    rows,
                    &vectors.components,
                    vectors.search_criterion(),
                    is_poisson,
                    self.leaf_limits,
                );
            }
        }
        if rows.len > super::subtrees::MIN_PARALLEL_ROWS && !self.parallel_searches.is_empty() {
            let best_split = context.search_in_parallel(
                simd,
                rows,
                draws,
                node.rng.clone(),
                stats,
                &mut self.parallel_searches,
            );
            if best_split.is_some() {
                return best_split;
            }
        }
        context.search(simd, rows, draws, node.rng.clone(), stats, search)
    }

    /// Searches a node with 32-bit sums. If targets quantized for an ancestor give a gain that
    /// rounding could explain, they are quantized for this node and the search is repeated.
    #[simd]
    fn find_split_narrow(&mut self, simd: S, node: &mut ExactNode) -> Option<BestSplit> {
        let positions = node.positions.clone();
        let quantization = &mut node.quantization;
        let sample = &mut self.sample;
        let SearchWorkspace { stats, search } = &mut self.narrow;
        loop {
            let mut is_inherited = false;
            if let Targets::Numbers { values, range, .. } = &self.context.targets {
                is_inherited = positions.len() >= quantization.min_rows;
                if !is_inherited {
                    *quantization = Quantization::new(
                        sample,
                        positions.clone(),
                        values,
                        *range,
                        &mut self.partitioner.scratch,
                    );
                }
                stats.load_quantized(
                    simd,
                    sample.rows(positions.clone()),
                    quantization.scale,
                    self.leaf_limits,
                );
            } else {
                stats.load_classes(simd, sample.rows(positions.clone()), self.leaf_limits);
            }

            let best_split = self.context.search(
                simd,
                sample.rows(positions.clone()),
                &mut self.draws,
                node.rng.clone(),
                stats,
                search,
            )?;
            if !is_inherited || stats.is_above_rounding(best_split.gain) {
                return Some(best_split);
            }
            *quantization = Quantization::NONE;
        }
    }

    #[simd]
    fn apply_split_with(
        &mut self,
        simd: S,
        node: ExactNode,
        best_split: BestSplit,
    ) -> (Split, [ExactNode; 2]) {
        let ExactNode { positions: Range { start, end }, rng, quantization } = node;
        let ExactContext { ref table, features, thresholds, .. } = *self.context;
        let rows = self.sample.rows(start..end).ids(simd);
        let is_random = thresholds == Thresholds::Random;
        let (split, threshold_code) =
            self.partitioner.route(simd, table, features, rows, &best_split, is_random);
        let n_left =
            self.partitioner.partition(simd, threshold_code, start..end, self.sample.arrays());
        let [left_rng, right_rng] = rng.fork();
        let left = ExactNode { positions: start..start + n_left, rng: left_rng, quantization };
        let right = ExactNode { positions: start + n_left..end, rng: right_rng, quantization };
        (split, [left, right])
    }
}

impl<S: Simd> Splitter for ExactSplitter<'_, S> {
    type Node = ExactNode;

    #[inline(always)]
    fn find_split(&mut self, node: &mut ExactNode) -> Option<BestSplit> {
        let context = self.context;
        let rows = self.sample.rows(node.positions.clone());
        if !context.may_split(rows) {
            return None;
        }
        let needs_wide = context.thresholds == Thresholds::All
            || self.sample.weights.is_some()
            || matches!(context.targets, Targets::Vectors(_))
            || (self.has_many_copies && rows.total_weight() > MAX_NARROW_COPIES);

        let shortcut = match rows.len {
            2 => context.split_two_rows(rows, &mut self.draws.sampler, node.rng.clone()),
            _ => None,
        };
        let mut best_split = match shortcut {
            Some(best_split) => best_split,
            None if needs_wide => self.find_split_wide(self.simd, node)?,
            None => self.find_split_narrow(self.simd, node)?,
        };

        // Convert the gain back to the units of the original targets.
        match &context.targets {
            Targets::Numbers { unit, .. } => best_split.gain = best_split.gain * unit * unit,
            Targets::Vectors(vectors) => best_split.gain = vectors.loss(best_split.gain),
            Targets::Classes { .. } => {}
        }
        Some(best_split)
    }

    #[inline(always)]
    fn apply_split(&mut self, node: ExactNode, best_split: BestSplit) -> (Split, [ExactNode; 2]) {
        self.apply_split_with(self.simd, node, best_split)
    }

    #[inline(always)]
    fn grow_whole(
        &mut self,
        node: &ExactNode,
        limits: GrowthLimits,
        builder: &mut Builder,
    ) -> bool {
        let len = node.positions.len();
        let Some(workspace) = &mut self.small_subtrees else { return false };
        let has_small_copies = self.sample.weights.is_none() && !self.has_many_copies;
        if len > MAX_SUBTREE_ROWS
            || !has_small_copies
            || !self.context.may_split(self.sample.rows(node.positions.clone()))
        {
            return false;
        }
        let tree = Borrowed {
            context: self.context,
            sample: &mut self.sample,
            next_position: node.positions.start,
            sampler: &mut self.draws.sampler,
            entries: &mut self.entries,
        };
        workspace.grow(self.simd, tree, len, node.rng.clone(), limits, builder);
        true
    }

    fn undo_split(&mut self, [left, right]: [ExactNode; 2]) -> ExactNode {
        ExactNode { positions: left.positions.start..right.positions.end, ..left }
    }

    #[inline(always)]
    fn leaf(&mut self, node: ExactNode, builder: &mut Builder) {
        builder
            .leaf(self.context.targets.leaf(self.sample.rows(node.positions), &mut self.entries));
    }
}
