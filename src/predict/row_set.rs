//! A set of the rows of a block, with one bit per row.

use fearless_simd::prelude::*;
use fearless_simd::{u8x32, u32x8};

/// The number of rows in a block, which is the number of bits in an AVX2 vector.
pub(super) const BLOCK: usize = 256;
pub(super) const SET_BYTES: usize = BLOCK / 8;

/// A set of rows of a block. Row `r` is bit `r / 32` of byte `r % 32`. With this layout,
/// transposing the bits of eight sets gives one byte per row, in the order of the rows.
#[derive(Clone, Copy, Default)]
#[repr(align(32))]
pub(super) struct RowSet(pub [u8; SET_BYTES]);

impl RowSet {
    #[inline(always)]
    pub fn insert(&mut self, row: usize) {
        self.0[row % SET_BYTES] |= 1 << (row / SET_BYTES % 8);
    }

    #[inline(always)]
    pub fn load<S: Simd>(&self, simd: S) -> u32x8<S> {
        u8x32::load_array(simd, self.0).bitcast()
    }

    #[inline(always)]
    pub fn of<S: Simd>(bits: u32x8<S>) -> Self {
        Self(*bits.bitcast::<u8x32<S>>())
    }
}
