//! The search of one node: for each feature, gather its codes and choose the kernel that suits.

use fearless_simd::prelude::*;
use fearless_simd_macros::simd;

use super::buckets::Buckets;
use super::levels::{Levels, MAX_FOR_ALL_SUBSETS, MAX_TRUSTED};
use super::medians;
use super::sums::{self, ThresholdGrid};
use crate::buffer::{Buffer, steps};
use crate::data::sort::{Sorter, bit_length};
use crate::data::{Column, RowIds, SparseColumn, Table};
use crate::model::Criterion;
use crate::rng::Rng;
use crate::split::candidates::{BestSplit, Candidates, Source, ThresholdKind};
use crate::split::{FixedPoint, RowStats};

// These decide which thresholds a bucketed search tries, so none may depend on the CPU.
/// Up to this many rows, a feature's range is not even worth finding.
const TINY: usize = 8;
/// Up to this many rows, every threshold is tried.
const SMALL: usize = 24;
/// A larger node has one bucket for this many rows, and at least this many buckets.
const ROWS_PER_BUCKET: usize = 4;
const MIN_BUCKETS: usize = 24;
/// So few thresholds fit one vector, so comparing stays fastest for more rows.
const FEW_THRESHOLDS: usize = 8;
/// With more codes than this for each row, sorting the rows is faster than a bucket for each code.
const MAX_CODES_PER_ROW: usize = 4;

/// Which thresholds of a feature are tried.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Thresholds {
    /// Every one.
    All,
    /// In a large node, at most this many, evenly spread over the ranks that the node spans.
    Bucketed(usize),
    /// One, drawn uniformly from the node's range of values.
    Random,
}

/// The node that is searched.
#[derive(Clone, Copy)]
pub(crate) struct SearchedRows<'a, F> {
    pub table: &'a Table,
    pub rows: RowIds<'a>,
    pub stats: &'a RowStats<F>,
}

/// The buffers of one thread's search.
pub(crate) struct ExactSearch<F: FixedPoint> {
    feature: FeatureSearch<F>,
    pub(in crate::split) codes: Buffer<i32>,
    /// For sparse columns: the position in the node of each row that is in it.
    position_of: Buffer<u32>,
    positions_are_known: bool,
    others: Buffer<(u32, i32)>,
    merged: RowStats<F>,
}

/// The part that works on gathered codes.
struct FeatureSearch<F: FixedPoint> {
    thresholds: Thresholds,
    shuffles_levels: bool,
    candidates: Candidates<F>,
    buckets: Buckets<F>,
    levels: Levels,
    sorted: Vec<u64>,
    sorter: Sorter,
}

impl<F: FixedPoint> ExactSearch<F> {
    pub fn new(criterion: Criterion, thresholds: Thresholds, shuffles_levels: bool) -> Self {
        let (candidates, buckets, levels, sorted, sorter) = Default::default();
        let feature = FeatureSearch {
            thresholds,
            shuffles_levels,
            candidates,
            buckets,
            levels,
            sorted,
            sorter,
        };
        let (codes, position_of, others) = Default::default();
        let merged = RowStats::new(criterion);
        Self { feature, codes, position_of, positions_are_known: false, others, merged }
    }

    #[inline(always)]
    pub fn start(&mut self, node: &RowStats<F>) {
        self.codes.reserve(node.len);
        self.positions_are_known = false;
        self.restart(node);
    }

    /// Chooses between one random threshold of each feature to come, and every threshold.
    #[inline(always)]
    pub(in crate::split) fn set_random(&mut self, is_random: bool) {
        self.feature.thresholds = if is_random { Thresholds::Random } else { Thresholds::All };
    }

    /// Forgets the candidates, but stays in the node.
    #[inline(always)]
    pub fn restart(&mut self, node: &RowStats<F>) {
        self.feature.candidates.start(node);
    }

    /// Sets the next feature's monotone constraint: 1 for increasing, −1 for decreasing, 0 for none.
    #[inline(always)]
    pub fn set_direction<S: Simd>(&mut self, simd: S, node: &RowStats<F>, direction: Option<&i8>) {
        if let Some(&direction) = direction {
            self.feature.candidates.set_direction(simd, node, direction);
        }
    }

    /// Adds a feature's candidates. `others` is as in [`RowStats::merge_default_rows`], if that is known.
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
        // Two levels have one split, which a threshold of their codes finds faster.
        let is_ordered =
            column.levels.is_none() || (column.is_binary() && self.feature.is_bucketed());
        let is_plain = is_ordered
            && column.is_plain
            && self.feature.thresholds != Thresholds::Random
            && !node.needs_each_row();
        if is_plain && node.len <= TINY {
            table.codes(column, node.len).gather(rows, &mut self.codes);
            sums::by_comparing(simd, node, &self.codes, None, self.feature.candidates.writer());
            self.feature.candidates.add(simd, node, source, node.len);
            return;
        }
        if is_plain && self.feature.reads_directly(column.largest, node) {
            let FeatureSearch { buckets, candidates, .. } = &mut self.feature;
            let grid = ThresholdGrid {
                low: 0,
                high: column.largest,
                shift: 0,
                count: column.largest as usize,
            };
            let codes = table.codes(column, node.len);
            buckets.of_bytes(simd, node, codes, rows, grid, candidates.writer());
            candidates.add(simd, node, source, grid.count);
            return;
        }
        let stats = match (&column.sparse, others) {
            (Some(sparse), Some(others)) if !node.needs_each_row() => {
                self.merge_known_default_rows(simd, node, sparse.common, others);
                &self.merged
            }
            (Some(sparse), _) if sparse.others.len() < node.len && !node.needs_each_row() => {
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

    /// Adds the candidates of a categorical feature whose codes are in place already.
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

    /// Scores what has been added, and says whether any split is valid.
    #[inline(always)]
    pub fn has_split<S: Simd>(&mut self, simd: S, node: &RowStats<F>) -> bool {
        self.feature.candidates.score(simd, node)
    }

    /// The best split that [`Self::has_split`] has seen.
    #[inline(always)]
    pub fn choice(&self, table: &Table, node: &RowStats<F>) -> Option<BestSplit> {
        self.feature.candidates.choice(node, table)
    }

    #[simd]
    fn merge_known_default_rows<S: Simd>(
        &mut self,
        simd: S,
        node: &RowStats<F>,
        common: i32,
        others: &[(u32, i32)],
    ) {
        self.merged.merge_default_rows(simd, node, common, others, &mut self.codes);
    }

    /// Visits only the rows that lack the common code. `false` if the node has none of them.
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
        let (mut count, last) = (0, rows.len() - 1);
        for &(row, code) in &sparse.others {
            // Positions left by other nodes are never cleared: they point at another row.
            let position = (self.position_of.at(row as usize) as usize).min(last);
            *self.others.at_mut(count) = (position as u32, code);
            count += usize::from(rows[position] == row as i32);
        }
        if count > 0 {
            let others = &mut self.others[..count];
            others.sort_unstable_by_key(|&(position, _)| position);
            self.merged.merge_default_rows(simd, node, sparse.common, others, &mut self.codes);
        }
        count > 0
    }
}

impl<F: FixedPoint> FeatureSearch<F> {
    #[inline(always)]
    fn is_bucketed(&self) -> bool {
        matches!(self.thresholds, Thresholds::Bucketed(_))
    }

    /// Whether the node is large enough to give each of a column's codes a bucket, without first finding
    /// the range of codes that it has.
    #[inline(always)]
    fn reads_directly(&self, largest: i32, node: &RowStats<F>) -> bool {
        let most =
            if let Thresholds::Bucketed(most) = self.thresholds { most.min(256) } else { 256 };
        let n_codes = largest as usize + 1;
        n_codes <= most && node.len >= (n_codes + 16) * node.statistics.len() / 2
    }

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
        let n_levels = self.levels.collect(&mut codes[..stats.len], column.largest);
        if n_levels < 2 {
            return;
        }
        let (random, positions) = (self.thresholds == Thresholds::Random, &mut codes[..stats.len]);
        let max_for_subsets = match stats.scoring.n_scored {
            _ if random || stats.needs_each_row() => 0,
            3.. => MAX_FOR_ALL_SUBSETS,
            _ if self.is_bucketed() => MAX_TRUSTED,
            _ => 0,
        };
        let (start, len) = (self.candidates.orders.len() as u32, n_levels as u32);
        let is_subsets = n_levels <= max_for_subsets;
        let source = Source { kind: ThresholdKind::Levels { start, len, is_subsets }, ..source };
        let (is_bucketed, levels) = (self.is_bucketed(), &mut self.levels);
        if is_subsets && is_bucketed {
            // Only an exact search must break ties alike for any order of the rows.
            self.candidates.orders.extend(&levels.present);
        } else {
            if !random {
                levels.find_means(stats, positions);
            }
            if random
                || (self.shuffles_levels
                    && !is_subsets
                    && levels.seem_alike(stats, positions, column))
            {
                levels.draw_means(rng);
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
        let (low, mut high) = range(simd, codes, len);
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
        if stats.needs_each_row() {
            if self.thresholds == Thresholds::Random && low < high {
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
        let (every_code, batch) = (grid(0), Candidates::batch(stats));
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
            (Thresholds::Bucketed(most), _) => {
                Some((len / ROWS_PER_BUCKET).max(MIN_BUCKETS).min(most).min(batch))
            }
        };
        let writer = self.candidates.writer();
        let count = if len <= SMALL && len <= every_code.count {
            sums::by_comparing(simd, stats, codes, None, writer);
            len
        } else if len <= SMALL
            || (every_code.count <= FEW_THRESHOLDS && len <= FEW_THRESHOLDS * SMALL)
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

    #[simd]
    fn add_sorted<S: Simd>(
        &mut self,
        simd: S,
        stats: &RowStats<F>,
        codes: &[i32],
        source: Source,
        ThresholdGrid { low, high, .. }: ThresholdGrid,
    ) {
        // Sorting distances from `low` takes fewer digits. Missing values come just after `high`.
        let item =
            |(&code, position): (&i32, u64)| ((code.min(high + 1) - low) as u64) << 32 | position;
        self.sorted.clear();
        self.sorted.extend(codes.iter().zip(0..).map(item));
        let bits = 32..32 + bit_length((high + 1 - low) as u64);
        self.sorter.sort(&mut self.sorted, bits);
        self.sorted.iter_mut().for_each(|item| *item += (low as u64) << 32);

        let mut before = vec![F::default(); stats.statistics.len()];
        let (n_steps, batch) = (codes.len() - 1, Candidates::batch(stats));
        for start in (0..n_steps).step_by(batch) {
            let (items, len) = (&self.sorted[start..], batch.min(n_steps - start));
            let count = sums::by_sweeping(stats, items, len, &mut before, self.candidates.writer());
            self.candidates.add(simd, stats, source, count);
        }
    }
}

/// The least shift that takes `span` below `n_buckets`.
#[inline(always)]
fn shift_for(span: u32, n_buckets: u32) -> u32 {
    let shift = n_buckets.leading_zeros().saturating_sub(span.leading_zeros());
    shift + u32::from(span >> shift >= n_buckets)
}

/// The least and the greatest of `codes[..len]`. It fills the slack with one of them.
#[inline(always)]
fn range<S: Simd>(simd: S, codes: &mut Buffer<i32>, len: usize) -> (i32, i32) {
    let first = S::i32s::splat(simd, codes.at(0));
    codes.store(len, first);
    let (mut low, mut high) = (first, first);
    for start in steps(len, S::i32s::LEN) {
        let vector: S::i32s = codes.load(simd, start);
        (low, high) = (low.min(vector), high.max(vector));
    }
    (low.reduce_min(), high.reduce_max())
}
