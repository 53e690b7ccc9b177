//! Rounding gradient pairs to integers, whose sums are the same in any order.

use crate::math::{power_of_two_below, round};
use crate::objective::{GradientBounds, GradientPair};
use crate::parallel::Communicator;
use crate::split::{HistogramLayout, MAX_PACKED_GRADIENT, MAX_PACKED_HESSIAN, QuantizedPair};

/// A row's rounded gradient and hessian are at most this, so that they fit an `i32`.
const MAX_PER_ROW: f64 = (1 << 30) as f64;
/// A sum stays under 2 to this power, so that it converts to a float exactly.
const SUM_BITS: u32 = 49;
/// An upper limit on scales, which keeps their products finite when all gradients are zero.
const MAX_SCALE: f64 = 1e60;
/// The typical size of a gradient is estimated from this many evenly spaced rows.
const SAMPLED_ROWS: usize = 255;
/// The ranks of the median and of the 97th percentile among the sampled rows.
const MEDIAN_RANK: usize = 127;
const BULK_RANK: usize = 247;
/// The scales let rows up to this many times the 97th percentile be packed.
const PACKED_MULTIPLE: f64 = 4.0;
/// The scales are lowered by this factor, so that rounding cannot take such a row past the limit.
const PACKED_MARGIN: f64 = 0.999;
/// Where small gradients matter, the median size is quantized to at least this many units.
const MIN_MEDIAN_UNITS: f64 = 256.0;

/// The powers of two by which gradients and hessians are multiplied before they are rounded.
#[derive(Clone, Copy)]
pub(crate) struct Scales {
    pub gradient: f64,
    pub hessian: f64,
}

impl Scales {
    /// The largest scales at which the sums over `n_rows` rows, with `l2` added, cannot overflow.
    pub fn finest(
        layout: &HistogramLayout,
        bounds: GradientBounds,
        n_rows: usize,
        l2: f64,
    ) -> Self {
        let max_gradient_sum = (1u64 << SUM_BITS) as f64;
        // A bin keeps the hessian below the bits of its count, with a margin for rounding up.
        let max_hessian_sum = (1u64 << (layout.count_shift - 2).min(SUM_BITS - 1)) as f64;
        Self::at_most(
            MAX_PER_ROW.min(max_gradient_sum / n_rows as f64) / bounds.max_gradient,
            (MAX_PER_ROW / bounds.max_hessian)
                .min(max_hessian_sum / (bounds.total_hessian + 2.0 * l2)),
        )
    }

    /// The largest powers of two that do not exceed these scales.
    fn at_most(gradient: f64, hessian: f64) -> Self {
        let [gradient, hessian] =
            [gradient, hessian].map(|scale| power_of_two_below(scale.min(MAX_SCALE)));
        Self { gradient, hessian }
    }

    /// Lowers the scales until most rows can be packed into one word, and so are summed faster.
    /// Larger rows are not clipped. With `keeps_median`, it stops before the median size falls
    /// below [`MIN_MEDIAN_UNITS`].
    pub fn coarsened(
        self,
        pairs: &[GradientPair],
        bounds: GradientBounds,
        keeps_median: bool,
        communicator: Communicator,
    ) -> Self {
        let scale = |component: fn(GradientPair) -> f32, max_packed: i32, max_size: f64| {
            let mut sizes: [f32; SAMPLED_ROWS] = std::array::from_fn(|index| {
                component(pairs[index * pairs.len() / SAMPLED_ROWS]).abs()
            });
            let mut size_at =
                |rank| f64::from(*sizes.select_nth_unstable_by(rank, f32::total_cmp).1);
            let scale = PACKED_MARGIN * f64::from(max_packed)
                / max_size.min(PACKED_MULTIPLE * size_at(BULK_RANK));
            if keeps_median { scale.max(MIN_MEDIAN_UNITS / size_at(MEDIAN_RANK)) } else { scale }
        };
        let gradient = scale(|pair| pair.gradient, MAX_PACKED_GRADIENT, bounds.max_gradient);
        let hessian = scale(|pair| pair.hessian, MAX_PACKED_HESSIAN, bounds.max_hessian);
        let [gradient, hessian] =
            communicator.max([self.gradient.min(gradient), self.hessian.min(hessian)]);
        Self::at_most(gradient, hessian)
    }

    /// Quantizes one pair. The hessian is at least one, so that every child has a positive weight.
    #[inline(always)]
    pub fn quantize(self, pair: GradientPair) -> QuantizedPair {
        let rounded = |number: f32, scale: f64| round(f64::from(number) * scale) as i32;
        QuantizedPair {
            negative_gradient: rounded(pair.gradient, -self.gradient),
            hessian: rounded(pair.hessian, self.hessian).max(1),
        }
    }

    /// The factor that converts a gain from quantized units to those of the original gradients.
    pub fn gain_unit(self) -> f64 {
        self.hessian / self.gradient / self.gradient
    }
}
