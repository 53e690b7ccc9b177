//! The kernel for absolute error, which cannot be scored from sums.
//!
//! The rows are swept in order of code from each end, with a running median, which gives the error
//! of every left and every right child. A candidate's score is stored in place of its first
//! target's sum.

use std::collections::BinaryHeap;

use fearless_simd::Simd;

use crate::data::key;
use crate::split::FixedPoint;
use crate::split::candidates::{Candidates, Source, ThresholdKind};
use crate::split::row_stats::{RowStats, Statistic, TARGETS, WEIGHTS};

/// Adds a candidate for every threshold of `codes`. Rows with `missing_code` are missing values.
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
    for missing_left in [false, true].into_iter().take(1 + usize::from(n_missing > 0)) {
        // Missing values sort last, so the rotation moves them to the front.
        order.rotate_right(if missing_left { n_missing } else { 0 });
        let kind = if n_missing > 0 {
            ThresholdKind::CodesAndMissing { left: missing_left }
        } else {
            source.kind
        };
        let left_fits = prefix_fits(stats, order.iter().copied());
        let right_fits = prefix_fits(stats, order.iter().copied().rev());
        let node_error = left_fits[order.len() - 1].error;
        let mut weight = F::default();
        for (position, pair) in order.windows(2).enumerate() {
            weight += stats.array(WEIGHTS)[pair[0]];
            let (left, right) = (left_fits[position], right_fits[order.len() - 2 - position]);
            let breaks_constraint =
                (left.median - right.median) * f64::from(candidates.direction) > 0.0;
            let code = codes[pair[0]];
            if code == codes[pair[1]] || code == missing_code || breaks_constraint {
                continue;
            }
            let mut writer = candidates.writer();
            writer.thresholds()[0] = code.into();
            writer.sums(WEIGHTS)[0] = weight;
            writer.sums(TARGETS)[0] =
                F::wrap((node_error - left.error - right.error).max(0.0) as i64);
            if stats.counts_rows() {
                writer.sums(stats.scoring.n_scored)[0] = F::wrap(position as i64 + 1);
            }
            candidates.add_as_given(simd, stats, Source { kind, ..source }, 1);
        }
    }
}

/// The fit of a constant to some rows.
#[derive(Clone, Copy, Default)]
struct Fit {
    /// The weighted absolute error, averaged over the targets.
    error: f64,
    /// The median of the last target.
    median: f64,
}

/// The weight and the weighted target of the rows below a median, minus those of the rows above it.
#[derive(Default)]
struct Excess {
    weight: i64,
    sum: i64,
}

/// The fit to each prefix of `order`.
fn prefix_fits<F: FixedPoint>(
    stats: &RowStats<F>,
    order: impl Iterator<Item = usize> + Clone,
) -> Vec<Fit> {
    let targets = &stats.statistics[1..stats.scoring.n_scored];
    let mut fits = vec![Fit::default(); stats.len];
    for Statistic { array, .. } in targets {
        let values = |row: usize| [WEIGHTS, *array].map(|array| stats.array(array)[row].as_());
        // `lower` has the median on top. `upper` holds negated values, so that its least is on top.
        let (mut lower, mut upper) = (BinaryHeap::new(), BinaryHeap::new());
        let mut excess = Excess::default();
        // A row that moves from one half to the other counts twice.
        let add_row = |excess: &mut Excess, row, times: i64| {
            let [weight, sum] = values(row);
            excess.weight += times * weight;
            excess.sum += times * sum;
        };
        for (fit, row) in fits.iter_mut().zip(order.clone()) {
            let [weight, sum] = values(row);
            let value = key::of(sum as f64 / weight as f64);
            if lower.peek().is_some_and(|&(median, _)| value > median) {
                upper.push((-value, row));
                add_row(&mut excess, row, -1);
            } else {
                lower.push((value, row));
                add_row(&mut excess, row, 1);
            }
            while excess.weight < 0
                && let Some((negated, row)) = upper.pop()
            {
                lower.push((-negated, row));
                add_row(&mut excess, row, 2);
            }
            while let Some(&(value, row)) = lower.peek()
                && excess.weight >= 2 * values(row)[0]
            {
                lower.pop();
                upper.push((-value, row));
                add_row(&mut excess, row, -2);
            }
            fit.median = lower.peek().map_or(0.0, |&(value, _)| key::value(value));
            if excess.weight == 0
                && let Some(&(negated, _)) = upper.peek()
            {
                fit.median = (fit.median + key::value(-negated)) / 2.0;
            }
            fit.error +=
                (fit.median * excess.weight as f64 - excess.sum as f64) / targets.len() as f64;
        }
    }
    fits
}
