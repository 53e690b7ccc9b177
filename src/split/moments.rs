//! A numeric target's mean and spread in a node, and its deviations as integers.

use super::Fixed;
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
        for place in steps(rows.len - 1, 1).map(|place| place + 1) {
            let (distance, row_weight) = (targets[rows.id(place)] - origin, rows.weight(place));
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

    /// Writes each row's weighted deviation as an integer, and returns the units in a deviation of
    /// one. A deviation of `step` becomes a power of two, so that its multiples are exact.
    #[inline]
    pub fn quantise<F: Fixed>(
        self,
        rows: Rows,
        targets: &[f64],
        step: f64,
        amounts: &mut [F],
    ) -> f64 {
        let scale = self.scale::<F>(step);
        self.write(rows, targets, scale, amounts);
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
    pub fn scale<F: Fixed>(self, step: f64) -> f64 {
        power_of_two_below(F::BUDGET * step / self.bound().max(f64::MIN_POSITIVE)) / step
    }

    #[inline(always)]
    pub fn write<F: Fixed>(self, rows: Rows, targets: &[f64], scale: f64, amounts: &mut [F]) {
        let (distance, centre) =
            (|place| targets[rows.id(place)] - self.origin, self.mean_distance);
        for place in steps(rows.len, 1) {
            amounts[place] = F::wrap(match rows.sample.weights {
                Some(_) => round(rows.weight(place) * (distance(place) - centre) * scale),
                // Rounded first, so that copies of a row add up to just what repeats of it would.
                None => round(distance(place) * scale)
                    .wrapping_sub(round(centre * scale))
                    .wrapping_mul(rows.copies(place).into()),
            });
        }
    }
}
