//! Histograms of every binned feature at once, which boosting keeps so as to subtract siblings.

use std::ops::Range;

use fearless_simd::i64x2;
use fearless_simd::prelude::*;
use fearless_simd_macros::simd;
use rayon::prelude::*;

use crate::buffer::{prefetch, steps};
use crate::data::Table;

/// The bins from one dense feature to the next: constant, so that the kernel needs no table of
/// starts, and not 256, so that features do not compete for the same cache sets.
const STRIDE: usize = 260;
/// Features whose codes are read as one word.
const WORD: usize = 8;
/// The most words of a row that are added in one pass. Their bins must fit the second cache.
const PASS: usize = 4;
/// Rows that go through one pass after another, while they are in cache.
const CHUNK: usize = 2048;
const ROWS_AHEAD: usize = 12;
/// Fewer sparse columns than this do not repay a second lookup for each row.
const LEAST_SPARSE: usize = 8;

/// Sums over rows: their pull; and their curvature, with their count in the bits above it.
/// One vector addition updates all three, and no sum needs to be rounded coarsely.
#[derive(Clone, Copy, Default)]
#[repr(align(16))]
pub(crate) struct Bin(pub [i64; 2]);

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

/// Where a feature's bins are in a histogram.
pub(crate) struct Slot {
    pub feature: usize,
    pub bins: Range<usize>,
    /// In a sparse column, the code whose bin is left empty and follows from the others.
    pub skipped: Option<usize>,
}

/// The runs of bins that these slots use.
pub(crate) fn runs_of(slots: &[Slot]) -> impl Iterator<Item = Range<usize>> {
    slots
        .chunk_by(|a, b| a.bins.end == b.bins.start)
        .map(|run| run[0].bins.start..run[run.len() - 1].bins.end)
}

/// The table by rows, in the form that fills histograms fastest.
pub(crate) struct Layout {
    /// Dense features first, with their bins in this order.
    pub slots: Vec<Slot>,
    /// The features whose codes do not fit a byte, which are searched from their rows.
    pub unbinned: Vec<usize>,
    /// The bins in use, without the unused ones between dense features.
    pub n_bins: usize,
    pub n_dense: usize,
    runs: Vec<Range<usize>>,
    /// The count's place in a [`Bin`].
    pub count_shift: u32,
    /// For each row, the codes of the dense features in whole words.
    dense: Vec<[u8; WORD]>,
    /// For each row, the bins of its sparse features that are not skipped.
    sparse_starts: Vec<usize>,
    sparse_bins: Vec<u32>,
}

impl Layout {
    /// Leaves out the features that cannot give both children `min_rows`.
    pub fn new(table: &Table, is_binned: bool, min_rows: usize) -> Self {
        let (columns, n_rows) = (&table.columns, table.n_rows);
        let is_useful = |&feature: &usize| {
            let column = &columns[feature];
            column.largest > 0 && column.sparse.as_ref().is_none_or(|s| s.others.len() >= min_rows)
        };
        let (mut binned, unbinned): (Vec<_>, _) = (0..columns.len())
            .filter(is_useful)
            .partition(|&feature| is_binned && columns[feature].largest < 256);
        let has_sparse =
            binned.iter().filter(|&&f| columns[f].sparse.is_some()).count() >= LEAST_SPARSE;
        let skipped = |feature: usize| {
            columns[feature].sparse.as_ref().filter(|_| has_sparse).map(|s| s.common as usize)
        };
        binned.sort_by_key(|&feature| skipped(feature).is_some());
        let mut next = 0;
        let slot = |feature: usize| {
            let (bins, skipped) =
                (next..next + columns[feature].largest as usize + 1, skipped(feature));
            next += if skipped.is_some() { bins.len() } else { STRIDE };
            Slot { feature, bins, skipped }
        };
        let slots: Vec<_> = binned.into_iter().map(slot).collect();
        let n_bins = slots.iter().map(|slot| slot.bins.len()).sum();
        let n_dense = slots.partition_point(|slot| slot.skipped.is_none());

        let (n_words, n_together) = (n_dense.div_ceil(WORD), 256);
        let mut dense = vec![[0; WORD]; n_rows * n_words];
        dense.par_chunks_mut(n_together * n_words.max(1)).enumerate().for_each(|(index, rows)| {
            for (place, slot) in slots[..n_dense].iter().enumerate() {
                let codes = &columns[slot.feature].bytes()[index * n_together..];
                let targets = rows.as_flattened_mut()[place..].iter_mut().step_by(n_words * WORD);
                targets.zip(codes).for_each(|(target, &code)| *target = code);
            }
        });
        let (sparse_starts, sparse_bins) = sparse_by_row(table, &slots[n_dense..]);
        let count_shift = (n_rows as u64).leading_zeros() - 1;
        let runs = runs_of(&slots).collect();
        Self {
            slots,
            unbinned,
            n_bins,
            n_dense,
            runs,
            count_shift,
            dense,
            sparse_starts,
            sparse_bins,
        }
    }

    /// Room for a histogram.
    pub fn histogram(&self) -> Vec<Bin> {
        let end = self.slots.last().map_or(0, |slot| slot.bins.end);
        vec![Bin::default(); end.max(self.n_dense * STRIDE)]
    }

    /// The bin of one row, from its rounded pull and curvature.
    #[inline(always)]
    pub fn bin(&self, [pull, curvature]: [i32; 2]) -> Bin {
        Bin([pull.into(), i64::from(curvature) + (1 << self.count_shift)])
    }

    /// Curvature, pull and count, in the order of the search's channels.
    #[inline(always)]
    pub fn unpack(&self, Bin([pull, rest]): Bin) -> [i64; 3] {
        [rest & ((1 << self.count_shift) - 1), pull, rest >> self.count_shift]
    }

    /// Sums the rows, and sets `histogram` to theirs if there is one.
    #[simd]
    pub fn fill<S: Simd>(
        &self,
        simd: S,
        rows: &[i32],
        slopes: &[[i32; 2]],
        mut histogram: Option<&mut [Bin]>,
        gathered: &mut Vec<Bin>,
    ) -> Bin {
        if let Some(histogram) = &mut histogram {
            self.runs.iter().for_each(|run| histogram[run.clone()].fill(Bin::default()));
        }
        gathered.resize(CHUNK, Bin::default());
        let mut total = Bin::default();
        for rows in rows.chunks(CHUNK) {
            for (bin, &row) in gathered.iter_mut().zip(rows) {
                *bin = self.bin(slopes[row as usize]);
                total = total + *bin;
            }
            let Some(histogram) = &mut histogram else { continue };
            for first in (0..self.n_dense).step_by(PASS * WORD) {
                let n_features = (self.n_dense - first).min(PASS * WORD);
                let (chunk, bins) =
                    ((rows, &gathered[..]), histogram[first * STRIDE..].as_chunks_mut().0);
                macro_rules! by_rest {
                    ($($rest:literal)*) => {
                        match n_features % WORD {
                            $($rest => self.pass::<S, $rest>(simd, first / WORD, chunk, &mut bins[..n_features]),)*
                            _ => unreachable!("a word has eight bytes"),
                        }
                    };
                }
                by_rest!(0 1 2 3 4 5 6 7);
            }
            if !self.sparse_bins.is_empty() {
                for (&row, &amounts) in rows.iter().zip(gathered.iter()) {
                    let span =
                        self.sparse_starts[row as usize]..self.sparse_starts[row as usize + 1];
                    for &bin in &self.sparse_bins[span] {
                        add(simd, &mut histogram[bin as usize], amounts);
                    }
                }
            }
        }
        total
    }

    /// Adds rows to the bins of the features from `first_word` on, of which `REST` fill no word.
    #[simd]
    fn pass<S: Simd, const REST: usize>(
        &self,
        simd: S,
        first_word: usize,
        chunk: (&[i32], &[Bin]),
        bins: &mut [[Bin; STRIDE]],
    ) {
        let ((rows, amounts), (whole, rest)) = (chunk, bins.as_chunks_mut::<WORD>());
        let (dense, stride) = (&self.dense[first_word..], self.n_dense.div_ceil(WORD));
        let rest = rest.first_chunk_mut::<REST>().expect("that many are left");
        let n_words = whole.len() + usize::from(REST > 0);
        for (place, (&row, &amounts)) in rows.iter().zip(amounts).enumerate() {
            if let Some(&later) = rows.get(place + ROWS_AHEAD) {
                prefetch(dense, later as usize * stride);
                prefetch(dense, later as usize * stride + n_words - 1);
            }
            let words = &dense[row as usize * stride..][..n_words];
            for index in steps(whole.len(), 1) {
                add_word(simd, words[index], &mut whole[index], amounts);
            }
            if REST > 0 {
                add_word(simd, words[whole.len()], rest, amounts);
            }
        }
    }
}

#[inline(always)]
fn add_word<S: Simd, const N: usize>(
    simd: S,
    codes: [u8; WORD],
    bins: &mut [[Bin; STRIDE]; N],
    amounts: Bin,
) {
    // Shifts, not eight loads: the loads and stores of the bins are what limits the speed.
    let word = u64::from_le_bytes(codes);
    for (lane, bins) in bins.iter_mut().enumerate() {
        add(simd, &mut bins[usize::from((word >> (8 * lane)) as u8)], amounts);
    }
}

#[inline(always)]
fn add<S: Simd>(simd: S, bin: &mut Bin, amounts: Bin) {
    bin.0 = *(i64x2::load_array(simd, bin.0) + i64x2::load_array(simd, amounts.0));
}

fn sparse_by_row(table: &Table, slots: &[Slot]) -> (Vec<usize>, Vec<u32>) {
    if slots.is_empty() {
        return Default::default();
    }
    let entries = || {
        slots.iter().flat_map(|slot| {
            let others =
                table.columns[slot.feature].sparse.iter().flat_map(|sparse| &sparse.others);
            others.map(|&(row, code)| (row as usize, slot.bins.start as u32 + code as u32))
        })
    };
    let mut starts = vec![0; table.n_rows + 1];
    entries().for_each(|(row, _)| starts[row] += 1);
    (0..table.n_rows).for_each(|row| starts[row + 1] += starts[row]);
    let mut bins = vec![0; starts[table.n_rows]];
    entries().for_each(|(row, bin)| {
        starts[row] -= 1;
        bins[starts[row]] = bin;
    });
    (starts, bins)
}
