//! Where each feature's bins are in a histogram, and the copies of the codes that fill it.
//!
//! One histogram holds the bins of all binned features, so that a node's histogram can be found by
//! subtracting its sibling's from its parent's. A feature's *slot* is its entry in
//! [`HistogramLayout::slots`].
//!
//! A *dense* feature has one byte for each row. For the other features, which are sparse or have
//! too many codes for a byte, each row has a list of the bins that it adds to.

use std::ops::Range;

use memmap2::MmapMut;

use super::lanes::{self, MAX_VECTOR_BYTES};
use super::{Bin, BinTotals, QuantizedPair};
use crate::data::{ByRow, Table};
use crate::memory::{ensure_memory, huge_pages};
use crate::{Result, parallel};

/// The distance in bins from one dense feature to the next. It is constant, so that the kernel
/// needs no table of offsets, and not 256, so that features do not compete for the same cache sets.
pub(super) const STRIDE: usize = 260;
/// The number of one-byte codes in a word. Each row's codes are padded to whole words.
pub(super) const WORD: usize = 8;
/// A *tile* has this many bytes of each row, whose bins stay in cache while rows are added to them.
pub(super) const TILE_BYTES: usize = 4 * WORD;
/// A *block* of this many dense features can be filled on its own. Gradients are packed again for
/// each block, which is why it has two tiles.
const BLOCK_FEATURES: usize = 2 * TILE_BYTES;
/// The most combinations of bins that one byte can tell apart.
const MAX_COMBINATIONS: usize = 256;
/// With fewer sparse columns than this, they are stored as dense, to save a second lookup per row.
const MIN_SPARSE: usize = 8;

/// This many rows are transposed at a time, since their codes stay in the L1 cache.
const ROWS_TRANSPOSED_TOGETHER: usize = 256;
const ROWS_PER_TASK: usize = 32 * ROWS_TRANSPOSED_TOGETHER;
/// Bundling needs a second copy of the codes, so it must shrink a row below this share of its
/// bytes.
const MAX_BUNDLED_SHARE: f64 = 7.0 / 8.0;

/// Which searches use histograms. The others read the node's rows.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Binning {
    /// No search uses a histogram.
    Never,
    /// Features whose codes fit a byte use one, in the nodes where that is faster.
    WhereFaster,
    /// Every search uses one, as it must when other workers hold some of the rows.
    Always,
}

/// Where a feature's bins are in a histogram.
pub(crate) struct FeatureBins {
    pub feature: usize,
    pub bins: Range<usize>,
    /// In a sparse column, the commonest code. Its bin is not filled from rows, but found by
    /// subtracting the other bins from the node's sums.
    pub skipped: Option<usize>,
}

/// The ranges of bins that these slots use, with adjacent ranges joined.
pub(crate) fn used_ranges(slots: &[FeatureBins]) -> impl Iterator<Item = Range<usize>> {
    slots
        .chunk_by(|a, b| a.bins.end == b.bins.start)
        .map(|run| run[0].bins.start..run[run.len() - 1].bins.end)
}

/// The dense features' codes, one tile after another. Each tile is in row-major order, with its rows
/// padded to whole words. A whole vector can be loaded from any byte of any row.
pub(super) struct TiledCodes {
    memory: MmapMut,
    n_rows: usize,
    /// For each byte of a row, the slots of the features that are bundled in it. Their codes are
    /// the digits of a mixed-radix number, most significant first.
    pub members: Vec<Vec<usize>>,
    /// The number of values that each byte of a row can take, summed over the bytes.
    pub n_bins: usize,
}

impl TiledCodes {
    /// The codes from this byte of the first row on, and the distance from one row to the next.
    #[inline(always)]
    pub fn starting_at(&self, byte: usize) -> (&[u8], usize) {
        let first = byte - byte % TILE_BYTES;
        let stride = (self.members.len() - first).next_multiple_of(WORD).min(TILE_BYTES);
        (&self.memory[first * self.n_rows + byte % TILE_BYTES..], stride)
    }

    fn new(table: &Table, slots: &[FeatureBins], members: Vec<Vec<usize>>) -> Result<Self> {
        let n_rows = table.n_rows;
        let codes: Vec<_> =
            slots.iter().map(|slot| table.columns[slot.feature].bytes(n_rows)).collect();
        let size = n_rows * members.len().next_multiple_of(WORD);
        let mut memory = huge_pages(size + MAX_VECTOR_BYTES)?;
        let tiles = memory[..size].chunks_mut(n_rows * TILE_BYTES).zip(members.chunks(TILE_BYTES));
        let tasks = tiles.flat_map(|(tile, members)| {
            let stride = members.len().next_multiple_of(WORD);
            let parts = tile.chunks_mut(ROWS_PER_TASK * stride).zip((0..).step_by(ROWS_PER_TASK));
            parts.map(move |(part, first_row)| (part, first_row, stride, members))
        });
        parallel::map(Vec::from_iter(tasks).into_iter(), |(part, first_row, stride, members)| {
            let blocks = part.chunks_mut(ROWS_TRANSPOSED_TOGETHER * stride);
            for (block, first_row) in blocks.zip((first_row..).step_by(ROWS_TRANSPOSED_TOGETHER)) {
                for (position, members) in members.iter().enumerate() {
                    for &slot in members {
                        let radix = slots[slot].bins.len() as u8;
                        let bytes = block[position..].iter_mut().step_by(stride);
                        bytes
                            .zip(&codes[slot][first_row..])
                            .for_each(|(byte, &code)| *byte = byte.wrapping_mul(radix) + code);
                    }
                }
            }
        });
        let n_bins = members.iter().map(|members| n_combinations(slots, members)).sum();
        Ok(Self { memory, n_rows, members, n_bins })
    }
}

/// The number of values of the byte in which the slots `members` are bundled.
pub(super) fn n_combinations(slots: &[FeatureBins], members: &[usize]) -> usize {
    members.iter().map(|&slot| slots[slot].bins.len()).product()
}

/// Bundles features with few bins into shared bytes, so that one histogram update serves several.
/// Each byte takes the remaining feature with the most bins, and then those with the fewest for as
/// long as they fit.
fn bundles(slots: &[FeatureBins]) -> Vec<Vec<usize>> {
    let mut by_size: Vec<_> = (0..slots.len()).collect();
    by_size.sort_by_key(|&slot| slots[slot].bins.len());
    let mut waiting = &by_size[..];
    let mut bundles = Vec::new();
    while let Some(&widest) = waiting.split_off_last() {
        let mut members = vec![widest];
        while let Some(&narrowest) = waiting.first()
            && n_combinations(slots, &members) * slots[narrowest].bins.len() <= MAX_COMBINATIONS
        {
            members.extend(waiting.split_off_first());
        }
        bundles.push(members);
    }
    bundles
}

/// The positions of all features' bins, and the table's codes in the form that fills them fastest.
pub(crate) struct HistogramLayout {
    /// The binned features in the order of their bins. Dense features come first, and among those the
    /// numeric ones.
    pub slots: Vec<FeatureBins>,
    /// The features without bins, which are searched from their rows.
    pub unbinned: Vec<usize>,
    /// The number of bins in use, which excludes the padding between dense features.
    pub n_bins: usize,
    pub n_dense: usize,
    /// The number of dense numeric features.
    pub n_numeric: usize,
    /// Those features' slots, as [`lanes::runs`] divides them.
    pub(super) numeric_runs: Vec<(Range<usize>, bool)>,
    /// The features and the bins in the runs with many values, and the bins in the other runs.
    pub(super) n_many_valued: usize,
    pub(super) n_many_valued_bins: usize,
    pub(super) n_few_valued_bins: usize,
    /// The highest code of each dense numeric feature that is not a missing value, and then a vector of padding.
    pub(super) last_present_codes: Vec<u8>,
    /// The ranges of a histogram that are in use.
    pub used_ranges: Vec<Range<usize>>,
    /// The ranges of slots that can be filled on their own.
    pub blocks: Vec<Range<usize>>,
    pub(super) binning: Binning,
    /// The mean number of a row's `listed_bins`.
    pub(super) n_listed_per_row: usize,
    /// The position of the lowest bit of the row count in the second word of a [`Bin`].
    pub count_shift: u32,
    /// The codes with one byte for each dense feature.
    pub(super) dense: TiledCodes,
    /// The same codes with features of few bins sharing bytes, if that saves enough updates.
    pub(super) bundled: Option<TiledCodes>,
    /// Each row's bins in the features that are not dense, except for the skipped bins.
    pub(super) listed_bins: ByRow<u32>,
}

impl HistogramLayout {
    /// Leaves out the features that cannot give both children `min_rows` rows. `max_rows` is the
    /// most rows that any node will have.
    pub fn new(table: &Table, binning: Binning, min_rows: usize, max_rows: usize) -> Result<Self> {
        let columns = &table.columns;
        let is_useful = |&feature: &usize| {
            let column = &columns[feature];
            column.max_code > 0 && column.sparse.as_ref().is_none_or(|s| s.others.len() >= min_rows)
        };
        let fits_a_byte = |feature: usize| columns[feature].max_code <= u8::MAX.into();
        let (mut binned, unbinned): (Vec<_>, _) =
            (0..columns.len()).filter(is_useful).partition(|&feature| {
                binning == Binning::Always
                    || (binning == Binning::WhereFaster && fits_a_byte(feature))
            });
        let has_sparse =
            binned.iter().filter(|&&f| columns[f].sparse.is_some()).count() >= MIN_SPARSE;
        let skipped = |feature: usize| {
            columns[feature].sparse.as_ref().filter(|_| has_sparse).map(|s| s.default_code as usize)
        };
        let is_dense = |feature: usize| skipped(feature).is_none() && fits_a_byte(feature);
        let is_numeric = |feature: usize| is_dense(feature) && columns[feature].levels.is_none();
        binned.sort_by_key(|&feature| (!is_dense(feature), !is_numeric(feature)));
        let mut next_bin = 0;
        let slot = |feature: usize| {
            let bins = next_bin..next_bin + columns[feature].max_code as usize + 1;
            next_bin += if is_dense(feature) { STRIDE } else { bins.len() };
            FeatureBins { feature, bins, skipped: skipped(feature) }
        };
        let slots: Vec<_> = binned.into_iter().map(slot).collect();
        let n_bins = slots.iter().map(|slot| slot.bins.len()).sum();
        let n_dense = slots.partition_point(|slot| is_dense(slot.feature));
        let n_numeric = slots.partition_point(|slot| is_numeric(slot.feature));
        let numeric_runs = lanes::runs(&slots[..n_numeric]);
        let bin_counts = |has_few_values: bool| {
            let runs = numeric_runs.iter().filter(move |run| run.1 == has_few_values);
            runs.flat_map(|(run, _)| &slots[run.clone()]).map(|slot| slot.bins.len())
        };
        let n_many_valued = bin_counts(false).count();
        let [n_many_valued_bins, n_few_valued_bins] =
            [false, true].map(|few| bin_counts(few).sum());
        let last_present = |slot: &FeatureBins| {
            let column = &columns[slot.feature];
            (column.max_code - i32::from(column.has_missing)) as u8
        };
        let mut last_present_codes: Vec<_> = slots[..n_numeric].iter().map(last_present).collect();
        last_present_codes.extend([0; MAX_VECTOR_BYTES]);

        let dense = TiledCodes::new(
            table,
            &slots[..n_dense],
            (0..n_dense).map(|slot| vec![slot]).collect(),
        )?;
        let bundles = Some(bundles(&slots[..n_dense]))
            .filter(|bundles| (bundles.len() as f64) < MAX_BUNDLED_SHARE * n_dense as f64);
        let bundled = bundles
            .map(|bundles| TiledCodes::new(table, &slots[..n_dense], bundles))
            .transpose()?;
        let listed_bins = list_bins(table, &slots[n_dense..])?;
        let count_shift = (max_rows as u64).leading_zeros() - 1;
        let used_ranges = used_ranges(&slots).collect();
        // Bundles mix any of the dense features, and a row's list mixes all the others.
        let n_blocks = if bundled.is_some() { 1 } else { n_dense.div_ceil(BLOCK_FEATURES).max(1) };
        let start =
            |block: usize| if block < n_blocks { block * BLOCK_FEATURES } else { slots.len() };
        let blocks = (0..n_blocks).map(|block| start(block)..start(block + 1)).collect();
        Ok(Self {
            slots,
            unbinned,
            n_bins,
            n_dense,
            n_numeric,
            numeric_runs,
            n_many_valued,
            n_many_valued_bins,
            n_few_valued_bins,
            last_present_codes,
            used_ranges,
            blocks,
            n_listed_per_row: listed_bins.items.len() / table.n_rows,
            count_shift,
            dense,
            bundled,
            listed_bins,
            binning,
        })
    }

    /// An empty histogram.
    pub fn histogram(&self) -> Vec<Bin> {
        vec![Bin::default(); self.histogram_len()]
    }

    pub fn histogram_len(&self) -> usize {
        self.slots.last().map_or(0, |slot| slot.bins.end).max(self.n_dense * STRIDE)
    }

    /// The part of a histogram that holds these slots, with any padding after them.
    pub fn span_of(&self, slots: Range<usize>) -> Range<usize> {
        let start =
            |slot: usize| self.slots.get(slot).map_or(self.histogram_len(), |slot| slot.bins.start);
        start(slots.start)..start(slots.end)
    }

    /// Divides the slots into at most `n_parts` ranges.
    pub fn divide_slots(&self, n_parts: usize) -> impl Iterator<Item = Range<usize>> {
        let first_from = |bin: usize| self.slots.partition_point(|slot| slot.bins.start < bin);
        let parts = parallel::divide(self.histogram_len(), n_parts);
        parts
            .map(move |bins| first_from(bins.start)..first_from(bins.end))
            .filter(|slots| !slots.is_empty())
    }

    /// The bin that holds just one row with this gradient pair.
    #[inline(always)]
    pub fn bin(&self, pair: QuantizedPair) -> Bin {
        Bin([pair.negative_gradient.into(), i64::from(pair.hessian) + (1 << self.count_shift)])
    }

    #[inline(always)]
    pub fn unpack(&self, Bin([negative_gradient, hessian_and_count]): Bin) -> BinTotals {
        let hessian = hessian_and_count & ((1 << self.count_shift) - 1);
        BinTotals { negative_gradient, hessian, n_rows: hessian_and_count >> self.count_shift }
    }
}

/// Lists, for each row, the bins that it adds to in these slots.
fn list_bins(table: &Table, slots: &[FeatureBins]) -> Result<ByRow<u32>> {
    if slots.is_empty() {
        return Ok(ByRow::default());
    }
    let n_unskipped = slots.iter().filter(|slot| slot.skipped.is_none()).count();
    let n_entries = table.n_sparse_codes() + n_unskipped * table.n_rows;
    ensure_memory([size_of::<u32>() * n_entries + size_of::<u64>() * table.n_rows])?;
    let entries = || {
        slots.iter().flat_map(|slot| {
            let column = &table.columns[slot.feature];
            let sparse = column.sparse.as_ref().filter(|_| slot.skipped.is_some());
            let sparse_entries = sparse
                .into_iter()
                .flat_map(|sparse| &sparse.others)
                .map(|&(row, code)| (row as usize, code));
            let n_listed_rows = if sparse.is_some() { 0 } else { table.n_rows };
            let dense_entries = (0..n_listed_rows).map(move |row| (row, table.code(column, row)));
            sparse_entries
                .chain(dense_entries)
                .map(|(row, code)| (row, slot.bins.start as u32 + code as u32))
        })
    };
    Ok(ByRow::new(table.n_rows, entries))
}
