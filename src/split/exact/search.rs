//! The search of one node: for each feature, gather its codes and choose the fastest kernel.

use fearless_simd::prelude::*;
use fearless_simd_macros::simd;

use super::buckets::{Buckets, N_BYTE_CODES};
use super::levels::{Levels, MAX_SUBSET_LEVELS, MAX_UNSHUFFLED_LEVELS};
use super::medians;
use super::sums::{self, ThresholdGrid};
use crate::buffer::{Buffer, steps};
use crate::data::sort::{Sorter, bit_length};
use crate::data::{Column, RowIds, SparseColumn, Table};
use crate::model::Criterion;
use crate::rng::Rng;
use crate::split::candidates::{BestSplit, Candidates, Source, ThresholdKind};
use crate::split::{FixedPoint, RowStats};

// These sizes decide which thresholds a bucketed search tries, so none may depend on the CPU.

/// Up to this many rows, each row's code is tried as a threshold without first finding their range.
const MAX_TINY_ROWS: usize = 8;
/// Up to this many rows, every threshold is tried.
const MAX_SMALL_ROWS: usize = 24;
/// A larger node gets one bucket for this many rows, but at least [`MIN_BUCKETS`].
const ROWS_PER_BUCKET: usize = 4;
const MIN_BUCKETS: usize = 24;
/// This many thresholds fit about one vector, so comparing them with every row stays the fastest
/// kernel for up to [`MAX_ROWS_FOR_FEW_THRESHOLDS`] rows.
const FEW_THRESHOLDS: usize = 8;
const MAX_ROWS_FOR_FEW_THRESHOLDS: usize = FEW_THRESHOLDS * MAX_SMALL_ROWS;
/// With more codes than this for each row, sorting the rows is faster than a bucket for each code.
const MAX_CODES_PER_ROW: usize = 4;
/// A bucket for every code of a column pays off once the node has a row for this many buckets,
/// counted over all statistics. Starting a statistic costs about [`OVERHEAD_IN_BUCKETS`] more.
const MAX_BUCKETS_PER_ROW: usize = 2;
const OVERHEAD_IN_BUCKETS: usize = 16;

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

/// The part of the workspace that turns one feature's gathered codes into candidates.
struct FeatureSearch<F: FixedPoint> {
    thresholds: Thresholds,
    /// Whether levels whose means differ only by noise are put in a random order.
    shuffles_levels: bool,
    candidates: Candidates<F>,
    buckets: Buckets<F>,
    levels: Levels,
    /// Each item has a row's code in its high half and its position in its low half.
    sorted: Vec<u64>,
    sorter: Sorter,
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

impl<F: FixedPoint> FeatureSearch<F> {
    #[inline(always)]
    fn is_bucketed(&self) -> bool {
        matches!(self.thresholds, Thresholds::Bucketed(_))
    }

    /// Whether the node is large enough to give each of a column's codes a bucket. That saves
    /// gathering the node's codes and finding their range.
    #[inline(always)]
    fn buckets_every_code(&self, max_code: i32, node: &RowStats<F>) -> bool {
        let max_codes = match self.thresholds {
            Thresholds::Bucketed(max_buckets) => max_buckets.min(N_BYTE_CODES),
            _ => N_BYTE_CODES,
        };
        let n_codes = max_code as usize + 1;
        let n_buckets = (n_codes + OVERHEAD_IN_BUCKETS) * node.statistics.len();
        n_codes <= max_codes && node.len >= n_buckets / MAX_BUCKETS_PER_ROW
    }

    /// Adds the candidates of a categorical feature: every subset if it has few levels, and
    /// otherwise the thresholds of an order of the levels. It overwrites `codes`.
    #[simd]
    fn add_levels<S: Simd>(
        &mut self,
        simd: S,
        stats: &RowStats<F>,
        codes: &mut Buffer<i32>,
        source: Source,
        column: &Column,
        rng: &mut Rng,
    ) {
        let n_levels = self.levels.collect(&mut codes[..stats.len], column.max_code);
        if n_levels < 2 {
            return;
        }
        let is_random = self.thresholds == Thresholds::Random;
        let positions = &mut codes[..stats.len];
        let max_for_subsets = match stats.scoring.n_scored {
            _ if is_random || stats.needs_medians() => 0,
            // With over two classes or several targets, no order is sure to hold the best split.
            3.. => MAX_SUBSET_LEVELS,
            _ if self.is_bucketed() => MAX_UNSHUFFLED_LEVELS,
            _ => 0,
        };
        let (start, len) = (self.candidates.orders.len() as u32, n_levels as u32);
        let is_subsets = n_levels <= max_for_subsets;
        let source = Source { kind: ThresholdKind::Levels { start, len, is_subsets }, ..source };
        let is_bucketed = self.is_bucketed();
        let levels = &mut self.levels;
        if is_subsets && is_bucketed {
            // Sorting is skipped: only an exact search must break ties alike in any order of the
            // rows.
            self.candidates.orders.extend(&levels.present);
        } else {
            if !is_random {
                levels.find_means(stats, positions);
            }
            if is_random
                || (self.shuffles_levels
                    && !is_subsets
                    && levels.differ_only_by_noise(stats, positions, column))
            {
                levels.draw_random_means(rng);
            }
            levels.sort(positions, &mut self.candidates.orders);
        }
        if is_subsets {
            let count = sums::of_subsets(stats, codes, n_levels, self.candidates.writer());
            self.candidates.add(simd, stats, source, count);
        } else {
            self.add_ordered(simd, stats, codes, source, i32::MAX, rng);
        }
    }

    /// Adds the candidates of a feature whose codes are ordered. It may overwrite `codes`.
    #[simd]
    fn add_ordered<S: Simd>(
        &mut self,
        simd: S,
        stats: &RowStats<F>,
        codes: &mut Buffer<i32>,
        mut source: Source,
        missing_code: i32,
        rng: &mut Rng,
    ) {
        let len = stats.len;
        let (low, mut high) = min_and_max(simd, codes, len);
        if low == high {
            return;
        }
        let has_missing = high == missing_code;
        if has_missing {
            high = codes[..len]
                .iter()
                .map(|&code| if code == missing_code { low } else { code })
                .fold(low, i32::max);
            source.kind = ThresholdKind::CodesAndMissing { left: false };
            self.candidates.missing_sums.clear();
            for statistic in &stats.statistics {
                let present = sums::at_threshold(stats, statistic, codes, high);
                self.candidates.missing_sums.push(statistic.total - present);
            }
        }
        if stats.needs_medians() {
            if self.thresholds == Thresholds::Random && low < high {
                // Leave only two distinct codes, so that the drawn threshold is the only one.
                let threshold = low + rng.below((high - low) as usize) as i32;
                let present = codes[..len].iter_mut().filter(|code| **code != missing_code);
                present.for_each(|code| *code = if *code <= threshold { threshold } else { high });
            }
            return medians::add_feature(
                simd,
                stats,
                &codes[..len],
                missing_code,
                source,
                &mut self.candidates,
            );
        }
        // With missing values, a threshold at `high` is a split too: present against missing.
        let grid = |shift: u32| {
            let count = ((high - low) >> shift) as usize + usize::from(has_missing);
            ThresholdGrid { low, high, shift, count }
        };
        let every_code = grid(0);
        let batch = Candidates::batch(stats);
        let n_buckets = match (self.thresholds, source.kind) {
            (Thresholds::Random, _) => {
                let drawn = (low < high).then(|| low + rng.below((high - low) as usize) as i32);
                for threshold in drawn.into_iter().chain(has_missing.then_some(high)) {
                    let mut writer = self.candidates.writer();
                    writer.thresholds()[0] = threshold.into();
                    for (index, statistic) in stats.statistics.iter().enumerate() {
                        writer.sums(index)[0] =
                            sums::at_threshold(stats, statistic, codes, threshold);
                    }
                    self.candidates.add(simd, stats, source, 1);
                }
                return;
            }
            (Thresholds::All, _) | (_, ThresholdKind::Levels { .. }) => None,
            (Thresholds::Bucketed(max_buckets), _) => {
                Some((len / ROWS_PER_BUCKET).max(MIN_BUCKETS).min(max_buckets).min(batch))
            }
        };
        let writer = self.candidates.writer();
        let count = if len <= MAX_SMALL_ROWS && len <= every_code.count {
            sums::by_comparing(simd, stats, codes, None, writer);
            len
        } else if len <= MAX_SMALL_ROWS
            || (every_code.count <= FEW_THRESHOLDS && len <= MAX_ROWS_FOR_FEW_THRESHOLDS)
        {
            sums::by_comparing(simd, stats, codes, Some(every_code), writer);
            every_code.count
        } else if let Some(n_buckets) = n_buckets {
            let grid = grid(shift_for((high - low) as u32, n_buckets as u32));
            self.buckets.of_codes(simd, stats, codes, grid, writer);
            grid.count
        } else if every_code.count < batch.min(MAX_CODES_PER_ROW * len) {
            self.buckets.of_codes(simd, stats, codes, every_code, writer);
            every_code.count
        } else {
            self.add_sorted(simd, stats, &codes[..len], source, every_code);
            return;
        };
        self.candidates.add(simd, stats, source, count);
    }

    /// Adds every threshold by sorting the rows by code and sweeping over them.
    #[simd]
    fn add_sorted<S: Simd>(
        &mut self,
        simd: S,
        stats: &RowStats<F>,
        codes: &[i32],
        source: Source,
        ThresholdGrid { low, high, .. }: ThresholdGrid,
    ) {
        // The radix sort needs fewer passes for distances from `low` than for the codes themselves.
        // Missing values are given the code just after `high`.
        let item =
            |(&code, position): (&i32, u64)| ((code.min(high + 1) - low) as u64) << 32 | position;
        self.sorted.clear();
        self.sorted.extend(codes.iter().zip(0..).map(item));
        let bits = 32..32 + bit_length((high + 1 - low) as u64);
        self.sorter.sort(&mut self.sorted, bits);
        self.sorted.iter_mut().for_each(|item| *item += (low as u64) << 32);

        let mut running_sums = vec![F::default(); stats.statistics.len()];
        let n_boundaries = codes.len() - 1;
        let batch = Candidates::batch(stats);
        for start in (0..n_boundaries).step_by(batch) {
            let items = &self.sorted[start..];
            let len = batch.min(n_boundaries - start);
            let count =
                sums::by_sweeping(stats, items, len, &mut running_sums, self.candidates.writer());
            self.candidates.add(simd, stats, source, count);
        }
    }
}

/// The smallest right shift that makes `span` less than `n_buckets`.
#[inline(always)]
fn shift_for(span: u32, n_buckets: u32) -> u32 {
    let shift = n_buckets.leading_zeros().saturating_sub(span.leading_zeros());
    shift + u32::from(span >> shift >= n_buckets)
}

/// The minimum and maximum of `codes[..len]`. It overwrites the vector of items after `len`.
#[inline(always)]
fn min_and_max<S: Simd>(simd: S, codes: &mut Buffer<i32>, len: usize) -> (i32, i32) {
    let first = S::i32s::splat(simd, codes.at(0));
    codes.store(len, first);
    let (mut low, mut high) = (first, first);
    for start in steps(len, S::i32s::LEN) {
        let vector: S::i32s = codes.load(simd, start);
        (low, high) = (low.min(vector), high.max(vector));
    }
    (low.reduce_min(), high.reduce_max())
}
