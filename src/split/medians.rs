//! The kernel for absolute error, which no sums can score: a median is kept up along the rows.
//!
//! A candidate's gain takes the place of its first target's sum.

use std::collections::BinaryHeap;

use fearless_simd::Simd;

use super::Fixed;
use super::candidates::{Candidates, Meaning, Source};
use super::points::{Channel, Points, SUMS, WEIGHTS};
use crate::data::key;

/// Adds every cut of `codes`, in which `gap` is a missing value.
pub(super) fn offer<S: Simd, F: Fixed>(
    simd: S,
    points: &Points<F>,
    (codes, gap): (&[i32], i32),
    source: Source,
    candidates: &mut Candidates<F>,
) {
    let mut order: Vec<_> = (0..codes.len()).collect();
    order.sort_unstable_by_key(|&point| (codes[point], point));
    let n_gaps = codes.iter().filter(|&&code| code == gap).count();
    for left in [false, true].into_iter().take(1 + usize::from(n_gaps > 0)) {
        order.rotate_right(if left { n_gaps } else { 0 });
        let meaning = if n_gaps > 0 { Meaning::CodesAndGaps { left } } else { source.meaning };
        let before = sweep(points, order.iter().copied());
        let after = sweep(points, order.iter().copied().rev());
        let (whole, mut weight) = (before[order.len() - 1].error, F::default());
        for (place, pair) in order.windows(2).enumerate() {
            weight += points.layer(WEIGHTS)[pair[0]];
            let (left, right) = (before[place], after[order.len() - 2 - place]);
            let is_against = (left.median - right.median) * f64::from(candidates.direction) > 0.0;
            if [codes[pair[1]], gap].contains(&codes[pair[0]]) || is_against {
                continue;
            }
            let mut room = candidates.room();
            room.cuts()[0] = codes[pair[0]].into();
            room.sums(WEIGHTS)[0] = weight;
            room.sums(SUMS)[0] = F::wrap((whole - left.error - right.error).max(0.0) as i64);
            if points.counts_rows() {
                room.sums(points.scoring.n_statistics)[0] = F::wrap(place as i64 + 1);
            }
            candidates.add_as_given(simd, points, Source { meaning, ..source }, 1);
        }
    }
}

/// Of the points so far: the mean over the targets of their absolute error, and the last's median.
#[derive(Clone, Copy, Default)]
struct Fit {
    error: f64,
    median: f64,
}

fn sweep<F: Fixed>(points: &Points<F>, order: impl Iterator<Item = usize> + Clone) -> Vec<Fit> {
    let (targets, mut fits) =
        (&points.channels[1..points.scoring.n_statistics], vec![Fit::default(); points.len]);
    for Channel { layer, .. } in targets {
        let amounts =
            |point: usize| [WEIGHTS, *layer].map(|layer| points.layer(layer)[point].as_());
        // The lower half has the median on top. `excess` is its weight and sum, less the upper's.
        let (mut lower, mut upper, mut excess) = (BinaryHeap::new(), BinaryHeap::new(), [0i64; 2]);
        let shift = |excess: &mut [i64; 2], point, times: i64| {
            excess
                .iter_mut()
                .zip(amounts(point))
                .for_each(|(total, amount)| *total += times * amount);
        };
        for (fit, point) in fits.iter_mut().zip(order.clone()) {
            let [weight, sum] = amounts(point);
            let value = key::of(sum as f64 / weight as f64);
            if lower.peek().is_some_and(|&(median, _)| value > median) {
                upper.push((-value, point));
                shift(&mut excess, point, -1);
            } else {
                lower.push((value, point));
                shift(&mut excess, point, 1);
            }
            while excess[0] < 0
                && let Some((negated, point)) = upper.pop()
            {
                lower.push((-negated, point));
                shift(&mut excess, point, 2);
            }
            while let Some(&(value, point)) = lower.peek()
                && excess[0] >= 2 * amounts(point)[0]
            {
                lower.pop();
                upper.push((-value, point));
                shift(&mut excess, point, -2);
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
