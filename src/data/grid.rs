//! Bins that the workers of a distributed fit share, so that each can encode its own rows, one
//! partition at a time.

use super::bins::{self, MAX_BINS};
use super::codes::{self, PADDING};
use super::distinct::Distinct;
use super::source::{Encoder, STREAMED_COLUMNS, Source};
use super::{Column, Dataset, Encoding, Features, Kind, Table, key};
use crate::error::ensure;
use crate::memory::ensure_memory;
use crate::{Progress, Result};

/// A code for each bin or level of each feature, and one more for its missing values.
pub struct Grid {
    kinds: Vec<Kind>,
    edges: Vec<Vec<f64>>,
}

/// Rows that were encoded on a [`Grid`].
pub struct Binned {
    pub(crate) table: Table,
    pub(super) kinds: Vec<Kind>,
}

impl Binned {
    /// Encodes a local dataset with bins of its own. Without `max_bins`, each distinct value gets a
    /// code.
    pub(crate) fn encode(
        data: &Dataset,
        max_bins: Option<usize>,
        progress: &Progress,
    ) -> Result<Self> {
        let table =
            Table::encode(data, max_bins.map_or(Encoding::Ranks, Encoding::Bins), progress)?;
        Ok(Self { table, kinds: data.kinds.clone() })
    }
}

impl Grid {
    /// The distinct values of each numeric feature that has at most `max_bins` of them, and `None`
    /// for every other feature.
    pub fn few_values(
        data: &Dataset,
        max_bins: usize,
        progress: &Progress,
    ) -> Result<Vec<Option<Vec<f64>>>> {
        let (source, mut found) = (Source::new(data, None, progress), Vec::new());
        for kinds in data.kinds.chunks(STREAMED_COLUMNS) {
            let mut distinct = Vec::from_iter(kinds.iter().map(|_| Distinct::new(max_bins)));
            source.stream(found.len()..found.len() + kinds.len(), |index, keys| {
                distinct[index].add(keys)
            })?;
            found.extend(distinct.iter().zip(kinds).map(|(distinct, kind)| {
                let keys = distinct.keys().filter(|_| *kind == Kind::Numeric)?;
                Some(keys.into_iter().map(key::value).collect())
            }));
        }
        Ok(found)
    }

    /// The upper edges of each numeric feature's bins, computed from a sample of the rows. `parts`
    /// holds the result of [`Grid::few_values`] for each partition of the table, so that a rare
    /// value that the sample missed still gets its own bin.
    pub fn edges(
        sample: &Dataset,
        parts: &[Vec<Option<Vec<f64>>>],
        max_bins: usize,
        progress: &Progress,
    ) -> Result<Vec<Vec<f64>>> {
        bins::check_max_bins(max_bins)?;
        let table = Table::encode(sample, Encoding::Bins(max_bins), progress)?;
        let edges_of_all_values = |feature: usize| {
            let mut distinct = Distinct::new(max_bins);
            for part in parts {
                let values = part.get(feature)?.as_ref()?;
                distinct.add(&values.iter().copied().map(key::of).collect::<Vec<_>>());
            }
            Some(bins::edge_for_each(&distinct.keys().filter(|keys| !keys.is_empty())?))
        };
        let columns = table.columns.into_iter().enumerate();
        Ok(columns
            .map(|(feature, column)| edges_of_all_values(feature).unwrap_or(column.edges))
            .collect())
    }

    /// Makes a grid from the result of [`Grid::edges`].
    pub fn new(kinds: Vec<Kind>, edges: Vec<Vec<f64>>) -> Result<Self> {
        let is_valid = |(kind, edges): (&Kind, &Vec<f64>)| match kind {
            Kind::Numeric => {
                edges.len() <= MAX_BINS && edges.is_sorted() && edges.last() == Some(&f64::MAX)
            }
            Kind::Categorical { .. } => edges.is_empty(),
        };
        ensure!(
            kinds.len() == edges.len() && kinds.iter().zip(&edges).all(is_valid),
            "these are not valid bin edges"
        );
        Ok(Self { kinds, edges })
    }

    fn missing_code(&self, feature: usize) -> u32 {
        match self.kinds[feature] {
            Kind::Numeric => self.edges[feature].len() as u32,
            Kind::Categorical { n_levels } => n_levels,
        }
    }

    /// Encodes one partition, and returns the packed codes of each feature. Concatenating the codes
    /// of several partitions gives the input of [`Grid::table`].
    pub fn encode(&self, features: &Features, progress: &Progress) -> Result<Vec<Vec<u8>>> {
        let (n_rows, n_features) = (features.n_rows(), self.kinds.len());
        ensure!(features.n_columns() == n_features, "X must have {n_features} features");
        ensure_memory([size_of::<u32>(), n_rows, n_features])?;
        let encoder = |feature: usize| match self.kinds[feature] {
            Kind::Numeric => Encoder::of_edges(&self.edges[feature]),
            Kind::Categorical { n_levels } => Encoder::Levels { missing_code: n_levels },
        };
        let source = Source { features, kinds: &self.kinds, rows: None, progress };
        source.encode(0, &Vec::from_iter((0..n_features).map(encoder)), |_, _| ())
    }

    /// Empty columns with enough capacity for the codes of `n_rows` rows.
    pub fn columns(&self, n_rows: usize) -> Result<Vec<Vec<u8>>> {
        let sizes = (0..self.kinds.len())
            .map(|feature| n_rows * codes::width(self.missing_code(feature)) + PADDING);
        ensure_memory([sizes.clone().sum()])?;
        Ok(sizes.map(Vec::with_capacity).collect())
    }

    /// Builds a table from each feature's codes. Its layout depends only on the grid, so it is the
    /// same on every worker.
    pub fn table(&self, columns: Vec<Vec<u8>>, n_rows: usize) -> Result<Binned> {
        ensure!(columns.len() == self.kinds.len(), "the codes have other columns");
        let column = |(feature, bytes): (usize, Vec<u8>)| {
            let (missing_code, edges) = (self.missing_code(feature), self.edges[feature].clone());
            ensure!(
                bytes.len() == n_rows * codes::width(missing_code),
                "the codes have other rows"
            );
            Ok(Column::on_grid(bytes, missing_code, edges))
        };
        let columns = columns.into_iter().enumerate().map(column).collect::<Result<_>>()?;
        Ok(Binned { table: Table::new(n_rows, columns, None), kinds: self.kinds.clone() })
    }
}
