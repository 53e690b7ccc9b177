//! The layout of a histogram of all binned features, which boosting keeps to subtract siblings.

use std::ops::Range;

use fearless_simd::i64x2;
use fearless_simd::prelude::*;
use memmap2::MmapMut;
use rayon::prelude::*;

use crate::Result;
use crate::data::{Table, by_row};
use crate::memory::{ensure_room, huge_pages};
use crate::parallel::Team;

/// The bins from one dense feature to the next: constant, so that the kernel needs no table of
/// starts, and not 256, so that features do not compete for the same cache sets.
pub(super) const STRIDE: usize = 260;
/// Features whose codes make one word of a row.
pub(super) const WORD: usize = 8;
/// Fewer sparse columns than this do not repay a second lookup for each row.
const LEAST_SPARSE: usize = 8;

/// A row's rounded gradient and hessian.
pub(crate) type QuantizedPair = [i32; 2];

/// Sums over rows: their gradient; and their hessian, with their count in the bits above it.
/// One vector addition updates all three, and no sum can overflow.
#[derive(Clone, Copy, Default)]
#[repr(align(16))]
pub(crate) struct Bin(pub [i64; 2]);

impl Bin {
    /// The sum, surely in one instruction.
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
#[derive(Clone, Copy, Default)]
pub(crate) struct NodeSums {
    pub bin: Bin,
    pub squared_gradients: u128,
}

impl NodeSums {
    /// No subset of the rows has a larger sum of gradients, by the Cauchy–Schwarz inequality.
    pub fn gradient_bound(self, layout: &Layout) -> i64 {
        let [_, _, n_rows] = layout.unpack(self.bin);
        (self.squared_gradients as f64 * n_rows as f64).sqrt() as i64 + 1
    }

    /// What a split of two levels would gain on average if the gradients were noise.
    pub fn chance_gain(self, layout: &Layout) -> f64 {
        let [hessian, gradient, n_rows] = layout.unpack(self.bin).map(|sum| sum as f64);
        (self.squared_gradients as f64 - gradient * gradient / n_rows).max(0.0) / hessian
    }
}

impl From<Bin> for NodeSums {
    /// `bin` is that of one row.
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

/// Dense features' codes by rows, in whole words.
pub(super) struct Bytes {
    pub memory: MmapMut,
    /// For each byte of a row, the slots whose codes are its digits, from the highest.
    pub digits: Vec<Vec<usize>>,
    /// The bins that its histograms have, in all.
    pub n_bins: usize,
}

impl Bytes {
    fn new(table: &Table, slots: &[Slot], digits: Vec<Vec<usize>>) -> Result<Self> {
        const ROWS_TOGETHER: usize = 256;
        let n_words = digits.len().div_ceil(WORD);
        let codes: Vec<_> =
            slots.iter().map(|slot| table.columns[slot.feature].bytes(table.n_rows)).collect();
        let mut memory = huge_pages(table.n_rows * n_words * WORD)?;
        let words = &mut memory.as_chunks_mut::<WORD>().0[..table.n_rows * n_words];
        words.par_chunks_mut(ROWS_TOGETHER * n_words.max(1)).enumerate().for_each(
            |(index, rows)| {
                for (place, digits) in digits.iter().enumerate() {
                    for (Slot { bins, .. }, codes) in
                        digits.iter().map(|&slot| (&slots[slot], &codes[slot]))
                    {
                        let codes = &codes[index * ROWS_TOGETHER..];
                        let bytes =
                            rows.as_flattened_mut()[place..].iter_mut().step_by(n_words * WORD);
                        bytes.zip(codes).for_each(|(byte, &code)| {
                            *byte = byte.wrapping_mul(bins.len() as u8) + code
                        });
                    }
                }
            },
        );
        let n_bins = digits.iter().map(|digits| n_combinations(slots, digits)).sum();
        Ok(Self { memory, digits, n_bins })
    }
}

pub(super) fn n_combinations(slots: &[Slot], digits: &[usize]) -> usize {
    digits.iter().map(|&slot| slots[slot].bins.len()).product()
}

/// Fills each byte with the widest feature left, and then the narrowest while they fit.
fn joints(slots: &[Slot]) -> Vec<Vec<usize>> {
    let mut by_size: Vec<_> = (0..slots.len()).collect();
    by_size.sort_by_key(|&slot| slots[slot].bins.len());
    let (mut waiting, mut joints) = (&by_size[..], Vec::new());
    while let Some(&widest) = waiting.split_off_last() {
        let mut digits = vec![widest];
        while let Some(&next) = waiting.first()
            && n_combinations(slots, &digits) * slots[next].bins.len() <= 256
        {
            digits.extend(waiting.split_off_first());
        }
        joints.push(digits);
    }
    joints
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
    pub(super) runs: Vec<Range<usize>>,
    /// The count's place in a [`Bin`].
    pub count_shift: u32,
    /// A byte for each dense feature.
    pub(super) dense: Bytes,
    /// The same with features of few bins sharing bytes, if that saves enough updates.
    pub(super) joined: Option<Bytes>,
    /// For each row, the bins of its sparse features that are not skipped.
    pub(super) sparse_starts: Vec<usize>,
    pub(super) sparse_bins: Vec<u32>,
}

impl Layout {
    /// Leaves out the features that cannot give both children `min_rows`. No node has over `most_rows`.
    pub fn new(table: &Table, is_binned: bool, [min_rows, most_rows]: [usize; 2]) -> Result<Self> {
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

        let dense =
            Bytes::new(table, &slots[..n_dense], (0..n_dense).map(|slot| vec![slot]).collect())?;
        let joints =
            Some(joints(&slots[..n_dense])).filter(|joints| joints.len() * 8 < n_dense * 7);
        let joined =
            joints.map(|joints| Bytes::new(table, &slots[..n_dense], joints)).transpose()?;
        ensure_room([4 * table.n_sparse_codes() + 8 * n_rows])?;
        let (sparse_starts, sparse_bins) = sparse_by_row(table, &slots[n_dense..]);
        let count_shift = (most_rows as u64).leading_zeros() - 1;
        let runs = runs_of(&slots).collect();
        Ok(Self {
            slots,
            unbinned,
            n_bins,
            n_dense,
            runs,
            count_shift,
            dense,
            joined,
            sparse_starts,
            sparse_bins,
        })
    }

    /// Room for a histogram.
    pub fn histogram(&self) -> Vec<Bin> {
        vec![Bin::default(); self.histogram_len()]
    }

    pub fn histogram_len(&self) -> usize {
        self.slots.last().map_or(0, |slot| slot.bins.end).max(self.n_dense * STRIDE)
    }

    /// Replaces a node's sums, and any histogram of it, by those over the whole team.
    pub fn add_up(&self, team: Team, sums: &mut NodeSums, mut histogram: Option<&mut [Bin]>) {
        // The squares take up to 90 bits, so they travel in two halves.
        const HALF: u32 = 45;
        let halves = [sums.squared_gradients >> HALF, sums.squared_gradients % (1 << HALF)];
        let mut numbers = [sums.bin.0, halves.map(|half| half as i64)].concat();
        for (histogram, run) in
            histogram.iter().flat_map(|h| self.runs.iter().map(move |run| (h, run)))
        {
            numbers.extend(histogram[run.clone()].iter().flat_map(|bin| bin.0));
        }
        team.add_up(&mut numbers);
        let mut totals = numbers.as_chunks().0.iter().copied().map(Bin);
        let [bin, Bin([high, low])] = [(); 2].map(|()| totals.next().unwrap_or_default());
        *sums = NodeSums { bin, squared_gradients: ((high as u128) << HALF) + low as u128 };
        for run in &self.runs {
            let bins =
                histogram.as_mut().map_or(&mut [][..], |histogram| &mut histogram[run.clone()]);
            bins.iter_mut().zip(&mut totals).for_each(|(bin, total)| *bin = total);
        }
    }

    /// The bin of one row, from its rounded gradient and hessian.
    #[inline(always)]
    pub fn bin(&self, [gradient, hessian]: QuantizedPair) -> Bin {
        Bin([gradient.into(), i64::from(hessian) + (1 << self.count_shift)])
    }

    /// Hessian, gradient and count, in the order of the search's channels.
    #[inline(always)]
    pub fn unpack(&self, Bin([gradient, rest]): Bin) -> [i64; 3] {
        [rest & ((1 << self.count_shift) - 1), gradient, rest >> self.count_shift]
    }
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
    by_row(table.n_rows, entries)
}
