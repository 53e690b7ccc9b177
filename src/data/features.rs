//! Borrowed columns of any numeric type and stride. Nothing is copied or widened as a whole.

use std::any::TypeId;
use std::ops::Range;

use fearless_simd::Simd;
use ndarray::{
    Array2, ArrayBase, ArrayView2, ArrayViewMut2, Axis, Data, Ix2, ShapeBuilder, Zip, s,
};
use num_traits::AsPrimitive;
use serde::{Deserialize, Serialize};

use super::{SparseMatrix, key};
use crate::Result;
use crate::buffer::prefetch;
use crate::error::ensure;
use crate::memory::ensure_memory;
use crate::simd::with_simd;

/// Rows with fewer columns than this are too short for a vectorised loop, so a narrower block is
/// converted column by column.
const MIN_COLUMNS_TO_READ_BY_ROW: usize = 8;

/// When some columns of a row-major table are read, the row this far ahead is prefetched. One
/// prefetch serves this many features, which mostly share a cache line.
const ROWS_AHEAD: usize = 8;
const FEATURES_PER_PREFETCH: usize = 6;

/// Up to 256 rows of a column. The padding keeps columns from competing for the same cache sets.
pub(crate) type NarrowedColumn = [f32; 256 + 16];

/// How a column's numbers are read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    /// Ordered values. NaN is missing.
    Numeric,
    /// Levels `0..n_levels`, in no order. Any other number is missing.
    Categorical {
        /// How many levels there are.
        n_levels: u32,
    },
}

impl Kind {
    #[inline(always)]
    pub(crate) fn key(self, value: f64) -> i64 {
        match self {
            Self::Numeric => key::of(value),
            Self::Categorical { n_levels } => key::level(key::of(value), n_levels),
        }
    }
}

/// A primitive integer or float, or `half::f16`.
pub trait Number: AsPrimitive<f64> + Send + Sync {}
impl<T: AsPrimitive<f64> + Send + Sync> Number for T {}

/// Adjacent columns of one type.
trait Block: Send + Sync {
    fn values(&self, rows: [usize; 2], column: usize) -> [f64; 2];
    fn read_keys(&self, rows: Range<usize>, columns: Range<usize>, keys: ArrayViewMut2<i64>);
    /// As [`Features::read_narrowed`], where `first` is the feature in the block's first column.
    fn read_narrowed(
        &self,
        rows: Range<usize>,
        features: &[usize],
        first: usize,
        out: &mut [NarrowedColumn],
    ) -> bool;
    /// A dense copy of some rows.
    fn select_rows(&self, rows: &[u32]) -> Box<dyn Block>;
}

impl<T: Number, Storage: Data<Elem = T> + Send + Sync> Block for ArrayBase<Storage, Ix2> {
    fn values(&self, rows: [usize; 2], column: usize) -> [f64; 2] {
        rows.map(|row| self[[row, column]].as_())
    }

    fn read_keys(&self, rows: Range<usize>, columns: Range<usize>, keys: ArrayViewMut2<i64>) {
        let values = self.slice(s![rows, columns]);
        with_simd!(simd => convert_to_keys(simd, values, keys));
    }

    fn read_narrowed(
        &self,
        rows: Range<usize>,
        features: &[usize],
        first: usize,
        out: &mut [NarrowedColumn],
    ) -> bool {
        with_simd!(simd => narrow_columns(simd, self.view(), rows, features, first, out))
    }

    fn select_rows(&self, rows: &[u32]) -> Box<dyn Block> {
        let cell = |(index, column): (usize, usize)| self[[rows[index] as usize, column]];
        Box::new(Array2::from_shape_fn((rows.len(), self.ncols()), cell))
    }
}

impl Block for &SparseMatrix {
    fn values(&self, rows: [usize; 2], column: usize) -> [f64; 2] {
        rows.map(|row| self.column(column, row..row + 1).1.first().copied().unwrap_or(0.0))
    }

    fn read_keys(&self, rows: Range<usize>, columns: Range<usize>, mut keys: ArrayViewMut2<i64>) {
        keys.fill(0);
        for (column, mut keys) in columns.zip(keys.columns_mut()) {
            let (stored, values) = self.column(column, rows.clone());
            for (&row, &value) in stored.iter().zip(values) {
                keys[row as usize - rows.start] = key::of(value);
            }
        }
    }

    fn read_narrowed(
        &self,
        rows: Range<usize>,
        features: &[usize],
        first: usize,
        out: &mut [NarrowedColumn],
    ) -> bool {
        let mut is_exact = true;
        for (&feature, out) in features.iter().zip(out) {
            out[..rows.len()].fill(0.0);
            let (stored, values) = self.column(feature - first, rows.clone());
            for (&row, &value) in stored.iter().zip(values) {
                is_exact &= narrow(value, &mut out[row as usize - rows.start]);
            }
        }
        is_exact
    }

    fn select_rows(&self, rows: &[u32]) -> Box<dyn Block> {
        let cell =
            |(index, column): (usize, usize)| self.values([rows[index] as usize; 2], column)[0];
        Box::new(Array2::from_shape_fn((rows.len(), self.n_columns), cell))
    }
}

#[inline(always)]
fn convert_to_keys<S: Simd, T: Number>(_: S, values: ArrayView2<T>, mut keys: ArrayViewMut2<i64>) {
    // The inner loop follows the memory order of the values, unless the rows are very short.
    let by_column = values.ncols() < MIN_COLUMNS_TO_READ_BY_ROW
        || values.strides()[0].abs() < values.strides()[1].abs();
    let outer_axis = Axis(usize::from(by_column && values.nrows() > 1));
    for (values, mut keys) in values.axis_iter(outer_axis).zip(keys.axis_iter_mut(outer_axis)) {
        if let (Some(values), Some(keys)) = (values.as_slice(), keys.as_slice_mut()) {
            for (key, value) in keys.iter_mut().zip(values) {
                *key = key::of(value.as_());
            }
        } else {
            Zip::from(keys).and(values).for_each(|key, value| *key = key::of(value.as_()));
        }
    }
}

/// Rounds `value` into `out`, and returns whether that was exact.
#[inline(always)]
fn narrow<T: Number>(value: T, out: &mut f32) -> bool {
    let value: f64 = value.as_();
    *out = value as f32;
    // The compiler removes the comparison for the types that always fit.
    size_of::<T>() <= 2
        || TypeId::of::<T>() == TypeId::of::<f32>()
        || (f64::from(*out) == value) | value.is_nan()
}

#[inline(always)]
fn narrow_columns<S: Simd, T: Number>(
    _: S,
    values: ArrayView2<T>,
    rows: Range<usize>,
    features: &[usize],
    first: usize,
    out: &mut [NarrowedColumn],
) -> bool {
    let mut is_exact = true;
    if let Some(cells) = values.as_slice().filter(|_| features.len() > 1) {
        for (position, row) in rows.enumerate().take(out[0].len()) {
            for &feature in features.iter().rev().step_by(FEATURES_PER_PREFETCH) {
                prefetch(cells, (row + ROWS_AHEAD) * values.ncols() + feature - first);
            }
            let row = &cells[row * values.ncols()..];
            for (&feature, out) in features.iter().zip(&mut *out) {
                is_exact &= narrow(row[feature - first], &mut out[position]);
            }
        }
        return is_exact;
    }
    for (&feature, out) in features.iter().zip(out) {
        let column = values.column(feature - first).slice_axis_move(Axis(0), rows.clone().into());
        if let Some(column) = column.as_slice() {
            for (&value, out) in column.iter().zip(out) {
                is_exact &= narrow(value, out);
            }
        } else {
            for (position, out) in out[..column.len()].iter_mut().enumerate() {
                is_exact &= narrow(column[position], out);
            }
        }
    }
    is_exact
}

/// A table of rows by features, made of borrowed matrices side by side.
#[derive(Default)]
pub struct Features<'a> {
    n_rows: usize,
    blocks: Vec<Box<dyn Block + 'a>>,
    /// The range of features that each block holds.
    spans: Vec<Range<usize>>,
    /// The sparse matrix, if the table consists of one.
    pub(crate) sparse: Option<&'a SparseMatrix>,
}

impl<'a, T: Number> From<ArrayView2<'a, T>> for Features<'a> {
    fn from(matrix: ArrayView2<'a, T>) -> Self {
        let spans = std::iter::once(0..matrix.ncols()).collect();
        Self { n_rows: matrix.nrows(), blocks: vec![Box::new(matrix)], spans, sparse: None }
    }
}

impl<'a> From<&'a SparseMatrix> for Features<'a> {
    fn from(matrix: &'a SparseMatrix) -> Self {
        let spans = std::iter::once(0..matrix.n_columns).collect();
        Self {
            n_rows: matrix.n_rows(),
            blocks: vec![Box::new(matrix)],
            spans,
            sparse: Some(matrix),
        }
    }
}

impl<'a> Features<'a> {
    /// Adds a matrix's columns on the right.
    pub fn push<T: Number>(&mut self, matrix: ArrayView2<'a, T>) -> Result<()> {
        let (n_rows, first) = (matrix.nrows(), self.n_columns());
        ensure!(
            self.blocks.is_empty() || n_rows == self.n_rows,
            "column {first} has {n_rows} rows, and those before it have {}",
            self.n_rows
        );
        self.n_rows = n_rows;
        self.sparse = None;
        self.spans.push(first..first + matrix.ncols());
        self.blocks.push(Box::new(matrix));
        Ok(())
    }

    /// The number of rows.
    pub fn n_rows(&self) -> usize {
        self.n_rows
    }

    /// The number of features.
    pub fn n_columns(&self) -> usize {
        self.spans.last().map_or(0, |span| span.end)
    }

    /// Calls `job` with a copy of some rows.
    pub(super) fn with_rows<T>(
        &self,
        rows: &[u32],
        job: impl FnOnce(&Features) -> Result<T>,
    ) -> Result<T> {
        if let Some(matrix) = self.sparse {
            return job(&Features::from(&matrix.select_rows(rows)?));
        }
        ensure_memory([size_of::<f64>(), rows.len(), self.n_columns()])?;
        let blocks = self.blocks.iter().map(|block| block.select_rows(rows)).collect();
        job(&Features { n_rows: rows.len(), blocks, spans: self.spans.clone(), sparse: None })
    }

    fn block_of(&self, feature: usize) -> usize {
        match self.spans.get(feature) {
            // A data frame usually has one block per column, which needs no search.
            Some(span) if span.contains(&feature) => feature,
            _ => self.spans.partition_point(|span| span.end <= feature),
        }
    }

    #[inline]
    pub(crate) fn values(&self, rows: [usize; 2], feature: usize) -> [f64; 2] {
        let block = self.block_of(feature);
        self.blocks[block].values(rows, feature - self.spans[block].start)
    }

    /// Fills `keys` with the keys of these rows and features, in column-major order.
    pub(crate) fn read_columns(
        &self,
        rows: Range<usize>,
        features: Range<usize>,
        kinds: &[Kind],
        keys: &mut Vec<i64>,
    ) {
        keys.resize(rows.len() * features.len(), 0);
        let view = ArrayViewMut2::from_shape((rows.len(), features.len()).f(), keys);
        self.read_keys(rows.start, features.start, kinds, view.expect("the buffer has this size"));
    }

    /// Rounds these rows of each of the increasing `features` to the nearest `f32`. Returns whether
    /// that was exact for all of them.
    pub(crate) fn read_narrowed(
        &self,
        rows: Range<usize>,
        mut features: &[usize],
        mut out: &mut [NarrowedColumn],
    ) -> bool {
        let mut is_exact = true;
        while let Some(&feature) = features.first() {
            let block = self.block_of(feature);
            let span = &self.spans[block];
            let len = features.iter().take_while(|feature| span.contains(feature)).count();
            let own = features.split_off(..len).unwrap_or_default();
            let out = out.split_off_mut(..len).unwrap_or_default();
            is_exact &= self.blocks[block].read_narrowed(rows.clone(), own, span.start, out);
        }
        is_exact
    }

    /// Fills `keys`, a matrix of rows by features that starts at `first_row` and `first_feature`.
    /// `kinds` covers all features of the table.
    pub(crate) fn read_keys(
        &self,
        first_row: usize,
        first_feature: usize,
        kinds: &[Kind],
        mut keys: ArrayViewMut2<i64>,
    ) {
        let rows = first_row..first_row + keys.nrows();
        let end = first_feature + keys.ncols();
        let blocks = self.blocks.iter().zip(&self.spans).skip(self.block_of(first_feature));
        for (block, span) in blocks.take_while(|(_, span)| span.start < end) {
            let (from, to) = (span.start.max(first_feature), span.end.min(end));
            let part = keys.slice_mut(s![.., from - first_feature..to - first_feature]);
            block.read_keys(rows.clone(), from - span.start..to - span.start, part);
        }
        for (position, kind) in kinds[first_feature..end].iter().enumerate() {
            if let Kind::Categorical { n_levels } = *kind {
                keys.column_mut(position).mapv_inplace(|key| key::level(key, n_levels));
            }
        }
    }
}
