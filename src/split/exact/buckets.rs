//! The kernel for large nodes: add each row to a bucket, then accumulate the buckets.

use std::cell::Cell;

use fearless_simd::prelude::*;
use fearless_simd_macros::simd;

use super::sums::ThresholdGrid;
use crate::buffer::{Buffer, steps};
use crate::data::{Codes, RowIds};
use crate::split::FixedPoint;
use crate::split::candidates::CandidateWriter;
use crate::split::row_stats::{RowStats, SUMS, WEIGHTS};

/// The buckets of every statistic, one statistic after another. They are zero between calls.
#[derive(Default)]
pub(super) struct Buckets<F: FixedPoint>(Buffer<F>);

impl<F: FixedPoint> Buckets<F> {
    /// From gathered codes, which it overwrites. Those past the grid fall into one more bucket.
    #[simd]
    pub fn of_codes<S: Simd>(
        &mut self,
        simd: S,
        stats: &RowStats<F>,
        codes: &mut Buffer<i32>,
        grid: ThresholdGrid,
        writer: CandidateWriter<F>,
    ) {
        let (len, stride) = (stats.len, (grid.count + 1).next_multiple_of(4));
        self.0.reserve(stats.statistics.len() * stride);
        let last = S::i32s::splat(simd, grid.count as i32);
        let class_stride = if stats.by_class() { stride as i32 } else { 0 };
        for start in steps(len, S::i32s::LEN) {
            let here: S::i32s = codes.load(simd, start);
            let buckets = here.simd_gt(grid.high).select(last, (here - grid.low) >> grid.shift);
            let classes: S::i32s = stats.statistic_of.load(simd, start);
            codes.store(start, buckets + classes * class_stride);
        }
        let (buckets, weights) = (&codes[..len], &stats.arrays[WEIGHTS][..len]);
        if stats.by_class() {
            for (&bucket, &weight) in buckets.iter().zip(weights) {
                *self.0.at_mut(bucket as usize) += weight;
            }
        } else {
            for ((&bucket, &weight), &sum) in
                buckets.iter().zip(weights).zip(&stats.arrays[SUMS][..len])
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

    /// Straight from a column whose codes fit a byte, with a bucket for each.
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
        let stride = (grid.high as usize + 1).next_multiple_of(4);
        self.0.reserve(stats.statistics.len() * stride + 256);
        let mut first = 0;
        if !stats.by_class() {
            let buckets = Cell::from_mut(&mut self.0[..]).as_slice_of_cells();
            let (weights, sums) = (&buckets[..256], &buckets[stride..][..256]);
            let values = [&stats.arrays[WEIGHTS][..], &stats.arrays[SUMS][..]];
            codes.for_each_byte(rows, 0..stats.len, values, |code, [weight, sum]| {
                weights[usize::from(code)].update(|total| total + weight);
                sums[usize::from(code)].update(|total| total + sum);
            });
            first = 2;
        }
        for (index, statistic) in stats.statistics.iter().enumerate().skip(first) {
            let (buckets, values) =
                (&mut self.0[index * stride..][..256], stats.array(statistic.array));
            codes.for_each_byte(rows, statistic.rows.clone(), [values], |code, [value]| {
                buckets[usize::from(code)] += value;
            });
        }
        self.drain(simd, stats, stride, grid, writer);
    }

    #[inline(always)]
    fn drain<S: Simd>(
        &mut self,
        simd: S,
        stats: &RowStats<F>,
        stride: usize,
        grid: ThresholdGrid,
        mut writer: CandidateWriter<F>,
    ) {
        let zeros = [F::default(); 4];
        let n_statistics = stats.statistics.len();
        let statistics = self.0[..n_statistics * stride].chunks_exact_mut(stride);
        for (statistic, buckets) in statistics.enumerate() {
            let (buckets, mut before) = (buckets.as_chunks_mut::<4>().0, zeros);
            for (buckets, sums) in buckets.iter_mut().zip(writer.sums(statistic).as_chunks_mut().0)
            {
                *sums = std::mem::replace(buckets, zeros);
                F::accumulate(simd, sums, &mut before);
            }
        }
        for start in steps(grid.count, F::lanes(simd)) {
            writer.store_thresholds(start, grid.lanes::<S, F>(simd, start));
        }
    }
}
