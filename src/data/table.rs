//! The encoded table: each column ranked once, for any number of trees.

use memmap2::MmapMut;
use ndarray::{ArrayViewMut2, ShapeBuilder};
use rayon::prelude::*;

use super::codes::{self, Codes, PADDING};
use super::rank::Ranker;
use super::sparse::{Marks, Sparse};
use super::{Dataset, Kind, bins, key};
use crate::buffer::huge_pages;
use crate::{Progress, Result};

/// Columns are read together, up to this many keys, to use whole cache lines of a row-major input.
const TILE_KEYS: usize = 1 << 19;
/// A tile takes at most this share of the columns, to share out the work and keep it small.
const LEAST_TILES: usize = 16;
const ROWS_TRANSPOSED_TOGETHER: usize = 128;
/// A table under this size stays in cache, and gains nothing from a copy by rows.
const CACHED_BYTES: usize = 1 << 18;
/// A node with under one row in this many reads the copy by rows.
const SCATTERED: usize = 32;

/// How codes are spread over the integers.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Spacing {
    /// Consecutive.
    Ranks,
    /// In proportion to the values, so that a uniform code is a uniform threshold.
    Values,
    /// Consecutive, with the values of a numeric column merged into at most this many bins.
    Bins(usize),
}

pub(crate) struct Column {
    /// Codes are `0..=largest`.
    pub largest: i32,
    /// Whether `largest` stands for a missing value.
    pub has_gaps: bool,
    /// The level behind each code, in a categorical column.
    pub levels: Option<Vec<u32>>,
    pub sparse: Option<Sparse>,
    /// In a binned column, each bin's upper edge.
    pub edges: Vec<f64>,
    /// Numeric, dense and without gaps.
    pub is_plain: bool,
    /// The value behind each code, where those are few enough to keep.
    values: Vec<f64>,
    bytes: Vec<u8>,
    width: usize,
    offset_in_row: usize,
}

impl Column {
    fn new(ranker: &mut Ranker, keys: &[i64], kind: Kind, spacing: Spacing) -> Self {
        let mut edges = Vec::new();
        if let (Spacing::Bins(max_bins), Kind::Numeric) = (spacing, kind) {
            edges = bins::assign(ranker, keys, max_bins);
            ranker.distinct = edges.iter().copied().map(key::of).collect();
            ranker.distinct.extend(keys.contains(&key::MISSING).then_some(key::MISSING));
        } else {
            ranker.rank(keys);
        }
        let Ranker { distinct, ranks, .. } = ranker;
        let present = distinct.strip_suffix(&[key::MISSING]).unwrap_or(distinct);
        let mut largest = distinct.len() as u32 - 1;
        if spacing == Spacing::Values && kind == Kind::Numeric {
            let spread = spread_by_value(present);
            largest = spread[largest as usize];
            ranks.iter_mut().for_each(|rank| *rank = spread[*rank as usize]);
        }
        let (width, sparse) = (codes::width(largest), Sparse::of(ranks));
        let has_gaps = present.len() < distinct.len();
        // With both copies of the codes, the values may take twice the column's size as `f32`.
        let has_room = 8 * distinct.len() + 2 * width * ranks.len() <= 8 * ranks.len();
        let kept = if spacing == Spacing::Ranks && has_room { &distinct[..] } else { &[] };
        Self {
            values: kept.iter().copied().map(key::value).collect(),
            largest: largest as i32,
            has_gaps,
            edges,
            levels: (kind != Kind::Numeric).then(|| present.iter().map(|&l| l as u32).collect()),
            is_plain: kind == Kind::Numeric && sparse.is_none() && !has_gaps,
            sparse,
            bytes: codes::pack(ranks, width),
            width,
            offset_in_row: 0,
        }
    }

    #[inline(always)]
    pub fn values(&self) -> Option<&[f64]> {
        (!self.values.is_empty()).then_some(&self.values)
    }

    /// The codes, if they are a byte each.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The code of a missing value, or one that no row has.
    #[inline(always)]
    pub fn gap(&self) -> i32 {
        if self.has_gaps { self.largest } else { i32::MAX }
    }
}

/// Increasing codes for the distinct keys, and one more for a gap.
fn spread_by_value(keys: &[i64]) -> Vec<u32> {
    let grid = if keys.len() <= 256 { 60_000.0 } else { f64::from(1 << 29) };
    let half = |key: &i64| key::value(*key) / 2.0;
    let (low, high) = (keys.first().map_or(0.0, half), keys.last().map_or(0.0, half));
    // Adding the rank keeps apart the values that are closer than the grid.
    let place = |(key, rank)| ((half(key) - low) / (high - low) * grid) as u32 + rank;
    let mut codes: Vec<u32> = keys.iter().zip(0..).map(place).collect();
    codes.push(codes.last().map_or(0, |last| last + 1));
    codes
}

/// The codes of a dataset's rows of positive weight, which it numbers from zero.
pub(crate) struct Table {
    pub n_rows: usize,
    pub columns: Vec<Column>,
    pub marks: Marks,
    /// The same codes by rows, for small nodes: their rows then stay in cache for a whole subtree.
    by_row: Option<MmapMut>,
    row_bytes: usize,
    /// Each row's place in the dataset, if some were left out.
    source_rows: Option<Vec<u32>>,
}

impl Table {
    pub fn encode(data: &Dataset, spacing: Spacing, progress: &Progress) -> Result<Self> {
        let source_rows = data.rows_of_positive_weight();
        let n_source_rows = data.features.n_rows();
        let tile_width = (TILE_KEYS / n_source_rows).min(data.kinds.len() / LEAST_TILES).max(1);
        let encode_tile = |(ranker, keys): &mut (Ranker, Vec<i64>), (tile, kinds): (_, &[Kind])| {
            progress.check()?;
            keys.resize(n_source_rows * kinds.len(), 0);
            let view = ArrayViewMut2::from_shape((n_source_rows, kinds.len()).f(), keys);
            let view = view.expect("the buffer has this size");
            data.features.read_keys([0, tile * tile_width], &data.kinds, view);
            let encode_column = |(keys, &kind): (&mut [i64], _)| {
                Column::new(ranker, keep_rows(keys, source_rows.as_deref()), kind, spacing)
            };
            Ok(keys.chunks_mut(n_source_rows).zip(kinds).map(encode_column).collect())
        };
        let tiles = data.kinds.par_chunks(tile_width).enumerate();
        let tiles: Vec<Vec<_>> =
            tiles.map_init(Default::default, encode_tile).collect::<Result<_>>()?;
        let n_rows = source_rows.as_ref().map_or(n_source_rows, Vec::len);
        let columns: Vec<Column> = tiles.into_iter().flatten().collect();
        let marks = Marks::new(n_rows, columns.iter().map(|column| column.sparse.as_ref()));
        let mut table = Self { n_rows, columns, marks, by_row: None, row_bytes: 0, source_rows };
        if !matches!(spacing, Spacing::Bins(_)) {
            table.copy_by_rows(progress)?;
        }
        Ok(table)
    }

    fn copy_by_rows(&mut self, progress: &Progress) -> Result<()> {
        for column in &mut self.columns {
            column.offset_in_row = self.row_bytes;
            self.row_bytes += column.width;
        }
        let size = self.n_rows * self.row_bytes;
        if size <= CACHED_BYTES {
            return Ok(());
        }
        let by_row = self.by_row.insert(huge_pages(size + PADDING)?);
        let blocks = by_row[..size].par_chunks_mut(ROWS_TRANSPOSED_TOGETHER * self.row_bytes);
        blocks.enumerate().try_for_each(|(index, block)| {
            for Column { bytes, width, offset_in_row, .. } in &self.columns {
                let codes = &bytes[index * ROWS_TRANSPOSED_TOGETHER * width..];
                for byte in 0..*width {
                    let targets = block[offset_in_row + byte..].iter_mut().step_by(self.row_bytes);
                    let sources = codes[byte..].iter().step_by(*width);
                    targets.zip(sources).for_each(|(target, source)| *target = *source);
                }
            }
            progress.check()
        })
    }

    /// A column's codes, in the layout that suits a node of `n_node_rows`.
    #[inline(always)]
    pub fn codes<'a>(&'a self, column: &'a Column, n_node_rows: usize) -> Codes<'a> {
        match &self.by_row {
            Some(by_row) if n_node_rows * SCATTERED < self.n_rows => {
                Codes::new(&by_row[column.offset_in_row..], self.row_bytes, column.width)
            }
            _ => Codes::new(&column.bytes, column.width, column.width),
        }
    }

    #[inline(always)]
    pub fn source_row(&self, row: u32) -> usize {
        self.source_rows.as_ref().map_or(row, |rows| rows[row as usize]) as usize
    }

    /// This table's part of an array that has an item for each of the dataset's rows.
    pub fn select<T: Copy>(&self, items: &[T]) -> Vec<T> {
        (0..self.n_rows as u32).map(|row| items[self.source_row(row)]).collect()
    }
}

/// Moves the given rows, which increase, to the front.
fn keep_rows<'a>(keys: &'a mut [i64], rows: Option<&[u32]>) -> &'a [i64] {
    let Some(rows) = rows else { return keys };
    for (place, &row) in rows.iter().enumerate() {
        keys[place] = keys[row as usize];
    }
    &keys[..rows.len()]
}
