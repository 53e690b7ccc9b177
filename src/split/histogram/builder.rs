//! Filling a boosted node's histogram, which is most of the time that boosting takes.
//!
//! Most rows' quantized gradients are small. Such a row is *packed*: its gradient, hessian and
//! count share one word, which halves the instructions of an update. After each chunk of rows, the
//! packed bins are added to the histogram's *wide* bins of two words. Rows that are too large to
//! pack go straight to the wide bins.

use fearless_simd::i64x8;
use fearless_simd::prelude::*;
use fearless_simd_macros::simd;

use super::layout::{RowMajorCodes, STRIDE, WORD, n_combinations};
use super::{Bin, HistogramLayout, NodeSums, QuantizedPair};
use crate::buffer::{prefetch, steps};

/// A packed word holds the count in its lowest bits, then the hessian, and then the gradient.
const COUNT_BITS: u32 = 12;
/// The most rows whose count fits those bits.
const CHUNK_ROWS: usize = (1 << COUNT_BITS) - 1;
/// A row can be packed if its gradient and hessian are under these limits in magnitude, so that the
/// sums over a chunk fit their bits.
pub(crate) const MAX_PACKED_GRADIENT: i32 = 1 << 13;
pub(crate) const MAX_PACKED_HESSIAN: i32 = 1 << 14;
const GRADIENT_SHIFT: u32 = 2 * COUNT_BITS + MAX_PACKED_HESSIAN.ilog2();
/// One pass over a chunk adds at most this many bytes of each row, whose bins must stay in cache.
const BYTES_PER_PASS: usize = 4 * WORD;
/// Prefetching this many rows ahead hides the time of a read from memory.
const ROWS_AHEAD: usize = 16;
/// An array up to this size stays in the L2 cache, and needs no prefetching.
const CACHED_BYTES: usize = 1 << 18;
/// Gathering a gradient takes less time than adding a row, so it must be prefetched further ahead.
const GRADIENTS_AHEAD: usize = 3 * ROWS_AHEAD;
/// Rows that are on average no further apart than this are read almost in sequence, and need no
/// prefetching.
const MAX_SEQUENTIAL_SPACING: usize = 2;

/// Widening a feature's bin costs about as much as packing saves on this many updates. Clearing a
/// packed bin costs about one more.
const UPDATES_PER_WIDENING: usize = 2;
/// Packed rows are checked for wide ones in blocks of this many, which is one `i64x8`.
const BLOCK: usize = 8;
/// Wide rows are added twice, once as zeros, so packing is abandoned when there are more than this
/// many for each block so far.
const MAX_WIDE_PER_BLOCK: usize = 2;
/// Wide rows may cluster, so that limit is raised by this many rows, and by one for every
/// [`ROWS_PER_EXTRA_WIDE`] rows of the chunk.
const EXTRA_WIDE_ROWS: usize = 32;
const ROWS_PER_EXTRA_WIDE: usize = 16;

/// One thread's workspace for filling histograms.
#[derive(Default)]
pub(crate) struct HistogramBuilder {
    /// The gradient pair of each row of the chunk.
    gathered: Vec<QuantizedPair>,
    /// The packed word of each row of the chunk, which is zero for a wide row.
    packed_rows: Vec<i64>,
    /// The packed bins of each byte of a row. They are zero between chunks.
    packed_bins: Vec<[i64; STRIDE]>,
    /// The rows of the chunk that are too large to pack.
    wide_rows: Vec<i32>,
    /// The gradient pair of each row that goes straight to the wide bins.
    wide_sums: Vec<Bin>,
}

impl HistogramBuilder {
    /// Returns the sums over `rows`. If a `histogram` is given, it is overwritten with theirs.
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
        layout.used_ranges.iter().for_each(|run| histogram[run.clone()].fill(Bin::default()));
        let bytes = layout.bundled.as_ref().unwrap_or(&layout.dense);
        for rows in rows.chunks(CHUNK_ROWS) {
            let mut wide_rows = rows;
            let widening_cost = UPDATES_PER_WIDENING * layout.dense.n_bins + bytes.n_bins;
            if rows.len() * layout.n_dense > widening_cost && self.pack(simd, rows, gradients) {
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
                    let bins = layout.listed_bins.row(*row as usize);
                    let row_sums = bin_of(row);
                    for position in steps(bins.len(), 1) {
                        histogram[bins[position] as usize].accumulate(simd, row_sums);
                    }
                }
            }
        }
        total
    }

    /// The sums over the packed rows of the chunk.
    #[inline(always)]
    fn packed_sums(&self, layout: &HistogramLayout) -> NodeSums {
        let (mut sum, mut squares) = (0, 0);
        for &packed in &self.packed_rows {
            // The gradient is extracted in 32 bits, since AVX2 has no 64-bit arithmetic shift.
            let gradient = (packed as u64 >> 32) as i32 >> (GRADIENT_SHIFT - 32);
            sum += packed;
            squares += i64::from(gradient) * i64::from(gradient);
        }
        NodeSums { bin: widen(layout, sum), squared_gradients: squares as u128 }
    }

    /// Packs the small rows and lists the wide ones. Returns `false` if too many are wide.
    #[inline(always)]
    fn pack<S: Simd>(&mut self, simd: S, rows: &[i32], gradients: &[QuantizedPair]) -> bool {
        let Self { gathered, packed_rows, wide_rows, .. } = self;
        let ahead = rows_ahead(rows, GRADIENTS_AHEAD, gradients);
        let (early, late) = rows.split_at(ahead.len());
        gathered.clear();
        gathered.extend(early.iter().zip(ahead).map(|(&row, &later)| {
            prefetch(gradients, later as usize);
            gradients[row as usize]
        }));
        gathered.extend(late.iter().map(|&row| gradients[row as usize]));
        // This loop is separate from the gathering so that it vectorises.
        packed_rows.resize(rows.len(), 0);
        for (packed, &QuantizedPair { negative_gradient: gradient, hessian }) in
            packed_rows.iter_mut().zip(&*gathered)
        {
            // Offset like this, the gradient has the hessian's range, so one comparison checks
            // both.
            const { assert!(MAX_PACKED_HESSIAN == 2 * MAX_PACKED_GRADIENT) };
            let is_small = ((gradient.wrapping_add(MAX_PACKED_GRADIENT) | hessian) as u32)
                < MAX_PACKED_HESSIAN as u32;
            let word = i64::from(gradient) << GRADIENT_SHIFT | i64::from(hessian) << COUNT_BITS | 1;
            *packed = if is_small { word } else { 0 };
        }
        wide_rows.clear();
        let (blocks, rest) = packed_rows.as_chunks::<BLOCK>();
        for (index, block) in blocks.iter().enumerate() {
            let mut wide = i64x8::load_array(simd, *block).simd_eq(0).to_bitmask();
            while wide != 0 {
                wide_rows.push(rows[BLOCK * index + wide.trailing_zeros() as usize]);
                wide &= wide - 1;
            }
            let allowance = EXTRA_WIDE_ROWS + rows.len() / ROWS_PER_EXTRA_WIDE;
            if wide_rows.len() > MAX_WIDE_PER_BLOCK * index + allowance {
                return false;
            }
        }
        let last = rest.iter().zip(&rows[BLOCK * blocks.len()..]);
        wide_rows.extend(last.filter(|(packed, _)| **packed == 0).map(|(_, row)| row));
        true
    }
}

/// The row of `items` to prefetch at each position of `rows`, which is the one `distance` later. It
/// is empty if the rows are close together or `items` fits the cache.
#[inline(always)]
fn rows_ahead<'a, T>(rows: &'a [i32], distance: usize, items: &[T]) -> &'a [i32] {
    let span = rows.last().zip(rows.first()).map_or(0, |(last, first)| (last - first) as usize);
    let is_scattered =
        span > MAX_SEQUENTIAL_SPACING * rows.len() && size_of_val(items) > CACHED_BYTES;
    rows.get(distance..).filter(|_| is_scattered).unwrap_or_default()
}

/// Adds one byte's packed bins to the wide bins of the features that are bundled in it, and zeroes
/// the packed bins.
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
        // Each run of `len` packed bins belongs to one bin of this feature, the leading digit.
        // Adding all runs into the first leaves the packed bins of the remaining features.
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

/// Converts a packed word to a wide bin.
#[inline(always)]
fn widen(layout: &HistogramLayout, packed: i64) -> Bin {
    let hessian = (packed & ((1 << GRADIENT_SHIFT) - 1)) >> COUNT_BITS;
    Bin([packed >> GRADIENT_SHIFT, hessian | (packed & CHUNK_ROWS as i64) << layout.count_shift])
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

/// Adds each row's sums to its bin in each byte, taking [`BYTES_PER_PASS`] bytes at a time.
#[inline(always)]
fn add_rows<S: Simd, T: Sums>(
    simd: S,
    bytes: &RowMajorCodes,
    rows: &[i32],
    row_sums: &[T],
    bins: &mut [[T; STRIDE]],
) {
    for (index, bins) in bins.chunks_mut(BYTES_PER_PASS).enumerate() {
        let words = bytes.memory[index * BYTES_PER_PASS..].as_chunks().0;
        let stride = bytes.members.len().div_ceil(WORD);
        macro_rules! by_rest {
            ($($rest:literal)*) => {
                match bins.len() % WORD {
                    $($rest => run_pass::<S, T, $rest>(simd, words, stride, rows, row_sums, bins),)*
                    _ => unreachable!("a word has eight bytes"),
                }
            };
        }
        by_rest!(0 1 2 3 4 5 6 7);
    }
}

/// Adds rows to the bins of up to [`BYTES_PER_PASS`] bytes. `REST` is the number of bytes in the
/// last, partial word, and `stride` is the number of words in a row.
#[simd]
fn run_pass<S: Simd, T: Sums, const REST: usize>(
    simd: S,
    words: &[[u8; WORD]],
    stride: usize,
    rows: &[i32],
    row_sums: &[T],
    bins: &mut [[T; STRIDE]],
) {
    let (full_words, rest) = bins.as_chunks_mut::<WORD>();
    let rest = rest.first_chunk_mut::<REST>().expect("that many are left");
    let n_words = full_words.len() + usize::from(REST > 0);
    let ahead = rows_ahead(rows, ROWS_AHEAD, words);
    for (position, (&row, &row_sums)) in rows.iter().zip(row_sums).enumerate() {
        if let Some(&later) = ahead.get(position) {
            prefetch(words, later as usize * stride);
            prefetch(words, later as usize * stride + n_words - 1);
        }
        let words = &words[row as usize * stride..][..n_words];
        // The loop has a constant length, so that it unrolls into constant offsets.
        for index in 0..BYTES_PER_PASS / WORD {
            if index < full_words.len() {
                add_word(simd, &words[index], &mut full_words[index], row_sums);
            }
        }
        if REST > 0 {
            add_word(simd, &words[full_words.len()], rest, row_sums);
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
