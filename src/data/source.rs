//! Reading the keys of the caller's columns, either whole or a block of rows at a time.

use std::ops::Range;

use super::bins::ThresholdSearch;
use super::codes::{self, PADDING};
use super::{Dataset, Features, Kind};
use crate::{Progress, Result};

/// Streaming reads blocks of this many rows and columns, whose keys fit in the L2 cache.
const STREAMED_ROWS: usize = 1024;
pub(super) const STREAMED_COLUMNS: usize = 16;

/// The features to encode, restricted to the selected rows.
pub(super) struct Source<'a> {
    pub features: &'a Features<'a>,
    pub kinds: &'a [Kind],
    /// The selected rows, in increasing order. `None` selects all rows.
    pub rows: Option<&'a [u32]>,
    pub progress: &'a Progress,
}

/// Turns one feature's keys into codes that were fixed beforehand.
pub(super) enum Encoder {
    Bins(Box<ThresholdSearch>),
    /// A level is its own code.
    Levels {
        missing_code: u32,
    },
}

impl Encoder {
    pub fn of_edges(edges: &[f64]) -> Self {
        Self::Bins(ThresholdSearch::new(edges.iter().copied()).into())
    }

    fn append(&self, keys: &[i64], bytes: &mut Vec<u8>) {
        match *self {
            Self::Bins(ref search) => search.append_bins(keys, bytes),
            Self::Levels { missing_code } => {
                let levels = keys.iter().map(|&key| key.min(missing_code.into()) as u32);
                let width = codes::width(missing_code);
                bytes.extend(&codes::pack(&Vec::from_iter(levels), width)[..keys.len() * width]);
            }
        }
    }
}

impl<'a> Source<'a> {
    pub fn new(data: &'a Dataset, rows: Option<&'a [u32]>, progress: &'a Progress) -> Self {
        Self { features: data.features, kinds: &data.kinds, rows, progress }
    }

    pub fn n_rows(&self) -> usize {
        self.rows.map_or(self.features.n_rows(), <[_]>::len)
    }

    /// Reads `rows` of `features` into `buffer`, and yields each feature's keys for the selected
    /// rows.
    pub fn read<'k>(
        &self,
        rows: Range<usize>,
        features: Range<usize>,
        buffer: &'k mut Vec<i64>,
    ) -> impl Iterator<Item = &'k [i64]> {
        self.features.read_columns(rows.clone(), features, self.kinds, buffer);
        let kept = self.rows.map(|kept| {
            let position = |row| kept.partition_point(|&kept| (kept as usize) < row);
            &kept[position(rows.start)..position(rows.end)]
        });
        buffer.chunks_mut(rows.len()).map(move |keys| {
            let Some(kept) = kept else { return &*keys };
            for (position, &row) in kept.iter().enumerate() {
                keys[position] = keys[row as usize - rows.start];
            }
            &keys[..kept.len()]
        })
    }

    /// Calls `visit` with each feature's index within `features` and its keys, one block of rows at
    /// a time.
    pub fn stream(
        &self,
        features: Range<usize>,
        mut visit: impl FnMut(usize, &[i64]),
    ) -> Result<()> {
        let (n_rows, mut buffer) = (self.features.n_rows(), Vec::new());
        for first in features.clone().step_by(STREAMED_COLUMNS) {
            for start in (0..n_rows).step_by(STREAMED_ROWS) {
                self.progress.check()?;
                let rows = start..n_rows.min(start + STREAMED_ROWS);
                let columns = first..features.end.min(first + STREAMED_COLUMNS);
                for (index, keys) in
                    (first - features.start..).zip(self.read(rows, columns, &mut buffer))
                {
                    visit(index, keys);
                }
            }
        }
        Ok(())
    }

    /// Encodes consecutive features, starting at `first`, with one encoder for each. It takes one
    /// pass and sorts nothing. `inspect` is called like the visitor of [`Self::stream`].
    pub fn encode(
        &self,
        first: usize,
        encoders: &[Encoder],
        mut inspect: impl FnMut(usize, &[i64]),
    ) -> Result<Vec<Vec<u8>>> {
        let mut columns =
            Vec::from_iter(encoders.iter().map(|_| Vec::with_capacity(self.n_rows() + PADDING)));
        self.stream(first..first + encoders.len(), |index, keys| {
            encoders[index].append(keys, &mut columns[index]);
            inspect(index, keys);
        })?;
        Ok(columns)
    }
}
