//! The criteria: each candidate's score from its left sums. [`RowStats::gain`] makes it a gain.

use fearless_simd::prelude::*;
use fearless_simd_macros::simd;

use super::FixedPoint;
use super::row_stats::{RowStats, Scoring, Statistic};
use crate::buffer::{Buffer, SLACK, steps};
use crate::math::{float, ln};
use crate::model::Criterion;
use crate::simd::lane_numbers;

/// The score of a candidate that leaves a child too small.
pub(super) const INVALID: i8 = -1;
const LANES: usize = SLACK / 2;

/// The left sums of `len` candidates, in a table whose rows of `stride` are the thresholds and then the statistics.
#[derive(Clone, Copy)]
pub(super) struct LeftSums<'a, F> {
    pub table: &'a Buffer<F>,
    pub stride: usize,
    pub len: usize,
    /// 1 if the right child's mean must be the higher, −1 if the lower, else 0.
    pub direction: i8,
}

impl<F: FixedPoint> LeftSums<'_, F> {
    #[inline(always)]
    fn at<S: Simd>(self, simd: S, statistic: usize, start: usize) -> F::Ints<S> {
        self.table.load(simd, (statistic + 1) * self.stride + start)
    }
}

/// Fills `scores` and returns the highest.
#[inline(always)]
pub(super) fn score<S: Simd, F: FixedPoint>(
    simd: S,
    node: &RowStats<F>,
    left: LeftSums<F>,
    scores: &mut Buffer<F::Float>,
) -> F::Float {
    // Copies for the commonest cases, in which the compiler drops the loops over statistics.
    match (node.scoring.criterion, &node.statistics[..]) {
        (Criterion::SquaredError, both @ [_, _]) if left.direction == 0 => {
            score_candidates(simd, Criterion::SquaredError, both, None, &node.scoring, left, scores)
        }
        (Criterion::SquaredError, [weights, sums, rows]) if node.counts_rows() => {
            let both = [weights.clone(), sums.clone()];
            score_candidates(
                simd,
                Criterion::SquaredError,
                &both,
                Some(rows),
                &node.scoring,
                left,
                scores,
            )
        }
        (Criterion::Gini, both @ [_, _]) if left.direction == 0 => {
            score_candidates(simd, Criterion::Gini, both, None, &node.scoring, left, scores)
        }
        _ => score_general(simd, node, left, scores),
    }
}

#[simd]
fn score_general<S: Simd, F: FixedPoint>(
    simd: S,
    node: &RowStats<F>,
    left: LeftSums<F>,
    scores: &mut Buffer<F::Float>,
) -> F::Float {
    let Scoring { criterion, n_scored, weight, .. } = node.scoring;
    let (scored, counts) = node.statistics.split_at(n_scored);
    match criterion {
        Criterion::Entropy | Criterion::Misclassification => {
            score_in_floats(criterion, scored, weight, left, scores);
        }
        Criterion::Poisson => score_deviance(scored, node.scoring.needs_positive, left, scores),
        _ => {}
    }
    score_candidates(simd, criterion, scored, counts.first(), &node.scoring, left, scores)
}

#[inline(always)]
fn is_quadratic(criterion: Criterion) -> bool {
    matches!(criterion, Criterion::SquaredError | Criterion::Gini)
}

#[inline(always)]
fn score_candidates<S: Simd, F: FixedPoint>(
    simd: S,
    criterion: Criterion,
    scored: &[Statistic<F>],
    counts: Option<&Statistic<F>>,
    &Scoring { weight, min_weight, min_rows, l2, .. }: &Scoring<F>,
    left: LeftSums<F>,
    scores: &mut Buffer<F::Float>,
) -> F::Float {
    let invalid = F::Floats::<S>::splat(simd, INVALID.into());
    let (mut best, n_scored) = (invalid, scored.len());
    for start in steps(left.len, F::lanes(simd)) {
        let mut left_weight = left.at(simd, 0, start);
        for class in 1..if criterion.is_for_classes() { n_scored } else { 0 } {
            left_weight += left.at(simd, class, start);
        }
        if counts.is_some() {
            left_weight += l2;
        }
        let right_weight = F::splat(simd, weight) - left_weight;
        let last_lane = F::from((left.len - 1 - start) as i32);
        let mut is_invalid = lane_numbers::<S, F::Ints<S>>(simd).simd_gt(last_lane)
            | left_weight.min(right_weight).simd_lt(min_weight);
        if let Some(rows) = counts {
            let left_rows = left.at(simd, n_scored, start);
            is_invalid |= left_rows.min(F::splat(simd, rows.total) - left_rows).simd_lt(min_rows);
        }
        let sides = [F::floats::<S>(left_weight), F::floats::<S>(right_weight)];
        let score = if is_quadratic(criterion) {
            // This is `gain::squared_error` times the node's weight, summed over the targets. Gini is
            // the same formula on class indicators. It subtracts no two large scores, and does not
            // change when the children are swapped.
            let mut distance = F::Floats::<S>::splat(simd, 0u8.into());
            let first = usize::from(n_scored == 2 || !criterion.is_for_classes());
            for index in first..n_scored {
                let difference =
                    mean_difference(simd, left.at(simd, index, start), scored[index].total, sides);
                distance += difference * difference;
            }
            distance / (sides[0] * sides[1])
        } else if criterion == Criterion::AbsoluteError {
            F::floats::<S>(left.at(simd, 1, start))
        } else {
            scores.load(simd, start)
        };
        if left.direction != 0 && criterion != Criterion::AbsoluteError {
            let mean_difference =
                mean_difference(simd, left.at(simd, 1, start), scored[1].total, sides);
            is_invalid |=
                (mean_difference * F::Float::from(left.direction)).simd_gt(F::Float::from(0u8));
        }
        let score = is_invalid.select(invalid, score);
        scores.store(start, score);
        best = best.max(score);
    }
    best.reduce_max()
}

/// The left child's mean less the right's, times both their weights.
#[inline(always)]
fn mean_difference<S: Simd, F: FixedPoint>(
    simd: S,
    left: F::Ints<S>,
    total: F,
    weights: [F::Floats<S>; 2],
) -> F::Floats<S> {
    F::floats::<S>(left) * weights[1] - F::floats::<S>(F::splat(simd, total) - left) * weights[0]
}

/// Each child's sum times the log of how far its mean is from the node's, over all targets.
#[inline(always)]
fn score_deviance<F: FixedPoint>(
    statistics: &[Statistic<F>],
    needs_positive: bool,
    left: LeftSums<F>,
    scores: &mut [F::Float],
) {
    let real = |value: F| float(value.as_());
    let weight = real(statistics[0].total);
    for start in (0..left.len).step_by(LANES) {
        let (weights, mut gains) = (left.table.array::<LANES>(left.stride + start), [0.0; LANES]);
        for (index, statistic) in statistics.iter().enumerate().skip(1) {
            let (sums, total) = (
                left.table.array::<LANES>((index + 1) * left.stride + start),
                real(statistic.total),
            );
            let per_mean = weight / total.max(1.0);
            for lane in 0..LANES {
                let (sum, rest) = (real(sums[lane]), total - real(sums[lane]));
                let gain = sum * ln(sum * per_mean / real(weights[lane]))
                    + rest * ln(rest * per_mean / (weight - real(weights[lane])));
                let is_valid = !needs_positive || sum.min(rest) > 0.0 || total == 0.0;
                gains[lane] += if is_valid { gain } else { f64::NEG_INFINITY };
            }
        }
        for (score, gain) in scores[start..][..LANES].iter_mut().zip(gains) {
            *score = if gain.is_finite() { F::narrow(gain.max(0.0)) } else { INVALID.into() };
        }
    }
}

/// Entropy and misclassification need `f64` in either precision. The compiler vectorises them.
#[inline(always)]
fn score_in_floats<F: FixedPoint>(
    criterion: Criterion,
    classes: &[Statistic<F>],
    weight: F,
    left: LeftSums<F>,
    scores: &mut [F::Float],
) {
    let real = |value: F| float(value.as_());
    let (weight, per_weight) = (real(weight), 1.0 / real(weight));
    let information = |value: f64| value * per_weight * ln(value * per_weight);
    let totals = classes.iter().map(|class| real(class.total));
    let parent = match criterion {
        Criterion::Entropy => totals.map(information).sum(),
        _ => totals.fold(0.0, f64::max),
    };
    for start in (0..left.len).step_by(LANES) {
        let [mut left_weight, mut on_left, mut on_right] = [[0.0f64; LANES]; 3];
        for (index, class) in classes.iter().enumerate() {
            let sums = left.table.array::<LANES>((index + 1) * left.stride + start);
            for lane in 0..LANES {
                let (here, there) = (real(sums[lane]), real(class.total) - real(sums[lane]));
                left_weight[lane] += here;
                if criterion == Criterion::Entropy {
                    on_left[lane] += information(here);
                    on_right[lane] += information(there);
                } else {
                    on_left[lane] = on_left[lane].max(here);
                    on_right[lane] = on_right[lane].max(there);
                }
            }
        }
        for (lane, score) in scores[start..][..LANES].iter_mut().enumerate() {
            let mut children = on_left[lane] + on_right[lane];
            if criterion == Criterion::Entropy {
                children -=
                    information(left_weight[lane]) + information(weight - left_weight[lane]);
            }
            *score = F::narrow((children - parent).max(0.0));
        }
    }
}
