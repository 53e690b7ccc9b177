//! The candidates of one feature, from its codes: choosing the kernel that suits the node's size.

use fearless_simd::prelude::*;
use fearless_simd_macros::simd;

use super::Thresholds;
use super::buckets::{Buckets, N_BYTE_CODES};
use super::levels::{Levels, MAX_SUBSET_LEVELS, MAX_UNSHUFFLED_LEVELS};
use super::medians;
use super::sums::{self, ThresholdGrid};
use crate::buffer::{Buffer, steps};
use crate::data::Column;
use crate::data::sort::{Sorter, bit_length};
use crate::rng::Rng;
use crate::split::candidates::{Candidates, Source, ThresholdKind};
use crate::split::{FixedPoint, RowStats};

/// Up to this many rows, each row's code is tried as a threshold without first finding their range.
pub(super) const MAX_TINY_ROWS: usize = 8;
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

/// The part of the workspace that turns one feature's gathered codes into candidates.
pub(super) struct FeatureSearch<F: FixedPoint> {
    pub thresholds: Thresholds,
    /// Whether levels whose means differ only by noise are put in a random order.
    pub shuffles_levels: bool,
    pub candidates: Candidates<F>,
    pub buckets: Buckets<F>,
    pub levels: Levels,
    /// Each item has a row's code in its high half and its position in its low half.
    pub sorted: Vec<u64>,
    pub sorter: Sorter,
}

impl<F: FixedPoint> FeatureSearch<F> {
    #[inline(always)]
    pub fn is_bucketed(&self) -> bool {
        matches!(self.thresholds, Thresholds::Bucketed(_))
    }

    /// Whether the node is large enough to give each of a column's codes a bucket. That saves
    /// gathering the node's codes and finding their range.
    #[inline(always)]
    pub fn buckets_every_code(&self, max_code: i32, node: &RowStats<F>) -> bool {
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
    pub fn add_levels<S: Simd>(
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
    pub fn add_ordered<S: Simd>(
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
