//! The kernels that find each statistic's sum to the left of each threshold.
//! `codes` has a code for each row, and slack after them.

use fearless_simd::prelude::*;

use super::levels::MAX_FOR_ALL_SUBSETS;
use crate::buffer::{Buffer, steps};
use crate::simd::lane_numbers;
use crate::split::FixedPoint;
use crate::split::candidates::CandidateWriter;
use crate::split::row_stats::{RowStats, SUMS, Statistic, WEIGHTS};

/// `count` thresholds, each `1 << shift` codes after the last, of which the first keeps `low` left.
#[derive(Clone, Copy)]
pub(in crate::split) struct ThresholdGrid {
    pub low: i32,
    pub high: i32,
    pub shift: u32,
    pub count: usize,
}

impl ThresholdGrid {
    #[inline(always)]
    pub fn lanes<S: Simd, F: FixedPoint>(self, simd: S, start: usize) -> F::Ints<S> {
        let numbers = lane_numbers::<S, F::Ints<S>>(simd) + F::from(start as i32 + 1);
        ((numbers << self.shift) + F::from(self.low - 1)).min(F::from(self.high))
    }
}

/// Compares every row with every threshold, a threshold in each lane. It has no branch and no sort, so it
/// is fastest for few rows or few thresholds. Without a grid, the thresholds are the rows' own codes.
#[inline(always)]
pub(super) fn by_comparing<S: Simd, F: FixedPoint>(
    simd: S,
    stats: &RowStats<F>,
    codes: &Buffer<i32>,
    grid: Option<ThresholdGrid>,
    mut writer: CandidateWriter<F>,
) {
    let (zero, len) = (F::splat(simd, F::default()), stats.len);
    let weights = &stats.arrays[WEIGHTS][..len];
    for start in steps(grid.map_or(len, |grid| grid.count), F::lanes(simd)) {
        let thresholds = match grid {
            Some(grid) => grid.lanes::<S, F>(simd, start),
            None => F::widen(simd, codes, start),
        };
        writer.store_thresholds(start, thresholds);
        let (codes, mut weight) = (&codes[..len], zero);
        if stats.by_class() {
            let (continues, statistic_of) = (&stats.continues[..len], &stats.statistic_of[..len]);
            for row in steps(len, 1) {
                weight &= continues[row];
                weight += if_left(simd, codes[row], thresholds, weights[row]);
                writer.store_sums(statistic_of[row] as usize, start, weight);
            }
        } else {
            let (targets, mut sum) = (&stats.arrays[SUMS][..len], zero);
            for row in steps(len, 1) {
                weight += if_left(simd, codes[row], thresholds, weights[row]);
                sum += if_left(simd, codes[row], thresholds, targets[row]);
            }
            writer.store_sums(0, start, weight);
            writer.store_sums(1, start, sum);
        }
        for statistic in stats.first_extra()..stats.statistics.len() {
            let (values, mut sum) = (&stats.array(stats.statistics[statistic].array)[..len], zero);
            for row in steps(len, 1) {
                sum += if_left(simd, codes[row], thresholds, values[row]);
            }
            writer.store_sums(statistic, start, sum);
        }
    }
}

#[inline(always)]
fn if_left<S: Simd, F: FixedPoint>(
    simd: S,
    code: i32,
    thresholds: F::Ints<S>,
    value: F,
) -> F::Ints<S> {
    let is_right = F::splat(simd, code.into()).simd_gt(thresholds);
    is_right.select(F::splat(simd, F::default()), F::splat(simd, value))
}

/// Sweeps `sorted[..len]`, items of code and position, with a threshold wherever the next item's code
/// differs. `before` holds each statistic's sum over earlier items. Returns how many thresholds it made.
pub(super) fn by_sweeping<F: FixedPoint>(
    stats: &RowStats<F>,
    sorted: &[u64],
    len: usize,
    before: &mut [F],
    mut writer: CandidateWriter<F>,
) -> usize {
    let steps = || sorted[..=len].windows(2).map(|pair| (pair[0], pair[0] >> 32 != pair[1] >> 32));
    for (index, (statistic, before)) in stats.statistics.iter().zip(before).enumerate() {
        let (values, sums) = (stats.values(statistic), writer.sums(index));
        let (mut sum, mut count, none) = (*before, 0, F::default());
        for (item, is_threshold) in steps() {
            let position = (item as u32 as usize).wrapping_sub(statistic.rows.start);
            // Chosen without a branch: the classes of neighbouring rows are unpredictable.
            let value = values[position.min(values.len() - 1)];
            sum += std::hint::select_unpredictable(position < values.len(), value, none);
            sums[count] = sum;
            count += usize::from(is_threshold);
        }
        *before = sum;
    }
    steps().fold(0, |count, (item, is_threshold)| {
        writer.thresholds()[count] = ((item >> 32) as i32).into();
        count + usize::from(is_threshold)
    })
}

/// One statistic's sum for one threshold, a row in each lane.
#[inline(always)]
pub(super) fn at_threshold<F: FixedPoint>(
    stats: &RowStats<F>,
    statistic: &Statistic<F>,
    codes: &[i32],
    threshold: i32,
) -> F {
    let pairs = codes[statistic.rows.clone()].iter().zip(stats.values(statistic));
    let none = F::default();
    pairs.fold(none, |sum, (&code, &value)| sum + if code <= threshold { value } else { none })
}

/// Every way to divide codes `0..n_levels` in two, each as the bit mask of one side.
/// The last level stays on the right, since a mirror image is the same split.
#[inline(always)]
pub(super) fn of_subsets<F: FixedPoint>(
    stats: &RowStats<F>,
    codes: &[i32],
    n_levels: usize,
    mut writer: CandidateWriter<F>,
) -> usize {
    let count = 1 << (n_levels - 1);
    for (index, statistic) in stats.statistics.iter().enumerate() {
        let mut of_level = [F::default(); MAX_FOR_ALL_SUBSETS];
        for (&code, &value) in codes[statistic.rows.clone()].iter().zip(stats.values(statistic)) {
            of_level[code as usize] += value;
        }
        let sums = &mut writer.sums(index)[..count];
        sums[0] = F::default();
        for (level, &value) in of_level[..n_levels - 1].iter().enumerate() {
            let (without, with) = sums.split_at_mut(1 << level);
            with.iter_mut().zip(without).for_each(|(with, without)| *with = *without + value);
        }
    }
    writer.thresholds()[..count]
        .iter_mut()
        .zip(0..)
        .for_each(|(threshold, mask)| *threshold = F::from(mask));
    count
}
