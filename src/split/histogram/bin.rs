//! The integer sums of gradients and hessians that a histogram holds.

use fearless_simd::i64x2;
use fearless_simd::prelude::*;

use super::HistogramLayout;

/// A row's gradient and hessian, scaled and rounded. The gradient is negated, so that it can serve
/// as the weighted target of a regression tree.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(crate) struct QuantizedPair {
    pub negative_gradient: i32,
    pub hessian: i32,
}

/// The three sums in a [`Bin`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct BinTotals {
    pub negative_gradient: i64,
    pub hessian: i64,
    pub n_rows: i64,
}

impl BinTotals {
    /// The sums in the order of the arrays of `RowStats`: weight, weighted target and count.
    #[inline(always)]
    pub fn as_statistics(self) -> [i64; 3] {
        [self.hessian, self.negative_gradient, self.n_rows]
    }
}

/// Three sums over rows, in two words so that one vector addition updates them all. The first word
/// is the negative gradient. The second has the hessian in its low bits and the count of rows above
/// them. Gradients are scaled so that no sum can overflow.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[repr(align(16))]
pub(crate) struct Bin(pub [i64; 2]);

impl Bin {
    /// Adds two bins in one vector instruction.
    #[inline(always)]
    pub(super) fn plus<S: Simd>(self, simd: S, other: Self) -> Self {
        Self(*(i64x2::load_array(simd, self.0) + i64x2::load_array(simd, other.0)))
    }
}

impl std::ops::Add for Bin {
    type Output = Self;

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        Self([self.0[0] + other.0[0], self.0[1] + other.0[1]])
    }
}

impl std::ops::Sub for Bin {
    type Output = Self;

    #[inline(always)]
    fn sub(self, other: Self) -> Self {
        Self([self.0[0] - other.0[0], self.0[1] - other.0[1]])
    }
}

/// Sums over a node's rows.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct NodeSums {
    pub bin: Bin,
    pub squared_gradients: u128,
}

impl NodeSums {
    pub fn of<'a>(
        layout: &HistogramLayout,
        spans: impl Iterator<Item = &'a [i32]>,
        gradients: &[QuantizedPair],
    ) -> Self {
        spans
            .flatten()
            .fold(Self::default(), |total, &row| total + layout.bin(gradients[row as usize]).into())
    }
    /// An upper bound on the absolute sum of gradients of any subset of the rows, by
    /// Cauchy–Schwarz.
    pub fn gradient_bound(self, layout: &HistogramLayout) -> i64 {
        let n_rows = layout.unpack(self.bin).n_rows;
        (self.squared_gradients as f64 * n_rows as f64).sqrt() as i64 + 1
    }

    /// The expected gain of a split of two levels if the gradients were pure noise.
    pub fn chance_gain(self, layout: &HistogramLayout) -> f64 {
        let [hessian, gradient, n_rows] =
            layout.unpack(self.bin).as_statistics().map(|sum| sum as f64);
        (self.squared_gradients as f64 - gradient * gradient / n_rows).max(0.0) / hessian
    }
}

impl From<Bin> for NodeSums {
    /// The sums of a single row, whose gradient pair is `bin`.
    #[inline(always)]
    fn from(bin: Bin) -> Self {
        Self { bin, squared_gradients: (bin.0[0].pow(2) as u64).into() }
    }
}

impl std::ops::Add for NodeSums {
    type Output = Self;

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        let squared_gradients = self.squared_gradients + other.squared_gradients;
        Self { bin: self.bin + other.bin, squared_gradients }
    }
}

impl std::ops::Sub for NodeSums {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        let squared_gradients = self.squared_gradients.wrapping_sub(other.squared_gradients);
        Self { bin: self.bin - other.bin, squared_gradients }
    }
}
