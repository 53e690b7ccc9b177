//! A sparse matrix from the caller. A cell that is not stored is zero.

use std::ops::Range;
use std::sync::OnceLock;

use crate::Result;
use crate::error::ensure;
use crate::memory::ensure_room;

/// Rows or columns: each one's stored values, and their places along it.
struct Lines {
    starts: Vec<usize>,
    places: Vec<u32>,
    values: Vec<f64>,
}

impl Lines {
    #[inline(always)]
    fn line(&self, index: usize) -> (&[u32], &[f64]) {
        let span = self.starts[index]..self.starts[index + 1];
        (&self.places[span.clone()], &self.values[span])
    }

    fn transposed(&self, n_lines: usize) -> Self {
        let mut starts = vec![0; n_lines + 1];
        self.places.iter().for_each(|&place| starts[place as usize] += 1);
        (0..n_lines).for_each(|line| starts[line + 1] += starts[line]);
        let (mut places, mut values) = (vec![0; self.places.len()], vec![0.0; self.places.len()]);
        for index in (0..self.starts.len() - 1).rev() {
            let (across, stored) = self.line(index);
            for (&line, &value) in across.iter().zip(stored) {
                let start = &mut starts[line as usize];
                *start -= 1;
                (places[*start], values[*start]) = (index as u32, value);
            }
        }
        Self { starts, places, values }
    }
}

/// A matrix in compressed sparse rows. Time and memory follow the values that it stores.
pub struct SparseMatrix {
    pub(super) n_columns: usize,
    rows: Lines,
    /// Made when first needed, since a forest predicts without them.
    columns: OnceLock<Lines>,
}

impl SparseMatrix {
    /// Row `i` has `values[starts[i]..starts[i + 1]]`, in the same part of `columns`, increasing.
    pub fn new(
        n_columns: usize,
        starts: Vec<usize>,
        columns: Vec<u32>,
        values: Vec<f64>,
    ) -> Result<Self> {
        let rows = Lines { starts, places: columns, values };
        let is_whole = rows.starts.first() == Some(&0)
            && rows.starts.is_sorted()
            && rows.starts.last() == Some(&rows.values.len())
            && rows.places.len() == rows.values.len()
            && rows.starts.len() <= u32::MAX as usize;
        let is_row = |(columns, _): (&[u32], _)| {
            columns.is_sorted_by(|a, b| a < b)
                && columns.last().is_none_or(|&last| (last as usize) < n_columns)
        };
        ensure!(
            is_whole && (1..rows.starts.len()).all(|end| is_row(rows.line(end - 1))),
            "the sparse matrix's indices are out of order or out of bounds"
        );
        ensure_room([12, rows.values.len()])?;
        Ok(Self { n_columns, rows, columns: OnceLock::new() })
    }

    pub(super) fn n_rows(&self) -> usize {
        self.rows.starts.len() - 1
    }

    pub(crate) fn n_stored(&self) -> usize {
        self.rows.values.len()
    }

    /// Its columns and values.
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
