//! The encoded table: each column ranked once, for any number of trees.

use memmap2::MmapMut;

use super::codes::{Codes, PADDING, RowIds};
use super::{Column, Dataset, Encoding, encode};
use crate::buffer::Buffer;
use crate::memory::huge_pages;
use crate::parallel::{map_runs, threads_for};
use crate::{Progress, Result};

/// A block of this many rows stays in cache while each column is written to it.
const ROWS_TRANSPOSED_TOGETHER: usize = 128;
/// A table up to this size stays in cache, and gains nothing from a row-major copy.
const CACHED_BYTES: usize = 1 << 18;
/// A node reads the row-major copy if it has fewer than one in this many of the table's rows.
const SMALL_NODE_DIVISOR: usize = 32;

/// The codes of a dataset's rows of positive weight. Those rows are renumbered from zero.
pub(crate) struct Table {
    pub n_rows: usize,
    pub columns: Vec<Column>,
    /// Whether each column is dense. It is kept outside `columns` so that scanning it is fast.
    pub(super) is_dense: Vec<bool>,
    /// A row-major copy of the codes. Small nodes read it, since their rows then stay in cache for
    /// a whole subtree.
    by_row: Option<MmapMut>,
    row_bytes: usize,
    /// Each row's index in the dataset, if some rows were left out.
    source_rows: Option<Vec<u32>>,
}

impl Table {
    pub(super) fn new(n_rows: usize, columns: Vec<Column>, source_rows: Option<Vec<u32>>) -> Self {
        let is_dense = columns.iter().map(|column| column.sparse.is_none()).collect();
        Self { n_rows, columns, is_dense, by_row: None, row_bytes: 0, source_rows }
    }

    pub fn encode(data: &Dataset, encoding: Encoding, progress: &Progress) -> Result<Self> {
        let source_rows = data.rows_without_zero_weights();
        let n_rows = source_rows.as_ref().map_or(data.features.n_rows(), Vec::len);
        let columns = encode::columns(data, source_rows.as_deref(), encoding, progress)?;
        let mut table = Self::new(n_rows, columns, source_rows);
        if !matches!(encoding, Encoding::Bins(_)) {
            table.make_row_major_copy(progress)?;
        }
        Ok(table)
    }

    fn make_row_major_copy(&mut self, progress: &Progress) -> Result<()> {
        for column in &mut self.columns {
            column.offset_in_row = self.row_bytes;
            self.row_bytes += column.width;
        }
        let size = self.n_rows * self.row_bytes;
        if size <= CACHED_BYTES {
            return Ok(());
        }
        let dense: Vec<_> = self.columns.iter().filter(|column| column.width > 0).collect();
        let by_row = self.by_row.insert(huge_pages(size + PADDING)?);
        let blocks = by_row[..size].chunks_mut(ROWS_TRANSPOSED_TOGETHER * self.row_bytes);
        let transpose = |(index, block): (usize, &mut [u8])| {
            for Column { bytes, width, offset_in_row, .. } in &dense {
                let codes = &bytes[index * ROWS_TRANSPOSED_TOGETHER * width..];
                for byte in 0..*width {
                    let targets = block[offset_in_row + byte..].iter_mut().step_by(self.row_bytes);
                    let sources = codes[byte..].iter().step_by(*width);
                    targets.zip(sources).for_each(|(target, source)| *target = *source);
                }
            }
            progress.check()
        };
        map_runs(threads_for(size), blocks.enumerate(), transpose).collect()
    }

    /// A column's codes, in the layout that is faster for a node with `n_node_rows` rows.
    #[inline(always)]
    pub fn codes<'a>(&'a self, column: &'a Column, n_node_rows: usize) -> Codes<'a> {
        match &self.by_row {
            Some(by_row) if n_node_rows * SMALL_NODE_DIVISOR < self.n_rows => {
                Codes::new(&by_row[column.offset_in_row..], self.row_bytes, column.width)
            }
            _ => Codes::new(&column.bytes, column.width, column.width),
        }
    }

    /// As [`Codes::gather`], for a column in any form.
    #[inline(always)]
    pub fn gather(&self, column: &Column, rows: RowIds, codes: &mut Buffer<i32>) {
        match column.only_sparse() {
            Some(sparse) => sparse.gather(rows.as_slice(), codes),
            None => self.codes(column, rows.as_slice().len()).gather_many(rows, codes),
        }
    }

    #[inline(always)]
    pub fn code(&self, column: &Column, row: usize) -> i32 {
        column
            .only_sparse()
            .map_or_else(|| self.codes(column, 1).get(row), |sparse| sparse.code(row))
    }

    pub fn n_sparse_codes(&self) -> usize {
        self.columns.iter().filter_map(|column| Some(column.sparse.as_ref()?.others.len())).sum()
    }

    #[inline(always)]
    pub fn source_row(&self, row: u32) -> usize {
        self.source_rows.as_ref().map_or(row, |rows| rows[row as usize]) as usize
    }

    /// Given an item for each row of the dataset, returns the items of this table's rows.
    pub fn select<T: Copy>(&self, items: &[T]) -> Vec<T> {
        (0..self.n_rows as u32).map(|row| items[self.source_row(row)]).collect()
    }
}
