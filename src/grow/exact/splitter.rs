//! The splitter of trees and forests, which searches each node from its own rows.

use std::ops::Range;

use fearless_simd::prelude::*;
use fearless_simd_macros::simd;

use super::Targets;
use super::context::{ExactContext, FeatureDraws};
use crate::buffer::Buffer;
use crate::data::Sample;
use crate::grow::Splitter;
use crate::grow::partitioner::Partitioner;
use crate::model::{Builder, Criterion, Entry, Split};
use crate::rng::Rng;
use crate::split::{BestSplit, ExactSearch, LeafLimits, Moments, RowStats, Thresholds};

/// Up to this many copies in a node, 32-bit sums keep enough precision for a bucketed search.
const MAX_NARROW_COPIES: f64 = (1 << 21) as f64;

/// Quantized targets serve a node's descendants until those have this many times fewer rows.
const MAX_SHRINKAGE: usize = 256;
/// In a node with more rows than this, each row gets so few bits that they serve only one halving.
const MANY_ROWS: usize = 1 << 17;

/// A range of the sample. Each node has its own random stream, so the order of growth does not matter.
#[derive(Clone)]
pub(crate) struct ExactNode {
    pub(super) positions: Range<usize>,
    rng: Rng,
    quantization: Quantization,
}

/// How a numeric target was last quantized into the sample. Children inherit that.
#[derive(Clone, Copy)]
struct Quantization {
    scale: f64,
    /// A node with fewer rows than this writes its own.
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
        spare: &mut Buffer<i32>,
    ) -> Self {
        let (rows, len) = (sample.rows(positions.clone()), positions.len());
        spare.reserve(len);
        let scale = Moments::of(rows, targets).quantize(rows, targets, range, spare);
        sample.encoded_targets[positions].copy_from_slice(&spare[..len]);
        Self { scale, min_rows: if len > MANY_ROWS { len / 2 } else { len / MAX_SHRINKAGE } }
    }
}

pub(crate) struct ExactSplitter<'a, S> {
    pub(super) simd: S,
    pub(super) context: &'a ExactContext<'a>,
    pub sample: Sample<'a>,
    leaf_limits: LeafLimits,
    has_many_copies: bool,
    draws: FeatureDraws,
    /// A bucketed search sums in 32 bits where that is precise enough, and any other search in 64.
    narrow: (RowStats<i32>, ExactSearch<i32>),
    wide: (RowStats<i64>, ExactSearch<i64>),
    /// If there are any, an exact search shares out each node's features among them.
    pub(super) helpers: Vec<ExactSearch<i64>>,
    partitioner: Partitioner,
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
            narrow: (RowStats::new(context.criterion), context.searcher()),
            wide: (RowStats::new(context.criterion), context.searcher()),
            helpers: Vec::new(),
            partitioner: Partitioner::default(),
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
        (self.leaf_limits, self.has_many_copies) = (other.leaf_limits, other.has_many_copies);
        ExactNode { positions: 0..self.sample.len, ..node.clone() }
    }

    #[simd]
    fn find_split_wide(&mut self, simd: S, node: &ExactNode) -> Option<BestSplit> {
        let (rows, (stats, search)) = (self.sample.rows(node.positions.clone()), &mut self.wide);
        let (context, draws) = (self.context, &mut self.draws);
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
                    vectors.searched(),
                    is_poisson,
                    self.leaf_limits,
                );
            }
        }
        if rows.len > super::subtrees::MIN_ROWS && !self.helpers.is_empty() {
            let choice = context.search_in_parallel(
                simd,
                rows,
                draws,
                node.rng.clone(),
                stats,
                &mut self.helpers,
            );
            if choice.is_some() {
                return choice;
            }
        }
        context.search(simd, rows, draws, node.rng.clone(), stats, search)
    }

    #[simd]
    fn find_split_narrow(&mut self, simd: S, node: &mut ExactNode) -> Option<BestSplit> {
        let (positions, quantization) = (node.positions.clone(), &mut node.quantization);
        let (sample, (stats, search)) = (&mut self.sample, &mut self.narrow);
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
                        &mut self.partitioner.spare,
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

            let choice = self.context.search(
                simd,
                sample.rows(positions.clone()),
                &mut self.draws,
                node.rng.clone(),
                stats,
                search,
            )?;
            if !is_inherited || stats.is_above_rounding(choice.gain) {
                return Some(choice);
            }
            *quantization = Quantization::NONE;
        }
    }

    #[simd]
    fn apply_split_with(
        &mut self,
        simd: S,
        node: ExactNode,
        choice: BestSplit,
    ) -> (Split, [ExactNode; 2]) {
        let ExactNode { positions: Range { start, end }, rng, quantization } = node;
        let ExactContext { ref table, features, thresholds, .. } = *self.context;
        let (rows, is_random) =
            (self.sample.rows(start..end).ids(simd), thresholds == Thresholds::Random);
        let (split, threshold_code) =
            self.partitioner.route(simd, table, features, rows, &choice, is_random);
        let n_left =
            self.partitioner.partition(simd, threshold_code, start..end, self.sample.arrays());
        let [left_rng, right_rng] = rng.fork();
        let left = ExactNode { positions: start..start + n_left, rng: left_rng, quantization };
        (split, [left, ExactNode { positions: start + n_left..end, rng: right_rng, quantization }])
    }
}

impl<S: Simd> Splitter for ExactSplitter<'_, S> {
    type Node = ExactNode;

    #[inline(always)]
    fn find_split(&mut self, node: &mut ExactNode) -> Option<BestSplit> {
        let (context, rows) = (self.context, self.sample.rows(node.positions.clone()));
        if !context.may_split(rows) {
            return None;
        }
        let needs_wide = context.thresholds == Thresholds::All
            || self.sample.weights.is_some()
            || matches!(context.targets, Targets::Vectors(_))
            || (self.has_many_copies && rows.total_weight() > MAX_NARROW_COPIES);

        let mut choice = match (rows.len == 2)
            .then(|| context.split_two_rows(rows, &mut self.draws, node.rng.clone()))
        {
            Some(Some(choice)) => choice,
            _ if needs_wide => self.find_split_wide(self.simd, node)?,
            _ => self.find_split_narrow(self.simd, node)?,
        };
        match &context.targets {
            Targets::Numbers { unit, .. } => choice.gain = choice.gain * unit * unit,
            Targets::Vectors(vectors) => choice.gain = vectors.loss(choice.gain),
            Targets::Classes { .. } => {}
        }
        Some(choice)
    }

    #[inline(always)]
    fn apply_split(&mut self, node: ExactNode, choice: BestSplit) -> (Split, [ExactNode; 2]) {
        self.apply_split_with(self.simd, node, choice)
    }

    #[inline(always)]
    fn leaf(&mut self, node: ExactNode, builder: &mut Builder) {
        builder
            .leaf(self.context.targets.leaf(self.sample.rows(node.positions), &mut self.entries));
    }
}
