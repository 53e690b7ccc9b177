//! Scoring candidate splits from their left sums, under each criterion.
//!
//! [`RowStats::gain`] converts a score to a gain.

use fearless_simd::prelude::*;
use fearless_simd_macros::simd;

use super::FixedPoint;
use super::row_stats::{RowStats, Scoring, Statistic};
use crate::buffer::{Buffer, SLACK, steps};
use crate::math::{float, ln};
use crate::model::Criterion;
use crate::simd::lane_numbers;

/// The score of a candidate that leaves a child too small or breaks a constraint.
pub(super) const INVALID: i8 = -1;
/// The criteria that work in `f64` score this many candidates at a time: one widest vector.
const LANES: usize = SLACK / 2;

/// A view of `len` candidates. The table has a row of thresholds and then a row of left sums for
/// each statistic, and its rows start `stride` apart.
#[derive(Clone, Copy)]
pub(super) struct LeftSums<'a, F> {
    pub table: &'a Buffer<F>,
    pub stride: usize,
    pub len: usize,
    /// The monotone constraint: 1 if the right child's mean must be higher, −1 if lower, else 0.
    pub direction: i8,
}

impl<F: FixedPoint> LeftSums<'_, F> {
    /// Loads one statistic's left sums for a vector of candidates.
    #[inline(always)]
    fn load<S: Simd>(self, simd: S, statistic: usize, start: usize) -> F::Ints<S> {
        self.table.load(simd, (statistic + 1) * self.stride + start)
    }
}

/// Writes each candidate's score into `scores`, and returns the highest.
#[inline(always)]
pub(super) fn score<S: Simd, F: FixedPoint>(
    simd: S,
    node: &RowStats<F>,
    left: LeftSums<F>,
    scores: &mut Buffer<F::Float>,
) -> F::Float {
    // The commonest cases get their own inlined copies, in which the number of statistics is known
    // and the compiler removes the loops over them.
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

/// Scores any criterion, with any number of statistics.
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
            score_class_impurity(criterion, scored, weight, left, scores);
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

/// Scores each candidate, marks the invalid ones, and returns the highest score. For entropy,
/// misclassification and Poisson deviance, `scores` must hold the scores already.
///
/// `scored` are the statistics that the criterion reads. `counts` counts rows, if that is needed.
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
    let mut best = invalid;
    let n_scored = scored.len();
    for start in steps(left.len, F::lanes(simd)) {
        let mut left_weight = left.load(simd, 0, start);
        for class in 1..if criterion.is_for_classes() { n_scored } else { 0 } {
            left_weight += left.load(simd, class, start);
        }
        // Only boosting has an L2 penalty, and it always counts rows.
        if counts.is_some() {
            left_weight += l2;
        }
        let right_weight = F::splat(simd, weight) - left_weight;
        let last_lane = F::from((left.len - 1 - start) as i32);
        let mut is_invalid = lane_numbers::<S, F::Ints<S>>(simd).simd_gt(last_lane)
            | left_weight.min(right_weight).simd_lt(min_weight);
        if let Some(rows) = counts {
            let left_rows = left.load(simd, n_scored, start);
            is_invalid |= left_rows.min(F::splat(simd, rows.total) - left_rows).simd_lt(min_rows);
        }
        let child_weights = [F::floats::<S>(left_weight), F::floats::<S>(right_weight)];
        let score = if is_quadratic(criterion) {
            // This is `gain::squared_error` times the node's weight, summed over the targets. Gini
            // is the same formula on class indicators. The formula avoids subtracting two large
            // scores, and gives the same result when the children are swapped.
            let mut squared_distance = F::Floats::<S>::splat(simd, 0u8.into());
            // Skip the weight, or the first of two classes, which would add the same as the second.
            let first = usize::from(n_scored == 2 || !criterion.is_for_classes());
            for index in first..n_scored {
                let difference = mean_difference(
                    simd,
                    left.load(simd, index, start),
                    scored[index].total,
                    child_weights,
                );
                squared_distance += difference * difference;
            }
            squared_distance / (child_weights[0] * child_weights[1])
        } else if criterion == Criterion::AbsoluteError {
            // `exact::medians` has stored the score in place of the target's sum.
            F::floats::<S>(left.load(simd, 1, start))
        } else {
            scores.load(simd, start)
        };
        if left.direction != 0 && criterion != Criterion::AbsoluteError {
            let mean_difference =
                mean_difference(simd, left.load(simd, 1, start), scored[1].total, child_weights);
            is_invalid |=
                (mean_difference * F::Float::from(left.direction)).simd_gt(F::Float::from(0u8));
        }
        let score = is_invalid.select(invalid, score);
        scores.store(start, score);
        best = best.max(score);
    }
    best.reduce_max()
}

/// The left child's mean minus the right child's, multiplied by both children's weights.
#[inline(always)]
pub(super) fn mean_difference<S: Simd, F: FixedPoint>(
    simd: S,
    left: F::Ints<S>,
    total: F,
    weights: [F::Floats<S>; 2],
) -> F::Floats<S> {
    F::floats::<S>(left) * weights[1] - F::floats::<S>(F::splat(simd, total) - left) * weights[0]
}

/// Scores Poisson deviance: Σ child's sum × ln(child's mean / node's mean), over both children and
/// all targets.
#[inline(always)]
fn score_deviance<F: FixedPoint>(
    statistics: &[Statistic<F>],
    needs_positive: bool,
    left: LeftSums<F>,
    scores: &mut [F::Float],
) {
    let to_f64 = |value: F| float(value.as_());
    let weight = to_f64(statistics[0].total);
    for start in (0..left.len).step_by(LANES) {
        let weights = left.table.array::<LANES>(left.stride + start);
        let mut gains = [0.0; LANES];
        for (index, statistic) in statistics.iter().enumerate().skip(1) {
            let sums = left.table.array::<LANES>((index + 1) * left.stride + start);
            let total = to_f64(statistic.total);
            let inverse_mean = weight / total.max(1.0);
            for lane in 0..LANES {
                let left_sum = to_f64(sums[lane]);
                let right_sum = total - left_sum;
                let gain = left_sum * ln(left_sum * inverse_mean / to_f64(weights[lane]))
                    + right_sum * ln(right_sum * inverse_mean / (weight - to_f64(weights[lane])));
                let is_valid = !needs_positive || left_sum.min(right_sum) > 0.0 || total == 0.0;
                gains[lane] += if is_valid { gain } else { f64::NEG_INFINITY };
            }
        }
        for (score, gain) in scores[start..][..LANES].iter_mut().zip(gains) {
            *score = if gain.is_finite() { F::to_score(gain.max(0.0)) } else { INVALID.into() };
        }
    }
}

/// Scores entropy or misclassification, which are computed in `f64` whatever `F` is. The compiler
/// vectorises the loops over lanes.
#[inline(always)]
fn score_class_impurity<F: FixedPoint>(
    criterion: Criterion,
    classes: &[Statistic<F>],
    weight: F,
    left: LeftSums<F>,
    scores: &mut [F::Float],
) {
    let to_f64 = |value: F| float(value.as_());
    let (weight, inverse_weight) = (to_f64(weight), 1.0 / to_f64(weight));
    let p_ln_p = |value: f64| value * inverse_weight * ln(value * inverse_weight);
    let totals = classes.iter().map(|class| to_f64(class.total));
    let parent = match criterion {
        Criterion::Entropy => totals.map(p_ln_p).sum(),
        _ => totals.fold(0.0, f64::max),
    };
    for start in (0..left.len).step_by(LANES) {
        let [mut left_weight, mut left_term, mut right_term] = [[0.0f64; LANES]; 3];
        for (index, class) in classes.iter().enumerate() {
            let sums = left.table.array::<LANES>((index + 1) * left.stride + start);
            for lane in 0..LANES {
                let class_left = to_f64(sums[lane]);
                let class_right = to_f64(class.total) - class_left;
                left_weight[lane] += class_left;
                if criterion == Criterion::Entropy {
                    left_term[lane] += p_ln_p(class_left);
                    right_term[lane] += p_ln_p(class_right);
                } else {
                    left_term[lane] = left_term[lane].max(class_left);
                    right_term[lane] = right_term[lane].max(class_right);
                }
            }
        }
        for (lane, score) in scores[start..][..LANES].iter_mut().enumerate() {
            let mut children = left_term[lane] + right_term[lane];
            if criterion == Criterion::Entropy {
                children -= p_ln_p(left_weight[lane]) + p_ln_p(weight - left_weight[lane]);
            }
            *score = F::to_score((children - parent).max(0.0));
        }
    }
}
