//! The kernels that find each statistic's sum to the left of each threshold.
//!
//! In all of them, `codes` has a code for each row, and padding for a whole vector after those.

use fearless_simd::prelude::*;

use super::levels::MAX_SUBSET_LEVELS;
use crate::buffer::{Buffer, steps};
use crate::simd::lane_numbers;
use crate::split::FixedPoint;
use crate::split::candidates::CandidateWriter;
use crate::split::row_stats::{RowStats, Statistic, TARGETS, WEIGHTS};

/// `count` evenly spaced thresholds. They divide the codes from `low` on into buckets of `1 <<
/// shift` codes: each is the last code of its bucket, but at most `high`.
#[derive(Clone, Copy)]
pub(in crate::split) struct ThresholdGrid {
    pub low: i32,
    pub high: i32,
    pub shift: u32,
    pub count: usize,
}

impl ThresholdGrid {
    /// One vector of thresholds, from the one with index `start`.
    #[inline(always)]
    pub fn lanes<S: Simd, F: FixedPoint>(self, simd: S, start: usize) -> F::Ints<S> {
        let bucket_numbers = lane_numbers::<S, F::Ints<S>>(simd) + F::from(start as i32 + 1);
        ((bucket_numbers << self.shift) + F::from(self.low - 1)).min(F::from(self.high))
    }
}

/// Compares every row with every threshold, with a threshold in each lane. It needs no branch and
/// no sort, so it is fastest for few rows or few thresholds. Without a grid, the thresholds are the
/// rows' own codes.
#[inline(always)]
pub(super) fn by_comparing<S: Simd, F: FixedPoint>(
    simd: S,
    stats: &RowStats<F>,
    codes: &Buffer<i32>,
    grid: Option<ThresholdGrid>,
    mut writer: CandidateWriter<F>,
) {
    let zero = F::splat(simd, F::default());
    let len = stats.len;
    let weights = &stats.arrays[WEIGHTS][..len];
    for start in steps(grid.map_or(len, |grid| grid.count), F::lanes(simd)) {
        let thresholds = match grid {
            Some(grid) => grid.lanes::<S, F>(simd, start),
            None => F::widen(simd, codes, start),
        };
        writer.store_thresholds(start, thresholds);
        let codes = &codes[..len];
        let mut weight = zero;
        if stats.has_classes() {
            let (same_class_mask, statistic_of) =
                (&stats.same_class_mask[..len], &stats.statistic_of[..len]);
            for row in steps(len, 1) {
                // The sum restarts at each class, and the class's last row stores its final sum.
                weight &= same_class_mask[row];
                weight += if_left(simd, codes[row], thresholds, weights[row]);
                writer.store_sums(statistic_of[row] as usize, start, weight);
            }
        } else {
            let targets = &stats.arrays[TARGETS][..len];
            let mut sum = zero;
            for row in steps(len, 1) {
                weight += if_left(simd, codes[row], thresholds, weights[row]);
                sum += if_left(simd, codes[row], thresholds, targets[row]);
            }
            writer.store_sums(0, start, weight);
            writer.store_sums(1, start, sum);
        }
        for statistic in stats.first_extra()..stats.statistics.len() {
            let values = &stats.array(stats.statistics[statistic].array)[..len];
            let mut sum = zero;
            for row in steps(len, 1) {
                sum += if_left(simd, codes[row], thresholds, values[row]);
            }
            writer.store_sums(statistic, start, sum);
        }
    }
}

/// `value` in the lanes whose threshold sends `code` left, and zero in the others.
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

/// Sweeps `sorted[..len]`, and writes a candidate wherever the next item's code differs. Returns
/// the number of candidates.
///
/// Each item has a row's code in its high half and its position in its low half. `running_sums`
/// carries each statistic's sum from one call to the next.
pub(super) fn by_sweeping<F: FixedPoint>(
    stats: &RowStats<F>,
    sorted: &[u64],
    len: usize,
    running_sums: &mut [F],
    mut writer: CandidateWriter<F>,
) -> usize {
    let items = || sorted[..=len].windows(2).map(|pair| (pair[0], pair[0] >> 32 != pair[1] >> 32));
    for (index, (statistic, running_sum)) in stats.statistics.iter().zip(running_sums).enumerate() {
        let (values, sums) = (stats.values(statistic), writer.sums(index));
        let mut sum = *running_sum;
        let mut count = 0;
        for (item, is_threshold) in items() {
            let position = (item as u32 as usize).wrapping_sub(statistic.rows.start);
            // A row of another class adds zero. The classes of neighbouring rows are unpredictable,
            // so this must not branch.
            let value = values[position.min(values.len() - 1)];
            sum += std::hint::select_unpredictable(position < values.len(), value, F::default());
            sums[count] = sum;
            count += usize::from(is_threshold);
        }
        *running_sum = sum;
    }
    items().fold(0, |count, (item, is_threshold)| {
        writer.thresholds()[count] = ((item >> 32) as i32).into();
        count + usize::from(is_threshold)
    })
}

/// One statistic's sum to the left of one threshold. The compiler vectorises it over the rows.
#[inline(always)]
pub(super) fn at_threshold<F: FixedPoint>(
    stats: &RowStats<F>,
    statistic: &Statistic<F>,
    codes: &[i32],
    threshold: i32,
) -> F {
    let pairs = codes[statistic.rows.clone()].iter().zip(stats.values(statistic));
    let zero = F::default();
    pairs.fold(zero, |sum, (&code, &value)| sum + if code <= threshold { value } else { zero })
}

/// Writes a candidate for every way to divide the codes `0..n_levels` in two, and returns their
/// number. Each threshold is the bit mask of the left levels. The last level stays on the right,
/// since a mirror image is the same split.
#[inline(always)]
pub(super) fn of_subsets<F: FixedPoint>(
    stats: &RowStats<F>,
    codes: &[i32],
    n_levels: usize,
    mut writer: CandidateWriter<F>,
) -> usize {
    let count = 1 << (n_levels - 1);
    for (index, statistic) in stats.statistics.iter().enumerate() {
        let mut level_sums = [F::default(); MAX_SUBSET_LEVELS];
        for (&code, &value) in codes[statistic.rows.clone()].iter().zip(stats.values(statistic)) {
            level_sums[code as usize] += value;
        }
        let sums = &mut writer.sums(index)[..count];
        sums[0] = F::default();
        for (level, &value) in level_sums[..n_levels - 1].iter().enumerate() {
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
