//! A sparse matrix from the caller. A cell that is not stored is zero.

use std::ops::Range;
use std::sync::OnceLock;

use super::counting_sort::counting_sort;
use crate::Result;
use crate::error::ensure;
use crate::memory::ensure_memory;

/// A matrix in CSR or CSC format. A *line* is a row in the former and a column in the latter.
struct Compressed {
    starts: Vec<usize>,
    indices: Vec<u32>,
    values: Vec<f64>,
}

impl Compressed {
    #[inline(always)]
    fn line(&self, index: usize) -> (&[u32], &[f64]) {
        let span = self.starts[index]..self.starts[index + 1];
        (&self.indices[span.clone()], &self.values[span])
    }

    fn transposed(&self, n_new_lines: usize) -> Self {
        // The counting sort reverses equal keys, so reading the lines backwards makes each new
        // line's indices increase.
        let entries = || {
            (0..self.starts.len() - 1).rev().flat_map(|line| {
                let (indices, values) = self.line(line);
                indices
                    .iter()
                    .zip(values)
                    .map(move |(&index, &value)| (index as usize, (line as u32, value)))
            })
        };
        let (mut indices, mut values) =
            (vec![0; self.indices.len()], vec![0.0; self.indices.len()]);
        let starts = counting_sort(n_new_lines, entries, |position, entry| {
            (indices[position], values[position]) = entry
        });
        Self { starts, indices, values }
    }
}

/// A matrix in compressed sparse row (CSR) format. Time and memory are proportional to the number
/// of stored values.
pub struct SparseMatrix {
    pub(super) n_columns: usize,
    rows: Compressed,
    /// The CSC form. It is built on first use, since a forest does not need it to predict.
    columns: OnceLock<Compressed>,
}

impl SparseMatrix {
    /// Row `i` has the values `values[starts[i]..starts[i + 1]]`. The same range of `columns` holds
    /// their column indices, which must increase.
    pub fn new(
        n_columns: usize,
        starts: Vec<usize>,
        columns: Vec<u32>,
        values: Vec<f64>,
    ) -> Result<Self> {
        let rows = Compressed { starts, indices: columns, values };
        let has_valid_starts = rows.starts.first() == Some(&0)
            && rows.starts.is_sorted()
            && rows.starts.last() == Some(&rows.values.len())
            && rows.indices.len() == rows.values.len()
            && rows.starts.len() <= u32::MAX as usize;
        let is_valid_row = |(columns, _): (&[u32], _)| {
            columns.is_sorted_by(|a, b| a < b)
                && columns.last().is_none_or(|&last| (last as usize) < n_columns)
        };
        ensure!(
            has_valid_starts && (1..rows.starts.len()).all(|end| is_valid_row(rows.line(end - 1))),
            "the sparse matrix's indices are out of order or out of bounds"
        );
        // The CSC form may be built later, where a failure could not be reported.
        ensure_memory([size_of::<u32>() + size_of::<f64>(), rows.values.len()])?;
        Ok(Self { n_columns, rows, columns: OnceLock::new() })
    }

    /// A copy of some rows.
    pub(super) fn select_rows(&self, rows: &[u32]) -> Result<Self> {
        let (mut starts, mut columns, mut values) = (vec![0], Vec::new(), Vec::new());
        for &row in rows {
            let (row_columns, row_values) = self.row(row as usize);
            columns.extend(row_columns);
            values.extend(row_values);
            starts.push(values.len());
        }
        Self::new(self.n_columns, starts, columns, values)
    }

    pub(super) fn n_rows(&self) -> usize {
        self.rows.starts.len() - 1
    }

    pub(crate) fn n_stored(&self) -> usize {
        self.rows.values.len()
    }

    /// The column indices and values that a row stores.
    #[inline(always)]
    pub(crate) fn row(&self, row: usize) -> (&[u32], &[f64]) {
        self.rows.line(row)
    }

    /// The rows and values that a column stores within `rows`.
    pub(super) fn column(&self, column: usize, rows: Range<usize>) -> (&[u32], &[f64]) {
        let columns = self.columns.get_or_init(|| self.rows.transposed(self.n_columns));
        let (stored, values) = columns.line(column);
        let [from, to] =
            [rows.start, rows.end].map(|end| stored.partition_point(|&row| (row as usize) < end));
        (&stored[from..to], &values[from..to])
    }
}
