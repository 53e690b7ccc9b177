//! The criteria: each candidate's score from its left sums. [`Scoring::unit`] makes it a gain.

use fearless_simd::prelude::*;
use fearless_simd_macros::simd;

use super::Fixed;
use super::points::{Channel, Points, Scoring};
use crate::math::{float, ln};
use crate::model::Criterion;
use crate::simd::{SLACK, load, starts, store};

/// The score of a candidate that leaves a child too small.
pub(super) const ILLEGAL: i8 = -1;

/// The left sums of `len` candidates, with each channel's `stride` after the last.
#[derive(Clone, Copy)]
pub(super) struct LeftSums<'a, F> {
    pub sums: &'a [F],
    pub stride: usize,
    pub len: usize,
}

/// Fills `scores` and returns the highest. The slack after the candidates must hold zero sums.
#[simd]
pub(super) fn score<S: Simd, F: Fixed>(
    simd: S,
    node: &Points<F>,
    left: LeftSums<F>,
    scores: &mut [F::Float],
) -> F::Float {
    let Scoring { criterion, n_statistics, weight, min_weight, min_rows, .. } = node.scoring;
    let (statistics, counts) = node.channels.split_at(n_statistics);
    let splat = |amount: F| F::Ints::<S>::splat(simd, amount);
    let illegal = F::Floats::<S>::splat(simd, ILLEGAL.into());
    let by_class = criterion != Criterion::SquaredError;
    let quadratic = !by_class || criterion == Criterion::Gini;
    if !quadratic {
        score_in_floats(criterion, statistics, weight, left, scores);
    }
    let mut best = illegal;
    for start in starts::<S, F::Ints<S>>(left.len) {
        let sum =
            |channel: usize| -> F::Ints<S> { load(simd, left.sums, channel * left.stride + start) };
        let mut left_weight = sum(0);
        if by_class {
            (1..n_statistics).for_each(|class| left_weight += sum(class));
        }
        let right_weight = splat(weight) - left_weight;
        let mut legal = left_weight.min(right_weight).simd_ge(splat(min_weight));
        if let [rows] = counts {
            let left_rows = sum(n_statistics);
            legal &= left_rows.min(splat(rows.total) - left_rows).simd_ge(splat(min_rows));
        }
        let score = if quadratic {
            // Squared error and Gini are one formula: the squared distance between the children's
            // means. This form subtracts no two large scores, and is the same for a mirror image.
            let (on_left, on_right) = (F::floats::<S>(left_weight), F::floats::<S>(right_weight));
            let squared_difference = |channel: usize| {
                let right_sum = splat(statistics[channel].total) - sum(channel);
                let difference =
                    F::floats::<S>(sum(channel)) * on_right - F::floats::<S>(right_sum) * on_left;
                difference * difference
            };
            let mut distance = squared_difference(1);
            if n_statistics > 2 {
                distance += squared_difference(0);
                (2..n_statistics).for_each(|class| distance += squared_difference(class));
            }
            distance / (on_left * on_right)
        } else {
            load(simd, scores, start)
        };
        let score = legal.select(score, illegal);
        store(score, scores, start);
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
            let sums = &left.sums[index * left.stride + start..][..LANES];
            for lane in 0..LANES {
                let (here, there) = (real(sums[lane]), real(class.total - sums[lane]));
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
