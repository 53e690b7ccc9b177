//! The layout of a histogram of all binned features, which boosting keeps to subtract siblings.

use std::ops::Range;

use memmap2::MmapMut;
use rayon::prelude::*;

use super::{Bin, BinTotals, QuantizedPair};
use crate::Result;
use crate::data::{ByRow, Table};
use crate::memory::{ensure_memory, huge_pages};

/// The bins from one dense feature to the next: constant, so that the kernel needs no table of
/// starts, and not 256, so that features do not compete for the same cache sets.
pub(super) const STRIDE: usize = 260;
/// Features whose codes make one word of a row.
pub(super) const WORD: usize = 8;
/// Fewer sparse columns than this do not repay a second lookup for each row.
const MIN_SPARSE: usize = 8;

/// A task transposes this many rows, whose codes stay in the first cache.
const ROWS_PER_TASK: usize = 256;
/// Bundling features must leave at most this share of the bytes to repay a second copy of the codes.
const MAX_BUNDLED_SHARE: f64 = 7.0 / 8.0;

/// About the cycles that a search takes for each bin of a histogram, and without a histogram for each
/// row of a feature and to start a feature.
struct Costs {
    per_bin: usize,
    per_row: usize,
    per_feature: usize,
}

const COSTS_OF_ALL_THRESHOLDS: Costs = Costs { per_bin: 4, per_row: 12, per_feature: 100 };
const COSTS_OF_ONE_THRESHOLD: Costs = Costs { per_bin: 2, per_row: 3, per_feature: 90 };

/// Which searches use histograms. The others read the node's rows.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Binning {
    Never,
    /// For the features whose codes fit a byte, in the nodes where that is faster.
    WhereFaster,
    /// Every search does, as it must when other workers have some of the rows.
    Always,
}

/// Where a feature's bins are in a histogram.
pub(crate) struct FeatureBins {
    pub feature: usize,
    pub bins: Range<usize>,
    /// In a sparse column, the code whose bin is left empty and follows from the others.
    pub skipped: Option<usize>,
}

/// The runs of bins that these slots use.
pub(crate) fn runs_of(slots: &[FeatureBins]) -> impl Iterator<Item = Range<usize>> {
    slots
        .chunk_by(|a, b| a.bins.end == b.bins.start)
        .map(|run| run[0].bins.start..run[run.len() - 1].bins.end)
}

/// Dense features' codes by rows, in whole words.
pub(super) struct RowMajorCodes {
    pub memory: MmapMut,
    /// For each byte of a row, the slots of the features that are bundled in it. Their codes are the
    /// digits of a mixed-radix number, from the highest.
    pub members: Vec<Vec<usize>>,
    /// The bins that its histograms have, in all.
    pub n_bins: usize,
}

impl RowMajorCodes {
    fn new(table: &Table, slots: &[FeatureBins], members: Vec<Vec<usize>>) -> Result<Self> {
        let n_words = members.len().div_ceil(WORD);
        let codes: Vec<_> =
            slots.iter().map(|slot| table.columns[slot.feature].bytes(table.n_rows)).collect();
        let mut memory = huge_pages(table.n_rows * n_words * WORD)?;
        let words = &mut memory.as_chunks_mut::<WORD>().0[..table.n_rows * n_words];
        words.par_chunks_mut(ROWS_PER_TASK * n_words.max(1)).enumerate().for_each(
            |(index, rows)| {
                for (position, members) in members.iter().enumerate() {
                    for (FeatureBins { bins, .. }, codes) in
                        members.iter().map(|&slot| (&slots[slot], &codes[slot]))
                    {
                        let codes = &codes[index * ROWS_PER_TASK..];
                        let bytes =
                            rows.as_flattened_mut()[position..].iter_mut().step_by(n_words * WORD);
                        bytes.zip(codes).for_each(|(byte, &code)| {
                            *byte = byte.wrapping_mul(bins.len() as u8) + code
                        });
                    }
                }
            },
        );
        let n_bins = members.iter().map(|members| n_combinations(slots, members)).sum();
        Ok(Self { memory, members, n_bins })
    }
}

pub(super) fn n_combinations(slots: &[FeatureBins], members: &[usize]) -> usize {
    members.iter().map(|&slot| slots[slot].bins.len()).product()
}

/// Bundles features with few bins, so that one update serves several. It fills each byte with the widest feature left, and then the narrowest while they fit.
fn bundles(slots: &[FeatureBins]) -> Vec<Vec<usize>> {
    let mut by_size: Vec<_> = (0..slots.len()).collect();
    by_size.sort_by_key(|&slot| slots[slot].bins.len());
    let (mut waiting, mut bundles) = (&by_size[..], Vec::new());
    while let Some(&widest) = waiting.split_off_last() {
        let mut members = vec![widest];
        while let Some(&next) = waiting.first()
            && n_combinations(slots, &members) * slots[next].bins.len() <= 256
        {
            members.extend(waiting.split_off_first());
        }
        bundles.push(members);
    }
    bundles
}

/// The table by rows, in the form that fills histograms fastest.
pub(crate) struct HistogramLayout {
    /// Dense features first, with their bins in this order.
    pub slots: Vec<FeatureBins>,
    /// The features without bins, which are searched from their rows.
    pub unbinned: Vec<usize>,
    /// The bins in use, without the unused ones between dense features.
    pub n_bins: usize,
    pub n_dense: usize,
    /// The ranges of a histogram that are in use.
    pub runs: Vec<Range<usize>>,
    binning: Binning,
    /// The lowest bit of the count in a [`Bin`].
    pub count_shift: u32,
    /// A byte for each dense feature.
    pub(super) dense: RowMajorCodes,
    /// The same with features of few bins sharing bytes, if that saves enough updates.
    pub(super) bundled: Option<RowMajorCodes>,
    /// Each row's bins in the features that are not dense, except for the skipped bins.
    pub(super) listed_bins: ByRow<u32>,
}

impl HistogramLayout {
    /// Leaves out the features that cannot give both children `min_rows`. No node has over `max_rows`.
    pub fn new(table: &Table, binning: Binning, min_rows: usize, max_rows: usize) -> Result<Self> {
        let columns = &table.columns;
        let is_useful = |&feature: &usize| {
            let column = &columns[feature];
            column.largest > 0 && column.sparse.as_ref().is_none_or(|s| s.others.len() >= min_rows)
        };
        let fits_a_byte = |feature: usize| columns[feature].largest <= u8::MAX.into();
        let (mut binned, unbinned): (Vec<_>, _) =
            (0..columns.len()).filter(is_useful).partition(|&feature| {
                binning == Binning::Always
                    || (binning == Binning::WhereFaster && fits_a_byte(feature))
            });
        let has_sparse =
            binned.iter().filter(|&&f| columns[f].sparse.is_some()).count() >= MIN_SPARSE;
        let skipped = |feature: usize| {
            columns[feature].sparse.as_ref().filter(|_| has_sparse).map(|s| s.common as usize)
        };
        let is_dense = |feature: usize| skipped(feature).is_none() && fits_a_byte(feature);
        binned.sort_by_key(|&feature| !is_dense(feature));
        let mut next = 0;
        let slot = |feature: usize| {
            let (bins, skipped) =
                (next..next + columns[feature].largest as usize + 1, skipped(feature));
            next += if is_dense(feature) { STRIDE } else { bins.len() };
            FeatureBins { feature, bins, skipped }
        };
        let slots: Vec<_> = binned.into_iter().map(slot).collect();
        let n_bins = slots.iter().map(|slot| slot.bins.len()).sum();
        let n_dense = slots.partition_point(|slot| is_dense(slot.feature));

        let dense = RowMajorCodes::new(
            table,
            &slots[..n_dense],
            (0..n_dense).map(|slot| vec![slot]).collect(),
        )?;
        let bundles = Some(bundles(&slots[..n_dense]))
            .filter(|bundles| (bundles.len() as f64) < MAX_BUNDLED_SHARE * n_dense as f64);
        let bundled = bundles
            .map(|bundles| RowMajorCodes::new(table, &slots[..n_dense], bundles))
            .transpose()?;
        let listed_bins = list_bins(table, &slots[n_dense..])?;
        let count_shift = (max_rows as u64).leading_zeros() - 1;
        let runs = runs_of(&slots).collect();
        Ok(Self {
            slots,
            unbinned,
            n_bins,
            n_dense,
            runs,
            count_shift,
            dense,
            bundled,
            listed_bins,
            binning,
        })
    }

    /// Whether a node is searched from a histogram. One with far fewer rows than bins is searched
    /// faster from its rows.
    pub fn needs_histogram(&self, n_rows: usize, random_thresholds: bool) -> bool {
        let costs =
            if random_thresholds { COSTS_OF_ONE_THRESHOLD } else { COSTS_OF_ALL_THRESHOLDS };
        let from_rows = self.slots.len() * (costs.per_feature + costs.per_row * n_rows);
        self.binning == Binning::Always || from_rows > costs.per_bin * self.n_bins
    }

    /// An empty histogram.
    pub fn histogram(&self) -> Vec<Bin> {
        vec![Bin::default(); self.histogram_len()]
    }

    pub fn histogram_len(&self) -> usize {
        self.slots.last().map_or(0, |slot| slot.bins.end).max(self.n_dense * STRIDE)
    }

    /// The sums of one row.
    #[inline(always)]
    pub fn bin(&self, pair: QuantizedPair) -> Bin {
        Bin([pair.negative_gradient.into(), i64::from(pair.hessian) + (1 << self.count_shift)])
    }

    #[inline(always)]
    pub fn unpack(&self, Bin([negative_gradient, rest]): Bin) -> BinTotals {
        let hessian = rest & ((1 << self.count_shift) - 1);
        BinTotals { negative_gradient, hessian, n_rows: rest >> self.count_shift }
    }
}

fn list_bins(table: &Table, slots: &[FeatureBins]) -> Result<ByRow<u32>> {
    if slots.is_empty() {
        return Ok(ByRow::default());
    }
    let n_unskipped = slots.iter().filter(|slot| slot.skipped.is_none()).count();
    ensure_memory([4 * table.n_sparse_codes() + (8 + 4 * n_unskipped) * table.n_rows])?;
    let entries = || {
        slots.iter().flat_map(|slot| {
            let column = &table.columns[slot.feature];
            let sparse = column.sparse.as_ref().filter(|_| slot.skipped.is_some());
            let of_sparse = sparse
                .into_iter()
                .flat_map(|sparse| &sparse.others)
                .map(|&(row, code)| (row as usize, code));
            let n_listed_rows = if sparse.is_some() { 0 } else { table.n_rows };
            let of_dense = (0..n_listed_rows).map(move |row| (row, table.code(column, row)));
            of_sparse.chain(of_dense).map(|(row, code)| (row, slot.bins.start as u32 + code as u32))
        })
    };
    Ok(ByRow::new(table.n_rows, entries))
}
