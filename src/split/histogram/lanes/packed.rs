//! A node's rows, with their gradient pairs narrowed and packed for the lanes.

use fearless_simd::Simd;
use fearless_simd_macros::simd;

use crate::data::sort::bit_length;
use crate::split::histogram::rules::Shifts;
use crate::split::{Bin, BinTotals, NodeSearch};

/// The bits for a sum of gradients, and for a sum of hessians with a count. Each leaves one bit of
/// its 32 for the rows that were rounded up.
const GRADIENT_BITS: u32 = 30;
const HESSIAN_AND_COUNT_BITS: u32 = 31;

/// A node's rows, in the form that the kernels read.
#[derive(Default)]
pub(crate) struct PackedRows {
    pub ids: Vec<u32>,
    /// Each row's gradient in the high half, and its hessian above a count of one in the low half.
    pub(super) words: Vec<i64>,
    /// The same words in two halves, from which a vector can be filled in one instruction.
    pub(super) gradients: Vec<i32>,
    pub(super) hessians_and_counts: Vec<u32>,
    pub(super) total: i64,
    pub(super) count_bits: u32,
    pub(super) shifts: Shifts,
    /// Whether some row is so light beside the others that its hessian was rounded to zero.
    pub has_lost_rows: bool,
}

impl PackedRows {
    /// `bins` has the gradient pair of each of `rows`.
    #[simd]
    pub fn load<S: Simd>(&mut self, _: S, node: &NodeSearch, rows: &[i32], bins: &[Bin]) {
        let (rules, layout) = (&node.rules, node.rules.layout);
        let count_bits = bit_length(rows.len() as u64);
        let shifts = rules.shifts(node.sums, HESSIAN_AND_COUNT_BITS - count_bits, GRADIENT_BITS);
        // One row's gradient and hessian each fit 32 bits, in which shifts vectorise.
        let narrow = |value: i64, shift: u32| {
            let last_bit = shift.min(1);
            let nearly = value as i32 >> (shift - last_bit).min(i32::BITS - 1);
            i64::from((nearly + last_bit as i32) >> last_bit)
        };
        self.words.clear();
        self.words.extend(bins.iter().map(|&bin| {
            let BinTotals { negative_gradient, hessian, .. } = layout.unpack(bin);
            narrow(negative_gradient, shifts.gradient) << 32
                | narrow(hessian, shifts.hessian) << count_bits
                | 1
        }));
        self.gradients.clear();
        self.gradients.extend(self.words.iter().map(|&word| (word >> 32) as i32));
        self.hessians_and_counts.clear();
        self.hessians_and_counts.extend(self.words.iter().map(|&word| word as u32));
        self.ids.clear();
        self.ids.extend(rows.iter().map(|&row| row as u32));
        self.total = self.words.iter().sum();
        self.has_lost_rows = self.words.iter().fold(false, |any, &word| any | (word as u32 == 1));
        (self.count_bits, self.shifts) = (count_bits, shifts);
    }

    /// Converts a kernel's score to a gain, in the units of the rows before they were narrowed.
    pub fn gain(&self, node: &NodeSearch, score: f32) -> f64 {
        let weight = node.rules.total_weight(node.sums);
        f64::from(score) * ((1u64 << self.shifts.gradient) as f64).powi(2) / weight as f64
    }
}
