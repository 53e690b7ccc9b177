//! The encoded table: each column ranked once, for any number of trees.

use ndarray::{ArrayViewMut2, ShapeBuilder};
use rayon::prelude::*;

use super::codes::{self, Codes, PADDING};
use super::rank::Ranker;
use super::{Dataset, Kind, key};
use crate::{Progress, Result};

/// Columns are read together, up to this many keys, to use whole cache lines of a row-major input.
const TILE_KEYS: usize = 1 << 18;
const TILE_COLUMNS: usize = 16;
const ROWS_TRANSPOSED_TOGETHER: usize = 128;
/// A table under this size stays in cache, and gains nothing from a copy by rows.
const CACHED_BYTES: usize = 1 << 18;
/// A node with under one row in this many reads the copy by rows.
const SCATTERED: usize = 32;
/// A column is sparse if all but one row in this many share a code.
const SPARSE: usize = 8;

/// How codes are spread over the integers.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Spacing {
    /// Consecutive.
    Ranks,
    /// In proportion to the values, so that a uniform code is a uniform threshold.
    Values,
}

/// The rows of a column that lack its commonest code.
pub(crate) struct Sparse {
    pub common: i32,
    pub others: Vec<(u32, i32)>,
}

pub(crate) struct Column {
    /// Codes are `0..=largest`.
    pub largest: i32,
    /// Whether `largest` stands for a missing value.
    pub has_gaps: bool,
    /// The level behind each code, in a categorical column.
    pub levels: Option<Vec<u32>>,
    pub sparse: Option<Sparse>,
    bytes: Vec<u8>,
    width: usize,
    offset_in_row: usize,
}

impl Column {
    fn new(ranker: &mut Ranker, kind: Kind, spacing: Spacing) -> Self {
        let Ranker { distinct, ranks, .. } = ranker;
        let present = distinct.strip_suffix(&[key::MISSING]).unwrap_or(distinct);
        let mut largest = distinct.len() as u32 - 1;
        if spacing == Spacing::Values && kind == Kind::Numeric {
            let spread = spread_by_value(present);
            largest = spread[largest as usize];
            ranks.iter_mut().for_each(|rank| *rank = spread[*rank as usize]);
        }
        let width = codes::width(largest);
        Self {
            largest: largest as i32,
            has_gaps: present.len() < distinct.len(),
            levels: (kind != Kind::Numeric).then(|| present.iter().map(|&l| l as u32).collect()),
            sparse: Sparse::of(ranks),
            bytes: codes::pack(ranks, width),
            width,
            offset_in_row: 0,
        }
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

impl Sparse {
    fn of(codes: &[u32]) -> Option<Self> {
        // The median of a few rows is the commonest code of nearly any sparse column.
        let mut probes: [u32; 15] = std::array::from_fn(|i| codes[i * codes.len() / 15]);
        let common = *probes.select_nth_unstable(7).1;
        let n_others = codes.iter().filter(|&&code| code != common).count();
        (n_others * SPARSE <= codes.len()).then(|| {
            let others = (0..).zip(codes).filter(|(_, code)| **code != common);
            let others = others.map(|(row, &code)| (row, code as i32)).collect();
            Self { common: common as i32, others }
        })
    }
}

/// The codes of a dataset's rows of positive weight, which it numbers from zero.
pub(crate) struct Table {
    pub n_rows: usize,
    pub columns: Vec<Column>,
    /// The same codes by rows, for small nodes: their rows then stay in cache for a whole subtree.
    by_row: Vec<u8>,
    row_bytes: usize,
    /// Each row's place in the dataset, if some were left out.
    source_rows: Option<Vec<u32>>,
}

impl Table {
    pub fn encode(data: &Dataset, spacing: Spacing, progress: &Progress) -> Result<Self> {
        let source_rows = data.rows_of_positive_weight();
        let n_source_rows = data.features.n_rows();
        let tile_width = (TILE_KEYS / n_source_rows).clamp(1, TILE_COLUMNS);
        let encode_tile = |(ranker, keys): &mut (Ranker, Vec<i64>), (tile, kinds): (_, &[Kind])| {
            progress.check()?;
            keys.resize(n_source_rows * kinds.len(), 0);
            let view = ArrayViewMut2::from_shape((n_source_rows, kinds.len()).f(), keys);
            let view = view.expect("the buffer has this size");
            data.features.read_keys([0, tile * tile_width], &data.kinds, view);
            let encode_column = |(keys, &kind): (&mut [i64], _)| {
                ranker.rank(keep_rows(keys, source_rows.as_deref()));
                Column::new(ranker, kind, spacing)
            };
            Ok(keys.chunks_mut(n_source_rows).zip(kinds).map(encode_column).collect())
        };
        let tiles = data.kinds.par_chunks(tile_width).enumerate();
        let tiles: Vec<Vec<_>> =
            tiles.map_init(Default::default, encode_tile).collect::<Result<_>>()?;
        let n_rows = source_rows.as_ref().map_or(n_source_rows, Vec::len);
        let columns = tiles.into_iter().flatten().collect();
        let mut table = Self { n_rows, columns, by_row: Vec::new(), row_bytes: 0, source_rows };
        table.copy_by_rows(progress)?;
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
        self.by_row = vec![0; size + PADDING];
        let blocks = self.by_row[..size].par_chunks_mut(ROWS_TRANSPOSED_TOGETHER * self.row_bytes);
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
        if n_node_rows * SCATTERED < self.n_rows && !self.by_row.is_empty() {
            Codes::new(&self.by_row[column.offset_in_row..], self.row_bytes, column.width)
        } else {
            Codes::new(&column.bytes, column.width, column.width)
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
