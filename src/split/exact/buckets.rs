//! The kernel for large nodes: add each row to a bucket, then take the buckets' running totals.

use std::cell::Cell;

use fearless_simd::prelude::*;
use fearless_simd_macros::simd;

use super::sums::ThresholdGrid;
use crate::buffer::{Buffer, steps};
use crate::data::{Codes, RowIds};
use crate::split::FixedPoint;
use crate::split::candidates::CandidateWriter;
use crate::split::row_stats::{RowStats, TARGETS, WEIGHTS};

/// The codes that fit a byte. A slice of this many buckets needs no bounds check on a byte index.
pub(super) const N_BYTE_CODES: usize = 256;
/// [`FixedPoint::prefix_sums`] takes this many buckets at a time.
const BLOCK: usize = 4;

/// The buckets of every statistic, one statistic after another. They are zero between calls.
#[derive(Default)]
pub(super) struct Buckets<F: FixedPoint>(Buffer<F>);

impl<F: FixedPoint> Buckets<F> {
    /// Writes the grid's candidates from gathered codes, which it overwrites. Codes above the grid,
    /// such as missing values, fall into one extra bucket.
    #[simd]
    pub fn of_codes<S: Simd>(
        &mut self,
        simd: S,
        stats: &RowStats<F>,
        codes: &mut Buffer<i32>,
        grid: ThresholdGrid,
        writer: CandidateWriter<F>,
    ) {
        let len = stats.len;
        let stride = (grid.count + 1).next_multiple_of(BLOCK);
        self.0.reserve(stats.statistics.len() * stride);
        let last = S::i32s::splat(simd, grid.count as i32);
        let class_stride = if stats.has_classes() { stride as i32 } else { 0 };
        // Replace each code by the index of its bucket, among those of the row's class if any.
        for start in steps(len, S::i32s::LEN) {
            let row_codes: S::i32s = codes.load(simd, start);
            let buckets =
                row_codes.simd_gt(grid.high).select(last, (row_codes - grid.low) >> grid.shift);
            let classes: S::i32s = stats.statistic_of.load(simd, start);
            codes.store(start, buckets + classes * class_stride);
        }
        let (buckets, weights) = (&codes[..len], &stats.arrays[WEIGHTS][..len]);
        if stats.has_classes() {
            for (&bucket, &weight) in buckets.iter().zip(weights) {
                *self.0.at_mut(bucket as usize) += weight;
            }
        } else {
            for ((&bucket, &weight), &sum) in
                buckets.iter().zip(weights).zip(&stats.arrays[TARGETS][..len])
            {
                *self.0.at_mut(bucket as usize) += weight;
                *self.0.at_mut(stride + bucket as usize) += sum;
            }
        }
        for statistic in stats.first_extra()..stats.statistics.len() {
            let first = (statistic * stride) as i32;
            let positions = buckets.iter().zip(&stats.statistic_of[..len]);
            for ((&bucket, &class), &value) in
                positions.zip(stats.values(&stats.statistics[statistic]))
            {
                *self.0.at_mut((first + bucket - class * class_stride) as usize) += value;
            }
        }
        self.drain(simd, stats, stride, grid, writer);
    }

    /// Writes the grid's candidates straight from a column whose codes fit a byte, with a bucket
    /// for each code.
    #[simd]
    pub fn of_bytes<S: Simd>(
        &mut self,
        simd: S,
        stats: &RowStats<F>,
        codes: Codes,
        rows: RowIds,
        grid: ThresholdGrid,
        writer: CandidateWriter<F>,
    ) {
        let stride = (grid.high as usize + 1).next_multiple_of(BLOCK);
        self.0.reserve(stats.statistics.len() * stride + N_BYTE_CODES);
        let mut first = 0;
        if !stats.has_classes() {
            let buckets = Cell::from_mut(&mut self.0[..]).as_slice_of_cells();
            let (weights, sums) = (&buckets[..N_BYTE_CODES], &buckets[stride..][..N_BYTE_CODES]);
            let values = [&stats.arrays[WEIGHTS][..], &stats.arrays[TARGETS][..]];
            codes.for_each_byte(rows, 0..stats.len, values, |code, [weight, sum]| {
                weights[usize::from(code)].update(|total| total + weight);
                sums[usize::from(code)].update(|total| total + sum);
            });
            first = 2;
        }
        for (index, statistic) in stats.statistics.iter().enumerate().skip(first) {
            let buckets = &mut self.0[index * stride..][..N_BYTE_CODES];
            let values = stats.array(statistic.array);
            codes.for_each_byte(rows, statistic.rows.clone(), [values], |code, [value]| {
                buckets[usize::from(code)] += value;
            });
        }
        self.drain(simd, stats, stride, grid, writer);
    }

    /// Writes the grid's thresholds and the buckets' running totals, and zeroes the buckets.
    #[inline(always)]
    fn drain<S: Simd>(
        &mut self,
        simd: S,
        stats: &RowStats<F>,
        stride: usize,
        grid: ThresholdGrid,
        mut writer: CandidateWriter<F>,
    ) {
        let zeros = [F::default(); BLOCK];
        let n_statistics = stats.statistics.len();
        let statistics = self.0[..n_statistics * stride].chunks_exact_mut(stride);
        for (statistic, buckets) in statistics.enumerate() {
            let buckets = buckets.as_chunks_mut::<BLOCK>().0;
            let mut carry = zeros;
            for (buckets, sums) in buckets.iter_mut().zip(writer.sums(statistic).as_chunks_mut().0)
            {
                *sums = std::mem::replace(buckets, zeros);
                F::prefix_sums(simd, sums, &mut carry);
            }
        }
        for start in steps(grid.count, F::lanes(simd)) {
            writer.store_thresholds(start, grid.lanes::<S, F>(simd, start));
        }
    }
}
