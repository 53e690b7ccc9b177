//! Filling a boosted node's histogram, which is most of the time that boosting takes.
//!
//! Most rows' gradients are small integers. A chunk of those is summed with gradient, hessian and count
//! in one word, at half the instructions, and then widened. The others go straight to the wide bins.

use fearless_simd::i64x8;
use fearless_simd::prelude::*;
use fearless_simd_macros::simd;

use super::layout::{RowMajorCodes, STRIDE, WORD, n_combinations};
use super::{Bin, HistogramLayout, NodeSums, QuantizedPair};
use crate::buffer::{prefetch, steps};

/// A packed word holds the count in its lowest bits, then the hessian, and then the gradient.
const COUNT_BITS: u32 = 12;
/// The most rows whose count fits those bits.
const CHUNK: usize = (1 << COUNT_BITS) - 1;
/// A row can be packed if its gradient and hessian are under these in magnitude, so that the sums
/// over a chunk fit their bits.
pub(crate) const MAX_PACKED_GRADIENT: i32 = 1 << 13;
pub(crate) const MAX_PACKED_HESSIAN: i32 = 1 << 14;
const GRADIENT_SHIFT: u32 = 2 * COUNT_BITS + MAX_PACKED_HESSIAN.ilog2();
/// The most features that are added in one pass over a chunk. Their bins must stay in cache.
const PASS: usize = 4 * WORD;
/// Prefetching this many rows ahead hides the time of a read from memory.
const ROWS_AHEAD: usize = 16;
/// An array up to this size stays in the second cache, and needs no prefetching.
const CACHED_BYTES: usize = 1 << 18;

/// One thread's buffers.
#[derive(Default)]
pub(crate) struct HistogramBuilder {
    gathered: Vec<QuantizedPair>,
    packed_rows: Vec<i64>,
    /// Zero between chunks.
    packed_bins: Vec<[i64; STRIDE]>,
    wide_rows: Vec<i32>,
    wide_sums: Vec<Bin>,
}

impl HistogramBuilder {
    /// Sums the rows, and sets `histogram` to theirs if there is one.
    #[simd]
    pub fn build<S: Simd>(
        &mut self,
        simd: S,
        layout: &HistogramLayout,
        rows: &[i32],
        gradients: &[QuantizedPair],
        histogram: Option<&mut [Bin]>,
    ) -> NodeSums {
        let mut total = NodeSums::default();
        let bin_of = |row: &i32| layout.bin(gradients[*row as usize]);
        let Some(histogram) = histogram else {
            return rows.iter().fold(total, |total, row| total + bin_of(row).into());
        };
        layout.runs.iter().for_each(|run| histogram[run.clone()].fill(Bin::default()));
        let bytes = layout.bundled.as_ref().unwrap_or(&layout.dense);
        for rows in rows.chunks(CHUNK) {
            let mut wide_rows = rows;
            // Widening a bin costs about as much as packing saves on three updates.
            if rows.len() * layout.n_dense > 2 * layout.dense.n_bins + bytes.n_bins
                && self.pack(simd, rows, gradients)
            {
                self.packed_bins.resize(bytes.members.len(), [0; STRIDE]);
                add_rows(simd, bytes, rows, &self.packed_rows, &mut self.packed_bins);
                total = total + self.packed_sums(layout);
                for (packed, members) in self.packed_bins.iter_mut().zip(&bytes.members) {
                    drain(layout, packed, members, histogram);
                }
                wide_rows = &self.wide_rows;
            }
            self.wide_sums.clear();
            self.wide_sums.extend(wide_rows.iter().map(bin_of));
            total = self.wide_sums.iter().fold(total, |total, &bin| total + bin.into());
            let dense_bins = &mut histogram.as_chunks_mut().0[..layout.n_dense];
            add_rows(simd, &layout.dense, wide_rows, &self.wide_sums, dense_bins);
            if !layout.listed_bins.items.is_empty() {
                for row in rows {
                    let (bins, row_sums) = (layout.listed_bins.row(*row as usize), bin_of(row));
                    for position in steps(bins.len(), 1) {
                        histogram[bins[position] as usize].accumulate(simd, row_sums);
                    }
                }
            }
        }
        total
    }

    #[inline(always)]
    fn packed_sums(&self, layout: &HistogramLayout) -> NodeSums {
        let (mut sum, mut squares) = (0, 0);
        for &packed in &self.packed_rows {
            // The sign is extended in 32 bits, since AVX2 cannot shift it in 64.
            let gradient = (packed as u64 >> 32) as i32 >> (GRADIENT_SHIFT - 32);
            sum += packed;
            squares += i64::from(gradient) * i64::from(gradient);
        }
        NodeSums { bin: widen(layout, sum), squared_gradients: squares as u128 }
    }

    /// Packs the small rows and lists the others. It gives up, with `false`, if those are many.
    #[inline(always)]
    fn pack<S: Simd>(&mut self, simd: S, rows: &[i32], gradients: &[QuantizedPair]) -> bool {
        let Self { gathered, packed_rows, wide_rows, .. } = self;
        let ahead = rows_ahead(rows, 3 * ROWS_AHEAD, gradients);
        let (early, late) = rows.split_at(ahead.len());
        gathered.clear();
        gathered.extend(early.iter().zip(ahead).map(|(&row, &later)| {
            prefetch(gradients, later as usize);
            gradients[row as usize]
        }));
        gathered.extend(late.iter().map(|&row| gradients[row as usize]));
        // Apart from the gathering, this vectorises.
        packed_rows.resize(rows.len(), 0);
        for (packed, &QuantizedPair { negative_gradient: gradient, hessian }) in
            packed_rows.iter_mut().zip(&*gathered)
        {
            const { assert!(MAX_PACKED_HESSIAN == 2 * MAX_PACKED_GRADIENT) };
            let is_small = ((gradient.wrapping_add(MAX_PACKED_GRADIENT) | hessian) as u32)
                < MAX_PACKED_HESSIAN as u32;
            let word = i64::from(gradient) << GRADIENT_SHIFT | i64::from(hessian) << COUNT_BITS | 1;
            *packed = if is_small { word } else { 0 };
        }
        wide_rows.clear();
        let (runs, rest) = packed_rows.as_chunks::<8>();
        for (index, run) in runs.iter().enumerate() {
            let mut wide = i64x8::load_array(simd, *run).simd_eq(0).to_bitmask();
            while wide != 0 {
                wide_rows.push(rows[8 * index + wide.trailing_zeros() as usize]);
                wide &= wide - 1;
            }
            // About a quarter of the rows so far, with an allowance for a run of large ones.
            if wide_rows.len() > 32 + 2 * index + rows.len() / 16 {
                return false;
            }
        }
        let last = rest.iter().zip(&rows[8 * runs.len()..]);
        wide_rows.extend(last.filter(|(packed, _)| **packed == 0).map(|(_, row)| row));
        true
    }
}

/// The rows to fetch from `items` while those `distance` before them are read. Rows that are close
/// together, or few in all, need no help into the cache.
#[inline(always)]
fn rows_ahead<'a, T>(rows: &'a [i32], distance: usize, items: &[T]) -> &'a [i32] {
    let span = rows.last().zip(rows.first()).map_or(0, |(last, first)| (last - first) as usize);
    let is_scattered = span > 2 * rows.len() && size_of_val(items) > CACHED_BYTES;
    rows.get(distance..).filter(|_| is_scattered).unwrap_or_default()
}

/// Moves one byte's packed bins into the wide bins of the features that are bundled in it.
#[inline(always)]
fn drain(layout: &HistogramLayout, packed: &mut [i64], members: &[usize], histogram: &mut [Bin]) {
    let mut len = n_combinations(&layout.slots, members);
    for &slot in members {
        let bins = &mut histogram[layout.slots[slot].bins.clone()];
        len /= bins.len();
        if len == 1 {
            for (bin, packed) in bins.iter_mut().zip(&mut *packed) {
                *bin = *bin + widen(layout, std::mem::take(packed));
            }
            continue;
        }
        // Each run has one value of the highest digit. Folded together, they leave the lower ones.
        let (folded, rest) = packed.split_at_mut(len);
        bins[0] = bins[0] + widen(layout, folded.iter().sum());
        for (bin, run) in bins[1..].iter_mut().zip(rest.chunks_mut(len)) {
            let mut sum = 0;
            for (folded, packed) in folded.iter_mut().zip(run) {
                sum += *packed;
                *folded += std::mem::take(packed);
            }
            *bin = *bin + widen(layout, sum);
        }
    }
}

#[inline(always)]
fn widen(layout: &HistogramLayout, packed: i64) -> Bin {
    let hessian = (packed & ((1 << GRADIENT_SHIFT) - 1)) >> COUNT_BITS;
    Bin([packed >> GRADIENT_SHIFT, hessian | (packed & CHUNK as i64) << layout.count_shift])
}

/// A packed or a wide bin.
trait Sums: Copy {
    fn accumulate<S: Simd>(&mut self, simd: S, row_sums: Self);
}

impl Sums for i64 {
    #[inline(always)]
    fn accumulate<S: Simd>(&mut self, _: S, row_sums: Self) {
        *self += row_sums;
    }
}

impl Sums for Bin {
    #[inline(always)]
    fn accumulate<S: Simd>(&mut self, simd: S, row_sums: Self) {
        *self = self.plus(simd, row_sums);
    }
}

#[inline(always)]
fn add_rows<S: Simd, T: Sums>(
    simd: S,
    bytes: &RowMajorCodes,
    rows: &[i32],
    row_sums: &[T],
    bins: &mut [[T; STRIDE]],
) {
    for (index, bins) in bins.chunks_mut(PASS).enumerate() {
        let words = bytes.memory[index * PASS..].as_chunks().0;
        let stride = bytes.members.len().div_ceil(WORD);
        macro_rules! by_rest {
            ($($rest:literal)*) => {
                match bins.len() % WORD {
                    $($rest => pass::<S, T, $rest>(simd, words, stride, rows, row_sums, bins),)*
                    _ => unreachable!("a word has eight bytes"),
                }
            };
        }
        by_rest!(0 1 2 3 4 5 6 7);
    }
}

/// Adds rows to the bins of some features, of which the last `REST` fill no word.
#[simd]
fn pass<S: Simd, T: Sums, const REST: usize>(
    simd: S,
    words: &[[u8; WORD]],
    stride: usize,
    rows: &[i32],
    row_sums: &[T],
    bins: &mut [[T; STRIDE]],
) {
    let (whole, rest) = bins.as_chunks_mut::<WORD>();
    let rest = rest.first_chunk_mut::<REST>().expect("that many are left");
    let n_words = whole.len() + usize::from(REST > 0);
    let ahead = rows_ahead(rows, ROWS_AHEAD, words);
    for (position, (&row, &row_sums)) in rows.iter().zip(row_sums).enumerate() {
        if let Some(&later) = ahead.get(position) {
            prefetch(words, later as usize * stride);
            prefetch(words, later as usize * stride + n_words - 1);
        }
        let words = &words[row as usize * stride..][..n_words];
        // A loop of known length, which unrolls into constant offsets.
        for index in 0..PASS / WORD {
            if index < whole.len() {
                add_word(simd, &words[index], &mut whole[index], row_sums);
            }
        }
        if REST > 0 {
            add_word(simd, &words[whole.len()], rest, row_sums);
        }
    }
}

#[inline(always)]
fn add_word<S: Simd, T: Sums, const N: usize>(
    simd: S,
    codes: &[u8; WORD],
    bins: &mut [[T; STRIDE]; N],
    row_sums: T,
) {
    for (bins, &code) in bins.iter_mut().zip(codes) {
        bins[usize::from(code)].accumulate(simd, row_sums);
    }
}
