//! The criteria: each candidate's score from its left sums. [`Points::gain`] makes it a gain.

use fearless_simd::prelude::*;
use fearless_simd_macros::simd;

use super::Fixed;
use super::points::{Channel, Points, Scoring};
use crate::buffer::{Buffer, SLACK, steps};
use crate::math::{float, ln};
use crate::model::Criterion;
use crate::simd::lane_numbers;

/// The score of a candidate that leaves a child too small.
pub(super) const ILLEGAL: i8 = -1;

/// The left sums of `len` candidates, with in a table whose rows of `stride` are the cuts and then the channels.
#[derive(Clone, Copy)]
pub(super) struct LeftSums<'a, F> {
    pub table: &'a Buffer<F>,
    pub stride: usize,
    pub len: usize,
}

impl<F: Fixed> LeftSums<'_, F> {
    #[inline(always)]
    fn at<S: Simd>(self, simd: S, channel: usize, start: usize) -> F::Ints<S> {
        self.table.load(simd, (channel + 1) * self.stride + start)
    }
}

/// Fills `scores` and returns the highest.
#[inline(always)]
pub(super) fn score<S: Simd, F: Fixed>(
    simd: S,
    node: &Points<F>,
    left: LeftSums<F>,
    scores: &mut Buffer<F::Float>,
) -> F::Float {
    // Copies for the commonest cases, in which the compiler drops the loops over channels.
    match (node.scoring.criterion, &node.channels[..]) {
        (Criterion::SquaredError, both @ [_, _]) => {
            score_as(simd, Criterion::SquaredError, (both, None), &node.scoring, left, scores)
        }
        (Criterion::SquaredError, [weights, sums, rows]) => {
            let both = [weights.clone(), sums.clone()];
            score_as(
                simd,
                Criterion::SquaredError,
                (&both, Some(rows)),
                &node.scoring,
                left,
                scores,
            )
        }
        (Criterion::Gini, both @ [_, _]) => {
            score_as(simd, Criterion::Gini, (both, None), &node.scoring, left, scores)
        }
        _ => score_any(simd, node, left, scores),
    }
}

#[simd]
fn score_any<S: Simd, F: Fixed>(
    simd: S,
    node: &Points<F>,
    left: LeftSums<F>,
    scores: &mut Buffer<F::Float>,
) -> F::Float {
    let Scoring { criterion, n_statistics, weight, .. } = node.scoring;
    let (statistics, counts) = node.channels.split_at(n_statistics);
    if !is_quadratic(criterion) {
        score_in_floats(criterion, statistics, weight, left, scores);
    }
    score_as(simd, criterion, (statistics, counts.first()), &node.scoring, left, scores)
}

#[inline(always)]
fn is_quadratic(criterion: Criterion) -> bool {
    matches!(criterion, Criterion::SquaredError | Criterion::Gini)
}

#[inline(always)]
fn score_as<S: Simd, F: Fixed>(
    simd: S,
    criterion: Criterion,
    (statistics, counts): (&[Channel<F>], Option<&Channel<F>>),
    &Scoring { weight, min_weight, min_rows, ridge, direction, .. }: &Scoring<F>,
    left: LeftSums<F>,
    scores: &mut Buffer<F::Float>,
) -> F::Float {
    let illegal = F::Floats::<S>::splat(simd, ILLEGAL.into());
    let (mut best, n_statistics) = (illegal, statistics.len());
    for start in steps(left.len, F::lanes(simd)) {
        let mut left_weight = left.at(simd, 0, start);
        for class in 1..if criterion == Criterion::SquaredError { 0 } else { n_statistics } {
            left_weight += left.at(simd, class, start);
        }
        if counts.is_some() {
            left_weight += ridge;
        }
        let right_weight = F::splat(simd, weight) - left_weight;
        let last_lane = F::from((left.len - 1 - start) as i32);
        let mut is_illegal = lane_numbers::<S, F::Ints<S>>(simd).simd_gt(last_lane)
            | left_weight.min(right_weight).simd_lt(min_weight);
        if let Some(rows) = counts {
            let left_rows = left.at(simd, n_statistics, start);
            is_illegal |= left_rows.min(F::splat(simd, rows.total) - left_rows).simd_lt(min_rows);
        }
        let score = if is_quadratic(criterion) {
            // Squared error and Gini are one formula: the squared distance between the children's
            // means. This form subtracts no two large scores, and is the same for a mirror image.
            let (on_left, on_right) = (F::floats::<S>(left_weight), F::floats::<S>(right_weight));
            let mut distance = F::Floats::<S>::splat(simd, 0u8.into());
            for index in usize::from(n_statistics == 2)..n_statistics {
                let left_sum = left.at(simd, index, start);
                let right_sum = F::splat(simd, statistics[index].total) - left_sum;
                let difference =
                    F::floats::<S>(left_sum) * on_right - F::floats::<S>(right_sum) * on_left;
                distance += difference * difference;
                if counts.is_some() && direction != 0 {
                    is_illegal |=
                        (difference * F::Float::from(direction)).simd_gt(F::Float::from(0u8));
                }
            }
            distance / (on_left * on_right)
        } else {
            scores.load(simd, start)
        };
        let score = is_illegal.select(illegal, score);
        scores.store(start, score);
        best = best.max(score);
    }
    best.reduce_max()
}

/// Entropy and misclassification need `f64` in either precision. The compiler vectorises them.
#[inline(always)]
fn score_in_floats<F: Fixed>(
    criterion: Criterion,
    classes: &[Channel<F>],
    weight: F,
    left: LeftSums<F>,
    scores: &mut [F::Float],
) {
    const LANES: usize = SLACK / 2;
    let real = |amount: F| float(amount.as_());
    let (weight, per_weight) = (real(weight), 1.0 / real(weight));
    let information = |amount: f64| amount * per_weight * ln(amount * per_weight);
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
