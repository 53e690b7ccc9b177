//! A block of rows in the form that nodes read.

use std::ops::Range;

use ndarray::{ArrayViewMut2, s};

use crate::data::{Features, Kind, key};
use crate::model::{Node, Tree};

/// A row-major block of keys. Each row starts with a missing key, which leaves read, followed by a
/// key for each feature.
#[derive(Default)]
pub(crate) struct Keys {
    keys: Vec<i64>,
    n_rows: usize,
    stride: usize,
    has_missing: bool,
    has_levels: bool,
    /// For a sparse matrix, the positions that were written and must be zeroed for the next block.
    stored: Vec<usize>,
}

impl Keys {
    /// Reads a block of rows. Every call on one `Keys` must pass the same features.
    pub fn read(&mut self, features: &Features, kinds: &[Kind], rows: Range<usize>) {
        self.read_some(features, kinds, None, rows);
    }

    /// As [`Self::read`], but it may leave out the features that are not `used`.
    pub fn read_some(
        &mut self,
        features: &Features,
        kinds: &[Kind],
        used: Option<&[usize]>,
        rows: Range<usize>,
    ) {
        if self.stride == 0 {
            self.stride = kinds.len() + 1;
            self.has_levels = kinds.iter().any(|kind| *kind != Kind::Numeric);
        }
        self.n_rows = rows.len();
        self.stored.drain(..).for_each(|position| self.keys[position] = 0);
        assert!(rows.len() * self.stride <= u32::MAX as usize);
        self.keys.resize(rows.len() * self.stride, 0);
        let mut view = ArrayViewMut2::from_shape((rows.len(), self.stride), &mut self.keys)
            .expect("the buffer has this size");
        view.column_mut(0).fill(key::MISSING);
        if let Some(matrix) = features.sparse {
            for (start, row) in (1..).step_by(self.stride).zip(rows) {
                let (columns, values) = matrix.row(row);
                for (column, &value) in columns.iter().map(|&column| column as usize).zip(values) {
                    self.keys[start + column] = kinds[column].key(value);
                    self.stored.push(start + column);
                }
            }
            self.has_missing =
                self.stored.iter().any(|&position| self.keys[position] == key::MISSING);
            return;
        }
        if let Some(used) = used {
            for &feature in used {
                let column = view.slice_mut(s![.., feature + 1..feature + 2]);
                features.read_keys(rows.start, feature, kinds, column);
            }
            self.has_missing = true;
            return;
        }
        features.read_keys(rows.start, 0, kinds, view.slice_mut(s![.., 1..]));
        // Only the missing key overflows when one is added to it. Unlike a comparison of 64-bit
        // integers, this test vectorises on any CPU.
        let has_missing =
            |row: &[i64]| row[1..].iter().fold(0, |any, k| any | (!k & k.wrapping_add(1))) < 0;
        self.has_missing = self.keys.chunks(self.stride).any(has_missing);
    }

    /// Like [`Self::read`], but for any list of rows. Do not call both methods on the same `Keys`.
    pub fn gather(&mut self, features: &Features, kinds: &[Kind], rows: &[u32]) {
        let mut keys = std::mem::take(&mut self.keys);
        let mut single_row = Self::default();
        keys.clear();
        for row in rows.iter().map(|&row| row as usize) {
            single_row.read(features, kinds, row..row + 1);
            keys.extend(&single_row.keys);
        }
        *self = Self { keys, n_rows: rows.len(), has_missing: true, ..single_row };
    }

    pub fn swap_column(&mut self, other: &mut Self, feature: usize) {
        let [own, others] =
            [&mut self.keys, &mut other.keys].map(|keys| keys[feature + 1..].iter_mut());
        own.step_by(self.stride)
            .zip(others.step_by(self.stride))
            .for_each(|(a, b)| std::mem::swap(a, b));
    }

    /// Writes 0 for each row that goes left at this split of `tree`, and 1 for each that goes
    /// right.
    #[inline(always)]
    pub fn sides(&self, split: &Node, tree: &Tree, sides: &mut [u8]) {
        let (keys, split) = (&self.keys[split.column()..], *split);
        if split.has_levels() {
            for (row, side) in sides.iter_mut().enumerate() {
                *side = u8::from(
                    !split.goes_left::<true, true>(keys[row * self.stride], || tree.levels()),
                );
            }
        } else {
            for (row, side) in sides.iter_mut().enumerate() {
                *side = u8::from(!split.goes_left::<true, false>(keys[row * self.stride], || &[]));
            }
        }
    }

    /// Each row's key for each feature.
    pub fn rows(&self) -> impl Iterator<Item = &[i64]> {
        self.keys.chunks(self.stride).map(|row| &row[1..])
    }

    pub fn as_slice(&self) -> &[i64] {
        &self.keys
    }

    pub fn n_rows(&self) -> usize {
        self.n_rows
    }

    pub fn stride(&self) -> usize {
        self.stride
    }

    pub fn has_missing(&self) -> bool {
        self.has_missing
    }

    pub fn has_levels(&self) -> bool {
        self.has_levels
    }
}
