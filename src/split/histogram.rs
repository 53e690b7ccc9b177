//! The kernel for large nodes: add each point to a bucket, then accumulate the buckets.

use std::cell::Cell;

use fearless_simd::prelude::*;
use fearless_simd_macros::simd;

use super::Fixed;
use super::candidates::Room;
use super::points::{Points, SUMS, WEIGHTS};
use super::sums::Cuts;
use crate::buffer::{Buffer, steps};
use crate::data::{Codes, RowIds};

/// The buckets of every channel, one channel after another. They are zero between calls.
#[derive(Default)]
pub(super) struct Histogram<F: Fixed>(Buffer<F>);

impl<F: Fixed> Histogram<F> {
    /// From gathered codes, which it overwrites. Those past the grid fall into one more bucket.
    #[simd]
    pub fn of_codes<S: Simd>(
        &mut self,
        simd: S,
        points: &Points<F>,
        codes: &mut Buffer<i32>,
        grid: Cuts,
        room: Room<F>,
    ) {
        let (len, stride) = (points.len, (grid.count + 1).next_multiple_of(4));
        self.0.make_room(points.channels.len() * stride);
        let last = S::i32s::splat(simd, grid.count as i32);
        let class_stride = if points.by_class() { stride as i32 } else { 0 };
        for start in steps(len, S::i32s::LEN) {
            let here: S::i32s = codes.load(simd, start);
            let buckets = here.simd_gt(grid.high).select(last, (here - grid.low) >> grid.shift);
            let classes: S::i32s = points.channel_of.load(simd, start);
            codes.store(start, buckets + classes * class_stride);
        }
        let (buckets, weights) = (&codes[..len], &points.layers[WEIGHTS][..len]);
        if points.by_class() {
            for (&bucket, &weight) in buckets.iter().zip(weights) {
                *self.0.at_mut(bucket as usize) += weight;
            }
        } else {
            for ((&bucket, &weight), &sum) in
                buckets.iter().zip(weights).zip(&points.layers[SUMS][..len])
            {
                *self.0.at_mut(bucket as usize) += weight;
                *self.0.at_mut(stride + bucket as usize) += sum;
            }
        }
        for channel in points.first_further()..points.channels.len() {
            let first = (channel * stride) as i32;
            let places = buckets.iter().zip(&points.channel_of[..len]);
            for ((&bucket, &class), &amount) in
                places.zip(points.amounts(&points.channels[channel]))
            {
                *self.0.at_mut((first + bucket - class * class_stride) as usize) += amount;
            }
        }
        self.drain(simd, points, stride, grid, room);
    }

    /// Straight from a column whose codes fit a byte, with a bucket for each.
    #[simd]
    pub fn of_bytes<S: Simd>(
        &mut self,
        simd: S,
        points: &Points<F>,
        column: (Codes, RowIds),
        grid: Cuts,
        room: Room<F>,
    ) {
        let ((codes, rows), stride) = (column, (grid.high as usize + 1).next_multiple_of(4));
        self.0.make_room(points.channels.len() * stride + 256);
        let mut first = 0;
        if !points.by_class() {
            let buckets = Cell::from_mut(&mut self.0[..]).as_slice_of_cells();
            let (weights, sums) = (&buckets[..256], &buckets[stride..][..256]);
            let amounts = [&points.layers[WEIGHTS][..], &points.layers[SUMS][..]];
            codes.for_each_byte(rows, 0..points.len, amounts, |code, [weight, sum]| {
                weights[usize::from(code)].update(|total| total + weight);
                sums[usize::from(code)].update(|total| total + sum);
            });
            first = 2;
        }
        for (index, channel) in points.channels.iter().enumerate().skip(first) {
            let (buckets, amounts) =
                (&mut self.0[index * stride..][..256], points.layer(channel.layer));
            codes.for_each_byte(rows, channel.points.clone(), [amounts], |code, [amount]| {
                buckets[usize::from(code)] += amount;
            });
        }
        self.drain(simd, points, stride, grid, room);
    }

    #[inline(always)]
    fn drain<S: Simd>(
        &mut self,
        simd: S,
        points: &Points<F>,
        stride: usize,
        grid: Cuts,
        mut room: Room<F>,
    ) {
        let zeros = [F::default(); 4];
        let n_channels = points.channels.len();
        let channels = self.0[..n_channels * stride].chunks_exact_mut(stride);
        for (channel, buckets) in channels.enumerate() {
            let (buckets, mut before) = (buckets.as_chunks_mut::<4>().0, zeros);
            for (buckets, sums) in buckets.iter_mut().zip(room.sums(channel).as_chunks_mut().0) {
                *sums = std::mem::replace(buckets, zeros);
                F::accumulate(simd, sums, &mut before);
            }
        }
        for start in steps(grid.count, F::lanes(simd)) {
            room.store_cuts(start, grid.lanes::<S, F>(simd, start));
        }
    }
}
