//! A numeric target's mean and spread in a node, and its deviations as integers.

use super::FixedPoint;
use crate::buffer::steps;
use crate::data::Rows;
use crate::math::{power_of_two_below, round};

#[derive(Clone, Copy)]
pub(crate) struct Moments {
    pub weight: f64,
    /// One of the values. Measuring from it cancels any offset, and keeps a pure mean exact.
    origin: f64,
    mean_distance: f64,
    /// The weighted sum of squared deviations.
    pub squares: f64,
}

impl Moments {
    /// `targets` must be under 2 in magnitude, so that their squares stay finite.
    #[inline(always)]
    pub fn of(rows: Rows, targets: &[f64]) -> Self {
        let origin = targets[rows.id(0)];
        let (mut weight, mut sum, mut squares) = (rows.weight(0), 0.0, 0.0);
        if rows.len == 1 {
            return Self { weight, origin, mean_distance: 0.0, squares };
        }
        for position in steps(rows.len - 1, 1).map(|position| position + 1) {
            let (distance, row_weight) =
                (targets[rows.id(position)] - origin, rows.weight(position));
            weight += row_weight;
            sum += row_weight * distance;
            squares += row_weight * distance * distance;
        }
        let mean_distance = sum / weight;
        Self { weight, origin, mean_distance, squares: (squares - sum * mean_distance).max(0.0) }
    }

    #[inline(always)]
    pub fn mean(self) -> f64 {
        self.origin + self.mean_distance
    }

    /// Writes each row's weighted deviation as an integer, and returns the factor by which it was
    /// scaled. A deviation of `step` becomes a power of two, so that its multiples are exact.
    #[inline]
    pub fn quantize<F: FixedPoint>(
        self,
        rows: Rows,
        targets: &[f64],
        step: f64,
        values: &mut [F],
    ) -> f64 {
        let scale = self.scale::<F>(step);
        self.write(rows, targets, scale, values);
        scale
    }

    /// The same values, with their deviations measured from zero.
    pub fn about_zero(self) -> Self {
        let squares = self.squares + self.weight * self.mean() * self.mean();
        Self { origin: 0.0, mean_distance: 0.0, squares, ..self }
    }

    /// By Cauchy and Schwarz, the weighted deviations add up to at most this.
    #[inline(always)]
    pub fn bound(self) -> f64 {
        self.weight.sqrt() * self.squares.sqrt()
    }

    #[inline(always)]
    pub fn scale<F: FixedPoint>(self, step: f64) -> f64 {
        power_of_two_below(F::MAX_SUM * step / self.bound().max(f64::MIN_POSITIVE)) / step
    }

    #[inline(always)]
    pub fn write<F: FixedPoint>(self, rows: Rows, targets: &[f64], scale: f64, values: &mut [F]) {
        let (distance, centre) =
            (|position| targets[rows.id(position)] - self.origin, self.mean_distance);
        for position in steps(rows.len, 1) {
            values[position] = F::wrap(match rows.sample.weights {
                Some(_) => round(rows.weight(position) * (distance(position) - centre) * scale),
                // Rounded first, so that copies of a row add up to just what repeats of it would.
                None => round(distance(position) * scale)
                    .wrapping_sub(round(centre * scale))
                    .wrapping_mul(rows.copies(position).into()),
            });
        }
    }
}
