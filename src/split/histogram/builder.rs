//! Filling a boosted node's histogram, which is most of the time that boosting takes.
//!
//! Most rows' quantized gradients are small. Such a row is *packed*: its gradient, hessian and
//! count share one word, which halves the instructions of an update. After each chunk of rows, the
//! packed bins are added to the histogram's *wide* bins of two words. Rows that are too large to
//! pack go straight to the wide bins.

use std::ops::{Add, Range};

use fearless_simd::i64x8;
use fearless_simd::prelude::*;
use fearless_simd_macros::simd;

use super::layout::{STRIDE, TILE_BYTES, TiledCodes, n_combinations, used_ranges};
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
/// The packed bins of half a tile fit the L1 cache. So rows that are read almost in sequence, which
/// are cheap to read twice, are added in passes of this many bytes.
const BYTES_PER_SEQUENTIAL_PASS: usize = TILE_BYTES / 2;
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
    /// The rows of the chunk.
    rows: Vec<i32>,
    /// The gradient pair of each row of the chunk.
    gathered: Vec<QuantizedPair>,
    /// The packed word of each row of the chunk, which is zero for a wide row.
    packed_rows: Vec<i64>,
    /// The packed bins of each byte of a tile. They are zero between passes.
    packed_bins: Vec<[i64; STRIDE]>,
    /// The rows of the chunk that are too large to pack.
    wide_rows: Vec<i32>,
    /// The gradient pair of each row that goes straight to the wide bins.
    wide_sums: Vec<Bin>,
}

impl HistogramBuilder {
    /// Overwrites the bins of `slots` with the sums of the rows in `spans`, and returns the total.
    /// The slots must be whole blocks, and `histogram` starts at their first bin.
    #[simd]
    pub fn build<'a, S: Simd>(
        &mut self,
        simd: S,
        layout: &HistogramLayout,
        spans: impl Iterator<Item = &'a [i32]>,
        gradients: &[QuantizedPair],
        slots: Range<usize>,
        histogram: &mut [Bin],
    ) -> NodeSums {
        let mut total = NodeSums::default();
        let dense = slots.start..slots.end.min(layout.n_dense);
        let bytes = layout.bundled.as_ref().unwrap_or(&layout.dense);
        let widening_cost = UPDATES_PER_WIDENING * layout.dense.n_bins + bytes.n_bins;
        let first_bin = layout.span_of(slots.clone()).start;
        let (mut chunks, mut is_first) = (Chunks { spans, rest: &[] }, true);
        while chunks.next(&mut self.rows) || is_first {
            let is_packed =
                self.rows.len() * layout.n_dense > widening_cost && self.pack(simd, gradients);
            // The first chunk's packed bins can overwrite the stale ones, which saves clearing them.
            let overwrites = is_first && is_packed && layout.bundled.is_none();
            if std::mem::take(&mut is_first) {
                let stale = if overwrites { dense.end..slots.end } else { slots.clone() };
                for run in used_ranges(&layout.slots[stale]) {
                    histogram[run.start - first_bin..run.end - first_bin].fill(Bin::default());
                }
            }
            if is_packed {
                total = total + self.packed_sums(layout);
                let range =
                    if layout.bundled.is_some() { 0..bytes.members.len() } else { dense.clone() };
                self.packed_bins.resize(TILE_BYTES, [0; STRIDE]);
                for first in range.clone().step_by(TILE_BYTES) {
                    let packed_bins = &mut self.packed_bins[..TILE_BYTES.min(range.end - first)];
                    add_rows(bytes, first, &self.rows, &self.packed_rows, packed_bins);
                    for (packed, members) in packed_bins.iter_mut().zip(&bytes.members[first..]) {
                        drain(layout, packed, members, histogram, first_bin, overwrites);
                    }
                }
            }
            let wide_rows = if is_packed { &self.wide_rows } else { &self.rows };
            let bin_of = |row: &i32| layout.bin(gradients[*row as usize]);
            self.wide_sums.clear();
            self.wide_sums.extend(wide_rows.iter().map(bin_of));
            total = self.wide_sums.iter().fold(total, |total, &bin| total + bin.into());
            add_wide(layout, wide_rows, &self.wide_sums, dense.clone(), histogram);
            if slots.end > dense.end {
                add_listed(simd, layout, &self.rows, bin_of, histogram, first_bin);
            }
        }
        total
    }

    /// Subtracts the rows in `spans` from a histogram, with the arguments of [`Self::build`]. For a
    /// few rows, that is faster than building their histogram to subtract it.
    #[simd]
    pub fn remove<'a, S: Simd>(
        &mut self,
        simd: S,
        layout: &HistogramLayout,
        spans: impl Iterator<Item = &'a [i32]>,
        gradients: &[QuantizedPair],
        slots: Range<usize>,
        histogram: &mut [Bin],
    ) {
        let dense = slots.start..slots.end.min(layout.n_dense);
        let negated = |row: &i32| Bin::default() - layout.bin(gradients[*row as usize]);
        let mut chunks = Chunks { spans, rest: &[] };
        while chunks.next(&mut self.rows) {
            self.wide_sums.clear();
            self.wide_sums.extend(self.rows.iter().map(negated));
            add_wide(layout, &self.rows, &self.wide_sums, dense.clone(), histogram);
            if slots.end > dense.end {
                add_listed(
                    simd,
                    layout,
                    &self.rows,
                    negated,
                    histogram,
                    layout.span_of(slots.clone()).start,
                );
            }
        }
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
    fn pack<S: Simd>(&mut self, simd: S, gradients: &[QuantizedPair]) -> bool {
        let Self { rows, gathered, packed_rows, wide_rows, .. } = self;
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

/// Reads spans of rows in chunks of up to [`CHUNK_ROWS`].
struct Chunks<'a, I> {
    spans: I,
    rest: &'a [i32],
}

impl<'a, I: Iterator<Item = &'a [i32]>> Chunks<'a, I> {
    /// Returns `false` if no rows were left.
    #[inline(always)]
    fn next(&mut self, chunk: &mut Vec<i32>) -> bool {
        chunk.clear();
        loop {
            let len = self.rest.len().min(CHUNK_ROWS - chunk.len());
            chunk.extend(self.rest.split_off(..len).unwrap_or_default());
            if !self.rest.is_empty() {
                return true;
            }
            let Some(span) = self.spans.next() else { return !chunk.is_empty() };
            self.rest = span;
        }
    }
}

#[inline(always)]
fn are_scattered(rows: &[i32]) -> bool {
    let span = rows.last().zip(rows.first()).map_or(0, |(last, first)| (last - first) as usize);
    span > MAX_SEQUENTIAL_SPACING * rows.len()
}

/// The row of `items` to prefetch at each position of `rows`, which is the one `distance` later. It
/// is empty if the rows are close together or `items` fits the cache.
#[inline(always)]
fn rows_ahead<'a, T>(rows: &'a [i32], distance: usize, items: &[T]) -> &'a [i32] {
    let is_worthwhile = are_scattered(rows) && size_of_val(items) > CACHED_BYTES;
    rows.get(distance..).filter(|_| is_worthwhile).unwrap_or_default()
}

/// Adds rows to the wide bins of the dense `slots`, with which `histogram` starts.
#[inline(always)]
fn add_wide(
    layout: &HistogramLayout,
    rows: &[i32],
    row_sums: &[Bin],
    slots: Range<usize>,
    histogram: &mut [Bin],
) {
    let tiles = histogram.as_chunks_mut().0[..slots.len()].chunks_mut(TILE_BYTES);
    for (bins, first) in tiles.zip(slots.step_by(TILE_BYTES)).take_while(|_| !rows.is_empty()) {
        add_rows(&layout.dense, first, rows, row_sums, bins);
    }
}

/// Adds rows to their listed bins. `histogram` starts at bin `first_bin`.
#[inline(always)]
fn add_listed<S: Simd>(
    simd: S,
    layout: &HistogramLayout,
    rows: &[i32],
    sums_of: impl Fn(&i32) -> Bin,
    histogram: &mut [Bin],
    first_bin: usize,
) {
    for row in rows {
        let (bins, row_sums) = (layout.listed_bins.row(*row as usize), sums_of(row));
        for position in steps(bins.len(), 1) {
            let bin = &mut histogram[bins[position] as usize - first_bin];
            *bin = bin.plus(simd, row_sums);
        }
    }
}

/// Adds one byte's packed bins to the wide bins of the features that are bundled in it, and zeroes
/// the packed bins. `histogram` starts at bin `first_bin`. Only a byte with one feature can
/// `overwrite` its wide bins.
#[inline(always)]
fn drain(
    layout: &HistogramLayout,
    packed: &mut [i64],
    members: &[usize],
    histogram: &mut [Bin],
    first_bin: usize,
    overwrite: bool,
) {
    let mut len = n_combinations(&layout.slots, members);
    for &slot in members {
        let range = &layout.slots[slot].bins;
        let bins = &mut histogram[range.start - first_bin..range.end - first_bin];
        if overwrite {
            bins.iter_mut()
                .zip(packed)
                .for_each(|(bin, packed)| *bin = widen(layout, std::mem::take(packed)));
            return;
        }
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
trait Sums: Copy + Add<Output = Self> {}
impl Sums for i64 {}
impl Sums for Bin {}

/// Adds each row's sums to its bin in each byte of the tile that starts at byte `first`.
fn add_rows<T: Sums>(
    bytes: &TiledCodes,
    first: usize,
    rows: &[i32],
    row_sums: &[T],
    bins: &mut [[T; STRIDE]],
) {
    let pass_bytes = if are_scattered(rows) { TILE_BYTES } else { BYTES_PER_SEQUENTIAL_PASS };
    for (index, bins) in bins.chunks_mut(pass_bytes).enumerate() {
        let (codes, stride) = bytes.starting_at(first + index * pass_bytes);
        macro_rules! by_width {
            ($($width:literal)*) => {
                match bins.len() {
                    $($width => run_pass::<T, $width>(codes, stride, rows, row_sums, bins),)*
                    _ => unreachable!("a tile has at most 32 bytes"),
                }
            };
        }
        by_width!(1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31 32);
    }
}

/// Adds rows to the bins of `WIDTH` bytes. `stride` is the distance between rows in `codes`. The
/// width is a constant, so that the loop over a row unrolls into constant offsets.
#[inline(never)]
fn run_pass<T: Sums, const WIDTH: usize>(
    codes: &[u8],
    stride: usize,
    rows: &[i32],
    row_sums: &[T],
    bins: &mut [[T; STRIDE]],
) {
    // Loads limit the speed, so this many codes are loaded at once.
    const LOADED: usize = size_of::<u32>();
    let bins = &mut bins[..WIDTH];
    let ahead = rows_ahead(rows, ROWS_AHEAD, codes);
    for (position, (&row, &row_sums)) in rows.iter().zip(row_sums).enumerate() {
        if let Some(&later) = ahead.get(position) {
            prefetch(codes, later as usize * stride);
        }
        let loads = codes[row as usize * stride..][..TILE_BYTES].as_chunks::<LOADED>().0;
        for load in 0..WIDTH.div_ceil(LOADED) {
            let word = u32::from_le_bytes(loads[load]);
            for byte in 0..LOADED.min(WIDTH - LOADED * load) {
                let bin = &mut bins[LOADED * load + byte][usize::from((word >> (8 * byte)) as u8)];
                *bin = *bin + row_sums;
            }
        }
    }
}
