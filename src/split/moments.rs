//! A numeric target's mean and variance in a node, and the quantization of its deviations.

use super::FixedPoint;
use crate::buffer::steps;
use crate::data::Rows;
use crate::math::{power_of_two_below, round};

/// A sum of squares that is less than this share of the sum it was subtracted from has lost too many
/// digits.
const MIN_SHARE_AFTER_CANCELLING: f64 = 1e-9;
/// Below this, some terms of a sum of squares may have underflowed.
const MIN_SUM_OF_SQUARES: f64 = 1e-280;

/// The total weight, mean and sum of squared deviations of a target over some rows.
#[derive(Clone, Copy)]
pub(crate) struct Moments {
    pub weight: f64,
    /// One row's target. Measuring from it avoids cancellation when the targets have a large
    /// offset, and makes the mean exact when they are all equal.
    origin: f64,
    /// The mean minus `origin`.
    mean_offset: f64,
    /// The weighted sum of squared deviations.
    pub sum_of_squares: f64,
    /// The weighted sum of absolute deviations if the sum of squares may be too small, and else zero.
    absolute_sum: f64,
}

impl Moments {
    /// `targets` must be under 2 in magnitude, so that their squares stay finite.
    #[inline(always)]
    pub fn of(rows: Rows, targets: &[f64]) -> Self {
        if rows.len == 1 {
            let (weight, origin) = (rows.weight(0), targets[rows.id(0)]);
            return Self {
                weight,
                origin,
                mean_offset: 0.0,
                sum_of_squares: 0.0,
                absolute_sum: 0.0,
            };
        }
        let moments = Self::around(rows, targets, targets[rows.id(0)]);
        let cancelled = moments.weight * moments.mean_offset * moments.mean_offset;
        let min_trusted = MIN_SUM_OF_SQUARES.max(MIN_SHARE_AFTER_CANCELLING * cancelled);
        if moments.sum_of_squares < min_trusted {
            Self::of_extreme_values(rows, targets)
        } else {
            moments
        }
    }

    #[inline(always)]
    fn around(rows: Rows, targets: &[f64], origin: f64) -> Self {
        let (mut weight, mut sum, mut sum_of_squares) = (0.0, 0.0, 0.0);
        for position in steps(rows.len, 1) {
            let offset = targets[rows.id(position)] - origin;
            let row_weight = rows.weight(position);
            weight += row_weight;
            sum += row_weight * offset;
            sum_of_squares += row_weight * offset * offset;
        }
        let mean_offset = sum / weight;
        let sum_of_squares = (sum_of_squares - sum * mean_offset).max(0.0);
        Self { weight, origin, mean_offset, sum_of_squares, absolute_sum: 0.0 }
    }

    /// For rows of which the first is far lighter than the others, or whose squares underflow.
    #[inline(never)]
    fn of_extreme_values(rows: Rows, targets: &[f64]) -> Self {
        let heaviest = (0..rows.len).max_by(|&a, &b| rows.weight(a).total_cmp(&rows.weight(b)));
        let moments = Self::around(rows, targets, targets[rows.id(heaviest.unwrap_or(0))]);
        let deviation = |position: usize| {
            let offset = targets[rows.id(position)] - moments.origin;
            rows.weight(position) * (offset - moments.mean_offset).abs()
        };
        Self { absolute_sum: (0..rows.len).map(deviation).sum(), ..moments }
    }

    #[inline(always)]
    pub fn mean(self) -> f64 {
        self.origin + self.mean_offset
    }

    /// Writes each row's weighted deviation from the mean as an integer, and returns the factor by
    /// which it was scaled. A deviation of `unit` becomes a power of two, so that multiples of
    /// `unit` are exact.
    #[inline]
    pub fn quantize<F: FixedPoint>(
        self,
        rows: Rows,
        targets: &[f64],
        unit: f64,
        values: &mut [F],
    ) -> f64 {
        let scale = self.scale::<F>(unit);
        self.quantize_at_scale(rows, targets, scale, values);
        scale
    }

    /// The moments of the same targets, with deviations measured from zero instead of the mean.
    pub fn about_zero(self) -> Self {
        let sum_of_squares = self.sum_of_squares + self.weight * self.mean() * self.mean();
        let may_underflow = sum_of_squares < MIN_SUM_OF_SQUARES;
        let absolute_sum =
            if may_underflow { self.absolute_sum + self.weight * self.mean().abs() } else { 0.0 };
        Self { origin: 0.0, mean_offset: 0.0, sum_of_squares, absolute_sum, ..self }
    }

    /// An upper bound on the sum of the absolute weighted deviations, by Cauchy–Schwarz.
    #[inline(always)]
    pub fn deviation_bound(self) -> f64 {
        (self.weight.sqrt() * self.sum_of_squares.sqrt()).max(self.absolute_sum)
    }

    /// The largest scale at which sums of deviations fit `F` and `unit` becomes a power of two.
    #[inline(always)]
    pub fn scale<F: FixedPoint>(self, unit: f64) -> f64 {
        power_of_two_below(F::MAX_SUM * unit / self.deviation_bound().max(f64::MIN_POSITIVE)) / unit
    }

    /// Writes each row's weighted deviation, multiplied by `scale` and rounded.
    #[inline(always)]
    pub fn quantize_at_scale<F: FixedPoint>(
        self,
        rows: Rows,
        targets: &[f64],
        scale: f64,
        values: &mut [F],
    ) {
        let offset = |position| targets[rows.id(position)] - self.origin;
        let centre = self.mean_offset;
        for position in steps(rows.len, 1) {
            values[position] = F::wrap(match rows.sample.weights {
                Some(_) => round(rows.weight(position) * (offset(position) - centre) * scale),
                // Round before multiplying, so that a row with k copies equals k separate rows.
                None => round(offset(position) * scale)
                    .wrapping_sub(round(centre * scale))
                    .wrapping_mul(rows.copies(position).into()),
            });
        }
    }
}
