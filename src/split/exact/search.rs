//! The search of one node: gathering each feature's codes, and keeping the best of its candidates.

use fearless_simd::prelude::*;
use fearless_simd_macros::simd;

use super::buckets::Buckets;
use super::feature::{FeatureSearch, MAX_TINY_ROWS};
use super::levels::Levels;
use super::sums::{self, ThresholdGrid};
use crate::buffer::Buffer;
use crate::data::sort::Sorter;
use crate::data::{RowIds, SparseColumn, Table};
use crate::model::Criterion;
use crate::rng::Rng;
use crate::split::candidates::{BestSplit, Candidates, Source, ThresholdKind};
use crate::split::{FixedPoint, RowStats};

// These sizes decide which thresholds a bucketed search tries, so none may depend on the CPU.

/// Which thresholds of a feature are tried.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Thresholds {
    /// Every threshold between two of the node's values.
    All,
    /// In a large node, at most this many thresholds, evenly spread over the ranks that it spans.
    Bucketed(usize),
    /// One threshold, drawn uniformly from the node's range of values.
    Random,
}

/// The rows of the node that is searched, with their table and their statistics.
#[derive(Clone, Copy)]
pub(crate) struct SearchedRows<'a, F> {
    pub table: &'a Table,
    pub rows: RowIds<'a>,
    pub stats: &'a RowStats<F>,
}

/// One thread's workspace for searching nodes. For each node, call [`Self::start`], then
/// [`Self::add_feature`] for each feature, [`Self::score_pending`] and [`Self::best_split`].
pub(crate) struct ExactSearch<F: FixedPoint> {
    feature: FeatureSearch<F>,
    /// The current feature's code for each row of the node.
    pub(in crate::split) codes: Buffer<i32>,
    /// For sparse columns: the position in the node of each row of the table that is in the node.
    position_of: Buffer<u32>,
    positions_are_known: bool,
    /// For a sparse column: the position and code of each row that lacks the commonest code.
    others: Buffer<(u32, i32)>,
    /// For a sparse column: the node's statistics, with the rows of the commonest code merged.
    merged: RowStats<F>,
}

impl<F: FixedPoint> ExactSearch<F> {
    pub fn new(criterion: Criterion, thresholds: Thresholds, shuffles_levels: bool) -> Self {
        let feature = FeatureSearch {
            thresholds,
            shuffles_levels,
            candidates: Candidates::default(),
            buckets: Buckets::default(),
            levels: Levels::default(),
            sorted: Vec::new(),
            sorter: Sorter::default(),
        };
        Self {
            feature,
            codes: Buffer::default(),
            position_of: Buffer::default(),
            positions_are_known: false,
            others: Buffer::default(),
            merged: RowStats::new(criterion),
        }
    }

    /// Starts the search of a new node.
    #[inline(always)]
    pub fn start(&mut self, node: &RowStats<F>) {
        self.codes.reserve(node.len);
        self.positions_are_known = false;
        self.restart(node);
    }

    /// Sets whether the features added next try one random threshold or all thresholds.
    #[inline(always)]
    pub(in crate::split) fn set_random(&mut self, is_random: bool) {
        self.feature.thresholds = if is_random { Thresholds::Random } else { Thresholds::All };
    }

    /// Discards the candidates and the best split, to search the same node again.
    #[inline(always)]
    pub fn restart(&mut self, node: &RowStats<F>) {
        self.feature.candidates.start(node);
    }

    /// Sets the next feature's monotone constraint: 1 for increasing, −1 for decreasing and 0 for
    /// none.
    #[inline(always)]
    pub fn set_direction<S: Simd>(&mut self, simd: S, node: &RowStats<F>, direction: Option<&i8>) {
        if let Some(&direction) = direction {
            self.feature.candidates.set_direction(simd, node, direction);
        }
    }

    /// Adds a feature's candidates. For a sparse column, the caller may pass the `others` of
    /// [`RowStats::merge_default_rows`], which saves finding them.
    #[inline(always)]
    pub fn add_feature<S: Simd>(
        &mut self,
        simd: S,
        SearchedRows { table, rows, stats: node }: SearchedRows<F>,
        feature: usize,
        others: Option<&[(u32, i32)]>,
        rng: &mut Rng,
    ) {
        let column = &table.columns[feature];
        let source = Source { feature: feature as u32, kind: ThresholdKind::Codes };
        // Two levels have only one split, which is found faster by treating their codes as ordered.
        let is_ordered =
            column.levels.is_none() || (column.is_binary() && self.feature.is_bucketed());
        let is_dense_without_missing = is_ordered
            && column.is_dense_without_missing
            && self.feature.thresholds != Thresholds::Random
            && !node.needs_medians();
        if is_dense_without_missing && node.len <= MAX_TINY_ROWS {
            table.codes(column, node.len).gather(rows, &mut self.codes);
            sums::by_comparing(simd, node, &self.codes, None, self.feature.candidates.writer());
            self.feature.candidates.add(simd, node, source, node.len);
            return;
        }
        if is_dense_without_missing && self.feature.buckets_every_code(column.max_code, node) {
            let FeatureSearch { buckets, candidates, .. } = &mut self.feature;
            let grid = ThresholdGrid {
                low: 0,
                high: column.max_code,
                shift: 0,
                count: column.max_code as usize,
            };
            let codes = table.codes(column, node.len);
            buckets.of_bytes(simd, node, codes, rows, grid, candidates.writer());
            candidates.add(simd, node, source, grid.count);
            return;
        }
        let stats = match (&column.sparse, others) {
            (Some(sparse), Some(others)) if !node.needs_medians() => {
                self.merge_known_default_rows(simd, node, sparse.default_code, others);
                &self.merged
            }
            (Some(sparse), _) if sparse.others.len() < node.len && !node.needs_medians() => {
                if !self.merge_default_rows(simd, table, rows.as_slice(), node, sparse) {
                    return;
                }
                &self.merged
            }
            _ => {
                table.gather(column, rows, &mut self.codes);
                node
            }
        };
        let (search, codes) = (&mut self.feature, &mut self.codes);
        if !is_ordered {
            search.add_levels(simd, stats, codes, source, column, rng);
        } else {
            search.add_ordered(simd, stats, codes, source, column.missing_code(), rng);
        }
    }

    /// Adds the candidates of a categorical feature whose codes the caller has written to `codes`.
    #[inline(always)]
    pub(in crate::split) fn add_gathered_levels<S: Simd>(
        &mut self,
        simd: S,
        table: &Table,
        node: &RowStats<F>,
        feature: usize,
    ) {
        let source = Source { feature: feature as u32, kind: ThresholdKind::Codes };
        let (column, rng) = (&table.columns[feature], &mut Rng::unused());
        self.feature.add_levels(simd, node, &mut self.codes, source, column, rng);
    }

    /// Scores the candidates that have been added, and returns whether any so far has been valid.
    #[inline(always)]
    pub fn score_pending<S: Simd>(&mut self, simd: S, node: &RowStats<F>) -> bool {
        self.feature.candidates.score(simd, node)
    }

    /// The best split that [`Self::score_pending`] has found.
    #[inline(always)]
    pub fn best_split(&self, table: &Table, node: &RowStats<F>) -> Option<BestSplit> {
        self.feature.candidates.best_split(node, table)
    }

    /// Fills `merged` and `codes` for a sparse column whose `others` are known.
    #[simd]
    fn merge_known_default_rows<S: Simd>(
        &mut self,
        simd: S,
        node: &RowStats<F>,
        default_code: i32,
        others: &[(u32, i32)],
    ) {
        self.merged.merge_default_rows(simd, node, default_code, others, &mut self.codes);
    }

    /// Fills `merged` and `codes` for a sparse column, visiting only the rows that lack its
    /// commonest code. Returns `false` if the node has no such row, and so cannot be split on it.
    #[simd]
    fn merge_default_rows<S: Simd>(
        &mut self,
        simd: S,
        table: &Table,
        rows: &[i32],
        node: &RowStats<F>,
        sparse: &SparseColumn,
    ) -> bool {
        if !std::mem::replace(&mut self.positions_are_known, true) {
            self.position_of.reserve(table.n_rows);
            (0..)
                .zip(rows)
                .for_each(|(position, &row)| *self.position_of.at_mut(row as usize) = position);
        }
        self.others.reserve(sparse.others.len());
        let last = rows.len() - 1;
        let mut count = 0;
        for &(row, code) in &sparse.others {
            // Stale positions from other nodes are never cleared. The comparison below rejects
            // them, since they point to a different row.
            let position = (self.position_of.at(row as usize) as usize).min(last);
            *self.others.at_mut(count) = (position as u32, code);
            count += usize::from(rows[position] == row as i32);
        }
        if count > 0 {
            let others = &mut self.others[..count];
            others.sort_unstable_by_key(|&(position, _)| position);
            self.merged.merge_default_rows(
                simd,
                node,
                sparse.default_code,
                others,
                &mut self.codes,
            );
        }
        count > 0
    }
}
