//! The kernel for absolute error, which no sums can score: a running median is kept along the rows.
//!
//! A candidate's gain takes the place of its first target's sum.

use std::collections::BinaryHeap;

use fearless_simd::Simd;

use crate::data::key;
use crate::split::FixedPoint;
use crate::split::candidates::{Candidates, Source, ThresholdKind};
use crate::split::row_stats::{RowStats, SUMS, Statistic, WEIGHTS};

/// Adds every threshold of `codes`, in which `missing_code` is a missing value.
pub(super) fn add_feature<S: Simd, F: FixedPoint>(
    simd: S,
    stats: &RowStats<F>,
    codes: &[i32],
    missing_code: i32,
    source: Source,
    candidates: &mut Candidates<F>,
) {
    let mut order: Vec<_> = (0..codes.len()).collect();
    order.sort_unstable_by_key(|&row| (codes[row], row));
    let n_missing = codes.iter().filter(|&&code| code == missing_code).count();
    for left in [false, true].into_iter().take(1 + usize::from(n_missing > 0)) {
        order.rotate_right(if left { n_missing } else { 0 });
        let kind =
            if n_missing > 0 { ThresholdKind::CodesAndMissing { left } } else { source.kind };
        let before = sweep(stats, order.iter().copied());
        let after = sweep(stats, order.iter().copied().rev());
        let (whole, mut weight) = (before[order.len() - 1].error, F::default());
        for (position, pair) in order.windows(2).enumerate() {
            weight += stats.array(WEIGHTS)[pair[0]];
            let (left, right) = (before[position], after[order.len() - 2 - position]);
            let is_against = (left.median - right.median) * f64::from(candidates.direction) > 0.0;
            if [codes[pair[1]], missing_code].contains(&codes[pair[0]]) || is_against {
                continue;
            }
            let mut writer = candidates.writer();
            writer.thresholds()[0] = codes[pair[0]].into();
            writer.sums(WEIGHTS)[0] = weight;
            writer.sums(SUMS)[0] = F::wrap((whole - left.error - right.error).max(0.0) as i64);
            if stats.counts_rows() {
                writer.sums(stats.scoring.n_scored)[0] = F::wrap(position as i64 + 1);
            }
            candidates.add_as_given(simd, stats, Source { kind, ..source }, 1);
        }
    }
}

/// For the rows so far: their absolute error, averaged over the targets, and the last target's median.
#[derive(Clone, Copy, Default)]
struct Fit {
    error: f64,
    median: f64,
}

fn sweep<F: FixedPoint>(
    stats: &RowStats<F>,
    order: impl Iterator<Item = usize> + Clone,
) -> Vec<Fit> {
    let (targets, mut fits) =
        (&stats.statistics[1..stats.scoring.n_scored], vec![Fit::default(); stats.len]);
    for Statistic { array, .. } in targets {
        let values = |row: usize| [WEIGHTS, *array].map(|array| stats.array(array)[row].as_());
        // The lower half has the median on top. `excess` is its weight and sum, less the upper's.
        let (mut lower, mut upper, mut excess) = (BinaryHeap::new(), BinaryHeap::new(), [0i64; 2]);
        let shift = |excess: &mut [i64; 2], row, times: i64| {
            excess.iter_mut().zip(values(row)).for_each(|(total, part)| *total += times * part);
        };
        for (fit, row) in fits.iter_mut().zip(order.clone()) {
            let [weight, sum] = values(row);
            let value = key::of(sum as f64 / weight as f64);
            if lower.peek().is_some_and(|&(median, _)| value > median) {
                upper.push((-value, row));
                shift(&mut excess, row, -1);
            } else {
                lower.push((value, row));
                shift(&mut excess, row, 1);
            }
            while excess[0] < 0
                && let Some((negated, row)) = upper.pop()
            {
                lower.push((-negated, row));
                shift(&mut excess, row, 2);
            }
            while let Some(&(value, row)) = lower.peek()
                && excess[0] >= 2 * values(row)[0]
            {
                lower.pop();
                upper.push((-value, row));
                shift(&mut excess, row, -2);
            }
            fit.median = lower.peek().map_or(0.0, |&(value, _)| key::value(value));
            if excess[0] == 0
                && let Some(&(negated, _)) = upper.peek()
            {
                fit.median = (fit.median + key::value(-negated)) / 2.0;
            }
            fit.error += (fit.median * excess[0] as f64 - excess[1] as f64) / targets.len() as f64;
        }
    }
    fits
}
