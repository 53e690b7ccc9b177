//! Histograms of every binned feature at once, which boosting keeps so as to subtract siblings.

use std::cell::Cell;
use std::ops::Range;

use fearless_simd::i64x2;
use fearless_simd::prelude::*;
use fearless_simd_macros::simd;
use rayon::prelude::*;

use crate::buffer::prefetch;
use crate::data::Table;

/// Features whose bins are updated together. Their histograms just fit the first cache.
const TILE: usize = 8;
/// Rows that go through one tile after another, while they are in the second cache.
const CHUNK: usize = 2048;
const ROWS_AHEAD: usize = 16;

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

/// The table by rows, in the form that fills histograms fastest.
pub(crate) struct Layout {
    /// Dense features first, with their bins in this order.
    pub slots: Vec<Slot>,
    /// The features whose codes do not fit a byte, which are searched from their rows.
    pub unbinned: Vec<usize>,
    pub n_bins: usize,
    /// The count's place in a [`Bin`].
    pub count_shift: u32,
    /// The dense slots of each tile.
    tiles: Vec<Range<usize>>,
    /// For each row, the codes of each tile.
    dense: Vec<[u8; TILE]>,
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
        binned.sort_by_key(|&feature| columns[feature].sparse.is_some());
        let mut n_bins = 0;
        let slot = |feature: usize| {
            let (column, first) = (&columns[feature], n_bins);
            n_bins += column.largest as usize + 1;
            Slot {
                feature,
                bins: first..n_bins,
                skipped: column.sparse.as_ref().map(|s| s.common as usize),
            }
        };
        let slots: Vec<_> = binned.into_iter().map(slot).collect();
        let n_dense = slots.partition_point(|slot| slot.skipped.is_none());
        let n_tiles = n_dense.div_ceil(TILE);
        let tiles: Vec<_> =
            (0..n_tiles).map(|t| t * n_dense / n_tiles..(t + 1) * n_dense / n_tiles).collect();

        let mut dense = vec![[0; TILE]; n_rows * n_tiles];
        dense.par_chunks_mut(CHUNK / 8 * n_tiles.max(1)).enumerate().for_each(|(index, rows)| {
            for (tile, range) in tiles.iter().enumerate() {
                for (lane, slot) in slots[range.clone()].iter().enumerate() {
                    let codes = &columns[slot.feature].bytes()[index * CHUNK / 8..];
                    rows.chunks_mut(n_tiles)
                        .zip(codes)
                        .for_each(|(row, &code)| row[tile][lane] = code);
                }
            }
        });
        let (sparse_starts, sparse_bins) = sparse_by_row(table, &slots[n_dense..]);
        let count_shift = (n_rows as u64).leading_zeros() - 1;
        Self { slots, unbinned, n_bins, count_shift, tiles, dense, sparse_starts, sparse_bins }
    }

    pub fn n_dense(&self) -> usize {
        self.tiles.last().map_or(0, |tile| tile.end)
    }

    /// Room for a histogram. The spare bins let any byte index any feature without a check.
    pub fn histogram(&self) -> Vec<Bin> {
        vec![Bin::default(); self.n_bins + 256]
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
        histogram.iter_mut().for_each(|histogram| histogram[..self.n_bins].fill(Bin::default()));
        gathered.resize(CHUNK, Bin::default());
        let mut total = Bin::default();
        for rows in rows.chunks(CHUNK) {
            for (bin, &row) in gathered.iter_mut().zip(rows) {
                *bin = self.bin(slopes[row as usize]);
                total = total + *bin;
            }
            let Some(histogram) = &mut histogram else { continue };
            let cells = Cell::from_mut(&mut **histogram).as_slice_of_cells();
            for (tile, slots) in self.tiles.iter().enumerate() {
                macro_rules! by_width {
                    ($($width:literal)*) => {
                        match slots.len() {
                            $($width => self.add_tile::<S, $width>(simd, tile, (rows, gathered), cells),)*
                            _ => unreachable!("a tile has one to eight features"),
                        }
                    };
                }
                by_width!(1 2 3 4 5 6 7 8);
            }
            if !self.sparse_bins.is_empty() {
                for (&row, &amounts) in rows.iter().zip(gathered.iter()) {
                    let span =
                        self.sparse_starts[row as usize]..self.sparse_starts[row as usize + 1];
                    for &bin in &self.sparse_bins[span] {
                        add(simd, &cells[bin as usize], amounts);
                    }
                }
            }
        }
        total
    }

    #[simd]
    fn add_tile<S: Simd, const WIDTH: usize>(
        &self,
        simd: S,
        tile: usize,
        chunk: (&[i32], &[Bin]),
        histogram: &[Cell<Bin>],
    ) {
        let ((rows, amounts), slots) = (chunk, &self.slots[self.tiles[tile].clone()]);
        let bins: [&[Cell<Bin>; 256]; WIDTH] = std::array::from_fn(|lane| {
            histogram[slots[lane].bins.start..].first_chunk().expect("there are spare bins")
        });
        let (dense, stride) = (&self.dense[tile..], self.tiles.len());
        // Later tiles of a row are in the cache line that an earlier one fetched.
        let ahead = if tile % 8 == 0 { rows.get(ROWS_AHEAD..).unwrap_or_default() } else { &[] };
        for (place, (&row, &amounts)) in rows.iter().zip(amounts).enumerate() {
            if let Some(&later) = ahead.get(place) {
                prefetch(dense, later as usize * stride);
            }
            let codes = &dense[row as usize * stride];
            for lane in 0..WIDTH {
                add(simd, &bins[lane][usize::from(codes[lane])], amounts);
            }
        }
    }
}

#[inline(always)]
fn add<S: Simd>(simd: S, bin: &Cell<Bin>, amounts: Bin) {
    bin.set(Bin(*(i64x2::load_array(simd, bin.get().0) + i64x2::load_array(simd, amounts.0))));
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
